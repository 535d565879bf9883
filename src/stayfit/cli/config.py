"""``--config FILE.toml``: the options of a command, from a file."""

import inspect
from importlib import import_module
from pathlib import Path

from cyclopts import App
from cyclopts.config import Dict

from stayfit.errors import InputError, cause_of

# The commands that may share the keys at the top of one file.
SHARING = (
    "refresh",
    "backtest",
    "monitor",
    "drift",
    "compare",
    "tune",
    "predict",
    "rules",
    "explain",
    "slim",
)


def with_config(app: App, tokens: list[str]) -> list[str]:
    """Give the app the options in the file that ``tokens`` name, if any. Flags override them.

    Keys at the top serve each command that takes them; those under ``[refresh]`` only that one.
    """
    spaced = []
    for token in tokens:
        spaced += token.split("=", 1) if token.startswith("--config=") else [token]
    if "--config" not in spaced[:-1]:
        return tokens
    import tomllib

    path = Path(spaced[spaced.index("--config") + 1])
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the config file {path}: {cause_of(error)}.") from error
    command = tokens[0] if tokens[0] in app else ""
    shared = {k: v for k, v in settings.items() if not (k in app and isinstance(v, dict))}
    shared = {key: value for key, value in shared.items() if not _for_another(key, command)}
    own = settings[command] if isinstance(settings.get(command), dict) else {}
    options = {key.replace("_", "-"): _plain(value) for key, value in (shared | own).items()}
    options = {key: value for key, value in options.items() if value != []}
    app.config = Dict(options, use_commands_as_keys=False, source=str(path))
    return spaced


def _for_another(key: str, command: str) -> bool:
    """Whether a key is no option of this command, but is one of another and so no misspelling."""
    return command in SHARING and not _takes(command, key) and any(_takes(c, key) for c in SHARING)


def _takes(command: str, key: str) -> bool:
    parameters = inspect.signature(import_module(f"stayfit.cli.{command}").command).parameters
    found = parameters.get(key.replace("-", "_"))
    return found is not None and found.kind == found.KEYWORD_ONLY


def _plain(value: object) -> object:
    """Tables as the NAME=NUMBER pairs that their flags take, and dates as text."""
    if isinstance(value, dict):
        return [f"{name}={number}" for name, number in value.items()]
    return value if isinstance(value, bool | list) else str(value)
