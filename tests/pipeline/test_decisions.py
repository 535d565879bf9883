"""Bands, other losses, exposure and audits, through a whole refresh."""

import lightgbm
import numpy as np
import polars as pl
import pytest
from samples import FEATURES, customers, untimed
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

import stayfit

NUMBERS = FEATURES[:4]


def refresh(history, **options):
    return stayfit.refresh(history, **{"target": "y", "trials": 1, "rules": False} | options)


def claims(rows, seed=0):
    """Counts and amounts in proportion to the years insured, and the true rate."""
    rng, frame = np.random.default_rng(seed), untimed(rows, seed).drop("y")
    rate, years = (
        np.exp(0.5 * (frame["a"] - 5) - 0.4 * frame["b"]).to_numpy(),
        rng.uniform(0.05, 2, rows),
    )
    return frame.with_columns(years=years, y=rng.poisson(rate * years)), rate


def test_bands_are_inherited_and_carried_over_from_a_class_weighted_baseline():
    history, new = untimed(8000, offset=-4), untimed(10_000, 1, offset=-4)
    live = lightgbm.LGBMClassifier(class_weight="balanced", num_leaves=6, verbosity=-1, n_jobs=1)
    first = untimed(2000, 2, offset=-4)
    live.fit(first[NUMBERS].to_pandas(), first["y"].to_numpy())
    before = np.digitize(live.predict_proba(new[NUMBERS].to_pandas())[:, 1], [0.2, 0.6])
    for options in ({"bands": [0.2, 0.6], "top": 0.1}, {"bands": [0.2, 0.6]}, {}):
        live = refresh(history, baseline=live, **options).model
        shares = [np.bincount(bands) / 10_000 for bands in (before, live.predict_band(new))]
        assert shares[1] == pytest.approx(shares[0], abs=0.025)
    assert (live.info["given_bands"], live.info["options"]["top"]) == ([0.2, 0.6], 0.1)


def test_predict_gives_each_rows_band(cli):
    untimed(400).write_csv("rows.csv")
    cli("tune", "rows.csv", "--target=y", "--trials=1", "--bands", 0.2, 0.6, "--out=m")
    assert cli("predict", "m/model.stayfit", "rows.csv", "--out=scored.csv").code == 0
    scored = pl.read_csv("scored.csv")
    assert scored["band"].to_list() == np.digitize(scored["probability_yes"], [0.2, 0.6]).tolist()


@pytest.mark.parametrize("metric", [None, "tweedie", "squared"])
def test_a_count_is_in_proportion_to_its_exposure(metric, tmp_path):
    (history, _), (new, rate) = claims(3000), claims(3000, 1)
    old = refresh(history[:2500], exposure="years", metric=metric).model
    run = refresh(history, baseline=old)
    counts = run.model.predict(new)
    assert run.verdict == "pass" and run.tuning.tie["share"] > 0 and not run.removed
    assert run.model.predict(new.with_columns(pl.col("years") * 3)) == pytest.approx(3 * counts)
    assert np.corrcoef(counts, rate * new["years"])[0, 1] > 0.93
    assert run.model.predict(new.row(0, named=True)) == pytest.approx(counts[0])
    shap = stayfit.explain(run.model, new[:100])
    total = shap.values.sum(axis=1) + shap.base
    assert (total if metric == "squared" else np.exp(total)).clip(0) == pytest.approx(counts[:100])
    assert run.model.export(tmp_path / "m.sql", dialect="sqlite", check=new[:50]).rows == 50
    with pytest.raises(stayfit.InputError, match='"years"'):
        run.model.predict(new.drop("years"))


@pytest.mark.parametrize("gives", ["rates", "counts"])
def test_a_poisson_baseline_is_gated_on_its_own_loss_and_scale(gives):
    first, history, test = (claims(2000, seed)[0] for seed in range(3))
    old = lightgbm.LGBMRegressor(objective="poisson", num_leaves=6, verbosity=-1, n_jobs=1)
    if gives == "rates":
        old.fit(
            first[NUMBERS].to_pandas(), first["y"] / first["years"], sample_weight=first["years"]
        )
        own = old.predict(test[NUMBERS].to_pandas()) * test["years"].to_numpy()
    else:
        own = old.fit(first[[*NUMBERS, "years"]].to_pandas(), first["y"]).predict(
            test[[*NUMBERS, "years"]].to_pandas()
        )
    run = refresh(history, baseline=old, test=test, exposure="years")
    assert run.verdict == "pass" and run.tuning.tie["share"] > 0
    assert run.comparison.metrics["baseline_loss"] == pytest.approx(
        mean_poisson_deviance(test["y"], own)
    )


@pytest.mark.parametrize(("level", "monotone"), [(0.9, None), (0.2, {"a": 1})])
def test_a_quantile_covers_its_share_at_no_more_loss_than_lightgbms(level, monotone):
    history, new = (untimed(rows, seed, "regression") for rows, seed in ((4000, 0), (20_000, 1)))
    old = lightgbm.LGBMRegressor(objective="quantile", alpha=level, verbosity=-1, n_jobs=1)
    old.fit(history[NUMBERS].to_pandas(), history["y"])
    model = refresh(history, baseline=old, monotone=monotone).model
    ours, theirs, y = model.predict(new), old.predict(new[NUMBERS].to_pandas()), new["y"].to_numpy()
    assert np.mean(y <= ours) == pytest.approx(level, abs=0.02)
    assert mean_pinball_loss(y, ours, alpha=level) < mean_pinball_loss(y, theirs, alpha=level)
    if monotone:
        assert (model.predict(new.with_columns(pl.col("a") + 0.3)) >= ours - 1e-12).all()


def test_an_amount_is_learnt_on_the_gamma_loss():
    frame, rate = claims(3000)
    history = frame.with_columns(y=np.random.default_rng(0).gamma(2, 500 * rate))
    assert np.corrcoef(refresh(history, metric="gamma").model.predict(history), rate)[0, 1] > 0.93


def test_an_audited_column_is_no_feature_though_the_baseline_read_it():
    history = untimed(1500)
    run = refresh(history, baseline=refresh(history[:1200]).model, audit="region")
    assert run.removed == ["region"] and len(run.comparison.audit) == 6
    inherited = refresh(history, baseline=run.model).comparison.audit
    assert inherited["column"].unique().to_list() == ["region"]


def test_the_report_is_a_document_for_validation():
    history = customers(3000).with_columns(pl.col("day").cast(pl.Date))
    old = refresh(history[:2000], time="day", ignore="a").model
    run = refresh(
        history, baseline=old, add_columns="a", bands=[0.2, 0.5], audit="region", monotone={"c": 1}
    )
    page = run.to_html()
    parts = "Contents", "Calibration", "Gains", "ROC curve", "over time", "Brier", "Limits"
    for text in (*parts, run.model.info["id"], old.info["id"], "never falls with c", "1970-01-01"):
        assert text in page
    assert len(page) < 1_000_000 and next(iter(run.differences.columns)) == "a"
    largest = run.differences.rows[0]
    row = history[int(largest["Position"])]
    assert largest["Baseline"] == pytest.approx(old.predict_proba(row)[0, 1])
