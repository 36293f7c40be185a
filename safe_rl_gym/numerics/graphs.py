"""Walking the nodes of a scalar CasADi expression."""

from collections.abc import Sequence

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Symbolic

# An operation that jumps has a zero derivative, which hides that its result depends on its argument.
_JUMPS = {
    *(ca.OP_SIGN, ca.OP_COPYSIGN, ca.OP_FLOOR, ca.OP_CEIL, ca.OP_FMOD, ca.OP_REMAINDER, ca.OP_CALL),
    *(ca.OP_LT, ca.OP_LE, ca.OP_EQ, ca.OP_NE, ca.OP_NOT, ca.OP_AND, ca.OP_OR, ca.OP_IF_ELSE_ZERO),
}


def nodes(result: Symbolic) -> list[Symbolic]:
    """Every node of a graph, each after its arguments."""
    order, seen, stack = [], set(), [(result[k], False) for k in range(result.numel())]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node.element_hash() not in seen:
            seen.add(node.element_hash())
            stack += [(node, True), *((argument, False) for argument in arguments(node))]
    return order


def arguments(node: Symbolic) -> list[Symbolic]:
    return [node.dep(i) for i in range(node.n_dep())]


def applied(node: Symbolic, operands: list[Symbolic]) -> Symbolic:
    """The node's operation, on other operands."""
    return (ca.SX.unary if len(operands) == 1 else ca.SX.binary)(node.op(), *operands)


def reads(result: Symbolic, parts: Sequence[Symbolic]) -> NDArray[np.bool_]:
    """(entries, parts): whether an entry holds any symbol of a part. Unlike a slope, this sees through a jump."""
    return _dependence(result, parts)[0]


def behind_jumps(result: Symbolic, parts: Sequence[Symbolic]) -> NDArray[np.bool_]:
    """The same, for the symbols that reach an entry through an operation which jumps."""
    return _dependence(result, parts)[1]


def _dependence(result: Symbolic, parts: Sequence[Symbolic]) -> NDArray[np.bool_]:
    """Each node gets a bit for each part that it holds, and a further one for each that it holds behind a jump."""
    count, result = len(parts), ca.densify(result)
    bits = {each.element_hash(): 1 << i for i, part in enumerate(parts) for each in ca.symvar(part)}
    for node in nodes(result):
        held = bits.get(node.element_hash(), 0)
        for operand in arguments(node):
            held |= bits[operand.element_hash()]
        bits[node.element_hash()] = held | (held % 2**count << count if node.op() in _JUMPS else 0)
    rows = [bits[result[k].element_hash()] for k in range(result.numel())]
    table = np.array([[row >> i & 1 for i in range(2 * count)] for row in rows], bool)
    return table.reshape(len(rows), 2, count).swapaxes(0, 1)


def terms_of(result: Symbolic, symbols: Symbolic) -> list[Symbolic]:
    """The largest parts of the graph that hold some of these symbols, and no others."""
    inside = {each.element_hash() for each in ca.vertsplit(symbols)}
    mixed, terms = set[int](), dict[int, Symbolic]()
    for node in nodes(result):
        key, operands = node.element_hash(), {each.element_hash(): each for each in arguments(node)}
        if (node.is_symbolic() and key not in inside) or mixed & operands.keys():
            mixed.add(key)
            terms |= {name: each for name, each in operands.items() if name in inside}
        elif inside & operands.keys():
            inside.add(key)
    terms |= {each.element_hash(): each for each in ca.vertsplit(result) if each.element_hash() in inside}
    return list(terms.values())


def replaced(result: Symbolic, replacements: dict[int, Symbolic]) -> Symbolic:
    """With other nodes in place of some, which are given by their `element_hash`."""
    new = dict(replacements)
    for node in nodes(result) if replacements else []:
        operands = arguments(node)
        if node.element_hash() not in new and any(each.element_hash() in new for each in operands):
            new[node.element_hash()] = applied(
                node, [new.get(each.element_hash(), each) for each in operands]
            )
    return ca.vcat([new.get(each.element_hash(), each) for each in ca.vertsplit(result)])


def with_branches(result: Symbolic) -> Symbolic:
    """With each minimum and maximum as a choice. CasADi's own slope of one divides, and so has no bound at a tie."""
    new: dict[int, Symbolic] = {}
    for node in nodes(result):
        operands: list[Symbolic] = [new.get(each.element_hash(), each) for each in arguments(node)]
        if node.op() in (ca.OP_FMIN, ca.OP_FMAX):
            taken, other = operands if node.op() == ca.OP_FMIN else operands[::-1]
            new[node.element_hash()] = ca.if_else(operands[0] < operands[1], taken, other)
        elif any(each.element_hash() in new for each in arguments(node)):
            new[node.element_hash()] = applied(node, operands)
    return ca.vcat([new.get(each.element_hash(), each) for each in ca.vertsplit(result)])
