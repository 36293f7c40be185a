"""Telling the user which declaration the plant has broken."""

from collections.abc import Sequence

import numpy as np

from safe_rl_gym.certificate.plants import HIGH, LOW
from safe_rl_gym.learning.parameter_set import ParameterSet
from safe_rl_gym.learning.watch import Watch
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.bounds import Bounds
from safe_rl_gym.plant.plant import Plant

_PULL = 0.3  # towards the middle of the ranges, which settles what the evidence leaves open
_ROOM, _TELLING = 2.0, 0.1  # times the largest miss; and the share of the usual error at which one counts


def advise(bounds: Bounds, watch: Watch, explanations: Sequence[ParameterSet | None]) -> str:
    """Why the watch has withdrawn the promise, and what to declare instead. Each miss has an explanation, or None."""
    finding = _finding(watch)
    if not len(watch.evidence):
        return (
            f"{finding}: no single step has contradicted the declaration, so look for a plant just outside its "
            "ranges, or an error just above its bound. If there is none, please report this as a fault"
        )
    boxes = [each.box for each in explanations if each]
    if len(boxes) == len(explanations) and bounds.plant.k:
        return f"{finding}: {_on_varying(bounds.plant, np.array(boxes))}.{_on_a_term(bounds, watch)}"
    return f"{finding}: {_on_ranges(bounds, watch.evidence)}.{_on_a_term(bounds, watch)}"


def _on_a_term(bounds: Bounds, watch: Watch) -> str:
    """The bound that would cover the misses so far, with room for a plant that goes somewhat further."""
    plant, rows = bounds.plant, np.vstack([watch.evidence, watch.worst[watch.worst[:, -1] > 0, :-1]])
    left, tolerance = fit_freely(bounds, rows)[1], _tolerance(bounds) - plant.declared.unmodelled
    if (
        not (np.isfinite(left).all() and (left > _tolerance(bounds)).any())
        or (np.abs(left - 2 * np.pi) < 0.5).any()
    ):
        return ""
    values = ", ".join(f"{value:.2g}" for value in _ROOM * left * (left > _TELLING * tolerance))
    return f" If the equations lack a smooth term, declare unmodelled=[{values}] to have it learned."


def advise_on_sensors(names: Sequence[str], watch: Watch) -> str:
    """The same, where only readings can be compared."""
    stuck, missed = (
        " and ".join(name for j, name in enumerate(names) if bits >> j & 1)
        for bits in (watch.stuck_sensors, watch.missed_sensors)
    )
    if stuck:
        return (
            f"The sensor for {stuck} is stuck, so no safety is claimed: its reading stays the same although the "
            "equations say that it must change, and is left out until it does. "
            "Check that sensor, or what should move it."
        )
    if not (len(watch.evidence) or watch.crashed):
        until = (
            "from now on, as that keeps happening"
            if watch.recurring
            else "until they have fitted for a while"
        )
        return (
            f"The readings of {missed} went wrong and were left out, so no safety is claimed {until}. "
            "Check that sensor, and give NaN for a reading that is known to be bad."
        )
    return (
        f"{_finding(watch)}: the readings{f' of {missed}' * bool(missed)} fit no state that was possible. Call reset() "
        "at each reset, and check `start` and `delay`. Otherwise raise sensor_noise or model_error, or widen the "
        "parameters' ranges."
    )


def _finding(watch: Watch) -> str:
    if watch.crashed:
        return "The plant broke a limit under a safe status, so no safety is claimed from now on"
    if watch.recurring:
        return "The plant keeps departing from the declared ones, so no safety is claimed from now on"
    return "The plant behaves like none of the declared ones, so no safety is claimed"


@np.errstate(all="ignore")  # far outside their ranges, the parameters may overflow the equations
def fit_freely(bounds: Bounds, evidence: Array) -> tuple[Array, Array]:
    """The parameters that fit a watch's evidence best, free of their ranges, and each state's miss."""
    from scipy.optimize import least_squares  # slow to import, and needed only by a wrong plant

    plant, declared = bounds.plant, bounds.plant.declared
    z, following, drives, _ = np.hsplit(evidence, np.cumsum([plant.n + plant.m, plant.n, plant.drives]))
    signals = np.tile(declared.world.signal_ranges.mean(axis=0), (len(z), 1))
    middle, half = declared.nominal_parameters, (declared.parameter_high - declared.parameter_low) / 2
    tolerance = _tolerance(bounds)

    def residuals(position: Array) -> Array:
        """A position is in half-ranges from the middle."""
        coefficients = plant.coefficients.of_parameters(middle + half * position).full().ravel()
        others = np.hstack([np.tile(coefficients, (len(z), 1)), signals, drives])
        return ((plant.step.step_many(z, others, 2) - following) / tolerance).ravel()

    position = np.zeros(len(half))
    if len(half) and np.isfinite(residuals(position)).all():
        position = least_squares(lambda at: np.r_[residuals(at), _PULL * at], position, max_nfev=100).x
    if np.linalg.norm(residuals(position.clip(-1, 1))) < 2 * np.linalg.norm(residuals(position)):
        position = position.clip(-1, 1)  # wider ranges would hardly help
    left = np.nan_to_num(np.abs(residuals(position)).reshape(following.shape).max(axis=0), nan=np.inf)
    return middle + half * position, left * tolerance


def _tolerance(bounds: Bounds) -> Array:
    plant = bounds.plant
    slopes = np.abs(plant.linearise(plant.step, plant.anchor, plant.nominal))
    noise = bounds.reading + slopes @ np.r_[bounds.reading, bounds.disturbance]
    return bounds.step_error + bounds.relative_error * plant.reach + noise


def _on_varying(plant: Plant, boxes: Array) -> str:
    """For steps that each have an explanation, but none in common with the earlier ones."""
    # They disagree most on the coefficient that they pin down best.
    overlap = (boxes[:, HIGH].min(axis=0) - boxes[:, LOW].max(axis=0)) / np.diff(
        plant.coefficients.ranges, axis=0
    )[0]
    names = " or ".join(
        repr(plant.declared.parameter_names[i]) for i in plant.coefficients.members[overlap.argmin()]
    )
    advice = (
        f"each step fits the ranges, but {names} would have to change between steps, and a range stands for a "
        "constant. Bound the effect of whatever varies, or is missing from the equations, with model_error "
        "or disturbance"
    )
    return (
        advice
        + '; if it changes only at a reset, declare parameters_change="reset"' * plant.declared.one_plant
    )


def _on_ranges(bounds: Bounds, evidence: Array) -> str:
    declared = bounds.plant.declared
    (low, high), (best, left) = declared.parameter_ranges, fit_freely(bounds, evidence)
    outside = np.maximum(low - best, best - high) / (high - low)
    advice = [
        f"widen the range of {declared.parameter_names[i]!r}, now ({low[i]:g}, {high[i]:g}), "
        f"to hold about {best[i]:.3g}"
        for i in np.argsort(-outside)
        if outside[i] > 1e-9
    ]
    excess = left / _tolerance(bounds)
    j = int(excess.argmax())
    if abs(left[j] - 2 * np.pi) < 0.5 and excess[j] > 1:
        return f"{declared.state_names[j]} jumps by a full turn, so declare it with angles=[{j}]"
    if excess[j] > 1 or not advice:
        advice.append(
            f"{'that alone does not explain' if advice else 'no parameter range explains'} "
            f"{declared.state_names[j]}, which stays off by {left[j]:.2g} a step, so check its "
            "sensor and a simulator's integrator, give a range to a constant in the equations, or raise its model_error"
        )
    if declared.world.n_signals:
        advice.append(
            f"or a signal has left its range: check {', '.join(map(repr, declared.world.signal_names))}"
        )
    if bounds.plant.drives:
        advice.append(
            "or the context or the time was not the true one: update it, and call reset() with each episode"
        )
    return "; ".join(advice)
