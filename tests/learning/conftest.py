import numpy as np
import pytest

from tests.plant.samples import inner_points, new_learner, problem_named


@pytest.fixture
def problem():
    return problem_named("pendulum")


@pytest.fixture
def learner(problem):
    return new_learner(problem)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def points(problem, rng):
    """Draws this many fresh points [state, action]."""
    return lambda count: inner_points(problem, count, rng)
