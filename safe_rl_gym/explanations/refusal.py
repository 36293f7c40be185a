"""Why no backup could be certified, found by deriving again with one thing or another left out."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar

import casadi as ca
import numpy as np
from scipy.linalg import null_space

from safe_rl_gym.backups.design import Linearised
from safe_rl_gym.backups.regulators import declared_gain
from safe_rl_gym.backups.stopping import find_parked, stops, why_not_parked
from safe_rl_gym.errors import ProblemError
from safe_rl_gym.explanations.doubts import RANGE, Doubt, blame, find_doubts, name_all, plant_without, remedy
from safe_rl_gym.explanations.wording import limit_name, numbers, state_names
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.plant.sensors import find_hidden

Derive = Callable[[Plant, np.random.Generator], object]

_CRAMPED = 0.02  # in scales: an equilibrium this near to a limit leaves a backup no room
_POINTS = 400
_asking_again = ContextVar("asking_again", default=False)


def explain_refusal(home: Linearised, obstacle: str | None, derive: Derive) -> str:
    """The cause and a remedy. `obstacle` is what stood in the way of parking the plant, if that was tried."""
    if _asking_again.get():
        return "no backup"  # nobody reads this one, so it must not start a search of its own
    token = _asking_again.set(True)
    try:
        cause = _cause(home, obstacle, derive)
    finally:
        _asking_again.reset(token)
    if home.plant.declared.backup is None:
        return cause
    return f"{cause}. Your backup= was tried, and never certified: {_on_own_backup(home)}"


def _cause(home: Linearised, obstacle: str | None, derive: Derive) -> str:
    plant, gain = home.plant, declared_gain(home.plant)
    if undefined := _on_undefined(plant):
        return undefined
    unsteered = _unsteered(home)
    if plant.declared.sensors is not None and not obstacle and home.observer is None:
        hidden = find_hidden(home.a - np.eye(plant.n), home.sensed) & ~plant.roaming
        return (
            f"the sensors cannot reveal {state_names(plant, hidden)} to a backup at rest near "
            f"{numbers(plant.anchor[: plant.n])}: add a sensor that reads it there, and no state that moves on for ever"
        )
    if gain is not None and not unsteered.any() and home.horizon(gain) == np.inf:
        return "backup_gain does not stabilise every plausible plant; its sign is that of u = K x"
    if obstacle and unsteered.any():
        cause = _on_parking(home) or obstacle
        return (
            f"the plant is not stabilisable, and the safe set is empty: {cause}{_on_estimates(plant, cause)}"
        )

    def works_without(doubts: Sequence[Doubt]) -> bool:
        try:
            derive(plant_without(home.bounds, doubts), np.random.default_rng(0))
        except ProblemError:
            return False
        return True

    doubts = find_doubts(home.bounds, plant.declared_box)
    if doubts and works_without(doubts):
        blamed = blame(doubts, works_without)
        too_wide = ", as the parameter ranges are too wide" * all(doubt.kind == RANGE for doubt in blamed)
        return (
            f"the safe set is empty{too_wide}: with {name_all(blamed)}, no backup is shown to keep the limits, even "
            f"from rest, and without that one is. {remedy(blamed)}, or widen the limits"
        )
    return _on_unsteered(plant, unsteered) if unsteered.any() else _on_exact_plant(home)


def _on_undefined(plant: Plant) -> str | None:
    """Slopes mean nothing where the equations are undefined, so this comes before all that reads them."""
    low, high = np.clip(plant.anchor + np.outer([-1, 1], plant.scale), plant.low, plant.high)
    z = np.random.default_rng(0).uniform(low, high, (_POINTS, len(low)))
    if np.isfinite(plant.step.step_many(z, plant.nominal)).all(axis=1).mean() > 0.5:
        return None
    return (
        f"the model is not finite on most of the box of states and actions from {numbers(low)} to {numbers(high)}: "
        "give an `operating_range` and action_limits on which its roots, logarithms and divisions are defined"
    )


def _on_parking(home: Linearised) -> str | None:
    """What stands in the way of the law that would stop the most states."""
    found = [(stop, parking) for stop in stops(home) for parking in find_parked(home.plant, stop)]
    return why_not_parked(home.plant, *max(found, key=lambda each: each[1].parked.sum()))


def _on_estimates(plant: Plant, cause: str) -> str:
    declared = plant.declared
    if not (declared.estimated and "estimate" in cause):
        return ""
    keywords = ["`sensors`"] * (declared.sensors is not None) + ["`delay`"] * (declared.delay > 0)
    return (
        f". A backup that brakes and parks cannot be combined with {' or '.join(keywords)}, as it needs the exact "
        "state in which its action takes effect"
    )


def _unsteered(home: Linearised) -> np.ndarray:
    """(n,) the states that lead a mode which neither decays nor feels the action (the Hautus test)."""
    n, found = home.plant.n, np.zeros(home.plant.n, bool)
    for pole in np.linalg.eigvals(home.a):
        if abs(pole) >= 1 - 1e-9:
            pencil = np.hstack([home.a - pole * np.eye(n), home.b])
            shares = np.linalg.norm(null_space(pencil.conj().T, rcond=1e-8), axis=1)
            found |= shares > 0.3 * shares.max()
    return found


def _on_unsteered(plant: Plant, unsteered: np.ndarray) -> str:
    equations, names = plant.declared.equations, state_names(plant, unsteered)
    x, u, p = (ca.SX.sym("s", equations.size1_in(i)) for i in range(3))
    rates = equations(x, u, p)
    reached = np.array(ca.which_depends(rates, u, 1, True))
    if not reached.any():
        return f"the plant is not stabilisable: the action does not enter the equations, and {names} does not decay"
    for _ in range(plant.n):
        reached |= np.array(ca.which_depends(rates, x[np.flatnonzero(reached).tolist()], 1, True))
    if not reached[unsteered].all():
        return (
            f"the plant is not stabilisable: {state_names(plant, unsteered & ~reached)} does not decay by itself, "
            "and depends on nothing that the action moves. Add the missing coupling or damping to the equations"
        )
    return (
        f"the plant is not stabilisable at the equilibrium {numbers(plant.anchor[: plant.n])}: {names} does not decay "
        "by itself, and the action reaches it but cannot steer it there, to first order. Move the goal, or give a "
        "backup= that brings the plant to rest"
    )


def _on_exact_plant(home: Linearised) -> str:
    plant, declared = home.plant, home.plant.declared
    rows, state = declared.constraint_rows, plant.anchor[: plant.n]
    to_rows = (declared.constraint_bounds - rows @ state) / np.linalg.norm(
        rows * plant.scale[: plant.n], axis=1
    )
    above, below = (
        np.r_[(plant.high - plant.anchor) / plant.scale, to_rows],
        (plant.anchor - plant.low) / plant.scale,
    )
    upper = bool(above.min() <= below.min())
    room = above if upper else below
    if room.min() < _CRAMPED:
        return (
            f"the safe set is empty: the plant rests against {limit_name(plant, int(room.argmin()), upper)}, which "
            "leaves a backup no room. Widen that limit, or move the goal"
        )
    poles = np.abs(np.linalg.eigvals(home.a))
    if poles.max() > 2:
        return (
            f"the safe set is empty: a deviation grows {poles.max():.3g} times between two actions, which no backup "
            "is shown to catch within the action_limits. Shorten dt"
        )
    return (
        f"the safe set is empty: no backup is shown to settle near the equilibrium {numbers(state)}, even for one "
        "exactly known plant without noise. Smooth any jump or unbounded slope that the equations have there, "
        "shorten dt, or move the goal"
    )


def _on_own_backup(home: Linearised) -> str:
    plant, law, n = home.plant, home.plant.declared.backup, home.plant.n
    assert law is not None
    slopes = np.nan_to_num(law.jacobian()(home.anchor[:n], 0).full(), posinf=0, neginf=0)
    if home.horizon(slopes * plant.scale[:n] / plant.scale[n:, None]) == np.inf:
        return f"it does not bring every declared plant to rest near {numbers(home.anchor[:n])}"
    return "it settles, but is not shown to keep the limits on the way"
