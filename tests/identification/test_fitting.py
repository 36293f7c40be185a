import numpy as np
import pytest

from safe_rl_gym import Problem, ProblemError, SafeMPC, SafetyFilter
from tests.identification.logged import LIMITS, Plant, cart, fitted, model_misses, record, shake, spring

pytestmark = pytest.mark.filterwarnings("ignore::safe_rl_gym.StuckWarning")
ANYWHERE = np.random.default_rng(5).uniform([-0.9, -1, -1], [0.9, 1, 1], (200, 3))


def test_the_bound_holds_on_unseen_steps_and_the_filter_uses_the_room():
    problem = fitted(record(cart))
    assert (model_misses(problem, cart, ANYWHERE) <= problem.declared.model_error).all()
    states, counts = shake(SafetyFilter(Plant(cart), problem), 600)
    assert 0.95 < np.abs(states[:, 0]).max() <= 1 < np.abs(shake(Plant(cart), 600)[0][:, 0]).max()
    assert counts["certified"] >= 0.9 * 600 and not counts["uncertified"]
    report = " ".join(problem.report().split())
    assert all(part in report for part in ["statistical", "It is assumed", "held out", "sin(2*x[0])"])


@pytest.mark.filterwarnings("ignore:An ill-conditioned")
def test_units_and_origins_change_nothing():
    units, origin = np.array([1e3, 1e-2]), np.array([3e5, 0])
    states, actions, following = log = record(cart)
    other = fitted((states * units + origin, actions, following * units + origin), LIMITS * units + origin)
    assert other.declared.model_error / units == pytest.approx(fitted(log).declared.model_error, rel=0.1)


def test_noise_is_found_and_the_true_state_keeps_its_limits():
    noise = np.array([0.002, 0.01])
    problem = fitted(record(cart, noise=noise))
    assert (3 * noise < problem.declared.sensor_noise).all() and (
        problem.declared.sensor_noise < 9 * noise
    ).all()
    assert (model_misses(problem, cart, ANYWHERE) <= problem.declared.model_error).all()
    assert problem.declared.parameter_names
    states, counts = shake(SafetyFilter(Plant(cart, noise), problem), 600)
    assert 0.6 < np.abs(states[:, 0]).max() <= 1
    assert not counts["uncertified"] and not counts["mismatch"]


def test_random_pushes_are_model_error_and_no_noise():
    rng = np.random.default_rng(2)
    declared = fitted(record(lambda x, u: spring(x, u) + np.array([0, rng.uniform(-0.004, 0.004)]))).declared
    assert 0.004 < declared.model_error[1] < 0.012
    assert not declared.sensor_noise.any()


def test_an_error_that_only_a_held_out_stretch_has_is_in_the_bound():
    states, actions, following = record(spring, size=0.5)
    following[40:60, 1] += 0.003  # in the second of 60 stretches
    assert fitted((states, actions, following)).declared.model_error[1] > 0.005


def test_lone_wild_rows_are_named_and_left_out():
    states, actions, following = record(spring, size=0.5)
    for row, state, jump in [(150, 0, 0.1), (777, 1, -0.02), (1203, 1, 1e6)]:
        states[row + 1, state] = following[row, state] = following[row, state] + jump
    states[20, 0] = np.nan
    with pytest.warns(UserWarning, match="rows 150, 151, 777, 778, 1203, 1204 "):
        problem = fitted((states, actions, following), ([-1, -np.inf], [1, np.inf]))
    assert (problem.declared.model_error < 2e-4).all()
    assert problem.operating_range[1, 1] < 10


@pytest.mark.filterwarnings("ignore:The fit leaves out")
def test_rare_errors_in_one_place_are_not_taken_for_wild_rows():
    def bumpy(x, u):
        return spring(x, u) + np.array([0, 0.005 * (abs(x[0] - 0.2) < 0.006)])

    log = record(bumpy, size=0.5)
    assert 3 < (np.abs(log[0][:, 0] - 0.2) < 0.006).sum() < 30
    assert fitted(log).declared.model_error[1] > 0.005


def test_a_stop_and_a_clip_are_found_and_kept_clear_of():
    def walled(x, u):
        x = spring(x, u).clip(-0.9, [np.inf, 0.9])
        return np.array([-0.5, 0]) if x[0] < -0.5 else x

    problem = fitted(record(walled, hold=12))
    assert problem.operating_range == pytest.approx(np.array([[-0.5, -0.9], [1, 0.9]]))
    assert (problem.declared.model_error < 2e-4).all()
    states, counts = shake(SafetyFilter(Plant(walled), problem), 400)
    assert -0.5 < states[:, 0].min() < -0.45 and not counts["uncertified"]
    assert not problem.violates([-0.7, 0])


def spinning(x, u):
    speed = x[1] + 0.05 * (6 * u[0] - 3 * np.sin(x[0]) - 0.1 * x[1])
    return np.array([(x[0] + 0.05 * speed + np.pi) % (2 * np.pi) - np.pi, speed])


def test_an_angle_wraps_once_it_is_declared():
    log, limits = record(spinning, hold=15), ([-np.inf, -5], [np.inf, 5])
    with pytest.raises(ProblemError, match=r"full turn.*angles=\[0\]"):
        fitted(log, limits)
    states, counts = shake(SafetyFilter(Plant(spinning), fitted(log, limits, angles=[0])), 400)
    assert abs(np.unwrap(states[:, 0])).max() > 2 * np.pi and 4.5 < np.abs(states[:, 1]).max() <= 5
    assert not counts["uncertified"]


def test_a_delay_pairs_each_step_with_the_action_that_took_effect():
    states, actions, following = record(spring, hold=1)
    problem = fitted((states, np.roll(actions, -2, axis=0), following), delay=2)
    assert (model_misses(problem, spring, ANYWHERE) < 1e-6).all()


def test_discrete_actions_need_no_steps_between_them():
    states, actions, following = record(lambda x, u: spring(x, np.sign(u)), hold=2)
    log = states, np.sign(actions), following
    with pytest.raises(ProblemError, match=r"never between -1 and 1.*discrete_actions"):
        fitted(log)
    problem = Problem.from_data(*log, state_limits=LIMITS, discrete_actions=[-1, 1])
    assert problem.safeguards.certifies(np.zeros((1, 2))).all()


@pytest.mark.parametrize(
    "limit", [([[1, 0]], [0.4]), lambda x, u, p: [x[0] - p["wall"]]], ids=["rows", "function"]
)
def test_other_keywords_pass_through(limit):
    problem = fitted(
        record(spring),
        constraints=limit,
        context={"wall": 0.4},
        goal=[0.39, None],
        model_error=[0, 1e-3],
        state_from_observation=lambda observation: observation["state"],
    )
    assert problem.violates([0.5, 0]) and problem.declared.model_error[1] == 1e-3
    agent, states = SafeMPC(problem=problem), [np.zeros(2)]
    for _ in range(60):
        states.append(spring(states[-1], agent.predict({"state": states[-1]})[0]))
    assert 0.37 < states[-1][0] <= np.max(states, axis=0)[0] <= 0.4


def under_feedback():
    states = np.random.default_rng(0).uniform(-0.5, 0.5, (2000, 2))
    actions = np.clip(-3 * states.sum(axis=1, keepdims=True), -1, 1)
    return states, actions, spring(states.T, actions.T).T


def with_twin_states():
    states, actions, following = record(spring)
    return states[:, [1, 1]] / 2, actions, following[:, [1, 1]] / 2


def far_from_rest():
    rng = np.random.default_rng(0)
    states, actions = rng.uniform([-0.5, 0.5], [0.5, 1], (2000, 2)), rng.uniform(-1, 1, (2000, 1))
    return states, actions, spring(states.T, actions.T).T


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (lambda: record(spring, steps=100), r"100 usable steps.*needs 300"),
        (lambda: record(spring, start=(9, 0), steps=20), "20 start outside the limits"),
        (lambda: record(spring, size=0), r"u\[0\] is 0 in every step"),
        (under_feedback, r"u\[0\] follows from the state.*random part"),
        (with_twin_states, r"x\[1\] moves in step with x\[0\]"),
        (lambda: record(lambda x, u: spring(x, [0]), start=(0.8, 0)), "no action has an effect"),
        (far_from_rest, "never comes near a rest"),
        (lambda: (np.zeros((9, 3)), np.zeros(9), np.zeros((9, 3))), r"states must have shape \(steps, 2\)"),
        (lambda: (np.zeros((9, 2)), np.zeros(8), np.zeros((9, 2))), "9 states, 8 actions"),
        (lambda: (np.zeros((0, 2)), np.zeros(0), np.zeros((0, 2))), "0 usable steps"),
        (lambda: ([["a", "b"]], [0], [[0, 0]]), "states must be an array of numbers"),
        (lambda: (np.zeros((200_001, 2)),) * 3, "the limit is 200,000"),
    ],
)
def test_a_poor_log_is_refused_with_what_it_lacks(log, cause):
    with pytest.raises(ProblemError, match=cause):
        fitted(log())
