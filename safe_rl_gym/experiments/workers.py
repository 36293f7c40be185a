"""Spreading runs over this machine's cores, or over a Dask cluster."""

import logging
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from safe_rl_gym.experiments.inputs import InputError, describe
from safe_rl_gym.experiments.results import Run
from safe_rl_gym.experiments.runner import Outcome, execute, lost

if TYPE_CHECKING:
    import distributed

POLL_SECONDS = 0.1
CONNECT_SECONDS = 10
ANSWER_SECONDS = 30  # a scheduler that is silent for longer counts as lost
FETCH_SECONDS = 120  # likewise while it sends an outcome, which may hold a large agent
RESTART_SECONDS = 3  # a worker that is back by then is not worth a message
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)
WORKER_DIED = "its process died (a segmentation fault, an exit, or too little memory)"

_progress_pipe: Connection  # set in each worker


def run_locally(
    runs: Sequence[Run], jobs: int, on_progress: Callable[[float], None]
) -> Generator[Outcome, None, None]:
    """Yield outcomes as they come. `on_progress` hears how many runs' worth of work is done.

    Even a single run gets a process: solvers swallow Ctrl-C, and only a process can be stopped at once.
    """
    waiting = deque(runs)
    lanes = [_Lane() for _ in range(min(jobs, len(runs)))]
    busy: dict[Future[Outcome], _Lane] = {}
    try:
        while waiting or busy:
            for lane in lanes:
                if waiting and lane not in busy.values():
                    busy[lane.start(waiting.popleft())] = lane
            finished, _ = wait(busy, timeout=POLL_SECONDS, return_when=FIRST_COMPLETED)
            for future in finished:
                yield busy.pop(future).collect(future)
            n_finished = len(runs) - len(waiting) - len(busy)
            on_progress(n_finished + sum(lane.progress() for lane in busy.values()))
    finally:
        for lane in lanes:
            lane.stop()


class _Lane:
    """One of joblib's worker processes in a pool of its own.

    In a shared pool, one worker's death ends every run and does not say which was at fault.
    """

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    def start(self, run: Run) -> "Future[Outcome]":
        if self._pool is None:
            self._pipe, sender = Pipe(duplex=False)
            self._pool = ProcessPoolExecutor(
                max_workers=1, env=ONE_THREAD, initializer=_prepare_worker, initargs=(os.getpid(), sender)
            )
        self._run, self._share = run, 0.0
        with _interrupts_ignored():
            return self._pool.submit(_execute_with_progress, run)

    def progress(self) -> float:
        while self._pipe.poll():
            self._share = self._pipe.recv()
        return self._share

    def collect(self, future: "Future[Outcome]") -> Outcome:
        self.progress()  # or the next run would start with this one's reports
        try:
            return future.result()
        except BrokenProcessPool:
            self.stop()
            return lost(self._run, WORKER_DIED)

    def stop(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None


@contextmanager
def _interrupts_ignored() -> Iterator[None]:
    """A process started in here is deaf to Ctrl-C from birth, and so never prints a traceback for it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _prepare_worker(parent: int, progress_pipe: Connection) -> None:
    global _progress_pipe
    _progress_pipe = progress_pipe
    if os.name == "posix":  # Windows gives an orphan no new parent
        threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    """A parent that met `kill -9` cannot stop its workers."""
    while os.getppid() == parent:
        time.sleep(POLL_SECONDS)
    os._exit(1)


def _execute_with_progress(run: Run) -> Outcome:
    return execute(run, _progress_pipe.send)


class ClusterError(InputError):
    """The cluster can take the sweep no further, through no fault of any run."""


def run_on_cluster(
    runs: Sequence[Run],
    address: str,
    on_progress: Callable[[float], None],
    on_notice: Callable[[str], None],
    worker_timeout: float,
) -> Generator[Outcome, None, None]:
    """Like `run_locally`. It gives up once the cluster has had no workers for `worker_timeout` seconds."""
    batches, n_finished = deque([runs]), 0
    with _connected(address) as client:
        cluster = _Cluster(client, address, on_notice, worker_timeout)
        while batches:
            batch = batches.popleft()
            for outcome in cluster.run(batch):
                if outcome.result.error == WORKER_DIED and len(batch) > 1:
                    # Dask also blames the runs queued on that worker, so try each alone.
                    batches.append([outcome.result.run])
                    continue
                yield outcome
                n_finished += 1
                on_progress(n_finished)


@contextmanager
def _connected(address: str) -> Iterator["distributed.Client"]:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError(
            '--scheduler needs Dask: run pip install ".[dask]" in a clone of safe-rl-gym'
        ) from error
    # Dask logs a traceback from each part that notices a lost scheduler.
    loggers = {
        logger: logger.level for logger in map(logging.getLogger, ["distributed", "distributed.client"])
    }
    with ExitStack() as stack:
        for logger, level in loggers.items():
            stack.callback(logger.setLevel, level)
            logger.setLevel(logging.CRITICAL)
        try:
            client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error
        try:
            yield client
        finally:
            with suppress(OSError):  # a lost scheduler cannot be told
                client.close(timeout=CONNECT_SECONDS)


class _Cluster:
    """Polls for outcomes, because Dask's own waits never end if the workers or the scheduler are gone."""

    def __init__(
        self,
        client: "distributed.Client",
        address: str,
        on_notice: Callable[[str], None],
        worker_timeout: float,
    ) -> None:
        self._client, self._address = client, address
        self._on_notice, self._worker_timeout = on_notice, worker_timeout
        self._workers_seen_at, self._has_noticed = time.monotonic(), False

    def run(self, runs: Sequence[Run]) -> Iterator[Outcome]:
        from distributed.client import ClosedClientError

        try:
            submitted = {self._client.submit(execute, run, pure=False): run for run in runs}
            while submitted:
                finished = [future for future in submitted if future.done()]
                for future in finished:
                    yield self._collect(future, submitted.pop(future))
                if not finished:
                    self._check_workers()
                    time.sleep(POLL_SECONDS)
        except (OSError, CancelledError, ClosedClientError) as error:
            raise ClusterError(f"lost the Dask scheduler at {self._address}") from error

    def _collect(self, future: "distributed.Future", run: Run) -> Outcome:
        from distributed import KilledWorker

        if future.status != "error":
            return future.result(timeout=FETCH_SECONDS)
        error = future.exception()
        is_death = isinstance(error, KilledWorker)
        return lost(run, WORKER_DIED if is_death else f"the cluster failed: {describe(error)}")

    def _check_workers(self) -> None:
        scheduler = self._client.scheduler
        if scheduler is None or self._client.status != "running":
            raise ConnectionError
        if self._client.sync(scheduler.ncores, callback_timeout=ANSWER_SECONDS):
            self._workers_seen_at, self._has_noticed = time.monotonic(), False
            return
        waited = time.monotonic() - self._workers_seen_at
        fact = f"Dask scheduler at {self._address} has no workers"
        if waited >= self._worker_timeout:
            raise ClusterError(f"the {fact}; start one, or wait longer with --worker-timeout")
        if waited >= RESTART_SECONDS and not self._has_noticed:
            self._on_notice(f"The {fact}. Waiting up to {self._worker_timeout:g} s for one.")
            self._has_noticed = True
