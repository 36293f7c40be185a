"""Ways in which a certified plan once broke a limit, or a range was wrong."""

from contextlib import suppress

import casadi as ca
import numpy as np
import pytest

from safe_rl_gym import Problem, SafeMPC
from safe_rl_gym.decision import Status
from safe_rl_gym.numerics.arrays import FAR
from safe_rl_gym.numerics.intervals import bound, evaluate_bounds
from safe_rl_gym.obstacles import discs
from tests.certificate.bench import Bench
from tests.certificate.plain import Plain, unpack
from tests.certificate.scenes import INF, following, keeps_everything

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::safe_rl_gym.errors.StuckWarning"),
]


def refused_or_safe(plant, state, inputs, **judging):
    if plant.certifies(Plain(), state, inputs):
        keeps_everything(plant, state, inputs, **judging)


def test_a_plant_between_the_probed_ones_meets_no_obstacle():
    """The winds at the ends of the range pass on either side of the disc."""

    def disc(x, u, p):
        return discs(x, [1, 0], 0.1)

    def boat(x, u, p):
        return [0.8 * x[0] + u[0], 0.5 * x[1] + 0.5 * p["wind"]]

    plant, code = Bench(boat, [9, 9], [1], [[0, 0]], parameters={"wind": (-2, 2)}, constraints=disc), Plain()
    certificate, box = plant.certificate(code), plant.plant.declared_box
    code.guesses.choose_splits(plant.model, box, certificate.plants, code.plants.MAX_SPLITS)
    code.plants.lay_out(plant.model, box, certificate.plants, True)
    plan = plant.plan(code, [0.2, 0.2])  # without wind, it comes to rest in the disc's middle
    assert not code.rollout.certify(
        plant.model, plant.law, plant.options(code), plan, np.zeros(2), certificate
    )


def test_a_fence_with_an_infinite_slope_still_counts():
    plant = Bench(
        lambda x, u, p: [0.5 * x[0] + 0.01 * u[0]],
        [1],
        [1],
        [[0]],
        constraints=lambda x, u, p: [np.sqrt(np.maximum(x[0], 0)) + u[0] - 0.5],
    )
    refused_or_safe(plant, [0], [1, 0])


def test_a_plane_on_an_open_region_is_not_lost_in_rounding():
    plant = following(low=[-INF, -9, -INF], constraints=lambda x, u, p: [31 - x[0]])()
    refused_or_safe(plant, [33.6, 3, 0], [0, 0])


def test_a_disturbance_can_cross_a_limit_that_the_action_cannot():
    plant = Bench(lambda x, u, p: [0.9 * x[0] + u[0] + 1], [30], [1], [[0]], low=[0], disturbance=0.1)
    refused_or_safe(plant, [0.05], [-1, 0])


def test_the_bulge_holds_a_step_that_crosses_its_chord_halfway():
    plant = Bench(
        lambda x, u, p: [x[1], x[2], u[0]],
        [9, 9, 9],
        [9],
        [[-1, -2, -2]],
        dt=0.5,
        constraints=lambda x, u, p: [x[0] ** 2 - 1],
    )
    code, t = Plain(), np.linspace(0, 0.5, 51)
    flow = unpack(code.flow.Flow.new())
    flow.centre[:4] = np.array([0, 0.125, -1.5, 6])[:, None]
    code.flow.enclose_step(plant.model.tick, flow, 4, False)
    assert np.abs(t * (t - 0.25) * (t - 0.5)).max() <= flow.bulge[0, 0]


def test_zero_times_an_overflow_is_not_dropped_by_a_maximum():
    x, gain, ends = ca.SX.sym("x", 2), ca.SX.sym("gain"), ca.SX.sym("ends", 2, 2)
    graph = ca.fmax(gain * ca.tan(x[0]) + x[1], -1)
    (found,) = bound(ca.vertcat(x, gain), graph, *(ca.vertcat(end, gain) for end in ca.horzsplit(ends)))
    assert not ca.Function("high", [ends, gain], [found.high])(np.array([[0, 2], [5, 5]]), 0) < 5


def test_a_branch_that_is_its_own_condition_is_narrowed():
    t = ca.SX.sym("t")
    assert evaluate_bounds(t, ca.if_else(t < 10, t, 10), 0, FAR).ravel().tolist() == [0, 10]


def agent_before(wall, **options):
    limits = {"state_limits": ([-5], [5]), "action_limits": ([-1], [1]), "goal": [4]}
    options |= {"constraints": lambda x, u, p: [x[0] - wall(p)]}
    return SafeMPC(problem=Problem.from_step(lambda x, u, p: x + 0.1 * u, 0.1, **limits, **options))


def test_an_agent_that_has_never_seen_the_info_promises_nothing():
    agent = agent_before(lambda p: p["wall"], context={"wall": 4.5}, context_from=lambda _, info: dict(info))
    agent.predict([0.0])
    assert agent.last_decision.status is Status.UNCERTIFIED


def test_the_clock_does_not_stand_still_for_a_caller_who_drops_the_state():
    def wall(p):
        return np.interp(p["time"], [0, 1, 9], [4.5, 4.5, 1])

    agent, state = agent_before(wall), np.array([4.0])
    with suppress(ValueError):
        for step in range(40):
            state = state + 0.1 * agent.predict(state, episode_start=[step == 0])[0]
            promised = agent.last_decision.status is not Status.UNCERTIFIED
            assert state[0] <= wall({"time": 0.1 * (step + 1)}) or not promised


def test_the_clock_restarts_when_one_environment_of_a_batch_does():
    def wall(p):
        return np.where(p["time"] < 1, 0.3, 4.5)

    agent, states, steps = agent_before(wall), np.array([[0.0], [-1.0]]), np.zeros(2)
    for step in range(30):
        if step == 20:
            states[0], steps[0] = 0, 0
        actions, _ = agent.predict(states)
        after, steps = states + 0.1 * actions, steps + 1
        for each in zip(states, actions, after, strict=True):
            agent.observe(*each)
        states, promised = after, agent.last_decision.status is not Status.UNCERTIFIED
        assert states[0, 0] <= wall({"time": 0.1 * steps[0]}) or not promised
