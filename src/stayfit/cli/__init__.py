"""The command line: parse, call, print, and give the exit code."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from stayfit import __version__
from stayfit.cli.config import with_config
from stayfit.errors import ConstraintError, StayfitError

BAD_INPUT, REJECTED, INTERRUPTED = 2, 3, 130

# Each command is `command` in the file of its name, which is imported only when it runs.
COMMANDS = {
    "demo": "Run the whole job on the embedded flights.",
    "refresh": "Check a batch, tune a new model against the old, and gate it.",
    "backtest": "Replay a history, to see what refreshing would have done.",
    "monitor": "Check the rows that a model has scored, and say what to do.",
    "drift": "Find the columns that broke in a batch.",
    "compare": "Gate a candidate against the baseline on labelled rows.",
    "tune": "Search for a model that breaks few of the baseline's rows.",
    "rules": "Fit a few readable rules, under constraints.",
    "explain": "Rank the columns by how strongly they drive a model.",
    "slim": "Find a model on fewer columns that predicts the same.",
    "predict": "Score a table with a model.",
    "export": "Write a model as ONNX, SQL or LightGBM text.",
    "federate": "Train across sites that keep their rows, and may go absent.",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    if "OMP_WAIT_POLICY" not in os.environ:
        # LightGBM's idle threads spin for long, which starves its others on a busy machine.
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")  # it prints to logs too
    atexit.register(gc.freeze)  # or Python spends a tenth of a second on garbage as it exits
    app = App(
        name="stayfit",
        help="Retrain a tabular model in production without surprises.",
        help_format="plaintext",
        version=__version__,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for position, (name, summary) in enumerate(COMMANDS.items()):
        app.command(f"stayfit.cli.{name}:command", name=name, help=summary, sort_key=position)
    try:
        tokens = with_config(app, sys.argv[1:] if arguments is None else list(arguments))
        return app(tokens, print_error=False, exit_on_error=False) or 0
    except (StayfitError, CycloptsError) as error:
        from stayfit.report.text import printable

        if isinstance(error, CycloptsError):
            error.verbose = False
        print(f"stayfit: {printable(' '.join(str(error).splitlines()))}", file=sys.stderr)
        if not isinstance(error, ConstraintError):
            return BAD_INPUT
        return 0 if "--exit-zero" in tokens else REJECTED
    except KeyboardInterrupt:
        print("stayfit: interrupted.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
