import numpy as np
import polars as pl
import pytest

from stayfit.federation.declaration import read_declaration
from stayfit.federation.ledger import Ledger
from stayfit.federation.site import Consent, Site
from stayfit.table.table import open_table

CENTRES = {"ash": (2, 0), "birch": (-2, 0), "cedar": (0, 2), "elm": (0, -2)}


@pytest.fixture(scope="session")
def trees():
    """A function that gives rows of some classes, each a cloud around its own centre."""

    def make(classes=tuple(CENTRES), rows=600, seed=0):
        random = np.random.default_rng(seed)
        labels = random.choice(classes, rows)
        x = random.normal(0, 0.7, (rows, 3))
        x[:, :2] += [CENTRES[label] for label in labels]
        soil = random.choice(["clay", "sand"], rows)
        return pl.DataFrame(
            {"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "soil": soil, "tree": labels}
        )

    return make


@pytest.fixture(scope="session")
def sites(trees):
    """Three sites, of which only north has ash and birch."""
    return {
        "north": trees(("ash", "birch"), 900, seed=1),
        "south": trees(("cedar", "elm"), seed=2),
        "west": trees(("cedar", "elm"), seed=3),
    }


@pytest.fixture(scope="session")
def declaration():
    numbers = [{"name": name, "kind": "number", "scale": 1.5} for name in "abc"]
    soil = {"name": "soil", "kind": "text", "levels": ["clay", "sand"]}
    return read_declaration({"target": "tree", "classes": [*CENTRES], "columns": [*numbers, soil]})


@pytest.fixture
def make_site(declaration):
    def make(rows, ledger=None, seed=None, **consent):
        return Site(
            open_table(rows), declaration, Consent(**consent), ledger or Ledger(), seed=seed
        )

    return make
