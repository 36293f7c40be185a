"""Both geometries against sampling, and the tube on derived models."""

import itertools

import casadi as ca
import numpy as np
import pytest

from safe_rl_gym.control import geometry
from safe_rl_gym.control.certificate import Candidate
from safe_rl_gym.control.settings import Settings
from tests.control.soundness import (
    GEOMETRIES,
    ROUNDING,
    at_the_edge,
    broken_promises,
    certificate_for,
    gauges,
)
from tests.plant.samples import problem_named, trained_learner


def grown_twice(kind, rng):
    """The shape of A Z_1 + Z_2 for two random zonotopes in three dimensions, and all that sum's corners."""
    scale = np.array([0.1, 1.0, 10.0])
    first, second = scale[:, None] * rng.normal(size=(2, 3, 3))
    matrix, grown = scale[:, None] * rng.normal(size=(3, 3)) / scale, geometry.GEOMETRIES[kind].grown
    shape = grown(grown(None, None, ca.DM(first), scale), ca.DM(matrix), ca.DM(second), scale)
    signs = np.array(list(itertools.product([-1, 1], repeat=6)))
    return shape, signs[:, :3] @ first.T @ matrix.T + signs[:, 3:] @ second.T


def resting_plan(problem, horizon):
    """The middle one of the sampled equilibria, and a plan that stays there."""
    n, points = problem.n_states, problem.plant.equilibria
    state = points[np.linalg.norm((points - points.mean(axis=0)) / problem.plant.scale, axis=1).argmin(), :n]
    backup = min(problem.backups, key=lambda each: each.best_setpoint(state)[1])
    setpoint = backup.best_setpoint(state)[0]
    inputs = np.tile(backup.offset(setpoint), (horizon, 1))
    inputs[0] += backup.gain @ state
    return state, Candidate(inputs, setpoint, backup)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", GEOMETRIES)
def test_a_grown_set_holds_every_corner_of_the_sum_with_little_to_spare(kind, seed):
    shape, corners = grown_twice(kind, np.random.default_rng(seed))
    least = {"zonotope": 1 - ROUNDING, "ellipsoid": 0.7}[kind]
    assert least <= gauges(kind, shape.full().T, corners).max() <= 1 + ROUNDING


@pytest.mark.parametrize("kind", GEOMETRIES)
def test_an_extent_is_the_furthest_that_a_point_of_the_set_reaches(kind):
    rng = np.random.default_rng(0)
    (shape, points), rows = grown_twice(kind, rng), rng.normal(size=(10, 3))
    if kind == "ellipsoid":
        sphere = rng.normal(size=(50_000, 3))
        points = sphere / np.linalg.norm(sphere, axis=1, keepdims=True) @ np.linalg.cholesky(shape.full()).T
    extents = geometry.GEOMETRIES[kind].extents(ca.DM(rows), shape).full().ravel()
    np.testing.assert_allclose(extents, (points @ rows.T).max(axis=0), rtol=1e-3)


def test_membership_is_stricter_than_the_bounding_box():
    generators = np.array([[1.0, 1.0], [0.1, -0.1]])
    np.testing.assert_allclose(gauges("zonotope", generators, np.array([[1.0, 1.0], [1.0, -1.0]])), [1, 10])


@pytest.mark.parametrize("kind", GEOMETRIES)
@pytest.mark.parametrize(
    ("name", "samples", "horizon"),
    [
        ("pendulum", 0, 2),
        ("pendulum", 100, 6),
        ("noisy pendulum", 0, 2),
        ("noisy pendulum", 100, 3),
        ("ConstrainedCartPole-v0", 200, 3),
        ("NoisyCartPole-v0", 200, 1),
        ("PlanarQuadrotor-v0", 200, 3),
    ],
)
def test_plans_on_the_edge_of_acceptance_keep_every_promise(name, samples, horizon, kind):
    problem, settings, rng = problem_named(name), Settings(geometry=kind), np.random.default_rng(0)
    learner, (state, candidate) = trained_learner(problem, samples, rng), resting_plan(problem, horizon)
    certificate, (on_state, on_action) = (
        certificate_for(learner, settings, horizon, candidate.backup),
        np.split(problem.plant.scale, [problem.n_states]),
    )
    for _ in range(6):
        move = np.r_[on_state, np.tile(on_action, horizon)]
        edge = at_the_edge(certificate, state, candidate, 3 * move * rng.normal(size=len(move)))
        assert broken_promises(learner, settings, *edge, 1000, rng) == set()


@pytest.mark.parametrize("kind", GEOMETRIES)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e200])
def test_a_wild_number_anywhere_is_rejected_and_leaves_no_trace(kind, bad):
    problem = problem_named("pendulum")
    learner, (state, candidate) = (
        trained_learner(problem, 50, np.random.default_rng(0)),
        resting_plan(problem, 2),
    )
    certificate = certificate_for(learner, Settings(geometry=kind), 2, candidate.backup)
    expected = certificate.check(state, candidate).plan
    state = state.copy()
    places = [state, candidate.inputs, candidate.setpoint, learner.gp.mean, learner.gp.root]
    for array, index in itertools.product(places, [0, -1]):
        kept, array.flat[index] = array.flat[index], bad
        with np.errstate(all="ignore"):
            assert certificate.check(state, candidate).plan is None
        array.flat[index] = kept
    np.testing.assert_equal(tuple(certificate.check(state, candidate).plan), tuple(expected))
