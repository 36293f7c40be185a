"""What the estimator promises. Each takes the code to judge, or None for the compiled code."""

from functools import partial
from itertools import product

import numpy as np

from safe_rl_gym.estimation.estimator import Estimator
from safe_rl_gym.estimation.joint_set import LEAST_RING, new_set
from safe_rl_gym.estimation.outset import CLEAR, usual_outset
from safe_rl_gym.estimation.senses import Senses
from safe_rl_gym.estimation.steps import LOST
from safe_rl_gym.plant.context import Moment
from tests.certificate.bench import BETA, corners
from tests.certificate.plain import unpack
from tests.estimation.tracking import ROUNDING, Tracking, plant, reach, using


def holds_the_truth(run):
    senses, n = run.senses, len(run.state)
    miss = run.miss(senses.estimate[0])
    truth = np.r_[senses.estimate[0] + miss, run.coefficients]
    assert not run.found
    assert (np.abs(miss) <= senses.estimate[1] + ROUNDING).all()
    assert (senses.frame[0] - ROUNDING <= truth).all() and (truth <= senses.frame[1] + ROUNDING).all()
    # The direction in which the truth is furthest out, were the set an ellipsoid.
    generators, off = senses.points[:, 1 + 2 * len(truth) :], truth - senses.points[:, 0]
    worst = np.linalg.pinv(generators @ generators.T + senses.points[:, 1 : 1 + len(truth)]) @ off
    rows = np.vstack([np.eye(len(truth)), worst / (np.abs(worst).max() + ROUNDING)])
    assert (np.abs(rows @ off) <= reach(senses.points, rows) + ROUNDING).all()
    return senses.estimate[1, :n]


def set_holds_the_truth(code, name, steps, runs=((0, 1), (1, 0)), push=0.3):
    """Now, a step ahead and after the delay, while every seventh reading is dropped. Returns the last radius."""
    bench = plant(name)
    with using(code):
        for seed, side in runs:
            run, foreseen = Tracking(bench, seed, side), {}
            for step in range(steps):
                radius = holds_the_truth(run)
                foreseen[step + bench.declared.delay] = run.look_ahead()[:2]
                state, doubt = foreseen.get(step, (run.state, 0))
                assert (np.abs(run.miss(state)) <= doubt + ROUNDING).all()
                wanted = push * bench.declared.action_high * corners(run.rng, 1)
                run.send(bench.action(run.state, wanted), dropped=step % 7 == 5)
                low, high = run.senses.following
                assert (np.abs(run.miss((low + high) / 2)) <= (high - low) / 2 + ROUNDING).all()
    return radius


def backup_hears_a_true_reading(code, name, action):
    """Or none. It is on the turn of the present estimate, however far the wheel turns during the delay."""
    bench = plant(name)
    with using(code):
        run = Tracking(bench, 0, 1)
        for step in range(8):
            run.send([action], dropped=step % 4 == 3)
            holds_the_truth(run)
            estimate, heard = run.senses.estimate[0], run.look_ahead()[2][-1]
            true = bench.sensors(estimate + run.miss(estimate), run.p)[0]
            assert abs(heard - true) <= bench.plant.sensors.noise[0] + ROUNDING or (
                step % 4 == 3 and np.isnan(heard)
            )


def first_reading_finds_the_angle(code, name, may_be_lost=False):
    """Near half a turn, the start holds an angle for the reading on either side. With gears it always holds two."""
    with using(code):
        for angle, side in product([0, 2.5, 3.1, -3.1], [-1, 1]):
            run = Tracking(plant(name), 0, side, [angle])
            if not (may_be_lost and run.found & LOST):
                holds_the_truth(run)


def full_ring_loses_nothing(code):
    """Against the support function of the same sum, with nothing merged, through maps and readings."""
    sets, rng = code.joint_set, np.random.default_rng(0)
    points, added, work, exact = new_set(2, 0), np.zeros(2, int), unpack(sets.Joint.new(n=2, size=2)), []
    work.radius[:2], rows = 1, rng.normal(size=(50, 2))
    for count in range(LEAST_RING + 12):
        work.vector[:2] = ([1, 0.3] + 0.01 * rng.normal(size=2)) * (1 if count < 12 else 1e-6)
        exact.append(work.vector[:2].copy())
        sets.add(points, added, work)
    work.matrix[:2, :2] = turn = np.array([[1.5, 1], [-1, 1.5]])
    sets.transform(points, 2, work)
    exact = np.array(exact) @ turn.T
    work.row[:2] = row = np.array([0.1, 0.2])
    assert sets.look_along(points, work)[1] >= np.abs(exact @ row).sum() - ROUNDING
    sets.correct(points, added, 1.0, 2.0, 0.0, work)
    gain = points[:, 0]
    exact = np.vstack([exact - np.outer(exact @ row, gain), 2 * gain])
    sets.measure(points, work)
    assert (work.radius[:2] >= np.abs(exact).sum(axis=0) - ROUNDING).all()
    assert (np.abs(reach(points, rows) / np.abs(rows @ exact.T).sum(axis=1) - 1.25) <= 0.25 + ROUNDING).all()


def renewal_loses_nothing(code):
    """Every point of the set whose coefficient lies in the frame is still in it."""
    rng, work = np.random.default_rng(0), unpack(code.updates.Updating.new())
    work.joint.n, work.joint.size, work.joint.radius[:2] = 1, 2, 1
    points, frame, rows = new_set(1, 1), np.array([[-9, 0.5], [9, 1.5]]), rng.normal(size=(50, 2))
    points[:, 0], points[:, 5:7] = [3, 1], [[2, 0.6], [1, 0]]
    points[:, 7] = [0, 0.4]
    before = points[:, 0] + corners(rng, (2000, 3)) @ points[:, 5:8].T
    before = before[np.abs(before[:, 1] - 1) <= 0.5]
    code.updates.renew_coefficients(frame, points, np.array([2, 0]), work)
    assert (np.abs((before - points[:, 0]) @ rows.T) <= reach(points, rows) + ROUNDING).all()


def clear_means_clear(code, name, swept=False, now=5):
    """On a rail, where the ends of the reading's range are the worst. Returns how many safe cases it let pass."""
    bench, passed = plant(name), 0
    own, limit, fence = bench.plant, bench.declared.state_high[0], bench.constraints or (lambda *_: [0])
    estimator = Estimator(own, bench.bounds.build(False), usual_outset(bench.bounds.reading, 1, 1), BETA)
    for actions in product([-0.5, 0.17, 0.5, 0.8], repeat=3):
        senses = Senses.at_reset(own)
        senses.actions[1:, 0] = actions
        estimator.take_state(senses, np.zeros(1))
        with using(code):
            outset = estimator.look_ahead(
                senses, own.declared_box, Moment(bench.declared.world.context, now)
            )[1]
        for path in np.cumsum([[-0.05, *actions], [0.05, *actions]], axis=1) if outset[CLEAR] else ():
            assert np.abs(path).max() <= limit
            for t, action in enumerate([*actions, -np.inf]):
                points = np.linspace(path[t], path[min(t + swept, 3)], 101)
                assert np.max(fence([points], [action], {"time": now + t})) <= 0
        passed += outset[CLEAR]
    if not passed:
        raise LookupError("nothing was clear, so nothing was tested")
    return passed


def tracked(name, steps, **options):
    return partial(set_holds_the_truth, name=name, steps=steps, **options)


PROMISES = {
    **{name: tracked(name, 8) for name in ("cart", "erring lag", "pushed lag", "gusty lag", "curved sensor")},
    "unknown motor": tracked("unknown motor", 8, push=1),
    "unknown pole": tracked("unknown pole", 3, push=0),
    "spinning": partial(backup_hears_a_true_reading, name="wheel", action=1.3),
    "dropped reading": partial(backup_hears_a_true_reading, name="erring lag", action=0.1),
    "first turn": partial(first_reading_finds_the_angle, name="wheel anywhere"),
    "gears": partial(first_reading_finds_the_angle, name="geared wheel", may_be_lost=True),
    "ring": full_ring_loses_nothing,
    "renewal": renewal_loses_nothing,
    **{name: partial(clear_means_clear, name=name) for name in ("wall", "gate", "effort")},
    "post": partial(clear_means_clear, name="post", swept=True),
}
