import copy

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, minimize

from safe_rl_gym.numerics.qp import QuadraticProgram


def random_program(seed):
    rng, program = np.random.default_rng(seed), QuadraticProgram(5, 8)
    root = rng.normal(size=(5, 5))
    program.hessian[:], program.gradient[:] = root @ root.T + np.eye(5), 10 * rng.normal(size=5)
    program.columns[:] = rng.normal(size=(5, 8))
    program.low[:3], program.high[2:] = -rng.random(3), rng.random(3)
    program.row_low[:5], program.row_high[3:] = -rng.random(5), rng.random(5)
    return program


@pytest.mark.parametrize("seed", range(8))
def test_the_minimiser_is_scipys(seed):
    program = random_program(seed)
    expected = minimize(
        lambda y: y @ program.hessian @ y / 2 + program.gradient @ y,
        np.zeros(5),
        jac=lambda y: program.hessian @ y + program.gradient,
        method="SLSQP",
        bounds=Bounds(program.low, program.high),
        constraints=LinearConstraint(program.columns.T, program.row_low, program.row_high),
        tol=1e-11,
    )
    np.testing.assert_allclose(program.solve(), expected.x, atol=1e-5)


@pytest.mark.parametrize("name", ["hessian", "gradient", "columns", "low", "high", "row_low", "row_high"])
def test_nan_data_never_gives_nan_and_the_next_solve_is_clean(name):
    program = random_program(0)
    expected, array = program.solve(), getattr(program, name)
    kept = array.copy()
    array[:] = np.nan
    spoiled = program.solve()
    assert spoiled is None or (name not in ("hessian", "gradient") and np.isfinite(spoiled).all())
    array[:] = kept
    np.testing.assert_allclose(program.solve(), expected, atol=1e-10)


def test_contradictory_rows_give_none():
    program = QuadraticProgram(1, 2)
    program.hessian[:], program.columns[:], program.row_low[0], program.row_high[1] = 1, 1, 1, -1
    assert program.solve() is None


def test_crossed_bounds_give_none():
    program = random_program(0)
    program.low[2], program.high[2] = 1, -1
    assert program.solve() is None


def test_a_copy_solves_its_own_data_and_a_solution_outlives_the_next_solve():
    program = QuadraticProgram(2, 1)
    program.hessian[:], program.gradient[:] = np.eye(2), [1, 2]
    first, twin = program.solve(), copy.deepcopy(program)
    twin.gradient[:], program.gradient[:] = [3, 4], [5, 6]
    np.testing.assert_allclose([first, twin.solve(), program.solve()], [[-1, -2], [-3, -4], [-5, -6]])
