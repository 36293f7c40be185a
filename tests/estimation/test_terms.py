"""Every promise of the estimator holds, and removing any of its terms breaks one."""

import numpy as np
import pytest

from tests.certificate.plain import Plain
from tests.estimation.promises import PROMISES

WHOLE = Plain()
# (module, a fragment of its source, what takes its place, the promise that then breaks)
REMOVALS = [
    ("joint_set", "radius = math.sqrt(abs(points[i, 1 + i]))", "radius = 0.0", "ring"),
    ("joint_set", "radius += abs(points[i, g])", "pass", "cart"),
    ("joint_set", "if old != 0:", "if False:", "ring"),
    ("joint_set", "1 + 1 / ratio if", "1.0 if", "ring"),
    ("joint_set", "(1 + ratio) * ", "", "ring"),
    ("joint_set", "for first in (1, 1 + size):", "for first in ():", "ring"),
    ("joint_set", " + math.sqrt(abs(square))", "", "ring"),
    ("joint_set", "reach += abs(along[g])", "pass", "cart"),
    ("joint_set", "gain[i] * gain[j] * square - ", "-", "ring"),
    ("joint_set", "gain[i] *= bound", "gain[i] = 0.0", "cart"),
    ("updates", "= work.remainder[i]", "= 0.0", "erring lag"),
    ("updates", "work.slopes[i, j] * flow.radius[j, 0]", "0.0", "pushed lag"),
    ("updates", "if not n + m <= j < n + m + k:", "if j < n + m:", "gusty lag"),
    ("updates", "radius = at(flow.following.remainder, i)", "radius = 0.0", "erring lag"),
    ("updates", "radius += abs(at(flow.following.slopes, i, j))", "radius += 0", "cart"),
    ("updates", "abs(at(result.slopes, i, j) - slope)", "0", "unknown pole"),
    ("updates", "reach + output[count + j, 0]", "reach", "curved sensor"),
    ("updates", " + work.flow.kernel_output[sensing.count + j, 0]", "", "curved sensor"),
    ("updates", "bound = sensing.noise[j] + ", "bound = ", "cart"),
    ("updates", "surprise, sensing.noise[j] + WILD", "surprise, WILD", "erring lag"),
    ("updates", "if model.sensing.wraps[j] else", "if False else", "spinning"),
    ("updates", "= points[i, place], share", "= 0.0, share", "renewal"),
    ("updates", "share * half_width(frame, j)", "0.0", "renewal"),
    ("updates", "points[i, 0] += share * middle(frame, j)", "pass", "renewal"),
    ("steps", "reach + sensing.noise[j] + WILD", "reach + WILD", "erring lag"),
    ("steps", "math.tau - miss <= most", "False", "gears"),
    ("steps", "        _face_readings(model, readings, frame, points, added, work)\n", "", "first turn"),
    (
        "steps",
        "heard[j] = nearest_reading(model, j, readings[j], expected)",
        "heard[j] = readings[j]",
        "spinning",
    ),
    ("steps", "expected if as_good else math.nan", "expected", "dropped reading"),
    ("steps", "scratch.radius, 1.0)", "scratch.radius, 0.0)", "wall"),
    ("steps", "clear &= excess_of_reading(", "clear = excess_of_reading(", "wall"),
    ("steps", "range(len(actions) + 1)", "range(len(actions))", "gate"),
    ("steps", "bound_fences(scene, t, 1)", "bound_fences(scene, 0, 1)", "gate"),
    ("steps", " or scene.acts[row] != 0", "", "effort"),
    (
        "steps",
        "min(start[LOW, j], end[LOW, j]), max(start[HIGH, j], end[HIGH, j])",
        "end[LOW, j], end[HIGH, j]",
        "post",
    ),
]


@pytest.fixture(autouse=True)
def quiet_arithmetic():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", PROMISES)
def test_the_promise_holds(name):
    PROMISES[name](WHOLE)


@pytest.mark.parametrize(
    ("module", "old", "new", "promise"), REMOVALS, ids=[f"{each[0]}: {each[1].strip()}" for each in REMOVALS]
)
def test_removing_a_term_breaks_a_promise(module, old, new, promise):
    with pytest.raises(AssertionError):
        PROMISES[promise](Plain(module, old, new))
