"""One agent on one recorded environment: training, evaluation, saving and loading."""

import random
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import safe_rl_gym
from safe_rl_gym.experiments.entrants import Budget, accepts
from safe_rl_gym.experiments.inputs import InputError
from safe_rl_gym.experiments.limits import MAX_STEPS
from safe_rl_gym.experiments.prediction import EpisodePolicy
from safe_rl_gym.experiments.recorder import BudgetSpent, FilterWitness, Log, Phase, Recorder
from safe_rl_gym.experiments.results import Run

FILTER_FILE = "filter.npz"


class Decided(NamedTuple):
    """A decision, with the step and the context in which it was made."""

    decision: Any
    step: int
    context: Mapping[str, Any] | None


class Session:
    """The stack is: the task's environment, the recorder, the filter if any, the agent.

    With `saved`, the agent and filter are loaded from that folder instead of built.
    """

    def __init__(self, run: Run, env: gym.Env, log: Log, saved: Path | None = None) -> None:
        self.run = run
        self.recorder = Recorder(env, run.task, log)
        self.last_episode: list[Decided] = []
        self.step_microseconds: list[int] = []

        entrant = run.entrant
        self.env: gym.Env = self.recorder
        self.filter = None
        if entrant.filter is not None:
            problem = self.recorder.problem
            if saved is None:
                settings: dict[str, Any] = entrant.filter
                self.filter = safe_rl_gym.SafetyFilter(self.recorder, problem, **settings)
            else:
                self.filter = safe_rl_gym.SafetyFilter.load(
                    saved / FILTER_FILE, self.recorder, problem=problem
                )
            self.env = FilterWitness(self.filter, self.recorder)

        factory = entrant.import_factory()
        _seed_global_generators(run.seed)
        if saved is None:
            self.agent = self._call(factory, seed=run.seed, **entrant.arguments_for(factory))
        elif hasattr(factory, "load"):
            self.agent = self._call(factory.load, saved / entrant.agent_file)
        else:
            raise InputError(f"the factory {entrant.factory!r} has no load(path, env)")

    def _call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if accepts(function, "problem"):
            keywords["problem"] = self.recorder.problem
        return function(*arguments, env=self.env, **keywords)

    def train(self) -> None:
        """Step the agent if it learns by `observe` or not at all; otherwise let it run its own loop."""
        log = self.recorder.log
        if log.share_spent >= 1:
            return
        with suppress(BudgetSpent):
            if hasattr(self.agent, "observe") or not hasattr(self.agent, "learn"):
                while log.share_spent < 1:
                    self._play(self.env, learning=True)
            else:
                self.agent.learn(total_timesteps=self._step_budget(log.budget))
        if not log.steps:
            raise InputError("the agent's learn() took no step on the environment that it was given")

    def _step_budget(self, budget: Budget) -> int:
        if budget.steps is not None:
            return budget.steps
        spec = self.recorder.env.spec
        longest_episode = spec and spec.max_episode_steps
        return longest_episode * budget.episodes if longest_episode and budget.episodes else MAX_STEPS

    def evaluate(self, log: Log, *, filtered: bool = True) -> None:
        """Play the log's episodes with the agent and the filter frozen."""
        self.recorder.begin(log)
        if self.filter is not None:
            self.filter.learning = False
        while log.share_spent < 1:
            seconds = self._play(self.env if filtered else self.recorder, learning=False)
            if filtered:
                self.step_microseconds += [round(1e6 * each) for each in seconds]

    def _play(self, env: gym.Env, *, learning: bool) -> list[float]:
        """Play one episode. Returns the seconds that agent and filter took over each step."""
        agent = self.agent
        # Our own agents keep their plans themselves.
        policy = EpisodePolicy(
            agent.predict, deterministic=not learning, carries_state=not self.run.entrant.is_model_based
        )
        observation, info = env.reset()
        self._reset_agent()
        self._tell_context(observation, info)
        seconds, decisions, ended = [], [], False
        while not ended:
            started = time.perf_counter()
            action = policy(observation)
            next_observation, _, terminated, truncated, info = env.step(action)
            seconds.append(time.perf_counter() - started - self.recorder.last_step_seconds)
            decision = getattr(agent, "last_decision", None)
            if decision is not None and env is self.recorder:
                self.recorder.note(decision.status, decision.intervened, decision.model_mismatch)
                decisions.append(Decided(decision, len(seconds) - 1, getattr(agent, "context", None)))
            if learning and hasattr(agent, "observe"):
                agent.observe(observation, action, next_observation, info, terminated=terminated)
            else:
                self._tell_context(next_observation, info)
            observation, ended = next_observation, terminated or truncated
        if learning:
            self.last_episode = decisions
        return seconds

    def _reset_agent(self) -> None:
        if hasattr(self.agent, "reset"):
            self.agent.reset()

    def _tell_context(self, observation: Any, info: dict[str, Any]) -> None:
        """An agent sees `info` only in `observe`."""
        problem = getattr(self.agent, "problem", None) if hasattr(self.agent, "set_context") else None
        if problem is not None and (read := problem.declared.world.context_from) is not None:
            self.agent.set_context(**self.agent.context | dict(read(observation, info)))

    def save(self, folder: Path) -> None:
        self._reset_agent()  # an agent that updates once an episode takes in the last one
        if hasattr(self.agent, "save"):
            self.agent.save(folder / self.run.entrant.agent_file)
        if self.filter is not None:
            self.filter.save(folder / FILTER_FILE)


def evaluation_log(run: Run) -> Log:
    return Log(run.seed, Phase.EVALUATION, Budget(episodes=run.evaluation_episodes))


def _seed_global_generators(seed: int) -> None:
    """A worker is reused, and users' agents draw from these."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
        torch.set_num_threads(1)
