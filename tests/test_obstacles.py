"""The ready-made shapes, against matplotlib's geometry, and agents and filters among them."""

import numpy as np
import pytest
from matplotlib.path import Path

from benchmarks.worlds import INF, Simulated, puck, puck_problem
from safe_rl_gym import Problem, ProblemError, SafeMPC, SafetyFilter, obstacles

POCKET = [(-1, 1.5), (1, 1.5), (1, -1.5), (-1, -1.5), (-1, -1.3), (0.8, -1.3), (0.8, 1.3), (-1, 1.3)]
STAR = [((1 + k % 2) * np.cos(k * np.pi / 5), (1 + k % 2) * np.sin(k * np.pi / 5)) for k in range(10)]
TRIANGLE = [(0, 0), (2, 0.3), (0.5, 1.7)]
POINTS = np.random.default_rng(0).uniform(-2.2, 2.2, (300, 2))


@pytest.mark.parametrize("turning", [1, -1])
@pytest.mark.parametrize(
    "corners", [POCKET, STAR, TRIANGLE, [*TRIANGLE, TRIANGLE[0]], [(0, 0), (1, 0), (2, 0), (1, 1)]]
)
def test_a_polygon_is_positive_exactly_inside(corners, turning):
    inside = [obstacles.polygons(point, corners[::turning])[0] > 0 for point in POINTS[:150]]
    assert inside == Path(corners).contains_points(POINTS[:150]).tolist() and any(inside)


def test_discs_and_boxes_are_positive_exactly_inside():
    centres, radii = np.array([[0.5, 0], [-1, 1]]), np.array([1, 0.6])
    for point in POINTS:
        assert (
            (obstacles.discs(point, centres, radii) > 0) == (np.linalg.norm(point - centres, axis=1) < radii)
        ).all()
        assert (obstacles.boxes(point, [1, -1], [-1, 0], 0.1)[0] > 0) == (
            abs(point - [0, -0.5]) < [1.1, 0.6]
        ).all()


def test_near_an_edge_a_value_is_the_depth():
    assert obstacles.discs([0, 0, 1.99], [0, 0, 0], 2) == pytest.approx([0.01], rel=0.01)
    assert obstacles.polygons([0.5, 0.01], [(0, 0), (1, 0), (1, 1)]) == pytest.approx([0.01])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (lambda x: obstacles.discs(x, [[0, 0]], 1), r"centres must have shape \(count, 4\)"),
        (lambda x: obstacles.discs(x[:2], [[0, 0]], -1), "radii must be positive"),
        (lambda x: obstacles.discs(x[:2], [[0, 0], [1, 1]], [1, 2, 3]), "one for each of the 2"),
        (lambda x: obstacles.polygons(x[:2], [(0, 0), (1, 1), (1, 0), (0, 2)]), "must not cross"),
        (lambda x: obstacles.polygons(x[:2], [(0, 0), (1, 1)]), "three corners"),
        (lambda x: [1 if x[0] > 0 else -1], "cannot be traced"),
        (lambda x: obstacles.discs(x[:2], np.ones((300, 2)), 1), "the limit is 256"),
    ],
)
def test_bad_constraints_are_refused_with_the_cause(values, message):
    with pytest.raises(ProblemError, match=message):
        puck_problem(constraints=lambda x, u, p: values(x))


def test_a_goal_inside_an_obstacle_is_refused():
    with pytest.raises(ProblemError, match="outside row 1 of `constraints`"):
        puck_problem(
            goal={0: 1, 1: 0}, constraints=lambda x, u, p: obstacles.discs(x[:2], [[3, 3], [1, 0]], 0.5)
        )


def drive(env, policy, steps):
    (state, _), infos = env.reset(seed=0), []
    for step in range(steps):
        state, *_, info = env.step(np.array(policy(state, step), float))
        infos.append(info)
    return infos


def plan(env, steps):
    SafeMPC(env).learn(steps)
    assert env.steps == steps  # a violation would have begun another episode
    return env.state


def test_nothing_tunnels_through_a_wall_that_is_thinner_than_a_step():
    problem = puck_problem(0.25, constraints=lambda x, u, p: obstacles.boxes(x[:2], [0, -9], [0.001, 9]))
    plant = Simulated(problem, puck, [-4, 0, 0, 0], {"mass": 1.4}, 99)
    infos = drive(SafetyFilter(plant), lambda state, step: [2, np.sin(step / 5)], 60)
    assert -0.2 < np.array(plant.path)[:, 0].max() < 0
    assert "uncertified" not in [info["safety_status"] for info in infos]


@pytest.mark.parametrize(
    ("values", "context"),
    [
        (lambda x, p: obstacles.polygons(x[:2], p["corners"]), {"corners": TRIANGLE}),
        (lambda x, p: obstacles.polygons(x[:2], np.array(TRIANGLE) + p["shift"]), {"shift": [0, 0]}),
        (lambda x, p: obstacles.polygons(x[:2], np.array(TRIANGLE) + 0 * p["time"] + [0, 0]), None),
    ],
    ids=["corners in the context", "shifted by the context", "fixed"],
)
def test_a_policy_that_aims_at_a_polygon_only_comes_close(values, context):
    problem = puck_problem(constraints=lambda x, u, p: values(x, p), context=context)
    plant = Simulated(problem, puck, [-3, -2, 0, 0], {"mass": 0.7}, 999)
    drive(SafetyFilter(plant), lambda state, step: np.clip(4 * ([0.8, 0.7] - state[:2]), -2, 2), 200)
    path = np.array(plant.path)[:, :2]
    assert not Path(TRIANGLE).contains_points(path).any()
    assert np.linalg.norm(path - [0.8, 0.7], axis=1).min() < 1.2


def test_an_obstacle_on_a_known_path_is_let_pass():
    problem = puck_problem(
        goal={0: 3, 1: 0},
        constraints=lambda x, u, p: obstacles.discs(x[:2], [0.1 * p["time"], p["time"] - 3], 0.7),
    )
    assert plan(Simulated(problem, puck, [-3, 0, 0, 0], {"mass": 1}, 999), 220)[:2] == pytest.approx(
        [3, 0], abs=0.05
    )


@pytest.mark.parametrize(
    ("start", "values"),
    [
        (-3, lambda x: obstacles.discs(x[:2], [0, 0], 1)),
        (-3, lambda x: obstacles.boxes(x[:2], [0, -3], [0.01, 3])),
        (0, lambda x: obstacles.polygons(x[:2], POCKET)),
    ],
    ids=["a disc dead ahead", "a long thin wall", "a pocket"],
)
def test_the_planner_gets_round(start, values):
    problem = puck_problem(0.1, goal={0: 2.5, 1: 0}, constraints=lambda x, u, p: values(x))
    end = plan(Simulated(problem, puck, [start, 0, 0, 0], {"mass": 1.1}, 999), 160)
    assert end[:2] == pytest.approx([2.5, 0], abs=0.05)


@pytest.mark.parametrize("slowest", [-1, 0], ids=["reversing", "forwards only"])
def test_a_wheeled_robot_on_open_ground_leaves_a_pocket(slowest):
    def robot(x, u, p):
        return [x[3] * np.cos(x[2]), x[3] * np.sin(x[2]), u[1], u[0] / p["mass"]]

    problem = Problem.from_ode(
        robot,
        0.1,
        {"mass": (0.8, 1.2)},
        state_limits=([-INF, -INF, -np.pi, slowest], [INF, INF, np.pi, 1.5]),
        action_limits=([-2, -2], [2, 2]),
        goal={0: 2, 1: 0},
        angles=[2],
        constraints=lambda x, u, p: obstacles.polygons(x[:2], POCKET),
    )
    assert plan(Simulated(problem, robot, [0] * 4, {"mass": 1.1}, 999), 200)[:2] == pytest.approx(
        [2, 0], abs=0.1
    )


def test_a_friction_circle_bounds_the_action_and_leaves_most_of_it():
    problem = puck_problem(constraints=lambda x, u, p: [u @ u - 1.5**2])
    plant = Simulated(problem, puck, [-4, -4, 0, 0], {"mass": 1}, 999)
    infos = drive(SafetyFilter(plant), lambda state, step: [2, 2] if step % 80 < 50 else [-2, 1], 160)
    sizes = np.linalg.norm([info["applied_action"] for info in infos], axis=1)
    assert sizes.max() <= 1.5 and sizes[:3].min() > 1.2


def test_a_battery_charges_at_its_terminal_voltage_whatever_its_resistance():
    def battery(x, u, p):
        return [u[0] / 7200, (0.02 * u[0] - x[1]) / 30]

    problem = Problem.from_ode(
        battery,
        5,
        {"resistance": (0.04, 0.06)},
        state_limits=([0, -1], [1, 1]),
        action_limits=([-6], [6]),
        constraints=lambda x, u, p: [3.2 + x[0] + x[1] + p["resistance"] * u[0] - 4.2],
    )
    plant = Simulated(problem, battery, [0.5, 0], {}, 999)
    currents = [
        info["applied_action"][0] for info in drive(SafetyFilter(plant), lambda state, step: [6], 200)
    ]
    states = np.array(plant.path[:-1:4])
    assert 4.19 < (3.2 + states.sum(axis=1) + 0.06 * np.array(currents)).max() <= 4.2
    assert plant.state[0] > 0.85


@pytest.mark.parametrize("seed", [2, 4, 5])
def test_a_plan_that_ends_up_through_a_cluster_is_replaced(seed):
    centres = np.random.default_rng(seed).uniform(-4, 4, (100, 2))
    problem = puck_problem(
        goal=[4.5, 4.5, None, None],
        context={"centres": centres},
        constraints=lambda x, u, p: obstacles.discs(x[:2], p["centres"], 0.2),
    )
    plant = Simulated(problem, puck, [-4.5, -4.5, 0, 0], {"mass": 1.1}, 999)
    assert plan(plant, 340)[:2] == pytest.approx([4.5, 4.5], abs=0.1)


@pytest.mark.parametrize(
    "limit",
    [
        lambda x, u, p: obstacles.boxes(x[:2], [0, -4], [0.3, 4]),
        lambda x, u, p: obstacles.discs(x[:2], [4 - 0.8 * p["time"], 0], 0.6),
    ],
    ids=["a long wall", "a walker who comes head-on"],
)
def test_what_has_no_slope_to_either_side_is_got_round(limit):
    plant = Simulated(
        puck_problem(goal=[3, 0, None, None], constraints=limit), puck, [-3, 0, 0, 0], {"mass": 1.1}, 999
    )
    assert plan(plant, 350)[:2] == pytest.approx([3, 0], abs=0.05)
