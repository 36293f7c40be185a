"""One environment's plans as named arrays, and back. Native code checks no index, so each is checked here."""

from collections.abc import Iterator

import numpy as np

from safe_rl_gym.core import Core, Memory
from safe_rl_gym.decision import PerformancePlan
from safe_rl_gym.numerics.arrays import Indices
from safe_rl_gym.plant.context import Moment
from safe_rl_gym.settings import MAX_PERFORMANCE_HORIZON
from safe_rl_gym.storage.checked import MAX_COUNT, Checked, prefixed
from safe_rl_gym.storage.senses import read_senses, write_senses

# Both tables go by the last part of a field's name in `Plans`. A single float needs no entry.
USED_SHAPES = {
    "inputs": ("steps + 1", "actions"),
    "tube_low": ("steps", "states"),
    "tube_high": ("steps", "states"),
    "low": ("states",),
    "high": ("states",),
    **dict.fromkeys(("turns", "estimate", "bias"), ("states",)),
    "extra": ("limits",),
    **dict.fromkeys(("action", "owed", "unsent", "wanted", "applied", "swing"), ("actions",)),
}
LARGEST_VALUES = {
    "backup": "last backup",
    "steps": "steps",
    "readiness": "none",
    **dict.fromkeys(("engaged", "guessed", "holds", "lapsed", "has_start"), "flag"),
    **dict.fromkeys(("age", "first_try", "loyal", "premise", "step"), "count"),
    **dict.fromkeys(("corrections", "reversals", "unhindered", "unchecked"), "count"),
}
_SAME_LAW = 1e-9  # relative. A plan's offsets go with its very gain


def fields_of(records: np.ndarray, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Each number or array in one record, by its dotted name, as a view with a first axis of one."""
    for name in records.dtype.names or ():
        if records[name].dtype.names:
            yield from fields_of(records[name], f"{prefix}{name}.")
        else:
            yield prefix + name, records[name]


def write_memory(core: Core, memory: Memory) -> dict[str, np.ndarray]:
    plans = memory.copy().plans
    # No plan goes on from a wild reading, or from a step that was interrupted.
    if plans["readiness"][0] or not all(np.isfinite(used).all() for _, used in _used(core, plans)):
        plans["readiness"] = plans["commitment"]["holds"] = plans["commitment"]["lapsed"] = 0
    arrays = {name: np.nan_to_num(used[0]) for name, used in _used(core, plans)}
    performance = memory.performance
    if performance is None or not all(np.isfinite(part).all() for part in performance):
        n, m = core.problem.n_states, core.problem.n_actions
        performance = PerformancePlan(np.zeros((0, n + m)), np.zeros((0, n, n)))
    arrays["step"], arrays["has_senses"] = np.array(memory.step), np.array(memory.senses is not None)
    arrays |= prefixed("senses", write_senses(memory.senses)) if memory.senses else {}
    return arrays | {f"performance.{name}": np.array(part) for name, part in performance._asdict().items()}


def read_memory(
    saved: Checked, core: Core, saved_backups: np.ndarray, backups: np.ndarray, order: Indices, sent: Moment
) -> Memory:
    """`core` has the saved settings. The backups are rows of `fingerprint.of_backups`. See also `read_senses`."""
    plans, n, m = Memory.empty().plans, core.problem.n_states, core.problem.n_actions
    most = {
        "last backup": len(saved_backups) - 1,
        "steps": core.settings.safety_horizon,
        "none": 0,
        "flag": 1,
        "count": MAX_COUNT,
    }
    for name, used in _used(core, plans):
        if used.dtype.kind == "i":
            used[0] = saved.count(name, most[LARGEST_VALUES[name.rpartition(".")[2]]])
        else:
            used[0] = saved.numbers(name, *used.shape[1:])

    commitment, lessons = plans["commitment"], plans["lessons"]
    holds, (low, high) = commitment["holds"][0] or commitment["lapsed"][0], core.guard.limits
    action = commitment["action"][0, :m]
    saved.require(
        not holds or ((low <= action) & (action <= high)).all(), "commitment.action", "is out of range"
    )
    choices, owed = core.problem.declared.choices, np.abs(commitment["owed"][0, :m])
    saved.require((owed <= core.problem.plant.modulation.ripple).all(), "commitment.owed", "is out of range")
    exact = commitment["plan"]["steps"][0] + any(backup.parking for backup in core.problem.backups)
    for each in [action, *commitment["plan"]["inputs"][0, :exact, :m]]:
        possible = not (holds and len(choices)) or (choices == each).all(axis=1).any()
        saved.require(possible, "commitment", "holds an action that is none of the discrete ones")
    saved.require(not holds or commitment["plan"]["steps"][0] > 0, "commitment.plan", "has no steps")
    saved.require(
        not lessons["has_start"][0] or lessons["start"]["steps"][0] > 0, "lessons.start", "has no steps"
    )

    stages = saved.numbers("performance.stages", None, n + m)
    possible = not len(stages) or core.settings.performance_horizon <= len(stages) <= MAX_PERFORMANCE_HORIZON
    saved.require(possible, "performance.stages", "has another horizon")
    covariances = saved.numbers("performance.covariances", len(stages), n, n)

    # Another machine or release may derive other backups. The next state is then judged afresh.
    for index in (int(field[0]) for name, field in fields_of(plans) if name.endswith(".backup")):
        if index >= len(backups) or not np.allclose(saved_backups[index], backups[index], _SAME_LAW, 0):
            plans = Memory.empty().plans
    performance = PerformancePlan(stages, covariances, saved.count("performance.astray"))
    senses = (
        read_senses(saved.under("senses"), core.problem.plant, order, sent)
        if saved.flag("has_senses")
        else None
    )
    return Memory(plans, performance if len(stages) else None, saved.count("step"), senses=senses)


def _used(core: Core, plans: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """`fields_of`, cut to what this problem uses."""
    problem, steps = core.problem, core.settings.safety_horizon
    limits = problem.n_states + problem.n_actions + len(problem.declared.constraint_rows)
    sizes = {"states": problem.n_states, "actions": problem.n_actions, "limits": limits + 1}
    sizes |= {"steps": steps, "steps + 1": steps + 1}
    for name, field in fields_of(plans):
        axes = USED_SHAPES[name.rpartition(".")[2]] if field.ndim > 1 else ()
        yield name, field[(slice(None), *(slice(sizes[axis]) for axis in axes))]
