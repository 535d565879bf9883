"""``federate``: the moderator and every site in one process."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from stayfit.arguments import FilePath, ModelLike, TableLike
from stayfit.errors import InputError, suggestion
from stayfit.federation.conformity import check_protected
from stayfit.federation.consensus import odd_sites
from stayfit.federation.declaration import Declaration, SchemaLike, declaration_of, read_declaration
from stayfit.federation.derivation import derive
from stayfit.federation.ledger import Ledger
from stayfit.federation.messages import Message, fingerprint
from stayfit.federation.moderator import Moderator
from stayfit.federation.result import Federation, conclude, starting_weights
from stayfit.federation.settings import Training, TrainingKeywords
from stayfit.federation.site import Consent, Site
from stayfit.federation.state import checkpoint_schema
from stayfit.keywords import Names
from stayfit.model.provenance import Label
from stayfit.model.scorers import GivenScorer, OwnScorer, Scorer, as_scorer
from stayfit.options import Problem, Task, check_number, keywords, names_of, pick
from stayfit.progress import progress_bar
from stayfit.table.cells import fold
from stayfit.table.table import Table, open_table
from stayfit.threads import thread_map

MAX_SITES = 10_000
MOST_THREADS = 4  # more would only queue for the interpreter


@dataclass(eq=False)
class InProcess:
    """The transport of a simulation. A member is a site, or why its table is unusable."""

    members: Mapping[str, Site | str]
    absent: Mapping[str, Collection[int]]

    def __post_init__(self) -> None:
        self.sites = list(self.members)

    def begin(self, round_number: int) -> None:
        """A simulated round need not wait."""

    def ask(self, request: Message, sites: Collection[str]) -> dict[str, Message]:
        # Absent sites still score each model, to show what their absence costs them. No
        # decision of the moderator rests on a score.
        if request["task"] not in ("score", "report"):
            sites = [name for name in sites if request["round"] not in self.absent.get(name, ())]

        def answer(name: str) -> Message:
            site = self.members[name]
            return {"refused": site} if isinstance(site, str) else site.answer(request)

        # Only training spends long enough outside the interpreter for threads to pay.
        threads = MOST_THREADS if request["task"] in ("train", "report") else 1
        return dict(zip(sites, thread_map(answer, sites, most=threads), strict=True))


@keywords(Training)
def federate[Name](
    sites: Mapping[Name, TableLike],
    *,
    target: str,
    schema: SchemaLike | None = None,
    baseline: ModelLike | None = None,
    absent: Mapping[Name, Iterable[int]] | Mapping[str, Iterable[int]] | None = None,
    ignore: Names = (),
    protect: Names = (),
    task: Task | None = None,
    positive: Label | None = None,
    checkpoint: FilePath | None = None,
    progress: bool = False,
    **options: Unpack[TrainingKeywords],
) -> Federation:
    """Simulate training across sites that keep their rows, some of which go absent.

    Parameters
    ----------
    sites
        Each site's name and table. A site whose table does not suit the schema is refused, and
        the rounds go on without it.
    target
        The column to predict.
    schema
        The path of a declared schema, or its content as a dict. By default it is the baseline's,
        or else derived from the rows.
    baseline
        A model that each site scores for comparison. A federated one is also the starting point.
    absent
        For some sites, the rounds (from 1) that they miss.
    ignore, task, positive
        For a derived schema: columns that are no features, the kind of target, and the class of
        interest.
    protect
        Columns in which sites really differ, so that none is refused for its units or levels.
    checkpoint
        A file that is written after every round, and from which a stopped run resumes.
    progress
        Show a progress bar on a terminal.

    Returns
    -------
    Federation
        The ``model``, a ``table`` with a row per round, and ``sites`` with a row per site.

    Examples
    --------
    >>> import stayfit
    >>> flights = stayfit.flights().drop("date")
    >>> sites = {name: rows for (name,), rows in flights.group_by("origin")}
    >>> run = stayfit.federate(sites, target="late", rounds=5, absent={"JFK": [4, 5]})
    >>> run.table["replaced"].to_list()
    [[], [], [], ['JFK'], ['JFK']]
    """
    training = pick(Training, options)
    scorer = None if baseline is None else as_scorer(baseline, "baseline")
    if isinstance(scorer, GivenScorer):
        raise InputError("The baseline must be a model: predictions fit only one site's rows.")
    own = scorer.model if isinstance(scorer, OwnScorer) else None
    declaration = declaration_of(own) if schema is None else read_declaration(schema)
    tables = _open_sites(sites, declaration)
    schedule, left_out = _schedule(absent, list(tables)), {}
    target = str(target)
    ignore = names_of(ignore)
    protect = names_of(protect)
    if declaration is None:
        filled = {name: table for name, table in tables.items() if len(table)}
        odd = odd_sites(filled, target, [*ignore, *protect])
        problem = Problem(task=task, positive=positive)
        declaration, left_out = derive(list(filled.values()), target, ignore, problem, odd)
        if checkpoint is not None:
            declaration = checkpoint_schema(Path(checkpoint), declaration)
        # A schema of the sites' own rows can only show a site wrong where a majority agrees.
        protect += tuple(name for name in declaration.names if fold(name) not in odd)
    else:
        _check_agreement(declaration, target, ignore, task, positive)

    members = simulated_sites(tables, declaration, training, scorer, protect)
    start = starting_weights(own, declaration)
    moderator = Moderator(InProcess(members, schedule), declaration, training, start)
    hashes = {name: site.rows_hash for name, site in members.items() if isinstance(site, Site)}
    moderator.state.run["rows"] = fingerprint(hashes)
    if checkpoint is not None:
        moderator.resume(Path(checkpoint))
    with progress_bar("Training", training.rounds, progress) as advance:
        advance(len(moderator.state.history))
        reports = moderator.run(lambda _: advance())
    return conclude(moderator, reports, simulated=True, baseline=own, left_out=left_out)


def simulated_sites(
    tables: Mapping[str, Table],
    declaration: Declaration,
    training: Training,
    baseline: Scorer | None = None,
    protect: Collection[str] = (),
) -> dict[str, Site | str]:
    """A seeded site for each table, which consents to whatever the moderator asks."""
    check_protected(protect, declaration)
    consent = Consent(training.digests, training.epsilon)
    members = {}
    for position, (name, table) in enumerate(tables.items()):
        try:
            seed = (training.seed, position + 1)
            members[name] = Site(
                open_table(table), declaration, consent, Ledger(), baseline, seed, protect
            )
        except InputError as error:
            members[name] = str(error)
    if not any(isinstance(site, Site) for site in members.values()):
        raise InputError(f"No site can take part. {next(iter(members.values()))}")
    return members


def _open_sites[Name](
    sites: Mapping[Name, TableLike], declaration: Declaration | None
) -> dict[str, Table]:
    """The tables, sorted by name so that the order of a dict changes nothing."""
    if not isinstance(sites, Mapping) or not 0 < len(sites) <= MAX_SITES:
        raise InputError(
            f"sites must map from 1 to {MAX_SITES:,} names to tables, "
            'such as {"north": "north.csv", "south": "south.csv"}.'
        )
    named = {_name(name): table for name, table in sites.items()}
    if len(named) < len(sites):
        raise InputError("Two sites have the same name. Rename one.")
    kinds = declaration.schema.kinds if declaration else None
    tables = {
        name: open_table(named[name], f'the table of site "{name}"', kinds=kinds, allow_empty=True)
        for name in sorted(named)
    }
    if not any(map(len, tables.values())):
        raise InputError("Every site's table is empty: there are no rows to learn from.")
    return tables


def _name(key: object) -> str:
    """A site's name. Grouping a frame by one column gives keys that are 1-tuples."""
    return str(key[0] if isinstance(key, tuple) and len(key) == 1 else key)


def _schedule(absent: object, names: list[str]) -> dict[str, Collection[int]]:
    if not isinstance(absent, Mapping | None):
        raise InputError('absent must map sites to rounds, such as {"north": range(10, 41)}.')
    schedule: dict[str, Collection[int]] = {}
    for key, rounds in (absent or {}).items():
        if (name := _name(key)) not in names:
            raise InputError(f'absent names "{name}", which is no site. {suggestion(name, names)}')
        if not isinstance(rounds, range):
            rounds = list(rounds) if isinstance(rounds, Iterable) else [rounds]
        # A range may be very long, and its ends speak for all of it.
        checked = [*rounds[:1], *rounds[-1:]] if isinstance(rounds, range) else rounds
        for number in checked:
            check_number(f'A round in which "{name}" is absent', number, 1, whole=True)
        schedule[name] = rounds
    return schedule


def _check_agreement(
    declaration: Declaration,
    target: str,
    ignore: tuple[str, ...],
    task: Task | None,
    positive: Label | None,
) -> None:
    """Raise if an option contradicts a schema that is already declared."""
    agrees = {
        "target": fold(target) == fold(declaration.target),
        "ignore": not set(map(fold, ignore)) & set(map(fold, declaration.schema.names)),
        "task": task in (None, declaration.outcome.task),
        "positive": positive is None or fold(positive) == fold(declaration.positive),
    }
    for option in (option for option, agreed in agrees.items() if not agreed):
        raise InputError(
            f'{option} contradicts the declared schema, whose target is "{declaration.target}". '
            "Change the option or the schema. A federated baseline brings its own schema."
        )
