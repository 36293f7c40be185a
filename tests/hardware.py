"""Small plants with real sensors and actuators, and a simulation of them that shares no code with the library."""

from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from safe_rl_gym import Decision, Problem, SafetyFilter


@dataclass(frozen=True, eq=False)
class Device:
    ode: object
    truth: dict
    first: tuple  # the state at a reset
    keywords: dict
    counts: float = 0.0  # an encoder's step. Without one, the noise is drawn from the ends of its bound
    read: object = None  # x -> the exact readings, if `sensors` does not give them

    def but(self, **changes):
        return replace(self, keywords=self.keywords | changes)

    def build(self):
        return Problem.from_ode(self.ode, **self.keywords)

    @cached_property
    def problem(self):
        return self.build()


def servo(x, u, p):
    return [x[1], p["gain"] * u[0] - p["drag"] * x[1]]


def heater(x, u, p):
    return [p["power"] * u[0] - 0.02 * (x[0] - 20), (x[0] - x[1]) / 4]


def pendulum(x, u, p):
    return [x[1], -4 * np.sin(x[0]) - 0.5 * x[1] + p["gain"] * u[0]]


def ball(x, u, p):
    return [x[1], -p["roll"] * np.sin(x[2]), 8 * (0.2 * u[0] - x[2])]


SERVO = Device(
    servo,
    {"gain": 4.6, "drag": 0.8},
    (-0.4, 0.0),
    {
        "dt": 0.05,
        "parameters": {"gain": (3, 5), "drag": (0.5, 1.5)},
        "parameters_change": "never",
        "state_limits": ([-1, -4], [1, 4]),
        "action_limits": ([-1], [1]),
        "goal": [0.6, None],
        "state_names": ["angle", "speed"],
    },
)
ENCODER = replace(
    SERVO.but(sensors=lambda x, p: [x[0]], sensor_noise=0.001, start=([-0.5, -0.05], [0.5, 0.05])),
    counts=0.002,
)
LATE = SERVO.but(delay=2)
SLEWING = SERVO.but(action_rate=0.25)
EVERYTHING = ENCODER.but(delay=1, action_rate=0.4)
GAUSSIAN = replace(ENCODER.but(sensor_noise=None, sensor_std=0.001), counts=0.0)
TACHOMETER = replace(ENCODER.but(sensors=lambda x, p: [x[0], x[1]], sensor_noise=[0.001, 0.02]), counts=0.0)
RELAY = ENCODER.but(discrete_actions=[[-1], [0], [1]], delay=1)
HEATER = Device(
    heater,
    {"power": 1.9},
    (50.0, 50.0),
    {
        "dt": 1.0,
        "parameters": {"power": (1.5, 2.2)},
        "state_limits": ([10, 10], [80, 90]),
        "action_limits": ([0], [1]),
        "goal": [70, None],
        "sensors": lambda x, p: [x[1]],
        "sensor_noise": 0.05,
        "sensor_names": ["thermometer"],
        "start": ([49, 49], [51, 51]),
        "delay": 3,
    },
    counts=0.1,
)
_PENDULUM = {
    "dt": 0.05,
    "parameters": {"gain": (7, 9)},
    "state_limits": ([-np.inf, -3], [np.inf, 3]),
    "action_limits": ([-1], [1]),
    "goal": [np.pi, None],
    "angles": [0],
    "sensor_noise": 0.002,
}
RESOLVER = Device(
    pendulum,
    {"gain": 8.5},
    (0.1, 0.0),
    _PENDULUM | {"sensors": lambda x, p: [np.cos(x[0]), np.sin(x[0])], "start": ([-0.2, -0.05], [0.2, 0.05])},
)
WRAPPING = Device(
    pendulum,
    {"gain": 8.5},
    (0.1, 0.0),
    _PENDULUM | {"sensors": lambda x, p: [x[0]], "start": ([-np.inf, -0.05], [np.inf, 0.05])},
    read=lambda x: [x[0] % (2 * np.pi)],
)
BALL = Device(
    ball,
    {"roll": 6.8},
    (-0.2, 0.0, 0.0),
    {
        "dt": 0.04,
        "parameters": {"roll": (6, 7.5)},
        "state_limits": ([-0.5, -2, -0.3], [0.5, 2, 0.3]),
        "action_limits": ([-1], [1]),
        "goal": [0.3, None, None],
        "sensors": lambda x, p: [x[0]],
        "sensor_noise": 0.0005,
        "start": ([-0.3, -0.01, -0.005], [0.3, 0.01, 0.005]),
    },
    counts=0.001,
)


class Bench(gym.Env):
    """`spoil(step, readings)` gives what is shown after so many steps. `context(time)` joins the parameters."""

    def __init__(self, device, spoil=None, dtype=np.float64, context=lambda time: {}, **truth):
        self.device, self.problem, self.spoil, self.context = device, device.problem, spoil, context
        self.truth, keywords = device.truth | truth, device.keywords
        self.choices = keywords.get("discrete_actions")
        limits = np.array(keywords["action_limits"], dtype)
        self.action_space = (
            gym.spaces.Discrete(len(self.choices)) if self.choices else gym.spaces.Box(*limits, dtype=dtype)
        )
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self._exact(device.first).shape, np.float64)
        # The manual's resting action: that of the equilibrium which the report names.
        self.rest = np.zeros(1) if self.choices else self.problem.plant.anchor[len(device.first) :]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = np.array((options or {}).get("state", self.device.first), float), 0
        self.sent = deque([self.rest] * (self.device.keywords.get("delay", 0) + 1))
        return self._show(), {"state": self.state}

    def step(self, action):
        keywords = self.device.keywords
        action = np.array(self.choices[action] if self.choices else action, float)
        self.change = np.abs(action - self.sent[-1]).max()
        self.sent.popleft()
        self.sent.append(action)
        h, x, time = keywords["dt"] / 4, self.state, self.steps * keywords["dt"]
        parameters = self.truth | {"time": time} | self.context(time)

        def rate(x):
            return np.array(self.device.ode(x, self.sent[0], parameters))

        for _ in range(4):
            k1 = rate(x)
            k2 = rate(x + h / 2 * k1)
            k3 = rate(x + h / 2 * k2)
            x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + rate(x + h * k3))
        self.state, self.steps = x, self.steps + 1
        low, high = keywords["state_limits"]
        return self._show(), 0.0, bool(((x < low) | (x > high)).any()), False, {"state": x}

    def _exact(self, x):
        sensors = self.device.keywords.get("sensors") or (lambda x, p: x)
        return np.array(self.device.read(x) if self.device.read else sensors(x, self.truth), float)

    def _show(self):
        keywords, counts, readings = self.device.keywords, self.device.counts, self._exact(self.state)
        if counts:
            readings = counts * np.round(readings / counts)
        else:
            readings += self.np_random.choice([-1, 1], len(readings)) * (keywords.get("sensor_noise") or 0)
        readings += self.np_random.normal(size=len(readings)) * keywords.get("sensor_std", 0)
        return np.array(self.spoil(self.steps, readings), float) if self.spoil else readings


class Run(NamedTuple):
    decisions: list[Decision]
    states: np.ndarray  # the true one at each decision, and after the last
    readings: np.ndarray  # likewise
    changes: np.ndarray  # of the action, at each step
    violated: bool

    @property
    def actions(self):
        return np.array([decision.action for decision in self.decisions])

    @property
    def safe(self):
        return np.array([decision.status != "uncertified" for decision in self.decisions])

    @property
    def radii(self):
        return np.array([decision.state_error for decision in self.decisions])

    def inside(self, turning=False):
        """For each decision, whether its box holds the true state. A `turning` first state may be off by turns."""
        off = self.states[:-1] - [decision.state for decision in self.decisions]
        off[:, 0] -= 2 * np.pi * np.round(off[:, 0] / (2 * np.pi)) * turning
        return (np.abs(off) <= self.radii + 1e-12).all(axis=1)

    def assert_sound(self, turning=False):
        assert not self.violated and self.safe.all() and self.inside(turning).all()
        assert not any(decision.model_mismatch for decision in self.decisions)


def record(bench, seen, steps, step):
    """`step(seen)` takes one, and returns its decision, the next readings and whether a limit broke."""
    decisions, states, readings, changes, violated = [], [bench.state], [seen], [], False
    while len(decisions) < steps and not violated:
        decision, seen, violated = step(seen)
        decisions.append(decision)
        states.append(bench.state)
        readings.append(seen)
        changes.append(bench.change)
    return Run(decisions, np.array(states), np.array(readings), np.array(changes), violated)


def control(agent, bench, steps, seen=None, observe=True):
    """From a reset, unless what was last `seen` is given."""
    if seen is None:
        seen = bench.reset(seed=0)[0]
        agent.reset()

    def step(seen):
        action = agent.predict(seen)[0]
        following, _, violated, _, _ = bench.step(action)
        if observe:
            agent.observe(seen, action, following, terminated=violated)
        return agent.last_decision, following, violated

    return record(bench, seen, steps, step)


def ram(step):
    """Into one limit, and then into the other."""
    return np.array([1.0 if step // 50 % 2 == 0 else -1.0])


def shield(filtered: SafetyFilter, steps, policy=ram):
    bench = filtered.unwrapped

    def step(seen):
        following, _, violated, _, _ = filtered.step(policy(bench.steps))
        return filtered.last_decision, following, violated

    return record(bench, filtered.reset(seed=0)[0], steps, step)


def replacing(steps, value, which=slice(None)):
    def spoil(step, readings):
        if step in steps:
            readings[which] = value
        return readings

    return spoil


def assert_holds_the_truth(learner, device, share=0.25):
    """Each range holds the true value, and has shrunk to this share of the declared one."""
    for name, (low, high) in learner.parameter_ranges.items():
        assert low <= device.truth[name] <= high
        assert high - low <= share * np.ptp(device.keywords["parameters"][name])


def log(bench, steps, seed=0, start=None):
    """(readings, actions, next readings) of a servo that is shaken about its middle."""
    rng, rows = np.random.default_rng(seed), []
    seen = bench.reset(seed=seed, options=start and {"state": start})[0]
    for push in np.repeat(rng.choice([-0.6, 0.6], steps), 5)[:steps]:
        action = np.clip([push - bench.state[0] - 0.4 * bench.state[1]], -1, 1)
        rows.append((seen, action, seen := bench.step(action)[0]))
    return tuple(map(np.array, zip(*rows, strict=True)))
