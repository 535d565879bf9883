"""Log a refreshed model to MLflow with its scores and report, then load it back and score."""

import tempfile
from pathlib import Path

import mlflow

import stayfit


class Stayfit(mlflow.pyfunc.PythonModel):
    """Serves the .stayfit file, which outlives the library versions that a pickle depends on."""

    def load_context(self, context):
        self.model = stayfit.load(context.artifacts["model"])

    def predict(self, context, model_input, params=None):
        return self.model.predict(model_input)


def log(run):
    """Log the result of a refresh, and return its model's URI."""
    with mlflow.start_run(), tempfile.TemporaryDirectory() as folder:
        mlflow.set_tag("verdict", run.verdict)
        mlflow.log_metrics(run.comparison.metrics)
        mlflow.log_text(run.to_html(), "report.html")
        run.model.save(path := Path(folder, "model.stayfit"))
        logged = mlflow.pyfunc.log_model(
            name="model",
            python_model=Stayfit(),
            artifacts={"model": str(path)},
            pip_requirements=[],  # name here where your servers install stayfit from
        )
    return logged.model_uri


if __name__ == "__main__":
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    flights = stayfit.flights().head(10_000)
    result = stayfit.refresh(flights, target="late", trials=2, rules=False)
    print(mlflow.pyfunc.load_model(log(result)).predict(flights.tail(5).to_pandas()))
