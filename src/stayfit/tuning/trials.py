"""Running trials: on threads here, or on an executor's workers."""

import time
import uuid
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stayfit.errors import InputError
from stayfit.learning.boosting import Rows
from stayfit.learning.metrics import row_losses
from stayfit.model.predictors import Predictor
from stayfit.threads import cores
from stayfit.tuning.trainer import Clock, Trainer

LOCAL_WIDTH = 2  # trials at a time. It is fixed, so that the result is the same on any machine
MAX_WIDTH = 64
PRUNE_SIGMAS = 2.0
GRACE = 2.0  # seconds past the deadline for which a worker's answer is awaited

# What a worker process keeps between trials, so that the rows reach it once.
_WORKER_CACHE: dict[str, "Bench"] = {}


@dataclass(frozen=True, eq=False)
class Attempt:
    """What came of a trial. A pruned or failed one has no predictor."""

    predictor: Predictor | None = None
    scores: np.ndarray | None = None  # on the validation rows
    seconds: float = 0.0
    error: str = ""


@dataclass(frozen=True, eq=False)
class Bench:
    """The rows that every trial trains and is scored on."""

    trainer: Trainer
    train: Rows
    validation: Rows

    def run(self, params: Mapping[str, Any], best: np.ndarray | None, clock: Clock) -> Attempt:
        """One trial. ``best`` holds the best trial's loss on each validation row."""
        start, excesses = time.perf_counter(), []

        def behind(part: Predictor, rows: np.ndarray) -> bool:
            """Whether the domains so far show this trial to be worse than the best."""
            if best is None:
                return False
            held = self.validation.take(rows)
            excess = (
                row_losses(held.y, part.predict(held.features), self.trainer.outcome) - best[rows]
            )
            excesses.append(excess if held.weight is None else excess * held.weight)
            excess = np.concatenate(excesses)
            return excess.mean() > PRUNE_SIGMAS * excess.std() / np.sqrt(len(excess))

        predictor = self.trainer.fit(self.train, params, self.validation, clock, behind)
        scores = None if predictor is None else predictor.predict(self.validation.features)
        if scores is not None and not np.isfinite(scores).all():
            raise ValueError("its predictions are not finite")
        return Attempt(predictor, scores, time.perf_counter() - start)


def _run_on_worker(key: str, bench: Bench | None, *arguments: Any) -> Attempt | None:
    """Run a trial, or answer None if this worker does not have the rows yet."""
    if bench is not None:
        _WORKER_CACHE.clear()
        _WORKER_CACHE[key] = bench
    bench = bench or _WORKER_CACHE.get(key)
    return None if bench is None else bench.run(*arguments)


@dataclass(frozen=True, eq=False)
class Crew:
    """Whoever runs the trials, ``width`` at a time."""

    bench: Bench
    executor: Executor
    width: int
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def run(
        self, wave: Sequence[Mapping[str, Any]], best: np.ndarray | None, clock: Clock
    ) -> Iterator[Attempt]:
        """The trials' outcomes, in order. A trial that fails gives its error."""

        def submit(index: int, bench: Bench | None) -> Future[Attempt | None]:
            return self.executor.submit(_run_on_worker, self.key, bench, wave[index], best, clock)

        pending = {submit(index, None): index for index in range(len(wave))}
        done: dict[int, Attempt] = {}
        try:
            for index in range(len(wave)):
                while index not in done:
                    for future in wait(pending, 0.2, FIRST_COMPLETED).done:
                        position = pending.pop(future)
                        if (attempt := _outcome(future)) is None:
                            pending[submit(position, self.bench)] = position
                        else:
                            done[position] = attempt
                    if index not in done and best is not None and clock.left < -GRACE:
                        done[index] = Attempt(error="out of time")
                yield done.pop(index)
        finally:
            for future in pending:
                future.cancel()


def _outcome(future: Future[Attempt | None]) -> Attempt | None:
    try:
        return future.result()
    except InputError:
        raise
    except Exception as error:  # a learner or a lost worker can raise anything
        return Attempt(error=f"{type(error).__name__}: {error}".partition("\n")[0][:300])


@contextmanager
def hire(bench: Bench, executor: Any) -> Generator[Crew]:
    """A crew of threads, or of the user's executor or Dask client."""
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    if executor is None:
        pool, width = ThreadPoolExecutor(min(LOCAL_WIDTH, cores())), LOCAL_WIDTH
    elif not hasattr(executor, "submit"):
        raise InputError("executor must be a concurrent.futures.Executor or a Dask client.")
    else:
        client = getattr(executor, "_client", None)
        slots = sum(client.nthreads().values()) if client else getattr(executor, "_max_workers", 0)
        pool, width = executor, int(np.clip(slots, LOCAL_WIDTH, MAX_WIDTH))
    crew = Crew(replace(bench, trainer=replace(bench.trainer, sharing=width)), pool, width)
    try:
        yield crew
    finally:
        if executor is None:
            pool.shutdown(wait=False, cancel_futures=True)
        _WORKER_CACHE.pop(crew.key, None)
