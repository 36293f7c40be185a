"""What the certificate promises of whole plans, and the table of all promises. Each takes the code to judge."""

from functools import partial
from itertools import product

import numpy as np

from tests.certificate.bench import edge
from tests.certificate.benches import ERROR, PUSH, READING, SLANT, WIND, A, B, K, bench
from tests.certificate.enclosures import (
    box_holds_true_steps,
    bulge_holds_steps_between_substeps,
    every_generator_counts,
    fill_tube,
    probed_tick_holds_true_steps,
    probes_hold_their_slab,
    set_holds_its_zonotope,
    stride_holds_every_step,
    tick_holds_further_errors,
    tick_holds_true_steps,
)
from tests.certificate.plain import unpack


def worst_case(row, state, action, offset, steps=3000):
    """The most that row @ x can ever be on the cart, in closed form. Its action never saturates."""
    closed = A + np.outer(B, K)
    centre, lasting, power, summed, worst = A @ state + B * action, B, row, 0.0, -np.inf
    for _ in range(steps):
        summed += abs(power @ B) * PUSH + np.abs(power) @ ERROR
        worst = max(worst, row @ centre + abs(row @ lasting) * WIND + np.abs(power @ A) @ READING + summed)
        summed += abs(power @ B) * (np.abs(K) @ READING)
        centre, lasting, power = closed @ centre + B * offset, closed @ lasting + B, power @ closed
        if not np.abs(power).max() > 1e-14:
            break
    return worst


def cart_at_the_edge(code, name, manoeuvre, first_try, zonotopes=True):
    """Returns the room that is truly left, by the boldest plan that is accepted."""
    plant, row = bench(name), SLANT if name == "slanted wall" else np.array([1, 0])

    def case(size):
        return (np.array([0, size]), 0, 0) if manoeuvre == "fast" else (np.zeros(2), 0, size)

    size = edge(lambda size: plant.certifies(code, case(size)[0], case(size)[1:], first_try, zonotopes), 0, 2)
    room = 1 - worst_case(row, *case(size))
    assert room >= 0
    return room


def stays_within_limits(plant, state, inputs, steps=300):
    """Without noise. The first input is an action unless it is None, and the second is the law's offset."""
    state, stride = np.array(state, float), plant.bounds.tick.stride
    for step in range(steps):
        if step % stride == 0:
            first = step == 0 and inputs[0] is not None
            action = np.array([inputs[0]]) if first else plant.action(state, inputs[1])
        state = plant.step(state, action)
        assert not plant.declared.violates(state), f"step {step} ends at {state}"


def plan_at_the_edge(code, name, case, most, first_try=0, steps=100):
    plant = bench(name)
    size = edge(lambda size: plant.certifies(code, *case(size), first_try), 0, most, halvings=7)
    stays_within_limits(plant, *case(size), steps)
    return size


def tail_is_true(code, name, starts, boxes, offsets=(0,), middles=(0,)):
    """Whatever box is guessed. Each is given by its radii and middle, over the states and the wanted action."""
    plant, shown = bench(name), 0
    certificate = plant.certificate(code)
    tube, tail = certificate.tube, certificate.tail
    tail.guides, tail.guide_slack = 3, 1.05
    for start, box, offset, middle in product(starts, boxes, offsets, middles):
        fill_tube(code, plant, tube, start, [])
        tail.high[: len(box)] = np.add(middle, box)[:, None]
        tail.low[: len(box)] = np.subtract(middle, box)[:, None]
        if plant.tail_is_shown(code, certificate, offset, 120):
            shown += 1
            stays_within_limits(plant, start, [None, offset], 100)
    if not shown:
        raise LookupError("no box was accepted, so nothing was tested")


def wild_offsets_are_judged_as_sent(code):
    plant = bench("slow")
    for offset in (5.0, 1e17, -1e30, 1e300, np.inf, -np.inf, np.nan):
        assert not plant.certifies(code, [0.9 * np.sign(np.nan_to_num(offset))], [0, *[offset] * 5, 0])


def only_what_can_be_sent_is_accepted(code):
    plant = bench("slow")
    assert plant.certifies(code, [0], [1, 0])
    assert not any(plant.certifies(code, [0], [action, 0]) for action in (1.5, np.inf, np.nan))
    assert not any(plant.certifies(code, [state], [0, 0]) for state in (1.01, 1e300, np.inf, np.nan))


def parking_needs_its_own_offset(code):
    assert not bench("rover").certifies(code, [0, 0.1, 0], [0, 1e-9])


def every_batch_is_judged(code):
    plant = bench("cart")
    certificate = plant.certificate(code)
    certificate.plants.splits[0] = 5
    code.plants.lay_out(plant.model, np.array([[0.0], [0.9]]), certificate.plants, False)
    plan = plant.plan(code, [0, 0])
    assert worst_case(np.array([1, 0]), np.zeros(2), 0.85, 0.85) > 1
    assert not code.rollout.certify(
        plant.model, plant.law, plant.options(code), plan, np.zeros(2), certificate
    )


def fall_back_follows_its_plan(code):
    """Until a reading shows that the plant is not where the plan took it."""
    plant, inputs, rng = bench("cart"), [0.3, -0.2, 0.1, 0.2], np.random.default_rng(0)
    model, law, options, steps = plant.model, plant.law, plant.options(code), code.commitment
    commitment, prediction = unpack(steps.Commitment.new()), unpack(code.prediction.Prediction.new())
    commit = partial(steps.commit, model, law, options)
    state = reading = np.zeros(2)
    commit(plant.plan(code, [0, 5]), reading, plant.certificate(code), commitment)
    assert not commitment.holds
    assert commit(plant.plan(code, inputs), reading, plant.certificate(code), commitment)
    for age in range(1, 120):
        plant.depart(code, reading, commitment, prediction)
        side = rng.choice([-1, 1])
        state = plant.step(state, commitment.action[:1] + side * PUSH, [side * WIND]) + side * ERROR
        reading = state + side * READING
        plant.arrive(code, reading, commitment, prediction)
        assert commitment.holds
        assert np.allclose(commitment.action[:1], plant.action(reading, inputs[min(age, 3)]))
    plant.depart(code, reading, commitment, prediction)
    plant.arrive(code, reading + 0.5, commitment, prediction)
    assert not commitment.holds


def on_box(name, centre, radius, guided=False):
    return partial(tick_holds_true_steps, name=name, centre=np.array(centre), radius=radius, guided=guided)


THIN = [[0.2, -0.5], [0.02, 0.02]]
PROMISES = {
    **{
        f"{name}, {manoeuvre}, {part}": partial(
            cart_at_the_edge, name=name, manoeuvre=manoeuvre, first_try=ticks
        )
        for name in ("cart", "slanted wall")
        for manoeuvre, part, ticks in [("fast", "rollout", 6), ("fast", "tail", 0), ("resting", "tail", 0)]
    },
    "ellipsoids": partial(cart_at_the_edge, name="cart", manoeuvre="fast", first_try=6, zonotopes=False),
    "saturation": on_box("weak cart", [-0.4, 0], np.diag([0.4, 0.1])),
    "saturation below": on_box("weak cart", [0.4, 0], np.diag([0.4, 0.1])),
    "own law": on_box("own law", [0.25, 0], np.diag([0.5, 0.01])),
    "pendulum": on_box("pendulum", [0.8, 0], THIN),
    "guide": on_box("pendulum", [0.8, 0], THIN, guided=True),
    "substeps": on_box("substeps", [0.8, 0], THIN),
    "guided substeps": on_box("substeps", [0.8, 0], THIN, guided=True),
    "stride": on_box("stride", [0.8, 0], THIN, guided=True),
    "carried error": on_box("drifting", [0, 0], np.diag([0.1, 0.1])),
    "integrator": on_box("stiff", [8.0], [[0.0]]),
    "stages": on_box("squaring", [1.5], [[0.4]]),
    "guided stages": on_box("squaring", [1.5], [[0.4]], guided=True),
    "chain": on_box("squaring twice", [0.5], [[0.1]]),
    "mixes": on_box("drone", [0, 0.2], np.diag([1, 0.4])),
    "saturated mixes": on_box("drone", [0, 1.5], np.diag([1, 0.4])),
    "curved action": on_box("curved action", [0.5], [[0.4]]),
    "ellipsoid": partial(set_holds_its_zonotope, capacity=0),
    "full zonotope": partial(set_holds_its_zonotope, capacity=3),
    "peak within a tick": partial(plan_at_the_edge, name="motor", case=lambda u: ([0, 0, 0], [u, 0]), most=1),
    "turn within a tick": partial(
        plan_at_the_edge, name="thrown", case=lambda v: ([0.8, v], [-4 * v, 0]), most=2.2, steps=40
    ),
    "turn before a constraint": partial(
        plan_at_the_edge, name="tethered", case=lambda v: ([0.8, v], [-4 * v, 0]), most=2.2, steps=40
    ),
    "early turn": partial(
        plan_at_the_edge, name="thrown", case=lambda v: ([0.95, v], [-8 * v, 0]), most=1.1, steps=40
    ),
    "every step of a stride": stride_holds_every_step,
    "shifted box": partial(box_holds_true_steps, name="curved action", low=[-1, -0.2], high=[1, 1]),
    "shifted mixes": partial(
        box_holds_true_steps, name="drone", low=[-9, -0.5, -0.5, -0.1, -0.01], high=[9, 0.5, 0.9, 0.9, 0.01]
    ),
    "stale guide": partial(box_holds_true_steps, name="squaring", low=[-0.5, -2], high=[0.5, 2], stale=1.0),
    "drifting guide": partial(box_holds_true_steps, name="racing", low=[1, -1], high=[1.9, 1]),
    "runaway": partial(tail_is_true, name="runaway", starts=[[0.05], [0.6]], boxes=[[0.1, 1], [0.7, 1]]),
    "unstable": partial(tail_is_true, name="unstable", starts=[[0.3], [3]], boxes=[[5, 0.5], [5, 5]]),
    "slow": partial(tail_is_true, name="slow", starts=[[0]], boxes=[[0.9, 1]], offsets=[0.2, 0.8]),
    "parking": partial(plan_at_the_edge, name="rover", case=lambda v: ([0, v, 0], [0, 0]), most=1.2),
    "parking on any box": partial(
        tail_is_true,
        name="rover",
        starts=[[0, 0.1, 0], [0.7, 0.4, 0], [0, 1.1, 0]],
        boxes=[[0.9, 0.5, 5, 1], [3, 1.2, 8, 3]],
    ),
    "parked inputs": partial(
        tail_is_true,
        name="hot rover",
        starts=[[0, 0.1, 0], [0, 2, 0]],
        boxes=[[9, 0.15, 0.9, 1], [19, 2, 5, 3]],
    ),
    "brake too weak": partial(
        tail_is_true, name="sliding rover", starts=[[0, 0.1], [0, 1.2]], boxes=[[9, 0.2, 1], [9, 1.3, 2]]
    ),
    "parking off centre": partial(
        tail_is_true,
        name="rover",
        starts=[[0, 0.05, 0], [0.5, 1, 0]],
        boxes=[[0.9, 0.1, 5, 3]],
        middles=[0, [0, 1, 0, 0]],
    ),
    "turn within the tail": partial(
        plan_at_the_edge, name="thrown", case=lambda x: ([x - 0.1, 1], [0, x + 0.6]), most=0.1, steps=40
    ),
    "shifted guide": partial(box_holds_true_steps, name="squaring", low=[-0.5, -2], high=[0.5, 8]),
    "probed tick": probed_tick_holds_true_steps,
    "probed tail": partial(
        tail_is_true, name="probed runaway", starts=[[0.05], [0.6]], boxes=[[0.1, 1], [0.7, 1]]
    ),
    "probed slab": probes_hold_their_slab,
    "blocks": every_generator_counts,
    "growing error": on_box("growing", [0], [[0.1]]),
    "relative error": partial(tick_holds_further_errors, name="slow", centre=[0.5], radius=0.3, relative=0.1),
    "widening": partial(tick_holds_further_errors, name="drifting", centre=[0, 0], radius=0.1, widening=0.05),
    "peak between substeps": bulge_holds_steps_between_substeps,
    "wild offsets": wild_offsets_are_judged_as_sent,
    "wild starts": only_what_can_be_sent_is_accepted,
    "parking offset": parking_needs_its_own_offset,
    "batches": every_batch_is_judged,
    "fall-back": fall_back_follows_its_plan,
}
