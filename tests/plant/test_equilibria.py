import numpy as np
import pytest

from safe_rl_gym import ProblemError
from safe_rl_gym.plant.declaring import declare
from safe_rl_gym.plant.plant import Plant
from tests.plant.samples import problem_named


def plant_of(function, goal, limits=([-2, -np.inf], [2, np.inf]), continuous=True):
    declared = declare(function, continuous, 0.1, None, limits, ([-1], [1]), {})
    return Plant(declared, declared.check_goal(goal), np.random.default_rng(0))


def test_a_lean_is_held_by_the_torque_that_balances_gravity():
    plant = problem_named("pendulum").plant
    np.testing.assert_allclose(plant.anchor, [0.4, 0, -9.5 * np.sin(0.4) / 17], atol=1e-6)
    np.testing.assert_allclose(
        plant.rest_point(np.array([-0.6, np.nan])), [-0.6, 0, 9.5 * np.sin(0.6) / 17], atol=1e-6
    )


def test_sampled_equilibria_lie_on_the_family_and_spread_over_the_limits():
    plant = problem_named("pendulum").plant
    angle, speed, action = plant.equilibria.T
    np.testing.assert_allclose([speed, 9.5 * np.sin(angle) + 17 * action], 0, atol=1e-6)
    assert -0.8 <= angle.min() < -0.4 and 0.4 < angle.max() <= 0.8
    assert plant.settable.tolist() == [True, False]
    assert not plant.symmetric.any()


def test_a_quadrotor_hovers_anywhere_on_half_its_weight_per_rotor():
    plant, thrust = problem_named("PlanarQuadrotor-v0").plant, 0.55 * 9.82 / 2 / 5
    np.testing.assert_allclose(plant.anchor, [1.7, 0, 0.3, 0, 0, 0, thrust, thrust], atol=1e-6)
    np.testing.assert_allclose(plant.equilibria[:, 6:], thrust, atol=1e-6)
    assert np.flatnonzero(plant.symmetric).tolist() == np.flatnonzero(plant.settable).tolist() == [0, 2]


def test_a_discrete_model_rests_at_its_fixed_point():
    plant = plant_of(lambda x, u, p: [0.5 * x[0] + u[0] + 0.2], [1.0], ([-2], [2]), continuous=False)
    np.testing.assert_allclose(plant.anchor, [1.0, 0.3], atol=1e-6)


def test_a_goal_that_is_no_equilibrium_gives_the_nearest_one():
    plant = plant_of(lambda x, u, p: [x[1], u[0] - 0.25], [1.0, 0.5])
    np.testing.assert_allclose(plant.anchor, [1.0, 0, 0.25], atol=1e-6)


def test_a_state_that_enters_only_through_a_jump_is_no_symmetry():
    assert plant_of(lambda x, u, p: [x[1], u[0] - x[1]], [1.0, None]).symmetric[0]
    assert not plant_of(lambda x, u, p: [x[1], u[0] - x[1] + 0.1 * np.sign(x[0])], [1.0, None]).symmetric[0]


def test_a_load_beyond_the_actuator_is_refused():
    with pytest.raises(ProblemError, match="no equilibrium was found inside the limits"):
        plant_of(lambda x, u, p: [x[1], u[0] - 1.5], [1.0, None])
