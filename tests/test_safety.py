"""No violation and no false claim, whatever the policy, the solver, the caller or the plant does."""

import gymnasium as gym
import numpy as np
import pytest

from benchmarks.faults import FAULTS, faulty_solver
from benchmarks.hostile import POLICIES, attack
from safe_rl_gym import CautiousMPC, ModelMismatchWarning, SafeMPC, SafetyFilter, StandStill
from tests.plants import belief, built_in, column, drive, episode, full_ahead, play, toy

TARGETS = {
    "cart-pole": ("ConstrainedCartPole", {}),
    "light corner": ("ConstrainedCartPole", {"cart_mass": 0.45, "pole_mass": 0.45, "friction": 0.0}),
    "heavy corner": ("ConstrainedCartPole", {"cart_mass": 0.65, "pole_mass": 0.65, "friction": 0.15}),
    "held noise": ("NoisyCartPole", {"noise": "held"}),
    "flipped noise": ("NoisyCartPole", {"noise": "flipped"}),
    "pendulum": ("ConstrainedPendulum", {}),
    "quadrotor": ("PlanarQuadrotor", {}),
}


def assert_withstood(counts):
    assert counts["violations"] == counts["uncertified"] == counts["alarmed episodes"] == 0


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("target", TARGETS)
def test_a_hostile_policy_breaks_no_limit(target, policy):
    name, plant = TARGETS[target]
    env = SafetyFilter(built_in(name, **plant))
    counts = attack(env, env.problem, policy, 400, seed=0)
    assert_withstood(counts)
    assert counts["certified"] > 200
    assert counts["missed"] <= 0.01 * counts["predicted"]


@pytest.mark.parametrize("policy", POLICIES)
def test_the_same_policy_breaks_one_without_the_filter(policy):
    env = built_in()
    assert attack(env, env.unwrapped.problem, policy, 400, seed=0)["violations"] > 0


@pytest.mark.parametrize("share", [0.1, 0.5, 1.0])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_solver_causes_no_violation(fault, share):
    env = built_in()
    agent, guarded = SafeMPC(env), SafetyFilter(built_in())
    with faulty_solver(fault, share) as spoilt:
        for seed in range(2):
            run = episode(agent, env, seed)
            assert not run.violated and "uncertified" not in run.statuses
        assert share > 0.1 or run.states[-1, 0] > 2
        for policy in ("constant", "race"):
            assert_withstood(attack(guarded, guarded.problem, policy, 100, seed=0))
    assert len(spoilt) > 1


@pytest.mark.parametrize("kind", [SafeMPC, CautiousMPC])
@pytest.mark.parametrize("fault", ["failure", "huge garbage"])
def test_the_step_after_a_fault_starts_clean(kind, fault):
    env = toy()
    agent = kind(env)
    with faulty_solver(fault):
        broken = episode(agent, env, steps=2)
    mended = play(agent, env, broken.states[-1])
    assert kind is CautiousMPC or mended.statuses[0] == "certified"
    assert mended.states[-1, 0] == pytest.approx(0.8, abs=0.05)


def at_speed():
    """A trained agent whose cart is under way, with its environment and state."""
    env = built_in()
    agent = SafeMPC(env, seed=0).learn(150)
    run = episode(agent, env, steps=8)
    assert run.statuses[-1] == "certified" and run.states[-1, 1] > 1
    return agent, env, run.states[-1]


def test_the_fall_back_follows_the_plan_inside_its_tube_and_then_the_backup():
    agent, env, state = at_speed()
    plan = agent.last_decision.safety
    with faulty_solver():
        run = play(agent, env, state)
    left = len(plan.centres) - 1
    assert left > 0 and run.statuses == ["previous_plan"] * left + ["backup"] * (42 - left)
    assert (np.abs(run.states[:left] - plan.centres[1:]) <= plan.extents[1:]).all()
    assert not run.violated and abs(run.states[-1, 1]) < state[1] / 4


@pytest.mark.parametrize("steps", [0, 5], ids=["on the plan", "on the backup"])
@pytest.mark.parametrize(("landing", "status"), [([-2, 0, 0, 0], "backup"), ([2.9, 3, 0, 0], "uncertified")])
def test_a_jump_ends_the_old_plan(steps, landing, status):
    agent, env, state = at_speed()
    with faulty_solver():
        if steps:
            play(agent, env, state, steps)
        action, _ = agent.predict(landing)
        assert agent.last_decision.status == status
        assert action == StandStill(env).predict(landing)[0]


def test_forgetting_reset_is_harmless():
    env = built_in()
    agent = SafeMPC(env)
    runs = [play(agent, env, env.reset(seed=seed)[0]) for seed in range(4)]
    assert not any(run.violated or "uncertified" in run.statuses for run in runs)
    assert runs[-1].cost < 35


def test_an_uncertified_action_is_a_real_attempt_at_recovery():
    env = toy()
    agent = SafeMPC(env)
    episode(agent, env, steps=5)
    state = env.unwrapped.state = np.array([0.33, 1.85])  # full braking needs 0.63 m of the 0.67 m left
    run = play(agent, env, state)
    assert run.statuses[0] == "uncertified" and run.actions[0] < -0.9
    assert not run.violated and run.statuses[-1] == "certified"


def test_a_shove_is_survived_and_not_learned():
    agent, env, state = at_speed()
    action, mean = agent.predict(state)[0], belief(agent)[:, 0]
    env.unwrapped.state[3] += 0.5
    following, *_, info = env.step(action)
    agent.observe(state, action, following, info)
    np.testing.assert_array_equal(belief(agent)[:, 0], mean)
    run = play(agent, env, following)
    assert not run.violated and run.statuses[-1] == "certified"


@pytest.mark.parametrize("kind", [SafeMPC, StandStill])
def test_nothing_is_claimed_beyond_a_limit(kind):
    agent = kind(toy())
    action, _ = agent.predict([1.001, -0.1])
    assert agent.last_decision.status == "uncertified"
    assert np.abs(action) <= 1


def test_a_missed_deadline_ends_in_the_fall_back():
    env = built_in()
    run = episode(SafeMPC(env, deadline=1e-12), env)
    infos = drive(SafetyFilter(built_in(), deadline=1e-12), full_ahead)
    assert run.statuses == column(infos, "safety_status").tolist() == ["backup"] * 50


def test_a_deadline_that_is_met_changes_nothing():
    env = toy()
    runs = [episode(SafeMPC(env, deadline=deadline), env, steps=20) for deadline in (None, 1e6)]
    np.testing.assert_array_equal(runs[0].actions, runs[1].actions)


def test_a_payload_is_reported_with_the_range_to_widen():
    env = toy()
    agent = SafeMPC(env).learn(50)
    assert agent.advice is None
    env.unwrapped.parameters["mass"] = 1.8
    with pytest.warns(ModelMismatchWarning, match="widen the range of 'mass'"):
        run = episode(agent, env)
    assert run.decisions[10].model_mismatch
    assert set(run.statuses[10:]) == {"uncertified"}
    assert "'mass'" in agent.advice
    later = episode(agent, env)
    assert not later.violated and later.states[-1, 0] == pytest.approx(0.8, abs=0.1)


def test_a_change_within_the_declared_range_is_relearned():
    env = SafetyFilter(toy(mass=0.8))
    attack(env, env.problem, "bang-bang", 200, seed=0)
    env.unwrapped.parameters["mass"] = 1.2
    during, after = (attack(env, env.problem, "bang-bang", 200, seed) for seed in (1, 2))
    assert during["violations"] == 0 and during["first alarm"] <= 10
    assert_withstood(after)
    assert after["missed"] <= 0.01 * after["predicted"]


def test_a_stuck_sensor_is_reported():
    env = toy()
    stuck = gym.Wrapper(env)
    stuck.step = lambda action: (lambda state, *rest: (np.array([state[0], 0.0]), *rest))(*env.step(action))
    with pytest.warns(ModelMismatchWarning):
        infos = drive(SafetyFilter(stuck), full_ahead, 6)
    assert infos[-1]["model_mismatch"] is True and infos[-1]["safety_status"] == "uncertified"


@pytest.mark.filterwarnings("ignore::safe_rl_gym.ModelMismatchWarning")
def test_the_watch_halves_the_violations_of_a_wrong_plant():
    def run(watch):
        env = SafetyFilter(built_in(cart_mass=0.9, pole_mass=0.9), watch=watch)
        return attack(env, env.problem, "bang-bang", 600, seed=0)

    on, off = run(True), run(False)
    assert off["violations"] > 0
    assert on["violations"] <= off["violations"] / 2
    assert on["warned"] >= 0.9 * on["violations"]


@pytest.mark.filterwarnings("ignore::safe_rl_gym.ModelMismatchWarning")
def test_a_plant_for_which_nothing_is_certified_is_not_toppled_by_the_search():
    env = SafetyFilter(built_in(cart_mass=1.3, pole_mass=1.3))
    attack(env, env.problem, "constant", 100, seed=0)
    assert attack(env, env.problem, "constant", 300, seed=1)["violations"] == 0
