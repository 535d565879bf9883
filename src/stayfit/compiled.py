"""numba kernels that are cached on disk where that is possible, and run where it is not."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """``numba.njit`` without the GIL, and with a cache that no run depends on.

    numba's own ``cache=True`` raises on import if no folder can be written, as in a read-only
    container, and on the first call if the disk is full.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        compiled: Any = njit(nogil=True, **options)(function)
        with suppress(RuntimeError, OSError):  # no folder can be written
            compiled._cache = _OptionalCache(function)
        return compiled

    return decorate


class _OptionalCache(FunctionCache):
    """A cache whose faults only cost the time to compile.

    It is a pickle, so one that is damaged or names an earlier release's class can raise anything.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba's own method first imports all that compiling needs, which takes half a second.
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except Exception:
            self._forget()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:
            self._forget()

    def _forget(self) -> None:
        """Remove the index. It is written first, so it may point to an earlier release's code."""
        with suppress(OSError):
            Path(self._cache_file._index_path).unlink()
