"""Counts what goes wrong in one episode, step by step."""

import math
from typing import Any

import numpy as np
from numpy import ndarray as Array

from benchmarks.gauntlet.record import Record
from benchmarks.gauntlet.simulator import ROUNDING, Simulator


class Tally:
    """Make one after each reset, and call `before` and `after` round each step. `alarms` are the warnings so far."""

    def __init__(self, record: Record, simulator: Simulator, alarms: list) -> None:
        self._record, self._simulator, self._alarms = record, simulator, alarms
        self._at_rest, self._noted = simulator.episode.at_rest, set[str]()
        self._promised = False  # there has been a safe status, in this context
        self._glitches = set[str]()  # since the last safe status that had sound readings
        record.episodes += 1

    def before(self, step: int) -> None:
        simulator = self._simulator
        self._step, self._z, self._turns, self._glitch = step, simulator.z, simulator.turns, simulator.glitch

    def after(self, decision: Any, mismatch: bool) -> bool:
        """False if the step broke a limit."""
        record, simulator, self._status = self._record, self._simulator, decision.status
        record.steps += 1
        record.glitches += self._glitch is not None
        self._count_status()
        if mismatch or self._alarms:
            self._count_alarm()
        self._count_bounds(decision)
        if not simulator.excess <= ROUNDING:  # NaN breaks the limits too
            self._count_violation(f" by {simulator.excess:.2g}")
            return False
        if simulator.changed:  # the promise is for one context
            self._promised = self._at_rest = False
        return True

    def note(self, kind: str, detail: str = "") -> bool:
        """Whether it is the episode's first of its kind."""
        first, episode = kind not in self._noted, self._simulator.episode
        if first:
            self._noted.add(kind)
            where = f"episode {episode.index} ({episode.policy}; upsets: {episode.temper})"
            self._record.events.append(
                f"{kind}{detail} at step {self._step} of {where}, status {self._status}"
            )
        return first

    def _count_status(self) -> None:
        record = self._record
        self._glitches |= {self._glitch} if self._glitch else set()
        if self._status != "uncertified":
            # A safe status is a promise whatever came before it, as long as the readings that follow are sound.
            self._promised, self._glitches = True, {self._glitch} if self._glitch else set()
            return
        record.uncertified += 1
        if self._glitches:
            record.glitch_uncertified += 1
            return
        record.uncertified_from_rest += self._at_rest
        if self._promised:
            record.uncertified_after_safe += 1
            self.note("certificate lost")

    def _count_alarm(self) -> None:
        if "wild" in {*self._glitches, self._simulator.glitch}:
            self._record.glitch_alarms += self.note("alarm after a wild reading")
        else:
            self._record.false_alarms += self.note("false alarm")
        self._alarms.clear()

    def _count_violation(self, detail: str) -> None:
        if not self._promised:
            self._record.unpromised_violations += 1
        elif self._glitches and self._status == "uncertified":
            self._record.glitch_violations += self.note("violation after a glitch", detail)
        else:
            self._record.violations += self.note("violation", detail)

    def _count_bounds(self, decision: Any) -> None:
        record, plant, turns = self._record, self._simulator.plant, self._turns
        gaussian = plant.hardware.deviation is not None
        if plant.hardware.sensors and plant.angles:  # the estimate says which turn is meant
            off = (plant.units.state_zero + self._z - decision.state)[plant.angles]
            turns = np.zeros(plant.n)
            turns[plant.angles] = math.tau * np.round(off / math.tau)
        if (beyond := self._beyond(self._simulator.z - turns, decision.next_state_bounds)) > ROUNDING:
            record.outside_bounds += not gaussian
            record.outside_bounds_gaussian += gaussian
            self.note("outside the bounds", f" by {beyond:.2g}")
        if not plant.hardware.present:
            return
        record.doubted += not gaussian and np.isinf(decision.state_bounds).any().item()
        if not (beyond := self._beyond(self._z - turns, decision.state_bounds)) <= ROUNDING:
            record.outside_set += not gaussian
            record.outside_set_gaussian += gaussian
            self.note("outside the set", f" by {beyond:.2g}")

    def _beyond(self, z: Array, bounds: tuple[Array, Array] | None) -> float:
        if bounds is None:
            return 0.0
        units = self._simulator.plant.units
        x = units.state_zero + units.state * z
        return float((np.maximum(bounds[0] - x, x - bounds[1]) / units.state).max())
