"""The tables for a terminal, in Markdown and as CSV. In each, what users typed stays text."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import astuple, fields, replace

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from safe_rl_gym.leaderboard.report import Report
from safe_rl_gym.leaderboard.scores import TaskScores
from safe_rl_gym.leaderboard.standings import Board, Standing
from safe_rl_gym.leaderboard.summaries import Overall, Summary
from safe_rl_gym.leaderboard.summary_tables import summary_table
from safe_rl_gym.leaderboard.tables import Table, crashes, ranking, summary, tables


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


def print_board(console: Console, board: Board, *, in_full: bool = True) -> None:
    console.print(Text.assemble((board.title, "bold underline"), "\n", summary(board), "\n"))
    for table in tables(board) if in_full else [replace(ranking(board), note="")]:
        print_table(console, table)
    for crash in crashes(board):
        console.print(Text(crash, style="red"))


def print_across_tasks(console: Console, report: Report) -> None:
    if len(report.boards) > 1:
        for table in [*report.overview, *map(summary_table, report.summaries)]:
            print_table(console, table)


def markdown_table(table: Table) -> str:
    lines = [
        [_escape(header) if table.quotes_names else header for header in table.headers],
        [":--" if cell.is_name else "--:" for cell in table.rows[0]],
        *([_escape(cell.text) if cell.is_name else cell.text for cell in row] for row in table.rows),
    ]
    note = _escape(table.note) if table.quotes_names else table.note
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{note}\n"


def to_markdown(boards: Iterable[Board], across_tasks: Iterable[Table] = ()) -> str:
    parts = ["# Leaderboard\n", *(f"## {table.title}\n\n{markdown_table(table)}" for table in across_tasks)]
    for board in boards:
        parts.append(f"## {_escape(board.title)}\n\n{summary(board)}\n")
        parts += [f"### {table.title}\n\n{markdown_table(table)}" for table in tables(board)]
        parts += [f"Not ranked: {_escape(crash)}\n" for crash in crashes(board)]
    return "\n".join(parts)


def to_csv(boards: Iterable[Board]) -> str:
    figures = [field.name for field in fields(Standing) if field.name != "results"]
    rows = []
    for board in boards:
        known = board.references
        task_figures = [board.target_cost, known and known.optimum, known and known.standing_still]
        for standing in board.standings:
            rows.append([board.title, *(getattr(standing, figure) for figure in figures), *task_figures])
    return _csv(["task", *figures, "target_cost", "optimum", "standing_still"], rows)


def scores_csv(tasks: Iterable[TaskScores]) -> str:
    rows = (
        [
            task.board.title,
            row.agent,
            result.run.seed,
            score,
            task.scale,
            result.violations,
            result.error is not None,
        ]
        for task in tasks
        for row in task.board.standings
        for result, score in zip(row.results, task.by_agent[row.agent], strict=True)
    )
    return _csv(["task", "agent", "seed", "score", "scale", "violations", "crashed"], rows)


def summaries_csv(summaries: Iterable[Summary]) -> str:
    rows = (
        [number, len(each.tasks), *astuple(row)]
        for number, each in enumerate(summaries, start=1)
        for row in each.rows
    )
    return _csv(["summary", "tasks", *(field.name for field in fields(Overall))], rows)


def _csv(headers: list[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([headers, *(map(_never_a_formula, row) for row in rows)])
    return text.getvalue()


def _escape(text: str) -> str:
    """The colon, the at sign and the dot after www are there because GitHub makes links of bare addresses."""
    return re.sub(r"[\\`*_\[\]<>|&!#~$:@]|(?<=www)\.", r"\\\g<0>", text, flags=re.IGNORECASE)


def _never_a_formula(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value
