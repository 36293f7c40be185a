"""Control from readings alone: the set holds the true state, and every way of using an agent or a filter keeps it."""

import copy
import io
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from rich.console import Console

from safe_rl_gym import (
    CautiousMPC,
    FileFormatError,
    ProblemError,
    SafeMPC,
    SafetyFilter,
    StandStill,
    VectorSafetyFilter,
)
from safe_rl_gym.experiments.checking import check
from safe_rl_gym.plots import plot_decision
from tests import hardware
from tests.hardware import (
    ENCODER,
    EVERYTHING,
    GAUSSIAN,
    LATE,
    RELAY,
    SLEWING,
    Bench,
    assert_holds_the_truth,
    control,
    ram,
    record,
    replacing,
    shield,
)

pytestmark = pytest.mark.filterwarnings("error")
REMEMBERING = pytest.mark.parametrize("device", [EVERYTHING, LATE, SLEWING], ids=["all", "delay", "rate"])


@pytest.mark.parametrize(
    "name", ["ENCODER", "EVERYTHING", "TACHOMETER", "RELAY", "HEATER", "BALL", "RESOLVER", "WRAPPING"]
)
def test_safe_mpc_reaches_its_goal_and_learns_from_readings(name):
    device = getattr(hardware, name)
    agent = SafeMPC(bench := Bench(device))
    run = control(agent, bench, 120)
    run.assert_sound(turning="angles" in device.keywords)
    goal = device.keywords["goal"][0]
    assert abs(run.states[-1, 0] - goal) < 0.02 * abs(goal - device.first[0])
    assert_holds_the_truth(agent, device)


@pytest.mark.parametrize("name", ["ENCODER", "EVERYTHING", "GAUSSIAN", "BALL", "HEATER"])
def test_a_filter_lets_a_hostile_policy_come_close_to_the_limit(name):
    device = getattr(hardware, name)
    run = shield(SafetyFilter(Bench(device)), 150)
    assert not run.violated and run.safe.all() and (device is GAUSSIAN or run.inside().all())
    assert run.states[:, 0].max() > 0.97 * device.keywords["state_limits"][1][0]


def test_gaussian_noise_leaves_the_set_no_more_often_than_beta_allows():
    agent = SafeMPC(bench := Bench(GAUSSIAN))
    run = control(agent, bench, 1000)
    assert run.safe.all() and run.inside().mean() > 0.99 and agent.advice is None
    assert np.abs(run.states[100:, 0] - 0.6).max() < 0.005
    assert_holds_the_truth(agent, GAUSSIAN)


def test_a_sensors_unknown_gain_is_allowed_for():
    parameters = ENCODER.keywords["parameters"] | {"scale": (0.98, 1.02)}
    device = ENCODER.but(sensors=lambda x, p: [p["scale"] * x[0]], parameters=parameters)
    run = shield(SafetyFilter(Bench(device, scale=0.981)), 100)
    run.assert_sound()
    assert run.states[:, 0].max() > 0.9


def test_parameters_may_change_at_a_reset():
    agent = SafeMPC(bench := Bench(ENCODER.but(parameters_change="reset")))
    for bench.truth["gain"] in (3.05, 4.95):
        control(agent, bench, 50).assert_sound()
        low, high = agent.parameter_ranges["gain"]
        assert low <= bench.truth["gain"] <= high < low + 0.5


def test_the_baselines_act_on_the_estimate():
    held = control(StandStill(bench := Bench(EVERYTHING)), bench, 60)
    held.assert_sound()
    assert np.ptp(held.states[:, 0]) < 0.005
    run = control(CautiousMPC(bench), bench, 80)
    assert run.inside().all() and not run.safe.any() and run.changes.max() <= 0.4
    assert abs(run.states[-1, 0] - 0.6) < 0.01


@REMEMBERING
def test_learn_starts_each_episode_afresh(device):
    agent = SafeMPC(gym.wrappers.TimeLimit(Bench(device), 25), seed=0).learn(80)
    assert agent.advice is None and agent.last_decision.status == "certified"
    assert_holds_the_truth(agent, device)


@REMEMBERING
def test_predict_alone_controls(device):
    run = control(SafeMPC(bench := Bench(device)), bench, 80, observe=False)
    run.assert_sound()
    assert abs(run.states[-1, 0] - 0.6) < 0.02


@REMEMBERING
def test_a_step_may_be_observed_after_the_next_action_is_sent(device, tmp_path):
    agents, last = [SafeMPC(bench := Bench(device))], []

    def step(seen):
        action, decision = agents[0].predict(seen)[0], agents[0].last_decision
        if bench.steps == 6:
            agents[0].save(tmp_path / "agent")
            agents[0] = SafeMPC.load(tmp_path / "agent", bench)
        if last:
            agents[0].observe(*last, seen)
        last[:] = seen, action
        following, _, violated, _, _ = bench.step(action)
        return decision, following, violated

    run = record(bench, bench.reset(seed=0)[0], 80, step)
    run.assert_sound()
    assert abs(run.states[-1, 0] - 0.6) < 0.01
    assert_holds_the_truth(agents[0], device)


@REMEMBERING
def test_a_step_out_of_order_is_refused_and_changes_nothing(device):
    agent = SafeMPC(bench := Bench(device))
    run = control(agent, bench, 12, observe=False)
    twin = copy.deepcopy(agent)
    with pytest.raises(ValueError, match=r"last predict.*fit"):
        agent.observe(run.readings[4], run.actions[4], run.readings[5])
    np.testing.assert_array_equal(*(each.predict(run.readings[-1])[0] for each in (agent, twin)))


def test_an_observation_in_another_precision_is_the_same_one():
    agent = SafeMPC(bench := Bench(EVERYTHING))

    def step(seen):
        action = agent.predict(seen.astype(np.float32))[0]
        following, _, violated, _, _ = bench.step(action)
        agent.observe(seen, action, following)
        return agent.last_decision, following, violated

    record(bench, bench.reset(seed=0)[0], 30, step).assert_sound()


@REMEMBERING
@pytest.mark.parametrize("observe", [True, False])
def test_files_and_copies_go_on_alike_in_mid_episode(device, observe, tmp_path):
    bench = Bench(device, replacing([8], np.nan) if device is EVERYTHING else None)
    agent = SafeMPC(problem=device.problem)
    seen = control(agent, bench, 8, observe=observe).readings[-1]
    agent.save(tmp_path / "agent")
    others = [SafeMPC.load(tmp_path / "agent", problem=device.problem), copy.deepcopy(agent)]
    others += [pickle.loads(pickle.dumps(agent))] * (device is not EVERYTHING)  # whose sensors are a lambda
    first, *rest = (control(each, copy.deepcopy(bench), 20, seen, observe) for each in [agent, *others])
    for run in rest:
        np.testing.assert_array_equal(run.actions, first.actions)


def test_a_filter_is_copied_in_mid_episode():
    shield(filtered := SafetyFilter(Bench(EVERYTHING)), 10)
    twins = filtered, copy.deepcopy(filtered)
    np.testing.assert_array_equal(
        *([each.step(ram(0))[4]["applied_action"] for _ in range(20)] for each in twins)
    )


@pytest.mark.parametrize("change", [{"delay": 2}, {"action_rate": 0.5}, {"sensor_noise": 0.002}])
def test_a_file_is_refused_for_other_hardware(change, tmp_path):
    SafeMPC(problem=EVERYTHING.problem).save(tmp_path / "agent")
    with pytest.raises(FileFormatError, match=r"differ in (delay|action_rate|sensors)"):
        SafeMPC.load(tmp_path / "agent", problem=EVERYTHING.but(**change).problem)


@pytest.mark.parametrize("after_a_crash", [False, True])
def test_an_agent_takes_over_from_a_policy_that_it_has_watched(after_a_crash, tmp_path):
    agent = SafeMPC(bench := Bench(EVERYTHING))
    if after_a_crash:
        seen = bench.reset()[0]
        agent.observe(seen, action := agent.predict(seen)[0], bench.step(action)[0], terminated=True)
    seen = bench.reset(seed=0)[0]
    for _ in range(12):
        agent.observe(seen, [0.3], seen := bench.step([0.3])[0])
    agent.save(tmp_path / "agent")
    for each in (agent, SafeMPC.load(tmp_path / "agent", bench)):
        run = control(each, copy.deepcopy(bench), 20, seen)
        run.assert_sound()
        assert run.changes.max() <= 0.4


@REMEMBERING
def test_a_carried_batch_acts_as_separate_agents_do(device):
    benches, agent, memory = [Bench(device), Bench(device, gain=3.2)], SafeMPC(problem=device.problem), None
    seen, actions = [bench.reset(seed=0)[0] for bench in benches], []
    for step in range(30):
        if restart := step == 15:
            seen[1] = benches[1].reset(seed=0)[0]
        action, memory = agent.predict(np.array(seen), memory, [step == 0, step == 0 or restart])
        seen = [bench.step(each)[0] for bench, each in zip(benches, action, strict=True)]
        actions.append(action)
    alone = [control(SafeMPC(problem=device.problem), bench, 30, observe=False).actions for bench in benches]
    np.testing.assert_array_equal(np.array(actions)[:, 0], alone[0])
    np.testing.assert_array_equal(np.array(actions)[:, 1], np.tile(alone[1][:15], (2, 1)))
    with pytest.raises(ValueError, match="travel in `state`"):
        agent.predict(np.array(seen), None, [False, False])


def test_an_own_batch_is_observed_in_any_order():
    device = EVERYTHING.but(parameters_change="reset")
    benches, agent = [Bench(device), Bench(device, gain=3.2)], SafeMPC(problem=device.problem)
    seen = [
        bench.reset(options={"state": (at, 0)})[0] for bench, at in zip(benches, (-0.4, 0.2), strict=True)
    ]
    for _ in range(50):
        actions = agent.predict(np.array(seen))[0]
        for index, decision in reversed(list(enumerate(agent.last_decisions))):
            assert decision.status == "certified"
            assert (np.abs(benches[index].state - decision.state) <= decision.state_error).all()
            agent.observe(seen[index], actions[index], following := benches[index].step(actions[index])[0])
            seen[index] = following
    assert np.allclose(seen, 0.6, atol=0.02)


@REMEMBERING
def test_an_evaluation_may_come_between_a_decision_and_its_step(device):
    agent, bench = SafeMPC(problem=device.problem), Bench(device)

    def step(seen):
        action, decision = agent.predict(seen)[0], agent.last_decision
        following, _, violated, _, _ = bench.step(action)
        if bench.steps == 8:
            other, memory = Bench(device), None
            shown = other.reset(options={"state": (0.3, 0)})[0]
            for step in range(3):
                sent, memory = agent.predict(shown, memory, [step == 0])
                shown = other.step(sent)[0]
        agent.observe(seen, action, following)
        return decision, following, violated

    run = record(bench, bench.reset(seed=0)[0], 30, step)
    run.assert_sound()
    np.testing.assert_array_equal(run.actions, control(SafeMPC(problem=device.problem), bench, 30).actions)


@pytest.mark.parametrize("kind", ["NextStep", "SameStep", "VecEnv"])
def test_vector_filters_act_as_separate_ones_do(kind):
    def make(index):
        spoil = replacing([3 + index, 9], [np.nan, 50.0, np.nan][index])
        return gym.wrappers.TimeLimit(Bench(EVERYTHING, spoil, gain=3.2 + 0.8 * index), 20 + index)

    makers, sent = [partial(make, index) for index in range(3)], [[], [], []]
    if kind == "VecEnv":
        dummy = pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv
        envs = pytest.importorskip("safe_rl_gym.vec_env").VecSafetyFilter(dummy(makers))
    else:
        envs = VectorSafetyFilter(gym.vector.SyncVectorEnv(makers, autoreset_mode=kind))
    envs.reset()
    for _ in range(48):
        envs.step(np.ones((3, 1)))
        for own, decision in zip(sent, envs.last_decisions, strict=True):
            own += [decision] * (not own or decision is not own[-1])
    for index, own in enumerate(sent):
        alone, length = SafetyFilter(make(index)), 20 + index
        runs = [shield(alone, length) for _ in range(2)]
        actions = [decision.action for decision in own[: 2 * length]]
        np.testing.assert_array_equal(actions, np.vstack([run.actions for run in runs]))


@pytest.mark.parametrize(
    "device", [RELAY, LATE.but(discrete_actions=[[-1], [0], [1]])], ids=["sensors", "delay"]
)
def test_action_masks_tell_what_would_pass(device):
    filtered, masks = SafetyFilter(Bench(device)), []

    def policy(step):
        masks.append(filtered.action_masks())
        return 2

    run = shield(filtered, 60, policy)
    run.assert_sound()
    assert [mask[2] for mask in masks] == [not decision.intervened for decision in run.decisions]
    assert np.any(masks, axis=1).all() and not np.all(masks) and run.states[:, 0].max() > 0.85
    np.testing.assert_array_equal(
        run.actions, shield(SafetyFilter(Bench(device)), 60, lambda step: 2).actions
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sensors": lambda x, p: [x[1]]}, "cannot reveal angle:"),
        ({"sensors": [0]}, "sensors must be a function"),
        ({"sensors": []}, "sensors must be a function"),
        ({"sensors": np.eye(2)}, "sensors must be a function"),
        ({"sensors": lambda x, p: [0.002 * np.round(x[0] / 0.002)]}, "half a step as its sensor_noise"),
        ({"sensors": lambda x, p: [x[0] + p["time"]]}, "reads a signal, the context or the time"),
        ({"sensors": lambda x, p: [x[0] + p["w"]], "signals": {"w": (0, 1)}}, "reads a signal"),
        ({"sensors": lambda x, p: [x[0] + p["w"]], "context": {"w": 0.0}}, "the context"),
        ({"sensors": lambda x, p: x, "sensor_names": ["a", "a"]}, "must differ"),
        ({"sensor_names": np.array(["a", "b"])}, "sensor_names must have 1 entries"),
        ({"sensor_noise": [0.1, 0.1]}, r"sensor_noise must have shape \(1,\)"),
        ({"sensor_noise": -0.1}, "sensor_noise must not be negative"),
        ({"sensor_std": np.inf}, "sensor_std must be finite"),
        ({"start": ([0], [1])}, "each with 2 entries"),
        ({"start": ([1, 0], [0, 0])}, "low <= high"),
        ({"start": ([2, 0], [3, 0])}, "start puts angle .* outside its state_limits"),
        ({"start": None, "state_limits": ([-1, -np.inf], [1, np.inf])}, "speed.*give start="),
        ({"measurement_key": "y"}, "leave out measurement_key"),
    ],
)
def test_a_bad_declaration_is_refused_by_name(change, message):
    with pytest.raises(ProblemError, match=message):
        ENCODER.but(**change).build()


def test_the_report_and_the_plot_show_the_hardware(tmp_path):
    agent = SafeMPC(bench := Bench(EVERYTHING.but(sensor_names="encoder")))
    control(agent, bench, 5)
    for fact in ["The readings are encoder", "takes effect 1 step after", "changes in a step: [0.4]"]:
        assert fact in " ".join(agent.report().split())
    plot_decision(agent.problem, agent.last_decision, tmp_path / "decision.svg")
    assert "possible states" in (tmp_path / "decision.svg").read_text()


@pytest.mark.parametrize(("gain", "finding"), [(4.6, "The plant can move."), (200, "It broke a limit.")])
def test_check_plays_an_episode_on_readings(gain, finding, tmp_path):
    (task := tmp_path / "servo.py").write_text(
        "import gymnasium as gym\nfrom tests.hardware import EVERYTHING, Bench\n\n"
        f"def make_env(render_mode=None):\n    return gym.wrappers.TimeLimit(Bench(EVERYTHING, gain={gain}), 40)\n"
        "def make_problem():\n    return EVERYTHING.problem\n"
    )
    check(str(task), tmp_path, Console(file=(said := io.StringIO()), width=200))
    assert finding in said.getvalue() and len(list(tmp_path.rglob("problem.png"))) == 1
