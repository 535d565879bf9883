"""Loading LightGBM so that its threads do no harm on a busy machine.

By default an OpenMP thread spins while it waits for another. If that one has lost its core to
other work, a fit takes ten times as long as on one thread. Threads that sleep do not have the
problem, but OpenMP reads that choice only once, as it loads.
"""

import os
import sys
from threading import Lock
from types import ModuleType

_POLICY = "OMP_WAIT_POLICY"
_LOCK = Lock()
_loaded_asleep = False


def load_lightgbm() -> ModuleType:
    """Import LightGBM, with threads that sleep unless the user has chosen. It takes a second."""
    global _loaded_asleep
    with _LOCK:
        if "lightgbm" in sys.modules or _POLICY in os.environ:
            import lightgbm

            return lightgbm
        os.environ[_POLICY] = "passive"
        try:
            import lightgbm
        finally:
            del os.environ[_POLICY]
        _loaded_asleep = True
        return lightgbm


def threads_sleep() -> bool:
    """Whether LightGBM's threads are known to sleep. Not if the user's program loaded it first."""
    load_lightgbm()
    return _loaded_asleep or os.environ.get(_POLICY, "").lower() == "passive"
