"""What a certified plan promises, checked by running it on error functions at the edge of the confidence bound."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from safe_rl_gym.control.certificate import Candidate, Certificate
from safe_rl_gym.learning.model import FLOOR_POWER

GEOMETRIES = ["zonotope", "ellipsoid"]
ROUNDING = 1e-7


def gauges(geometry, shape, offsets):
    """For each offset (N, n), the least factor by which the set must be scaled to hold it.

    `shape` has a generator in each row, or is an ellipsoid's matrix.
    """
    if geometry == "ellipsoid":
        return np.sqrt(np.vecdot(offsets, np.linalg.solve(shape, offsets.T).T))
    # One block for each offset: minimise t subject to shape' a = offset and |a| <= t.
    size, blocks, unit = len(shape), sparse.eye(len(offsets)), np.abs(shape).sum(axis=0)
    box = np.column_stack([np.vstack([np.eye(size), -np.eye(size)]), -np.ones(2 * size)])
    result = linprog(
        np.tile(np.eye(size + 1)[-1], len(offsets)),
        sparse.kron(blocks, box),
        np.zeros(2 * size * len(offsets)),
        sparse.kron(blocks, np.pad((shape / unit).T, [(0, 0), (0, 1)])),
        (offsets / unit).ravel(),
        bounds=(None, None),
    )
    return result.x[size :: size + 1]


def outermost(offsets, rng):
    """The offsets that reach furthest along random directions, once the cloud is made round."""
    round_cloud = np.linalg.svd(offsets, full_matrices=False)[0]
    return offsets[np.unique((round_cloud @ rng.normal(size=(offsets.shape[1], 30))).argmax(axis=0))]


def certificate_for(learner, settings, horizon, backup):
    limits = np.array([learner.plant.declared.action_low, learner.plant.declared.action_high])
    return Certificate(learner, settings, horizon, len(backup.bounds), limits)


@np.errstate(over="ignore")  # the far end of a move may run away
def at_the_edge(certificate, state, candidate, move):
    """The last (state, candidate, plan) that is accepted along `move`, which is over [state, inputs]."""

    def moved(share):
        inputs = candidate.inputs + share * move[len(state) :].reshape(candidate.inputs.shape)
        start, tried = state + share * move[: len(state)], Candidate(inputs, *candidate[1:])
        return start, tried, certificate.check(start, tried).plan

    assert moved(0)[2] is not None, "the search must start from a certified plan"
    low, high = 0.0, 1.0
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (low, middle) if moved(middle)[2] is None else (middle, high)
    return moved(low)


def runs(learner, beta, reading, candidate, plan, count, rng):
    """True states (T, count, n) and commanded actions (T, count, m), with every unknown at its bound.

    Each run has an error function of its own: weights `beta` standard deviations from the mean, in the direction
    that is worst at one of the plan's steps, and a rest as large as the floor and the widening allow.
    """
    model, declared, gp = learner.model, learner.plant.declared, learner.gp
    prior, horizon, n = learner.prior.map(count), len(plan.points), len(reading)

    def signs(size):
        drawn = rng.choice([-1.0, 1.0], (horizon, count, size))
        drawn[:, ::2] = drawn[0, ::2]  # half the runs hold their signs
        return drawn

    worst = np.einsum("jrf,tf->tjr", gp.root, model.features(plan.points))
    worst = np.einsum("tjr,jrf->tjf", worst / np.linalg.norm(worst, axis=2, keepdims=True), gp.root)
    weights = gp.mean + beta * signs(n)[0, :, :, None] * worst[rng.integers(horizon, size=count)]
    misread, rests = declared.sensor_noise * signs(n), signs(n)
    pushed = declared.disturbance * signs(declared.n_actions)

    x, states, actions = reading - misread[0], [], []
    for t, planned in enumerate(candidate.inputs):
        u = planned + (t > 0) * (x + misread[t]) @ candidate.backup.gain.T
        z = np.hstack([x, u + pushed[t]])
        radius = np.sqrt((z - (model.low + model.high) / 2) ** 2 @ model.radius_weights)[:, None]
        rest = model.floor[0] + model.floor[1] * radius**FLOOR_POWER + learner.widening
        x = prior(z.T).full().T + np.vecdot(weights, model.features(z)[:, None]) + rests[t] * rest
        states.append(x)
        actions.append(u)
    return np.array(states), np.array(actions)


def broken_promises(learner, settings, reading, candidate, plan, count, rng):
    """The names of the promises that some run of this accepted plan breaks."""
    model, declared, backup, n = learner.model, learner.plant.declared, candidate.backup, len(reading)
    states, actions = runs(learner, settings.beta, reading, candidate, plan, count, rng)
    offsets = states - plan.centres[:, None]
    excesses = {
        "model's box": [model.low[:n] - reading, reading - model.high[:n]],
        "tube": [
            gauges(settings.geometry, shape, outermost(cloud, rng)) - 1
            for shape, cloud in zip(plan.shapes, offsets, strict=True)
        ],
        "extents": [np.abs(offsets) - plan.extents[:, None]],
        "state limits": [
            model.operating_range[0] - states,
            states - model.operating_range[1],
            states @ declared.constraint_rows.T - declared.constraint_bounds,
        ],
        "action limits": [declared.action_low - actions, actions - declared.action_high],
        "safe set": [
            states[-1] @ backup.state_rows.T + backup.setpoint_rows @ candidate.setpoint - backup.bounds
        ],
    }
    return {name for name, parts in excesses.items() if not all((part <= ROUNDING).all() for part in parts)}
