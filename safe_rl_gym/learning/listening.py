"""Learning and watching where only sensors tell of the plant."""

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.certificate.plants import ESTIMATE, HIGH, LOW
from safe_rl_gym.errors import ModelMismatchWarning, warn
from safe_rl_gym.estimation.estimator import STEPS_TO_TRUST, Estimator
from safe_rl_gym.estimation.senses import (
    BORNE_OUT,
    CONFIRMED,
    FITTED,
    IN_A_ROW,
    UNCHANGED,
    WHILE_UNCHANGED,
    Senses,
)
from safe_rl_gym.estimation.steps import BEYOND, FITS, LOST, MISSED, MISSES, WILDLY
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.learning.track import Track
from safe_rl_gym.learning.watch import Watch
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.settings import Settings

_STUCK = 3  # misses of a reading that does not change
_FITS_OF_EACH = 5  # sensor, before a guess is trusted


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
        reading = self._without_stuck(watch, senses, reading)
        z, was_withdrawn = np.concatenate((senses.estimate[0], senses.actions[0])), watch.withdrawn
        insist = was_withdrawn or senses.unsure > 0
        found, verdicts = self._take(senses, reading, insist)
        if found & LOST:
            return
        fits, missed = verdicts == FITS, verdicts >= MISSES
        stretched, is_step = insist and bool(found & MISSED), first or senses.waiting
        record[BORNE_OUT] = (record[BORNE_OUT] + fits) * (not stretched)
        senses.broken = stretched or senses.unsure == 1
        if senses.unsure and stretched:
            senses.unsure = STEPS_TO_TRUST
        elif senses.unsure and is_step and fits.any():
            senses.unsure -= senses.unsure > 1 or bool(record[BORNE_OUT].min() >= _FITS_OF_EACH)
        if found & MISSED or missed.any():
            where = np.concatenate((senses.estimate[0], senses.actions[0])) if first else z
            self._count_miss(watch, senses, verdicts, reading, where)
        else:
            record[IN_A_ROW] *= ~fits
            record[FITTED] = (record[FITTED] + 1) * fits
            if is_step and self._is_calm(watch, int(self._bits @ fits)):
                watch.count_fit(self._plant, z)
        watch.crashed |= bool(found & BEYOND) and track.promised is not None and self._settings.watch
        if watch.withdrawn and not was_withdrawn:
            self._distrust(track, senses)
            warn(self._learner.advice_for(track), ModelMismatchWarning)

    def learn(self, track: Track, senses: Senses) -> None:
        """Put the ranges that the readings have left to use."""
        if track.watch.withdrawn or senses.doubted:
            return
        n, box = self._plant.n, track.watched.box
        box[: HIGH + 1], track.current = senses.frame[:, n:], True
        box[ESTIMATE] = np.minimum(np.maximum(senses.points[n:, 0], box[LOW]), box[HIGH])
        self._learner.samples += 1
        if self._settings.update == "step":
            self._learner.adopt(track)

    def _without_stuck(self, watch: Watch, senses: Senses, reading: Array) -> Array:
        """Note which readings have changed. A dropped one neither has nor has not."""
        record, changed = senses.record, np.abs(reading - senses.latest) > 0
        if freed := watch.stuck_sensors & int(self._bits @ changed):
            watch.stuck_sensors ^= freed
            if self._were_at_fault(watch, senses, reading, freed & self._bits > 0):
                watch.evidence = watch.evidence[:0]
        record[:IN_A_ROW] *= ~changed
        if senses.waiting:
            record[UNCHANGED] += reading == senses.latest
        np.copyto(senses.latest, reading, where=reading == reading)
        if watch.stuck_sensors and senses.begun:
            return np.where(watch.stuck_sensors & self._bits, np.nan, reading)
        return reading

    def _were_at_fault(self, watch: Watch, senses: Senses, reading: Array, freed: NDArray[np.bool_]) -> bool:
        """Whether sensors that move again show that the plant went on without them, and so was not jammed."""
        now, stuck = (
            self._estimator.try_readings(senses, np.where(freed, each, np.nan))[freed]
            for each in (reading, senses.latest)
        )
        only_theirs = len(watch.evidence) <= senses.record[WHILE_UNCHANGED, freed].max()
        return bool(only_theirs and (now == FITS).all() and (stuck >= MISSES).all())

    def _take(self, senses: Senses, reading: Array, insist: bool) -> tuple[int, Indices]:
        """Even a set that follows the readings leaves out a lone wild one, and one that no state could give."""
        estimator, record = self._estimator, senses.record
        if insist:
            lone = (record[IN_A_ROW] == 0) & (record[FITTED] >= CONFIRMED)
            wild = (estimator.try_readings(senses, reading) == WILDLY) & (lone | estimator.absurd(reading))
            found = estimator.take_readings(senses, np.where(wild, np.nan, reading), True)
            verdicts = np.where(wild, WILDLY, estimator.verdicts)
            unused = wild | np.isnan(reading)
        else:
            found, verdicts = estimator.take_readings(senses, reading, False), estimator.verdicts
            unused = verdicts != FITS
        senses.left_out = int(self._bits @ unused)
        return found, verdicts

    def _is_calm(self, watch: Watch, fitting: int) -> bool:
        """A step shows nothing without readings, least of all of the sensors that have missed."""
        needed = watch.missed_sensors if watch.withdrawn else 0
        return fitting > 0 and not (watch.stuck_sensors or needed & ~fitting)

    def _count_miss(self, watch: Watch, senses: Senses, verdicts: Indices, reading: Array, z: Array) -> None:
        """One wild reading is the sensor's, and is left out. Any other miss may be the plant's."""
        record, missed, fits = senses.record, verdicts >= MISSES, verdicts == FITS
        if not missed.any():  # each reading fits, but together with the earlier ones they leave no plant
            missed, fits = fits, missed
            record[FITTED] = 0
        elif not senses.waiting:  # a second look that disagrees may be of a new episode
            record[FITTED] = 0
        record[IN_A_ROW] = (record[IN_A_ROW] + missed) * ~fits
        record[FITTED] = (record[FITTED] + fits) * (fits | missed)
        if (verdicts >= MISSES).any() or (record[UNCHANGED, missed] > 0).all():
            record[WHILE_UNCHANGED] += missed & (record[UNCHANGED] > 0)
        absurd = missed.any() and self._estimator.absurd(reading)[missed].all()
        lone = missed.any() and ((verdicts == WILDLY) & (record[IN_A_ROW] == 1))[missed].all()
        if (lone and absurd) if watch.withdrawn else (lone or senses.unsure):
            return
        if not self._settings.watch:
            senses.unsure = STEPS_TO_TRUST * bool(record[IN_A_ROW].max() > _STUCK)
            return
        # An estimate that chases a plant says little of where that is, so a run of misses keeps its first place.
        in_a_run = watch.unsettled or watch.withdrawn
        row = np.r_[z, z[: self._plant.n], np.zeros(2 * self._plant.drives)]
        row = watch.evidence[-1] if in_a_run and len(watch.evidence) else row
        watch.missed_sensors = watch.missed_sensors * in_a_run | int(self._bits @ missed)
        watch.stuck_sensors |= int(self._bits @ (record[WHILE_UNCHANGED] >= _STUCK))
        watch.outside |= watch.count_miss(row) or watch.stuck_sensors > 0
        if absurd:  # it says nothing of the plant, which therefore need not come back here to clear itself
            watch.evidence = watch.evidence[:-1]

    def _distrust(self, track: Track, senses: Senses) -> None:
        """What was learned may be from the readings that have now gone wrong."""
        self._learner.forget(track)
        senses.frame[:, self._plant.n :] = self._plant.coefficients.ranges
        senses.added[:], senses.broken = 0, True
