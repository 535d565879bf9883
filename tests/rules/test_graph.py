"""The graph, its dynamic program and its flow program, against independent answers."""

import itertools
from functools import cache

import numpy as np
import pytest
from scipy.optimize import linprog, minimize
from scipy.stats import entropy

from stayfit.rules import costs, growth
from stayfit.rules.costs import Impurity
from stayfit.rules.graph import ROOT, Graph
from stayfit.rules.kernels import MISSING
from stayfit.rules.programs import simplex_least_squares, solve_flow
from stayfit.rules.space import Space

GINI = Impurity(entropy=0, gini=1)


def small(seed, rows=240, sizes=(3, 3, 2), classes=2, **limits):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, sizes, (rows, len(sizes))).astype(np.uint8)
    scores = rng.normal(size=(*sizes, classes))[tuple(codes.T)] + rng.gumbel(size=(rows, classes))
    bins = tuple((1 << size) - 1 | 1 << MISSING for size in sizes)
    names = tuple(map(str, range(len(sizes))))
    space = Space(codes, np.arange(len(sizes)) == 0, bins, names, **limits)
    return space, scores.argmax(axis=1), rng.uniform(0.5, 2, rows)


def covered(space, path):
    tests = [mask >> space.codes[:, feature].astype(np.int64) & 1 for feature, mask in path]
    return np.all([np.ones(len(space.codes)), *tests], axis=0)


def brute_force(space, leaf_cost, most):
    @cache
    def best(rows, size):
        at = np.array(rows)
        options = [leaf_cost(at)]
        for codes in space.codes[at].T if size > 1 else ():
            values = np.unique(codes)
            for count in range(1, len(values)):
                for chosen in itertools.combinations(values[1:], count):
                    inside = np.isin(codes, chosen)
                    left, right = tuple(at[inside]), tuple(at[~inside])
                    if min(len(left), len(right)) >= space.support:
                        options += [best(left, i) + best(right, size - i) for i in range(1, size)]
        return min(options)

    return best(tuple(range(len(space.codes))), most)


FORMULAS = {
    GINI: lambda mass: mass.sum() - (mass**2).sum() / mass.sum(),
    Impurity(): lambda mass: mass.sum() * entropy(mass),
    Impurity(errors=1, entropy=0): lambda mass: mass.sum() - mass.max(),
}


@pytest.mark.parametrize("impurity", FORMULAS)
@pytest.mark.parametrize(("seed", "classes"), [(0, 2), (1, 3)])
def test_the_whole_graph_gives_the_brute_force_optimum(seed, classes, impurity):
    space, labels, weights = small(seed, classes=classes, support=15)
    graph = Graph(space, costs.class_cost(costs.one_hot(labels, weights, classes), impurity))
    assert growth.enumerate_all(graph, growth.Effort())
    expected = brute_force(
        space, lambda rows: FORMULAS[impurity](np.bincount(labels[rows], weights[rows])), 5
    )
    assert graph.solve(5).costs[1:].min() == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_growth_comes_within_a_percent_of_the_optimum(seed):
    space, labels, weights = small(seed, rows=2000, sizes=(3, 4, 3))
    objective = costs.class_cost(costs.one_hot(labels, weights, 2), Impurity())
    whole, grown = Graph(space, objective), Graph(space, objective)
    assert growth.enumerate_all(whole, growth.Effort())
    growth.grow(grown, 6, growth.ROUNDS, growth.Effort())
    assert grown.solve(6).costs.min() <= 1.01 * whole.solve(6).costs.min()


@pytest.mark.parametrize("seed", range(4))
def test_the_flow_program_matches_the_program_with_a_row_for_each_row(seed):
    space, labels, _ = small(seed)
    graph = Graph(space, costs.class_cost(costs.one_hot(labels, np.ones(240), 2), GINI))
    assert growth.enumerate_all(graph, growth.Effort())
    covers = np.column_stack([covered(space, path) for path in graph.paths]).astype(float)
    same_class = labels[:, None] == labels
    shares = same_class @ covers / covers.sum(axis=0)
    per_row = linprog(
        -(covers * shares).sum(axis=0), np.ones((1, len(graph.paths))), [5], covers, np.ones(240)
    )
    nodes = np.arange(len(graph.paths))
    relaxed, _ = solve_flow(graph.arcs, nodes, graph.costs, 5, integer=False)
    integer, _ = solve_flow(graph.arcs, nodes, graph.costs, 5)
    assert covers @ relaxed == pytest.approx(1)
    assert 240 + per_row.fun - 1e-6 <= relaxed @ graph.costs <= 1.005 * (240 + per_row.fun)
    assert integer @ graph.costs == pytest.approx(graph.solve(5).costs.min(), rel=3e-3)


@pytest.mark.parametrize("seed", range(3))
def test_every_node_totals_the_rows_that_it_covers(seed):
    space, labels, weights = small(seed, rows=1001, sizes=(20, 62, 9), classes=3, support=5)
    space.codes[::7, 1] = MISSING
    objective = costs.class_cost(costs.one_hot(labels, weights, 3), Impurity())
    graph = Graph(space, objective)
    growth.grow(graph, 6, 3, growth.Effort())
    expected = [objective.stats[covered(space, path)].sum(axis=0) for path in graph.paths]
    assert graph.totals == pytest.approx(np.array(expected), abs=1e-8)
    for node in range(0, len(graph.paths), 9):
        for change, feature, mask in graph.ranked(node):
            if sides := graph.split(node, feature, mask):
                assert graph.costs[list(sides)].sum() - graph.costs[node] == pytest.approx(change)


def test_a_scan_finds_a_range_and_the_side_of_missing_values():
    space, _, weights = small(0, rows=3000, sizes=(2, 30))
    space.codes[::9, 1] = MISSING
    labels = np.isin(space.codes[:, 1], [*range(8, 19), MISSING]).astype(int)
    graph = Graph(space, costs.class_cost(costs.one_hot(labels, weights, 2), Impurity()))
    _, feature, mask = graph.ranked(ROOT)[0]
    assert graph.costs[ROOT] > 1000
    assert all(graph.costs[side] < 1e-6 for side in graph.split(ROOT, feature, mask))


def test_a_linear_rule_costs_its_ridge_objective():
    rng = np.random.default_rng(0)
    inputs, target, weights = rng.normal(size=(50, 3)), rng.normal(size=50), rng.uniform(1, 2, 50)
    objective = costs.linear_cost(inputs, target, weights, 10.0)
    best = minimize(
        lambda b: weights @ (target - b[0] - inputs @ b[1:]) ** 2 + 10 * b[1:] @ b[1:], np.zeros(4)
    )
    assert objective.price(objective.stats.sum(axis=0)[None])[0] == pytest.approx(best.fun)


def test_a_mixture_rule_costs_its_change_in_the_quadratic_objective():
    rng = np.random.default_rng(0)
    labels, residual = rng.integers(0, 3, 60), rng.uniform(0, 1, 60)
    objective = costs.mixture_cost(costs.one_hot(labels, np.ones(60), 3), residual, 0.4)
    shares = (np.bincount(labels) / 60)[labels]
    expected = ((residual - 0.4 * shares) ** 2).sum() - (residual**2).sum()
    assert objective.price(objective.stats.sum(axis=0)[None])[0] == pytest.approx(expected)


def test_tree_weights_solve_the_quadratic_program():
    rng = np.random.default_rng(0)
    votes, weights = rng.uniform(0, [1, 1, 0.9, 0.2], (200, 4)), rng.uniform(1, 2, 200)
    expected = minimize(
        lambda w: weights @ (1 - votes @ w) ** 2,
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
    )
    assert simplex_least_squares(votes, weights) == pytest.approx(expected.x, abs=1e-3)


def test_shares_of_nearly_equal_trees_are_optimal():
    rng = np.random.default_rng(0)
    votes = 0.5 + 0.01 * rng.normal(size=(5000, 1)) + 1e-3 * rng.normal(size=(5000, 6))
    votes[:, 5] = votes[:, 4]
    shares = simplex_least_squares(votes, np.ones(5000))
    slopes = (1 - votes).T @ (1 - votes @ shares) / 5000
    assert shares.sum() == pytest.approx(1)
    assert slopes[shares > 0] == pytest.approx(slopes.min(), abs=1e-8)
