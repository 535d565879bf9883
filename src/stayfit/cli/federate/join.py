"""``stayfit federate join``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from stayfit.cli.federate.serve import PORT, tell
from stayfit.cli.flags import Several, flags
from stayfit.cli.run import say
from stayfit.errors import InputError
from stayfit.federation.settings import DigestKind, check_epsilon
from stayfit.options import Reading, check_number, pick

if TYPE_CHECKING:
    from stayfit.federation.messages import Message


@flags(Reading)
def command(
    folder: Path,
    table: Path,
    /,
    *,
    site: str,
    moderator: str = f"127.0.0.1:{PORT}",
    digests: DigestKind = "private",
    epsilon: float = 4.0,
    new_release: bool = False,
    withdraw: bool = False,
    baseline: Path | None = None,
    protect: Several = None,
    patience: float = 3600,
    **options: Any,
) -> int:
    """Start a site on its own file. It stops when the moderator has finished.

    Parameters
    ----------
    folder
        The folder with schema.json, ca.crt and this site's key. Its ledger is kept there too.
    table
        This site's rows.
    site
        This site's name.
    moderator
        The moderator's HOST:PORT.
    digests
        The most that this site gives. Plain digests can reveal who is in the table.
    epsilon
        The most privacy that one release of digests may cost.
    new_release
        Consent to new digests if the rows have changed, which adds to the total epsilon.
        It also ends a withdrawal.
    withdraw
        Have the moderator drop this site's digests, and offer none from now on.
    baseline
        A model to score beside the federated one.
    protect
        Columns in which this site really differs, so that their units or levels are accepted.
    patience
        Seconds to keep trying while the moderator cannot be reached.
    """
    from threadpoolctl import threadpool_limits

    from stayfit.federation.conformity import check_protected
    from stayfit.federation.declaration import read_declaration
    from stayfit.federation.flower.folder import Folder
    from stayfit.federation.flower.node import Connection
    from stayfit.federation.ledger import Ledger
    from stayfit.federation.site import Consent, Site
    from stayfit.model.scorers import as_scorer
    from stayfit.table.table import File, open_table

    check_epsilon(epsilon)
    check_number("patience", patience, 0)
    if withdraw and new_release:
        raise InputError("Give --withdraw or --new-release, not both.")
    files = Folder(folder)
    declaration = read_declaration(files.schema)
    check_protected(protect or (), declaration)
    connection = Connection(files, site, moderator, tell)
    ledger = Ledger.open(files.site_file(site, ".ledger.json"))
    if withdraw or new_release:
        ledger.withdraw(withdraw)
    rows = open_table(File(table, pick(Reading, options)), kinds=declaration.schema.kinds)
    scorer = None if baseline is None else as_scorer(baseline, "baseline")
    member = Site(
        rows,
        declaration,
        Consent(digests, epsilon, new_release),
        ledger,
        scorer,
        protect=protect or (),
    )
    if member.lacks_consent:
        tell(
            f"The ledger has no {digests} digests of these rows under this schema. "
            "New ones need your consent: --new-release."
        )
    last: Message = {}

    def answer(request: Message) -> Message:
        nonlocal last
        last = member.answer(request)
        _describe(request, last)
        return last

    with threadpool_limits(1):
        connection.take_part(answer, patience)
    if "refused" in last:
        raise InputError(f"The run ended without this site. {last['refused']}")
    spent = (
        "plain digests, with no guarantee" if ledger.epsilon is None else f"ε = {ledger.epsilon:g}"
    )
    say(f"The run is over. In all, this site has released {spent}.")
    return 0


def _describe(request: Message, reply: Message) -> None:
    """Show the site's operator what leaves, and why a request was refused."""
    if "refused" in reply:
        tell(f"This site cannot take part. {reply['refused']}")
    elif "update" in reply:
        tell(f"Round {request['round']}: sending an update.")
    elif reply.get("digests"):
        kind = "private" if reply["digests"]["noise"] else "plain"
        tell(f"Round {request['round']}: sending {len(reply['digests']['counts'])} {kind} digests.")
    elif "alone" in reply and reply["alone"]["rows"]:
        losses = [f"{scores['loss']:.4g} {model}" for model, scores in reply.items() if scores]
        tell(f"Loss on this site's held-out rows: {', '.join(losses)}.")
