"""Walking the nodes of a scalar CasADi expression."""

import casadi as ca

from safe_rl_gym.numerics.arrays import Symbolic


def nodes(result: Symbolic) -> list[Symbolic]:
    """Every node of a graph, each after its arguments."""
    order, seen, stack = [], set(), [(each, False) for each in ca.vertsplit(result)]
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
