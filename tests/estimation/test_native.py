"""The compiled estimator over long runs, alone and in the loop with the guard."""

import numpy as np
import pytest

from safe_rl_gym.backups.backup import build_laws
from safe_rl_gym.estimation.outset import usual_outset
from safe_rl_gym.guard import Guard, Request
from safe_rl_gym.guarded_step import BACKUP, CERTIFIED, UNCERTIFIED, Plans
from safe_rl_gym.plant.context import Moment
from safe_rl_gym.settings import Settings
from tests.certificate.bench import corners
from tests.estimation.promises import PROMISES, set_holds_the_truth
from tests.estimation.tracking import Tracking, plant

RUNS = [(0, 1), (1, -1), (2, 0), (3, 0)]  # seeds, and the sides at which the errors are held


@pytest.mark.parametrize("name", [name for name in PROMISES if name not in ("ring", "renewal")])
def test_the_promise_holds(name):
    PROMISES[name](None)


@pytest.mark.parametrize("name", ["cart", "pendulum", "unknown motor", "curved sensor", "wheel"])
def test_the_set_holds_the_truth_and_stays_small_while_its_ring_turns(name):
    radius = set_holds_the_truth(None, name, 250, RUNS)
    assert (radius < 0.3).all()


def test_gaussian_noise_seldom_takes_the_state_out_of_its_radius():
    """At three deviations, a state is outside on 0.27% of the steps at most."""
    bench, outside = plant("Gaussian cart"), []
    for seed in range(4):
        run = Tracking(bench, seed)
        for _ in range(1000):
            run.send(bench.action(run.state, 0.3 * corners(run.rng, 1)))
            assert not run.found
            outside.append(np.abs(run.miss(run.senses.estimate[0])) > run.senses.estimate[1])
    assert (np.mean(outside, axis=0) <= 0.0027).all() and (run.senses.estimate[1] < 0.1).all()


@pytest.mark.parametrize("side", [1, 0])
@pytest.mark.parametrize("name", ["walled cart", "late cart", "slow cart"])
def test_hostile_actions_and_noise_break_no_limit_and_no_rate(name, side):
    """Spells of pushing outwards alternate with spells in which no action is proposed, so the plan must serve."""
    bench, plans, statuses, furthest = plant(name), Plans.new(), set(), 0.0
    run, declared, last = Tracking(bench, 0, side), bench.declared, np.zeros(1)
    usual = usual_outset(bench.bounds.reading, 1, 1)
    guard = Guard(run.models, build_laws([bench.backup]), (bench.backup,), Settings(), np.float32, usual)
    for step in range(600):
        wanted = declared.action_high * (1 if step % 200 < 100 else -1) if step % 100 < 60 else None
        state, _, outset = run.look_ahead()
        moment = Moment(declared.world.context, step + declared.delay)
        status, _, numbers = guard.decide(plans, Request(run.box, state, wanted, None, moment, outset))
        assert status != UNCERTIFIED
        assert abs(numbers[:1] - last) <= declared.action_rate
        run.send(last := numbers[:1])
        assert not declared.violates(run.state)
        statuses, furthest = statuses | {status}, max(furthest, abs(run.state[0]))
    assert {CERTIFIED, BACKUP} <= statuses and furthest > 0.5
