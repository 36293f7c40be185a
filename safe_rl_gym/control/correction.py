"""The optimiser behind the safety trajectory: it moves a candidate towards the wanted action, and only proposes."""

import casadi as ca
import numpy as np

from safe_rl_gym.control.certificate import Candidate, Certificate
from safe_rl_gym.control.limits import path_limits
from safe_rl_gym.control.rollout import sensitivities
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.buffered import Buffered
from safe_rl_gym.numerics.qp import QuadraticProgram

# Room kept for what the linearisation misses. The first step is the longest; later ones mend an excess.
_FIRST_MARGIN, _MARGIN, _MARGIN_PER_EXCESS, _MOST_MARGIN = 0.025, 0.005, 0.1, 0.1
_SPARE_ROOM, _SPARE_ROOM_REWARD = (
    0.15,
    1e-4,
)  # more room is taken where it is free, to serve the next step too
_STEP_PENALTY, _STEP_PENALTY_GROWTH = 2e-5, 30  # each further attempt takes shorter steps
_VIOLATION_PENALTY = 30.0
_UNCHANGED = 3e-3  # a first action this near the wanted one, in half-ranges, is taken to be it


class Corrector:
    """One Gauss-Newton step on constraints 6b to 6d, from the candidate that the certificate checked last:

        minimise    |u_0 - wanted|^2 / 2 in the metric + a large price on `violation` + small terms
        subject to  the room in every constraint >= margin + spare - violation.

    The variables are the changes of the inputs (in half-ranges) and of the set-point, then violation and spare.
    """

    def __init__(self, learner: Learner, certificate: Certificate, beta: float, action_limits: Array) -> None:
        n, m, (horizon, _) = learner.plant.n, learner.plant.m, certificate.rollout.inputs.shape
        half, slopes_of = learner.plant.scale[n:], _build_slopes(learner, horizon, beta)
        self._projected, self._half = certificate.rollout.projected, half.tolist()
        size, checked = m * horizon + m + 3, certificate.arrays

        def fill(
            points: Symbolic,
            room: Symbolic,
            facet_margins: Symbolic,
            safe_set: Symbolic,
            wanted: Symbolic,
            metric: Symbolic,
            tuning: Symbolic,
            **given: Symbolic,
        ) -> dict[str, Symbolic]:
            path, last_set = slopes_of(*given.values())
            on_state, on_setpoint, _ = ca.horzsplit(safe_set, [0, n, n + m + 1, n + m + 2])
            unit = 1 / ca.sqrt(ca.mtimes(facet_margins.T > 0, on_setpoint**2).T / safe_set.size1() + 1e-4)
            on_inputs = ca.vertcat(path, ca.mtimes(ca.horzcat(on_state, facet_margins), last_set))
            on_setpoint = ca.vertcat(np.zeros((path.size1(), m + 1)), ca.mtimes(on_setpoint, ca.diag(unit)))
            first, (margin, step_penalty) = points[n:, 0], ca.vertsplit(tuning)
            later = ca.vertcat(
                step_penalty * np.ones(size - 2 * m - 3),
                np.full(m + 1, _STEP_PENALTY),
                _VIOLATION_PENALTY,
                _STEP_PENALTY,
            )
            free = np.full(size - m - 2, np.inf)
            return {
                "hessian": ca.diagcat(metric, ca.diag(later)),
                "gradient": ca.vertcat(
                    ca.mtimes(metric, (first - wanted) / half),
                    np.zeros(len(free)),
                    _VIOLATION_PENALTY,
                    -_SPARE_ROOM_REWARD,
                ),
                "columns": ca.horzcat(on_inputs, on_setpoint, np.tile([-1.0, 1.0], (on_inputs.size1(), 1))),
                "row_high": room[2 * (n + m) :] - margin,
                "low": ca.vertcat((action_limits[0] - first) / half, -free, 0, 0),
                "high": ca.vertcat((action_limits[1] - first) / half, free, np.inf, _SPARE_ROOM),
                "units": ca.vertcat(np.tile(half, horizon), unit, 1, 1),
            }

        self._program = program = QuadraticProgram(size, len(checked["room"]) - 2 * (n + m))
        inputs = {
            name: checked[name]
            for name in (
                "points",
                "room",
                "facet_margins",
                "safe_set",
                "jacobians",
                "gain",
                "margins",
                "errors",
            )
        }
        inputs |= {
            "covariances": np.zeros((horizon, 1 + n + m, n)),
            "wanted": np.zeros(m),
            "metric": np.zeros((m, m)),
            "tuning": np.zeros(2),
        }
        self._fill = Buffered.build(
            fill, inputs, program.share("hessian", "gradient", "columns", "row_high", "low", "high")
        )

    def __call__(
        self, candidate: Candidate, excess: float, wanted: Array, metric: Array, attempt: int
    ) -> tuple[Candidate, bool] | None:
        """A better candidate and whether the linearisation says it is feasible; None if the solver fails."""
        (inputs, setpoint, backup), arrays = candidate, self._fill.arrays
        projected = self._projected.reshape(*arrays["covariances"].shape, -1)
        np.vecdot(projected[:, :1], projected, out=arrays["covariances"])
        margin = _MARGIN + min(_MARGIN_PER_EXCESS * excess, _MOST_MARGIN) if attempt else _FIRST_MARGIN
        arrays["wanted"][:], arrays["metric"][:] = wanted, metric
        arrays["tuning"][:] = margin, _STEP_PENALTY * _STEP_PENALTY_GROWTH**attempt
        self._fill.run()
        change = self._program.solve()
        if change is None:
            return None
        change *= arrays["units"]
        inputs = inputs + change[: inputs.size].reshape(inputs.shape)
        if all(
            abs(a - b) < _UNCHANGED * half
            for a, b, half in zip(inputs[0].tolist(), wanted.tolist(), self._half, strict=True)
        ):
            inputs[0] = wanted
        return Candidate(inputs, setpoint + change[inputs.size : -2], backup), change[-2] < margin


def _build_slopes(learner: Learner, horizon: int, beta: float) -> ca.Function:
    """The derivatives, in the inputs, of the room that the path uses and of the last set's [centre, relative size].

    A bolder action is a less certain one. With the sets' sizes held fixed, the step from a bold action would be
    far too timid, and the agent would never gather the data that lets it move. One growth rate for a whole set
    is enough to prevent that.
    """
    plant, rows = learner.plant, ca.sparsify(ca.DM(path_limits(learner)[0]))
    n, m = plant.n, plant.m
    shapes = [
        (n + m, n * horizon),
        (n, m),
        (rows.size1() * horizon, 1),
        (n, horizon),
        (n, (1 + n + m) * horizon),
    ]
    jacobians, gain, margins, errors, covariances = symbols = [ca.SX.sym("x", *shape) for shape in shapes]
    slopes = sensitivities(jacobians, gain, np.hsplit(np.diag(np.tile(plant.scale[n:], horizon)), horizon))

    state, size, change = ca.SX(m * horizon, n), 0, ca.SX(m * horizon, 1)
    moved, grown = [], []
    by_step = (
        slopes,
        ca.vertsplit(margins, rows.size1()),
        ca.horzsplit(errors),
        ca.horzsplit(covariances, 1 + n + m),
    )
    for slope, margin, error, covariance in zip(*by_step, strict=True):
        # The slope of a standard deviation is the covariance of the value with its slope, divided by it.
        bound_slope = ca.mtimes(covariance[:, 1:].T, beta / (ca.sqrt(covariance[:, 0]) * plant.reach))
        change += ca.mtimes(ca.horzcat(state, slope[:, n:]), bound_slope)
        state, size = slope[:, :n], size + ca.sum1(error / plant.reach)
        moved.append(ca.mtimes(rows, slope.T))
        grown.append(ca.mtimes(margin, change.T / size))
    path = ca.vertcat(ca.vcat(grown) + ca.vcat(moved), ca.vcat(grown) - ca.vcat(moved))
    return ca.Function("slopes", symbols, [ca.densify(path), ca.densify(ca.horzcat(state, change / size).T)])
