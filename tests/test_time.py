"""Equations, limits and goals that read the time."""

import warnings
from functools import cache

import numpy as np
import pytest

from benchmarks import worlds
from benchmarks.worlds import Simulated
from safe_rl_gym import (
    Problem,
    ProblemError,
    SafeMPC,
)
from tests.test_context import LIMITS


def swaying(x, u, p):
    return [x[1], u[0] / p["mass"] + 0.3 * np.sin(2 * p["time"])]


@cache
def timed():
    return Problem.from_ode(
        swaying,
        0.05,
        {"mass": (0.8, 1.2)},
        **LIMITS,
        goal=lambda time: {0: 0.5 * np.sin(time) if time else 0.0},
    )


def test_a_moving_goal_is_tracked_with_preview_and_the_clock_restarts():
    env = Simulated(timed(), swaying, [0, 0.5], {"mass": 1.1}, 100)
    with warnings.catch_warnings(action="error"):
        SafeMPC(env).learn(200)
    misses = np.array(env.path[4::4])[:, 0] - 0.5 * np.sin(0.05 * np.arange(1, 101))
    assert np.abs(misses).max() < 0.01


def test_the_clock_travels_with_a_carried_state_and_runs_while_another_policy_acts():
    env = Simulated(timed(), swaying, [0, 0.5], {"mass": 1.1}, 100)
    own, carried, watching = (SafeMPC(problem=timed()) for _ in range(3))
    state, plans = env.reset()[0], None
    for step in range(30):
        action = own.predict(state)[0]
        same, plans = carried.predict(state, plans, episode_start=[step == 0])
        assert same.tolist() == action.tolist()
        before, state = state, env.step(action)[0]
        watching.observe(before, action, state)
    assert watching.predict(state)[0] == pytest.approx(own.predict(state)[0], abs=0.2)
    assert not watching.last_decision.model_mismatch


def test_a_second_look_at_the_sensors_does_not_set_the_clock_back():
    env, agent = Simulated(timed(), swaying, [0, 0.5], {"mass": 1.1}, 100), SafeMPC(problem=timed())
    state = env.reset()[0]
    for _ in range(40):
        action = agent.predict(state + 1e-5)[0]
        before, state = state, env.step(action)[0]
        agent.observe(before, action, state)
    assert state[0] == pytest.approx(0.5 * np.sin(2), abs=0.01)


def test_fit_needs_the_times_of_equations_that_read_them():
    env, agent = Simulated(timed(), swaying, [0, 0], {"mass": 1.1}, 100), SafeMPC(problem=timed())
    actions = np.random.default_rng(0).uniform(-1, 1, (20, 1))
    states = np.array([env.reset()[0], *(env.step(action)[0] for action in actions)])
    with pytest.raises(ValueError, match="needs `times`"):
        agent.fit(states[:-1], actions, states[1:])
    low, high = agent.fit(states[:-1], actions, states[1:], times=0.05 * np.arange(20)).parameter_ranges[
        "mass"
    ]
    assert low <= 1.1 <= high < low + 0.1


def test_a_parameter_may_be_called_time():
    problem = Problem.from_ode(lambda x, u, p: [u[0] - x[0] / p["time"]], 0.1, {"time": (1, 2)},
                               state_limits=([-1], [1]), action_limits=([-1], [1]))  # fmt: skip
    assert not problem.declared.world.timed and "time in [1, 2]" in problem.report()


def test_a_goal_that_turns_undefined_is_named():
    problem = Problem.from_ode(
        swaying, 0.05, {"mass": 1}, **LIMITS, goal=lambda time: [0 if time < 2 else np.nan, None]
    )
    with pytest.raises(ValueError, match=r"goal\(2\) is .* must be finite"):
        SafeMPC(Simulated(problem, swaying, [0, 0], {"mass": 1}, 100)).learn(60)


def test_a_heated_room_keeps_its_timetable_on_little_more_than_the_least_energy():
    env = Simulated(
        worlds.room_problem(), worlds.room, worlds.ROOM_START, worlds.ROOM_TRUTH, worlds.ROOM_STEPS
    )
    agent, (state, _), energy = SafeMPC(env), env.reset(), 0.0
    for step in range(worlds.ROOM_STEPS):
        action, before = agent.predict(state)[0], state
        state = env.step(action)[0]
        agent.observe(before, action, state)
        assert state[0] >= (20 if 28 <= (step + 1) % 96 < 88 else 16)
        energy += action[0]
    assert energy < 1.03 * worlds.least_energy(worlds.forecast(0))


def test_a_timetable_that_leaves_no_place_to_stay_is_refused():
    with pytest.raises(ProblemError, match="a place where the plant can stay"):
        Problem.from_ode(
            swaying,
            0.05,
            {"mass": 1},
            **LIMITS,
            constraints=lambda x, u, p: [abs(x[0] - np.sin(p["time"])) - 0.5],
        )


@pytest.mark.parametrize("knots", [np.arange(9.0), np.arange(0, 9.0, 2)])
def test_two_forecasts_that_share_their_knots_are_each_bounded(knots):
    def room(x, u, p):
        sun, outside = (
            np.interp(p["time"], knots, p["sun"]),
            np.interp(p["time"], np.arange(9.0), p["outside"]),
        )
        return [40 * u[0] + sun - (x[0] - outside)]

    context = {"sun": np.linspace(0, 3, len(knots)), "outside": 8 + 6 * np.sin(np.arange(9.0))}
    problem = Problem.from_ode(
        room, 0.1, context=context, state_limits=([14], [28]), action_limits=([0], [1])
    )
    expected = sorted([values.min(), values.max()] for values in context.values())
    assert np.array(sorted(problem.declared.world.drive_ranges.T.tolist())) == pytest.approx(
        np.array(expected)
    )
