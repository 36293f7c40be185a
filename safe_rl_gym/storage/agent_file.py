"""The saved form of an agent or a filter: a NumPy .npz archive of plain arrays and one JSON header.

It holds the learner's basis and prior as well as its posterior, so it does not depend on how a later release
derives them. Array names are part of the format: changing one needs a new version and a migration.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from safe_rl_gym import __version__
from safe_rl_gym.archive import damaged, read_arrays, write_arrays
from safe_rl_gym.control.settings import Settings, make_settings
from safe_rl_gym.core import Core, Memory, action_dtype
from safe_rl_gym.errors import FileFormatError
from safe_rl_gym.learning.learner import Knowledge
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.problem import Problem
from safe_rl_gym.storage.migration import from_format_1
from safe_rl_gym.storage.records import flatten, unflatten
from safe_rl_gym.storage.schema import check_arrays

FORMAT, VERSION = "safe-rl-gym agent", 2
_MAX_RECORDS = 100_000
_PROBES = 8


class Restored(NamedTuple):
    core: Core
    memories: list[Memory]


def save(
    path: str | os.PathLike[str], core: Core, header: dict[str, Any], records: Sequence[Memory] = ()
) -> None:
    """Write the core, the caller's own JSON `header`, and each environment's plans."""
    model = core.learner.model
    probes = np.random.default_rng(0).uniform(model.low, model.high, (_PROBES, len(model.low)))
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
        arrays |= flatten(str(name), record)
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
            if header["format"] != FORMAT or type(header["version"]) is not int or header["version"] < 1:
                raise KeyError("format")
            if header["version"] > VERSION:
                raise FileFormatError(
                    f"{path} has format version {header['version']}, and this release reads up to {VERSION}: "
                    "upgrade safe-rl-gym"
                )
            return cls(path, header, arrays)

    def restore(self, problem: Problem, env: gym.Env | None, overrides: dict[str, Any]) -> Restored:
        """A core with the saved settings, changed by `overrides`, and all that was learned."""
        with reading(self.path):
            saved_settings = Settings(**self.header["settings"])
        settings = make_settings(None, asdict(saved_settings) | overrides)
        with reading(self.path):
            self._check_problem(problem)
            arrays = self.arrays
            if self.header["version"] == 1:
                arrays = from_format_1(arrays, problem, saved_settings)
            check_arrays(arrays, problem, saved_settings)
            dtype = np.dtype(self.header["action_dtype"] if env is None else action_dtype(env))
            count = self.header["records"]
            if dtype.kind != "f" or type(count) is not int or not 0 <= count <= _MAX_RECORDS:
                raise ValueError("the header's action_dtype or number of records is impossible")
            core = Core(problem, settings, dtype, unflatten(arrays, "learner", Knowledge))
            return Restored(
                core, [_fitting(unflatten(arrays, str(index), Memory), problem) for index in range(count)]
            )

    def _check_problem(self, problem: Problem) -> None:
        probes = self.arrays["probes"][:_PROBES]
        fits = probes.shape[1] == problem.n_states + problem.n_actions
        for name, value in (_fingerprint(problem, probes) if fits else {"state_limits": np.zeros(0)}).items():
            saved = self.arrays[f"problem.{name}"]
            size = np.abs(np.nan_to_num(value, posinf=0, neginf=0)).max(initial=0)
            if saved.shape != value.shape or not np.allclose(saved, value, 1e-6, 1e-9 * size, equal_nan=True):
                raise FileFormatError(
                    f"{self.path} was saved for another problem: they differ in {name}. Load it with the "
                    "environment or problem that it was trained on"
                )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report whatever a damaged file causes as a `FileFormatError`."""
    try:
        yield
    except FileFormatError:
        raise
    except (
        LookupError,
        ArithmeticError,
        AttributeError,
        ValueError,
        TypeError,
        RuntimeError,
        MemoryError,
    ) as error:
        raise damaged(path, error) from error


def _fitting(memory: Memory, problem: Problem) -> Memory:
    """Rounding can give another machine fewer backups. The search then starts afresh, which is no loss."""
    start = memory.guard.warm_start
    if start is None or start.backup < len(problem.backups):
        return memory
    return memory._replace(guard=memory.guard._replace(warm_start=None))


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
