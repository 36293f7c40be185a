"""From a table's columns to logged steps. Names are matched in any letter case, with or without their unit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.experiments.inputs import InputError, suggest
from safe_rl_gym.experiments.log_table import Table, read_table
from safe_rl_gym.numerics.arrays import Array

_UNIT = re.compile(r"\s*[(\[]([^()\[\]]*[^\d()\[\]][^()\[\]]*)[)\]]$")  # "speed (m/s)", but not "x[0]"
_DIGIT = re.compile(r"\d")
_ACTION = re.compile(r"(u|act|action)(_?\d+|\[\d+\]|_.+)?")
_TIME = {"t", "time", "time_s", "seconds", "timestamp"}
_EPISODE = {"episode", "run", "trial"}
_ENDS = {"done", "terminated", "truncated", "terminal"}
_STEP = {"step", "timestep"}
_UNUSED = {"", "index", "unnamed:_0", "reward", "cost"}
_SECONDS = {None, "s", "sec", "seconds"}
_FLAGS = {"": False, "0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
_JITTER = 0.25  # of a period, by which a step may be longer or shorter


@dataclass(frozen=True)
class Columns:
    """What the user says of the columns. Whatever is empty is found by its name."""

    states: Sequence[str] = ()
    actions: Sequence[str] = ()
    ignored: Sequence[str] = ()
    time: str | None = None
    episode: str | None = None
    dt: float | None = None
    decimal: str | None = None


@dataclass(frozen=True, eq=False)
class Steps:
    """One for each row of numbers. A row that no other follows has NaN for its next state."""

    states: Array
    actions: Array
    next_states: Array
    dt: float
    state_names: list[str]
    action_names: list[str]
    unused_names: list[str]


def read_steps(path: Path, given: Columns) -> Steps:
    wanted = {_key(name) for name in given.actions}
    table = read_table(
        path, lambda name: _key(name) in wanted if wanted else bool(_ACTION.fullmatch(_key(name)))
    )
    names, free = table.names, [i for i in range(len(table.names)) if any(table.texts(i)) or table.names[i]]

    def take(typed: Sequence[str | None]) -> list[int]:
        columns = [find_column(name, names, str(path)) for name in typed if name is not None]
        for column in columns:
            if column not in free:
                raise InputError(f"the column {names[column]!r} is given twice")
            free.remove(column)
        return columns

    def take_known(keys: set[str]) -> list[int]:
        columns = [column for column in free if _key(names[column]) in keys]
        free[:] = [column for column in free if column not in columns]
        return columns

    ignored, states, actions = take(given.ignored), take(given.states), take(given.actions)
    times, episodes = take([given.time]), take([given.episode])
    actions = actions or take_known({key for key in map(_key, names) if _ACTION.fullmatch(key)})
    times, episodes = times or take_known(_TIME), episodes or take_known(_EPISODE)
    ends, counters, unused = take_known(_ENDS), take_known(_STEP), take_known(_UNUSED)
    numeric = [column for column in free if any(map(_DIGIT.search, table.texts(column)))]  # unlike remarks
    states = states or [
        column for column in numeric if not any(_follows(names[column], each) for each in names)
    ]
    _check_roles(table, states, actions, times)
    following = _next_columns(table, states, free)

    numbers = table.numbers([*states, *actions, *following, *times], given.decimal)
    x, u, next_x, time = np.hsplit(numbers, np.cumsum([len(states), len(actions), len(following)]))
    dt, on_time = _clock(table, times, time, given.dt)
    if not following:
        goes_on = on_time & _same_episode(table, episodes, ends, counters)
        next_x = np.where(np.r_[goes_on, False][:, None], np.roll(x, -1, axis=0), np.nan)
    others = sorted({*ignored, *unused, *free} - {*states, *following})
    return Steps(
        x, u, next_x, dt, *([names[column] for column in each] for each in (states, actions, others))
    )


def find_column(typed: str, names: Sequence[str], among: str) -> int:
    for simplify in (str, str.casefold, _key):
        found = [index for index, name in enumerate(names) if simplify(name) == simplify(typed)]
        if len(found) > 1:
            raise InputError(f"{among}: {len(found)} columns are called {typed!r}. Rename one")
        if found:
            return found[0]
    raise InputError(f"{among}: no column is called {typed!r} ({suggest(typed, filter(None, names))})")


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", _UNIT.sub("", name.strip()).casefold())


def _follows(name: str, state: str) -> bool:
    return _key(name) in (f"next_{_key(state)}", f"{_key(state)}_next")


def _check_roles(table: Table, states: list[int], actions: list[int], times: list[int]) -> None:
    path, names = table.path, table.names
    for role, columns in [("action", actions), ("state", states)]:
        if not columns:
            raise InputError(
                f"{path}: name each {role}'s column with --{role}, from {', '.join(map(repr, names))}"
            )
    used = [names[column] for column in (*states, *actions)]
    for name in (name for name in used if used.count(name) > 1):
        raise InputError(f"{path}: two columns are called {name!r}. Rename one")
    if len(times) > 1:
        first, second = (names[column] for column in times[:2])
        raise InputError(f"{path}: both {first!r} and {second!r} may be the time. Name it with --time")


def _next_columns(table: Table, states: list[int], free: list[int]) -> list[int]:
    """One for each state, or none if the next state is in the next row."""
    names = table.names
    found = [[column for column in free if _follows(names[column], names[state])] for state in states]
    for state, columns in zip(states, found, strict=True):
        if any(found) and len(columns) != 1:
            raise InputError(
                f"{table.path}: some states have a column for their next value, so {names[state]!r} needs exactly "
                f"one, such as {'next_' + names[state]!r}. If it is no state, leave it out with --ignore"
            )
    return [columns[0] for columns in found if columns]


def _clock(
    table: Table, columns: list[int], time: Array, dt: float | None
) -> tuple[float, NDArray[np.bool_]]:
    """The seconds per step, and for each row but the last whether the next comes one step later."""
    if not columns:
        if dt is None:
            raise InputError(f"{table.path}: no column is called 'time'. Name one with --time, or give --dt")
        return dt, np.ones(len(time) - 1, bool)
    name, gaps = table.names[columns[0]], np.diff(time[:, 0])
    period = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else np.nan
    on_time = np.abs(gaps - period) <= _JITTER * period
    if 2 * on_time.sum() <= len(gaps):
        raise InputError(
            f"{table.path}: the time {name!r} does not rise by even steps. Sort the rows by episode and time, and "
            "log at a fixed rate with enough digits. If it is not the time, name it with --state or --ignore"
        )
    unit = _UNIT.search(name)
    if dt is None and ((unit and unit[1].casefold()) not in _SECONDS or _key(name).endswith(("_ms", "_us"))):
        raise InputError(
            f"{table.path}: the time {name!r} is not in seconds. Give the seconds per step with --dt"
        )
    return dt or float(f"{gaps[on_time].mean():.6g}"), on_time


def _same_episode(
    table: Table, episodes: list[int], ends: list[int], counters: list[int]
) -> NDArray[np.bool_]:
    """For each row but the last, whether the next is of the same episode."""
    same = np.ones(len(table.rows) - 1, bool)
    for column in episodes:
        labels = np.array(table.texts(column), object)
        same &= (labels[1:] == labels[:-1]) | (labels[1:] == "")  # a label may be on its first row alone
    for column in counters:
        same &= np.diff(table.numbers([column], None)[:, 0]) == 1
    for column in ends:
        for row, (line, cells) in enumerate(table.rows[:-1]):
            flag = _FLAGS.get(re.sub(r"[.,]0+$", "", cells[column].casefold()))
            if flag is None:
                raise InputError(
                    f"{table.path}, line {line}: {cells[column][:40]!r} in the column {table.names[column]!r} is "
                    "neither true nor false. Write 1 or 0"
                )
            same[row] &= not flag
    return same
