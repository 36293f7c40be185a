"""Spreading runs over this machine's cores, or over a Dask cluster."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from safe_rl_gym.experiments.inputs import InputError, describe
from safe_rl_gym.experiments.results import Run
from safe_rl_gym.experiments.runner import Outcome, execute, lost

POLL_SECONDS = 0.1
CONNECT_SECONDS = 10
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


def run_on_cluster(
    runs: Sequence[Run], address: str, on_progress: Callable[[float], None]
) -> Generator[Outcome, None, None]:
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise InputError(
            '--scheduler needs Dask: run pip install ".[dask]" in a clone of safe-rl-gym'
        ) from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    batches, n_finished = deque([runs]), 0
    with client:
        while batches:
            batch = batches.popleft()
            submitted = {client.submit(execute, run, pure=False): run for run in batch}
            for future in as_completed(submitted, loop=client.loop):
                run = submitted.pop(future)
                try:
                    outcome = future.result()
                except KilledWorker:
                    if len(batch) > 1:  # Dask also blames the runs queued on that worker, so try each alone
                        batches.append([run])
                        continue
                    outcome = lost(run, WORKER_DIED)
                except Exception as error:
                    outcome = lost(run, f"the cluster failed: {describe(error)}")
                yield outcome
                n_finished += 1
                on_progress(n_finished)
