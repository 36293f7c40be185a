"""Discrete actions, for the filter and the agents."""

import copy
import itertools
import runpy
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiDiscrete

from benchmarks.switches import CASES
from safe_rl_gym import CautiousMPC, FileFormatError, Problem, ProblemError, SafeMPC, SafetyFilter, StandStill
from safe_rl_gym.plant.choices import modulate_among
from tests.plants import cart, column, drive, toy

CARTPOLE = runpy.run_path(str(Path(__file__).parents[1] / "envs" / "gymnasium_cartpole.py"))
cartpole_problem = cache(CARTPOLE["make_problem"])


@cache
def problem_of(name):
    return CASES[name].problem()


def plant_of(name, end=1, space=None):
    return CASES[name].plant(problem_of(name), end, 9999, space)


def act(agent, env, steps):
    observation, states = env.reset()[0], []
    for _ in range(steps):
        action, _ = agent.predict(observation)
        following, _, violated, _, info = env.step(action)
        agent.observe(observation, action, following, info)
        assert not violated
        states.append(observation := following)
    return np.array(states)


@pytest.mark.parametrize("end", [0, 1])
@pytest.mark.parametrize("name", CASES)
def test_held_actions_break_no_limit(name, end):
    env, rng = SafetyFilter(plant_of(name, end)), np.random.default_rng(end)
    held = np.repeat(rng.permutation(np.resize(np.arange(env.action_space.n), 4)), 70)
    actions = iter(held)
    infos = drive(env, lambda observation: next(actions), len(held))
    assert len(infos) == len(held) and not column(infos, "constraint_violation").any()
    assert not column(infos, "model_mismatch").any() and "uncertified" not in column(infos, "safety_status")
    assert (column(infos, "intervened") == (column(infos, "applied_action") != held)).all()


@pytest.mark.parametrize("name", CASES)
def test_safe_mpc_settles_at_its_goal(name):
    problem = problem_of(name)
    states = act(SafeMPC(problem=problem), plant_of(name), 400)
    misses = (states[-50:].mean(axis=0) - problem.goal) / problem.plant.scale[: problem.n_states]
    assert np.nanmax(np.abs(misses)) < 0.05


@pytest.mark.parametrize("name", ["pendulum", "lander", "converter"])
def test_the_backup_alone_holds_the_plant(name):
    agent = StandStill(problem=problem_of(name))
    act(agent, plant_of(name), 600)
    assert agent.last_decision.status == "backup"


@pytest.mark.parametrize(
    "rows",
    [
        [(-1,), (0.2,), (1,)],
        [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)],
        [(0, 0), (3, 0), (0, 1), (0, -1)],
        [(np.cos(k), np.sin(k)) for k in np.arange(6) * np.pi / 3],
        [(0, 0, 0), *np.eye(3), *-np.eye(3)],
    ],
)
def test_an_adversary_cannot_make_the_modulator_owe_more_than_its_bound(rows):
    rows, rng = np.array(rows, float), np.random.default_rng(0)
    (low, high), ripple = modulate_among(rows, rows.mean(axis=0))
    half, owed, most = np.ptp(rows, axis=0) / 2, np.zeros((500, rows.shape[1])), 0
    for _ in range(200):
        shares = np.where(rng.random((500, 1)) < 0.6, owed > 0, rng.random(owed.shape))
        owed = owed + low + shares * (high - low)
        owed -= rows[np.linalg.norm((owed[:, None] - rows) / half, axis=2).argmin(axis=1)]
        most = np.maximum(most, np.abs(owed).max(axis=0))
    assert (most <= ripple).all() and (most > ripple / 2).all()


@pytest.mark.parametrize("policy", ["random", "held"])
def test_gymnasiums_cartpole_never_falls(policy):
    env, rng = SafetyFilter(gym.make("CartPole-v1"), cartpole_problem()), np.random.default_rng(0)
    infos = drive(env, lambda observation: 1 if policy == "held" else rng.integers(2), 500)
    assert len(infos) == 500 and column(infos, "intervened").mean() < (0.3 if policy == "random" else 0.6)


@pytest.mark.parametrize(("name", "space"), [("bang-bang cart", None), ("grid", MultiDiscrete([3, 3]))])
def test_a_mask_says_which_actions_pass(name, space):
    env, refused = SafetyFilter(plant_of(name, space=space)), 0
    env.reset()
    for step in range(90):
        flags = env.action_masks().reshape(-1, 3 if space else 2)
        allowed = list(itertools.product(*map(np.flatnonzero, flags)))
        for action in itertools.product(*map(range, map(len, flags))) if step % 9 == 8 else ():
            changed = copy.deepcopy(env).step(np.array(action) if space else action[0])[-1]["intervened"]
            assert not changed if action in allowed else changed or space
        refused += not flags.all()
        assert not env.step(np.array(allowed[-1]) if space else allowed[-1][0])[-1]["intervened"]
    assert refused > 10


def test_spaces_that_start_elsewhere_and_nested_tables_give_their_own_indices():
    env = plant_of("bang-bang cart", space=Discrete(2, start=5))
    assert SafeMPC(env).predict([0, 0])[0] == 6 and CautiousMPC(env).predict([0, 0])[0] == 6
    nested = CASES["grid"]._replace(choices=np.reshape(CASES["grid"].choices, (3, 3, 2))).problem()
    assert SafeMPC(problem=nested).predict(np.zeros((3, 4)))[0].tolist() == [[2, 0]] * 3


def test_of_two_indices_for_one_action_the_proposed_one_is_sent():
    case = CASES["bang-bang cart"]._replace(choices=[-1, 1, 1])
    (info,) = drive(SafetyFilter(case.plant(case.problem(), 0, 9)), lambda observation: 2, 1)
    assert info["applied_action"] == 2 and not info["intervened"]


@pytest.mark.parametrize("action", [2, -1, 0.5, np.nan])
def test_what_is_no_index_is_replaced_and_reported(action):
    env = SafetyFilter(plant_of("bang-bang cart"))
    (info,) = drive(env, lambda observation: action, 1)
    assert info["invalid_action"] and env.action_space.contains(info["applied_action"])
    with pytest.raises(ValueError, match="none of the 2"):
        SafeMPC(problem=env.problem).observe([0, 0], action, [0, 0])


def test_an_agent_fits_logged_indices_and_resumes_from_its_file(tmp_path):
    env, agent = plant_of("pendulum"), SafeMPC(problem=problem_of("pendulum"))
    indices = np.tile([0, 2, 2, 0], 5)
    states = [env.reset()[0], *(env.step(index)[0] for index in indices)]
    assert agent.fit(states[:-1], indices, states[1:]).parameter_ranges["mass"][0] > 1.1
    state = act(agent, env, 30)[-1]
    agent.save(tmp_path / "agent")
    loaded = SafeMPC.load(tmp_path / "agent", env)
    for _ in range(20):
        action = agent.predict(state)[0]
        assert loaded.predict(state)[0] == action
        state = env.step(action)[0]
    with pytest.raises(FileFormatError, match="discrete_actions"):
        SafeMPC.load(tmp_path / "agent", problem=CASES["pendulum"]._replace(choices=[-7, 1, 7]).problem())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "give action_limits, or discrete_actions"),
        ({"discrete_actions": [1]}, "the same in all"),
        ({"discrete_actions": [0, np.nan]}, "finite action vector"),
        ({"discrete_actions": [[0, 1], [0, 1, 2]]}, "one action vector for each index"),
        ({"discrete_actions": np.eye(3)}, "one-hot"),
        ({"discrete_actions": range(257)}, "the limit is 256"),
        ({"discrete_actions": [-2, 2], "action_limits": ([-1], [1])}, "within action_limits"),
    ],
)
def test_a_bad_table_is_refused(keywords, message):
    with pytest.raises(ProblemError, match=message):
        Problem.from_ode(cart, 0.1, {"mass": 1}, state_limits=([-1, -1], [1, 1]), **keywords)


def test_a_space_that_does_not_fit_the_table_is_refused():
    with pytest.raises(ProblemError, match="has 3 actions"):
        SafetyFilter(plant_of("bang-bang cart", space=Discrete(3)))
    with pytest.raises(ProblemError, match="has discrete_actions, but"):
        SafetyFilter(toy(), problem_of("bang-bang cart"))
    with pytest.raises(TypeError, match="discrete_actions"):
        SafetyFilter(toy()).action_masks()


@pytest.mark.parametrize("vector", [False, True])
def test_maskable_ppo_is_never_corrected_and_dqn_never_falls(vector):
    from sb3_contrib import MaskablePPO
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_vec_env

    from safe_rl_gym.vec_env import VecSafetyFilter

    def make():
        if vector:
            return VecSafetyFilter(make_vec_env("CartPole-v1", 2), cartpole_problem())
        return SafetyFilter(gym.make("CartPole-v1"), cartpole_problem())

    def steps_of(model):
        seen = []
        model.learn(
            256,
            callback=lambda names, _: seen.extend(zip(names["infos"], names["dones"], strict=True)) or True,
        )
        assert not any(done for _, done in seen)
        return column([info for info, _ in seen], "intervened")

    assert not steps_of(MaskablePPO("MlpPolicy", make(), n_steps=128, n_epochs=1, seed=0)).any()
    assert steps_of(DQN("MlpPolicy", make(), seed=0)).any()


def test_a_disturbed_switch_is_bounded_off_its_choices():
    def step(x, u, p):
        return [0.98 * x[0] + 0.05 * (u[0] ** 3 - 0.5)]

    problem = Problem.from_step(
        step, state_limits=([-1], [1]), discrete_actions=[0, 1], disturbance=0.1, goal=[0.5]
    )
    agent = SafeMPC(problem=problem)
    assert agent.predict([0.0])[0] == 1
    assert step([0], [1.1], {})[0] <= agent.last_decision.next_state_bounds[1]
