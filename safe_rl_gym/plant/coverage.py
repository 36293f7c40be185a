"""The region of states and actions in which a model that was fitted to a log is trusted.

It is a polytope whose faces keep their directions. How far the data reach along each is a value of the context, so
it widens without anything being rebuilt. It never shrinks, so a plan that was certified in it stays valid.
"""

from dataclasses import dataclass

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.plant.context import Context

DATA_REACH = "reach of the data"  # (2, faces) in the context: each one's, and 1 where it has stopped widening
OVERHANG = 0.03  # of the log's width: how far beyond the data a plan may go, which is how new data come


@dataclass(frozen=True, eq=False)
class Coverage:
    directions: Array  # (faces, n + m) over z = [state, action], scaled so that the log is 1 wide along each
    centre: Array  # (n + m,)
    model: ca.Function  # z -> the fitted next state
    angles: NDArray[np.bool_]
    tolerance: Array  # (n,) the most by which a step may miss the model and still widen the region
    evidence: tuple[str, ...]  # the report's lines on the fit

    def fences(self, z: Symbolic, reach: Symbolic) -> Symbolic:
        return ca.sparsify(ca.DM(self.directions)) @ (z - self.centre) - reach - OVERHANG

    def holds(self, context: Context, z: Array) -> bool:
        return bool(self._beyond_data(context, z).max() <= OVERHANG)

    def spans(self, context: Context, state: Array) -> bool:
        """Whether a state is within the faces that read no action."""
        acts = self.directions[:, len(state) :].any(axis=1)
        beyond = self._beyond_data(context, np.r_[state, self.centre[len(state) :]])
        return bool((beyond[~acts] <= OVERHANG).all())

    def after(self, context: Context, z: Array, following: Array) -> Context:
        """The context once this step is known. If it went beyond the data and fitted, the faces move towards it."""
        beyond = self._beyond_data(context, z)
        if not beyond.max() > 0:
            return context
        reach, stopped = context.by_name[DATA_REACH]
        miss = following - self.model(z).full().ravel()
        miss -= self.angles * 2 * np.pi * np.round(miss / (2 * np.pi))
        if (np.abs(miss) <= self.tolerance).all():
            # One step far outside says little about the way there.
            reach = reach + np.where(stopped, 0, beyond.clip(0, OVERHANG))
        elif (
            beyond.max() <= OVERHANG
        ):  # the model gives out here, whatever later steps fit elsewhere on the face
            stopped = np.maximum(stopped, beyond > 0)
        return context.changed({DATA_REACH: [reach, stopped]})

    def extent(self, context: Context) -> Array:
        """(2, n + m) a box around the region. It is infinite for an entry that has no faces of its own."""
        box = np.outer([-np.inf, np.inf], np.ones(len(self.centre)))
        for direction, reach in zip(self.directions, context.by_name[DATA_REACH][0], strict=True):
            if np.count_nonzero(direction) == 1:
                j = np.flatnonzero(direction)[0]
                box[int(direction[j] > 0), j] = self.centre[j] + (reach + OVERHANG) / direction[j]
        return box

    def _beyond_data(self, context: Context, z: Array) -> Array:
        return self.directions @ (z - self.centre) - context.by_name[DATA_REACH][0]
