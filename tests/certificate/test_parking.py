"""A plant counts as parked only if nothing that was declared could move it on."""

import numpy as np
import pytest

from safe_rl_gym.backups.design import Linearised
from safe_rl_gym.backups.stopping import find_parked, stops, why_not_parked
from tests.certificate.bench import make_bounds, make_plant
from tests.certificate.benches import rover


def obstacle(law, **options):
    plant = make_plant(rover, [1, 9, 9], [9], backup=lambda x, p: [law(x)], **options)
    stop = next(stops(Linearised(make_bounds(plant), plant.anchor)))
    return why_not_parked(plant, stop, next(find_parked(plant, stop)))


@pytest.mark.parametrize(
    "options", [{"sensor_noise": [0, 0.01, 0]}, {"disturbance": 0.01}, {"model_error": [0.01, 0, 0]}]
)
def test_what_goes_on_at_rest_is_named(options):
    assert next(iter(options)) in obstacle(lambda x: -x[1], **options)


def test_noise_on_a_position_matters_only_if_the_law_reads_it():
    """The slopes that bound the travel are those of the law at the true state."""
    noise = {"sensor_noise": [0.3, 0, 0]}
    assert obstacle(lambda x: -x[1], **noise) is None
    assert "sensor_noise" in obstacle(lambda x: -x[1] * np.exp(x[0]), **noise)
