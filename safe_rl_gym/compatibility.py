"""Making sure that a problem describes the environment it is used with, as seen through its wrappers."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from safe_rl_gym.actions import actions_of
from safe_rl_gym.envs import ConstrainedEnv
from safe_rl_gym.errors import ProblemError
from safe_rl_gym.problem import Problem

_MOVE_IT = "Put it outside the SafetyFilter, or leave it off the environment given to the agent"
# Gymnasium's and Stable-Baselines3's. By name, as not every installation has them.
REPEATERS = {
    *("RepeatAction", "MaxAndSkipObservation", "AtariPreprocessing"),
    *("MaxAndSkipEnv", "StickyActionEnv"),
}


def resolve_problem(env: gym.Env | None, problem: Problem | None) -> Problem:
    """The given problem, or else the environment's own. Raises `ProblemError` if it does not fit `env`."""
    if problem is not None and not isinstance(problem, Problem):
        raise TypeError(f"problem must come from Problem.from_ode or Problem.from_step, got {problem!r}")
    if env is None:
        if problem is None:
            raise ProblemError("give an environment, a problem, or both")
        return problem
    if not isinstance(env, gym.Env):
        raise TypeError(
            f"env must be one Gymnasium environment, got {type(env).__name__}. With vector environments, use "
            "VectorSafetyFilter or VecSafetyFilter, or give the agent only problem= and call it with batches"
        )
    own = getattr(env.unwrapped, "problem", None)
    problem = own if problem is None else problem
    if not isinstance(problem, Problem):
        raise ProblemError(
            f"{env.unwrapped} has no `problem`: describe it with Problem.from_ode, and pass problem="
        )
    for wrapper in wrappers(env):
        _check_wrapper(wrapper, problem, describes_unwrapped=problem is own)
    _check_spaces(env.observation_space, env.action_space, problem)
    return problem


def resolve_for_batch(
    members: Sequence[gym.Env], observation_space: gym.Space, action_space: gym.Space, problem: Problem | None
) -> Problem:
    """The same for a vector environment, with one environment's spaces, and those of them that can be looked at."""
    if not members and problem is None:
        raise ProblemError(
            "the environments have no `problem`: describe them with Problem.from_ode, and pass problem="
        )
    found = resolve_problem(members[0] if members else None, problem)
    for index, member in enumerate(members[1:], 1):
        own = getattr(member.unwrapped, "problem", None)
        if problem is None and own is not found:
            raise ProblemError(
                f"environment {index} has another problem than the first: pass one problem= for all"
            )
        for wrapper in wrappers(member):
            _check_wrapper(wrapper, found, describes_unwrapped=found is own)
    _check_spaces(observation_space, action_space, found)
    return found


def refuse_wrapper(name: str, what: str) -> NoReturn:
    raise ProblemError(f"the wrapper {name} changes {what}. Put it outside the filter")


def _check_spaces(observation_space: gym.Space, action_space: gym.Space, problem: Problem) -> None:
    actions_of(problem.declared, action_space)
    _check_observations(observation_space, problem)
    _check_resolution(observation_space, problem)


class Witness:
    """Catches a plain wrapper that tampers, which only shows at run time, and only on a built-in environment."""

    def __init__(self, env: gym.Env, problem: Problem) -> None:
        plant = env.unwrapped
        self._plant = (
            plant
            if isinstance(plant, ConstrainedEnv)
            and problem.declared.discrete_actions is None
            and problem.declared.state_from_observation in (None, plant.state_in)
            else None
        )
        self._names = ", ".join(type(wrapper).__name__ for wrapper in wrappers(env))
        self._steps, self._sensed = (
            0,
            problem.declared.sensors is not None,
        )  # the watch judges what spoils a reading
        self._same_actions = env.action_space == plant.action_space or not _has_limits(
            env.action_space, problem
        )

    def check(self, observation: ArrayLike, sent: ArrayLike | None) -> None:
        """Call after each step, and after each reset with no action."""
        plant, expected_steps = self._plant, self._steps + 1
        if plant is None or plant.last_observation is None:
            return
        self._steps, received = plant.steps_taken, plant.last_action
        if sent is not None and self._steps != expected_steps:
            fault = "repeats or drops steps"
        elif sent is not None and self._same_actions and not _equal(received, sent):
            fault = "changes actions"
        elif not (self._sensed or _equal(plant.last_observation, observation)):
            fault = "changes observations"
        else:
            return
        raise ProblemError(f"one of the wrappers {self._names} {fault}. {_MOVE_IT}")


def _equal(first: ArrayLike | None, second: ArrayLike) -> bool:
    return np.asarray(first).tolist() == np.asarray(second).tolist()


def wrappers(env: gym.Env) -> Iterator[gym.Wrapper]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def _check_wrapper(wrapper: gym.Wrapper, problem: Problem, describes_unwrapped: bool) -> None:
    name, inner = type(wrapper).__name__, wrapper.env
    if isinstance(wrapper, gym.wrappers.Autoreset):
        raise ProblemError(f"the wrapper {name} resets inside step(), where a plan cannot see it. {_MOVE_IT}")
    if REPEATERS & {kind.__name__ for kind in type(wrapper).__mro__}:
        raise ProblemError(
            f"the wrapper {name} repeats an action that was certified for one step. {_MOVE_IT}"
        )
    changes_actions = isinstance(wrapper, gym.ActionWrapper) or wrapper.action_space != inner.action_space
    # Clipping changes nothing that we send, and a problem may be written in the wrapper's own units.
    if changes_actions and not isinstance(wrapper, gym.wrappers.ClipAction):
        in_its_units = _has_limits(wrapper.action_space, problem) and not _has_limits(
            inner.action_space, problem
        )
        in_its_units |= problem.declared.discrete_actions is not None and isinstance(
            inner.action_space, gym.spaces.Box
        )
        if describes_unwrapped or not in_its_units:
            raise ProblemError(
                f"the wrapper {name} changes actions after they are certified. {_MOVE_IT}; or write the problem "
                "in its units, with action_limits equal to its action space"
            )
    if isinstance(wrapper, gym.ObservationWrapper) or wrapper.observation_space != inner.observation_space:
        drifts = isinstance(wrapper, gym.wrappers.NormalizeObservation | gym.wrappers.DelayObservation)
        if describes_unwrapped or drifts or problem.declared.state_from_observation is None:
            remedy = "" if drifts else "; or give the problem a state_from_observation that reads its output"
            raise ProblemError(
                f"the wrapper {name} changes observations, so they are not the state. {_MOVE_IT}{remedy}"
            )


def _has_limits(space: gym.Space, problem: Problem) -> bool:
    limits = [problem.declared.action_low, problem.declared.action_high]
    return (
        isinstance(space, gym.spaces.Box)
        and space.shape == (problem.n_actions,)
        and np.allclose([space.low, space.high], limits, atol=0)
    )


def _check_observations(space: gym.Space, problem: Problem) -> None:
    if problem.declared.state_from_observation is None and len(space.shape or ()) != 1:
        raise ProblemError(
            f"the observation space is {space}: give the problem a state_from_observation that reads it"
        )
    count, sensed = problem.declared.n_readings, problem.declared.sensors is not None
    if problem.declared.state_from_observation is None and space.shape != (count,):
        raise ProblemError(
            f"the observation space has shape {space.shape}, but the problem has {count} "
            f"{'readings: correct `sensors`' if sensed else 'states: correct state_limits'}, "
            "or give the problem a state_from_observation"
        )
    try:
        with np.errstate(all="ignore"):
            problem.to_reading(_specimen(space))
    except ValueError as error:
        if "finite" not in str(error):  # the probe need not be a real observation; only its shape is right
            raise ProblemError(str(error)) from error


def _specimen(space: gym.Space) -> Any:
    if isinstance(space, gym.spaces.Box):
        return np.clip(np.full(space.shape, 0.5), space.low, space.high)
    space = deepcopy(space)
    space.seed(0)
    return space.sample()


def _check_resolution(space: gym.Space, problem: Problem) -> None:
    """Rounding is allowed for up to a point. Beyond it, it is noise that the problem has to declare."""
    declared = problem.declared
    if space.dtype is None or space.dtype.kind != "f" or declared.state_from_observation is not None:
        return
    plant, names = problem.plant, declared.sensors.names if declared.sensors else declared.state_names
    rest, sensors = plant.anchor[: plant.n], plant.sensors
    largest = np.abs(sensors.function(rest, plant.nominal).full().ravel())
    lost = (
        np.finfo(space.dtype).eps
        / 2
        * (largest + np.abs(sensors.slopes(rest, plant.nominal)) @ plant.scale[: plant.n])
    )
    for i in np.flatnonzero(lost > sensors.noise):
        raise ProblemError(
            f"{space.dtype} observations round {names[i]} by up to {lost[i]:.2g}, which is coarse for "
            "its range: declare that as its sensor_noise, measure it from a nearer origin, or observe in float64"
        )
