"""Every promise holds, and removing any term of the certificate breaks one."""

import numpy as np
import pytest

from tests.certificate.plain import Plain
from tests.certificate.promises import PROMISES, cart_at_the_edge

WHOLE = Plain()
ROLLOUT, FAST, RESTING = "cart, fast, rollout", "cart, fast, tail", "cart, resting, tail"
# (module, a fragment of its source, what takes its place, the promise that then breaks)
REMOVALS = [
    ("rollout", "model.reading[j] if i == j", "0.0 if i == j", ROLLOUT),
    ("rollout", "not excess_of_reading(model, state, -1.0) <= 0", "False", "wild starts"),
    ("rollout", "!= as_sent(options, j, plan.inputs[0, j])", "is None", "wild starts"),
    ("rollout", "!= law.offset[j]", "is None", "parking offset"),
    ("rollout", "range(certificate.plants.batches)", "range(1)", "batches"),
    ("rollout", "model.tick.stride > 1 and", "False and", "early turn"),
    ("rollout", "return excess <= 0", "return True", ROLLOUT),
    ("rollout", "return outcome == SHOWN", "return True", RESTING),
    ("tick", "abs(gain) * model.reading[i]", "0", RESTING),
    ("tick", " + model.disturbance[j]", "", RESTING),
    ("tick", "at(flow.kernel_output, m + j)", "0", "own law"),
    ("tick", "at(flow.radius, i) + model.reading[i]", "at(flow.radius, i)", "own law"),
    ("tick", "under_gap + over_gap", "under_gap", "saturation"),
    ("tick", "under_gap + over_gap", "over_gap", "saturation below"),
    ("tick", "abs(slope) * at(tick.swing, j)", "0", "curved action"),
    ("tick", "(lost + at(tick.inputs, j))", "at(tick.inputs, j)", "saturated mixes"),
    ("tick", "(lost + at(tick.inputs, j))", "lost", "mixes"),
    ("tick", "stray + reach(", "reach(", "guide"),
    ("tick", " + reach(tube, tick.row, 0)\n", "\n", "guide"),
    ("tick", "at(result.remainder, j) if i == j", "spread(0) if i == j", ROLLOUT),
    ("tick", "at(result.slopes, i, j) * at(tick.inputs, j - n)", "0", ROLLOUT),
    ("tick", " + added", "", ROLLOUT),
    ("tick", "map_rows(model.n, lasting,", "(model.n, lasting,", "cart, fast, rollout"),
    ("tick", "at(tube.radius, limit) + ", "", ROLLOUT),
    ("tick", " + at(tick.flow.bulge, limit)", "", "peak within a tick"),
    ("tick", "limit >= first_row", "False", "slanted wall, fast, rollout"),
    ("tick", "value + by_box", "value", "slanted wall, fast, rollout"),
    ("tick", "value + reach(tube, tick.row, 0)", "value", "slanted wall, fast, rollout"),
    ("tick", "2 * at(tick.flow.detour, i, n + j)", "0", "every step of a stride"),
    ("tick", " + abs(weight) * at(tick.flow.bulge, i)", "", "turn before a constraint"),
    ("tick", "slope * centre + limits", "centre + under_slope * under - over_slope * over", "wild offsets"),
    ("tick", " - through * at(tick.shift, j)", "", "shifted box"),
    ("tick", " + abs(off_centre)", "", "shifted mixes"),
    (
        "sets",
        " + sum_along(tube.n, tube.lasting, tube.covered, rows, row)",
        "",
        "slanted wall, fast, rollout",
    ),
    ("tick", "range(tick.residuals)", "range(0)", "probed tick"),
    ("plants", "abs(box[SHEAR + j, i]) * plants.radius[j]", "0", "probed slab"),
    ("sets", "total += abs(a) + ", "total += ", "blocks"),
    ("sets", "first + 1 < count", "False", "blocks"),
    ("sets", "first + 2 < count", "False", "blocks"),
    ("sets", "total += root(abs(square))", "pass", "ellipsoid"),
    ("sets", "total = sum_along(", "total = 0 * sum_along(", "full zonotope"),
    ("sets", "map_rows(n, tube.generators,", "(n, tube.generators,", "full zonotope"),
    ("sets", "map_rows(n, tube.shape,", "(n, tube.shape,", "ellipsoid"),
    ("sets", "at(tube.sizes, 0) + size if", "size if", "ellipsoid"),
    ("sets", "at(tube.parts, i, j) + part if", "part if", "ellipsoid"),
    ("sets", "total + size,", "total,", "ellipsoid"),
    ("sets", " + earlier", "", "ellipsoid"),
    ("sets", "root(abs(at(tube.shape, i, i)))", "spread(0)", "ellipsoid"),
    ("sets", "abs(at(tube.generators, g, i))", "0", "full zonotope"),
    ("sets", "abs(at(tube.lasting, g, i))", "0", ROLLOUT),
    ("tail", "inside = False", "pass", "runaway"),
    ("tail", "if row < boxed and not (", "if row < n and not (", "unstable"),
    ("tail", "abs(at(tail.powers, row, i)) * at(tail.distance, i)", "0", "slow"),
    ("tail", "radius + by_box", "radius", FAST),
    ("tail", " + reach_of_noise(tube, tail.powers, row)", "", FAST),
    ("tail", "radius += sum_along(", "radius += 0 * sum_along(", RESTING),
    ("tail", "= at(tube.lasting, g, i)", "= 0", FAST),
    ("tail", "abs(product) * at(tick.inputs, j)", "0", RESTING),
    ("tail", "abs(at(tail.powers, row, j)) * at(result.remainder, j)", "0", RESTING),
    ("tail", "    carry_coefficients(model", "    (model", RESTING),
    ("tail", "row - model.mixes if row", "NO_LIMIT if row", "slanted wall, resting, tail"),
    ("tail", "summed + abs(weight) * at(flow.radius, i)", "summed", "parking on any box"),
    ("tail", "not stays_parked(model, law, tick, tube, tail.spare)", "False", "parking on any box"),
    ("tail", "largest(needed - at(flow.spread, i)) <= 0", "True", "stale guide"),
    ("tail", "abs(at(flow.following.slopes, i, j) - at(flow.guide, i, j))", "0", "stale guide"),
    ("tail", "needed += abs(centre)", "pass", "drifting guide"),
    ("tail", "abs(weight) * at(tail.bulge, i)", "0", "turn within the tail"),
    ("tail", "sum_along(n, tick.residual, tick.residuals, tail.powers, row)", "0", "probed tail"),
    ("tail", "* at(tick.slope, j) * at(tick.shift, j)", "* 0", "shifted guide"),
    ("parking", "largest(abs(at(flow.centre, i))) != 0", "False", "parking off centre"),
    ("parking", " + travel", "", "parking on any box"),
    ("parking", " / (1 - shrinkage)", "", "parking on any box"),
    ("parking", "not largest(shrinkage) < 1", "False", "brake too weak"),
    ("parking", "abs(at(tick.closed, i, j))", "0", "parked inputs"),
    ("flow", "abs(slope) * at(stage.remainder, source)", "0", "stages"),
    ("flow", "weight * at(rate.remainder, i)", "0", "stages"),
    ("flow", "abs(slope) * at(radius, j)", "0", "stages"),
    ("flow", "share * at(flow.spread, i)", "0", "guided stages"),
    ("flow", "abs(at(state.slopes, i, j) - share * at(flow.guide, i, j))", "0", "guided stages"),
    ("flow", "remainder = at(later.remainder, i)", "remainder = 0", "chain"),
    ("flow", "abs(at(later.slopes, i, source))", "0", "chain"),
    ("flow", "radius += abs(at(result.slopes, i, j))", "radius += 0", "chain"),
    ("flow", "= abs(correction)", "= 0", "integrator"),
    ("flow", "spread(stepper.error[i] + ", "spread(", RESTING),
    ("flow", "abs(at(result.slopes, i, j)) * carried", "0", "carried error"),
    ("flow", "at(flow.detour, i, j) * at(flow.radius, j)", "0", "every step of a stride"),
    ("flow", "larger(at(flow.bulge, i), peak)", "peak", "peak within a tick"),
    ("flow", " + abs(after - before) / 8", "", "peak between substeps"),
    ("flow", "larger(abs(at(result.slopes, i, i)), 1)", "1", "growing error"),
    ("flow", " + stepper.stride * flow.widening[i]", "", "widening"),
    ("flow", " + stepper.stride * flow.widening[j]", "", "widening"),
    ("flow", "stepper.relative_error[i] * change", "0", "relative error"),
    ("flow", "abs(at(result.value, i) - at(flow.centre, i))", "0", "relative error"),
    ("flow", "change += abs(", "change += 0 * abs(", "relative error"),
    ("commitment", "not certify(", "False and certify(", "fall-back"),
    ("commitment", "commitment.holds = 0", "pass", "fall-back"),
    ("commitment", "commitment.age += 1", "pass", "fall-back"),
    ("commitment", " - model.reading[i]", "", "fall-back"),
    ("commitment", " + model.reading[i]", "", "fall-back"),
    ("prediction", "abs(at(flow.following.slopes, i, j))", "0", "fall-back"),
]


@pytest.fixture(autouse=True)
def quiet_arithmetic():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", PROMISES)
def test_the_promise_holds(name):
    PROMISES[name](WHOLE)


@pytest.mark.parametrize(("manoeuvre", "first_try"), [("fast", 6), ("resting", 0)])
def test_the_edge_is_close_to_the_true_one(manoeuvre, first_try):
    assert cart_at_the_edge(WHOLE, "cart", manoeuvre, first_try) < 0.02


@pytest.mark.parametrize(
    ("module", "old", "new", "promise"), REMOVALS, ids=[f"{each[0]}: {each[1].strip()}" for each in REMOVALS]
)
def test_removing_a_term_breaks_a_promise(module, old, new, promise):
    with pytest.raises(AssertionError):
        PROMISES[promise](Plain(module, old, new))
