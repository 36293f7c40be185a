"""The region of states and actions in which a model that was fitted to a log is trusted.

It is a polytope whose faces keep their directions. Where each face lies is in the context, so it moves without
anything being rebuilt. A plan stays valid when the region widens, and ends when a face is pulled back.
"""

from dataclasses import dataclass

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.plant.context import Context

DATA_REACH = "reach of the data"  # its name in the context, where it has shape (3, faces)
REACH, STOPPED, PULLED_BACK = range(
    3
)  # how far the data go; and 1 for a face that widens no more, or has no overhang
OVERHANG = 0.03  # of the log's width: how far beyond the data a plan may go, which is how new data come
_OUT_OF_THE_WAY = 1000.0  # widths
_WIDENS = 2 / 3  # of the bound on a miss. The rest is for the error to grow in, within the next overhang


@dataclass(frozen=True, eq=False)
class Coverage:
    directions: Array  # (faces, n + m) over z = [state, action], scaled so that the log is 1 wide along each
    centre: Array  # (n + m,)
    model: ca.Function  # z -> the fitted next state
    angles: NDArray[np.bool_]
    miss_bound: Array  # (n,) on how far a reading is from where the model takes the last state
    noise_share: Array  # (n,) of a miss; see `identification.noise`
    evidence: tuple[str, ...]  # the report's lines on the fit

    def fences(self, z: Symbolic, reach: Symbolic, pulled_back: Symbolic) -> Symbolic:
        return ca.sparsify(ca.DM(self.directions)) @ (z - self.centre) - reach - OVERHANG * (1 - pulled_back)

    def holds(self, context: Context, z: Array) -> bool:
        return bool((self.directions @ (z - self.centre) <= self._faces(context)).all())

    def spans(self, context: Context, state: Array) -> bool:
        """Whether a state is within the faces that read no action."""
        on_state, on_action = np.hsplit(self.directions, [len(state)])
        within = on_state @ (state - self.centre[: len(state)]) <= self._faces(context)
        return bool((within | on_action.any(axis=1)).all())

    def after(
        self, context: Context, z: Array, following: Array, noise: Array | float, may_widen: bool
    ) -> tuple[Context, Array | float]:
        """The context once this step is known, and the noise on its last reading. `noise` is that on its first."""
        faces = context.by_name[DATA_REACH]
        beyond = self.directions @ (z - self.centre) - faces[REACH]
        if not (beyond.max() > 0 or self.noise_share.any()):
            return context, 0.0
        n = len(following)
        miss = following - self.model(np.concatenate((z[:n] - noise, z[n:]))).full().ravel()
        miss -= self.angles * 2 * np.pi * np.round(miss / (2 * np.pi))
        share, faces = (np.abs(miss) / self.miss_bound).max(), faces.copy()
        if share <= _WIDENS:  # by one overhang at most, as a step far outside says little about the way there
            faces[REACH] += may_widen * (1 - faces[STOPPED]) * beyond.clip(0, OVERHANG)
        elif self.holds(
            context, z
        ):  # the model gives out here, whatever later steps fit elsewhere on the face
            faces[STOPPED, beyond > 0] = 1
            faces[PULLED_BACK, (beyond > 0) & (not share <= 1)] = 1
        moved = context.changed({DATA_REACH: faces}) if beyond.max() > 0 else context
        return moved, self.noise_share * miss if share <= 1 else 0.0

    def opened(self, context: Context) -> Context:
        """With the faces out of the way. No status may rest on it."""
        faces = context.by_name[DATA_REACH].copy()
        faces[REACH] += _OUT_OF_THE_WAY
        return context.changed({DATA_REACH: faces})

    def extent(self, context: Context) -> Array:
        """(2, n + m) a box around the region. It is infinite for an entry that has no faces of its own."""
        box = np.outer([-np.inf, np.inf], np.ones(len(self.centre)))
        for direction, face in zip(self.directions, self._faces(context), strict=True):
            if np.count_nonzero(direction) == 1:
                j = np.flatnonzero(direction)[0]
                box[int(direction[j] > 0), j] = self.centre[j] + face / direction[j]
        return box

    def _faces(self, context: Context) -> Array:
        faces = context.by_name[DATA_REACH]
        return faces[REACH] + OVERHANG * (1 - faces[PULLED_BACK])
