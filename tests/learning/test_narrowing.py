"""The box of coefficients narrows, and keeps the true plant."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct

from safe_rl_gym.certificate.plants import ESTIMATE, HIGH, LOW
from safe_rl_gym.learning.narrowing import MISS
from safe_rl_gym.learning.parameter_set import ParameterSet
from tests.certificate.bench import Bench, corners, make_bounds, make_plant


def pendulum(x, u, p):
    return [x[1], p["gravity"] * np.sin(x[0]) - p["drag"] * x[1] + u[0] / p["mass"]]


@pytest.fixture(scope="module")
def swing():
    ranges = {"gravity": (4, 8), "drag": (0, 1), "mass": (0.6, 1.5)}
    noise = {"sensor_noise": 0.002, "disturbance": 0.05, "model_error": 0.001}
    return Bench(pendulum, [3, 9], [5], [[-12, -4]], dt=0.1, parameters=ranges, **noise)


def row_of(swing, rng, truth, signs):
    """`signs` sets the two readings' errors, the model's error and the disturbance, in that order."""
    declared, state, action = swing.declared, rng.uniform(-1, 1, 2) * [2, 4], rng.uniform(-5, 5, 1)
    noise = signs(state, action)
    following = swing.step(state, action + noise[6] * declared.disturbance, truth)
    following += noise[4:6] * declared.model_error + noise[2:4] * declared.sensor_noise
    return np.r_[state + noise[:2] * declared.sensor_noise, action, following, 0, 0]


@pytest.mark.parametrize("noise", ["held", "flipped", "random", "mimics the mass", "mimics the drag"])
def test_the_true_plant_is_kept_while_the_ranges_narrow(swing, noise):
    rng, models, box = np.random.default_rng(0), swing.bounds.build(False), swing.plant.declared_box
    together = np.array([-1, -1, 1, 1, 1, 1, 1])
    signs = {
        "held": lambda state, action: together,
        "flipped": lambda state, action: together * rng.choice([-1, 1]),
        "random": lambda state, action: corners(rng, 7),
        "mimics the mass": lambda state, action: together * np.sign(action),
        "mimics the drag": lambda state, action: together * np.sign(state[1]),
    }[noise]
    for truth in swing.declared.draw_parameters(8, rng):
        plants = ParameterSet.start(box, 1, np.zeros(2))
        values = swing.plant.coefficients.of_parameters(truth).full().ravel()
        for _ in range(80):
            assert not plants.take_in(models, row_of(swing, rng, truth, signs), 3.0) & MISS
            assert (plants.box[LOW] <= values).all() and (values <= plants.box[HIGH]).all()
        assert (plants.box[HIGH] - plants.box[LOW] < 0.35 * (box[HIGH] - box[LOW])).all()


def test_a_plant_outside_the_ranges_is_missed(swing):
    rng, models = np.random.default_rng(0), swing.bounds.build(False)
    plants = ParameterSet.start(swing.plant.declared_box, 1, np.zeros(2))
    rows = [row_of(swing, rng, [9, 0.5, 1], lambda *_: np.zeros(7)) for _ in range(30)]
    assert any(plants.take_in(models, row, 3.0) & MISS for row in rows)


SIGMA, MIDDLE, RADIUS = 0.05, np.array([0.5, 1.0]), np.array([0.3, 0.5])


@pytest.fixture(scope="module")
def linear():
    ranges = dict(zip("ab", zip(MIDDLE - RADIUS, MIDDLE + RADIUS, strict=True), strict=True))
    plant = make_plant(lambda x, u, p: [p["a"] * x[0] + p["b"] * u[0]], [9], [1], parameters=ranges)
    bounds = make_bounds(plant)
    return bounds, bounds.build(False)  # the bounds keep the kernels alive


def noisy_steps(linear, rng, truth, count):
    """Yields the set after each."""
    plants = ParameterSet.start(linear[0].plant.declared_box, 1, np.array([SIGMA]))
    for z in rng.uniform(-1, 1, (count, 2)):
        plants.take_in(linear[1], np.r_[z, z @ truth + SIGMA * rng.normal(), 0], 3.0)
        yield plants


def test_the_estimate_is_the_posterior_mean_of_a_gaussian_process(linear):
    fitted = 0
    for plants in noisy_steps(linear, np.random.default_rng(0), np.array([0.6, 0.8]), 40):
        logged, seen, at_last_fit = plants.counts
        if seen == at_last_fit > 2:
            z, following = plants.log[:logged, :2], plants.log[:logged, 2]
            process = GaussianProcessRegressor(DotProduct(0, "fixed"), alpha=SIGMA**2, optimizer=None)
            mean = MIDDLE + process.fit(z * RADIUS, following - z @ MIDDLE).predict(np.diag(RADIUS))
            assert plants.box[ESTIMATE] == pytest.approx(mean, abs=1e-5)
            fitted += 1
    assert fitted > 10


def test_each_range_holds_the_truth_as_often_as_three_standard_deviations_do(linear):
    rng, held = np.random.default_rng(0), []
    for truth in MIDDLE + RADIUS * corners(rng, (300, 2)):
        *_, plants = noisy_steps(linear, rng, truth, 60)
        held.append((plants.box[LOW] <= truth + 1e-12) & (truth - 1e-12 <= plants.box[HIGH]))
        assert (plants.box[HIGH] - plants.box[LOW] < 0.5 * RADIUS).all()
    assert np.mean(held) >= 0.99
