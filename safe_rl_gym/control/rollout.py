"""The mean trajectory under prior plus learned error, which both the tube and the planner start from."""

import casadi as ca
import numpy as np

from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.buffered import Buffered


class Rollout:
    """Rolls out u_0 = inputs[0], then u_t = inputs[t] + gain x_t, so that an unstable plant stays near.

    Fill `state` (n,), `inputs` (T, m) and `gain` (m, n), and `run`. For each of the T steps there is then:
        points (T, n + m): the state and action before it;
        centres (T, n): the state after it;
        jacobians (T, n, n + m): its derivative in the point;
        variances (T * columns, n): of its error and then, if asked for, of each entry of the error's gradient;
        projected (T * columns, n, rows): the square roots behind those; see `GaussianProcess.project`.
    """

    def __init__(self, learner: Learner, horizon: int, with_gradient: bool) -> None:
        self._gp, (n, rows, size), m = learner.gp, learner.gp.root.shape, learner.plant.m
        columns = 1 + n + m if with_gradient else 1
        self.state, self.inputs, self.gain = np.zeros(n), np.zeros((horizon, m)), np.zeros((m, n))
        self.points, self.centres = np.zeros((horizon, n + m)), np.zeros((horizon, n))
        self.jacobians, self.variances = np.zeros((horizon, n, n + m)), np.zeros((horizon * columns, n))
        self._features, self.projected = (
            np.zeros((horizon * columns, size)),
            np.zeros((horizon * columns, n, rows)),
        )

        point = ca.SX.sym("z", n + m)
        parts = [learner.prior(point), learner.model.features.symbolic(point)]
        parts = [ca.densify(ca.horzcat(part, ca.jacobian(part, point))) for part in parts]
        prior_and_features = ca.Function("prior_and_features", [point], parts, {"cse": True})

        def roll(state: Symbolic, inputs: Symbolic, gain: Symbolic, weights: Symbolic) -> dict[str, Symbolic]:
            steps, gain, weights = [], gain.T, weights.T
            for t, planned in enumerate(ca.horzsplit(inputs)):
                z = ca.vertcat(state, ca.mac(gain, state, planned) if t else planned)
                prior, features = prior_and_features(z)
                state, jacobian = ca.horzsplit(ca.mac(weights, features, prior), [0, 1, 1 + n + m])
                steps.append((z, state, jacobian.T, features[:, :columns]))
            return dict(zip(outputs, map(ca.hcat, zip(*steps, strict=True)), strict=True))

        outputs = {
            "points": self.points,
            "centres": self.centres,
            "jacobians": self.jacobians,
            "features": self._features,
        }
        self.call = Buffered.build(
            roll,
            {"state": self.state, "inputs": self.inputs, "gain": self.gain, "weights": learner.gp.mean},
            outputs,
        )

    def run(self) -> None:
        self.call.run()
        self._gp.project(self._features, out=self.projected)  # NumPy multiplies ten times faster than CasADi
        np.vecdot(self.projected, self.projected, out=self.variances)

    def share(self, *names: str) -> dict[str, Array]:
        """These arrays, as inputs for another `Buffered` function."""
        return {name: getattr(self, name) for name in names}


def linearisations(jacobians: Symbolic, gain: Symbolic) -> list[tuple[Symbolic, Symbolic]]:
    """Each step's (A + B K, B), from a `Rollout`'s symbols. The first step has no feedback, so it gives (A, B)."""
    n, steps = gain.size1(), []
    for t, transposed in enumerate(ca.horzsplit(jacobians, n)):
        a, b = ca.horzsplit(transposed.T, [0, n, transposed.size1()])
        steps.append((ca.mac(b, gain.T, a) if t else a, b))
    return steps


def sensitivities(jacobians: Symbolic, gain: Symbolic, moves: list[Array]) -> list[Symbolic]:
    """Each step's d [x_(t+1), u_t] / d y, transposed, if the variables y add y @ moves[t] to inputs[t]."""
    n = gain.size1()
    on_state, steps = type(gain).zeros(len(moves[0]), n), []
    for transposed, move in zip(ca.horzsplit(jacobians, n), moves, strict=True):
        on_action = ca.mac(on_state, gain, type(gain)(ca.DM(move)))
        on_state = ca.mtimes(ca.horzcat(on_state, on_action), transposed)
        steps.append(ca.horzcat(on_state, on_action))
    return steps
