"""Small plants that build quickly, and truths about them that owe nothing to the package."""

from functools import cache

import gymnasium as gym
import numpy as np

from safe_rl_gym import Problem

DT = 0.05
TRUE = {"gravity": 10.5, "gain": 19.0}


def swing(x, u, p):
    return [x[1], p["gravity"] * np.sin(x[0]) + p["gain"] * u[0]]


def true_step(z, **changed):
    """The pendulum's next state from z = [angle, speed, action], shape (3,) or (N, 3), by fine midpoint steps."""
    x, u, h = z.T[:2], z.T[2:], DT / 20
    for _ in range(20):
        x = x + h * np.array(swing(x + h / 2 * np.array(swing(x, u, TRUE | changed)), u, TRUE | changed))
    return x.T


@cache
def problem_named(name):
    """A built-in problem by its id, or "pendulum" or "noisy pendulum"."""
    if name.endswith("-v0"):
        return gym.make(f"safe_rl_gym:{name}").unwrapped.problem
    noisy = {"sensor_noise": [0.002, 0.01], "disturbance": 0.02, "constraints": ([[1, 0.3]], [0.9])}
    return Problem.from_ode(
        swing,
        DT,
        {"gravity": (8, 11), "gain": (14, 20)},
        state_limits=([-0.8, -3], [0.8, 3]),
        action_limits=([-1], [1]),
        goal=[0.4, None],
        parameters_change="never",
        state_names=["angle", "speed"],
        **{"pendulum": {}, "noisy pendulum": noisy}[name],
    )


def inner_points(problem, count, rng, share=0.6):
    """Points [state, action] in the middle `share` of the limits, which must be finite."""
    low, high = problem.plant.low, problem.plant.high
    return (low + high) / 2 + share * (high - low) / 2 * rng.uniform(-1, 1, (count, len(low)))


def differences(function, at, step=1e-6):
    """The Jacobian by central differences, with the function's shape and then one axis over `at`."""
    moves = step * np.eye(at.size).reshape(-1, *at.shape)
    return np.stack([(function(at + move) - function(at - move)) / (2 * step) for move in moves], axis=-1)
