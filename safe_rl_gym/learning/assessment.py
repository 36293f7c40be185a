"""All that one transition says about the model, computed in one call."""

import casadi as ca
import numpy as np

from safe_rl_gym.learning.gaussian_process import GaussianProcess
from safe_rl_gym.numerics.arrays import Symbolic
from safe_rl_gym.numerics.buffered import Buffered
from safe_rl_gym.plant.plant import Plant

_WATCH_BETA = 3.0
_NOISY_READING = 4.0  # standard deviations allowed to a next state that carries measurement noise
_RESOLUTION = 1 / 6  # of the floor: a sample never takes its own standard deviation below this


def build_assessment(plant: Plant, prior: ca.Function, gp: GaussianProcess) -> Buffered:
    """Maps `transition` = [z, next state, target, the watch's widening], and whether that next state is `noisy`, to:

    mean, variance, floor (n,): the prediction of the next state;
    features, error, precision: the sample for `GaussianProcess.update`; information: how much it would teach;
    miss: above 1 if the next state is outside its bound, not counting the widening, which would hide a lasting change;
    surprise: the same for the target, with the widening;
    implausibility: above 0 if no declared plant makes this step;
    covered: whether the model holds here;  touching: whether the next state is on or beyond a limit.
    """
    model, declared, (n, rows, size) = gp.model, plant.declared, gp.root.shape
    parts = np.cumsum([0, len(model.low), n, n, n]).tolist()
    scalars = [
        ca.SX.sym("x", *shape)
        for shape in [(parts[-1],), (1,), (n,), (n,), (model.plausible_weights.shape[1], n)]
    ]
    z, following, target, widening = ca.vertsplit(scalars[0], parts)
    noisy, learned, variance, plausible = scalars[1:]

    mean, floor = prior(z) + learned, model.floor_at(model.radius_at(z))
    gaussian = declared.measurement_noise**2
    reading = _NOISY_READING * noisy * declared.measurement_noise
    fixed = floor + model.noise_bound
    # What the features cannot express does not average out, so repeating a point must not add certainty.
    precision = 1 / (gaussian + model.noise_bound**2 / 3 + floor**2)
    precision = ca.fmin(precision, ca.fmax((_RESOLUTION * floor) ** -2 - 1 / variance, 0))

    def leaves_box(state: Symbolic) -> Symbolic:
        return ca.mmax(ca.fmax(model.low[:n] - state, state - model.high[:n]) * (1.0 - plant.symmetric)) > 0

    beyond = ca.mtimes(ca.DM(declared.constraint_rows), following) - declared.constraint_bounds
    findings = {
        "mean": mean,
        "variance": variance,
        "floor": floor,
        "error": target - prior(z),
        "precision": precision,
        "information": ca.mmax(precision * variance),
        "miss": ca.mmax(ca.fabs(following - mean) / (_WATCH_BETA * ca.sqrt(variance) + fixed + reading)),
        "surprise": ca.mmax(
            ca.fabs(target - mean) / (_WATCH_BETA * ca.sqrt(variance + gaussian) + fixed + widening)
        ),
        "implausibility": ca.mmax(model.implausibility(z, plausible, following - prior(z)) - reading),
        "covered": (ca.mmax(ca.fmax(model.low - z, z - model.high)) <= 0)
        * (1 - leaves_box(mean) * leaves_box(following)),
        "touching": ca.mmax(
            ca.vertcat(beyond, declared.state_low - following, following - declared.state_high)
        )
        >= 0,
    }
    judge = ca.Function("judge", scalars, list(findings.values()), {"cse": True})
    features_of = ca.Function("features", scalars[:1], [model.features.symbolic(z)], {"cse": True})

    def assess(
        transition: Symbolic, noisy: Symbolic, weights: Symbolic, root: Symbolic
    ) -> dict[str, Symbolic]:
        # The products with the weights are dense, which CasADi does faster outside a scalar graph.
        features = features_of(transition)
        judged = judge(
            transition,
            noisy,
            ca.mtimes(features.T, weights).T,
            ca.sum1(ca.reshape(ca.mtimes(features.T, root), rows, n) ** 2).T,
            ca.reshape(ca.mtimes(ca.DM(model.plausible_weights.reshape(-1, size)), features), -1, n),
        )
        return dict(zip(findings, judged, strict=True)) | {"features": features}

    return Buffered.build(
        assess, {"transition": np.zeros(parts[-1]), "noisy": np.zeros(1), "weights": gp.mean, "root": gp.root}
    )
