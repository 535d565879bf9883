"""A site's record of the digests that it has released, and of the privacy that they cost."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from stayfit.atomic import write_whole
from stayfit.errors import InputError
from stayfit.federation.messages import Message, from_bytes, to_bytes


@dataclass(frozen=True, eq=False)
class Release:
    """One set of digests. Giving it out again costs no privacy."""

    name: str
    kind: str
    epsilon: float | None  # None for plain digests, which have no guarantee
    schema: str
    rows_hash: str  # never sent: it only tells the site whether its rows have changed
    digests: Message


@dataclass(eq=False)
class Ledger:
    """The releases so far. Without a path, as in a simulation, it lives in memory."""

    path: Path | None = None
    releases: list[Release] = field(default_factory=list)
    withdrawn: bool = False

    @classmethod
    def open(cls, path: Path) -> Ledger:
        """The ledger at a path, or an empty one if there is no file yet."""
        if not path.exists():
            return cls(path)
        try:
            stored = from_bytes(path.read_bytes())
            return cls(
                path, [Release(**entry) for entry in stored["releases"]], stored["withdrawn"]
            )
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"The ledger {path} is damaged ({error}). Restore it from a backup: without it, "
                "the site cannot tell how much privacy it has spent."
            ) from error

    @property
    def epsilon(self) -> float | None:
        """The sum over all releases, or None once plain digests have left the site."""
        spent = [release.epsilon for release in self.releases]
        return None if None in spent else float(sum(filter(None, spent)))

    def reread(self) -> None:
        """Take in what another process of this site has released or withdrawn meanwhile."""
        if self.path is not None and self.path.exists():
            vars(self).update(vars(Ledger.open(self.path)))

    def latest(self, kind: str, schema: str) -> Release | None:
        return next((r for r in self.releases[::-1] if (r.kind, r.schema) == (kind, schema)), None)

    def record(self, release: Release) -> None:
        """Add a release. It is on disk before it can leave the site."""
        self._save([*self.releases, release], self.withdrawn)

    def withdraw(self, withdrawn: bool = True) -> None:
        """Stop offering digests, or start again. What was spent stays spent."""
        self._save(self.releases, withdrawn)

    def _save(self, releases: list[Release], withdrawn: bool) -> None:
        if self.path is not None:
            total = Ledger(releases=releases).epsilon
            head = {"total_epsilon": total, "withdrawn": withdrawn}
            content = to_bytes(head | {"releases": [asdict(r) for r in releases]}, indent=2)
            write_whole(self.path, content, mode=0o600)
        self.releases, self.withdrawn = releases, withdrawn
