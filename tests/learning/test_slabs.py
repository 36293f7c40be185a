"""Slabs keep the true plant, and so do the lanes that probe them."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import nnls

from safe_rl_gym.certificate.plants import HIGH, LOW, MAX_SPLITS, SHEAR, SLAB_CENTRE, SLAB_RADIUS
from safe_rl_gym.learning.narrowing import MISS
from safe_rl_gym.learning.parameter_set import ParameterSet
from tests.certificate.bench import Bench, corners, make_bounds, make_plant
from tests.certificate.plain import Plain, unpack

TOGETHER = np.array([-1, -1, 1, 1, 1, 1, 1])
NOISES = {
    "held": lambda rng: TOGETHER,
    "flipped": lambda rng: TOGETHER * rng.choice([-1, 1]),
    "random": lambda rng: corners(rng, 7),
}


def pendulum(x, u, p):
    return [x[1], p["gravity"] * np.sin(x[0]) - p["drag"] * x[1] + u[0] / p["mass"]]


@pytest.fixture(scope="module")
def swing():
    ranges = {"gravity": (4, 8), "drag": (0, 1), "mass": (0.6, 1.5)}
    noise = {"sensor_noise": 0.0005, "disturbance": 0.02, "model_error": 0.0005}
    return Bench(pendulum, [3, 9], [5], [[-12, -4]], dt=0.1, parameters=ranges, **noise)


def learned_boxes(swing, noise, spread, plants=6):
    """Yields (box, true coefficients) after each step. With a small `spread`, speed and action follow the angle."""
    rng, models, declared = np.random.default_rng(0), swing.bounds.build(False), swing.declared
    for truth in declared.draw_parameters(plants, rng):
        learned = ParameterSet.start(swing.plant.declared_box, 1, np.zeros(2))
        values = swing.plant.coefficients.of_parameters(truth).full().ravel()
        for _ in range(40):
            z = rng.uniform(-0.5, 0.5) * np.array([1, 3, -4]) + spread * rng.uniform(-1, 1, 3)
            signs = NOISES[noise](rng)
            following = swing.step(z[:2], z[2:] + signs[6] * declared.disturbance, truth)
            following += signs[4:6] * declared.model_error + signs[2:4] * declared.sensor_noise
            row = np.r_[z[:2] + signs[:2] * declared.sensor_noise, z[2], following, 0, 0]
            assert not learned.take_in(models, row, 3.0) & MISS
            yield learned.box, values


@pytest.mark.parametrize("spread", [0.02, 1.0])
@pytest.mark.parametrize("noise", NOISES)
def test_the_true_plant_stays_within_every_slab(swing, noise, spread):
    for box, values in learned_boxes(swing, noise, spread):
        assert (np.abs(values - box[SLAB_CENTRE] - values @ box[SHEAR:]) <= box[SLAB_RADIUS] + 1e-12).all()
    assert (box[SLAB_RADIUS] < 10).all()


@pytest.mark.parametrize("noise", NOISES)
def test_a_slab_is_thinner_than_its_range_if_the_data_fix_only_a_sum(swing, noise):
    *_, (box, _) = learned_boxes(swing, noise, 0.02)
    assert 2 * box[SLAB_RADIUS, -1] < 0.5 * (box[HIGH, -1] - box[LOW, -1])


@pytest.mark.parametrize("splits", [None, (1, 1, 1), (0, 1, 2), (2, 0, 1), (2, 2, 2)])
@pytest.mark.parametrize("noise", NOISES)
def test_the_hull_of_the_probed_corners_holds_the_true_plant(swing, noise, splits):
    """A range that is not split is covered. None leaves the choice to the certificate."""
    code, sides, sheared = Plain(), np.array(list(product([-1, 1], repeat=3))), 0
    plants = unpack(code.plants.Plants.new())
    for box, values in learned_boxes(swing, noise, 0.1, plants=3):
        if splits is None:
            code.guesses.choose_splits(swing.model, box, plants, MAX_SPLITS)
        else:
            plants.splits[:3] = splits
        code.plants.lay_out(swing.model, box, plants, True)
        centres = np.hstack(plants.centres[: plants.batches, :3]).T
        points = (centres[:, None] + sides * plants.radius[:3]).reshape(-1, 3)
        assert (
            nnls(np.vstack([(points - values).T, np.ones(len(points))]), np.array([0, 0, 0, 1.0]))[1] < 1e-9
        )
        code.plants.lay_out(swing.model, box[:SLAB_CENTRE], plants, True)
        sheared += not np.array_equal(centres, np.hstack(plants.centres[: plants.batches, :3]).T)
    assert sheared


@pytest.mark.parametrize("keep", [False, True])
def test_a_plant_that_leaves_a_slab_within_the_ranges_is_missed(keep):
    ranges = {"a": (0.2, 0.8), "b": (0.5, 1.5)}
    plant = make_plant(
        lambda x, u, p: [p["a"] * x[0] + p["b"] * u[0]], [9], [1], parameters=ranges, model_error=0.001
    )
    bounds, learned = make_bounds(plant), ParameterSet.start(plant.declared_box, 1, np.zeros(1))
    models = bounds.build(False)
    for z in np.random.default_rng(0).uniform(-1, 1, 60):
        learned.take_in(models, np.array([z, z, 1.5 * z, 0]), 3.0)
    assert learned.take_in(models, np.array([0.9, 0.9, 1.7 * 0.9, 0]), 3.0, keep=keep) & MISS
