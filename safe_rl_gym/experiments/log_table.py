"""Reading a table of numbers as people and spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from safe_rl_gym.experiments.inputs import InputError, read_text
from safe_rl_gym.experiments.limits import MAX_LOG_BYTES
from safe_rl_gym.numerics.arrays import Array

_DELIMITERS = "\t;|, "  # a comma may be a decimal mark and a space may be padding, so they come last
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "inf", "+inf", "-inf"}
_LINES_SAMPLED = 200
_MOST_LINES_IN_ROW = 10

Row = tuple[int, list[str]]  # its line in the file, and its cells


@dataclass(frozen=True)
class Table:
    path: Path
    delimiter: str
    names: list[str]
    rows: list[Row]

    def texts(self, column: int) -> list[str]:
        return [cells[column] for _, cells in self.rows]

    def numbers(self, columns: Sequence[int], decimal: str | None) -> Array:
        """(rows, columns), with NaN for what is missing. `decimal` is the mark, if the user has named it."""
        table, marked = np.full((len(self.rows), len(columns)), np.nan), dict[str, str]()
        may_be_thousands = True
        for row, (line, cells) in enumerate(self.rows):
            for place, column in enumerate(columns):
                cell = cells[column].replace("\N{MINUS SIGN}", "-")
                if cell.casefold() in _MISSING:
                    continue
                if not _NUMBER.fullmatch(cell):
                    raise InputError(
                        f"{self._where(line, column, cell)} is not a number. Write plain numbers, with no unit or "
                        "thousands mark; delete the row; or leave the column out with --ignore"
                    )
                table[row, place] = float(cell.replace(",", "."))
                if mark := "." if "." in cell else "," if "," in cell else None:
                    if mark not in marked:
                        marked[mark] = self._where(line, column, cell)
                    may_be_thousands = may_be_thousands and bool(_THOUSANDS.fullmatch(cell))
        self._check_marks(marked, may_be_thousands, decimal)
        return table

    def _check_marks(self, marked: dict[str, str], may_be_thousands: bool, decimal: str | None) -> None:
        """`marked` tells where each of the point and the comma first is."""
        if len(marked) > 1:
            raise InputError(
                f"{marked[',']} has a comma, but {marked['.'].removeprefix(f'{self.path}, ')} has a point. Use one "
                "decimal mark throughout, and no thousands mark"
            )
        for mark, where in marked.items():
            if decimal not in (None, mark):
                raise InputError(
                    f"{where} has {mark!r}, but --decimal is {decimal!r}. Remove any thousands marks"
                )
            if decimal is None and may_be_thousands and (mark, self.delimiter) != (".", ","):
                raise InputError(
                    f"{where} may have a decimal mark or a thousands mark. Give --decimal {mark} if it is the first, "
                    "and otherwise remove the marks"
                )

    def _where(self, line: int, column: int, cell: str) -> str:
        return f"{self.path}, line {line}: {cell[:40]!r} in the column {self.names[column]!r}"


def read_table(path: Path, is_wanted: Callable[[str], bool]) -> Table:
    """Above the numbers may be titles and units. The header is the row there that has a wanted name."""
    text = read_text(path, MAX_LOG_BYTES)
    delimiter = _delimiter(path, text)
    rows = _rows(path, text, delimiter)
    counts = [sum(bool(_NUMBER.fullmatch(cell.lstrip("\N{MINUS SIGN}"))) for cell in cells)
              for _, cells in rows[:_LINES_SAMPLED]]  # fmt: skip
    usual = Counter(count for count in counts if count > 1).most_common(1)
    if not usual:
        raise InputError(
            f"{path}: no row has two plain numbers. A log has a column for each state and action"
        )
    above = [index for index in range(counts.index(usual[0][0])) if not counts[index]]
    widths = [sum(map(bool, rows[index][1])) for index in above]
    # Decimal commas between commas double the cells, which the check of each row then explains.
    least = usual[0][0] - 1 if max(widths, default=0) >= usual[0][0] - 1 else max(usual[0][0] / 2, 2)
    wide = [index for index, width in zip(above, widths, strict=True) if width >= least]
    if not wide:
        raise InputError(f"{path}: no row above line {rows[len(above)][0]} names the columns. Add a header")
    header = next((index for index in reversed(wide) if any(map(is_wanted, rows[index][1]))), wide[-1])
    first = next(index for index in range(header, len(counts)) if counts[index])
    titles = rows[header][1]
    body = [row for row in rows[first:] if row[1] != titles and not _is_comment(row[1][0])]
    names = [titles[0].lstrip("# "), *titles[1:]]
    names = names[1:] if delimiter == " " and not names[0] else names  # as in NumPy's "# x u"
    return Table(path, delimiter, names, [_checked(path, row, names) for row in body])


def _delimiter(path: Path, text: str) -> str:
    lines = [line for line in text.split("\n", _LINES_SAMPLED)[:_LINES_SAMPLED] if line.strip()]
    for delimiter in _DELIMITERS:
        if 2 * sum(delimiter in line.strip() for line in lines) > len(lines):
            return delimiter
    raise InputError(
        f"{path}: {'no columns were found' if lines else 'the file is empty'}. A log has a column for each state and "
        "action, with commas, semicolons or tabs between them"
    )


def _rows(path: Path, text: str, delimiter: str) -> list[Row]:
    """Those that hold anything."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, line = list[Row](), 1
    try:
        for cells in reader:
            rows.append((line, [cell.strip() for cell in cells]))
            if reader.line_num - line > _MOST_LINES_IN_ROW:
                raise csv.Error("a cell runs on over many lines")
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for a quote that is not closed") from error
    return [row for row in rows if any(row[1])]


def _is_comment(cell: str) -> bool:
    return cell.startswith("#") and not re.fullmatch(
        r"#[A-Z/0]+[!?]?", cell
    )  # unlike a spreadsheet's #DIV/0!


def _checked(path: Path, row: Row, names: list[str]) -> Row:
    """With a cell for each name. Some programs leave out the empty cells at the end of a row."""
    line, cells = row
    if any(cells[len(names) :]):
        raise InputError(
            f"{path}, line {line}: there are {len(cells)} cells, but the header names {len(names)}. If the commas "
            "are also decimal marks, save the file with semicolons between the columns"
        )
    return line, cells + [""] * (len(names) - len(cells))
