"""The limits, and the region within them in which the equations are compared with MuJoCo and then used."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.arguments import Limits, as_limits
from safe_rl_gym.rigid.simulator import Simulator
from safe_rl_gym.rigid.source import Source

NamedLimits = Limits | Mapping[str, tuple[float, float]]
_TURN = 2 * np.pi
_OPEN_SLIDE = 4  # times the model's extent: the span of a slide without limits
_MOST_TURN, _MOST_SLIDE = 0.5, 0.25  # in a step: radians, and shares of the span
_SLOWEST_CROSSING = 2.0  # seconds; derived speeds are not lowered beyond that
_LEAST_CLEARANCE = 0.005  # of a joint's range
_POSITION_STEPS = 3  # an error in a speed goes on moving the position, so a position's own counts for less
_POINTS = 200


@dataclass(frozen=True, eq=False)
class Region:
    """Each range is a row of lows and a row of highs."""

    source: Source
    operating: Array  # (2, n) infinite only for a position whose every value, or every turn, acts alike
    actions: Array  # (2, m)
    slowest: Array  # (2, n) what `slowed` leaves at least
    reach: Array  # (n,) about what a full action changes in a step

    @property
    def names(self) -> list[str]:
        return self.source.state_names

    @property
    def box(self) -> Array:
        """(2, n + m), and finite."""
        return np.hstack([_closed(self.source, self.operating), self.actions])

    def slowed(self, share: float) -> "Region":
        lowered = share * self.operating
        ends = [np.minimum(lowered[0], self.slowest[0]), np.maximum(lowered[1], self.slowest[1])]
        is_speed = np.arange(len(self.names)) >= len(self.source.joints)
        return replace(self, operating=np.where(is_speed, np.clip(ends, *self.operating), self.operating))

    def idle_actions(self, states: Array) -> Array:
        """For each state, the action with which the actuators push least."""
        model = self.source.model
        places = np.searchsorted(self.source.joints, model.actuator_trnid[:, 0])
        q, v = (half[:, places] * model.actuator_gear[:, 0] for half in np.hsplit(states, 2))
        bias, gain = model.actuator_biasprm.T * (model.actuator_biastype > 0), model.actuator_gainprm[:, 0]
        return np.clip(-(bias[0] + bias[1] * q + bias[2] * v) / np.where(gain, gain, 1), *self.actions)


def scatter(box: Array, count: int, rng: np.random.Generator) -> Array:
    """Points in a box. Half of their entries lie on an end, where errors peak."""
    return np.clip(box[0] + (box[1] - box[0]) * rng.uniform(-0.5, 1.5, (count, box.shape[1])), *box)


def as_ranges(given: NamedLimits | None, source: Source, keyword: str) -> Array:
    """(2, n), from a pair of vectors or from {state's name: (low, high)}."""
    names = source.state_names
    ranges = np.outer([-np.inf, np.inf], np.ones(len(names)))
    if isinstance(given, Mapping):
        for name, ends in given.items():
            if name not in names:
                raise ProblemError(f"{keyword} names {name!r}, and the states are {', '.join(names)}")
            if np.size(pair := as_limits(ends, f"{keyword}[{name!r}]")) != 2:
                raise ProblemError(f"{keyword}[{name!r}] must be two numbers, got {ends!r}")
            ranges[:, names.index(name)] = np.ravel(pair)
    elif given is not None:
        ranges = np.array(as_limits(given, keyword))
        if ranges.shape[1] != len(names):
            raise ProblemError(
                f"{keyword} has {ranges.shape[1]} entries, but there are {len(names)} states: {', '.join(names)}"
            )
    return ranges


def stops(source: Source, bulge: Array | float = 0.0) -> Array:
    """(2, n) the joints' ranges, less what keeps a step whose ends lie within them from touching a stop."""
    model, joints = source.model, source.joints
    ranges = model.jnt_range[joints].T
    clearance = model.jnt_margin[joints] + np.maximum(bulge, _LEAST_CLEARANCE * (ranges[1] - ranges[0]))
    ends = np.where(model.jnt_limited[joints], ranges + np.outer([1, -1], clearance), [[-np.inf], [np.inf]])
    return np.hstack([ends, np.outer([-np.inf, np.inf], np.ones(len(joints)))])


def overlap(source: Source, ranges: Mapping[str, Array]) -> Array:
    """(2, n) what lies within them all. The keys name them in the error."""
    stacked = np.array(list(ranges.values()))
    low, high = stacked[:, 0].max(axis=0), stacked[:, 1].min(axis=0)
    for i in np.flatnonzero(low >= high):
        parts = [f"{name} [{each[0, i]:g}, {each[1, i]:g}]" for name, each in ranges.items()]
        raise ProblemError(f"no room is left for {source.state_names[i]} by {' and '.join(parts)}")
    return np.array([low, high])


def find_periodic(source: Source) -> np.ndarray:
    """(joints,) the hinges that no spring or servo winds up."""
    model = source.model
    servos = model.actuator_trnid[(model.actuator_biasprm[:, 1] != 0) & (model.actuator_biastype > 0), 0]
    return source.hinges & (model.jnt_stiffness[source.joints] == 0) & ~np.isin(source.joints, servos)


def find_region(
    source: Source, given: Array, actions: Array, derivative: ca.Function, simulator: Simulator,
    rng: np.random.Generator,
) -> Region:  # fmt: skip
    """The `given` range, (2, n), closed wherever it is open and no sample could stand for the rest."""
    count, dt, inputs = len(source.joints), source.dt, derivative.sx_in()
    box = np.hstack([_closed(source, given), actions])
    spans = box[1, :count] - box[0, :count]
    z = scatter(box, _POINTS, rng)
    z[:, count : 2 * count] = 0
    other = np.hstack([z[:, : 2 * count], scatter(actions, _POINTS, rng)])
    changes, others = (simulator.step(each).following[:, count:] for each in (z, other))
    if not np.isfinite([changes, others]).all():
        raise ProblemError(
            "MuJoCo's own simulation is unstable within the limits: lower the model's timestep"
        )
    # The speed that a joint gains over its span, unless a step would then be too coarse to steer by.
    speeds = np.sqrt(2 * np.abs(changes).max(axis=0) / dt * spans)
    speeds = np.minimum(speeds, np.where(source.hinges, _MOST_TURN, _MOST_SLIDE * spans) / dt)
    for i in np.flatnonzero((reach := np.abs(changes - others).max(axis=0) / 2) == 0):
        raise ProblemError(f"no actuator moves the joint {source.state_names[i]!r}: fix it in the model")
    slowest = np.minimum(speeds, np.where(source.hinges, np.minimum(spans, _TURN), spans) / _SLOWEST_CROSSING)

    matters = np.array(ca.which_depends(derivative(*inputs), inputs[0], 1, False))[:count]
    unlimited = np.isinf(given[:, :count]).all(axis=0)
    stays_open = np.r_[~matters | (find_periodic(source) & unlimited), np.zeros(count, bool)]

    def closed_at(speeds: Array) -> Array:
        derived = np.hstack([box[:, :count], np.outer([-1, 1], speeds)])
        return np.where(np.isfinite(given) | stays_open, given, derived)

    reach = np.minimum(reach, speeds)
    return Region(
        source, closed_at(speeds), actions, closed_at(slowest), np.r_[_POSITION_STEPS * dt * reach, reach]
    )


def _closed(source: Source, ranges: Array) -> Array:
    """With each infinite end put at half a usual span from the model's pose, or from the other end."""
    half = np.where(source.hinges, np.where(find_periodic(source), np.pi, _TURN), 0)
    half = np.tile(half + ~source.hinges * _OPEN_SLIDE * source.model.stat.extent / 2, 2)
    centre = np.clip(np.r_[source.model.qpos0[source.joints], np.zeros(len(source.joints))], *ranges)
    return np.where(np.isfinite(ranges), ranges, centre + np.outer([-1, 1], half))
