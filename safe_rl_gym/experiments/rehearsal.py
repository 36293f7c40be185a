"""Building Stable-Baselines3's agents once before a sweep, as only the algorithm knows what values it takes."""

import io
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout

from safe_rl_gym.experiments.entrants import Entrant, is_stable_baselines3
from safe_rl_gym.experiments.inputs import InputError, describe
from safe_rl_gym.experiments.suitability import refuses_action_space
from safe_rl_gym.experiments.tasks import Task


def rehearse(entrant: Entrant, tasks: Sequence[Task]) -> None:
    """Refuse an entrant that can be built for none of the tasks.

    A user's own file is built only in a worker, where a crash cannot take the sweep with it.
    """
    if entrant.source is not None or entrant.is_model_based:
        return
    factory = entrant.import_factory()
    if not is_stable_baselines3(factory):
        return
    failures = []
    for task in tasks:
        # The runs themselves will print and warn.
        with task.make_env() as env, redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            try:
                factory(env=env, seed=0, **entrant.on(task).arguments_for(factory))
            except Exception as error:
                if not refuses_action_space(error, env.action_space):  # the sweep skips such a task
                    failures.append(f"for {task.name}: {describe(error)}")
            else:
                return
    if failures:
        raise InputError(f"the agent {entrant.name!r} cannot be built with its settings {failures[0]}")
