"""Requirements that no import shows, and that the development install would hide."""

from configparser import ConfigParser
from pathlib import Path

from packaging.requirements import Requirement


def core_requirements():
    setup = ConfigParser()
    setup.read(Path(__file__).parents[1] / "setup.cfg")
    lines = setup["options"]["install_requires"].strip().splitlines()
    return {each.name: each.specifier for each in map(Requirement, lines)}


def test_joblib_can_stop_a_worker_without_pgrep():
    assert "psutil" in core_requirements()


def test_no_gymnasium_is_allowed_whose_extras_overwrite_pygame_ce():
    assert not list(core_requirements()["gymnasium"].filter(["1.1.1", "1.2.3"]))
