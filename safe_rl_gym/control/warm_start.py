"""Where a search begins. Nothing here bears on safety."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safe_rl_gym.control.certificate import Candidate
from safe_rl_gym.control.fallback import Commitment
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.backup import Backup


class WarmStart(NamedTuple):
    repeated: Array  # (T, m) the last plan's inputs, at the next horizon
    shifted: Array  # (T, m) the same, one step on
    setpoint: Array
    backup: int
    passed: bool  # whether the last wanted action passed


def after_plan(candidate: Candidate, offset: Array, steps: int, backup: int, passed: bool) -> WarmStart:
    """From a certified candidate, continued by its backup's `offset`."""
    inputs = np.concatenate((candidate.inputs, [offset] * max(1, steps + 1 - len(candidate.inputs))))
    return WarmStart(inputs[:steps], inputs[1 : steps + 1], candidate.setpoint, backup, passed)


def from_backup(backups: Sequence[Backup], index: int, state: Array, steps: int) -> WarmStart:
    setpoint = backups[index].best_setpoint(state)[0]
    inputs = np.tile(backups[index].offset(setpoint), (steps, 1))
    return WarmStart(inputs, inputs, setpoint, index, False)


def after_fallback(
    backups: Sequence[Backup], commitment: Commitment, last: WarmStart | None, horizons: list[int]
) -> WarmStart:
    """From what is left of the committed plan. That is shorter with every step, and so easier to improve on."""
    plan, state = commitment.plan, commitment.state
    left, n = plan.points[commitment.step + 1 :], len(state)
    if last is None or not len(left):
        # From the backup, a short plan may fit where a long tube does not, or the other way round. So take turns.
        steps = horizons[(commitment.step + 1 - len(plan.points)) % len(horizons)]
        return from_backup(backups, by_depth(backups, state)[0], state, steps)
    inputs = np.vstack(
        [
            left[:, n:] - left[:, :n] @ plan.gain.T,
            *[plan.offset] * (horizons[bisect_left(horizons, len(left))] - len(left)),
        ]
    )
    return WarmStart(inputs, inputs, last.setpoint, last.backup, False)


def by_depth(backups: Sequence[Backup], state: Array) -> list[int]:
    """The backups' indices, from the one whose safe set the state seems deepest in."""
    if len(backups) == 1:
        return [0]
    return np.argsort([backup.depth_guess(state) for backup in backups])[::-1].tolist()
