"""The mean trajectory under prior plus learned error, which both the tube and the planner start from."""

import casadi as ca
import numpy as np

from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.buffered import Buffered


class Rollout:
    """Rolls out u_0 = inputs[0], then u_t = inputs[t] + gain x_t, so that an unstable plant stays near.

    After a call, `arrays` holds for each of the T steps:
        points (T, n + m): the state and action before it;  centres (T, n): the state after it;
        jacobians (T, n, n + m);  variances (T, columns, n): of the error, then of its gradient if asked for.
    """

    def __init__(self, learner: Learner, horizon: int, with_gradient: bool) -> None:
        n, m, size = learner.plant.n, learner.plant.m, learner.model.features.size
        self._gp, columns = learner.gp, 1 + n + m if with_gradient else 1
        stage = _stage(learner, columns)
        state, inputs = ca.MX.sym("state", n), ca.MX.sym("inputs", m, horizon)
        gain, weights = ca.MX.sym("gain", n, m), ca.MX.sym("weights", size, n)
        steps, x = [], state
        for t, planned in enumerate(ca.horzsplit(inputs)):
            z = ca.vertcat(x, planned + ca.mtimes(gain.T, x) if t else planned)
            x, jacobian, features = stage(z, weights.T)
            steps.append((z, x, jacobian, features))
        names = ("points", "centres", "jacobians", "features")
        self._call = Buffered.build(
            "rollout",
            {"state": state, "inputs": inputs, "gain": gain, "weights": weights},
            {name: ca.hcat(parts) for name, parts in zip(names, zip(*steps, strict=True), strict=True)},
            inputs=(horizon, m),
            gain=(m, n),
            weights=(n, size),
            points=(horizon, n + m),
            centres=(horizon, n),
            jacobians=(horizon, n, n + m),
            features=(horizon * columns, size),
        )
        self.function = self._call.function

    def __call__(self, state: Array, inputs: Array, gain: Array, variances: Array) -> dict[str, Array]:
        """Returns the arrays, and writes the variances, flat as (T * columns, n), into `variances`."""
        arrays = self._call.arrays
        arrays["state"][:], arrays["inputs"][:], arrays["gain"][:] = state, inputs, gain
        arrays["weights"][:] = self._gp.mean
        self._call.run()
        # NumPy multiplies ten times faster than CasADi.
        arrays["projected"] = projected = self._gp.project(arrays["features"])
        np.vecdot(projected, projected, out=variances)
        return arrays


def _stage(learner: Learner, columns: int) -> ca.Function:
    n, size = learner.plant.n, learner.model.features.size
    point = ca.SX.sym("z", len(learner.model.low))
    values = [learner.prior(point), learner.model.features.symbolic(point)]
    with_gradients = [ca.densify(ca.horzcat(value, ca.jacobian(value, point))) for value in values]
    z, weights = ca.MX.sym("z", point.numel()), ca.MX.sym("weights", n, size)
    prior, features = ca.Function("parts", [point], with_gradients, {"cse": True})(z)
    following, jacobian = ca.horzsplit(prior + ca.mtimes(weights, features), [0, 1, 1 + point.numel()])
    return ca.Function("stage", [z, weights], [following, jacobian.T, features[:, :columns]])


def split_jacobians(jacobians: Symbolic, n: int) -> list[tuple[Symbolic, Symbolic]]:
    """Each step's (A, B), from the symbolic form of `Rollout`'s jacobians."""
    return [(block.T[:, :n], block.T[:, n:]) for block in ca.horzsplit(jacobians, n)]


def sensitivities(jacobians: Symbolic, gain: Symbolic, moves: list[Array]) -> list[Symbolic]:
    """d [x_(t+1), u_t] / d y for each step, if the variables y add moves[t] @ y to inputs[t]."""
    n = gain.size2()
    on_state, result = ca.SX(n, moves[0].shape[1]), []
    for (a, b), move in zip(split_jacobians(jacobians, n), moves, strict=True):
        on_action = ca.mtimes(gain, on_state) + ca.sparsify(ca.DM(np.asarray(move)))
        on_state = ca.mtimes(a, on_state) + ca.mtimes(b, on_action)
        result.append(ca.vertcat(on_state, on_action))
    return result
