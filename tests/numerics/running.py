"""Calling a kernel from a test."""

import ctypes

import numpy as np

from safe_rl_gym.numerics.kernel import Kernel
from safe_rl_gym.numerics.vector_code import LANES


def evaluate(inputs, outputs, points):
    """The compiled graph's outputs at each column of `points`."""
    kernel = Kernel.of(inputs, outputs)
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(kernel.address)
    padded = np.pad(points, [(0, 0), (0, -points.shape[1] % LANES)])
    blocks = np.ascontiguousarray(padded.reshape(len(points), -1, LANES).transpose(1, 0, 2))
    results = np.zeros((len(blocks), kernel.function.nnz_out(0), LANES))
    for block, result in zip(blocks, results, strict=True):
        function(block.ctypes.data, result.ctypes.data)
    return np.hstack(list(results))[:, : points.shape[1]]
