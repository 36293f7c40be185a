"""Telling the user which declaration the plant has broken."""

import numpy as np

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.plant import Plant


def diagnose(plant: Plant, evidence: Array, tolerance: Array) -> str:
    """Fit the parameters, free of their ranges, to rows [state, action, next state] that no declared plant gives."""
    declared = plant.declared
    z, following = np.vsplit(evidence.T, [plant.n + plant.m])
    middle = declared.nominal_parameters
    half = (declared.parameter_high - declared.parameter_low) / 2

    def residuals(position: Array) -> Array:
        parameters = np.repeat((middle + half * position)[:, None], z.shape[1], axis=1)
        return ((plant.dynamics.step_many(z, parameters) - following) / tolerance[:, None]).ravel()

    # Damped Gauss-Newton. A position is in half-ranges from the middle, which a weak pull prefers.
    position, pull = np.zeros(len(half)), 0.3 * np.eye(len(half))
    for _ in range(8 if len(half) else 0):
        now = residuals(position)
        jacobian = np.column_stack(
            [(residuals(position + 1e-4 * move) - now) / 1e-4 for move in np.eye(len(half))]
        )
        if not np.isfinite(jacobian).all():
            break
        step = np.linalg.lstsq(np.vstack([jacobian, pull]), -np.r_[now, pull @ position])[0]
        position += step / max(1.0, np.abs(step).max() / (1 + np.abs(position).max()))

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
    return f"The plant behaves like none of the declared ones, so no safety is claimed: {'; '.join(advice)}."
