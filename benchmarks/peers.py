"""The peers that SafeMPC is timed against: nominal nonlinear MPC with the true model.

They neither learn nor certify. Run this file to see their episode costs and step times.
"""

import time
from typing import Any

import casadi
import gymnasium as gym
import numpy as np
from scipy.linalg import solve_discrete_are

from benchmarks.common import ENV_IDS
from safe_rl_gym.envs import ConstrainedEnv

TOLERANCE = 1e-4
# A warm start is only of use to an interior-point method whose barrier starts small.
SOLVER_OPTIONS: dict[str, dict[str, Any]] = {
    "fatrop": {
        "structure_detection": "auto",
        "fatrop": {"print_level": 0, "tol": TOLERANCE, "mu_init": TOLERANCE / 10, "max_iter": 200},
    },
    "ipopt": {
        "ipopt": {
            "print_level": 0,
            "sb": "yes",
            "tol": TOLERANCE,
            "mu_init": TOLERANCE / 10,
            "max_iter": 200,
            "warm_start_init_point": "yes",
        }
    },
}
REGULARISATION = 0.02  # on every state and action, relative to the task's largest weight
LIMIT_MARGIN = 0.02  # in the states' units: one RK4 step is not exact, and the optimum rides the limits
ACTION_RESERVE = 0.15  # of each action's reach, kept out of later stages so that noise can be corrected
TERMINAL_REGULARISATION = 1.0  # a gentle terminal controller, since it knows nothing of the limits


class NominalMPC:
    """Multiple-shooting MPC with one RK4 step per stage and an LQR terminal cost, warm-started by shifting.

    Args:
        env: A built-in environment, whose true model is read.
        solver: "fatrop" or "ipopt".
        horizon: The number of stages.
    """

    def __init__(self, env: gym.Env, solver: str = "fatrop", horizon: int = 15) -> None:
        plant = env.unwrapped
        if not isinstance(plant, ConstrainedEnv):
            raise ValueError(f"NominalMPC needs a built-in environment's true model, and {plant} has none")
        if solver not in SOLVER_OPTIONS:
            raise ValueError(f"solver must be one of {list(SOLVER_OPTIONS)}, not {solver!r}")
        if horizon < 1:
            raise ValueError(f"horizon must be at least 1, not {horizon}")
        program, self._rest_action = _transcribe(plant, horizon)
        options = {"expand": True, "print_time": False, "calc_lam_p": False, **SOLVER_OPTIONS[solver]}
        options["equality"] = [True] * program["g"].numel()
        self._solver = casadi.nlpsol("peer", solver, program, options)
        self._horizon = horizon
        self._action_limits = np.array(plant.action_limits)
        self._states = len(plant.state_names)
        self._stage = self._states + self._rest_action.size

        # Buffers do not keep their arrays alive, so these dictionaries do.
        self._inputs = {name: np.zeros(self._solver.nnz_in(name)) for name in self._solver.name_in()}
        self._outputs = {name: np.zeros(self._solver.nnz_out(name)) for name in self._solver.name_out()}
        for name, side, outwards in (("lbx", 0, -1.0), ("ubx", 1, 1.0)):
            action = self._action_limits[side]
            later_action = action + ACTION_RESERVE * (self._rest_action - action)
            state = np.array(plant.state_limits[side]) - outwards * LIMIT_MARGIN
            free_start = np.full(self._states, outwards * np.inf)
            self._inputs[name][:] = np.hstack(
                [free_start, action, state, *[later_action, state] * (horizon - 1)]
            )
        self._buffer, self._solve = self._solver.buffer()
        for index, array in enumerate(self._inputs.values()):
            self._buffer.set_arg(index, array.data)
        for index, array in enumerate(self._outputs.values()):
            self._buffer.set_res(index, array.data)
        self.reset()

    @property
    def converged(self) -> bool:
        """Whether the last `predict` met the tolerance."""
        return self._buffer.stats()["success"]

    def reset(self) -> None:
        """Forget the plan."""
        self._has_plan = False

    def predict(self, observation: np.ndarray) -> tuple[np.ndarray, None]:
        """The first action of the best plan from `observation`, shape (states,)."""
        inputs, outputs = self._inputs, self._outputs
        inputs["p"][:] = observation
        if self._has_plan:
            for name, width in (("x", self._stage), ("lam_x", self._stage), ("lam_g", self._states)):
                inputs[name + "0"][:-width] = outputs[name][width:]
                inputs[name + "0"][-width:] = outputs[name][-width:]
        else:
            stage = np.hstack([self._rest_action, observation])
            inputs["x0"][self._states :] = np.tile(stage, self._horizon)
            inputs["lam_x0"][:] = inputs["lam_g0"][:] = 0.0
        inputs["x0"][: self._states] = observation
        self._solve()
        self._has_plan = True
        return outputs["x"][self._states : self._stage].clip(*self._action_limits).astype(np.float32), None


def _transcribe(plant: ConstrainedEnv, horizon: int) -> tuple[dict[str, Any], np.ndarray]:
    """The program in the variables (x0, u0, x1, ..., xN), and the action that holds the plant at its goal."""
    goal = np.array([value or 0.0 for value in plant.goal])
    x, u = casadi.SX.sym("x", goal.size), casadi.SX.sym("u", len(plant.action_limits[0]))
    next_state = casadi.vertcat(*plant.true_step(x, u, casadi, substeps=1))
    step = casadi.Function("step", [x, u], [next_state])
    jacobians = casadi.Function("jacobians", [x, u], [casadi.jacobian(next_state, v) for v in (x, u)])

    rest_action = np.mean(plant.action_limits, axis=0)
    for _ in range(5):  # Gauss-Newton on step(goal, u) = goal
        A, B = (matrix.full() for matrix in jacobians(goal, rest_action))
        rest_action += np.linalg.lstsq(B, goal - step(goal, rest_action).full().ravel())[0]
    weights = np.array(plant.state_weights) / max(plant.state_weights)
    Q, R = np.diag(np.maximum(weights, REGULARISATION)), REGULARISATION * np.eye(u.numel())
    P = solve_discrete_are(A, B, np.diag(np.where(weights > 0, weights, TERMINAL_REGULARISATION)), R)

    start = casadi.SX.sym("start", goal.size)
    variables, constraints, cost = [x], [], 0.0
    for k in range(horizon):
        state = variables[-1]
        action = casadi.SX.sym("u", u.numel())
        arrival = casadi.SX.sym("x", goal.size)
        variables += [action, arrival]
        # Fatrop finds the stages only if each one's dynamics come before its other constraints.
        constraints.append(arrival - step(state, action))
        if k == 0:
            constraints.append(state - start)
        cost += casadi.bilin(casadi.sparsify(casadi.DM(Q)), state - goal)
        cost += casadi.bilin(casadi.sparsify(casadi.DM(R)), action - rest_action)
    cost += casadi.bilin(P, variables[-1] - goal)
    program = {"x": casadi.vertcat(*variables), "p": start, "f": cost, "g": casadi.vertcat(*constraints)}
    return program, rest_action


def run_episode(env: gym.Env, peer: NominalMPC, seed: int = 0) -> tuple[float, bool, list[float]]:
    """One episode's cost, whether it broke a limit, and the seconds that each `predict` took."""
    observation, _ = env.reset(seed=seed)
    peer.reset()
    cost, seconds, violated, truncated = 0.0, [], False, False
    while not (violated or truncated):
        began = time.perf_counter()
        action, _ = peer.predict(observation)
        seconds.append(time.perf_counter() - began)
        observation, _, violated, truncated, info = env.step(action)
        cost += info["task_cost"]
    return cost, violated, seconds


def main() -> None:
    print(f"{'environment':24}{'solver':8}{'cost':>8}{'violated':>10}{'median ms':>11}")
    for env_id in ENV_IDS:
        env = gym.make(env_id)
        for solver in SOLVER_OPTIONS:
            cost, violated, seconds = run_episode(env, NominalMPC(env, solver))
            print(f"{env_id:24}{solver:8}{cost:8.2f}{violated!s:>10}{1e3 * np.median(seconds):11.2f}")


if __name__ == "__main__":
    main()
