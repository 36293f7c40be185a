"""Deciding what each transition teaches, and what it says about the model's honesty."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import casadi as ca
import numpy as np

from safe_rl_gym.errors import ModelMismatchWarning
from safe_rl_gym.learning.assessment import build_assessment
from safe_rl_gym.learning.diagnosis import diagnose
from safe_rl_gym.learning.gaussian_process import GaussianProcess
from safe_rl_gym.learning.model import ErrorModel
from safe_rl_gym.learning.watch import Watch
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.plant import Plant

_WILD = 2.0  # a sample this many bounds from the mean is not learned from
_WORTH_LEARNING = 1e-3  # the share of a variance that a sample must remove
_MAX_PENDING = 10_000


class Knowledge(NamedTuple):
    """All of a learner's state."""

    model: ErrorModel
    mean: Array
    root: Array
    watch: Watch
    pending: Array
    samples: int


class Learner:
    """The Gaussian process on the prior's error, with the watch on it."""

    def __init__(
        self, plant: Plant, prior: ca.Function, model: ErrorModel, watching: bool, deferred: bool
    ) -> None:
        self.plant, self.prior, self.model = plant, prior, model
        self.watching, self.deferred = watching, deferred
        self.gp, self.watch = GaussianProcess(model), Watch.start(plant.n, plant.m)
        self.pending: list[Array] = []  # rows [state, action, target] that wait for the episode's end
        self.samples = 0
        z = ca.SX.sym("z", len(model.low))
        parts = [
            ca.densify(ca.horzcat(part, ca.jacobian(part, z)))
            for part in (prior(z), model.features.symbolic(z))
        ]
        # z -> [prior, its Jacobian], [features, their Jacobian]
        self.parts = ca.Function("parts", [z], parts, {"cse": True})
        self._assessment = build_assessment(plant, prior, self.gp)

    @property
    def knowledge(self) -> Knowledge:
        return Knowledge(
            self.model, self.gp.mean, self.gp.root, self.watch, np.array(self.pending), self.samples
        )

    def restore(self, knowledge: Knowledge) -> None:
        self.gp.mean[:] = knowledge.mean
        self.gp.root[:] = knowledge.root
        self.watch.widening[:] = knowledge.watch.widening
        self.watch = replace(knowledge.watch, widening=self.watch.widening)
        self.pending, self.samples = list(knowledge.pending), knowledge.samples

    def observe(
        self, z: Array, following: Array, target: Array, noisy: bool = False, learn: bool = True
    ) -> None:
        """Take in one step from z = [state, action]. The watch reads `following`; only `target` is learned.

        `noisy` says that `following` carries the measurement noise too.
        """
        found = self._assess(z, following, target, noisy)
        # The model does not hold outside its box, nor on a step that ran into a limit.
        if found["touching"][0] or not found["covered"][0]:
            return
        if self.watching and self._watch(z, following, found):
            found = self._assess(z, following, target, noisy)
        if not learn or (self.watching and found["surprise"][0] > _WILD):
            return
        self.samples += 1
        if not self.deferred:
            self._learn(found)
            return
        self.pending.append(np.concatenate([z, target]))
        if len(self.pending) >= _MAX_PENDING:
            self.end_episode()

    def end_episode(self) -> None:
        for row in self.pending:
            z, target = np.split(row, [-self.plant.n])
            self._learn(self._assess(z, target, target))
        self.pending = []

    def is_plausible(self, z: Array, following: Array) -> bool:
        """Whether a declared plant could have made this step. The learned weights play no part in that range."""
        found = self._assess(z, following, following)
        return bool(found["covered"][0] and found["implausibility"][0] <= 0)

    def predict(self, z: Array) -> tuple[Array, Array, Array]:
        """The next state's mean, standard deviation and floor at z, each (n,)."""
        found = self._assess(z, z[: self.plant.n], z[: self.plant.n])
        return found["mean"].copy(), np.sqrt(found["variance"]), found["floor"] + self.watch.widening

    @property
    def advice(self) -> str | None:
        """What to change in the declaration, if the plant has broken it."""
        if not self.watch.outside:
            return None
        return diagnose(self.plant, self.watch.evidence, self.model.floor[0] + self.model.noise_bound)

    def _learn(self, found: dict[str, Array]) -> None:
        if found["information"][0] > _WORTH_LEARNING:
            self.gp.update(found["features"], found["error"], found["precision"])

    def _watch(self, z: Array, following: Array, found: dict[str, Array]) -> bool:
        """Act on what was found. Returns whether that has made `found` out of date."""
        watch, reach, was_outside = self.watch, self.plant.reach, self.watch.outside
        alarm = False
        if found["miss"][0] <= 1:
            watch.count_fit()
        elif alarm := watch.count_miss(np.abs(following - found["mean"]), reach):
            leverage = np.linalg.norm(found["features"][1 : 1 + len(z)][self.plant.varies])
            self.gp.forget(watch.widening / 2, watch.widening / max(float(leverage), 0.3))
        if found["implausibility"][0] > 0:
            watch.count_implausible(np.concatenate([z, following]))
        else:
            watch.count_plausible()
        if watch.outside and not was_outside:
            warnings.warn(str(self.advice), ModelMismatchWarning, stacklevel=5)
        elif watch.outside and watch.calm and watch.steps_since_implausible % 10 == 0:
            watch.outside = not self._evidence_is_stale()
            return True
        return alarm

    def _evidence_is_stale(self) -> bool:
        """Calm alone proves little, as a plant at rest shows nothing. The data since must contradict the evidence."""
        for row in self.watch.evidence:
            z, following = np.split(row, [-self.plant.n])
            found = self._assess(z, following, following)
            if found["miss"][0] <= 1 or not self.is_plausible(z, found["mean"].copy()):
                return False
        return True

    def _assess(self, z: Array, following: Array, target: Array, noisy: bool = False) -> dict[str, Array]:
        arrays = self._assessment.arrays
        np.concatenate((z, following, target, self.watch.widening), out=arrays["transition"])
        arrays["noisy"][0] = noisy
        self._assessment.run()
        return arrays
