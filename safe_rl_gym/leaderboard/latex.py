"""The tables in LaTeX. They need only booktabs, and what users typed stays text in every engine."""

import re
import unicodedata
from collections.abc import Sequence

from safe_rl_gym.leaderboard.tables import Table, heading_lines

_SYMBOLS = {
    **{each: "\\" + each for each in "{}$&#_%"},
    **{each: f"{{{each}}}" for each in "[]*"},  # after \\ or a rule, these would be read as its options
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",  # the default text font has no straight one
    "\N{NO-BREAK SPACE}": "~",
    "ß": r"\ss{}",
    "æ": r"\ae{}",
    "Æ": r"\AE{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "ł": r"\l{}",
    "Ł": r"\L{}",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
# pdfLaTeX stops at a character that its fonts lack, and the Unicode engines drop it without a word.
_OTHER_CHARACTER = r"\leaderboardchar"
_DEFINITION = (
    rf"\providecommand{{{_OTHER_CHARACTER}}}[1]{{\ifdefined\Umathcode"
    r'\iffontchar\font"#1 \symbol{"#1}\else[U+#1]\fi\else[U+#1]\fi}%'
)


def to_latex(tables: Sequence[Table]) -> str:
    """Bare tabulars, one below the other, for a float of the user's. Their notes are comments, for its caption."""
    body = "\\par\\medskip\n".join(map(_tabular, tables))
    lines = [r"% Needs \usepackage{booktabs}.", *(f"% {escape(each.note)}" for each in tables if each.note)]
    return "\n".join([*lines, *[_DEFINITION] * (_OTHER_CHARACTER in body), body])


def escape(text: str) -> str:
    spelt = "".join(map(_character, unicodedata.normalize("NFC", text)))
    return re.sub(
        r"([-, ])(?=\1)", r"\1\\kern0pt{}", spelt
    )  # a pair would merge into one dash, quote or space


def _character(character: str) -> str:
    if character in _SYMBOLS or character.isascii():
        return _SYMBOLS.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"{_OTHER_CHARACTER}{{{ord(character):04X}}}"


def _tabular(table: Table) -> str:
    sides = ["l" if cell.is_name else "r" for cell in table.rows[0]]
    lines = [
        rf"\begin{{tabular}}{{@{{}}{''.join(sides)}@{{}}}}",
        r"\toprule",
        _row([_heading(header, side) for header, side in zip(table.headers, sides, strict=True)]),
        r"\midrule",
        *(_row([escape(cell.text) for cell in row]) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _heading(text: str, side: str) -> str:
    lines = [escape(line) for line in heading_lines(text)]
    stacked = r"\\".join(lines)
    return (
        stacked if len(lines) == 1 else rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}"
    )
