"""Terms that switch where the plant rests, such as dry friction, taken as signals.

A set that holds the rest holds both sides of such a switch. An enclosure then bounds its effect on each state alone,
as if it could push one forwards and another back. As a signal with the term's range, it keeps its direction.
"""

from dataclasses import replace

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import FAR, Array, Symbolic
from safe_rl_gym.numerics.graphs import arguments, behind_jumps, nodes, replaced, terms_of
from safe_rl_gym.numerics.intervals import evaluate_bounds
from safe_rl_gym.plant.declaration import Declaration
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.plant.sizes import MAX_SIGNALS

_NEAR, _SHARP = 0.1, 0.7  # within so much of a scale, a switch goes through this share of its values
_POINTS = 41


def without_switches(plant: Plant) -> Declaration | None:
    """A declaration that allows all that the plant's does, or None if it has no switch."""
    declared, world = plant.declared, plant.declared.world
    x, u, _, context, time = declared.fences.sx_in()
    p, signals, drives = map(
        ca.SX.sym, "psd", [len(declared.parameter_names), world.n_signals, world.n_drives]
    )
    result = declared.equations(x, u, ca.vertcat(p, signals, drives))
    found: dict[int, tuple[str, Array]] = {}
    for i, name in enumerate(declared.state_names):
        waiting = terms_of(result, ca.vertcat(x[i], p))
        while waiting:
            term = waiting.pop()
            if term.element_hash() not in found and any(ca.is_equal(each, x[i]) for each in nodes(term)):
                ends = _range_of_switch(plant, i, term, ca.vertcat(x[i], p))
                waiting += arguments(term) if ends is None else []
                found |= {} if ends is None else {term.element_hash(): (f"what switches with {name}", ends)}
    fresh = ca.SX.sym("switch", len(found))
    result = replaced(result, dict(zip(found, ca.vertsplit(fresh), strict=False)))
    if not 0 < len(found) <= MAX_SIGNALS - world.n_signals or behind_jumps(result, [fresh]).any():
        return None
    names, ranges = zip(*found.values(), strict=True)
    unknown, fences = (
        ca.vertcat(p, signals, fresh),
        declared.fences(x, u, ca.vertcat(p, signals), context, time),
    )
    return replace(
        declared,
        equations=ca.Function("equations", [x, u, ca.vertcat(unknown, drives)], [result]),
        fences=ca.Function("fences", [x, u, unknown, context, time], [fences]),
        world=replace(
            world,
            signal_names=world.signal_names + names,
            signal_ranges=np.column_stack([world.signal_ranges, *ranges]),
            switches=len(found),
        ),
    )


def _range_of_switch(plant: Plant, i: int, term: Symbolic, inputs: Symbolic) -> Array | None:
    """[low, high] for every value of the state and the parameters, if this term of them is a switch."""
    declared, offsets = plant.declared, np.linspace(-1, 1, _POINTS)
    points = np.vstack(
        [plant.anchor[i] + plant.scale[i] * offsets, np.tile(declared.parameter_high, (_POINTS, 1)).T]
    )
    values = ca.Function("term", [inputs], [term])(points).full().ravel()
    if not np.ptp(values[np.abs(offsets) <= _NEAR * 1.01]) > _SHARP * np.ptp(values):
        return None
    # Not only within the limits, as the estimator goes on beyond them.
    box = np.column_stack([[-FAR, FAR], declared.parameter_ranges])
    ends = evaluate_bounds(inputs, term, *box)[:, 0]
    return ends if np.abs(ends).max() < FAR**0.5 else None
