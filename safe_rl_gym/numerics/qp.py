"""A dense quadratic programme, solved natively by Goldfarb and Idnani's dual active-set method."""

import math
from typing import Annotated

from safe_rl_gym.numerics.alarm import Alarm, is_late
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.numerics.native import Record, call_back, native

MAX_VARIABLES, MAX_ROWS = 248, 4096
_TOLERANCE = 1e-7
_ITERATIONS_PER_VARIABLE = 8
_ITERATIONS_PER_LOOK = 4  # at the clock


class Program(Record):
    """Minimise y' hessian y / 2 + gradient' y, subject to rows @ y <= bounds. Its answer is only a proposal."""

    size: int
    count: int
    inspector: int  # 0, or the address of a function that is called after each solve, and may fail it
    alarm: Alarm  # once it rings, the solution keeps only the rows that were taken up by then
    hessian: Annotated[Array, MAX_VARIABLES, MAX_VARIABLES]  # its lower triangle; then its Cholesky factor
    gradient: Annotated[Array, MAX_VARIABLES]
    rows: Annotated[Array, MAX_ROWS * MAX_VARIABLES]  # one after another, each of `size` entries
    bounds: Annotated[Array, MAX_ROWS]
    solution: Annotated[Array, MAX_VARIABLES]
    suspected: int
    suspects: Annotated[Indices, MAX_ROWS]
    # The active rows, in the coordinates that make the Hessian the identity, are triangle' @ basis.
    basis: Annotated[Array, MAX_VARIABLES, MAX_VARIABLES]
    triangle: Annotated[Array, MAX_VARIABLES, MAX_VARIABLES]
    multipliers: Annotated[Array, MAX_VARIABLES]
    normal: Annotated[Array, MAX_VARIABLES]
    direction: Annotated[Array, MAX_VARIABLES]
    trade: Annotated[Array, MAX_VARIABLES]


@native
def begin(program: Program, size: int) -> None:
    program.size, program.count = size, 0
    for i in range(size):
        program.gradient[i] = 0.0
        for j in range(i + 1):
            program.hessian[i, j] = 0.0


@native
def add_row(program: Program, bound: float) -> int:
    """Where the new row, all zero, starts in `rows`. Once they are full, the last one is replaced."""
    program.count = min(program.count + 1, MAX_ROWS)
    program.bounds[program.count - 1] = bound
    start = (program.count - 1) * program.size
    for j in range(program.size):
        program.rows[start + j] = 0.0
    return start


@native
def factorise(matrix: Array, size: int) -> bool:
    """Replace a lower triangle by its Cholesky factor. False if the matrix is not positive definite."""
    for i in range(size):
        for j in range(i + 1):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            if i == j and not total > 0:
                return False
            matrix[i, j] = math.sqrt(total) if i == j else total / matrix[j, j]
    return True


@native
def divide(factor: Array, size: int, vector: Array) -> None:
    """vector = inverse(factor) @ vector"""
    for i in range(size):
        total = vector[i]
        for j in range(i):
            total -= factor[i, j] * vector[j]
        vector[i] = total / factor[i, i]


@native
def divide_transposed(factor: Array, size: int, vector: Array) -> None:
    """vector = inverse(factor') @ vector"""
    for i in range(size - 1, -1, -1):
        value = vector[i] = vector[i] / factor[i, i]
        for j in range(i):
            vector[j] -= factor[i, j] * value


@native
def solve(program: Program) -> bool:
    """Whether `solution` holds a finite minimiser."""
    solved = _iterate(program)
    if program.inspector and call_back(program.inspector) == 0:
        return False
    for i in range(program.size):
        solved = solved and abs(program.solution[i]) < math.inf
    return solved


@native
def _iterate(program: Program) -> bool:
    size, y = program.size, program.solution
    if not factorise(program.hessian, size):
        return False
    for i in range(size):
        y[i] = -program.gradient[i]
    divide(program.hessian, size, y)
    divide_transposed(program.hessian, size, y)

    program.suspected = 0
    held, row, violation, multiplier = 0, -1, 0.0, 0.0
    for iteration in range(1, _ITERATIONS_PER_VARIABLE * size + 21):
        if iteration % _ITERATIONS_PER_LOOK == 0 and is_late(program.alarm):
            return True
        if row < 0:
            row, violation = _most_violated(program)
            if row < 0:
                return True
            multiplier = 0.0
            for j in range(size):
                program.normal[j] = program.rows[row * size + j]
            divide(program.hessian, size, program.normal)
        length = _project(program, held)
        # Go until the row holds, or until an active one would pull instead of push.
        step, released = (violation / length if length > 0 else math.inf), -1
        for i in range(held):
            if program.trade[i] > 0 and program.multipliers[i] < step * program.trade[i]:
                step, released = program.multipliers[i] / program.trade[i], i
        if not step < math.inf:
            return False
        for i in range(held):
            program.multipliers[i] -= step * program.trade[i]
        multiplier, violation = multiplier + step, violation - step * length
        if released < 0:
            program.triangle[held, held] = math.sqrt(length)
            for j in range(size):
                program.basis[held, j] = program.direction[j] / program.triangle[held, held]
            program.multipliers[held] = multiplier
        if length > 0:
            divide_transposed(program.hessian, size, program.direction)
            for j in range(size):
                y[j] -= step * program.direction[j]
        if released < 0:
            held, row = held + 1, -1
        else:
            _release(program, released, held)
            held -= 1
    return False


@native
def _most_violated(program: Program) -> tuple[int, float]:
    """Of the rows that were violated the last time, as those are few. If they all hold now, of all rows."""
    worst, most = -1, _TOLERANCE
    for everywhere in (False, True):
        count, program.suspected = program.count if everywhere else program.suspected, 0
        for place in range(count):
            row = place if everywhere else program.suspects[place]
            violation = -program.bounds[row]
            for j in range(program.size):
                violation += program.rows[row * program.size + j] * program.solution[j]
            if violation > _TOLERANCE:
                program.suspects[program.suspected] = row
                program.suspected += 1
            if violation > most:
                worst, most = row, violation
        if worst >= 0:
            break
    return worst, most


@native
def _project(program: Program, held: int) -> float:
    """Split `normal` into `trade` times the active rows and a `direction` across them, whose square is returned."""
    size, whole, length = program.size, 0.0, 0.0
    for j in range(size):
        program.direction[j] = program.normal[j]
        whole += program.normal[j] ** 2
    for i in range(held):
        along = 0.0
        for j in range(size):
            along += program.basis[i, j] * program.direction[j]
        for j in range(size):
            program.direction[j] -= along * program.basis[i, j]
        program.triangle[held, i] = program.trade[i] = along
    divide_transposed(program.triangle, held, program.trade)
    for j in range(size):
        length += program.direction[j] ** 2
    return length if length > 1e-18 * whole and held < size else 0.0


@native
def _release(program: Program, released: int, held: int) -> None:
    """Drop an active row, and restore the triangle by plane rotations."""
    triangle, basis = program.triangle, program.basis
    for i in range(released, held - 1):
        program.multipliers[i] = program.multipliers[i + 1]
        for j in range(i + 2):
            triangle[i, j] = triangle[i + 1, j]
    for i in range(released, held - 1):
        length = math.sqrt(triangle[i, i] ** 2 + triangle[i, i + 1] ** 2)
        cosine, sine = triangle[i, i] / length, triangle[i, i + 1] / length
        for later in range(i, held - 1):
            a, b = triangle[later, i], triangle[later, i + 1]
            triangle[later, i], triangle[later, i + 1] = cosine * a + sine * b, cosine * b - sine * a
        for j in range(program.size):
            a, b = basis[i, j], basis[i + 1, j]
            basis[i, j], basis[i + 1, j] = cosine * a + sine * b, cosine * b - sine * a
