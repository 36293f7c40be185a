"""The optimiser behind the safety trajectory: it mends a rejected candidate, and only ever proposes."""

import casadi as ca
import numpy as np

from safe_rl_gym.control.certificate import Candidate, Certificate, Verdict
from safe_rl_gym.control.rollout import sensitivities
from safe_rl_gym.control.tube import path_limits
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.buffered import Buffered, symbols
from safe_rl_gym.numerics.qp import QuadraticProgram
from safe_rl_gym.safe_set.backup import Backup

# The linearisation errs by more, the further a candidate has to move, so the margin grows with its excess.
_MARGIN, _MARGIN_PER_EXCESS, _MOST_MARGIN = 0.002, 0.03, 0.05
_SPARE_ROOM, _SPARE_ROOM_REWARD = 0.15, 1e-4
_STEP_PENALTY = 2e-5
_CAUTION = 30
_FIRST_MARGIN = 0.02
_VIOLATION_PENALTY = 30.0
_UNCHANGED = 3e-3  # a first action this near the wanted one, in half-ranges, is taken to be it


class Corrector:
    """One Gauss-Newton step on constraints 6b to 6d:

        minimise    |u_0 - wanted|^2 / 2 in the metric + a large price on `violation` + small terms
        subject to  every constraint's excess <= violation - spare - margin.

    The variables are the changes of the inputs (in half-ranges) and of the set-point, then violation and spare.
    """

    def __init__(
        self,
        learner: Learner,
        certificate: Certificate,
        backups: list[Backup],
        beta: float,
        action_limits: Array,
    ) -> None:
        self._certificate, self._half, self._limits = (
            certificate,
            learner.plant.scale[learner.plant.n :],
            action_limits,
        )
        self._n_inputs, self._n_path = learner.plant.m * certificate.length, 2 * certificate.low.size
        self._later = np.arange(learner.plant.m, self._n_inputs)
        self._slopes = _build_slopes(learner, certificate, beta)
        self._programs = {
            shape: self._program(*shape) for shape in {each.setpoint_rows.shape for each in backups}
        }

    def __call__(
        self, candidate: Candidate, verdict: Verdict, wanted: Array, metric: Array, attempt: int
    ) -> tuple[Candidate, bool] | None:
        """A better candidate and whether the linearisation says it is feasible; None if the solver fails."""
        backup, tube, m, n_inputs, n_path = (
            candidate.backup,
            verdict.tube,
            len(wanted),
            self._n_inputs,
            self._n_path,
        )
        slopes, program = self._slopes.arrays, self._programs[backup.setpoint_rows.shape]
        for name in ("jacobians", "gain", "values", "margins", "errors"):
            slopes[name][:] = tube[name]
        projected = verdict.mean["projected"].reshape(*slopes["covariances"].shape, -1)
        np.vecdot(projected[:, :1], projected, out=slopes["covariances"])
        self._slopes.run()

        columns, last = program.rows.T, candidate.horizon - 1
        columns[:n_inputs, :n_path] = slopes["path"]
        terminal = slopes["states"][last] @ backup.state_rows.T
        np.add(terminal, slopes["growth"][last] * verdict.terminal_margins, out=columns[:n_inputs, n_path:])
        columns[n_inputs:-2, n_path:] = backup.unit_setpoint_columns
        margin, used = (
            _MARGIN + min(_MARGIN_PER_EXCESS * max(verdict.excess, 0), _MOST_MARGIN)
            if attempt
            else _FIRST_MARGIN,
            (last + 1) * n_path // len(tube["values"]),
        )
        np.subtract(slopes["room"], margin, out=program.row_high[:n_path])
        np.subtract(-margin, verdict.terminal_excess, out=program.row_high[n_path:])
        columns[:n_inputs, used:n_path], program.row_high[used:n_path] = 0, np.inf

        first = candidate.inputs[0]
        program.low[:m], program.high[:m] = (self._limits - first) / self._half
        gap = (first - wanted) / self._half
        program.hessian[:m, :m], program.gradient[:m] = metric, metric @ gap
        # Each further attempt takes shorter steps, so that the linearisation holds.
        program.hessian[self._later, self._later] = _STEP_PENALTY * _CAUTION**attempt
        change = program.solve()
        if change is None:
            return None
        inputs = candidate.inputs + change[:n_inputs].reshape(-1, m) * self._half
        if (left := gap + change[:m]) @ left < _UNCHANGED**2:
            inputs[0] = wanted
        setpoint = candidate.setpoint + change[n_inputs:-2] * backup.setpoint_unit
        return Candidate(inputs, setpoint, backup, candidate.horizon), change[-2] < margin

    def _program(self, facets: int, setpoint_size: int) -> QuadraticProgram:
        size = self._n_inputs + setpoint_size + 2
        program = QuadraticProgram(size, self._n_path + facets)
        program.hessian[:] = np.diag(
            np.r_[np.full(size - 2, _STEP_PENALTY), _VIOLATION_PENALTY, _STEP_PENALTY]
        )
        program.gradient[-2:] = _VIOLATION_PENALTY, -_SPARE_ROOM_REWARD
        program.rows[:, -2:] = -1, 1
        program.low[-2:], program.high[-1] = 0, _SPARE_ROOM
        return program


def _build_slopes(learner: Learner, certificate: Certificate, beta: float) -> Buffered:
    """The derivatives, in the inputs, of the path constraints, of each set's centre, and of its relative size.

    A bolder action is a less certain one. With the sets' sizes held fixed, the step from a bold action would be
    far too timid, and the agent would never gather the data that lets it move. One growth rate for a whole set
    is enough to prevent that.
    """
    plant, length = learner.plant, certificate.length
    n, m, size = plant.n, plant.m, plant.n + plant.m
    shapes = {
        "jacobians": (length, n, size),
        "gain": (m, n),
        "values": certificate.low.shape,
        "margins": certificate.low.shape,
        "errors": (length, n),
        "covariances": (length, 1 + size, n),  # of the error, with itself and then with its gradient
    }
    inputs = symbols(shapes)
    moves = np.vsplit(np.diag(np.tile(plant.scale[n:], length)), length)
    rows = ca.sparsify(ca.DM(path_limits(learner)[0]))
    before, total, change = ca.SX(n, m * length), 0, ca.SX(1, m * length)
    steps = []
    for t, slope in enumerate(sensitivities(inputs["jacobians"], inputs["gain"].T, moves)):
        covariance = inputs["covariances"][:, t * (1 + size) : (t + 1) * (1 + size)]
        weights = beta / (ca.sqrt(covariance[:, 0]) * plant.reach)
        change += ca.mtimes([weights.T, covariance[:, 1:], ca.vertcat(before, slope[n:, :])])
        total += ca.sum1(inputs["errors"][:, t] / plant.reach)
        values, margins, before = inputs["values"][:, t], inputs["margins"][:, t], slope[:n, :]
        moved, grown = ca.mtimes(rows, slope), ca.mtimes(margins, change / total)
        room = ca.vertcat(certificate.high[t] - values - margins, values - certificate.low[t] - margins)
        steps.append((ca.vertcat(grown + moved, grown - moved), room, before, (change / total).T))
    path, room, states, growth = zip(*steps, strict=True)
    outputs = {
        "path": ca.vcat(path),
        "room": ca.vcat(room),
        "states": ca.hcat(states),
        "growth": ca.hcat(growth),
    }
    shapes |= {"path": (m * length, -1), "states": (length, m * length, n), "growth": (length, m * length, 1)}
    return Buffered.build("slopes", inputs, outputs, **shapes)
