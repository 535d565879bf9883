"""``--config FILE.toml``: the options of a command, from a file."""

from itertools import takewhile
from pathlib import Path
from typing import Any

from cyclopts import App
from cyclopts.config import Dict

from stayfit.errors import InputError


def with_config(app: App, tokens: list[str]) -> list[str]:
    """Give the app the options in the file that ``tokens`` name, if any. Flags override them.

    Keys at the top serve whichever command runs; those under ``[refresh]`` only that command.
    """
    spaced = [part for t in tokens for part in (t.split("=", 1) if t[:9] == "--config=" else [t])]
    if "--config" not in spaced[:-1]:
        return tokens
    import tomllib

    path = Path(spaced[spaced.index("--config") + 1])
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the config file {path}: {cause}.") from error
    command = next(takewhile(lambda token: token in app, tokens), "")
    shared = {k: v for k, v in settings.items() if not (k in app and isinstance(v, dict))}
    own = settings[command] if isinstance(settings.get(command), dict) else {}
    options = {key.replace("_", "-"): _plain(value) for key, value in (shared | own).items()}
    app.config = Dict(options, use_commands_as_keys=False, source=str(path))
    return spaced


def _plain(value: Any) -> Any:
    """Tables as the NAME=NUMBER pairs that their flags take, and dates as text."""
    if isinstance(value, dict):
        return [f"{name}={number}" for name, number in value.items()]
    return value if isinstance(value, bool | list) else str(value)
