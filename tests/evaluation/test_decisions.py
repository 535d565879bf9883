"""Bands, top lists, audited groups and scores, against scikit-learn, Fairlearn and SciPy."""

import numpy as np
import polars as pl
import pytest
from fairlearn import metrics as fairlearn
from scipy import stats
from scipy.special import expit
from sklearn import metrics

import stayfit


def scored(rows=6000, seed=0):
    rng = np.random.default_rng(seed)
    sex, age = rng.choice(["f", "m"], rows), rng.integers(18, 80, rows)
    odds = rng.normal(-1.5, 1.4, rows) + 0.5 * (sex == "m")
    old, new = (expit(odds + rng.normal(0, noise, rows)) for noise in (0.4, 0.2))
    return (
        pl.DataFrame({"y": (rng.random(rows) < expit(odds)) * 1, "sex": sex, "age": age}),
        old,
        new,
    )


def compare(data, old, new, **options):
    return stayfit.compare(data, target="y", baseline=old, candidate=new, **options)


def test_the_scores_are_scikit_learns_and_their_intervals_the_bootstraps():
    data, old, new = scored(2000)
    found, y = compare(data, old, new).metrics, data["y"].to_numpy()
    assert found["candidate_brier"] == pytest.approx(metrics.brier_score_loss(y, new))
    assert found["candidate_ks"] == pytest.approx(
        stats.ks_2samp(new[y == 1], new[y == 0]).statistic
    )
    samples = np.random.default_rng(0).integers(2000, size=(200, 2000))
    for name, score in (("auc", metrics.roc_auc_score), ("log_loss", metrics.log_loss)):
        ends = np.quantile([score(y[rows], new[rows]) for rows in samples], [0.025, 0.975])
        assert [found[f"candidate_{name}_{end}"] for end in ("low", "high")] == pytest.approx(
            ends, abs=0.007
        )


def test_migration_and_turnover_are_counted_row_by_row():
    data, old, new = scored()
    result = compare(data, old, new, bands=[0.3, 0.1], top=0.1)
    before, after = (np.digitize(scores, [0.1, 0.3]) for scores in (old, new))
    expected = metrics.confusion_matrix(before, after, normalize="all")
    assert result.migration.drop("baseline").to_numpy() == pytest.approx(expected)
    assert result.metrics["band_changed"] == pytest.approx(np.mean(before != after))
    lists = [set(np.argsort(-scores)[:600]) for scores in (old, new)]
    assert result.metrics["top_replaced"] == pytest.approx(len(lists[0] - lists[1]) / 600)
    plain = compare(data, old, new)
    assert plain.migration.drop("baseline").to_numpy().sum(axis=1) == pytest.approx([0.2] * 5)


def test_a_clearly_worse_top_list_fails_though_the_loss_is_not():
    data, old, new = scored(40_000)
    highest = np.argsort(-new)[:1_800]
    new[highest] = new[highest[::-1]]
    assert compare(data, old, new).verdict == "pass"
    result = compare(data, old, new, top=0.01)
    assert result.verdict == "fail" and "precision of its top list" in result.reason


def test_a_clearly_worse_band_fails_though_the_loss_is_not():
    data, old, new = scored(40_000)
    lowest = np.flatnonzero(new < 0.1)
    new[lowest] = np.random.default_rng(0).permutation(new[lowest])
    assert compare(data, old, new).verdict == "pass"
    result = compare(data, old, new, bands=[0.04, 0.3])
    assert result.verdict == "fail" and "band 1" in result.reason


def test_no_better_model_fails_at_its_cutoffs():
    verdicts = {
        compare(*scored(2000, seed), bands=[0.1, 0.3], top=0.05).verdict for seed in range(30)
    }
    assert "fail" not in verdicts


def test_regressed_rows_do_not_go_by_a_stores_size():
    rng = np.random.default_rng(0)
    size = np.repeat([1, 30, 1000], 3000)
    y, old, new = size * rng.normal(10, [[1], [0.4], [0.4]], (3, 9000))
    result = compare({"y": y, "store": size}, old, new, domain="store")
    assert np.ptp(result.table["regressed"].to_numpy()) < 0.03 < result.table["regressed"].min()
    unnamed = size[compare({"y": y}, old, new).regressed_rows]
    assert np.ptp(np.unique(unnamed, return_counts=True)[1]) < 90


def test_audited_figures_are_fairlearns():
    data, old, new = scored()
    audit = compare(data, old, new, audit=["sex", "age"], threshold=0.3).audit
    own, y, flagged = (
        audit.filter(column="sex", model="candidate"),
        data["y"].to_numpy(),
        new >= 0.3,
    )
    wanted = {"flagged": fairlearn.selection_rate, "recall": fairlearn.true_positive_rate}
    wanted["false_alarms"] = fairlearn.false_positive_rate
    sides = {"y_true": y, "y_pred": flagged * 1, "sensitive_features": data["sex"].to_numpy()}
    expected = fairlearn.MetricFrame(metrics=wanted, **sides).by_group
    assert own[[*wanted]].to_numpy() == pytest.approx(expected.to_numpy())
    assert own["ratio"].min() == pytest.approx(fairlearn.demographic_parity_ratio(**sides))
    women = (data["sex"] == "f").to_numpy()
    interval = stats.binomtest(flagged[women].sum(), women.sum()).proportion_ci(method="wilson")
    assert own[0, ["flagged_low", "flagged_high"]].row(0) == pytest.approx(tuple(interval))
    assert own[0, "calibration"] == pytest.approx(np.mean(new[women] - y[women]))
    assert audit.filter(column="age", model="baseline")["rows"].sum() == 6000


def test_an_audited_group_that_clearly_gets_worse_fails():
    data, old, new = scored(20_000)
    data = data.with_columns(minority=pl.col("age") > 75)
    new = np.where(data["minority"], expit(np.random.default_rng(0).normal(-1.2, 1, 20_000)), new)
    assert compare(data, old, new).verdict == "pass"
    result = compare(data, old, new, audit="minority")
    assert result.verdict == "fail" and 'Where "minority" is "true"' in result.reason
    assert result.audit.filter("worse")["group", "model"].rows() == [("true", "candidate")]


@pytest.mark.parametrize(("options", "score"), [
    ({"metric": "gamma"}, metrics.mean_gamma_deviance),
    ({"metric": "tweedie"}, lambda y, s: metrics.mean_tweedie_deviance(y, s, power=1.5)),
    ({"quantile": 0.9}, lambda y, s: metrics.mean_pinball_loss(y, s, alpha=0.9)),
])  # fmt: skip
def test_the_losses_are_scikit_learns(options, score):
    y, old, new = np.random.default_rng(0).gamma(2, 3, (3, 200))
    assert compare({"y": y}, old, new, **options).metrics["candidate_loss"] == pytest.approx(
        score(y, new)
    )


@pytest.mark.parametrize(("options", "words"), [
    ({"bands": [0.1, 3]}, "between 0 and 1"),
    ({"bands": "high"}, "list of numbers"),
    ({"top": 5}, "top must be"),
    ({"quantile": 0.9, "metric": "log_loss"}, "quantile"),
    ({"metric": "quantile"}, "quantile=0.9"),
    ({"metric": "gamma"}, 'Use "tweedie"'),
    ({"audit": "sx"}, 'Did you mean "sex"'),
])  # fmt: skip
def test_bad_options_name_their_cause(options, words):
    with pytest.raises(stayfit.InputError, match=words):
        compare(*scored(100), **options)
