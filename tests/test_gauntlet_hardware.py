from dataclasses import replace
from functools import cache
from itertools import count, islice
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from benchmarks.gauntlet.declaration import declare, sensors
from benchmarks.gauntlet.episodes import draw_episodes
from benchmarks.gauntlet.equipment import FIRST_SEED, KITS
from benchmarks.gauntlet.generator import draw
from benchmarks.gauntlet.hardware import Hardware, Sensor
from benchmarks.gauntlet.judge import judge
from benchmarks.gauntlet.model import middle_model
from benchmarks.gauntlet.plant import Actuator, Units, Upsets
from benchmarks.gauntlet.reference import find_reference
from benchmarks.gauntlet.report import summarise, tell
from benchmarks.gauntlet.simulator import Simulator
from benchmarks.gauntlet.world import World
from safe_rl_gym.guarded_step import decide_all

# The first eight that are small and quick. They are chosen by that rule, never by their results.
SLICE = list(islice((each for each in map(draw, count(FIRST_SEED)) if each.n <= 2 and each.settle <= 50), 8))
SENSOR = (Sensor("z[0]", 0, 0.0, 1.0),)


@pytest.fixture(scope="module")
def plants():
    return [draw(FIRST_SEED + offset) for offset in range(300)]


def test_only_high_seeds_have_hardware_and_they_cover_every_kind(plants):
    assert not any(draw(seed).hardware.present for seed in range(FIRST_SEED - 50, FIRST_SEED))
    assert all(plant.hardware.present for plant in plants)
    sensed = {name.split(": ")[1] for plant in plants if plant.hardware.sensors for name in plant.features}
    assert sensed >= {
        *("hidden states", "mixed readings", "nonlinear readings", "sine and cosine"),
        *("uncertain gain", "uncertain offset", "dropped readings", "wild readings"),
        *(f"{manner} noise" for manner in ("hostile", "quantised", "biased", "Gaussian", "no")),
        *("start near a rest", "start open where read", "no start", "delay of several steps"),
        *("obstacle, disc", "additive signal", "context from the observation", "periodic load"),
        *("angles", "odd units", "float32"),
    }
    kits = {name for plant in plants for name in plant.features if name.startswith("kit")}
    assert len(kits) == len(KITS)


def test_starts_and_readings_are_as_declared_and_use_all_of_their_bounds(plants):
    corners = 0
    for plant in [plant for plant in plants if plant.hardware.sensors][:40]:
        middle, hardware, units = middle_model(plant), plant.hardware, plant.units
        episodes = draw_episodes(middle)
        for episode in episodes if hardware.start is not None else ():
            room = np.minimum(episode.start - hardware.start[0], hardware.start[1] - episode.start)
            assert room.min() > -1e-12 and plant.excess(episode.start) < 0
            corners += room.max() < 1e-12
        simulator = Simulator(
            middle_model(replace(plant, hardware=replace(hardware, deviation=None, glitches=())))
        )
        simulator.episode = episodes[1]._replace(temper="held")
        seen = simulator.reset()[0][: plant.readings]
        p = {name: simulator.around.p.get(name, 0.0) * unit for name, unit in units.parameter.items()}
        error = seen - np.array(sensors(plant)(units.state_zero + units.state * simulator.z, p))
        for j, sensor in enumerate(hardware.sensors):
            wraps = sensor.plain and sensor.state in plant.angles
            off = abs(error[j] - wraps * 2 * np.pi * np.round(error[j] / (2 * np.pi)))
            bound = 0 if hardware.noise is None else hardware.noise[j] * sensor.unit
            rounding = np.spacing(abs(seen[j])) + 1e-12 * sensor.unit
            assert off <= bound + (1e-12 * sensor.unit if bound else rounding)
            assert hardware.manner != "hostile" or off >= bound - 2 * rounding
    assert corners > 100


def line(limit=1000.0, **hardware):
    """It moves along a line, by up to 0.3 a step."""
    return replace(
        draw(0),
        features=("hardware: sensors",),
        equations=("w[0]",),
        actuators=(Actuator(-1.0),),
        ranges={},
        low=np.array([-limit]),
        high=np.array([limit]),
        constraints=None,
        outputs=[0],
        start=np.zeros(1),
        goal=np.array([0.5]),
        dt=0.3,
        settle=10,
        stepped=True,
        units=Units(np.ones(1), np.zeros(1), np.ones(1), np.zeros(1), {}, 1.0),
        upsets=Upsets(None, None, None),
        dtype=np.float64,
        seeker="filter",
        world=World(),
        angles=[],
        clips={},
        vehicle=None,
        steady=None,
        hardware=Hardware(**hardware),
    )


def test_actions_come_late_and_the_reference_keeps_to_the_hardware():
    middle = middle_model(line(delay=2, rate=np.array([0.5])))
    simulator, episode = Simulator(middle), draw_episodes(middle)[0]
    assert find_reference(simulator, episode).served

    simulator.resting, places, too_fast = np.array([0.1]), [], []
    simulator.reset()
    for action in (0.6, 1.0, 0.4, 0.0):
        places.append(simulator.step(np.array([action]))[0][0])
        too_fast.append(simulator.excess > 1e-9)
    assert places == pytest.approx(0.3 * np.cumsum([0.1, 0.1, 0.6, 1.0]))
    assert too_fast == [False, False, True, False]

    sluggish = middle_model(line(rate=np.array([1e-4])))
    assert not find_reference(Simulator(sluggish), episode).served


@pytest.fixture
def play(monkeypatch):
    """Judges a filter that takes each reading for the state. `react(filter, action)` may change what it does."""
    monkeypatch.setattr("benchmarks.gauntlet.judge.declare", lambda plant: None)
    monkeypatch.setattr("benchmarks.gauntlet.judge.resting_action", lambda plant, problem: np.zeros(1))

    class Naive(gym.Wrapper):
        def __init__(self, env, error, react):
            super().__init__(env)
            self.error, self.react = error, react

        def reset(self, **options):
            self.seen, info = super().reset(**options)
            self.status, self.alarm, self.last = "certified", False, np.zeros(1)
            return self.seen, info

        def step(self, action):
            self.last = self.react(self, action)
            sound = abs(self.seen[0]) < 2
            self.last_decision = SimpleNamespace(
                status=self.status,
                model_mismatch=self.alarm,
                next_state_bounds=None,
                state_bounds=(self.seen - self.error, self.seen + self.error) if sound else (-1e9, 1e9),
            )
            self.seen, *rest, _ = self.env.step(self.last)
            return self.seen, *rest, {"model_mismatch": False}

    def play(plant, error=1e9, react=lambda guard, action: action):
        record = judge(plant, make_filter=lambda env, problem: Naive(env, error, react))
        assert record.outcome == "played", tell(record)
        return record

    return play


def test_the_judge_finds_an_action_beyond_the_rate(play):
    def within(rate):
        return lambda guard, action: np.clip(action, guard.last - rate, guard.last + rate)

    plant = line(rate=np.array([0.5]))
    assert not play(plant, react=within(0.5)).failed
    assert play(plant, react=within(0.500001)).violations


def test_the_judge_finds_a_filter_that_ignores_the_delay(play):
    def fenced(guard, action):
        return np.clip(action, (-1 - guard.seen) / 0.3, (1 - guard.seen) / 0.3).clip(-1, 1)

    assert not play(line(1.0), react=fenced).failed
    assert play(line(1.0, delay=1), react=fenced).violations


@pytest.mark.parametrize("manner", ["hostile", "quantised", "biased"])
def test_the_judge_finds_a_state_outside_the_set(play, manner):
    plant = line(sensors=SENSOR, noise=np.array([0.007]), manner=manner)
    assert not play(plant, 0.007).failed
    record = play(plant, 0.0065)
    assert record.failed and record.outside_set and not record.outside_set_gaussian
    assert f"- Outside the set: {plant.seed}\n" in summarise([record])


def test_gaussian_noise_is_counted_apart(play):
    record = play(line(sensors=SENSOR, deviation=np.array([0.01])), 0.01, lambda guard, action: 0 * action)
    assert not record.failed and record.outside_set_gaussian / record.steps == pytest.approx(0.32, abs=0.05)


@pytest.mark.parametrize("kind", ["dropped", "wild"])
def test_what_follows_a_glitch_is_counted_apart_until_the_next_safe_status(play, kind):
    def panic(status, alarm=False):
        """It stands still until a bad reading, and then runs away under this status."""

        def react(guard, action):
            bad = not abs(guard.seen[0]) < 2
            guard.status = "uncertified" if bad else status if guard.last.any() else "certified"
            guard.alarm = alarm and bad
            return np.ones(1) * (bad or guard.last.any())

        return react

    plant = line(1.5, sensors=SENSOR, glitches=(kind,))
    record = play(plant, react=panic("uncertified"))
    assert record.glitches and record.glitch_violations and record.glitch_uncertified == record.uncertified
    assert not record.failed and not record.uncertified_after_safe
    assert play(plant, react=panic("certified")).violations

    record = play(plant, react=panic("uncertified", alarm=True))
    assert (bool(record.glitch_alarms), bool(record.false_alarms)) == (kind == "wild", kind == "dropped")


def test_a_load_that_holds_the_plant_far_off_under_a_bent_sensor_is_not_refused():
    assert declare(draw(100_090)).backups


def test_a_built_problem_with_constraints_compiles_no_second_guard():
    problem = declare(replace(line(1.0, delay=1), world=World(fences=("z[0] ** 2 - 0.8",))))
    assert problem.safeguards.certifies(np.zeros((1, 1))).all()
    assert len(decide_all.signatures) == 1


@cache
def played(seed):
    return judge(draw(seed))


@pytest.mark.parametrize("seed", [plant.seed for plant in SLICE])
def test_the_slice_has_no_violation_false_alarm_lost_state_or_crash(seed):
    assert not played(seed).failed, f"{draw(seed).describe()}\n{tell(played(seed))}"


def test_the_slice_moves():
    assert sum(played(plant.seed).kept_up for plant in SLICE) >= 7


@pytest.mark.parametrize("seed", [100_139, 100_180], ids=["dropped", "wild"])
def test_a_plan_that_lacks_a_reading_is_still_followed(seed):
    record = played(seed)
    assert record.glitches and not (record.glitch_violations or record.failed)


def test_a_set_that_grows_huge_is_given_up_before_rounding_spoils_it():
    record = played(110_153)
    assert record.doubted and not record.failed
