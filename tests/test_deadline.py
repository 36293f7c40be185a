"""With a deadline, a step has its fall-back first, and stops soon after its time is up.

The clock here counts how often it is read, so nothing depends on the machine's speed.
"""

import ctypes
import itertools
import time

import gymnasium as gym
import numpy as np
import pytest

from safe_rl_gym import SafeMPC, SafetyFilter, guard
from safe_rl_gym.learning.fitting import IDLE, PART
from safe_rl_gym.planning import planner
from safe_rl_gym.timekeeper import Timekeeper

CART_POLE = "safe_rl_gym:ConstrainedCartPole-v0"


@pytest.fixture
def clock(monkeypatch):
    """Each reading is a second later than the last."""
    readings = itertools.count()

    def read():
        return float(next(readings))

    native = ctypes.CFUNCTYPE(ctypes.c_double)(read)
    for module in (guard, planner):
        monkeypatch.setattr(module, "CLOCK", ctypes.cast(native, ctypes.c_void_p).value)
    monkeypatch.setattr(time, "perf_counter", read)
    yield read


def play(agent, env, clock, steps):
    """The task cost, the statuses, and the most readings of the clock in one `predict`."""
    (observation, _), cost, statuses, longest = env.reset(seed=0), 0.0, [], 0.0
    agent.reset()
    for _ in range(steps):
        start = clock()
        action, _ = agent.predict(observation)
        longest = max(longest, clock() - start)
        following, _, terminated, _, info = env.step(action)
        assert not terminated
        agent.observe(observation, action, following, info)
        observation, cost = following, cost + info["task_cost"]
        statuses.append(agent.last_decision.status)
    return cost, statuses, longest


@pytest.mark.parametrize("task", [CART_POLE, "HazardRobot-v0", "CartPoleRig-v0"])
@pytest.mark.filterwarnings("ignore::safe_rl_gym.StuckWarning")
def test_a_step_is_safe_wherever_it_is_cut(clock, task):
    env = gym.make(task)
    for deadline in (1, 8, 15, 25, 40, 60):
        _, statuses, longest = play(SafeMPC(env, seed=0, deadline=deadline), env, clock, 20)
        assert "uncertified" not in statuses
        assert longest <= deadline + 8


def test_a_tight_deadline_slows_the_agent_and_does_not_freeze_it(clock):
    env = gym.make(CART_POLE)
    *_, needed = play(SafeMPC(env, seed=0, deadline=1e9), env, clock, 50)
    cost, statuses, _ = play(SafeMPC(env, seed=0, deadline=needed / 3), env, clock, 50)
    assert "previous_plan" in statuses or "backup" in statuses
    assert cost < 0.7 * 105.8  # of standing still


def test_the_fall_back_is_certified_before_the_planner_starts():
    env = gym.make(CART_POLE)
    agent, held = SafeMPC(env, seed=0, deadline=100), []
    propose = agent.planner.propose

    def watched(state, box, memory, *rest):
        held.append(memory.plans["commitment"]["holds"][0])
        return propose(state, box, memory, *rest)

    agent.planner.propose = watched
    agent.predict(env.reset(seed=0)[0])
    assert held == [1] and agent.last_decision.status == "certified"


def test_a_step_that_was_interrupted_leaves_no_plan_to_go_on_with(tmp_path):
    env = gym.make(CART_POLE)
    agent = SafeMPC(env, seed=0, deadline=100)
    observation = env.step(agent.predict(env.reset(seed=0)[0])[0])[0]
    agent.planner.propose = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        agent.predict(observation)
    agent.save(tmp_path / "agent")
    for each in (agent, SafeMPC.load(tmp_path / "agent", env)):
        each.planner.propose = lambda *_: None
        each.predict([2.9, 3.0, 0.0, 0.0])  # it cannot stop in time
        assert each.last_decision.status == "uncertified"


def test_a_filter_that_has_time_again_passes_what_is_safe():
    env = SafetyFilter(gym.make("safe_rl_gym:ConstrainedPendulum-v0"), deadline=1e-9)
    env.reset(seed=0)
    assert {env.step([0.3])[-1]["safety_status"] for _ in range(8)} == {"backup"}
    env.core.timekeeper = Timekeeper(100)
    for _ in range(20):
        wanted = -2 * env.unwrapped.state[:1] - 0.3 * env.unwrapped.state[1:]
        info = env.step(wanted.clip(-0.5, 0.5))[-1]
    assert info["safety_status"] == "certified" and not info["intervened"]


def test_the_reserve_grows_to_what_a_step_needs_after_its_search(monkeypatch):
    now, late = [0.0], []
    for name in ("perf_counter", "thread_time"):
        monkeypatch.setattr(time, name, lambda: now[0])
    keeper, rng = Timekeeper(0.01), np.random.default_rng(0)
    for _ in range(3000):
        start = now[0]
        keeper.start()
        now[0] = keeper.stop + rng.uniform(0, 0.002)
        keeper.finish()
        late.append(now[0] - start > 0.01)
    assert np.mean(late[200:]) < 0.01 and keeper.allowance > 0.007


def test_a_fit_that_is_under_way_goes_on_after_a_file(tmp_path):
    env = gym.make(CART_POLE)
    agent = SafeMPC(env, seed=0).learn(100)
    observation, _ = env.reset(seed=1)
    agents = [agent]
    for _ in range(50):
        if len(agents) == 1 and agent.core.learner.tracks[0].measured.progress[PART] != IDLE:
            agent.save(tmp_path / "agent")
            agents.append(SafeMPC.load(tmp_path / "agent", env))
            before = agent.parameter_ranges
        actions = [each.predict(observation)[0] for each in agents]
        following, *_, info = env.step(actions[0])
        for each in agents:
            each.observe(observation, actions[0], following, info)
        assert (actions[0] == actions[-1]).all()
        observation = following
    assert before != agents[1].parameter_ranges == agent.parameter_ranges
