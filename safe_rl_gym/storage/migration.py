"""Turning what a file of format 1 had learned into the parameters that remain possible.

Its posterior is asked for the next state at the points that tell most about each coefficient. Each answer is taken in
as a transition, with the posterior's own bound as a further error. Bounded errors narrow nothing by being repeated,
so asking often adds no certainty that the old learner did not have.
"""

import numpy as np

from safe_rl_gym.core import Core, Memory
from safe_rl_gym.learning.narrowing import MISS
from safe_rl_gym.learning.parameter_set import ParameterSet
from safe_rl_gym.learning.track import Track
from safe_rl_gym.learning.watch import Watch
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.storage.checked import Checked
from safe_rl_gym.storage.format_1 import Posterior, check_unused, read_performance

_DEVIATIONS = 4.0  # more than its own beta, as the bound must hold at all the chosen points together
_CANDIDATES, _POINTS_PER_COEFFICIENT = 6000, 4
_ROUNDS = 4  # a narrower box is enclosed more tightly, and so learns more from the same points


def from_format_1(saved: Checked, core: Core, horizon: int, records: int) -> list[Memory]:
    """Teach a new core what the file knows. Its safety plans end in sets that no longer exist, so they are dropped."""
    plant, old, learner = core.problem.plant, saved.under("learner"), core.learner
    posterior, track = Posterior.read(old, plant), learner.tracks[0]
    check_unused(saved, plant, records)
    learner.samples = track.steps = old.count("samples")
    _read_watch(old.under("watch"), plant, track.watch)
    widening = old.numbers("watch.widening", plant.n, least=0)
    empty = old.arrays["learner.pending"].shape == (0,)
    pending = (
        np.zeros((0, 2 * plant.n + plant.m)) if empty else old.numbers("pending", None, 2 * plant.n + plant.m)
    )

    if track.watch.withdrawn:  # its posterior describes none of the declared plants
        track.widening = widening
        learner.refit(track)
    elif plant.k and learner.samples > len(pending) and (plants := _narrow(core, posterior, widening)):
        if track.measured is None:
            track.watched = plants
        else:  # each fit to Gaussian readings starts again from the ranges that its set started from
            track.measured = ParameterSet.start(plants.box, plant.m, plant.declared.measurement_noise)
        learner.adopt(track)
    _take_in_pending(core, track, pending)
    return [
        Memory(Memory.empty().plans, read_performance(saved.under(i), plant, horizon)) for i in range(records)
    ]


def _read_watch(saved: Checked, plant: Plant, watch: Watch) -> None:
    watch.evidence = saved.numbers("evidence", None, 2 * plant.n + plant.m)
    watch.score = max(float(saved.numbers(name, least=0)) for name in ("miss_score", "implausible_score"))
    watch.steps_since_alarm, watch.outside = saved.count("steps_since_alarm"), saved.flag("outside")
    watch.steps_since_miss = saved.count("steps_since_implausible")
    if watch.outside:  # the file does not say where the plant has been calm, so that is to be shown again
        watch.steps_since_miss = 0


def _take_in_pending(core: Core, track: Track, rows: Array) -> None:
    """They come into use when their episode ends, as they would have."""
    plants, no_slack = track.measured or track.watched, np.zeros(core.problem.n_states)
    for row in rows:
        plants.take_in(core.problem.safeguards.models, np.r_[row, no_slack], core.settings.beta)
    track.current = len(rows) > 0


@np.errstate(all="ignore")  # the equations may be undefined at some of the points
def _narrow(core: Core, posterior: Posterior, widening: Array) -> ParameterSet | None:
    """None if the posterior contradicts every declared plant, as then none of it can be relied on."""
    plant, safeguards, n = core.problem.plant, core.problem.safeguards, core.problem.n_states
    z = _candidates(plant, posterior)
    mean, deviation, rest = posterior.predict(z)
    # It could learn a held model_error as dynamics.
    bound = _DEVIATIONS * deviation + rest + safeguards.bounds.model_error + widening
    # Its floor was measured only on steps that stay inside its box.
    inside = (plant.symmetric | ((posterior.low[:n] <= mean) & (mean <= posterior.high[:n]))).all(axis=1)
    inside &= ((plant.low[:n] < mean) & (mean < plant.high[:n]) & np.isfinite(bound)).all(axis=1)
    rows = np.hstack([z, mean, bound])[inside]
    if not len(rows):
        return None
    chosen = _most_telling(plant, z[inside], bound[inside] + safeguards.bounds.step_error)
    plants = ParameterSet.start(plant.declared_box, plant.m, np.zeros(n))
    for row in np.tile(rows[chosen], (_ROUNDS, 1)):
        # Forgetting the estimate's certainty makes each row worth a new fit.
        plants.covariance[:] = np.diag(np.diff(plant.coefficients.ranges, axis=0)[0] ** 2)
        if plants.take_in(safeguards.models, row, core.settings.beta) & MISS:
            return None
    return plants


def _candidates(plant: Plant, posterior: Posterior) -> Array:
    """Points at all distances from the old anchor, near which the data lay and the floor is low."""
    rng, low, high = (
        np.random.default_rng(0),
        np.maximum(posterior.low, plant.low),
        np.minimum(posterior.high, plant.high),
    )
    points = low + (high - low) * rng.uniform(-0.1, 1.1, (_CANDIDATES, len(low))).clip(0, 1)
    shares = rng.random(points.shape) ** rng.uniform(0, 3, (_CANDIDATES, 1))
    z = np.clip(posterior.centre + shares * (points - posterior.centre), low, high)
    return z[
        (z[:, : plant.n] @ plant.declared.constraint_rows.T <= plant.declared.constraint_bounds).all(axis=1)
    ]


def _most_telling(plant: Plant, z: Array, bound: Array) -> list[int]:
    """A greedy design: each point is the one at which the points before it leave the step least certain."""
    moves = np.diag(np.diff(plant.coefficients.ranges, axis=0)[0] / 2)
    ends = [plant.step.step_many(z[:, None], plant.nominal + side * moves) for side in (1, -1)]
    slopes = np.nan_to_num((ends[0] - ends[1]) / (2 * bound[:, None]), posinf=0, neginf=0)  # (points, k, n)
    information, chosen = np.eye(plant.k), []
    for _ in range(_POINTS_PER_COEFFICIENT * plant.k):
        chosen.append(int((slopes * (np.linalg.inv(information) @ slopes)).sum(axis=(1, 2)).argmax()))
        information += slopes[chosen[-1]] @ slopes[chosen[-1]].T
    return chosen
