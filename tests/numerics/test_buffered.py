import copy
import pickle

import casadi as ca
import numpy as np
import pytest

from safe_rl_gym.numerics.buffered import Buffered

MATRIX = np.arange(6.0).reshape(2, 3)


def product(kind=ca.MX):
    return Buffered.build(
        lambda matrix, vector: {"image": ca.mtimes(matrix.T, vector), "doubled": 2 * matrix},
        {"matrix": MATRIX.copy(), "vector": np.ones(3)},
        {"doubled": (2, 3)},
        kind,
    )


@pytest.mark.parametrize("kind", [ca.MX, ca.SX])
def test_each_run_reads_the_arrays_as_they_are_now(kind):
    call = product(kind)
    for vector in np.random.default_rng(0).normal(size=(2, 3)):
        call.arrays["vector"][:] = vector
        call.run()
        np.testing.assert_allclose(call.arrays["image"], MATRIX @ vector)
    np.testing.assert_array_equal(call.arrays["doubled"], 2 * MATRIX)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_copies_share_arrays_with_each_other_and_not_with_the_originals(duplicate):
    first = product()
    second = Buffered.build(lambda image: {"total": ca.sum1(image)}, {"image": first.arrays["image"]})
    copies = duplicate([first, second])
    copies[0].arrays["vector"][:] = 2
    for call in [*copies, first, second]:
        call.run()
    assert copies[1].arrays["total"] == 2 * MATRIX.sum()
    assert second.arrays["total"] == MATRIX.sum()


@pytest.mark.parametrize("vector", [np.ones(4), np.ones(3, np.float32), np.ones(6)[::2]])
def test_an_array_that_casadi_would_misread_is_refused(vector):
    with pytest.raises(ValueError, match="vector needs 3 contiguous float64"):
        Buffered(product().function, {"vector": vector})
