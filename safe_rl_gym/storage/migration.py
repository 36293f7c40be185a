"""Bringing the arrays of an earlier format up to date."""

from dataclasses import replace

import numpy as np

from safe_rl_gym.control.settings import Settings
from safe_rl_gym.learning.learner import Track
from safe_rl_gym.learning.model import COVERAGE, ErrorModel
from safe_rl_gym.learning.posterior import Posterior
from safe_rl_gym.learning.prior import covering_extremes
from safe_rl_gym.learning.watch import Watch
from safe_rl_gym.problem import Problem
from safe_rl_gym.storage.records import flatten, unflatten
from safe_rl_gym.storage.schema import check_arrays

_RENAMED = {
    "learner.mean": "learner.common.mean",
    "learner.root": "learner.common.root",
    "learner.watch.": "learner.tracks.0.watch.",
}
_WATCH_FIELDS = (
    *("widening", "evidence", "outside"),
    *("miss_score", "implausible_score", "steps_since_alarm", "steps_since_implausible"),
)


def from_format_1(old: dict[str, np.ndarray], problem: Problem, settings: Settings) -> dict[str, np.ndarray]:
    """The posterior, the watch and the performance plans are kept exactly. The bounds around them are made sound."""
    plant = problem.plant
    arrays = flatten("learner.tracks.0", Track(Watch.start(plant), pending=tuple(old["learner.pending"])))
    for name, array in old.items():
        for before, after in _RENAMED.items():
            name = name.replace(before, after)
        arrays[name] = array
    for field in _WATCH_FIELDS:  # a lost one must not pass for that of a fresh watch
        if f"learner.watch.{field}" not in old:
            raise KeyError(f"learner.watch.{field}")
    check_arrays(arrays, problem, settings)

    # Format 1 could learn a held model_error as dynamics, allowed less for rounding, and drew its corners at random.
    model = unflatten(arrays, "learner.model", ErrorModel)
    floor = model.floor.copy()
    floor[0] += plant.model_error + plant.integration_error + 2 * plant.rounding
    model = covering_extremes(plant, problem.prior, replace(model, floor=floor), np.random.default_rng(0))
    directions = Posterior.unlearned(model, model.mean, model.root, COVERAGE).directions
    arrays |= flatten("learner.model", model)
    arrays |= {"learner.common.directions": np.array(directions), "learner.common.inflation": np.array(1.0)}
    arrays["learner.coverage"] = np.array(COVERAGE)
    # Its safety plans end in safe sets that are no longer trusted, so the next state is judged afresh.
    return {name: array for name, array in arrays.items() if ".guard." not in name}
