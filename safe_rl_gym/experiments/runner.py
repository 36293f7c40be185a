"""Carrying out one run, in whichever process it lands."""

import platform
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import safe_rl_gym
from safe_rl_gym.experiments.inputs import describe
from safe_rl_gym.experiments.recorder import Log, Phase
from safe_rl_gym.experiments.results import FORMAT_VERSION, Result, Run
from safe_rl_gym.experiments.session import Session, evaluation_log
from safe_rl_gym.experiments.suitability import refuses_action_space

DECISION_PICTURE = "decision.png"

# Agents use the process's global random generators, so threads of a Dask worker must take turns.
_one_run_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Outcome:
    """Files travel as bytes, since a cluster's workers need not share a disk with the caller."""

    result: Result
    files: dict[str, bytes] = field(default_factory=dict)
    skipped: str | None = None  # why the entrant cannot take the task; the result is then not to be kept


class _UnsuitedError(Exception):
    pass


def execute(run: Run, on_progress: Callable[[float], None] = lambda share: None) -> Outcome:
    """Train, save and evaluate. A crash becomes part of the result, beside the episodes before it."""
    result = Result(format_version=FORMAT_VERSION, run=run, versions=_versions())
    with _one_run_at_a_time, threadpool_limits(1), tempfile.TemporaryDirectory() as scratch:
        try:
            _carry_out(result, Path(scratch), on_progress)
        except _UnsuitedError as reason:
            return Outcome(result, skipped=str(reason))
        except (Exception, SystemExit) as error:
            result.error, result.traceback = describe(error), traceback.format_exc()
        saved = (path for path in Path(scratch).rglob("*") if path.is_file())
        return Outcome(result, {path.relative_to(scratch).as_posix(): path.read_bytes() for path in saved})


def lost(run: Run, reason: str) -> Outcome:
    """The outcome of a run whose process died."""
    return Outcome(Result(format_version=FORMAT_VERSION, run=run, versions=_versions(), error=reason))


def _carry_out(result: Result, folder: Path, on_progress: Callable[[float], None]) -> None:
    run = result.run
    training = Log(run.seed, Phase.TRAINING, run.entrant.budget, on_progress=on_progress)
    evaluation, without_filter = evaluation_log(run), evaluation_log(run)
    # Shared, not copied: whatever is logged before a crash is in the result.
    result.training, result.clips = training.episodes, training.clips
    result.evaluation, result.without_filter = evaluation.episodes, without_filter.episodes
    result.references = run.task.references()

    with run.task.make_env() as env:
        try:
            session = Session(run, env, training)
        except Exception as error:
            if refuses_action_space(error, env.action_space):
                raise _UnsuitedError(f"it cannot act in {env.action_space}") from error
            raise
        started = time.perf_counter()
        session.train()
        result.timing.training_seconds = time.perf_counter() - started
        result.observation_spread = training.observations.standard_deviation
        session.save(folder)
        session.evaluate(evaluation)
        result.timing.step_microseconds = session.step_microseconds
        if session.filter is not None:
            session.evaluate(without_filter, filtered=False)
        if run.seed == 0 and run.entrant.is_model_based:
            _draw_decision(session, folder / DECISION_PICTURE)


def _draw_decision(session: Session, path: Path) -> None:
    """Draw the certified decision nearest to the halfway point of the last episode's journey."""
    certified = [each for each in session.last_episode if each.decision.status == "certified"]
    problem = session.recorder.problem
    if not certified or problem is None:
        return
    from safe_rl_gym.plots import plot_decision

    costs = np.array(
        [
            problem.task_cost(decision.state, decision.action, time=step * problem.dt, context=context)
            for decision, step, context in certified
        ]
    )
    # Half the distance is a quarter of the cost.
    decision, step, context = certified[np.argmin(np.abs(costs - costs[0] / 4))]
    plot_decision(problem, decision, path, time=step * problem.dt, context=context)


@cache
def _versions() -> dict[str, str]:
    versions = {"safe-rl-gym": safe_rl_gym.__version__, "python": platform.python_version()}
    for package in ("casadi", "gymnasium", "numpy", "scikit-learn", "scipy", "stable-baselines3", "torch"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions | {"platform": platform.platform()}
