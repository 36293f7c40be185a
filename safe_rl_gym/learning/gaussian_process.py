"""One Gaussian process per state, in weight space: each sample costs the same time and no memory."""

import numpy as np

from safe_rl_gym.learning.model import ErrorModel
from safe_rl_gym.numerics.arrays import Array

_FORGETTING = 1.5  # a discredited posterior restarts this much wider than the prior


class GaussianProcess:
    """The posterior N(mean_j, root_j' root_j) over each state's weights; see `ErrorModel`.

    Storing a square root keeps the covariance positive whatever the data, with no factorisation to fail.
    `drift` and `spread`, each (n,), size the posterior's curved part in units of the prior's.
    """

    def __init__(self, model: ErrorModel) -> None:
        self.model = model
        self.mean, self.root = model.mean.copy(), model.root.copy()
        self.drift, self.spread = np.zeros(len(self.mean)), np.ones(len(self.mean))
        self._curved = slice(1 + len(model.low), None)
        curved_root = np.linalg.qr(model.root[:, :, self._curved], mode="r")
        self._whitening = np.linalg.inv(curved_root).transpose(0, 2, 1).copy()

    def project(self, features: Array) -> Array:
        """(points, F) -> (points, n, F), whose inner products are the posterior covariances between points.

        A row may also be a derivative of the features.
        """
        n, size = self.mean.shape
        return (features @ self.root.reshape(n * size, size).T).reshape(-1, n, size)

    def update(self, features: Array, error: Array, noise_variance: Array, least_variance: Array) -> None:
        """Condition on one sample (Potter's update), but not below `least_variance` at that sample.

        What the features cannot express does not average out, so repeating a point must not add certainty.
        """
        projected = self.root @ features
        variance = np.vecdot(projected, projected)
        gained = np.minimum(variance / (variance + noise_variance), 1 - least_variance / variance).clip(0)
        direction = (projected[:, None] @ self.root)[:, 0] / variance[:, None]
        self.mean += (gained * (error - self.mean @ features))[:, None] * direction
        self.root -= ((1 - np.sqrt(1 - gained))[:, None] * projected)[:, :, None] * direction[:, None]
        moved = self._whitening @ (self.mean - self.model.mean)[:, self._curved, None]
        self.drift = np.sqrt(np.vecdot(moved[:, :, 0], moved[:, :, 0]))

    def forget(self, offset_std: Array, slope_std: Array) -> None:
        """Drop the certainty that old data gave, and widen the constant and linear kernels, each by (n,)."""
        linear = np.eye(self._curved.start, self.mean.shape[1])
        for j, root in enumerate(self.model.root):
            extra = linear * slope_std[j]
            extra[0, 0] = offset_std[j]
            self.root[j] = np.linalg.qr(np.vstack([_FORGETTING * root, extra]), mode="r")
        self.spread[:] = _FORGETTING
