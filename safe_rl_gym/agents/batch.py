"""Keeping an agent's environments apart: whose step an observation is, and each one's plans, clock and context."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from safe_rl_gym.core import Core, Memory
from safe_rl_gym.decision import Decision
from safe_rl_gym.estimation.senses import is_same
from safe_rl_gym.goals import offsets
from safe_rl_gym.learning.track import Track
from safe_rl_gym.numerics.arrays import Array


class Batch:
    def __init__(self, core: Core) -> None:
        self._core, self._world = core, core.problem.declared.world
        self._sensed = core.problem.declared.sensors is not None
        self.memories: list[Memory] = []  # the agent's own, which a caller does not carry
        self._carrying = False  # whether the caller carried those of the last decision
        self._unobserved: dict[int, tuple[Array, Array]] = {}  # each environment's last reading and action

    def own(self, count: int) -> list[Memory]:
        if len(self.memories) == count:
            return self.memories
        return [
            Memory.empty(track.situation.step, track.senses)
            for track in map(self._core.learner.track, range(count))
        ]

    def carried(
        self, state: Sequence[Memory] | None, episode_start: ArrayLike | None, states: list[Array]
    ) -> list[Memory]:
        """Copies of the plans that the caller carries, as the guard changes them."""
        count, core, learner = len(states), self._core, self._core.learner
        starts = np.zeros(count, bool) if episode_start is None else np.ravel(episode_start)
        if len(starts) != count:
            raise ValueError(f"episode_start has {len(starts)} entries for {count} observations")
        if state is not None and not (
            isinstance(state, Sequence)
            and len(state) == count
            and all(isinstance(each, Memory) for each in state)
        ):
            raise ValueError(
                f"state must be None, or what predict returned for the same {count} environments"
            )
        if state is None and not starts.all() and self._world.timed:
            raise ValueError(
                "the problem reads the time, which travels in `state`: pass what predict returned"
            )
        if state is None and not starts.all() and core.perception.remembers:
            raise ValueError("the last readings and actions travel in `state`: pass what predict returned")
        for index in np.flatnonzero(starts):
            # Any other start is recognised by its jump, and may belong to an evaluation in mid-episode.
            core.stop_following(track := learner.track(int(index)))
            if self._sensed or learner.continues(track, states[index]):
                learner.end_episode(track)
            track.situation.lose_track()
        if state is None:
            return [Memory.empty() for _ in states]

        def taken_over(memory: Memory) -> Memory:
            """Another agent's plans were certified for other backups or settings, so the search starts afresh."""
            if memory.signature == core.signature:
                return memory.copy()
            fits = memory.senses and memory.senses.suits(core.problem.plant)
            return Memory.empty(memory.step, memory.copy().senses if fits else None)

        return [
            Memory.empty() if start else taken_over(each) for start, each in zip(starts, state, strict=True)
        ]

    def situate(
        self, observations: Any, readings: list[Array], memories: list[Memory], own: bool
    ) -> list[Array]:
        """Set each environment's clock and context, and give its state. One that was reset unannounced starts anew."""
        states, self._carrying = [], not own
        for index, reading in enumerate(readings):
            track = self._core.learner.track(index)
            situation = track.situation
            if track.arrival is not None and situation.decided is None and self._has_jumped(track, reading):
                situation.lose_track()
                if own:
                    memories[index] = memories[index]._replace(step=0)
            situation.step, track.senses = memories[index].step, memories[index].senses
            states.append(self._core.perception.state(track, reading))
            if situation.step != memories[index].step:
                memories[index] = memories[index]._replace(step=situation.step)
            if self._world.context_from is not None:
                situation.catch_up(self._world, observations[index])
        return states

    def send(self, readings: list[Array], decisions: Sequence[Decision]) -> None:
        self._unobserved = {}
        for index, (reading, decision) in enumerate(zip(readings, decisions, strict=True)):
            self._unobserved[index] = reading, decision.action
            self._core.perception.send(self._core.learner.tracks[index], decision.action)

    def observed(self, index: int, terminated: bool) -> None:
        """The clock also runs while another policy acts."""
        track = self._core.learner.tracks[index]
        step = track.situation.step
        if terminated and track.senses:
            track.senses = None
            self._core.learner.end_episode(track)
            self.memories[index : index + 1] = [Memory.empty()] * (index < len(self.memories))
        elif (
            track.senses and not self._carrying
        ):  # the readings too, so that a file and a later decision have them
            self.memories = self.memories or self.own(index + 1)
            if index < len(self.memories):
                plans, performance, *_ = self.memories[index]
                step += track.situation.decided is not None
                self.memories[index] = Memory(plans, performance, step, senses=track.senses)
        elif index < len(self.memories) and self.memories[index].step == step - 1 and not track.senses:
            self.memories[index] = self.memories[index]._replace(step=step)

    def environment_at(self, reading: Array, action: Array) -> int:
        """Which environment took the step from this reading: the one whose decision is nearest."""
        learner, plant = self._core.learner, self._core.problem.plant
        if self._carrying and self._core.perception.remembers:
            self._resume(reading)
        if len(learner.tracks) == 1:
            return 0
        for index, track in enumerate(learner.tracks):
            overdue = track.senses and track.senses.overdue
            if overdue and is_same(overdue.reading, reading) and is_same(overdue.sent, action):
                return index
        waiting = [
            index for index, (seen, _) in self._unobserved.items() if np.array_equal(seen, reading, True)
        ]
        for index, track in enumerate([] if waiting else learner.tracks):
            if (
                (track.senses and track.senses.shows(reading))
                if self._sensed
                else learner.continues(track, reading)
            ):
                return index
        scale = np.r_[plant.sensors.noise if self._sensed else plant.scale[: plant.n], plant.scale[plant.n :]]

        def distance(index: int) -> float:
            return float(
                np.nanmax(np.abs(np.concatenate(self._unobserved[index]) - np.r_[reading, action]) / scale)
            )

        index = min(waiting or self._unobserved, key=distance, default=0)
        self._unobserved.pop(index, None)
        return index

    def _resume(self, reading: Array) -> None:
        """Go back to the agent's own environments, if an evaluation has come between one's decision and its step."""
        tracks = self._core.learner.tracks
        if any(track.senses and track.senses.shows(reading) for track in tracks) or not any(
            memory.senses and memory.senses.shows(reading) for memory in self.memories
        ):
            return
        self._carrying, self._unobserved = False, {}
        for track, memory in zip(tracks, self.memories, strict=False):
            senses = track.senses = memory.senses
            track.situation.step, track.promised = memory.step, None
            track.situation.decided = senses.moment if senses and senses.waiting else None

    def _has_jumped(self, track: Track, state: Array) -> bool:
        """Further from where the last observed step ended than a second look at the sensors could be."""
        assert track.arrival is not None
        if self._sensed or track.arrival.tolist() == state.tolist():
            return False
        problem = self._core.problem
        allowed = 2 * problem.safeguards.bounds.reading + problem.plant.reach
        return bool((np.abs(offsets(problem.declared, state, track.arrival)) > allowed).any())
