"""Files that commit 2d93e72 wrote open with what they had learned. format_1/make.py wrote most of them."""

import json
from pathlib import Path

import numpy as np
import pytest

from safe_rl_gym import SafeMPC, SafetyFilter
from safe_rl_gym.storage.agent_file import Saved
from safe_rl_gym.storage.checked import Checked
from safe_rl_gym.storage.format_1 import Posterior
from tests.plants import belief, built_in, column, drive, episode, full_ahead, shared_cart_problem

FILES, CART = Path(__file__).with_name("format_1"), Path(__file__).parents[1] / "agent_format_1.npz"
TASKS = ["ConstrainedCartPole", "KollerCartPole", "NoisyCartPole", "PlanarQuadrotor"]


def shares_left(actor, env):
    """Of each declared range, having checked that the truth is inside."""
    ranges, declared = actor.parameter_ranges, actor.problem.declared
    for name, (low, high) in ranges.items():
        assert low <= env.unwrapped.parameters[name] <= high
    return np.ptp(list(ranges.values()), axis=1) / np.ptp(declared.parameter_ranges, axis=0)


def test_the_old_posterior_is_evaluated_as_its_writer_did():
    """The numbers are those of the agent that wrote the file."""
    posterior = Posterior.read(Checked(Saved.read(CART).arrays, "learner."), shared_cart_problem().plant)
    mean, deviation, _ = posterior.predict(np.array([[0.1, 0.5, 0.7]]))
    np.testing.assert_allclose(mean[0], [0.1595458540321533, 0.6909170676480475], rtol=1e-9)
    np.testing.assert_allclose(deviation[0], [3.884094023657841e-05, 0.0004052935520422352], rtol=1e-6)


def test_a_file_of_format_1_opens_whole(tmp_path):
    agent = SafeMPC.load(CART, problem=shared_cart_problem())
    assert (agent.settings.beta, agent.goal[0], agent.core.learner.samples) == (3.5, 0.6, 30)
    low, high = agent.parameter_ranges["mass"]
    assert 1.05 < low < 1.1 < high < 1.15
    agent.save(tmp_path / "new")
    assert json.loads(str(np.load(tmp_path / "new")["header"]))["rng"] == Saved.read(CART).header["rng"]
    assert SafeMPC.load(tmp_path / "new", problem=agent.problem).parameter_ranges == agent.parameter_ranges
    agent.predict([0.6, 0.0])
    assert agent.last_decision.status == "certified"


@pytest.mark.parametrize("task", [task for task in TASKS if task != "NoisyCartPole"])
def test_the_ranges_narrow_around_the_true_plant_and_stay_narrow(task):
    env = built_in(task)
    agent = SafeMPC.load(FILES / f"{task}.npz", env)
    first = shares_left(agent, env)
    assert first.min() < 0.7
    agent.learn(60)
    assert (shares_left(agent, env) <= first).all() and agent.advice is None


def test_under_strong_bounded_noise_the_estimate_is_what_carries_over():
    """The old floor is wider than the effect of any range, so no range can be cut on its word."""
    env = built_in("NoisyCartPole")
    agent, fresh = SafeMPC.load(FILES / "NoisyCartPole.npz", env), SafeMPC(env)
    shares_left(agent, env)
    truth = [env.unwrapped.parameters[name] for name in agent.parameter_ranges]
    old, new = (np.abs(belief(each)[:, 0] - truth).sum() for each in (agent, fresh))
    assert old < new / 2


# The quadrotor's mass may change at each reset, so nothing that was learned may narrow its next episode.
# Under bounded noise the old posterior bounds nothing, so the noisy cart-pole keeps only its estimate.
@pytest.mark.parametrize("task", [task for task in TASKS if task not in ("PlanarQuadrotor", "NoisyCartPole")])
def test_the_first_episode_is_better_than_a_new_agents(task):
    env = built_in(task)
    old, new = (
        [episode(make(), env, seed) for seed in range(3)]
        for make in (lambda: SafeMPC.load(FILES / f"{task}.npz", env), lambda: SafeMPC(env, seed=0))
    )
    assert not any(each.violated or "uncertified" in each.statuses for each in old)
    assert sum(each.cost for each in old) < sum(each.cost for each in new)


def test_a_filter_keeps_its_penalty_and_what_it_learned():
    env = SafetyFilter.load(FILES / "filter.npz", built_in("ConstrainedPendulum"))
    assert (env.penalty, env.core.settings.beta) == (0.25, 3.5)
    assert shares_left(env, env).max() < 0.5
    assert "uncertified" not in column(drive(env, full_ahead), "safety_status")


def test_pending_rows_come_into_use_when_their_episode_ends():
    env = built_in("KollerCartPole")
    agent = SafeMPC.load(FILES / "pending.npz", env)
    assert agent.settings.update == "episode" and agent.core.learner.samples == 40
    assert (shares_left(agent, env) == 1).all()
    agent.reset()
    assert shares_left(agent, env).min() < 1


def test_a_withdrawn_promise_stays_withdrawn():
    agent = SafeMPC.load(FILES / "withdrawn.npz", built_in("ConstrainedPendulum", mass=0.3))
    agent.predict([0, 0])
    assert agent.last_decision.status == "uncertified" and "widen the range of 'mass'" in agent.advice
