"""`Problem`: all that an agent may know about a plant, and what follows from it."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from safe_rl_gym.derivation import safeguard
from safe_rl_gym.errors import ProblemError
from safe_rl_gym.explanations.report import describe
from safe_rl_gym.goals import Aim, Goal, offsets
from safe_rl_gym.numerics.arrays import Array, freeze
from safe_rl_gym.observations import read_state
from safe_rl_gym.plant.arguments import Limits
from safe_rl_gym.plant.declaration import Declaration, Options, Parameters
from safe_rl_gym.plant.declaring import declare

_SEED = 0


class Problem:
    """A rough model with ranges, the limits, and a goal if there is one. Build one with `from_ode` or `from_step`.

    Building derives the rest, the same way every time, and raises `ProblemError` if the plant cannot be
    made safe. A problem never changes afterwards, so any number of agents can share it.

    Attributes:
        goal: Shape (n,), with NaN on the states that have no goal. For a goal that moves, it is that of time 0.
        state_weights: Shape (n,); the task cost of a step is the sum of weight * (state - goal)^2.
        backups: The backup controllers that the certificate may use.
        operating_range: Shape (2, n); the limits, within the declared operating range.
        stride: The steps in a tick, for which a plan holds each action. It is 1 unless the plant is slow.
    """

    def __init__(self, declared: Declaration, goal: Goal | None) -> None:
        self.declared = declared
        self.n_states = declared.n_states
        self.n_actions = declared.n_actions
        self.dt = declared.dt
        self.aim = Aim.of(declared, goal)
        self.goal = self.aim.first
        rng = np.random.default_rng(_SEED)
        # The matrices are small, so threads only cost time, and would make the rounding depend on the machine.
        with threadpool_limits(1):
            within = np.clip(self.goal, declared.operating_low, declared.operating_high)
            self.safeguards = safeguard(declared, within, rng)
        self.plant = self.safeguards.bounds.plant
        self.state_weights = self.weights_for(self.goal) if self.aim.exists else np.zeros(self.n_states)
        self._limited_angles = np.flatnonzero(
            declared.angles & (self.plant.periods == 0) & (declared.sensors is None)
        ).tolist()
        self.backups, self.stride = self.safeguards.backups, self.safeguards.bounds.tick.stride
        self.operating_range = np.array([declared.operating_low, declared.operating_high])
        freeze(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise AttributeError(
                f"a Problem is shared by its agents, so its {name} cannot change: build another"
            )
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        freeze(self)  # unpickled arrays are writable

    @classmethod
    def from_ode(
        cls,
        ode: Callable[..., Any],
        dt: float,
        parameters: Parameters | None = None,
        *,
        state_limits: Limits,
        action_limits: Limits | None = None,
        goal: Goal | None = None,
        **options: Unpack[Options],
    ) -> "Problem":
        """Describe a plant with n states and m actions by its differential equations.

        Args:
            ode: `ode(x, u, p)` returns the n derivatives of the state, written with NumPy or CasADi
                functions. `u` is in the environment's action units, and `p` maps names to values.
            dt: Seconds per step; the action is held for that long.
            parameters: Each name's (low, high) range, or its value if that is known.
            state_limits: (low, high), each of shape (n,). A limit may be infinite.
            action_limits: (low, high), each of shape (m,). They may be left out if `discrete_actions` is given.
            goal: n entries, with None where a state has no goal; or {index: value}; or a function that
                gives either, `goal(time)` or `goal(time, context)`. A filter needs none.
            options: Constraints, signals, context, noise, model error, costs and overrides; see `Options`.
        """
        return cls(declare(ode, True, dt, parameters, state_limits, action_limits, options), goal)

    @classmethod
    def from_step(
        cls,
        step: Callable[..., Any],
        dt: float = 1.0,
        parameters: Parameters | None = None,
        *,
        state_limits: Limits,
        action_limits: Limits | None = None,
        goal: Goal | None = None,
        **options: Unpack[Options],
    ) -> "Problem":
        """Like `from_ode`, but `step(x, u, p)` returns the next state, and `dt` is only reported."""
        return cls(declare(step, False, dt, parameters, state_limits, action_limits, options), goal)

    @classmethod
    def from_mujoco(
        cls,
        source: Any,
        dt: float | None = None,
        uncertainty: float | Mapping[str, float] = 0.0,
        *,
        state_limits: Limits | Mapping[str, tuple[float, float]] | None = None,
        action_limits: Limits | None = None,
        goal: Goal | None = None,
        **options: Unpack[Options],
    ) -> "Problem":
        """Describe rigid bodies out of contact by a MuJoCo environment, an `MjModel` or a path.

        The state is [qpos, qvel], without the trees that have no actuator. Masses, inertias, armatures, damping and
        gears are each known to within the share `uncertainty`. `dt` and the limits default to the source's, and
        `state_limits` may name single states. The other keywords are those of `from_ode`.
        """
        from safe_rl_gym.rigid.declaring import declare_mujoco  # MuJoCo is an optional extra

        return cls(declare_mujoco(source, dt, uncertainty, state_limits, action_limits, options), goal)

    @property
    def resting_action(self) -> Array:
        """(m,) what is taken to have been sent before a reset, where there is a `delay` or an `action_rate`."""
        return self.plant.resting_action.copy()

    def to_state(self, observation: Any, name: str = "the observation") -> Array:
        """The state, shape (n,), that one observation stands for. Raises ValueError if it is malformed."""
        if self.declared.sensors is not None:
            raise ValueError(
                "with `sensors`, one observation does not tell the state: read a decision's `state`"
            )
        return self.to_reading(observation, name)

    def to_reading(self, observation: Any, name: str = "the observation") -> Array:
        """The same, or with `sensors` the readings, shape (r,), of which NaN is one that did not come."""
        state = read_state(self.declared, observation, name)
        for i in self._limited_angles:  # the turn that is nearest to its limits
            middle = (self.declared.operating_low[i] + self.declared.operating_high[i]) / 2
            state[i] -= 2 * np.pi * np.round((state[i] - middle) / (2 * np.pi))
        return state

    def violates(
        self,
        state: ArrayLike,
        action: ArrayLike | None = None,
        *,
        time: float = 0.0,
        context: Mapping[str, ArrayLike] | None = None,
    ) -> bool:
        """Whether a state, (n,), breaks a limit. Constraints on the action count if the one taken from it is given.

        `context` holds the values that are not the declared ones. Constraints get the middle of each range.
        """
        declared, state = self.declared, np.asarray(state)
        if declared.violates(state) or not declared.n_own_fences:
            return declared.violates(state)
        around = declared.world.context.changed(context or {}, "violates()")
        return (
            len(declared.broken_fences(state, None if action is None else np.asarray(action), around, time))
            > 0
        )

    def task_cost(
        self,
        state: ArrayLike,
        action: ArrayLike | None = None,
        *,
        time: float = 0.0,
        context: Mapping[str, ArrayLike] | None = None,
    ) -> float:
        """The cost of arriving at a state, (n,), at this time. Only a user's own cost reads the action, (m,)."""
        declared, state = self.declared, np.asarray(state)
        around = declared.world.context.changed(context, "task_cost()") if context else declared.world.context
        goal = self.goal if self.aim.function is None else self.aim.at([time], around)[0]
        off = offsets(declared, state, goal)
        if declared.cost is None:
            return float(self.state_weights @ off**2)
        action = self.plant.anchor[self.n_states :] if action is None else action
        nearest = np.nan_to_num(np.where(declared.angles & ~np.isnan(goal), state - off, goal))
        return float(declared.cost(state, action, nearest, around.values, max(time - self.dt, 0)))

    def weights_for(self, goal: Array) -> Array:
        """The state weights (n,) for a goal: as declared, or else one over each state's squared scale.

        A goal of zero speed is met by arriving, so by default it weighs too little to slow the way there.
        """
        given, plant = self.declared.state_weights, self.plant
        derived = np.where(plant.settable, 1, 1e-3) / plant.scale[: self.n_states] ** 2
        weights = np.where(np.isnan(goal), 0, derived if given is None else given)
        if not weights.any():
            raise ProblemError("state_weights is zero on every state that has a goal")
        return weights

    @classmethod
    def from_data(
        cls,
        states: ArrayLike,
        actions: ArrayLike,
        next_states: ArrayLike,
        dt: float = 1.0,
        *,
        state_limits: Limits,
        action_limits: Limits | None = None,
        goal: Goal | None = None,
        **options: Unpack[Options],
    ) -> "Problem":
        """Like `from_step`, with a model that is fitted to logged steps: one for each row, in their order.

        Plans stay where the data reach, which widens as steps are observed. The evidence is statistical.
        """
        from safe_rl_gym.identification import deriving, fitting  # scikit-learn is slow to import

        fit, declared = fitting.fit_log(
            (states, actions, next_states), dt, state_limits, action_limits, options
        )
        return deriving.derive(cls, fit, declared, goal)

    def report(self) -> str:
        """What was derived, and what the guarantee rests on. An agent's own report adds what it has learned."""
        return describe(self.safeguards, self.goal, self.plant.declared_box)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Problem":
        return self
