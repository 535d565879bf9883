"""Retrain a tabular model in production without surprises.

The public names are imported on first use, so importing the package loads no numeric library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stayfit.errors import InputError as InputError
from stayfit.errors import StayfitError as StayfitError

if TYPE_CHECKING:
    from stayfit import mlflow as mlflow
    from stayfit.drift.check import check_drift as check_drift
    from stayfit.drift.result import Drift as Drift
    from stayfit.drift.selector import DriftSelector as DriftSelector
    from stayfit.evaluation.compare import compare as compare
    from stayfit.evaluation.result import Comparison as Comparison
    from stayfit.explanation.explain import explain as explain
    from stayfit.explanation.result import Explanation as Explanation
    from stayfit.federation.result import Federation as Federation
    from stayfit.federation.simulation import federate as federate
    from stayfit.model.model import Model as Model
    from stayfit.model.model import load as load
    from stayfit.model.predictors.linked import Link as Link
    from stayfit.monitoring.backtest import backtest as backtest
    from stayfit.monitoring.backtest_result import Backtest as Backtest
    from stayfit.monitoring.monitor import monitor as monitor
    from stayfit.monitoring.result import Monitoring as Monitoring
    from stayfit.pipeline.refresh import refresh as refresh
    from stayfit.pipeline.result import Refresh as Refresh
    from stayfit.rules.constraints import Constraints as Constraints
    from stayfit.rules.estimators import RuleTreeClassifier as RuleTreeClassifier
    from stayfit.rules.estimators import RuleTreeRegressor as RuleTreeRegressor
    from stayfit.rules.result import Rules as Rules
    from stayfit.surrogate.result import Surrogate as Surrogate
    from stayfit.surrogate.slim import slim as slim
    from stayfit.table.flights import flights as flights
    from stayfit.table.reading import read_table as read_table
    from stayfit.tuning.result import Tuning as Tuning
    from stayfit.tuning.tune import tune as tune

__version__ = "0.1.0"

_HOMES = {
    "Backtest": "monitoring.backtest_result",
    "Comparison": "evaluation.result",
    "Constraints": "rules.constraints",
    "Drift": "drift.result",
    "DriftSelector": "drift.selector",
    "Explanation": "explanation.result",
    "Federation": "federation.result",
    "Link": "model.predictors.linked",
    "Model": "model.model",
    "Monitoring": "monitoring.result",
    "Refresh": "pipeline.result",
    "Surrogate": "surrogate.result",
    "RuleTreeClassifier": "rules.estimators",
    "RuleTreeRegressor": "rules.estimators",
    "Rules": "rules.result",
    "Tuning": "tuning.result",
    "backtest": "monitoring.backtest",
    "check_drift": "drift.check",
    "compare": "evaluation.compare",
    "explain": "explanation.explain",
    "federate": "federation.simulation",
    "flights": "table.flights",
    "load": "model.model",
    "monitor": "monitoring.monitor",
    "read_table": "table.reading",
    "refresh": "pipeline.refresh",
    "slim": "surrogate.slim",
    "tune": "tuning.tune",
}

__all__ = ["InputError", "StayfitError"]
__all__.extend(_HOMES)


def _import_on_first_use(name: str) -> Any:
    if name == "mlflow":
        return import_module("stayfit.mlflow")
    if name not in _HOMES:
        raise AttributeError(f"module 'stayfit' has no attribute {name!r}")
    return getattr(import_module(f"stayfit.{_HOMES[name]}"), name)


if not TYPE_CHECKING:  # or a checker would accept any name
    __getattr__ = _import_on_first_use


def __dir__() -> list[str]:
    return sorted(__all__)
