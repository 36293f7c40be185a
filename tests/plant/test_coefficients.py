"""Rewriting the parameters as coefficients changes no plant, and loses none."""

import numpy as np
import pytest

from safe_rl_gym.plant.coefficients import find_coefficients
from safe_rl_gym.plant.declaring import declare
from safe_rl_gym.plant.sizes import MAX_PARAMETERS

RANGES = {"a": (0.5, 2), "b": (-1, 2.5)}
TERMS = {
    "plain": lambda x, p: p["a"] * x + p["b"],
    "product": lambda x, p: p["a"] * p["b"] * x,
    "ratio": lambda x, p: p["b"] / p["a"] * x,
    "wind": lambda x, p: p["a"] * np.cos(p["b"]),
    "wind in two directions": lambda x, p: p["a"] * np.cos(p["b"]) + p["a"] * np.sin(p["b"]) * x,
    "square": lambda x, p: p["b"] ** 2 * x + p["a"],
    "shared": lambda x, p: np.sin(p["b"]) * x + p["b"] * x**2 + p["a"],
    "resonance": lambda x, p: x / (0.05 + (p["a"] - 1.2) ** 2) + p["b"],
    "unused": lambda x, p: p["a"] * x,
}


def declared(term, ranges=RANGES):
    return declare(lambda x, u, p: [u[0] + term(x[0], p)], True, 0.1, ranges, ([-1], [1]), ([-1], [1]), {})


@pytest.mark.parametrize("name", TERMS)
def test_every_declared_plant_has_coefficients_within_the_ranges_that_give_its_equations(name):
    declaration, rng = declared(TERMS[name]), np.random.default_rng(0)
    found, parameters = find_coefficients(declaration), declaration.draw_parameters(2000, rng).T
    values, x = found.of_parameters(parameters).full(), rng.uniform(-1, 1, (1, 2000))
    assert (found.ranges[0] - 1e-12 <= values.T).all() and (found.ranges[1] + 1e-12 >= values.T).all()
    truth = 0.3 + TERMS[name](x, dict(zip(RANGES, parameters, strict=True)))
    np.testing.assert_allclose(found.equations(x, 0.3, values).full().ravel(), truth.ravel(), atol=1e-12)


def test_a_term_that_is_worst_inside_its_ranges_becomes_one_coefficient_with_a_tight_range():
    found = find_coefficients(declared(TERMS["wind"]))
    assert (found.members, found.plain) == (((0, 1),), (False,))
    assert found.ranges.ravel() == pytest.approx([2 * np.cos(2.5), 2], abs=0.02)


def test_parameters_that_act_alone_stay_as_they_are():
    found = find_coefficients(declared(TERMS["plain"]))
    assert found.plain == (True, True) and found.ranges.T.tolist() == [list(each) for each in RANGES.values()]


def test_there_are_never_more_coefficients_than_native_records_have_room_for():
    ranges = {f"phase {index}": (-2, 2) for index in range(MAX_PARAMETERS // 2 + 1)}

    def waves(x, p):
        return sum(np.sin(p[name]) * x + np.cos(p[name]) * x**2 for name in ranges)

    assert len(find_coefficients(declared(waves, ranges))) <= MAX_PARAMETERS
