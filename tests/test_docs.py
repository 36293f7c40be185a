import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_a_pages_code_runs_without_a_mismatch(page, tmp_path):
    code = "\n".join(python_blocks(page))
    if page.name != "leaderboard.md":  # its example is for any folder
        for folder in ("agents", "envs"):
            shutil.copytree(ROOT / folder, tmp_path / folder)
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "ModelMismatchWarning" not in result.stderr


def test_the_own_plant_example_is_short_and_reaches_its_goal():
    example, names = python_blocks(ROOT / "docs" / "own-plant.md")[0], {}
    exec(example, names)
    assert len(example.splitlines()) <= 20
    assert names["state"] == pytest.approx([0.9, 0], abs=0.01)
    assert names["agent"].last_decision.status == "certified"


def test_the_stable_baselines3_recipes_give_one_return(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = {}
    for block in python_blocks(ROOT / "docs" / "stable-baselines3.md")[:3]:
        exec(block, page)
    from stable_baselines3.common.vec_env import DummyVecEnv

    single = DummyVecEnv([lambda: page["Monitor"](page["env"])])
    vector = page["make_vec_env"](
        "safe_rl_gym:ConstrainedCartPole-v0", wrapper_class=partial(page["SafetyFilter"].load, "filter.npz")
    )
    vector.envs[0].learning = False
    returns, corrections = [], []
    for envs in (single, vector):
        envs.seed(0)
        note = {"callback": lambda step, _: corrections.append(step["info"]["intervened"])}
        returns.append(page["evaluate_policy"](page["model"], envs, n_eval_episodes=1, **note)[0])
    assert any(corrections)
    assert returns[0] == pytest.approx(returns[1])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
