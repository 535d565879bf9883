"""``stayfit federate serve``."""

import sys
from pathlib import Path
from typing import Any

from stayfit.cli.flags import flags
from stayfit.cli.run import Output, Run
from stayfit.errors import InputError, quoted
from stayfit.federation.settings import Training
from stayfit.options import check_number, pick
from stayfit.report.text import printable

PORT = 9092


@flags(Training, Output)
def command(
    folder: Path = Path("federation"),
    /,
    *,
    baseline: Path | None = None,
    host: str = "127.0.0.1",
    port: int = PORT,
    wait: float = 600,
    deadline: float = 120,
    pause: float = 0,
    **options: Any,
) -> int:
    """Start the moderator. After a crash, the same command resumes from the last round.

    Parameters
    ----------
    folder
        The folder that init wrote.
    baseline
        A model that was federated with this schema, to start from and to compare with.
    host
        The address to listen on. 0.0.0.0 admits sites on other machines.
    port
        The port to listen on. 0 picks a free one.
    wait
        Seconds that the first round waits for every site to join.
    deadline
        Seconds that a site has for a reply, before it counts as absent.
    pause
        Seconds between rounds.
    """
    from stayfit.federation.declaration import read_declaration
    from stayfit.federation.flower.folder import Folder
    from stayfit.federation.flower.link import FlowerTransport
    from stayfit.federation.moderator import Moderator
    from stayfit.federation.result import conclude, starting_weights
    from stayfit.model.model import load

    run = Run(options, baseline, makes_model=True)
    files = Folder(folder)
    check_number("port", port, 0, 65535, whole=True)
    for name, seconds in {"wait": wait, "deadline": deadline, "pause": pause}.items():
        check_number(name, seconds, 0, 7 * 86_400)
    training = pick(Training, run.options)
    declaration = read_declaration(files.schema)
    parent = None if baseline is None else load(baseline)
    start = starting_weights(parent, declaration)
    if parent and start is None:
        raise InputError(
            f"{baseline} was not federated with {files.schema}, so training cannot start from it. "
            "To compare with it, give it to each site with join --baseline."
        )
    link = FlowerTransport(files, tell, deadline, wait, pause)
    moderator = Moderator(link, declaration, training, start)
    moderator.resume(files.checkpoint)
    with link.listening(host, port) as bound:
        tell(f"Listening on {host}:{bound}.")
        reports = moderator.run(lambda row: tell(_describe(row, training.rounds)))
        federation = conclude(moderator, reports, simulated=False, baseline=parent)
        code = run.finish(federation, model=federation.model)
        files.checkpoint.unlink()  # it holds the sites' digests, and the next run starts afresh
        link.finish()
    return code


def tell(line: str) -> None:
    """Say how a run is going, on standard error."""
    print(printable(line), file=sys.stderr, flush=True)


def _describe(row: dict[str, Any], rounds: int) -> str:
    parts = [f"{row['present']} present" if row["present"] else "nobody answered"]
    parts += [f"{quoted(row['absent'])} absent"] if row["absent"] else []
    parts += [f"loss {row['loss']:.4g}"] if row["loss"] is not None else []
    refusals = "".join(f" Refused {refusal}" for refusal in row["refused"])
    return f"Round {row['round']} of {rounds}: {', '.join(parts)}.{refusals}"
