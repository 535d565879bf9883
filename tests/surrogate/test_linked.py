import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stayfit import InputError
from stayfit.model.predictors.linked import Aggregate, Condition, Hop, Link, as_links, compute_all
from stayfit.surrogate.relational import find_paths, learn_aggregates
from stayfit.table.table import open_table

SUMMARIES = {
    "exists": lambda rows: float(bool(rows)),
    "count": len,
    "sum": sum,
    "mean": lambda rows: np.mean(rows or np.nan),
    "min": lambda rows: min(rows, default=np.nan),
    "max": lambda rows: max(rows, default=np.nan),
    "last": lambda rows: rows[-1] if rows else np.nan,
}


def shop(seed, customers=12, orders=60):
    rng = np.random.default_rng(seed)
    main = {"customer": np.arange(customers), "day": rng.integers(orders, size=customers)}
    placed = {
        "customer": rng.integers(customers + 2, size=orders).astype(float),
        "placed": np.arange(orders),
        "product": rng.integers(30, size=orders),
        "channel": rng.choice(["web", "shop", "phone"], orders),
    }
    products = {"product": np.arange(28).astype(str), "price": rng.uniform(1, 99, 28)}
    return pl.DataFrame(main), pl.DataFrame(placed), pl.DataFrame(products)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.sampled_from(list(SUMMARIES)))
def test_two_hops_equal_a_loop_over_the_earlier_rows(seed, function):
    main, orders, products = shop(seed)
    path = Hop("orders", ("customer",), ("customer",), "placed"), Hop("p", *[("product",)] * 2)
    column = "" if function in ("exists", "count") else "price"
    aggregate = Aggregate(path, function, column, (Condition(0, "channel", "=", "web"),))
    got = compute_all(
        [aggregate], open_table(main), as_links({"orders": orders, "p": products}), "day"
    )
    expected = [
        SUMMARIES[function](
            [
                products["price"][product]
                for buyer, placed, product, channel in orders.rows()
                if buyer == customer and placed < day and channel == "web" and product < 28
            ]
        )
        for customer, day in main.rows()
    ]
    np.testing.assert_allclose(got[:, 0], expected)


def test_the_tree_finds_a_test_two_hops_away_and_nothing_in_noise():
    main, orders, products = shop(0, customers=1500, orders=7000)
    links = as_links({"orders": (orders, "customer"), "products": (products, "product")})
    spent = np.zeros(1502)
    for customer, _, product, channel in orders.rows():
        if channel == "phone" and product < 28:
            spent[int(customer)] += products["price"][product]
    noise = np.random.default_rng(1).normal(size=(1500, 1))
    found, _ = learn_aggregates(open_table(main), links, None, spent[:1500, None] + 20 * noise)
    assert str(found[0]) == 'sum(orders.products.price where channel = "phone")'
    assert learn_aggregates(open_table(main), links, None, noise)[0] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "has no key"),
        ({"key": "client"}, 'no column "client"'),
        ({"key": {"buyer": "customer"}}, 'no column "buyer", the key of link "orders"'),
        ({"key": "customer", "time": "placed"}, "Pass time="),
        ({"key": "customer", "via": "stores"}, 'goes via "stores"'),
    ],
)
def test_a_link_that_cannot_be_followed_says_why(options, message):
    main, orders, _ = shop(0)
    with pytest.raises(InputError, match=message):
        find_paths(open_table(main), as_links({"orders": Link(orders, **options)}), None)
