"""Keeping an agent's environments apart: whose step an observation is, and each one's plans, clock and context."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from safe_rl_gym.core import Core, Memory
from safe_rl_gym.decision import Decision
from safe_rl_gym.goals import offsets
from safe_rl_gym.learning.learner import Track
from safe_rl_gym.numerics.arrays import Array


class Batch:
    def __init__(self, core: Core) -> None:
        self._core, self._world = core, core.problem.declared.world
        self.memories: list[Memory] = []  # the agent's own, which a caller does not carry
        self.unobserved: dict[int, Decision] = {}  # by environment

    def own(self, count: int) -> list[Memory]:
        if len(self.memories) == count:
            return self.memories
        return [Memory.empty(self._core.learner.track(index).situation.step) for index in range(count)]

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
        for index in np.flatnonzero(starts):
            # Any other start is recognised by its jump, and may belong to an evaluation in mid-episode.
            core.stop_following(track := learner.track(int(index)))
            if learner.continues(track, states[index]):
                learner.end_episode(track)
            track.situation.lose_track()
        if state is None:
            return [Memory.empty() for _ in states]

        def taken_over(memory: Memory) -> Memory:
            """Another agent's plans were certified for other backups or settings, so the search starts afresh."""
            return memory.copy() if memory.signature == core.signature else Memory.empty(memory.step)

        return [
            Memory.empty() if start else taken_over(each) for start, each in zip(starts, state, strict=True)
        ]

    def situate(self, observations: Any, states: list[Array], memories: list[Memory], own: bool) -> None:
        """Set each environment's clock and context for a decision. One that was reset unannounced starts anew."""
        for index, state in enumerate(states):
            track = self._core.learner.track(index)
            situation = track.situation
            if track.arrival is not None and situation.decided is None and self._has_jumped(track, state):
                situation.lose_track()
                if own:
                    memories[index] = memories[index]._replace(step=0)
            situation.step = memories[index].step
            if self._world.context_from is not None:
                situation.catch_up(self._world, observations[index])

    def observed(self, index: int) -> None:
        """The clock also runs while another policy acts."""
        step = self._core.learner.tracks[index].situation.step
        if index < len(self.memories) and self.memories[index].step == step - 1:
            self.memories[index] = self.memories[index]._replace(step=step)

    def environment_at(self, z: Array) -> int:
        """Which environment took the step from z = [state, action]: the one whose decision is nearest."""
        learner, plant = self._core.learner, self._core.problem.plant
        if len(learner.tracks) == 1:
            return 0
        state = z[: plant.n]
        waiting = [index for index, each in self.unobserved.items() if each.state.tolist() == state.tolist()]
        if not waiting:
            continuing = (
                index for index, track in enumerate(learner.tracks) if learner.continues(track, state)
            )
            if (index := next(continuing, None)) is not None:
                return index

        def distance(index: int) -> float:
            decision = self.unobserved[index]
            return float((np.abs(np.concatenate((decision.state, decision.action)) - z) / plant.scale).max())

        index = min(waiting or self.unobserved, key=distance, default=0)
        self.unobserved.pop(index, None)
        return index

    def _has_jumped(self, track: Track, state: Array) -> bool:
        """Further from where the last observed step ended than a second look at the sensors could be."""
        assert track.arrival is not None
        if track.arrival.tolist() == state.tolist():
            return False
        problem = self._core.problem
        allowed = 2 * problem.safeguards.bounds.reading + problem.plant.reach
        return bool((np.abs(offsets(problem.declared, state, track.arrival)) > allowed).any())
