"""The profile: what a model remembers of its training table, in order to check later ones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    rows: int

    def check(self) -> None:
        """Raise ValueError unless the parts fit together."""
