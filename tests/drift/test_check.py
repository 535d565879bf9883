import datetime as dt

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import FEATURES, blank, customers, shuffled, untimed
from scipy import signal, stats

import stayfit
from stayfit.drift.statistics import chi_squared_p, ks_statistic, q_values
from stayfit.table import parquet

OLD, NEW = untimed(6000), untimed(2000, seed=1).drop("y")
FAULTS = {
    "missing": ("a", blank(NEW, "a"), "empty in every row"),
    "half missing": ("a", blank(NEW, "a", 0.6), "empty in"),
    "constant": ("c", NEW.with_columns(c=pl.lit(0.0)), "a default?"),
    "units": ("c", NEW.with_columns(pl.col("c") * 100), "times larger: a change of units?"),
    "pounds": ("a", NEW.with_columns(pl.col("a") * 2.2), "2.2 times larger"),
    "range": ("a", NEW.with_columns(pl.col("a") * 1.8 + 20), "far outside"),
    "renamed": ("region", NEW.with_columns(region="r-" + pl.col("region")), "renamed levels?"),
    "join": ("b", shuffled(NEW, "b"), "no longer moves with"),
    "half a join": ("b", pl.concat([shuffled(NEW[:1000], "b"), NEW[1000:]]), "a bad join?"),
    "absent": ("d", NEW.drop("d"), "absent"),
    "type": ("c", NEW.with_columns(c=pl.format("{} kg", "c")), "kg"),
    "coded": ("region", NEW.with_columns(pl.col("region").rank("dense")), "held text"),
}


@pytest.fixture(scope="module")
def model():
    return stayfit.refresh(OLD, target="y", trials=1, rules=False).model


def reason(drift, name):
    return drift.table.filter(column=name)["reason"].item()


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_dropped_with_its_reason_from_a_table_or_a_saved_model(
    fault, model, tmp_path
):
    name, batch, words = FAULTS[fault]
    model.save(tmp_path / "m.stayfit")
    for reference in (OLD, tmp_path / "m.stayfit"):
        drift = stayfit.check_drift(reference, batch, target="y")
        assert drift.dropped == [name]
        assert drift.kept == [column for column in FEATURES if column != name]
        assert words in reason(drift, name)
        assert name in drift.to_html()


def test_columns_that_merely_moved_are_kept():
    moved = NEW.with_columns(pl.col("a") + 1, pl.col("c") * 1.5)
    drift = stayfit.check_drift(OLD, moved, target="y")
    assert (drift.dropped, drift.differential) == ([], ["a", "c"])
    assert "unverifiable" in reason(drift, "c")


def test_a_tiny_change_in_a_large_table_is_no_alarm():
    old, new = np.random.default_rng(0).normal(size=(2, 200_000, 2))
    drift = stayfit.check_drift(old, new + 0.05)
    assert drift.table["p_value"].max() < 1e-6 and drift.differential == []


def test_columns_joined_wrongly_together_are_dropped_together():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(8000, 1)) + rng.normal(size=(8000, 7)), list("abcdefg"))
    drift = stayfit.check_drift(frame[:6000], shuffled(frame[6000:], "a", "b", "c"))
    assert drift.dropped == ["a", "b", "c"]


def test_with_one_partner_either_column_could_be_the_broken_one():
    drift = stayfit.check_drift(OLD["a", "b"], shuffled(NEW["a", "b"], "b"))
    assert drift.dropped == [] and "unverifiable" in reason(drift, "b")


def test_swapped_level_names_are_caught():
    levels, shares = np.array(list("uvwxyz")), [0.4, 0.25, 0.15, 0.1, 0.06, 0.04]
    codes = np.random.default_rng(0).choice(6, 8000, p=shares)
    drift = stayfit.check_drift({"k": levels[codes[:6000]]}, {"k": levels[::-1][codes[6000:]]})
    assert drift.dropped == ["k"]


def test_clocks_and_runs_may_leave_their_range():
    frame = customers(8000).with_columns(
        rate=(pl.col("day") // 50 % 2 + 30 * (pl.col("day") >= 350) + 40).cast(float),
        month=pl.format("m{}", pl.col("day") // 50),
    )
    assert stayfit.check_drift(frame[:7000], frame[7000:], target="y").dropped == []


def test_a_small_batch_only_warns_unless_the_fault_is_beyond_doubt():
    warned = stayfit.check_drift(OLD, NEW[:100].with_columns(region=pl.lit("west")), target="y")
    assert warned.dropped == [] and "too few rows" in warned.suspects["region"]
    assert "No column is broken" not in repr(warned) and "but suspect" in repr(warned)
    assert stayfit.check_drift(OLD, blank(NEW[:1], "a"), target="y").dropped == []
    assert stayfit.check_drift(OLD, blank(NEW[:20], "a"), target="y").dropped == ["a"]
    assert stayfit.check_drift(OLD, NEW[:1].drop("a"), target="y").dropped == ["a"]


def test_a_protected_column_is_reported_and_kept():
    drift = stayfit.check_drift(OLD, blank(NEW, "a"), target="y", protect="A")
    assert drift.dropped == [] and "protected, but empty" in reason(drift, "a")


def test_irrelevant_columns_go_only_on_request():
    a, b, noise = np.random.default_rng(0).integers(2, size=(3, 4000))
    xor = pl.DataFrame({"a": a, "b": b, "hint": (a ^ b) | noise, "y": a ^ b})
    assert stayfit.check_drift(xor, xor, target="y").dropped == []
    assert stayfit.check_drift(xor, xor, target="y", drop_irrelevant=True).kept == ["hint"]


def test_strict_drops_a_moved_column_only_if_its_correlation_left_the_range():
    noisy = NEW.with_columns(pl.col("b") + np.random.default_rng(2).normal(0.3, 1.0, len(NEW)))
    assert stayfit.check_drift(OLD, noisy, target="y").dropped == []
    strict = stayfit.check_drift(OLD, noisy, target="y", preset="strict")
    assert strict.dropped == ["b"] and "outside the training range" in reason(strict, "b")


@pytest.mark.parametrize("rows", [1, 2, 700])
@pytest.mark.parametrize("preset", ["guarded", "strict"])
def test_awkward_columns_each_get_a_decision_and_a_reason(rows, preset):
    frame = OLD[:700].with_columns(
        empty=None,
        constant=1,
        key=pl.int_range(700),
        note=pl.format("n{}", pl.int_range(700)),
        when=pl.lit(dt.date(2026, 1, 1)) + pl.duration(days=pl.int_range(700)),
        nested=pl.concat_list("a", "b"),
        flag=pl.col("a") > 5,
    )
    for old, new in ((frame, frame[:rows]), (frame[:rows], frame)):
        drift = stayfit.check_drift(old, new.with_columns(extra=1), target="y", preset=preset)
        assert set(drift.table["column"]) == set(frame.columns) - {"y"} | {"extra"}
        assert all(drift.table["reason"]) and all(drift.table["decision"])
        assert drift.to_json() and drift.to_html()


def test_a_batch_with_no_column_in_common_is_refused():
    with pytest.raises(stayfit.InputError, match="no column in common"):
        stayfit.check_drift(OLD, pl.DataFrame({"z": [1]}), target="y")


def test_a_large_parquet_file_read_by_column_gives_the_same_table(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "LARGE_CELLS", 0)
    old, new = customers(3000), FAULTS["join"][1]
    old.write_parquet(tmp_path / "old.parquet")
    new.write_parquet(tmp_path / "new.parquet")
    paths = tmp_path / "old.parquet", tmp_path / "new.parquet"
    assert len(parquet.open_by_column(paths[0], "").frame) == 0
    tables = [
        stayfit.check_drift(*pair, target="y", time="day").table for pair in (paths, (old, new))
    ]
    assert tables[0].equals(tables[1])


def test_a_saved_profile_holds_no_rare_name_and_no_small_cell(tmp_path):
    rare = OLD.with_columns(OLD["region"].scatter(range(9), "Ms Secret"))
    model = stayfit.refresh(rare, target="y", trials=1, rules=False).model
    assert "Secret" not in repr([model.schema, model.profile, model.info])
    assert max(model.profile.columns[0].quantiles) < OLD["a"].sort()[-9]
    # Small cells share their total evenly, so none tells its own count.
    few_blanks = OLD.with_columns(OLD["a"].scatter(range(4), None))
    profile = stayfit.tune(few_blanks, target="y", trials=1).model.profile
    assert profile.columns[0].counts[-1] not in (0, 4)
    joints = profile.relations.joints
    assert all(len(np.unique(joint[(joint > 0) & (joint < 10)])) <= 1 for joint in joints)


samples = st.lists(st.integers(-5, 5) | st.floats(-5, 5), min_size=1, max_size=60)


@given(samples, samples)
def test_the_ks_statistic_is_the_largest_gap_between_the_distributions(first, second):
    first, second = np.sort(np.array(first, float)), np.sort(np.array(second, float))
    gaps = [abs(np.mean(first <= v) - np.mean(second <= v)) for v in [*first, *second]]
    assert ks_statistic(first, second) == pytest.approx(max(gaps), abs=1e-12)


def test_the_table_agrees_with_scipy():
    row = stayfit.check_drift(OLD, NEW, target="y").table.filter(column="c")
    expected = stats.ks_2samp(OLD["c"], NEW["c"])
    assert row["statistic"].item() == pytest.approx(expected.statistic, abs=1e-12)
    assert row["p_value"].item() == pytest.approx(expected.pvalue, rel=0.03)
    counts, p = np.array([[10, 20, 30], [25, 20, 9]]), np.random.default_rng(0).random(20) ** 3
    assert chi_squared_p(counts) == pytest.approx(stats.chi2_contingency(counts).pvalue)
    assert q_values(p) == pytest.approx(stats.false_discovery_control(p))


@pytest.mark.parametrize("name", ["bank_marketing", "bike_hourly", "electricity"])
def test_untouched_splits_by_time_lose_no_column(name, public_table):
    frame, facts = public_table(name)
    cut, roles = len(frame) * 7 // 10, {key: facts[key] for key in ("target", "time")}
    assert stayfit.check_drift(frame[:cut], frame[cut : cut + 3000], **roles).dropped == []


def test_numbers_that_became_booleans_or_the_reverse_changed_their_type():
    flags = OLD.with_columns(flag=(pl.col("b") > 0).cast(int))
    batch = NEW.with_columns(a=pl.col("a") > 5, flag=pl.col("b") > 0)
    assert stayfit.check_drift(flags, batch, target="y").dropped == ["a"]
    assert stayfit.check_drift(batch, flags).dropped == ["a"]


def test_a_column_without_a_name_is_not_taken_for_absent():
    old, new = (frame.rename({"a": ""}) for frame in (OLD, NEW))
    assert stayfit.check_drift(old, new, target="y").dropped == []


@pytest.mark.parametrize(
    ("later", "dropped"),
    [(["jun", "jul", "aug"], []), (["jul", "aug", "sep"], []), (["05", "06"], ["month"])],
)
def test_more_months_are_no_fault_but_renamed_ones_are(later, dropped):
    def months(names, seed):
        return untimed(3_000, seed).with_columns(month=np.repeat(names, 3_000 // len(names)))

    drift = stayfit.check_drift(months(["may", "jun"], 0), months(later, 1), target="y")
    assert drift.dropped == dropped


@pytest.mark.parametrize(("share", "dropped"), [(0.96, []), (1, ["channel"])])
def test_a_level_that_was_taking_over_may_go_on_but_not_stick(share, dropped):
    def channel(shares, seed):
        mobile = np.random.default_rng(seed).random(len(shares)) < shares
        return untimed(len(shares), seed).with_columns(channel=np.where(mobile, "mobile", "fixed"))

    history = channel(np.repeat([0, 0, 0, 0.9], 2_000), 0)
    assert stayfit.check_drift(history, channel(np.full(2_000, share), 1)).dropped == dropped


PRICED = [frame.with_columns(price=5000 + 500 * pl.col("d")) for frame in (OLD, NEW)]


@pytest.mark.parametrize(
    ("name", "broken", "fewest"),
    [
        ("price", pl.col("price") / 1000, 1),
        ("price", pl.col("price") * 100, 1),
        ("price", pl.col("price") * 3, 20),
        ("price", pl.col("price") - 40_000, 3),
        ("price", pl.lit(0), 5),
        ("b", pl.col("b") / 1000, 10),
        ("c", pl.col("c") / 1000, 5),
        ("c", pl.lit(1.0), 5),
        ("region", "r-" + pl.col("region"), 5),
        ("a", pl.when(pl.int_range(pl.len()) % 5 > 1).then("a"), 20),
    ],
)
def test_what_cannot_be_chance_is_dropped_at_any_size(name, broken, fewest):
    for rows in (fewest, 20, 499, 500):
        batch = PRICED[1][:rows].with_columns(broken.alias(name))
        assert stayfit.check_drift(PRICED[0], batch, target="y").dropped == [name], rows


def test_healthy_small_batches_pass(model):
    for rows in (1, 3, 20):
        for start in range(0, 2000, 20):
            assert stayfit.check_drift(model, NEW[start : start + rows]).dropped == []


def test_a_slow_series_may_pass_zero_but_not_shrink_to_it():
    steps = np.random.default_rng(0).normal(size=8000)
    degrees = pl.DataFrame({"degrees": signal.lfilter([1], [1, -0.99], steps), "y": steps})
    model = stayfit.refresh(degrees[:6000], target="y", trials=1, rules=False).model
    for start in range(6000, 8000, 20):
        batch = degrees[start : start + 20]
        assert stayfit.check_drift(model, batch).dropped == []
        assert stayfit.check_drift(model, batch / 1000).dropped == ["degrees"]


def test_blanks_are_judged_by_how_often_and_how_they_came_before():
    assert stayfit.check_drift(OLD, blank(NEW, "a", 0.2), target="y").dropped == ["a"]
    assert stayfit.check_drift(OLD, blank(NEW, "a", 0.05), target="y").dropped == []
    assert (
        stayfit.check_drift(blank(OLD, "a", 0.2), blank(NEW, "a", 0.45), target="y").dropped == []
    )
    outages = OLD.with_columns(pl.when(pl.int_range(pl.len()) % 500 >= 50).then("a"))
    assert stayfit.check_drift(outages, blank(NEW[:20], "a"), target="y").dropped == []
    assert stayfit.check_drift(outages, blank(NEW, "a"), target="y").dropped == ["a"]


@pytest.mark.parametrize(
    "store",
    [
        lambda x: x.astype(np.float32),
        lambda x: x.round(6),
        lambda x: x + np.random.default_rng(1).normal(0, 1e-14, x.shape),
    ],
)
def test_how_a_number_was_stored_is_no_drift(store):
    rng = np.random.default_rng(0)
    common = [[9.99, 14.99, 19.99], [0, 1 / 3, 2 / 3], [0.1, 0.1, 0.1]]
    old, new = (
        np.column_stack([rng.choice(values, rows, p=[0.94, 0.04, 0.02]) for values in common])
        for rows in (3000, 1500)
    )
    for pair in ((old, store(new)), (store(old), new)):
        drift = stayfit.check_drift(*pair)
        assert drift.dropped == drift.differential == []


@pytest.mark.parametrize(
    ("levels", "rows"), [(100, 700), (300, 3000), (400, 3000), (480, 3000), (4000, 60_000)]
)
def test_many_levels_are_no_drift_but_new_ones_are(levels, rows):
    for seed in range(5):
        codes = np.random.default_rng(seed).integers(levels, size=rows + 1500)
        frame = pl.DataFrame({"k": codes}).select(k=pl.format("K{}", "k"))
        drift = stayfit.check_drift(frame[:rows], frame[rows:])
        assert drift.dropped == drift.differential == []
    if levels == 300:
        renamed = stayfit.check_drift(frame[:rows], frame[rows:].select(k="new " + pl.col("k")))
        assert renamed.dropped == renamed.differential == ["k"]


def test_declared_codes_are_checked_as_levels():
    old, new = (
        frame.with_columns(region=10 * pl.col("region").rank("dense")) for frame in (OLD, NEW)
    )
    moved = new.with_columns(pl.col("region") + 1)
    assert stayfit.check_drift(old, new, target="y", categorical="region").dropped == []
    assert stayfit.check_drift(old, moved, target="y").dropped == []
    assert stayfit.check_drift(old, moved, target="y", categorical="region").dropped == ["region"]
