"""Plain interval arithmetic on a CasADi graph.

Unlike `enclosure` it keeps no slopes. In return it is exact at a clip or a switch, and on a range with one end far
away, such as all later time. Floating-point rounding is not bounded.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import casadi as ca

from safe_rl_gym.numerics.arrays import Symbolic
from safe_rl_gym.numerics.enclosure import rule_for
from safe_rl_gym.numerics.graphs import applied, arguments, nodes
from safe_rl_gym.numerics.rules import Form

_MOST_WRAPS = 2  # each doubles the graph. Further ones are bounded whole
_ROUNDING = 1e-15  # of a centre, which would otherwise swallow the near end of a very wide range


class Range(NamedTuple):
    low: Symbolic
    high: Symbolic

    @property
    def is_point(self) -> bool:
        return bool(ca.is_equal(self.low, self.high))

    @property
    def centre(self) -> Symbolic:
        return self.low if self.is_point else (self.low + self.high) / 2

    @property
    def radius(self) -> Symbolic:
        return ca.SX(0) if self.is_point else (self.high - self.low) * (0.5 + _ROUNDING)


class _Branch(NamedTuple):
    """Where a node is evaluated only if lesser <= greater, within the branch `outer`."""

    lesser: Symbolic
    greater: Symbolic
    outer: "_Branch | None"
    narrowed: dict[int, Range]


def bound(inputs: Symbolic, outputs: Symbolic, low: Symbolic, high: Symbolic) -> list[Range]:
    """The range of each output, as a graph of the inputs' `low` and `high`."""
    outputs = ca.densify(ca.cse(outputs))
    # A clock that passes midnight is late or early, and never midday. So each side of a wrap is bounded alone.
    wraps = [node.element_hash() for node in nodes(outputs) if node.op() == ca.OP_FMOD][:_MOST_WRAPS]
    cases = [
        _bound_case(inputs, outputs, low, high, dict(zip(wraps, late, strict=True)))
        for late in itertools.product((False, True), repeat=len(wraps))
    ]
    return [functools.reduce(_hull, each) for each in zip(*cases, strict=True)]


def _hull(a: Range, b: Range) -> Range:
    if a.is_point and b.is_point:
        return a
    return _or_anything(
        (a.low <= a.high) * (b.low <= b.high), Range(ca.fmin(a.low, b.low), ca.fmax(a.high, b.high))
    )


def _bound_case(
    inputs: Symbolic, outputs: Symbolic, low: Symbolic, high: Symbolic, late: dict[int, bool]
) -> list[Range]:
    ranges = {inputs[i].element_hash(): Range(ca.SX(low[i]), ca.SX(high[i])) for i in range(inputs.numel())}
    branches, conditions = _find_branches(outputs)
    sides: dict[int, list[Range]] = {}  # each branch's condition, and its value where that holds
    for node in nodes(ca.vertcat(outputs, *reversed(conditions))):  # a condition comes before its branches
        key = node.element_hash()
        if node.is_constant():
            ranges[key] = Range(node, node)
        elif key not in ranges:
            operands = [
                (_within if each.element_hash() in branches else _shifted_within)(
                    branches.get(key), each, ranges
                )
                for each in arguments(node)
            ]
            if node.op() == ca.OP_IF_ELSE_ZERO:
                if pair := _ordered(node.dep(0)):
                    operands[1] = _within(_Branch(*pair, branches.get(key), {}), node.dep(1), ranges)
                sides[key] = operands
            ranges[key] = _apply(node, operands, sides)
            if key in late and not ranges[key].is_point:
                ranges[key] = _left_over(operands[0], operands[1], late[key])
    return [ranges[each.element_hash()] for each in ca.vertsplit(outputs)]


def _find_branches(outputs: Symbolic) -> tuple[dict[int, _Branch], list[Symbolic]]:
    """The branch of each node that only one other node uses, and the comparisons that choose among branches."""
    order = nodes(outputs)
    uses = Counter(each.element_hash() for node in order for each in arguments(node))
    uses.update(each.element_hash() for each in ca.vertsplit(outputs))
    branches: dict[int, _Branch] = {}
    for node in reversed(order):
        branch = branches.get(node.element_hash())
        for place, operand in enumerate(arguments(node)):
            inner = branch
            if node.op() == ca.OP_IF_ELSE_ZERO and place == 1 and (pair := _ordered(node.dep(0))):
                inner = _Branch(*pair, branch, {})
            if inner is not None and uses[operand.element_hash()] == 1:
                branches[operand.element_hash()] = inner
    return branches, [node for node in order if node.op() in (ca.OP_LT, ca.OP_LE)]


def _ordered(condition: Symbolic) -> tuple[Symbolic, Symbolic] | None:
    """(lesser, greater), if the condition says that much."""
    if condition.op() == ca.OP_NOT:
        pair = _ordered(condition.dep(0))
        return pair and pair[::-1]
    return (condition.dep(0), condition.dep(1)) if condition.op() in (ca.OP_LT, ca.OP_LE) else None


def _within(branch: _Branch | None, node: Symbolic, ranges: dict[int, Range]) -> Range:
    """A node's range where a branch is taken, so that `where(t < 10, t, 10)` stays below 10."""
    key, pending = node.element_hash(), []
    found = ranges[key]
    while branch is not None and not found.is_point and key not in branch.narrowed:
        pending.append(branch)
        branch = branch.outer
    found = found if branch is None else branch.narrowed.get(key, found)
    for each in reversed(pending):
        lesser, greater = (ranges.get(side.element_hash()) for side in (each.lesser, each.greater))
        if key == each.lesser.element_hash() and greater:
            found = Range(found.low, ca.fmin(found.high, greater.high))
        if key == each.greater.element_hash() and lesser:
            found = Range(ca.fmax(found.low, lesser.low), found.high)
        each.narrowed[key] = found
    return found


def _shifted_within(branch: _Branch | None, node: Symbolic, ranges: dict[int, Range]) -> Range:
    """`_within`, which also follows a shift by a constant. Several branches share those, as two tables do a knot."""
    found, operands = _within(branch, node, ranges), arguments(node)
    shift = node.op() in (ca.OP_ADD, ca.OP_SUB) and any(each.is_constant() for each in operands)
    if branch is None or found.is_point or not shift:
        return found
    anew = _RULES[node.op()](*(_within(branch, each, ranges) for each in operands))
    return Range(
        ca.if_else(anew.low > found.low, anew.low, found.low),
        ca.if_else(anew.high < found.high, anew.high, found.high),
    )


def _apply(node: Symbolic, operands: list[Range], sides: dict[int, list[Range]]) -> Range:
    if all(each.is_point for each in operands):
        value = applied(node, [each.low for each in operands])
        return Range(value, value)
    if node.op() == ca.OP_ADD and (pair := _two_branches(node)):
        (condition, taken), (_, other) = (sides[each.element_hash()] for each in pair)
        return _choice(condition, taken, other)
    if node.op() in _RULES:
        return _RULES[node.op()](*operands)
    box = ca.SX(0, 1)
    form = rule_for(node.op())(*(Form(each.centre, box, each.radius, box) for each in operands))
    return _or_anything(ca.fabs(form.value) + form.radius < math.inf, Range(form.low, form.high))


def _two_branches(node: Symbolic) -> tuple[Symbolic, Symbolic] | None:
    """CasADi writes if_else as the sum of two branches, each of which is zero where the other holds."""
    for first, second in (arguments(node), arguments(node)[::-1]):
        if first.op() == second.op() == ca.OP_IF_ELSE_ZERO:
            negation = second.dep(0)
            if negation.op() == ca.OP_NOT and ca.is_equal(negation.dep(0), first.dep(0)):
                return first, second
    return None


def _or_anything(defined: Symbolic, a: Range) -> Range:
    return Range(ca.if_else(defined, a.low, -math.inf), ca.if_else(defined, a.high, math.inf))


def _choice(condition: Range, a: Range, b: Range) -> Range:
    never, maybe_not = _is_zero(condition)
    hull = Range(ca.fmin(a.low, b.low), ca.fmax(a.high, b.high))
    ends = zip(a, b, hull, strict=True)
    return Range(*(ca.if_else(never, other, ca.if_else(maybe_not, both, own)) for own, other, both in ends))


def _is_zero(a: Range) -> Range:
    return Range((a.low == 0) * (a.high == 0), 1 - ca.logic_or(a.low > 0, a.high < 0))


def _not(truth: Range) -> Range:
    return Range(1 - truth.high, 1 - truth.low)


def _less(a: Range, b: Range) -> Range:
    return Range(a.high < b.low, 1 - (b.high <= a.low))


def _negative(a: Range) -> Range:
    return Range(-a.high, -a.low)


def _sum(a: Range, b: Range) -> Range:
    return Range(a.low + b.low, a.high + b.high)


def _product(a: Range, b: Range) -> Range:
    if a.is_point and not b.is_point:
        return _product(b, a)
    if b.is_point and b.low.is_constant():
        ends = a.low * b.low, a.high * b.low
        return Range(*ends) if float(b.low) >= 0 else Range(*ends[::-1])
    products = ca.vcat([one * other for one in a for other in b[: 1 if b.is_point else 2]])
    low, high = ca.mmin(products), ca.mmax(products)
    return _or_anything(low <= high, Range(low, high))  # zero times infinity, which a maximum would drop


def _reciprocal(a: Range) -> Range:
    if a.is_point:
        return Range(*[1 / a.low] * 2)
    return _or_anything(a.low * a.high > 0, Range(1 / a.high, 1 / a.low))


def _size(a: Range) -> Range:
    if a.is_point:
        return Range(*[ca.fabs(a.low)] * 2)
    return Range(ca.fmax(ca.fmax(a.low, -a.high), 0), ca.fmax(a.high, -a.low))


def _rising(function: Callable[..., Symbolic], least: float = -math.inf) -> Callable[..., Range]:
    """For a function that rises in each argument, and whose true argument is never below `least`."""

    def rule(*operands: Range) -> Range:
        lows = (each.low if least == -math.inf else ca.fmax(each.low, least) for each in operands)
        return Range(function(*lows), function(*(each.high for each in operands)))

    return rule


def _square(a: Range) -> Range:
    return _rising(lambda x: x * x)(_size(a))


def _wave(a: Range, function: Callable[[Symbolic], Symbolic], crest: float) -> Range:
    def passes(angle: float) -> Symbolic:
        return ca.ceil((a.low - angle) / math.tau) <= (a.high - angle) / math.tau

    ends = function(a.low), function(a.high)
    return Range(
        ca.if_else(passes(crest + math.pi), -1, ca.fmin(*ends)), ca.if_else(passes(crest), 1, ca.fmax(*ends))
    )


def _left_over(a: Range, b: Range, late: bool | None = None) -> Range:
    """C's fmod, which has the sign of a, and rises until it wraps. If that is once, `late` picks a side of it."""
    period, ends = _size(b).high, [ca.fmod(end, b.low) for end in a]
    short = b.is_point * (a.high - a.low < period) * (a.low * a.high >= 0)
    unbroken, split = short * (ends[0] <= ends[1]), short * (a.low >= 0)
    return Range(
        ca.if_else(unbroken + split * (late is True), ends[0], -period * (a.low < 0)),
        ca.if_else(unbroken + split * (late is False), ends[1], period * (a.high > 0)),
    )


_RULES: dict[int, Callable[..., Range]] = {
    ca.OP_ADD: _sum,
    ca.OP_SUB: lambda a, b: _sum(a, _negative(b)),
    ca.OP_NEG: _negative,
    ca.OP_TWICE: lambda a: _sum(a, a),
    ca.OP_MUL: _product,
    ca.OP_DIV: lambda a, b: _product(a, _reciprocal(b)),
    ca.OP_INV: _reciprocal,
    ca.OP_SQ: _square,
    ca.OP_FABS: _size,
    ca.OP_SQRT: _rising(ca.sqrt, least=0),
    ca.OP_LOG: _rising(ca.log, least=0),
    ca.OP_HYPOT: lambda a, b: _rising(ca.sqrt)(_sum(_square(a), _square(b))),
    ca.OP_SIN: lambda a: _wave(a, ca.sin, math.pi / 2),
    ca.OP_COS: lambda a: _wave(a, ca.cos, 0),
    ca.OP_FMOD: _left_over,
    **{
        getattr(ca, f"OP_{name.upper()}"): _rising(getattr(ca, name))
        for name in ("fmin", "fmax", "floor", "ceil", "sign", "exp", "expm1", "atan", "sinh", "tanh", "erf")
    },
    ca.OP_LT: _less,
    ca.OP_LE: lambda a, b: _not(_less(b, a)),
    ca.OP_NOT: _is_zero,
    ca.OP_AND: lambda a, b: _not(_rising(ca.fmax)(_is_zero(a), _is_zero(b))),
    ca.OP_OR: lambda a, b: _not(_rising(ca.fmin)(_is_zero(a), _is_zero(b))),
    ca.OP_IF_ELSE_ZERO: lambda condition, a: _choice(condition, a, Range(ca.SX(0), ca.SX(0))),
}


def evaluate_bounds(inputs: Symbolic, outputs: Symbolic, low: Symbolic, high: Symbolic) -> Symbolic:
    """`bound` for inputs whose ends are numbers: an array (2, outputs) of the lows, then the highs."""
    ends = ca.SX.sym("low", inputs.numel()), ca.SX.sym("high", inputs.numel())
    found = bound(inputs, outputs, *ends)
    table = ca.hcat([ca.SX(2, 0), *(ca.vertcat(*each) for each in found)])
    return ca.Function("bounds", [*ends], [table])(low, high).full()
