"""Rewriting the equations in the numbers through which the parameters really act.

A term such as wind * cos(angle) is worst inside its ranges, and no data can tell its two parameters apart. Taken
as one coefficient, it is worst at an end, and can be learned. Its range holds every value that it can take.
"""

from dataclasses import dataclass

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.enclosure import enclose
from safe_rl_gym.numerics.graphs import applied, arguments, nodes, replaced, terms_of
from safe_rl_gym.plant.declaration import Declaration
from safe_rl_gym.plant.sizes import MAX_PARAMETERS

_CELLS = 1024  # into which an operation's arguments are split, to bound its result
_LOOSEST = 1.25  # a term whose bound is this much wider than its sampled values stays as it is


@dataclass(frozen=True, eq=False)
class Coefficients:
    equations: ca.Function  # the declared ones, with coefficients in place of the parameters
    fences: ca.Function  # likewise
    sensors: ca.Function  # (x, coefficients) -> the readings, which are the states if none are declared
    of_parameters: ca.Function
    ranges: Array  # (2, k)
    members: tuple[tuple[int, ...], ...]  # the declared parameters in each
    plain: tuple[bool, ...]  # whether it is just its one parameter

    def __len__(self) -> int:
        return len(self.members)


def find_coefficients(declared: Declaration) -> Coefficients:
    n, world, (x, u, _, context, time) = declared.n_states, declared.world, declared.fences.sx_in()
    p, signals, drives = map(
        ca.SX.sym, "psd", [len(declared.parameter_names), world.n_signals, world.n_drives]
    )
    result = ca.vertcat(
        declared.equations(x, u, ca.vertcat(p, signals, drives)),
        declared.fences(x, u, ca.vertcat(p, signals), context, time),
        x if declared.sensors is None else declared.sensors.function(x, p),
    )
    terms = terms_of(result, p)
    members = [tuple(np.flatnonzero(ca.which_depends(term, p, 1, False)).tolist()) for term in terms]
    uses = np.bincount([index for each in members for index in each], minlength=p.numel())
    bounds = {p[i].element_hash(): declared.parameter_ranges[:, i] for i in range(p.numel())}

    merged, remaining, room = [], uses.copy(), MAX_PARAMETERS - np.count_nonzero(uses)
    for term, inside in zip(terms, members, strict=True):
        values, monotone = _sample(term, p, declared, inside)
        if (len(inside) > 1 and (uses[list(inside)] == 1).all()) or not monotone:
            low, high = _bound(term, bounds)
            # A term takes the place of those of its parameters that no other term still uses.
            freed = (remaining[list(inside)] == 1).sum()
            if 0 < high - low <= _LOOSEST * np.ptp(values) and room + freed > 0:
                merged.append((term, inside, (low, high)))
                remaining[list(inside)] -= 1
                room += freed - 1
    fresh = ca.SX.sym("coefficient", len(merged))
    result = replaced(result, {term.element_hash(): fresh[i] for i, (term, _, _) in enumerate(merged)})
    kept = [i for i in range(p.numel()) if ca.depends_on(result, p[i])]
    ranges = [*declared.parameter_ranges.T[kept], *(bound for _, _, bound in merged)]
    plain = ca.vcat([ca.SX(0, 1), *(p[i] for i in kept)])
    unknown, readings = ca.vertcat(plain, fresh, signals), n + declared.n_fences
    return Coefficients(
        equations=ca.Function("equations", [x, u, ca.vertcat(unknown, drives)], [result[:n]]),
        fences=ca.Function("fences", [x, u, unknown, context, time], [result[n:readings, 0]]),
        sensors=ca.Function("sensors", [x, ca.vertcat(plain, fresh)], [result[readings:, 0]]),
        of_parameters=ca.Function("coefficients", [p], [ca.vertcat(plain, *(term for term, _, _ in merged))]),
        ranges=np.reshape(ranges, (-1, 2)).T.copy(),
        members=(*((i,) for i in kept), *(inside for _, inside, _ in merged)),
        plain=(True,) * len(kept) + (False,) * len(merged),
    )


def _sample(
    term: Symbolic, p: Symbolic, declared: Declaration, inside: tuple[int, ...]
) -> tuple[Array, bool]:
    """Values of a term that include about its extremes, and whether it is monotone along each parameter."""
    if term.is_symbolic():
        return declared.parameter_ranges[:, inside[0]], True
    function, grids = (
        ca.Function("term", [p], [term]),
        np.linspace(declared.parameter_ranges[0], declared.parameter_ranges[1], 33),
    )
    values, monotone = [], True
    for pick in (np.argmin, np.argmax):
        point = declared.draw_parameters(1, np.random.default_rng(0))[0]
        for axis in 2 * inside:
            tried = np.tile(point, (len(grids), 1))
            tried[:, axis] = grids[:, axis]
            found = function(tried.T).full().ravel()
            point, changes = tried[pick(found)], np.diff(found)
            values.append(found)
            monotone &= bool(changes.min() >= 0 or changes.max() <= 0)
    return np.concatenate(values), monotone


def _bound(term: Symbolic, bounds: dict[int, Array]) -> Array:
    """[low, high] by interval arithmetic, which is tight where each parameter appears once."""
    for node in nodes(term):
        if node.element_hash() in bounds:
            continue
        if node.is_constant():
            bounds[node.element_hash()] = np.full(2, float(node))
            continue
        given = [None if each.is_constant() else bounds[each.element_hash()] for each in arguments(node)]
        count = sum(each is not None for each in given)
        free, centre, radius = (ca.SX.sym("s", count) for _ in range(3))
        symbols = iter(ca.vertsplit(free))
        operation = applied(node, [each if each.is_constant() else next(symbols) for each in arguments(node)])
        value, remainder, slopes = enclose(free, operation, centre, radius)
        reach = ca.mtimes(ca.fabs(slopes), radius) + remainder
        edges = [
            np.linspace(each[0], each[1], round(_CELLS ** (1 / count)) + 1)
            for each in given
            if each is not None
        ]
        centres = np.reshape(np.meshgrid(*[(each[1:] + each[:-1]) / 2 for each in edges]), (count, -1))
        radii = [(each[1] - each[0]) / 2 for each in edges]
        ends = ca.Function("ends", [centre, radius], [ca.vertcat(value - reach, value + reach)])(
            centres, radii
        ).full()
        bounds[node.element_hash()] = np.array([ends[0].min(), ends[1].max()])
    return bounds[term.element_hash()]
