"""What each saved array must look like, so that a file is refused when it is opened and not while it is used."""

import re

import numpy as np

from safe_rl_gym.control.settings import Settings
from safe_rl_gym.learning.features import MAX_POWER
from safe_rl_gym.problem import Problem

_WATCH, _PLAN, _WARM_START = "learner.tracks.watch.", "guard.commitment.plan.", "guard.warm_start."
_POSTERIOR = {"mean": "n F", "root": "n R F", "directions": "count", "inflation": "+"}

# By name without its indices. A size's first use fixes it: for the file if it is a capital, and for the array's
# record if it is t. "*" is any size, "+" forbids negative values, and "count" and "flag" are single values.
_SHAPES = {
    "learner.model.features.centre": "D",
    "learner.model.features.width": "D +",
    "learner.model.features.powers": "P D +",
    "learner.model.features.lengthscales": "D +",
    "learner.model.features.inducing_points": "I D",
    "learner.model.operating_range": "2 n",
    "learner.model.low": "D",
    "learner.model.high": "D",
    "learner.model.mean": "n F",
    "learner.model.root": "n R F",
    "learner.model.radius_weights": "D +",
    "learner.model.floor": "2 n +",
    "learner.model.curvature": "2 n D D +",
    "learner.model.noise_bound": "n +",
    "learner.coverage": "+",
    "learner.samples": "count",
    **{
        f"learner.{owner}.{field}": shape
        for owner in ("common", "tracks.own")
        for field, shape in _POSTERIOR.items()
    },
    "learner.tracks.arrival": "n",
    "learner.tracks.promised": "D",
    "learner.tracks.pending": "W",
    _WATCH + "widening": "n +",
    _WATCH + "explanation": "k",
    _WATCH + "former_explanation": "k",
    _WATCH + "support": "* W",
    _WATCH + "evidence": "* W",
    _WATCH + "calm_box": "2 D",
    **dict.fromkeys((_WATCH + name for name in ("miss_score", "implausible_score", "trouble")), "+"),
    **dict.fromkeys((_WATCH + name for name in ("steps_since_alarm", "steps_since_implausible")), "count"),
    **dict.fromkeys((_WATCH + name for name in ("outside", "crashed", "recurring")), "flag"),
    _PLAN + "points": "t D",
    _PLAN + "centres": "t n",
    _PLAN + "extents": "t n +",
    _PLAN + "shapes": "t * n",
    _PLAN + "jacobians": "t n D",
    _PLAN + "errors": "t n +",
    _PLAN + "gain": "m n",
    _PLAN + "offset": "m",
    "guard.commitment.step": "count",
    "guard.commitment.state": "n",
    "guard.commitment.action": "m",
    _WARM_START + "repeated": "t m",
    _WARM_START + "shifted": "t m",
    _WARM_START + "setpoint": "S",
    _WARM_START + "backup": "count",
    _WARM_START + "passed": "flag",
    "performance.states": "H n",
    "performance.actions": "H m",
    "performance.covariances": "H n n",
}
_MAY_BE_INFINITE = {"learner.model.features.lengthscales"}


def check_arrays(arrays: dict[str, np.ndarray], problem: Problem, settings: Settings) -> None:
    """Raises ValueError at the first array that this release could not have written. Other names are ignored."""
    n, m, k = problem.n_states, problem.n_actions, len(problem.declared.parameter_names)
    sizes = {
        "2": 2,
        "n": n,
        "m": m,
        "k": k,
        "D": n + m,
        "W": 2 * n + m,
        "S": m + 1,
        "H": settings.performance_horizon,
    }
    for name, array in arrays.items():
        key = re.sub(r"^\d+\.|\.\d+", "", name)
        if key not in _SHAPES:
            continue
        words = _SHAPES[key].split()
        axes = [word for word in words if word not in ("+", "count", "flag")]
        if array.ndim != len(axes) or array.dtype.kind not in {"count": "iu", "flag": "b"}.get(
            words[0], "fiu"
        ):
            raise ValueError(f"{name} holds {array.dtype} of shape {array.shape}")
        for axis, size in zip(axes, array.shape, strict=True):
            owner = f"t of {name.rpartition('.')[0]}" if axis == "t" else axis
            if axis != "*" and sizes.setdefault(owner, size) != size:
                raise ValueError(f"{name} has the wrong shape, {array.shape}")
            if axis == "t" and size not in ([0, *settings.horizons] if _PLAN in key else settings.horizons):
                raise ValueError(f"{name} is a plan of {size} steps, which these settings never make")
        if np.isnan(array).any() or (np.isinf(array).any() and key not in _MAY_BE_INFINITE):
            raise ValueError(f"{name} holds NaN or infinity")
        if words[-1] in ("+", "count") and (array < 0).any():
            raise ValueError(f"{name} is negative")
    if (
        sizes["F"] != 1 + sizes["D"] + sizes["P"] + sizes["I"]
        or not sizes["F"] <= sizes["R"] <= 2 * sizes["F"] + 64
    ):
        raise ValueError("the weights do not fit the features")
    if arrays["learner.model.features.powers"].max(initial=0) > MAX_POWER:
        raise ValueError("a feature's power is out of range")
