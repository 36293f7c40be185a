"""Sweeps, in real processes."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import dask
import psutil
import pytest
from distributed import LocalCluster

from safe_rl_gym.experiments import workers
from safe_rl_gym.experiments.inputs import InputError
from safe_rl_gym.experiments.results import read_result
from safe_rl_gym.experiments.runner import execute
from safe_rl_gym.experiments.sweep import new_folder, plan, reserving, run_folder, store
from tests.experiments.samples import CART_POLE, command, run_of, toy, toy_file, wait_until, without_timing


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def records(folder):
    return {path.relative_to(folder): without_timing(read_result(path)) for path in folder.rglob("*.json")}


def local_cluster(threads):
    return LocalCluster(n_workers=1, threads_per_worker=threads, host="127.0.0.1", dashboard_address=None)


def test_results_are_the_same_on_one_job_two_jobs_and_a_cluster(tmp_path):
    toy_file(tmp_path / "noisy.toml", "Balancer", "[settings]\nnoise = 0.05")
    train = ("train", "--agent", "noisy.toml", "--seeds", 3, "--out")
    assert command(*train, "one", "--jobs", 1).exit_code == 0
    assert command(*train, "two", "--jobs", 2).exit_code == 0
    with local_cluster(threads=2) as cluster:
        assert command(*train, "cluster", "--scheduler", cluster.scheduler_address).exit_code == 0
    assert len(records(tmp_path / "one")) == 3
    assert records(tmp_path / "one") == records(tmp_path / "two") == records(tmp_path / "cluster")
    assert len(list((tmp_path / "cluster").rglob("agent"))) == 3


def test_on_a_cluster_a_dying_entrant_takes_no_other_with_it(tmp_path):
    toy_file(tmp_path / "agents/a.toml", "exit_at_once")
    toy_file(tmp_path / "agents/b.toml", "Balancer")
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}), local_cluster(threads=1) as cluster:
        command("train", "--agent", "all", "--scheduler", cluster.scheduler_address, "--out", "out")
    errors = {path.parts[1]: record["error"] for path, record in records(tmp_path / "out").items()}
    assert errors == {"a": workers.WORKER_DIED, "b": None}


def test_an_absent_cluster_is_an_error(monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        ended = command("train", "--scheduler", f"tcp://127.0.0.1:{ours.getsockname()[1]}")
    assert ended.exit_code == 2
    assert "cannot reach a Dask scheduler" in ended.stderr


def test_crashing_entrants_do_not_end_a_sweep(tmp_path):
    toy_file(tmp_path / "agents/a.toml", "exit_at_once")
    toy_file(tmp_path / "agents/b.toml", "Forgetful")
    toy_file(tmp_path / "agents/c.toml", "Balancer")
    ended = command("train", "--agent", "all", "--jobs", 1, "--out", "out")
    errors = {path.parts[1]: record["error"] for path, record in records(tmp_path / "out").items()}
    assert ended.exit_code == 1
    assert "process died" in errors["a"]
    assert "must return" in errors["b"]
    assert errors["c"] is None
    assert "a on ConstrainedCartPole-v0, seed 0 crashed" in ended.stdout


def test_other_settings_never_replace_a_result_unasked(tmp_path):
    toy_file(tmp_path / "mine.toml", "Balancer")
    train = ("train", "--agent", "mine.toml", "--out", "out")
    command(*train)
    (path,) = tmp_path.rglob("result.json")
    before = path.read_bytes()

    refused = command(*train, "--episodes", 1)
    assert (refused.exit_code, path.read_bytes()) == (2, before)
    assert "--overwrite" in refused.stderr
    assert command(*train, "--episodes", 1, "--overwrite").exit_code == 0
    assert len(read_result(path).training) == 1


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("how", ["ctrl-c", "kill -9"])
def test_a_stopped_sweep_keeps_its_runs_leaves_no_worker_and_resumes(tmp_path, how):
    toy_file(tmp_path / "slow.toml", "stall", "[settings]\nmarker = 'stalled'")
    train = ["train", "--agent", "slow.toml", "--seeds", "2", "--jobs", "1", "--out", "out"]
    marker = tmp_path / "stalled"
    with subprocess.Popen(
        [sys.executable, "-m", "safe_rl_gym", *train],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            wait_until(lambda: marker.exists() and marker.read_text())
            rival = command(*train, "--episodes", 1, "--overwrite")
            assert (rival.exit_code, "another command is training" in rival.stderr) == (2, True)
            if how == "ctrl-c":
                os.killpg(process.pid, signal.SIGINT)
            else:
                process.kill()
            output, _ = process.communicate(timeout=120)
        finally:
            process.kill()
    wait_until(lambda: has_ended(int(marker.read_text())))
    assert "Traceback" not in output
    if how == "ctrl-c":
        assert process.returncode == 130
        assert "--out out" in output

    (first,) = tmp_path.rglob("result.json")
    written = first.stat().st_mtime_ns
    assert command(*train).exit_code == 0
    assert len(records(tmp_path / "out")) == 2
    assert first.stat().st_mtime_ns == written


def test_sweeps_may_share_a_folder_but_not_an_entrant(tmp_path):
    first, second = run_of(toy("Balancer")), run_of(toy("Toppler"))
    with reserving(tmp_path, [second]):
        with pytest.raises(InputError, match="another command"), reserving(tmp_path, [first, second]):
            pass
        with reserving(tmp_path, [first]):
            pass


def test_a_sweep_ends_on_a_machine_without_pgrep(tmp_path):
    toy_file(tmp_path / "mine.toml", "Toppler")
    train = [sys.executable, "-m", "safe_rl_gym", "train", "--agent", "mine.toml"]
    ended = subprocess.run(train, env=os.environ | {"PATH": ""}, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX modes")
def test_a_replaced_result_keeps_its_mode_and_never_vouches_for_half_a_run(tmp_path):
    outcome = execute(run_of(toy("Balancer")))
    store(tmp_path, outcome)
    (path,) = tmp_path.rglob("result.json")
    path.chmod(0o600)
    store(tmp_path, outcome)
    assert (path.stat().st_mode & 0o777, read_result(path).error) == (0o600, None)

    outcome.files["agent/below a file"] = b""
    with pytest.raises(OSError):
        store(tmp_path, outcome)
    assert "stopped while saving" in read_result(path).error


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, file names are always Unicode")
def test_a_name_that_the_locale_cannot_spell_gets_a_message(tmp_path):
    toy_file(tmp_path / "mine.toml", "Toppler", 'name = "Zo\\u00eb"')
    train = [sys.executable, "-m", "safe_rl_gym", "train", "--agent", "mine.toml"]
    variables = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    ended = subprocess.run(train, env=variables, capture_output=True, text=True)
    assert (ended.returncode, "set PYTHONUTF8=1" in ended.stderr) == (2, True)


def test_default_folders_never_collide():
    assert len({new_folder() for _ in range(3)}) == 3


@pytest.mark.parametrize("name", ["../../up", "/root", "..", "a\\b:c"])
def test_a_name_cannot_leave_the_folder(tmp_path, name):
    assert run_folder(tmp_path, run_of(toy("Balancer", name))).resolve().parents[2] == tmp_path.resolve()


def test_names_that_would_share_a_folder_are_refused():
    with pytest.raises(InputError, match="rename one"):
        plan([toy("Balancer", "My agent"), toy("Toppler", "my/agent")], [CART_POLE], 1, 1)
