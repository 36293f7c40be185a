"""Dropped, wild and stuck readings, and resets that nobody announces: no status claims more than is known."""

import copy

import numpy as np
import pytest

from safe_rl_gym import ModelMismatchWarning, SafeMPC, SafetyFilter, StandStill, StuckWarning
from tests.hardware import (
    ENCODER,
    EVERYTHING,
    HEATER,
    LATE,
    RESOLVER,
    SLEWING,
    TACHOMETER,
    WRAPPING,
    Bench,
    assert_holds_the_truth,
    control,
    record,
    replacing,
    shield,
)

pytestmark = pytest.mark.filterwarnings("error")


def play(device, spoil, steps=100, **truth):
    agent = SafeMPC(bench := Bench(device, spoil, **truth))
    return agent, control(agent, bench, steps)


def freezing(first, last, which=0):
    held = {}

    def spoil(step, readings):
        if first <= step < last:
            readings[which] = held.setdefault("value", readings[which])
        return readings

    return spoil


def assert_claims_no_more_than_holds(run, turning=False):
    believed = np.array([not decision.state_doubted for decision in run.decisions])
    assert not run.violated and run.inside(turning)[believed].all() and believed[run.safe].all()


@pytest.mark.parametrize(
    "steps", [[10], range(10, 15), range(10, 50), [0], range(5), range(1, 100, 2)], ids=str
)
def test_dropped_readings_widen_the_set_and_control_goes_on(steps):
    agent, run = play(EVERYTHING, replacing(steps, np.nan))
    assert run.inside().all() and not run.violated and agent.advice is None
    assert [decision.left_out for decision in run.decisions] == [
        ("angle",) * (t in steps) for t in range(100)
    ]
    assert np.delete(run.safe, steps).all() and abs(run.states[-1, 0] - 0.6) < 0.01
    assert run.radii[steps[-1], 0] > 1.2 * run.radii[-2, 0]
    assert_holds_the_truth(agent, EVERYTHING, 0.7)
    rammed = shield(SafetyFilter(Bench(EVERYTHING, replacing(steps, np.nan))), 100)
    assert rammed.inside().all() and not rammed.violated and np.abs(rammed.states[:, 0]).max() > 0.95


@pytest.mark.parametrize(("device", "which"), [(TACHOMETER, 0), (TACHOMETER, 1), (RESOLVER, 0)])
def test_the_other_sensor_carries_on(device, which):
    run = play(device, replacing(range(10, 200), np.nan, which))[1]
    run.assert_sound(turning=True)
    assert abs(run.states[-1, 0] - device.keywords["goal"][0]) < 0.05


def test_the_advice_names_a_sensor_that_has_gone_silent():
    with pytest.warns(StuckWarning, match="readings of angle were missing"):
        run = play(ENCODER, replacing(range(300), np.nan), 45)[1]
    assert not run.safe.any() and run.inside().all()


def test_a_state_that_had_to_be_guessed_is_trusted_only_once_each_sensor_bears_it_out():
    device = TACHOMETER.but(start=([-np.inf, -0.05], [np.inf, 0.05]))
    with pytest.warns(StuckWarning, match="readings of angle were missing"):
        run = control(SafeMPC(bench := Bench(device, replacing(range(70), np.nan, 0))), bench, 130)
    assert_claims_no_more_than_holds(run)
    assert not run.safe[:70].any() and run.safe[-1]


@pytest.mark.parametrize("value", [0.9, -1e3, 1e300, np.inf])
def test_a_wild_reading_counts_as_a_dropped_one(value):
    steps = range(5, 100, 7)
    (agent, wild), (_, dropped) = (play(EVERYTHING, replacing(steps, each)) for each in (value, np.nan))
    wild.assert_sound()
    np.testing.assert_array_equal(wild.actions, dropped.actions)
    assert agent.advice is None and wild.decisions[5].left_out == ("angle",)


def test_a_wild_first_reading_outside_start_is_left_out():
    run = play(EVERYTHING, replacing([0], 0.9))[1]
    assert run.inside().all() and run.safe.tolist() == [False] + [True] * 99


@pytest.mark.parametrize("device", [ENCODER, WRAPPING], ids=["encoder", "wrapping"])
def test_nothing_rests_on_a_first_reading_that_the_second_contradicts(device):
    with pytest.warns(ModelMismatchWarning):
        run = play(device, replacing([0], 0.45), 40)[1]
    assert not run.safe[1:].any() and not run.violated and run.inside(turning=True)[-1]


def test_a_burst_of_garbage_suspends_the_promise_and_is_never_followed():
    def spoil(step, readings):
        return readings + 100.0 * step * (10 <= step < 16 or step == 40)

    with pytest.warns(ModelMismatchWarning, match="readings of angle went wrong"):
        agent, run = play(EVERYTHING, spoil)
    assert run.inside().all() and not run.violated and not run.safe[11:60].any()
    assert run.safe[-1] and agent.advice is None


def test_a_wild_reading_is_not_followed_on_a_plant_that_is_not_as_declared():
    with pytest.warns(ModelMismatchWarning, match="readings of angle"):
        run = play(ENCODER, replacing([60], -0.5), gain=6.5)[1]
    assert not run.violated and run.decisions[60].left_out == ("angle",)
    assert np.abs(run.states[55:, 0] - 0.6).max() < 0.02


@pytest.mark.parametrize(
    ("device", "first", "which", "name"),
    [(EVERYTHING, 8, 0, "angle"), (TACHOMETER, 4, 1, "speed"), (HEATER, 0, 0, "thermometer")],
)
def test_a_stuck_sensor_is_named(device, first, which, name):
    with pytest.warns(ModelMismatchWarning):
        agent, run = play(device, freezing(first, 1000, which), 60)
    assert f"sensor for {name} is stuck" in agent.advice and run.decisions[-1].left_out == (name,)
    assert not run.violated and not run.safe[first + 6 :].any()


def test_a_stuck_sensor_stays_named_through_dropped_readings():
    frozen = freezing(8, 1000)
    with pytest.warns(ModelMismatchWarning, match="angle is stuck"):
        run = play(ENCODER, lambda step, readings: frozen(step, readings) + (np.nan if step % 3 == 1 else 0))[
            1
        ]
    assert all(decision.left_out for decision in run.decisions[20:]) and not run.safe[15:].any()


def test_the_promise_returns_after_a_stuck_sensor_moves_again():
    with pytest.warns(ModelMismatchWarning, match="angle is stuck"):
        agent, run = play(EVERYTHING, freezing(8, 28))
    assert run.inside().all() and not run.safe[10:70].any() and run.safe[80:].all() and agent.advice is None


def test_the_promise_does_not_return_for_want_of_readings():
    def spoil(step, readings):
        return readings + (100.0 * step if 10 <= step < 16 else np.nan if step >= 16 else 0)

    with pytest.warns(ModelMismatchWarning):
        agent, run = play(HEATER, spoil)
    assert not run.safe[11:].any() and "thermometer" in agent.advice


@pytest.mark.parametrize("device", [EVERYTHING, HEATER], ids=["servo", "heater"])
@pytest.mark.parametrize("kind", [SafeMPC, StandStill])
def test_a_quantised_reading_at_rest_raises_no_alarm(device, kind):
    agent = kind(bench := Bench(device))
    run = control(agent, bench, 500)
    run.assert_sound()
    assert (np.diff(run.readings[200:, 0]) == 0).mean() > 0.7 and agent.advice is None


@pytest.mark.parametrize(
    ("device", "doubted"), [(EVERYTHING, 49), (LATE, 2), (SLEWING, 1)], ids=["all", "delay", "rate"]
)
def test_a_missed_reset_is_noticed_and_costs_only_the_status(device, doubted):
    agent = SafeMPC(bench := Bench(device))
    control(agent, bench, 12)
    with pytest.warns(UserWarning, match=r"Call reset\(\)"):
        run = control(agent, bench, 80, bench.reset()[0])
    assert run.safe.tolist() == [False] * doubted + [True] * (80 - doubted)
    assert run.inside().all() and not run.violated and agent.advice is None
    assert run.changes.max() <= device.keywords.get("action_rate", 2) and abs(run.states[-1, 0] - 0.6) < 0.01
    assert_holds_the_truth(agent, device)


def test_a_missed_reset_without_observe_passes_for_a_wild_reading_for_one_step():
    agent = SafeMPC(bench := Bench(EVERYTHING))
    control(agent, bench, 60, observe=False)
    with pytest.warns(ModelMismatchWarning, match=r"stuck|Call reset\(\)"):
        run = control(agent, bench, 40, bench.reset()[0], observe=False)
    assert not run.safe[1:].any() and not run.violated


def test_a_second_look_at_the_sensors_is_no_step():
    agent = SafeMPC(bench := Bench(TACHOMETER))

    def step(seen):
        seen = bench.state + np.array([0.001, -0.02])
        action = agent.predict(seen)[0]
        following, _, violated, _, _ = bench.step(action)
        agent.observe(seen, action, following)
        return agent.last_decision, following, violated

    record(bench, bench.reset(seed=0)[0], 40, step).assert_sound()


@pytest.mark.parametrize(
    ("reading", "message"),
    [([0.0, 0.0], r"shape \(1,\)"), ([], r"shape \(1,\)"), ("far", "numbers")],
)
def test_a_malformed_reading_is_refused_and_changes_nothing(reading, message):
    agent = SafeMPC(bench := Bench(EVERYTHING))
    seen = control(agent, bench, 6).readings[-1]
    twin = copy.deepcopy(agent)
    for call in [lambda: agent.predict(reading), lambda: agent.observe(seen, [0.0], reading)]:
        with pytest.raises(ValueError, match=message):
            call()
    np.testing.assert_array_equal(
        *(control(each, copy.deepcopy(bench), 8, seen).actions for each in (agent, twin))
    )


def test_nan_is_a_dropped_reading_only_where_sensors_are_declared():
    with pytest.raises(ValueError, match="finite"):
        SafeMPC(problem=LATE.problem).predict([np.nan, 0.0])


def test_a_filter_that_has_lost_the_state_and_every_sensor_rests():
    device = TACHOMETER.but(start=([-np.inf, -0.05], [np.inf, 0.05]))
    with pytest.warns(StuckWarning, match="readings of angle and speed were missing"):
        run = shield(SafetyFilter(Bench(device, replacing(range(200), np.nan))), 100)
    assert not (run.safe.any() or run.violated) and all(each.intervened for each in run.decisions)
    assert np.ptp(run.states[:, 0]) < 0.1
