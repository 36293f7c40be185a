"""From what an environment shows and is sent, to what the learner and the guard need.

Where the state is observed and actions take effect at once and in full, all of this passes straight through.
"""

from collections.abc import Sequence

import numpy as np

from safe_rl_gym.derivation import Safeguards
from safe_rl_gym.errors import warn
from safe_rl_gym.estimation.estimator import Estimator
from safe_rl_gym.estimation.senses import Overdue, Senses, is_same
from safe_rl_gym.explanations.wording import steps
from safe_rl_gym.guard import Request
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.learning.listening import Listener
from safe_rl_gym.learning.track import Track
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.context import Moment
from safe_rl_gym.settings import Settings

_OUT_OF_ORDER = (
    "with sensors, a delay or a rate limit, observe() takes the step of the last predict(), or the one before it if "
    "its action was applied as given. This is neither: pass a log to fit(), and call reset() at a reset"
)


class Perception:
    def __init__(self, safeguards: Safeguards, learner: Learner, settings: Settings) -> None:
        self._plant, self._learner = (plant := safeguards.bounds.plant), learner
        self._delay, self._sensed = plant.declared.delay, plant.declared.sensors is not None
        self.remembers = plant.declared.estimated or plant.declared.ramps
        self._estimator = Estimator(plant, safeguards.models, safeguards.usual, settings.beta)
        self._ring = safeguards.ring
        self._listener = Listener(learner, self._estimator, settings)
        # Native code loads at its first call, which must not be one of the plant's steps.
        if plant.declared.estimated:
            idle, moment = Senses.at_reset(plant), learner.tracks[0].situation.moment
            self._estimator.begin(
                idle, np.tile(plant.anchor[: plant.n], (2, 1)), plant.declared_box, idle.reading
            )
            self._estimator.take_readings(idle, idle.reading, False)
            self._estimator.look_ahead(idle, plant.declared_box, moment)

    def senses(self, track: Track) -> Senses:
        if track.senses is None:
            track.senses = Senses.at_reset(self._plant, self._ring)
        return track.senses

    def state(self, track: Track, reading: Array, stepped: bool = True) -> Array:
        """The state, or its estimate. Unless the plant has `stepped`, this is where an observed step began."""
        if not self.remembers:
            return reading
        senses = self.senses(track)
        if senses.waiting and stepped:
            sent, applied = senses.actions[-1].copy(), senses.actions[0].copy()
            overdue = Overdue(senses.reading.copy(), sent, applied, senses.moment)
            self._take_in(track, reading)
            senses.overdue = overdue
        elif senses.waiting:
            is_late = senses.overdue is not None and is_same(senses.overdue.reading, reading)
            if not (is_late or senses.shows(reading)):
                raise ValueError(_OUT_OF_ORDER)
            senses.overdue = senses.overdue if is_late else None
            return senses.estimate[0].copy() if self._sensed else reading
        elif not senses.shows(reading):
            if senses.begun and self._estimator.has_jumped(senses, reading):
                self._start_over(track, reading)
            self._take_in(track, reading)
        return self.senses(track).estimate[0].copy()

    def request(self, track: Track, state: Array, wanted: Array | None, moment: Moment) -> Request:
        """For the state and the moment in which the next action takes effect."""
        box, widening = self._learner.trusted(track, state), self._learner.doubt(track)
        learned = self._learner.learned_term(track, state)
        if not self.remembers:
            return Request(box, state, wanted, widening, moment, None, learned)
        ahead, outset = self._estimator.look_ahead(self.senses(track), box, moment)
        wanted = None if self.is_deaf(track) else wanted
        return Request(
            box, ahead, wanted, widening, Moment(moment.context, moment.step + self._delay), outset, learned
        )

    def is_deaf(self, track: Track) -> bool:
        """Whether the state is lost and no sensor tells of it. Resting is then the least risk."""
        senses = track.senses
        return senses is not None and senses.unsure > 0 and senses.left_out + 1 == 1 << len(senses.reading)

    def sets(self, track: Track) -> tuple[Array, Array | None, tuple[str, ...], bool]:
        """The last fields of a `Decision`, from `state_error` on."""
        senses, sensors = track.senses, self._plant.declared.sensors
        if senses is None:
            return self._plant.sensors.noise, None, (), False
        names = sensors.names if sensors and senses.left_out else ()
        return (
            senses.estimate[1].copy(),
            senses.following.copy() if self._delay else None,
            tuple(name for j, name in enumerate(names) if senses.left_out >> j & 1),
            self._sensed and (senses.doubted or track.watch.withdrawn),
        )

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
        if not self.remembers:
            self._learner.observe(track, np.concatenate((state, action)), reading, target, learn, logged)
            return reading
        senses = self.senses(track)
        if senses.waiting and (overdue := senses.overdue):
            if senses.shows(reading) and self._is_as_sent(overdue.sent, action):
                return self._catch_up(track, overdue, target, learn)
            if not senses.shows(overdue.reading):
                raise ValueError(_OUT_OF_ORDER)
        if not senses.waiting:
            self.send(track, action)
        if replaced := not self._is_as_sent(senses.actions[-1], action):
            senses.actions[-1], track.promised = action, None
        is_known = not senses.guessed
        self._take_in(track, reading)
        senses.broken |= replaced
        return self._learn(track, state, senses.actions[0] if is_known else None, target, learn, logged)

    def observe_log(
        self,
        track: Track,
        readings: Sequence[Array],
        actions: Array,
        following: Sequence[Array],
        moments: Sequence[Moment],
    ) -> None:
        """A row goes on from the one before if it starts with that one's readings. Nothing is known before that."""
        is_timed = any(moment.step for moment in moments)
        known = breaks = 0  # actions of this stretch, and rows that go on from none
        for row, (reading, action, arrival) in enumerate(zip(readings, actions, following, strict=True)):
            track.situation.decided = moments[row]
            goes_on = row > 0 and is_same(reading, following[row - 1])
            if is_timed and moments[row].step != moments[row - 1].step + 1:
                goes_on = False
            breaks += not goes_on
            # The equations need not hold at a limit, and the set would carry that into later steps.
            at_limit = self._sensed and any(map(self._estimator.is_at_limit, (reading, arrival)))
            if self.remembers and (at_limit or not goes_on):
                track.senses, known = None, 0
                if self._sensed:
                    self._learner.end_episode(track)
            if at_limit:
                continue
            if known < self._delay:
                self.send(track, action)
                self.senses(track).waiting = False
            else:
                if self.remembers and not self.senses(track).begun:
                    self._take_in(track, reading, self._estimator.log_start)
                self.observe(track, reading, action, arrival, arrival, True, logged=True)
            known += 1
        if self._plant.declared.estimated and breaks > max(len(readings) / (2 + self._delay), 1):
            warn(
                f"{breaks} of the log's {len(readings)} rows do not start where the row before ended, so fit learns "
                "little or nothing. With sensors or a delay, give the steps in their order, and leave none out"
            )

    def _take_in(self, track: Track, reading: Array, start: Array | None = None) -> None:
        """After the step that is waiting, if one is."""
        senses = self.senses(track)
        if self._sensed:
            self._listener.hear(track, senses, reading, start)
        else:
            self._estimator.take_state(senses, reading)
        senses.guessed = max(senses.guessed - senses.waiting, 0)
        senses.reading[:], senses.begun, senses.waiting = reading, True, False
        senses.foreseen = senses.overdue = None

    def _learn(
        self, track: Track, state: Array, applied: Array | None, target: Array, learn: bool, logged: bool
    ) -> Array:
        """From the step that was last taken in, unless the action that took effect in it is not known."""
        senses = self.senses(track)
        following = senses.estimate[0].copy()
        if self._sensed or applied is None:
            self._learner.pass_step(track, following)
        else:
            self._learner.observe(track, np.concatenate((state, applied)), following, target, learn, logged)
        if self._sensed and learn:
            self._listener.learn(track, senses)
        return following

    def _catch_up(self, track: Track, overdue: Overdue, target: Array, learn: bool) -> Array:
        """The next decision has taken this step in already, and what it has noted must stay."""
        situation, senses = track.situation, self.senses(track)
        noted = situation.step, situation.decided, track.promised
        situation.decided, track.promised, senses.overdue = overdue.moment, None, None
        following = self._learn(track, overdue.reading, overdue.applied, target, learn, False)
        situation.step, situation.decided, track.promised = noted
        return following

    def _start_over(self, track: Track, reading: Array) -> None:
        """The plant has jumped without a step, as it does at a reset. That it was one is only a guess."""
        track.senses = self._estimator.after_jump(self.senses(track), reading)
        self._learner.end_episode(track)
        track.situation.restart()
        track.promised = None
        warn(
            "the observation is not where the last step ended, so the plant is taken to have been reset, and is "
            f'"uncertified" for {steps(track.senses.unsure)}. Call reset() at each reset'
        )

    def _is_as_sent(self, sent: Array, action: Array) -> bool:
        return bool((np.abs(sent - action) <= self._plant.rounding[self._plant.n :]).all())
