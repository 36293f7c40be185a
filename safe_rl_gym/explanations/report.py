"""A problem's derivation in words, with what the guarantee rests on."""

import textwrap

import numpy as np

from safe_rl_gym.backups.backup import Backup, Kind
from safe_rl_gym.certificate.plants import HIGH, LOW
from safe_rl_gym.derivation import Safeguards
from safe_rl_gym.estimation.estimator import STEPS_TO_TRUST
from safe_rl_gym.explanations.wording import coefficient_name, numbers, state_names, steps
from safe_rl_gym.guard import Request, scratch
from safe_rl_gym.guarded_step import Plans
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.bounds import DEFAULT_MODEL_ERROR, Bounds
from safe_rl_gym.plant.context import Context
from safe_rl_gym.plant.coverage import DATA_REACH, STOPPED
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.settings import Settings

_WIDTH = 110


def describe(safeguards: Safeguards, goal: Array, box: Array, beta: float | None = None) -> str:
    """`box` holds the coefficients that remain possible. `beta` is an agent's, if the report is."""
    bounds = safeguards.bounds
    plant, declared = bounds.plant, bounds.plant.declared
    sections = [
        [f"States: {plant.n}, actions: {plant.m}, seconds per step: {declared.dt:g}"],
        _states(bounds, goal),
        _limits_and_rest(bounds),
        _backups(safeguards),
        ["The guarantee rests on these assumptions:", *_assumptions(plant, box)],
        ["These parts of it are searched or estimated, not proved:", *_estimates(safeguards, box, beta)],
        *_on_log(plant),
        ["The limits hold at the sampling instants."],
    ]
    return "\n\n".join("\n".join(section) for section in sections)


def parameter_ranges(plant: Plant, box: Array) -> dict[str, tuple[float, float]]:
    """A parameter that acts only through a term which is learned as one number keeps its declared range."""
    ranges, coefficients = plant.declared.parameter_ranges, plant.coefficients
    for i in np.flatnonzero(coefficients.plain):
        ranges[:, coefficients.members[i][0]] = box[LOW, i], box[HIGH, i]
    return dict(zip(plant.declared.parameter_names, zip(*ranges.tolist(), strict=True), strict=True))


def data_region(plant: Plant, context: Context, when: str) -> list[str]:
    """Where a model that was fitted to a log is trusted, if it is one."""
    if (coverage := plant.declared.coverage) is None:
        return []
    low, high = coverage.extent(context).clip(plant.low, plant.high)
    stopped = context.by_name[DATA_REACH][STOPPED]
    return _bullets(
        f"{when}, plans keep the state and action where the data reach: between {numbers(low)} and "
        f"{numbers(high)}, less the corners that have none. Steps that fit widen that. Of its {len(stopped)} faces, "
        f"{stopped.sum():g} have stopped where the model gives out."
    )


def _on_log(plant: Plant) -> list[list[str]]:
    if (coverage := plant.declared.coverage) is None:
        return []
    heading = "The equations come from a log, so the evidence for them is statistical, and no proof:"
    region = data_region(plant, plant.declared.world.context, "At first")
    return [[heading, *_bullets(*coverage.evidence), *region]]


def _states(bounds: Bounds, goal: Array) -> list[str]:
    declared = bounds.plant.declared
    table = [("state", "limits", "operating range", "goal", "model error")]
    for i, name in enumerate(declared.state_names):
        relative = bounds.parked[i] and declared.model_error is None
        table.append(
            (
                name,
                _declared(declared.state_low[i], declared.state_high[i]),
                _declared(declared.operating_low[i], declared.operating_high[i]),
                "" if np.isnan(goal[i]) else f"{goal[i]:.12g}",
                f"{100 * bounds.relative_error[i]:g}% of its change"
                if relative
                else f"{bounds.model_error[i]:.3g}",
            )
        )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def _limits_and_rest(bounds: Bounds) -> list[str]:
    plant, declared, n = bounds.plant, bounds.plant.declared, bounds.plant.n
    lines = [f"Action limits: {', '.join(map(_declared, declared.action_low, declared.action_high))}"]
    if len(declared.choices):
        lines.append(
            f"Discrete actions: {len(declared.choices)}. A backup switches among them, and wants their average"
        )
    lines += [
        f"Constraint {k}: {_declared(*row)} @ x <= {declared.constraint_bounds[k]:.12g}"
        for k, row in enumerate(declared.constraint_rows)
    ]
    if declared.n_own_fences:
        swept = plant.scene(bounds.tick.stride).swept.sum()
        lines.append(
            f"constraints(x, u, p) has {declared.n_own_fences} values, of which {swept} also hold between steps"
        )
    if declared.ramps:
        lines.append(f"The most that each action changes in a step: {_declared(*declared.action_rate)}")
    if declared.angles.any():
        lines.append(f"Angles that wrap: {state_names(plant, declared.angles)}")
    if declared.model_error is None:
        lines.append("No model_error is declared, so the default is allowed for.")
        if bounds.error_share < DEFAULT_MODEL_ERROR:
            lines.append(
                f"It is {DEFAULT_MODEL_ERROR / bounds.error_share:g} times smaller than usual, as no backup holds "
                "this plant against more. Check that your equations are that exact."
            )
    lines.append(
        f"Equilibrium nearest the goal: state {numbers(plant.anchor[:n])}, action {numbers(plant.anchor[n:])}"
    )
    if plant.symmetric.any():
        lines.append(f"The dynamics do not depend on: {state_names(plant, plant.symmetric)}")
    if bounds.roaming.any():
        lines.append(f"These need never come to rest: {state_names(plant, bounds.roaming)}")
    stride = bounds.tick.stride
    held = (
        "a plan changes its action at every step"
        if stride == 1
        else f"a plan holds each action for {stride} steps"
    )
    return [*lines, f"Stride: {stride} ({held})"]


def _backups(safeguards: Safeguards) -> list[str]:
    plant, backups, lines = safeguards.bounds.plant, safeguards.backups, []
    for number, family in enumerate(sorted({backup.family for backup in backups}), 1):
        members = [backup for backup in backups if backup.family == family]
        first = members[0]
        lines.append(f"Backup {number}: {_kind(plant, first)}")
        if first.gain.any():
            lines += [f"  gain of action {j}: {numbers(row)}" for j, row in enumerate(first.gain)]
        if first.observer:
            lines.append(
                "  acting on an observer's estimate" + ", one tick ahead" * (plant.declared.delay > 0)
            )
        if len(members) > 1:
            lines.append(f"  with gains for {len(members) - 1} more equilibria")
        if first.parking:
            lines.append(
                f"  parked, or left where they stop: {state_names(plant, first.parked & ~safeguards.bounds.roaming)}"
            )
    kinds = {backup.kind for backup in backups}
    for keyword, kind in [("backup", Kind.OWN), ("backup_gain", Kind.REGULATOR)]:
        if getattr(plant.declared, keyword) is not None and kind not in kinds:
            lines.append(
                f"Your {keyword}= is not used: it was never certified, at any equilibrium that was tried."
            )
    return lines


def _kind(plant: Plant, backup: Backup) -> str:
    if backup.kind is Kind.REGULATOR:
        whose = "a regulator" if plant.declared.backup_gain is None else "your backup_gain"
        return f"{whose}, about state {numbers(backup.anchor[: plant.n])}"
    if backup.kind is Kind.CONSTANT:
        return f"the constant action {numbers(backup.offset)}"
    return "your own backup(x, p)" if backup.kind is Kind.OWN else "a brake"


def _assumptions(plant: Plant, box: Array) -> list[str]:
    declared, coefficients = plant.declared, plant.coefficients
    when, keyword = ("never change", "never") if declared.one_plant else ("change only at a reset", "reset")
    lines = ["- The plant follows the equations, to within the model error at each step."]
    if declared.unmodelled.any():
        lines.append(
            f"- A smooth term of the state and the action adds at most {_declared(*declared.unmodelled)} more."
        )
    if declared.parameter_names:
        lines.append(f'- Its parameters {when} (parameters_change="{keyword}"), and lie in their ranges:')
    remaining = parameter_ranges(plant, box)
    for name, ends in zip(declared.parameter_names, declared.parameter_ranges.T, strict=True):
        lines.append(f"  {name} in {_declared(*ends)}{_narrowed(ends, np.array(remaining[name]))}")
    for i in np.flatnonzero(np.logical_not(coefficients.plain)).tolist():
        ends = coefficients.ranges[:, i]
        lines.append(
            f"  {coefficient_name(plant, i)}, learned as one number, in {numbers(ends)}"
            + _narrowed(ends, box[[LOW, HIGH], i])
        )
    noise = declared.sensors.noise if declared.sensors else declared.sensor_noise
    return lines + _bullets(
        *_on_surroundings(plant),
        f"Sensor noise stays within {_declared(*noise)}, and the disturbance within "
        f"{_declared(*declared.disturbance)}.",
        *_on_hardware(plant),
        "Each episode starts where a plan can be certified, and each action is applied as given.",
    )


def _on_hardware(plant: Plant) -> list[str]:
    declared, found = plant.declared, []
    if declared.sensors is not None and plant.start is not None:
        found.append(
            f"The readings are {', '.join(declared.sensors.names)}. A reset leaves the state between "
            f"{numbers(plant.start[0])} and {numbers(plant.start[1])}. If a reading that a backup needs is dropped or "
            "wild, the state is judged afresh. A reading that a possible state could give is taken to be right."
        )
    if declared.delay:
        found.append(f"Each action takes effect {steps(declared.delay)} after it is sent.")
    if declared.delay or declared.ramps:
        found.append(f"Before a reset's first action, {numbers(plant.resting_action)} was sent.")
    return found


def _on_surroundings(plant: Plant) -> list[str]:
    world, names = plant.declared.world, plant.declared.state_names
    found = [
        f"The signal {name} stays in {_declared(*ends)} at every step."
        for name, ends in zip(world.signal_names, world.signal_ranges.T, strict=True)
    ]
    for i in np.flatnonzero(np.isfinite(plant.assumed).any(axis=0)):
        why = "no action moves it" if plant.world[i] else "the equations clip it"
        found.append(f"{names[i]} stays in {_declared(*plant.assumed[:, i])} by itself, as {why}.")
    if binding := [
        name
        for name, (place, _) in world.context.places.items()
        if world.context.binding[place].any() and name != DATA_REACH
    ]:
        found.append(f"The context is the true one. A status holds until this changes: {', '.join(binding)}.")
    if world.timed:
        found.append("The time is the steps since the reset, times dt.")
    return found


def _estimates(safeguards: Safeguards, box: Array, beta: float | None) -> list[str]:
    plant, stride, found = safeguards.bounds.plant, safeguards.bounds.tick.stride, []
    probed = _probed_ranges(safeguards, box)
    names = [
        ", ".join(coefficient_name(plant, i) for i in np.flatnonzero(each).tolist())
        for each in (probed, ~probed)
    ]
    if probed.any():
        found.append(
            f"Ranges that are probed at their ends, and at some values between, rather than covered: {names[0]}. "
            "A value between those probed is taken to be no worse."
            + f" Covered for every value: {names[1]}."
            * bool(names[1])
        )
    if safeguards.probed:
        found.append(
            "Curvature is probed at corners of each set, as its enclosure does not close on this plant. A point "
            "between the corners is taken to be no worse."
        )
    if plant.declared.continuous or safeguards.bounds.tick.rate.stages > 1:
        found.append("The integrator's error is an estimate, from halving its step and from sampled points.")
    if stride > 1:
        found.append(f"The motion within a stride of {stride} steps is an estimate, from points along it.")
    elif plant.declared.continuous and plant.scene(1).swept.any():
        found.append("How far the path between two steps bends is an estimate, from points along it.")
    if plant.declared.measurement_noise.any():
        found.append(
            f"The readings in info[{plant.declared.measurement_key!r}] are taken to be Gaussian. Each learned range "
            f"allows for beta{'' if beta is None else f' = {beta:g}'} standard deviations, so it can miss the truth "
            "by chance. That holds for each fit, and not for all time at once."
        )
    if plant.declared.unmodelled.any():
        found.append(
            "Near its data, the unmodelled term is taken to lie within beta standard deviations of a Gaussian process, "
            "whose length scales are fitted. A term that is far rougher where the plant has not been would mislead it."
        )
    if plant.declared.sensors is not None:
        found.append(
            "If the set around the state is lost, as after bad readings, a new one is guessed. That is taken to hold "
            f"the state once {STEPS_TO_TRUST} steps have fitted it."
        )
    if plant.sensors.deviation.any():
        found.append(
            f"The readings' Gaussian noise is allowed beta{'' if beta is None else f' = {beta:g}'} standard "
            "deviations. So at any one step, a state may be outside its set by chance."
        )
    if plant.declared.world.switches and plant.declared.continuous:
        found.append(
            "What a switch in the equations adds by flipping within a step is an estimate, from sampled points."
        )
    found += plant.declared.remarks
    return _bullets(*found, "Rounding in the certificate's own arithmetic is not bounded.")


def _probed_ranges(safeguards: Safeguards, box: Array) -> np.ndarray:
    """(k,) read from how the guard itself lays the box out, so that the report cannot disagree with it."""
    plant = safeguards.bounds.plant
    safeguards.guard(Settings(), np.float64).decide(
        Plans.new(), Request(box.copy(), plant.anchor[: plant.n].copy(), None)
    )
    radius = scratch()["search"]["certificate"]["plants"]["radius"][0, : plant.k]
    return (radius == 0) & (box[HIGH] > box[LOW])


def _narrowed(declared: Array, now: Array) -> str:
    return "" if np.array_equal(declared, now) else f", now [{now[0]:.6g}, {now[1]:.6g}]"


def _declared(*values: float) -> str:
    return f"[{', '.join(f'{value:.12g}' for value in values)}]"


def _bullets(*texts: str) -> list[str]:
    return [textwrap.fill(text, _WIDTH, initial_indent="- ", subsequent_indent="  ") for text in texts]
