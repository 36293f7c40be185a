"""The two ends of the scale for an episode's cost: the best possible, and standing still.

Both need the true model, so they serve as references for results and never as part of an agent.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import casadi
import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from safe_rl_gym.envs import ConstrainedEnv
from safe_rl_gym.tracing.trace import trace

_IPOPT_OPTIONS = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes", "max_iter": 1000}}


class ReferenceCosts(NamedTuple):
    """Episode costs from the mean start, with no noise."""

    optimum: float
    standing_still: float


def reference_costs(env: gym.Env) -> ReferenceCosts | None:
    """The reference costs of a built-in environment's true plant, or None if it has no one mean episode."""
    plant = env.unwrapped
    if not (isinstance(plant, ConstrainedEnv) and plant.has_references):
        return None
    time_limit = env.spec.max_episode_steps if env.spec else None
    return solve_reference_costs(
        lambda x, u: plant.true_step(x, u, casadi),
        start=plant.mean_start,
        state_limits=plant.state_limits,
        action_limits=plant.action_limits,
        stage_cost=plant.task_cost,
        steps=time_limit or plant.episode_steps,
    )


def solve_reference_costs(
    step: Callable[[Any, Any], Any],
    *,
    start: ArrayLike,
    state_limits: tuple[ArrayLike, ArrayLike],
    action_limits: tuple[ArrayLike, ArrayLike],
    stage_cost: Callable[[Any], Any],
    steps: int,
) -> ReferenceCosts:
    """Minimise the sum of `stage_cost` over the state after each step, within the limits.

    IPOPT starts from standing still and finds a local optimum.

    Args:
        step: Maps the vectors x and u to the next state. It is traced, like a problem's equations.
        start: The first state, shape (states,).
        state_limits: The lowest and the highest state, each of shape (states,). They may be infinite.
        action_limits: The lowest and the highest action, each of shape (actions,).
        stage_cost: Maps a state to a scalar, and is traced too.
        steps: The episode's length.

    Raises:
        RuntimeError: IPOPT found no trajectory, for example because none stays within the limits.
    """
    if steps < 1:
        raise ValueError(f"steps must be at least 1, not {steps}")
    start = np.asarray(start, np.float64)
    low, high = (np.hstack(pair) for pair in zip(action_limits, state_limits, strict=True))
    action_size = np.size(action_limits[0])
    x, u = casadi.SX.sym("x", start.size), casadi.SX.sym("u", action_size)
    following = trace(step, "step", x, u, limits=[state_limits, action_limits])
    advance = casadi.Function("advance", [x, u], [following])
    cost = casadi.Function("cost", [x], [trace(stage_cost, "stage_cost", x, limits=[state_limits])])

    # One column per step: its action, then the state that it leads to.
    stages = casadi.MX.sym("stages", action_size + start.size, steps)
    actions, states = stages[:action_size, :], stages[action_size:, :]
    gaps = advance.map(steps)(casadi.horzcat(start, states[:, :-1]), actions) - states
    program = {"x": casadi.vec(stages), "f": casadi.sum2(cost.map(steps)(states)), "g": casadi.vec(gaps)}
    solver = casadi.nlpsol("optimum", "ipopt", program, _IPOPT_OPTIONS)
    guess = np.hstack([np.zeros(action_size), start])
    solution = solver(
        x0=np.tile(guess, steps), lbx=np.tile(low, steps), ubx=np.tile(high, steps), lbg=0, ubg=0
    )
    if not solver.stats()["success"]:
        raise RuntimeError(f"found no optimal trajectory: IPOPT reports {solver.stats()['return_status']}")
    return ReferenceCosts(optimum=float(solution["f"]), standing_still=steps * float(cost(start)))
