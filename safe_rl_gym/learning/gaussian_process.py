"""The Gaussian process on the prior's error, in weight space: each sample costs the same time and no memory."""

import casadi as ca
import numpy as np

from safe_rl_gym.learning.model import ErrorModel
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.buffered import Buffered

_FORGETTING = 1.5  # a discredited posterior restarts this much wider than the prior


class GaussianProcess:
    """The posterior over the weights, in the same form as the prior; see `ErrorModel`.

    Other functions are bound to `mean` and `root`, so they only ever change in place.
    Storing a square root keeps the covariance positive whatever the data.
    """

    def __init__(self, model: ErrorModel) -> None:
        self.model = model
        self.mean, self.root = model.mean.copy(), model.root.copy()
        n, size = self.mean.shape
        inputs = {
            "mean": self.mean,
            "root": self.root,
            "features": np.zeros(size),
            "error": np.zeros(n),
            "precision": np.zeros(n),
        }
        self._condition = Buffered.build(
            _condition, inputs, {"new_mean": self.mean.shape, "new_root": self.root.shape}
        )

    def project(self, features: Array, out: Array) -> None:
        """(points, F) -> (points, n, rows), whose inner products are each state's covariances between points.

        A row of `features` may also be a derivative of the features.
        """
        features.dot(self.root.reshape(-1, features.shape[1]).T, out=out.reshape(len(out), -1))

    def update(self, features: Array, error: Array, precision: Array) -> None:
        """Condition exactly on one sample of the error, (n,), whose noise has this precision, (n,)."""
        arrays = self._condition.arrays
        arrays["features"][:] = features
        arrays["error"][:] = error
        arrays["precision"][:] = precision
        self._condition.run()
        self.mean[:], self.root[:] = arrays["new_mean"], arrays["new_root"]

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


def _condition(
    mean: Symbolic, root: Symbolic, features: Symbolic, error: Symbolic, precision: Symbolic
) -> dict[str, Symbolic]:
    size, n = mean.shape
    rows = root.size2() // n
    surprise = error - ca.mtimes(features.T, mean).T
    # Given the shared causes the states are independent, and each takes Potter's update.
    steps = []
    for j, block in enumerate(ca.horzsplit(root, rows)):
        own_root, shared_root = ca.horzsplit(block, [0, size, rows])
        own, shared = ca.horzsplit(ca.mtimes(features.T, block), [0, size, rows])
        kept = 1 / (1 + precision[j] * ca.sumsqr(own))
        gain = ca.mtimes(own_root, own.T) * (precision[j] * kept)
        own_root = ca.mac(-gain / (1 + ca.sqrt(kept)), own, own_root)
        shared_root = ca.mac(-gain, shared, shared_root)
        steps.append((own_root, shared_root, gain * surprise[j], shared, precision[j] * kept))
    own_roots, shared_roots, moves, shared, weights = zip(*steps, strict=True)

    # Each state's surprise is then a measurement of those causes. The matrix is at least the identity.
    seen = ca.SX.sym("seen", n, rows - size)
    weight = ca.SX.sym("weight", n)
    seen_surprise = ca.SX.sym("surprise", n)
    shrink = ca.inv(ca.chol(ca.SX.eye(rows - size) + ca.mtimes([seen.T, ca.diag(weight), seen])))
    causes = ca.mtimes(shrink, ca.mtimes(shrink.T, ca.mtimes(seen.T, weight * seen_surprise)))
    infer = ca.Function("infer", [seen, weight, seen_surprise], [ca.densify(shrink), causes], {"cse": True})
    shrink, causes = infer(ca.vcat(shared), ca.vcat(weights), surprise)
    return {
        "new_mean": mean
        + ca.hcat([ca.mac(part, causes, move) for part, move in zip(shared_roots, moves, strict=True)]),
        "new_root": ca.hcat(
            [
                ca.horzcat(own, ca.mtimes(part, shrink))
                for own, part in zip(own_roots, shared_roots, strict=True)
            ]
        ),
    }
