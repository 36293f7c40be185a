"""Choosing the backup's gain among LQR designs, by the closed-loop cost that its safe set allows."""

import itertools
from dataclasses import replace

import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array, geometric_steps
from safe_rl_gym.plant.plant import lqr_gain
from safe_rl_gym.safe_set.linear import LinearFamily
from safe_rl_gym.safe_set.polytope import Polytope

# LQR weights on the scaled states: on those that a set-point moves, and on the rest.
_SETPOINT_WEIGHTS = (0.01, 0.1, 0.5, 2, 8, 30, 120, 500, 3000)
_OTHER_WEIGHTS = (0.01, 1, 10, 100)
_PLANTS_FOR_RANKING = slice(17)
DEBUG = 0
ES = 0
TUBE = 2
SIZE = 0.3


def ranked_gains(family: LinearFamily, task_weights: Array, rng: np.random.Generator) -> list[Array]:
    """Scaled gains that hold every linearised plant within the limits, best first."""
    plant, n = family.plant, family.plant.n
    stable = [(gain, steps) for gain in _candidates(family) if (steps := family.settling_steps(gain))]
    if not stable and plant.declared.backup_gain is not None:
        raise ProblemError("backup_gain does not stabilise every plausible plant; the law is u = +K x")
    if not stable:
        raise ProblemError(
            "the parameter ranges are too wide for one backup controller: no gain stabilises every plant in "
            f"them. Narrow the ranges ({', '.join(plant.declared.parameter_names)}), or shorten dt"
        )
    horizon = 3 * int(np.median([steps for _, steps in stable]))
    moves = rng.normal(size=(4 * plant.m, plant.m))
    moves = np.vstack([moves, -moves]) / np.linalg.norm(np.vstack([moves, -moves]), axis=1, keepdims=True)
    shoves = rng.normal(size=(32, n)) * plant.reach / plant.scale[:n]
    scale = plant.scale
    noise = np.r_[plant.declared.sensor_noise, plant.declared.disturbance] / scale
    tube = TUBE * (plant.model_error / scale[:n] + np.abs(np.hstack([family.a[0], family.b[0]])) @ noise)
    scored, blockers = [], []

    def score(gain, steps):
        safe_set = family.safe_set(gain, steps, plants=_PLANTS_FOR_RANKING)
        if safe_set.centre() is None:
            blockers.append(safe_set.limit[np.argmin(safe_set.b / safe_set.margin)])
            return
        for share in (1, 0.3, 0):
            roomy = replace(safe_set, b=safe_set.b - share * np.abs(safe_set.h) @ tube)
            if (centre := roomy.centre()) is not None:
                break
        cost = _travel_cost(family, gain, roomy, centre, moves, task_weights, horizon)
        size = -np.log(roomy.usage(shoves, centre[None]).max(axis=1)).mean()
        scored.append((np.log(cost) - SIZE * size + 10 * (1 - share), gain))

    for gain, steps in stable:
        score(gain, steps)
    for k in range(ES if scored else 0):
        best = min(scored, key=lambda pair: pair[0])[1]
        trial = best * np.exp(rng.normal(size=n) * 0.12 * (rng.random(n) < 0.6) + rng.normal() * 0.05)
        if steps := family.settling_steps(trial):
            score(trial, steps)
    if DEBUG:
        print(
            min(scored, key=lambda pair: pair[0])[0],
            min(scored, key=lambda pair: pair[0])[1][0] * scale[n] / scale[:n],
        )
    if not scored:
        raise ProblemError(
            "the safe set is empty: with the declared ranges, noise and model_error, no backup controller keeps "
            f"{family.limit_name(np.bincount(blockers).argmax())}, even from rest. Narrow the ranges, lower "
            "the noise or model_error, or widen the limits"
        )
    return [gain for _, gain in sorted(scored, key=lambda pair: pair[0])]


def _candidates(family: LinearFamily) -> list[Array]:
    plant, n = family.plant, family.plant.n
    if plant.declared.backup_gain is not None:
        return [plant.declared.backup_gain * plant.scale[:n] / plant.scale[n:, None]]
    moved = np.linalg.norm(family.directions[:n], axis=1) > 1e-6
    weights = {tuple(np.where(moved, *pair)) for pair in itertools.product(_SETPOINT_WEIGHTS, _OTHER_WEIGHTS)}
    return [
        lqr_gain(family.a[0], family.b[0], np.array(w), plant.declared.state_names) for w in sorted(weights)
    ]


def _travel_cost(
    family: LinearFamily,
    gain: Array,
    safe_set: Polytope,
    centre: Array,
    moves: Array,
    weights: Array,
    horizon: int,
) -> float:
    """The task cost of reaching the anchor from rest points all round, without ever leaving the safe set.

    At each step the set-point moves towards the anchor as far as the set allows (a reference governor).
    """
    n = family.plant.n
    closed, rest = family.a[0] + family.b[0] @ gain, family.directions[:n]
    # The starts depend on the limits alone, so that every gain gets the same ones.
    reach = 1 / np.maximum(
        (moves @ (family.limits @ family.directions).T / family.room.clip(1e-3)).max(axis=1), 1
    )
    s = moves * 0.6 * reach[:, None]
    s = centre + (s - centre) * np.minimum(safe_set.setpoint_reach(centre, s - centre), 1)[:, None]
    e = (moves * 0.6 * reach[:, None] - s) @ rest.T
    rows, pull = np.hstack([safe_set.h, safe_set.g]).T, (safe_set.g - safe_set.h @ rest).T
    cost = 1e-12
    for stride in np.diff(geometric_steps(horizon)):
        room = np.maximum(safe_set.b - np.hstack([e, s]) @ rows, 1e-9)
        move = (centre - s) / np.maximum(((centre - s) @ pull / room).max(axis=1, keepdims=True), 1)
        e, s = (e - move @ rest.T) @ np.linalg.matrix_power(closed, stride).T, s + move
        cost += stride * ((e + s @ rest.T) ** 2 @ weights).sum()
    return cost
