"""From the arguments of `Problem.from_mujoco` to a `Declaration`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import casadi as ca
import gymnasium as gym
import numpy as np

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.arguments import Limits, as_amounts, as_angles, refuse_beyond
from safe_rl_gym.plant.choices import as_choices, limits_of
from safe_rl_gym.plant.declaration import Declaration, Options
from safe_rl_gym.plant.declaring import FULL_TURN, check_keywords, declare
from safe_rl_gym.plant.sizes import MAX_ACTIONS, MAX_STATES
from safe_rl_gym.rigid.comparison import MARGIN, Comparison, Fit, tolerance
from safe_rl_gym.rigid.contacts import check_clear
from safe_rl_gym.rigid.equations import Equations
from safe_rl_gym.rigid.hints import find_hints
from safe_rl_gym.rigid.readout import Readout, find_readout, try_out
from safe_rl_gym.rigid.region import (
    NamedLimits,
    Region,
    as_ranges,
    find_periodic,
    find_region,
    overlap,
    stops,
)
from safe_rl_gym.rigid.simulator import Simulator
from safe_rl_gym.rigid.source import Source, load
from safe_rl_gym.rigid.support import check_support
from safe_rl_gym.rigid.uncertainty import Grouping, Uncertainty, find_quantities, group

_SEED = 0
_NEGLIGIBLE = 0.1  # of the tolerance: what the quantities that get no parameter may add to a step
_POINTS = 200  # at which their effects are compared


def declare_mujoco(
    given: Any,
    dt: float | None,
    uncertainty: Uncertainty,
    state_limits: NamedLimits | None,
    action_limits: Limits | None,
    options: Options,
) -> Declaration:
    check_keywords(options)
    source, rng = load(given, dt), np.random.default_rng(_SEED)
    check_support(source)
    n, count = len(source.state_names), len(source.joints)
    refuse_beyond(n, MAX_STATES, "states, two for each joint")
    refuse_beyond(source.model.nu, MAX_ACTIONS, "actions")
    actions = _action_limits(source, action_limits, options)
    disturbance = as_amounts(options.get("disturbance"), source.model.nu, "disturbance")
    received = actions if disturbance is None else actions + np.outer([-1, 1], disturbance)
    limits = {
        "the joint's range": stops(source),
        "state_limits": as_ranges(state_limits, source, "state_limits"),
    }
    ranges = limits | {
        "operating_range": as_ranges(options.get("operating_range"), source, "operating_range")
    }

    quantities = find_quantities(source, uncertainty)
    equations, simulator = Equations(source, quantities, received), Simulator(source, quantities, rng)
    region = find_region(source, overlap(source, ranges), received, equations.derivative, simulator, rng)
    check_clear(source, region.operating[:, :count], rng)  # first, as a contact would garble what follows
    readout = _read_environment(region, options, rng)
    if readout is not None:
        readable = {"the derived range": region.operating, "the observation's clip": readout.readable}
        region = replace(region, operating=overlap(source, readable))
    points = rng.uniform(region.box[0], region.box[1], (_POINTS, n + source.model.nu))
    negligible = _NEGLIGIBLE * tolerance(region) * region.reach / source.dt
    grouping = group(quantities, equations.derivative, points, negligible)
    fit = Comparison(simulator, grouping, rng).fit(equations.schemes(), region)

    clear = {"the joint's range, less what it overshoots within a step,": stops(source, fit.bulge)}
    state_range = overlap(source, limits | clear)
    operating = overlap(source, {"the derived range": fit.region.operating, "the limits": state_range})
    pairs = check_clear(source, operating[:, :count] + np.outer([-1, 1], fit.bulge), rng)
    extra_error = as_amounts(options.get("model_error"), n, "model_error")
    derived: Options = {
        "state_names": source.state_names,
        **options,
        "angles": _angles(source, operating, readout, options),
        "operating_range": (operating[0], operating[1]),
        "model_error": fit.error if extra_error is None else fit.error + extra_error,
    }
    if readout is not None and not (readout.is_identity and _is_vector(source)):
        derived["state_from_observation"] = readout

    def model(x: Any, u: Any, p: Any) -> Any:
        return fit.scheme.equations(
            x, u, ca.vertcat(*grouping.factors([p[name] for name in grouping.ranges]))
        )

    declared = declare(
        model, fit.scheme.continuous, source.dt, grouping.ranges,
        (state_range[0], state_range[1]), (actions[0], actions[1]), derived,
    )  # fmt: skip
    remarks = tuple(_remarks(source, fit, grouping, pairs, readout))
    return replace(declared, remarks=remarks, hints=find_hints(fit.region, equations.derivative, rng))


def _action_limits(source: Source, given: Limits | None, options: Options) -> Array:
    model, listed = source.model, options.get("discrete_actions")
    if given is None and listed is None:
        for index in np.flatnonzero(~model.actuator_ctrllimited.astype(bool)):
            raise ProblemError(
                f"the actuator {source.name('actuator', index)!r} has no ctrlrange: give action_limits"
            )
        given = tuple(model.actuator_ctrlrange.T)
    limits = np.array(limits_of(None if listed is None else as_choices(listed), given))
    if limits.shape[1] != model.nu or not np.isfinite(limits).all():
        raise ProblemError(
            f"action_limits must be finite, with one entry for each of the {model.nu} actuators"
        )
    return limits


def _read_environment(region: Region, options: Options, rng: np.random.Generator) -> Readout | None:
    """None if there is no environment, or if the user says how to read it."""
    source, env = region.source, region.source.env
    if env is None:
        return None
    told = options.get("state_from_observation") is not None or options.get("sensors") is not None
    while isinstance(env, gym.Wrapper):
        observes = (
            isinstance(env, gym.ObservationWrapper) or env.observation_space != env.env.observation_space
        )
        if observes and not told:
            raise ProblemError(
                f"the wrapper {type(env).__name__} changes observations: put it outside the filter, or give "
                "state_from_observation"
            )
        env = env.env
    trial = try_out(source, env, region.box, rng)
    return None if told else find_readout(source, trial)


def _is_vector(source: Source) -> bool:
    return source.env is not None and len(source.env.observation_space.shape or ()) == 1


def _angles(source: Source, operating: Array, readout: Readout | None, options: Options) -> list[int]:
    count, names = len(source.joints), source.state_names
    turning = np.r_[find_periodic(source), np.zeros(count, bool)] & np.isinf(operating).all(axis=0)
    wrapped = as_angles(options.get("angles"), 2 * count)
    wrapped[[] if readout is None else readout.angles] = True
    for i in np.flatnonzero(wrapped & ~turning & (operating[1] - operating[0] >= FULL_TURN)):
        raise ProblemError(
            f"{names[i]} is known only up to whole turns, but a limit, a spring or a servo tells its turns apart: "
            "give it state_limits that span less than a turn"
        )
    return np.flatnonzero(turning | wrapped).tolist()


def _remarks(
    source: Source, fit: Fit, grouping: Grouping, pairs: int, readout: Readout | None
) -> Iterator[str]:
    yield (
        f"The model error is sampled: it allows for {MARGIN} times the most by which the equations missed MuJoCo's "
        f"own step, in {fit.count:,} steps within the operating range. The equations {fit.scheme.wording}."
    )
    if grouping.left_to_error:
        yield (
            "These uncertain numbers have no parameter. They were varied in those steps, so the model error holds "
            f"their effect: {', '.join(grouping.left_to_error)}."
        )
    if source.model.jnt_limited[source.joints].any():
        yield "The room between a joint's limits and its stops, for the motion within a step, is sampled likewise."
    if pairs:
        yield f"That no contact occurs within the limits was searched for, among {pairs} pairs of geoms."
    if readout is not None:
        yield "How the observation shows the state was found from sampled steps of a copy of the environment."
    if idle := [source.name("joint", j) for j in range(source.model.njnt) if j not in source.joints]:
        yield f"No actuator reaches these joints, so they are no states, and nothing guards them: {', '.join(idle)}."
