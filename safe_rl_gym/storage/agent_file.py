"""The saved form of an agent or a filter: a NumPy .npz archive of plain arrays and one JSON header.

It holds what was learned and the plans in force, at the sizes of their problem, and nothing that is derived from
the declaration. Array names are part of the format: changing one needs a new version and a migration.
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
from safe_rl_gym.actions import actions_of
from safe_rl_gym.archive import damaged, read_arrays, write_arrays
from safe_rl_gym.core import Core, Memory
from safe_rl_gym.errors import FileFormatError
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.problem import Problem
from safe_rl_gym.settings import Settings, make_settings
from safe_rl_gym.storage import fingerprint
from safe_rl_gym.storage.checked import Checked, prefixed
from safe_rl_gym.storage.migration import from_format_1
from safe_rl_gym.storage.plans import read_memory, write_memory
from safe_rl_gym.storage.tracks import read_track, write_track

FORMAT, VERSION = "safe-rl-gym agent", 2
_MAX_RECORDS = 100_000


class Restored(NamedTuple):
    core: Core
    memories: list[Memory]


def save(
    path: str | os.PathLike[str], core: Core, header: dict[str, Any], records: Sequence[Memory] = ()
) -> None:
    """Write the core, the caller's own JSON `header`, and each environment's plans."""
    problem, learner = core.problem, core.learner
    probes = fingerprint.choose_probes(problem)
    header = header | {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "settings": asdict(core.settings),
        "action_dtype": core.guard.dtype.name,
        "records": len(records),
    }
    arrays = {"header": np.array(json.dumps(header)), "probes": probes}
    arrays |= prefixed("problem", fingerprint.of_declaration(problem, probes))
    arrays |= {
        "coefficients": fingerprint.of_coefficients(problem),
        "backups": fingerprint.of_backups(problem, probes),
        "learner.samples": np.array(learner.samples),
        "learner.environments": np.array(len(learner.tracks)),
    }
    for index, track in enumerate(learner.tracks):
        arrays |= prefixed(f"learner.{index}", write_track(track))
    for index, memory in enumerate(records):
        arrays |= prefixed(f"plans.{index}", write_memory(core, memory))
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

    def restore(self, problem: Problem, space: gym.Space | None, overrides: dict[str, Any]) -> Restored:
        """A core with the saved settings, changed by `overrides`, and all that was learned.

        The plans come with it only if it would have made them: with the same settings, and actions of the same type.
        """
        with reading(self.path):
            saved_settings = Settings(**self.header["settings"])
        settings = make_settings(None, asdict(saved_settings) | overrides)
        with reading(self.path):
            probes = self._check_problem(problem)
            saved_dtype, count = np.dtype(self.header["action_dtype"]), self.header["records"]
            if saved_dtype.kind != "f" or type(count) is not int or not 0 <= count <= _MAX_RECORDS:
                raise ValueError("the header's action_dtype or number of records is impossible")
            core, saved = (
                Core(
                    problem,
                    settings,
                    saved_dtype if space is None else actions_of(problem.declared, space).dtype,
                ),
                Checked(self.arrays),
            )
            if self.header["version"] == 1:
                memories = from_format_1(saved, core, saved_settings.performance_horizon, count)
            else:
                self._restore_learner(core)
                writer, backups = (
                    Core(problem, saved_settings, saved_dtype),
                    fingerprint.of_backups(problem, probes),
                )
                saved_backups = saved.numbers("backups", None, backups.shape[1])
                order, memories = self._order_of_coefficients(problem), []
                for i in range(count):
                    situation = core.learner.tracks[min(i, len(core.learner.tracks) - 1)].situation
                    sent = situation.decided or situation.moment
                    memories.append(
                        read_memory(saved.under(f"plans.{i}"), writer, saved_backups, backups, order, sent)
                    )
        if settings.update != saved_settings.update:
            for track in core.learner.tracks:
                if track.current:
                    core.learner.adopt(track)
        if (settings, core.guard.dtype) != (saved_settings, saved_dtype):
            memories = [Memory.empty(each.step, each.senses) for each in memories] * core.perception.remembers
        return Restored(core, memories)

    def _restore_learner(self, core: Core) -> None:
        saved, order = Checked(self.arrays).under("learner"), self._order_of_coefficients(core.problem)
        count = saved.count("environments", _MAX_RECORDS)
        saved.require(count > 0, "environments", "is zero")
        core.learner.tracks = [
            read_track(saved.under(index), core.problem.plant, order) for index in range(count)
        ]
        core.learner.samples = saved.count("samples")

    def _order_of_coefficients(self, problem: Problem) -> Indices:
        """Where the file has each one, as the same problem may list its parameters in another order."""
        rows = fingerprint.of_coefficients(problem)
        saved, order = Checked(self.arrays).numbers("coefficients", None, rows.shape[1]), list[int]()
        for row in rows:
            order += [i for i, each in enumerate(saved) if i not in order and fingerprint.alike(each, row)][
                :1
            ]
        if not len(order) == len(rows) == len(saved):
            raise self._of_another_problem("the terms through which the parameters act")
        return np.array(order, np.int64)

    def _check_problem(self, problem: Problem) -> Array:
        """Returns the points at which the file has compared functions."""
        probes = Checked(self.arrays).numbers("probes", fingerprint.PROBES, None)
        if probes.shape[1] != problem.n_states + problem.n_actions:
            raise self._of_another_problem("state_limits")
        for name, value in fingerprint.of_declaration(problem, probes).items():
            if self.header["version"] == 1 and name in fingerprint.SINCE_FORMAT_2:
                if (
                    name != "parameters_change" and value.size
                ):  # that release could declare none of the others
                    raise self._of_another_problem(name)
                continue
            if not fingerprint.alike(self.arrays[f"problem.{name}"], value):
                raise self._of_another_problem(name)
        return probes

    def _of_another_problem(self, difference: str) -> FileFormatError:
        return FileFormatError(
            f"{self.path} was saved for another problem: they differ in {difference}. Load it with the "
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
