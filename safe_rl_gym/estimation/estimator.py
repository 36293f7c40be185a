"""Keeping each environment's `Senses`: the estimate of its state, now and after the actions under way."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.certificate.plants import HIGH, LOW
from safe_rl_gym.estimation.outset import ADRIFT, BROKEN, DOUBT
from safe_rl_gym.estimation.senses import BORNE_OUT, FITTED, Senses, ring_of
from safe_rl_gym.estimation.steps import LOST, MISSES, VAGUE, WILDLY, Estimating, foresee, take_in
from safe_rl_gym.estimation.updates import WILD
from safe_rl_gym.numerics.arrays import FAR, Array, Indices
from safe_rl_gym.plant.context import Moment
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.plant.sensors import NOT_PLAIN, find_span

STEPS_TO_TRUST = 50  # in which every reading fits, after the set was lost
_ANYWHERE, _GUESSED = 6.0, 0.25  # in scales: how far off a log may start, and a lost plant is looked for
_HUGE = 1e4  # in scales: rounding in a wider set would swamp the sensors' noise


@cache
def scratch() -> np.ndarray:
    return Estimating.new()


class Estimator:
    def __init__(self, plant: Plant, models: np.ndarray, usual: Array, beta: float) -> None:
        self._plant, self._models, self._usual, self._beta = plant, models, usual, beta
        self._no_action, self._scratch = np.zeros(0), scratch()
        # Of the last readings, in any environment.
        self.verdicts: Indices = np.zeros(len(plant.sensors), np.int64)
        limits = np.array([plant.low[: plant.n], plant.high[: plant.n]])
        self._span = find_span(plant.sensors, limits, plant.declared.angles, plant.corners)

    @property
    def anywhere(self) -> Array:
        """(2, n) where a lost plant may be."""
        plant, n = self._plant, self._plant.n
        far = plant.anchor[:n] + np.outer([-1, 1], _ANYWHERE * plant.scale[:n])
        limits = np.array([plant.low[:n], plant.high[:n]])
        return np.where(np.isfinite(limits) | np.isin(np.arange(n), plant.sensors.plain), limits, far)

    @property
    def log_start(self) -> Array:
        """(2, n) where a log may start. A state that a sensor reads itself is wherever that says."""
        is_read = np.isin(np.arange(self._plant.n), self._plant.sensors.plain)
        return np.where(is_read, [[-np.inf], [np.inf]], self.anywhere)

    def absurd(self, reading: Array) -> NDArray[np.bool_]:
        """(r,) those that no state anywhere near the limits could give."""
        return np.asarray((reading < self._span[LOW]) | (reading > self._span[HIGH]))

    def is_at_limit(self, reading: Array) -> bool:
        """Whether a sensor that reads a state itself has it at a limit, or beyond."""
        plant, noise = self._plant, self._plant.sensors.noise + self._beta * self._plant.sensors.deviation
        return any(
            reading[j] - noise[j] <= plant.low[i] or reading[j] + noise[j] >= plant.high[i]
            for j, i in enumerate(plant.sensors.plain)
            if i != NOT_PLAIN and not plant.sensors.wraps[j] and not self.absurd(reading)[j]
        )

    def has_jumped(self, senses: Senses, reading: Array) -> bool:
        """Whether readings, with no step since the last ones, are further from those than a second look could be."""
        plant, sensors = self._plant, self._plant.sensors
        moved = reading - senses.reading
        moved -= 2 * np.pi * np.round(moved / (2 * np.pi)) * sensors.wraps
        reach = np.abs(sensors.slopes(senses.estimate[0], plant.nominal)) @ plant.reach
        far = np.abs(moved) > 2 * (sensors.noise + WILD * sensors.deviation) + reach
        if plant.declared.sensors is not None and far.any():
            far &= (self.try_readings(senses, reading) == WILDLY) & ~self.absurd(reading)
        return bool(far.any())

    def after_jump(self, senses: Senses, reading: Array) -> Senses:
        """As at a reset, but with nothing resting on that until the plant has borne it out."""
        plant, fresh = self._plant, Senses.at_reset(self._plant, ring_of(self._plant, senses.points))
        fresh.broken, fresh.guessed = True, plant.declared.delay
        if plant.start is None:
            fresh.unsure = max(plant.declared.delay, 1)
            return fresh
        self.begin(fresh, plant.start, plant.declared_box, reading)
        if (self.try_readings(fresh, reading) >= MISSES).any():  # no reset leaves it there
            fresh = senses
            fresh.record[[FITTED, BORNE_OUT]] = 0
        fresh.unsure = STEPS_TO_TRUST
        return fresh

    def begin(self, senses: Senses, start: Array, box: Array, reading: Array) -> None:
        """From a box of states, (2, n), that may be open where a sensor reads a state itself."""
        plant, sensors = self._plant, self._plant.sensors
        senses.frame[:], senses.added[:] = np.hstack([start, box[[LOW, HIGH]]]), 0
        for j, i in enumerate(sensors.plain):
            widest = 6 if sensors.wraps[j] else np.inf
            if i != NOT_PLAIN and np.isfinite(reading[j]) and not start[1, i] - start[0, i] < widest:
                senses.frame[:, i] = reading[j] + np.array([-1, 1]) * (
                    sensors.noise[j] + WILD * sensors.deviation[j]
                )
        if not np.isfinite(senses.frame).all():  # for want of a reading
            senses.frame[:, : plant.n] = senses.frame[:, : plant.n].clip(
                plant.low[: plant.n], plant.high[: plant.n]
            )
        if not np.isfinite(senses.frame).all():
            known = np.isfinite(senses.frame[:, : plant.n]).all(axis=0)
            ends = np.where(known, senses.frame[:, : plant.n], plant.anchor[: plant.n])
            self._guess(senses, ends.mean(axis=0))

    def try_readings(self, senses: Senses, reading: Array) -> Indices:
        """What each would do. Nothing changes."""
        self.take_readings(senses.copy(), reading, False)
        return self.verdicts.copy()

    def take_readings(self, senses: Senses, reading: Array, insist: bool) -> int:
        """After the step that is waiting, if one is. Returns the bits that `steps` names."""
        before, (context, step) = senses.estimate[0].copy(), senses.moment
        found = take_in(
            self._models, self._scratch, senses.frame, senses.points, senses.added,
            senses.actions[0] if senses.waiting else self._no_action, context.values, step, reading, insist,
            self._beta, self.verdicts, senses.heard, senses.estimate,
        )  # fmt: skip
        senses.vague = senses.vague + 1 if found & VAGUE and np.isfinite(reading).all() else 0
        if found & LOST or senses.vague > STEPS_TO_TRUST or (found & VAGUE and self._is_huge(senses)):
            self._guess(senses, before)
            senses.adrift = True
            return found | LOST
        return found

    def take_state(self, senses: Senses, state: Array) -> None:
        """A state that is not where the last step could end may be a reset's, with other actions under way."""
        plant, (low, high) = self._plant, senses.following
        senses.estimate[0], senses.estimate[1], senses.heard[:] = state, plant.sensors.noise, state
        if not senses.waiting:
            return
        senses.unsure, senses.broken = max(senses.unsure - 1, 0), senses.unsure == 1
        if plant.declared.delay:
            miss = state - (low + high) / 2
            miss -= 2 * np.pi * np.round(miss / (2 * np.pi)) * plant.declared.angles
            if (np.abs(miss) > (high - low) / 2 + plant.sensors.noise).any():
                senses.unsure, senses.broken = plant.declared.delay, True
            low[:], high[:] = -FAR, FAR

    def look_ahead(self, senses: Senses, box: Array, moment: Moment) -> tuple[Array, Array]:
        """The state in which the next action takes effect, and the row that `outset` describes."""
        if senses.foreseen is not None and senses.foreseen[0] is moment.context:
            return senses.foreseen[1:]
        plant, n, outset, state = self._plant, self._plant.n, self._usual.copy(), senses.estimate[0].copy()
        outset[BROKEN], outset[DOUBT : DOUBT + n] = senses.broken, senses.estimate[1]
        outset[ADRIFT], senses.adrift = senses.adrift, senses.adrift and senses.unsure > 0
        outset[DOUBT + n : DOUBT + n + plant.m], outset[DOUBT + n + plant.m :] = (
            senses.actions[-1],
            senses.heard,
        )
        if plant.declared.delay:
            frame, added = senses.frame.copy(), senses.added.copy()
            if plant.declared.sensors is None:
                frame[LOW, :n], frame[HIGH, :n], frame[:, n:] = (
                    state - senses.estimate[1],
                    state + senses.estimate[1],
                    box[:2],
                )
            foresee(
                self._models, self._scratch, frame, senses.points.copy(), added, senses.actions[1:],
                moment.context.values, moment.step, self._beta, state, outset, senses.following,
            )  # fmt: skip
        senses.foreseen = moment.context, state, outset
        return state, outset

    def _is_huge(self, senses: Senses) -> bool:
        plant = self._plant
        return bool((senses.estimate[1] > _HUGE * plant.scale[: plant.n])[~plant.roaming].any())

    def _guess(self, senses: Senses, state: Array) -> None:
        plant, n = self._plant, self._plant.n
        state = np.clip(np.nan_to_num(state), *self.anywhere)
        senses.estimate[:] = state, _GUESSED * plant.scale[:n]
        senses.frame[:, :n], senses.frame[:, n:] = (
            state + np.outer([-1, 1], senses.estimate[1]),
            plant.coefficients.ranges,
        )
        senses.added[:], senses.heard[:], senses.record[[FITTED, BORNE_OUT]] = 0, np.nan, 0
        senses.unsure, senses.vague, senses.broken = STEPS_TO_TRUST, 0, True
