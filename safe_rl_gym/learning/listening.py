"""Learning and watching where only sensors tell of the plant."""

import numpy as np

from safe_rl_gym.certificate.plants import ESTIMATE, HIGH, LOW
from safe_rl_gym.errors import ModelMismatchWarning, warn
from safe_rl_gym.estimation.estimator import STEPS_TO_TRUST, Estimator
from safe_rl_gym.estimation.senses import IN_A_ROW, UNCHANGED, WHILE_UNCHANGED, Senses
from safe_rl_gym.estimation.steps import BEYOND, FITS, LOST, MISSED, MISSES, WILDLY
from safe_rl_gym.learning.learner import Learner, Track
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.settings import Settings

_STUCK = 3  # misses of a reading that does not change


class Listener:
    def __init__(self, learner: Learner, estimator: Estimator, settings: Settings) -> None:
        self._learner, self._estimator, self._settings = learner, estimator, settings
        self._plant, self._bits = learner.plant, 1 << np.arange(len(learner.plant.sensors))

    def hear(self, track: Track, senses: Senses, reading: Array, start: Array | None = None) -> None:
        """Take in readings. The first ones begin from `start`, or else from where a reset leaves the state."""
        watch, record, first = track.watch, senses.record, not senses.begun
        if first:
            start = self._plant.start if start is None else start
            assert start is not None
            self._estimator.begin(senses, start, self._learner.trusted(track, senses.estimate[0]), reading)
        elif senses.waiting:
            record[:IN_A_ROW] *= reading == senses.reading
            record[UNCHANGED] += reading == senses.reading
        if watch.stuck_sensors and not first:
            watch.stuck_sensors &= int(self._bits @ (record[UNCHANGED] > 0))
            reading = np.where(watch.stuck_sensors & self._bits, np.nan, reading)
        z, insist = (
            np.concatenate((senses.estimate[0], senses.actions[0])),
            watch.withdrawn or senses.unsure > 0,
        )
        found = self._estimator.take_readings(senses, reading, insist)
        if found & LOST:
            return
        senses.broken = senses.unsure == 1 or bool(insist and found & MISSED)
        if senses.unsure:
            senses.unsure = (
                STEPS_TO_TRUST if found & MISSED else senses.unsure - np.isfinite(reading).any().item()
            )
        was_withdrawn = watch.withdrawn
        if found & MISSED:
            self._count_miss(track, senses, z, first)
        else:
            record[IN_A_ROW] *= self._estimator.verdicts != FITS
            if not watch.stuck_sensors:
                watch.count_fit(self._plant, z)
        watch.crashed |= bool(found & BEYOND) and track.promised is not None and self._settings.watch
        if watch.withdrawn and not was_withdrawn:
            self._distrust(track, senses)
            warn(self._learner.advice_for(track), ModelMismatchWarning)

    def learn(self, track: Track, senses: Senses) -> None:
        """Put the ranges that the readings have left to use."""
        if track.watch.withdrawn or senses.unsure:
            return
        n, box = self._plant.n, track.watched.box
        box[: HIGH + 1], track.current = senses.frame[:, n:], True
        box[ESTIMATE] = np.minimum(np.maximum(senses.points[n:, 0], box[LOW]), box[HIGH])
        self._learner.samples += 1
        if self._settings.update == "step":
            self._learner.adopt(track)

    def _count_miss(self, track: Track, senses: Senses, z: Array, first: bool) -> None:
        """One wild reading is the sensor's, and is left out. Any other miss may be the plant's."""
        watch, record, verdicts = track.watch, senses.record, self._estimator.verdicts
        missed = verdicts >= MISSES
        record[IN_A_ROW] = (record[IN_A_ROW] + missed * (1 + first)) * (verdicts != FITS)
        record[WHILE_UNCHANGED] += missed & (record[UNCHANGED] > 0)
        if (
            missed.any()
            and ((verdicts == WILDLY) & (record[IN_A_ROW] == 1))[missed].all()
            and not watch.withdrawn
        ):
            return
        if senses.unsure and not watch.withdrawn:
            return
        # An estimate that chases a plant says little of where that is, so a run of misses keeps its first place.
        in_a_run = len(watch.evidence) and (watch.unsettled or watch.withdrawn)
        z = np.concatenate((senses.estimate[0], senses.actions[0])) if first else z
        row = (
            watch.evidence[-1] if in_a_run else np.r_[z, z[: self._plant.n], np.zeros(2 * self._plant.drives)]
        )
        if not self._settings.watch:
            senses.unsure = STEPS_TO_TRUST * (record[IN_A_ROW].max() > _STUCK)
            return
        watch.missed_sensors = watch.missed_sensors * bool(in_a_run) | int(self._bits @ missed)
        watch.stuck_sensors |= int(self._bits @ (record[WHILE_UNCHANGED] >= _STUCK))
        watch.outside |= watch.count_miss(row) or watch.stuck_sensors > 0

    def _distrust(self, track: Track, senses: Senses) -> None:
        """What was learned may be from the readings that have now gone wrong."""
        self._learner.forget(track)
        senses.frame[:, self._plant.n :], senses.added[:], senses.broken = (
            self._plant.coefficients.ranges,
            0,
            True,
        )
