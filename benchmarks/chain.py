"""A plant of any size: masses on stiffening springs, of which some are pushed."""

import resource
import time

import numpy as np

from safe_rl_gym import Problem, SafeMPC


def chain_problem(masses: int, actions: int, parameters: int, rows: int, dt: float = 0.1) -> Problem:
    """The terms share the uncertain factors in turn. The last mass is to go to 0.8."""
    pushed = np.linspace(masses - 1, 0, actions).round().astype(int).tolist()

    def equations(x, u, p):
        def factor(term: int):
            return p[f"p{term % parameters}"]

        gaps = [x[0], *(x[i + 1] - x[i] for i in range(masses - 1))]
        springs = [4 * factor(2 * i) * (gap + 0.3 * gap**3) for i, gap in enumerate(gaps)] + [0]
        forces = [springs[i + 1] - springs[i] - 0.5 * x[masses + i] for i in range(masses)]
        for j, i in enumerate(pushed):
            forces[i] += 5 * u[j]
        for term in range(2 * masses, parameters):
            forces[term % masses] -= 0.2 * factor(term) * np.tanh(x[masses + term % masses] * term / 20)
        return [*x[masses:], *(force / factor(2 * i + 1) for i, force in enumerate(forces))]

    limits, normals = np.repeat([1, np.inf], masses), np.random.default_rng(0).normal(size=(rows, 2 * masses))
    return Problem.from_ode(
        equations,
        dt,
        {f"p{i}": (0.9, 1.1) for i in range(parameters)},
        state_limits=(-limits, limits),
        action_limits=([-1] * actions, [1] * actions),
        constraints=(normals, 2 * np.linalg.norm(normals, axis=1)) if rows else None,
        goal={masses - 1: 0.8},
    )


def drive_chain(problem: Problem, steps: int) -> tuple[list[float], float]:
    """The seconds of each `predict` plus `observe`, and where the last mass ends."""
    agent, state, seconds = SafeMPC(problem=problem), np.zeros(problem.n_states), []
    truth = np.random.default_rng(1).uniform(0.9, 1.1, problem.plant.k)
    agent.predict(state)  # loads the native code
    for _ in range(steps):
        start = time.perf_counter()
        action, _ = agent.predict(state)
        predicted = time.perf_counter()
        following = problem.plant.step.step_many(np.r_[state, action], truth[None])[0]
        stepped = time.perf_counter()
        agent.observe(state, action, following)
        seconds.append(predicted - start + time.perf_counter() - stepped)
        state = following
    return seconds, state[problem.n_states // 2 - 1]


def measure_chain(masses: int, *sizes: int) -> list:
    start = time.perf_counter()
    problem = chain_problem(masses, *sizes)
    built = time.perf_counter() - start
    seconds, position = drive_chain(problem, 100)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return [
        2 * masses,
        *sizes,
        f"{built:.1f}",
        f"{peak:.0f}",
        f"{1e6 * np.mean(seconds):,.0f}",
        f"{position:.2f}",
    ]
