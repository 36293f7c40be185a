"""What the certificate must allow for, item by item, and a plant without some of it.

A refusal and a stuck agent both find their cause by asking the certificate again with items left out. Nothing that
is made here ever guards a step.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from safe_rl_gym.certificate.plants import ESTIMATE, HIGH, LOW
from safe_rl_gym.explanations.wording import coefficient_name, listed, steps
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.bounds import Bounds
from safe_rl_gym.plant.plant import Plant

RANGE, READINGS = "range", "readings"
TIMING = ("delay", "action_rate")  # without which the backups are other ones
_LEFT = 1e-3  # of a range that is left out: the derivation divides by its width
_MOST_SINGLES = 4  # of one kind that are tried alone, as a try may take a whole derivation


class Doubt(NamedTuple):
    kind: str  # RANGE, or a keyword of the declaration
    entry: int  # the coefficient, state or action
    name: str


def find_doubts(bounds: Bounds, box: Array) -> list[Doubt]:
    """All that is not zero, with the largest of each kind first."""
    plant, declared, n = bounds.plant, bounds.plant.declared, bounds.plant.n
    left = (box[HIGH] - box[LOW]) / np.diff(plant.coefficients.ranges, axis=0)[0]
    default = "default " * (declared.model_error is None)
    kinds = {
        RANGE: (
            left * (bounds.influence.sum(axis=1) + 1e-12),
            [f"the range of {coefficient_name(plant, i)}" for i in range(plant.k)],
        ),
        "sensor_noise": (
            declared.sensor_noise / plant.reach,
            [f"the sensor_noise on {name}" for name in declared.state_names],
        ),
        READINGS: (
            np.zeros(0) if declared.sensors is None else declared.sensors.noise + declared.sensors.deviation,
            [
                f"the noise on the reading of {name}"
                for name in (declared.sensors.names if declared.sensors else ())
            ],
        ),
        "delay": (np.array([declared.delay]), [f"the delay of {steps(declared.delay)}"]),
        "action_rate": (
            plant.scale[n:] / declared.action_rate,
            [f"the action_rate of action {j}" for j in range(plant.m)],
        ),
        "disturbance": (
            declared.disturbance / plant.scale[n:],
            [f"the disturbance (the noise on action {j})" for j in range(plant.m)],
        ),
        "signals": (
            np.diff(declared.world.signal_ranges, axis=0)[0] > 0,
            [f"the signal {name!r}" for name in declared.world.signal_names],
        ),
        "unmodelled": (
            declared.unmodelled / plant.reach,
            [f"the unmodelled term's bound on {name}" for name in declared.state_names],
        ),
        "model_error": (
            bounds.model_error / plant.reach,
            [f"the {default}model_error of {name}" for name in declared.state_names],
        ),
    }
    return [
        Doubt(kind, i, names[i])
        for kind, (sizes, names) in kinds.items()
        for i in np.argsort(-1.0 * sizes, kind="stable").tolist()
        if sizes[i] > 0
    ]


def blame(doubts: Sequence[Doubt], works_without: Callable[[Sequence[Doubt]], bool]) -> list[Doubt]:
    """Few doubts without which it works, given that it does without them all."""
    needed = list(doubts)
    # Noise and error are cleared first: the default model_error is seldom what a user should change.
    for kind in dict.fromkeys(doubt.kind for doubt in reversed(doubts)):
        rest = [doubt for doubt in needed if doubt.kind != kind]
        if rest and works_without(rest):
            needed = rest
    for kind in dict.fromkeys(doubt.kind for doubt in needed):
        rest = [doubt for doubt in needed if doubt.kind != kind]
        own = [doubt for doubt in needed if doubt.kind == kind]
        singles = own[:_MOST_SINGLES] if len(own) > 1 else []
        needed = next(([*rest, doubt] for doubt in singles if works_without([*rest, doubt])), needed)
    return needed


def name_all(doubts: Sequence[Doubt]) -> str:
    return listed([doubt.name for doubt in doubts])


def remedy(doubts: Sequence[Doubt]) -> str:
    kinds = dict.fromkeys(doubt.kind for doubt in doubts)
    ranges = (
        "narrow that range" if sum(doubt.kind == RANGE for doubt in doubts) == 1 else "narrow those ranges"
    )
    special = {RANGE: ranges, "signals": "narrow its range in `signals`", "action_rate": "raise action_rate"}
    special[READINGS] = "lower its sensor_noise or sensor_std"
    return listed([special.get(kind, f"lower {kind}") for kind in kinds]).capitalize()


def box_without(box: Array, doubts: Sequence[Doubt]) -> Array:
    box = box[: ESTIMATE + 1].copy()
    for i in _entries(doubts, RANGE):
        box[:, i] = box[ESTIMATE, i] + _LEFT * (box[:, i] - box[ESTIMATE, i])
    return box


def plant_without(bounds: Bounds, doubts: Sequence[Doubt]) -> Plant:
    """It shares the compiled equations with the real one."""
    box = box_without(bounds.plant.declared_box, doubts)
    plant, changes = bounds.plant.with_ranges(box[[LOW, HIGH]]), dict[str, Any]()
    if calmed := _entries(doubts, "signals"):
        ranges = plant.declared.world.signal_ranges.copy()
        ranges[:, calmed] = plant.expected[calmed]
        changes["world"] = replace(plant.declared.world, signal_ranges=ranges)
    if exact := _entries(doubts, READINGS):
        kept = np.where(np.isin(np.arange(len(plant.sensors)), exact), _LEFT, 1)
        plant.sensors = replace(
            plant.sensors, noise=kept * plant.sensors.noise, deviation=kept * plant.sensors.deviation
        )
    if _entries(doubts, "delay"):
        changes["delay"] = 0
    for kind in {doubt.kind for doubt in doubts} - {RANGE, READINGS, "signals", "delay"}:
        changes[kind] = (
            bounds.model_error if kind == "model_error" else getattr(plant.declared, kind)
        ).copy()
        changes[kind][_entries(doubts, kind)] = np.inf if kind == "action_rate" else 0
    plant.declared = replace(plant.declared, **changes)
    if plant.declared.sensors is None:
        plant.sensors = replace(plant.sensors, noise=plant.declared.sensor_noise + plant.rounding[: plant.n])
    plant.declared_box = box
    return plant


def _entries(doubts: Sequence[Doubt], kind: str) -> list[int]:
    return [doubt.entry for doubt in doubts if doubt.kind == kind]
