"""Context and time: who sets them, what a change does to a plan, and what is saved."""

import copy
import pickle
from functools import cache

import numpy as np
import pytest

from benchmarks import worlds
from benchmarks.worlds import Simulated
from safe_rl_gym import (
    FileFormatError,
    Problem,
    ProblemError,
    SafeMPC,
    SafetyFilter,
    StandStill,
    StuckWarning,
)
from safe_rl_gym.timekeeper import Timekeeper

LIMITS = {"state_limits": ([-2, -2], [2, 2]), "action_limits": ([-1], [1])}


def cart(x, u, p):
    return [x[1], (u[0] + p["load"]) / p["mass"]]


def from_info(observation, info):
    return {"wall": info["context"]["wall"]}


@cache
def walled(context_from=None):
    return Problem.from_ode(
        cart,
        0.1,
        {"mass": (0.8, 1.2)},
        **LIMITS,
        context={"wall": 1.0, "load": 0.0, "target": [1.5]},
        constraints=lambda x, u, p: [x[0] - p["wall"]],
        goal=lambda time, context: [context["target"][0], None],
        context_from=context_from,
    )


def make(problem, start=(0, 0), steps=999):
    return Simulated(problem, cart, start, {"mass": 1.1, "load": 0.0}, steps)


def push(env, steps, action=1.0):
    return [env.step(np.array([action]))[-1] for _ in range(steps)]


def test_a_filter_follows_a_wall_that_is_moved_with_no_rebuild():
    plant = make(walled())
    env = SafetyFilter(plant)
    env.reset()
    for wall in (0.5, 1.5):
        env.set_context(wall=wall)
        push(env, 80)
        assert wall - 0.1 < np.array(plant.path)[:, 0].max() <= wall
    assert env.context["wall"] == 1.5


def test_a_change_that_breaks_the_plan_is_uncertified_until_there_is_a_new_one():
    plant = make(walled(from_info), start=(-1.5, 0))
    env = SafetyFilter(plant)
    env.reset()
    push(env, 11)
    plant.context["wall"] = plant.state[0] + 0.2  # at 1 m/s, nothing can stop before it
    statuses = [info["safety_status"] for info in push(env, 60)]
    assert (
        statuses[0] == "certified" and set(statuses[1:8]) == {"uncertified"} and statuses[-1] == "certified"
    )
    assert not env.last_decision.model_mismatch and plant.state[0] <= plant.context["wall"]


@pytest.mark.parametrize(("change", "goes_on"), [({"target": [0.5]}, True), ({"wall": 1.2}, False)])
def test_only_a_change_that_safety_reads_ends_the_committed_plan(change, goes_on):
    env, agent = make(walled()), SafeMPC(problem=walled())
    state = env.step(agent.predict(env.reset()[0])[0])[0]
    agent.set_context(**change)
    agent.core.timekeeper = Timekeeper(1e-9)  # so that no new plan is searched for
    agent.predict(state)
    assert agent.last_decision.status == ("previous_plan" if goes_on else "backup")


@pytest.mark.parametrize("actor", [SafetyFilter, SafeMPC])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"target": [1, 2]}, r"'target' has the fixed shape \(1,\)"),
        ({"load": np.nan}, "'load' must be finite"),
        ({"load": "heavy"}, "array of numbers"),
        ({"wal": 1}, "names 'wal'.*holds 'wall', 'load', 'target'"),
    ],
)
def test_a_bad_context_is_refused_and_changes_nothing(actor, values, message):
    actor = actor(make(walled()))
    with pytest.raises(ValueError, match=message):
        actor.set_context(wall=0.3, **values)
    assert actor.context["wall"] == 1.0


def test_a_bad_context_from_changes_nothing_in_an_agent():
    env, agent = make(walled(from_info)), SafeMPC(problem=walled(from_info))
    agent.reset(*env.reset())
    action = agent.predict([0, 0])[0]
    for info, message in [({"context": {"wall": np.inf}}, "must be finite"), ({}, "context_from.*failed")]:
        with pytest.raises(ValueError, match=message):
            agent.observe([0, 0], action, env.step(action)[0], info)
    assert agent.core.learner.samples == 0 and agent.context["wall"] == 1.0


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"context": {"load": np.nan}}, "finite number or array"),
        ({"context": {"load": 0, "mass": 1}}, "declared twice"),
        ({"context": [0.1]}, "must be a dictionary"),
        ({"signals": {"load": (1, 0)}}, "signal 'load' must be"),
        ({"signals": {"load": (0, 0.1)}, "context_from": from_info}, "needs a `context`"),
        ({"context": {"lode": 0}}, "reads 'load', which is not declared"),
        (
            {"context": {"load": 0}, "backup": lambda x, p: [p["load"] - x[0]]},
            "reads the context or the time",
        ),
        ({"context": {"load": 0}, "goal": lambda time: [1]}, r"goal\(0\) must have 2 entries"),
        ({"context": {"load": 0}, "angles": [2]}, "angles must list state indices"),
        ({"context": {"load": 0, "many": np.zeros(5000)}}, "the limit is 4096"),
    ],
)
def test_a_bad_declaration_is_refused_with_the_cause(keywords, message):
    with pytest.raises(ProblemError, match=message):
        Problem.from_ode(cart, 0.1, {"mass": (0.8, 1.2)}, **LIMITS, **keywords)


def test_an_agent_that_has_not_seen_the_episodes_info_claims_nothing():
    env, agent = make(walled(from_info), steps=5), SafeMPC(problem=walled(from_info))
    agent.reset(*env.reset())
    agent.predict([0, 0])
    assert agent.last_decision.status == "certified"
    agent.reset()
    with pytest.warns(StuckWarning, match=r"agent.reset\(observation, info\)"):
        agent.predict([0, 0])
    assert agent.last_decision.status == "uncertified"
    agent.set_context(wall=0.4)
    agent.predict([0, 0])
    assert agent.last_decision.status == "certified"


def test_a_context_in_the_observation_is_read_without_observe():
    problem = Problem.from_ode(
        cart,
        0.1,
        {"mass": (0.8, 1.2), "load": 0},
        **LIMITS,
        goal=[1.5, None],
        context={"wall": 2.0},
        constraints=lambda x, u, p: [x[0] - p["wall"]],
        context_from=lambda seen, info: {"wall": seen[2]},
        state_from_observation=lambda seen: seen[:2],
    )
    agent = SafeMPC(problem=problem)
    actions, _ = agent.predict(np.array([[0, 0.4, 0.15], [0, 0.4, 2.0]]))
    assert [each.status for each in agent.last_decisions] == ["certified"] * 2
    assert actions[0, 0] < 0 < actions[1, 0]


def test_a_known_load_is_learned_around_and_raises_no_alarm():
    env, agent = make(walled()), SafeMPC(problem=walled())
    state, _ = env.reset()
    agent.set_context(target=[0.3])
    for step in range(60):
        env.context["load"] = 0.3 * np.sin(step)
        agent.set_context(load=env.context["load"])
        action, before = agent.predict(state)[0], state
        agent.set_context(load=-0.3)  # the step that is under way keeps its own
        state, _, broken, _, info = env.step(action)
        agent.observe(before, action, state, info)
        assert not (broken or agent.last_decision.model_mismatch)
    low, high = agent.parameter_ranges["mass"]
    assert low <= 1.1 <= high < low + 0.05


def test_without_a_goal_only_the_planning_agents_refuse():
    problem = Problem.from_ode(cart, 0.1, {"mass": (0.8, 1.2), "load": 0}, **LIMITS)
    with pytest.raises(ProblemError, match="has no goal"):
        SafeMPC(problem=problem)
    StandStill(make(problem)).learn(5)
    env = SafetyFilter(make(problem))
    env.reset()
    assert not any(info["constraint_violation"] for info in push(env, 60))


@pytest.mark.parametrize("way", ["file", "deepcopy", "pickle"])
def test_a_copy_in_mid_episode_has_the_context_and_the_clock(way, tmp_path):
    problem = worlds.room_problem() if way != "pickle" else walled(from_info)
    env = (
        Simulated(problem, worlds.room, worlds.ROOM_START, worlds.ROOM_TRUTH, 99)
        if way != "pickle"
        else make(problem)
    )
    change = {"forecast": worlds.forecast(3)} if way != "pickle" else {"load": 0.1}
    agent, env.context = SafeMPC(env), env.context | change
    agent.set_context(**change)
    agent.learn(25)
    if way == "file":
        agent.save(tmp_path / "agent")
        twin = SafeMPC.load(tmp_path / "agent", problem=problem, env=env)
    else:
        twin = (
            copy.deepcopy(agent)
            if way == "deepcopy"
            else pickle.loads(pytest.importorskip("cloudpickle").dumps(agent))
        )
    for _ in range(10):
        for each in (agent, twin):
            each.set_context(**env.context)
        action = agent.predict(env.state)[0]
        assert twin.predict(env.state)[0].tolist() == action.tolist()
        env.step(action)


def test_a_file_does_not_open_with_other_constraints(tmp_path):
    SafeMPC(problem=walled()).save(tmp_path / "agent")
    other = Problem.from_ode(
        cart,
        0.1,
        {"mass": (0.8, 1.2)},
        **LIMITS,
        context={"wall": 1.0, "load": 0.0, "target": [1.5]},
        constraints=lambda x, u, p: [x[0] + 0.1 - p["wall"]],
        goal=lambda time, context: [context["target"][0], None],
    )
    with pytest.raises(FileFormatError, match="differ in constraints"):
        SafeMPC.load(tmp_path / "agent", problem=other)
