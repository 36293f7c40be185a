"""The steps within a stride keep the limits too."""

import numpy as np

from tests.certificate.bench import Bench
from tests.certificate.plain import Plain, unpack
from tests.certificate.promises import stays_within_limits


def test_a_turn_in_the_tail_after_a_tick_of_coasting():
    plant = Bench(lambda x, u, p: [x[1], u[0]], [1, 9], [9], [[-3, -1.5]], dt=0.05, stride=10)
    state, inputs = [0.338, 0.5], [0, 2.514]
    with np.errstate(all="ignore"):
        if plant.certifies(Plain(), state, inputs):
            stays_within_limits(plant, state, inputs, 40)


def test_the_bulge_holds_a_path_that_crosses_its_chord_halfway():
    plant = Bench(lambda x, u, p: [x[1], x[2], u[0]], [9, 9, 9], [9], [[-1, -2, -2]], dt=0.05, stride=10)
    code, t = Plain(), np.linspace(0, 0.5, 11)
    flow = unpack(code.flow.Flow.new())
    flow.centre[:4] = np.array([0, 0.125, -1.5, 6])[:, None]
    code.flow.enclose_step(plant.model.tick, flow, 4, False)
    assert np.abs(t * (t - 0.25) * (t - 0.5)).max() <= flow.bulge[0, 0]
