"""Where one sampling period can take the state, for every plant in a box of coefficients."""

from typing import Annotated

from safe_rl_gym.certificate.guesses import choose_splits
from safe_rl_gym.certificate.plants import LANE_SPLITS, Plants, lay_out
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import at, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.numerics.vector_code import LANES
from safe_rl_gym.plant.flow import Flow, enclose_step
from safe_rl_gym.plant.model import Model
from safe_rl_gym.plant.scene import allow_for_signals
from safe_rl_gym.plant.sizes import MAX_STATES


class Prediction(Record):
    """In each lane, the true next state is within `radius` of flow.following.value. The lanes cover the box."""

    flow: Flow
    plants: Plants
    radius: Annotated[Array, MAX_STATES, LANES]


@native
def allow_for_noise(model: Model, doubt: Array, flow: Flow) -> None:
    """Set the radii about a state and an action as sent, and the box of the signals."""
    allow_for_signals(model.scene, flow)
    for i in range(model.n + model.m):
        flow.radius[i] = spread(doubt[i] if i < model.n else model.disturbance[i - model.n])
    for mix in range(model.mixes):
        radius = 0.0
        for j in range(model.m):
            radius += abs(model.mix[mix, j]) * model.disturbance[j]
        flow.mix_radius[mix] = spread(radius)


@native
def predict(
    model: Model, box: Array, state: Array, doubt: Array, action: Array, prediction: Prediction
) -> None:
    """From a state that is known to within `doubt`, and the action as sent. The flow has its box of drives."""
    n, m, flow, plants = model.n, model.m, prediction.flow, prediction.plants
    choose_splits(model, box, plants, LANE_SPLITS)
    lay_out(model, box, plants, False)
    allow_for_noise(model, doubt, flow)
    for i in range(n + m):
        flow.centre[i] = spread(state[i] if i < n else action[i - n])
    for i in range(model.k):
        flow.centre[n + m + i], flow.radius[n + m + i] = at(plants.centres, 0, i), spread(plants.radius[i])
    enclose_step(model.step, flow, model.scene.width, False)
    for i in range(n):
        radius = at(flow.following.remainder, i)
        for j in range(model.scene.width):
            radius += abs(at(flow.following.slopes, i, j)) * at(flow.radius, j)
        prediction.radius[i] = radius
