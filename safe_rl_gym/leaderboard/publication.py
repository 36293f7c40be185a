"""The files for a paper: figures as PDF and SVG, tables as LaTeX, and the scores as CSV."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from matplotlib.figure import Figure

from safe_rl_gym.experiments.sweep import task_folder
from safe_rl_gym.leaderboard import curves, score_figures
from safe_rl_gym.leaderboard.drawing import looks_of, render
from safe_rl_gym.leaderboard.formats import scores_csv, summaries_csv
from safe_rl_gym.leaderboard.latex import to_latex
from safe_rl_gym.leaderboard.report import Report
from safe_rl_gym.leaderboard.standings import Board
from safe_rl_gym.leaderboard.summary_tables import summary_table
from safe_rl_gym.leaderboard.tables import ranking

FOLDER = "paper"
SHADING = "Means over seeds. The shading spans the best and the worst seed."
BAND = "Entrants in the grey band had no violation, in training or evaluation."


@dataclass(frozen=True)
class Picture:
    path: Path  # within the folder, and with no suffix
    caption: str
    draw: Callable[[], Figure]
    task: str | None = None  # the title of the board beside which the page shows it

    @cached_property
    def svg(self) -> bytes:
        return render(self.draw, "svg")


def pictures_of(report: Report) -> list[Picture]:
    looks, boards, pictures = looks_of(report.agents), report.boards, []
    for index, summary in enumerate(report.summaries):
        score = f"The interquartile mean of the score on {len(summary.tasks)} tasks, with its 95% interval"
        pictures += [
            Picture(
                Path(_numbered("summary", index)),
                f"{score}, and the total of violations.",
                partial(score_figures.summary_figure, summary, looks),
            ),
            Picture(
                Path(_numbered("tradeoff", index)),
                f"{score}, against violations. {BAND}",
                partial(score_figures.tradeoff_figure, summary, looks),
            ),
        ]
    pictures.append(
        Picture(
            Path("tradeoff_by_task"),
            f"The mean score against violations, with a line from the worst seed to the best. {BAND} "
            "One that crashed before any violation is left out.",
            partial(score_figures.tradeoff_by_task_figure, report.scores, looks),
            task=boards[0].title if len(boards) == 1 else None,
        )
    )
    if len(boards) > 1:
        pictures += [
            Picture(
                Path("cost_curves"),
                f"The cost of training episodes without a violation. {SHADING}",
                partial(curves.cost_figure, boards, looks),
            ),
            Picture(
                Path("violation_curves"),
                f"Violations so far in training. {SHADING}",
                partial(curves.violation_figure, boards, looks),
            ),
        ]
    for board, folder in zip(boards, _task_folders(boards), strict=True):
        caption = f"Learning curves and cumulative violations. {SHADING}"
        pictures.append(
            Picture(folder / "curves", caption, partial(curves.task_figure, board, looks), board.title)
        )
    return pictures


def paper_files(report: Report, pictures: Sequence[Picture]) -> Iterator[tuple[Path, bytes]]:
    """Each file's path within the folder, and its content."""
    for picture in pictures:
        yield picture.path.with_suffix(".svg"), picture.svg
        yield picture.path.with_suffix(".pdf"), render(picture.draw, "pdf")
    for index, summary in enumerate(report.summaries):
        yield Path(f"{_numbered('summary', index)}.tex"), to_latex([summary_table(summary)]).encode()
    for board, folder in zip(report.boards, _task_folders(report.boards), strict=True):
        yield folder / "ranking.tex", to_latex([ranking(board)]).encode()
    yield Path("overview.tex"), to_latex(report.overview).encode()
    yield Path("scores.csv"), scores_csv(report.scores).encode()
    yield Path("summary.csv"), summaries_csv(report.summaries).encode()


def _numbered(name: str, index: int) -> str:
    return f"{name}_{index + 1}" if index else name


def _task_folders(boards: Sequence[Board]) -> list[Path]:
    """Tasks from different sweeps may have names that make the same folder's."""
    folders = [task_folder(Path("tasks"), board.title) for board in boards]
    uses = Counter(folder.name.casefold() for folder in folders)
    return [
        folder if uses[folder.name.casefold()] == 1 else Path(f"{folder}-{board.task.fingerprint[:6]}")
        for board, folder in zip(boards, folders, strict=True)
    ]
