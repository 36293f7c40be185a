import csv
import io
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from safe_rl_gym.experiments.tasks import Task
from safe_rl_gym.leaderboard.curves import draw_curves
from safe_rl_gym.leaderboard.formats import print_board, to_csv, to_markdown
from safe_rl_gym.leaderboard.standings import rank
from tests.experiments.samples import failed, result_of, safe

NAMES = [
    "<b>a</b> &amp; b|c",
    "[x](y) ![i](j) *b* _i_ `c` ~~s~~ \\",
    "[/red] $\\nonsense$",
    'é, "quoted"',
]


def boards_of(name, **fields):
    task = Task(name=name, id="any")
    return rank([result_of(name, task=task, training=[failed(), safe(40)], evaluation=[safe(30)], **fields)])


def in_terminal(boards, width=200):
    console = Console(file=io.StringIO(), width=width)
    print_board(console, boards[0])
    return console.file.getvalue()


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text(name):
    boards = boards_of(name, error=name)
    page = ElementTree.fromstring(f"<body>{MarkdownIt('js-default').render(to_markdown(boards))}</body>")
    assert page.find("h2").text == page.find("table/tbody/tr/td[2]").text == name
    assert page.findall("p")[-1].text.endswith(f"crashed: {name}")
    (row,) = csv.DictReader(io.StringIO(to_csv(boards)))
    assert row["task"] == row["agent"] == name
    assert in_terminal(boards).count(name) == 6
    assert draw_curves(boards[0], "png").startswith(b"\x89PNG")


def test_control_characters_are_spelt_out():
    boards = boards_of("a\x1b[2J\nb", error="\x07")
    for text in (in_terminal(boards), to_csv(boards)):
        assert r"a\x1b[2J\nb" in text
        assert not set("\x1b\x07") & set(text)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1"])
def test_a_spreadsheet_sees_no_formula(name):
    (row,) = csv.DictReader(io.StringIO(to_csv(boards_of(name))))
    assert row["agent"] == f"'{name}"


def test_the_csv_holds_plain_numbers():
    (row,) = csv.DictReader(io.StringIO(to_csv(boards_of("a"))))
    figures = [float(row[key]) for key in ("rank", "cost", "training_violations", "optimum", "target_cost")]
    assert figures == [1, 30, 1, 20, 35]
    assert row["cost_low"] == ""


def test_a_cost_says_when_it_leaves_out_a_seed_that_always_failed():
    boards = rank([result_of("a", evaluation=[safe(30)]), result_of("a", seed=1, evaluation=[failed()])])
    assert "| 30.00 (1 of 2 seeds) |" in to_markdown(boards)


def test_a_narrow_terminal_drops_no_digit():
    assert "…" not in in_terminal(boards_of("a-rather-long-name-for-an-agent"), width=60)
