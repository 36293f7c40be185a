"""Running a backup controller on the nonlinear plants, until each run has settled."""

from dataclasses import dataclass, fields

import casadi as ca
import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_discrete_lyapunov

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.batched import Batched
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.safe_set.linear import LinearFamily

_TAME = 0.07
_NEAR_MISS = 0.25  # a run that comes within this share of a limit's margin counts as breaking it
_STRETCHES = 3  # the linearised plants settle in this many stretches, over which the noise moves
_MOST_STRETCHES = 36  # a run that has not settled by then has failed
_SETTLED, _STILL = 0.01, 1e-5  # in scales: the way that is left to go, and a motion that is only rounding


@dataclass(frozen=True, eq=False)
class Trials:
    """What decides each run, in a row.

    Noise and model error are at their bounds, with `signs`, which flip after each `period` of steps. A period
    of 0 is hostile: each step then takes the signs that most raise the action that the backup will yet need.
    """

    e: Array  # (runs, n) the scaled starts
    s: Array  # (runs, m)
    parameters: Array  # (runs, k)
    signs: Array  # (runs, n + m)
    period: Array  # (runs,)

    def __getitem__(self, rows: NDArray) -> "Trials":
        return Trials(**{each.name: getattr(self, each.name)[rows] for each in fields(Trials)})


@dataclass(frozen=True, eq=False)
class Runs(Trials):
    excess: Array  # (runs, limits) the most by which each run broke each of the family's limits, scaled
    strain: Array  # the same, but on an action's limits, by which the backup wanted to exceed them
    resting: NDArray[np.bool_]  # (runs,) it has settled, with its action within the limits
    saturated: Array  # (runs,) the share of the steps on which the action was clipped
    visited: Array  # (runs, 2, n) the box of its states

    @property
    def tame(self) -> NDArray[np.bool_]:
        """The runs that stayed near their linearisation, as opposed to those that nearly or wholly ran away."""
        return self.resting & (self.saturated <= _TAME)

    @property
    def failed(self) -> NDArray[np.bool_]:
        return ~(self.resting & (self.excess.max(axis=1) <= 0))

    def __add__(self, other: "Runs") -> "Runs":
        return Runs(**{name: np.concatenate([mine, vars(other)[name]]) for name, mine in vars(self).items()})


class Simulator:
    """The closed loop of one plant's equations with any gain."""

    def __init__(self, plant: Plant) -> None:
        n, m, declared = plant.n, plant.m, plant.declared
        self._plant = plant
        self._carried = _Layout(
            x=n,
            signs=n + m,
            wait=1,
            least=n + m,
            most=n + m,
            worst=len(declared.constraint_bounds),
            clipped=1,
            saturated=1,
        )
        self._own = _Layout(parameters=len(declared.parameter_names), rest=n + m, period=1)
        self._common = _Layout(gain=m * n, harm=(n + m) * n)
        self._advance = Batched(self._build_step())
        self.operations = self._advance.function.n_instructions()

    @np.errstate(all="ignore")  # a run that fails may overflow
    def run(self, family: LinearFamily, gain: Array, trials: Trials, steps: int) -> Runs:
        """`steps` is how long the slowest linearised plant takes to settle under the scaled `gain`."""
        plant, n, count = self._plant, self._plant.n, len(trials.e)
        scale, at, stretch = plant.scale[:, None], self._carried.slices, -(-steps // _STRETCHES)
        need = solve_discrete_lyapunov((family.a[0] + family.b[0] @ gain).T, gain.T @ gain)
        harm = np.vstack([need, family.b[0].T @ need]) / plant.scale[:n]
        common = self._common.pack(
            1, gain=(scale[n:] * gain / scale[:n].T).reshape(-1, 1), harm=harm.reshape(-1, 1)
        )
        rest = family.anchor[:, None] + scale * (family.directions @ trials.s.T)
        own = self._own.pack(count, parameters=trials.parameters.T, rest=rest, period=trials.period)
        carried = self._carried.pack(
            count,
            x=rest[:n] + scale[:n] * trials.e.T,
            signs=trials.signs.T,
            wait=trials.period,
            least=np.inf,
            most=-np.inf,
            worst=-np.inf,
            clipped=0,
            saturated=0,
        )

        least, most = np.full((n + plant.m, count), np.inf), np.full((n + plant.m, count), -np.inf)
        box, shift, tail = np.full((2, n, count), np.nan), np.zeros((n, count)), np.zeros((n, count))
        settled, going = np.zeros(count, bool), np.arange(count)
        for number in range(_MOST_STRETCHES):
            if number == _STRETCHES:  # from here the noise is held, so that a run can come to rest
                own[self._own.slices["period"]] = carried[at["wait"]] = np.inf
            carried[at["least"]], carried[at["most"]] = np.inf, -np.inf
            now = carried[:, going] = self._advance(carried[:, going], own[:, going], common[:, 0], stretch)
            low, high = now[at["least"]], now[at["most"]]
            least[:, going], most[:, going] = (
                np.minimum(least[:, going], low),
                np.maximum(most[:, going], high),
            )

            # The box of a stretch's states stops moving once a run rests or cycles. If each of its shifts is a
            # share of the one before, their sum bounds the way that is left.
            new_box = np.array([low[:n], high[:n]])
            new_shift = np.abs(new_box - box[..., going]).max(axis=0) / scale[:n]
            ratio = new_shift / shift[:, going]
            left = np.where(ratio < 1, new_shift * np.maximum(ratio / (1 - ratio), 1), np.inf)
            left = np.where(new_shift < _STILL, 0, left)
            box[..., going], shift[:, going] = new_box, new_shift
            done = (left <= _SETTLED).all(axis=0) & (number >= _STRETCHES)
            settled[going[done]], tail[:, going[done]] = True, left[:, done]
            near = (plant.low[:n, None] - scale[:n] < low[:n]) & (high[:n] < plant.high[:n, None] + scale[:n])
            going = going[~done & near.all(axis=0) & np.isfinite(now[at["x"]]).all(axis=0)]
            if not len(going):
                break

        reached = (np.vstack([most, -least, carried[at["worst"]]]).T - family.bounds) / family.lengths
        on_state = family.limits[:, :n]
        last = (carried[at["x"]].T - family.anchor[:n]) / plant.scale[:n]
        ahead = last @ on_state.T + tail.T @ np.abs(on_state).T - family.room
        strain = np.maximum(reached, ahead) + _NEAR_MISS * family.margin
        excess = np.where(family.limits[:, n:].any(axis=1), -1, strain)  # a clipped action breaks no limit
        return Runs(
            **{each.name: getattr(trials, each.name) for each in fields(Trials)},
            excess=excess,
            strain=strain,
            resting=settled & (carried[at["clipped"]][0] == 0),
            saturated=carried[at["saturated"]][0] / steps,
            visited=np.array([least[:n], most[:n]]).transpose(2, 0, 1),
        )

    def _build_step(self) -> ca.Function:
        plant, n, m, declared = self._plant, self._plant.n, self._plant.m, self._plant.declared
        vectors = [ca.SX.sym("x", layout.size) for layout in (self._carried, self._own, self._common)]
        carried, own, common = (
            {name: vector[part] for name, part in layout.slices.items()}
            for layout, vector in zip((self._carried, self._own, self._common), vectors, strict=True)
        )
        x, gain, harm = (
            carried["x"],
            ca.reshape(common["gain"], n, m).T,
            ca.reshape(common["harm"], n, n + m).T,
        )
        deviation, flips = x - own["rest"][:n], carried["wait"] <= 0
        timed = carried["signs"] * (1 - 2 * flips)
        signs = ca.if_else(own["period"] == 0, ca.copysign(1, ca.mtimes(harm, deviation)), timed)
        misread = ca.mtimes(ca.fabs(gain), declared.sensor_noise + plant.rounding)
        wanted = own["rest"][n:] + ca.mtimes(gain, deviation) + misread * signs[n:]
        action = ca.fmin(ca.fmax(wanted, declared.action_low), declared.action_high)
        clipped = ca.mmax(action != wanted)
        applied = action + declared.disturbance * signs[n:]
        # A decaying state would end among the subnormal numbers, which are slow.
        error = (plant.model_error + 1e-100) * signs[:n]
        following = plant.dynamics.step(ca.vertcat(x, applied), own["parameters"]) + error
        point = ca.vertcat(following, wanted)
        result = {
            "x": following,
            "signs": signs,
            "wait": ca.if_else(flips, own["period"], carried["wait"]) - 1,
            "least": ca.fmin(carried["least"], point),
            "most": ca.fmax(carried["most"], point),
            "worst": ca.fmax(carried["worst"], ca.mtimes(ca.DM(declared.constraint_rows), following)),
            "clipped": clipped,
            "saturated": carried["saturated"] + clipped,
        }
        stacked = ca.densify(ca.vcat([ca.vec(result[name]) for name in self._carried.slices]))
        return ca.Function("closed_loop", vectors, [stacked], {"cse": True})


class _Layout:
    """Named runs of rows in one array."""

    def __init__(self, **sizes: int) -> None:
        ends = np.cumsum(list(sizes.values())).tolist()
        self.slices = {
            name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)
        }
        self.size = ends[-1]

    def pack(self, columns: int, **parts: Array | float) -> Array:
        array = np.empty((self.size, columns))
        for name, part in self.slices.items():
            array[part] = parts[name]
        return array
