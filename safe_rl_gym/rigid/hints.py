"""What is known of rigid bodies that helps to choose their backups. Safety rests on none of it."""

import casadi as ca
import numpy as np

from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.declaration import Hints
from safe_rl_gym.rigid.region import Region

_SHOVES = 24
_SHOVE_SPEED, _SHOVE_STEPS = 0.3, 4  # at most this share of a speed's range, and so many steps of full action
_SERVO_SECANTS = 0.01  # a stiff servo reaches its force limit well within the usual ones
_POSES = 100
_LEAST_WEIGHT = 0.02  # gravity may differ where the inertia does not


def find_hints(region: Region, derivative: ca.Function, rng: np.random.Generator) -> Hints | None:
    """None for a plant that balances: it has few kinds of rest, and may not recover from a shove."""
    count = len(region.source.joints)
    if not region.source.is_fully_actuated:
        return None
    room = np.abs(region.operating[:, count:]).min(axis=0)
    speeds = np.minimum(_SHOVE_SPEED * room, _SHOVE_STEPS * region.reach[count:])
    shoves = np.hstack([np.zeros((_SHOVES, count)), rng.uniform(-speeds, speeds, (_SHOVES, count))])
    model = region.source.model
    clipped = model.actuator_forcelimited | model.jnt_actfrclimited[model.actuator_trnid[:, 0]]
    secant_share = _SERVO_SECANTS if (clipped & (model.actuator_biastype > 0)).any() else 1.0
    return Hints(shoves, np.r_[_pose_weights(region, derivative, rng), np.ones(count)], secant_share)


def _pose_weights(region: Region, derivative: ca.Function, rng: np.random.Generator) -> Array:
    """How much each joint changes the response to an action, and so the gain that suits a pose."""
    count, inputs = len(region.source.joints), derivative.sx_in()
    slopes = ca.Function("slopes", inputs, [ca.jacobian(derivative(*inputs)[count:], inputs[1]).T])

    def responses(poses: Array) -> Array:
        states = np.hstack([poses, 0 * poses])
        found = slopes(states.T, region.idle_actions(states).T, np.ones(inputs[2].numel()))
        return np.asarray(found.full().T.reshape(len(poses), count, -1))

    poses, others = rng.uniform(region.box[0, :count], region.box[1, :count], (2, _POSES, count))
    inverse, weights = np.linalg.pinv(responses(poses)), []
    for moved in np.eye(count, dtype=bool):
        ratios = np.abs(np.linalg.eigvals(responses(np.where(moved, others, poses)) @ inverse))
        weights.append(np.mean(np.log(ratios.clip(1e-3)) ** 2))
    return (
        np.maximum(np.divide(weights, max(weights)), _LEAST_WEIGHT) if max(weights) > 1e-9 else np.ones(count)
    )
