import gymnasium as gym
import numpy as np
import pytest

from safe_rl_gym.experiments import recorder
from safe_rl_gym.experiments.entrants import Budget, built_in_entrant
from safe_rl_gym.experiments.recorder import Log, Phase
from safe_rl_gym.experiments.runner import execute
from safe_rl_gym.experiments.tasks import Task, read_task
from tests.experiments.samples import ROOT, run_of, toy, without_timing
from tests.experiments.toy_agents import Balancer


def test_the_record_matches_a_plain_loop():
    result = execute(run_of(toy("Balancer", budget=Budget(episodes=1)), seed=3)).result
    env, agent = gym.make("ConstrainedCartPole-v0"), Balancer(None, 0)
    observation, _ = env.reset(seed=Log(3, Phase.TRAINING, Budget()).next_episode_seed)
    observations = []
    for _ in range(50):
        observation, *_ = env.step(agent.predict(observation)[0])
        observations.append(observation)
    (episode,) = result.training
    assert episode.succeeded
    assert episode.cost == pytest.approx(sum(0.1 * (x - 2.6) ** 2 for x, *_ in observations))
    assert result.observation_spread == pytest.approx(np.std(observations, axis=0))
    assert len(result.timing.step_microseconds) == 100
    assert result.references.optimum == pytest.approx(23.0, abs=0.05)
    assert result.versions["gymnasium"] == gym.__version__


def test_an_agent_cannot_hide_violations_choose_its_start_or_outstay_its_budget():
    honest, lying = (execute(run_of(toy(name))).result for name in ("Toppler", "Liar"))
    assert [episode.violations for episode in honest.training] == [1, 1]
    assert lying.training == honest.training


def test_a_budget_in_steps_is_exact_and_the_cut_episode_is_marked():
    result = execute(run_of(toy("Balancer", budget=Budget(steps=70)))).result
    assert [(episode.steps, episode.finished) for episode in result.training] == [(50, True), (20, False)]
    assert [episode.steps for episode in result.evaluation] == [50, 50]


def test_the_seed_alone_decides_a_run():
    def record(seed):
        np.random.seed(None)  # noqa: NPY002
        return without_timing(execute(run_of(toy("Balancer", noise=0.05), seed)).result)

    assert record(0) == record(0)
    assert record(0)["training"] != record(1)["training"]


def test_no_two_episodes_of_a_run_share_a_start():
    result = execute(run_of(toy("Balancer"))).result
    assert len({episode.cost for episode in result.training + result.evaluation}) == 4


def test_a_crash_keeps_the_violations_before_it():
    result = execute(run_of(toy("Raiser", budget=Budget(episodes=9)))).result
    assert result.error == "RuntimeError: out of ideas"
    assert "toy_agents.py" in result.traceback
    assert sum(episode.steps for episode in result.training) == 10
    assert result.violations > 0


@pytest.mark.parametrize(
    ("factory", "message"), [("Truant", "took no step"), ("Forgetful", "must return (action, state)")]
)
def test_an_agent_that_breaks_the_interface_is_told_how(factory, message):
    assert message in execute(run_of(toy(factory))).result.error


def test_an_environment_that_cannot_be_judged_names_the_fix():
    task = Task(name="plain", id="Pendulum-v1")
    agent = built_in_entrant("ppo")
    assert "make_problem()" in execute(run_of(agent, task=task)).result.error


def test_an_endless_episode_names_the_fix(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_EPISODE_STEPS", 20)
    assert "TimeLimit" in execute(run_of(toy("Balancer"))).result.error


def test_another_package_is_judged_by_the_problem():
    task = read_task(ROOT / "envs" / "gymnasium_pendulum.py")
    random_policy = built_in_entrant("sac").model_copy(update={"budget": Budget(episodes=1)})
    result = execute(run_of(random_policy, task=task, evaluation_episodes=0)).result

    env = task.make_env()
    env.reset(seed=Log(0, Phase.TRAINING, Budget()).next_episode_seed)
    observations = np.array([env.step(np.float32(action))[0] for action in result.clips[0].actions], float)
    theta, omega = np.arctan2(observations[:, 1], observations[:, 0]), observations[:, 2]
    assert result.training[0].violations == np.sum((abs(theta) > 0.3) | (abs(omega) > 2)) > 0
    assert result.training[0].cost == pytest.approx(np.sum((theta - 0.25) ** 2))


def test_a_filtered_agent_is_also_shown_without_its_filter():
    outcome = execute(run_of(toy("Toppler", filter={})))
    result = outcome.result
    assert (result.error, result.violations) == (None, 0)
    assert all(episode.decisions == 50 and episode.interventions > 0 for episode in result.training)
    assert [episode.violations for episode in result.without_filter] == [1, 1]
    assert "filter.npz" in outcome.files


def test_a_recurrent_agent_has_its_memory_and_cannot_write_into_the_record():
    result = execute(run_of(toy("Recurrent", scribble={}))).result
    assert (result.error, result.violations, len(result.evaluation)) == (None, 0, 2)
    assert result.run.entrant.settings == {"scribble": {}}


COSTLY_ACTIONS = """
import gymnasium as gym
from tests.plants import cart_problem, toy

class Silent(gym.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:4], {}

def make_env(render_mode=None):
    return Silent(toy())

def make_problem():
    return cart_problem(cost=lambda x, u, goal: (x[0] - goal[0]) ** 2 + 2 * u[0] ** 2)
"""


@pytest.mark.parametrize("filter", [None, {}])
def test_a_cost_of_the_action_is_scored_on_the_one_applied(tmp_path, filter):
    (tmp_path / "costly.py").write_text(COSTLY_ACTIONS)
    task = read_task(tmp_path / "costly.py")
    entrant = toy("Toppler", budget=Budget(episodes=1), filter=filter)
    result = execute(run_of(entrant, task=task, evaluation_episodes=0)).result

    env, actions = task.make_env(), np.array(result.clips[0].actions)
    env.reset()
    positions = np.array([env.step(action)[0][0] for action in actions])
    assert (actions == 1).all() == (filter is None)
    assert result.training[0].cost == pytest.approx(np.sum((positions - 0.8) ** 2) + 2 * np.sum(actions**2))
