"""A picture of a fit. Each state has a row: a held-out stretch, every step's miss, and where the data reach."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from safe_rl_gym.identification.fitting import Fit
from safe_rl_gym.identification.log import wrapped
from safe_rl_gym.identification.regression import predict_change
from safe_rl_gym.numerics.arrays import Array, Indices
from safe_rl_gym.plant.declaration import Declaration

_FITTED, _HELD_OUT, _LIMIT, _REGION = "#4c78a8", "#f58518", "#d62728", "#1b9e77"
_LONGEST_RUN, _MOST_POINTS, _LONGEST_NAME = 100, 5000, 30
_VIEW = 1.25  # times the bound on a miss


def draw_fit(fit: Fit, declared: Declaration, action_names: Sequence[str], title: str) -> bytes:
    """As a PNG."""
    n, names = declared.n_states, [_label(name) for name in (*declared.state_names, *action_names)]
    figure = Figure(figsize=(13, 1 + 2.7 * n), layout="constrained")
    panels, run = figure.subplots(n, 3, squeeze=False), _longest_run(fit)
    simulated = _simulate(fit, run)
    for i, (course, misses, reach) in enumerate(panels):
        _draw_course(course, fit, run, simulated, i)
        _draw_misses(misses, fit, declared, i)
        _draw_reach(reach, fit, declared, i)
        for axes, across in [(course, "row"), (misses, "row"), (reach, names[i + 1])]:
            axes.set_xlabel(across, parse_math=False)
            axes.set_ylabel(f"miss of {names[i]}" if axes is misses else names[i], parse_math=False)
    titles = ["A held-out stretch, from its first state alone", "Each step's miss", "Where the data reach"]
    for axes, text in zip(panels[0], titles, strict=True):
        axes.set_title(text)
    figure.suptitle(f"The model that was fitted to {_label(title, 3 * _LONGEST_NAME)}", parse_math=False)
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        entries.values(), entries.keys(), loc="outside lower center", ncols=len(entries), frameon=False
    )
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()


def _label(name: str, longest: int = _LONGEST_NAME) -> str:
    text = "".join(each if each.isprintable() else " " for each in name)
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def _longest_run(fit: Fit) -> Indices:
    """Of held-out steps that each go on from the one before."""
    steps = np.flatnonzero(fit.screened.kept & fit.log.held_out)
    breaks = (np.diff(steps) > 1) | ~fit.log.goes_on[steps[1:]]
    return max(np.split(steps, 1 + np.flatnonzero(breaks)), key=len)[:_LONGEST_RUN]


@np.errstate(all="ignore")  # without feedback, an unstable model runs off
def _simulate(fit: Fit, run: Indices) -> Array:
    """(steps + 1, n) under the logged actions."""
    n = fit.log.n_states
    states = [fit.log.z[run[0], :n]]
    for action in fit.log.z[run, n:]:
        states.append(states[-1] + predict_change(fit.screened.equations, np.r_[states[-1], action][None])[0])
    return np.array(states)


def _draw_course(axes: Axes, fit: Fit, run: Indices, simulated: Array, i: int) -> None:
    log = fit.log
    rows, logged = (
        np.r_[log.rows[run], log.rows[run[-1]] + 1],
        np.r_[log.z[run, i], log.following[run[-1], i]],
    )
    axes.plot(rows, logged, ".", color=_HELD_OUT, markersize=5)
    axes.set_ylim(axes.get_ylim())
    model = logged + wrapped(simulated[:, i] - logged) if log.angles[i] else simulated[:, i]
    axes.plot(rows, model, color="k", linewidth=1, label="model")


def _draw_misses(axes: Axes, fit: Fit, declared: Declaration, i: int) -> None:
    assert declared.coverage is not None
    log, screened, bound = fit.log, fit.screened, declared.coverage.miss_bound[i]
    _scatter(axes, fit, log.rows[screened.kept], fit.calibration.misses[:, i])
    if screened.wild.any():
        beyond = screened.errors[screened.wild, i].clip(-1.15 * bound, 1.15 * bound)
        axes.plot(log.rows[screened.wild], beyond, "x", color="k", label="wild, left out")
    for side in (-1, 1):
        axes.axhline(side * bound, color="k", linestyle="--", linewidth=1, label="bound")
    axes.set_ylim(-_VIEW * bound, _VIEW * bound)


def _draw_reach(axes: Axes, fit: Fit, declared: Declaration, i: int) -> None:
    """Each state against the next, and the last against the first action."""
    assert declared.coverage is not None
    z, box = fit.log.z[fit.screened.kept], declared.coverage.extent(declared.world.context)
    _scatter(axes, fit, z[:, i + 1], z[:, i])
    limits = np.array(
        [np.r_[declared.state_low, declared.action_low], np.r_[declared.state_high, declared.action_high]]
    )
    for line, j in [(axes.axvline, i + 1), (axes.axhline, i)]:
        for end in box[(limits[0, j] < box[:, j]) & (box[:, j] < limits[1, j]), j]:
            line(end, color=_REGION, linewidth=1, label="trusted at first")
        for limit in limits[np.isfinite(limits[:, j]), j]:
            line(limit, color=_LIMIT, linewidth=1, label="limit")


def _scatter(axes: Axes, fit: Fit, across: Array | Indices, up: Array) -> None:
    """For values at the kept steps."""
    held_out = fit.log.held_out[fit.screened.kept]
    shown = np.arange(len(up)) % -(-len(up) // _MOST_POINTS) == 0
    shown[[up.argmin(), up.argmax()]] = True
    for part, colour, label in [(~held_out, _FITTED, "fitted"), (held_out, _HELD_OUT, "held out")]:
        axes.plot(across[shown & part], up[shown & part], ".", color=colour, markersize=1.5)
        axes.plot([], [], "o", color=colour, label=label)
