"""Calling an agent: settings, batches, goals and slips."""

import contextlib
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

from safe_rl_gym import CautiousMPC, ProblemError, SafeMPC, SafetyFilter, StandStill, Status
from tests.plants import belief, built_in, cart_problem, episode, play, shared_cart_problem, toy

AGENTS = [SafeMPC, CautiousMPC, StandStill]


def test_importing_and_running_print_nothing():
    code = (
        "from safe_rl_gym import *; import sys; from tests.plants import toy;"
        "SafeMPC(toy()).learn(5); assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_statuses_equal_their_strings():
    assert list(Status) == ["certified", "previous_plan", "backup", "uncertified"]


def test_the_default_beta_is_at_least_three():
    assert SafeMPC(toy()).settings.beta >= 3


def test_settings_reach_the_plans():
    problem = cart_problem(measurement_key="state", measurement_noise=0.01, parameters_change="never")

    def decide(beta):
        agent = SafeMPC(toy(problem), safety_horizon=2, fixed_horizon=True, performance_horizon=7, beta=beta)
        for _ in range(10):  # beta bears only on what is learned from Gaussian readings
            agent.observe([0, 0], [1], [0.015, 0.3])
        agent.predict([0.5, 0])
        return agent.last_decision

    bold, careful = decide(2), decide(4)
    assert (bold.safety.centres.shape, bold.performance.states.shape) == ((2, 2), (7, 2))
    assert (careful.safety.extents > bold.safety.extents).all()


@pytest.mark.parametrize("kind", [SafeMPC, SafetyFilter])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("safety_horizon", value) for value in (0, 2.5, True, 10**6)],
        *[("performance_horizon", value) for value in (-1, "5", 10**9)],
        *[("beta", value) for value in (0, np.nan, np.inf)],
        ("geometry", "box"),
        ("cost", "linear"),
        ("update", "never"),
        ("watch", "no"),
        ("deadline", -1),
        ("preset", "Paper"),
        ("seed", -1),
        ("saftey_horizon", 2),
    ],
)
def test_an_invalid_setting_is_refused_by_name(kind, name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        kind(toy(), **{name: value})


@pytest.mark.parametrize("steps", [-1, 2.5, np.nan, np.inf])
def test_learn_refuses_an_invalid_budget(steps):
    with pytest.raises(ValueError, match="total_timesteps"):
        StandStill(toy()).learn(steps)


def test_learn_needs_an_environment():
    with pytest.raises(ValueError, match="needs an environment"):
        SafeMPC(problem=shared_cart_problem()).learn(1)


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_actions_belong_to_the_action_space(kind, dtype):
    env = toy(dtype=dtype)
    agent = kind(env)
    assert agent.last_decision is None
    action, state = agent.predict([0.1, 0.2])
    assert state is None
    assert action.dtype == dtype and env.action_space.contains(action)
    assert agent.predict([[0.1, 0.2]])[0].shape == (1, 1)


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.parametrize("carried", [False, True])
def test_a_batch_acts_like_separate_agents(kind, carried):
    envs, together = [toy(), toy()], kind(toy())
    apart, plans = [kind(env) for env in envs], None
    states = [env.reset(options={"state": [x, 0]})[0] for env, x in zip(envs, (-0.5, 0.6), strict=True)]
    for step in range(15):
        starts = np.array([step == 0, step in (0, 7)])
        if carried and starts[1]:
            apart[1].reset()
        actions, plans = together.predict(states, *((plans, starts) if carried else ()))
        for agent, state, action in zip(apart, states, actions, strict=True):
            np.testing.assert_array_equal(agent.predict(state)[0], action)
        states = [env.step(action)[0] for env, action in zip(envs, actions, strict=True)]
    assert len(together.last_decisions) == 2


def test_evaluate_policy_runs_on_a_vector_environment():
    pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    def evaluate(kind):
        envs = make_vec_env(built_in, n_envs=2, seed=0)
        return evaluate_policy(kind(built_in()), envs, n_eval_episodes=4, return_episode_rewards=True)

    (rewards, lengths), (idle_rewards, _) = evaluate(SafeMPC), evaluate(StandStill)
    assert lengths == [50] * 4
    assert min(rewards) > max(idle_rewards)


HERE, NEXT = [0.0, 0.0], [0.0, 0.1]
SLIPS = {
    "finite": lambda agent: agent.predict([np.nan, 0]),
    "row 1": lambda agent: agent.predict([HERE, [np.inf, 0]]),
    r"shape \(2,\), got \(3,\)": lambda agent: agent.predict([0, 0, 0]),
    r"got \(0, 2\)": lambda agent: agent.predict(np.zeros((0, 2))),
    "array of numbers": lambda agent: agent.predict((np.zeros(2), {})),  # all that reset() returned
    "episode_start": lambda agent: agent.predict([HERE], episode_start=[True, True]),
    "state must be": lambda agent: agent.predict([HERE], state=(np.zeros(2),)),
    "the action": lambda agent: agent.observe(HERE, [np.nan], NEXT),
    "next observation": lambda agent: agent.observe(HERE, [0], [0, np.nan]),
    "one row per step": lambda agent: agent.fit([HERE, HERE], [[0.3]], [NEXT, NEXT]),
    "actions must be finite": lambda agent: agent.fit([HERE, HERE], [[0.3], [np.nan]], [NEXT, NEXT]),
    "outside its state_limits": lambda agent: agent.set_goal([5, None]),
}


def actions_after(interruption):
    env = toy()
    agent = SafeMPC(env, seed=0)
    observation = episode(agent, env, steps=5).states[-1]
    interruption(agent)
    return play(agent, env, observation, 15).actions


@pytest.fixture(scope="module")
def undisturbed():
    return actions_after(lambda agent: None)


@pytest.mark.parametrize("message", SLIPS)
def test_a_slip_is_named_and_changes_nothing(message, undisturbed):
    def slip(agent):
        with pytest.raises(ValueError, match=message):
            SLIPS[message](agent)

    np.testing.assert_array_equal(actions_after(slip), undisturbed)


def test_carried_plans_leave_the_agents_own_alone(undisturbed):
    actions = actions_after(lambda agent: agent.predict([[0.5, -1]], episode_start=[True]))
    np.testing.assert_array_equal(actions, undisturbed)


@pytest.mark.parametrize("terminated", [True, False])
def test_a_terminated_step_is_not_learned(terminated):
    agent = SafeMPC(toy())
    before = belief(agent)
    agent.observe(HERE, [0.35], [0.005, 0.1], terminated=terminated)
    assert np.array_equal(belief(agent), before) == terminated


def test_a_missing_measurement_is_named():
    with pytest.raises(ValueError, match="measurement"):
        SafeMPC(built_in()).observe(np.zeros(4), [0], np.zeros(4), {})


def test_lists_float32_and_read_only_arrays_give_the_same_result():
    def read_only(values):
        array = np.array(values)
        array.flags.writeable = False
        return array

    results = []
    for form in (list, np.float32, read_only):
        agent = SafeMPC(toy())
        agent.observe(form([0.5, 0.0]), form([0.5]), form([0.5078125, 0.15625]))
        results.append(agent.predict(form([0.75, 0.125]))[0])
    assert results[0] == results[1] == results[2]


def test_the_callers_arrays_are_neither_changed_nor_kept():
    agent, observation = SafeMPC(toy()), np.array([0.1, 0.2])
    action, _ = agent.predict(observation)
    sent = action.copy()
    assert observation.tolist() == [0.1, 0.2]
    observation[:] = action[:] = 9
    assert agent.last_decision.state.tolist() == [0.1, 0.2]
    assert agent.last_decision.action == sent


def test_later_steps_leave_an_earlier_decision_alone():
    env = toy()
    agent = SafeMPC(env)
    decision = episode(agent, env, steps=5).decisions[-1]

    def arrays():
        plan = decision.safety
        safety = [plan.gain, plan.offsets, plan.centres, plan.extents, *plan.next_state_bounds]
        return [
            decision.state,
            decision.action,
            *safety,
            decision.performance.stages,
            decision.performance.covariances,
        ]

    copies = [array.copy() for array in arrays()]
    episode(agent, env, start=[0.3, 0], steps=10)
    assert all(map(np.array_equal, arrays(), copies))


@pytest.mark.parametrize(
    "exposed", [lambda agent: agent.goal, lambda agent: agent.last_decision.safety.gain], ids=["goal", "gain"]
)
def test_writing_to_one_agents_arrays_does_not_reach_another_agent(exposed):
    problem = cart_problem()
    careless, other = SafeMPC(problem=problem), SafeMPC(problem=problem)
    for agent in (careless, other):
        agent.predict(HERE)
    before = exposed(other).copy()
    with contextlib.suppress(ValueError):  # a read-only array is as good as a copy
        exposed(careless)[:] *= -1
    np.testing.assert_array_equal(exposed(other), before)


def test_the_goal_can_change_within_an_episode():
    env = toy().unwrapped
    agent = SafeMPC(env)
    first = episode(agent, env, steps=40)
    agent.set_goal({0: -0.7})
    second = play(agent, env, first.states[-1])
    assert not second.violated
    assert [first.states[-1, 0], second.states[-1, 0]] == pytest.approx([0.8, -0.7], abs=0.05)
    assert env.problem.goal[0] == 0.8


def test_a_goal_that_the_cost_ignores_is_refused():
    agent = SafeMPC(built_in())
    with pytest.raises(ProblemError, match="state_weights"):
        agent.set_goal({2: 0.1})
    assert agent.goal[0] == 2.6


def test_learn_copes_with_an_environment_that_reuses_its_array():
    class Reusing(gym.Wrapper):
        def step(self, action):
            self.array[:], *rest = self.env.step(action)
            return self.array, *rest

        def reset(self, **keywords):
            self.array, info = self.env.reset(**keywords)
            return self.array, info

    np.testing.assert_array_equal(belief(SafeMPC(Reusing(toy())).learn(10)), belief(SafeMPC(toy()).learn(10)))
