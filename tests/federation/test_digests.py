import math
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from stayfit import InputError
from stayfit.federation import privacy
from stayfit.federation.digests import bucket_sums, plain_digests, private_digests
from stayfit.federation.ledger import Ledger
from stayfit.federation.privacy import RandomSource
from stayfit.federation.settings import Training
from stayfit.learning.metrics import auc


def seeded(seed=0):
    return RandomSource(np.random.default_rng(seed).bytes)


def ask(site, fields=(), **training):
    request = {"task": "digests", "round": 1, "schema": site.declaration.hash} | dict(fields)
    return site.answer(request | {"training": asdict(Training(**training))})


@pytest.mark.parametrize("epsilon", [0.5, 1, 4, 10])
def test_both_releases_together_cost_epsilon_by_an_independent_accountant(epsilon):
    accounting = pytest.importorskip("dp_accounting")
    sigma = accounting.get_sigma_gaussian(epsilon, 1e-5)
    assert 1 / privacy.strength(epsilon) == pytest.approx(sigma, 1e-6)
    count_noise, sum_noise = privacy.noise_scales(epsilon, radius=3.0)
    accountant = accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    accountant.compose(accounting.GaussianDpEvent(count_noise / math.sqrt(2)))
    accountant.compose(accounting.GaussianDpEvent(sum_noise / (2 * 3.0)))
    assert accountant.get_epsilon(1e-5) == pytest.approx(epsilon, rel=2e-3)


@given(st.integers(0, 10_000), st.sampled_from([0.1, 1, 100]), st.booleans())
def test_replacing_a_row_moves_the_sums_by_at_most_twice_the_radius(seed, size, mirrored):
    random = np.random.default_rng(seed)
    values, groups, draws = (
        random.normal(0, size, (50, 4)),
        random.integers(3, size=50),
        random.random(50),
    )
    buckets = np.array([3, 0, 1])
    before = bucket_sums(values, groups, buckets, 2.0, draws)
    values[0] = -values[0] if mirrored else random.normal(0, size, 4)
    groups[0] = groups[0] if mirrored else random.integers(3)
    assert np.linalg.norm(bucket_sums(values, groups, buckets, 2.0, draws) - before) <= 4 + 1e-9


def test_digests_carry_the_noise_that_is_accounted_for(declaration):
    encoded, y = np.zeros((20_000, declaration.inputs.width)), np.zeros(20_000, int)
    digests = private_digests(declaration, encoded, y, 50, 4.0, seeded())
    sigma = pytest.importorskip("dp_accounting").get_sigma_gaussian(4.0, 1e-5)
    expected = 2 * math.sqrt(4) * sigma / math.sqrt(0.3)
    sums = (digests.encoded * digests.counts[:, None]).ravel()
    assert stats.kstest(sums / expected, "norm").pvalue > 0.01
    assert sums.std() == pytest.approx(expected, rel=0.05)


def test_plain_digests_keep_each_class_s_mean_and_spread_and_drop_tiny_classes(declaration):
    encoded = np.random.default_rng(0).normal(1, 2, (4003, declaration.inputs.width))
    y = np.repeat([0, 1], [4000, 3])
    digests = plain_digests(declaration, encoded, y, 8, seeded())
    assert digests.groups.tolist() == [0] * 500
    assert digests.encoded.mean(axis=0) == pytest.approx(encoded[:4000].mean(axis=0), abs=1e-4)
    assert digests.encoded.std() == pytest.approx(2, rel=0.05)


def test_membership_shows_in_plain_digests_and_not_in_private_ones(declaration):
    random, member = np.random.default_rng(0), np.arange(400) < 200
    wide = type(declaration)(
        "y", tuple(type(declaration.columns[0])(f"x{j}", "number") for j in range(60)), (0, 1)
    )

    def attack(make):
        rows = wide.inputs.encode(random.normal(size=(400, 60)))
        return auc(member, (rows @ make(rows[member], np.zeros(200, int)).encoded.T).max(axis=1))

    assert attack(lambda x, y: plain_digests(wide, x, y, 4, seeded())) > 0.8
    private = [
        attack(lambda x, y, s=s: private_digests(wide, x, y, 128, 4, seeded(s))) for s in range(20)
    ]
    assert np.mean(private) < 0.58


def test_a_real_site_s_noise_does_not_follow_from_the_moderator_s_seed(make_site, trees):
    assert ask(make_site(trees()), seed=1)["offer"] != ask(make_site(trees()), seed=1)["offer"]


def test_a_restart_or_another_request_gets_the_same_digests(make_site, trees, tmp_path):
    path = tmp_path / "ledger.json"
    started_early = make_site(trees(), Ledger.open(path))
    first = ask(make_site(trees(), Ledger.open(path)))
    assert ask(started_early)["offer"] == first["offer"]
    again = ask(make_site(trees(), Ledger.open(path), new_release=True), epsilon=1, digest_rows=16)
    assert np.array_equal(first["digests"]["encoded"], again["digests"]["encoded"])
    assert again["epsilon"] == Ledger.open(path).epsilon == 4


def test_new_rows_are_released_only_with_consent_and_add_to_the_total(make_site, trees):
    ledger = Ledger()
    first = ask(make_site(trees(), ledger))
    assert ask(make_site(trees(seed=1), ledger))["offer"] == first["offer"]
    second = ask(make_site(trees(seed=1), ledger, new_release=True))
    assert second["offer"] != first["offer"]
    assert second["epsilon"] == 8


def test_a_withdrawal_lasts_and_does_not_reset_the_ledger(make_site, trees, tmp_path):
    path = tmp_path / "ledger.json"
    ask(make_site(trees(), Ledger.open(path)))
    Ledger.open(path).withdraw()
    reply = ask(make_site(trees(), Ledger.open(path)))
    assert (reply["digests"], reply["epsilon"]) == (None, 4)


def test_a_running_site_heeds_a_withdrawal_by_another_process(make_site, trees, tmp_path):
    path = tmp_path / "ledger.json"
    site = make_site(trees(), Ledger.open(path))
    training = {
        "task": "train",
        "weights": np.zeros(site.declaration.size, "f4"),
        "decay": 0,
        "steps": 1,
    }
    offer = ask(site)["offer"]
    assert ask(site, training)["offer"] == offer
    Ledger.open(path).withdraw()
    assert ask(site, training)["offer"] == "none"


def test_private_digests_serve_until_a_site_consents_to_release_plain_ones(make_site, trees):
    ledger = Ledger()
    first = ask(make_site(trees(), ledger))
    assert not make_site(trees(), ledger).lacks_consent
    site = make_site(trees(), ledger, digests="plain")
    assert site.lacks_consent
    reply = ask(site, digests="plain")
    assert (reply["offer"], reply["epsilon"]) == (first["offer"], 4)


def test_a_site_gives_no_more_than_it_consents_to(make_site, trees):
    guarded = ask(make_site(trees(), epsilon=2.0), digests="plain", epsilon=50)
    assert guarded["digests"]["noise"] > 0
    assert guarded["epsilon"] == 2
    ledger = Ledger()
    opted_in = ask(make_site(trees(), ledger, digests="plain"), digests="plain")
    assert (opted_in["digests"]["noise"], opted_in["epsilon"]) == (0, None)
    assert ask(make_site(trees(), ledger), digests="plain")["digests"] is None


def test_a_site_refuses_to_mix_fewer_than_four_rows(make_site, trees):
    site = make_site(trees(), digests="plain")
    request = {"task": "digests", "round": 1, "schema": site.declaration.hash}
    reply = site.answer(request | {"training": {"digests": "plain", "digest_rows": 2}})
    assert "at least 4" in reply["refused"]


def test_a_damaged_ledger_is_not_taken_for_an_empty_one(tmp_path):
    (path := tmp_path / "ledger.json").write_text('{"releases": [')
    with pytest.raises(InputError, match="damaged"):
        Ledger.open(path)
