"""The plants on which the certificate's promises are tested. Each attains some of its terms."""

from functools import cache

import numpy as np

from tests.certificate.bench import Bench

A, B, K = np.array([[1, 0.3], [0, 1]]), np.array([0.045, 0.3]), np.array([-1.0, -1.2])
READING, PUSH, ERROR, WIND = np.array([0.03, 0.02]), 0.05, np.array([0.01, 0.01]), 0.05
SLANT = np.array([1, 0.2])


def cart(x, u, p):
    return A @ x + B * (u[0] + p["wind"])


def pendulum(x, u, p):
    return [x[1], 6 * np.sin(x[0]) - p["drag"] * x[1] + u[0]]


def drone(x, u, p):
    return [x[0] + x[1] * (u[0] + u[1]), 0.5 * x[1] + u[0] - u[1]]


def motor(x, u, p):
    """Position, speed and current. The current peaks within 3 ms of a change of voltage, and is gone in 20."""
    return [x[1], 150 * x[2], 900 * (u[0] - x[1] - x[2])]


def rover(x, u, p):
    """Position, speed, and a temperature that settles by itself."""
    return [x[0] + 0.2 * x[1], x[1] + 0.2 * u[0], 0.5 * x[2] + x[1] + 0.01]


NOISE = {"sensor_noise": READING, "disturbance": PUSH, "model_error": ERROR}
WINDY = {"parameters": {"wind": (-WIND, WIND)}, **NOISE}
SWING = {"parameters": {"drag": (0.2, 0.6)}, "sensor_noise": 0.01, "disturbance": 0.1}
BENCHES = {
    "cart": lambda: Bench(cart, [1, 9], [9], [list(K)], **WINDY),
    "slanted wall": lambda: Bench(cart, [9, 9], [9], [list(K)], constraints=([SLANT], [1]), **WINDY),
    "weak cart": lambda: Bench(cart, [9, 9], [0.5], [list(K)], **WINDY),
    "own law": lambda: Bench(
        cart, [9, 9], [9], None, backup=lambda x, p: [-x[0] - x[1] + 2 * x[0] ** 2], **WINDY
    ),
    "pendulum": lambda: Bench(pendulum, [2, 9], [20], [[-12, -4]], dt=0.1, **SWING),
    "substeps": lambda: Bench(pendulum, [2, 9], [20], [[-7, -2.6]], dt=0.4, **SWING),
    "stride": lambda: Bench(pendulum, [2, 9], [20], [[-12, -4]], dt=0.02, stride=5, **SWING),
    "drifting": lambda: Bench(
        lambda x, u, p: [x[0] + 0.1 * x[1], x[1] + 0.1 * u[0]],
        [9, 9],
        [9],
        [list(K)],
        stride=4,
        model_error=ERROR,
    ),
    "stiff": lambda: Bench(lambda x, u, p: [u[0] - 8.9 * x[0]], [9], [1], [[0]], dt=0.1),
    "squaring": lambda: Bench(lambda x, u, p: [x[0] ** 2 + u[0]], [2], [9], [[-3]], dt=0.1),
    "racing": lambda: Bench(lambda x, u, p: [x[0] ** 2 + u[0]], [3], [9], [[0]], dt=0.2),
    "squaring twice": lambda: Bench(lambda x, u, p: [x[0] + x[0] ** 2 + u[0]], [2], [9], [[-0.3]], stride=2),
    "drone": lambda: Bench(drone, [9, 9], [1, 3], [[0, -1], [0, 1]], disturbance=0.05),
    "curved action": lambda: Bench(lambda x, u, p: [x[0] + u[0] + 0.2 * u[0] ** 2], [9], [2], [[-1]]),
    "motor": lambda: Bench(motor, [9, 9, 0.5], [1], [[-2, 0, 0]], dt=0.001, stride=60),
    "shaken motor": lambda: Bench(motor, [9, 9, 9], [1], [[-2, 0, 0]], dt=0.001, stride=60, disturbance=0.1),
    "tethered": lambda: Bench(
        lambda x, u, p: [x[1], u[0]],
        [9, 9],
        [9],
        [[-1, -1.2]],
        dt=0.05,
        stride=10,
        constraints=([[1, 0]], [1]),
    ),
    "thrown": lambda: Bench(lambda x, u, p: [x[1], u[0]], [1, 9], [9], [[-1, -1.2]], dt=0.05, stride=10),
    "runaway": lambda: Bench(lambda x, u, p: [0.5 * x[0] + x[0] ** 2 + u[0]], [9], [1], [[0]]),
    "probed runaway": lambda: Bench(
        lambda x, u, p: [0.5 * x[0] + x[0] ** 2 + u[0]], [9], [1], [[0]], probed=True
    ),
    "growing": lambda: Bench(
        lambda x, u, p: [1.2 * x[0] + u[0]], [9], [9], [[-0.3]], stride=4, model_error=0.01
    ),
    "lag": lambda: Bench(lambda x, u, p: [u[0] - 4 * x[0]], [9], [1], [[0]], dt=0.01, stride=60),
    "unstable": lambda: Bench(lambda x, u, p: [1.5 * x[0] + u[0]], [9], [1], [[-1]]),
    "slow": lambda: Bench(lambda x, u, p: [0.95 * x[0] + 0.1 * u[0]], [1], [1], [[0]]),
    "rover": lambda: Bench(rover, [1, 1.3, 9], [9], [[0, -1, 0]], parks=True),
    "hot rover": lambda: Bench(
        lambda x, u, p: [*rover(x, u, p)[:2], 0.9 * x[2] + 0.5 * x[1] + 0.001],
        [90, 9, 1],
        [9],
        [[0, -1, 0]],
        parks=True,
    ),
    "sliding rover": lambda: Bench(
        lambda x, u, p: [x[0] + 0.2 * x[1], x[1] + 0.2 * (u[0] + x[1] ** 2)],
        [90, 9],
        [9],
        [[0, -1]],
        parks=True,
    ),
}


@cache
def bench(name):
    return BENCHES[name]()
