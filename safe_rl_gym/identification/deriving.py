"""From a fit to a problem, with refusals in terms of the log."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.explanations.wording import numbers
from safe_rl_gym.goals import Aim, Goal
from safe_rl_gym.identification.fitting import Fit
from safe_rl_gym.plant.declaration import Declaration

if TYPE_CHECKING:
    from safe_rl_gym.problem import Problem

_RESTS_TRIED = 40


def derive(
    build: Callable[[Declaration, Goal | None], "Problem"], fit: Fit, declared: Declaration, goal: Goal | None
) -> "Problem":
    Aim.of(declared, goal)  # a fault of the goal is none of the log
    try:
        problem = build(declared, goal)
        _require_rest(problem, fit)
    except ProblemError as error:
        raise ProblemError(f"{error}.\n{_on_error(fit)}") from None
    return problem


def _require_rest(problem: "Problem", fit: Fit) -> None:
    """Backups are chosen without the region, which may hold no place where they can keep the plant."""
    plant, declared = problem.plant, problem.declared
    assert declared.coverage is not None
    everywhere = np.vstack([plant.anchor, plant.equilibria])
    rests = [z for z in everywhere if declared.coverage.holds(declared.world.context, z)]
    # The few equilibria that were sampled can all miss a small region, but a plan from a logged state finds it.
    logged = fit.log.z[fit.screened.kept]
    starts = [*rests[:_RESTS_TRIED], *logged[:: len(logged) // _RESTS_TRIED]]
    is_movable = declared.fence_reads[
        : declared.n_own_fences, -2
    ].any()  # the user's context may be in the way
    if is_movable or any(problem.safeguards.certifies(z[None, : plant.n])[0] for z in starts):
        return
    if not rests:
        raise ProblemError(
            "the log excites too little: it never comes near a rest, so no plan can end where the data reach. Log "
            f"steps around one, such as the state and action {numbers(plant.anchor)}"
        )
    raise ProblemError(
        "the safe set is empty: no backup is shown to stay where the data reach, and within `constraints`. Log larger "
        f"actions and states around a rest, such as the state and action {numbers(rests[0])}"
    )


def _on_error(fit: Fit) -> str:
    log, kept = fit.log, fit.screened.kept
    typical = np.sqrt(np.mean(log.change[kept] ** 2, axis=0))
    shares = fit.calibration.model_error / np.maximum(typical, 1e-300)
    state = int(shares.argmax())
    worst = np.abs(fit.calibration.misses[:, state]).argmax()
    return (
        f"The equations and their bounds were fitted to the log. The model error is largest for {log.names[state]}, at "
        f"{shares[state]:.1%} of its typical change, and the fit is worst in row {log.rows[kept][worst]}, at state "
        f"and action {numbers(log.z[kept][worst])}. If that error is large, look for noise, a delay or a state that "
        "is not logged, or narrow operating_range to leave out what the fit cannot follow."
    )
