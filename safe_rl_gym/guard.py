"""The guard, which stands between every proposal and the plant. Its steps are taken in `guarded_step`."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from safe_rl_gym.backups.backup import Backup
from safe_rl_gym.certificate.plan import Options
from safe_rl_gym.certificate.plants import with_slabs
from safe_rl_gym.guarded_step import NEAREST, NOTHING, ONLY, READY, Scratch, decide_all
from safe_rl_gym.numerics.alarm import CLOCK
from safe_rl_gym.numerics.arrays import Array
from safe_rl_gym.numerics.native import copy_of
from safe_rl_gym.plant.context import NOWHERE, Moment
from safe_rl_gym.settings import Settings

Answer = tuple[int, bool, Array]  # the status, whether the action was changed, and what `Decision` reads
_LEAST_PER_THREAD = 4  # requests: fewer are not worth waking one


@cache
def scratch() -> np.ndarray:
    """One for the process. Native code holds the interpreter's lock, and keeps nothing here between calls."""
    return Scratch.new()


class Request(NamedTuple):
    """What one environment asks of a step."""

    box: Array  # the coefficients that the plant may have
    state: Array
    wanted: Array | None  # None if whoever proposes has failed
    widening: Array | None = None  # (n,) if the model is in doubt: how much more each step may be off
    moment: Moment | None = None
    sensed: Array | None = (
        None  # see `estimation.outset`. Without it, the state is known as well as it usually is
    )
    learned: int = 0  # the address of a `Posterior`, which whoever asks keeps alive


class Guard:
    """It keeps no state of its own between steps."""

    def __init__(
        self,
        models: np.ndarray,
        laws: np.ndarray,
        backups: tuple[Backup, ...],
        settings: Settings,
        dtype: DTypeLike,
        usual: Array,
        start: Moment = NOWHERE,
        gains: int = 0,
    ) -> None:
        """`usual` and `start` fill in a request. `gains` tells these backups from others for the same plant."""
        self._usual, self._start, self._gains = usual, start, gains
        self._models, self._laws, self._scratch = models, laws, scratch()
        m, n = backups[0].gain.shape
        self.dtype = np.dtype(dtype)
        self.limits = models["sent"][0, :, :m].astype(dtype).astype(float)
        self._options = Options.new(
            steps=settings.safety_horizon,
            fixed_steps=settings.fixed_horizon,
            zonotopes=settings.geometry == "zonotope",
            single=self.dtype != np.float64,
            clock=CLOCK,
            beta=settings.beta,
            limits=self.limits,
        )
        self._size = m + 2 * n + 4 + (settings.safety_horizon + 1) * m + 2 * settings.safety_horizon * n
        self._identity, self._nothing, self._no_widening = np.eye(m), np.zeros(m), np.zeros(n)
        self._private: list[tuple[np.ndarray, np.ndarray]] = []  # the models and the scratch of each thread

    def decide(
        self,
        plans: np.ndarray,
        request: Request,
        metric: Array | None = None,
        deadline: float = math.inf,
        place: int = 0,
        readying: bool = False,
    ) -> Answer:
        """One environment's step.

        Args:
            plans: `Plans`, of which the one at `place` is updated.
            metric: In which to stay near the wanted action, (m, m) in half-ranges. Without one, chatter is calmed.
            deadline: On `time.perf_counter`'s clock. With one, the fall-back is made ready first.
            readying: Do only that. The next call, for the same request, takes the step.
        """
        asked = READY if readying else NEAREST
        flags, box, state, sensed, wanted, widening, context = self._parts(place, request, asked)
        answers = np.zeros((1, self._size))
        decide_all(
            self._models, self._laws, self._options, self._scratch, plans, np.array([flags]), box[None], state[None],
            sensed[None], wanted[None], widening[None], context[None], self._identity if metric is None else metric,
            metric is None, deadline, math.inf, False, answers,
        )  # fmt: skip
        return int(answers[0, -2]), bool(answers[0, -1]), answers[0]

    def decide_all(
        self,
        plans: np.ndarray,
        places: Sequence[int],
        requests: Sequence[Request],
        allowance: float = math.inf,
        threads: int = 1,
        only: bool = False,
    ) -> list[Answer]:
        """As `decide` does for each request, in one native call on each thread.

        Args:
            allowance: The seconds for which each may optimise.
            only: Try no choice but the wanted one.
        """
        asked, answers = ONLY if only else NEAREST, np.empty((len(requests), self._size))
        flags, boxes, *others = zip(
            *(self._parts(*each, asked) for each in zip(places, requests, strict=True)), strict=True
        )
        columns = [np.array(each) for each in (flags, [with_slabs(box) for box in boxes], *others)]
        columns[-1].setflags(write=False)  # like any context, or the native code would be compiled anew
        threads = max(1, min(threads, len(requests) // _LEAST_PER_THREAD))
        while 1 < threads > len(self._private):
            self._private.append((copy_of(self._models), Scratch.new()))

        def run(thread: int) -> None:
            models, work = self._private[thread] if threads > 1 else (self._models, self._scratch)
            rows = slice(thread * len(requests) // threads, (thread + 1) * len(requests) // threads)
            decide_all(
                models, self._laws, self._options, work, plans, *(each[rows] for each in columns), self._identity, True,
                math.inf, allowance, threads > 1, answers[rows],
            )  # fmt: skip

        _on_threads(run, threads)
        return list(
            zip(answers[:, -2].astype(int).tolist(), (answers[:, -1] > 0).tolist(), answers, strict=True)
        )

    def _parts(
        self, place: int, request: Request, asked: int
    ) -> tuple[tuple[int, ...], Array, Array, Array, Array, Array, Array]:
        box, state, wanted, widening, moment, sensed, learned = request
        context, step = moment or self._start
        return (
            (
                place,
                NOTHING if wanted is None and asked != READY else asked,
                int(widening is not None),
                step,
                context.premise ^ self._gains,
                learned,
            ),
            box,
            state,
            self._usual if sensed is None else sensed,
            self._nothing if wanted is None else wanted,
            self._no_widening if widening is None else widening,
            context.values,
        )


def _on_threads(run: Callable[[int], None], threads: int) -> None:
    if threads == 1:
        return run(0)
    with ThreadPoolExecutor(
        threads - 1
    ) as pool:  # a new one each time, as one that is kept would not survive a fork
        others = pool.map(run, range(1, threads))
        run(0)
        list(others)
