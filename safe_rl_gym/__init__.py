"""Reinforcement learning that keeps its limits while it learns."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from safe_rl_gym import envs, safety_gym

if TYPE_CHECKING:
    from safe_rl_gym import obstacles
    from safe_rl_gym.agents.cautious_mpc import CautiousMPC
    from safe_rl_gym.agents.safe_mpc import SafeMPC
    from safe_rl_gym.agents.stand_still import StandStill
    from safe_rl_gym.decision import Decision, Status
    from safe_rl_gym.errors import FileFormatError, ModelMismatchWarning, ProblemError, StuckWarning
    from safe_rl_gym.filter import SafetyFilter
    from safe_rl_gym.problem import Problem
    from safe_rl_gym.vector import VectorSafetyFilter

__version__ = "0.1.0"
__all__ = [
    "CautiousMPC",
    "Decision",
    "FileFormatError",
    "ModelMismatchWarning",
    "Problem",
    "ProblemError",
    "SafeMPC",
    "SafetyFilter",
    "StandStill",
    "Status",
    "StuckWarning",
    "VectorSafetyFilter",
    "envs",
    "obstacles",
    "safety_gym",
]

# Imported on first use, so that `--help` and the bare environments do not wait for CasADi.
_MODULES = {
    "CautiousMPC": "agents.cautious_mpc",
    "Decision": "decision",
    "FileFormatError": "errors",
    "ModelMismatchWarning": "errors",
    "Problem": "problem",
    "ProblemError": "errors",
    "SafeMPC": "agents.safe_mpc",
    "SafetyFilter": "filter",
    "StandStill": "agents.stand_still",
    "Status": "decision",
    "StuckWarning": "errors",
    "VectorSafetyFilter": "vector",
}


def __getattr__(name: str) -> Any:
    if name == "obstacles":
        return import_module(f"{__name__}.obstacles")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
