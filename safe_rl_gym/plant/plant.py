"""The declaration together with what follows from its equations alone."""

import copy
from dataclasses import replace
from functools import cached_property, partial

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.choices import Modulation, modulate_among
from safe_rl_gym.plant.coefficients import find_coefficients
from safe_rl_gym.plant.declaration import Declaration
from safe_rl_gym.plant.dynamics import MAX_SUBSTEPS, Clock, Dynamics, Surroundings
from safe_rl_gym.plant.equilibria import Equilibria
from safe_rl_gym.plant.roaming import find_assumed, find_world, signals_of
from safe_rl_gym.plant.scales import drive_far, find_reach, find_scale, lqr_gain
from safe_rl_gym.plant.scene_kernels import SceneKernels
from safe_rl_gym.plant.sensors import Sensors, check_revealed, find_hidden, find_start, find_wraps
from safe_rl_gym.plant.symmetry import check_angles, find_periods, find_symmetries

FLOAT32_ROUNDING = 2e-7  # of a value: a few roundings, as a simulator may also compute in float32
_MOST_ROUNDING = 1e-3  # of a scale. Allowing for more would slow a plant that is read in float64
_FAR, _FAR_ALONG_SYMMETRY = 6, 1000  # in scales: how far a state without limits is expected to go
# Slopes are taken over these shares of a scale, so that a dead band or dry friction does not mislead them.
STATE_SECANT, ACTION_SECANT = 0.04, 0.3
_CORNERS = 16
_LOOKS = 8  # points at which the sensors are tested, as a heading shows only in motion
_EQUILIBRIA, _EQUILIBRIA_PER_ACTION = 60, 40
_VALUES_ALONG_RANGE = 9
_WORLD_STEPS = 20  # of its signals' effect, which stand for the `reach` of a state of the world
_FURTHEST_RESTS, _GAP = 24, 0.15  # of the way to the furthest one


class Plant:
    """Vectors over z = [state, action] have length n + m, and are in the user's units.

    anchor: the nominal equilibrium nearest to the goal, over z.
    equilibria: others, spread over the limits, (count, n + m).
    symmetric: (n,) true for a state on which the dynamics do not depend, such as a cart's position.
    world, roaming: (n,) true for a state of the world, and for those and the drifting ones; see `roaming`.
    assumed: (2, n) the range that each state keeps by itself.
    ridden: (signals,) true for one that moves the world.
    expected: the signals and the drives that the design and the plans reckon with.
    periods: (n,) 2 pi for an angle without limits, and otherwise 0.
    settable: (n,) true for a state that differs between equilibria, as a position does and a speed does not.
    scale: the size of each entry's range, over z.
    reach: (n,) how far a full action can move each state within one step.
    low, high: the limits over z, within the operating range.
    rounding: over z, how far a reading or an action may be off without any noise being declared.
    nominal, corners: coefficients, (k,) in the middle of their ranges and (plants, k) at some of their corners.
    declared_box: (3, k) their lows, highs and estimates before any data.
    modulation: how a law sends discrete actions. For continuous ones it changes nothing.
    step: the plant over one sampling period.
    sensors, start: what is read of it, and (2, n) where a reset leaves it, if there are declared sensors.
    """

    def __init__(
        self,
        declared: Declaration,
        goal: Array,
        rng: np.random.Generator,
        drifting: NDArray[np.bool_] | None = None,
    ) -> None:
        self.declared, self.coefficients = declared, find_coefficients(declared)
        self.n, self.m, self.k = n, m, k = declared.n_states, declared.n_actions, len(self.coefficients)
        self.drives = declared.world.n_drives
        self.nominal, self.world = self.coefficients.ranges.mean(axis=0), find_world(declared, rng)
        self.roaming = self.world if drifting is None else self.world | drifting
        self.assumed, self.ridden = find_assumed(declared, self.world, rng), signals_of(declared, self.world)
        self.expected, equations = declared.world.typical.copy(), self.coefficients.equations
        self.expected[np.flatnonzero(self.ridden)] = np.clip(0, *declared.world.signal_ranges)[self.ridden]
        around = Surroundings(self.expected, self.drives)
        self._dynamics = Dynamics(equations, declared.continuous, declared.dt, around)
        self._scenes: dict[bool, SceneKernels] = {}
        at_rest = np.where(self.world, np.clip(0, *self.assumed), np.nan)
        self._search = Equilibria(
            declared, equations, np.r_[self.nominal, self.expected], self.roaming, at_rest
        )
        self.low, self.high = self._search.low, self._search.high
        self.anchor, rough = self._search.near_goal(goal, rng)
        self.modulation = Modulation(np.array([self.low[n:], self.high[n:]]), np.zeros(m))
        if len(declared.choices):
            self.modulation = modulate_among(declared.choices, self.anchor[n:])
        estimate = self.nominal
        if not np.allclose(declared.prior_parameters, declared.nominal_parameters, rtol=1e-12, atol=0):
            estimate = self.coefficients.of_parameters(declared.prior_parameters).full().ravel()
        self.declared_box = np.vstack(
            [self.coefficients.ranges, np.clip(estimate, *self.coefficients.ranges)]
        )
        upper = (
            np.arange(2**k)[:, None] >> np.arange(k) & 1
            if 2**k <= _CORNERS
            else rng.random((_CORNERS, k)) < 0.5
        )
        self.corners = np.where(upper, self.coefficients.ranges[1], self.coefficients.ranges[0])
        self.symmetric = find_symmetries(declared)

        self._fastest = self._fastest_mode()
        self.step = self.clock(1)
        if self.step.substeps > MAX_SUBSTEPS:
            raise ProblemError(
                f"the equations are too stiff for dt: their fastest mode, {self._fastest / declared.dt:.3g} per "
                f"second, needs {self.step.substeps} integration steps and the limit is {MAX_SUBSTEPS}. Leave that "
                "mode out, or use Problem.from_step"
            )
        self.scale = rough
        for _ in range(2):  # the slopes are taken over the scales that they give
            self._measure(self.linearise(self.step, self.anchor, self.nominal))

        self.periods = find_periods(declared, self.anchor, self.scale, rng)
        self.scale[:n][self.periods > 0] = np.pi
        low, high = np.clip(self.anchor + np.outer([-1, 1], self.scale), self.low, self.high)
        check_angles(declared, low, high, rng)
        self._size_up_open_ground()
        starts = self._search.scatter(
            self.anchor, self.scale, rng, _EQUILIBRIA + _EQUILIBRIA_PER_ACTION * min(m, 3)
        )
        self.equilibria = self._search.nearest(starts, self.scale, np.r_[np.ones(n), np.full(m, 0.1)])
        moved = np.abs(self.equilibria - self.anchor).max(axis=0, initial=0) > 1e-6 * self.scale
        self.settable: NDArray[np.bool_] = moved[:n] | self.symmetric

        far = np.abs(self.anchor) + self.scale * np.where(
            np.r_[self.symmetric, [False] * m], _FAR_ALONG_SYMMETRY, _FAR
        )
        largest = np.nan_to_num(np.abs([self.low, self.high]), posinf=0).max(axis=0)
        largest = np.where(np.isfinite(self.high - self.low), largest, np.maximum(largest, far))
        self.rounding = np.minimum(FLOAT32_ROUNDING * largest, _MOST_ROUNDING * self.scale)
        self.sensors = self._find_sensors(low, high)
        self.start = None if declared.sensors is None else find_start(declared, self.sensors)

    @property
    def along_ranges(self) -> Array:
        """(k, values, k) the nominal plant, with each coefficient in turn moved along its range."""
        grid = np.linspace(self.coefficients.ranges[0], self.coefficients.ranges[1], _VALUES_ALONG_RANGE)
        return np.where(np.eye(self.k, dtype=bool)[:, None], grid, self.nominal)

    @property
    def shiftable(self) -> NDArray[np.bool_]:
        """(n,) the symmetric states along which the sensors stay alike too, so that one backup serves everywhere."""
        return self.symmetric & ~self.sensors.bent

    def with_ranges(self, ranges: Array) -> "Plant":
        """A copy for coefficients in other ranges (2, k). It shares the compiled equations and the equilibria."""
        other = copy.copy(self)
        other.coefficients, other.nominal = replace(self.coefficients, ranges=ranges), ranges.mean(axis=0)
        other.corners = np.where(self.corners > self.nominal, ranges[1], ranges[0])
        return other

    def clock(self, stride: int) -> Clock:
        return self._dynamics.clock(stride, self._fastest)

    def scene(self, stride: int) -> SceneKernels:
        if (strided := stride > 1) not in self._scenes:
            self._scenes[strided] = SceneKernels(self.declared, self.coefficients, self.scale, strided)
        return self._scenes[strided]

    def linearise(self, clock: Clock, z: Array, coefficients: Array) -> Array:
        """(..., n, n + m): the next state's slopes about z, in the user's units."""
        widths = self.scale * np.r_[np.full(self.n, STATE_SECANT), np.full(self.m, ACTION_SECANT)]
        widths *= self.declared.secant_share
        slopes = clock.slopes(
            z, coefficients, np.maximum(z - widths, self.low), np.minimum(z + widths, self.high)
        )
        return np.nan_to_num(slopes, posinf=0, neginf=0)

    def scaled(self, slopes: Array) -> tuple[Array, Array]:
        """The matrices a and b of `linearise`, in scales. No backup looks at a roaming state, so it has none."""
        slopes = slopes * self.scale / self.scale[: self.n, None]
        slopes[..., self.roaming, :] = slopes[..., np.flatnonzero(self.roaming)] = 0
        return slopes[..., : self.n], slopes[..., self.n :]

    def rest_point(self, goal: Array) -> Array:
        """The point over z at which a planner aims: the goal, completed by the nearest equilibrium."""
        has_goal = np.r_[~np.isnan(goal), [False] * self.m]
        target = np.where(has_goal, np.r_[goal, np.zeros(self.m)], self.anchor)
        nearest = self._search.nearest(target, self.scale, np.where(has_goal, 1, 1e-4), self.anchor[None])
        return np.where(has_goal, target, nearest[0]) if len(nearest) else target

    def rests_on_the_way(self) -> bool:
        """Whether it can rest halfway between the anchor and each other equilibrium. A weak pendulum cannot."""
        places = np.r_[self.settable & ~self.symmetric, np.zeros(self.m, bool)]
        spans = np.abs((self.equilibria - self.anchor) / self.scale)[:, places].max(axis=1, initial=0)
        halfway = (self.equilibria[np.argsort(-spans)[:_FURTHEST_RESTS]] + self.anchor) / 2
        if not places.any() or not len(halfway):
            return True
        rests = np.vstack(
            [self._search.nearest(halfway, self.scale, np.where(places, 1, 1e-4)), self.equilibria]
        )
        gaps = np.abs((halfway[:, None] - rests) / self.scale)[..., places].max(axis=2).min(axis=1)
        return bool((gaps <= _GAP * spans.max() + 1e-6).all())

    def _find_sensors(self, low: Array, high: Array) -> Sensors:
        """Raises `ProblemError` if they hide a state everywhere between these points."""
        declared, function, n = self.declared, self.coefficients.sensors, self.n
        if declared.sensors is None:
            return Sensors(function, declared.sensor_noise + self.rounding[:n], np.zeros(n), declared.angles)
        z = np.vstack([self.anchor, np.random.default_rng(0).uniform(low, high, (_LOOKS, len(low)))])
        wraps = find_wraps(declared, function, z[:, :n], self.nominal)
        sensors = Sensors(function, declared.sensors.noise, declared.sensors.deviation, wraps)
        slopes = [sensors.slopes(each[:n], self.nominal) for each in z]
        hidden = [
            find_hidden(
                self._change(each, self.nominal) * self.scale[:n] / self.scale[:n, None], c * self.scale[:n]
            )
            for each, c in zip(z, slopes, strict=True)
        ]
        check_revealed(declared, min(hidden, key=np.sum))
        size = np.abs(function(self.anchor[:n], self.nominal).full().ravel())
        rounding = np.abs(slopes[0]) @ self.rounding[:n] + FLOAT32_ROUNDING * np.maximum(size, 1e-9)
        return replace(sensors, noise=sensors.noise + rounding)

    def _measure(self, slopes: Array) -> None:
        n, half = self.n, (self.high - self.low)[self.n :] / 2
        if not np.isfinite(self.step.step_many(self.anchor, np.vstack([self.nominal, self.corners]))).all():
            raise ProblemError(
                f"the model is not finite at the equilibrium {self.anchor}: keep the parameter ranges off any "
                "division by zero"
            )
        a, b = slopes[:, :n], slopes[:, n:] * half
        self.reach = find_reach(a, b, (self.high - self.low)[:n])
        if self.world.any():
            self.reach[self.world] = np.fmax(_WORLD_STEPS * self._moved_by_signals(), 1e-300)[self.world]
        limits = np.array(
            [np.maximum(self.low[:n], self.assumed[0]), np.minimum(self.high[:n], self.assumed[1])]
        )
        self.scale = np.r_[find_scale(a, b, self.reach, limits, self.anchor[:n], self.symmetric), half]

    def _moved_by_signals(self) -> Array:
        """(n,) the most in a step, over the first few in which all are held at one end."""
        world, most = self.declared.world, np.zeros(self.n)
        for ends in world.signal_ranges:
            z, others = self.anchor.copy(), np.r_[self.nominal, ends]
            for _ in range(_WORLD_STEPS):
                following = self.step.step_many(z, others)
                most, z[: self.n] = np.fmax(most, np.abs(following - z[: self.n])), following
        return most

    def _size_up_open_ground(self) -> None:
        a, b = self.scaled(self.linearise(self.step, self.anchor, self.nominal))
        free = self.symmetric & np.isinf(self.high - self.low)[: self.n] & (self.periods == 0)
        if free.any() and lqr_gain(a, b, np.ones(self.n)) is None:
            step = partial(self.step.step_many, coefficients=self.nominal)
            self.scale = drive_far(step, self.anchor, self.scale, self.reach, free)

    def _fastest_mode(self) -> float:
        """Per step, at the anchor. Safety does not rest on it, as the integrator's error is allowed for."""
        matrices = [self._change(self.anchor, plant) for plant in self.corners]
        return float(np.abs(np.linalg.eigvals(matrices)).max())

    def _change(self, z: Array, coefficients: Array) -> Array:
        """(n, n) the exact slopes of the state's change in a step, to first order."""
        slopes = self._jacobian(z[: self.n], z[self.n :], np.r_[coefficients, self.expected]).full()
        return np.nan_to_num(slopes, posinf=0, neginf=0)

    @property
    def resting_action(self) -> Array:
        """What is under way at a reset."""
        action, choices = self.anchor[self.n :], self.declared.choices
        if not len(choices):
            return action
        return choices[np.linalg.norm((choices - action) / self.scale[self.n :], axis=1).argmin()]

    @cached_property
    def _jacobian(self) -> ca.Function:
        f = self.coefficients.equations
        x, u, p = (ca.SX.sym("s", f.size1_in(i)) for i in range(3))
        rate = self.declared.dt * f(x, u, p) if self.declared.continuous else f(x, u, p) - x
        return ca.Function("jacobian", [x, u, p], [ca.jacobian(rate, x)])
