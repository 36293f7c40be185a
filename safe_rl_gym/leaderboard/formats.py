"""The tables for a terminal, in Markdown and as CSV. In each, what users typed stays text."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import fields

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from safe_rl_gym.leaderboard.standings import Board, Standing
from safe_rl_gym.leaderboard.tables import Table, crashes, summary, tables


def print_table(console: Console, table: Table) -> None:
    shown = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for header, cell in zip(table.headers, table.rows[0], strict=True):
        # Folding, because rich would otherwise drop digits on a narrow screen.
        shown.add_column(Text(header), justify="left" if cell.is_name else "right", overflow="fold")
    for row in table.rows:
        shown.add_row(*(Text(cell.text, style="red" if cell.is_alarming else "") for cell in row))
    console.print(Text(table.title, style="bold"), shown)
    if table.note:
        console.print(Text(table.note + "\n", style="dim"))


def print_board(console: Console, board: Board) -> None:
    console.print(Text.assemble((board.title, "bold underline"), "\n", summary(board), "\n"))
    for table in tables(board):
        print_table(console, table)
    for crash in crashes(board):
        console.print(Text(crash, style="red"))


def markdown_table(table: Table) -> str:
    lines = [
        table.headers,
        [":--" if cell.is_name else "--:" for cell in table.rows[0]],
        *([_escape(cell.text) if cell.is_name else cell.text for cell in row] for row in table.rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{table.note}\n"


def to_markdown(boards: Iterable[Board]) -> str:
    parts = ["# Leaderboard\n"]
    for board in boards:
        parts.append(f"## {_escape(board.title)}\n\n{summary(board)}\n")
        parts += [f"### {table.title}\n\n{markdown_table(table)}" for table in tables(board)]
        parts += [f"Not ranked: {_escape(crash)}\n" for crash in crashes(board)]
    return "\n".join(parts)


def to_csv(boards: Iterable[Board]) -> str:
    figures = [field.name for field in fields(Standing) if field.name != "results"]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["task", *figures, "target_cost", "optimum", "standing_still"])
    for board in boards:
        known = board.references
        task_figures = [board.target_cost, known and known.optimum, known and known.standing_still]
        for standing in board.standings:
            row = [board.title, *(getattr(standing, figure) for figure in figures), *task_figures]
            writer.writerow(map(_never_a_formula, row))
    return text.getvalue()


def _escape(text: str) -> str:
    """The colon, the at sign and the dot after www are there because GitHub makes links of bare addresses."""
    return re.sub(r"[\\`*_\[\]<>|&!#~$:@]|(?<=www)\.", r"\\\g<0>", text, flags=re.IGNORECASE)


def _never_a_formula(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value
