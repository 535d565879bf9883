"""Save a small model of every kind, with its predictions, for later releases to open.

    uv run python scripts/save_models.py

It adds what `tests/model/saved/` lacks for the current format, and never rewrites a file.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression

import stayfit
from stayfit.model.file import FORMAT_VERSION

FOLDER = Path(__file__).parents[1] / f"tests/model/saved/v{FORMAT_VERSION}"
SMALL = {"trials": 1, "space": {"num_leaves": [4], "rounds": [12]}}


def shops(count):
    """Made-up rows with every type of column, and a target for each task."""
    rng = np.random.default_rng(0)
    size, rent = rng.normal(size=(2, count)).round(2)
    town, sells = rng.choice(["Zürich", "Oslo", "Lima"], count), rng.random(count) < 0.4
    value = size - rent / 2 + (town == "Oslo") + sells + rng.normal(size=count) / 2
    return pl.DataFrame(
        {
            "size": size,
            "rent": pl.Series(np.where(rng.random(count) < 0.1, np.nan, rent), nan_to_null=True),
            "town": town,
            "sells food": sells,
            "opened": np.datetime64("2026-01-01") + rng.integers(365, size=count),
            "street": rng.integers(40, size=count),
            "binary": np.where(value > 1, "busy", "calm"),
            "multiclass": np.digitize(value, [0, 1.2]),
            "regression": np.maximum(value + 2, 0).round(2),
        }
    )


def models(rows, links):
    features = rows.drop("binary", "multiclass", "regression")

    def table(task):
        return features.with_columns(y=rows[task])

    for task in ("binary", "multiclass", "regression"):
        first = stayfit.refresh(table(task)[:300], target="y", rules=False, **SMALL).model
        yield f"first-{task}", first
        options = {"target": "y", "penalty": 3, **SMALL}
        old = stayfit.tune(table(task)[:1_500], **options).model
        yield f"tied-{task}", stayfit.tune(table(task), baseline=old, **options).model
        sites = {"north": table(task)[:500], "south": table(task)[500:1_000]}
        yield f"network-{task}", stayfit.federate(sites, target="y", rounds=2).model
    data, numbers = table("binary"), features.select("size", "street")
    by_town = stayfit.tune(data, target="y", domain="town", per_domain=True, **SMALL).model
    yield "domains", by_town
    yield "rules-weighted", stayfit.RuleTreeClassifier(max_rules=6).fit(features, data["y"]).model_
    lines = stayfit.RuleTreeRegressor(max_rules=3, leaves="linear")
    yield "rules-linear", lines.fit(features, rows["regression"]).model_
    yield "trees", stayfit.slim(by_town, data, tolerance=0.2).model
    line = LogisticRegression().fit(numbers, data["y"])
    yield "linear", stayfit.slim(line, numbers.with_columns(data["y"]), target="y").model
    yield "projected", stayfit.slim(by_town, data, method="pca", tolerance=0.2).model
    linked = {"visits": stayfit.Link(links["visits"], "street")}
    teacher = stayfit.tune(numbers.with_columns(y=numbers["street"] % 7 / 2), target="y", **SMALL)
    yield "linked", stayfit.slim(teacher.model, numbers, method="relational", links=linked).model


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    rows, street = shops(2_000), np.repeat(np.arange(40), np.arange(40) % 7)
    links = {"visits": pl.DataFrame({"street": street, "spent": street % 7 * 1.5})}
    for name, frame in {"rows": rows.tail(60), **links}.items():
        if not (FOLDER / f"{name}.parquet").exists():
            frame.write_parquet(FOLDER / f"{name}.parquet")
    kept = pl.read_parquet(FOLDER / "rows.parquet")
    for name, model in models(rows, links):
        if not (path := FOLDER / f"{name}.stayfit").exists():
            model.save(path)
            answers = {"predict": model.predict(kept, links=links).tolist()}
            if model.outcome.classes:
                answers["predict_proba"] = model.predict_proba(kept, links=links).round(12).tolist()
            path.with_suffix(".json").write_text(json.dumps(answers) + "\n")
            print(name, model)


if __name__ == "__main__":
    main()
