"""A problem and its backups in numbers. They are compared with a tolerance, as rounding differs between machines."""

import numpy as np

from safe_rl_gym.backups.backup import Backup
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.declaration import Declaration
from safe_rl_gym.problem import Problem

PROBES = 8
SINCE_FORMAT_2 = (
    "parameters_change",
    "signals",
    "context",
    "angles",
    "constraints(x, u, p)",
    "discrete_actions",
    "sensors",
    "start",
    "delay",
    "action_rate",
    "unmodelled",
)


def choose_probes(problem: Problem) -> Array:
    """(PROBES, n + m): points at which functions are compared."""
    plant = problem.plant
    low, high = np.clip(plant.anchor + np.outer([-1, 1], plant.scale), plant.low, plant.high)
    return np.random.default_rng(0).uniform(low, high, (PROBES, len(low)))


def of_declaration(problem: Problem, probes: Array) -> dict[str, Array]:
    declared, n = problem.declared, problem.n_states
    optional = ("model_error", "backup_gain", "state_weights", "action_weights")
    by_name = np.argsort(declared.parameter_names)
    parameters = np.array([declared.parameter_low, declared.parameter_high, declared.prior_parameters])
    world = declared.world
    context = world.probe_context
    around = np.r_[
        world.signal_ranges[1], np.nan_to_num(world.drives(context, 1234.5 * declared.dt).full().ravel())
    ]
    sizes = [int(np.prod(world.context.places[name][1])) for name in sorted(world.context.places)]
    return {
        "signals": world.signal_ranges[:, np.argsort(world.signal_names)].ravel(),
        "context": np.array(sizes, float),
        "angles": np.flatnonzero(declared.angles).astype(float),
        "constraints(x, u, p)": declared.sample_fences(probes).ravel(),
        "discrete_actions": declared.choices.ravel(),
        "sensors": _of_sensors(declared, probes[:, :n]),
        "start": np.zeros(0) if problem.plant.start is None else problem.plant.start,
        "delay": np.array([declared.delay][: declared.delay > 0], float),
        "action_rate": declared.action_rate if declared.ramps else np.zeros(0),
        "unmodelled": declared.unmodelled if declared.unmodelled.any() else np.zeros(0),
        "state_limits": np.array([declared.state_low, declared.state_high]),
        "action_limits": np.array([declared.action_low, declared.action_high]),
        "constraints": np.column_stack([declared.constraint_rows, declared.constraint_bounds]),
        "operating_range": np.array([declared.operating_low, declared.operating_high]),
        "dt": np.array([declared.dt, declared.continuous]),
        "parameters": parameters[:, by_name],
        "equations": np.array(
            [[declared.equations(z[:n], z[n:], np.r_[p, around]).full() for z in probes] for p in parameters]
        ),
        "prior": np.array([declared.linear_prior], float),
        "goal": np.where(np.isnan(problem.goal), np.nan, 0) if problem.aim.reads_context else problem.goal,
        "noise": np.r_[declared.sensor_noise, declared.disturbance, declared.measurement_noise],
        "parameters_change": np.array([declared.one_plant], float),
    } | {
        name: np.zeros(0) if getattr(declared, name) is None else getattr(declared, name) for name in optional
    }


def _of_sensors(declared: Declaration, states: Array) -> Array:
    if declared.sensors is None:
        return np.zeros(0)
    readings = declared.sensors.function(states.T, declared.parameter_high).full()
    return np.column_stack([np.nan_to_num(readings), declared.sensors.noise, declared.sensors.deviation])


def of_coefficients(problem: Problem) -> Array:
    """(k, 4 + parameters): each one's range and two of its values, then which parameters are in it, by name."""
    declared, coefficients = problem.declared, problem.plant.coefficients
    inside = np.zeros((len(coefficients), len(declared.parameter_names)))
    for row, members in zip(inside, coefficients.members, strict=True):
        row[list(members)] = 1
    values = [coefficients.of_parameters(end).full().ravel() for end in declared.parameter_ranges]
    return np.column_stack([*coefficients.ranges, *values, inside[:, np.argsort(declared.parameter_names)]])


def of_backups(problem: Problem, probes: Array) -> Array:
    """A row for each: its law, and the bounds under which a plan that ends in it was certified."""
    bounds, own, n = problem.safeguards.bounds, problem.declared.backup, problem.n_states
    shared = np.r_[bounds.tick.stride, bounds.parked, bounds.reading, bounds.disturbance, bounds.tick_error]
    nothing = np.zeros((problem.n_actions, len(probes)))
    actions = nothing if own is None else np.nan_to_num(own(probes[:, :n].T).full())
    return np.array(
        [
            np.r_[
                backup.kind,
                backup.gain.ravel(),
                backup.offset,
                (actions if backup.own else nothing).ravel(),
                shared,
                _of_memory(problem, backup),
            ]
            for backup in problem.backups
        ]
    )


def _of_memory(problem: Problem, backup: Backup) -> Array:
    """Of the same length for each backup."""
    n, m, numbers = (
        problem.n_states,
        problem.n_actions,
        np.concatenate([part.ravel() for part in backup.memory]),
    )
    length = m * m + n * (n + m + problem.declared.n_readings) * problem.declared.estimated
    return np.pad(numbers, (0, length - len(numbers)))


def alike(saved: np.ndarray, value: Array) -> bool:
    size = np.abs(np.nan_to_num(value, posinf=0, neginf=0)).max(initial=0)
    return saved.shape == value.shape and np.allclose(saved, value, 1e-6, 1e-9 * size, equal_nan=True)
