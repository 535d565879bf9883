"""A refresh in MLflow: every run is logged, and a model that passes becomes the champion."""

# MLflow and users inspect these signatures, some of whose types are not imported at run time.
from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stayfit.errors import InputError, import_extra
from stayfit.mlflow.flavor import active_run, log_model, reported

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

    from stayfit.pipeline.result import Refresh

CHAMPION, PREVIOUS, CHALLENGER = "champion", "previous", "challenger"  # aliases
ID_TAG = "stayfit.id"


@dataclass(frozen=True)
class Registration:
    """What ``register`` did. Versions are None where there is none."""

    name: str
    run_id: str
    version: str | None = None  # the new version
    previous: str | None = None  # the champion before the run
    promoted: bool = False  # whether the new version is now the champion

    def __str__(self) -> str:
        logged = f"Logged as MLflow run {self.run_id}."
        if self.version is None:
            return f"{logged} Nothing was registered, so the champion stays."
        if not self.promoted:
            return (
                f"{logged} models:/{self.name}@{CHALLENGER} is now version {self.version}. The "
                f"champion stays version {self.previous}, since it was not this run's baseline."
            )
        text = f"{logged} models:/{self.name}@{CHAMPION} is now version {self.version}"
        if self.previous is None:
            return f"{text}."
        return f"{text}, and @{PREVIOUS} is version {self.previous}."


def register(run: Refresh, name: str) -> Registration:
    """Log a refresh with its report. If it passed, make its model the champion of ``name``.

    The alias ``champion`` moves to the new version, and ``previous`` to where that was. A model
    that was not gated against the champion only gets the alias ``challenger``.
    """
    if not hasattr(run, "verdict") or not hasattr(run, "model"):
        raise InputError(f"register takes the result of refresh, not a {type(run).__name__}.")
    mlflow = import_extra("mlflow", "mlflow")
    champion_of(name)
    with reported(f'register "{name}"'), active_run() as active:
        _log_run(run, name)
        if run.model is None:
            return Registration(name, active.info.run_id)
        logged = log_model(run.model)
        if run.verdict != "pass":
            return Registration(name, active.info.run_id)
        new = mlflow.register_model(logged.model_uri, name, tags={ID_TAG: run.model.id})
        client, old = mlflow.MlflowClient(), champion_of(name)
        promoted = old is None or _was_baseline(old, run)
        if old and promoted:  # first, so that a failure between the two leaves the way back
            client.set_registered_model_alias(name, PREVIOUS, old.version)
        client.set_registered_model_alias(name, CHAMPION if promoted else CHALLENGER, new.version)
    previous = None if old is None else str(old.version)
    return Registration(name, active.info.run_id, str(new.version), previous, promoted)


def champion_of(name: str) -> ModelVersion | None:
    """The champion's version, or None. Raises if the name or the registry cannot be used."""
    mlflow = import_extra("mlflow", "mlflow")
    if not isinstance(name, str) or not name.strip() or any(mark in name for mark in "/:@"):
        raise InputError(
            f'"{name}" cannot name a registered model. Give a name without "/", ":" or "@".'
        )
    with reported(f'look up "{name}"'):
        client = mlflow.MlflowClient()
        try:
            version = client.get_registered_model(name).aliases.get(CHAMPION)
        except mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return None if version is None else client.get_model_version(name, version)


def _was_baseline(champion: ModelVersion, run: Refresh) -> bool:
    """A stayfit model is known by its id, and another library's only by the URI that named it."""
    if (model_id := champion.tags.get(ID_TAG)) and run.model:
        return any(parent.id == model_id for parent in run.model.provenance.ancestors[:1])
    name = f"models:/{champion.name}"
    return run._baseline_uri in (f"{name}@{CHAMPION}", f"{name}/{champion.version}")


def _log_run(run: Refresh, name: str) -> None:
    mlflow = import_extra("mlflow", "mlflow")
    mlflow.set_tags({"stayfit.name": name, "verdict": run.verdict, "reason": run.reason})
    if run.model is not None:
        own = run.model.provenance
        mlflow.log_params({k: v for k, v in (own.options | own.params).items() if v is not None})
    metrics = run.comparison.metrics if run.comparison else {}
    mlflow.log_metrics({k: v for k, v in metrics.items() if v is not None and math.isfinite(v)})
    reports = {"html": run.to_html(), "json": run.to_json(), "md": run.to_markdown()}
    for suffix, report in reports.items():
        mlflow.log_text(report, f"report.{suffix}")
