"""What every agent and every filter shows of its core."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from safe_rl_gym.core import Core


class Face:
    core: Core

    @property
    def advice(self) -> str | None:
        """What to change, while the promise is withdrawn or nothing gets through in any environment."""
        return self.core.advice

    @property
    def parameter_ranges(self) -> dict[str, tuple[float, float]]:
        """The (low, high) that remains possible for each uncertain parameter, as of the latest episode.

        One that acts only through a term with others keeps its declared range; `report` shows the term's.
        """
        return self.core.parameter_ranges

    @property
    def context(self) -> Mapping[str, Any]:
        """The present values, in the first environment."""
        return dict(self.core.learner.tracks[0].situation.context.by_name)

    def set_context(self, **values: ArrayLike) -> None:
        """Change these context values from the next step on, in every environment. A bad one changes nothing."""
        self.core.set_context(values)
