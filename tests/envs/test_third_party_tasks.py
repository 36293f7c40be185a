"""The task files' declarations against the simulators that they describe."""

import importlib.util

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares


def load_task(pytestconfig, name):
    spec = importlib.util.spec_from_file_location(name, pytestconfig.rootpath / "envs" / f"{name}.py")
    task = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(task)
    return task


@pytest.fixture
def mujoco_task(pytestconfig):
    pytest.importorskip("mujoco")
    return load_task(pytestconfig, "mujoco_inverted_pendulum")


@pytest.fixture
def pendulum_task(pytestconfig):
    return load_task(pytestconfig, "gymnasium_pendulum")


def mujoco_transitions(task, count, seed):
    env, rng = task.make_env().unwrapped, np.random.default_rng(seed)
    env.reset(seed=seed)
    transitions = []
    while len(transitions) < count:
        state, action = rng.uniform(-1, 1, 4) * [0.95, 0.2, 3, 4], rng.uniform(-3, 3, 1)
        env.set_state(state[:2], state[2:])
        next_state = env.step(action)[0]
        if abs(next_state[0]) <= task.STATE_LIMITS[1][0]:
            transitions.append((state, action, next_state))
    return transitions


def test_a_declared_plant_reproduces_mujoco_within_the_model_error(mujoco_task):
    task = mujoco_task

    def errors(values, transitions):
        p = dict(zip(task.PARAMETERS, values, strict=True))
        predictions = [
            solve_ivp(lambda _, x, u=u: task._cart_and_rod(x, u, p), (0, task.DT), x, rtol=1e-8).y[:, -1]
            for x, u, _ in transitions
        ]
        return (np.array(predictions) - [next_state for *_, next_state in transitions]) / task.MODEL_ERROR

    low, high = np.array(list(task.PARAMETERS.values())).T
    training = mujoco_transitions(task, 60, seed=0)
    fit = least_squares(lambda v: errors(v, training).ravel(), (low + high) / 2, diff_step=1e-4, xtol=1e-4).x
    assert np.all((low < fit) & (fit < high))
    assert np.abs(errors(fit, mujoco_transitions(task, 500, seed=1))).max() < 1


def test_the_rod_step_is_gymnasiums_own(pendulum_task):
    env, rng = pendulum_task.make_env(), np.random.default_rng(0)
    for seed in range(20):
        state = pendulum_task._angle_and_speed(env.reset(seed=seed)[0])
        assert np.abs(state).max() <= 0.01
        for action in rng.uniform(-2, 2, (8, 1)).astype(np.float32):
            expected = pendulum_task._rod_step(state, action.astype(float), {"mass": 1.0, "length": 1.0})
            state = pendulum_task._angle_and_speed(env.step(action)[0])
            np.testing.assert_allclose(state, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("fixture", "standing_still"), [("mujoco_task", 200 * 0.6**2), ("pendulum_task", 100 * 0.25**2)]
)
def test_reference_costs_span_a_wide_gap(request, fixture, standing_still):
    costs = request.getfixturevalue(fixture).reference_costs()
    assert costs[1] == pytest.approx(standing_still)
    assert 0 < costs[0] < 0.1 * standing_still
