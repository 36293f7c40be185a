"""What the certificate promises of a backup with an observer, a delay or a rate limit."""

from functools import partial
from itertools import product
from unittest.mock import patch

import numpy as np

from safe_rl_gym.numerics.vector_code import LANES
from tests.certificate.bench import Bench, corners, edge
from tests.certificate.enclosures import fill_tube
from tests.certificate.loops import loop, run, worst_states
from tests.certificate.plain import unpack

_ROUNDING = 1e-9


def tube_holds_the_loop(code, name, start, inputs):
    """Returns the least share of the tube's last box that true runs fill."""
    plant, n = loop(name), len(start)
    certificate, plan, stride = plant.certificate(code), plant.plan(code, inputs), plant.bounds.tick.stride
    with patch.multiple(code.guesses, PATIENCE=0, NEGLIGIBLE=0, capacity=lambda *_: 99):  # exact, and no tail
        code.rollout.certify(plant.model, plant.law, plant.options(code), plan, np.array(start), certificate)
    if certificate.broken >= 0:
        raise LookupError("a limit cut the tube short")
    loops, tube = worst_states(plant, start, inputs, plan.steps)[stride - 1 :: stride], certificate.tube
    ends, rows = loops[:, :n], np.random.default_rng(0).normal(size=(8, tube.n, LANES))
    for index, row in enumerate(rows):  # the last set also knows how the memory goes with the state
        along = row.T @ loops[-1] - (row * tube.centre[: tube.n]).sum(axis=0)[:, None]
        assert (np.abs(along).max(axis=1) <= code.sets.reach(tube, rows, index) + _ROUNDING).all()
    low, high = certificate.low[: plan.steps, :n], certificate.high[: plan.steps, :n]
    assert (low - _ROUNDING <= ends.min(axis=2)).all() and (ends.max(axis=2) <= high + _ROUNDING).all()
    return (np.ptp(ends[-1], axis=1) / (high - low)[-1]).min()


def loop_at_the_edge(code, name, case, most):
    """Returns the room that is truly left by the boldest plan whose tail closes at the first try."""
    plant = loop(name)
    with patch.multiple(code.guesses, next_try=lambda _: 99, PATIENCE=2):
        size = edge(lambda size: plant.certifies(code, *case(size)), 0, most, halvings=6)
    room = plant.declared.state_high[0] - np.abs(worst_states(plant, *case(size), 30)[:, 0]).max()
    assert room >= 0
    return room


def tail_counts_on_no_more_than_the_rate(code):
    """On a box that is wide enough for the law without its rate limit, which stops the plant from anywhere."""
    plant, shown = loop("unstable"), []
    for start in (0.05, 0.2, -0.2, 2):
        certificate = plant.certificate(code)
        fill_tube(code, plant, certificate.tube, [start, 0], [])
        certificate.tail.high[:3], certificate.tail.low[:3] = 5, -5
        if plant.tail_is_shown(code, certificate, 0, 30):
            shown.append(start)
            state, last = np.array([start]), 0
            for _ in range(30):
                action = plant.action(state)
                assert abs(action - last) <= plant.declared.action_rate
                state, last = plant.step(state, action), action
    if not shown:
        raise LookupError("no box was accepted, so nothing was tested")


def box_holds_the_observer(code, name):
    """The tail's box of wanted actions need not be centred on what the law wants at the centre of the rest."""
    plant, low, high = loop(name), np.array([-0.1, -1, 0.3]), np.array([0.1, 1, 0.5])
    certificate, observer = plant.certificate(code), plant.backup.observer
    tail, tick, result = certificate.tail, certificate.tick, certificate.tick.flow.following
    tail.low[:3], tail.high[:3] = low[:, None], high[:, None]
    code.tail_box.enclose_box(plant.model, plant.law, [0], certificate.plants, certificate.tube, tick, tail)
    code.memory.close_loop(plant.model, plant.law, plant.bias, 0, tick)
    allowed = (
        np.abs(tick.residual[: tick.residuals, 1, 0]).sum() + abs(result.slopes[1, 1, 0]) * tick.inputs[0, 0]
    )
    for state, estimate in product([-0.1, 0, 0.1], [-1, -0.8, -0.6]):
        action = plant.action([estimate])
        readings = plant.sensors(plant.step([state], action), {})
        true = observer.keeps @ [estimate] + observer.acts @ action + observer.heeds @ readings
        assert abs(true[0] - result.value[1, 0] - tick.closed[1, :2, 0] @ [state, estimate]) <= allowed


def fall_back_is_that_loop(code, name, start, inputs, ticks=8):
    """Each reading comes `delay` steps after the state that it shows was foreseen, and an angle's is wrapped."""
    plant, rng = loop(name), np.random.default_rng(0)
    delay, wraps = plant.declared.delay, plant.declared.angles
    steps = list(run(plant, start, inputs, ticks, lambda sizes: (corners(rng, len(sizes)) * sizes)[:, None]))
    readings = [steps[0].first_readings[:, 0], *(each.readings[:, 0] for each in steps)]
    commitment = committed(code, plant, start, inputs)
    for age in range(1, len(steps)):
        state = steps[age - 1].loop[: len(start), 0] if plant.declared.estimated else readings[age]
        heard = readings[age - delay] if age >= delay else np.full_like(readings[0], np.nan)
        turns = 2 * np.pi * np.round(np.nan_to_num(heard) / (2 * np.pi)) if wraps.any() else 0
        arrive(code, plant, commitment, state, state - turns, heard - turns)
        assert commitment.holds
        assert np.allclose(commitment.action[:1], steps[age].action[:, 0], rtol=0, atol=_ROUNDING)


def committed(code, plant, start, inputs):
    commitment = unpack(code.commitment.Commitment.new())
    arguments = plant.plan(code, inputs), np.array(start, float), plant.certificate(code), commitment
    if not code.commitment.commit(plant.model, plant.law, plant.options(code), *arguments):
        raise LookupError("the plan was refused, so nothing was tested")
    return commitment


def arrive(code, plant, commitment, expected, state, heard):
    """At a state that is just where it was expected, but for whole turns."""
    options, n = plant.options(code), len(state)
    code.plan.open_window(plant.model, commitment.action, options)
    commitment.low[:n] = commitment.high[:n] = expected - commitment.turns[:n]
    flow, doubt = unpack(code.flow.Flow.new()), np.full(n, _ROUNDING)
    code.commitment.arrive(
        plant.model, plant.law, options, state, doubt, heard, commitment, flow, np.zeros(n)
    )


def plan_ends_without_its_reading(code):
    plant, rest = loop("observer"), np.zeros(2)
    commitment = committed(code, plant, rest, [0, 0])
    arrive(code, plant, commitment, rest, rest, np.array([np.nan]))
    assert not commitment.holds


def law_without_an_observer_reads_no_estimate(code):
    """At rest the sensor has no slope, so there is no observer. An estimate of 0.6 would send the state beyond 1."""
    plant = Bench(
        lambda x, u, p: [0.5 * x[0] + u[0]],
        [1],
        [9],
        None,
        sensors=lambda x, p: [x[0] ** 3],
        sensor_noise=0.3,
        start=([-1], [1]),
        backup=lambda x, p: [-8 * x[0] ** 3],
    )
    if plant.backup.observer or not abs(plant.action([0.6])[0]) > 1:
        raise LookupError("this is not the case that was meant")
    with patch.object(code.guesses, "PATIENCE", 1):
        assert not plant.certifies(code, [0], [0, 0])


def in_tube(name, start, inputs):
    return partial(tube_holds_the_loop, name=name, start=start, inputs=inputs)


def as_fall_back(name, start, inputs):
    return partial(fall_back_is_that_loop, name=name, start=start, inputs=inputs)


def at_the_edge(name, case, most):
    return partial(loop_at_the_edge, name=name, case=case, most=most)


MANOEUVRE, GENTLE = [0.3, -0.5, 0.4, 0.1, 0, 0, 0], [0.1, -0.2, 0.2, 0, 0, 0]
LINEAR = ("observer", "delay", "late observer")
STRIDED = ("observer in a stride", "short delay in a stride", "long delay in a stride", "rate in a stride")
CURVED = ("curved sensor", "late curved sensor", "shaken curved sensor", "gusty curved sensor", "own law")
LOOP_PROMISES = {
    **{f"{name}, tube": in_tube(name, [0.1, -0.2], MANOEUVRE) for name in (*LINEAR, "rate", "everything")},
    **{f"{name}, tube": in_tube(name, [0.1, -0.2], GENTLE) for name in STRIDED},
    **{
        f"{name}, tube": in_tube(name, [0.2], [0, 0, 0, 0])
        for name in (*CURVED, "misled own law", "cut rate", "misread rate")
    },
    **{
        f"{name}, fall-back": as_fall_back(name, [0.1, -0.1], GENTLE)
        for name in (*LINEAR, *STRIDED, "rate", "everything")
    },
    "wheel, fall-back": as_fall_back("wheel", [0], [2, 2]),
    **{
        f"{name}, tail": at_the_edge(name, lambda size: ([size, 0], [0, size]), 1)
        for name in ("observer", "late observer", "everything")
    },
    "rate, tail": tail_counts_on_no_more_than_the_rate,
    "ramp, tube": in_tube("misread rate", [0], [0, 0.25, 0]),
    **{
        f"{name}, box": partial(box_holds_the_observer, name=name)
        for name in ("curved sensor", "noisy sensor")
    },
    "lost reading": plan_ends_without_its_reading,
    "no observer": law_without_an_observer_reads_no_estimate,
}
OBSERVER, LATE, FOLLOWED = "observer, tube", "late observer, tube", "everything, fall-back"
# As in `test_terms`.
LOOP_REMOVALS = [
    ("memory", "reach(tube, tick.row, 0) + ", "", "cut rate, tube"),
    ("memory", " + at(tick.noise, j)\n", "\n", "ramp, tube"),
    ("memory", "abs(slope) * at(tick.noise, j)", "0", "misread rate, tube"),
    ("memory", " + gap,", ",", "cut rate, tube"),
    ("memory", " + (1.0 if i == last else 0.0)", "", "rate, tube"),
    ("memory", " - (1.0 if i == last else 0.0)", "", "cut rate, tube"),
    ("memory", "at(result.slopes, i, n + j) * push", "spread(0)", OBSERVER),
    ("memory", "if push > 0:", "if False:", OBSERVER),
    ("memory", "if model.ramps:", "if False:", "rate, tube"),
    ("memory", "i < n and not model.delay", "False", "curved sensor, box"),
    (
        "memory",
        "at(result.value, i), at(result.remainder, i)",
        "at(result.value, i), 0",
        "shaken curved sensor, tube",
    ),
    ("memory", "abs(at(result.slopes, i, j))", "0", "gusty curved sensor, tube"),
    ("memory", "spread(bias[i])", "spread(0)", OBSERVER),
    ("memory", "= spread(law.keeps[i, source])", "= spread(0)", OBSERVER),
    ("memory", " + added", "", OBSERVER),
    ("memory", "law.acts[i, j]", "0.0", OBSERVER),
    ("memory", "n if model.delay else 0", "0", LATE),
    ("memory", "if not model.delay:", "if False:", OBSERVER),
    ("memory", "at(output, count + j) + ", "", "late curved sensor, tube"),
    ("memory", " + sensing.noise[j]", "", LATE),
    ("memory", " + beta * sensing.deviation[j]", "", LATE),
    (
        "memory",
        "= at(result.remainder, source), spread(0)",
        "= spread(0), at(result.remainder, source)",
        OBSERVER,
    ),
    ("memory", "weight * at(tick.closed, source, j)", "0", OBSERVER),
    ("memory", "weight * at(result.slopes, source, j)", "0", "own law, tube"),
    ("memory", "weight * at(tick.residual, g, source)", "0", OBSERVER),
    ("memory", "at(result.slopes, i, place) + weight", "at(result.slopes, i, place)", "rate, tube"),
    ("memory", "through * at(tick.gain, j, source)", "0", OBSERVER),
    ("memory", " - through * at(tick.shift, j)", "", "noisy sensor, box"),
    ("memory", "* at(tick.slope, j) * at(tick.shift, j)", "* 0", "curved sensor, box"),
    ("tick", "FAR if model.sensing.count else ", "", "no observer"),
    ("tick", "model.n * law.observes", "0", "misled own law, tube"),
    ("tick", "law.direct[j, i] * offset[i]", "offset[i]", "everything, tube"),
    ("rollout", "limit_rate(model, tube, tick)", "pass", "rate, tube"),
    ("rollout", "state[j - n] if j <", "0.0 if j <", OBSERVER),
    ("tail", "range(2 * model.m * model.ramps)", "range(0)", "rate, tail"),
    ("tail", "1.0 - 2 * (end % 2)", "1.0", "rate, tail"),
    ("commitment", "commitment.age - model.delay", "commitment.age", "short delay in a stride, fall-back"),
    ("commitment", "total = commitment.bias[i]", "total = 0.0", FOLLOWED),
    ("commitment", "commitment.estimate if law.observes else", "", FOLLOWED),
    ("commitment", "range(model.m * model.ramps)", "range(0)", FOLLOWED),
    ("commitment", "commitment.holds, commitment.lapsed = 0, 1", "pass", "lost reading"),
    ("commitment", "flow.point[i, 1] += commitment.turns[i]", "pass", "wheel, fall-back"),
    ("plan", "model.ramps and last[j] == last[j]", "False", "rate, fall-back"),
]
