"""What the agents and the filter share: one learner, and one guard that reads it."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from safe_rl_gym.backups.backup import Backup
from safe_rl_gym.backups.regulators import retuned
from safe_rl_gym.certificate.plants import OUTER_HIGH, OUTER_LOW
from safe_rl_gym.decision import Decision, PerformancePlan, SafetyPlan, Status
from safe_rl_gym.errors import StuckWarning, warn
from safe_rl_gym.estimation.senses import Senses
from safe_rl_gym.explanations.blockage import Blockage
from safe_rl_gym.explanations.motion import Motion
from safe_rl_gym.explanations.report import data_region, describe, parameter_ranges
from safe_rl_gym.guard import Answer, Guard, Request
from safe_rl_gym.guarded_step import CERTIFIED, UNCERTIFIED, Plans
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.learning.track import Track
from safe_rl_gym.numerics.arrays import Array, as_vector
from safe_rl_gym.numerics.native import copy_of
from safe_rl_gym.perception import Perception
from safe_rl_gym.plant.context import Moment, digest
from safe_rl_gym.problem import Problem
from safe_rl_gym.settings import Settings
from safe_rl_gym.situation import Situation
from safe_rl_gym.timekeeper import Timekeeper

_STATUSES = tuple(Status)
_RETUNED_GUARDS = 64
_EPISODES_TO_LEARN = 3  # that an agent which learns only between episodes may take to get going


class Memory(NamedTuple):
    """One environment's plans, between two steps."""

    plans: np.ndarray  # one `Plans`, which the guard changes in place
    performance: PerformancePlan | None = None
    step: int = 0  # of its next decision, since the reset
    signature: bytes = b""  # of the core that made them, once they are handed to a caller
    senses: Senses | None = None  # which are changed in place too

    @classmethod
    def empty(cls, step: int = 0, senses: Senses | None = None) -> "Memory":
        return cls(Plans.new(), None, step, senses=senses)

    def copy(self) -> "Memory":
        return self._replace(plans=copy_of(self.plans), senses=self.senses and self.senses.copy())


class Core:
    def __init__(self, problem: Problem, settings: Settings, dtype: DTypeLike) -> None:
        self.problem, self.settings, safeguards = problem, settings, problem.safeguards
        self.guard = safeguards.guard(settings, dtype)
        self.learner = Learner(safeguards.bounds, safeguards.models, settings)
        self.perception = Perception(safeguards, self.learner, settings)
        self.timekeeper = Timekeeper(settings.deadline)
        self.retuned_guard = lru_cache(_RETUNED_GUARDS)(self._retune)
        self._motions: dict[Track, Motion] = {}
        self._stuck: dict[Track, tuple[str, Blockage]] = {}
        self._causes: dict[Track, str] = {}  # found when first asked for, as that takes many certificates
        self._warned, self._warned_of_context, self._episodes = False, False, 0

    def __reduce__(self) -> tuple[Any, ...]:  # the native records hold addresses
        own = {name: value for name, value in vars(self).items() if name.startswith("_")}
        state = self.learner.tracks, self.learner.samples, self.learner.sharing, own
        return Core, (self.problem, self.settings, self.guard.dtype), state

    def __setstate__(self, state: tuple[list[Track], int, bool, dict[str, Any]]) -> None:
        self.learner.tracks, self.learner.samples, self.learner.sharing, own = state
        vars(self).update(own)

    @cached_property
    def signature(self) -> bytes:
        """Equal for two cores if the plans of one mean the same to the other. Native code could not tell."""
        plant, bounds, declared = self.problem.plant, self.problem.safeguards.bounds, self.problem.declared
        parts = [
            plant.low,
            plant.high,
            declared.constraint_rows,
            declared.constraint_bounds,
            declared.choices,
            plant.declared_box,
        ]
        parts += [declared.world.signal_ranges, declared.sample_fences(plant.anchor[None])]
        parts += [
            bounds.reading,
            bounds.disturbance,
            bounds.tick_error,
            declared.unmodelled,
            declared.action_rate,
            plant.sensors.noise,
        ]
        parts += [part for backup in self.problem.backups for part in backup.memory]
        parts += [
            part for backup in self.problem.backups for part in (backup.gain, backup.anchor, backup.metric)
        ]
        text = repr(
            (
                self.settings,
                self.guard.dtype,
                self.problem.stride,
                declared.delay,
                [part.tolist() for part in parts],
            )
        )
        return hashlib.sha256(text.encode()).digest()

    @property
    def advice(self) -> str | None:
        return self.learner.advice or next(map(self._why_stuck, self._stuck), None)

    @property
    def parameter_ranges(self) -> dict[str, tuple[float, float]]:
        return parameter_ranges(self.problem.plant, self.learner.remaining)

    def report(self, goal: Array) -> str:
        learner, declared = self.learner, self.problem.declared
        lines = [f"Steps learned from: {learner.samples:,}"]
        if any(track.watch.withdrawn for track in learner.tracks):
            lines.append("The promise is withdrawn, so the present ranges are only a fit.")
        elif learner.samples and not declared.one_plant:
            lines.append(
                "The present ranges are the latest episode's. Each reset starts from the declared ones."
            )
        lines += data_region(self.problem.plant, learner.tracks[0].situation.context, "Now")
        if advice := self.advice:
            lines.append(f"Advice: {advice}")
        derived = describe(self.problem.safeguards, goal, learner.remaining, self.settings.beta)
        return "\n".join([derived, "", *lines])

    def ready_fall_back(self, track: Track, plans: np.ndarray, state: Array) -> None:
        """With a deadline, before a planner starts. `decide` must follow."""
        if self.settings.deadline is not None:
            request = self.perception.request(track, state, None, track.situation.moment)
            self._guard_of(track)[0].decide(plans, request, None, 0.0, readying=True)

    def decide(
        self,
        track: Track,
        plans: np.ndarray,
        state: Array,
        wanted: Array | None,
        deadline: float,
        metric: Array | None = None,
        performance: PerformancePlan | None = None,
        place: int = 0,
    ) -> Decision:
        """See `Guard.decide`."""
        (guard, backups), situation = self._guard_of(track), track.situation
        blind = bool(situation.stale) and self._is_blind(situation)
        request = self.perception.request(track, state, None if blind else wanted, situation.decide())
        answer = guard.decide(plans, request, metric, deadline, place)
        return self._decision(track, state, answer, backups, blind, performance)

    def decide_all(
        self,
        indices: Sequence[int],
        plans: np.ndarray,
        states: list[Array],
        wanted: list[Array],
        threads: int,
    ) -> list[Decision]:
        """For filters. `plans` has one entry for each environment, and the others one for each index."""
        tracks = [self.learner.tracks[index] for index in indices]
        if len(tracks) == 1:
            return [
                self.decide(tracks[0], plans, states[0], wanted[0], self.timekeeper.stop, place=indices[0])
            ]
        requests = [
            self.perception.request(track, state, action, track.situation.decide())
            for track, state, action in zip(tracks, states, wanted, strict=True)
        ]
        answers = self._ask(tracks, plans, indices, requests, self.timekeeper.allowance, threads, False)
        return [
            self._decision(track, state, answer, self._guard_of(track)[1], False, None)
            for track, state, answer in zip(tracks, states, answers, strict=True)
        ]

    def passing(
        self, indices: Sequence[int], plans: np.ndarray, states: list[Array], threads: int
    ) -> NDArray[np.bool_]:
        """(indices, choices): those that `decide_all` would send unchanged. It takes each one's step on a copy."""
        choices, tracks, requests = self.problem.declared.choices.copy(), [], []
        for index, state in zip(indices, states, strict=True):
            track = self.learner.tracks[index]
            tracks += [track] * len(choices)
            requests += [
                self.perception.request(track, state, choice, track.situation.moment) for choice in choices
            ]
        copies = copy_of(plans, np.repeat(indices, len(choices)))
        answers = self._ask(tracks, copies, range(len(copies)), requests, math.inf, threads, True)
        sent = np.array([numbers[: choices.shape[1]] for *_, numbers in answers]).reshape(-1, *choices.shape)
        passing, sent_first = (sent == choices).all(axis=2), (sent[:, :1] == choices).all(axis=2)
        return np.where(passing.any(axis=1, keepdims=True), passing, sent_first)  # a best effort may vary

    def follow(
        self,
        track: Track,
        decision: Decision,
        wanted: Array | None,
        goal: Array | None = None,
        moment: Moment | None = None,
    ) -> None:
        """Count a step of something that wants to move, and warn if it is stuck. `wanted` is kept."""
        motion = self._motions.get(track)
        if motion is None or motion.goal is not goal:
            plant, stride = self.problem.plant, self.problem.stride
            motion = self._motions[track] = Motion(plant, stride, goal, decision.state, decision, decision)
        if motion.count(decision, wanted, moment or track.situation.moment):
            self._judge(track, motion)

    def stop_following(self, track: Track, crashed: bool = False) -> None:
        """Judge the episode that has ended."""
        motion = self._motions.pop(track, None)
        if motion is not None and motion.can_be_judged(crashed):
            self._episodes += 1
            learning = self.settings.update == "episode" and self._episodes < _EPISODES_TO_LEARN
            if motion.off_plan or not (learning and self.problem.plant.k):
                self._judge(track, motion)

    def end_episodes(self) -> None:
        for track in self.learner.tracks:
            self.end_episode(track)

    def end_episode(self, track: Track) -> None:
        self.stop_following(track)
        self.learner.end_episode(track)
        track.promised = track.senses = None
        track.situation.restart()

    def set_context(self, values: Mapping[str, Any]) -> None:
        for track in self.learner.tracks:
            track.situation.tell(values)

    def target(self, following: Array, info: Mapping[str, Any]) -> Array:
        """What the learner trains on: the next state, or the reading that the problem names."""
        key = self.problem.declared.measurement_key
        if key is None:
            return following
        if key not in info:
            raise ValueError(f"the problem learns from info[{key!r}], but info has only {list(info)}")
        return as_vector(info[key], len(following), f"info[{key!r}]")

    def _guard_of(self, track: Track) -> tuple[Guard, tuple[Backup, ...]]:
        """The declared plants' gains may not hold the one that fits a withdrawn promise."""
        if track.measured is not None and track.watch.withdrawn:
            return self.retuned_guard(track.measured.box[[OUTER_LOW, OUTER_HIGH]].tobytes())
        return self.guard, self.problem.backups

    def _ask(
        self,
        tracks: list[Track],
        plans: np.ndarray,
        places: Sequence[int],
        requests: list[Request],
        *options: Any,
    ) -> list[Answer]:
        """`Guard.decide_all`, for each guard that is in use."""
        rows, answers = defaultdict[Guard, list[int]](list), dict[int, Answer]()
        for row, track in enumerate(tracks):
            rows[self._guard_of(track)[0]].append(row)
        for guard, own in rows.items():
            found = guard.decide_all(
                plans, [places[row] for row in own], [requests[row] for row in own], *options
            )
            answers.update(zip(own, found, strict=True))
        return [answers[row] for row in range(len(tracks))]

    def _decision(
        self,
        track: Track,
        state: Array,
        answer: Answer,
        backups: tuple[Backup, ...],
        blind: bool,
        performance: PerformancePlan | None,
    ) -> Decision:
        (code, intervened, numbers), watch = answer, track.watch
        safety = SafetyPlan(numbers, backups) if code == CERTIFIED else None
        action = numbers[: self.problem.n_actions]
        if watch.withdrawn or blind or (track.senses and track.senses.doubted):  # all rest on the declaration
            code = UNCERTIFIED
        track.promised = None if code == UNCERTIFIED else np.concatenate((state, action))
        sent = action.astype(self.guard.dtype)
        sets, intervened = self.perception.sets(track), intervened or self.perception.is_deaf(track)
        return Decision(state, sent, _STATUSES[code], intervened, watch.mismatch, safety, performance, *sets)

    def _is_blind(self, situation: Situation) -> bool:
        """Whether safety depends on a context that is still an earlier episode's."""
        if (names := situation.unknown) and not self._warned_of_context:
            self._warned_of_context = True
            warn(
                f"context_from reads {', '.join(map(repr, names))} from `info`, and has seen none of this episode, so "
                'the agent holds still, "uncertified". Call agent.reset(observation, info) after env.reset()',
                StuckWarning,
            )
        return bool(names)

    @np.errstate(all="ignore")
    def _retune(self, fit: bytes) -> tuple[Guard, tuple[Backup, ...]]:
        safeguards = self.problem.safeguards
        try:
            backups = retuned(safeguards.bounds, safeguards.backups, np.frombuffer(fit).reshape(2, -1))
        except np.linalg.LinAlgError:  # the equations are undefined for part of the fit
            backups = safeguards.backups
        return replace(safeguards, backups=backups).guard(
            self.settings, self.guard.dtype, digest(fit)
        ), backups

    def _judge(self, track: Track, motion: Motion) -> None:
        # A withdrawn promise has its own warning and advice.
        finding = None if track.watch.withdrawn or track.situation.unknown else motion.finding()
        motion.restart()
        self._causes.pop(track, None)
        self._stuck.pop(track, None)
        if finding is None:
            return
        never_safe = motion.first.status is motion.last.status is Status.UNCERTIFIED
        step = motion.first if never_safe else motion.last
        box = self.learner.trusted(track, motion.last.state if track.arrival is None else track.arrival)
        moment = motion.first_moment if never_safe else motion.moment
        if motion.goal is None and motion.moved and not never_safe and self._could_leave(step, box, moment):
            return
        blockage = Blockage(self.problem.safeguards, self.settings, box, step, motion.wanted, moment)
        self._stuck[track] = finding, blockage
        if not self._warned:
            self._warned = True
            warn(self._why_stuck(track), StuckWarning)

    def _could_leave(self, step: Decision, box: Array, moment: Moment) -> bool:
        """Whether some action gets a new plan. If so, a policy that has moved is only leaning on a wall."""
        request = Request(box, step.state, step.action.astype(float), None, moment)
        self.timekeeper.start()
        return self.guard.decide(Plans.new(), request, None, self.timekeeper.stop)[0] == CERTIFIED

    def _why_stuck(self, track: Track) -> str:
        if track not in self._causes:
            finding, blockage = self._stuck[track]
            tracks = self.learner.tracks
            which = f"Environment {tracks.index(track)}: " * (len(tracks) > 1)
            self._causes[track] = f"{which}{finding}: {blockage.explain()}."
        return self._causes[track]
