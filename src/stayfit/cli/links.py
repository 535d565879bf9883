"""``--links NAME=FILE``: the linked tables of a relational model."""

from pathlib import Path

from stayfit.errors import InputError
from stayfit.model.predictors.linked import Link
from stayfit.options import Reading
from stayfit.table.table import File


def read_links(flags: list[str] | None, reading: Reading) -> dict[str, Link]:
    """Each NAME=FILE,KEY,TIME as a link. The key and the time may be left out."""
    links = {}
    for flag in flags or ():
        name, _, rest = flag.partition("=")
        if not name or not rest or rest.count(",") > 2:
            raise InputError(f'--links takes NAME=FILE,KEY or NAME=FILE,KEY,TIME, not "{flag}".')
        path, *columns = rest.split(",")
        links[name] = Link(File(Path(path), reading), *columns)
    return links


def paths_of(links: dict[str, Link]) -> list[Path]:
    """The files that ``read_links`` named."""
    return [link.table.path for link in links.values() if isinstance(link.table, File)]
