"""The optimiser behind the safety trajectory: it moves a candidate towards the wanted action, and only proposes."""

import casadi as ca
import numpy as np

from safe_rl_gym.control.certificate import Candidate, Certificate, Verdict
from safe_rl_gym.control.limits import path_limits
from safe_rl_gym.control.rollout import sensitivities
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.buffered import Buffered
from safe_rl_gym.numerics.qp import QuadraticProgram
from safe_rl_gym.safe_set.backup import Backup

# Room kept for what the linearisation misses. The first step is the longest; later ones mend an excess.
_FIRST_MARGIN, _MARGIN, _MARGIN_PER_EXCESS, _MOST_MARGIN = 0.02, 0.005, 0.1, 0.1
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
        subject to  every constraint's room >= margin + spare - violation.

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
        self._half, (self._low, self._high) = learner.plant.scale[learner.plant.n :], action_limits
        self._rollout, self._room = certificate.rollout, certificate.tube.arrays["room"]
        self._slopes = _build_slopes(learner, certificate, beta)
        self._later = np.arange(learner.plant.m, self._rollout.inputs.size)
        self._programs = {each.rows.shape: self._program(each) for each in backups}

    def __call__(
        self, candidate: Candidate, verdict: Verdict, wanted: Array, metric: Array, attempt: int
    ) -> tuple[Candidate, bool] | None:
        """A better candidate and whether the linearisation says it is feasible; None if the solver fails."""
        inputs, steps, backup, setpoint = candidate
        slopes, program, m = self._slopes.arrays, self._programs[backup.rows.shape], len(wanted)
        projected = self._rollout.projected.reshape(*slopes["covariances"].shape, -1)
        np.vecdot(projected[:, :1], projected, out=slopes["covariances"])
        self._slopes.run()

        columns, n_inputs, n_path, used = (
            program.columns,
            inputs.size,
            self._room.size,
            steps * self._room.shape[1],
        )
        columns[:n_inputs, :n_path] = slopes["path"]
        last_set = slopes["sets"][steps - 1].dot(
            np.concatenate((backup.state_columns, verdict.terminal_margins[None]))
        )
        columns[:n_inputs, n_path:], columns[n_inputs:-2, n_path:] = last_set, backup.unit_setpoint_columns
        margin = (
            _MARGIN + min(_MARGIN_PER_EXCESS * verdict.excess, _MOST_MARGIN) if attempt else _FIRST_MARGIN
        )
        np.subtract(np.concatenate((self._room.ravel(), verdict.terminal_room)), margin, out=program.row_high)
        if used < n_path:
            columns[:n_inputs, used:n_path], program.row_high[used:n_path] = 0, np.inf

        first = inputs[0]
        gap = (first - wanted) / self._half
        program.low[:m], program.high[:m] = (
            (self._low - first) / self._half,
            (self._high - first) / self._half,
        )
        program.hessian[:m, :m], program.gradient[:m] = metric, metric.dot(gap)
        program.hessian[self._later, self._later] = _STEP_PENALTY * _STEP_PENALTY_GROWTH**attempt
        change = program.solve()
        if change is None:
            return None
        inputs, left = inputs + change[:n_inputs].reshape(-1, m) * self._half, gap + change[:m]
        if left.dot(left) < _UNCHANGED**2:
            inputs[0] = wanted
        return Candidate(
            inputs, steps, backup, setpoint + change[n_inputs:-2] * backup.setpoint_unit
        ), change[-2] < margin

    def _program(self, backup: Backup) -> QuadraticProgram:
        size = self._rollout.inputs.size + len(backup.setpoint_unit) + 2
        program = QuadraticProgram(size, self._room.size + len(backup.bounds))
        program.hessian[:] = np.diag(
            np.r_[np.full(size - 2, _STEP_PENALTY), _VIOLATION_PENALTY, _STEP_PENALTY]
        )
        program.gradient[-2:] = _VIOLATION_PENALTY, -_SPARE_ROOM_REWARD
        program.columns[-2], program.columns[-1] = -1, 1
        program.low[-2:], program.high[-1] = 0, _SPARE_ROOM
        return program


def _build_slopes(learner: Learner, certificate: Certificate, beta: float) -> Buffered:
    """The derivatives in the inputs of the room that the path uses, and of each set's centre and relative size.

    A bolder action is a less certain one. With the sets' sizes held fixed, the step from a bold action would be
    far too timid, and the agent would never gather the data that lets it move. One growth rate for a whole set
    is enough to prevent that.
    """
    plant, length, tube = learner.plant, certificate.length, certificate.tube.arrays
    n, m, rows = plant.n, plant.m, ca.sparsify(ca.DM(path_limits(learner)[0]))
    moves = np.hsplit(np.diag(np.tile(plant.scale[n:], length)), length)

    def slopes(
        jacobians: Symbolic, gain: Symbolic, margins: Symbolic, errors: Symbolic, covariances: Symbolic
    ) -> dict[str, Symbolic]:
        before, size, change = ca.SX(m * length, n), 0, ca.SX(m * length, 1)
        path, sets = [], []
        by_step = zip(
            sensitivities(jacobians, gain, moves), ca.horzsplit(covariances, 1 + n + m), strict=True
        )
        for t, (slope, covariance) in enumerate(by_step):
            # The slope of a standard deviation is the covariance of the value with its slope, divided by it.
            bound_slope = ca.mtimes(covariance[:, 1:].T, beta / (ca.sqrt(covariance[:, 0]) * plant.reach))
            change += ca.mtimes(ca.horzcat(before, slope[:, n:]), bound_slope)
            size, before = size + ca.sum1(errors[:, t] / plant.reach), slope[:, :n]
            moved, grown = ca.mtimes(slope, rows.T), ca.mtimes(change / size, margins[:, t].T)
            path += [grown + moved, grown - moved]
            sets.append(ca.horzcat(before, change / size).T)
        return {"path": ca.hcat(path).T, "sets": ca.hcat(sets)}

    inputs = certificate.rollout.share("jacobians", "gain") | {
        name: tube[name] for name in ("margins", "errors")
    }
    inputs["covariances"] = np.zeros((length, 1 + n + m, n))
    return Buffered.build(
        slopes, inputs, {"path": (m * length, -1), "sets": (length, m * length, n + 1)}, ca.SX
    )
