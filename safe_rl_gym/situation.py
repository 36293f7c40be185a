"""One environment's context and clock, between the calls that read and change them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from safe_rl_gym.numerics.arrays import Array, as_vector
from safe_rl_gym.numerics.graphs import reads
from safe_rl_gym.plant.context import Context, Moment
from safe_rl_gym.plant.coverage import DATA_REACH, Coverage
from safe_rl_gym.plant.declaration import Declaration
from safe_rl_gym.plant.world import World


class _NeedsInfoError(Exception):
    pass


class _NoInfo(Mapping[str, Any]):
    """Unlike an empty dictionary, it lets no default stand in for what `info` would have said."""

    def __getitem__(self, key: str) -> Any:
        raise _NeedsInfoError

    def __iter__(self) -> Iterator[str]:
        raise _NeedsInfoError

    def __len__(self) -> int:
        raise _NeedsInfoError


@dataclass(eq=False)
class Situation:
    context: Context
    step: int = 0  # since the reset
    decided: Moment | None = None  # of the last decision, until its step is observed
    read: bool = False  # whether context_from has seen the present state
    given: frozenset[str] = frozenset()  # the names that it gave the last time
    told: set[str] = field(default_factory=set)  # those that the user has set since the last step
    stale: frozenset[str] = frozenset()  # those that are still an earlier episode's
    _checked: tuple[Any, Any, Any] = (None, None, None)  # spares `adopt` the work that `look` has done
    _noise: Array | float = 0.0  # on the last reading, as a log's region reckons it

    @property
    def moment(self) -> Moment:
        return Moment(self.context, self.step)

    @property
    def unknown(self) -> list[str]:
        """The stale names on which safety depends."""
        places, binding = self.context.places, self.context.binding
        return sorted(name for name in self.stale - {DATA_REACH} if binding[places[name][0]].any())

    def tell(self, values: Mapping[str, Any]) -> None:
        _keep_region(values)
        self.context = self.context.changed(values)
        self.told |= values.keys()
        self.stale -= values.keys()

    def look(
        self, world: World, observation: Any, info: Mapping[str, Any] | None
    ) -> Mapping[str, Any] | None:
        """context_from's values, checked. None if it needs the `info` that is missing. It changes nothing."""
        if world.context_from is None:
            return None
        try:
            values = world.context_from(observation, _NoInfo() if info is None else info)
        except _NeedsInfoError:
            return None
        except (LookupError, TypeError) as error:
            raise ValueError(f"context_from(observation, info) failed: {error!r}") from error
        self._checked = values, self.context, self.context.changed(values, "context_from")
        _keep_region(values)
        return values

    def adopt(self, values: Mapping[str, Any] | None) -> None:
        if values is not None:
            checked, before, after = self._checked
            self.context = (
                after if checked is values and before is self.context else self.context.changed(values)
            )
            self.given, self._checked = frozenset(values), (None, None, None)
            self.read, self.stale = True, frozenset()

    def catch_up(self, world: World, observation: Any) -> None:
        """Before an agent's decision on a state that context_from has not seen. What the user has set stays."""
        if not self.read and (values := self.look(world, observation, None)) is not None:
            kept = {name: self.context.by_name[name] for name in self.told}
            self.adopt({**values, **kept} if kept else values)

    def decide(self) -> Moment:
        self.decided, self.read = self.moment, False
        self.told.clear()
        return self.decided

    def pass_step(self) -> Moment:
        """Returns the moment at which the step that has now been observed began."""
        began = self.decided or self.moment
        self.step, self.decided = began.step + 1, None
        return began

    def cover(self, coverage: Coverage, z: Array, following: Array, goes_on: bool, may_widen: bool) -> bool:
        """Let a step move a log's region. Returns whether it began inside."""
        was_inside, noise = coverage.holds(self.context, z), self._noise if goes_on else 0.0
        self.context, self._noise = coverage.after(self.context, z, following, noise, may_widen)
        return was_inside

    def lose_track(self) -> None:
        """The plant is somewhere else, so its surroundings may be other ones."""
        self.read, self.stale = False, self.stale | (self.given - self.told)

    def restart(self) -> None:
        self.step, self.decided = 0, None
        self.lose_track()


def _keep_region(values: Mapping[str, Any]) -> None:
    if DATA_REACH in values:
        raise ValueError(
            f"the context {DATA_REACH!r} cannot be set, as only steps that fit widen it: leave it out"
        )


def logged_moments(
    declared: Declaration,
    present: Context,
    count: int,
    times: ArrayLike | None,
    contexts: Sequence[Any] | None,
) -> list[Moment]:
    """When each of so many logged steps was taken."""
    drives = declared.world.drives
    if times is None and drives.size1_out(0) and reads(drives(*drives.sx_in()), drives.sx_in()[1:]).any():
        raise ValueError(
            "the equations read the time, so fit needs `times`: the seconds from a reset to each step"
        )
    steps = np.zeros(count) if times is None else as_vector(times, count, "times") / declared.dt
    if (steps < 0).any() or not np.allclose(steps, steps.round(), rtol=0, atol=1e-3):
        raise ValueError(f"times must be whole multiples of dt = {declared.dt:g}, from 0 up")
    if contexts is not None and len(contexts) != count:
        raise ValueError(
            f"contexts must have a dictionary for each of the {count} steps, got {len(contexts)}"
        )
    known = (
        [present] * count if contexts is None else [present.changed(each, "contexts") for each in contexts]
    )
    return list(map(Moment, known, steps.round().astype(int).tolist()))
