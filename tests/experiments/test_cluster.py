"""A Dask cluster that fails the sweep. Every scheduler here is the test's own, on loopback."""

import json
import signal
import subprocess
import sys

import pytest
from distributed import LocalCluster

from safe_rl_gym.experiments import workers
from tests.experiments.samples import command, run_of, toy, toy_file, wait_until


@pytest.fixture
def empty_cluster():
    with LocalCluster(n_workers=0, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster


def test_a_cluster_without_workers_is_an_error(tmp_path, empty_cluster):
    address = empty_cluster.scheduler_address
    ended = command("train", "--scheduler", address, "--worker-timeout", 0, "--out", tmp_path)
    (line,) = ended.stderr.splitlines()
    assert ended.exit_code == 2
    assert f"{address} has no workers" in line and f"--out {tmp_path}" in line


def test_a_late_worker_is_announced_once_and_then_used(empty_cluster, monkeypatch):
    def start_a_worker(notice):
        notices.append(notice)
        empty_cluster.scale(1)

    monkeypatch.setattr(workers, "RESTART_SECONDS", 0)
    notices, address = [], empty_cluster.scheduler_address
    (outcome,) = workers.run_on_cluster([run_of(toy("Toppler"))], address, print, start_a_worker, 120)
    assert outcome.result.error is None
    assert len(notices) == 1 and "has no workers" in notices[0]


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM"])
def test_a_lost_scheduler_takes_one_line_and_blames_no_run(tmp_path, how):
    toy_file(tmp_path / "mine.toml", "Balancer")
    card = tmp_path / "scheduler.json"
    start = "distributed.cli.dask_scheduler --host 127.0.0.1 --port 0 --dashboard-address 127.0.0.1:0"
    with subprocess.Popen([sys.executable, "-m", *start.split(), "--scheduler-file", card]) as scheduler:
        try:
            wait_until(lambda: card.exists() and card.read_text().endswith("}"))
            train = (
                f"safe_rl_gym train --agent mine.toml --scheduler {json.loads(card.read_text())['address']}"
            )
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            with subprocess.Popen([sys.executable, "-m", *train.split()], cwd=tmp_path, **pipes) as sweep:
                assert "has no workers" in sweep.stdout.readline()
                scheduler.send_signal(getattr(signal, how))
                output, errors = sweep.communicate(timeout=120)
        finally:
            scheduler.kill()
    assert (sweep.returncode, output, len(errors.splitlines())) == (2, "", 1), errors
    assert "lost the Dask scheduler" in errors
    assert not list(tmp_path.rglob("result.json"))
