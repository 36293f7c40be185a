"""Every term of the certificate is needed: without it, an accepted plan breaks a promise.

On a real plant one term's slack hides the loss of another. So the plant here has one state and a made-up model on
which the worst run attains each bound, and the plans lie on the very edge of what is accepted.
"""

import itertools
from dataclasses import replace

import casadi as ca
import numpy as np
import pytest

from safe_rl_gym import Problem
from safe_rl_gym.control import certificate, geometry, tube
from safe_rl_gym.control.certificate import Candidate
from safe_rl_gym.control.settings import Settings
from safe_rl_gym.learning.features import Features
from safe_rl_gym.learning.learner import Learner
from safe_rl_gym.safe_set.backup import Backup
from tests.control.soundness import GEOMETRIES, at_the_edge, broken_promises, certificate_for, runs

HORIZON, PUSH, SENSOR, DISTURBANCE, FEEDBACK = 3, 0.6, 0.02, 0.03, 0.3
SQUARE, CUBE = 0.05, 0.01  # the learned mean's coefficients
ERROR_TERMS = ["uncertainty", "slope uncertainty", "remainder", "floor"]
ROOMS = {"start": "model's box", "action": "action limits", "path": "state limits", "terminal": "safe set"}


@pytest.fixture(scope="module")
def learner():
    problem = Problem.from_step(
        lambda x, u, p: [0.6 * x[0] + PUSH * u[0]],
        state_limits=([-1], [1]),
        action_limits=([-1], [1]),
        goal=[0],
        sensor_noise=SENSOR,
        disturbance=DISTURBANCE,
    )
    # The features are 1, x, u, x^2 and x^3. With one uncertain direction, the standard deviation is linear.
    root, curvature = np.zeros((1, 6, 5)), np.zeros((2, 1, 2, 2))
    root[0, 0, :3], curvature[:, 0, 0, 0] = [0.008, 0.003, 0.003], [2 * SQUARE, 6 * CUBE]
    box = np.array([1 + SENSOR, 1 + DISTURBANCE])
    model = replace(
        problem.error_model,
        features=Features(np.zeros(2), np.ones(2), np.array([[2, 0], [3, 0]]), np.ones(2), np.zeros((0, 2))),
        operating_range=np.array([[-1.0], [1.0]]),
        low=-box,
        high=box,
        mean=np.array([[0, 0, 0, SQUARE, CUBE]]),
        root=root,
        radius_weights=np.array([1.0, 0.0]),
        floor=np.array([[0.005], [0.005]]),
        curvature=curvature,
    )
    learner = Learner(problem.plant, problem.prior, model, watching=True, deferred=False, beta=3)
    learner.widening[:] = 0.004
    return learner


def standing_still(gain, half_width):
    """A plan of zeros into the safe set |x - set-point| <= half_width."""
    sides = np.array([[1.0], [-1.0]])
    backup = Backup(
        np.array([[gain]]),
        np.zeros(2),
        np.eye(2),
        sides,
        -sides * [1, 0],
        np.full(2, half_width),
        simulations=0,
    )
    return Candidate(np.zeros((HORIZON, 1)), np.array([0.05, 0.0]), backup)


def breaches(learner, kind):
    """The soundness check: each promise broken by a plan that is pushed, one way or another, as far as it passes."""
    settings, rng = Settings(geometry=kind), np.random.default_rng(0)
    judge = certificate_for(learner, settings, HORIZON, standing_still(0, 1).backup)
    moves = 3 * np.vstack([np.eye(1 + HORIZON), [1, 1, 0, 0]])
    for gain, half_width in itertools.product([FEEDBACK, -FEEDBACK], [5.0, 0.4]):
        for move in [*moves, *-moves]:
            edge = at_the_edge(judge, np.zeros(1), standing_still(gain, half_width), move)
            yield from broken_promises(learner, settings, *edge, 2000, rng)


def with_result(owner, name, change):
    """A weakening that passes the result of `owner.name` through `change`."""

    def weaken(monkeypatch):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **named: change(original(*args, **named)))

    return weaken


def without_entry(owner, name, key):
    return with_result(owner, name, lambda terms: terms | {key: 0 * terms[key]})


def without_room(name, sides):
    """`sides` picks among the room's two halves, which are the two sides of its limits."""

    def change(rooms):
        halves = ca.vertsplit(rooms[name], rooms[name].numel() // 2)
        return rooms | {name: ca.vcat([half for side, half in enumerate(halves) if side not in sides])}

    return with_result(certificate, "rooms", change)


def with_margins_less(lost):
    """`lost` maps the tube to what its margins lose: a row for the state, and one for the action."""
    return with_result(
        certificate, "grow_tube", lambda sets: sets._replace(margins=sets.margins - lost(sets))
    )


def on_later_actions(lost):
    return ca.vertcat(ca.DM.zeros(1, HORIZON), ca.horzcat(0, FEEDBACK * lost))


def without_widening(monkeypatch):
    grow = certificate.grow_tube
    monkeypatch.setattr(
        certificate, "grow_tube", lambda *args, widening, **named: grow(*args, widening=0 * widening, **named)
    )


def with_generators(first=lambda generators: generators, noise=lambda column: column):
    """A weakening that changes the generators of R_0, or the one that carries each step's noise on the action."""

    def weaken(monkeypatch):
        for kind in geometry.GEOMETRIES.values():

            def grown(shape, matrix, generators, scale, original=kind.grown):
                if matrix is None:
                    return original(shape, matrix, first(generators), scale)
                return original(shape, matrix, ca.horzcat(generators[0], noise(generators[1])), scale)

            monkeypatch.setattr(kind, "grown", grown)

    return weaken


# Each term, with a way to remove it and the promise that then breaks.
TERMS = {
    **{name: (without_entry(tube, "error_terms", name), "tube") for name in ERROR_TERMS},
    "widening": (without_widening, "tube"),
    "first set": (with_generators(first=lambda generators: 0 * generators), "tube"),
    "misread generator": (with_generators(noise=lambda column: PUSH * DISTURBANCE), "tube"),
    "disturbance generator": (with_generators(noise=lambda column: column - PUSH * DISTURBANCE), "tube"),
    "reaction in the action margins": (
        with_margins_less(lambda sets: on_later_actions(sets.extents[:, :-1])),
        "action limits",
    ),
    "misread in the action margins": (
        with_margins_less(lambda sets: on_later_actions(SENSOR * ca.DM.ones(1, HORIZON - 1))),
        "action limits",
    ),
    "state margins": (
        with_margins_less(lambda sets: ca.mtimes(ca.diag([1, 0]), sets.margins)),
        "state limits",
    ),
    "facet margins": (
        with_result(
            certificate, "grow_tube", lambda sets: sets._replace(facet_margins=0 * sets.facet_margins)
        ),
        "safe set",
    ),
    **{
        f"{name} room, side {side}": (without_room(name, [side]), promise)
        for name, promise in ROOMS.items()
        for side in (0, 1)
    },
}


@pytest.mark.parametrize("kind", GEOMETRIES)
def test_the_real_certificate_keeps_every_promise(learner, kind):
    assert set(breaches(learner, kind)) == set()


@pytest.mark.parametrize("kind", GEOMETRIES)
@pytest.mark.parametrize("term", TERMS)
def test_a_promise_breaks_without_the_term(learner, monkeypatch, term, kind):
    weaken, promise = TERMS[term]
    weaken(monkeypatch)
    assert promise in breaches(learner, kind)


@pytest.mark.parametrize(
    ("owner", "name", "listed"), [(tube, "error_terms", ERROR_TERMS), (certificate, "rooms", ROOMS)]
)
def test_no_term_is_missing_from_this_file(learner, monkeypatch, owner, name, listed):
    seen = set()
    with_result(owner, name, lambda terms: seen.update(terms) or terms)(monkeypatch)
    certificate_for(learner, Settings(), HORIZON, standing_still(0, 1).backup)
    assert seen == set(listed)


@pytest.mark.parametrize("kind", GEOMETRIES)
def test_the_tube_is_no_wider_than_the_worst_run(learner, kind):
    settings, state, candidate = Settings(geometry=kind), np.array([0.5]), standing_still(FEEDBACK, 5.0)
    plan = certificate_for(learner, settings, HORIZON, candidate.backup).check(state, candidate).plan
    states, _ = runs(learner, settings.beta, state, candidate, plan, 2000, np.random.default_rng(0))
    np.testing.assert_allclose(states.max(axis=1) - plan.centres, plan.extents, rtol=1e-3)
