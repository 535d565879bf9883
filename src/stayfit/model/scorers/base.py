"""What every kind of model that users pass can say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from stayfit.errors import InputError, first_line
from stayfit.model.adapters.stated import StatedLoss
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Predictions
from stayfit.model.provenance import Provenance
from stayfit.table.cells import Kind
from stayfit.table.profile import Profile
from stayfit.table.table import Table


@dataclass(frozen=True, eq=False)
class Scorer(ABC):
    """A model in a role, such as "baseline". The defaults are for one of which nothing is known."""

    role: str

    @abstractmethod
    def predict(self, table: Table, outcome: Outcome, reserved: Sequence[str] = ()) -> Predictions:
        """Score rows in terms of ``outcome``. ``reserved`` columns are no features."""

    @property
    def classes(self) -> list[Any]:
        """The classes that the model names, if it does."""
        return []

    @property
    def kinds(self) -> dict[str, Kind]:
        """The column types with which to read a file for this model."""
        return {}

    @property
    def provenance(self) -> Provenance:
        """Where the model came from. It is empty unless stayfit made the model."""
        return Provenance()

    @property
    def profile(self) -> Profile | None:
        """The profile of the rows on which it was trained."""
        return None

    @property
    def inherited(self) -> dict[str, Any]:
        """The roles and problem that the model hands on, as keywords."""
        return dict(self.provenance.options)

    @property
    def reserved(self) -> tuple[str, ...]:
        """The column that holds its predictions, which must not become a feature."""
        return ()

    @property
    def reads_links(self) -> bool:
        """Whether it needs linked tables besides the rows."""
        return False

    @property
    def stated_loss(self) -> StatedLoss | None:
        """The loss on which another library's model of numbers was trained, if it states one."""
        return None

    @property
    def tweedie_power(self) -> float | None:
        """The variance power that goes with the Tweedie loss, if the model has one."""
        return None

    def threshold(self, outcome: Outcome) -> float | None:
        """The cut-off on the positive class's probability that another library's model states."""
        return None

    def columns(self, table: Table, reserved: Sequence[str] = ()) -> list[str]:
        """The table's columns that the model takes."""
        return []

    def columns_read(self, table: Table, reserved: Sequence[str] = ()) -> list[str]:
        """The columns that it takes, less those that its pipeline throws away."""
        return self.columns(table, reserved)

    def monotone(
        self, table: Table, reserved: Sequence[str], outcome: Outcome | None = None
    ) -> dict[str, int]:
        """Another library's constraints, on the outcome's last class or on the value."""
        return {}

    def check_covers(self, table: Table) -> None:  # noqa: B027 (a model scores any rows)
        """Raise unless it has a prediction for every row of the user's whole table."""

    def divide(self, first: Table, second: Table | None) -> tuple[Scorer | None, Scorer | None]:
        """This scorer for each of two tables, or None for a table that it does not cover."""
        return self, self

    @contextmanager
    def blamed(self, table: str = "the table") -> Generator[None]:
        """Report the model's failure on a table as bad input."""
        try:
            yield
        except Exception as error:  # another library's model can raise anything
            cause = first_line(error)
            raise InputError(f"The {self.role} cannot score {table}: {cause}") from error
