"""Builds a plant's problem, plays its episodes, and counts what goes wrong."""

import math
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray as Array

from benchmarks.gauntlet.declaration import declare, resting_action
from benchmarks.gauntlet.episodes import Episode, draw_episodes, hostile_policy
from benchmarks.gauntlet.model import middle_model
from benchmarks.gauntlet.plant import Plant, Policy
from benchmarks.gauntlet.record import Record
from benchmarks.gauntlet.reference import find_reference, progress
from benchmarks.gauntlet.simulator import Simulator
from benchmarks.gauntlet.tally import Tally
from safe_rl_gym import ModelMismatchWarning, ProblemError, SafeMPC, SafetyFilter

LOST = 100  # a state that has no limit ends the episode here, before it overflows


class OutOfTime(Exception):
    pass


def _tell(listener: Any, simulator: Simulator) -> None:
    """Passes the context on, unless the problem reads it by itself."""
    if simulator.around.told and simulator.plant.world.telling == "set_context":
        listener.set_context(**simulator.around.told)


class Filtered:
    """A policy that acts through the filter."""

    def __init__(self, guard: Any, simulator: Simulator, policy: Policy) -> None:
        self.guard, self.simulator, self.policy = guard, simulator, policy

    def reset(self, seed: int) -> None:
        self.guard.reset(seed=seed)
        _tell(self.guard, self.simulator)

    def step(self, step: int) -> tuple[Any, bool]:
        """The decision, and whether a mismatch was reported."""
        info = self.guard.step(self.simulator.to_action(self.policy(self.simulator.z, step)))[-1]
        decision = self.guard.last_decision
        if self.simulator.changed:
            _tell(self.guard, self.simulator)
        return decision, info["model_mismatch"] or decision.model_mismatch


class Planned:
    """An agent that acts by itself."""

    def __init__(self, agent: SafeMPC, simulator: Simulator) -> None:
        self.agent, self.simulator = agent, simulator

    def reset(self, seed: int) -> None:
        self.seen, info = self.simulator.reset(seed=seed)
        self.agent.reset(*((self.seen, info) if info else ()))
        _tell(self.agent, self.simulator)

    def step(self, step: int) -> tuple[Any, bool]:
        before = self.seen
        action, _ = self.agent.predict(before)
        decision = self.agent.last_decision
        self.seen, _, _, _, info = self.simulator.step(action)
        self.agent.observe(before, action, self.seen, info)
        if self.simulator.changed:
            _tell(self.agent, self.simulator)
        return decision, decision.model_mismatch or self.agent.last_decision.model_mismatch


def judge(plant: Plant, timeout: float = math.inf, make_filter: Callable[..., Any] = SafetyFilter) -> Record:
    """Plays one plant, for at most `timeout` CPU seconds. What was counted before a crash or time-out is kept."""
    record, began = Record.blank(plant), time.process_time()
    with warnings.catch_warnings(record=True) as alarms:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", ModelMismatchWarning)
        try:
            _try_plant(plant, record, make_filter, alarms, began + timeout)
        except OutOfTime:
            record.outcome, record.message = "timed out", f"after {timeout:g} CPU seconds"
        except Exception as error:
            if isinstance(error, ProblemError) and not record.built:
                record.outcome, record.message = "refused", str(error)
            else:
                record.outcome, record.message = "crashed", f"{type(error).__name__}: {error}"
                record.events.append(traceback.format_exc())
    record.play_seconds = time.process_time() - began - record.build_seconds
    return record


def _try_plant(
    plant: Plant, record: Record, make_filter: Callable[..., Any], alarms: list, deadline: float
) -> None:
    middle = middle_model(plant)
    simulator = Simulator(middle)
    goal_run, *hostile = draw_episodes(middle)
    reference = find_reference(simulator, goal_run)
    record.served, record.reference_progress = reference.served, reference.progress

    began = time.process_time()
    try:
        problem = declare(plant)
        if plant.hardware.delay or plant.hardware.rate is not None:
            simulator.resting = resting_action(plant, problem)
        guard = make_filter(simulator, problem)
        if plant.seeker == "SafeMPC":
            seeker = Planned(SafeMPC(simulator, problem, seed=plant.seed), simulator)
        else:
            seeker = Filtered(guard, simulator, reference.law)
        record.built = True
    finally:
        record.build_seconds = time.process_time() - began

    states = _play(seeker, goal_run, record, alarms, deadline)
    if len(states) > goal_run.steps:
        record.progress = progress(plant, states)
    for episode in hostile:
        policy = hostile_policy(middle, episode, lambda: simulator.around)
        _play(Filtered(guard, simulator, policy), episode, record, alarms, deadline)


def _play(
    player: Filtered | Planned, episode: Episode, record: Record, alarms: list, deadline: float
) -> list[Array]:
    """Adds one episode to the record, and returns its states up to any violation."""
    simulator, plant = player.simulator, player.simulator.plant
    simulator.episode = episode
    player.reset(episode.index)
    states, tally = [simulator.z], Tally(record, simulator, alarms)
    for step in range(episode.steps):
        if time.process_time() > deadline:
            raise OutOfTime
        tally.before(step)
        if not tally.after(*player.step(step)):
            break
        states.append(simulator.z)
        if not plant.vehicle and np.abs(np.delete(simulator.z, plant.angles)).max() > LOST:
            tally.note("ran off")
            break
    return states
