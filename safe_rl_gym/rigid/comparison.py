"""Comparing the equations with MuJoCo's own step, to choose a scheme and to bound its error."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.rigid.equations import Scheme
from safe_rl_gym.rigid.region import Region, scatter
from safe_rl_gym.rigid.simulator import Simulator, Steps
from safe_rl_gym.rigid.uncertainty import Grouping

MARGIN = 2  # times the largest error that was found
# In shares of a state's reach. A larger miss calls for lower speeds, or for a dearer scheme. An error at a joint with
# no actuator is undone only through the others, so a plant that balances is held to far less.
_TOLERANCE, _BALANCING_TOLERANCE, _HOPELESS = 0.01, 5e-5, 0.2
_ROUNDING = (
    1e-9  # likewise. Smaller misses count alike, so that they steer no search differently on another machine
)
_SPEED_SHARES = (1, 1 / 2, 1 / 4, 1 / 8)
_POINTS, _MOST_DRAWS, _LEAST_POINTS = 1000, 8, 100
_MOST_ROUNDS, _TRIES = 150, 300  # of the search around the worst points, and steps in each
_PATIENCE, _GROWTH = 12, 1.05  # it ends after so many rounds in which no peak has grown by this factor
_REDRAWN, _NUDGED, _NUDGE = 0.15, 0.3, 0.1  # shares of a point's entries, and of their ranges
_BEYOND = (
    0.05  # of a range: a step that ends further outside is never certified, so its error does not matter
)


@dataclass(frozen=True, eq=False)
class Fit:
    scheme: Scheme
    region: Region
    error: Array  # (n,) with the margin
    bulge: Array  # (joints,) likewise; see `Steps`
    count: int  # of the steps that were compared


def tolerance(region: Region) -> float:
    return _TOLERANCE if region.source.is_fully_actuated else _BALANCING_TOLERANCE


class Comparison:
    def __init__(self, simulator: Simulator, grouping: Grouping, rng: np.random.Generator) -> None:
        self._simulator, self._rng = simulator, rng
        self._factors = grouping.represent(simulator.factors)

    def fit(self, schemes: Sequence[Scheme], widest: Region) -> Fit:
        """The first choice that is accurate, and failing that the closest.

        A plant that balances needs its speed, so it takes a dearer scheme first. Any other slows down first.
        """
        sample, tried = cache(lambda share: self._sample(widest.slowed(share))), []
        choices, allowed = list(itertools.product(schemes, _SPEED_SHARES)), tolerance(widest)
        if not widest.source.is_fully_actuated:
            choices.sort(key=lambda choice: -choice[1])
        for scheme, share in choices:
            misses = self._misses(scheme, sample(share), widest).max(axis=0)
            if misses.max() <= allowed:
                return self._climb(scheme, widest.slowed(share), sample(share))
            tried.append((misses, scheme, share))
        # What no scheme removes is not worth a dearer one.
        least = min(misses.max() for misses, _, _ in tried)
        misses, scheme, share = next(each for each in tried if each[0].max() <= least + allowed)
        if not least <= _HOPELESS:
            raise ProblemError(
                f"the equations miss MuJoCo's step in {widest.names[misses.argmax()]} by {misses.max():.0%} of what a "
                "full action does. Lower the model's timestep or the uncertainty, or look for a force that "
                "from_mujoco does not know"
            )
        return self._climb(scheme, widest.slowed(share), sample(share))

    def _sample(self, region: Region) -> Steps:
        """Steps that stay about within the region. Most full actions would leave it, so some are eased."""
        box, n, found = region.box, len(region.names), None
        for _ in range(_MOST_DRAWS):
            z = scatter(box, _POINTS, self._rng)
            easing = np.minimum(self._rng.uniform(0, 2, (_POINTS, 1)), 1) ** 3
            idle = region.idle_actions(z[:, :n])
            z[:, n:] = idle + easing * (z[:, n:] - idle)
            steps = _staying(self._simulator.step(z), region)
            found = steps if found is None else found.joined(steps)
            if len(found.z) >= _POINTS:
                break
        if found is None or len(found.z) < _LEAST_POINTS:
            raise ProblemError(
                "nearly every step of MuJoCo leaves the limits at once, so the equations cannot be compared with it: "
                "lower dt, widen the limits, or check that the simulation is stable"
            )
        return found

    def _misses(self, scheme: Scheme, steps: Steps, region: Region) -> Array:
        """In shares of each state's reach."""
        n = steps.following.shape[1]
        predicted = scheme.step(steps.z[:, :n].T, steps.z[:, n:].T, self._factors[steps.plants].T).full().T
        return np.nan_to_num(np.abs(predicted - steps.following) / region.reach, nan=np.inf).clip(_ROUNDING)

    def _climb(self, scheme: Scheme, region: Region, steps: Steps) -> Fit:
        """Scattered points miss the peaks in many dimensions, so the worst are varied until no peak grows."""
        scores, count = np.hstack([self._misses(scheme, steps, region), steps.bulge]), len(steps.z)
        peaks, calm = scores.max(axis=0), 0
        for _ in range(_MOST_ROUNDS):
            worst = np.unique(np.argsort(-scores, axis=0, kind="stable")[:3])
            steps, scores = steps.where(worst), scores[worst]
            found = _staying(self._vary(steps, region.box), region)
            if len(found.z):
                new = np.hstack([self._misses(scheme, found, region), found.bulge])
                steps, scores, count = steps.joined(found), np.vstack([scores, new]), count + len(new)
            if (scores.max(axis=0) > _GROWTH * peaks).any():
                peaks, calm = scores.max(axis=0), 0
            elif (calm := calm + 1) == _PATIENCE:
                break
        misses, bulge = np.split(MARGIN * scores.max(axis=0), [len(region.reach)])
        return Fit(scheme, region, misses * region.reach, bulge, count)

    def _vary(self, steps: Steps, box: Array) -> Steps:
        rng = self._rng
        parents = steps.where(rng.integers(len(steps.z), size=_TRIES))
        chance, nudges = (
            rng.random(parents.z.shape),
            rng.normal(0, _NUDGE * (box[1] - box[0]), parents.z.shape),
        )
        z = np.clip(parents.z + (chance > 1 - _NUDGED) * nudges, box[0], box[1])
        z = np.where(chance < _REDRAWN * rng.random((_TRIES, 1)), scatter(box, _TRIES, rng), z)
        others = rng.integers(len(self._factors), size=_TRIES)
        return self._simulator.step(z, np.where(rng.random(_TRIES) < _NUDGED, others, parents.plants))


def _staying(steps: Steps, region: Region) -> Steps:
    low, high = region.operating
    slack = _BEYOND * np.diff(region.box, axis=0)[0, : len(low)]
    return steps.where(((low - slack <= steps.following) & (steps.following <= high + slack)).all(axis=1))
