"""The plausible plants linearised about one equilibrium, and the set on which a gain keeps them safe."""

import numpy as np
from numpy.typing import NDArray

from safe_rl_gym.numerics.arrays import Array, geometric_steps
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.safe_set.backup import Backup
from safe_rl_gym.safe_set.polytope import Polytope

_BACK_OFF = 0.02  # of the distance from the anchor to a limit
_SETTLED = 0.03
_STEPS_PER_STRIDE = 256


class LinearFamily:
    """Everything here is scaled: z stands for (z - anchor) / scale.

    Plant i steps to a[i] x + b[i] u + drift[i]. The limits are `limits @ z <= room`.
    The nominal plant rests at `directions @ s`, for any s.
    """

    def __init__(self, plant: Plant, anchor: Array) -> None:
        self.plant, self.anchor = plant, anchor
        declared, n, scale = plant.declared, plant.n, plant.scale
        following, jacobians = plant.dynamics.linearise(anchor, plant.parameters)
        jacobians = jacobians * scale / scale[:n, None]
        self.a, self.b = jacobians[:, :, :n], jacobians[:, :, n:]
        self.drift = (following - anchor[:n]) / scale[:n]
        self.directions = np.linalg.svd(jacobians[0] - np.eye(n, len(scale)))[2][n:].T

        rows = np.pad(declared.constraint_rows, [(0, 0), (0, plant.m)])
        rows = np.vstack([np.eye(len(scale)), -np.eye(len(scale)), rows])
        self.bounds = np.r_[plant.high, -plant.low, declared.constraint_bounds]
        self.lengths = np.linalg.norm(rows * scale, axis=1)
        self.limits = rows * scale / self.lengths[:, None]
        self.room = (self.bounds - rows @ anchor) / self.lengths
        self.margin = _BACK_OFF * np.clip(self.room, 0.05, 1)

    def settling_steps(self, gain: Array) -> int | None:
        """How long the slowest plausible plant takes to settle, or None if one does not."""
        radius = np.abs(np.linalg.eigvals(self.a + self.b @ gain)).max()
        if radius >= 1:
            return None
        steps = np.log(_SETTLED) / np.log(max(radius, 0.1)) + 2 * self.plant.n
        return int(steps)

    def safe_set(
        self, gain: Array, steps: int, saturation: float = 0.0, plants: slice = slice(None)
    ) -> Polytope:
        """One row for each plant, limit and step: the limit's value then, as a function of (e, s).

        A saturated action breaks no limit. So on the way, the action may exceed its own by `saturation` times
        what the declared noise can add to it. The rows then hold only as far as simulation confirms them.
        """
        plant, n = self.plant, self.plant.n
        a, b, scale = self.a[plants], self.b[plants], plant.scale
        closed = a + b @ gain
        slope = self.directions[n:] - gain @ self.directions[:n]
        on_state, on_action = self.limits[:, :n] + self.limits[:, n:] @ gain, self.limits[:, n:]

        times, powers = _powers(closed, steps)
        response = on_state @ powers  # (time, plant, limit, state)
        strides = np.diff(times, append=times[-1] + 1)[:, None, None]

        # Noise and model error add up along the way, each with its worst sign at every step.
        misread = np.abs(gain) @ ((plant.declared.sensor_noise + plant.rounding) / scale[:n])
        pushed = misread + plant.declared.disturbance / scale[n:]
        jostled = np.abs(response @ b) @ pushed
        kicks = jostled + np.abs(response) @ (plant.model_error / scale[:n])
        noise = np.cumsum(strides * kicks, axis=0) - strides * kicks
        radius = np.abs(np.linalg.eigvals(closed)).max(axis=1)
        total = noise[-1] + kicks[times >= 7 * times[-1] // 8].max(axis=0) / (1 - radius[:, None])

        picked = np.unique(np.searchsorted(times, geometric_steps(int(times[-1]))))
        h = np.concatenate([response[picked], np.zeros_like(response[:1])])  # the last is the steady state
        noise = np.concatenate([noise[picked], total[None]]) + np.abs(on_action) @ misread
        steady = np.linalg.solve(np.eye(n) - closed, np.dstack([b @ slope, self.drift[plants]]))
        lasting = (on_state - h) @ steady
        g = lasting[..., :-1] + h @ self.directions[:n] + on_action @ slope
        bounds = self.room - self.margin - noise - lasting[..., -1]
        added_by_noise = (strides * jostled).sum(axis=0) + np.abs(on_action) @ misread
        bounds[:-1] += saturation * added_by_noise * on_action.any(axis=1)
        limit = np.broadcast_to(np.arange(len(self.room)), bounds.shape).ravel()
        b = bounds.ravel()
        return Polytope(h.reshape(-1, n), g.reshape(-1, plant.m), b, 0 * b, limit, self.margin[limit])

    def to_backup(self, gain: Array, safe_set: Polytope, simulations: int) -> Backup:
        plant, n, scale = self.plant, self.plant.n, self.plant.scale
        safe_set = safe_set.lifted()
        directions = np.pad(self.directions, [(0, 0), (0, 1)])
        on_state = safe_set.h / scale[:n]
        bounds = safe_set.b + on_state @ self.anchor[:n]
        unit = np.maximum(np.linalg.norm(on_state * plant.reach, axis=1), safe_set.margin / 10)
        return Backup(
            gain=scale[n:, None] * gain / scale[:n],
            anchor=self.anchor,
            directions=scale[:, None] * directions,
            state_rows=on_state / unit[:, None],
            setpoint_rows=(safe_set.g - safe_set.h @ directions[:n]) / unit[:, None],
            bounds=bounds / unit,
            simulations=simulations,
        )

    def limit_name(self, limit: int) -> str:
        plant = self.plant
        names = [*plant.declared.state_names, *(f"action {j}" for j in range(plant.m))]
        side, entry = divmod(limit, len(names))
        if side > 1:
            return f"row {limit - 2 * len(names)} of `constraints`"
        return f"the {('upper', 'lower')[side]} limit of {names[entry]}"


def _powers(matrices: Array, last: int) -> tuple[NDArray[np.intp], Array]:
    """Times from 0 to `last`, at first every one and then ever sparser, and the matrices to those powers."""
    times, powers = [np.zeros(1, np.intp)], [np.broadcast_to(np.eye(matrices.shape[1]), matrices.shape)[None]]
    stride, one_stride = 1, matrices
    while times[-1][-1] < last:
        count = min(_STEPS_PER_STRIDE, -(-(last - times[-1][-1]) // stride))
        block = one_stride[None]
        while len(block) < count:
            block = np.concatenate([block, block @ block[-1]])
        times.append(times[-1][-1] + stride * np.arange(1, count + 1))
        powers.append(powers[-1][-1] @ block[:count])
        stride, one_stride = 4 * stride, np.linalg.matrix_power(one_stride, 4)
    return np.concatenate(times), np.concatenate(powers)
