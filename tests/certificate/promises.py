"""What the certificate promises, each on a plant that attains some of its terms. Each takes the code to judge."""

from functools import cache, partial
from itertools import product

import numpy as np

from safe_rl_gym.numerics.vector_code import LANES
from tests.certificate.bench import Bench, corners, edge
from tests.certificate.plain import unpack

A, B, K = np.array([[1, 0.3], [0, 1]]), np.array([0.045, 0.3]), np.array([-1.0, -1.2])
READING, PUSH, ERROR, WIND = np.array([0.03, 0.02]), 0.05, np.array([0.01, 0.01]), 0.05
SLANT = np.array([1, 0.2])


def cart(x, u, p):
    return A @ x + B * (u[0] + p["wind"])


def pendulum(x, u, p):
    return [x[1], 6 * np.sin(x[0]) - p["drag"] * x[1] + u[0]]


def drone(x, u, p):
    return [x[0] + x[1] * (u[0] + u[1]), 0.5 * x[1] + u[0] - u[1]]


def motor(x, u, p):
    """Position, speed and current. The current peaks within 3 ms of a change of voltage, and is gone in 20."""
    return [x[1], 150 * x[2], 900 * (u[0] - x[1] - x[2])]


def rover(x, u, p):
    """Position, speed, and a temperature that settles by itself."""
    return [x[0] + 0.2 * x[1], x[1] + 0.2 * u[0], 0.5 * x[2] + x[1] + 0.01]


NOISE = {"sensor_noise": READING, "disturbance": PUSH, "model_error": ERROR}
WINDY = {"parameters": {"wind": (-WIND, WIND)}, **NOISE}
SWING = {"parameters": {"drag": (0.2, 0.6)}, "sensor_noise": 0.01, "disturbance": 0.1}
BENCHES = {
    "cart": lambda: Bench(cart, [1, 9], [9], [list(K)], **WINDY),
    "slanted wall": lambda: Bench(cart, [9, 9], [9], [list(K)], constraints=([SLANT], [1]), **WINDY),
    "weak cart": lambda: Bench(cart, [9, 9], [0.5], [list(K)], **WINDY),
    "own law": lambda: Bench(
        cart, [9, 9], [9], None, backup=lambda x, p: [-x[0] - x[1] + 2 * x[0] ** 2], **WINDY
    ),
    "pendulum": lambda: Bench(pendulum, [2, 9], [20], [[-12, -4]], dt=0.1, **SWING),
    "substeps": lambda: Bench(pendulum, [2, 9], [20], [[-7, -2.6]], dt=0.4, **SWING),
    "stride": lambda: Bench(pendulum, [2, 9], [20], [[-12, -4]], dt=0.02, stride=5, **SWING),
    "drifting": lambda: Bench(
        lambda x, u, p: [x[0] + 0.1 * x[1], x[1] + 0.1 * u[0]],
        [9, 9],
        [9],
        [list(K)],
        stride=4,
        model_error=ERROR,
    ),
    "stiff": lambda: Bench(lambda x, u, p: [u[0] - 8.9 * x[0]], [9], [1], [[0]], dt=0.1),
    "squaring": lambda: Bench(lambda x, u, p: [x[0] ** 2 + u[0]], [2], [9], [[-3]], dt=0.1),
    "racing": lambda: Bench(lambda x, u, p: [x[0] ** 2 + u[0]], [3], [9], [[0]], dt=0.2),
    "squaring twice": lambda: Bench(lambda x, u, p: [x[0] + x[0] ** 2 + u[0]], [2], [9], [[-0.3]], stride=2),
    "drone": lambda: Bench(drone, [9, 9], [1, 3], [[0, -1], [0, 1]], disturbance=0.05),
    "curved action": lambda: Bench(lambda x, u, p: [x[0] + u[0] + 0.2 * u[0] ** 2], [9], [2], [[-1]]),
    "motor": lambda: Bench(motor, [9, 9, 0.5], [1], [[-2, 0, 0]], dt=0.001, stride=60),
    "shaken motor": lambda: Bench(motor, [9, 9, 9], [1], [[-2, 0, 0]], dt=0.001, stride=60, disturbance=0.1),
    "tethered": lambda: Bench(
        lambda x, u, p: [x[1], u[0]],
        [9, 9],
        [9],
        [[-1, -1.2]],
        dt=0.05,
        stride=10,
        constraints=([[1, 0]], [1]),
    ),
    "thrown": lambda: Bench(lambda x, u, p: [x[1], u[0]], [1, 9], [9], [[-1, -1.2]], dt=0.05, stride=10),
    "runaway": lambda: Bench(lambda x, u, p: [0.5 * x[0] + x[0] ** 2 + u[0]], [9], [1], [[0]]),
    "unstable": lambda: Bench(lambda x, u, p: [1.5 * x[0] + u[0]], [9], [1], [[-1]]),
    "slow": lambda: Bench(lambda x, u, p: [0.95 * x[0] + 0.1 * u[0]], [1], [1], [[0]]),
    "rover": lambda: Bench(rover, [1, 1.3, 9], [9], [[0, -1, 0]], parks=True),
    "hot rover": lambda: Bench(
        lambda x, u, p: [*rover(x, u, p)[:2], 0.9 * x[2] + 0.5 * x[1] + 0.001],
        [90, 9, 1],
        [9],
        [[0, -1, 0]],
        parks=True,
    ),
    "sliding rover": lambda: Bench(
        lambda x, u, p: [x[0] + 0.2 * x[1], x[1] + 0.2 * (u[0] + x[1] ** 2)],
        [90, 9],
        [9],
        [[0, -1]],
        parks=True,
    ),
}


@cache
def bench(name):
    return BENCHES[name]()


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


def tick_holds_true_steps(code, name, centre, radius, guided=False, samples=60):
    """On a set that is thin across its diagonal, so that guides and mixes have something to gain."""
    plant, rng = bench(name), np.random.default_rng(0)
    model, declared, n, m = plant.model, plant.declared, plant.plant.n, plant.plant.m
    certificate, generators = plant.certificate(code), np.atleast_2d(radius).astype(float)
    tick, tube, plants, flow = certificate.tick, certificate.tube, certificate.plants, certificate.tick.flow
    fill_tube(code, plant, tube, centre, generators)
    low, high = declared.parameter_ranges
    flow.centre[: model.tick.inputs] = np.r_[centre, np.zeros(m), (low + high) / 2][:, None]
    flow.radius[: model.tick.inputs] = np.r_[tube.radius[:n, 0], np.zeros(m), (high - low) / 2][:, None]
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


def tail_is_true(code, name, starts, boxes, offsets=(0,)):
    """Whatever box is guessed. Each is given by its radii, over the states and the wanted action."""
    plant, shown = bench(name), 0
    certificate = plant.certificate(code)
    tube, tail = certificate.tube, certificate.tail
    tail.guides, tail.guide_slack = 3, 1.05
    for start, box, offset in product(starts, boxes, offsets):
        fill_tube(code, plant, tube, start, [])
        tail.high[: len(box)] = np.array(box)[:, None]
        tail.low[: len(box)] = -tail.high[: len(box)]
        arguments = plant.model, plant.law, np.array([offset]), certificate.plants, tube, certificate.tick
        if code.tail.stays_safe(*arguments, tail, 120) == code.tail.SHOWN:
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
        steps.depart(model, plant.plant.declared_box, reading, commitment, prediction)
        side = rng.choice([-1, 1])
        state = plant.step(state, commitment.action[:1] + side * PUSH, [side * WIND]) + side * ERROR
        reading = state + side * READING
        steps.arrive(model, law, options, reading, commitment, prediction.flow)
        assert commitment.holds
        assert np.allclose(commitment.action[:1], plant.action(reading, inputs[min(age, 3)]))
    steps.depart(model, plant.plant.declared_box, reading, commitment, prediction)
    steps.arrive(model, law, options, reading + 0.5, commitment, prediction.flow)
    assert not commitment.holds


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
        code.tail._enclose_box, plant.model, plant.law, np.zeros(m), certificate.plants, tick, tail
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
    "wild offsets": wild_offsets_are_judged_as_sent,
    "wild starts": only_what_can_be_sent_is_accepted,
    "parking offset": parking_needs_its_own_offset,
    "batches": every_batch_is_judged,
    "fall-back": fall_back_follows_its_plan,
}
