from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from safe_rl_gym.experiments.entrants import Budget, built_in_entrant
from safe_rl_gym.experiments.recorder import Phase, episode_seed
from safe_rl_gym.experiments.reloading import play_fresh_episodes
from safe_rl_gym.experiments.results import Episode, read_result
from safe_rl_gym.experiments.runner import execute
from safe_rl_gym.experiments.sweep import run_folder, store
from safe_rl_gym.experiments.tasks import References, Task
from safe_rl_gym.leaderboard.scores import Scale, score
from safe_rl_gym.leaderboard.standings import rank
from tests.experiments.samples import failed, result_of, run_of, safe

THEIRS = Task(name="theirs", id="Theirs-v0")
CUT_SHORT = Episode(steps=3, cost=0.1, finished=False)


def scored(*results):
    return score(rank(results)[0])


def without_references(name, task, *costs):
    return result_of(name, task=task, evaluation=list(map(safe, costs))).model_copy(
        update={"references": None}
    )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"evaluation": [safe(45)]}, 0.75),
        ({"evaluation": [safe(120)]}, 0),
        ({"evaluation": [safe(-1e100), safe(1e100)]}, 0.5),
        ({"evaluation": [safe(20), failed()]}, 0.5),
        ({"evaluation": [failed(20), failed(0)]}, 0),
        ({"evaluation": [safe(20)], "error": "boom"}, 0),
        ({"training": [failed()], "evaluation": [safe(20)]}, 1),
        ({"training": [safe(20), safe(70), CUT_SHORT]}, 0.5),
        ({"training": [safe(20), failed()]}, 0),
        ({}, 0),
    ],
)
def test_a_run_between_an_optimum_of_20_and_standing_still_at_120(fields, expected):
    assert scored(result_of("a", **fields)).by_agent == {"a": [expected]}


def test_breaking_a_limit_never_beats_a_dear_episode():
    dear, broken = (
        result_of(name, evaluation=[safe(30), last]) for name, last in [("a", safe(9e9)), ("b", failed())]
    )
    assert scored(dear, broken).by_agent == {"a": [0.45], "b": [0.45]}


def test_a_file_of_the_first_format_is_scored():
    result = read_result(Path(__file__).parents[1] / "experiments" / "result_format_1.json")
    assert scored(result).by_agent == {"ppo": [0]}
    result.evaluation = [safe(23.0013 + (105.8 - 23.0013) / 4)]
    assert scored(result).by_agent["ppo"] == pytest.approx([0.75])


@pytest.mark.parametrize(
    "name", ["HazardRobot-v0", "CruiseControl-v0", "TrackingQuadrotor-v0", "SwingUpPendulum-v0"]
)
def test_standing_still_scores_nothing_where_no_optimum_is_known(name, tmp_path):
    entrant = built_in_entrant("stand-still").model_copy(update={"budget": Budget(episodes=0)})
    outcome = execute(run_of(entrant, task=Task(name=name, id=name)))
    store(tmp_path, outcome)
    result = outcome.result
    result.evaluation += play_fresh_episodes(result.run, run_folder(tmp_path, result.run), 2)
    assert [episode.succeeded for episode in result.evaluation] == [True] * 4
    assert scored(result).scale is Scale.START
    assert scored(result).by_agent["stand-still"][0] < 0.03


def test_each_episode_of_the_robot_is_measured_against_its_own_trip_whoever_else_enters():
    robot, env = Task(name="robot", id="HazardRobot-v0"), gym.make("HazardRobot-v0")
    episodes = [(Phase.EVALUATION, 0), (Phase.EVALUATION, 1), (Phase.FRESH, 0)]
    starts = np.array([env.reset(seed=episode_seed(0, *each))[0] for each in episodes])
    staying = 50 * ((starts[:, :2] - starts[:, 5:7]) ** 2).sum(axis=1)
    ours = without_references("a", robot, *staying / 4)
    assert scored(ours).by_agent["a"] == pytest.approx([0.75])
    assert scored(ours, without_references("b", robot, 1, 1e6)).by_agent["a"] == scored(ours).by_agent["a"]


def test_any_other_task_is_scaled_by_its_board():
    results = [
        without_references(name, THEIRS, cost) for name, cost in [("a", 10), ("idle", 40), ("wild", 100)]
    ]
    assert scored(*results).scale is Scale.BOARD
    assert scored(*results).by_agent == {"a": [0.9], "idle": [0.6], "wild": [0]}
    results[1].run.entrant.factory = "safe_rl_gym:StandStill"
    assert scored(*results).by_agent == {"a": [0.75], "idle": [0], "wild": [0]}


def test_negative_costs_score_up_to_the_lowest():
    results = [without_references(name, THEIRS, cost) for name, cost in [("a", -30), ("b", -20), ("c", -10)]]
    assert scored(*results).by_agent == {"a": [1], "b": [0.5], "c": [0]}


def test_references_with_no_gap_and_refused_arguments_fall_back_on_the_board():
    flat = result_of("a", task=THEIRS, evaluation=[safe(5)])
    flat.references = References(optimum=5, standing_still=5)
    refused = without_references("a", Task(name="robot", id="HazardRobot-v0", kwargs={"wings": 2}), 5)
    for result in (flat, refused):
        assert (scored(result).scale, scored(result).by_agent) == (Scale.BOARD, {"a": [0]})
