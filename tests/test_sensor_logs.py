"""`fit` on logs of readings, or of actions that took effect late."""

import numpy as np
import pytest

from safe_rl_gym import SafeMPC
from tests.hardware import (
    ENCODER,
    EVERYTHING,
    GAUSSIAN,
    LATE,
    Bench,
    assert_holds_the_truth,
    control,
    log,
    ram,
)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "device", [ENCODER, GAUSSIAN, EVERYTHING, LATE], ids=["exact", "std", "all", "delay"]
)
@pytest.mark.parametrize("update", ["step", "episode"])
def test_fit_learns_from_stretches_that_start_in_motion(device, update):
    stretches = [log(Bench(device), steps, steps, (0.3, 1.5)) for steps in (120, 4)]
    agent = SafeMPC(bench := Bench(device), update=update).fit(*map(np.vstack, zip(*stretches, strict=True)))
    assert_holds_the_truth(agent, device)
    assert control(agent, bench, 20).safe.all()


def test_fit_passes_over_dropped_and_wild_readings():
    def spoil(step, readings):
        return readings + {20: np.nan, 21: np.nan, 40: 0.5, 60: 1e9}.get(step, 0)

    agent = SafeMPC(problem=ENCODER.problem).fit(*log(Bench(ENCODER, spoil), 120))
    assert agent.advice is None
    assert_holds_the_truth(agent, ENCODER)


def test_fit_passes_over_steps_at_an_end_stop():
    bench, rows = Bench(ENCODER), []
    seen = bench.reset()[0]
    for step in range(120):
        bench.step(action := ram(2 * step))
        if abs(bench.state[0]) > 1:
            bench.state = np.array([np.sign(bench.state[0]), 0])
        rows.append((seen, action, seen := 0.002 * np.round(bench.state[:1] / 0.002)))
    agent = SafeMPC(bench).fit(*map(np.array, zip(*rows, strict=True)))
    assert agent.advice is None and sum(abs(row[0][0]) == 1 for row in rows) > 5
    assert_holds_the_truth(agent, ENCODER, 0.4)


@pytest.mark.parametrize("device", [ENCODER, LATE], ids=["sensors", "delay"])
def test_fit_warns_of_a_shuffled_log(device):
    order = np.random.default_rng(0).permutation(60)
    with pytest.warns(UserWarning, match="in their order"):
        agent = SafeMPC(problem=device.problem).fit(*(part[order] for part in log(Bench(device), 60)))
    assert agent.advice is None
    assert_holds_the_truth(agent, device, 1)


def test_fit_takes_a_logs_resets_from_its_times():
    """Both episodes rest at their start, so the readings alone do not show the reset between them."""
    bench, rows = Bench(LATE), []
    for actions in ([0, 0, 1, 1], [0, 0, 0, 0.5, 0.5, 0.5, -1, -1, -1, 0]):
        seen = bench.reset()[0]
        for step, action in enumerate(actions):
            rows.append((seen, [action], seen := bench.step([action])[0], 0.05 * step))
    *steps, times = map(np.array, zip(*rows, strict=True))
    agent = SafeMPC(bench).fit(*steps, times=times)
    assert agent.advice is None and not agent.core.learner.tracks[0].watch.unsettled
    assert_holds_the_truth(agent, LATE, 0.5)
