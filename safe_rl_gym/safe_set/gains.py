"""Choosing the backup's gain among LQR designs, by the closed-loop cost that its safe set allows."""

import itertools
from dataclasses import replace

import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.plant import lqr_gain
from safe_rl_gym.safe_set.linear import LinearFamily
from safe_rl_gym.safe_set.travel import travel

# LQR weights on the scaled states: on those that a set-point moves, and on the rest.
_SETPOINT_WEIGHTS = (0.01, 0.1, 0.5, 2, 8, 30, 120, 500, 3000)
_OTHER_WEIGHTS = (0.01, 1, 10, 100)
_PLANTS_FOR_RANKING = slice(17)
_SIZE_REWARD = 0.3  # how much a set's size counts, against its cost; both are logarithms
_CRAMPED_PENALTY = 10.0  # for a set with no room left for the tube


def ranked_gains(
    family: LinearFamily, task_weights: Array, starts: Array, most_steps: int, rng: np.random.Generator
) -> list[tuple[Array, int]]:
    """Scaled gains that hold every linearised plant within the limits, best first, with their settling steps."""
    plant, n, scale = family.plant, family.plant.n, family.plant.scale
    stable = [(gain, steps) for gain in _candidates(family) if (steps := family.settling_steps(gain))]
    if not stable and plant.declared.backup_gain is not None:
        raise ProblemError(
            "backup_gain does not stabilise every plausible plant; its sign is that of u = K x"
        )
    if not stable:
        raise ProblemError(
            "the parameter ranges are too wide for one backup controller: no gain stabilises every plant in "
            f"them. Narrow the ranges ({', '.join(plant.declared.parameter_names)}), or shorten dt"
        )
    if (quickest := min(steps for _, steps in stable)) > most_steps:
        raise ProblemError(
            f"the plant settles too slowly: its quickest backup needs {quickest:,} steps, and the check of the safe "
            f"set can follow {most_steps:,}. Lengthen dt, or make a state that barely changes a parameter"
        )
    stable = [(gain, steps) for gain, steps in stable if steps <= most_steps]
    horizon = 3 * int(np.median([steps for _, steps in stable]))
    shoves = rng.normal(size=(32, n)) * plant.reach / scale[:n]
    noise = np.r_[plant.declared.sensor_noise, plant.declared.disturbance] / scale
    narrowest_tube = 2 * (
        plant.model_error / scale[:n] + np.abs(np.hstack([family.a[0], family.b[0]])) @ noise
    )
    scored, blockers = [], []
    for gain, steps in stable:
        bare = family.safe_set(gain, steps, plants=_PLANTS_FOR_RANKING)
        safe_set, penalty = replace(bare, b=bare.b - np.abs(bare.h) @ narrowest_tube), 0.0
        if (centre := safe_set.centre()) is None:
            safe_set, penalty, centre = bare, _CRAMPED_PENALTY, bare.centre()
        if centre is None:
            blockers.append(bare.limit[np.argmin(bare.b / bare.margin)])
            continue
        e, s, strides = travel(family, gain, safe_set, centre, starts, horizon)
        cost = strides @ ((e + s @ family.directions[:n].T) ** 2 @ task_weights).sum(axis=1) + 1e-12
        size = -np.log(safe_set.usage(shoves, centre[None]).max(axis=1)).mean()
        scored.append((np.log(cost) - _SIZE_REWARD * size + penalty, gain, steps))
    if not scored:
        raise ProblemError(
            "the safe set is empty: with the declared ranges, noise and model_error, no backup controller keeps "
            f"{family.limit_name(int(np.bincount(blockers).argmax()))}, even from rest. Narrow the ranges, lower "
            "the noise or model_error, or widen the limits"
        )
    return [(gain, steps) for _, gain, steps in sorted(scored, key=lambda each: each[0])]


def _candidates(family: LinearFamily) -> list[Array]:
    plant, n = family.plant, family.plant.n
    if plant.declared.backup_gain is not None:
        return [plant.declared.backup_gain * plant.scale[:n] / plant.scale[n:, None]]
    weights = {
        tuple(np.where(plant.settable, *pair))
        for pair in itertools.product(_SETPOINT_WEIGHTS, _OTHER_WEIGHTS)
    }
    return [
        lqr_gain(family.a[0], family.b[0], np.array(each), plant.declared.state_names)
        for each in sorted(weights)
    ]
