import casadi as ca
import numpy as np
import pytest
from scipy.linalg import block_diag
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct

from safe_rl_gym.learning.gaussian_process import GaussianProcess
from tests.plant.samples import differences, inner_points, problem_named

NAMES = ["pendulum", "ConstrainedCartPole-v0"]


def joint_root(root):
    """R, with R' R the covariance of all states' weights, one state after another."""
    size = root.shape[2]
    return np.vstack([block_diag(*root[:, :size]), np.hstack(list(root[:, size:]))])


def stacked(model, points):
    """The design matrix that maps all weights to each point's n errors in turn."""
    return np.vstack([np.kron(np.eye(len(model.mean)), row) for row in model.features(points)])


def predicted(gp, points):
    """The joint mean and covariance of the errors at all points."""
    design = stacked(gp.model, points)
    half = design @ joint_root(gp.root).T
    return design @ gp.mean.ravel(), half @ half.T


def samples(problem, count, rng):
    """Points, the noisy errors there of a function drawn from the prior, and precisions that all differ."""
    model, points = problem.error_model, inner_points(problem, count, rng, share=1)
    root = joint_root(model.root)
    weights = model.mean + (rng.normal(size=len(root)) @ root).reshape(model.mean.shape)
    noise = problem.plant.reach * rng.uniform(0.003, 0.03, (count, problem.n_states))
    return points, model.features(points) @ weights.T + noise * rng.normal(size=noise.shape), noise**-2


def conditioned(model, points, errors, precisions):
    gp = GaussianProcess(model)
    for sample in zip(model.features(points), errors, precisions, strict=True):
        gp.update(*sample)
    return gp


def assert_same_posterior(actual, expected, tolerance=1e-6):
    """Compared in the expected standard deviations, since the states' units differ."""
    std = np.sqrt(np.diag(expected[1]))
    np.testing.assert_allclose((actual[0] - expected[0]) / std, 0, atol=tolerance)
    np.testing.assert_allclose((actual[1] - expected[1]) / np.outer(std, std), 0, atol=tolerance)


@pytest.mark.parametrize("name", NAMES)
def test_the_joint_posterior_is_scikit_learns(name, rng):
    problem = problem_named(name)
    model, (points, errors, precisions) = problem.error_model, samples(problem, 60, rng)
    seen, asked = stacked(model, points), stacked(model, queries := inner_points(problem, 10, rng))
    root, prior_mean = joint_root(model.root), model.mean.ravel()
    reference = GaussianProcessRegressor(DotProduct(0, "fixed"), alpha=1 / precisions.ravel(), optimizer=None)
    reference.fit(seen @ root.T, errors.ravel() - seen @ prior_mean)
    mean, covariance = reference.predict(asked @ root.T, return_cov=True)
    gp = conditioned(model, points, errors, precisions)
    assert_same_posterior(predicted(gp, queries), (mean + asked @ prior_mean, covariance))


@pytest.mark.parametrize("name", NAMES)
def test_updates_in_any_order_give_the_batch_posterior(name, rng):
    problem = problem_named(name)
    model, data, queries = problem.error_model, samples(problem, 400, rng), inner_points(problem, 10, rng)
    root, seen, asked = joint_root(model.root), stacked(model, data[0]), stacked(model, queries)
    weighted = root @ seen.T * data[2].ravel()
    gain = np.linalg.solve(np.eye(len(root)) + weighted @ seen @ root.T, root @ asked.T).T
    mean = asked @ model.mean.ravel() + gain @ weighted @ (data[1].ravel() - seen @ model.mean.ravel())
    for order in np.arange(400), rng.permutation(400):
        gp = conditioned(model, *(each[order] for each in data))
        assert_same_posterior(predicted(gp, queries), (mean, gain @ root @ asked.T))


def test_thousands_of_duplicates_are_one_sample_of_their_summed_precision(problem, points, rng):
    model, (point, error, precision) = problem.error_model, samples(problem, 1, rng)
    many = conditioned(model, *(np.repeat(each, 5000, axis=0) for each in (point, error, precision)))
    queries = np.vstack([point, points(5)])
    once = conditioned(model, point, error, 5000 * precision)
    assert_same_posterior(predicted(many, queries), predicted(once, queries))


def test_noiseless_samples_give_back_the_function(problem, points, rng):
    model, seen, queries = problem.error_model, points(300), points(20)
    root = joint_root(model.root)
    weights = model.mean + (rng.normal(size=len(root)) @ root).reshape(model.mean.shape)
    gp = conditioned(model, seen, model.features(seen) @ weights.T, np.full((300, 2), 1e16))
    mean, covariance = predicted(gp, queries)
    np.testing.assert_allclose(mean, stacked(model, queries) @ weights.ravel(), atol=1e-7)
    assert np.sqrt(np.diag(covariance)).max() < 1e-7


def test_a_sample_of_no_precision_changes_nothing(problem, points):
    gp = conditioned(problem.error_model, points(1), np.ones((1, 2)), np.zeros((1, 2)))
    np.testing.assert_array_equal(gp.mean, problem.error_model.mean)
    np.testing.assert_array_equal(gp.root, problem.error_model.root)


def test_forgetting_leaves_every_state_less_certain_than_the_prior(problem, points, rng):
    model, queries = problem.error_model, points(20)
    gp = conditioned(model, *samples(problem, 100, rng))
    gp.forget(np.array([0.01, 0.1]), np.zeros(2))
    gained = np.diag(predicted(gp, queries)[1] - predicted(GaussianProcess(model), queries)[1])
    assert (gained.reshape(-1, 2) >= [0.01**2, 0.1**2]).all()


@pytest.mark.parametrize("name", [*NAMES, "PlanarQuadrotor-v0"])
def test_symbolic_features_and_their_slopes_are_the_numeric_ones(name, rng):
    problem = problem_named(name)
    features, z = problem.error_model.features, ca.SX.sym("z", len(problem.error_model.low))
    symbolic = ca.Function("features", [z], [features.symbolic(z), ca.jacobian(features.symbolic(z), z)])
    for point in inner_points(problem, 5, rng, share=1):
        value, slopes = (each.full() for each in symbolic(point))
        np.testing.assert_allclose(value.T, features(point[None]), atol=1e-12)
        np.testing.assert_allclose(slopes, differences(lambda z: features(z[None])[0], point), atol=1e-7)


def test_the_kernel_is_scikit_learns_squared_exponential(rng):
    features = problem_named("ConstrainedCartPole-v0").error_model.features
    first, second = rng.uniform(-1, 1, (2, 6, len(features.centre)))
    np.testing.assert_allclose(features.kernel(first, second), RBF(features.lengthscales)(first, second))
