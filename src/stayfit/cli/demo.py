"""``stayfit demo``."""

import shlex
from typing import Any

import stayfit
from stayfit.cli.flags import flags
from stayfit.cli.run import EXIT_CODES, Output, Run, say
from stayfit.report.text import to_terminal

INPUTS = ("history.csv", "batch.csv", "baseline.stayfit")


@flags(Output)
def command(*, seed: int = 0, **options: Any) -> int:
    """Run the whole job on 2013's flights from New York. It needs no file and no network.

    Parameters
    ----------
    seed
        The seed of every random choice.
    """
    run = Run(options, makes_model=True, also_writes=INPUTS)
    from stayfit.pipeline.demo import FAULTS, ROLES, set_up

    def tell(text: str) -> None:
        if not run.output.json:
            say(text, end="\n\n")

    tell(
        "Which flights will arrive late? The old model knows January to March, and the history\n"
        f"runs to June. The demo breaks two columns of July's batch on purpose:\n{FAULTS}."
    )
    story = set_up(seed, progress=True)
    result = stayfit.refresh(
        story.history, batch=story.batch, baseline=story.baseline, **ROLES, seed=seed, progress=True
    )
    assert result.model is not None and run.folder is not None
    tables = (frame.write_csv().encode() for frame in (story.history, story.batch))
    files = dict(zip(INPUTS, (*tables, story.baseline.to_bytes()), strict=True))
    code = run.finish(result, EXIT_CODES[result.verdict], result.model, files)
    truth = story.reveal(result.model).scores("Old model", "New model")
    tell(f"\nOn July's hidden labels, which no step has seen:\n{to_terminal([truth])}")
    history, batch, baseline = (shlex.quote(str(run.folder / name)) for name in INPUTS)
    roles = " ".join(f"--{role} {name}" for role, name in ROLES.items())
    roles += f" --seed {seed}" if seed else ""
    repeat = f"stayfit refresh {history} --batch {batch} --baseline {baseline} {roles}"
    tell(f"To repeat the run:\n{repeat}")
    return code
