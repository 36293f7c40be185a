"""Nothing is lost in a file or a copy."""

import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from safe_rl_gym import CautiousMPC, FileFormatError, ModelMismatchWarning, SafeMPC, SafetyFilter, StandStill
from safe_rl_gym.guarded_step import Plans
from safe_rl_gym.storage.plans import LARGEST_VALUES, USED_SHAPES, fields_of
from safe_rl_gym.timekeeper import Timekeeper
from tests.plants import (
    assert_continue_alike,
    belief,
    built_in,
    cart,
    cart_problem,
    column,
    drive,
    episode,
    full_ahead,
    play,
    shared_cart_problem,
    toy,
)

FORMAT_1 = Path(__file__).with_name("agent_format_1.npz")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs" / "agent"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "agent.npz"
    SafeMPC(toy()).learn(10).save(path)
    return path


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(SafeMPC, {}), (SafeMPC, {"preset": "paper"}), (CautiousMPC, {"beta": 2}), (StandStill, {})],
)
def test_a_loaded_agent_resumes_mid_episode(path, kind, settings):
    env = built_in()
    agent = kind(env, seed=0, **settings).learn(50)
    agent.set_goal({0: 1.5})
    observation = episode(agent, env, steps=12).states[-1]
    agent.save(path)
    assert list(path.parent.iterdir()) == [path]
    assert_continue_alike(agent, kind.load(path, env), env, observation)


RESUME = """
import sys
from pathlib import Path
from safe_rl_gym import SafeMPC
from tests.plants import play, toy
env = toy()
observation, _ = env.reset(options={"state": [float(value) for value in sys.argv[2:]]})
print(play(SafeMPC.load(sys.argv[1], env), env, observation, 20).actions.tolist())
"""


def test_it_resumes_in_a_new_process(path):
    env = toy()
    agent = SafeMPC(env)
    observation = episode(agent, env, steps=8).states[-1]
    agent.save(path)
    output = subprocess.check_output([sys.executable, "-c", RESUME, path, *map(str, observation)])
    assert json.loads(output) == play(agent, env, observation, 20).actions.tolist()


def test_an_agent_loaded_without_its_environment_acts_the_same(path):
    env = toy(dtype=np.float64)
    agent = SafeMPC(env)
    observation = episode(agent, env, steps=20).states[-1]
    agent.save(path)
    assert_continue_alike(agent, SafeMPC.load(path, problem=shared_cart_problem()), env, observation)


def test_the_random_state_is_saved(path):
    agent = SafeMPC(built_in(), seed=5)
    agent.save(path)
    loaded = SafeMPC.load(path, built_in())
    for each in (agent, loaded):
        each.observe(np.zeros(4), [0], np.zeros(4))
        each.learn(5)
    np.testing.assert_array_equal(belief(loaded), belief(agent))


def test_a_mismatch_is_not_forgotten(path):
    env = toy(mass=2.0)
    agent = SafeMPC(env)
    with pytest.warns(ModelMismatchWarning):
        observation = episode(agent, env, steps=8).states[-1]
    agent.save(path)
    loaded = SafeMPC.load(path, env)
    assert loaded.advice == agent.advice is not None
    assert_continue_alike(agent, loaded, env, observation)


def test_a_loaded_filter_acts_the_same(path):
    env = SafetyFilter(toy(), penalty=0.7, beta=4)
    drive(env, full_ahead, 20)
    env.save(path)
    rewards = [column(drive(each, full_ahead), "reward") for each in (env, SafetyFilter.load(path, toy()))]
    np.testing.assert_array_equal(*rewards)


def test_a_model_moves_between_agent_and_filter(saved, path):
    agent, env = SafeMPC.load(saved, toy()), SafetyFilter.load(saved, toy(), beta=5)
    assert env.core.settings.beta == 5
    np.testing.assert_array_equal(belief(env), belief(agent))
    env.unwrapped.parameters["mass"] = 0.9
    drive(env, full_ahead)
    env.save(path)
    np.testing.assert_array_equal(belief(SafeMPC.load(path, toy())), belief(env))
    assert not np.array_equal(belief(env), belief(agent))


def test_a_failed_save_keeps_the_old_file(saved, path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("no space left")

    agent = SafeMPC.load(saved, toy())
    agent.save(path)
    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="no space"):
        agent.learn(5).save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def edited(name, change):
    def damage(data):
        arrays, buffer = dict(np.load(io.BytesIO(data), allow_pickle=False)), io.BytesIO()
        np.savez(buffer, **arrays | {name: change(arrays[name])})
        return buffer.getvalue()

    return damage


DAMAGE = {
    "empty": (lambda data: b"", "truncated"),
    "half": (lambda data: data[: len(data) // 2], "truncated"),
    "last byte lost": (lambda data: data[:-1], "truncated"),
    "a pickle": (lambda data: pickle.dumps({}), "not a saved"),
    "a pickle inside": (edited("learner.0.watched.box", lambda box: box.astype(object)), "damaged"),
    "wrong shape": (edited("learner.0.watched.box", lambda box: box[:2]), "damaged"),
    "NaN": (edited("learner.0.watched.box", lambda box: box * np.nan), "damaged"),
    "infinite counter": (edited("learner.samples", lambda count: np.inf), "damaged"),
    "misshapen plan": (edited("plans.0.commitment.plan.inputs", lambda inputs: inputs.T), "damaged"),
    "newer": (edited("header", lambda text: json.dumps(json.loads(str(text)) | {"version": 99})), "upgrade"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_bad_file_is_refused(saved, tmp_path, name):
    damage, cause = DAMAGE[name]
    (tmp_path / "bad").write_bytes(damage(saved.read_bytes()))
    with pytest.raises(FileFormatError, match=cause):
        SafeMPC.load(tmp_path / "bad", toy())


SPOILERS = {
    "infinite": lambda array: np.full(array.shape, -np.inf),
    "text": lambda array: np.full(array.shape, "x"),
    "one more axis": lambda array: array[None],
}


@pytest.mark.parametrize("spoiler", SPOILERS)
@pytest.mark.parametrize("version", ["this", "first"])
def test_no_array_can_be_spoilt_unnoticed(saved, tmp_path, spoiler, version):
    data = (saved if version == "this" else FORMAT_1).read_bytes()
    arrays = np.load(io.BytesIO(data))
    unused = ("learner.model.plausible_", "header")
    for name in [name for name in arrays.files if arrays[name].size and not name.startswith(unused)]:
        (tmp_path / "bad").write_bytes(edited(name, SPOILERS[spoiler])(data))
        with pytest.raises(FileFormatError):
            SafeMPC.load(tmp_path / "bad", problem=shared_cart_problem())
            pytest.fail(f"{name} was accepted")


@pytest.mark.parametrize(
    "change",
    [
        *({key: value} for key in ("records", "version", "env_seed") for value in (np.inf, -1, "1")),
        {"records": 10**30},
        {"goal": [10**400, None]},
        {"action_dtype": "int8"},
        {"rng": {"bit_generator": "PCG64", "state": {"state": -1, "inc": 1}}},
        {"settings": {"beta": 10**400}},
        {"settings": []},
    ],
    ids=lambda change: str(change)[:30],
)
def test_an_impossible_header_is_refused(saved, tmp_path, change):
    damage = edited("header", lambda text: json.dumps(json.loads(str(text)) | change))
    (tmp_path / "bad").write_bytes(damage(saved.read_bytes()))
    with pytest.raises(FileFormatError):
        SafeMPC.load(tmp_path / "bad", problem=shared_cart_problem())


def test_a_missing_file_is_reported_as_such(path):
    with pytest.raises(FileNotFoundError):
        SafeMPC.load(path, toy())


@pytest.mark.parametrize(
    ("difference", "changes"),
    [
        ("state_limits", {"state_limits": ([-1, -2], [0.9, 2])}),
        ("parameters", {"parameters": {"mass": (0.7, 1.2)}}),
        ("equations", {"ode": lambda x, u, p: cart(x, 1.1 * u, p)}),
        ("dt", {"dt": 0.05}),
        ("noise", {"sensor_noise": 1e-3}),
        ("backup_gain", {"backup_gain": [-0.3, -1]}),
    ],
)
def test_another_problems_file_is_refused(saved, difference, changes):
    with pytest.raises(FileFormatError, match=f"another problem.*{difference}"):
        SafeMPC.load(saved, problem=cart_problem(**changes))


def test_a_file_for_a_plant_of_another_size_is_refused(saved):
    with pytest.raises(FileFormatError, match="another problem"):
        SafetyFilter.load(saved, built_in())


def test_every_field_of_the_plans_is_covered():
    fields = [(name.rpartition(".")[2], field) for name, field in fields_of(Plans.new())]
    arrays = {name: field.ndim - 1 for name, field in fields if field.ndim > 1}
    assert arrays == {name: len(shape) for name, shape in USED_SHAPES.items()}
    assert {name for name, field in fields if field.dtype.kind == "i"} == set(LARGEST_VALUES)


def test_no_array_has_room_for_a_larger_problem(saved):
    arrays = np.load(saved)
    assert all(arrays[name].dtype.names is None for name in arrays.files)
    assert arrays["plans.0.commitment.plan.inputs"].shape == (7, 1)
    assert len(arrays["learner.0.watched.log"]) <= 10


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[
            (f"plans.0.{plan}.backup", value)
            for plan in ("commitment.plan", "lessons.start")
            for value in (-1, 99)
        ],
        *[
            (f"plans.0.{plan}.steps", value)
            for plan in ("commitment.plan", "lessons.start")
            for value in (0, 7)
        ],
        ("plans.0.commitment.age", -1),
        ("plans.0.commitment.age", 2**63 - 1),
        ("plans.0.commitment.holds", 2),
        ("plans.0.commitment.action", [7.0]),
        ("plans.0.performance.stages", np.zeros((3, 3))),
        ("learner.environments", 0),
        ("learner.environments", 2),
        ("learner.0.learned", [[1.1], [0.9], [1.0]]),
        ("learner.0.learned", [[2.0], [3.0], [2.5]]),
        ("learner.0.watched.seen", -1),
        ("learner.0.watched.log", np.zeros((999, 7))),
        ("learner.0.watched.fitted", 10**6),
        ("learner.0.watched.covariance", [[-1.0]]),
        ("learner.0.widening", [-1.0, 0.0]),
        ("learner.0.promised", [0.0]),
    ],
)
def test_an_impossible_value_is_refused(saved, tmp_path, name, value):
    (tmp_path / "bad").write_bytes(edited(name, lambda _: np.array(value))(saved.read_bytes()))
    with pytest.raises(FileFormatError, match="damaged"):
        SafeMPC.load(tmp_path / "bad", toy())


@pytest.mark.parametrize(("factor", "status"), [(1, "previous_plan"), (1 + 1e-6, "backup")])
def test_a_plan_is_kept_only_with_the_backup_that_it_was_certified_for(path, factor, status):
    env = toy()
    agent = SafeMPC(env, deadline=100)
    observation = episode(agent, env, steps=2).states[-1]
    agent.save(path)
    path.write_bytes(edited("backups", lambda rows: rows * factor)(path.read_bytes()))
    loaded = SafeMPC.load(path, env)
    loaded.core.timekeeper = Timekeeper(1e-9)  # so that it falls back on what it has
    loaded.predict(observation)
    assert loaded.last_decision.status == status


def test_a_shorter_horizon_drops_the_saved_plan(saved):
    agent = SafeMPC.load(saved, toy(), safety_horizon=1)
    agent.predict([0, 0])
    assert len(agent.last_decision.safety.centres) == 1


def test_parameters_may_be_listed_in_another_order(path):
    def dragged(x, u, p):
        return [x[1], cart(x, u, p)[1] - p["drag"] * x[1]]

    ranges = {"mass": (0.8, 1.2), "drag": (0, 0.3)}
    agent = SafeMPC(toy(cart_problem(dragged, parameters=ranges), dragged, drag=0.1)).learn(30)
    agent.save(path)
    loaded = SafeMPC.load(path, problem=cart_problem(dragged, parameters=dict(reversed(ranges.items()))))
    assert loaded.parameter_ranges == agent.parameter_ranges != ranges


def test_an_agent_that_has_just_seen_a_wild_reading_can_be_saved(path):
    agent = SafeMPC(built_in())
    agent.predict([0, 0, 1, 1e200])
    agent.save(path)
    assert SafeMPC.load(path, built_in()).predict(np.zeros(4))[0] == agent.predict(np.zeros(4))[0]


@pytest.mark.filterwarnings("ignore::safe_rl_gym.ModelMismatchWarning")
@pytest.mark.parametrize("promise_is_back", [False, True])
def test_a_saved_plan_for_a_wrong_plants_gains_goes_on_only_with_those_gains(path, promise_is_back):
    env = toy(mass=1.8)
    agent = SafeMPC(env)
    episode(agent, env, steps=40)
    assert agent.last_decision.status == "uncertified"
    if promise_is_back:
        agent.core.learner.tracks[0].watch.outside = False
        agent.core.learner._recover(agent.core.learner.tracks[0], relearning=True)
    agent.save(path)
    loaded = SafeMPC.load(path, env)
    track, plans = loaded.core.learner.tracks[0], loaded._batch.memories[0].plans
    assert plans["commitment"]["holds"]
    loaded.core.decide(track, plans, track.arrival, None, 0.0)
    assert (plans["commitment"]["age"] == 0) == promise_is_back
