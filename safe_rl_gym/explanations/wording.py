"""The names by which reports, refusals and advice call the parts of a plant."""

from collections.abc import Sequence

import numpy as np

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.plant import Plant


def coefficient_name(plant: Plant, index: int) -> str:
    names = listed([repr(plant.declared.parameter_names[i]) for i in plant.coefficients.members[index]])
    return names if plant.coefficients.plain[index] else f"the term in {names}"


def state_names(plant: Plant, chosen: np.ndarray) -> str:
    return ", ".join(np.array(plant.declared.state_names)[chosen])


def limit_name(plant: Plant, limit: int, upper: bool) -> str:
    """Limits are numbered as in `Model`: states, actions, then rows of `constraints`."""
    declared, n = plant.declared, plant.n
    if limit >= n + plant.m:
        return f"row {limit - n - plant.m} of `constraints`"
    side, value = ("upper", plant.high[limit]) if upper else ("lower", plant.low[limit])
    if limit >= n:
        return f"the {side} limit of action {limit - n} ({value:g})"
    if value == (declared.state_high if upper else declared.state_low)[limit]:
        return f"the {side} limit of {declared.state_names[limit]} ({value:g})"
    return f"the {side} end of the operating_range of {declared.state_names[limit]} ({value:g})"


def listed(names: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def numbers(vector: Array) -> str:
    shown = np.where(np.abs(vector) < 1e-9, 0, vector)
    return f"[{', '.join(f'{value:.4g}' for value in shown)}]"


def steps(count: int) -> str:
    return f"{count} step{'s' * (count != 1)}"
