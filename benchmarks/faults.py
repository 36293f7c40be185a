"""Making the QP solver go wrong, in the planner and in the search for a correction."""

import ctypes
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from safe_rl_gym import guard
from safe_rl_gym.planning import planner

FAULTS = {
    "failure": lambda size, rng: None,
    "garbage": lambda size, rng: rng.normal(size=size) * 10 ** rng.uniform(-2, 2),
    "huge garbage": lambda size, rng: rng.normal(size=size) * 10 ** rng.uniform(2, 300),
    "NaN": lambda size, rng: np.where(rng.random(size) < 0.5, np.nan, 0.0),
}


@contextmanager
def faulty_solver(fault: str = "failure", share: float = 1.0, seed: int = 0) -> Iterator[Counter]:
    """Spoils a share of the solver's calls, and counts them by caller."""
    rng, spoilt = np.random.default_rng(seed), Counter()
    programs = {
        "planner": planner.scratch()["performance"]["program"],
        "correction": guard.scratch()["search"]["correction"]["program"],
    }

    def inspector(name: str) -> ctypes._CFuncPtr:
        def inspect() -> float:
            if rng.random() >= share:
                return 1.0
            spoilt[name] += 1
            size = programs[name]["size"][0]
            solution = FAULTS[fault](size, rng)
            if solution is None:
                return 0.0
            programs[name]["solution"][0, :size] = solution
            return 1.0

        return ctypes.CFUNCTYPE(ctypes.c_double)(inspect)

    inspectors = {name: inspector(name) for name in programs}
    for name, program in programs.items():
        program["inspector"] = ctypes.cast(inspectors[name], ctypes.c_void_p).value
    try:
        yield spoilt
    finally:
        for program in programs.values():
            program["inspector"] = 0
