"""Running fits: on threads here, or on an executor's workers."""

import time
import uuid
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stayfit.errors import InputError, StayfitError, first_line
from stayfit.learning.trainer import Fit, Job, Trainer
from stayfit.threads import cores

LOCAL_WIDTH = 2  # trials in a wave. It is fixed, so that the result is the same on any machine
MAX_WIDTH = 64
NO_WORKERS_SECONDS = 30.0  # for which a cluster may have no workers, as while one restarts

# What a worker process keeps between jobs, so that the rows reach it once.
_WORKER_CACHE: dict[str, Trainer] = {}


class ClusterLostError(StayfitError):
    """The scheduler is gone, or it has no workers left."""


def _run_on_worker(key: str, trainer: Trainer | None, job: Job) -> Fit | None:
    """Run a job, or answer None if this worker does not have the rows yet."""
    if trainer is not None and key not in _WORKER_CACHE:
        _WORKER_CACHE.clear()
        _WORKER_CACHE[key] = trainer
    trainer = _WORKER_CACHE.get(key, trainer)
    return None if trainer is None else trainer.run(job)


@dataclass(frozen=True, eq=False)
class Runner:
    """Runs a trainer's jobs. ``width`` of them make a wave of trials."""

    trainer: Trainer
    executor: Executor
    width: int
    local: bool
    client: Any = None  # Dask's
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def run(self, jobs: Sequence[Job]) -> Iterator[Fit]:
        """What came of the jobs, in order. One that fails gives its error."""
        sharing = min(len(jobs), cores()) if self.local else max(self.width, cores())
        stopped: list[bool] = []
        jobs = [replace(j, sharing=sharing, clock=replace(j.clock, stopped=stopped)) for j in jobs]
        pending = {self._submit(job, None): index for index, job in enumerate(jobs)}
        done: dict[int, Fit] = {}
        served = time.monotonic()
        try:
            for index in range(len(jobs)):
                while index not in done:
                    finished = wait(pending, 0.5, FIRST_COMPLETED).done
                    served = self._check_cluster(served, waiting=not finished)
                    for future in finished:
                        position = pending.pop(future)
                        if (fit := _outcome(future)) is None:
                            pending[self._submit(jobs[position], self.trainer)] = position
                        else:
                            done[position] = fit
                yield done.pop(index)
        finally:
            stopped.append(True)
            for future in pending:
                future.cancel()

    def run_all(self, jobs: Sequence[Job]) -> list[Fit]:
        """``run`` for jobs that must all succeed. One that fails is tried once more."""
        fits = list(self.run(jobs))
        fits = [next(self.run([job])) if f.error else f for f, job in zip(fits, jobs, strict=True)]
        for fit in fits:
            if fit.error:
                raise StayfitError(f"A member of the bag could not be trained. {fit.error}")
        return fits

    def _submit(self, job: Job, trainer: Trainer | None) -> Future[Any]:
        if self.local:
            return self.executor.submit(self.trainer.run, job)
        self._check_cluster(time.monotonic(), waiting=False)
        return self.executor.submit(_run_on_worker, self.key, trainer, job)

    def _check_cluster(self, served: float, *, waiting: bool) -> float:
        """Raise if a Dask cluster cannot finish. ``served`` is when it last had workers."""
        if self.client is None:
            return served
        try:
            if self.client.status != "running":
                raise ConnectionError
            if not waiting or self.client.nthreads():
                return time.monotonic()
        except (OSError, RuntimeError) as error:
            raise ClusterLostError("The Dask scheduler is lost.") from error
        if time.monotonic() - served > NO_WORKERS_SECONDS:
            raise ClusterLostError("The Dask cluster has no workers left.")
        return served


def _outcome(future: Future[Fit | None]) -> Fit | None:
    try:
        return future.result()
    except InputError:
        raise
    except Exception as error:  # a learner or a lost worker can raise anything
        return Fit(error=f"{type(error).__name__}: {first_line(error)}")


@contextmanager
def start_runner(trainer: Trainer, executor: Any) -> Generator[Runner]:
    """A runner on threads, or on the user's executor or Dask client."""
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    if executor is None:
        runner = Runner(trainer, ThreadPoolExecutor(cores()), LOCAL_WIDTH, local=True)
    elif not hasattr(executor, "submit"):
        raise InputError("executor must be a concurrent.futures.Executor or a Dask client.")
    else:
        client = getattr(executor, "_client", None)
        slots = sum(client.nthreads().values()) if client else getattr(executor, "_max_workers", 0)
        width = int(np.clip(slots, LOCAL_WIDTH, MAX_WIDTH))
        runner = Runner(trainer, executor, width, local=False, client=client)
    try:
        yield runner
    finally:
        if runner.local:
            runner.executor.shutdown(wait=False, cancel_futures=True)
        _WORKER_CACHE.pop(runner.key, None)
