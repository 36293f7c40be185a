"""From a fit to a problem, with refusals in terms of the log."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.explanations.wording import numbers
from safe_rl_gym.goals import Goal
from safe_rl_gym.identification.fitting import Fit
from safe_rl_gym.plant.declaration import Declaration

if TYPE_CHECKING:
    from safe_rl_gym.problem import Problem


def derive(
    build: Callable[[Declaration, Goal | None], "Problem"], fit: Fit, declared: Declaration, goal: Goal | None
) -> "Problem":
    try:
        return build(declared, goal)
    except ProblemError as error:
        if "goal" in str(error).partition(":")[0]:
            raise
        raise ProblemError(f"{error}.\n{_on_error(fit)}") from None


def _on_error(fit: Fit) -> str:
    log, kept = fit.log, fit.screened.kept
    shares = fit.calibration.bound / np.maximum(np.sqrt(np.mean(log.change[kept] ** 2, axis=0)), 1e-300)
    state = int(shares.argmax())
    worst = np.abs(fit.screened.errors[kept, state]).argmax()
    return (
        f"The equations and their model_error were fitted to the log. The bound is widest for {log.names[state]}, at "
        f"{shares[state]:.1%} of its typical change, and the fit is worst in row {log.rows[kept][worst]}, at state "
        f"and action {numbers(log.z[kept][worst])}. If that bound is large, look for noise, a delay or a state that "
        "is not logged, or narrow operating_range to leave out what the fit cannot follow."
    )
