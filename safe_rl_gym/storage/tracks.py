"""What was learned of one environment as named arrays, and back."""

from dataclasses import fields
from typing import Any

import numpy as np

from safe_rl_gym.certificate.plants import (
    ESTIMATE,
    HIGH,
    LOW,
    MAX_SPLITS,
    NO_SLAB,
    OUTER_HIGH,
    OUTER_LOW,
    SHEAR,
    SLAB_CENTRE,
    SLAB_RADIUS,
)
from safe_rl_gym.learning.fitting import FIRST_CELL, REFITS, SPLITS
from safe_rl_gym.learning.gaussian_process import SHORTEST, GaussianProcess
from safe_rl_gym.learning.narrowing import FITTED, LOGGED, SEEN
from safe_rl_gym.learning.parameter_set import ParameterSet
from safe_rl_gym.learning.track import Track
from safe_rl_gym.learning.watch import Watch
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.plant.context import Context, Moment
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.plant.posterior import MAX_POINTS
from safe_rl_gym.situation import Situation
from safe_rl_gym.storage.checked import Checked, prefixed

_NAME_SETS = ("given", "told", "stale")
_ROUNDING = 1e-5  # of a declared range, by which another machine's may differ


def write_track(track: Track) -> dict[str, np.ndarray]:
    arrays = _scalars(track) | {"learned": track.learned, "widening": track.widening}
    for name, vector in [("arrival", track.arrival), ("promised", track.promised)]:
        arrays[name] = np.zeros(0) if vector is None else vector
    watch = _scalars(track.watch) | {"evidence": track.watch.evidence, "calm_box": track.watch.calm_box}
    watch["worst"] = track.watch.worst
    process = _scalars(track.process) | {
        name: getattr(track.process, name) for name in ("rows", "box", "lengths")
    }
    arrays |= prefixed("process", process)
    arrays |= prefixed("watch", watch) | prefixed("watched", _write_set(track.watched))
    arrays["former"] = np.zeros(0) if track.former is None else track.former
    arrays |= prefixed("situation", _write_situation(track.situation))
    arrays["has_measured"] = np.array(track.measured is not None)
    return arrays if track.measured is None else arrays | prefixed("measured", _write_set(track.measured))


def read_track(saved: Checked, plant: Plant, order: Indices) -> Track:
    """`order` gives the place in the file of each of the plant's coefficients."""
    n, m, of_watch = plant.n, plant.m, saved.under("watch")
    watch = Watch(
        evidence=of_watch.numbers("evidence", None, 2 * n + m + 2 * plant.drives),
        worst=of_watch.numbers("worst", n, 2 * n + m + 2 * plant.drives + 1),
        calm_box=of_watch.numbers("calm_box", 2, n + m),
        **_read_scalars(of_watch, Watch),
    )
    declared = plant.coefficients.ranges
    allowed = None if watch.withdrawn else declared  # a wrong plant is followed beyond its ranges
    measured = None
    if saved.flag("has_measured"):
        measured = _read_set(saved.under("measured"), plant, order, plant.declared.measurement_noise, allowed)
    saved.require(measured is not None or plant.declared.measurement_key is None, "measured", "is missing")
    has_former = saved.arrays[f"{saved.prefix}former"].shape != (0,)
    return Track(
        former=_read_box(saved, "former", order, declared) if has_former else None,
        situation=_read_situation(saved.under("situation"), plant.declared.world.context),
        watch=watch,
        watched=_read_set(saved.under("watched"), plant, order, np.zeros(n), declared),
        measured=measured,
        process=_read_process(saved.under("process"), plant, order),
        learned=_read_box(saved, "learned", order, allowed),
        widening=saved.numbers("widening", n, least=0),
        arrival=saved.optional("arrival", n),
        promised=saved.optional("promised", n + m),
        **_read_scalars(saved, Track),
    )


def _write_situation(situation: Situation) -> dict[str, np.ndarray]:
    """Each value is under its name's place in the alphabet, as the same problem may list them in another order."""
    arrays = {"step": np.array(situation.step), "read": np.array(situation.read)}
    began = situation.decided or situation.moment
    arrays |= {"deciding": np.array(situation.decided is not None)}
    for index, name in enumerate(sorted(situation.context.places)):
        values = [context.by_name[name] for context in (situation.context, began.context)]
        flags = {key: np.array(name in getattr(situation, key)) for key in _NAME_SETS}
        arrays |= prefixed(index, flags | {"values": np.array(values)})
    return arrays


def _read_situation(saved: Checked, declared: Context) -> Situation:
    parts = {name: saved.under(index) for index, name in enumerate(sorted(declared.places))}
    values = {name: part.numbers("values", 2, *declared.places[name][1]) for name, part in parts.items()}
    now, before = (declared.changed({name: each[i] for name, each in values.items()}) for i in range(2))
    given, told, stale = ({name for name, part in parts.items() if part.flag(key)} for key in _NAME_SETS)
    step = saved.count("step")
    decided = Moment(before, step) if saved.flag("deciding") else None
    return Situation(now, step, decided, saved.flag("read"), frozenset(given), told, frozenset(stale))


def _read_process(saved: Checked, plant: Plant, order: Indices) -> GaussianProcess:
    rows = saved.numbers("rows", None, GaussianProcess.start(plant).rows.shape[1])
    box = np.ascontiguousarray(saved.numbers("box", 2, plant.k)[:, order])
    saved.require(len(rows) <= MAX_POINTS, "rows", "are too many")
    saved.require((box[LOW] <= box[HIGH]).all(), "box", "has an empty range")
    lengths = saved.numbers("lengths", plant.n + plant.m, least=SHORTEST / 2)
    return GaussianProcess(rows, box, lengths, **_read_scalars(saved, GaussianProcess))


def _write_set(plants: ParameterSet) -> dict[str, np.ndarray]:
    return {
        "box": plants.box,
        "covariance": plants.covariance,
        "log": plants.log[: plants.counts[LOGGED]],
        "seen": plants.counts[SEEN],
        "fitted": plants.counts[FITTED],
        "fit": np.nan_to_num(plants.fit),
        "progress": plants.progress,
    }


def _read_set(
    saved: Checked, plant: Plant, order: Indices, noise: Array, allowed: Array | None
) -> ParameterSet:
    box = _read_box(saved, "box", order, allowed)
    saved.require(len(box) >= SHEAR, "box", "lacks rows")
    saved.require((box[OUTER_LOW] <= box[OUTER_HIGH]).all(), "box", "starts from an empty range")
    plants = ParameterSet.start(box, plant.m, noise, plant.drives)
    plants.box[:] = box
    plants.covariance[:] = saved.numbers("covariance", plant.k, plant.k)[np.ix_(order, order)]
    saved.require((plants.covariance.diagonal() >= 0).all(), "covariance", "has a negative variance")
    log, seen = saved.numbers("log", None, plants.log.shape[1]), saved.count("seen")
    saved.require(len(log) <= seen and (log[:, -plant.n :] >= 0).all(), "log", "has impossible rows")
    fitted, room = saved.count("fitted", seen), len(plants.log) - 1
    if len(log) < room:  # it is filled in order, whatever room the writer had
        seen, fitted = len(log), min(fitted, len(log))
    log = log[:room]
    plants.log[: len(log)] = log
    plants.counts[[LOGGED, SEEN, FITTED]] = len(log), seen, fitted
    fit, progress = saved.numbers("fit", *plants.fit.shape), saved.numbers("progress", len(plants.progress))
    most = np.r_[FIRST_CELL + 2**MAX_SPLITS, REFITS, np.full(plant.k, MAX_SPLITS)]
    possible = ((progress >= 0) & (progress <= most)).all() and progress[SPLITS:].sum() <= MAX_SPLITS
    saved.require(possible, "progress", "is out of range")
    if len(log) and noise.any() and (order == np.arange(plant.k)).all():  # otherwise the next fit serves
        plants.fit[:], plants.progress[:] = fit, progress
    return plants


def _read_box(saved: Checked, name: str, order: Indices, allowed: Array | None) -> Array:
    box = saved.numbers(name, None, len(order))[:, order]
    saved.require(len(box) in (ESTIMATE + 1, SHEAR + len(order)), name, "has the wrong number of rows")
    if len(box) > SLAB_RADIUS:
        saved.require((box[SLAB_RADIUS] >= 0).all(), name, "has an empty slab")
        if (np.diff(order) < 0).any():  # each slab reads the coefficients before its own
            box[SLAB_RADIUS] = NO_SLAB
    ordered = (box[LOW] <= box[ESTIMATE]) & (box[ESTIMATE] <= box[HIGH])
    saved.require(ordered.all(), name, "has an empty range, or an estimate outside it")
    if allowed is not None:
        ranges = box[:SLAB_CENTRE]
        inside = np.clip(ranges, allowed[0], allowed[1])
        slack = _ROUNDING * (allowed[1] - allowed[0])
        saved.require((np.abs(inside - ranges) <= slack).all(), name, "lies outside the declared ranges")
        ranges[:] = inside
    return np.ascontiguousarray(box)


def _scalars(record: Track | Watch | GaussianProcess) -> dict[str, np.ndarray]:
    kinds = {field.name: field.type for field in fields(record) if field.type in (bool, int, float)}
    return {name: np.array(getattr(record, name), kind) for name, kind in kinds.items()}


def _read_scalars(saved: Checked, kind: type[Track | Watch | GaussianProcess]) -> dict[str, Any]:
    readers: dict[Any, Any] = {
        bool: saved.flag,
        int: saved.count,
        float: lambda name: float(saved.numbers(name, least=0)),
    }
    return {field.name: readers[field.type](field.name) for field in fields(kind) if field.type in readers}
