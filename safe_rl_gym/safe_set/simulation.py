"""Running a backup controller on the nonlinear plausible plants."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_discrete_lyapunov

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.safe_set.linear import LinearFamily
from safe_rl_gym.safe_set.polytope import Polytope

_TAME = 0.07
_CORNER_RUNS = 0.6  # the share of the runs that pair a vertex with a corner plant and with hostile noise
_PLANTS_PER_VERTEX = 8


@dataclass(frozen=True, eq=False)
class Runs:
    e: Array  # (runs, n) the scaled starts
    s: Array  # (runs, m)
    excess: Array  # (runs, limits) the most by which each run broke each of the family's limits, scaled
    resting: NDArray[np.bool_]  # (runs,) a run that ends saturated has not come to rest
    saturated: Array  # (runs,) the share of the steps on which the action was clipped
    visited: Array  # (2, n) the box of all their states

    @property
    def tame(self) -> NDArray[np.bool_]:
        """The runs that stayed near their linearisation, as opposed to those that nearly or wholly ran away."""
        return self.resting & (self.saturated <= _TAME)

    @property
    def failed(self) -> NDArray[np.bool_]:
        return ~(self.resting & (self.excess.max(axis=1) <= 0))


def try_out(
    family: LinearFamily,
    gain: Array,
    safe_set: Polytope,
    centre: Array,
    count: int,
    steps: int,
    rng: np.random.Generator,
) -> Runs:
    """`count` runs from the set, with all noise and model error at their bounds.

    A set fails first where a vertex, an extreme plant and the worst noise meet, which random draws almost never
    combine. So most runs are such meetings. The rest start at random, under noise that is held or flips.
    """
    dynamics, hostile = family.plant.dynamics, int(_CORNER_RUNS * count)
    corners = rng.permutation(dynamics.parameters[1:])
    each = min(len(corners), _PLANTS_PER_VERTEX)
    vertices = safe_set.random_vertices(min(hostile // each, 1000), rng)
    e, s = safe_set.boundary_points(vertices, count - hostile, centre, rng)
    e[::8] *= rng.random((len(e[::8]), 1))  # a failure from well inside shows how deep to cut
    e, s = np.hsplit(
        np.vstack([vertices[np.arange(hostile) // each % len(vertices)], np.hstack([e, s])]), [e.shape[1]]
    )
    parameters = np.vstack(
        [corners[np.arange(hostile) % len(corners)], dynamics.draw_parameters(count - hostile, rng)]
    )
    return _simulate(family, gain, e, s, parameters, hostile, steps, rng)


def _simulate(
    family: LinearFamily,
    gain: Array,
    e: Array,
    s: Array,
    parameters: Array,
    hostile: int,
    steps: int,
    rng: np.random.Generator,
) -> Runs:
    plant, n, count = family.plant, family.plant.n, len(e)
    declared = plant.declared
    scale = plant.scale[:, None]
    parameters = np.ascontiguousarray(parameters.T)
    # Hostile noise takes, at each step, the signs that most raise the action that the backup will yet need.
    need = solve_discrete_lyapunov((family.a[0] + family.b[0] @ gain).T, gain.T @ gain)
    harm = np.vstack([need, family.b[0].T @ need]) / scale[:n].T
    signs = rng.choice([-1.0, 1.0], (len(scale), count))
    period = np.where(rng.random(count) < 0.5, steps, rng.integers(1, steps // 2 + 2, count))

    z = np.ascontiguousarray(family.anchor[:, None] + scale * (family.directions @ s.T))
    x, gain = z[:n], scale[n:] * gain / scale[:n].T
    offset, harm_at_rest = z[n:] - gain @ x, harm @ x[:, :hostile]
    x += scale[:n] * e.T
    misread = np.abs(gain) @ declared.sensor_noise[:, None]
    low = declared.action_low[:, None]
    high = declared.action_high[:, None]
    least = x.copy()
    most = x.copy()
    worst = declared.constraint_rows @ x
    saturated = np.zeros(count)
    with np.errstate(all="ignore"):
        for step in range(1, steps + 1):
            np.copysign(1, harm @ x[:, :hostile] - harm_at_rest, out=signs[:, :hostile])
            wanted = gain @ x + offset + misread * signs[n:]
            action = np.clip(wanted, low, high)
            clipped = (action != wanted).any(axis=0)
            saturated += clipped
            z[n:] = action + declared.disturbance[:, None] * signs[n:]
            np.add(plant.dynamics.step_many(z, parameters), plant.model_error[:, None] * signs[:n], out=x)
            np.minimum(least, x, out=least)
            np.maximum(most, x, out=most)
            np.maximum(worst, declared.constraint_rows @ x, out=worst)
            signs[:, hostile + np.flatnonzero(step % period[hostile:] == 0)] *= -1
        excess = (np.vstack([most, 0 * z[n:], -least, 0 * z[n:], worst]).T - family.bounds) / family.lengths
    excess[:, family.limits[:, n:].any(axis=1)] = -1  # the action is clipped, so it breaks no limit
    return Runs(e, s, excess, ~clipped, saturated / steps, np.array([least.min(axis=1), most.max(axis=1)]))
