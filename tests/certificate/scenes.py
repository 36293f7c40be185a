"""Plants among fences, signals and timetables, and their true runs, from the functions as the user wrote them."""

from functools import cache
from itertools import product

import numpy as np

from tests.certificate.bench import Bench
from tests.certificate.benches import motor, rover

INF = np.inf
NOISE = {"sensor_noise": 0.03, "disturbance": 0.04, "model_error": 0.05}
UNKNOWN = {"parameters": {"wind": (-0.03, 0.03)}, "signals": {"gust": (-0.02, 0.04)}}
EVENT = {"context": {"when": -1.0}}
_LOOKS = 10  # along a step


def lag(x, u, p):
    return [0.5 * x[0] + u[0] + p.get("wind", 0) + p.get("gust", 0)]


def thrown(x, u, p):
    return [x[1], u[0]]


def follower(x, u, p):
    """The gap to a lead car, the speed, and the lead's."""
    return [x[0] + 0.2 * (x[2] - x[1]), x[1] + 0.2 * u[0], np.clip(x[2] + p["lead"], 0, 3)]


def event(p):
    """1 around the time `when`, and otherwise 0."""
    return np.where(np.abs(p["time"] - p["when"]) < 0.25, 1.0, 0.0)


def cubes(x, u, p):
    """Curved, and each is largest at one end of a path."""
    return [x[0] ** 3, -(x[0] ** 3)]


def efforts(x, u, p):
    return [u[0] + 0.3 * x[0] - 0.5, -u[0] - 0.3 * x[0] - 0.5]


def on_lag(constraints, gain=0, **options):
    return lambda: Bench(lag, [9], [3], [[gain]], constraints=constraints, **options)


def following(**options):
    return lambda: Bench(
        follower,
        [INF, 9, INF],
        [9],
        [[0, -1, 0]],
        parks=True,
        signals={"lead": (-3, 1)},
        **{"low": [-2, -9, -INF]} | options,
    )


def blown(**options):
    return lambda: Bench(
        lambda x, u, p: [0.1 * x[0] + u[0] + 1.2 * event(p)], [1], [1], [[0]], **EVENT, **options
    )


SCENES = {
    "ceiling": on_lag(lambda x, u, p: [x[0] + p["wind"] + p["gust"] - 1], **NOISE, **UNKNOWN),
    "cubes": on_lag(cubes, **NOISE, **UNKNOWN),
    "slope": on_lag(lambda x, u, p: [np.sin(0.1 * x[0]) + 0.1, 0.1 - np.sin(0.1 * x[0])]),
    "efforts": on_lag(efforts, -1, **NOISE),
    "push": on_lag(lambda x, u, p: efforts(x, u, p)[:1], -1),
    "efforts in a stride": on_lag(efforts, -0.4, stride=3),
    "thin wall": on_lag(lambda x, u, p: [0.01 - np.abs(x[0] - 1)]),
    "blurred wall": on_lag(lambda x, u, p: [x[0] ** 2 - 1], sensor_noise=0.1),
    "gate": on_lag(lambda x, u, p: [x[0] + 5 * event(p) - 3], **EVENT),
    "gate in a stride": on_lag(lambda x, u, p: [x[0] + 5 * event(p) - 3], stride=3, **EVENT),
    "throw": lambda: Bench(thrown, [9, 9], [9], [[-1, -1.2]], dt=0.5, constraints=cubes),
    "blow": blown(),
    "blow in a stride": blown(stride=3),
    "blow within a step": lambda: Bench(
        lambda x, u, p: [u[0] - 0.5 * x[0] + 20 * event(p)], [1], [1], [[0]], dt=1, **EVENT
    ),
    "gusty blow": lambda: Bench(
        lambda x, u, p: [lag(x, u, p)[0] + event(p)], [9], [1], [[0]], **EVENT, **UNKNOWN
    ),
    "gusty motor": lambda: Bench(
        lambda x, u, p: motor(x, [u[0] + p["gust"]], p),
        [9, 9, 9],
        [1],
        [[-2, 0, 0]],
        dt=0.001,
        stride=60,
        signals={"gust": (-0.1, 0.1)},
    ),
    "drifter": lambda: Bench(
        lambda x, u, p: [x[0] + 0.1 * x[1] + u[0] + p["wind"] + p["gust"], 0.5 * x[1] + u[0]],
        [INF, 9],
        [3],
        [[0, 0]],
        drifting=[0],
        **NOISE,
        **UNKNOWN,
    ),
    "raft": lambda: Bench(
        lambda x, u, p: [x[0] + x[1] + event(p), 0.5 * x[1] + u[0]],
        [INF, 9],
        [3],
        [[0, 0]],
        drifting=[0],
        **EVENT,
    ),
    "tide": lambda: Bench(
        lambda x, u, p: [0.5 * x[0] + u[0] + 0.1 * x[1], np.clip(x[1] + p["rise"], -2, 2)],
        [1, INF],
        [3],
        [[0, 0]],
        signals={"rise": (-0.1, 0.1)},
    ),
    "follower": following(),
    "gentle brake": lambda: Bench(rover, [9, 9, 9], [9], [[0, -1, 0]], parks=True),
    "overshooting brake": lambda: Bench(rover, [9, 9, 9], [9], [[0, -8, 0]], parks=True),
    "fenced rover": lambda: Bench(
        rover, [9, 9, 9], [9], [[0, -1, 0]], parks=True, constraints=lambda x, u, p: [x[0] - 1]
    ),
    "weak rover": lambda: Bench(
        lambda x, u, p: [x[0] + 0.2 * x[1], 0.5 * x[1] + 0.2 * u[0]],
        [9, 9],
        [9],
        [[0, -1]],
        parks=True,
        constraints=lambda x, u, p: [-u[0] - 0.5],
    ),
    "wheel": lambda: Bench(lambda x, u, p: [x[0] + u[0]], [INF], [9], [[-0.1]], angles=[0]),
    "axle": lambda: Bench(lambda x, u, p: [x[0] + u[0]], [INF], [9], [[-0.1]]),
}


@cache
def scene(name):
    return SCENES[name]()


def enter(code, plant, step=0, when=-1.0):
    code.scene.enter(plant.model.scene, [when], step)


def extremes(plant):
    """Each way of holding the reading's error, the disturbance, the model's error and the unknowns at an end."""
    declared = plant.declared
    names = [*declared.parameter_names, *declared.world.signal_names]
    ranges = np.hstack([declared.parameter_ranges, declared.world.signal_ranges]).T
    sizes = declared.sensor_noise, declared.disturbance, declared.model_error
    for errors in product(*([-size, size] if size.any() else [size] for size in sizes)):
        for values in product(*ranges):
            yield *errors, dict(zip(names, values, strict=True))


def path(plant, state, action, p):
    """Points along a step, from its start to its end. A step function is taken to move in a straight line."""
    points, h = [np.array(state, float)], plant.declared.dt / _LOOKS
    if not plant.declared.continuous:
        return np.linspace(points[0], np.array(plant.equations(points[0], action, p), float), _LOOKS + 1)
    for _ in range(_LOOKS):  # the midpoint rule is exact for a throw
        middle = points[-1] + h / 2 * np.array(plant.equations(points[-1], action, p))
        points.append(points[-1] + h * np.array(plant.equations(middle, action, p)))
    return np.array(points)


def runs(plant, reading, inputs, steps, by_law=False, when=-1.0):
    """(step, path, applied action, p), at each of the `extremes`. The first input is an action, unless `by_law`."""
    stride = plant.bounds.tick.stride
    for misreading, push, error, unknown in extremes(plant):
        state = np.array(reading, float) + misreading
        for step in range(steps):
            if step % stride == 0:
                given = inputs[min(step // stride, len(inputs) - 1)]
                action = plant.action(state - misreading, given) if step or by_law else np.array([given])
            p = unknown | {"time": step * plant.declared.dt, "when": when}
            points = path(plant, state, action + push, p) + np.outer(np.linspace(0, 1, _LOOKS + 1), error)
            yield step, points, action + push, p
            state = points[-1]


def keeps_everything(plant, reading, inputs, steps=25, swept=False, by_law=False):
    for step, points, action, p in runs(plant, reading, inputs, steps, by_law):
        assert not plant.declared.violates(points[-1]), f"step {step} ends at {points[-1]}"
        if plant.constraints:
            judged = (points if swept else points[:1]).T
            assert np.max(plant.constraints(judged, action, p)) <= 0, f"step {step} from {points[0]}"
