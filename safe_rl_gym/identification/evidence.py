"""What a report says of a fit: what was found, what was left out, and what is assumed."""

import numpy as np

from safe_rl_gym.explanations.wording import listed, numbers, steps
from safe_rl_gym.identification.calibration import MARGIN, Calibration
from safe_rl_gym.identification.log import Log
from safe_rl_gym.identification.screening import Screened
from safe_rl_gym.identification.terms import text_of
from safe_rl_gym.plant.coverage import OVERHANG

_ROWS_NAMED = 8
_IN_ORDER = 0.5  # the share of steps that go on from the one before, in a log that has not been shuffled


def describe(log: Log, screened: Screened, calibration: Calibration) -> tuple[str, ...]:
    kept = screened.kept
    stretches = len(np.unique(log.stretch[kept & log.held_out]))
    lines = [
        f"The model was fitted to {(kept & ~log.held_out).sum():,} steps. Another {(kept & log.held_out).sum():,}, in "
        f"{stretches} stretches, were held out. The bounds are at least {MARGIN:g} times the largest error seen:",
        *(
            f"The change of {log.names[i]} has the terms {', '.join(text_of(t, log.names) for t in equation.terms)}. "
            f"It is off by at most {calibration.fitted[i]:.2g} where fitted, {calibration.held_out[i]:.2g} where held "
            f"out, and {calibration.rim[i]:.2g} on the log's rim when that is held out."
            for i, equation in enumerate(screened.equations)
        ),
        f"If a new stretch is like the held-out ones, the chance that it exceeds a state's largest held-out error is "
        f"at most 1 in {stretches + 1}. No figure holds for the margin, or for a policy unlike the log's.",
        "It is assumed that the plant stays the one that was logged, that the logged state is all of its state, and "
        f"that it does nothing between the logged steps, or {OVERHANG:.0%} of their range beyond them, that they do "
        "not show.",
    ]
    if calibration.ranges:
        lines.append(
            "Each parameter is a doubtful weight's distance from its estimate, where 1 is 3 standard errors."
        )
    left_out = log.left_out | {"run into a limit or a stop": int(screened.blocked.sum())}
    if faults := [f"{count} that {fault}" for fault, count in left_out.items() if count]:
        lines.append(f"Rows that were left out: {listed(faults)}.")
    for side, i in np.argwhere(np.isfinite(screened.stops)):
        lines.append(
            f"{log.names[i]} meets a stop at {screened.stops[side, i]:.6g}, which plans keep clear of."
        )
    if screened.wild.any():
        lines.append(on_wild(log, screened))
    if log.goes_on.mean() < _IN_ORDER:
        lines.append(
            "Few rows start where the row before ended, so noise on the states cannot be seen, and the held-out "
            "steps may be close to the fitted ones."
        )
    if calibration.noise.any():
        lines.append(
            f"The logged states are noisy. The shares {numbers(calibration.noise_share)} of those bounds are taken "
            "for sensor noise, which does not add up from step to step, and only the rest for model error."
        )
    return tuple(lines)


def on_wild(log: Log, screened: Screened) -> str:
    rows = log.rows[screened.wild]
    named = ", ".join(map(str, rows[:_ROWS_NAMED])) + ", ..." * (len(rows) > _ROWS_NAMED)
    return (
        f"The fit leaves out {steps(len(rows))} as wild, in rows {named} (counted from 0). They are taken for faults "
        "of logging. If the plant itself can jump like that, nothing is promised: bound it with model_error."
    )
