"""Refusing a log that shows too little of the plant, and saying what it lacks."""

from typing import NoReturn

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.explanations.wording import listed, numbers
from safe_rl_gym.identification.log import Log, Mask
from safe_rl_gym.identification.regression import Equation
from safe_rl_gym.numerics.arrays import Array

_LEAST_STEPS, _STEPS_PER_ENTRY = 300, 50
_OWN_MOTION = 0.02  # the share of an entry's spread that the others must leave unexplained
_OWN_ACTION = (
    0.1  # likewise of an action's, by the states. Even an exact feedback law is only guessed this well
)
_WIDEST_GAP = 0.3  # of an entry's range
_LEAST_CHOICES = 10  # steps with each discrete action
_MOST_COMPARED = 5000


def require_steps(log: Log, used: Mask) -> None:
    needed = max(_LEAST_STEPS, _STEPS_PER_ENTRY * len(log.names))
    if used.sum() < needed:
        others = log.left_out | {"end at an edge or are wild": int((~used).sum())}
        faults = listed([f"{count:,} {fault}" for fault, count in others.items() if count])
        raise ProblemError(
            f"the log has {used.sum():,} usable steps, and a plant of this size needs {needed:,}: log more steps "
            "inside the limits" + f". Of the other rows, {faults}" * bool(faults)
        )


def require_change(log: Log, used: Mask) -> None:
    z = log.z[used]
    for j in np.flatnonzero(np.ptp(z, axis=0) == 0)[::-1]:  # an idle action is the cause of an idle state
        remedy = (
            "Leave it out of the state, or log steps that move it"
            if j < log.n_states
            else "Log steps that vary it"
        )
        _refuse(f"{log.names[j]} is {z[0, j]:g} in every step. {remedy}")


def require_motion(log: Log, used: Mask, choices: Array) -> None:
    """Every state and action must vary over a range without holes, and in a way of its own."""
    require_change(log, used)
    z, n = log.z[used], log.n_states
    for j, name in enumerate(log.names):
        values = np.unique(z[:, j])
        gap = int(np.diff(values).argmax())
        if values[gap + 1] - values[gap] > _WIDEST_GAP * np.ptp(values) and (j < n or not len(choices)):
            _refuse(
                f"{name} is never between {values[gap]:.4g} and {values[gap + 1]:.4g}. Log steps there"
                + (", or narrow its limits" if j < n else ", or declare discrete_actions")
            )
    for choice in choices:
        count = (np.abs(z[:, n:] - choice) <= 1e-6 * np.ptp(choices, axis=0)).all(axis=1).sum()
        if count < _LEAST_CHOICES:
            _refuse(
                f"the discrete action {numbers(choice)} is in {count} steps. Log at least {_LEAST_CHOICES}"
            )
    scaled = (z - z.mean(axis=0)) / z.std(axis=0)
    _require_own_actions(log, scaled, log.held_out[used])
    for j in reversed(range(len(log.names))):
        others = np.delete(scaled, j, axis=1)
        line = LinearRegression().fit(others, scaled[:, j])
        if np.std(scaled[:, j] - line.predict(others)) < _OWN_MOTION:
            names = np.delete(log.names, j)[np.abs(line.coef_) > _OWN_MOTION].tolist()
            remedy = (
                "Leave it out of the state, or move it apart" if j < n else "Add a random part to each action"
            )
            _refuse(
                f"{log.names[j]} moves in step with {listed(names)}, so their effects cannot be told apart. {remedy}"
            )


def require_effect(log: Log, equations: list[Equation]) -> None:
    read = {factor.entry for equation in equations for term in equation.terms for factor in term}
    if max(read, default=0) < log.n_states:
        _refuse(
            "no action has an effect that stands out from the noise. Log larger actions, and check that each row "
            "holds the action that was taken from its state, or declare the `delay`"
        )


def _require_own_actions(log: Log, scaled: Array, held_out: Mask) -> None:
    """A log of one feedback law, of whatever shape, shows nothing of what other actions would do."""
    n, every = log.n_states, -(-len(scaled) // _MOST_COMPARED)
    known, new = scaled[~held_out][::every], scaled[held_out][::every]
    guesses = KNeighborsRegressor(3).fit(known[:, :n], known[:, n:]).predict(new[:, :n])
    for j in np.flatnonzero(np.std(new[:, n:] - guesses, axis=0) < _OWN_ACTION):
        _refuse(
            f"{log.names[n + j]} follows from the state, as under a fixed controller, so the effect of any other "
            "action is unknown. Add a random part to each action"
        )


def _refuse(lack: str) -> NoReturn:
    raise ProblemError(f"the log excites too little: {lack}")
