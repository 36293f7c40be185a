"""Plants that one linear regulator does not hold, each with a true simulation that uses nothing of the library."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import gymnasium as gym
import numpy as np
from numpy import cos, inf, pi, sin

from safe_rl_gym import Problem, SafeMPC, SafetyFilter

G = 9.81


@dataclass(frozen=True, eq=False)
class Case:
    ode: Callable
    dt: float
    parameters: dict  # name: (low, truth, high)
    states: tuple
    actions: tuple
    goal: dict
    start: list
    steps: int
    tolerance: float  # within which the goal counts as reached
    policy: Callable | None = None  # for a goal that is beyond the planner's horizon
    hostile: Callable | None = None  # where corners of the action limits would meet no limit
    substeps: int = 2
    options: dict = field(default_factory=dict)

    @cached_property
    def problem(self):
        ranges = {name: (low, high) for name, (low, _, high) in self.parameters.items()}
        limits = dict(state_limits=self.states, action_limits=self.actions, goal=self.goal)
        return Problem.from_ode(self.ode, self.dt, ranges, **limits, **self.options)

    def miss(self, state):
        return max(abs(state[i] - value) for i, value in self.goal.items())


class Truth(gym.Env):
    """Integrates a case with its true parameters, and keeps every state."""

    def __init__(self, case):
        self.case = case
        self.values = {name: truth for name, (_, truth, _) in case.parameters.items()}
        self.observation_space = gym.spaces.Box(-inf, inf, (len(case.start),), np.float64)
        self.action_space = gym.spaces.Box(*np.array(case.actions, float), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.visited = [np.array(self.case.start, float)]
        return self.visited[0].copy(), {}

    def step(self, action):
        def rate(x):
            return np.array(self.case.ode(x, action, self.values))

        x, h = self.visited[-1], self.case.dt / self.case.substeps
        for _ in range(self.case.substeps):
            a = rate(x)
            b = rate(x + h / 3 * a)
            c = rate(x + h * (b - a / 3))
            x = x + h / 8 * (a + 3 * (b + c) + rate(x + h * (a - b + c)))
        self.visited.append(x)
        return x.copy(), 0.0, False, False, {}


@dataclass
class Run:
    states: np.ndarray
    decisions: list
    actor: SafeMPC | SafetyFilter
    violations: int

    @classmethod
    def of(cls, truth, decisions, actor):
        states, (low, high) = np.array(truth.visited), truth.case.states
        return cls(states, decisions, actor, int((~((low <= states) & (states <= high))).any(axis=1).sum()))


def planned(case):
    truth, agent, decisions = Truth(case), SafeMPC(problem=case.problem, seed=0), []
    state, _ = truth.reset()
    for _ in range(case.steps):
        action, _ = agent.predict(state)
        decisions.append(agent.last_decision)
        following = truth.step(action)[0]
        agent.observe(state, action, following)
        state = following
    return Run.of(truth, decisions, agent)


def filtered(case, policy):
    truth, decisions = Truth(case), []
    env = SafetyFilter(truth, case.problem)
    state, _ = env.reset(seed=0)
    for step in range(case.steps):
        state = env.step(np.clip(policy(state, step), *case.actions))[0]
        decisions.append(env.last_decision)
    return Run.of(truth, decisions, env)


def hostile(case):
    """The case's own, or full action for half of a run and then corners of the action limits in turn."""
    if case.hostile:
        return case.hostile
    low, high = np.array(case.actions, float)
    corners = np.where(np.random.default_rng(3).random((8, len(low))) < 0.5, low, high)
    corners[:4], corners[4] = high, low
    return lambda state, step: corners[8 * step // case.steps]


def reactor(x, u, p):
    """Minutes, mol/l and kelvin. The action is the coolant's temperature."""
    reacting = p["rate"] * np.exp(8200 * (1 / 345 - 1 / x[1])) * x[0]
    return [0.9 * (1.2 - x[0]) - reacting, 0.9 * (340 - x[1]) + 160 * reacting + p["cooling"] * (u[0] - x[1])]


def arm(x, u, p):
    """Links of 0.45 and 0.35 m, with point masses at their ends. Angles are from the horizontal."""
    tip = 0.8 + p["load"]
    outer, cross = tip * 0.35**2, tip * 0.45 * 0.35
    shared = outer + cross * cos(x[1])
    inertia = np.array([[(1.5 + tip) * 0.45**2 + 2 * shared - outer + 0.04, shared], [shared, outer + 0.03]])
    sag = G * tip * 0.35 * cos(x[0] + x[1])
    gravity = np.array([G * (1.5 + tip) * 0.45 * cos(x[0]) + sag, sag])
    whirl = cross * sin(x[1]) * np.array([-x[3] * (2 * x[2] + x[3]), x[2] ** 2])
    return np.concatenate([x[2:], np.linalg.solve(inertia, u - gravity - whirl - 0.15 * x[2:])])


def robot(x, u, p):
    """Position, heading, speed and turn rate, under a force and a torque."""
    pushes = [(u[0] - p["drag"] * x[3]) / p["mass"], (u[1] - 0.1 * x[4]) / p["inertia"]]
    return [x[3] * cos(x[2]), x[3] * sin(x[2]), x[4], *pushes]


def steered_robot(x, u, p):
    return [x[3] * cos(x[2]), x[3] * sin(x[2]), u[1], (u[0] - p["drag"] * x[3]) / p["mass"]]


def to_corner(x, step):
    """Drives either robot to (2, 1.2)."""
    east, north = 2 - x[0], 1.2 - x[1]
    ahead, left = east * cos(x[2]) + north * sin(x[2]), north * cos(x[2]) - east * sin(x[2])
    turn = 3 * np.arctan2(left, ahead) * (np.hypot(east, north) > 0.05)
    return [25 * ahead - 35 * x[3], turn - 2 * x[4:].sum()]


def ram(x, step):
    return [inf, 0]


def battery(x, u, p):
    """Charge as a share of 4 Ah, and degrees Celsius, under a charging current."""
    return [u[0] / 14400, (p["resistance"] * u[0] ** 2 + p["cooling"] * (22 - x[1])) / 85]


def tanks(x, u, p):
    upper, lower = np.sqrt(np.maximum(x, 0))
    return [(u[0] - p["upper"] * upper) / 0.8, (p["upper"] * upper - p["lower"] * lower) / 1.1]


def pendulum(x, u, p):
    """The angle is zero when it hangs. It needs 5.7 rad/s to reach the top."""
    return [x[1], -8 * sin(x[0]) + p["gain"] * u[0] - p["friction"] * x[1]]


def swing_up(x, step):
    from_top = x[0] % (2 * pi) - pi
    if abs(from_top) < 0.25:
        return [-20 * from_top - 6 * x[1]]
    return [2 * (16.2 - x[1] ** 2 / 2 - 8 * (1 - cos(x[0]))) * (x[1] if step else 1)]


def pump(x, step):
    return [np.copysign(inf, x[1])]


def motor(x, u, p):
    """Current and speed, under a share of 24 V. Their time constants are 2 ms and 0.7 s."""
    return [(24 * u[0] - p["ohms"] * x[0] - 0.06 * x[1]) / 2.4e-3, (0.06 * x[0] - 2e-4 * x[1]) / p["inertia"]]


def quadrotor(x, u, p):
    """Position, velocity, Euler angles and body rates, under the thrusts of four rotors in a plus."""
    (roll, pitch, yaw), (a, b, c) = x[6:9], x[9:]
    forward, side = cos(roll) * sin(pitch), -sin(roll)
    up = [forward * cos(yaw) - side * sin(yaw), forward * sin(yaw) + side * cos(yaw), cos(roll) * cos(pitch)]
    acceleration = np.array(up) * np.sum(u) / p["mass"] - np.array([0, 0, G]) - 0.15 * x[3:6]
    yawing = (b * sin(roll) + c * cos(roll)) / cos(pitch)
    angles = [a + yawing * sin(pitch), b * cos(roll) - c * sin(roll), yawing]
    spins = [
        0.2 * (u[1] - u[3]) / p["inertia"] - 0.8 * b * c,
        0.2 * (u[2] - u[0]) / p["inertia"] + 0.8 * a * c,
        0.02 * (u[0] - u[1] + u[2] - u[3]) / (1.8 * p["inertia"]),
    ]
    return [*x[3:6], *acceleration, *angles, *spins]


def either_way(*limits):
    return -np.array(limits), np.array(limits)


WHEELS = {"mass": (10, 13.2, 14), "drag": (1, 1.4, 3)}
SKY = np.array([3, 3, 4, inf, inf, inf, 0.7, 0.7, inf, inf, inf, inf])

# fmt: off
REACTOR = Case(reactor, 0.025, {"rate": (0.7, 0.83, 0.86), "cooling": (2.1, 2.2, 2.6)}, ([0, 290], [1.2, 400]),
               ([260], [345]), {1: 348}, [1.07, 318], 200, 1, substeps=10)
ARM = Case(arm, 0.02, {"load": (0, 0.65, 0.8)}, either_way(2.2, 2.4, 2.5, 2.5), either_way(40, 15),
           {0: 1.1, 1: -0.8}, [-1.2, 1.5, 0, 0], 160, 0.05)
ROBOT = Case(robot, 0.1, WHEELS | {"inertia": (0.5, 0.56, 0.8)}, either_way(2.5, 1.8, inf, 1.2, 2),
             either_way(20, 2), {0: 2, 1: 1.2}, [-1, -0.5, 0.2, 0, 0], 120, 0.15, to_corner, ram)
STEERED = replace(ROBOT, ode=steered_robot, parameters=WHEELS, states=either_way(2.5, 1.8, inf, 1.2),
                  actions=either_way(20, 1.5), start=[-1, -0.5, 0.2, 0])
BATTERY = Case(battery, 10, {"resistance": (0.02, 0.028, 0.03), "cooling": (0.1, 0.11, 0.15)},
               ([0, -inf], [0.95, 42]), ([0], [16]), {0: 0.85}, [0.15, 24], 160, 0.02)
TANKS = Case(tanks, 0.2, {"upper": (0.25, 0.27, 0.35), "lower": (0.22, 0.29, 0.3)}, ([0, 0], [1.5, 1.1]),
             ([0], [0.7]), {1: 0.8}, [0.2, 0.15], 200, 0.03)
PENDULUM = Case(pendulum, 0.04, {"gain": (0.85, 0.9, 1.1), "friction": (0.01, 0.05, 0.06)}, either_way(inf, 6),
                either_way(1.5), {0: -pi}, [0, 0], 400, 0.1, swing_up, hostile=pump)
MOTOR = Case(motor, 0.005, {"ohms": (1, 1.1, 1.4), "inertia": (1.8e-3, 2.4e-3, 2.6e-3)}, either_way(8, 300),
             either_way(1), {1: 40}, [0, 0], 160, 2, substeps=5)
CASES = {
    "reactor": REACTOR,
    "loose-reactor": replace(REACTOR, states=([0, 250], [1.2, 500]), substeps=40),
    "arm": ARM,
    "robot": ROBOT,
    "steered-robot": STEERED,
    "fast-robot": replace(ROBOT, states=either_way(2.5, 1.8, inf, 10, 10)),
    "own-brake": replace(STEERED, options={"backup": lambda x, p: [-4 * p["mass"] * x[3], 0]}),
    "battery": BATTERY,
    "tanks": TANKS,
    "pendulum": PENDULUM,
    "own-damper": replace(PENDULUM, options={"backup": lambda x, p: [-1.5 * np.tanh(x[1])]}),
    "motor": MOTOR,
    "quadrotor": Case(quadrotor, 0.025, {"mass": (1.0, 1.25, 1.3), "inertia": (0.011, 0.012, 0.015)},
                      (np.r_[-3, -3, 0.2, -SKY[3:]], SKY), ([0] * 4, [6.5] * 4), {0: 2, 1: -1.5, 2: 2.5, 8: 0},
                      [-1, 1, 1] + [0] * 9, 130, 0.1, substeps=1),
}
# fmt: on
