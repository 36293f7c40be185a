"""Everything that `evaluate` shows, worked out once for all of its formats."""

from collections.abc import Sequence
from dataclasses import dataclass

from safe_rl_gym.leaderboard.scores import TaskScores, score
from safe_rl_gym.leaderboard.standings import Board
from safe_rl_gym.leaderboard.summaries import Summary, agents_on, summarise
from safe_rl_gym.leaderboard.summary_tables import in_blocks, overview, summary_table
from safe_rl_gym.leaderboard.tables import Table


@dataclass(frozen=True)
class Report:
    boards: Sequence[Board]
    scores: list[TaskScores]
    summaries: list[Summary]
    agents: list[str]  # in the order of the first summary

    @property
    def overview(self) -> list[Table]:
        return in_blocks(overview(self.boards, self.agents))

    @property
    def tables_across_tasks(self) -> list[Table]:
        return [*map(summary_table, self.summaries), *self.overview] if len(self.boards) > 1 else []


def report_on(boards: Sequence[Board]) -> Report:
    scores = [score(board) for board in boards]
    summaries = summarise(scores)
    ranked = [row.agent for summary in summaries for row in summary.rows]
    return Report(boards, scores, summaries, list(dict.fromkeys([*ranked, *agents_on(scores)])))
