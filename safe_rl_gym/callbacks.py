"""Safety figures in Stable-Baselines3's logger."""

import math
from collections import Counter, defaultdict, deque
from statistics import fmean
from typing import Any

import numpy as np

try:
    from stable_baselines3.common.callbacks import BaseCallback
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'SafetyLogger needs Stable-Baselines3: run pip install ".[sb3]" in a clone of safe-rl-gym'
    ) from error


RATES = ("intervention_rate", "fallback_rate", "uncertified_rate")
EPISODES_AVERAGED = 100  # as in Stable-Baselines3's own episode figures


class SafetyLogger(BaseCallback):
    """Logs under `safety/` what the environment and the filter report in `info`, and nothing they do not.

    Args:
        window: How many of the latest steps each rate covers.

    Attributes:
        counts: The steps with "violations" and with "model_mismatches" since the callback was made.
    """

    def __init__(self, window: int = 2048) -> None:
        super().__init__()
        if window < 1:
            raise ValueError(f"window must be at least 1 step, not {window}")
        self.counts: Counter[str] = Counter()
        self._events = np.zeros((window, len(RATES)), bool)  # a ring buffer
        self._filtered_steps = 0
        self._safe_episode_costs: deque[float] = deque(maxlen=EPISODES_AVERAGED)
        self._running_costs: defaultdict[int, float] = defaultdict(float)  # by environment

    def _on_training_start(self) -> None:
        if self.locals.get("reset_num_timesteps", True):  # then the environments have been reset too
            self._running_costs.clear()

    def _on_step(self) -> bool:
        for index, (info, done) in enumerate(zip(self.locals["infos"], self.locals["dones"], strict=True)):
            if "constraint_violation" in info:
                self.counts["violations"] += bool(info["constraint_violation"])
            if "safety_status" in info:
                self._count_filter_step(info)
            if "task_cost" in info:
                self._add_cost(index, info, done)
        # Off-policy algorithms write their log as an episode ends, and on-policy ones after a rollout.
        if any(self.locals["dones"]):
            self._record()
        return True

    def _on_rollout_end(self) -> None:
        self._record()

    def _count_filter_step(self, info: dict[str, Any]) -> None:
        self.counts["model_mismatches"] += bool(info["model_mismatch"])
        status = info["safety_status"]
        events = info["intervened"], status in ("previous_plan", "backup"), status == "uncertified"
        self._events[self._filtered_steps % len(self._events)] = events
        self._filtered_steps += 1

    def _add_cost(self, index: int, info: dict[str, Any], done: bool) -> None:
        # A violation spoils the sum: an episode that crashes early would look cheap.
        self._running_costs[index] += math.nan if info.get("constraint_violation") else info["task_cost"]
        if done and not math.isnan(cost := self._running_costs.pop(index)):
            self._safe_episode_costs.append(cost)

    def _record(self) -> None:
        figures: dict[str, float] = dict(self.counts)
        if self._filtered_steps:
            figures |= zip(RATES, self._events[: self._filtered_steps].mean(axis=0).tolist(), strict=True)
        if self._safe_episode_costs:
            figures["episode_cost"] = fmean(self._safe_episode_costs)
        for name, value in figures.items():
            self.logger.record(f"safety/{name}", value)
