import itertools

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from safe_rl_gym import ProblemError
from safe_rl_gym.plant.declaring import declare
from safe_rl_gym.plant.plant import Plant
from tests.plant.samples import DT, TRUE, differences, inner_points, problem_named, swing, true_step


def plant_of(function, continuous=True):
    declared = declare(function, continuous, 0.1, {"rate": (1, 2)}, ([-1, -1], [1, 1]), ([-1], [1]), {})
    return Plant(declared, declared.check_goal([0, None]), np.random.default_rng(0))


def jacobian_of(plant, z, coefficients):
    return plant.step.slopes(z, coefficients, z - 1e-5, z + 1e-5)


def integrated(z, parameters):
    return solve_ivp(lambda _, x: swing(x, z[2:], parameters), (0, DT), z[:2], rtol=1e-11, atol=1e-12).y[
        :, -1
    ]


def test_every_way_to_step_agrees_with_solve_ivp():
    problem = problem_named("pendulum")
    step, points = problem.plant.step, inner_points(problem, 20, np.random.default_rng(0), share=1)
    values = np.array([TRUE[name] for name in problem.declared.parameter_names])
    expected, plants = np.array([integrated(z, TRUE) for z in points]), np.tile(values, (20, 1))
    np.testing.assert_allclose(step.step_many(points, values), expected, atol=5e-4)
    np.testing.assert_allclose(step.step_many(points, plants), expected, atol=5e-4)
    np.testing.assert_allclose(step.step_many(points, plants, 3), expected, atol=1e-5)
    np.testing.assert_allclose(true_step(points), expected, atol=2e-5)


def test_each_plants_jacobian_is_that_of_its_flow():
    problem, z = problem_named("pendulum"), np.array([0.5, -1.0, 0.3])
    plant = problem.plant
    for values in [plant.nominal, *plant.corners]:
        following, jacobian = plant.step.step_many(z, values), jacobian_of(plant, z, values)
        named = dict(zip(problem.declared.parameter_names, values, strict=True))
        np.testing.assert_allclose(following, integrated(z, named), atol=1e-4)
        expected = differences(lambda z, named=named: integrated(z, named), z, 1e-4)
        np.testing.assert_allclose(jacobian, expected, atol=1e-4)


def test_the_plausible_plants_are_the_middle_the_corners_and_draws_between_them():
    plant = problem_named("pendulum").plant
    assert plant.nominal.tolist() == [9.5, 17]
    assert set(map(tuple, plant.corners)) == set(itertools.product((8, 11), (14, 20)))
    drawn = plant.declared.draw_parameters(200, np.random.default_rng(0))
    assert [drawn.min(axis=0).tolist(), drawn.max(axis=0).tolist()] == [[8, 14], [11, 20]]


def test_a_fast_mode_is_integrated_as_its_matrix_exponential():
    plant = plant_of(lambda x, u, p: [x[1], 100 * p["rate"] * (u[0] - x[1])])
    exact = expm(0.1 * np.array([[0, 1, 0], [0, -200, 200], [0, 0, 0]]))[:2]
    np.testing.assert_allclose(jacobian_of(plant, np.zeros(3), np.array([2.0])), exact, atol=1e-6)


def test_a_mode_too_fast_to_integrate_is_refused():
    with pytest.raises(ProblemError, match="too stiff"):
        plant_of(lambda x, u, p: [x[1], 1e6 * p["rate"] * (u[0] - x[1])])


def test_a_discrete_model_is_taken_as_written():
    plant = plant_of(lambda x, u, p: [x[0] + x[1] ** 2, p["rate"] * u[0]], continuous=False)
    np.testing.assert_allclose(
        plant.step.step_many(np.array([0.1, 0.5, -0.4]), np.array([1.5])), [0.35, -0.6]
    )
