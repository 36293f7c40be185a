"""From logged steps to a `Declaration`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from safe_rl_gym.errors import ProblemError, warn
from safe_rl_gym.identification import evidence
from safe_rl_gym.identification.calibration import Calibration, calibrate
from safe_rl_gym.identification.excitation import (
    require_change,
    require_effect,
    require_motion,
    require_steps,
)
from safe_rl_gym.identification.log import Log, Mask, as_log, refuse_undeclared_angles
from safe_rl_gym.identification.region import choose_directions, furthest_range, rim_of, turning
from safe_rl_gym.identification.screening import Screened, screen
from safe_rl_gym.identification.terms import text_of, value_of
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.arguments import Limits, refuse_beyond
from safe_rl_gym.plant.context import Context
from safe_rl_gym.plant.coverage import DATA_REACH, PULLED_BACK, REACH, Coverage
from safe_rl_gym.plant.declaration import Declaration, Options
from safe_rl_gym.plant.declaring import declare
from safe_rl_gym.plant.sizes import MAX_FENCES

_NOT_FROM_A_LOG = {
    "sensors": "from_data needs the whole state in each row, so it takes no `sensors`",
    "prior_parameters": "from_data fits its own parameters, so it takes no `prior_parameters`",
}


@dataclass(frozen=True, eq=False)
class Fit:
    log: Log
    screened: Screened
    calibration: Calibration
    furthest: Array  # (2, n) what the region may grow to
    directions: Array  # of its faces

    @property
    def ranges(self) -> dict[str, tuple[int, int]]:
        """The state and the term of each parameter, by its name."""
        names, equations = self.log.names, self.screened.equations
        return {
            f"weight {term} of {names[state]}, on {text_of(equations[state].terms[term], names)}": (
                state,
                term,
            )
            for state, term in self.calibration.ranges
        }

    def step(self, x: Any, u: Any, p: Mapping[str, Any] | None = None) -> list[Any]:
        """A parameter is a weight's distance from its estimate, where 1 is the end of its range."""
        z, equations = [*x, *u], self.screened.equations

        def total(state: int, weights: Array) -> Any:
            pairs = zip(weights.tolist(), equations[state].terms, strict=False)
            return sum(weight * value_of(term, z) for weight, term in pairs)

        following = [z[state] + total(state, equation.weights) for state, equation in enumerate(equations)]
        for name, (state, term) in self.ranges.items():
            if p is not None:
                following[state] += p[name] * total(state, equations[state].doubts[term, : term + 1])
        return following


def fit_log(
    steps: tuple[ArrayLike, ArrayLike, ArrayLike],
    dt: float,
    state_limits: Limits,
    action_limits: Limits | None,
    options: Options,
) -> tuple[Fit, Declaration]:
    """`steps` are the states, the actions and the next states."""
    for keyword in [keyword for keyword in _NOT_FROM_A_LOG if options.get(keyword) is not None]:
        raise ProblemError(_NOT_FROM_A_LOG[keyword])
    # A plant that stands still has all the other keywords checked before the work of fitting.
    given = declare(lambda x, u, p: x, False, dt, None, state_limits, action_limits, options)
    with threadpool_limits(1):  # threads would make the rounding, and so the terms, depend on the machine
        may_be_noisy = (given.sensor_noise > 0) | (options.get("sensor_noise") is None)
        fit = _fit(as_log(*steps, given), given, may_be_noisy)
    if fit.screened.wild.any():
        warn(evidence.on_wild(fit.log, fit.screened))

    z = fit.log.z[fit.screened.kept]
    centre = (z.min(axis=0) + z.max(axis=0)) / 2
    reach = ((z - centre) @ fit.directions.T).max(axis=0)
    calibration = fit.calibration
    error = np.maximum(calibration.model_error, 0 if given.model_error is None else given.model_error)
    noise = np.maximum(calibration.noise, given.sensor_noise)
    found: Options = {
        "parameters_change": options.get("parameters_change", "never"),
        "model_error": error,
        "sensor_noise": noise,
        "operating_range": (fit.furthest[0], fit.furthest[1]),
        "context": {**(options.get("context") or {}), DATA_REACH: np.outer(np.arange(3) == REACH, reach)},
    }
    parameters = dict.fromkeys(fit.ranges, (-1.0, 1.0))
    declared = declare(fit.step, False, dt, parameters, state_limits, action_limits, options | found)
    coverage = Coverage(
        directions=fit.directions,
        centre=centre,
        model=_nominal(declared),
        angles=given.angles,
        miss_bound=error / (1 - calibration.noise_share),
        noise_share=calibration.noise_share,
        evidence=evidence.describe(fit.log, fit.screened, calibration),
    )
    return fit, _within(declared, coverage)


def _fit(log: Log, given: Declaration, may_be_noisy: Mask) -> Fit:
    for require in (require_steps, require_change):
        require(log, np.ones(len(log.z), bool))
    refuse_undeclared_angles(log)
    screened = screen(log, given)
    kept = screened.kept
    require_steps(log, kept)
    require_motion(log, kept, given.choices)
    require_effect(log, screened.equations)

    turns, z = turning(log, kept, given), log.z[kept]
    # Each discrete action has been seen, so those have faces only where nothing else would.
    directions = choose_directions(
        z, np.r_[~turns, [turns.all() or not len(given.choices)] * given.n_actions]
    )
    rim = np.zeros(len(kept), bool)
    rim[kept] = rim_of(z, directions)
    furthest = furthest_range(z[:, : log.n_states], given, screened.stops, turns)
    box = np.hstack([np.where(turns, [[-np.pi], [np.pi]], furthest), [given.action_low, given.action_high]])
    return Fit(log, screened, calibrate(log, screened, rim, box, may_be_noisy), furthest, directions)


def _nominal(declared: Declaration) -> ca.Function:
    n, z = declared.n_states, ca.SX.sym("z", declared.n_states + declared.n_actions)
    others = np.r_[declared.nominal_parameters, declared.world.typical]
    return ca.Function("fitted", [z], [declared.equations(z[:n], z[n:], others)])


def _within(declared: Declaration, coverage: Coverage) -> Declaration:
    """With the region's faces after the user's own fences. Only a face that is pulled back ends a plan."""
    faces, around = len(coverage.directions), declared.world.context
    refuse_beyond(
        declared.n_fences, MAX_FENCES - faces, "values of constraints(x, u, p) beside the log's region"
    )
    x, u, _, context, _ = inputs = declared.fences.sx_in()
    places = np.arange(len(around.values))[around.places[DATA_REACH][0]].reshape(-1, faces).tolist()
    region = coverage.fences(ca.vertcat(x, u), context[places[REACH]], context[places[PULLED_BACK]])
    binding = around.binding.copy()
    binding[places[PULLED_BACK]] = True
    return replace(
        declared,
        fences=ca.Function("fences", inputs, [ca.vertcat(declared.fences(*inputs), region)], {"cse": True}),
        world=replace(declared.world, context=Context.of(around.places, around.values, binding)),
        coverage=coverage,
    )
