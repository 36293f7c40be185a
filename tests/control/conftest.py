import numpy as np
import pytest

from safe_rl_gym.control.actions import Proposal
from safe_rl_gym.control.guard import GuardMemory
from safe_rl_gym.control.settings import Settings
from safe_rl_gym.core import Core
from tests.plant.samples import inner_points, problem_named, teach


@pytest.fixture
def make_core():
    """Builds a pendulum's learner and guard, for plans of three steps, and shows the learner the true plant."""

    def make(name="pendulum", samples=100, **settings):
        problem = problem_named(name)
        core = Core(problem, Settings(**{"safety_horizon": 3, "fixed_horizon": True} | settings), np.float32)
        teach(core.learner, inner_points(problem, samples, np.random.default_rng(0)))
        return core

    return make


@pytest.fixture
def decide():
    """One guarded step of a plant with one action. A `wanted` of None stands for a proposer that has failed."""

    def step(core, state, wanted, memory=None, deadline=np.inf):
        proposal = None if wanted is None else Proposal(np.array([wanted], float), lambda: np.eye(1))
        return core.guard.decide(np.array(state, float), proposal, memory or GuardMemory(), deadline)

    return step
