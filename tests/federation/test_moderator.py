from itertools import pairwise

import numpy as np
import pytest

from stayfit.federation.messages import from_bytes, to_bytes
from stayfit.federation.moderator import Moderator
from stayfit.federation.settings import Training
from stayfit.federation.simulation import InProcess


class Wire(InProcess):
    """A transport that sends bytes, keeps every reply, and can alter those of one site."""

    def __init__(self, members, absent=None, alter=None):
        super().__init__(members, absent or {})
        self.alter, self.replies = alter, []

    def ask(self, request, sites):
        replies = super().ask(from_bytes(to_bytes(request)), sites)
        replies = {name: from_bytes(to_bytes(reply)) for name, reply in replies.items()}
        if self.alter and "west" in replies:
            replies["west"] = self.alter(replies["west"])
        self.replies += replies.items()
        return replies


@pytest.fixture
def members(sites, make_site):
    return lambda **consent: {
        name: make_site(rows, seed=(at,), **consent)
        for at, (name, rows) in enumerate(sites.items())
    }


def played(wire, declaration, **training):
    moderator = Moderator(wire, declaration, Training(**{"rounds": 3} | training))
    moderator.run()
    return moderator.state


def numbers_in(value):
    if isinstance(value, dict):
        return [number for item in value.values() for number in numbers_in(item)]
    return np.ravel(value).tolist() if isinstance(value, np.ndarray | float) else []


@pytest.mark.parametrize("digests", ["private", "plain"])
def test_no_row_is_in_any_message(members, sites, declaration, digests):
    wire = Wire(members(digests=digests))
    played(wire, declaration, digests=digests)
    assert any(reply.get("digests") for _, reply in wire.replies)
    for name, site in wire.members.items():
        sent = np.float32(
            [n for who, reply in wire.replies if who == name for n in numbers_in(reply)]
        )
        pairs = set(pairwise(sent))
        raw = sites[name].select("a", "b").to_numpy()
        for rows in (raw, site.rows, site.held_rows, declaration.inputs.encode(site.rows)):
            assert not pairs & set(map(tuple, np.float32(rows[:, :2])))


def test_the_aggregate_is_the_mean_of_the_updates_weighted_by_rows(members, declaration):
    wire = Wire(members())
    moderator = Moderator(wire, declaration, Training(digests="off"))
    before = moderator.state.weights
    moderator.play_round()
    sent = [reply for _, reply in wire.replies if "update" in reply]
    mean = np.average([r["update"] for r in sent], axis=0, weights=[r["rows"] for r in sent])
    assert moderator.state.weights == pytest.approx(before + mean, abs=1e-6)


def changing(key, change):
    return lambda reply: reply | {key: change(reply[key])} if key in reply else reply


@pytest.mark.parametrize(
    ("alter", "reason"),
    [
        (changing("update", lambda update: update[:-1]), "shape"),
        (changing("update", lambda update: update * np.nan), "not finite"),
        (changing("update", lambda update: update + 1e30), "longer"),
        (changing("rows", lambda rows: -rows), "count of rows"),
        (changing("digests", lambda d: d | {"encoded": d["encoded"][:, 1:]}), "shape"),
        (changing("digests", lambda d: d | {"groups": d["groups"] + 9}), "class"),
        (lambda reply: {}, "no array"),
    ],
)
def test_an_unsound_reply_is_refused_and_the_round_goes_on(members, declaration, alter, reason):
    state = played(Wire(members(), alter=alter), declaration)
    assert [row["present"] for row in state.history] == [2, 2, 2]
    assert reason in state.members["west"].refused
    without = played(Wire(members(), {"west": range(1, 4)}), declaration)
    assert np.array_equal(state.weights, without.weights)


def test_a_site_without_digests_has_its_last_update_replayed(
    members, make_site, sites, declaration
):
    wire = Wire(members() | {"west": make_site(sites["west"], digests="off")})
    wire.absent = {"west": [3], "south": [3]}
    last = played(wire, declaration).history[-1]
    assert (last["replaced"], last["replayed"]) == (["south"], ["west"])


def test_withdrawn_digests_leave_the_moderator_and_its_checkpoint(members, declaration, tmp_path):
    wire = Wire(members(), {"west": [3]})
    moderator = Moderator(wire, declaration, Training(rounds=3))
    moderator.resume(tmp_path / "checkpoint")
    moderator.run(lambda row: wire.members["west"].ledger.withdraw())
    assert moderator.state.history[-1]["replayed"] == ["west"]
    stored = from_bytes((tmp_path / "checkpoint").read_bytes())["members"]
    assert [member["digests"] is None for member in stored] == [False, False, True]
    assert stored[2]["epsilon"] == 4
