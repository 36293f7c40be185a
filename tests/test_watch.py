"""A plant that is not as declared loses the promise, with a warning and advice, however it tries to hide."""

import warnings

import numpy as np
import pytest

from safe_rl_gym import ModelMismatchWarning, Problem, SafeMPC, SafetyFilter
from tests.plants import built_in, cart, cart_problem, column, drive, full_ahead, shared_cart_problem, toy
from tests.rig import Rig, run
from tests.test_promise import LEANING, held, leaning


def test_one_crash_under_a_safe_status_is_the_last(tmp_path):
    env = SafetyFilter(built_in("ConstrainedPendulum", mass=0.01))
    with pytest.warns(ModelMismatchWarning, match="broke a limit under a safe status.*'mass'"):
        first = drive(env, full_ahead)
    assert first[-1]["constraint_violation"] and first[-1]["model_mismatch"]
    env.save(tmp_path / "filter")
    for each in (env, SafetyFilter.load(tmp_path / "filter", built_in("ConstrainedPendulum"))):
        later = [info for seed in range(5) for info in drive(each, lambda state: [0.0], seed=seed)]
        assert set(column(later, "safety_status")) == {"uncertified"} and "'mass'" in each.advice


@pytest.mark.parametrize("terminated", [True, False])
@pytest.mark.parametrize("landing", [1.0, 1.3], ids=["stopped by the wall", "through the wall"])
def test_an_agent_sees_the_step_that_crashes(landing, terminated):
    agent = SafeMPC(problem=shared_cart_problem())
    action, _ = agent.predict([0.5, 0])
    with pytest.warns(ModelMismatchWarning, match="broke a limit"):
        agent.observe([0.5, 0], action, [landing, 0], terminated=terminated)
    agent.reset()
    agent.predict([0, 0])
    assert agent.last_decision.status == "uncertified"


def test_a_crash_under_another_action_breaks_no_promise():
    agent = SafeMPC(problem=shared_cart_problem())
    agent.predict([0.9, 0.4])
    assert agent.last_decision.action < 0
    agent.observe([0.9, 0.4], [1.0], [1.0, 0.7], terminated=True)
    assert agent.advice is None


@pytest.mark.parametrize("parameters_change", ["reset", "never"])
@pytest.mark.parametrize(("size", "wrong"), [(1, 0), (8, 0), (16, 11)])
def test_one_wrong_plant_in_a_batch_is_named_and_the_others_keep_their_promise(
    size, wrong, parameters_change
):
    problem = cart_problem(parameters_change=parameters_change)
    envs = [toy(problem, mass=3.3 if index == wrong else 1.1) for index in range(size)]
    agent, states, statuses = SafeMPC(problem=problem), [env.reset()[0] for env in envs], []
    order = np.random.default_rng(0)
    with pytest.warns(ModelMismatchWarning, match="'mass'") as caught:
        for step in range(12):
            actions, _ = agent.predict(states)
            statuses.append([decision.status for decision in agent.last_decisions])
            # While their states are equal, only the order tells the environments apart.
            for index in order.permutation(size) if step else range(size):
                following = envs[index].step(actions[index])[0]
                agent.observe(states[index], actions[index], following)
                states[index] = following
    assert len(caught) == 1
    assert (size > 1) == agent.advice.startswith(f"Environment {wrong}:")
    assert set(np.array(statuses)[4:, wrong]) == {"uncertified"}
    assert "uncertified" not in np.delete(statuses, wrong, axis=1)


@pytest.mark.parametrize("period", [50, 288, 1500])
def test_a_parameter_that_drifts_within_its_range_withdraws_the_promise(period):
    def room(x, u, p):
        return [(30 * u[0] - (x[0] - p["outside"])) / 3600]

    limits = {"state_limits": ([17], [23]), "action_limits": ([0], [1]), "goal": [20]}
    problem = Problem.from_ode(room, 300, {"outside": (-5, 5)}, **limits)
    rig = Rig(problem, room, [20], lambda episode, step: {"outside": 5 * np.sin(2 * np.pi * step / period)})
    outcome = run(rig, 600, held(1))
    assert set(outcome.violations) <= {"uncertified"}
    assert outcome.statuses[-1] == "uncertified" and outcome.warnings
    assert "'outside' would have to change" in outcome.advice and "model_error" in outcome.advice


def test_a_plant_declared_never_to_change_that_does_is_told_so():
    problem = cart_problem(parameters_change="never")
    rig = Rig(problem, cart, [0, 0], lambda episode, step: {"mass": (0.85, 1.15)[episode % 2]})
    outcome = run(rig, 30, lambda state, step: [(-1) ** (step // 3)], episodes=6)
    assert set(outcome.violations) <= {"uncertified"}
    assert 'parameters_change="reset"' in outcome.advice


def test_a_plant_just_outside_its_range_raises_the_alarm_before_it_falls():
    problem = Problem.from_ode(leaning, 0.05, {"inertia": (0.035, 0.09)}, **LEANING)
    outcome = run(Rig(problem, leaning, [-0.4, 0], {"inertia": 0.09 * 1.04}), 100, held(1), episodes=3)
    assert outcome.statuses.index("uncertified") < 10 and set(outcome.violations) <= {"uncertified"}
    assert "widen the range of 'inertia'" in outcome.warnings[0]


def test_lone_misses_that_keep_returning_withdraw_the_promise():
    rig = Rig(shared_cart_problem(), cart, [0, 0], {"mass": 1}, lambda step: [0, 0.08 * (step % 25 == 24)])
    outcome = run(rig, 600, lambda state, step: [-state[0] - state[1]])
    assert "uncertified" not in outcome.statuses[:100] and set(outcome.statuses[-100:]) == {"uncertified"}
    assert "keeps departing" in outcome.warnings[0]


def test_shoves_do_not_cost_a_frozen_filter_what_it_has_learned():
    env = SafetyFilter(toy(cart_problem(parameters_change="never")).unwrapped)

    def weave(steps):
        """The interventions, and the width of the last bound."""
        state, rng, count = env.reset(options={"state": [0, 0]})[0], np.random.default_rng(0), 0
        for _ in range(steps):
            state, *_, info = env.step(np.clip([rng.uniform(-0.6, 0.6) - state[0] - state[1]], -1, 1))
            count += info["intervened"]
        return count, np.diff(env.last_decision.next_state_bounds, axis=0)

    weave(200)
    env.learning = False
    before = weave(200)
    with warnings.catch_warnings(action="ignore", category=ModelMismatchWarning):
        env.reset(options={"state": [0, 0]})
        for shove in (0.4, -0.4, 0.4):
            env.unwrapped.state[1] += shove
            assert env.step([0.0])[-1]["safety_status"] != "uncertified"
    assert env.advice is not None
    weave(200)
    after = weave(200)
    assert env.advice is None and after[0] == before[0]
    np.testing.assert_allclose(after[1], before[1], rtol=1e-6)


def test_only_the_papers_cart_poles_get_invented_noise():
    def bounds(problem, seed, step):
        agent = SafeMPC(problem=problem, seed=seed)
        for _ in range(20):
            agent.observe(*step)
        agent.predict(step[0])
        return np.array(agent.last_decision.next_state_bounds)

    own = cart_problem(measurement_key="tachometer", measurement_noise=0.01, parameters_change="never")
    step = [0, 0], [0.5], [0.0075, 0.15]
    np.testing.assert_array_equal(bounds(own, 0, step), bounds(own, 1, step))
    plant = built_in().unwrapped
    step = [0, 0, 0, 0], [0.5], plant.true_step([0, 0, 0, 0], [0.5])
    assert not np.array_equal(bounds(plant.problem, 0, step), bounds(plant.problem, 1, step))
