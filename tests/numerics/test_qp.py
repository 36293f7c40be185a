"""The quadratic programme's answers, against the optimality conditions and a linear programme."""

import numpy as np
import pytest
from scipy.optimize import linprog, nnls

from safe_rl_gym.numerics.native import entry
from safe_rl_gym.numerics.qp import MAX_VARIABLES, Program, solve

PROGRAMS = Program.new()  # shared, so that what one solve leaves behind meets the next


@entry
def solve_first(programs):
    return solve(programs[0])


def minimise(hessian, gradient, rows, bounds):
    size, program = len(gradient), PROGRAMS[0]
    program["size"], program["count"] = size, len(bounds)
    program["hessian"][:size, :size], program["gradient"][:size] = hessian, gradient
    program["rows"][: rows.size], program["bounds"][: len(bounds)] = rows.ravel(), bounds
    return program["solution"][:size].copy() if solve_first(PROGRAMS) else None


def draw(rng, size, count):
    factor = rng.normal(size=(size, size))
    return factor @ factor.T + 0.1 * np.eye(size), 5 * rng.normal(size=size), rng.normal(size=(count, size))


def assert_optimal(hessian, gradient, rows, bounds):
    """It is feasible, and the active rows balance the cost's slope without pulling."""
    y = minimise(hessian, gradient, rows, bounds)
    assert y is not None and (rows @ y <= bounds + 1e-6).all()
    active = np.vstack([np.zeros_like(y), rows[rows @ y > bounds - 1e-6]])
    assert nnls(active.T, -(hessian @ y + gradient), maxiter=10_000)[1] < 1e-6 * np.linalg.norm(gradient)


@pytest.mark.parametrize(("size", "count"), [(1, 3), (3, 0), (4, 30), (20, 60)])
def test_it_finds_the_minimum(size, count):
    rng = np.random.default_rng(0)
    for _ in range(40):
        hessian, gradient, rows = draw(rng, size, count)
        assert_optimal(hessian, gradient, rows, rows @ rng.normal(size=size) + rng.random(count))


def test_it_solves_the_largest_size():
    assert_optimal(*draw(np.random.default_rng(0), MAX_VARIABLES, 300), np.ones(300))


@pytest.mark.parametrize("kind", ["repeated", "opposed", "one point", "empty row"])
def test_degenerate_rows_do_not_mislead_it(kind):
    rng = np.random.default_rng(0)
    for _ in range(40):
        hessian, gradient, rows = draw(rng, 4, 12 if kind == "one point" else 3)
        rows = np.vstack([rows, {"opposed": -1, "empty row": 0}.get(kind, 2) * rows])
        assert_optimal(hessian, gradient, rows, rows @ rng.normal(size=4))


def test_it_fails_exactly_where_a_linear_programme_finds_no_point():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(80):
        (hessian, gradient, rows), bounds = draw(rng, 3, 7), rng.normal(size=7)
        feasible = linprog(np.zeros(3), rows, bounds, bounds=(None, None)).success
        assert (minimise(hessian, gradient, rows, bounds) is not None) == feasible
        outcomes.add(feasible)
    assert outcomes == {False, True}


@pytest.mark.parametrize(("curvature", "slope"), [(-1, 1), (0, 1), (np.nan, 1), (1, np.nan), (1, np.inf)])
def test_a_cost_with_no_finite_minimum_fails(curvature, slope):
    assert minimise(np.diag([1, curvature]), np.array([1, slope]), np.ones((1, 2)), np.ones(1)) is None
