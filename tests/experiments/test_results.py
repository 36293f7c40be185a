import json
import re
from pathlib import Path

import pytest

from safe_rl_gym.errors import FileFormatError
from safe_rl_gym.experiments import results
from safe_rl_gym.experiments.results import read_result, write_result

FORMAT_1 = Path(__file__).with_name("result_format_1.json")


def test_a_file_of_the_first_format_still_opens():
    """Never regenerate this file: it stands for those that users keep."""
    result = read_result(FORMAT_1)
    assert str(result.run) == "ppo on ConstrainedCartPole-v0, seed 0"
    assert [episode.violations for episode in result.training] == [1, 1]
    assert result.references.standing_still == pytest.approx(105.8)
    assert len(result.clips[0].actions) == result.training[0].steps


def test_a_result_survives_writing_with_infinite_settings(tmp_path):
    result = read_result(FORMAT_1)
    result.run.entrant.settings["deadline"] = float("inf")
    write_result(tmp_path / "result.json", result)
    assert read_result(tmp_path / "result.json") == result


def changed(**fields):
    return json.dumps(json.loads(FORMAT_1.read_text()) | fields)


@pytest.mark.parametrize(
    ("make_text", "message"),
    [
        (lambda: FORMAT_1.read_text()[:200], "damaged"),
        (lambda: "[]", "no format_version"),
        (lambda: changed(format_version=2), "upgrade safe-rl-gym"),
        (lambda: changed(training=[{"steps": 5, "cost": 1, "violations": -1}]), "training.0.violations"),
        (lambda: changed(training=[{"steps": 5, "cost": float("nan")}]), "training.0.cost"),
        (lambda: changed(training=[{"steps": 5, "cost": 1e308}]), "cost is beyond the limit"),
        (lambda: changed(references={"optimum": -1e308, "standing_still": 1}), "references.optimum"),
        (lambda: changed(timing={"step_microseconds": [2**63]}), "timing.step_microseconds"),
        (lambda: changed(evaluation=[{"steps": 2**63, "cost": 1}]), "evaluation.0.steps"),
        (lambda: changed(training=[]), "no training episode"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, make_text, message):
    path = tmp_path / "result.json"
    path.write_text(make_text())
    with pytest.raises(FileFormatError, match=f"result.json: .*{message}"):
        read_result(path)


def test_an_oversized_file_is_refused(monkeypatch):
    monkeypatch.setattr(results, "MAX_RESULT_BYTES", 100)
    with pytest.raises(FileFormatError, match="larger than the limit"):
        read_result(FORMAT_1)


@pytest.mark.parametrize("huge", ["9" * 400, "-" + "9" * 400, "9" * 5000], ids=["400", "-400", "5000"])
def test_a_huge_integer_is_refused_wherever_it_stands(tmp_path, huge):
    text, path = read_result(FORMAT_1).model_dump_json(), tmp_path / "result.json"
    numbers = list(re.finditer(r"(?<=[:\[,])-?[\d.]+(?=[,\]}])", text))
    assert len(numbers) > 50
    for number in numbers:
        path.write_text(text[: number.start()] + huge + text[number.end() :])
        with pytest.raises(FileFormatError):
            read_result(path)


def test_the_cost_of_a_plant_that_ran_away_is_kept(tmp_path):
    (tmp_path / "result.json").write_text(changed(evaluation=[{"steps": 5, "cost": 1e300, "violations": 4}]))
    assert read_result(tmp_path / "result.json").evaluation[0].cost == 1e300
