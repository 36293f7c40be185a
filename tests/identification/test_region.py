import pickle

import numpy as np
import pytest

from safe_rl_gym import FileFormatError, SafeMPC, SafetyFilter
from safe_rl_gym.plant.coverage import DATA_REACH
from tests.identification.logged import Plant, fitted, gently_logged_spring, record, region, shake, spring

pytestmark = pytest.mark.filterwarnings("ignore::safe_rl_gym.StuckWarning")


def test_without_learning_states_and_actions_stay_where_the_log_was():
    states, actions, _ = record(spring, size=0.2)
    env = SafetyFilter(Plant(spring), gently_logged_spring())
    env.learning = False
    visited, counts = shake(env, 300)
    room = 0.031 * np.ptp(states, axis=0)
    assert (states.min(axis=0) - room <= visited).all() and (visited <= states.max(axis=0) + room).all()
    assert abs(env.last_decision.action[0]) <= 1.07 * np.abs(actions).max()
    assert np.ptp(visited[:, 0]) > 0.5 * np.ptp(states[:, 0]) and not counts["uncertified"]


def test_an_agent_widens_the_region_to_reach_a_goal_beyond_it():
    agent, state = SafeMPC(problem=gently_logged_spring()), np.zeros(2)
    assert region(agent)[1, 0] < 0.5
    for _ in range(500):
        action = agent.predict(state)[0]
        assert agent.last_decision.status != "uncertified"
        agent.observe(state, action, state := spring(state, action))
    assert state[0] == pytest.approx(0.8, abs=0.02)


def test_the_region_stops_where_the_model_gives_out():
    def stiffening(x, u):
        return spring(x, u) - np.array([0, 0.5 * max(x[0] - 0.4, 0) ** 2])

    env = SafetyFilter(Plant(stiffening), gently_logged_spring())
    env.reset()
    infos = [env.step(np.array([side]))[4] for side in [1.0] * 500 + [-1.0] * 500]
    assert 0.38 < region(env)[1, 0] < 0.43 and env.unwrapped.state[0] < -0.45
    assert sum(info["safety_status"] == "uncertified" for info in infos) < 30
    assert not any(info["model_mismatch"] for info in infos)


def test_a_face_that_is_pulled_back_ends_the_plan():
    problem = gently_logged_spring()
    coverage, context = problem.declared.coverage, problem.declared.world.context
    states, actions, _ = record(spring, size=0.2)
    z = np.r_[states[states[:, 0].argmax()], actions[states[:, 0].argmax()]] + np.array([0.005, 0, 0])
    widened = coverage.after(context, z, spring(z[:2], z[2:]), 0.0, True)[0]
    pulled_back = coverage.after(context, z, spring(z[:2], z[2:]) + 0.01, 0.0, True)[0]
    assert coverage.holds(widened, z) and widened.premise == context.premise
    assert not coverage.holds(pulled_back, z) and pulled_back.premise != context.premise


def test_beyond_the_data_nothing_is_claimed_and_nothing_is_broken():
    def other_out_there(x, u):
        return spring(x, u) - np.array([0, 0.05 * (x[0] > 0.6)])

    problem = gently_logged_spring()
    env = SafetyFilter(Plant(other_out_there, start=(0.9, 0)), problem)
    env.reset()
    before, infos = region(env), [env.step(np.zeros(1))[4] for _ in range(8)]
    assert {(info["safety_status"], info["model_mismatch"]) for info in infos} == {("uncertified", False)}
    assert (region(env) == before).all()
    assert not problem.violates([0.9, 0], [1]) and problem.violates([1.1, 0])


def test_from_beyond_the_data_the_best_effort_returns_whatever_is_proposed():
    env = SafetyFilter(Plant(spring, start=(0.7, 0.6)), gently_logged_spring())
    env.learning = False
    env.reset()
    steps = [(env.step(np.ones(1))[4]["safety_status"], env.unwrapped.state[0]) for _ in range(150)]
    statuses, positions = zip(*steps, strict=True)
    assert statuses[0] == "uncertified" and "uncertified" not in statuses[100:]
    assert max(np.abs(positions)) < 1


def test_a_further_log_widens_the_region_only_if_it_fits():
    agent = SafeMPC(problem=gently_logged_spring())
    before = region(agent)
    states, actions, following = record(spring, steps=400, seed=1)
    outside = np.abs(actions[:, 0]) > 0.3
    agent.fit(states[outside], actions[outside], following[outside] + 0.01)
    assert (region(agent) == before).all()
    agent.fit(states, actions, following)
    assert region(agent)[1, 2] > 0.9


def test_the_region_is_saved_and_cannot_be_set(tmp_path):
    env = SafetyFilter(Plant(spring), gently_logged_spring())
    before = region(env)
    shake(env, 300)
    assert (np.ptp(region(env), axis=0) > 1.1 * np.ptp(before, axis=0)).any()
    env.save(tmp_path / "filter.npz")
    refitted = pickle.loads(pickle.dumps(fitted(record(spring, size=0.2), goal=[0.8, None])))
    assert (region(SafetyFilter.load(tmp_path / "filter.npz", Plant(spring), refitted)) == region(env)).all()
    with pytest.raises(FileFormatError, match="another problem"):
        SafeMPC.load(
            tmp_path / "filter.npz", problem=fitted(record(spring, size=0.2, seed=1), goal=[0.8, None])
        )
    with pytest.raises(ValueError, match="cannot be set"):
        env.set_context(**{DATA_REACH: 2 * env.context[DATA_REACH]})
