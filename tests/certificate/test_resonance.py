"""A range with a resonance inside is covered, as its ends are not its worst values."""

import numpy as np
import pytest

from safe_rl_gym import Problem
from tests.rig import Rig, run


def oscillators(x, u, p):
    """The first is driven, rings at 3 rad/s, and shakes the second."""
    second = -p["stiffness"] * x[2] - p["damping"] * x[3] + 3 * x[0]
    return [x[1], -9 * x[0] + p["force"] * u[0], x[3], second]


@pytest.fixture(scope="module")
def problem():
    ranges = {"stiffness": (4, 16), "damping": (0.5, 0.7), "force": (0.9, 1.1)}
    limits = np.array([3, 10, 1, 10])
    return Problem.from_ode(
        oscillators,
        0.1,
        ranges,
        state_limits=(-limits, limits),
        action_limits=([-3], [3]),
        goal=[0, 0, 0, 0],
        backup_gain=[[0, -0.8, 0, 0]],
        model_error=0.0,
    )


def test_only_the_stiffness_is_covered(problem):
    assert problem.safeguards.models["curved"][0, :3].tolist() == [1, 0, 0]
    assert not problem.safeguards.bounds.curved[0]  # one step does not show the resonance


def test_pumping_at_the_resonance_breaks_no_limit(problem):
    rig = Rig(problem, oscillators, np.zeros(4), {"stiffness": 9, "damping": 0.5, "force": 1.1})
    outcome = run(rig, 150, lambda x, step: [3 if x[1] >= 0 else -3], update="episode")
    assert outcome.violations == [] and "uncertified" not in outcome.statuses
    assert np.abs(outcome.states[:, 2]).max() > 0.5
