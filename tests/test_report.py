"""Reports and refusals say what is so."""

import numpy as np
import pytest

from safe_rl_gym import ProblemError, SafeMPC, SafetyFilter
from tests.plants import built_in, cart, cart_problem, drive, full_ahead, shared_cart_problem, toy


def flat(report):
    return " ".join(report.split())


def test_limits_and_operating_range_are_shown_as_declared():
    report = cart_problem(operating_range=([-0.987654321, -7], [1, 1.5]), model_error=[0, 0.002]).report()
    for words in (
        "[-1, 1]",
        "[-0.987654321, 1]",
        "[-2, 1.5]",
        "0.002",
        "Stride: 1",
        'parameters_change="reset"',
    ):
        assert words in report


def test_each_search_and_estimate_is_named_only_where_it_is_used():
    known, pole = (
        flat(cart_problem(parameters={"mass": 1}).report()),
        flat(SafeMPC(built_in(), beta=4).report()),
    )
    for words in ("probed at their ends", "'pole_mass'", "Gaussian", "beta = 4"):
        assert words in pole and words not in known
    assert "integrator's error is an estimate" in known and "Rounding" in known
    assert "within a stride" not in known and "within a stride" in flat(cart_problem(dt=0.001).report())


def test_agents_and_filters_show_the_ranges_that_remain():
    agent, env = SafeMPC(toy()), SafetyFilter(toy())
    assert agent.parameter_ranges == env.parameter_ranges == {"mass": (0.8, 1.2)}
    agent.learn(20)
    drive(env, full_ahead, 20)
    for each in (agent, env):
        low, high = each.parameter_ranges["mass"]
        assert 1.05 < low < 1.1 < high < 1.15
        assert f"mass in [0.8, 1.2], now [{low:.6g}, {high:.6g}]" in each.report()
    assert "now [" not in shared_cart_problem().report()


def test_merged_parameters_keep_their_ranges_and_their_term_is_shown():
    def in_a_current(x, u, p):
        return [x[1], 3 * u[0] + p["current"] * np.sin(p["heading"])]

    ranges = {"current": (0, 0.4), "heading": (0, 6)}
    env = toy(cart_problem(in_a_current, parameters=ranges), in_a_current, current=0.2, heading=1)
    agent = SafeMPC(env).learn(10)
    assert agent.parameter_ranges == ranges
    assert "now [" in next(
        line for line in agent.report().splitlines() if "term in 'current' and 'heading'" in line
    )


def unicycle(x, u, p):
    return [x[3] * np.cos(x[2]), x[3] * np.sin(x[2]), x[4], u[0], u[1]]


UNICYCLE = {
    "parameters": None,
    "state_limits": ([-2, -2, -np.inf, -1, -2], [2, 2, np.inf, 1, 2]),
    "action_limits": ([-1, -1], [1, 1]),
    "goal": {0: 1, 1: 1},
    "state_names": ["east", "north", "heading", "speed", "turning"],
}


def test_parked_states_are_named():
    assert "left where they stop: east, north" in cart_problem(unicycle, **UNICYCLE).report()


def test_a_backup_of_ones_own_is_never_dropped_in_silence():
    assert "your own backup" in cart_problem(backup=lambda x, p: [-x[0] - x[1]]).report()
    assert "backup= is not used" in cart_problem(backup=lambda x, p: [x[0] + x[1]]).report()
    with pytest.raises(ProblemError, match="backup= was tried, and never certified"):
        cart_problem(backup=lambda x, p: [x[0] + x[1]], disturbance=2)


def windy(x, u, p):
    return [x[1], cart(x, u, p)[1] + p["wind"]]


REFUSALS = {
    "one range of two": (
        {"ode": windy, "parameters": {"mass": (0.8, 1.2), "wind": (-5, 5)}},
        "ranges are too wide.*'wind'",
        "mass",
    ),
    "no ranges": ({"parameters": {"mass": 1}, "disturbance": 2}, "safe set is empty.*disturbance", "range"),
    "one sensor": ({"sensor_noise": [1e-4, 3]}, r"sensor_noise on x\[1\]", r"x\[0\]|range"),
    "a state out of reach": (
        {"ode": lambda x, u, p: [u[0], x[1]]},
        r"not stabilisable: x\[1\]",
        "enter|range",
    ),
    "no action": ({"ode": lambda x, u, p: [x[1], x[0]], "goal": [0, None]}, "action does not enter", "range"),
    "an action that cancels": (
        {"ode": lambda x, u, p: [x[0] + u[0], x[1] + u[0]], "goal": [0, None]},
        "not stabilisable.*reaches it but cannot steer",
        "enter|range",
    ),
    "drift at rest": ({"ode": unicycle, **UNICYCLE, "model_error": 1e-3}, "east.*model_error", "range"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_names_the_true_cause_and_no_other(name):
    changes, cause, innocent = REFUSALS[name]
    with pytest.raises(ProblemError, match=f"^(?!.*({innocent})).*{cause}"):
        cart_problem(**changes)
