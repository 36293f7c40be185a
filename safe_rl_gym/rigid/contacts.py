"""Searching the joints' ranges for a contact."""

import itertools
from typing import Any

import mujoco
import numpy as np
from scipy.optimize import minimize

from safe_rl_gym.errors import ProblemError
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.rigid.links import carried_bodies
from safe_rl_gym.rigid.region import scatter
from safe_rl_gym.rigid.source import Source

Pair = tuple[int, int]
_POSES, _DESCENTS, _ITERATIONS = 400, 3, 30
_FAR = 100  # times the model's extent: as good as any distance


def find_pairs(source: Source) -> dict[Pair, float]:
    """The geoms that MuJoCo tests against each other and that the state moves, with the gap at which they touch."""
    model, moving = source.model, carried_bodies(source)
    if not source.has("CONTACT", "CONSTRAINT"):
        return {}
    solid = np.flatnonzero(model.geom_contype | model.geom_conaffinity).tolist()
    margins = model.geom_margin + model.geom_gap
    pairs = {
        (a, b): float(margins[a] + margins[b])
        for a, b in itertools.combinations(solid, 2)
        if _are_tested(source, a, b)
    }
    for a, b, margin in zip(
        model.pair_geom1, model.pair_geom2, model.pair_margin + model.pair_gap, strict=True
    ):
        pairs[int(a), int(b)] = float(margin)
    overridden = model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_OVERRIDE)
    return {
        pair: max(margin, model.opt.o_margin if overridden else 0)
        for pair, margin in pairs.items()
        if any(model.geom_bodyid[geom] in moving for geom in pair)
    }


def _are_tested(source: Source, a: int, b: int) -> bool:
    model = source.model
    bodies = np.sort(model.geom_bodyid[[a, b]])
    welds = model.body_weldid[bodies]
    parents = model.body_weldid[model.body_parentid[welds]]
    related = source.has("FILTERPARENT") and welds.all() and (parents == welds[::-1]).any()
    excluded = (int(bodies[0]) << 16) + int(bodies[1]) in model.exclude_signature
    match = model.geom_contype[[a, b]] & model.geom_conaffinity[[b, a]]
    return bool(match.any() and welds[0] != welds[1] and not (related or excluded))


def check_clear(source: Source, positions: Array, rng: np.random.Generator) -> int:
    """Raises `ProblemError` if a contact is found within these positions, (2, joints). Returns the pairs searched."""
    model, data, pairs = source.model, mujoco.MjData(source.model), find_pairs(source)
    if not pairs:
        return 0
    far, hinges = _FAR * model.stat.extent, model.jnt_type == int(mujoco.mjtJoint.mjJNT_HINGE)
    box = np.where(model.jnt_limited, model.jnt_range.T, [[-np.inf], [np.inf]])
    box[:, source.joints] = positions
    open_ends = np.clip(model.qpos0, *box) + np.outer([-1, 1], np.where(hinges, 2 * np.pi, far))
    box = np.where(np.isfinite(box), box, open_ends)

    def gaps(pose: Array, *chosen: Pair) -> list[float]:
        data.qpos[:] = pose
        mujoco.mj_kinematics(model, data)
        return [mujoco.mj_geomDistance(model, data, *pair, 4 * far, None) - pairs[pair] for pair in chosen]

    poses = np.vstack(
        [
            np.clip(model.qpos0, *box),
            scatter(box, _POSES, rng),
            rng.uniform(box[0], box[1], (_POSES, model.nq)),
        ]
    )
    for pair, found in zip(pairs, np.transpose([gaps(pose, *pairs) for pose in poses]), strict=True):
        _check_not_mocap(source, pair)
        for start in poses[np.argsort(found)[:_DESCENTS]]:
            nearest: Any = minimize(
                lambda pose, pair: max(gaps(pose, pair)[0], 0), start, (pair,),
                bounds=box.T, options={"maxiter": _ITERATIONS},
            )  # fmt: skip
            if nearest.fun <= 1e-6 * model.stat.extent:
                pose = ", ".join(f"{value:.3g}" for value in nearest.x)
                raise ProblemError(
                    f"a contact can occur within the limits: {_named(source, pair)} touch at qpos [{pose}]. Narrow "
                    "state_limits, or if the contact is not meant, exclude it in the model"
                )
    return len(pairs)


def _check_not_mocap(source: Source, pair: Pair) -> None:
    model = source.model
    if (model.body_mocapid[model.body_rootid[model.geom_bodyid[list(pair)]]] >= 0).any():
        raise ProblemError(
            f"a contact can occur between {_named(source, pair)}, as a mocap body can be put anywhere: exclude it "
            "in the model"
        )


def _named(source: Source, pair: Pair) -> str:
    bodies = source.model.geom_bodyid
    return " and ".join(
        f"the geom {source.name('geom', geom)!r} of {source.name('body', bodies[geom])!r}" for geom in pair
    )
