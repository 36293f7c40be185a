"""What the certificate promises of fences, signals, the time, roaming states and angles."""

from functools import partial
from itertools import product

import numpy as np

from tests.certificate.bench import edge
from tests.certificate.enclosures import fill_tube, frame_tube
from tests.certificate.plain import unpack
from tests.certificate.scenes import enter, extremes, keeps_everything, path, runs, scene

_ROUNDING = 1e-9


def safe_at_the_edge(code, name, case, most, first_try=0, **judging):
    plant = scene(name)
    enter(code, plant)
    size = edge(lambda size: plant.certifies(code, *case(size), first_try), 0, most, halvings=8)
    keeps_everything(plant, *case(size), **judging)


def nothing_jumps_a_wall(code):
    """Each of these plans rests where its first step ends, so only that step's path can meet the wall."""
    plant = scene("thin wall")
    assert plant.certifies(code, [0], [0.8, 0.4])
    for start, end in [(0, 1.2), (0, 2), (0.8, 3), (2, 0.8), (1.2, -1)]:
        assert not plant.certifies(code, [start], [end - start / 2, end / 2])


def fences_hold_true_steps(code, name, centres, radius, offsets, swept=False):
    """On one tick, each fence is below its bound and below its plane."""
    plant, n = scene(name), len(radius)
    model, certificate, low = plant.model, plant.certificate(code), plant.declared.parameter_low
    tick, tube, flow = certificate.tick, certificate.tube, certificate.tick.flow
    for centre, offset in zip(centres, offsets, strict=True):
        fill_tube(code, plant, tube, centre, np.diag(radius))
        frame_tube(code, plant, tick, tube)
        flow.radius[n + 1 : n + 1 + len(low)] = -low[:, None]
        code.scene.allow_for_signals(model.scene, flow)
        code.tick.enclose_law(model, plant.law, [offset], tick)
        tick.swing[0] = code.sets.reach(tube, tick.gain, 0)
        code.tick.saturate(model, tick)
        code.tick.enclose_plant(model, certificate.plants, tick, False)
        model.scene.lines[:] = 0
        if not code.fences.enclose_fences(model, tick, 0):
            raise LookupError("every fence was clear, so no plane was tested")
        for row in range(model.scene.fences):
            value, room = code.fences.plane(model, tick, row, True, flow.bulge, tick.row, 0)
            for (misreading, push, error, p), side in product(extremes(plant), (-1, 0, 1)):
                state = np.add(centre, side * np.array(radius))
                action = plant.action(state + misreading, offset) + push
                points = path(plant, state, action, p) if swept else state[None]
                points[-1] += swept * error
                true = np.max(plant.constraints(points.T, action, p)[row]) - _ROUNDING
                assert true <= model.scene.bounds[row, 0]
                assert true <= (value + room)[0] + ((points[[0, -1]] - centre) @ tick.row[0, :n, 0]).max()


def no_event_is_missed(code, name, between=0.0):
    """Whenever the plant is struck or the gate shuts, no plan survives it. That includes the present step."""
    plant, now = scene(name), 5
    enter(code, plant, now, now - 1)
    if not plant.certifies(code, [0], [0, 0]):
        raise LookupError("an event that is over refuses the plan, so nothing was tested")
    for ahead, first_try in [*product(range(11), [0]), (4, 6), (7, 6), (1e9, 0)]:
        enter(code, plant, now, now + ahead + between)
        certificate = plant.certificate(code, first_try)
        arguments = plant.options(code), plant.plan(code, [0, 0]), np.zeros(1), certificate
        law = with_fields(plant.law, horizon=2)  # a short patience keeps the refusals quick
        assert not code.rollout.certify(plant.model, law, *arguments), f"{ahead} steps ahead"


def with_fields(record, **fields):
    return type(record)(**vars(record) | fields)


def spans_hold_a_clock_that_rounds(code):
    """An environment may add up its time step, which errs on either side."""
    world = unpack(code.scene.Scene.new(dt=0.1))
    clock = np.r_[0, np.cumsum(np.full(200, 0.1))]
    for step in range(190):
        code.scene.enter(world, [], step)
        code.scene.set_span(world, 2, 3)
        first, last, end = world.inputs[:3, 0]
        assert first <= clock[step + 2] and clock[step + 4] <= last and clock[step + 5] <= end


def tube_holds_true_runs(code, name, reading, inputs):
    plant = scene(name)
    certificate, n, plan = plant.certificate(code), len(reading), plant.plan(code, inputs)
    accepted = code.rollout.certify(plant.model, plant.law, plant.options(code), plan, reading, certificate)
    for step, points, _, _ in runs(plant, reading, inputs, plan.steps):
        assert (certificate.low[step, :n] <= points[-1]).all() and (
            points[-1] <= certificate.high[step, :n]
        ).all()
    if not accepted:
        raise LookupError("the plan was refused")


def try_tail(code, plant, start, radius, low, high, offset=0.0, bulge=0.0):
    """The tail, if it closes on this box over the states and the wanted action."""
    certificate = plant.certificate(code)
    tube, tick, tail = certificate.tube, certificate.tick, certificate.tail
    fill_tube(code, plant, tube, start, np.diag(radius))
    plant.model.scene.inputs[plant.model.scene.size :] = 0  # an earlier test's boxes must not serve
    code.scene.allow_for_signals(plant.model.scene, tick.flow)
    tail.low[: len(low)], tail.high[: len(low)] = np.array(low)[:, None], np.array(high)[:, None]
    tail.guides, tail.guide_slack, tail.bulge[:] = 3, 1.05, bulge
    return tail if plant.tail_is_shown(code, certificate, offset, 60) else None


def region_holds_true_runs(code, name, cases, radius, when=-1.0):
    """Each case is a start, a box's lows and highs, and an offset."""
    plant, parked = scene(name), np.flatnonzero(scene(name).backup.parked)
    enter(code, plant, 0, when)
    for start, low, high, offset in cases:
        tail = try_tail(code, plant, start, radius, low, high, offset)
        if tail is None:
            raise LookupError("the box was refused, so nothing was tested")
        for side in (-1, 1):
            for _, points, _, _ in runs(plant, start + side * np.array(radius), [offset], 20, True, when):
                ends = points[[0, -1]][:, parked]
                assert (tail.region[0, parked, 0] - _ROUNDING <= ends).all()
                assert (ends <= tail.region[1, parked, 0] + _ROUNDING).all()


def tail_keeps_fences(code, name, cases):
    """Whatever box is guessed."""
    plant, shown = scene(name), 0
    for start, low, high, offset in cases:
        if try_tail(code, plant, start, np.zeros(len(start)), low, high, offset):
            shown += 1
            keeps_everything(plant, start, [offset], by_law=True)
    if not shown:
        raise LookupError("no box was accepted, so nothing was tested")


def tail_bounds_fences_beyond_its_box(code):
    """A throw from the box's side, and back to it, leaves the box between two instants."""
    plant, box = scene("throw"), np.array([1, 1, 3])
    try_tail(code, plant, [0, 0], [0, 0], -box, box, bulge=0.1)
    for side in (-1, 1):
        points = path(plant, [side, 0.8 * side], [-3.2 * side], {})
        assert (
            np.max(plant.constraints(points.T, None, {}), axis=1) <= plant.model.scene.bounds[:2, 0]
        ).all()


def signals_may_turn_within_a_stride(code):
    plant = scene("gusty motor")
    certificate = plant.certificate(code)
    tick, state = certificate.tick, np.zeros(3)
    code.scene.allow_for_signals(plant.model.scene, tick.flow)
    code.tick.hold(plant.model, tick, [0.0])
    code.tick.saturate(plant.model, tick)
    code.tick.enclose_plant(plant.model, certificate.plants, tick, False)
    for step in range(60):
        state = path(plant, state, [0], {"gust": 0.1 if step < 57 else -0.1})[-1]
    assert abs(state[2]) <= abs(tick.residual[0, 2, 0]) + tick.flow.following.remainder[2, 0]


class Committed:
    """A plan that was certified at some step, and the steps that follow it."""

    def __init__(self, code, name):
        self.code, self.plant = code, scene(name)
        self.given = self.plant.model, self.plant.law, self.plant.options(code)
        self.commitment = unpack(code.commitment.Commitment.new())
        self.prediction = unpack(code.prediction.Prediction.new())

    def commit(self, reading, inputs):
        plan, certificate = self.plant.plan(self.code, inputs), self.plant.certificate(self.code)
        if not self.code.commitment.commit(
            *self.given, plan, np.array(reading), certificate, self.commitment
        ):
            raise LookupError("the plan was refused, so nothing was tested")

    def step(self, reading, following):
        self.plant.depart(self.code, reading, self.commitment, self.prediction)
        self.plant.arrive(self.code, following, self.commitment, self.prediction)
        return self.commitment.holds


def plan_counts_the_turns(code):
    """The law takes the wheel through several turns, of which the readings show none."""
    run, angle = Committed(code, "wheel"), np.zeros(1)
    for _ in range(2):
        angle = np.angle(np.exp(1j * angle))
        run.commit(angle, [2, 2])
        for _ in range(12):
            before, angle = angle, angle + run.commitment.action[0]
            assert run.step(np.angle(np.exp(1j * before)), np.angle(np.exp(1j * angle)))
            assert np.allclose(run.commitment.action[:1], run.plant.action(angle, 2))


def only_an_angle_may_jump_a_turn(code):
    run = Committed(code, "axle")
    run.commit([0.0], [0, 0])
    assert not run.step([0.0], [2 * np.pi])


def plan_falls_with_its_premise(code):
    for premise, step, holds in [(0, 4, True), (1, 4, False), (0, 3, False), (0, 5, False)]:
        run = Committed(code, "gate")
        enter(code, run.plant, 3, -1.0)
        run.commit([0.0], [0, 0])
        run.step([0.0], [0.0])
        enter(code, run.plant, step, -1.0)
        code.commitment.check_premise(run.plant.model, premise, run.commitment)
        assert run.commitment.holds == holds


def plan_survives_what_was_declared(code):
    for _, _, _, p in extremes(scene("gusty blow")):
        run = Committed(code, "gusty blow")
        enter(code, run.plant, 3, 3.0)
        run.commit([0.0], [0, 0])
        assert run.step([0.0], path(run.plant, [0], [0], p | {"time": 3, "when": 3})[-1])


def at_the_edge(name, case, most, first_try=0, **judging):
    return partial(safe_at_the_edge, name=name, case=case, most=most, first_try=first_try, **judging)


def on_tick(name, centres, radius, offsets, swept=False):
    return partial(
        fences_hold_true_steps, name=name, centres=centres, radius=radius, offsets=offsets, swept=swept
    )


def in_region(name, cases, radius, **options):
    return partial(region_holds_true_runs, name=name, cases=cases, radius=radius, **options)


FORWARDS, BACKWARDS = ([0, 1], [-1, 0.5, 0], [1, 1.5, 1], 0.5), ([0, -1], [-1, -1.5, -1], [1, -0.5, 0], -0.5)
BRAKING = [([0, speed, 0], [-3, -1, -8, -9], [3, 1, 8, 9], 0) for speed in (0.5, 0, -0.5)]
SCENE_PROMISES = {
    "ceiling, rollout": at_the_edge("ceiling", lambda u: ([0], [u, -0.5]), 2, 3, steps=3),
    "ceiling, tail": at_the_edge("ceiling", lambda u: ([0], [0, u]), 1, steps=12),
    "first effort": at_the_edge("efforts", lambda u: ([0], [u, 0]), 1, 3, steps=1),
    "effort in a stride": at_the_edge("efforts in a stride", lambda u: ([0], [0, u, 0]), 1, steps=9),
    "leaving a wall": at_the_edge("blurred wall", lambda x: ([x], [0, 0]), 1.2, steps=2, swept=True),
    "thin wall": nothing_jumps_a_wall,
    "noisy path": on_tick("cubes", [[0.2], [-0.2]], [0.1], [1, -1], swept=True),
    "arched path": on_tick("throw", [[1, 1], [-1, -1]], [0, 0], [-1.8, 1.8], swept=True),
    "swept plane": on_tick("slope", [[0], [0]], [0.01], [1, -1], swept=True),
    "feedback": on_tick("efforts", [[0.5], [-0.5]], [0.3], [0, 0]),
    "full action": on_tick("efforts", [[0], [0]], [0.1], [9, -9]),
    "effort on any box": partial(
        tail_keeps_fences,
        name="push",
        cases=[
            ([0], [-1.5, low], [1.5, high], offset)
            for low, high in [(-1, 2.5), (-2.5, 1), (-2, 2)]
            for offset in (-0.6, 0, 0.6)
        ],
    ),
    "parked effort": partial(
        tail_keeps_fences,
        name="weak rover",
        cases=[
            ([0, speed], [-3, -1, -most], [3, 1, most], 0) for speed in (-0.2, 0.9) for most in (0.3, 1.1)
        ],
    ),
    "parking at a fence": at_the_edge("fenced rover", lambda v: ([0, v, 0], [0, 0]), 1.2, steps=60),
    "region of a throw": tail_bounds_fences_beyond_its_box,
    **{
        name: partial(no_event_is_missed, name=name)
        for name in ("gate", "gate in a stride", "blow", "blow in a stride")
    },
    "blow within a step": partial(no_event_is_missed, name="blow within a step", between=0.5),
    "clock": spans_hold_a_clock_that_rounds,
    "gusts in a stride": signals_may_turn_within_a_stride,
    "drifting box": partial(tube_holds_true_runs, name="drifter", reading=[0, 0], inputs=[0.5, 1, 0, 0]),
    "box of the world": partial(tube_holds_true_runs, name="tide", reading=[0, 0], inputs=[0.1, 0, 0, 0]),
    "tide": at_the_edge("tide", lambda u: ([0, 0], [0, u]), 1, steps=40),
    "drift": in_region("raft", [FORWARDS, BACKWARDS], [0.1, 0.1]),
    "turning current": in_region(
        "raft", [([0, -0.02], [-1, -0.03, -1], [1, -0.01, 0], -0.01)], [0, 0], when=5.0
    ),
    "following": at_the_edge("follower", lambda v: ([0, v, 0], [0, 0]), 4, steps=60),
    "gentle brake": in_region("gentle brake", BRAKING, [0, 0.1, 0]),
    "overshooting brake": in_region("overshooting brake", BRAKING, [0, 0.1, 0]),
    "turns": plan_counts_the_turns,
    "no turns": only_an_angle_may_jump_a_turn,
    "premise": plan_falls_with_its_premise,
    "foreseen blow": plan_survives_what_was_declared,
}
