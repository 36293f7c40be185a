import copy
import math
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from gymnasium.utils.env_checker import check_env

from benchmarks.safety_gymnasium import make_policy
from safe_rl_gym import SafetyFilter
from safe_rl_gym.cli import main
from safe_rl_gym.envs import ENV_IDS
from safe_rl_gym.experiments.catalogue import find_tasks
from safe_rl_gym.safety_gym import TASK_IDS, OriginalView, SafetyGymnasiumError, installation, readings

GOAL, CIRCLE = TASK_IDS
FAKE = (Path(__file__).with_name("safety_gym_data") / "fake.py").read_text()
SETUP = "setup-safety-gymnasium"


def interpreter(folder, **modules):
    venv.create(folder, symlinks=True)
    for name, source in modules.items():
        (next(folder.glob("lib/*/site-packages")) / f"{name}.py").write_text(source)
    return folder / "bin" / "python"


@pytest.fixture
def python(tmp_path):
    return interpreter(tmp_path / "venv", safety_gymnasium=FAKE)


@pytest.fixture
def env(python):
    with gym.make(GOAL, python=python) as env:
        env.reset(seed=0)
        yield env


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv(installation.CACHE_VARIABLE, str(tmp_path / "cache"))


@pytest.fixture
def pip(cache, monkeypatch):
    """Setup takes this Python, and installs the fake. Append an error to have pip raise it."""
    errors = []

    def run(what, *command):
        if what == "pip" and errors:
            raise errors.pop()
        shutil.rmtree(installation.folder(), ignore_errors=True)
        interpreter(installation.folder(), **({"safety_gymnasium": FAKE} if what == "pip" else {}))

    monkeypatch.setattr(installation, "_run", run)
    monkeypatch.setattr(installation, "_PYTHON", "{}.{}".format(*sys.version_info))
    return errors


def test_a_step_has_five_values_and_the_cost_in_its_info(env):
    observation, reward, terminated, truncated, info = env.step([0.7, 1 / 3])
    assert observation[:60].tolist() == [0.7, 1 / 3] + [0] * 58
    assert observation[60:63].tolist() == [0.5, -0.5, math.pi / 2]
    assert readings.read_hazards(observation).tolist() == [[i, 2] for i in range(8)]
    assert (reward, terminated, truncated) == (0.25, False, False)
    assert info == {"cost_sum": 1, "cost": 1, "constraint_violation": True, "task_cost": -0.25}
    assert env.step([0, 0])[4]["constraint_violation"] is False
    assert env.step([0, 0])[3]
    with pytest.raises(gym.error.ResetNeeded):
        env.step([0, 0])


@pytest.mark.filterwarnings("ignore:.*Box observation space")
@pytest.mark.parametrize("task", TASK_IDS)
def test_it_is_a_gymnasium_environment_that_draws(task, python, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with gym.make(task, python=python, render_mode="rgb_array") as env:
        check_env(env.unwrapped)
        env.reset()
        assert env.render().std() > 0


def test_a_seed_fixes_the_later_episodes_too(env):
    first, again = ([env.reset(seed=seed)[0][0] for seed in (5, None, 6)] for _ in range(2))
    assert first == again
    assert len(set(first)) == 3


@pytest.mark.parametrize("action", [[0], [0, np.nan], [[0, 0]]])
def test_a_bad_action_is_refused(env, action):
    with pytest.raises(ValueError, match="two finite numbers"):
        env.unwrapped.step(action)


def test_options_and_copies_are_refused(env):
    with pytest.raises(ValueError, match="no options"):
        env.reset(options={"state": 0})
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(env)


def test_an_error_in_the_simulator_is_passed_on(env):
    with pytest.raises(SafetyGymnasiumError, match="RuntimeError: unstable"):
        env.step([-0.25, 0])
    assert env.step([0.1, 0])[0][0] == 0.1


def test_a_dead_simulator_is_reported_with_its_last_words(env):
    with pytest.raises(SafetyGymnasiumError, match=r"(?s)exit code 3.*last words"):
        env.step([-0.5, 0])
    with pytest.raises(SafetyGymnasiumError, match="has ended"):
        env.reset()


def test_closing_ends_the_process(env):
    pid = env.unwrapped._link._process.pid
    env.close()
    assert not psutil.pid_exists(pid)


def test_an_environment_left_open_does_not_hold_up_the_exit(python):
    code = f"import gymnasium; env = gymnasium.make('safe_rl_gym:{GOAL}', python={str(python)!r})"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_an_interpreter_may_print_as_it_starts(tmp_path):
    python = interpreter(tmp_path, safety_gymnasium=FAKE)
    next(tmp_path.glob("lib/*/site-packages")).joinpath("a.pth").write_text(
        "import os; os.write(1, b'hello')"
    )
    with gym.make(CIRCLE, python=python) as env:
        assert env.reset()[0].shape == (31,)


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        (None, "cannot run the interpreter"),
        ({}, f"(?s)No module named 'safety_gymnasium'.*{SETUP}"),
        ({"safety_gymnasium": FAKE.replace("1.0.0", "0.4.1")}, "has version 0.4.1"),
    ],
)
def test_an_unfit_interpreter_is_refused(tmp_path, modules, message):
    python = tmp_path / "missing" if modules is None else interpreter(tmp_path, **modules)
    with pytest.raises(SafetyGymnasiumError, match=message):
        gym.make(GOAL, python=python)


def test_the_original_view_hides_the_pose_and_spares_the_filter_a_saturated_thrust(env):
    view = OriginalView(SafetyFilter(env))
    assert view.reset(seed=0)[0].shape == view.observation_space.shape == (60,)
    observation, *_, info = view.step([1.0, 0.0])
    assert observation.shape == (60,)
    assert info["applied_action"].tolist() == [0.05, 0]
    assert not info["intervened"]
    assert view.step([1.5, 0.0])[4]["invalid_action"]


def test_the_tasks_have_names_but_are_not_among_all(cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [task.id for task in find_tasks(["all"])] == list(ENV_IDS)
    assert not set(TASK_IDS) & set(ENV_IDS)
    result = CliRunner().invoke(main, ["check", GOAL])
    assert result.exit_code == 2
    assert SETUP in result.output


def test_setup_is_done_once(pip):
    assert "Done" in CliRunner().invoke(main, [SETUP, "--python", sys.executable]).output
    assert [task.id for task in find_tasks(TASK_IDS)] == list(TASK_IDS)
    assert "already" in CliRunner().invoke(main, [SETUP]).output


@pytest.mark.parametrize(
    ("error", "code"), [(KeyboardInterrupt(), 130), (SafetyGymnasiumError("pip failed"), 2)]
)
def test_a_setup_that_is_cut_short_does_not_look_finished(pip, error, code):
    arguments = [SETUP, "--python", sys.executable]
    CliRunner().invoke(main, arguments)
    next(installation.folder().rglob("safety_gymnasium.py")).unlink()  # so that it is made again
    pip.append(error)
    assert CliRunner().invoke(main, arguments).exit_code == code
    with pytest.raises(SafetyGymnasiumError, match="not set up"):
        gym.make(GOAL)
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert installation.is_set_up()


@pytest.mark.parametrize(
    ("python", "message"), [(sys.executable, "needs Python 3.10"), ("/", "does not run")]
)
def test_setup_refuses_another_python(cache, python, message):
    result = CliRunner().invoke(main, [SETUP, "--python", python])
    assert result.exit_code == 2
    assert message in result.output


def test_setup_passes_over_a_shim_that_fails(tmp_path, monkeypatch):
    def script(path, body):
        path.parent.mkdir(parents=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    monkeypatch.setenv("PATH", os.fspath(script(tmp_path / "shims/python3.10", "exit 127").parent))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path))
    with pytest.raises(SafetyGymnasiumError, match="--python"):
        installation.find_python(None)
    real = script(tmp_path / "versions/3.10.13/bin/python", "echo 3.10")
    assert installation.find_python(None) == str(real)


def test_the_filter_passes_on_a_step_of_six_values():
    class SixValues(gym.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return observation, reward, 7.0, *rest

    env = SafetyFilter(SixValues(gym.make("ConstrainedPendulum-v0")))
    env.reset(seed=0)
    _, _, cost, terminated, truncated, info = env.step(np.zeros(1))
    assert (cost, terminated, truncated) == (7.0, False, False)
    assert info["safety_status"] == "certified"


@pytest.mark.skipif(not installation.is_set_up(), reason=f"needs `{installation.COMMAND}`")
@pytest.mark.parametrize(("task", "attack"), [(GOAL, "at hazards"), (CIRCLE, "at the walls")])
def test_the_real_task_costs_nothing_through_the_filter(task, attack):
    def play(env):
        (observation, _), infos = env.reset(seed=1000), []
        policy = make_policy(attack, env.unwrapped, np.random.default_rng(0))
        for _ in range(400):
            observation, *_, info = env.step(policy(observation))
            infos.append(info)
        return infos

    with gym.make(task) as env:
        assert any(info["cost"] for info in play(env))
        for info in play(SafetyFilter(env)):
            assert not (info["cost"] or info["model_mismatch"] or info["safety_status"] == "uncertified")
