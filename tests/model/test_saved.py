"""Files that a release has saved open in every later one, and predict the same."""

import json
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import stayfit
from stayfit.model.file import FORMAT_VERSION
from stayfit.model.predictors import KINDS

FOLDER = Path(__file__).parent / "saved"
SAVED = sorted(FOLDER.glob("v*/*.stayfit"))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_model_gives_its_saved_predictions(path):
    model, rows = stayfit.load(path), path.with_name("rows.parquet")
    links = {"visits": path.with_name("visits.parquet")}
    for method, expected in json.loads(path.with_suffix(".json").read_text()).items():
        found = getattr(model, method)(rows, links=links)
        if found.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, atol=1e-6)
        else:
            assert found.tolist() == expected


def test_every_kind_of_predictor_and_every_format_is_saved():
    assert {stayfit.load(path).predictor.kind for path in SAVED} == set(KINDS)
    assert {path.parent.name for path in SAVED} == {f"v{n + 1}" for n in range(FORMAT_VERSION)}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("v1/*.stayfit")), ids=lambda path: path.stem)
def test_a_file_of_format_1_keeps_all_its_info_and_its_id_when_it_is_saved_again(path, tmp_path):
    stored, model = json.loads(zipfile.ZipFile(path).read("manifest.json")), stayfit.load(path)
    assert {key: model.info[key] for key in stored["info"]} == stored["info"]
    model.save(tmp_path / "again.stayfit")
    assert stayfit.load(tmp_path / "again.stayfit").info == model.info


@pytest.mark.parametrize("folder", sorted(FOLDER.glob("v*")), ids=lambda folder: folder.name)
def test_a_saved_profile_still_finds_a_broken_column(folder):
    name = "trees-binary" if folder.name == "v1" else "first-binary"
    rows, model = pl.read_parquet(folder / "rows.parquet"), folder / f"{name}.stayfit"
    assert stayfit.check_drift(model, rows).dropped == []
    assert stayfit.check_drift(model, rows.with_columns(size=None)).dropped == ["size"]
