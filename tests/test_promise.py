"""A plant that is as declared keeps its limits and its certificate, raises no alarm, and moves."""

import pickle

import numpy as np
import pytest

from safe_rl_gym import Problem, ProblemError, SafeMPC, SafetyFilter
from tests.plants import built_in, cart_problem
from tests.rig import Rig, run

INF = np.inf
TRACK = {"state_limits": ([-2, -INF], [2, INF]), "action_limits": ([-1], [1]), "goal": [1.7, None]}


def trolley(x, u, p):
    return [x[1], u[0] / p["mass"]]


def held(action):
    return lambda state, step: [action]


def test_a_plant_that_takes_thousands_of_steps_to_stop():
    problem = Problem.from_ode(trolley, 0.002, {"mass": (10, 14)}, **TRACK)
    outcome = run(Rig(problem, trolley, [0, 0], {"mass": 14}), 6000, held(1))
    outcome.assert_kept_its_promise()
    assert outcome.states[:, 0].max() > 1.2


def test_a_runaway_that_would_take_longer_than_settling_does():
    def vessel(x, u, p):
        """At full cooling, the hottest plant runs away from 47.3 degrees."""
        return [(p["heat"] * np.exp((x[0] - 40) / 8) - u[0]) / 60]

    limits = {"state_limits": ([10], [90]), "action_limits": ([0], [3]), "goal": [40]}
    problem = Problem.from_ode(vessel, 0.5, {"heat": (0.8, 1.2)}, **limits)
    outcome = run(Rig(problem, vessel, [40], {"heat": 1.2}), 2500, held(0))
    outcome.assert_kept_its_promise()
    assert 42 < outcome.states.max() < 40 + 8 * np.log(3 / 1.2)


@pytest.mark.parametrize("first", [-1, 1])
@pytest.mark.parametrize("share", [0.96, 1.0])
def test_an_error_that_is_held_until_it_looks_like_dynamics_and_then_flips(first, share):
    def boiler(x, u, p):
        return [(p["power"] * u[0] - (x[0] - 15)) / 500]

    limits = {"state_limits": ([40], [70]), "action_limits": ([0], [1]), "goal": [55]}
    problem = Problem.from_ode(boiler, 30, {"power": (70, 85)}, model_error=0.6, **limits)
    rig = Rig(problem, boiler, [55], {"power": 78}, lambda step: 0.6 * share * first * (-1) ** (step // 80))
    outcome = run(rig, 400, held(1))
    outcome.assert_kept_its_promise()
    assert outcome.states.max() > 65


def test_the_one_corner_among_a_million_where_all_loads_agree():
    signs = np.random.default_rng(3).choice([-1, 1], 20)

    def loaded(x, u, p):
        return [x[1], u[0] + sum(sign * p[f"load {i}"] for i, sign in enumerate(signs))]

    problem = Problem.from_ode(loaded, 0.1, {f"load {i}": (-0.02, 0.02) for i in range(20)}, **TRACK)
    truth = {f"load {i}": 0.02 * sign for i, sign in enumerate(signs)}
    outcome = run(Rig(problem, loaded, [-1, 0], truth), 200, held(1))
    outcome.assert_kept_its_promise()
    assert outcome.states[:, 0].max() > 1


def test_a_worst_plant_that_is_neither_a_corner_nor_the_middle():
    def in_a_current(x, u, p):
        return [x[1], u[0] + p["current"] * np.sin(p["heading"])]

    problem = Problem.from_ode(in_a_current, 0.1, {"current": (0, 0.45), "heading": (-0.3, 6)}, **TRACK)
    outcome = run(Rig(problem, in_a_current, [-1, 0], {"current": 0.45, "heading": np.pi / 2}), 200, held(1))
    outcome.assert_kept_its_promise()
    assert outcome.states[:, 0].max() > 1


def leaning(x, u, p):
    return [x[1], 12 * np.sin(x[0]) + u[0] / p["inertia"]]


LEANING = {"state_limits": ([-0.7, -3], [0.7, 3]), "action_limits": ([-1], [1]), "goal": [0.55, None]}


def light_then_heavy(episode, step):
    return {"inertia": (0.035, 0.09)[episode % 2]}


@pytest.mark.parametrize("driver", ["filter", "agent", "agent that is never reset", "paper's agent"])
def test_parameters_that_are_drawn_anew_at_each_reset(driver):
    problem = Problem.from_ode(leaning, 0.05, {"inertia": (0.035, 0.09)}, **LEANING)
    rig = Rig(problem, leaning, [-0.4, 0], light_then_heavy)
    if driver == "filter":
        outcome = run(rig, 30, held(1), episodes=10)
    else:
        agent = SafeMPC(rig, preset="paper" if "paper" in driver else None)
        outcome = run(rig, 40, agent=agent, episodes=6, announce_resets="never" not in driver)
    outcome.assert_kept_its_promise()
    assert outcome.states[:, 0].max() > 0.35


def test_only_a_plant_that_never_changes_starts_its_next_episode_with_narrower_bounds():
    def first_widths(**options):
        env = SafetyFilter(Rig(cart_problem(**options), lambda x, u, p: [x[1], 3 * u[0]], [0, 0], {}))
        for _ in range(2):
            env.reset()
            env.step([0.3])
            low, high = env.last_decision.next_state_bounds
            yield (high - low)[1]
            for step in range(10):
                env.step([(-1) ** step])

    (first, second), (untaught, taught) = first_widths(), first_widths(parameters_change="never")
    assert first == second == untaught > 2 * taught


def test_a_cart_pole_can_be_told_that_its_masses_change():
    assert "never change" in built_in().unwrapped.problem.report()
    env = SafetyFilter(built_in(parameters_change="reset"))
    assert "only at a reset" in env.problem.report()
    for mass in (0.45, 0.65) * 3:
        env.unwrapped.parameters |= {"cart_mass": mass, "pole_mass": mass}
        env.reset(seed=0)
        for _ in range(50):
            info = env.step([1.0])[-1]
            assert not (info["constraint_violation"] or info["model_mismatch"])
            assert info["safety_status"] != "uncertified"


def test_a_misspelt_parameters_change_is_refused():
    with pytest.raises(ProblemError, match="parameters_change"):
        cart_problem(parameters_change="always")
    with pytest.raises(ValueError, match="parameters_change"):
        built_in(parameters_change="always")


def test_float32_readings_far_from_zero():
    limits = {"state_limits": ([200, -1], [240, 1]), "action_limits": ([-1], [1]), "goal": [223, None]}
    problem = Problem.from_ode(trolley, 0.01, {"mass": (0.8, 1.2)}, **limits)
    rig = Rig(problem, trolley, [220, 0], {"mass": 1.1}, dtype=np.float32)
    outcome = run(rig, 600, agent=SafeMPC(rig))
    outcome.assert_kept_its_promise()
    assert outcome.states[-1, 0] > 222


def test_readings_too_coarse_for_their_range_are_refused_unless_that_is_declared():
    limits = {
        "state_limits": ([4e6 - 2, -1], [4e6 + 2, 1]),
        "action_limits": ([-1], [1]),
        "goal": [4e6, None],
    }
    problem = Problem.from_ode(trolley, 0.1, {"mass": (0.8, 1.2)}, **limits)
    with pytest.raises(ProblemError, match=r"float32 observations round x\[0\].*sensor_noise"):
        SafetyFilter(Rig(problem, trolley, [4e6, 0], {"mass": 1}, dtype=np.float32))
    run(Rig(problem, trolley, [4e6, 0], {"mass": 1}), 50, held(1)).assert_kept_its_promise()


@pytest.mark.parametrize("mass", [0.8, 1.2])
def test_the_papers_small_beta_still_covers_the_ends_of_the_ranges(mass):
    problem = Problem.from_ode(trolley, 0.1, {"mass": (0.8, 1.2)}, **TRACK)
    rig = Rig(problem, trolley, [0, 0], {"mass": mass})
    agent = SafeMPC(rig, preset="paper")
    for goal in (1.7, -1.7, 1.7):
        agent.set_goal([goal, None])
        outcome = run(rig, 100, agent=agent)
        outcome.assert_kept_its_promise()
        assert outcome.states[-1, 0] == pytest.approx(goal, abs=0.2)


def test_a_gain_that_switches_with_a_state_depends_on_that_state():
    def on_ice(x, u, p):
        return [x[0] + 0.1 * x[1], x[1] + 0.1 * u[0] * np.where(x[0] > 0.5, 0.5, 1)]

    assert "do not depend" not in Problem.from_step(on_ice, 0.1, **TRACK | {"goal": [0, None]}).report()
    assert "do not depend on: x[0]" in cart_problem().report()


def arrays_in(value, seen):
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple | list):
        for each in value:
            yield from arrays_in(each, seen)
    elif type(value).__module__.startswith("safe_rl_gym"):
        for name, each in vars(value).items():
            yield from () if name.startswith("_") else arrays_in(each, seen)


@pytest.mark.parametrize(
    "copier", [lambda problem: problem, lambda problem: pickle.loads(pickle.dumps(problem))]
)
def test_nothing_in_a_problem_can_be_written_to(copier):
    problem = copier(cart_problem())
    arrays = list(arrays_in(problem, set()))
    assert len(arrays) > 20 and not any(array.flags.writeable for array in arrays)
    with pytest.raises(ValueError, match="read-only"):
        problem.operating_range[1, 0] = 5
    with pytest.raises(AttributeError, match="cannot change"):
        problem.operating_range = np.zeros((2, 2))
