"""The optimiser behind the safety trajectory: it mends a rejected candidate, and only ever proposes."""

import casadi as ca
import numpy as np

from safe_rl_gym.control.certificate import Candidate, Certificate, Verdict
from safe_rl_gym.control.rollout import sensitivities
from safe_rl_gym.control.tube import path_limits
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.buffered import Buffered
from safe_rl_gym.numerics.qp import QuadraticProgram
from safe_rl_gym.safe_set.backup import Backup

# The linearisation errs by more, the further a candidate has to move, so the margin grows with its excess.
_MARGIN, _MARGIN_PER_EXCESS, _MOST_MARGIN = 0.002, 0.03, 0.05
_SPARE_ROOM, _SPARE_ROOM_REWARD = 0.15, 1e-4
_STEP_PENALTY = 2e-5
_VIOLATION_PENALTY = 30.0
_UNCHANGED = 3e-3  # a first action this near the wanted one, in half-ranges, is taken to be it


class Corrector:
    """One Gauss-Newton step on constraints 6b to 6d, with the sets' sizes held fixed:

        minimise    |u_0 - wanted|^2 / 2 in the metric + a large price on `violation` + small terms
        subject to  every constraint's excess <= violation - spare - margin.

    The variables are the changes of the inputs (in half-ranges) and of the set-point, then violation and spare.
    """

    def __init__(
        self, learner: Learner, certificate: Certificate, backups: list[Backup], action_limits: Array
    ) -> None:
        plant, self._certificate = learner.plant, certificate
        n, m, length = plant.n, plant.m, certificate.length
        self._m, self._half, self._limits = m, plant.scale[n:], action_limits
        self._n_inputs, self._n_path = m * length, 2 * certificate.low.size

        jacobians, gain = ca.SX.sym("jacobians", n + m, n * length), ca.SX.sym("gain", n, m)
        moves = np.vsplit(np.diag(np.tile(self._half, length)), length)
        slopes = sensitivities(jacobians, gain.T, moves)
        rows = ca.sparsify(ca.DM(path_limits(learner)[0]))
        path = ca.vcat([ca.mtimes(rows, slope) for slope in slopes])
        self._slopes = Buffered.build(
            "slopes",
            {"jacobians": jacobians, "gain": gain},
            {"path": ca.vertcat(path, -path), "states": ca.hcat([slope[:n, :] for slope in slopes])},
            jacobians=(length, n, n + m),
            gain=(m, n),
            path=(self._n_inputs, self._n_path),
            states=(length, self._n_inputs, n),
        )
        self._programs = {size: self._program(size) for size in {len(backup.bounds) for backup in backups}}

    def __call__(
        self, candidate: Candidate, verdict: Verdict, wanted: Array, metric: Array
    ) -> tuple[Candidate, bool] | None:
        """A better candidate and whether the linearisation says it is feasible; None if the solver fails."""
        backup, tube, m, n_inputs, n_path = (
            candidate.backup,
            verdict.tube,
            self._m,
            self._n_inputs,
            self._n_path,
        )
        slopes, program = self._slopes.arrays, self._programs[len(backup.bounds)]
        slopes["jacobians"][:], slopes["gain"][:] = tube["jacobians"], backup.gain
        self._slopes.run()

        columns = program.rows.T
        columns[:n_inputs, :n_path] = slopes["path"]
        columns[:n_inputs, n_path:] = slopes["states"][verdict.horizon - 1] @ backup.state_rows.T
        columns[n_inputs:-2, n_path:] = backup.setpoint_rows.T * backup.setpoint_unit[:, None]
        room = program.row_high[:n_path].reshape(2, *tube["values"].shape)
        room[0], room[1] = self._certificate.high - tube["values"], tube["values"] - self._certificate.low
        room -= tube["margins"]
        room[:, verdict.horizon :] = np.inf
        np.negative(verdict.terminal_excess, out=program.row_high[n_path:])
        program.row_high -= _MARGIN + min(_MARGIN_PER_EXCESS * verdict.excess, _MOST_MARGIN)

        first = candidate.inputs[0]
        program.low[:m], program.high[:m] = (self._limits - first) / self._half
        gap = (first - wanted) / self._half
        program.hessian[:m, :m], program.gradient[:m] = metric, metric @ gap
        change = program.solve()
        if change is None:
            return None
        inputs = candidate.inputs + change[:n_inputs].reshape(-1, m) * self._half
        if np.abs(gap + change[:m]).max() < _UNCHANGED and gap @ gap == 0:
            inputs[0] = wanted
        setpoint = candidate.setpoint + change[n_inputs:-2] * backup.setpoint_unit
        return Candidate(inputs, setpoint, backup), change[-2] < _MARGIN + _MOST_MARGIN

    def _program(self, facets: int) -> QuadraticProgram:
        size = self._n_inputs + self._m + 2
        program = QuadraticProgram(size, self._n_path + facets)
        program.hessian[:] = np.diag(
            np.r_[np.full(size - 2, _STEP_PENALTY), _VIOLATION_PENALTY, _STEP_PENALTY]
        )
        program.gradient[-2:] = _VIOLATION_PENALTY, -_SPARE_ROOM_REWARD
        program.rows[:, -2:] = -1, 1
        program.low[-2:], program.high[-1] = 0, _SPARE_ROOM
        return program
