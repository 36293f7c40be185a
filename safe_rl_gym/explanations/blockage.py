"""Why an action does not get through, found by asking the certificate again with one thing or another left out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from safe_rl_gym.backups.backup import Backup, Kind
from safe_rl_gym.backups.design import Linearised
from safe_rl_gym.decision import Decision, Status
from safe_rl_gym.derivation import Safeguards
from safe_rl_gym.explanations.doubts import (
    RANGE,
    TIMING,
    Doubt,
    blame,
    box_without,
    find_doubts,
    name_all,
    plant_without,
    remedy,
)
from safe_rl_gym.explanations.wording import limit_name, listed, numbers
from safe_rl_gym.guard import Request, scratch
from safe_rl_gym.guarded_step import CERTIFIED, Plans
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.bounds import Bounds
from safe_rl_gym.plant.context import Moment
from safe_rl_gym.settings import Settings

_TRIES = 3  # a search learns from its refusals
_RELIEF = 0.5  # the share of a correction that may remain once its cause is gone
_WIDER = 100.0  # scales by which a limit is moved out of the way


@dataclass(frozen=True, eq=False)
class Blockage:
    """A step at which an agent or filter was stuck."""

    safeguards: Safeguards
    settings: Settings
    box: Array
    step: Decision
    wanted: Array | None  # None if the planner proposed nothing
    moment: Moment

    @property
    def state(self) -> Array:
        return self.step.state

    def explain(self) -> str:
        plant, deadline = self.safeguards.bounds.plant, self.settings.deadline
        status = self.step.status
        if status is not Status.CERTIFIED and (on_readings := self._on_readings()):
            return on_readings
        if (
            status is Status.UNCERTIFIED
            and not self.safeguards.certifies(self.state[None], self.box, self.moment)[0]
        ):
            return self._on_start()
        if deadline is not None and (
            self.wanted is None or (status is not Status.CERTIFIED and self._correction() < math.inf)
        ):
            return f"the deadline of {deadline:g} s passes before a plan is certified. Raise it, or set deadline=None"
        if self.wanted is None:
            return (
                f"the planner finds no plan from {numbers(self.state)}. Check that the cost and the equations are "
                "finite between there and the goal"
            )
        correction = self._correction()
        if correction == 0:
            return "the plan in force cannot be left for the wanted action, though a new search can. Call reset()"
        if status is Status.CERTIFIED:  # a search that goes on from a plan can do better than a new one
            made = np.linalg.norm((self.step.action - self.wanted) / plant.scale[plant.n :])
            correction = min(correction, float(made))
        enough = _RELIEF * correction if correction < math.inf else 2 * math.sqrt(plant.m)
        return self._on_obstacles(enough, f"the action {numbers(self.wanted)} at {numbers(self.state)}")

    def _on_readings(self) -> str | None:
        """The certificate is asked again about a state that is known as well as usual, so it cannot find this."""
        if self.step.left_out:
            return (
                f"the readings of {listed(self.step.left_out)} were missing or not believed, so the state was known "
                f"only to within {numbers(np.asarray(self.step.state_error))} or had to be guessed. Check that sensor"
            )
        if self.step.state_doubted:
            return (
                "the state had to be guessed, and a guess is trusted only once the readings have borne it out. Call "
                "reset() at each reset, check `start`, and give readings that are seldom missing"
            )
        return None

    def _on_start(self) -> str:
        plant, finding = (
            self.safeguards.bounds.plant,
            f"the state {numbers(self.state)} is outside the safe set",
        )
        rows = plant.declared.constraint_rows
        above = np.r_[self.state - plant.high[: plant.n], np.zeros(plant.m), rows @ self.state]
        above[plant.n + plant.m :] -= plant.declared.constraint_bounds
        for upper, excess in [(True, above), (False, plant.low[: plant.n] - self.state)]:
            if excess.max() > 0:
                return f"{finding}, beyond {limit_name(plant, int(excess.argmax()), upper)}. Start inside the limits"
        context, step = self.moment
        for row in plant.declared.broken_fences(self.state, None, context, step * plant.declared.dt):
            return f"{finding}, as it breaks {limit_name(plant, len(above) + row, True)}. Start inside the limits"
        if plant.declared.coverage and not plant.declared.coverage.spans(context, self.state):
            return f"{finding}, beyond the logged data. Start where they reach, or log steps from there"
        resting = replace(self, wanted=plant.anchor[plant.n :].copy())
        cause = resting._on_obstacles(2 * math.sqrt(plant.m), "every way back")
        return f"{finding}, so start nearer to rest. From there, {cause}"

    def _on_obstacles(self, enough: float, what: str) -> str:
        """Names whatever brings the correction down to `enough` when it is left out."""
        plant = self.safeguards.bounds.plant
        limits = [
            limit_name(plant, *limit) for limit in self._limits() if self._correction(wider=limit) <= enough
        ]
        if plant.declared.n_fences and self._correction(fenced=False) <= enough:
            limits.append(self._nearest_fence())
        blocked = f"{what} is blocked" + f" by {listed(limits, 'or')}" * bool(limits)
        usual = replace(self.settings, fixed_horizon=False, geometry="zonotope")
        if usual != self.settings and replace(self, settings=usual)._correction() <= enough:
            return f'{blocked}, as the tube is too wide. Set fixed_horizon=False and geometry="zonotope"'

        def works_without(doubts: Sequence[Doubt]) -> bool:
            return self._correction(doubts) <= enough

        doubts = [
            doubt for doubt in find_doubts(self.safeguards.bounds, self.box) if doubt.kind not in TIMING
        ]
        if doubts and works_without(doubts):
            blamed = blame(doubts, works_without)
            data = ", or give the agent logged steps with fit()" * any(
                doubt.kind == RANGE for doubt in blamed
            )
            return f"{blocked}, because of {name_all(blamed)}. {remedy(blamed)}{data}"
        if limits:
            return f"{blocked}, even for an exactly known plant. Widen that limit, or steer away from it"
        return (
            f"{blocked}: no backup is shown to recover, even for an exactly known plant. Give a backup= that does, "
            "or raise safety_horizon"
        )

    def _nearest_fence(self) -> str:
        """The one that the search came nearest to, on the plan that it simulated last."""
        self._correction()
        count, simulation = self.safeguards.bounds.plant.declared.n_fences, scratch()["search"]["simulation"]
        near = simulation["near"][0, : (simulation["ticks"][0] + 1) * count]
        if near.argmax() % count >= self.safeguards.bounds.plant.declared.n_own_fences:
            return "the edge of the logged data"
        return f"row {near.argmax() % count} of `constraints`"

    def _limits(self) -> Iterator[tuple[int, bool]]:
        plant = self.safeguards.bounds.plant
        for upper, ends in [(True, np.r_[plant.high, plant.declared.constraint_bounds]), (False, plant.low)]:
            yield from ((limit, upper) for limit in np.flatnonzero(np.isfinite(ends)).tolist())

    def _correction(
        self, without: Sequence[Doubt] = (), wider: tuple[int, bool] | None = None, fenced: bool = True
    ) -> float:
        """How far the nearest certified action is from the wanted one, in half-ranges. Infinite if there is none."""
        assert self.wanted is not None
        bounds, backups = self.safeguards.bounds, self.safeguards.backups
        if noise := [doubt for doubt in without if doubt.kind != RANGE]:
            rng = np.random.default_rng(0)
            bounds = Bounds(
                plant_without(bounds, noise),
                bounds.tick,
                bounds.parked,
                rng,
                bounds.error_share,
                bounds.roaming,
            )
            backups = tuple(_with_margins_for(bounds, backup) for backup in backups)
        relaxed = replace(
            self.safeguards, bounds=bounds, backups=backups, fenced=fenced
        )  # with records of its own
        plant, models = bounds.plant, relaxed.models
        if wider is not None:
            limit, upper = wider
            shift = (2 * upper - 1) * _WIDER * models["scale"][0, limit]
            models["high" if upper else "low"][0, limit] += shift
            if plant.n <= limit < plant.n + plant.m:
                models["sent"][0, int(upper), limit - plant.n] += shift
        guard, plans = relaxed.guard(self.settings, np.float64), Plans.new()
        box, least = box_without(self.box, without), math.inf
        wanted = np.clip(self.wanted, plant.low[plant.n :], plant.high[plant.n :])
        for _ in range(_TRIES):
            status, _, result = guard.decide(
                plans, Request(box, self.state, wanted, moment=self.moment), np.eye(plant.m)
            )
            if status == CERTIFIED:
                least = min(
                    least, float(np.linalg.norm((result[: plant.m] - wanted) / plant.scale[plant.n :]))
                )
        return least


def _with_margins_for(bounds: Bounds, backup: Backup) -> Backup:
    """Otherwise the search would go on leaving room for the noise that was left out."""
    if backup.kind is not Kind.REGULATOR:
        return backup
    place = Linearised(bounds, backup.anchor)
    anew = place.backup(backup.kind, backup.family, place.gain_of(backup), backup.horizon)
    return replace(anew, saturates=backup.saturates)
