"""The files for a paper, with names that each format would like to interpret."""

import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest
from markdown_it import MarkdownIt

from safe_rl_gym.experiments.tasks import Task
from safe_rl_gym.leaderboard.drawing import looks_of, render
from safe_rl_gym.leaderboard.formats import to_markdown
from safe_rl_gym.leaderboard.latex import escape
from safe_rl_gym.leaderboard.publication import paper_files, pictures_of
from safe_rl_gym.leaderboard.report import report_on
from safe_rl_gym.leaderboard.standings import rank
from tests.experiments.samples import failed, result_of, safe

pytestmark = pytest.mark.filterwarnings("error")

ASCII_NAMES = ["_hidden", r"$\nonsense$ ^^M", "[1cm] {&#%~}", "*<b>|</b>", r"\input{x}--'a'!`"]
AGENTS = [*ASCII_NAMES, "Åé λ", "安全", "W" * 100]
TASKS = ["[a]|$b_c$ %", "*A_ \\_c <i>"]


@pytest.fixture(scope="module")
def report():
    results = [
        result_of(
            agent,
            seed,
            Task(name=task, id=task),
            training=[failed()] * place + [safe(50)],
            evaluation=[safe(30 + seed)],
        )
        for place, agent in enumerate(AGENTS)
        for task in TASKS
        for seed in range(2)
    ]
    return report_on(rank(results))


@pytest.fixture(scope="module")
def files(report):
    return {path.as_posix(): data for path, data in paper_files(report, pictures_of(report))}


def test_every_figure_is_a_truetype_pdf_and_an_svg(files):
    figures = [name.removesuffix(".pdf") for name in files if name.endswith(".pdf")]
    assert figures[:5] == ["summary", "tradeoff", "tradeoff_by_task", "cost_curves", "violation_curves"]
    assert len(figures) == 5 + len(TASKS)
    for name in figures:
        assert b"/FontFile2" in files[f"{name}.pdf"] and b"/Type3" not in files[f"{name}.pdf"]
        shown = {each.text for each in ElementTree.fromstring(files[f"{name}.svg"]).iterfind(".//{*}text")}
        assert shown >= set(AGENTS[:-1])
        assert name in ("summary", "tradeoff") or shown & set(TASKS)


def test_the_bytes_depend_on_neither_the_clock_nor_the_users_style(report, files, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    with matplotlib.rc_context({"text.usetex": True, "pdf.fonttype": 3, "axes.facecolor": "red"}):
        for kind in ("pdf", "svg"):
            assert render(pictures_of(report)[1].draw, kind) == files[f"tradeoff.{kind}"]


def test_an_entrant_has_one_look_of_its_own_in_every_figure(report):
    looks = looks_of(report.agents)
    for picture in pictures_of(report):
        lines = [line for axes in picture.draw().axes for line in axes.lines]
        drawn = {(line.get_color(), line.get_marker()) for line in lines if line.get_marker() != "None"}
        assert drawn == set(looks.values())
    assert len(set(looks_of(map(str, range(100))).values())) == 100
    assert looks_of(["sac"])["sac"] == looks_of(["a", "ppo", "sac"])["sac"]


def test_tasks_whose_names_make_one_folder_keep_their_files():
    report = report_on(rank(result_of("a", task=Task(name=name, id=name)) for name in ("x y", "X/y")))
    assert len({picture.path.as_posix().lower() for picture in pictures_of(report) if picture.task}) == 2


def test_names_stay_text_in_the_markdown_across_tasks(report):
    page = ElementTree.fromstring(
        f"<body>{MarkdownIt('js-default').render(to_markdown([], report.tables_across_tasks))}</body>"
    )
    summary, overview = page.findall("table")
    assert [cell.text for cell in summary.findall("tbody/tr/td[2]")] == AGENTS
    assert [cell.text for cell in overview.findall("thead/tr/th")] == ["Agent", *sorted(TASKS)]
    assert page.find("p").text.endswith(f"Tasks: {', '.join(sorted(TASKS))}.")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a_b & 5% #1 ${}", r"a\_b \& 5\% \#1 \$\{\}"),
        ("\\^~", r"\textbackslash{}\textasciicircum{}\textasciitilde{}"),
        ("<|>[*", r"\textless{}\textbar{}\textgreater{}{[}{*}"),
        ("a--b", r"a-\kern0pt{}-b"),
        ("ée\u0301çλ", r"\'{e}\'{e}\c{c}\leaderboardchar{03BB}"),
    ],
)
def test_latex_is_escaped(text, expected):
    assert escape(text) == expected


@pytest.mark.parametrize("engine", ["pdflatex", "lualatex"])
def test_the_tables_compile_and_print_the_names(files, engine, tmp_path):
    if not (shutil.which(engine) and shutil.which("pdftotext")):
        pytest.skip(f"needs {engine} and pdftotext")
    tables = [data for name, data in files.items() if name.endswith(".tex")]
    for index, data in enumerate(tables):
        (tmp_path / f"{index}.tex").write_bytes(data)
    Path(tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\usepackage[paperwidth=80cm]{geometry}\begin{document}"
        + "".join(rf"\begin{{table}}\input{{{index}}}\end{{table}}" for index in range(len(tables)))
        + r"\end{document}"
    )
    ended = subprocess.run(
        [engine, "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, text=True, input=""
    )
    assert ended.returncode == 0, ended.stdout
    printed = subprocess.check_output(["pdftotext", "-layout", tmp_path / "paper.pdf", "-"], text=True)

    def plain(text):
        """pdfLaTeX's default font draws _ as a rule, and ^ and ~ as accents."""
        return re.sub(r"[\s_^~ˆ˜\u0302\u0303]", "", text)  # noqa: RUF001

    for name in [*ASCII_NAMES, "[U+5B89][U+5168]"]:
        assert plain(printed).count(plain(name)) == len(tables), name
