"""``--scheduler ADDRESS``: trials on a Dask cluster."""

from collections.abc import Generator
from contextlib import contextmanager

from stayfit.arguments import SupportsSubmit
from stayfit.errors import InputError, import_extra

CONNECT_SECONDS = 10


@contextmanager
def executor_at(address: str | None) -> Generator[SupportsSubmit | None]:
    """A client of the scheduler at this address, or None without one."""
    if address is None:
        yield None
        return
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}. Check the address.") from error
    with client:
        yield client
