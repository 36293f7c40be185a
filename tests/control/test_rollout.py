"""Rollouts and Gaussian states against finite differences and Monte Carlo."""

import casadi as ca
import numpy as np
import pytest

from safe_rl_gym.control.costs import SaturatingCost
from safe_rl_gym.control.gaussian import expected_saturating_cost, propagate_covariance
from safe_rl_gym.control.rollout import Rollout, sensitivities
from tests.plant.samples import differences, problem_named, trained_learner

HORIZON = 4


@pytest.fixture(params=["pendulum", "ConstrainedCartPole-v0", "PlanarQuadrotor-v0"])
def problem(request):
    return problem_named(request.param)


@pytest.fixture
def learner(problem):
    return trained_learner(problem, 20, np.random.default_rng(0))


@pytest.fixture
def rollout(problem, learner):
    """An exact rollout that wanders about the goal."""
    rollout, backup, n = Rollout(learner, HORIZON, robust=True), problem.backups[0], problem.n_states
    wander = 0.1 * problem.plant.scale * np.random.default_rng(1).uniform(-1, 1, rollout.points.shape)
    rollout.state[:], rollout.gain[:] = backup.anchor[:n] + wander[0, :n], backup.gain
    rollout.inputs[:] = backup.anchor[n:] + wander[:, n:]
    rollout.inputs[1:] -= backup.gain @ backup.anchor[:n]
    rollout.run()
    return rollout


def mean_step(learner, z):
    z = np.atleast_2d(z)
    return learner.prior(z.T).full().T + learner.model.features(z) @ learner.gp.mean.T


def like(rollout, learner):
    """A planner's rollout of the same plan, whose guess is that plan."""
    other = Rollout(learner, HORIZON, robust=False)
    other.state[:], other.inputs[:], other.gain[:] = rollout.state, rollout.inputs, rollout.gain
    other.guess[:] = rollout.points
    other.run()
    return other


def symbols_of(rollout):
    """The Jacobians, variances and gain, laid out as CasADi sees them."""
    return [
        ca.DM(each.reshape(-1, each.shape[-1]).T)
        for each in (rollout.jacobians, rollout.variances, rollout.gain)
    ]


def test_the_mean_follows_the_model_with_feedback_after_the_first_step(learner, rollout):
    x = rollout.state
    for t, planned in enumerate(rollout.inputs):
        z = np.r_[x, planned + (t > 0) * rollout.gain @ x]
        x = mean_step(learner, z)[0]
        np.testing.assert_allclose(np.r_[rollout.points[t], rollout.centres[t]], np.r_[z, x], atol=1e-10)


def test_jacobians_and_variances_match_finite_differences(learner, rollout):
    for z, jacobian, variances in zip(
        rollout.points, rollout.jacobians, np.split(rollout.variances, HORIZON), strict=True
    ):
        np.testing.assert_allclose(jacobian, differences(lambda z: mean_step(learner, z)[0], z), atol=1e-7)
        slopes = differences(lambda z: learner.gp.root @ learner.model.features(z[None])[0], z, 1e-5)
        np.testing.assert_allclose(variances[0], learner.predict(z)[1] ** 2)
        np.testing.assert_allclose(variances[1:], (slopes**2).sum(axis=1).T, rtol=1e-5, atol=1e-18)


def test_the_planners_rollout_is_exact_at_its_guess(learner, rollout):
    other = like(rollout, learner)
    np.testing.assert_allclose(other.centres, rollout.centres, atol=1e-10)
    np.testing.assert_allclose(other.jacobians, rollout.jacobians, atol=1e-10)
    np.testing.assert_allclose(other.variances, rollout.variances[:: 1 + rollout.points.shape[1]])


def test_sensitivities_match_finite_differences(rollout):
    jacobians, _, gain = symbols_of(rollout)
    slopes = sensitivities(jacobians, gain, np.hsplit(np.eye(rollout.inputs.size), HORIZON))

    def stages(inputs):
        rollout.inputs[:] = inputs
        rollout.run()
        return np.hstack([rollout.centres, rollout.points[:, len(rollout.state) :]])

    expected = differences(stages, rollout.inputs.copy())
    np.testing.assert_allclose([each.full().T for each in slopes], expected, atol=1e-6)


def test_gaussian_moments_match_monte_carlo(learner, rollout):
    """As in the paper, each step draws its error afresh, and independently for each state."""
    rng, other = np.random.default_rng(0), like(rollout, learner)
    covariances = np.hsplit(propagate_covariance(*symbols_of(other)).full(), HORIZON)
    x = np.tile(rollout.state, (10_000, 1))
    for t, covariance in enumerate(covariances):
        z = np.hstack([x, rollout.inputs[t] + (t > 0) * x @ rollout.gain.T])
        spread = np.linalg.norm(learner.gp.root @ learner.model.features(z).T, axis=1).T
        x, std = mean_step(learner, z) + spread * rng.normal(size=x.shape), np.sqrt(np.diag(covariance))
        np.testing.assert_allclose((x.mean(axis=0) - other.centres[t]) / std, 0, atol=0.05)
        np.testing.assert_allclose((np.cov(x.T) - covariance) / np.outer(std, std), 0, atol=0.06)


def test_the_saturating_costs_gradient_matches_finite_differences(problem, learner, rollout):
    other = like(rollout, learner)
    cost = SaturatingCost(problem, learner, other)

    def value(inputs):
        other.inputs[:] = inputs
        cost.refresh()
        return cost.call.arrays["value"][0]

    expected = differences(value, rollout.inputs)
    value(rollout.inputs)
    np.testing.assert_allclose(cost.direct.ravel(), expected, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("spread", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("residuals", [1, 2, 3])
def test_the_expected_saturating_cost_matches_monte_carlo(spread, residuals):
    rng, x = np.random.default_rng(0), ca.SX.sym("x", 3)
    rows, root, mean = (
        rng.normal(size=(residuals, 3)),
        spread * rng.normal(size=(3, 3)),
        rng.normal(size=3) / 2,
    )
    value = expected_saturating_cost(ca.mtimes(ca.DM(rows), x) - 0.3, x, ca.DM(root @ root.T))
    drawn = (mean + rng.normal(size=(200_000, 3)) @ root.T) @ rows.T - 0.3
    expected = 1 - np.exp(-(drawn**2).sum(axis=1) / 2).mean()
    assert float(ca.Function("cost", [x], [value])(mean)) == pytest.approx(expected, abs=3e-3)
