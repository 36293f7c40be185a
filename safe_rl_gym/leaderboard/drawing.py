"""What the figures share: their size and type, each entrant's look, and the way to a file."""

import io
import itertools
import math
import warnings
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from safe_rl_gym.experiments.entrants import built_in_names

FileFormat = Literal["pdf", "png", "svg"]

COLUMN_WIDTH, PAGE_WIDTH = 3.3, 6.9  # inches, in a paper with two columns
PANEL_HEIGHT, LEGEND_ROW_HEIGHT = 1.65, 0.16
WIDEST_NAME = 1.5  # inches; more would squeeze the axes out of the figure
FONT, FONT_SIZE = "DejaVu Sans", 7  # it comes with Matplotlib
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # names are not formulas
    "font.family": [FONT, "sans-serif"],
    "font.size": FONT_SIZE,
    "axes.titlesize": 7.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "grid.linewidth": 0.5,
    "figure.labelsize": 7.5,
    "figure.titlesize": 8,
    "figure.constrained_layout.use": True,
    "lines.linewidth": 1,
    "lines.markersize": 4.5,
    "lines.markeredgewidth": 0.3,
    "lines.markeredgecolor": "black",
    "pdf.fonttype": 42,  # TrueType, as publishers refuse Type 3
    "svg.fonttype": "none",  # the browser has fonts for more scripts than Matplotlib
    "svg.hashsalt": "leaderboard",  # the same results give the same file
}
# Paul Tol's muted scheme, which is made for colour-blind readers, and black. Markers tell entrants apart in grey.
COLOURS = "#332288 #88CCEE #AA4499 #000000 #CC6677 #117733 #DDCC77 #882255 #44AA99 #999933".split()  # noqa: SIM905
MARKERS = "osDX^v<P>p"


class Look(NamedTuple):
    color: str
    marker: str


Looks = Mapping[str, Look]


def looks_of(agents: Iterable[str]) -> Looks:
    """A built-in entrant looks the same on every board. Others take what is free, in the order of their names."""
    present = set(agents)
    slots = {name: slot for slot, name in enumerate(built_in_names()) if name in present}
    taken = set(slots.values())
    free = (slot for slot in itertools.count() if slot not in taken)
    slots |= zip(sorted(present - slots.keys()), free, strict=False)
    return {
        agent: Look(COLOURS[slot % len(COLOURS)], MARKERS[(slot + slot // len(COLOURS)) % len(MARKERS)])
        for agent, slot in slots.items()
    }


def render(draw: Callable[[], Figure], file_format: FileFormat) -> bytes:
    """Draw in our style, whatever the user's matplotlibrc says. The bytes hold no date."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # in SVG, where the reader's fonts stand in
        figure, picture = draw(), io.BytesIO()
        if file_format != "svg":
            for text in figure.findobj(Text):
                text.set_text(_spelt_out(text.get_text()))
        undated = {"CreationDate" if file_format == "pdf" else "Date": None}
        figure.savefig(picture, format=file_format, dpi=170, metadata=undated)
    return picture.getvalue()


@cache
def shortened(name: str) -> str:
    """The middle goes, since names that are alike mostly differ at an end."""
    shorter = (f"{name[:kept]}…{name[-kept:]}" for kept in range((len(name) - 1) // 2, 0, -1))
    return next(each for each in [name, *shorter, "…"] if _width(each) <= WIDEST_NAME)


def label_of(agent: str, has_crashed: bool) -> str:
    return shortened(f"{agent} (crashed)" if has_crashed else agent)


def panels(titles: list[str], x_label: str, y_label: str) -> tuple[Figure, list[Axes]]:
    """A titled panel each: one fills a column, and more go across the page in threes."""
    columns = 2 if len(titles) == 4 else min(len(titles), 3)
    rows = math.ceil(len(titles) / columns)
    size = (COLUMN_WIDTH, 1.4 * PANEL_HEIGHT) if columns == 1 else (PAGE_WIDTH, rows * PANEL_HEIGHT + 0.2)
    figure = Figure(figsize=size)
    grid = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for axes, title in zip(grid, titles, strict=True):
        axes.set_title(shortened(title))
    for axes in grid[-columns:]:
        axes.set_xlabel(x_label)
    for axes in grid[::columns]:
        axes.set_ylabel(y_label)
    return figure, grid


def add_legend(figure: Figure, agents: Iterable[str], looks: Looks, crashed: Container[str] = ()) -> None:
    """Below the panels, in as many columns as fit. The figure grows to hold it."""
    present = set(agents)
    shown = [agent for agent in looks if agent in present]
    if not shown:
        return
    labels = [label_of(agent, agent in crashed) for agent in shown]
    entry_width = 0.36 + max(map(_width, labels))  # inches
    rows = math.ceil(len(shown) / max(1, int(figure.get_figwidth() / entry_width)))
    handles = [Line2D([], [], color=looks[agent].color, marker=looks[agent].marker) for agent in shown]
    legend = figure.legend(
        handles,
        ["entrant"] * len(shown),
        loc="outside lower center",
        ncols=math.ceil(len(shown) / rows),
        frameon=False,
        columnspacing=1.2,
        handlelength=1.6,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # only now: before 3.10, Matplotlib drops a label that starts with an underscore
    figure.set_figheight(figure.get_figheight() + rows * LEGEND_ROW_HEIGHT)


def _width(text: str) -> float:
    """In inches."""
    font = font_manager.FontProperties(family=[FONT], size=FONT_SIZE)
    return text_to_path.get_text_width_height_descent(_spelt_out(text), font, ismath=False)[0] / 72


def _spelt_out(text: str) -> str:
    """Two names in a script that the font lacks would otherwise be the same row of boxes."""
    return "".join(each if ord(each) in _glyphs() else ascii(each)[1:-1] for each in text)


@cache
def _glyphs() -> set[int]:
    return {ord("\n"), *font_manager.get_font(font_manager.findfont(FONT)).get_charmap()}
