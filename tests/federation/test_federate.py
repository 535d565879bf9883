import json
import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

import stayfit
from stayfit import InputError, StayfitError
from stayfit.federation.site import split
from stayfit.table.table import open_table

LEAVES = {"north": range(6, 41)}


def accuracy(run, rows):
    return np.mean(run.model.predict(rows) == rows["tree"].to_numpy())


@pytest.fixture(scope="module")
def run(sites):
    return stayfit.federate(sites, target="tree", absent=LEAVES)


@pytest.fixture(scope="module")
def without_digests(sites):
    """FedAvg with everyone, and with north gone."""
    return [stayfit.federate(sites, target="tree", digests="off", absent=a) for a in ({}, LEAVES)]


@pytest.mark.parametrize(
    "options", [{}, {"digests": "plain", "mix": "any"}, {"digests": "plain", "guidance": "learned"}]
)
def test_digests_keep_the_classes_of_a_site_that_left(sites, trees, without_digests, options):
    test = trees(rows=2000, seed=9)
    everyone, lost = (accuracy(run, test) for run in without_digests)
    kept = accuracy(stayfit.federate(sites, target="tree", absent=LEAVES, **options), test)
    assert everyone - lost > 0.2
    assert (kept - lost) / (everyone - lost) > 0.9


def test_learned_guidance_changes_the_replacement(sites):
    fixed, learned = (
        stayfit.federate(sites, target="tree", rounds=7, absent=LEAVES, guidance=guidance)
        for guidance in ("fixed", "learned")
    )
    assert fixed.table["loss"][-1] != learned.table["loss"][-1]


@pytest.mark.parametrize("digests", ["private", "plain"])
def test_a_numeric_target_survives_the_loss_of_its_high_values(digests):
    random = np.random.default_rng(0)
    x = random.normal(size=(6000, 3))
    y = 100 + 10 * (x @ [1, 2, 0]) + random.normal(0, 8, 6000)
    rows = pl.DataFrame(x).with_columns(y=y)
    sites = {
        "low": rows[1000:].filter(pl.col("y") < 100),
        "high": rows[1000:].filter(pl.col("y") >= 100),
    }

    def score(**options):
        run = stayfit.federate(sites, target="y", absent={"high": range(6, 41)}, **options)
        return r2_score(y[:1000], run.model.predict(rows[:1000]))

    best = LinearRegression().fit(x[1000:], y[1000:]).score(x[:1000], y[:1000])
    assert score(digests=digests) > best - 0.1 > score(digests="off")


def test_private_digests_do_not_steepen_a_noisy_numeric_target():
    def slope(seed):
        random = np.random.default_rng(seed)
        x = random.normal(size=(3000, 2))
        rows = pl.DataFrame(x).with_columns(y=x[:, 0] + random.normal(0, 2, 3000))
        sites = {"large": rows[500:], "small": rows[:500]}
        run = stayfit.federate(sites, target="y", absent={"large": range(11, 41)})
        return np.polyfit(x[:, 0], run.model.predict(rows), 1)[0]

    assert np.mean([slope(seed) for seed in range(3)]) == pytest.approx(1, abs=0.1)


def test_sites_of_one_class_each_are_shown_by_their_loss(trees):
    sites = {name: trees((name,), seed=len(name)) for name in ("ash", "birch")}
    run = stayfit.federate(sites, target="tree", rounds=2)
    assert run.sites["federated"].null_count() == 2
    assert "log loss federated" in repr(run)


@pytest.mark.parametrize("target", ["tree", "c"])
def test_numbers_too_large_to_scale_are_named(trees, target):
    rows = trees().with_columns(pl.col("c") * 1e200)
    with pytest.raises(InputError, match='"c" holds numbers as large as'):
        stayfit.federate({"north": rows}, target=target)


def test_the_result_tells_who_was_absent_and_what_each_site_gains(run, sites):
    assert run.table["replaced"].to_list() == [[]] * 5 + [["north"]] * 35
    north = run.sites.row(0, named=True)
    assert (north["rounds_present"], north["epsilon"], north["digests"]) == (5, 4, "private")
    assert north["lost_classes"] == ["cedar", "elm"]
    assert north["rows"] + north["held_out"] == 900
    held = sites["north"][split(open_table(sites["north"]), sites["north"].columns).held]
    assert north["federated"] == pytest.approx(accuracy(run, held))
    assert north["alone"] > 0.98  # its two classes are nearly six σ apart
    assert "6 to 40" in run.to_html()
    assert len(json.loads(run.to_json())["table"]) == 40


def test_the_model_is_an_ordinary_one(run, trees, tmp_path):
    rows = trees(seed=9)
    run.model.save(tmp_path / "model.stayfit")
    expected = run.model.predict_proba(rows)
    for model in (stayfit.load(tmp_path / "model.stayfit"), pickle.loads(pickle.dumps(run.model))):
        assert np.array_equal(model.predict_proba(rows[:, ::-1]), expected)
    assert run.model.predict_proba(rows.row(0, named=True)) == pytest.approx(expected[:1])
    odd = {"a": None, "b": 1e308, "c": 0, "soil": "peat"}
    assert run.model.predict_proba(odd).sum() == pytest.approx(1)
    assert set([*stayfit.explain(run.model, rows.head(60)).importance][:2]) == {"a", "b"}
    guess = np.full((len(rows), 4), 0.25)
    assert (
        stayfit.compare(rows, target="tree", baseline=guess, candidate=run.model).verdict == "pass"
    )


def test_a_federated_baseline_is_the_starting_point(run, sites):
    fresh = stayfit.federate(sites, target="tree", rounds=1)
    warm = stayfit.federate(sites, target="tree", rounds=1, baseline=run.model)
    assert warm.table["loss"][0] < fresh.table["loss"][0] / 2
    assert warm.sites["baseline_loss"].to_list() == pytest.approx(run.sites["federated_loss"], 1e-4)


def test_a_resumed_run_equals_an_unbroken_one(run, sites, tmp_path):
    given = {"target": "tree", "absent": LEAVES, "checkpoint": tmp_path / "checkpoint"}
    stayfit.federate(sites, rounds=8, **given)
    resumed = stayfit.federate(dict(reversed(sites.items())), **given)
    assert resumed.model.to_bytes() == run.model.to_bytes()
    assert resumed.table.equals(run.table)
    with pytest.raises(InputError, match='differs in "seed"'):
        stayfit.federate(sites, seed=1, **given)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda rows: rows.drop("b"), 'no column "b"'),
        (lambda rows: rows.with_columns(b=pl.lit("tall")), "numbers are expected"),
        (lambda rows: rows.clear(), "empty"),
    ],
)
def test_a_site_with_another_schema_is_refused(sites, spoil, reason):
    run = stayfit.federate(sites | {"west": spoil(sites["west"])}, target="tree", rounds=2)
    assert run.table["present"].to_list() == [2, 2]
    assert reason in run.sites["refused"][2]
    assert "was refused" in repr(run)


def test_tiny_sites_take_part(sites, trees):
    tiny = {"one": trees(rows=1), "few": trees(rows=12).to_pandas()}
    run = stayfit.federate(sites | tiny, target="tree", rounds=3, absent={"one": [3]})
    assert run.table["present"].to_list() == [5, 5, 4]
    assert run.table["replayed"][-1].to_list() == ["one"]
    assert "its last update" in run.to_html()


def test_a_round_that_nobody_answers_is_reported(sites):
    run = stayfit.federate(sites, target="tree", rounds=3, absent=dict.fromkeys(sites, (2,)))
    assert "Nobody answered in round 2." in repr(run)
    with pytest.raises(StayfitError, match="Nobody answered in any round"):
        stayfit.federate(sites, target="tree", rounds=1, absent=dict.fromkeys(sites, (1,)))


def test_a_site_s_name_stays_text(sites):
    run = stayfit.federate({"<script>": sites["north"]}, target="tree", rounds=1)
    assert "<script>" not in run.to_html()
    assert "&lt;script&gt;" in run.to_html()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "trees"}, 'Did you mean "tree"'),
        ({"absent": {"nort": [1]}}, 'Did you mean "north"'),
        ({"absent": {"north": range(3)}}, "at least 1"),
        ({"digests": "secret"}, "digests cannot be"),
        ({"mix": "any"}, "is for plain digests"),
        ({"epsilon": 0}, "epsilon"),
        ({"rounds": 0}, "rounds"),
        ({"digest_rows": 2}, "at least 4"),
        ({"schema": {"target": "tree", "columns": []}}, "not usable"),
        ({"schema": "absent.json"}, "cannot be read"),
        ({"baseline": [0, 1]}, "must be a model"),
    ],
)
def test_bad_options_are_named(sites, options, message):
    with pytest.raises(InputError, match=message):
        stayfit.federate(sites, **{"target": "tree"} | options)


def test_simulate_runs_on_the_flights_without_arguments(cli):
    done = cli("federate", "simulate", "--rounds", 4, "--json", "--out", "out")
    rounds = json.loads(done.out)["table"]
    assert [row["absent"] for row in rounds] == [[], [], ["JFK"], ["JFK"]]
    assert rounds[-1]["score"] > 0.6
    assert "origin" not in stayfit.load("out/model.stayfit").feature_names_in_


def test_simulate_takes_several_files_or_a_site_column(cli, sites, tmp_path):
    for name, rows in sites.items():
        rows.write_csv(tmp_path / f"{name}.csv")
    pl.concat(rows.with_columns(place=pl.lit(n)) for n, rows in sites.items()).write_csv("all.csv")
    (tmp_path / "run.toml").write_text("[federate]\nrounds = 5\n")
    flags = ["--target", "tree", "--absent", "north=2,4-", "--config", "run.toml", "--json"]
    by_file = cli("federate", "simulate", "north.csv", "south.csv", "west.csv", *flags)
    by_column = cli("federate", "simulate", "all.csv", "--site", "place", *flags, "--out", "out")
    rounds = json.loads(by_file.out)["table"]
    assert rounds == json.loads(by_column.out)["table"]
    assert [row["present"] for row in rounds] == [3, 2, 3, 2, 2]
    scored = cli("predict", "out/model.stayfit", "north.csv")
    assert (scored.code, len(scored.out.splitlines())) == (0, 901)
    assert cli("federate", "simulate", "--absent", "JFK").code == 2
    assert "given twice" in cli("federate", "simulate", "north.csv", "./north.csv", *flags).err


def test_simulate_takes_the_target_from_a_schema(cli, sites, declaration, tmp_path):
    (tmp_path / "schema.json").write_text(declaration.to_json())
    pl.concat(rows.with_columns(place=pl.lit(n)) for n, rows in sites.items()).write_csv("all.csv")
    flags = ["--site", "place", "--schema", "schema.json", "--rounds", 1, "--json"]
    done = json.loads(cli("federate", "simulate", "all.csv", *flags).out)
    assert (done["schema"], done["table"][0]["present"]) == (declaration.to_dict(), 3)
