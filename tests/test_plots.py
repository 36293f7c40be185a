"""The pictures of a problem and of a decision."""

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.image import imread

from safe_rl_gym import CautiousMPC, SafeMPC, StandStill, plots
from safe_rl_gym.plots import plot_decision, plot_problem
from tests.plants import built_in, cart_problem, episode, toy

pytestmark = pytest.mark.filterwarnings("error")


def test_a_decision_is_drawn_as_an_image(tmp_path):
    env = built_in()
    decision = episode(SafeMPC(env), env, steps=10).decisions[-1]
    plot_decision(env.unwrapped.problem, decision, tmp_path / "new" / "decision.png")
    pixels = imread(tmp_path / "new" / "decision.png")[..., :3]
    assert (np.ptp(pixels, axis=2) > 0.05).mean() > 0.01  # it has colour, not only axes


@pytest.mark.parametrize(
    ("kind", "preset", "start", "drawn"),
    [
        (SafeMPC, None, [0, 0], {"safety", "performance"}),
        (SafeMPC, "paper", [0, 0], {"safety", "performance"}),
        (CautiousMPC, None, [0, 0], {"performance"}),
        (StandStill, None, [5, 5], set()),
    ],
)
def test_a_picture_shows_the_plans_that_the_decision_has(tmp_path, kind, preset, start, drawn):
    agent = kind(toy(), preset=preset)
    agent.predict(start)
    plot_decision(agent.problem, agent.last_decision, tmp_path / "decision.svg")
    picture = (tmp_path / "decision.svg").read_text()
    assert {name for name in ("safety", "performance") if f"{name} trajectory" in picture} == drawn
    assert agent.last_decision.status in picture


@pytest.mark.parametrize(
    "changes",
    [
        {"state_names": ["$x^", "v"], "constraints": ([1, 1], [1.5])},
        {"state_names": ["x", "v"], "state_limits": ([-np.inf] * 2, [1, np.inf])},
        {"state_names": ["level"], "ode": lambda x, u, p: [u[0]], "state_limits": (-1, 1), "goal": 0.5},
    ],
    ids=["polytope and an odd name", "infinite limits", "one state"],
)
def test_any_problem_can_be_drawn(tmp_path, changes):
    plot_problem(cart_problem(**changes), tmp_path / "problem.svg")
    picture = (tmp_path / "problem.svg").read_text()
    for label in ("safe set", "limit", "goal", *changes["state_names"]):
        assert f"<!-- {label} -->" in picture


def test_a_decision_shows_the_obstacles_and_the_goal_of_its_context(monkeypatch):
    env = gym.make("safe_rl_gym:HazardRobot-v0")
    agent, figures = SafeMPC(env), []
    agent.predict(env.reset(seed=0)[0])
    monkeypatch.setattr(plots, "_finish", lambda figure, *_: figures.append(figure))
    plot_decision(agent.problem, agent.last_decision, "unused.png", context=agent.context)

    floor, hazards = figures[0].axes[0], env.unwrapped.hazards
    goal = [line.get_xydata() for line in floor.lines if line.get_label() == "goal"]
    assert [goal[0][0, 0], goal[1][0, 1]] == pytest.approx(env.unwrapped.target)
    points = np.random.default_rng(0).uniform(-3, 3, (2000, 2))
    depth = (hazards[:, 2] - np.linalg.norm(points[:, None] - hazards[:, :2], axis=2)).max(axis=1)
    shaded = floor.collections[1].get_paths()[0].contains_points(points)
    clear_cut = np.abs(depth) > 0.03
    assert (depth > 0.03).sum() > 50
    assert np.array_equal(shaded[clear_cut], depth[clear_cut] > 0)
