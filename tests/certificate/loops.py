"""Plants with sensors, a delay or a rate limit, and the loop that each backup closes around one, in NumPy."""

from functools import cache
from typing import NamedTuple

import numpy as np

from tests.certificate.bench import BETA, Bench, corners
from tests.certificate.benches import A, B, K

INF = np.inf
UNKNOWN = {"parameters": {"wind": (-0.03, 0.03), "tilt": (-0.02, 0.02)}, "signals": {"gust": (-0.02, 0.02)}}
NOISE = {"disturbance": 0.03, "model_error": [0.005, 0.01], "sensor_noise": 0.01}
SENSED = {"sensors": lambda x, p: [x[0] + p["tilt"]], "start": ([-1, -1], [1, 1]), "sensor_std": 0.003}
DOUBT, BIAS = np.array([0.02, 0.04]), np.array([0.01, -0.02])


def cart(x, u, p):
    force = u[0] + p["wind"] + p.get("gust", 0)
    return [x[0] + A[0, 1] * x[1] + B[0] * force, x[1] + B[1] * force]


def on_cart(gain=tuple(K), wall=1, **options):
    return lambda: Bench(
        cart, [wall, 9], [9], [list(gain)], doubt=DOUBT, bias=BIAS, **UNKNOWN | NOISE | options
    )


def on_lag(gain=-0.5, doubt=0.5, **options):
    """Its state shows each action at once, so a term that bends the loop has nowhere to hide."""
    options = {"start": ([-1], [1]), "model_error": 0.01} | options
    gain = None if gain is None else [[gain]]
    return lambda: Bench(lambda x, u, p: [0.8 * x[0] + u[0]], [9], [9], gain, doubt=[doubt], **options)


def curved(x, p):
    return [x[0] + 0.5 * x[0] ** 2]


SLOW = (-0.1, -0.4)
LOOPS = {
    "observer": on_cart(**SENSED),
    "delay": on_cart(delay=1),
    "late observer": on_cart(**SENSED, delay=1),
    "observer in a stride": on_cart(SLOW, 9, **SENSED, stride=3),
    "short delay in a stride": on_cart(SLOW, 9, **SENSED, delay=1, stride=3),
    "long delay in a stride": on_cart(SLOW, 9, **SENSED, delay=3, stride=3),
    "rate": on_cart((*K, 0.3), action_rate=0.25),
    "rate in a stride": on_cart((*SLOW, 0.1), 9, action_rate=0.2, stride=3),
    "everything": on_cart((*K, 0.2), **SENSED, delay=1, action_rate=0.4),
    "curved sensor": on_lag(sensors=curved),
    "late curved sensor": on_lag(sensors=curved, delay=1),
    "shaken curved sensor": on_lag(doubt=0, sensors=curved, model_error=0.4),
    "gusty curved sensor": on_lag(doubt=0, sensors=curved, disturbance=0.4),
    "own law": on_lag(None, sensors=lambda x, p: x, backup=lambda x, p: [-0.5 * x[0] + x[0] ** 2]),
    "misled own law": on_lag(
        None, 0, sensors=lambda x, p: x, sensor_noise=0.3, model_error=0.3, backup=lambda x, p: -0.8 * x
    ),
    "noisy sensor": on_lag(sensors=lambda x, p: x, sensor_noise=0.1),
    "unstable": lambda: Bench(lambda x, u, p: [1.2 * x[0] + u[0]], [9], [9], [[-0.7]], action_rate=0.1),
    "cut rate": on_lag(-0.8, action_rate=0.2),
    "misread rate": on_lag(-0.8, doubt=0, action_rate=0.2, sensor_noise=0.3),
    "wheel": lambda: Bench(
        lambda x, u, p: [x[0] + u[0]], [INF], [9], [[-0.05]], angles=[0], delay=2, stride=2, model_error=0.01
    ),
}


@cache
def loop(name):
    return LOOPS[name]()


class Step(NamedTuple):
    """At its end, with a column for each run."""

    loop: np.ndarray  # the state, then the observer's estimate and the last action where there are such
    action: np.ndarray
    readings: np.ndarray
    first_readings: np.ndarray  # of its tick


def run(plant, start, inputs, ticks, draw):
    """From where the plan's first action takes effect. `draw(sizes)` gives errors of at most these sizes."""
    declared, backup, observer = plant.declared, plant.backup, plant.backup.observer
    sensors, rate = declared.sensors, declared.action_rate[:, None]

    def values(names, ranges):
        drawn = ranges.mean(axis=0)[:, None] + draw(np.diff(ranges, axis=0)[0] / 2)
        return dict(zip(names, drawn, strict=True))

    def read(x):
        if sensors is None:
            return x + draw(declared.sensor_noise)
        return np.array(plant.sensors(x, p)) + draw(sensors.noise + BETA * sensors.deviation)

    p, estimate = values(declared.parameter_names, declared.parameter_ranges), np.array(start, float)[:, None]
    x = estimate + draw(plant.doubt)
    estimate = np.broadcast_to(estimate, x.shape)
    readings, action = read(x), np.full((1, x.shape[1]), float(inputs[0]))
    for t in range(ticks):
        if t:
            seen = estimate if observer else readings
            wanted = backup.gain @ seen + inputs[min(t, len(inputs) - 1)]
            wanted += declared.backup(seen).full() if backup.own else 0
            wanted += backup.lag @ (action - wanted)
            action = np.clip(wanted, action - rate, action + rate).clip(
                declared.action_low, declared.action_high
            )
        at_start = readings
        for left in reversed(range(plant.bounds.tick.stride)):
            gusts = values(declared.world.signal_names, declared.world.signal_ranges)
            x = np.array(plant.equations(x, action + draw(declared.disturbance), p | gusts))
            x += draw(declared.model_error)
            readings = read(x)
            if observer and not left:
                heard = at_start if declared.delay else readings
                estimate = observer.keeps @ estimate + observer.acts @ action + observer.heeds @ heard
                estimate += plant.bias[:, None]
            memory = [estimate] * bool(observer) + [action] * bool(declared.ramps)
            yield Step(np.vstack([x, *memory]), action, readings, at_start)


def states(plant, start, inputs, ticks, errors):
    """(steps, loop, runs). Each row of `errors` is in [-1, 1], and serves for one draw."""
    rows = iter(errors)

    def draw(sizes):
        return np.reshape([size * next(rows) for size in sizes], (len(sizes), errors.shape[1]))

    return np.array([x for x, *_ in run(plant, start, inputs, ticks, draw)])


def worst_states(plant, start, inputs, ticks):
    """Of random runs, and of those that push each state furthest at each step. On a linear loop none goes further."""
    counted = []
    list(run(plant, start, inputs, ticks, lambda sizes: counted.extend(sizes) or np.zeros((len(sizes), 1))))
    count = len(counted)
    nudged = states(plant, start, inputs, ticks, 1e-3 * np.eye(count, count + 1))
    signs = np.sign(nudged[..., :-1] - nudged[..., -1:]).reshape(-1, count).T
    random = corners(np.random.default_rng(0), (count, 200))
    return states(plant, start, inputs, ticks, np.hstack([signs, -signs, random]))
