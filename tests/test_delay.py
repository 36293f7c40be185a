"""Actions that take effect late, or may change only so fast."""

import numpy as np
import pytest

from safe_rl_gym import CautiousMPC, Problem, ProblemError, SafeMPC, SafetyFilter
from tests.hardware import (
    ENCODER,
    EVERYTHING,
    LATE,
    RELAY,
    SERVO,
    SLEWING,
    Bench,
    Device,
    assert_holds_the_truth,
    control,
    record,
    servo,
    shield,
)

pytestmark = pytest.mark.filterwarnings("error")
VALVE = Device(
    lambda x, u, p: [p["flow"] * u[0] - 0.1 * np.sqrt(x[0])],
    {"flow": 0.22},
    (1.0,),
    {
        "dt": 0.5,
        "parameters": {"flow": (0.18, 0.24)},
        "state_limits": ([0.3], [2]),
        "action_limits": ([0], [1]),
        "goal": [1.8],
        "action_rate": 0.05,
    },
)
DEVICES = pytest.mark.parametrize(
    "device",
    [LATE, SERVO.but(delay=6), SLEWING, SERVO.but(delay=2, action_rate=0.25), VALVE],
    ids=["delay", "long delay", "rate", "both", "valve"],
)


@DEVICES
def test_safe_mpc_reaches_its_goal(device):
    agent = SafeMPC(bench := Bench(device, dtype=np.float32))
    run = control(agent, bench, 100)
    run.assert_sound()
    assert abs(run.states[-1, 0] - device.keywords["goal"][0]) < 0.01
    assert run.changes.max() <= device.keywords.get("action_rate", 2)
    assert_holds_the_truth(agent, device)


@DEVICES
def test_a_filter_lets_a_hostile_policy_come_close_to_the_limit(device):
    run = shield(SafetyFilter(Bench(device, dtype=np.float32)), 150)
    run.assert_sound()
    assert run.changes.max() <= device.keywords.get("action_rate", 2)
    assert run.states[:, 0].max() > 0.95 * device.keywords["state_limits"][1][0]
    for decision, following in zip(run.decisions, run.states[1:], strict=True):
        low, high = decision.next_state_bounds or (following, following)
        assert (low <= following).all() and (following <= high).all()


def test_cautious_mpc_keeps_the_rate():
    run = control(CautiousMPC(bench := Bench(SLEWING, dtype=np.float32)), bench, 60)
    assert 0.24 < run.changes.max() <= 0.25 and abs(run.states[-1, 0] - 0.6) < 0.01


def test_a_filter_reports_a_change_that_is_too_fast_and_ramps_past_a_missing_action():
    filtered = SafetyFilter(Bench(SLEWING))
    run = shield(filtered, 4, lambda step: [[0.2], [0.9], [np.nan], [0.2]][step])
    assert [decision.intervened for decision in run.decisions[:2]] == [False, True]
    assert np.allclose(run.actions[:2, 0], [0.2, 0.45]) and run.changes.max() <= 0.25


@pytest.mark.parametrize("device", [LATE, EVERYTHING], ids=["delay", "all"])
def test_an_agent_above_a_filter_follows_the_applied_actions(device):
    tight = device.but(state_limits=([-1, -4], [0.4, 4]), goal=None, start=([-0.5, -0.05], [0, 0.05]))
    agent, filtered = SafeMPC(problem=device.problem), SafetyFilter(bench := Bench(device), tight.problem)

    def step(seen):
        action = agent.predict(seen)[0]
        following, _, violated, _, info = filtered.step(action)
        agent.observe(seen, action, following, info)
        return agent.last_decision, following, violated

    run = record(bench, filtered.reset(seed=0)[0], 60, step)
    run.assert_sound()
    assert 0.35 < run.states[:, 0].max() <= 0.4
    assert_holds_the_truth(agent, device)


def windy(x, u, p):
    return [x[1], servo(x, u, p)[1] + p["load"] + 0.5 * np.sin(2 * p["time"])]


def wall(time):
    return 0.6 + 0.2 * np.sin(time)


@pytest.mark.parametrize("base", [SERVO, ENCODER], ids=["state", "sensors"])
@pytest.mark.parametrize("filtered", [False, True])
def test_constraints_context_and_time_hold_when_the_action_takes_effect(base, filtered):
    keywords = base.keywords | {
        "delay": 2,
        "context": {"load": 0.3},
        "goal": [0.9, None],
        "constraints": lambda x, u, p: [x[0] - wall(p["time"]), u[0] + 0.3 * x[1] - 1],
    }
    device = Device(windy, base.truth, base.first, keywords, base.counts)
    bench = Bench(device, context=lambda time: {"load": 0.3 if time < 2.49 else -0.3})
    actor = SafetyFilter(bench) if filtered else SafeMPC(bench)

    def step(seen):
        if bench.steps == 50:
            actor.set_context(load=-0.3)
        action = np.ones(1) if filtered else actor.predict(seen)[0]
        following, _, violated, _, _ = (actor if filtered else bench).step(action)
        if not filtered:
            actor.observe(seen, action, following)
        return actor.last_decision, following, violated

    run = record(bench, (actor if filtered else bench).reset(seed=0)[0], 120, step)
    run.assert_sound()
    assert (run.states[:, 0] <= wall(0.05 * np.arange(121))).all() and run.states[:, 0].max() > 0.6
    assert (run.actions[:-2, 0] + 0.3 * run.states[2:-1, 1] <= 1).all()
    assert_holds_the_truth(actor, device)


@pytest.mark.parametrize("delay", [-1, 1.5, True, "2", [1], np.inf, 101])
def test_a_bad_delay_is_refused(delay):
    with pytest.raises(ProblemError, match="delay must be a whole number of steps from 0 to 100"):
        SERVO.but(delay=delay).build()


@pytest.mark.parametrize("rate", [0, -1, np.nan, True, [1, 1]])
def test_a_bad_rate_is_refused(rate):
    with pytest.raises(ProblemError, match=r"action_rate (must be|is an amount)"):
        SERVO.but(action_rate=rate).build()


def test_a_rate_is_refused_for_discrete_actions():
    with pytest.raises(ProblemError, match="action_rate is for continuous actions"):
        RELAY.but(action_rate=0.5).build()


@pytest.mark.parametrize("keywords", [{"delay": 1}, {"sensors": lambda x, p: x, "start": ([0] * 4, [0] * 4)}])
def test_a_plant_that_can_only_park_is_refused_with_the_keyword_at_fault(keywords):
    with pytest.raises(
        ProblemError, match=f"brakes and parks cannot be combined with `{next(iter(keywords))}`"
    ):
        Problem.from_ode(
            lambda x, u, p: [x[3] * np.cos(x[2]), x[3] * np.sin(x[2]), x[3] * u[1], u[0]],
            dt=0.1,
            state_limits=([-5, -5, -np.inf, -1], [5, 5, np.inf, 2]),
            action_limits=([-1, -1], [1, 1]),
            goal=[2, 2, None, None],
            angles=[2],
            **keywords,
        )


def test_an_unlimited_state_rests_near_its_start():
    problem = Problem.from_ode(
        lambda x, u, p: [np.tanh(x[1] - 500), u[0]],
        0.1,
        state_limits=([-1, -np.inf], [1, np.inf]),
        action_limits=([-1], [1]),
        delay=1,
        start=([-0.1, 499.9], [0.1, 500.1]),
    )
    assert problem.plant.anchor[1] == pytest.approx(500) and problem.resting_action == pytest.approx([0])
