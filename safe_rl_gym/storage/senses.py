"""One environment's last readings and actions, and its set of states, as named arrays and back."""

import numpy as np

from safe_rl_gym.certificate.plants import HIGH, LOW
from safe_rl_gym.estimation.senses import Overdue, Senses, ring_of
from safe_rl_gym.numerics.arrays import Indices
from safe_rl_gym.plant.context import Moment
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.storage.checked import MAX_COUNT, Checked

_NUMBERS = ("actions", "estimate", "following", "frame", "points")
_READINGS = ("reading", "latest", "heard")  # which may be NaN
_COUNTS = ("added", "record")
_FLAGS, _STEPS = ("begun", "waiting", "broken", "adrift"), ("unsure", "vague", "guessed", "left_out")


def write_senses(senses: Senses) -> dict[str, np.ndarray]:
    """A set that is not finite has been given up, and starts again from its frame."""
    arrays = {name: np.nan_to_num(getattr(senses, name)) for name in _NUMBERS}
    arrays |= {name: np.array(getattr(senses, name)) for name in (*_COUNTS, *_FLAGS, *_STEPS)}
    arrays["is_overdue"] = np.array(senses.overdue is not None)
    if overdue := senses.overdue:
        arrays |= {"overdue.reading": overdue.reading, "overdue.actions": np.array(overdue[1:3])}
    return arrays | {name: getattr(senses, name) for name in _READINGS}


def read_senses(saved: Checked, plant: Plant, order: Indices, moment: Moment) -> Senses:
    """`order` gives the place in the file of each coefficient, and the last action was sent at the `moment`."""
    senses = Senses.at_reset(plant, ring_of(plant, saved.numbers("points", None, None)))
    for name in (*_NUMBERS, *_COUNTS, *_READINGS):
        array = getattr(senses, name)
        array[:] = (
            saved.readings(name, len(array)) if name in _READINGS else saved.numbers(name, *array.shape)
        )
    for name in (*_FLAGS, *_STEPS):
        setattr(senses, name, saved.flag(name) if name in _FLAGS else saved.count(name))
    saved.require(((senses.added >= 0) & (senses.added <= MAX_COUNT)).all(), "added", "is out of range")
    saved.require((senses.frame[LOW] <= senses.frame[HIGH]).all(), "frame", "is empty")
    saved.require((senses.estimate[1] >= 0).all(), "estimate", "has a negative radius")
    if plant.declared.estimated and (np.diff(order) < 0).any():
        senses.frame[:, plant.n :], senses.added[:] = senses.frame[:, plant.n + order], 0
    senses.moment = moment
    if saved.flag("is_overdue"):
        sent, applied = saved.numbers("overdue.actions", 2, plant.m)
        before = Moment(moment.context, max(moment.step - 1, 0))
        senses.overdue = Overdue(
            saved.readings("overdue.reading", len(senses.reading)), sent, applied, before
        )
    return senses
