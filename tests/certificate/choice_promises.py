"""What the certificate promises of a law that is sent through the modulator."""

from functools import cache, partial

import numpy as np

from tests.certificate.bench import Bench, edge
from tests.certificate.benches import A, B, K
from tests.certificate.plain import unpack

CHOICES, RIPPLE = np.linspace(-4, 4, 17), 0.25


@cache
def stepped_cart():
    return Bench(lambda x, u, p: A @ x + B * u[0], [1, 9], [4], [list(K)], discrete_actions=CHOICES)


def furthest(state, offset):
    """The most that the position can ever be after a first action of 0, whatever is owed. In closed form."""
    closed, centre, response, before, summed, worst = A + np.outer(B, K), A @ state, B, 0.0, 0.0, -np.inf
    for _ in range(200):
        worst = max(worst, centre[0] + summed)
        summed, before = summed + RIPPLE * abs(response[0] - before), response[0]
        centre, response = closed @ centre + B * offset, closed @ response
    return worst


def at_the_edge(code, first_try, fast):
    def case(size):
        return (np.array([0, size]), 0) if fast else (np.zeros(2), size)

    size = edge(
        lambda size: stepped_cart().certifies(code, case(size)[0], [0, case(size)[1]], first_try), 0, 2, 12
    )
    assert 0.97 < furthest(*case(size)) <= 1


def only_choices_are_accepted(code):
    assert stepped_cart().certifies(code, [0, 0], [0.5, -0.5, 0.1])
    assert not stepped_cart().certifies(code, [0, 0], [0.4, -0.5, 0.1])
    assert not stepped_cart().certifies(code, [0, 0], [0.5, -0.4, 0.1])


def box_holds_the_choices(code):
    plant = stepped_cart()
    tick = plant.certificate(code).tick
    code.tick.enclose_law(plant.model, plant.law, [0.1], tick)
    code.tick.saturate(plant.model, tick)
    assert abs(0.5 - tick.flow.centre[2, 0]) <= tick.flow.radius[2, 0]  # as sent when 0.2 is owed


def fall_back_pays_what_it_owes(code):
    plant, steps, state, unpaid = stepped_cart(), code.commitment, np.zeros(2), 0.0
    model, law, options = plant.model, plant.law, plant.options(code)
    commitment, prediction = unpack(steps.Commitment.new()), unpack(code.prediction.Prediction.new())
    plan = plant.plan(code, [0.5, -0.5, 0.62])
    assert steps.commit(model, law, options, plan, state, plant.certificate(code), commitment)
    for age in range(1, 60):
        plant.depart(code, state, commitment, prediction)
        state = plant.step(state, commitment.action[:1])
        plant.arrive(code, state, commitment, prediction)
        unpaid += (K @ state + 0.62 if age > 1 else -0.5) - commitment.action[0]
        assert commitment.holds and commitment.action[0] in CHOICES and abs(unpaid) <= RIPPLE + 1e-9


CHOICE_PROMISES = {
    "choices, rollout": partial(at_the_edge, first_try=12, fast=True),
    "choices, tail": partial(at_the_edge, first_try=0, fast=False),
    "choices, fast tail": partial(at_the_edge, first_try=0, fast=True),
    "only choices": only_choices_are_accepted,
    "box of choices": box_holds_the_choices,
    "modulated fall-back": fall_back_pays_what_it_owes,
}
