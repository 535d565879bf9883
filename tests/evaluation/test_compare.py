import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats
from scipy.special import expit
from sklearn import metrics

import stayfit
from stayfit.evaluation.bounds import Design, estimate


def truth(rows, seed=0, offset=0.0):
    rng = np.random.default_rng(seed)
    odds = rng.normal(offset, 2, rows)
    return rng, odds, pl.DataFrame({"x": odds, "y": (rng.random(rows) < expit(odds)).astype(int)})


def compare(data, old, new, **options):
    return stayfit.compare(data, target="y", baseline=old, candidate=new, **options)


def test_counts_and_scores_agree_with_scikit_learn():
    rng, odds, data = truth(4000)
    data = data.with_columns(w=rng.random(4000), zone=rng.choice(["n", "s"], 4000))
    old, new, y = expit(odds + rng.normal(size=4000)).round(2), expit(odds), data["y"].to_numpy()
    result = compare(data, old, new, weight="w", domain="zone", positive=1)
    regressed = ((old >= 0.5) == y) & ((new >= 0.5) != y)
    assert (result.verdict, result.better) == ("pass", True)
    assert result.regressed_rows.tolist() == np.flatnonzero(regressed).tolist()
    assert result.improved == np.mean(((old >= 0.5) != y) & ((new >= 0.5) == y))
    assert result.table["regressed"][0] == regressed[data["zone"].to_numpy() == "n"].mean()
    weights = {"sample_weight": data["w"]}
    assert result.metrics["baseline_auc"] == pytest.approx(metrics.roc_auc_score(y, old, **weights))
    assert result.metrics["candidate_log_loss"] == pytest.approx(
        metrics.log_loss(y, new, **weights)
    )
    assert compare(data, old, new).metrics["baseline_auc"] == pytest.approx(
        metrics.roc_auc_score(y, old)
    )
    assert "regressed_rows" not in json.loads(result.to_json())


def test_a_number_regresses_when_its_error_grows_by_half_the_usual_one():
    y, old, new = np.random.default_rng(0).normal(size=(3, 500))
    old = y + np.sign(old)  # its error is 1 at every size
    result = compare({"y": y}, old, new)
    assert result.regressed == np.mean(abs(new - y) > 1.5)
    assert result.metrics["candidate_rmse"] == pytest.approx(
        metrics.root_mean_squared_error(y, new)
    )


def test_positions_are_the_users_even_with_unlabelled_rows():
    result = compare({"y": [None, "a", "b", "a"]}, ["a", "a", "b", "a"], ["b", "a", "a", "a"])
    assert result.regressed_rows.tolist() == [2] and result.verdict == "inconclusive"


def test_a_lone_probability_is_for_the_last_class_unless_positive_is_given():
    _, odds, data = truth(500)
    areas = [
        compare(data, p, p, **o).metrics["baseline_auc"]
        for p, o in ((expit(odds), {}), (expit(-odds), {"positive": 0}))
    ]
    assert areas[0] == pytest.approx(areas[1]) and areas[0] > 0.8


@pytest.mark.parametrize(("improved", "regressed"), [(30, 17), (30, 18), (17, 30), (5, 0), (4, 0)])
def test_labels_alone_get_mcnemars_exact_test(improved, regressed):
    y = np.arange(4000) % 2
    old, new = y.copy(), y.copy()
    old[:improved] ^= 1
    new[100 : 100 + regressed] ^= 1
    p = stats.binomtest(improved, improved + regressed, alternative="greater").pvalue
    assert (compare({"y": y}, old, new, margin=0).verdict == "pass") == (p < 0.05)


def test_equal_models_seldom_pass_without_a_margin_and_always_with_one():
    verdicts = []
    for seed in range(200):
        rng, odds, data = truth(3000, seed)
        old, new = expit(odds + rng.normal(scale=0.2, size=(2, 3000)))
        verdicts.append([compare(data["y",], old, new, margin=m).verdict for m in (0, 0.05)])
    assert (np.array(verdicts) == "pass").mean(axis=0).tolist() == [
        pytest.approx(0.04, abs=0.04),
        pytest.approx(1, abs=0.03),
    ]


@pytest.mark.parametrize("role", ["time", "group"])
def test_dependent_rows_do_not_fool_the_gate(role):
    passes = {True: 0, False: 0}
    for seed in range(120):
        rng = np.random.default_rng(seed)
        errors = signal.lfilter([0.14], [1, -0.99], rng.normal(size=(2, 3500)))[:, 500:]
        errors = errors if role == "time" else rng.normal(size=(2, 30)).repeat(100, axis=1)
        y = rng.normal(size=3000)
        for told in passes:
            data = {"y": y} | (
                {"k": np.arange(3000) // (1 if role == "time" else 100)} if told else {}
            )
            result = compare(data, *(y + errors), margin=0, **({role: "k"} if told else {}))
            passes[told] += result.verdict == "pass"
    assert passes[True] <= 10 and passes[False] > 30


def test_one_bad_domain_fails_but_many_good_ones_do_not():
    rng, odds, data = truth(20000)
    data = data.with_columns(zone=np.arange(20000) % 20)
    old, new = expit(odds + rng.normal(scale=[[0.8], [0.7]], size=(2, 20000)))
    assert compare(data, old, new, domain="zone").verdict == "pass"
    broken = np.where(data["zone"] == 7, expit(odds + rng.normal(0, 2, 20000)), expit(odds))
    result = compare(data, old, broken, domain="zone")
    assert result.verdict == "fail" and '"7"' in result.reason and result.table["worse"].sum() == 1


def test_a_constant_does_not_beat_a_class_weighted_baseline():
    _, odds, data = truth(20000, offset=-5)
    weighted = expit(odds + 4)
    constant = compare(data, weighted, np.full(20000, data["y"].mean()))
    assert constant.metrics["candidate_loss"] < constant.metrics["baseline_loss"]
    assert constant.verdict == "fail" and "AUC" in constant.reason
    rescaled = compare(data, weighted, expit(odds))
    assert rescaled.verdict == "fail" and f"threshold of {expit(-4):.3g}"[:-1] in rescaled.reason


def test_a_rare_class_is_counted_where_rows_are_flagged():
    rng = np.random.default_rng(0)
    odds = rng.normal(-4.5, 1, 20000)
    y, (old, new) = rng.random(20000) < expit(odds), expit(odds + rng.normal(0, 0.3, (2, 20000)))
    result = compare({"y": y}, old, new)
    assert (old >= result.metrics["threshold"]).sum() == y.sum()
    assert len(result.regressed_rows) > 30 and "rare" in result.notes[0]


@pytest.mark.parametrize("events", [0, 19])
def test_too_few_events_are_inconclusive(events):
    y = (np.arange(400) < events).astype(int)
    result = compare({"y": y}, np.full(400, 0.4), 0.01 + 0.9 * y)
    assert result.verdict == "inconclusive" and "20" in result.reason


def test_an_inconclusive_gate_names_rows_that_do_settle_it():
    def run(rows):
        rng, odds, data = truth(rows, 3)
        return compare(data, *expit(odds + rng.normal(scale=0.8, size=(2, rows))))

    first = run(300)
    assert first.verdict == "inconclusive" and run(4 * first.rows_needed).verdict == "pass"


def test_late_labels_do_not_pass_a_model_that_underpredicts():
    rng, odds, data = truth(10000, offset=-2)
    late = (np.arange(10000) >= 8500) & (rng.random(10000) < 0.8)
    data = data.with_columns(day=np.arange(10000) // 100, y=np.where(late, 0, data["y"]))
    models = expit(odds), expit(odds - 0.3)
    assert "labels_until" in compare(data, *models, time="day").reason
    assert compare(data, *models, time="day", labels_until=84).metrics["rows"] == 8500


def test_max_regressed_fails_a_better_model_and_the_range_is_named():
    rng, odds, data = truth(8000)
    old, new = expit(odds + rng.normal(size=8000)), expit(odds)
    result = compare(data, old, new, max_regressed=0.01)
    assert (result.verdict, result.better, result.hotspots[0]["column"]) == ("fail", True, "x")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"candidate": [0.5] * 99}, "99 predictions"),
        ({"candidate": np.full((100, 3), 1 / 3)}, "same classes"),
        ({"candidate": ["a", "b"] * 50}, '"a" and "b"'),
        ({"candidate": [0.5] * 99 + [np.nan]}, "row 100"),
        ({"candidate": [0.5] * 99 + [7.5]}, "row 100"),
        ({"weight": "x"}, "negative"),
        ({"target": "yy"}, 'Did you mean "y"'),
        ({"margn": 1}, 'Did you mean "margin"'),
        ({"margin": -1}, "margin must be"),
    ],
)
def test_bad_input_names_its_cause(changes, words):
    options = {"target": "y", "baseline": [0.5] * 100, "candidate": [0.5] * 100} | changes
    with pytest.raises(stayfit.InputError, match=words):
        stayfit.compare(truth(100)[2], **options)


@given(st.integers(0, 1000), st.integers(5, 200))
def test_without_skew_the_bound_is_students(seed, rows):
    half = np.random.default_rng(seed).normal(size=rows)
    values = np.append(half, -half) + 0.3
    expected = stats.ttest_1samp(values, 0, alternative="less").confidence_interval().high
    assert estimate(values, Design()).above(0.05) == pytest.approx(expected)


@pytest.mark.parametrize("prefix", ["", "probability_"])
def test_a_frame_of_probabilities_is_read_by_its_column_names(prefix):
    _, odds, data = truth(500)
    frame = pl.DataFrame({f"{prefix}1": expit(odds), f"{prefix}0": expit(-odds)})
    found = compare(data, frame, expit(odds)).metrics["baseline_loss"]
    assert found == pytest.approx(metrics.log_loss(data["y"], expit(odds)))


def test_fractional_predictions_of_a_few_whole_numbers_are_a_regression():
    counts = np.arange(400) % 4
    result = compare({"y": counts}, counts + 0.5, counts + 0.25)
    assert (result.task, result.metrics["baseline_rmse"]) == ("regression", 0.5)
    assert compare({"y": counts}, counts * 1.0, counts).task == "multiclass"


@pytest.mark.parametrize("cause", ["range", "blank"])
def test_a_hotspot_is_found_among_many_columns(cause):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2000, 60)), rng.integers(2, size=2000)
    harmed = (np.abs(x[:, 41]) < 0.2) & (rng.random(2000) < 0.7)
    if cause == "blank":
        x[np.abs(x[:, 41]) < 0.2, 41] = np.nan
    old = 0.2 + 0.6 * y
    data = pl.DataFrame(x).with_columns(y=y)
    result = stayfit.compare(
        data, target="y", baseline=old, candidate=np.where(harmed, 1 - old, old)
    )
    assert result.hotspots[0]["column"] == "column_41" and result.hotspots[0]["regressed"] > 0.9
