"""Deciding what each transition teaches, and which of that the certificate may rely on."""

import copy

import numpy as np

from safe_rl_gym.certificate.plants import ESTIMATE, HIGH, LOW, NO_SLAB, OUTER_HIGH, OUTER_LOW, SLAB_RADIUS
from safe_rl_gym.errors import ModelMismatchWarning, warn
from safe_rl_gym.learning.diagnosis import advise, advise_on_sensors, fit_freely
from safe_rl_gym.learning.gaussian_process import GaussianProcess, TermLearner
from safe_rl_gym.learning.narrowing import BEYOND, MISS, NARROWED, TOUCHING, UNUSUAL, find_drives
from safe_rl_gym.learning.parameter_set import ParameterSet
from safe_rl_gym.learning.track import Track
from safe_rl_gym.learning.watch import Watch
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.bounds import Bounds
from safe_rl_gym.plant.context import Moment
from safe_rl_gym.settings import Settings
from safe_rl_gym.situation import Situation

_NOISY_READING = 5.0  # standard deviations allowed to a logged next state that carries measurement noise
_WIDENING_FADE, _MOST_WIDENING = 0.93, 0.15  # of `reach`
_REFIT_WIDTH = 0.25  # of the declared ranges: how far around its best fit a wrong plant is looked for


class Learner:
    """The plants that remain possible in each environment, and a watch on each."""

    def __init__(self, bounds: Bounds, models: np.ndarray, settings: Settings) -> None:
        self.plant, self._bounds, self._models, self._settings = bounds.plant, bounds, models, settings
        self._declared, self._no_slack = bounds.plant.declared_box.copy(), np.zeros(bounds.plant.n)
        self._one_plant = bounds.plant.declared.one_plant
        self._terms = (
            TermLearner(bounds, models, settings.beta) if self.plant.declared.unmodelled.any() else None
        )
        world = self.plant.declared.world
        unseen = frozenset(world.context.places if world.context_from else ())
        self.tracks = [self._new_track(Situation(world.context, stale=unseen))]
        # Native code loads at its first call, which must not be one of the plant's steps.
        drives = self._drives(self.tracks[0].situation.moment)
        idle = np.concatenate([self.plant.anchor, self.plant.anchor[: self.plant.n], drives, self._no_slack])
        self.tracks[0].watched.take_in(models, idle, settings.beta, keep=False)
        self.sharing = (
            True  # whether an environment that has not stepped yet takes over the first one's plant
        )
        self.samples = 0  # the steps that were learned from

    def track(self, environment: int) -> Track:
        while len(self.tracks) <= environment:
            first = self.tracks[0].situation
            situation = Situation(first.context, given=first.given, told=set(first.told), stale=first.stale)
            situation.lose_track()
            self.tracks.append(self._new_track(situation))
        return self.tracks[environment]

    def separate(self, count: int) -> None:
        """Have so many environments, which from now on learn nothing from each other."""
        del self.tracks[count:]
        for track in map(self.track, range(count)):
            self._inherit(track)
        self.sharing = False

    def _inherit(self, track: Track) -> None:
        first = self.tracks[0]
        if not track.steps and self._one_plant and not (first.watch.withdrawn or first.watch.unsettled):
            track.learned = first.learned  # the watch must test the box that the certificate relies on
            track.watched, track.measured, track.process = copy.deepcopy(
                (first.watched, first.measured, first.process)
            )

    def belief(self, track: Track) -> Array:
        """The best guess, for the planner. It may be from an earlier episode."""
        return (track if track.steps else self.tracks[0]).learned

    @property
    def remaining(self) -> Array:
        """The box around the plants that remain possible in any environment, as of its latest episode."""
        used = [track for track in self.tracks if track.steps] or self.tracks[:1]
        boxes = np.array([track.learned[: ESTIMATE + 1] for track in used])
        return np.array([boxes[:, LOW].min(axis=0), boxes[:, HIGH].max(axis=0), boxes[0, ESTIMATE]])

    def trusted(self, track: Track, state: Array) -> Array:
        """What is known of the plant that is now in this state, for the certificate."""
        if track.watch.withdrawn:
            return track.learned
        source = track if track.steps or not (self._one_plant and self.sharing) else self.tracks[0]
        # Between updates at an episode's end, `learned` describes the last episode's plant.
        fresh = track.current and self._settings.update == "step"
        same_plant = self._one_plant or (fresh and self.continues(track, state))
        if same_plant and not (source.watch.unsettled or source.watch.withdrawn):
            return source.learned
        return self._declared

    def learned_term(self, track: Track, state: Array) -> int:
        """For a `Request`: what is known of the unmodelled term of the plant that is now in this state."""
        if self._terms is None or track.watch.withdrawn or track.watch.unsettled:
            return 0
        if self._settings.update == "episode" and track.current:
            return 0
        return self._terms.address(track.process) if self._one_plant or self.continues(track, state) else 0

    def doubt(self, track: Track) -> Array | None:
        """How much more each step may be off, if there is any recent reason to keep further from the limits."""
        return track.widening if track.watch.withdrawn or track.watch.unsettled else None

    def continues(self, track: Track, state: Array) -> bool:
        """Whether the track's last step ended in this state. If not, a reset may have gone unannounced."""
        return _alike(track.arrival, state, self.plant.rounding)

    def observe(
        self,
        track: Track,
        z: Array,
        following: Array,
        target: Array,
        learn: bool = True,
        logged: bool = False,
    ) -> None:
        """Take in one step from z = [state, action]. The watch reads `following`; only `target` is learned.

        `logged` steps are learned together, whether or not they follow each other, and carry measurement noise.
        """
        watch, was_withdrawn, beta = track.watch, track.watch.withdrawn, self._settings.beta
        moment = track.situation.pass_step()
        if not (self._one_plant or logged or self.continues(track, z[: len(following)])):
            self.end_episode(track)
        if self.sharing:
            self._inherit(track)
        track.steps += 1
        promised = self._settings.watch and _alike(track.promised, z, self.plant.rounding)
        is_covered = self._cover(track, z, following, learn)
        track.arrival, track.promised = following, None
        if not (is_covered or promised):
            return

        # The equations need not hold on a step that ran into a limit. But if that step was promised to be
        # safe, it is the very one that the watch must see.
        slack = _NOISY_READING * self.plant.declared.measurement_noise if logged else self._no_slack
        drives = self._drives(moment)
        row = np.concatenate((z, following, drives, slack))
        found = track.watched.take_in(self._models, row, beta, promised, learn or track.measured is not None)
        if found & MISS and self._breaks_fence(following, moment):  # it may have hit something
            found |= TOUCHING
        if found & TOUCHING and not promised and found & (MISS | UNUSUAL):
            return
        if self._settings.watch and (promised or not found & UNUSUAL):
            self._keep_score(track, row, found, promised)
        if was_withdrawn and not watch.withdrawn:
            self._recover(track, relearning=learn)
        if learn and not found & UNUSUAL and (watch.withdrawn or not found & MISS):
            self.samples += 1
            self._learn(track, np.concatenate((z, target, drives)) if track.measured else row, found)
            if self._terms and not watch.withdrawn:
                self._learn_term(self._terms, track, row, following, target)
        if watch.withdrawn and not was_withdrawn:
            track.former = track.learned
            self.refit(track)
            warn(self.advice_for(track), ModelMismatchWarning)

    def pass_step(self, track: Track, estimate: Array) -> None:
        """In place of `observe`, where a `Listener` learns and watches."""
        track.situation.pass_step()
        track.steps, track.arrival, track.promised = track.steps + 1, estimate, None

    def forget(self, track: Track) -> None:
        track.watched, track.learned = self._start(self._no_slack), self._declared

    def end_episode(self, track: Track) -> None:
        if self._settings.update == "episode" and track.current:
            self.adopt(track)
        if self._terms:
            self._terms.fit(track.process)
        if not self._one_plant:
            track.process.forget_rows()
        track.arrival, track.current = None, False
        # With no promise to keep, what was learned of a wrong plant is the best defence.
        if not self._one_plant:
            track.watched = self._start(self._no_slack)
            track.measured = track.measured if track.watch.withdrawn else self._start_measured()

    @property
    def advice(self) -> str | None:
        """What to change in the declaration, for the first plant that has broken it."""
        return next((self.advice_for(track) for track in self.tracks if track.watch.withdrawn), None)

    def advice_for(self, track: Track) -> str:
        if self.plant.declared.sensors is None:
            advice = advise(
                self._bounds, track.watch, [self._explain(row[None]) for row in track.watch.evidence]
            )
        else:
            advice = advise_on_sensors(self.plant.declared.sensors.names, track.watch)
        return advice if len(self.tracks) == 1 else f"Environment {self.tracks.index(track)}: {advice}"

    def _cover(self, track: Track, z: Array, following: Array, learn: bool) -> bool:
        """Move the region of a model that was fitted to a log. Nothing is claimed of a step that began outside it."""
        if (coverage := self.plant.declared.coverage) is None:
            return True
        may_widen = learn and not (track.watch.withdrawn or track.watch.unsettled)
        return track.situation.cover(
            coverage, z, following, self.continues(track, z[: len(following)]), may_widen
        )

    def _keep_score(self, track: Track, row: Array, found: int, promised: bool) -> None:
        watch, n = track.watch, self.plant.n
        if not found & MISS:
            watch.count_fit(self.plant, row[: n + self.plant.m])
        elif watch.count_miss(row[:-n], track.watched.last_miss()):
            changed = self._explain(watch.evidence[-3:])
            track.process.forget_rows()
            track.watched = changed or self._start(self._no_slack)
            if changed and not watch.withdrawn:
                track.measured, track.learned = self._start_measured(), self._declared
            watch.outside |= changed is None
        if promised and (found & BEYOND or (found & TOUCHING and found & MISS)):
            watch.crashed = True

    def _recover(self, track: Track, relearning: bool) -> None:
        """The plant is as declared again. A frozen learner gets back what it knew, unless that is now ruled out."""
        former, box = track.former, track.watched.box
        track.measured, track.widening = self._start_measured(), self._no_slack
        track.learned, track.former = self._declared, None
        if relearning or former is None or _apart(former, box):
            return
        track.learned = former[: ESTIMATE + 1].copy()  # without the slabs, which the watch no longer tests
        if track.measured is None:  # the watch must test the box that the certificate relies on
            box[: ESTIMATE + 1] = np.clip(box[: ESTIMATE + 1], former[LOW], former[HIGH])

    def _learn(self, track: Track, step: Array, found: int) -> None:
        if track.measured is not None:
            row = np.concatenate((step, track.widening))
            found = track.measured.take_in(self._models, row, self._settings.beta, insist=True)
            if track.watch.withdrawn:
                self._follow_wrong_plant(track, found)
            elif found & NARROWED and _apart(track.measured.box, track.watched.box):
                # Gaussian noise has misled it, as it may by chance. The exact states can only undo that.
                track.measured.box[[LOW, HIGH, OUTER_LOW, OUTER_HIGH]] = self._declared[
                    [LOW, HIGH, LOW, HIGH]
                ]
                track.measured.box[SLAB_RADIUS] = NO_SLAB
        changed, track.current = found & NARROWED or not track.current, True
        if changed and self._settings.update == "step":
            self.adopt(track)

    def _learn_term(
        self, terms: TermLearner, track: Track, row: Array, following: Array, target: Array
    ) -> None:
        row, first = row.copy(), self.plant.n + self.plant.m
        turns = (
            np.round((row[first : first + len(target)] - target) / (2 * np.pi)) * self.plant.declared.angles
        )
        row[first : first + len(target)] = target + 2 * np.pi * turns
        terms.take_in(track.process, row, self.trusted(track, following))
        if track.steps.bit_count() == 1 and self._settings.deadline is None:  # an episode may never end
            terms.fit(track.process)

    def adopt(self, track: Track) -> None:
        """Put what the track has taken in to use."""
        track.learned = (track.measured or track.watched).box.copy()

    def _follow_wrong_plant(self, track: Track, found: int) -> None:
        track.widening = _WIDENING_FADE * track.widening
        if found & MISS:
            miss = np.minimum(track.watched.last_miss(), _MOST_WIDENING * self.plant.reach)
            track.widening, track.misfits = np.maximum(track.widening, miss), track.misfits + 1
            if track.misfits > 2 and track.misfits.bit_count() == 1:  # ever more rarely, as it is slow
                self.refit(track)

    def refit(self, track: Track) -> None:
        """Go on learning around the plant that fits the misses best, whatever its ranges were."""
        plant, evidence = self.plant, track.watch.evidence
        if not len(evidence):
            return
        best = plant.coefficients.of_parameters(fit_freely(self._bounds, evidence)[0]).full().ravel()
        width = _REFIT_WIDTH * np.diff(plant.coefficients.ranges, axis=0)[0]
        width = np.where(
            plant.coefficients.ranges.prod(axis=0) > 0, np.minimum(width, np.abs(best) / 4), width
        )
        box = np.array([best - width, best + width, best])
        if np.isfinite(box).all():
            track.measured = ParameterSet.start(box, plant.m, plant.declared.measurement_noise, plant.drives)
            self.adopt(track)

    def _explain(self, rows: Array) -> ParameterSet | None:
        """The declared plants that could have made these steps, if there are any."""
        plants = self._start(self._no_slack)
        for row in np.hstack([rows, np.zeros((len(rows), self.plant.n))]):
            if plants.take_in(self._models, row, self._settings.beta, insist=True) & MISS:
                return None
        return plants

    def _drives(self, moment: Moment) -> Array:
        drives = np.empty(2 * self.plant.drives)
        if self.plant.drives:
            find_drives(self._models, moment.context.values, moment.step, drives)
        return drives

    def _breaks_fence(self, following: Array, moment: Moment) -> bool:
        declared = self.plant.declared
        time = (moment.step + 1) * declared.dt
        return (
            declared.n_fences > 0 and len(declared.broken_fences(following, None, moment.context, time)) > 0
        )

    def _new_track(self, situation: Situation) -> Track:
        watched, measured = self._start(self._no_slack), self._start_measured()
        return Track(
            situation,
            Watch.start(self.plant),
            watched,
            measured,
            self._declared,
            self._no_slack,
            GaussianProcess.start(self.plant),
        )

    def _start(self, noise: Array) -> ParameterSet:
        return ParameterSet.start(self._declared, self.plant.m, noise, self.plant.drives)

    def _start_measured(self) -> ParameterSet | None:
        declared = self.plant.declared
        return None if declared.measurement_key is None else self._start(declared.measurement_noise)


def _alike(kept: Array | None, given: Array, rounding: Array) -> bool:
    return kept is not None and (
        kept.tolist() == given.tolist() or bool((np.abs(kept - given) <= rounding[: len(kept)]).all())
    )


def _apart(first: Array, second: Array) -> bool:
    return bool(((first[LOW] > second[HIGH]) | (second[LOW] > first[HIGH])).any())
