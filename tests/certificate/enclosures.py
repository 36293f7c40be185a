"""Promises of the certificate's parts: each set holds what it stands for. Each takes the code to judge."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from safe_rl_gym.certificate.plants import HIGH, NO_SLAB, OUTER_HIGH, SHEAR, SLAB_CENTRE, SLAB_RADIUS
from safe_rl_gym.numerics.vector_code import LANES
from tests.certificate.bench import corners
from tests.certificate.benches import bench
from tests.certificate.plain import unpack


def tick_holds_true_steps(code, name, centre, radius, guided=False, samples=60):
    """On a set that is thin across its diagonal, so that guides and mixes have something to gain."""
    plant, rng = bench(name), np.random.default_rng(0)
    model, declared, n, m = plant.model, plant.declared, plant.plant.n, plant.plant.m
    certificate, generators = plant.certificate(code), np.atleast_2d(radius).astype(float)
    tick, tube, plants, flow = certificate.tick, certificate.tube, certificate.plants, certificate.tick.flow
    fill_tube(code, plant, tube, centre, generators)
    low, high = declared.parameter_ranges
    flow.centre[n + m : model.tick.inputs] = (low + high)[:, None] / 2
    flow.radius[n + m : model.tick.inputs] = (high - low)[:, None] / 2
    frame_tube(code, plant, tick, tube)
    code.tick.enclose_law(model, plant.law, np.zeros(m), tick)
    for j in range(m + model.mixes):
        tick.swing[j] = code.sets.reach(tube, tick.gain, j)
    code.tick.saturate(model, tick)
    code.tick.enclose_plant(model, plants, tick, False)
    if guided:
        code.tick.follow_guide(model, plants, tick)
        code.tick.measure_spread(model, plants, tick, tube)
        code.tick.enclose_plant(model, plants, tick, True)

    result = flow.following
    slopes = result.slopes[:n, : model.tick.inputs, 0]
    allowed = result.remainder[:n, 0] + np.abs(slopes[:, n : n + m]) @ tick.inputs[:m, 0]
    for _ in range(samples):
        move, change = corners(rng, len(generators)) @ generators, corners(rng, len(low)) * (high - low) / 2
        state, push = centre + move, corners(rng, m) * declared.disturbance
        action = plant.action(state + corners(rng, n) * declared.sensor_noise) + push
        error = corners(rng, n) * declared.model_error
        if guided:
            inputs = np.r_[move, action - flow.centre[n : n + m, 0], change]
            assert (np.abs(flow.guide[:n, : len(inputs), 0] @ inputs) <= flow.spread[:n, 0]).all()
        for mix, weights in enumerate(model.mix[: model.mixes, :m]):
            assert abs(weights @ (action - flow.centre[n : n + m, 0])) <= flow.mix_radius[mix, 0]
        for _ in range(plant.bounds.tick.stride):
            state = plant.step(state, action, (low + high) / 2 + change) + error
        line = result.value[:n, 0] + tick.closed[:n, :n, 0] @ move + slopes[:, n + m :] @ change
        assert (np.abs(state - line) <= allowed).all()


def fill_tube(code, plant, tube, centre, generators):
    n = len(centre)
    code.sets.begin(tube, n, len(generators), 0)
    tube.centre[:n] = np.array(centre)[:, None]
    for generator in generators:
        tube.vector[:n] = np.array(generator)[:, None]
        code.sets.add_generator(tube, plant.law.metric, True)
    code.sets.finish(tube, plant.law.metric)


def frame_tube(code, plant, tick, tube):
    for i in range(tube.n):
        code.tick.set_box(plant.model, tick, i, tube.centre[i], tube.radius[i])


def set_holds_its_zonotope(code, capacity):
    """Against the support function of the same sum, with nothing merged."""
    rng, tube, exact = np.random.default_rng(0), unpack(code.sets.Tube.new()), np.zeros((0, 2))
    code.sets.begin(tube, 2, capacity, 0)
    turn = np.array([[1.1, 0.2], [-0.2, 1.1]])
    for _ in range(8):
        code.sets.transform(tube, np.repeat(turn[..., None], LANES, axis=2))
        new = [1, 0] + 0.1 * rng.normal(size=(2, 2))
        exact = np.vstack([exact @ turn.T, new])
        for generator in new:
            tube.vector[:2] = generator[:, None]
            code.sets.add_generator(tube, np.eye(2), True)
        code.sets.finish(tube, np.eye(2))
        rows = rng.normal(size=(1, 2, LANES))
        assert (code.sets.reach(tube, rows, 0) >= np.abs(exact @ rows[0]).sum(axis=0) - 1e-12).all()
        assert (tube.radius[:2, 0] >= np.abs(exact).sum(axis=0) - 1e-12).all()


def stride_holds_every_step(code):
    """The speed is uncertain, which drives a brief current, and the disturbance changes sides at any step."""
    plant, radius = bench("shaken motor"), np.array([0, 0.5, 0])
    certificate = plant.certificate(code)
    tick, flow = certificate.tick, certificate.tick.flow
    for spread, push in [(radius, 0), (0 * radius, 0.1)]:
        flow.radius[:3] = spread[:, None]
        code.tick.hold(plant.model, tick, [0.0])
        code.tick.saturate(plant.model, tick)
        code.tick.enclose_plant(plant.model, certificate.plants, tick, False)
        reach = np.abs(flow.following.slopes[2, :4, 0]) @ flow.radius[:4, 0] + flow.following.remainder[2, 0]
        state = spread
        for step in range(60):
            state = plant.step(state, [push if step < 57 else -push])
            assert abs(state[2]) <= reach + flow.bulge[2, 0]
        assert abs(state[2]) <= reach


def box_holds_true_steps(code, name, low, high, stale=0.0):
    """The tail's box, over the states and what the law wants. Its guide starts from slopes that are off by `stale`."""
    plant, rng, low, high = bench(name), np.random.default_rng(0), np.array(low), np.array(high)
    certificate, n, m = plant.certificate(code), plant.plant.n, plant.plant.m
    tail, tick, flow = certificate.tail, certificate.tick, certificate.tick.flow
    tail.low[: len(low)], tail.high[: len(low)], tail.guide_slack = low[:, None], high[:, None], 1.05
    enclose = partial(
        code.tail_box.enclose_box,
        plant.model,
        plant.law,
        np.zeros(m),
        certificate.plants,
        certificate.tube,
        tick,
        tail,
    )
    tail.guides = 1
    enclose()
    flow.following.slopes[:n, :n] += stale
    accepted, centre, tried = enclose(), flow.centre[: n + m, 0], 0
    for state in rng.uniform(low[:n], high[:n], (300, n)):
        wanted, action, move = np.array(plant.gain) @ state, plant.action(state), state - centre[:n]
        values = np.r_[wanted, plant.model.mix[: plant.model.mixes, :m] @ wanted]
        line = flow.following.value[:n, 0] + tick.closed[:n, :n, 0] @ move
        if ((low <= np.r_[line, values]) & (np.r_[line, values] <= high)).all():
            tried, inputs = tried + 1, np.r_[state, action] - centre
            allowed = np.abs(flow.following.slopes[:n, n : n + m, 0]) @ tick.inputs[:m, 0]
            allowed += flow.following.remainder[:n, 0]
            assert not accepted or (np.abs(plant.step(state, action) - line) <= allowed).all()
            assert (np.abs(plant.model.mix[:1, :m] @ inputs[n:]) <= flow.mix_radius[0, 0]).all()
            if plant.declared.continuous:
                spread = 1.05 * flow.radius[:n, 0] if accepted else flow.spread[:n, 0]
                assert (np.abs(flow.guide[:n, : n + m, 0] @ inputs) <= spread).all()
    if not tried:
        raise LookupError("no step stayed in the box, so nothing was tested")


def every_generator_counts(code):
    """However many of them the last block holds."""
    rng = np.random.default_rng(0)
    generators, rows = rng.normal(size=(9, 2, LANES)), rng.normal(size=(1, 2, LANES))
    for count in range(10):
        exact = np.abs((generators[:count] * rows).sum(axis=1)).sum(axis=0)
        assert np.allclose(code.sets.sum_along(2, generators, count, rows, 0), exact)


def tick_holds_further_errors(code, name, centre, radius, relative=0.0, widening=0.0):
    """Each step also errs by a share of its own change, or by the amount that is added while in doubt."""
    plant, n = bench(name), len(centre)
    stepper, flow = unpack(plant.bounds.build(False)).tick, unpack(code.flow.Flow.new())
    stepper.relative_error[:n], flow.widening[:n] = relative, widening
    flow.centre[:n], flow.radius[:n] = np.array(centre)[:, None], radius
    code.flow.enclose_step(stepper, flow, n + 1, False)
    result = flow.following
    for move in (np.full(n, -radius), np.full(n, radius)):
        state = centre + move
        for _ in range(stepper.stride):
            following = plant.step(state, [0])
            state = following + relative * np.abs(following - state) + widening + plant.declared.model_error
        line = result.value[:n, 0] + result.slopes[:n, :n, 0] @ move
        assert (np.abs(state - line) <= result.remainder[:n, 0]).all()


def bulge_holds_steps_between_substeps(code):
    plant, flow = bench("lag"), unpack(code.flow.Flow.new())
    flow.centre[0] = 1
    code.flow.enclose_step(plant.model.tick, flow, 2, False)
    path = np.exp(-4 * plant.declared.dt * np.arange(plant.model.tick.stride + 1))
    assert np.abs(path - np.linspace(path[0], path[-1], len(path))).max() <= flow.bulge[0, 0]


def probed_tick_holds_true_steps(code):
    """A parabola misses its tangent most at the corners, so here the probes are exact."""
    plant = bench("probed runaway")
    model, certificate = plant.model, plant.certificate(code)
    tick, tube = certificate.tick, certificate.tube
    fill_tube(code, plant, tube, [0.5], [[0.4]])
    tick.flow.centre[0], tick.flow.radius[0] = 0.5, 0.4
    code.tick.hold(model, tick, [0.0])
    code.tick.saturate(model, tick)
    code.probes.probe_plant(model, certificate.plants, tick)
    code.tick.move(model, plant.law, certificate.plants, tick, tube, 0.1)
    for state in np.linspace(0.1, 0.9, 9):
        assert abs(plant.step([state], [0])[0] - tube.centre[0, 0]) <= tube.radius[0, 0] + 1e-12


def probes_hold_their_slab(code):
    """The second coefficient is probed, and within 0.01 of 0.3 less half the first, which is covered."""
    plants, box = unpack(code.plants.Plants.new()), np.zeros((SHEAR + 2, 2))
    box[[HIGH, OUTER_HIGH]] = 0.4, 1
    box[[SLAB_CENTRE, SLAB_RADIUS, SHEAR]] = [0, 0.3], [NO_SLAB, 0.01], [0, -0.5]
    plants.splits[1] = 1
    code.plants.lay_out(SimpleNamespace(k=2, curved=[0, 0]), box, plants, True)
    probed = plants.centres[0, 1]
    if not np.ptp(probed) < 0.5:
        raise LookupError("the slab was not used, so nothing was tested")
    assert probed.min() <= 0.09 + 1e-12 and probed.max() >= 0.31 - 1e-12
