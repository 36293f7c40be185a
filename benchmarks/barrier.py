"""Mean microseconds of CBFpy's filter, with hand-written barriers on the exact pendulum. Needs `pip install cbfpy`."""

import os
import time
from typing import Any

import gymnasium as gym
import numpy as np

import safe_rl_gym  # noqa: F401  (registers the environments)

STEPS = 4000


def import_cbfpy() -> tuple[Any, Any]:
    """And JAX's NumPy, with the settings that CBFpy advises for a CPU."""
    os.environ.update(
        JAX_ENABLE_X64="1", XLA_FLAGS="--xla_cpu_multi_thread_eigen=false", OPENBLAS_NUM_THREADS="1"
    )
    import cbfpy
    import jax.numpy as jnp

    return cbfpy, jnp


def barrier_time(backend: str) -> float:
    """Under random actions, from NumPy arrays to a NumPy array."""
    cbfpy, jnp = import_cbfpy()
    env = gym.make("ConstrainedPendulum-v0")
    plant = env.unwrapped
    (low, _), (high, _) = plant.state_limits

    def rate(z, u):
        return jnp.array(plant.derivative(z, [u], plant.parameters, jnp))

    class Barriers(cbfpy.CBFConfig):
        def f(self, z):
            return rate(z, 0.0)

        def g(self, z):
            return (rate(z, 1.0) - rate(z, 0.0))[:, None]

        def h_2(self, z):
            return jnp.array([z[0] - low, high - z[0]])

    limits = dict(zip(("u_min", "u_max"), plant.action_limits, strict=True))
    barrier = cbfpy.CBF.from_config(Barriers(n=2, m=1, backend=backend, solver_tol=1e-5, **limits))
    env.action_space.seed(0)
    state, seconds = env.reset(seed=0)[0], []
    for _ in range(STEPS + 1):
        wanted, start = env.action_space.sample().astype(float), time.perf_counter()
        action = np.asarray(barrier.safety_filter(state, wanted))
        seconds.append(time.perf_counter() - start)
        state, _, terminated, truncated, _ = env.step(action.clip(*plant.action_limits))
        if terminated or truncated:
            state = env.reset()[0]
    return 1e6 * float(np.mean(seconds[1:]))  # the first call compiles
