"""The Gaussian process on the prior's error, in weight space: each sample costs the same time and no memory."""

import numpy as np

from safe_rl_gym.learning.model import ErrorModel
from safe_rl_gym.numerics.arrays import Array

_FORGETTING = 1.5  # a discredited posterior restarts this much wider than the prior


class GaussianProcess:
    """The posterior over the weights, in the same form as the prior; see `ErrorModel`.

    Other functions are bound to `mean` and `root`, so they only ever change in place.
    Storing a square root keeps the covariance positive whatever the data.
    """

    def __init__(self, model: ErrorModel) -> None:
        self.model = model
        self.mean, self.root = model.mean.copy(), model.root.copy()
        self._identity = np.eye(self.root.shape[1] - self.root.shape[2])

    def project(self, features: Array, out: Array) -> None:
        """(points, F) -> (points, n, rows), whose inner products are each state's covariances between points.

        A row of `features` may also be a derivative of the features.
        """
        features.dot(self.root.reshape(-1, features.shape[1]).T, out=out.reshape(len(out), -1))

    def update(self, features: Array, error: Array, precision: Array) -> None:
        """Condition exactly on one sample of the error, (n,), whose noise has this precision, (n,)."""
        size = len(features)
        own_root, shared_root = self.root[:, :size], self.root[:, size:]
        projected = self.root @ features
        own, shared = projected[:, :size], projected[:, size:]
        # Given the shared causes the states are independent, and each takes Potter's update.
        kept = 1 / (1 + precision * np.vecdot(own, own))
        weight, direction = (precision * kept)[:, None], (own[:, None] @ own_root)[:, 0]
        gain = weight * direction
        own_root -= own[:, :, None] * (gain / (1 + np.sqrt(kept))[:, None])[:, None]
        # Each state's surprise is then a measurement of those causes. The matrix is at least the identity.
        weighted, surprise = weight * shared, error - self.mean @ features
        shrink = np.linalg.inv(np.linalg.cholesky(self._identity + shared.T @ weighted))
        causes = shrink @ (surprise @ weighted) @ shrink
        self.mean += causes @ shared_root + gain * (surprise - shared @ causes)[:, None]
        shared_root[:] = shrink @ (shared_root - shared[:, :, None] * gain[:, None])

    def forget(self, offset_std: Array, slope_std: Array) -> None:
        """Drop the certainty that old data gave, and widen the constant and linear kernels, each by (n,).

        The declared parameters did not explain the plant, so the states no longer share them.
        """
        size = self.mean.shape[1]
        linear = np.eye(1 + len(self.model.low), size)
        for j, root in enumerate(self.model.root):
            extra = linear * slope_std[j]
            extra[0, 0] = offset_std[j]
            self.root[j, :size] = np.linalg.qr(np.vstack([_FORGETTING * root, extra]), mode="r")
        self.root[:, size:] = 0
