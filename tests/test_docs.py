import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_a_pages_code_runs_without_a_mismatch(page, tmp_path):
    for folder in ("agents", "envs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    code = "\n".join(python_blocks(page))
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "ModelMismatchWarning" not in result.stderr


def test_the_own_plant_example_is_short_and_reaches_its_goal():
    example, names = python_blocks(ROOT / "docs" / "own-plant.md")[0], {}
    exec(example, names)
    assert len(example.splitlines()) <= 20
    assert names["state"] == pytest.approx([0.9, 0], abs=0.01)
    assert names["agent"].last_decision.status == "certified"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
