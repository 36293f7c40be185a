"""Entrants, runs and results for the tests of experiments, the leaderboard and the commands."""

import json
import time
from pathlib import Path

from click.testing import CliRunner

from safe_rl_gym.cli import main
from safe_rl_gym.experiments.entrants import Budget, Entrant
from safe_rl_gym.experiments.inputs import SourceFile
from safe_rl_gym.experiments.results import FORMAT_VERSION, Episode, Result, Run
from safe_rl_gym.experiments.tasks import References, Task

ROOT = Path(__file__).parents[2]
TOY_AGENTS = Path(__file__).with_name("toy_agents.py")
CART_POLE = Task(name="ConstrainedCartPole-v0", id="ConstrainedCartPole-v0")


def toy(factory, name=None, budget=None, filter=None, **settings):
    return Entrant(
        name=name or factory,
        factory=f"toy_agents.py:{factory}",
        source=SourceFile.at(TOY_AGENTS),
        budget=budget or Budget(episodes=2),
        settings=settings,
        filter=filter,
    )


def toy_file(path, factory, extra=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"factory = {json.dumps(f'{TOY_AGENTS}:{factory}')}\nepisodes = 2\n{extra}")
    return path


def run_of(entrant, seed=0, task=CART_POLE, evaluation_episodes=2):
    return Run(entrant=entrant, task=task, seed=seed, evaluation_episodes=evaluation_episodes)


def safe(cost, **counts):
    return Episode(steps=50, cost=cost, **counts)


def failed(cost=1.0):
    return Episode(steps=5, cost=cost, violations=1)


def result_of(name, seed=0, task=CART_POLE, settings=None, **fields):
    """A result made up from its episodes."""
    entrant = Entrant(name=name, factory="theirs:make", budget=Budget(episodes=2), settings=settings or {})
    return Result(
        format_version=FORMAT_VERSION,
        run=run_of(entrant, seed, task),
        versions={"safe-rl-gym": "0.1.0"},
        references=References(optimum=20, standing_still=120),
        **fields,
    )


def without_timing(result):
    return result.model_dump(exclude={"timing"})


def command(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
