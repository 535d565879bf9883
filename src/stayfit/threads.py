"""Work spread over the cores with threads, since LightGBM hangs after a fork."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor


def cores() -> int:
    """How many threads may run: this process's cores, or fewer by ``OMP_NUM_THREADS``."""
    usable = os.process_cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(usable, int(asked))) if asked.isdigit() else usable


def thread_map[Item, Answer](
    function: Callable[[Item], Answer], items: Iterable[Item], *, most: int | None = None
) -> list[Answer]:
    """``map`` on at most ``most`` threads, for functions that release the interpreter lock."""
    items = list(items)
    workers = len(items) if len(items) < 2 else min(len(items), cores(), most or len(items))
    if workers <= 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def row_blocks(rows: int, size: int) -> list[slice]:
    """Cut ``rows`` positions into slices of ``size``."""
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
