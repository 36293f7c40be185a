"""Reading format 1, whose learner was a Gaussian process on the error of a prior step."""

from dataclasses import dataclass

import numpy as np

from safe_rl_gym.decision import PerformancePlan
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.plant import Plant
from safe_rl_gym.storage.checked import Checked

_FLOOR_POWER, _MAX_POWER = 5, 7  # as in the release that wrote it
_DIFFERENCE = 1e-5  # in scales


@dataclass(frozen=True, eq=False)
class Posterior:
    """On the box [low, high] over z, each next state is prior(z) + weights @ features(z), give or take the floor.

    The weights are Gaussian. With y = (z - centre) / width, the features are [1, y, monomials of y, a
    squared-exponential kernel between y and each inducing point].
    """

    plant: Plant
    centre: Array
    width: Array
    powers: Array
    lengthscales: Array
    inducing_points: Array
    low: Array
    high: Array
    mean: Array  # (n, features)
    root: Array  # (n, rows, features), of each state's covariance
    radius_weights: Array
    floor: Array  # (2, n) at the middle of the box, and what is added at its corners
    noise_bound: Array

    @classmethod
    def read(cls, learner: Checked, plant: Plant) -> "Posterior":
        model, n, size = learner.under("model"), plant.n, plant.n + plant.m
        basis = model.under("features")
        powers, points = (
            basis.numbers("powers", None, size, least=0),
            basis.numbers("inducing_points", None, size),
        )
        basis.require(np.isin(powers, range(_MAX_POWER + 1)).all(), "powers", "is out of range")
        features = 1 + size + len(powers) + len(points)
        root, (low, high) = (
            learner.numbers("root", n, None, features),
            (model.numbers(end, size) for end in ("low", "high")),
        )
        learner.require(features <= root.shape[1] <= 2 * features + 64, "root", "does not fit the features")
        model.require((low < high).all(), "low", "is not below high")
        tiny = float(np.finfo(float).tiny)
        return cls(
            plant=plant,
            centre=basis.numbers("centre", size),
            width=basis.numbers("width", size, least=tiny),
            powers=powers,
            lengthscales=basis.numbers("lengthscales", size, least=tiny, infinite=True),
            inducing_points=points,
            low=low,
            high=high,
            mean=learner.numbers("mean", n, features),
            root=root,
            radius_weights=model.numbers("radius_weights", size, least=0),
            floor=model.numbers("floor", 2, n, least=0),
            noise_bound=model.numbers("noise_bound", n, least=0),
        )

    def predict(self, z: Array) -> tuple[Array, Array, Array]:
        """The next state's mean, its standard deviation and the bound on the rest, each (points, n)."""
        y = (z - self.centre) / self.width
        a, b = y / self.lengthscales, self.inducing_points / self.lengthscales
        kernel = np.exp(a @ b.T - np.vecdot(a, a)[:, None] / 2 - np.vecdot(b, b) / 2)
        features = np.hstack([np.ones((len(y), 1)), y, (y[:, None] ** self.powers).prod(axis=2), kernel])
        radius = np.sqrt((z - (self.low + self.high) / 2) ** 2 @ self.radius_weights)
        rest = self.floor[0] + self.floor[1] * radius[:, None] ** _FLOOR_POWER + self.noise_bound
        return self._prior(z) + features @ self.mean.T, np.linalg.norm(self.root @ features.T, axis=1).T, rest

    def _prior(self, z: Array) -> Array:
        """`plant.step` is the integrator that format 1 used, whose own error is part of what was learned."""
        plant = self.plant
        coefficients = plant.coefficients.of_parameters(plant.declared.prior_parameters).full().ravel()
        if not plant.declared.linear_prior:
            return plant.step.step_many(z, coefficients)
        move = _DIFFERENCE * plant.scale
        slopes = plant.step.slopes(self.centre, coefficients, self.centre - move, self.centre + move)
        return plant.step.step_many(self.centre, coefficients) + (z - self.centre) @ slopes.T


def read_performance(record: Checked, plant: Plant, horizon: int) -> PerformancePlan | None:
    saved = record.under("performance")
    if not any(name.startswith(saved.prefix) for name in saved.arrays):
        return None
    stages = np.hstack(
        [saved.numbers("states", horizon, plant.n), saved.numbers("actions", horizon, plant.m)]
    )
    return PerformancePlan(stages, saved.numbers("covariances", horizon, plant.n, plant.n))


def check_unused(saved: Checked, plant: Plant, records: int) -> None:
    """The old prior and safety plans are not carried over, but damage to them is damage to the file."""
    n, m, size = plant.n, plant.m, plant.n + plant.m
    model, features = saved.under("learner.model"), saved.arrays["learner.mean"].shape[1]
    model.numbers("operating_range", 2, n)
    model.numbers("mean", n, features)
    model.numbers("root", n, None, features)
    model.numbers("curvature", 2, n, size, size, least=0)
    shapes: dict[str, tuple[int | None, ...]] = {
        **dict.fromkeys(("centres", "extents", "errors"), (None, n)),
        **dict.fromkeys(("repeated", "shifted"), (None, m)),
        **dict.fromkeys(("offset", "action"), (m,)),
        "points": (None, size),
        "shapes": (None, None, n),
        "jacobians": (None, n, size),
        "gain": (m, n),
        "state": (n,),
        "setpoint": (None,),
    }
    for name in saved.arrays:
        last = name.rpartition(".")[2]
        if ".guard." not in name:
            continue
        saved.require(int(name.partition(".")[0]) < records, name, "belongs to no environment")
        if last in shapes:
            saved.numbers(name, *shapes[last])
        elif last in ("step", "backup"):
            saved.count(name)
        elif last == "passed":
            saved.flag(name)
