"""The mean trajectory under prior plus learned error, which both the tube and the planner start from."""

import casadi as ca
import numpy as np

from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.buffered import Buffered

_TRUSTED = 0.3  # of `reach`, or of an action's half-range


class Rollout:
    """Rolls out u_0 = inputs[0], then u_t = inputs[t] + gain x_t, so that an unstable plant stays near.

    Fill `state` (n,), `inputs` (T, m) and `gain` (m, n), and `run`. For each of the T steps there is then:
        points (T, n + m): the state and action before it;
        centres (T, n): the state after it;
        jacobians (T, n, n + m): its derivative in the point;
        variances (T * columns, n): of its error and then, if `robust`, of each entry of the error's gradient;
        projected (T * columns, n, rows): the square roots behind those; see `GaussianProcess.project`.

    A `robust` rollout is exact. The other kind follows the model only near `guess` (T, n + m) and inside the
    model's box, and its linearisation beyond, so that a bold plan on a strongly nonlinear plant cannot run away.
    """

    def __init__(self, learner: Learner, horizon: int, robust: bool) -> None:
        self._gp, (n, rows, size), m = learner.gp, learner.gp.root.shape, learner.plant.m
        columns = 1 + n + m if robust else 1
        self.state = np.zeros(n)
        self.inputs = np.zeros((horizon, m))
        self.gain = np.zeros((m, n))
        self.guess = np.zeros((horizon, n + m))
        self.points = np.zeros((horizon, n + m))
        self.centres = np.zeros((horizon, n))
        self.jacobians = np.zeros((horizon, n, n + m))
        self.variances = np.zeros((horizon * columns, n))
        self._features = np.zeros((horizon * columns, size))
        self.projected = np.zeros((horizon * columns, n, rows))
        model = learner.model
        trusted = _TRUSTED * np.r_[learner.plant.reach, learner.plant.scale[n:]]

        def roll(
            state: Symbolic, inputs: Symbolic, gain: Symbolic, weights: Symbolic, guess: Symbolic
        ) -> dict[str, Symbolic]:
            steps, gain, weights = [], gain.T, weights.T
            low, high = (
                ca.horzsplit(ca.fmin(ca.fmax(guess + side, model.low), model.high))
                for side in (-trusted, trusted)
            )
            for t, planned in enumerate(ca.horzsplit(inputs)):
                z = ca.vertcat(state, ca.mac(gain, state, planned) if t else planned)
                near = z if robust else ca.fmin(ca.fmax(z, low[t]), high[t])
                prior, features = learner.parts(near)
                state, jacobian = ca.horzsplit(ca.mac(weights, features, prior), [0, 1, 1 + n + m])
                state = state if robust else ca.mac(jacobian, z - near, state)
                steps.append((z, state, jacobian.T, features[:, :columns]))
            return dict(zip(outputs, map(ca.hcat, zip(*steps, strict=True)), strict=True))

        outputs = self.share("points", "centres", "jacobians") | {"features": self._features}
        self.call = Buffered.build(
            roll, self.share("state", "inputs", "gain", "guess") | {"weights": learner.gp.mean}, outputs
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
