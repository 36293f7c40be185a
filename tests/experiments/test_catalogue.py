import sys
from pathlib import Path

import pytest

from safe_rl_gym.envs import ENV_IDS
from safe_rl_gym.experiments.catalogue import find_entrants, find_tasks
from safe_rl_gym.experiments.entrants import Budget, built_in_entrant, built_in_names
from safe_rl_gym.experiments.inputs import InputError
from safe_rl_gym.experiments.tasks import Task, registered_task
from tests.experiments.samples import ROOT, run_of, toy_file


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def entrant_from(text):
    Path("mine.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return find_entrants(["mine.toml"])[0]


def test_the_checkout_and_the_package_hold_the_same_entrants_and_tasks(monkeypatch):
    without_checkout = find_entrants(["all"])
    assert [task.id for task in find_tasks(["all"])] == list(ENV_IDS)
    monkeypatch.chdir(ROOT)
    assert find_entrants(built_in_names()) == without_checkout
    assert find_tasks(ENV_IDS) == [registered_task(env_id) for env_id in ENV_IDS]
    assert {path.stem for path in Path("agents").glob("*.toml")} >= set(built_in_names())


def test_a_dropped_file_is_found_by_name_and_by_all():
    toy_file(Path("agents/mine.toml"), "Balancer")
    Path("agents/helper.py").write_text("raise SystemExit")
    Path("envs").mkdir()
    Path("envs/heavy.toml").write_text('id = "ConstrainedCartPole-v0"\n[kwargs]\npole_mass = 0.6')
    assert [entrant.name for entrant in find_entrants(["mine", "all", "safe-mpc"])] == ["mine", "safe-mpc"]
    (task,) = find_tasks(["all"])
    assert task.make_env().unwrapped.parameters["pole_mass"] == 0.6


def test_a_base_supplies_whatever_the_file_leaves_out():
    base = built_in_entrant("ppo-filtered")
    entrant = entrant_from('base = "ppo-filtered"\n[settings]\ngamma = 0.5')
    assert entrant.settings == base.settings | {"gamma": 0.5}
    assert (entrant.budget, entrant.filter) == (base.budget, {})
    unfiltered = entrant_from('base = "ppo-filtered"\nfilter = false')
    assert unfiltered.fingerprint == built_in_entrant("ppo").fingerprint
    assert entrant_from('base = "ppo"\nepisodes = 3').budget.steps is None


ROBOT = Task(name="renamed", id="HazardRobot-v0")


@pytest.mark.parametrize(
    "task", [ROBOT, Task(name="robot", id="safe_rl_gym:HazardRobot-v0"), Task(name="HazardRobot-v0")]
)
def test_a_tasks_table_changes_the_runs_on_that_task_alone(task):
    common = 'base = "safe-mpc"\nsettings = { beta = 4, performance_horizon = 5 }\n'
    entrant = entrant_from(common + '[tasks."HazardRobot-v0"]\nsteps = 7\nsettings.beta = 5')
    changed = run_of(entrant, task=task).entrant
    assert (changed.budget, changed.settings) == (Budget(steps=7), {"beta": 5, "performance_horizon": 5})
    assert run_of(entrant) == run_of(entrant_from(common))
    assert "tasks" not in entrant.model_dump()


def test_a_file_beats_what_its_base_says_of_a_task():
    base = built_in_entrant("ppo").on(ROBOT)
    assert base.budget != built_in_entrant("ppo").budget
    own = 'base = "ppo"\nepisodes = 3\nsettings.gamma = 0.5\ntasks."HazardRobot-v0".settings.n_epochs = 1'
    entrant = entrant_from(own).on(ROBOT)
    assert entrant.budget == Budget(episodes=3)
    assert entrant.settings == base.settings | {"gamma": 0.5, "n_epochs": 1}


@pytest.mark.parametrize("name", ["ppo-filtered", "ppo-lagrangian", "sac-filtered", "sac-lagrangian"])
def test_a_baseline_has_the_budget_and_settings_of_its_plain_version_on_every_task(name):
    for task in find_tasks(["all"]):
        plain, variant = (built_in_entrant(each).on(task) for each in (name.partition("-")[0], name))
        assert variant.budget == plain.budget
        assert variant.settings.items() >= plain.settings.items()


@pytest.mark.parametrize(
    "typed",
    [
        b'\xef\xbb\xbfbase = "ppo"\nsteps = 1000\n[settings]\ngamma = 1.0\n',
        b'base = "ppo"\r\nsteps = 1000\r\n[settings]\r\ngamma = 1.0\r\n',
        b'base = "ppo"\nsteps = 1e3\n[settings]\ngamma = 1',
    ],
)
def test_files_as_people_type_them_load_like_clean_ones(typed):
    clean = entrant_from('base = "ppo"\nsteps = 1000\n[settings]\ngamma = 1.0\n')
    assert entrant_from(typed).fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('base = "ppo"\nstpes = 5', "unknown key 'stpes' .did you mean 'steps'"),
        ('base = "ppo"\n[settings]\ngama = 1', "unknown key 'settings.gama' .did you mean 'gamma'"),
        ('base = "safe-mpc"\n[settings]\nbeat = 1', "unknown key 'settings.beat' .did you mean 'beta'"),
        ('base = "ppo"\n[filter]\npenality = 1', "unknown key 'filter.penality' .did you mean 'penalty'"),
        ('base = "ppo"\n[settings]\nseed = 1', "remove 'settings.seed'"),
        ('base = "safe-mpc"\n[settings]\nbeta = -1', "settings.beta must be a positive"),
        ('factory = "random:Random"\nsteps = 1', "must take the keyword arguments env and seed"),
        ('base = "ppo"\n[filter]\npenalty = "0.5"', "filter.penalty must be a finite number.*'0.5'"),
        ('base = "ppo"\n[filter]\npenalty = -1', "filter.penalty must be"),
        ('base = "ppo"\n[filter]\npenalty = nan', "filter.penalty must be"),
        ('base = "ppo"\n[filter]\npenalty = true', "filter.penalty must be"),
        ('base = "ppo"\n[settings]\ngamma = "0.9"', "settings.gamma must be of type float, got '0.9'"),
        ('base = "sac"\n[settings]\ntrain_freq = ["episode", 1]', "settings.train_freq must be"),
        ('base = "ppo"\n[settings]\npolicy_kwargs = {activation_fn = "Relu"}', "class in torch.nn"),
        ('factory = "stable_baselines3:TD3"\nsteps = 1', "add 'settings.policy'"),
        pytest.param(f'base = "safe-mpc"\nsettings.beta = {10**400}', "too large", id="400 digits"),
        pytest.param(f'base = "ppo"\nsteps = {"9" * 5000}', "not valid TOML", id="5000 digits"),
        ('base = "ppo"\ntasks.A.settings.gama = 1', 'tasks."A".: unknown key .settings.gama'),
        ('base = "ppo"\ntasks.A.filter = true', "unknown key 'tasks.A.filter'"),
        ('base = "ppo"\ntasks.A.steps = -1', "tasks.A.steps"),
        ('base = "ppo"\nsettings.cost_limit = 1', "unknown key 'settings.cost_limit'"),
        ('base = "sac-lagrangian"\nsettings.cost_limit = "1"', "settings.cost_limit must be of type float"),
        ('base = "PP0"', "no built-in agent"),
        ('base = "ppo"\nsteps = 10_000_001', "steps: .*10000000"),
        ('base = "ppo"\nsteps = true', "steps: .*number"),
        ('base = "ppo"\nsteps = 5\nepisodes = 5', "not both"),
        ('factory = "random:Random"', "give a training budget"),
        ('factory = "make"\nsteps = 1', "must look like"),
        ('factory = "absent.py:make"\nsteps = 1', "absent.py: No such file"),
        ('factory = "math:pi"\nsteps = 1', "must be a function or a class"),
        ('factory = "math:absent"\nsteps = 1', "cannot load the factory"),
        ("", "give either base"),
        ('base =\u00a0"ppo"', r"not valid TOML.*base =\\xa0"),
        ("base = ppo", "not valid TOML.*line 1"),
        ('base = "ppo"'.encode("utf-16"), "save it as UTF-8"),
        pytest.param("#" * 1_000_001, "larger than the limit", id="huge"),
    ],
)
def test_a_bad_entrant_is_refused_with_its_file_and_the_cause(text, message):
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        entrant_from(text)


@pytest.mark.parametrize("line", ['cost = "quadratic"', "performance_horizon = 5"])
def test_a_planners_setting_on_a_filter_only_warns(line):
    with pytest.warns(UserWarning, match=f"{line.split()[0]} has no effect"):
        assert entrant_from(f'base = "ppo"\n[filter]\n{line}').filter is not None


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.toml", 'id = "ConstrainedCartPole-v0"\nkwarg = {}', "unknown key 'kwarg'"),
        ("t.toml", 'id = "ConstrainedCartPole-v0"\nkwargs = {pole_mas = 1}', "pole_mas"),
        ("t.toml", 'id = "Absent-v0"', "doesn't exist"),
        ("t.py", "def make_env(render_mode=None): ...", "must define make_problem"),
        ("t.py", "x = 1\n1 / 0", "line 2: ZeroDivisionError"),
    ],
)
def test_a_bad_task_is_refused_with_its_file_and_the_cause(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        find_tasks([name])


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(InputError, match="did you mean 'safe-mpc'"):
        find_entrants(["SafeMPC"])
    with pytest.raises(InputError, match="did you mean 'KollerCartPole-v0'"):
        find_tasks(["KollerCartPole"])


def test_ppo_without_the_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    monkeypatch.delitem(sys.modules, "safe_rl_gym.agents.sb3", raising=False)
    with pytest.raises(InputError, match=r'pip install "\.\[sb3\]"'):
        find_entrants(["ppo"])


def test_editing_a_factory_makes_another_entrant():
    fingerprints = set()
    for body in ("1", "2"):
        Path("code.py").write_text(f"def make(env, seed): return {body}")
        entrant = entrant_from('factory = "code.py:make"\nepisodes = 1')
        assert entrant.import_factory()(None, 0) == int(body)
        fingerprints.add(entrant.fingerprint)
    assert len(fingerprints) == 2
