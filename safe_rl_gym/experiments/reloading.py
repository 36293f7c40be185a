"""Playing fresh episodes with a saved agent."""

from pathlib import Path

from threadpoolctl import threadpool_limits

from safe_rl_gym.experiments.entrants import Budget
from safe_rl_gym.experiments.recorder import Log, Phase
from safe_rl_gym.experiments.results import Episode, Run
from safe_rl_gym.experiments.session import Session


def is_safe_to_reload(run: Run) -> bool:
    """Whether reloading runs our code alone, whoever wrote the result."""
    return run.entrant.is_model_based and run.task.is_built_in


def play_fresh_episodes(run: Run, folder: Path, episodes: int) -> list[Episode]:
    """This runs the code that `run` names: ask `is_safe_to_reload`, or the user, first."""
    log = Log(run.seed, Phase.FRESH, Budget(episodes=episodes))
    with threadpool_limits(1), run.task.make_env() as env:
        Session(run, env, log, saved=folder).evaluate(log)
    return log.episodes
