"""An estimator beside a true plant, which is stepped by the functions as the user wrote them."""

from contextlib import nullcontext
from functools import cache
from unittest.mock import patch

import numpy as np
from scipy.integrate import odeint

from safe_rl_gym.estimation import estimator
from safe_rl_gym.estimation.outset import DOUBT, usual_outset
from safe_rl_gym.estimation.senses import Senses
from safe_rl_gym.plant.context import Moment
from tests.certificate.bench import BETA, Bench, corners
from tests.certificate.loops import NOISE, UNKNOWN, cart, curved
from tests.certificate.plain import unpack

INF = np.inf
ROUNDING = 1e-9


def pendulum(x, u, p):
    return [x[1], 6 * np.sin(x[0]) - p["drag"] * x[1] + p["motor"] * u[0]]


def lag(**options):
    options = {"start": ([-0.4], [0.4]), "sensors": lambda x, p: x, "sensor_noise": 0.05} | options
    return lambda: Bench(
        lambda x, u, p: [0.8 * x[0] + u[0] + p.get("gust", 0)], [9], [1], [[-0.5]], **options
    )


def wheel(gears=1, **options):
    """Its encoder counts backwards, from a zero that is not quite known."""
    options |= {
        "parameters": {"zero": (0.8, 1.2)},
        "sensors": lambda x, p: [p["zero"] - gears * x[0]],
        "angles": [0],
    }
    return lambda: Bench(lambda x, u, p: [x[0] + u[0]], [INF], [2], [[-0.1]], sensor_noise=0.01, **options)


def on_cart(wall=9, gain=(-1, -1.2), **options):
    sensed = {"sensors": lambda x, p: [x[0] + p["tilt"]], "start": ([-0.1, -0.1], [0.1, 0.1])}
    return lambda: Bench(cart, [wall, 9], [1], [gain], **UNKNOWN | NOISE | sensed | options)


def on_rail(limit=9, **options):
    """Its tick is shorter than its delay, so that only a curved fence is swept. No plan is made for it."""
    return lambda: Bench(
        lambda x, u, p: [x[0] + u[0]], [limit], [1], [[-0.2]], delay=3, sensor_noise=0.05, **options
    )


PLANTS = {
    "cart": on_cart(delay=1),
    "walled cart": on_cart(1.5, action_rate=0.5),
    "late cart": on_cart(1.5, (-1, -1.2, 0.2), delay=1, action_rate=0.5),
    "slow cart": on_cart(4, (-0.25, -0.7), delay=2, stride=3, action_rate=0.6),
    "Gaussian cart": on_cart(sensor_noise=0, sensor_std=0.02, model_error=0.0, disturbance=0, signals=None),
    "pendulum": lambda: Bench(
        pendulum,
        [2, 9],
        [8],
        [[-12, -4]],
        dt=0.03,
        parameters={"drag": (0.2, 0.6), "motor": (0.8, 1.2), "zero": (-0.02, 0.02)},
        sensors=lambda x, p: [np.sin(x[0] + p["zero"])],
        sensor_noise=0.002,
        disturbance=0.05,
        start=([-0.2, -0.3], [0.2, 0.3]),
        delay=2,
        stride=2,
    ),
    "unknown motor": lambda: Bench(
        lambda x, u, p: [0.8 * x[0] + p["motor"] * u[0]],
        [9],
        [1],
        [[-0.5]],
        parameters={"motor": (0.5, 1.5)},
        sensors=lambda x, p: [2 * x[0]],
        sensor_noise=0.05,
        start=([-0.4], [0.4]),
        model_error=0.03,
        delay=1,
    ),
    "unknown pole": lambda: Bench(
        lambda x, u, p: [p["pole"] * x[0] + u[0]],
        [9],
        [1],
        [[-0.2]],
        parameters={"pole": (-0.5, 0.9)},
        sensors=lambda x, p: [2 * x[0]],
        sensor_noise=1.0,
        start=([-0.5], [0.5]),
        delay=1,
    ),
    "erring lag": lag(model_error=0.2, delay=1),
    "pushed lag": lag(disturbance=0.2),
    "gusty lag": lag(signals={"gust": (-0.1, 0.3)}),
    "curved sensor": lag(sensors=curved, sensor_noise=0.001, model_error=0.1),
    "wheel": wheel(start=([-1], [1]), delay=3, stride=3, model_error=0.01),
    "wheel anywhere": wheel(),
    "geared wheel": wheel(2),
    "wall": on_rail(1),
    "gate": on_rail(
        constraints=lambda x, u, p: [x[0] - np.interp(p["time"], [5, 6, 7, 8, 9], [9, 0.6, 1.2, 0.7, 9])]
    ),
    "effort": on_rail(constraints=lambda x, u, p: [u[0] + 0.3 * x[0] - 0.7]),
    "post": on_rail(constraints=lambda x, u, p: [0.01 - np.abs(x[0] - 0.8)]),
}


@cache
def plant(name):
    return PLANTS[name]()


def using(code):
    """Within this, estimators run that plain source. Without one they run natively."""

    def plainly(function):
        return lambda models, scratches, *rest: function([unpack(models)], [unpack(scratches)], *rest)

    if code is None:
        return nullcontext()
    return patch.multiple(estimator, take_in=plainly(code.steps.take_in), foresee=plainly(code.steps.foresee))


class Tracking:
    """`side` holds every error at one end. Without one, each is drawn anew, mostly at an end."""

    def __init__(self, bench, seed, side=0, start=None):
        self.bench, self.declared, self.rng, self.side = (
            bench,
            bench.declared,
            np.random.default_rng(seed),
            side,
        )
        self.models, self.box, own = bench.bounds.build(False), bench.plant.declared_box.copy(), bench.plant
        usual = usual_outset(bench.bounds.reading, own.m, len(own.sensors))
        self.estimator, self.senses = estimator.Estimator(own, self.models, usual, BETA), Senses.at_reset(own)
        self.p = self._within(self.declared.parameter_names, self.declared.parameter_ranges)
        self.coefficients = own.coefficients.of_parameters(list(self.p.values())).full().ravel()
        if start is None:
            start = own.start.mean(axis=0) + self._error(np.diff(own.start, axis=0)[0] / 2)
        self.state, self.step = np.array(start, float), 0
        self.under_way = list(self.senses.actions[1:].copy())
        reading = self._read()
        self.estimator.begin(self.senses, own.start, self.box, reading)
        self.found = self.estimator.take_readings(self.senses, reading, False)

    @property
    def moment(self):
        return Moment(self.declared.world.context, self.step)

    def look_ahead(self):
        """The state in which the next action takes effect, how far that may be off, and the guard's whole row."""
        state, outset = self.estimator.look_ahead(self.senses, self.box, self.moment)
        return state, outset[DOUBT : DOUBT + len(state)], outset

    def send(self, action, dropped=False):
        declared, world = self.declared, self.declared.world
        self.senses.send(action, self.moment)
        self.under_way.append(np.array(action))
        pushed = self.under_way.pop(0) + self._error(declared.disturbance)
        p = self.p | self._within(world.signal_names, world.signal_ranges)
        if declared.continuous:
            times, rate = [0, declared.dt], lambda x, _: self.bench.equations(x, pushed, p)
            following = odeint(rate, self.state, times, rtol=1e-10, atol=1e-12)[-1]
        else:
            following = np.array(self.bench.equations(self.state, pushed, p))
        self.state, self.step = following + self._error(declared.model_error), self.step + 1
        reading = self._read() + (np.nan if dropped else 0)
        self.found = self.estimator.take_readings(self.senses, reading, False)
        self.senses.waiting, self.senses.foreseen = False, None

    def miss(self, estimate):
        """The true state less this one, without whole turns."""
        miss = self.state - estimate
        return np.where(self.declared.angles, np.angle(np.exp(1j * miss)), miss)

    def _read(self):
        sensors = self.declared.sensors
        reading = np.array(self.bench.sensors(self.state, self.p)) + self._error(sensors.noise)
        reading += self.rng.normal(size=len(reading)) * sensors.deviation
        return np.angle(np.exp(1j * reading)) if self.declared.angles.any() else reading

    def _within(self, names, ranges):
        values = ranges.mean(axis=0) + self._error(np.diff(ranges, axis=0)[0] / 2)
        return dict(zip(names, values, strict=True))

    def _error(self, sizes):
        return sizes * (self.side or corners(self.rng, len(sizes)))


def reach(points, rows):
    """How far a joint set without Gaussian noise reaches from its centre along each row."""
    size = len(points)
    squares = np.einsum("ri,ij,rj->r", rows, points[:, 1 : 1 + size], rows)
    return np.sqrt(np.abs(squares)) + np.abs(rows @ points[:, 1 + 2 * size :]).sum(axis=1)
