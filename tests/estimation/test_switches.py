"""A declaration whose switches are signals allows all that the plant's own does."""

import numpy as np
import pytest

from safe_rl_gym.plant.switches import without_switches
from tests.certificate.bench import make_plant

FRICTIONS = {
    "dry": lambda v, p: p["dry"] * np.sign(v),
    "dry and viscous": lambda v, p: p["dry"] * np.sign(v) + 0.05 * v,
    "sticking": lambda v, p: (p["dry"] + 0.05 * np.exp(-100 * v**2)) * np.tanh(200 * v),
}


@pytest.mark.parametrize("name", FRICTIONS)
def test_some_signal_gives_the_true_rate_even_beyond_the_limits(name):
    """The estimator follows a plant that has left its limits, and later statuses rest on that."""

    def sliding(x, u, p):
        return [x[1], u[0] - FRICTIONS[name](x[1], p)]

    plant = make_plant(sliding, [1, 1], [1], dt=0.01, parameters={"dry": (0.2, 0.3)}, delay=1)
    smooth = without_switches(plant)
    assert smooth.world.switches == 1
    for speed in (-5, -1, -0.01, 0, 1e-4, 0.01, 1, 5):
        for dry in (0.2, 0.3):
            ends = [
                float(smooth.equations([0, speed], 0, [dry, *end])[1]) for end in smooth.world.signal_ranges
            ]
            assert min(ends) - 1e-12 <= sliding([0, speed], [0], {"dry": dry})[1] <= max(ends) + 1e-12
