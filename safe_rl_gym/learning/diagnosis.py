"""Telling the user which declaration the plant has broken."""

import numpy as np
from scipy.optimize import least_squares

from safe_rl_gym.learning.explanation import Explainer
from safe_rl_gym.learning.watch import Watch
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.dynamics import FINE
from safe_rl_gym.plant.plant import Plant


@np.errstate(all="ignore")  # far outside their ranges, the parameters may overflow the equations
def advise(plant: Plant, explainer: Explainer, watch: Watch) -> str:
    """Why the watch has withdrawn the promise, and what to declare instead."""
    if watch.crashed:
        finding = "The plant broke a limit under a safe status, so no safety is claimed from now on"
    elif watch.recurring:
        finding = "The plant keeps departing from the declared ones, so no safety is claimed from now on"
    else:
        finding = "The plant behaves like none of the declared ones, so no safety is claimed"
    if not len(watch.evidence):
        return (
            f"{finding}: no single step has contradicted the declaration, so look for a plant just outside its "
            "ranges, or an error just above its bound. If there is none, please report this as a fault"
        )
    singly = [explainer.search(row[None], watch.explanation) for row in watch.evidence]
    if all(each is not None for each in singly) and len(watch.explanation):
        return f"{finding}: {_on_varying(plant, np.array([watch.former_explanation, watch.explanation, *singly]))}."
    tolerance = explainer.tolerances(watch.evidence, watch.explanation).max(axis=0)
    return f"{finding}: {_on_ranges(plant, watch.evidence, tolerance)}."


def _on_varying(plant: Plant, explanations: Array) -> str:
    """For steps that each have an explanation, but no common one."""
    declared = plant.declared
    spread = np.ptp(explanations, axis=0) / (declared.parameter_high - declared.parameter_low)
    advice = (
        f"each step fits the ranges, but {declared.parameter_names[int(spread.argmax())]!r} would have to change "
        "between steps, and a range stands for a constant. Bound the effect of whatever varies, or is missing "
        "from the equations, with model_error or disturbance"
    )
    return advice + '; if it changes only at a reset, declare parameters_change="reset"' * declared.one_plant


def _on_ranges(plant: Plant, evidence: Array, tolerance: Array) -> str:
    """Fit the parameters, free of their ranges, to rows [state, action, next state] that no declared plant gives."""
    declared = plant.declared
    z, following = np.vsplit(evidence.T, [plant.n + plant.m])
    middle = declared.nominal_parameters
    half = (declared.parameter_high - declared.parameter_low) / 2

    def residuals(position: Array) -> Array:
        parameters = np.repeat((middle + half * position)[:, None], z.shape[1], axis=1)
        return ((plant.dynamics.step_many(z, parameters, FINE) - following) / tolerance[:, None]).ravel()

    # A position is in half-ranges from the middle, which a weak pull prefers.
    position = np.zeros(len(half))
    if len(half) and np.isfinite(residuals(position)).all():
        position = least_squares(lambda at: np.r_[residuals(at), 0.3 * at], position, max_nfev=100).x

    if np.linalg.norm(residuals(position.clip(-1, 1))) < 2 * np.linalg.norm(residuals(position)):
        position = position.clip(-1, 1)  # wider ranges would hardly help
    left = np.nan_to_num(np.abs(residuals(position)).reshape(following.shape).max(axis=1), nan=np.inf)
    advice = [
        f"widen the range of {declared.parameter_names[i]!r}, now ({declared.parameter_low[i]:g}, "
        f"{declared.parameter_high[i]:g}), to hold about {middle[i] + half[i] * position[i]:.3g}"
        for i in np.argsort(-np.abs(position))
        if abs(position[i]) > 1
    ]
    if left.max() > 1 or not advice:
        j = int(left.argmax())
        advice.append(
            f"{'that alone does not explain' if advice else 'no parameter range explains'} "
            f"{declared.state_names[j]}, which stays off by {left[j] * tolerance[j]:.2g} a step, so check its "
            "sensor and a simulator's integrator, give a range to a constant in the equations, or raise its model_error"
        )
    return "; ".join(advice)
