"""A problem's derivation in words."""

from collections.abc import Sequence

import numpy as np

from safe_rl_gym.learning.model import ErrorModel
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.safe_set.backup import Backup


def describe(
    plant: Plant, goal: Array, backups: Sequence[Backup], operating: Array, model: ErrorModel
) -> str:
    declared, n = plant.declared, plant.n
    width = max(map(len, ["state", *declared.state_names]))
    table = [("state", "limits", "operating range", "goal", "model error", "floor")] + [
        (
            name,
            _interval(declared.state_low[i], declared.state_high[i]),
            _interval(*operating[:, i]),
            "" if np.isnan(goal[i]) else f"{goal[i]:.4g}",
            f"{plant.model_error[i]:.2g}",
            f"{model.floor[0, i]:.2g}",
        )
        for i, name in enumerate(declared.state_names)
    ]
    lines = [f"States: {n}, actions: {plant.m}, seconds per step: {declared.dt:g}", ""]
    lines += [f"{a:<{width}}  {b:<20}  {c:<20}  {d:<8}  {e:<11}  {f}" for a, b, c, d, e, f in table]
    lines += [
        "",
        f"Equilibrium nearest the goal: state {_numbers(plant.anchor[:n])}, action {_numbers(plant.anchor[n:])}",
    ]
    if plant.symmetric.any():
        lines.append(
            f"The dynamics do not depend on: {', '.join(np.array(declared.state_names)[plant.symmetric])}"
        )
    for number, backup in enumerate(backups, 1):
        lines += [
            f"Backup {number}, about state {_numbers(backup.anchor[:n])}: {len(backup.bounds)} facets, "
            f"{backup.simulations:,} simulated runs from its boundary all safe until they had settled",
            *(f"  gain of action {j}: {_numbers(row)}" for j, row in enumerate(backup.gain)),
        ]
    prior = "linear" if declared.linear_prior else "nonlinear"
    ranges = zip(declared.parameter_names, declared.parameter_low, declared.parameter_high, strict=True)
    lines += [
        f"Learner: a {prior} prior and {len(model.features.inducing_points)} inducing points",
        "",
        "The guarantee rests on these assumptions:",
        "- The plant follows the equations, to within the model error at each step, with parameters that "
        + ("never change." if declared.one_plant else "change only at a reset."),
        *(f"  {name} in {_interval(low, high)}" for name, low, high in ranges),
        f"- Sensor noise stays within {_numbers(declared.sensor_noise)}, and the disturbance within "
        f"{_numbers(declared.disturbance)}.",
        "- Each episode starts where a plan can be certified, and each action is applied as given.",
        "- The learned error lies within beta standard deviations, plus the floor. This holds point by point,",
        "  not for all time at once.",
        "The safe sets, floors and curvature bounds are checked by sampling and by a search for the worst",
        "plant, not proved.",
        "The limits hold at the sampling instants.",
    ]
    return "\n".join(lines)


def _interval(low: float, high: float) -> str:
    return f"[{low:.4g}, {high:.4g}]"


def _numbers(vector: Array) -> str:
    shown = np.where(np.abs(vector) < 1e-9, 0, vector)
    return f"[{', '.join(f'{value:.4g}' for value in shown)}]"
