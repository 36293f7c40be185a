"""From what an environment shows and is sent, to what the learner and the guard need.

Where the state is observed and actions take effect at once and in full, all of this passes straight through.
"""

from collections.abc import Sequence

import numpy as np

from safe_rl_gym.derivation import Safeguards
from safe_rl_gym.estimation.estimator import Estimator
from safe_rl_gym.estimation.senses import Senses
from safe_rl_gym.guard import Request
from safe_rl_gym.learning.learner import Learner, Track
from safe_rl_gym.learning.listening import Listener
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.context import Moment
from safe_rl_gym.settings import Settings


class Perception:
    def __init__(self, safeguards: Safeguards, learner: Learner, settings: Settings) -> None:
        self._plant, self._learner = (plant := safeguards.bounds.plant), learner
        self._delay, self._sensed = plant.declared.delay, plant.declared.sensors is not None
        self.remembers = plant.declared.estimated or plant.declared.ramps
        self._estimator = Estimator(plant, safeguards.models, safeguards.usual, settings.beta)
        self._listener = Listener(learner, self._estimator, settings)
        if (
            plant.declared.estimated
        ):  # native code loads at its first call, which must not be one of the plant's steps
            idle, moment = Senses.at_reset(plant), learner.tracks[0].situation.moment
            self._estimator.begin(
                idle, np.tile(plant.anchor[: plant.n], (2, 1)), plant.declared_box, idle.reading
            )
            self._estimator.take_readings(idle, idle.reading, False)
            self._estimator.look_ahead(idle, plant.declared_box, moment)

    def senses(self, track: Track) -> Senses:
        if track.senses is None:
            track.senses = Senses.at_reset(self._plant)
        return track.senses

    def state(self, track: Track, reading: Array, stepped: bool = True, start: Array | None = None) -> Array:
        """The state, or its estimate. Unless the plant has surely `stepped`, the same reading is no news."""
        if not self.remembers:
            return reading
        senses = self.senses(track)
        if not (senses.waiting and stepped) and senses.shows(reading):
            return senses.estimate[0].copy()
        if self._sensed:
            self._listener.hear(track, senses, reading, start)
        else:
            self._estimator.take_state(senses, reading)
        senses.reading[:], senses.begun, senses.waiting, senses.foreseen = reading, True, False, None
        return senses.estimate[0].copy()

    def request(self, track: Track, state: Array, wanted: Array | None, moment: Moment) -> Request:
        """For the state and the moment in which the next action takes effect."""
        box, widening = self._learner.trusted(track, state), self._learner.doubt(track)
        if not self.remembers:
            return Request(box, state, wanted, widening, moment)
        ahead, outset = self._estimator.look_ahead(self.senses(track), box, moment)
        return Request(
            box, ahead, wanted, widening, Moment(moment.context, moment.step + self._delay), outset
        )

    def sets(self, track: Track) -> tuple[Array, Array | None]:
        """For a `Decision`: how far its state may be off, and with a delay the box around the next one."""
        if track.senses is None:
            return self._plant.sensors.noise, None
        return track.senses.estimate[1].copy(), track.senses.following.copy() if self._delay else None

    def send(self, track: Track, action: Array) -> None:
        if self.remembers:
            senses = self.senses(track)
            senses.send(action, track.situation.decided or track.situation.moment)
            if track.promised is not None:
                track.promised[self._plant.n :] = senses.actions[0]

    def observe(
        self,
        track: Track,
        state: Array,
        action: Array,
        reading: Array,
        target: Array,
        learn: bool,
        logged: bool = False,
    ) -> Array:
        """Take in the step on which this action was sent. Returns the state after it, or its estimate."""
        following = reading
        if self.remembers:
            senses = self.senses(track)
            if not senses.waiting:
                self.send(track, action)
            replaced = (np.abs(senses.actions[-1] - action) > self._plant.rounding[self._plant.n :]).any()
            if replaced:
                senses.actions[-1], track.promised = action, None
            action, following = senses.actions[0], self.state(track, reading)
            senses.broken |= bool(replaced)
        if not self._sensed:
            self._learner.observe(track, np.concatenate((state, action)), following, target, learn, logged)
            return following
        self._learner.pass_step(track, following)
        if learn:
            self._listener.learn(track, self.senses(track))
        return following

    def observe_log(
        self,
        track: Track,
        readings: Sequence[Array],
        actions: Array,
        following: Sequence[Array],
        moments: Sequence[Moment],
    ) -> None:
        """A row goes on from the one before if it starts with that one's readings. Nothing is known before that."""
        known = 0  # actions of this stretch
        for row, (reading, action, arrival) in enumerate(zip(readings, actions, following, strict=True)):
            track.situation.decided = moments[row]
            if self.remembers and not (row and np.array_equal(reading, following[row - 1], equal_nan=True)):
                track.senses, known = None, 0
            if known < self._delay:
                self.send(track, action)
                self.senses(track).waiting = False
            else:
                state = self.state(track, reading, False, self._estimator.anywhere if self._sensed else None)
                self.observe(track, state, action, arrival, arrival, True, logged=True)
            known += 1
