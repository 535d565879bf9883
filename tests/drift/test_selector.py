import numpy as np
import pytest
import sklearn
from samples import blank, untimed
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from stayfit import DriftSelector, InputError

OLD, BATCH = untimed(2000), blank(untimed(900, seed=1), "b").drop("y")


def test_it_passes_scikit_learns_checks():
    results = check_estimator(DriftSelector(), on_fail=None, on_skip=None)
    assert [r["check_name"] for r in results if r["status"] == "failed"] == []
    assert sum(result["status"] == "passed" for result in results) > 30


@pytest.mark.parametrize("convert", ["clone", "to_pandas", "to_arrow"])
def test_a_mixed_frame_keeps_its_type(convert):
    x, batch = (getattr(frame, convert)() for frame in (OLD.drop("y"), BATCH))
    selector = DriftSelector().fit(x, OLD["y"], batch=batch)
    kept = selector.transform(x)
    assert type(kept) is type(x) and kept.shape == (2000, 4)
    assert selector.get_feature_names_out().tolist() == ["a", "c", "d", "region"]
    assert selector.drift_.dropped == ["b"]


def test_without_a_batch_every_column_is_kept():
    assert DriftSelector().fit(OLD.drop("y")).get_support().all()


def test_it_works_under_cross_validation_however_the_batch_is_given():
    x, batch = (frame.select("a", "b", "c").to_pandas() for frame in (OLD, BATCH))
    y, pipeline = OLD["y"].to_numpy(), make_pipeline(DriftSelector(), LogisticRegression())
    runs = [
        cross_validate(
            pipeline, x, y, params={"driftselector__batch": batch}, return_estimator=True
        )
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        runs.append(cross_validate(pipeline, x, y, params={"batch": batch}, return_estimator=True))
    assert all(
        fit[0].get_support().tolist() == [True, False, True] for r in runs for fit in r["estimator"]
    )
    grid = {"driftselector__preset": ["guarded", "strict"]}
    search = GridSearchCV(pipeline.set_params(driftselector__batch=batch), grid).fit(x, y)
    assert np.isin(search.predict(batch), ["no", "yes"]).all()


def test_it_takes_files_and_refuses_a_target_of_another_length(tmp_path):
    OLD.drop("y").write_csv(path := tmp_path / "x.csv")
    assert DriftSelector().fit_transform(path, batch=BATCH).columns == ["a", "c", "d", "region"]
    with pytest.raises(InputError, match="y has 5 values"):
        DriftSelector().fit(path, OLD["y"][:5], batch=BATCH)
