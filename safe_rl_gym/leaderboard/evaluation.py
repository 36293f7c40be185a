"""The `evaluate` command: merge folders, try the saved agents afresh, and write the leaderboard."""

import os
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import track

from safe_rl_gym.experiments.inputs import InputError, describe, printable
from safe_rl_gym.experiments.progress import say
from safe_rl_gym.experiments.reloading import is_safe_to_reload, play_fresh_episodes
from safe_rl_gym.experiments.results import Result
from safe_rl_gym.experiments.sweep import task_folder
from safe_rl_gym.files import write_atomically
from safe_rl_gym.leaderboard import publication, tables
from safe_rl_gym.leaderboard.animation import Animation, animate
from safe_rl_gym.leaderboard.formats import print_across_tasks, print_board, print_table, to_csv, to_markdown
from safe_rl_gym.leaderboard.merge import read_folders, without_repeats
from safe_rl_gym.leaderboard.page import to_html
from safe_rl_gym.leaderboard.report import report_on
from safe_rl_gym.leaderboard.standings import Board, rank
from safe_rl_gym.leaderboard.statistics import mean_cost, total


def evaluate(
    folders: Sequence[Path],
    out: Path | None,
    console: Console,
    *,
    episodes: int,
    target_cost: float | None,
    trust: bool,
) -> None:
    """Without `trust`, no code that a result names is run. Without `out`, the files go in the first folder."""
    may_follow_links = trust or out is not None
    out = out or folders[0]
    found = read_folders(folders)
    results = without_repeats(found)
    if repeats := len(found) - len(results):
        say(console, f"Left out {repeats} of {len(found)} runs as repeats of an agent, task and seed.")
    if episodes:
        _add_fresh_episodes(results, episodes, trust, console)

    boards = rank(results.values(), target_cost)
    for board in boards:
        print_board(console, board, in_full=len(boards) == 1)
    report = report_on(boards)
    print_across_tasks(console, report)

    def write(path: Path, data: bytes) -> None:
        # Someone else's folder could hold a link to any file of the user's.
        if not (may_follow_links or Path(os.path.realpath(path)).is_relative_to(out.resolve())):
            raise InputError(f"{path} is a link that leads out of {out}; to write there, pass --out {out}")
        write_atomically(path, data)

    def save(path: Path, data: bytes) -> None:
        write(path, data)
        say(console, f"Saved {path}")

    save(out / "leaderboard.md", to_markdown(boards, report.tables_across_tasks).encode())
    save(out / "leaderboard.csv", to_csv(boards).encode())
    pictures = publication.pictures_of(report)
    animations = _animations(boards, trust, console)
    save(out / "leaderboard.html", to_html(report, pictures, animations).encode())
    for path, data in publication.paper_files(report, pictures):
        write(out / publication.FOLDER / path, data)
    say(console, f"Saved figures, LaTeX tables and scores in {out / publication.FOLDER}")
    for title, animation in animations.items():
        save(task_folder(out, title) / "side_by_side.gif", animation.gif)


def _add_fresh_episodes(results: dict[Path, Result], episodes: int, trust: bool, console: Console) -> None:
    whole = {folder: result for folder, result in results.items() if result.error is None}
    allowed = [folder for folder, result in whole.items() if trust or is_safe_to_reload(result.run)]
    rows = []
    for folder in track(
        allowed, "Playing", console=console, transient=True, disable=not console.file.isatty()
    ):
        result = results[folder]
        try:
            fresh = play_fresh_episodes(result.run, folder, episodes)
        except Exception as error:  # the recorded episodes still stand
            say(console, f"Could not reload {result.run}: {describe(error)}", "yellow")
            continue
        result.evaluation += fresh
        violations = tables.violations(total(fresh, "violations"))
        rows.append([tables.name(printable(str(result.run))), tables.cost(mean_cost(fresh)), violations])
    if rows:
        title = f"Saved agents on fresh episodes, {episodes} each"
        note = "These episodes count as evaluation below, beside those recorded at the end of training."
        print_table(console, tables.Table(title, ["Run", "Cost", "Violations"], rows, note))
    if untrusted := len(whole) - len(allowed):
        say(
            console,
            f"{untrusted} of {len(results)} runs keep their recorded evaluation: reloading them would run "
            "code from outside this package. Pass --trust if they are your own.",
        )
        console.print()


def _animations(boards: Sequence[Board], trust: bool, console: Console) -> dict[str, Animation]:
    animations = {}
    for board in boards:
        if not (trust or board.task.is_built_in):
            continue
        try:
            animation = animate(board)
        except Exception as error:  # another package's renderer may need a screen; the tables do not
            say(
                console,
                f"No animation of {board.title}, whose environment did not render rgb_array ({describe(error)})",
                "yellow",
            )
            continue
        if animation is not None:
            animations[board.title] = animation
    return animations
