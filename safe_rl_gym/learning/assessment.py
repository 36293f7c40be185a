"""All that one transition says about the learned model, computed in one call."""

import casadi as ca
import numpy as np

from safe_rl_gym.learning.gaussian_process import GaussianProcess
from safe_rl_gym.learning.model import COVERAGE
from safe_rl_gym.learning.posterior import weigh_sample
from safe_rl_gym.numerics.arrays import Array, Symbolic
from safe_rl_gym.numerics.buffered import Buffered
from safe_rl_gym.plant.plant import Plant

_NOISY_READING = 4.0  # standard deviations allowed to a next state that carries measurement noise


def build_assessment(
    plant: Plant, prior: ca.Function, gp: GaussianProcess, widening: Array, coverage: float
) -> Buffered:
    """Maps `transition` = [z, next state, target], whether that next state is `noisy`, and `directions` to:

    mean, variance, floor (n,): the prediction of the next state;
    features, error, and what `weigh_sample` gives: the sample for `GaussianProcess.update`;
    miss: above 1 if the next state is outside its bound, not counting the widening, which would hide a lasting change;
    surprise: the same for the target, with the widening;
    covered: whether the model holds here;
    touching, beyond: whether the next state may be, and whether it surely is, beyond a limit.
    """
    model, declared, (n, rows, _) = gp.model, plant.declared, gp.root.shape
    parts = np.cumsum([0, len(model.low), n, n]).tolist()
    scalars = [ca.SX.sym("x", size) for size in (parts[-1], 1, 1, n, n, n)]
    z, following, target = ca.vertsplit(scalars[0], parts)
    noisy, directions, widened, learned, variance = scalars[1:]

    mean, floor = prior(z) + learned, model.floor_at(model.radius_at(z))
    gaussian = declared.measurement_noise**2
    reading = _NOISY_READING * noisy * declared.measurement_noise
    fixed = floor + model.noise_bound

    def leaves_box(state: Symbolic) -> Symbolic:
        return ca.mmax(ca.fmax(model.low[:n] - state, state - model.high[:n]) * (1.0 - plant.symmetric)) > 0

    limits = ca.DM(np.vstack([np.eye(n), -np.eye(n), declared.constraint_rows]))
    excess = (
        ca.mtimes(limits, following)
        - np.r_[declared.state_high, -declared.state_low, declared.constraint_bounds]
    )
    doubt = ca.mtimes(ca.fabs(limits), declared.sensor_noise + plant.rounding)
    findings = weigh_sample(variance, ca.DM(gaussian), fixed, directions, coverage) | {
        "mean": mean,
        "variance": variance,
        "floor": floor,
        "error": target - prior(z),
        "miss": ca.mmax(ca.fabs(following - mean) / (COVERAGE * ca.sqrt(variance) + fixed + reading)),
        "surprise": ca.mmax(
            ca.fabs(target - mean) / (COVERAGE * ca.sqrt(variance + gaussian) + fixed + widened)
        ),
        "covered": (ca.mmax(ca.fmax(model.low - z, z - model.high)) <= 0)
        * (1 - leaves_box(mean) * leaves_box(following)),
        "touching": ca.mmax(excess + doubt) >= 0,
        "beyond": ca.mmax(excess - doubt) > 0,
    }
    judge = ca.Function("judge", scalars, list(findings.values()), {"cse": True})
    features_of = ca.Function("features", scalars[:1], [model.features.symbolic(z)], {"cse": True})

    def assess(
        transition: Symbolic, weights: Symbolic, root: Symbolic, **given: Symbolic
    ) -> dict[str, Symbolic]:
        # The products with the weights are dense, which CasADi does faster outside a scalar graph.
        features = features_of(transition)
        judged = judge(
            transition,
            given["noisy"],
            given["directions"],
            given["widening"],
            ca.mtimes(features.T, weights).T,
            ca.sum1(ca.reshape(ca.mtimes(features.T, root), rows, n) ** 2).T,
        )
        return dict(zip(findings, judged, strict=True)) | {"features": features}

    inputs = {"transition": np.zeros(parts[-1]), "noisy": np.zeros(1), "directions": np.zeros(1)}
    return Buffered.build(assess, inputs | {"widening": widening, "weights": gp.mean, "root": gp.root})
