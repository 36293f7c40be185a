"""The guard of a model that was fitted to a log, whose best effort heads back to the data.

The plain best effort takes the faces of the log's region for limits. Breaking those least at each step can swing the
plant ever further out, and through the user's own limits.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from safe_rl_gym.backups.backup import Backup
from safe_rl_gym.guard import Answer, Guard, Request
from safe_rl_gym.guarded_step import UNCERTIFIED, Plans
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.context import Moment
from safe_rl_gym.plant.coverage import Coverage
from safe_rl_gym.plant.plant import Plant


class HomingGuard(Guard):
    """It changes no status, and only the actions for which no plan is in force."""

    def __init__(
        self,
        plant: Plant,
        coverage: Coverage,
        models: np.ndarray,
        laws: np.ndarray,
        backups: tuple[Backup, ...],
        *rest: Any,
    ) -> None:
        super().__init__(models, laws, backups, *rest)
        self._plant, self._coverage, self._backups = plant, coverage, backups

    def decide(
        self,
        plans: np.ndarray,
        request: Request,
        metric: Array | None = None,
        deadline: float = math.inf,
        place: int = 0,
        readying: bool = False,
    ) -> Answer:
        answer = super().decide(plans, request, metric, deadline, place, readying)
        return answer if readying else self._homeward(answer, plans, place, request, deadline)

    def decide_all(
        self,
        plans: np.ndarray,
        places: Sequence[int],
        requests: Sequence[Request],
        allowance: float = math.inf,
        threads: int = 1,
        only: bool = False,
    ) -> list[Answer]:
        answers = super().decide_all(plans, places, requests, allowance, threads, only)
        deadline = math.inf if allowance == math.inf else 0.0  # the allowance may have been used up
        return [
            self._homeward(answer, plans, place, request, deadline)
            for answer, place, request in zip(answers, places, requests, strict=True)
        ]

    @cached_property
    def _home(self) -> Array:
        """Over z: a rest in the middle of the log."""
        plant = self._plant
        return plant.rest_point(np.where(plant.settable, self._coverage.centre[: plant.n], np.nan))

    def _homeward(
        self, answer: Answer, plans: np.ndarray, place: int, request: Request, deadline: float
    ) -> Answer:
        """A regulator's action towards home, as the guard corrects it when the model is trusted everywhere."""
        status, _, numbers = answer
        if status != UNCERTIFIED or plans["commitment"]["holds"][place]:
            return answer
        plant, (context, step) = self._plant, request.moment or self._start
        n, anchors = plant.n, np.array([backup.anchor for backup in self._backups])
        distances = np.linalg.norm(self._offsets(request.state, anchors) / plant.scale[:n], axis=1)
        wanted = self._home[n:] + self._backups[distances.argmin()].gain @ self._offsets(
            request.state, self._home
        )
        low, high = self._coverage.extent(context)[:, n:]
        anywhere = request._replace(
            wanted=wanted.clip(low, high), moment=Moment(self._coverage.opened(context), step)
        )
        action = super().decide(Plans.new(), anywhere, np.eye(plant.m), deadline)[2][: plant.m]
        numbers[: plant.m] = action
        return status, request.wanted is not None and bool((action != request.wanted).any()), numbers

    def _offsets(self, state: Array, z: Array) -> Array:
        offsets = state - z[..., : len(state)]
        return offsets - self._plant.periods * np.round(offsets / (2 * np.pi))
