"""The flavour: a folder with the model's own file, which MLflow can also serve."""

# MLflow and users inspect these signatures, some of whose types are not imported at run time.
from __future__ import annotations

import os
import platform
import re
import shutil
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import requires, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from stayfit.arguments import FilePath, SupportsPredict, TableLike
from stayfit.errors import InputError, StayfitError, cause_of, import_extra, quoted
from stayfit.model.model import Model, load
from stayfit.model.outputs import output_columns
from stayfit.report.result import Result

if TYPE_CHECKING:
    import pandas
    from mlflow import ActiveRun
    from mlflow.models import Model as MlflowModel
    from mlflow.models import ModelSignature
    from mlflow.models.model import ModelInfo

type HasModel = (
    Model | Result | SupportsPredict
)  # a result's ``model``, or an estimator's ``model_``

FLAVOR, MODULE, FILE, CODE = "stayfit", "stayfit.mlflow", "model.stayfit", "code"
# Other flavours, whose file is the library's own format and may serve as a baseline.
_FOREIGN = ("lightgbm", "xgboost", "catboost", "onnx")
_INPUT_ERRORS = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")  # MLflow's codes


def log_model(run_or_model: HasModel, name: str = "model", **options: Any) -> ModelInfo:
    """Log a model to the active MLflow run, or to a new one, and return its ``ModelInfo``.

    Parameters
    ----------
    run_or_model
        A ``Model``, or a result that has one, such as that of ``refresh``.
    name
        The model's name within the run.
    options
        Those of ``save_model`` and of MLflow's ``Model.log``, such as ``registered_model_name``.
    """
    mlflow = import_extra("mlflow", "mlflow")
    model = model_of(run_or_model)
    with reported("log the model"), active_run():
        flavor = import_module(MODULE)
        return mlflow.models.Model.log(None, flavor, name=name, run_or_model=model, **options)


def save_model(
    run_or_model: HasModel,
    path: FilePath,
    *,
    mlflow_model: MlflowModel | None = None,
    pip_requirements: Sequence[str] | None = None,
    profile: bool = True,
) -> None:
    """Write a model as a new folder in MLflow's format.

    Parameters
    ----------
    pip_requirements
        What a server must install, stayfit included. By default the folder holds a copy of
        stayfit's code, and requires the libraries that it uses, in the versions installed here.
    profile
        False leaves out the profile of the training data.
    """
    mlflow = import_extra("mlflow", "mlflow")
    model = model_of(run_or_model)
    folder = Path(path)
    content = model.to_bytes(profile=profile)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Choose a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / FILE).write_bytes(content)
    described = mlflow_model or mlflow.models.Model()
    described.signature = _signature(model)
    kinds = {name: model.schema.kinds.get(name, "key") for name in model.feature_names_in_}
    described.add_flavor(FLAVOR, data=FILE, id=model.id, version=version("stayfit"), kinds=kinds)
    if not model.predictor.reads_links:  # a request holds one table
        environment = _write_environment(folder, pip_requirements)
        mlflow.pyfunc.add_to_model(described, loader_module=MODULE, data=FILE, **environment)
    described.save(str(folder / "MLmodel"))


def load_model(uri: FilePath) -> Model:
    """Open a model by a ``models:/`` or ``runs:/`` URI, or its folder. No code in it is run."""
    with downloaded(uri, foreign=False) as path:
        return load(path)


@contextmanager
def downloaded(uri: FilePath, *, foreign: bool = True) -> Generator[Path]:
    """The file of a logged model: stayfit's or, if ``foreign``, that of some other libraries."""
    mlflow = import_extra("mlflow", "mlflow")
    uri = str(uri) if Path(uri).exists() else str(uri).replace(os.sep, "/")
    with TemporaryDirectory(prefix="stayfit-") as scratch:
        with reported(f"open {uri}"):
            folder = Path(mlflow.artifacts.download_artifacts(uri, dst_path=scratch))
            flavors = mlflow.models.Model.load(str(folder)).flavors
        known = [name for name in (FLAVOR, *(_FOREIGN if foreign else ())) if name in flavors]
        if not known:
            raise InputError(
                f"{uri} is no stayfit model: it has the flavours {quoted(flavors)}. To use it as "
                "a baseline, load it in Python with its own flavour, and pass the model."
            )
        yield folder / Path(flavors[known[0]]["data"]).name


def model_of(run_or_model: HasModel) -> Model:
    for model in (run_or_model, *(getattr(run_or_model, n, None) for n in ("model", "model_"))):
        if isinstance(model, Model):
            return model
    raise InputError(
        f"This {type(run_or_model).__name__} holds no stayfit model. Pass a Model, or the result "
        "of a run that made one."
    )


@contextmanager
def active_run() -> Generator[ActiveRun]:
    """The caller's MLflow run, or else one that ends with the block."""
    mlflow = import_extra("mlflow", "mlflow")
    if mlflow.active_run():
        yield mlflow.active_run()
    else:
        with mlflow.start_run() as run:
            yield run


@contextmanager
def reported(action: str) -> Generator[None]:
    """Report a failure of MLflow's as an expected one."""
    mlflow = import_extra("mlflow", "mlflow")
    try:
        yield
    except (mlflow.MlflowException, OSError) as error:
        is_input = getattr(error, "error_code", "") in _INPUT_ERRORS
        raise (InputError if is_input else StayfitError)(
            f"MLflow cannot {action}: {cause_of(error)}. Check the name, and MLFLOW_TRACKING_URI."
        ) from error


def _signature(model: Model) -> ModelSignature:
    """Inputs of any type, since MLflow would refuse whole numbers for a column of doubles.

    The model reads each cell as ``predict`` does, and names one that it cannot.
    """
    mlflow = import_extra("mlflow", "mlflow")
    types = import_module("mlflow.types.schema")
    inputs: list[Any] = [types.ColSpec(types.AnyType(), name) for name in model.feature_names_in_]
    outputs = model.outcome.outputs
    scores = np.zeros((1, outputs) if outputs > 1 else 1)
    names = {bool: "boolean", int: "long", float: "double", str: "string"}
    row = output_columns(model.outcome, scores).row(0, named=True)
    given: list[Any] = [types.ColSpec(names[type(cell)], name) for name, cell in row.items()]
    return mlflow.models.ModelSignature(types.Schema(inputs), types.Schema(given))


def _write_environment(folder: Path, requirements: Sequence[str] | None) -> dict[str, Any]:
    """Write what a server needs, and return the arguments of ``add_to_model`` that name it."""
    import yaml

    code = None
    if requirements is None:
        # The code goes along, since a package of this name in an index need not be this one.
        code, skipped = CODE, shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(__file__).parents[1], folder / CODE / "stayfit", ignore=skipped)
        needed = (line for line in requires("stayfit") or () if "extra ==" not in line)
        names = ["mlflow", *(re.split(r"[^\w.-]", line)[0] for line in needed)]
        requirements = [f"{name}=={version(name)}" for name in names]
    python = platform.python_version()
    environments = {
        "python_env.yaml": {
            "python": python,
            "build_dependencies": ["pip"],
            "dependencies": ["-r requirements.txt"],
        },
        "conda.yaml": {
            "channels": ["conda-forge"],
            "dependencies": [f"python={python}", "pip", {"pip": [*requirements]}],
        },
    }
    (folder / "requirements.txt").write_text("\n".join(requirements) + "\n", "utf-8")
    for name, content in environments.items():
        (folder / name).write_text(yaml.safe_dump(content), "utf-8")
    return {"code": code, "python_env": "python_env.yaml", "conda_env": "conda.yaml"}


@dataclass(frozen=True)
class _Served:
    """What ``mlflow.pyfunc`` calls."""

    model: Model

    def predict(self, data: TableLike, params: object = None) -> pandas.DataFrame:
        """A pandas frame with the columns that ``stayfit predict`` adds."""
        import pandas

        try:
            added = output_columns(self.model.outcome, self.model.scores(data))
        except InputError as error:  # which a server answers with 400
            mlflow = import_extra("mlflow", "mlflow")
            raise mlflow.MlflowException.invalid_parameter_value(str(error)) from error
        index = data.index if isinstance(data, pandas.DataFrame) else None
        return pandas.DataFrame({series.name: series.to_numpy() for series in added}, index)

    def get_raw_model(self) -> Model:
        return self.model


def _load_pyfunc(path: str) -> _Served:
    return _Served(load(path))
