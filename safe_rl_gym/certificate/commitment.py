"""The last certified plan, which is the way back whenever no new one is found."""

from typing import Annotated

from safe_rl_gym.backups.backup import Law
from safe_rl_gym.certificate.modulator import modulate
from safe_rl_gym.certificate.plan import Options, Plan, as_sent, copy_plan
from safe_rl_gym.certificate.prediction import Prediction, predict
from safe_rl_gym.certificate.rollout import Certificate, certify
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.lanes import at, largest, run_kernel, spread
from safe_rl_gym.numerics.native import Record, native
from safe_rl_gym.plant.flow import Flow
from safe_rl_gym.plant.model import Model, nearest_turns, whole_turns
from safe_rl_gym.plant.scene import allow_for_drives
from safe_rl_gym.plant.sizes import MAX_ACTIONS, MAX_STATES
from safe_rl_gym.settings import MAX_SAFETY_HORIZON


class Commitment(Record):
    holds: int  # whether the plan was certified, and every step since went as a declared plant's could
    lapsed: int  # whether it has ceased to hold only for want of a reading, and so is still the best effort
    age: int  # the steps since
    premise: int  # stands for the context and the gains that it was certified for
    step: int  # at which it was, since the reset
    turns: Annotated[Array, MAX_STATES]  # by which its angles are beyond their readings
    plan: Plan
    estimate: Annotated[Array, MAX_STATES]  # the observer's
    bias: Annotated[Array, MAX_STATES]
    action: Annotated[Array, MAX_ACTIONS]  # the last one sent
    owed: Annotated[Array, MAX_ACTIONS]  # by the modulator
    low: Annotated[Array, MAX_STATES]  # where that can take the state
    high: Annotated[Array, MAX_STATES]
    tube_low: Annotated[Array, MAX_SAFETY_HORIZON, MAX_STATES]  # the certificate's, for those who watch
    tube_high: Annotated[Array, MAX_SAFETY_HORIZON, MAX_STATES]


@native
def commit(
    model: Model,
    law: Law,
    options: Options,
    plan: Plan,
    state: Array,
    certificate: Certificate,
    commitment: Commitment,
) -> bool:
    """Adopt the plan if it passes the certificate. Nothing else sets `holds`."""
    if not certify(model, law, options, plan, state, certificate):
        return False
    commitment.holds, commitment.lapsed, commitment.age, commitment.step = 1, 0, 0, model.scene.step
    for i in range(model.n):
        commitment.turns[i], commitment.estimate[i], commitment.bias[i] = 0.0, state[i], certificate.bias[i]
    copy_plan(model.m, plan, commitment.plan)
    for j in range(model.m):
        commitment.action[j], commitment.owed[j] = plan.inputs[0, j], 0.0
    for t in range(plan.steps):
        for i in range(model.n):
            commitment.tube_low[t, i], commitment.tube_high[t, i] = (
                certificate.low[t, i],
                certificate.high[t, i],
            )
    return True


@native
def arrive(
    model: Model,
    law: Law,
    options: Options,
    state: Array,
    doubt: Array,
    readings: Array,
    commitment: Commitment,
    flow: Flow,
    unwrapped: Array,
) -> None:
    """Move on to the plan's next action, or drop the plan if this state is not where the last step could end."""
    for i in range(model.n):
        turns = whole_turns(model, i, (commitment.low[i] + commitment.high[i]) / 2 - state[i])
        if not commitment.low[i] - doubt[i] <= state[i] + turns <= commitment.high[i] + doubt[i]:
            commitment.holds = commitment.lapsed = 0
        commitment.turns[i] += turns
        unwrapped[i] = state[i] + commitment.turns[i]
    commitment.age += 1
    followed = commitment.holds or commitment.lapsed
    if followed and law.observes and (commitment.age - model.delay) % model.tick.stride == 0:
        _take_readings(model, law, readings, state, commitment, flow)
    if followed and commitment.age % model.tick.stride == 0:
        plan = commitment.plan
        t = min(commitment.age // model.tick.stride, plan.steps)
        act(
            model,
            law,
            options,
            plan.inputs[t],
            commitment.estimate if law.observes else unwrapped,
            flow,
            commitment.action,
        )
        if model.choices and (t < plan.steps or law.parking):
            for j in range(model.m):
                commitment.action[j] = plan.inputs[t, j]
        elif model.choices:
            modulate(model, commitment.action, commitment.owed)


@native
def _take_readings(
    model: Model, law: Law, readings: Array, state: Array, commitment: Commitment, flow: Flow
) -> None:
    """Take the observer through its tick. The plan was certified for readings that come, so NaN makes it lapse.

    They are on the turn from which the state was foreseen, and an angle may go through many during the delay. So
    each gains just the turns that the plan's own add to it, which two lanes show. A third has the
    readings that stand in for missing ones.
    """
    n, sensing = model.n, model.sensing
    for i in range(n + model.k):
        flow.point[i] = spread(state[i] if i < n else (model.ranges[0, i - n] + model.ranges[1, i - n]) / 2)
    for i in range(n):
        flow.point[i, 1] += commitment.turns[i]
        flow.point[i, 2] = commitment.estimate[i] if model.delay else flow.point[i, 1]
    run_kernel(sensing.values, flow.point, flow.kernel_output)
    for i in range(n):
        total = commitment.bias[i]
        for source in range(n):
            total += law.keeps[i, source] * commitment.estimate[source]
        for j in range(model.m):
            total += law.acts[i, j] * commitment.action[j]
        for j in range(sensing.count):
            if law.heeded[j] and readings[j] != readings[j]:
                commitment.holds, commitment.lapsed = 0, 1
                total += law.heeds[i, j] * flow.kernel_output[j, 2]
            elif law.heeded[j]:
                gained = flow.kernel_output[j, 1] - flow.kernel_output[j, 0]
                turns = nearest_turns(gained) if sensing.wraps[j] else 0.0
                total += law.heeds[i, j] * (readings[j] + turns)
        flow.point[i] = spread(total)
        if total != total:
            commitment.holds = commitment.lapsed = 0
    for i in range(n):
        commitment.estimate[i] = flow.point[i, 0]


@native
def check_premise(model: Model, premise: int, commitment: Commitment) -> None:
    """Drop a plan that was certified for another context, for other gains, or by another clock."""
    on_time = not model.scene.timed or model.scene.step == commitment.step + commitment.age
    if premise != commitment.premise or not on_time:
        commitment.holds, commitment.lapsed, commitment.premise = 0, 0, premise


@native
def depart(
    model: Model, box: Array, state: Array, doubt: Array, commitment: Commitment, prediction: Prediction
) -> None:
    """Note where the action that is about to be sent can take the state."""
    allow_for_drives(model.scene, prediction.flow, 0, 1)
    predict(model, box, state, doubt, commitment.action, prediction)
    for i in range(model.n):
        centre, radius = at(prediction.flow.following.value, i), at(prediction.radius, i)
        commitment.low[i], commitment.high[i] = -largest(radius - centre), largest(centre + radius)


@native
def act(
    model: Model, law: Law, options: Options, offset: Array, state: Array, flow: Flow, action: Array
) -> None:
    """The law's action at this reading, as it would be sent. It may be written over the offset."""
    if law.own:
        for i in range(model.n):
            flow.point[i] = spread(state[i])
        run_kernel(law.own, flow.point, flow.kernel_output)
    for j in range(model.m):
        action[j] = offset[j] + (flow.kernel_output[j, 0] if law.own else 0.0)
        for i in range(model.n):
            action[j] += law.gain[j, i] * state[i]
        if model.ramps:
            flow.kernel_input[j, 0] = (
                options.last[j] - action[j] if options.last[j] == options.last[j] else 0.0
            )
    for j in range(model.m):
        for i in range(model.m * model.ramps):
            action[j] += law.feedback[j, law.size - model.m + i] * flow.kernel_input[i, 0]
        action[j] = as_sent(options, j, action[j])
