"""Enclosing a CasADi graph on a box: linear in the inputs, give or take a remainder that is computed, not sampled.

For every input within `radius` of `centre`, each node of the graph lies within `remainder` of

    value + slopes @ (input - centre).

The rules build a new graph of the centre and the radius. Where a function may be undefined on the box, the
result is NaN or infinite. Floating-point rounding is not bounded.
"""

from collections.abc import Callable
from dataclasses import replace

import casadi as ca
import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.graphs import nodes, replaced, terms_of
from safe_rl_gym.numerics.rules import RULES, Form

_KINKS = {ca.OP_FMIN, ca.OP_FMAX, ca.OP_FABS, ca.OP_SIGN, ca.OP_LT, ca.OP_LE}
_CELLS = 9


def enclose(
    inputs: Symbolic,
    outputs: Symbolic,
    centre: Symbolic,
    radius: Symbolic,
    sums: Array | None = None,
    vague: int = 0,
) -> tuple[Symbolic, ...]:
    """The columns of values and remainders, and the sparse matrix of slopes, of `outputs` as a graph of `inputs`.

    Each row of `sums` weighs the inputs, and has a further entry of `radius`: how far that sum strays at most.
    The last `vague` inputs get no slopes, so each use of one may take another value of its range.
    """
    count = inputs.numel()
    sums = np.zeros((0, count)) if sums is None else sums
    forms = [
        Form(centre[i], ca.SX(ca.Sparsity.unit(count + len(sums), i), 1), ca.SX(0), radius)
        for i in range(count)
    ]
    for i in range(count - vague, count):
        forms[i] = Form(centre[i], ca.SX(count + len(sums), 1), radius[i], radius)
    outputs, pieces = ca.densify(outputs), {}
    kinked = sum(node.op() in _KINKS for node in nodes(outputs)) > 1
    for index in range(count - vague if kinked else 0):
        for term in terms_of(outputs, inputs[index]):
            if sum(node.op() in _KINKS for node in nodes(term)) > 1:
                pieces[term.element_hash()] = ca.SX.sym("piece")
                forms.append(_by_cells(inputs[index], term, forms[index]))
    forms = _apply_rules(ca.vertcat(inputs, *pieces.values()), replaced(outputs, pieces), forms, sums)
    on_inputs = ca.sparsify(ca.DM(np.vstack([np.eye(count), sums])))
    return (
        ca.vcat([form.value for form in forms]),
        ca.vcat([form.remainder for form in forms]),
        ca.sparsify(ca.mtimes(ca.hcat([form.slopes for form in forms]).T, on_inputs)),
    )


def _apply_rules(inputs: Symbolic, outputs: Symbolic, forms: list[Form], sums: Array) -> list[Form]:
    graph = ca.Function("graph", [inputs], [outputs], {"cse": True})
    work: dict[int, Form] = {}
    results: dict[int, Form] = {}
    for k in range(graph.n_instructions()):
        operation, target, sources = (
            graph.instruction_id(k),
            graph.instruction_output(k),
            graph.instruction_input(k),
        )
        if operation == ca.OP_CONST:
            number = ca.SX(graph.instruction_constant(k))
            work[target[0]] = Form(number, ca.SX(forms[0].slopes.size1(), 1), ca.SX(0), forms[0].box)
        elif operation == ca.OP_INPUT:
            work[target[0]] = forms[sources[1]]
        elif operation == ca.OP_OUTPUT:
            results[target[1]] = work[sources[0]]
        else:
            work[target[0]] = _on_sums(rule_for(operation)(*(work[source] for source in sources)), sums)
    return [results[index] for index in range(outputs.numel())]


def rule_for(operation: int) -> Callable[..., Form]:
    if operation in RULES:
        return RULES[operation]
    name = next(name for name in dir(ca) if name.startswith("OP_") and getattr(ca, name) == operation)
    used = (
        "a call to another CasADi function, such as an interpolant" if name == "OP_CALL" else name[3:].lower()
    )
    raise ProblemError(
        f"the equations use {used}, whose values on an interval cannot be bounded: write it with "
        "NumPy's own functions, such as np.interp for a table"
    )


def _by_cells(symbol: Symbolic, term: Symbolic, a: Form) -> Form:
    """A term of one input, against its chord, cell by cell.

    Rule by rule, the gaps of its kinks would add up, even where they cancel, as the two of a dead band do.
    """
    centre, radius = ca.SX.sym("centre"), ca.SX.sym("radius")
    (cell,) = _apply_rules(symbol, term, [Form(centre, ca.SX(1), ca.SX(0), radius)], np.zeros((0, 1)))
    on_cell = ca.Function("cell", [centre, radius], [cell.value, ca.densify(cell.slopes), cell.remainder])
    half = a.radius / _CELLS
    offsets = [half * (2 * index + 1 - _CELLS) for index in range(_CELLS)]
    cells = [on_cell(a.value + offset, half) for offset in offsets]
    slope = sum(each[1] for each in cells) / _CELLS
    middles = ca.vcat([value - slope * offset for (value, _, _), offset in zip(cells, offsets, strict=True)])
    errors = ca.vcat([ca.fabs(own_slope - slope) * half + remainder for _, own_slope, remainder in cells])
    low, high = ca.mmin(middles - errors), ca.mmax(middles + errors)
    undefined = ca.if_else(ca.sum1(ca.fabs(middles) + errors) < np.inf, 0, np.inf)  # a minimum drops NaN
    return a.mapped((low + high) / 2, slope, (high - low) / 2 + undefined)


def _on_sums(a: Form, sums: Array) -> Form:
    """A node that is a multiple of one of the sums, with its slope on that sum instead of on each term."""
    if not (len(sums) and a.slopes.nnz() > 1 and a.slopes.is_constant()):
        return a
    slopes = ca.DM(a.slopes).full().ravel()
    for index, row in enumerate(np.pad(sums, [(0, 0), (0, len(sums))])):
        factor = slopes @ row / (row @ row)
        if np.allclose(slopes, factor * row, rtol=1e-14, atol=0):
            return replace(a, slopes=ca.SX(ca.Sparsity.unit(len(slopes), sums.shape[1] + index), factor))
    return a
