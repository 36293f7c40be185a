"""The interface that every model-based agent shares: batches, episodes, learning and files."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from safe_rl_gym.actions import actions_of
from safe_rl_gym.agents.batch import Batch
from safe_rl_gym.compatibility import Witness, resolve_problem
from safe_rl_gym.core import Core, Memory
from safe_rl_gym.decision import Decision
from safe_rl_gym.errors import warn
from safe_rl_gym.face import Face
from safe_rl_gym.goals import Aim, Goal
from safe_rl_gym.learning.track import Track
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.observations import as_batch
from safe_rl_gym.problem import Problem
from safe_rl_gym.settings import Settings, make_settings
from safe_rl_gym.situation import logged_moments
from safe_rl_gym.storage import agent_file


class Agent(Face, ABC):
    """
    Args:
        env: A Gymnasium environment. Only `learn` steps it.
        problem: What the agent may know; by default, `env.unwrapped.problem`.
        seed: Seeds the environment in `learn`, and simulated measurements. Decisions are deterministic.
        preset: "paper" starts from the paper's settings instead of the defaults.
        settings: Any of the fields of `Settings`, such as `beta` or `performance_horizon`.

    Attributes:
        last_decisions: One `Decision` for each observation of the last call to `predict`.
    """

    def __init__(
        self,
        env: gym.Env | None = None,
        problem: Problem | None = None,
        *,
        seed: int | None = None,
        preset: Literal["paper"] | None = None,
        **settings: Any,
    ) -> None:
        checked = make_settings(preset, settings)
        seed = _checked_seed(seed)
        problem = resolve_problem(env, problem)
        self._start(env, Core(problem, checked, actions_of(problem.declared, _action_space(env)).dtype), seed)

    def _start(self, env: gym.Env | None, core: Core, seed: int | None) -> None:
        self.env = env
        self.core = core
        self.problem = core.problem
        self.aim = core.problem.aim
        self.last_decisions: tuple[Decision, ...] = ()
        self._batch = Batch(core)
        self._actions = actions_of(core.problem.declared, _action_space(env))
        self._observation_space = None if env is None else env.observation_space
        self._env_seed = seed
        self._rng = np.random.default_rng(seed)

    @abstractmethod
    def _decide(self, track: Track, state: Array, memory: Memory) -> Decision: ...

    @property
    def settings(self) -> Settings:
        return self.core.settings

    @property
    def goal(self) -> Array:
        """Shape (n,), with NaN on the states that have none. For a goal that moves, it is that of time 0."""
        return self.aim.first

    @property
    def last_decision(self) -> Decision | None:
        """The last action with its status and plans; after a batch, that of its first observation."""
        return self.last_decisions[0] if self.last_decisions else None

    def report(self) -> str:
        """The problem's report, with what has been learned."""
        return self.core.report(self.goal)

    def set_goal(self, goal: Goal) -> None:
        """Aim at another goal from the next step on. What was learned, and the safe set, stay."""
        self.aim = Aim.of(self.problem.declared, goal)

    def reset(self, observation: Any | None = None, info: Mapping[str, Any] | None = None) -> None:
        """Start a new episode, at time 0. What `env.reset` returned is for `context_from`, if that reads `info`.

        A jump in the state has the same effect on safety, unless there are sensors, a delay or a rate limit.
        """
        situation = self.core.learner.tracks[0].situation
        found = (
            None if observation is None else situation.look(self.problem.declared.world, observation, info)
        )
        self._batch.memories = []
        self.core.end_episodes()
        situation.adopt(found)

    def predict(
        self,
        observation: Any,
        state: Sequence[Memory] | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, tuple[Memory, ...] | None]:
        """The action for one observation, or a row for each of a batch; and the plans. A discrete one is its index.

        Given `state` or `episode_start`, as Stable-Baselines3 gives them, the plans travel in the returned
        state and the agent's own are left alone. `deterministic` has no effect: there is no randomness.
        """
        self.core.timekeeper.start()
        rows, readings = self._readings(observation, "the observation")
        own = state is None and episode_start is None
        batch, track = self._batch, self.core.learner.track
        memories = batch.own(len(readings)) if own else batch.carried(state, episode_start, readings)
        states = batch.situate(rows or [observation], readings, memories, own)
        decisions = tuple(
            [self._decide_in_time(index, now, memories[index]) for index, now in enumerate(states)]
        )
        signature = b"" if own else self.core.signature
        memories = [
            Memory(memory.plans, each.performance, memory.step + 1, signature, track(index).senses)
            for index, (memory, each) in enumerate(zip(memories, decisions, strict=True))
        ]
        self.last_decisions = decisions
        batch.send(readings, decisions)
        if own:
            self._batch.memories = memories
        actions = [self._actions.action(decision.action) for decision in decisions]
        self.core.timekeeper.finish()
        return np.array(actions) if rows else actions[0], None if own else tuple(memories)

    def observe(
        self,
        observation: Any,
        action: ArrayLike,
        next_observation: Any,
        info: Mapping[str, Any] | None = None,
        terminated: bool = False,
    ) -> None:
        """Watch one step of one environment, and learn from it unless it terminated, as it may hold a crash.

        After a batch, call this for each environment, in any order: the observation tells which one it is.
        Above a `SafetyFilter`, the action that `info` says was applied is the one learned from.
        """
        problem = self.problem
        action = action if info is None else info.get("applied_action", action)
        reading, applied = problem.to_reading(observation), self._actions.vector(action)
        following = problem.to_reading(next_observation, "the next observation")
        target = following if info is None else self.core.target(following, info)
        if info is None and problem.declared.simulate_measurement:
            target = following + problem.declared.measurement_noise * self._rng.standard_normal(
                len(following)
            )
        found = self.core.learner.tracks[0].situation.look(problem.declared.world, next_observation, info)
        index = self._batch.environment_at(reading, applied)
        track, perception = self.core.learner.tracks[index], self.core.perception
        state = perception.state(track, reading, stepped=False)
        perception.observe(track, state, applied, following, target, learn=not terminated)
        track.situation.adopt(found)
        self._batch.observed(index, terminated)
        if terminated:
            self.core.stop_following(track, crashed=True)

    def fit(
        self,
        observations: Any,
        actions: ArrayLike,
        next_observations: Any,
        *,
        times: ArrayLike | None = None,
        contexts: Sequence[Mapping[str, ArrayLike]] | None = None,
    ) -> Self:
        """Learn from logged steps, one per row. Steps at a limit, and lone wild ones, are left out.

        Equations that read the time need each step's `times`. `contexts` has each one's values, if they differed.
        """
        _, states = self._readings(observations, "observations")
        _, following = self._readings(next_observations, "next_observations")
        applied = self._actions.vectors(actions, len(states))
        if len(following) != len(states) or applied is None:
            raise ValueError(
                f"fit needs one row per step: got {len(states)} observations, {len(following)} next observations "
                f"and actions of shape {np.shape(actions)}, not {(len(states), *self._actions.shape)}"
            )
        track = self.core.learner.tracks[0]
        moments = logged_moments(self.problem.declared, track.situation.context, len(states), times, contexts)
        self.core.end_episodes()
        self.core.perception.observe_log(track, states, applied, following, moments)
        self.core.end_episodes()
        self._batch.memories = [] if self.core.perception.remembers else self._batch.memories
        return self

    def learn(self, total_timesteps: int) -> Self:
        """Act and learn on the agent's own environment, starting with a new episode."""
        if self.env is None:
            raise ValueError("learn() needs an environment: give one when building or loading the agent")
        if not (float(total_timesteps).is_integer() and total_timesteps >= 0):
            raise ValueError(f"total_timesteps must be a whole number from 0 up, got {total_timesteps!r}")
        ended, witness = True, Witness(self.env, self.problem)
        for _ in range(int(total_timesteps)):
            if ended:
                observation, info = self.env.reset(seed=self._env_seed)
                witness.check(observation, None)
                self._env_seed = None
                self.reset(observation, info)
            action, _ = self.predict(observation)
            before = copy.deepcopy(observation)  # an environment may reuse its array
            observation, _, terminated, truncated, info = self.env.step(action)
            witness.check(observation, info.get("applied_action", action))
            self.observe(before, action, observation, info, terminated=terminated)
            ended = terminated or truncated
        self.core.end_episodes()
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings, the learned model and the current plans to exactly `path`."""
        if self.aim.function not in (None, self.problem.aim.function):
            warn("a file cannot hold a goal that is a function: call set_goal again after load")
        header = {
            "kind": type(self).__name__,
            "goal": None
            if self.aim.fixed is None
            else [None if np.isnan(value) else value for value in self.goal],
            "rng": self._rng.bit_generator.state,
            "env_seed": self._env_seed,
        }
        agent_file.save(path, self.core, header, self._batch.memories)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        env: gym.Env | None = None,
        problem: Problem | None = None,
        **settings: Any,
    ) -> Self:
        """Resume a saved agent, or take over a saved filter's model. `settings` override the saved ones."""
        saved, agent = agent_file.Saved.read(path), cls.__new__(cls)
        core, memories = saved.restore(resolve_problem(env, problem), _action_space(env), settings)
        agent._start(env, core, seed=0)
        if "goal" in saved.header:
            with agent_file.reading(saved.path):
                if saved.header["goal"] is not None:
                    agent.set_goal(saved.header["goal"])
                agent._rng.bit_generator.state = saved.header["rng"]
                agent._env_seed = _checked_seed(saved.header["env_seed"])
        if saved.header.get("kind") != cls.__name__:  # its plans are of no use, unlike what it has sensed
            memories = [
                Memory.empty(each.step, each.senses) for each in memories if core.perception.remembers
            ]
        agent._batch.memories = memories
        for track, memory in zip(core.learner.tracks, memories, strict=False):
            track.senses = memory.senses
        return agent

    def _decide_in_time(self, index: int, state: Array, memory: Memory) -> Decision:
        """Each environment of a batch has the whole deadline."""
        if index:
            self.core.timekeeper.start()
        return self._decide(self.core.learner.track(index), state, memory)

    def _readings(self, observations: Any, name: str) -> tuple[list[Any] | None, list[Array]]:
        """The observations, if they are a batch, and their states or readings."""
        rows = as_batch(self.problem.declared, self._observation_space, observations, name)
        if rows is None:
            return None, [self.problem.to_reading(observations, name)]
        return rows, [
            self.problem.to_reading(row, f"row {index} of {name}") for index, row in enumerate(rows)
        ]


def _action_space(env: gym.Env | None) -> gym.Space | None:
    return None if env is None else env.action_space


def _checked_seed(seed: Any) -> int | None:
    if seed is not None and not (isinstance(seed, Integral) and int(seed) >= 0):
        raise ValueError(f"seed must be None or a whole number from 0 up, got {seed!r}")
    return None if seed is None else int(seed)
