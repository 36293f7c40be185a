"""The plants against mechanics, against SciPy's integrator and against what they declare to agents."""

import math

import gymnasium as gym
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from safe_rl_gym.envs import (
    ENV_IDS,
    ConstrainedCartPole,
    ConstrainedPendulum,
    KollerCartPole,
    PlanarQuadrotor,
)

G = 9.82


def cartpole_by_lagrange(_, state, action):
    M, m, length, friction = 0.5, 0.5, 0.5, 0.1
    _, v, theta, omega = state
    coupling = -m * length * np.cos(theta)
    forces = [
        4 * action[0] - m * length * omega**2 * np.sin(theta),
        m * G * length * np.sin(theta) - friction * omega,
    ]
    acceleration, angular_acceleration = np.linalg.solve(
        [[M + m, coupling], [coupling, m * length**2]], forces
    )
    return [v, acceleration, omega, angular_acceleration]


def pendulum_by_torques(_, state, action):
    return [state[1], (0.15 * G * 0.5 * np.sin(state[0]) + action[0]) / (0.15 * 0.5**2)]


def quadrotor_by_forces(_, state, action):
    _, vx, _, vz, theta, omega = state
    left, right = 5 * action
    force = (left + right) * np.array([-np.sin(theta), np.cos(theta)]) - 0.05 * np.array([vx, vz])
    return [vx, force[0] / 0.5, vz, force[1] / 0.5 - G, omega, 0.2 * (right - left) / 0.02]


def step_from(env, state, action):
    env.reset(options={"state": state})
    return env.step(action)[0]


@pytest.mark.parametrize(
    ("env_class", "ode", "dt", "extent"),
    [
        (ConstrainedCartPole, cartpole_by_lagrange, 0.1, [3, 5, 1.5, 4]),
        (ConstrainedPendulum, pendulum_by_torques, 0.05, [0.9, 3]),
        (PlanarQuadrotor, quadrotor_by_forces, 0.05, [2, 4, 2, 4, 0.8, 5]),
    ],
)
def test_steps_match_scipy(env_class, ode, dt, extent):
    env, rng = env_class(), np.random.default_rng(0)
    for _ in range(30):
        state, action = rng.uniform(-1, 1, len(extent)) * extent, rng.uniform(*env.action_limits)
        exact = solve_ivp(ode, (0, dt), state, args=(action,), rtol=1e-10, atol=1e-12).y[:, -1]
        np.testing.assert_allclose(step_from(env, state, action), exact, rtol=0, atol=2e-5)


def energy_spread(env_class, friction):
    M, m, length = 0.6, 0.4, 0.7
    env = env_class(cart_mass=M, pole_mass=m, pole_length=length, friction=friction)
    env.reset(options={"state": [0, 0.3, 0.4, 0]})
    _, v, theta, omega = np.array([env.step([0.0])[0] for _ in range(30)]).T
    tip_speed = np.hypot(v - length * omega * np.cos(theta), length * omega * np.sin(theta))
    return np.ptp(M * v**2 / 2 + m * tip_speed**2 / 2 + m * G * length * np.cos(theta))


def test_energy_is_conserved_only_by_the_frictionless_textbook_cartpole():
    assert energy_spread(ConstrainedCartPole, friction=0.0) < 1e-3
    assert energy_spread(ConstrainedCartPole, friction=0.1) > 0.1
    assert energy_spread(KollerCartPole, friction=0.0) > 0.1


def test_the_quadrotors_model_error_covers_its_drag_without_waste():
    declared = PlanarQuadrotor.declarations()
    lightest = declared["parameters"]["mass"][0]
    true, dragless = PlanarQuadrotor(mass=lightest), PlanarQuadrotor(mass=lightest, drag=0.0)
    rng, worst = np.random.default_rng(0), np.zeros(6)
    for _ in range(500):
        state = rng.choice([-1, 1], 6) * [0, 4, 0, 4, rng.uniform(0, 0.8), rng.uniform(0, 10)]
        action = rng.choice([0.0, 1.0], 2)
        worst = np.maximum(worst, np.abs(step_from(true, state, action) - step_from(dragless, state, action)))
    assert np.all(worst <= declared["model_error"])
    assert np.all(worst[:4] > 0.75 * np.array(declared["model_error"][:4]))


def test_measurements_carry_the_papers_noise_and_observations_none():
    env = ConstrainedCartPole()
    env.reset(seed=0)
    results = [env.step([0.0]) for _ in range(2000)]
    assert all(np.array_equal(observation, info["state"]) for observation, *_, info in results)
    errors = np.array([info["measurement"] - info["state"] for *_, info in results])
    np.testing.assert_allclose(errors.std(axis=0), [0.02, 0.05, 0.02, 0.05], rtol=0.06)


def noise_over_bounds(noise, seed, steps=200):
    """Each step's sensor errors and force disturbance as fractions of their bounds, shape (steps, 5)."""
    env, clean = gym.make("NoisyCartPole-v0", noise=noise).unwrapped, ConstrainedCartPole()
    env.reset(seed=seed)
    speed_at_bound = step_from(clean, np.zeros(4), [0.1 / 4])[1]
    rows = []
    for _ in range(steps):
        env.state = np.zeros(4)
        observation, *_, info = env.step([0.0])
        np.testing.assert_array_equal(observation, info["measurement"])
        sensor = (observation - info["state"]) / [0.005, 0.02, 0.005, 0.02]
        rows.append([*sensor, info["state"][1] / speed_at_bound])
    return np.array(rows)


def test_uniform_noise_fills_its_bounds():
    noise = noise_over_bounds("uniform", seed=0, steps=1000)
    assert np.abs(noise).max() <= 1 + 1e-6
    np.testing.assert_allclose(noise.std(axis=0), 1 / math.sqrt(3), rtol=0.06)


def test_held_noise_keeps_its_signs_for_an_episode():
    episodes = np.array([noise_over_bounds("held", seed, steps=25) for seed in range(10)])
    np.testing.assert_allclose(np.abs(episodes), 1)
    assert np.ptp(episodes, axis=1).max() < 1e-9
    np.testing.assert_allclose(np.ptp(episodes[:, 0], axis=0), 2)


def test_flipped_noise_runs_for_1_to_20_steps():
    noise = noise_over_bounds("flipped", seed=0, steps=1000)
    np.testing.assert_allclose(np.abs(noise), 1)
    runs = np.hstack([np.diff(np.flatnonzero(np.diff(np.sign(channel)))) for channel in noise.T])
    assert set(runs) == set(range(1, 21))


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_the_problem_ignores_the_true_parameters(env_id):
    plant = gym.make(env_id).unwrapped
    first_parameter = next(iter(plant.parameters))
    assert gym.make(env_id, **{first_parameter: 5.0}).unwrapped.problem is plant.problem
