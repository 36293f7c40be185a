"""Judges plants in other processes, so that a hang or a hard crash costs one plant and not the run."""

import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from pathlib import Path

from benchmarks.gauntlet.episodes import draw_episodes
from benchmarks.gauntlet.generator import draw
from benchmarks.gauntlet.model import middle_model
from benchmarks.gauntlet.record import Record
from benchmarks.gauntlet.reference import find_reference
from benchmarks.gauntlet.simulator import Simulator

PATIENCE = 3  # a build cannot be interrupted, so its process is ended after this many time-outs by the clock


def _serve(connection: Connection, against: str | None, timeout: float) -> None:
    if against is not None:
        sys.path.insert(0, against)  # only now, as that copy has a `benchmarks` of its own
    import safe_rl_gym
    from benchmarks.gauntlet.judge import judge

    if against is not None and not Path(safe_rl_gym.__file__).is_relative_to(against):
        raise ImportError(f"safe_rl_gym came from {safe_rl_gym.__file__}, not from {against}")
    connection.send("ready")
    while True:
        connection.send(judge(draw(connection.recv()), timeout))


class Worker:
    def __init__(self, against: str | None, timeout: float) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, against, timeout), daemon=True)
        self.process.start()
        theirs.close()
        self.patience = PATIENCE * timeout
        try:
            self.connection.recv()
        except EOFError:
            raise SystemExit("a worker could not import the library: see its error above") from None

    def begin(self, seed: int) -> None:
        self.seed, self.deadline = seed, time.monotonic() + self.patience
        self.connection.send(seed)

    def result(self) -> Record | None:
        """Its plant's record, or None while it is still at work."""
        if self.connection.poll():
            try:
                return self.connection.recv()
            except (EOFError, ConnectionError):
                self.process.join()
                outcome, message = "crashed", f"its process died with code {self.process.exitcode}"
        elif time.monotonic() > self.deadline:
            self.stop()
            outcome, message = "timed out", f"ended after {self.patience:g} s, and its counts are lost"
        else:
            return None
        # Whether it can be served is still needed, or the plant would drop out of the share that keep up.
        middle = middle_model(draw(self.seed))
        reference = find_reference(Simulator(middle), draw_episodes(middle)[0])
        record = Record.blank(middle.plant)
        record.served, record.reference_progress = reference.served, reference.progress
        record.outcome, record.message = outcome, message
        return record

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


def judge_all(seeds: list[int], jobs: int, against: str | None, timeout: float) -> Iterator[Record]:
    """The records, in the order in which they finish."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[name] = "1"
    waiting, busy = seeds[::-1], []
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                busy.append(Worker(against, timeout))
                busy[-1].begin(waiting.pop())
            wait([worker.connection for worker in busy], timeout=1)
            for worker in list(busy):
                if (record := worker.result()) is None:
                    continue
                if waiting and worker.process.is_alive():
                    worker.begin(waiting.pop())
                else:
                    worker.stop()
                    busy.remove(worker)
                record.against = against
                yield record
    finally:
        for worker in busy:
            worker.stop()
