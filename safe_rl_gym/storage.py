"""The saved form of an agent or a filter: a NumPy .npz archive of plain arrays and one JSON header.

It holds the learner's basis and prior as well as its posterior, so it does not depend on how a later release
derives them. Array names are part of the format: changing one needs a new version and a migration.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

import gymnasium as gym
import numpy as np

from safe_rl_gym import __version__
from safe_rl_gym.archive import damaged, read_arrays, write_arrays
from safe_rl_gym.control.settings import Settings, make_settings
from safe_rl_gym.core import Core, action_dtype
from safe_rl_gym.errors import FileFormatError
from safe_rl_gym.learning.learner import Knowledge
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.problem import Problem

FORMAT, VERSION = "safe-rl-gym agent", 1

Record = TypeVar("Record")


def save(
    path: str | os.PathLike[str], core: Core, header: dict[str, Any], records: Sequence[Any] = ()
) -> None:
    """Write the core, the caller's own JSON `header`, and `records`: named tuples of arrays."""
    model = core.learner.model
    probes = np.random.default_rng(0).uniform(model.low, model.high, (8, len(model.low)))
    header = header | {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "settings": asdict(core.settings),
        "action_dtype": core.as_sent.dtype.name,
        "records": len(records),
    }
    arrays = {"header": np.array(json.dumps(header)), "probes": probes}
    arrays |= {f"problem.{name}": value for name, value in _fingerprint(core.problem, probes).items()}
    for name, record in [("learner", core.learner.knowledge), *enumerate(records)]:
        arrays |= _flatten(str(name), record)
    write_arrays(path, arrays)


@dataclass(frozen=True, eq=False)
class Saved:
    """A file that has been read, and is of a version that this release opens."""

    path: Path
    header: dict[str, Any]
    arrays: dict[str, Array]

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Saved":
        path = Path(path)
        arrays = read_arrays(path)
        with reading(path):
            header = json.loads(str(arrays.pop("header")))
            if header["format"] != FORMAT:
                raise KeyError("format")
            if header["version"] > VERSION:
                raise FileFormatError(
                    f"{path} has format version {header['version']}, and this release reads up to {VERSION}: "
                    "upgrade safe-rl-gym"
                )
            return cls(path, header, arrays)

    def core(self, problem: Problem, env: gym.Env | None, overrides: dict[str, Any]) -> Core:
        """A core with the saved settings, changed by `overrides`, and all that was learned."""
        with reading(self.path):
            saved_settings = asdict(Settings(**self.header["settings"]))
        settings = make_settings(None, saved_settings | overrides)
        with reading(self.path):
            self._check_problem(problem)
            for name in self.arrays:
                if name.startswith("learner.") and np.isnan(self.arrays[name]).any():
                    raise ValueError(f"{name} holds NaN")
            dtype = self.header["action_dtype"] if env is None else action_dtype(env)
            return Core(problem, settings, dtype, self._record("learner", Knowledge))

    def records(self, kind: type[Record]) -> list[Record]:
        with reading(self.path):
            return [
                self._record(str(index), kind)
                for index in range(min(self.header["records"], len(self.arrays)))
            ]

    def _check_problem(self, problem: Problem) -> None:
        probes = self.arrays["probes"]
        fits = probes.shape[1] == problem.n_states + problem.n_actions
        for name, value in (_fingerprint(problem, probes) if fits else {"state_limits": np.zeros(0)}).items():
            saved = self.arrays[f"problem.{name}"]
            size = np.abs(np.nan_to_num(value, posinf=0, neginf=0)).max(initial=0)
            if saved.shape != value.shape or not np.allclose(saved, value, 1e-6, 1e-9 * size, equal_nan=True):
                raise FileFormatError(
                    f"{self.path} was saved for another problem: they differ in {name}. Load it with the "
                    "environment or problem that it was trained on"
                )

    def _record(self, name: str, kind: Any) -> Any:
        """Undo `_flatten`, guided by the type annotations."""
        optional = type(None) in get_args(kind)
        kind = get_args(kind)[0] if optional else kind
        if optional and not any(key == name or key.startswith(f"{name}.") for key in self.arrays):
            return None
        if _is_record(kind):
            return kind(
                **{
                    field: self._record(f"{name}.{field}", hint)
                    for field, hint in get_type_hints(kind).items()
                }
            )
        return kind(self.arrays[name]) if kind in (int, float, bool) else self.arrays[name]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report whatever a damaged file causes as a `FileFormatError`."""
    try:
        yield
    except FileFormatError:
        raise
    except (LookupError, ValueError, TypeError, RuntimeError, MemoryError) as error:
        raise damaged(path, error) from error


def _is_record(kind: Any) -> bool:
    return is_dataclass(kind) or hasattr(kind, "_fields")


def _flatten(name: str, record: Any) -> dict[str, Any]:
    if not _is_record(type(record)):
        return {} if record is None else {name: np.asarray(record)}
    parts = (_flatten(f"{name}.{field}", getattr(record, field)) for field in type(record).__annotations__)
    return {key: value for part in parts for key, value in part.items()}


def _fingerprint(problem: Problem, probes: Array) -> dict[str, Array]:
    """The declaration in numbers. They are compared with a tolerance, as rounding differs between machines."""
    declared, n = problem.declared, problem.n_states
    optional = ("model_error", "backup_gain", "state_weights", "action_weights")
    by_name = np.argsort(declared.parameter_names)
    parameters = np.array([declared.parameter_low, declared.parameter_high, declared.prior_parameters])
    return {
        "state_limits": np.array([declared.state_low, declared.state_high]),
        "action_limits": np.array([declared.action_low, declared.action_high]),
        "constraints": np.column_stack([declared.constraint_rows, declared.constraint_bounds]),
        "operating_range": np.array([declared.operating_low, declared.operating_high]),
        "dt": np.array([declared.dt, declared.continuous]),
        "parameters": parameters[:, by_name],
        "equations": np.array(
            [[declared.equations(z[:n], z[n:], p).full() for z in probes] for p in parameters]
        ),
        "prior": np.array([declared.linear_prior], float),
        "goal": problem.goal,
        "noise": np.r_[declared.sensor_noise, declared.disturbance, declared.measurement_noise],
    } | {
        name: np.zeros(0) if getattr(declared, name) is None else getattr(declared, name) for name in optional
    }
