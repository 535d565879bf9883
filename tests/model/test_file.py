import hashlib
import io
import json
import random
import re
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import stayfit
from stayfit import InputError
from stayfit.model import file
from stayfit.model.lightgbm_text import write_lightgbm
from stayfit.model.predictors import KINDS
from stayfit.model.predictors.domains import PerDomain
from stayfit.model.predictors.held import Anchor, Held, Tie
from stayfit.model.predictors.linked import Aggregate, Condition, Hop, Linked
from stayfit.model.predictors.projection import Linear, LinearMap, Projected
from stayfit.model.predictors.trees import Trees

ODD_VALUES = (None, -1, 0, 1, 2, 10**6, 2**70, 0.5, -1e308, "", "x", True, [], {}, [[]], [7])


@pytest.fixture(scope="module")
def rows(flights):
    rows = flights.select("date", "carrier", "hour", "humid", "wind_speed", "late")
    return rows.sample(1500, seed=0)


@pytest.fixture(scope="module")
def models(rows):
    model = stayfit.refresh(
        rows, target="late", trials=1, rules=False, space={"rounds": [12]}
    ).model
    schema, width = model.schema, len(model.schema.features)
    trees = Trees(write_lightgbm(model.predictor.generations[0].members[0], width), "logit")
    carrier = schema.features.index("carrier")
    codes = len(next(column.levels for column in schema.columns if column.levels)) + 1

    def terms(outputs):
        slopes, table = np.full((width, outputs), 1e-4), np.ones((codes, outputs))
        return LinearMap(np.zeros(width), slopes, slopes, (carrier,), (table,), np.zeros(outputs))

    anchor = Anchor(trees, np.arange(width), ((carrier, tuple(range(codes))),))
    hop, condition = Hop("past", ("carrier",), ("carrier",)), Condition(0, "hour", ">", limit=9)
    predictors = {
        "bag": model.predictor,
        "trees": trees,
        "domains": PerDomain(carrier, (1.0, 2.0), (trees, trees), trees),
        "held": Held(trees, anchor, Tie(0.1, 0.5), "logit"),
        "linear": Linear(terms(1), "logit"),
        "projected": Projected(terms(width), trees),
        "linked": Linked((Aggregate((hop,), "mean", "humid", (condition,)),), None, trees),
    }
    rules = stayfit.RuleTreeClassifier(max_rules=4, beta=1).fit(rows.drop("late"), rows["late"])
    joint = stayfit.federate({"a": rows[:700], "b": rows[700:]}, target="late", rounds=1)
    built = {kind: replace(model, predictor=predictor) for kind, predictor in predictors.items()}
    return built | {"rules": rules.model_, "network": joint.model}


def members_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, members, *, seal=False):
    """Zip the members. Sealing gives them the checksums that a careful forger would."""
    if seal:
        manifest = json.loads(members[file.MANIFEST])
        sums = {n: hashlib.sha256(c).hexdigest() for n, c in members.items() if n[0].isdigit()}
        members[file.MANIFEST] = json.dumps(manifest | {"checksums": sums}).encode()
        members[file.MANIFEST_CHECKSUM] = hashlib.sha256(members[file.MANIFEST]).hexdigest()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_model_predicts_the_same_and_saves_to_the_same_bytes(models, rows, kind, tmp_path):
    model, links = models[kind], {"past": rows}
    model.save(tmp_path / "m.stayfit")
    loaded = stayfit.load(tmp_path / "m.stayfit")
    assert (loaded.scores(rows, links=links) == model.scores(rows, links=links)).all()
    loaded.save(tmp_path / "again.stayfit")
    assert stayfit.load(tmp_path / "again.stayfit").to_bytes() == loaded.to_bytes()


def test_a_cut_or_flipped_file_is_refused_or_unharmed(models, rows, tmp_path):
    content, path = models["held"].to_bytes(), tmp_path / "m.stayfit"
    expected, chance = models["held"].scores(rows), random.Random(0)
    for _ in range(150):
        at = chance.randrange(len(content))
        path.write_bytes(content[:at])
        with pytest.raises(InputError, match="cut off"):
            stayfit.load(path)
        path.write_bytes(content[:at] + bytes([content[at] ^ 16]) + content[at + 1 :])
        try:
            loaded = stayfit.load(path)
        except InputError:
            continue
        assert (loaded.scores(rows) == expected).all()  # the bit was in a timestamp or the like


def test_an_edited_member_fails_its_checksum(models, tmp_path):
    members = members_of(models["trees"].to_bytes())
    for name, content in members.items():
        with pytest.raises(InputError, match="checksum"):
            stayfit.load(write(tmp_path / "m.stayfit", members | {name: content + b" "}))


@pytest.mark.parametrize(
    ("old", "new"), [(b'version": 2', b'version": 99'), (b'kind": "trees', b'kind": "os.system')]
)
def test_a_newer_file_asks_for_an_upgrade(models, tmp_path, old, new):
    members = members_of(models["trees"].to_bytes())
    members[file.MANIFEST] = members[file.MANIFEST].replace(old, new)
    with pytest.raises(InputError, match="Upgrade"):
        stayfit.load(write(tmp_path / "m.stayfit", members, seal=True))


def test_a_pickle_in_an_array_is_not_opened(models, tmp_path):
    members, buffer = members_of(models["linear"].to_bytes()), io.BytesIO()
    np.save(buffer, np.array([print], object))
    members["0-centre.npy"] = buffer.getvalue()
    with pytest.raises(InputError, match="other than numbers"):
        stayfit.load(write(tmp_path / "m.stayfit", members, seal=True))


@pytest.mark.parametrize("limit", ["MAX_UNPACKED", "MAX_MANIFEST", "MAX_MEMBERS"])
def test_a_file_past_a_limit_is_refused(models, tmp_path, monkeypatch, limit):
    models["trees"].save(tmp_path / "m.stayfit")
    monkeypatch.setattr(file, limit, 2)
    with pytest.raises(InputError, match="too large"):
        stayfit.load(tmp_path / "m.stayfit")


@pytest.mark.parametrize("key", ["num_leaves", "num_tree_per_iteration"])
def test_a_count_in_the_trees_claims_no_memory(models, tmp_path, key):
    members = members_of(models["trees"].to_bytes())
    text = members["0-trees.txt"].decode()
    members["0-trees.txt"] = re.sub(rf"{key}=\d+", f"{key}={10**15}", text, count=1).encode()
    with pytest.raises(InputError, match=r"leaves that it counts|fewer than their outputs"):
        stayfit.load(write(tmp_path / "m.stayfit", members, seal=True))


def forge_json(node, chance):
    if not isinstance(node, dict | list) or not node or chance.random() < 0.1:
        return chance.choice(ODD_VALUES)
    key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if chance.random() < 0.1:
        del node[key]
    else:
        node[key] = forge_json(node[key], chance)
    return node


def forge_array(content, chance):
    array, buffer = np.load(io.BytesIO(content)), io.BytesIO()
    value = chance.choice([-1, 10**6, np.nan, np.inf])
    forged = array[:-1], array[:1], array.T, array[None], array.astype(int), array + value
    np.save(buffer, chance.choice(forged))
    return buffer.getvalue()


def forge(members, chance):
    name = chance.choice([name for name in members if name[0].isdigit()])
    if chance.random() < 0.6:
        manifest = json.loads(members[file.MANIFEST])
        part = chance.choice(
            ["schema", "outcome", "predictor", "predictor", "profile", "provenance"]
        )
        manifest[part] = forge_json(manifest[part], chance)
        return members | {file.MANIFEST: json.dumps(manifest).encode()}
    if name.endswith(".npy"):
        return members | {name: forge_array(members[name], chance)}
    text = members[name]
    start, end = chance.choice([*re.finditer(rb"[-\d.]+", text[:4000])]).span()
    number = chance.choice([b"", b"-1", b"0", b"1 1", b"40", b"-40", b"nan", b"4294967296"])
    return members | {name: text[:start] + number + text[end:]}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_a_forged_file_is_refused_or_scores_every_row(models, rows, kind, tmp_path, seeds=150):
    members, refused = members_of(models[kind].to_bytes()), 0
    batch = rows.head(200).vstack(rows.clear(1))
    for seed in range(seeds):
        path = write(tmp_path / "m.stayfit", forge(members, random.Random(seed)), seal=True)
        try:
            model = stayfit.load(path)
            assert model.predict(batch, links={"past": batch}).shape == (len(batch),), seed
        except InputError:
            refused += 1
    assert 0 < refused < seeds
