"""Safe sets are judged by this file's own simulations, from vertices that SciPy finds."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.spatial import HalfspaceIntersection

from safe_rl_gym import Problem
from safe_rl_gym.envs import ENV_IDS
from tests.plant.samples import inner_points, problem_named


def rows_of(backup):
    return np.hstack([backup.state_rows, backup.setpoint_rows])


def some_vertices(problem, backup, count, rng):
    """Rows [state, set-point], furthest along each state and along random directions."""
    rows, n = rows_of(backup), problem.n_states
    directions = np.vstack([np.eye(n, rows.shape[1]), -np.eye(n, rows.shape[1])])
    directions = np.vstack([directions, rng.normal(size=(count, rows.shape[1]))])
    directions[:, :n] /= problem.plant.scale[:n]
    return np.array([linprog(each, rows, backup.bounds, bounds=(None, None)).x for each in directions])


def all_vertices(backup):
    rows = rows_of(backup)
    with_radius = np.column_stack([rows, np.linalg.norm(rows, axis=1)])
    centre = linprog(-np.eye(rows.shape[1] + 1)[-1], with_radius, backup.bounds, bounds=(None, None)).x[:-1]
    return HalfspaceIntersection(np.column_stack([rows, -backup.bounds]), centre).intersections


def least_excess(backup, state):
    """How far the state is outside the safe set under the best set-point of all."""
    rows = np.column_stack([backup.setpoint_rows, -np.ones(len(backup.bounds))])
    room = backup.bounds - backup.state_rows @ state
    return linprog(np.eye(rows.shape[1])[-1], rows, room, bounds=(None, None)).fun


@pytest.mark.parametrize("name", ENV_IDS)
def test_the_backup_keeps_every_corner_plant_within_its_limits_from_the_vertices(name):
    env, problem, rng = gym.make(name).unwrapped, problem_named(name), np.random.default_rng(0)
    declared, n = problem.declared, problem.n_states
    noise = np.r_[declared.sensor_noise, declared.disturbance]
    ranges = zip(np.r_[declared.parameter_low, -noise], np.r_[declared.parameter_high, noise], strict=True)
    corners = np.unique(list(itertools.product(*ranges)), axis=0)  # each plant, with the noise held every way
    for backup in problem.backups:
        vertices = some_vertices(problem, backup, 50, rng)
        starts = np.repeat(vertices, len(corners), axis=0)
        plants, misread, pushed = np.hsplit(
            np.tile(corners, (len(vertices), 1)), [-len(noise), n - len(noise)]
        )
        env.parameters |= dict(zip(declared.parameter_names, plants.T, strict=True))
        x, setpoints = starts[:, :n], backup.anchor + starts[:, n:] @ backup.directions.T
        for step in range(100):
            outside = ~((declared.state_low <= x) & (x <= declared.state_high)).all(axis=1)
            assert not outside.sum(), (
                f"at step {step}, from {starts[outside][0]} on plant {plants[outside][0]}"
            )
            wanted = setpoints[:, n:] + (x + misread - setpoints[:, :n]) @ backup.gain.T
            u = np.clip(wanted, declared.action_low, declared.action_high)
            x = np.array(env.true_step(x.T, (u + pushed).T, np, substeps=2)).T
        np.testing.assert_array_equal(u, wanted, "a run ended saturated")


@pytest.mark.parametrize("name", ENV_IDS)
def test_the_start_and_the_goal_are_in_a_safe_set(name):
    problem = problem_named(name)
    for state in np.array(gym.make(name).unwrapped.mean_start), problem.plant.anchor[: problem.n_states]:
        assert min(least_excess(backup, state) for backup in problem.backups) < 0


@pytest.mark.parametrize("push", [0.7, 1.0, 1.3])
def test_a_linear_plant_is_safe_from_every_point_under_every_sequence_of_model_errors(push):
    """Each limit is linear in the start and in the errors, so its worst case is at a vertex and is a sum."""
    a, b, error = np.array([[1, 0.1], [0.05, 1]]), np.array([[0.005], [0.1]]), np.array([2e-4, 2e-3])
    problem = Problem.from_step(
        lambda x, u, p: [
            x[0] + 0.1 * x[1] + 0.005 * p["push"] * u[0],
            0.05 * x[0] + x[1] + 0.1 * p["push"] * u[0],
        ],
        parameters={"push": (0.7, 1.3)},
        state_limits=([-1, -0.8], [1, 0.8]),
        action_limits=([-1], [1]),
        constraints=([[1, 1]], [1.1]),
        goal=[0.5, None],
        model_error=error,
    )
    for backup in problem.backups:
        vertices, closed = all_vertices(backup), a + push * b @ backup.gain
        x, setpoints = vertices[:, :2], backup.anchor + vertices[:, 2:] @ backup.directions.T
        offset = setpoints[:, 2:] - setpoints[:, :2] @ backup.gain.T
        limits = np.vstack([np.eye(3), -np.eye(3), [1, 1, 0]]) / np.c_[[1, 0.8, 1, 1, 0.8, 1, 1.1]]
        response, spread, usage = limits @ np.vstack([np.eye(2), backup.gain]), 0, []
        for _ in range(400):
            u = offset + x @ backup.gain.T
            usage.append((np.hstack([x, u]) @ limits.T).max(axis=0) + spread)
            x, spread, response = (
                x @ a.T + push * u @ b.T,
                spread + np.abs(response) @ error,
                response @ closed,
            )
        assert 0.9 < np.max(usage) <= 1


def test_the_solver_free_membership_test_agrees_with_a_linear_programme():
    problem = problem_named("noisy pendulum")
    backup, noise = problem.backups[0], problem.declared.sensor_noise
    states = inner_points(problem, 80, np.random.default_rng(0), share=1.1)[:, :2]
    corners, found = noise * list(itertools.product([-1, 1], repeat=2)), []
    for state in states:
        setpoint, excess = backup.best_setpoint(state, noise)
        worst = (
            (state + corners) @ backup.state_rows.T + backup.setpoint_rows @ setpoint - backup.bounds
        ).max()
        assert excess == pytest.approx(worst)
        assert excess <= 0 or least_excess(backup, state) > -0.15
        found.append(excess <= 0)
    assert any(found) and not all(found)


def test_a_shrunk_set_holds_the_states_that_much_nearer_to_their_set_point():
    problem = problem_named("pendulum")
    backup = problem.backups[0]
    states, setpoints = np.hsplit(all_vertices(backup.shrunk(2.0)), [2])
    rest = (backup.anchor + setpoints @ backup.directions.T)[:, :2]
    doubled = setpoints * [1, 2]  # the effort shrinks with the distance
    excess = np.hstack([rest + 2 * (states - rest), doubled]) @ rows_of(backup).T - backup.bounds
    np.testing.assert_allclose(excess.max(axis=1), 0, atol=1e-7)
    assert (np.hstack([states, setpoints]) @ rows_of(backup).T <= backup.bounds + 1e-7).all()
