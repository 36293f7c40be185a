"""The compiled guard agrees with the plain source, and keeps the limits while it is pushed against them."""

import numba
import numpy as np
import pytest

from safe_rl_gym.backups.backup import build_laws
from safe_rl_gym.estimation.outset import usual_outset
from safe_rl_gym.guard import Guard, Request
from safe_rl_gym.guarded_step import CERTIFIED, UNCERTIFIED, Plans
from safe_rl_gym.numerics.lanes import at, none_positive
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.settings import Settings
from tests.certificate.bench import corners
from tests.certificate.benches import bench
from tests.certificate.plain import Plain, unpack

GEOMETRIES = ["zonotope", "ellipsoid"]


def make_guard(plant, geometry):
    models, laws = plant.bounds.build(False), build_laws([plant.backup])
    usual = usual_outset(plant.bounds.reading, plant.plant.m, plant.plant.n)
    return Guard(models, laws, (plant.backup,), Settings(geometry=geometry), np.float64, usual)


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("name", ["cart", "slanted wall", "pendulum", "stride", "rover"])
def test_plain_python_accepts_a_compiled_plan_with_the_same_tube(name, geometry):
    plant, code, plans = bench(name), Plain(), Plans.new()
    n, box = plant.plant.n, plant.plant.declared_box.copy()
    state = np.full(n, 0.05)
    assert make_guard(plant, geometry).decide(plans, Request(box, state, np.array([0.5])))[0] == CERTIFIED

    commitment, certificate = unpack(plans).commitment, plant.certificate(code)
    code.guesses.choose_splits(plant.model, box, certificate.plants, code.plants.MAX_SPLITS)
    code.plants.lay_out(plant.model, box, certificate.plants, True)
    options, steps = plant.options(code, geometry == "zonotope"), commitment.plan.steps
    with np.errstate(all="ignore"):
        assert code.rollout.certify(plant.model, plant.law, options, commitment.plan, state, certificate)
    np.testing.assert_allclose(certificate.low[:steps, :n], commitment.tube_low[:steps, :n], atol=1e-10)
    np.testing.assert_allclose(certificate.high[:steps, :n], commitment.tube_high[:steps, :n], atol=1e-10)


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize(
    ("name", "steps"),
    [("cart", 3000), ("slanted wall", 3000), ("pendulum", 600), ("stride", 600), ("rover", 600)],
)
def test_hostile_actions_and_noise_break_no_limit(name, steps, geometry):
    """Spells of pushing outwards alternate with spells in which no action is proposed, so the plan must serve."""
    plant, rng, plans = bench(name), np.random.default_rng(0), Plans.new()
    guard, declared, box = make_guard(plant, geometry), plant.declared, plant.plant.declared_box.copy()
    state, furthest = np.zeros(plant.plant.n), 0.0
    for step in range(steps):
        if step % 150 == 0:
            side = 1 if step % 300 else -1
        sign = side if step % 600 < 300 else corners(rng, 1)[0]
        wanted = side * declared.action_high if step % 150 < 100 else None
        status, _, numbers = guard.decide(plans, Request(box, state - sign * declared.sensor_noise, wanted))
        assert status != UNCERTIFIED
        state = plant.step(state, numbers[:1] + sign * declared.disturbance, declared.parameter_high)
        state += sign * declared.model_error
        assert not declared.violates(state)
        furthest = max(furthest, abs(state[0]))
    assert furthest > 0.5


@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf, 1e300])
def test_a_wild_reading_or_range_is_never_certified(number):
    plant = bench("cart")
    guard, box = make_guard(plant, "zonotope"), plant.plant.declared_box.copy()
    for state, ranges in [([0, number], box), ([0, 0], np.full_like(box, number))]:
        status, _, numbers = guard.decide(Plans.new(), Request(ranges, np.array(state, float), np.zeros(1)))
        assert status == UNCERTIFIED and abs(numbers[0]) <= 9


def test_none_positive_agrees_with_numpy_in_every_lane():
    compiled = numba.njit(lambda rows: none_positive(at(rows, 0)))
    for lane in range(LANES):
        for number in (-np.inf, -1.0, -0.0, 0.0, 5e-324, 1.0, np.inf, np.nan, -np.nan):
            rows = np.full((1, LANES), -1.0)
            rows[0, lane] = number
            assert compiled(rows) == (rows <= 0).all()
