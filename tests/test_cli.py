import csv
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from rich.console import Console

import safe_rl_gym
from safe_rl_gym.experiments.entrants import built_in_names
from safe_rl_gym.experiments.results import read_result, write_result
from safe_rl_gym.experiments.runner import execute
from safe_rl_gym.experiments.sweep import store
from safe_rl_gym.leaderboard.paper import paper_runs, report_paper
from tests.experiments.samples import ROOT, command, failed, result_of, run_of, safe, toy

LEAVES_A_TRACE = "open('ran', 'w').close()\n"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def python(*arguments, folder=None):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=folder)


def leaderboard(folder):
    with Path(folder, "leaderboard.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def main_job(tmp_path_factory):
    """Run where there is no agents/ or envs/."""
    folder = tmp_path_factory.mktemp("main_job")
    ended = python(ROOT / "train.py", folder=folder)
    assert (ended.returncode, ended.stderr) == (0, ""), ended.stdout
    (out,) = (folder / "runs").iterdir()
    return ended.stdout, out


def test_the_main_job_learns_safely_and_saves_everything(main_job):
    output, out = main_job
    files = {path.name: path for path in out.rglob("*.*")}
    assert set(files) == {"result.json", "agent.npz", "decision.png", "learning_curve.png"}
    result = read_result(files["result.json"])
    assert (len(result.training), result.violations) == (8, 0)
    assert result.training[-1].cost < 35
    rows = [line.split()[:4] for line in output.splitlines()]
    for number, episode in enumerate(result.training, start=1):
        assert [str(number), "50", f"{episode.cost:.2f}", "0"] in rows
    assert not set("\r\x1b━") & set(output)  # no progress bar in a pipe


def test_evaluate_reloads_the_saved_agent(main_job):
    _, out = main_job
    ended = command("evaluate", out, "--out", "board", "--episodes", 2)
    (row,) = leaderboard("board")
    assert ended.exit_code == 0
    assert (row["evaluation_episodes"], row["evaluation_violations"]) == ("12", "0")
    assert float(row["cost"]) < 35
    assert {path.name for path in Path("board").iterdir()} == {
        "leaderboard.md",
        "leaderboard.csv",
        "leaderboard.html",
        "paper",
    }


def test_a_damaged_agent_keeps_its_recorded_evaluation(main_job):
    write_result(Path("copy/result.json"), read_result(next(main_job[1].rglob("result.json"))))
    Path("copy/agent.npz").write_bytes(b"PK")
    assert "Could not reload" in command("evaluate", "copy").stdout
    assert leaderboard("copy")[0]["evaluation_episodes"] == "10"


def test_merging_runs_no_code_that_a_result_names(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("theirs.py").write_text(LEAVES_A_TRACE)
    source = toy("Balancer").source.at(Path("theirs.py")).model_dump()
    ours = {"factory": "safe_rl_gym:SafeMPC", "source": None}
    changes = [
        ({"factory": "theirs:make", "source": None}, {}),
        (ours | {"source": source}, {}),
        (ours, {"id": "theirs:ConstrainedCartPole-v0"}),
        (ours, {"source": source}),
    ]
    for name in ("Balancer", "Toppler"):  # both, so that there would be an animation
        data = json.loads(execute(run_of(toy(name))).result.model_dump_json())
        for index, (entrant, task) in enumerate(changes):
            run = data["run"] | {
                "entrant": data["run"]["entrant"] | entrant,
                "task": data["run"]["task"] | task,
            }
            Path(f"in/{name}{index}").mkdir(parents=True)
            Path(f"in/{name}{index}/result.json").write_text(json.dumps(data | {"run": run}))

    assert "8 of 8 runs keep their recorded evaluation" in command("evaluate", "in").stdout
    assert len(leaderboard("in")) == 8
    assert not Path("ran").exists()
    command("evaluate", "in/Balancer1", "--trust")
    assert Path("ran").exists()


def test_trust_reloads_a_users_agent_and_folders_merge():
    for seed, folder in [(0, "mine"), (0, "theirs"), (1, "theirs")]:
        store(Path(folder), execute(run_of(toy("Balancer"), seed)))
    ended = command("evaluate", "mine", "theirs", "--trust", "--episodes", 1)
    (row,) = leaderboard("mine")
    assert "Left out 1 of 3" in ended.stdout
    assert (row["seeds"], row["evaluation_episodes"]) == ("2", "6")


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX terminal")
def test_ctrl_c_in_evaluate_leaves_the_cursor_visible():
    store(Path("mine"), execute(run_of(toy("Balancer"))))
    evaluate = [sys.executable, "-m", "safe_rl_gym", "evaluate", "mine", "--trust", "--episodes", "10000"]
    ours, theirs = os.openpty()
    with subprocess.Popen(evaluate, stdout=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):  # how Linux ends a terminal
            while chunk := terminal.read(4096):
                shown += chunk
                if b"Playing" in shown:
                    process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert shown.rfind(b"\x1b[?25l") <= shown.rfind(b"\x1b[?25h")


@pytest.mark.skipif(os.name != "posix", reason="makes a symbolic link")
def test_a_link_in_a_folder_of_results_is_followed_only_when_asked():
    write_result(Path("theirs/result.json"), result_of("a"))
    Path("notes").write_text("mine")
    Path("theirs/leaderboard.md").symlink_to("../notes")
    assert "pass --out" in command("evaluate", "theirs").stderr
    assert Path("notes").read_text() == "mine"
    assert command("evaluate", "theirs", "--out", "theirs").exit_code == 0
    assert Path("notes").read_text().startswith("# Leaderboard")


def test_check_reports_and_draws():
    ended = command("check", ROOT / "envs" / "gymnasium_pendulum.py", "--out", "pictures")
    assert ended.exit_code == 0
    assert "theta" in ended.stdout and "The plant can move." in ended.stdout
    assert Path("pictures/gymnasium_pendulum/problem.png").read_bytes().startswith(b"\x89PNG")


def test_check_refuses_a_problem_of_another_plant():
    Path("mixed.py").write_text(
        "import gymnasium as gym\n"
        "def make_env(render_mode=None): return gym.make('ConstrainedPendulum-v0')\n"
        "def make_problem(): return gym.make('ConstrainedCartPole-v0').unwrapped.problem\n"
    )
    ended = command("check", "mixed.py")
    assert (ended.exit_code, ended.stdout) == (2, "")
    assert ended.stderr.startswith("Error: ")


def test_the_paper_table_counts_as_the_paper_does():
    results = []
    for run in paper_runs(seeds=2):
        training = [safe(300)] * 7 + [failed() if run.seed else safe(150)]
        results.append(result_of("any", training=training).model_copy(update={"run": run}))
    report_paper(results, Path(), Console())
    assert "| cautious-mpc-H10 | 6.2% | 10.4% | 150.00 | 164.26 |" in Path("paper_table.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --agent nobody", "no agent is called 'nobody'"),
        ("train --agent mine.py", "an agent is a TOML file"),
        ("train --env absent.toml", "absent.toml: No such file"),
        ("train --seeds 0", "--seeds"),
        ("train --steps 99999999999", "--steps"),
        ("train --steps 5 --episodes 5", "not both"),
        ("train --out file/below", "Not a directory"),
        ("evaluate absent", "does not exist"),
        ("evaluate .", "holds no result.json"),
        ("evaluate . --target-cost nan", "finite"),
        ("check Pendulum-v1", "Problem"),
    ],
)
def test_bad_input_gets_a_message_and_leaves_nothing(arguments, message):
    Path("file").touch()
    ended = command(*arguments.split())
    assert ended.exit_code == 2
    assert message in ended.stderr
    assert list(Path().iterdir()) == [Path("file")]


@pytest.mark.parametrize("name", ["", "train", "evaluate", "check", "paper-table"])
def test_help_has_examples(name):
    assert f"  safe-rl-gym {name}" in command(*name.split(), "--help").stdout.split("Example")[1]


def test_help_lists_every_built_in_agent():
    text = "".join(command("train", "-h").stdout.split())
    assert all(name in text for name in built_in_names())


def test_help_imports_nothing_heavy():
    imports = python("-X", "importtime", ROOT / "evaluate.py", "-h").stderr
    modules = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "click" in modules
    assert not modules & {"casadi", "joblib", "matplotlib", "pydantic", "scipy", "sklearn", "torch"}


def test_version():
    assert safe_rl_gym.__version__ in command("--version").stdout
