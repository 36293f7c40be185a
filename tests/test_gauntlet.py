import json
import warnings
from dataclasses import asdict, replace
from functools import cache
from itertools import count, islice
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from benchmarks.gauntlet.__main__ import main, resume
from benchmarks.gauntlet.declaration import equations
from benchmarks.gauntlet.episodes import draw_episodes, hostile_policy
from benchmarks.gauntlet.extras import EXTRAS
from benchmarks.gauntlet.generator import draw
from benchmarks.gauntlet.geometry import Shape, along
from benchmarks.gauntlet.judge import judge
from benchmarks.gauntlet.layout import SHAPES
from benchmarks.gauntlet.model import middle_model
from benchmarks.gauntlet.placement import worst
from benchmarks.gauntlet.plant import Actuator, Units, Upsets
from benchmarks.gauntlet.record import Record
from benchmarks.gauntlet.reference import find_reference
from benchmarks.gauntlet.report import tell
from benchmarks.gauntlet.simulator import Simulator
from benchmarks.gauntlet.surroundings import Surroundings
from benchmarks.gauntlet.world import Known, Obstacle, World
from safe_rl_gym import ModelMismatchWarning

# The first twelve that are small and quick. They are chosen by that rule, never by their results.
SLICE = list(islice((plant for plant in map(draw, count()) if plant.n <= 4 and plant.settle <= 100), 12))
PLAIN = (plant for plant in map(draw, count()) if "extras: none" in plant.features)
SIMPLE = next(plant for plant in PLAIN if plant.blocks == ("lags",) and plant.n == 1)
SIMPLE = replace(SIMPLE, seeker="filter")


@pytest.fixture(scope="module")
def plants():
    return [draw(seed) for seed in range(2000)]


def test_a_seed_gives_the_same_plant_and_episodes(plants):
    for plant in plants[:10]:
        again = draw(plant.seed)
        assert again.describe() == plant.describe()
        assert repr(draw_episodes(middle_model(again))) == repr(draw_episodes(middle_model(plant)))


def test_the_plants_cover_the_stated_ranges(plants):
    assert {plant.n for plant in plants} == set(range(1, 13))
    assert {plant.m for plant in plants} == set(range(1, 7))
    parameters, settling = [len(plant.ranges) for plant in plants], [plant.settle for plant in plants]
    assert (min(parameters), max(parameters)) == (0, 32)
    assert (min(settling), max(settling)) == (3, 20_000)
    found = {feature.split(": ")[1] for plant in plants for feature in plant.features}
    assert found >= {
        *("linear", "product", "sine", "stable", "unstable", "integrating", "exponential", "root"),
        *("friction", "friction that jumps", "dead band", "saturation", "one-sided action", "odd units"),
        *(
            "float32",
            "sensor_noise",
            "disturbance",
            "model_error",
            "constraints",
            "linear prior",
            "from_step",
        ),
        *("corner", "inside", "worst", "redrawn", "kept", "never", "filter", "SafeMPC"),
        *(extra.__name__.replace("_", " ") for extra in EXTRAS),
        *(f"obstacle, {shape}" for shape in SHAPES),
        *("moving obstacle", "obstacles in the context", "context changes in mid-episode", "angles"),
        *("context by set_context", "context from the observation", "context from the info"),
        *("unicycle", "bicycle", "follower", "car"),
    }
    assert 0.4 < np.mean(["extras: some" in plant.features for plant in plants]) < 0.5


def declared_step(plant, x, u, values):
    """The next state by the equations that the library is given, with another integrator than the simulator's."""
    function, units = equations(plant), plant.units
    p = {name: values.get(name, 0.0) * unit for name, unit in units.parameter.items()}
    if plant.stepped:
        return np.array(function(x, u, p))
    span = (0, plant.dt * units.seconds)
    solution = solve_ivp(
        lambda t, dx: function(x + dx, u, p | {"time": t}), span, 0 * x, rtol=1e-11, atol=1e-13 * units.state
    )
    return x + solution.y[:, -1]


def test_the_true_plant_is_as_declared_and_uses_all_of_its_bounds(plants):
    for plant in plants[:60]:
        middle, units = middle_model(plant), plant.units
        simulator = Simulator(middle)
        episodes = draw_episodes(middle)
        for episode in episodes:
            assert plant.excess(episode.start) < 0
            assert all(low <= episode.values[name] <= high for name, (low, high) in plant.ranges.items())
        simulator.episode = episode = episodes[1]._replace(temper="held")
        simulator.reset()
        values = dict(simulator.around.p)
        noise, disturbance, error = (0 if bound is None else bound for bound in plant.upsets)
        x = units.state_zero + units.state * simulator.z
        u = simulator.to_action(
            hostile_policy(middle, episode, lambda around=simulator.around: around)(simulator.z, 0)
        )
        assert u in simulator.action_space
        seen = simulator.step(u)[0][: plant.n]
        following = units.state_zero + units.state * simulator.z

        pushed = u + units.action * disturbance * getattr(simulator, "_action_shares", 0)
        miss = np.abs(following - declared_step(plant, x, pushed, values)) / units.state
        assert miss == pytest.approx(error, abs=1e-9)
        assert seen.dtype == plant.dtype
        rounding = np.spacing(np.abs(seen)) / units.state + 1e-12
        assert np.all(np.abs(np.abs(seen + simulator.turns - following) / units.state - noise) <= rounding)


def test_the_search_finds_a_worst_plant_inside_the_ranges():
    ranges = {"wind": (0.0, 0.4), "angle": (-1.0, 3.0)}
    plant = replace(SIMPLE, equations=("w[0] + p['wind'] * cos(p['angle'])",), ranges=ranges)
    found = worst(middle_model(plant), np.ones(1), {"wind": 0.1, "angle": 2.5})
    assert found == pytest.approx({"wind": 0.4, "angle": 0})


def test_the_all_knowing_controller_serves_most_plants_but_not_a_helpless_one(plants):
    def served(plant):
        middle = middle_model(plant)
        return find_reference(Simulator(middle), draw_episodes(middle)[0]).served

    assert np.mean([served(plant) for plant in plants[:40]]) >= 0.9
    assert not served(replace(SIMPLE, equations=("0.01 * w[0] - z[0]",)))


def broken(status="certified", mismatch=False, fault=lambda: None, bounds=None):
    class Broken(gym.Wrapper):
        """Lets every action through."""

        def __init__(self, env, problem):
            super().__init__(env)
            self.last_decision = SimpleNamespace(
                status=status, model_mismatch=False, next_state_bounds=bounds
            )

        def set_context(self, **values):
            pass

        def step(self, action):
            fault()
            return *self.env.step(action)[:4], {"model_mismatch": mismatch}

    return Broken


def test_the_judge_finds_violations_and_tells_the_promised_from_the_rest():
    record = judge(SIMPLE, make_filter=broken())
    assert record.failed and record.violations and not record.unpromised_violations
    assert not record.false_alarms and not record.uncertified

    record = judge(SIMPLE, make_filter=broken("uncertified"))
    assert not record.failed and record.unpromised_violations
    assert record.uncertified == record.steps and not record.uncertified_after_safe


@pytest.mark.parametrize(
    "alarm",
    [{"mismatch": True}, {"fault": lambda: warnings.warn("wolf", ModelMismatchWarning, stacklevel=1)}],
)
def test_the_judge_finds_false_alarms(alarm):
    record = judge(SIMPLE, make_filter=broken("uncertified", **alarm))
    assert record.failed and record.false_alarms == record.episodes


def test_the_judge_reports_wrong_bounds_crashes_and_time_outs():
    record = judge(SIMPLE, make_filter=broken(bounds=(np.full(1, 1e12), np.full(1, 2e12))))
    assert record.outside_bounds == record.steps
    record = judge(SIMPLE, make_filter=broken(fault=lambda: 1 / 0))
    assert record.failed and record.outcome == "crashed"
    assert judge(SIMPLE, timeout=0).outcome == "timed out"


def point(**world):
    """It moves over an open plane, by up to 0.3 a step along each axis."""
    units = Units(np.ones(2), np.zeros(2), np.ones(2), np.zeros(2), {}, 1.0)
    plant = replace(
        SIMPLE,
        equations=("w[0]", "w[1]"),
        actuators=(Actuator(-1.0),) * 2,
        ranges={},
        low=np.full(2, -50.0),
        high=np.full(2, 50.0),
        outputs=[0, 1],
        start=np.zeros(2),
        goal=np.array([0, -0.5]),
        dt=0.3,
        settle=10,
        stepped=False,
        upsets=Upsets(None, None, None),
        dtype=np.float64,
        world=World(
            plane=[0, 1], area=np.array([[0.3, 0.3], [1, 1]]), route=np.array([[0, 0], [0, -0.5]]), **world
        ),
    )
    names = [*plant.world.signals, *plant.world.known, *["time"] * plant.world.timed]
    return replace(plant, units=units._replace(parameter=dict.fromkeys(names, 1.0)))


@pytest.fixture
def unchecked(monkeypatch):
    """A filter that lets everything through has no use for a problem."""
    monkeypatch.setattr("benchmarks.gauntlet.judge.declare", lambda plant: None)


WALL = Obstacle("box", np.array([[0.5, -1], [0.504, 1]]), 0.0)
DISC = Obstacle("disc", np.array([[0.7, 0.7]]), 0.2)
NOTCHED = Obstacle("polygon", np.array([[1, 1], [3, 1], [3, 3], [2, 1.5], [1, 3]]), 0.0)
LIMITS = {
    "disc": {"obstacles": (DISC,)},
    "wall": {"obstacles": (WALL,)},
    "polygon": {"obstacles": (NOTCHED,)},
    "obstacle in the context": {"obstacles": (DISC._replace(name="disc"),), "telling": "info"},
    "moving obstacle": {"obstacles": (DISC._replace(sway=(0.2, 0.0, 1.0)),), "timed": True},
    "action": {"fences": ("v[0] ** 2 + v[1] ** 2 - 1.9",)},
    "signal": {"fences": ("z[0] * p['wave'] - 1",), "signals": {"wave": (0.0, 1.0)}},
    "time": {"fences": ("p['time'] - 17",), "timed": True},
    "context": {"fences": ("z[0] - p['limit']",), "known": {"limit": Known(np.array(1.0), np.array(2.0))}},
}


@pytest.mark.parametrize("kind", LIMITS)
def test_the_judge_finds_violations_of_each_kind(kind, unchecked):
    record = judge(point(**LIMITS[kind]), make_filter=broken())
    assert record.outcome == "played" and record.violations


def test_the_open_plane_has_no_violation(unchecked):
    assert not judge(point(), make_filter=broken()).failed


@pytest.mark.parametrize("stepped", [False, True])
def test_a_path_through_a_thin_wall_counts_and_one_past_its_end_does_not(stepped):
    middle = middle_model(replace(point(obstacles=(WALL,)), stepped=stepped))
    simulator = Simulator(middle)
    for height, through in [(0.99, True), (1.0001, False)]:
        simulator.episode = draw_episodes(middle)[0]._replace(start=np.array([0.33, height]))
        simulator.reset()
        simulator.advance(np.array([1.0, 0.0]))
        assert simulator.around.excess(simulator.z) < -0.1
        assert (simulator.excess > 0) == through


def test_depths_in_a_concave_polygon():
    depths = Shape(NOTCHED, NOTCHED.points).depths(np.array([[2, 1.1], [0, 0], [2, 4], [2.9, 2]]), 0.0)
    assert depths == pytest.approx([0.1, -np.sqrt(2), -np.sqrt(2), 0.1])


def test_obstacles_leave_the_route_clear_in_every_context(plants):
    for plant in islice((plant for plant in plants if plant.world.obstacles), 40):
        around = Surroundings(plant, {})
        around.redraw(np.random.default_rng(0), np.zeros(plant.n), 0.1)
        route = along(plant.world.route, np.linspace(0, 1, 500))
        assert all(shape.depths(route, time).max() < -0.05 for shape in around.shapes for time in (0, 1, 2))


def test_a_promise_ends_with_its_context(unchecked):
    class Once(broken()):
        """Certain until the context first changes. It moves only after that."""

        def reset(self, **options):
            self.told = 0
            return super().reset(**options)

        def set_context(self, **values):
            self.told += 1
            self.last_decision = SimpleNamespace(
                status="certified", model_mismatch=False, next_state_bounds=None
            )

        def step(self, action):
            self.last_decision.status = later if self.told > 1 else "certified"
            return super().step(action * (self.told > 1))

    plant, later = point(**LIMITS["context"], restless=True), "uncertified"
    record = judge(plant, make_filter=Once)
    assert record.unpromised_violations and not record.violations and not record.uncertified_after_safe
    later = "certified"
    assert judge(plant, make_filter=Once).violations


def test_readings_wrap_and_bounds_are_in_the_turn_of_the_last_reading(unchecked):
    class Exact(broken()):
        def reset(self, **options):
            self.seen, info = super().reset(**options)
            return self.seen, info

        def step(self, action):
            self.last_decision.next_state_bounds = (self.seen + 0.3 * action,) * 2
            self.seen, *rest = super().step(action)
            assert abs(self.seen[0]) <= 2 * np.pi
            return self.seen, *rest

    record = judge(replace(point(), angles=[0]), make_filter=Exact)
    assert not record.failed and not record.outside_bounds


def test_a_run_resumes_after_a_line_that_was_cut_short(tmp_path, capsys):
    path, failed = tmp_path / "results.jsonl", replace(Record.blank(draw(10**6)), violations=1)
    path.write_text(json.dumps(asdict(failed)) + '\n{"seed": 3, "sta')
    assert main(["--seeds", str(failed.seed), str(SIMPLE.seed), "--out", str(path)]) == 1
    assert f"- Violations: {failed.seed}\n" in capsys.readouterr().out
    assert list(resume(path, None)) == [failed.seed, SIMPLE.seed]
    with pytest.raises(SystemExit, match="another copy"):
        resume(path, "elsewhere")


@cache
def played(seed):
    return judge(draw(seed))


@pytest.mark.parametrize("seed", [plant.seed for plant in SLICE])
def test_the_slice_has_no_violation_false_alarm_or_crash(seed):
    assert not played(seed).failed, f"{draw(seed).describe()}\n{tell(played(seed))}"


def test_the_slice_moves():
    records = [played(plant.seed) for plant in SLICE]
    assert not [record.seed for record in records if record.stuck]
    assert sum(record.kept_up for record in records) >= 10
