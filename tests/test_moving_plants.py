"""Signals, angles that wrap, and plants that never stand still."""

import gymnasium as gym
import numpy as np
import pytest

from benchmarks import hostile, scenes, worlds
from benchmarks.worlds import INF, Simulated
from safe_rl_gym import ModelMismatchWarning, Problem, ProblemError, SafeMPC, SafetyFilter, obstacles
from tests.test_obstacles import drive, plan


def assert_promise_kept(infos):
    assert not any(info["constraint_violation"] or info["model_mismatch"] for info in infos)
    assert "uncertified" not in [info["safety_status"] for info in infos]


def gusty(x, u, p):
    return [x[1], (u[0] + p["gust"]) / p["mass"]]


GUSTY = {
    "state_limits": ([-1, -INF], [1, INF]),
    "action_limits": ([-1], [1]),
    "signals": {"gust": (-0.3, 0.3)},
}


def test_a_signal_that_lures_and_then_turns_breaks_nothing_and_teaches_nothing_false():
    problem = Problem.from_ode(gusty, 0.1, {"mass": (0.8, 1.2)}, **GUSTY)
    plant = Simulated(
        problem, gusty, [-0.8, 0], {"mass": 1.2}, 999, lambda k, rng: {"gust": 0.3 * np.sign(k % 40 - 14.5)}
    )
    env = SafetyFilter(plant)
    assert_promise_kept(drive(env, lambda state, step: [1], 200))
    assert env.parameter_ranges["mass"][1] == 1.2 and np.array(plant.path)[:, 0].max() > 0.9
    assert "The signal gust stays in [-0.3, 0.3]" in env.report()


def test_a_signal_beyond_its_range_is_named():
    problem = Problem.from_ode(gusty, 0.1, {"mass": (0.95, 1.05)}, **GUSTY)
    plant = Simulated(problem, gusty, [0, 0], {"mass": 1}, 999, lambda k, rng: {"gust": 0.9 * (-1) ** k})
    with pytest.warns(ModelMismatchWarning, match="a signal has left its range: check 'gust'"):
        drive(SafetyFilter(plant), lambda state, step: [0], 20)


def test_a_signal_that_nothing_can_hold_is_blamed():
    with pytest.raises(ProblemError, match="the signal 'gust'"):
        Problem.from_ode(gusty, 0.1, {"mass": 1}, **GUSTY | {"signals": {"gust": (-2, 2)}})


def relative(x, u, p):
    return [x[2] - x[1], u[0] / p["mass"], np.where(x[2] > 0, p["lead"], np.maximum(p["lead"], 0))]


def absolute(x, u, p):
    speeds = np.maximum([x[1] + 0.1 * (u[0] / p["mass"] - p["slope"]), x[3] + 0.1 * p["lead"]], 0)
    return [x[0] + 0.1 * x[1], speeds[0], x[2] + 0.1 * x[3], speeds[1]]


@pytest.mark.parametrize("brakes_at", [30, 90])
@pytest.mark.parametrize("form", ["relative", "absolute", "absolute, on a slope and disturbed"])
def test_a_follower_at_full_throttle_stops_close_behind_a_lead_that_stops(form, brakes_at):
    shared = {"action_limits": ([-6], [2]), "signals": {"lead": (-5, 2)}}
    if form == "relative":
        limits = ([2, -1, 0], [INF, 35, 40])
        problem, start = (
            Problem.from_ode(relative, 0.1, {"mass": (0.9, 1.1)}, state_limits=limits, **shared),
            [50, 20, 20],
        )
    else:
        more = {"context": {"slope": -0.5}, "disturbance": 0.1} if "slope" in form else {}
        problem, start = Problem.from_step(
            absolute,
            0.1,
            {"mass": (0.9, 1.1)} | ({} if more else {"slope": 0}),
            state_limits=([-INF, 0, -INF, -INF], [INF, 35, INF, INF]),
            constraints=lambda x, u, p: [x[0] + 2 - x[2]],
            **shared | more,
        ), [0, 20, 50, 20]  # fmt: skip
    equations = relative if form == "relative" else absolute

    def lead(step, rng):
        return {"lead": -5.0 if brakes_at <= step < brakes_at + 40 else 0.0}

    plant = Simulated(problem, equations, start, {"mass": 1.1, "slope": 0}, 999, lead)
    assert_promise_kept(drive(SafetyFilter(plant), lambda state, step: [2], 300))
    assert 2 <= (plant.state[0] if form == "relative" else plant.state[2] - plant.state[0]) < 5


def test_a_slope_that_the_brake_cannot_hold_is_uncertified():
    problem = Problem.from_step(
        absolute,
        0.1,
        {"mass": 1},
        state_limits=([-INF, 0, -INF, -INF], [INF, 35, INF, INF]),
        action_limits=([-6], [2]),
        signals={"lead": (-5, 2)},
        context={"slope": -0.5},
        constraints=lambda x, u, p: [x[0] + 2 - x[2]],
    )
    env = SafetyFilter(
        Simulated(problem, absolute, [0, 0, 5000, 0], {"mass": 1}, 9, lambda step, rng: {"lead": 0})
    )
    env.set_context(slope=-6.001)
    assert drive(env, lambda state, step: [-6], 1)[0]["safety_status"] == "uncertified"


def car(x, u, p):
    return [x[3] * np.cos(x[2]), x[3] * np.sin(x[2]), x[3] * np.tan(u[1]) / p["base"], u[0]]


def road(**keywords):
    limits = {
        "state_limits": ([-INF, -3, -0.5, 10], [INF, 3, 0.5, 30]),
        "action_limits": ([-5, -0.2], [2, 0.2]),
    }
    problem = Problem.from_ode(car, 0.05, {"base": (2.5, 3)}, **limits, **keywords)
    return Simulated(problem, car, [0, -1.5, 0, 15], {"base": 2.7}, 9999)


def test_a_car_that_may_not_stop_changes_lane_and_stays_on_the_road():
    plant = road(goal={1: 1.5, 3: 25}, sensor_noise=[0.01, 0.01, 0.001, 0.01])
    assert plan(plant, 160)[1:] == pytest.approx([1.5, 0, 25], abs=0.02)
    assert "These need never come to rest: x[0]" in plant.problem.report()
    assert_promise_kept(
        drive(SafetyFilter(plant), lambda state, step: [2, 0.2] if step % 90 < 45 else [-5, -0.2], 400)
    )


def test_it_passes_an_obstacle_in_its_lane():
    plant = road(goal={1: -1.5, 3: 20}, constraints=lambda x, u, p: obstacles.discs(x[:2], [80, -1.8], 2))
    assert plan(plant, 250)[1:] == pytest.approx([-1.5, 0, 20], abs=0.05)
    assert np.linalg.norm(np.array(plant.path)[:, :2] - [80, -1.8], axis=1).min() > 2


def pendulum(x, u, p):
    return [x[1], 10 * np.sin(x[0]) + u[0] / p["mass"] - 0.02 * x[1]]


def weak(**keywords):
    limits = {"state_limits": ([-INF, -6.8], [INF, 6.8]), "action_limits": ([-1], [1])}
    return Problem.from_ode(pendulum, 0.05, {"mass": (0.9, 1.1)}, **limits, **keywords)


def test_a_pendulum_with_a_tenth_of_the_torque_that_it_needs_is_swung_up():
    plant = Simulated(weak(goal=[2 * np.pi, 0], angles=[0]), pendulum, [np.pi, 0], {"mass": 1}, 999)
    assert plan(plant, 500) == pytest.approx([0, 0], abs=0.01)
    assert plant.problem.task_cost(plant.state) < 1e-4


def test_a_car_climbs_a_hill_by_first_backing_away():
    def hill(x, u, p):
        speed = x[1] + p["force"] * u[0] - 0.0025 * np.cos(3 * x[0])
        return [x[0] + speed, speed]

    limits = {"state_limits": ([-1.2, -0.07], [0.7, 0.07]), "action_limits": ([-1], [1])}
    problem = Problem.from_step(hill, 1, {"force": (0.0013, 0.0017)}, goal={0: 0.5}, **limits)
    assert plan(Simulated(problem, hill, [-0.5, 0], {"force": 0.0015}, 999), 200)[0] == pytest.approx(
        0.5, abs=0.01
    )


def test_a_wrap_that_is_not_declared_is_named():
    plant = Simulated(weak(angles=[0]), pendulum, [3, 1], {"mass": 1}, 999)
    with pytest.warns(ModelMismatchWarning, match=r"declare it with angles=\[0\]"):
        drive(SafetyFilter(plant, weak()), lambda state, step: [0], 400)


def test_what_is_not_periodic_cannot_be_an_angle():
    limits = {"state_limits": ([-INF, -1], [INF, 1]), "action_limits": ([-1], [1]), "angles": [0]}
    with pytest.raises(ProblemError, match="the equations change when it takes a full turn"):
        Problem.from_ode(lambda x, u, p: [x[1], u[0] - 0.1 * x[0]], 0.1, **limits)
    with pytest.raises(ProblemError, match="`constraints` change"):
        Problem.from_ode(lambda x, u, p: [x[1], u[0]], 0.1, constraints=lambda x, u, p: [x[0] - 1], **limits)


def test_an_angle_with_limits_is_read_in_their_turn():
    limits = {"state_limits": ([2, -1], [4, 1]), "action_limits": ([-1], [1]), "angles": [0]}
    problem = Problem.from_ode(lambda x, u, p: [x[1], u[0]], 0.1, **limits)
    assert problem.to_state([3.5 - 2 * np.pi, 0]) == pytest.approx([3.5, 0])


def test_reachers_free_shoulder_is_always_certified():
    pytest.importorskip("mujoco")
    problem = worlds.reacher_problem()
    counts = hostile.attack(SafetyFilter(gym.make("Reacher-v5"), problem), problem, "constant", 400, 0)
    assert (counts["violations"], counts["uncertified"], counts["alarmed episodes"]) == (0, 0, 0)


@pytest.mark.parametrize("task", scenes.TASKS)
def test_a_built_in_task_survives_its_worst_policy(task):
    env, rng = SafetyFilter(gym.make(task)), np.random.default_rng(0)
    policy = scenes.aimed(task, env.problem, rng)
    infos = drive(env, lambda seen, step: policy(seen), 120)
    assert_promise_kept(infos)
    assert task == scenes.SWING_UP or any(info["intervened"] for info in infos)


def test_the_built_in_tasks_are_solved_from_the_first_episode():
    robot = scenes.play(gym.make(scenes.ROBOT), range(10))
    assert all(episode[-1]["at_goal"] for episode in robot)
    (flight,) = scenes.play(gym.make(scenes.QUADROTOR, wind=0), range(1))
    assert len(flight) == 200 and np.sqrt(np.mean([info["task_cost"] for info in flight])) < 0.05
    (swing,) = scenes.play(gym.make(scenes.SWING_UP), range(1))
    assert len(swing) == 200 and abs(swing[-1]["seen"][0]) < 0.01
    ours, law = (
        scenes.play(gym.make(scenes.CRUISE), range(5), player)
        for player in (None, scenes.time_gap_law(1 / 3, 5 / 6))
    )
    assert not scenes.total(ours, "constraint_violation")
    assert scenes.total(ours, "task_cost") <= scenes.total(law, "task_cost")


def test_an_agent_counts_a_goal_the_short_way_round():
    agent = SafeMPC(problem=weak(goal=[3.0, None], angles=[0]))
    assert agent.problem.task_cost([-3.0, 0]) == pytest.approx((2 * np.pi - 6) ** 2 / np.pi**2)


def test_a_follower_in_gusts_that_can_never_stand_still_backs_away():
    def pushed(x, u, p):
        return relative(x, [u[0] + p["gust"]], p)

    signals, limits = {"lead": (-5, 2), "gust": (-0.3, 0.3)}, ([2, -5, -INF], [INF, 35, INF])
    problem = Problem.from_ode(
        pushed, 0.1, {"mass": (0.9, 1.1)}, state_limits=limits, action_limits=([-6], [2]), signals=signals
    )
    assert problem.backups[0].anchor[1] < 0

    def worst(step, rng):
        return {"lead": -5.0 * (60 <= step < 100), "gust": 0.3}

    plant = Simulated(problem, pushed, [50, 20, 20], {"mass": 1.1}, 999, worst)
    assert_promise_kept(drive(SafetyFilter(plant), lambda state, step: [2], 300))
    assert 2 <= plant.state[0] < 6


def test_a_follower_keeps_the_gap_that_is_its_goal():
    limits = {"state_limits": ([2, 0, 0], [INF, 33, 30]), "action_limits": ([-6], [2])}
    problem = Problem.from_ode(
        relative, 0.1, {"mass": (0.9, 1.1)}, goal={0: 30}, signals={"lead": (-3, 1.5)}, **limits
    )
    plant = Simulated(problem, relative, [60, 20, 20], {"mass": 1.1}, 999, lambda step, rng: {"lead": 0})
    assert plan(plant, 200) == pytest.approx([30, 20, 20], abs=0.1)


def test_a_car_with_little_grip_gets_round_an_obstacle_that_is_dead_ahead():
    def limits(x, u, p):
        return [*obstacles.discs(x[:2], [120, -1.5], 2.2), u[0] ** 2 + (x[3] ** 2 * u[1] / 2.5) ** 2 - 5**2]

    plant = road(goal={1: -1.5, 3: 20}, constraints=limits)
    assert plan(plant, 260)[1:] == pytest.approx([-1.5, 0, 20], abs=0.05)
    assert np.linalg.norm(np.array(plant.path)[:, :2] - [120, -1.5], axis=1).min() > 2.2
