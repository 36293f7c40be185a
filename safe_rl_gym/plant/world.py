"""What changes around a plant: unknown signals, the known context, and the time.

The equations read the context and the time through *drives*: their largest terms that hold nothing else, such as a
forecast's present value. Signals and then drives follow the parameters in the equations' third argument.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import FAR, Array, Symbolic, as_numbers
from safe_rl_gym.numerics.graphs import replaced, terms_of
from safe_rl_gym.numerics.intervals import evaluate_bounds
from safe_rl_gym.plant.arguments import as_range, refuse_beyond
from safe_rl_gym.plant.context import Context
from safe_rl_gym.plant.sizes import MAX_CONTEXT, MAX_DRIVES, MAX_SIGNALS
from safe_rl_gym.tracing.traced_call import Shaped

TIME = "time"


@dataclass(frozen=True, eq=False)
class World:
    signal_names: tuple[str, ...]
    signal_ranges: Array  # (2, signals)
    context: Context  # as declared
    context_from: Callable[..., Any] | None
    drives: ca.Function  # (context, time) -> their values
    timed: bool  # whether the equations or the constraints read the time
    switches: int = 0  # the last so many signals stand for terms of the equations; see `plant.switches`

    @property
    def n_signals(self) -> int:
        return len(self.signal_names)

    @property
    def n_drives(self) -> int:
        return int(self.drives.size1_out(0))

    @cached_property
    def drive_ranges(self) -> Array:
        """(2, drives) over all time, in the declared context."""
        context, time = ca.SX.sym("context", len(self.context.values)), ca.SX.sym(TIME)
        ends = (np.r_[self.context.values, end] for end in (0, FAR))
        return evaluate_bounds(ca.vertcat(context, time), self.drives(context, time), *ends)

    @cached_property
    def probe_context(self) -> Array:
        """Values at which two problems are compared, whatever values they declare and in whichever order."""
        values = np.zeros(len(self.context.values))
        for rank, name in enumerate(sorted(self.context.places)):
            place = self.context.places[name][0]
            values[place] = np.linspace(0.5, 1.5, place.stop - place.start) + 0.1 * rank
        return values

    @cached_property
    def typical(self) -> Array:
        """The signals and the drives, each in the middle of its range. A drive without one is as it starts."""
        bounded = np.abs(self.drive_ranges).max(axis=0) < FAR**0.5
        first = self.drives(self.context.values, 0).full().ravel()
        middles = np.where(bounded, self.drive_ranges, first).mean(axis=0)
        return np.r_[self.signal_ranges.mean(axis=0), middles]


class WorldSymbols:
    """The declared signals and context, while the user's functions are traced."""

    def __init__(self, signals: Any, context: Any, parameters: Mapping[str, Any]) -> None:
        for keyword, given in [("signals", signals), ("context", context)]:
            if not (given is None or (isinstance(given, Mapping) and all(isinstance(k, str) for k in given))):
                raise ProblemError(f"{keyword} must be a dictionary with names for keys, got {given!r}")
        self.ranges = {name: as_range(value, f"signal {name!r}") for name, value in (signals or {}).items()}
        self._arrays = {name: _as_context(name, value) for name, value in (context or {}).items()}
        names = [*parameters, *self.ranges, *self._arrays]
        for name in (name for name in names if names.count(name) > 1):
            raise ProblemError(f"{name!r} is declared twice among `parameters`, `signals` and `context`")
        refuse_beyond(len(self.ranges), MAX_SIGNALS, "signals")
        sizes = [array.size for array in self._arrays.values()]
        refuse_beyond(sum(sizes), MAX_CONTEXT, "numbers in its context")

        self.signals, self.time = ca.SX.sym("signal", len(self.ranges)), ca.SX.sym(TIME)
        self.context = ca.vcat([ca.SX(0, 1), *map(ca.SX.sym, self._arrays, sizes)])
        ends = np.cumsum([0, *sizes]).tolist()
        self._places = {
            name: (slice(ends[i], ends[i + 1]), array.shape)
            for i, (name, array) in enumerate(self._arrays.items())
        }
        self.known: dict[str, Any] = {} if TIME in names else {TIME: self.time}
        for name, (place, shape) in self._places.items():
            self.known[name] = Shaped(self.context[place], shape) if shape else self.context[place]
        self.unknown = {name: self.signals[i] for i, name in enumerate(self.ranges)}
        # A function need not be defined for any other context, such as a polygon with its corners shuffled.
        self.limits: dict[str, Any] = {TIME: (0, np.inf)} if TIME not in names else {}
        self.limits |= self.ranges | {name: (array.ravel(),) * 2 for name, array in self._arrays.items()}

    def separate(
        self, equations: Symbolic, constraints: Symbolic, context_from: Any
    ) -> tuple[World, Symbolic, Symbolic]:
        """The world, the equations with a symbol in place of each drive, and those symbols."""
        if context_from is not None and not (callable(context_from) and self._arrays):
            raise ProblemError("context_from must be a function f(observation, info), and needs a `context`")
        known = ca.vertcat(self.context, self.time)
        used = {each.element_hash() for each in ca.symvar(ca.vertcat(equations, constraints))}
        reads = np.array([each.element_hash() in used for each in ca.vertsplit(known)])
        terms = terms_of(equations, known) if reads.any() else []
        refuse_beyond(len(terms), MAX_DRIVES, "separate terms of the context and the time in its equations")
        drives = ca.SX.sym("drive", len(terms))
        values = np.concatenate([np.zeros(0), *(array.ravel() for array in self._arrays.values())])
        world = World(
            signal_names=tuple(self.ranges),
            signal_ranges=np.reshape(list(self.ranges.values()), (-1, 2)).T.copy(),
            context=Context.of(self._places, values, reads[:-1]),
            context_from=context_from,
            drives=ca.Function("drives", [self.context, self.time], [ca.vcat([ca.SX(0, 1), *terms])]),
            timed=bool(reads[-1]),
        )
        if not np.isfinite(world.typical).all():
            raise ProblemError("the model is not finite in the declared context: give typical values there")
        return (
            world,
            replaced(equations, {term.element_hash(): drives[i] for i, term in enumerate(terms)}),
            drives,
        )


def _as_context(name: str, value: Any) -> Array:
    array = as_numbers(value, f"the context {name!r}", ProblemError)
    if not (array.size and np.isfinite(array).all()):
        raise ProblemError(f"the context {name!r} must be a finite number or array, got {value!r}")
    return array
