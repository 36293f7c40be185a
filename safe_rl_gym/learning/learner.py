"""Deciding what each transition teaches, and which of that the certificate may rely on."""

import copy
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import casadi as ca
import numpy as np

from safe_rl_gym.errors import ModelMismatchWarning
from safe_rl_gym.learning.assessment import build_assessment
from safe_rl_gym.learning.diagnosis import advise
from safe_rl_gym.learning.explanation import Explainer
from safe_rl_gym.learning.gaussian_process import GaussianProcess
from safe_rl_gym.learning.model import COVERAGE, ErrorModel
from safe_rl_gym.learning.posterior import Posterior
from safe_rl_gym.learning.watch import Finding, Watch
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.plant.plant import Plant

_WILD = 2.0  # a sample this many bounds from the mean is not learned from
_WORTH_LEARNING = 1e-3  # the share of a variance that a sample must remove
_MOST_INFLATION = 100.0  # beyond this, what was never excited would be too uncertain to try
_MAX_PENDING = 10_000


@dataclass(eq=False)
class Track:
    """What belongs to one environment alone."""

    watch: Watch
    own: Posterior | None = None  # from this episode, or since this plant proved to differ from the others
    arrival: Array | None = None  # the state in which the last observed step ended, if its episode goes on
    promised: Array | None = None  # the last [state, action], if its status was safe
    pending: tuple[Array, ...] = ()  # rows [state, action, target] that wait for the episode's end


class Knowledge(NamedTuple):
    """All of a learner's state."""

    model: ErrorModel
    common: Posterior
    coverage: float
    tracks: tuple[Track, ...]
    samples: int


class Learner:
    """The Gaussian process on the prior's error, and a watch on each environment.

    `gp` and `widening` are the arrays that the planner and the tube are bound to. They hold whatever was loaded
    last for the selected environment. If the parameters never change, all environments learn a `common`
    posterior. Otherwise that is merely the latest one, which guides the planner and certifies nothing.
    """

    def __init__(
        self, plant: Plant, prior: ca.Function, model: ErrorModel, watching: bool, deferred: bool, beta: float
    ) -> None:
        self.plant, self.prior, self.model = plant, prior, model
        self.watching, self.deferred = watching, deferred
        self.gp, self.widening, self.samples = GaussianProcess(model), np.zeros(plant.n), 0
        # Declared ranges and bounds are no matter of chance, so a small beta must cover them all the same.
        self._coverage = min(beta, COVERAGE)
        self._unlearned = Posterior.unlearned(
            model, model.mean, model.root * COVERAGE / self._coverage, self._coverage
        )
        self.common, self.tracks = self._unlearned, [Track(Watch.start(plant))]
        self.track = self.tracks[0]
        self._loaded: Posterior | None = None
        self._rounding = np.r_[plant.rounding, plant.action_rounding]
        self._explainer = Explainer(plant)
        self._last_explanation = plant.declared.nominal_parameters
        z = ca.SX.sym("z", len(model.low))
        parts = [
            ca.densify(ca.horzcat(part, ca.jacobian(part, z)))
            for part in (prior(z), model.features.symbolic(z))
        ]
        # z -> [prior, its Jacobian], [features, their Jacobian]
        self.parts = ca.Function("parts", [z], parts, {"cse": True})
        self._assessment = build_assessment(plant, prior, self.gp, self.widening, self._coverage)
        self._load(self.common)

    @property
    def watch(self) -> Watch:
        return self.track.watch

    @property
    def knowledge(self) -> Knowledge:
        return Knowledge(self.model, self.common, self._coverage, tuple(self.tracks), self.samples)

    def restore(self, knowledge: Knowledge) -> None:
        factor = max(1.0, knowledge.coverage / self._coverage)
        self.common = knowledge.common._replace(root=factor * knowledge.common.root)
        self.tracks, self.samples = list(copy.deepcopy(knowledge.tracks)), knowledge.samples
        for track in self.tracks:
            track.own = track.own and track.own._replace(root=factor * track.own.root)
        self.select(0)

    def select(self, environment: int) -> None:
        while len(self.tracks) <= environment:
            self.tracks.append(Track(Watch.start(self.plant)))
        self.track = self.tracks[environment]

    def load_belief(self) -> None:
        """Load the best guess, for the planner."""
        self._load(self.track.own or self.common)

    def load_trusted(self, state: Array) -> None:
        """Load what is known of the plant that is now in this state, for the certificate."""
        same_plant = self.plant.declared.one_plant or self.continues(self.track, state)
        trusted = self.watch.withdrawn or (same_plant and not self.watch.unsettled)
        self._load(self._trusted if trusted else self._unlearned)

    def continues(self, track: Track, state: Array) -> bool:
        """Whether the track's last step ended in this state. If not, a reset may have gone unannounced."""
        return _alike(track.arrival, state, self.plant.rounding)

    def observe(
        self, z: Array, following: Array, target: Array, learn: bool = True, logged: bool = False
    ) -> None:
        """Take in one step from z = [state, action]. The watch reads `following`; only `target` is learned.

        `logged` steps are learned together, whether or not they follow each other, and carry measurement noise.
        """
        track, was_withdrawn = self.track, self.watch.withdrawn
        if not (self.plant.declared.one_plant or self.continues(track, z[: len(following)])):
            if logged:
                track.watch.forget_plant()
            else:
                self._end_episode(track)
        promised = _alike(track.promised, z, self._rounding)
        track.arrival, track.promised = following, None

        noisy = logged and bool(self.plant.declared.measurement_noise.any())
        self._load(self._trusted)
        found = self._assess(z, following, target, noisy)
        # The model does not hold outside its box, nor on a step that ran into a limit. But if that step was
        # promised to be safe, it is the very one that the watch must see.
        ordinary = bool(found["covered"][0] and not found["beyond"][0])
        if self.watching and (ordinary or promised):
            learn = self._watch(z, following, found, promised, noisy, learn) and learn
            if self._loaded is not self._trusted:
                self._load(self._trusted)
                found = self._assess(z, following, target, noisy)
        if learn and ordinary and not (self.watching and found["surprise"][0] > _WILD):
            self.samples += 1
            if self.deferred and not logged:
                track.pending += (np.concatenate([z, target]),)
            else:
                self._learn(found)
            if len(track.pending) >= _MAX_PENDING:
                self._learn_pending()
        if self.watch.withdrawn and not was_withdrawn:
            warnings.warn(str(self._advice(track)), ModelMismatchWarning, stacklevel=3)

    def end_episode(self, environment: int | None = None) -> None:
        """Of one environment, or of all."""
        for track in self.tracks if environment is None else self.tracks[environment : environment + 1]:
            self._end_episode(track)
            track.promised = None

    def is_plausible(self, z: Array, following: Array) -> bool:
        """Whether a declared plant could have made this step."""
        row, explainer = np.concatenate([z, following]), self._explainer
        if explainer.fits(row, self.watch.explanation) or explainer.fits(row, self._last_explanation):
            return True
        found = explainer.search(row[None], self._last_explanation, thorough=not self.watch.withdrawn)
        self._last_explanation = self._last_explanation if found is None else found
        return found is not None

    def predict(self, z: Array) -> tuple[Array, Array, Array]:
        """The best guess of the next state's mean, standard deviation and floor at z, each (n,)."""
        self.load_belief()
        found = self._assess(z, z[: self.plant.n], z[: self.plant.n])
        return found["mean"].copy(), np.sqrt(found["variance"]), found["floor"] + self.widening

    @property
    def advice(self) -> str | None:
        """What to change in the declaration, for the first plant that has broken it."""
        return next((self._advice(track) for track in self.tracks if track.watch.withdrawn), None)

    def _advice(self, track: Track) -> str:
        advice = advise(self.plant, self._explainer, track.watch)
        return advice if len(self.tracks) == 1 else f"Environment {self.tracks.index(track)}: {advice}"

    @property
    def _trusted(self) -> Posterior:
        return self.track.own or (self.common if self.plant.declared.one_plant else self._unlearned)

    def _load(self, posterior: Posterior) -> None:
        self.widening[:] = self.watch.widening
        if posterior is not self._loaded:
            self.gp.mean[:], self.gp.root[:], self._loaded = posterior.mean, posterior.root, posterior
            self._assessment.arrays["directions"][0] = posterior.directions

    def _end_episode(self, track: Track) -> None:
        selected, self.track = self.track, track
        self._learn_pending()
        self.track, track.arrival = selected, None
        if not self.plant.declared.one_plant:
            track.watch.forget_plant()
            # With no promise to keep, what was learned of a wrong plant is the best defence.
            track.own = track.own if track.watch.withdrawn else None

    def _learn_pending(self) -> None:
        for row in self.track.pending:
            self._load(self._trusted)
            z, target = np.split(row, [-self.plant.n])
            self._learn(self._assess(z, target, target))
        self.track.pending = ()

    def _learn(self, found: dict[str, Array]) -> None:
        before, one_plant = self._trusted, self.plant.declared.one_plant
        if not (found["information"][0] > _WORTH_LEARNING and before.inflation < _MOST_INFLATION):
            return
        inflation = float(found["inflation"][0])
        self.gp.update(found["features"], found["error"], found["precision"])
        self.gp.root *= inflation**0.5
        after = Posterior(
            self.gp.mean.copy(), self.gp.root.copy(), before.directions, before.inflation * inflation
        )
        self._loaded = after
        if one_plant and self.track.own is None:
            self.common = after
        else:
            self.track.own, self.common = after, self.common if one_plant else after

    def _watch(
        self, z: Array, following: Array, found: dict[str, Array], promised: bool, noisy: bool, learning: bool
    ) -> bool:
        """Put the transition to both tests, and act on them. Returns whether it is fit to learn from."""
        watch, track, was_outside = self.watch, self.track, self.watch.outside
        if found["miss"][0] <= 1:
            watch.count_fit()
        elif watch.count_miss(np.abs(following - found["mean"]), self.plant.reach) and learning:
            leverage = np.linalg.norm(found["features"][1 : 1 + len(z)][self.plant.varies])
            self.gp.forget(watch.widening / 2, watch.widening / max(float(leverage), 0.3))
            self._loaded, track.pending = None, ()
            track.own = Posterior.unlearned(self.model, self.gp.mean, self.gp.root, self._coverage)

        informative = bool(found["information"][0] > _WORTH_LEARNING)
        finding = watch.judge(self._explainer, self.plant, np.concatenate([z, following]), informative, noisy)
        if finding is Finding.CHANGE:
            track.own, track.pending = self._unlearned, ()
        elif was_outside and not watch.outside and learning:
            track.own = self._unlearned  # it was learned in part from steps that no declared plant makes
        if promised and (found["beyond"][0] or (found["touching"][0] and finding is not Finding.FITS)):
            watch.crashed = True
        return finding is not Finding.MISS or watch.withdrawn

    def _assess(self, z: Array, following: Array, target: Array, noisy: bool = False) -> dict[str, Array]:
        arrays = self._assessment.arrays
        np.concatenate((z, following, target), out=arrays["transition"])
        arrays["noisy"][0] = noisy
        self._assessment.run()
        return arrays


def _alike(kept: Array | None, given: Array, rounding: Array) -> bool:
    return kept is not None and (
        kept.tolist() == given.tolist() or bool((np.abs(kept - given) <= rounding).all())
    )
