"""A term that is in no equation is learned, and no status claims more than the data show."""

import copy
import json
import pickle
import re
from functools import cache

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from benchmarks import hostile
from benchmarks.common import play
from benchmarks.missing_terms import CASES, Case
from safe_rl_gym import FileFormatError, ModelMismatchWarning, ProblemError, SafeMPC, SafetyFilter

CART, OVEN = CASES["Cart, cogging"], CASES["Oven, radiation"]
WHEEL = Case(
    lambda x, u, p, whole: [x[1], u[0] - 0.5 * x[1] + (0.2 * np.sin(2 * x[0]) if whole else 0)],
    0.1, [0.0012, 0.022], {}, [2.5, 0], 100,
    {"state_limits": ([-np.inf, -1], [np.inf, 1]), "action_limits": ([-1], [1]), "goal": [-2, None], "angles": [0]},
)  # fmt: skip


@cache
def trained(way, change="never", start=-0.8):
    problem = CART.problem(way, parameters_change=change)
    agent = SafeMPC(env := CART._replace(start=[start, 0]).plant(problem))
    return agent, [play(env, problem, agent, seed)[0] for seed in range(3)]


def width(agent, state):
    agent = copy.deepcopy(agent)
    agent.reset()
    agent.predict(state)
    return np.diff(agent.last_decision.next_state_bounds, axis=0)[0, 1]


def test_learning_the_term_comes_near_to_knowing_it_and_beats_a_bound():
    known, learned, bounded = (trained(way)[1] for way in ("written in", "unmodelled", "model_error"))
    assert not any(each["violations"] or each["uncertified"] or each["mismatch"] for each in learned)
    assert learned[-1]["cost"] < 1.05 * known[-1]["cost"] < bounded[-1]["cost"]


def test_the_tube_narrows_only_where_there_are_data():
    learned, bounded = trained("unmodelled", start=0)[0], trained("model_error", start=0)[0]
    visited, unvisited = [0.9, 0.0], [-0.8, 0.0]
    assert width(learned, visited) < 0.4 * width(bounded, visited)
    assert width(learned, unvisited) == pytest.approx(width(bounded, unvisited), rel=0.02)


def test_another_episodes_plant_narrows_nothing():
    learned, bounded = trained("unmodelled", "reset")[0], trained("model_error", "reset")[0]
    assert width(learned, [0.9, 0.0]) == pytest.approx(width(bounded, [0.9, 0.0]))


def test_the_mean_is_that_of_scikit_learns_process():
    problem = CART.problem("unmodelled", parameters={"mass": 1.1})
    agent = SafeMPC(env := CART.plant(problem))
    play(env, problem, agent, 0)
    agent.reset()
    process, state = agent.core.learner.tracks[0].process, np.array([0.33, 0.3])
    z, following = process.rows[:, :3], process.rows[:, 3:5]
    left = (following[:, 1] - z[:, 1] - 0.05 * z[:, 2] / 1.1) / CART.bound[1]
    kernel = RBF(process.lengths * [1, 2, 1], "fixed")
    action, _ = agent.predict(state)
    mean = GaussianProcessRegressor(kernel, alpha=1e-4).fit(z, left).predict([np.r_[state, action]])[0]
    expected = state[1] + 0.05 * action[0] / 1.1 + CART.bound[1] * mean
    assert abs(mean) > 0.3
    assert np.mean(agent.last_decision.next_state_bounds, axis=0)[1] == pytest.approx(expected, abs=3e-4)


@pytest.mark.filterwarnings("ignore::safe_rl_gym.StuckWarning")
@pytest.mark.parametrize("case", [CART, OVEN, WHEEL], ids=["cart", "strided", "wrapping"])
@pytest.mark.parametrize("policy", ["constant", "bang-bang"])
def test_hostile_policies_break_no_limit_and_leave_no_bound(case, policy):
    problem = case.problem("unmodelled", parameters_change="never")
    env = SafetyFilter(case.plant(problem))
    counts = hostile.attack(env, problem, policy, 600, 0)
    assert counts["violations"] == counts["uncertified"] == counts["alarmed episodes"] == 0
    assert env.core.learner.tracks[0].process.fitted and counts["certified"] > 500
    assert case is WHEEL or counts["missed"] == 0  # a wrapped reading is on another turn


def test_the_advice_gives_a_bound_that_serves():
    problem = CART.problem("left out")
    agent = SafeMPC(env := CART.plant(problem))
    with pytest.warns(ModelMismatchWarning, match="unmodelled="):
        play(env, problem, agent, 0)
    advised = json.loads(re.search(r"unmodelled=(\[.*?\])", agent.advice)[1])
    assert 0.2 * 0.05 / 1.1 < advised[1] < 0.03
    problem = CART._replace(bound=advised).problem("unmodelled")
    counts, _ = play(env := CART.plant(problem), problem, SafeMPC(env), 0)
    assert counts["violations"] == counts["uncertified"] == counts["mismatch"] == 0


def test_a_term_beyond_its_bound_withdraws_the_promise():
    problem = CART._replace(bound=[0.0001, 0.002]).problem("unmodelled", parameters={"mass": 1.1})
    with pytest.warns(ModelMismatchWarning):
        assert play(env := CART.plant(problem), problem, SafeMPC(env), 0)[0]["uncertified"]


def test_files_and_copies_keep_what_was_learned(tmp_path):
    agent = copy.deepcopy(trained("unmodelled")[0])
    agent.save(tmp_path / "agent")
    copies = [agent, SafeMPC.load(tmp_path / "agent", problem=agent.problem), copy.deepcopy(agent)]
    costs = {play(CART.plant(agent.problem), agent.problem, each, 0)[0]["cost"] for each in copies}
    assert len(costs) == 1 and pickle.loads(pickle.dumps(agent.core.learner.tracks[0].process)).fitted
    assert "Gaussian process" in agent.report()
    with pytest.raises(FileFormatError, match="unmodelled"):
        SafeMPC.load(tmp_path / "agent", problem=CART.problem("left out", parameters_change="never"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"unmodelled": [0, -1]}, "unmodelled"),
        ({"unmodelled": [0, 1, 2]}, "unmodelled"),
        ({"unmodelled": [0, 0.2]}, "unmodelled term's bound on x.1."),
        ({"sensors": lambda x, p: [x[0]]}, "With sensors, give that bound as model_error"),
    ],
)
def test_a_bad_declaration_is_named(changes, message):
    with pytest.raises(ProblemError, match=message):
        CART.problem("unmodelled", **changes)
