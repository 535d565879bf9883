"""The linear, quadratic and integer programs of the rule search, solved by HiGHS."""

from dataclasses import dataclass

import highspy
import numpy as np
from scipy import sparse

from stayfit.rules.graph import ROOT

# The integer program stops at this relative gap, or after this many branch-and-bound nodes.
# A limit on nodes, unlike one on seconds, gives the same answer on every machine.
MIP_GAP = 2e-3
MIP_NODES = 200


@dataclass(frozen=True)
class Rows:
    """Constraints across rules: `usage` (constraints by choices) may sum to at most `limits`.

    Each may be exceeded at its price in `penalties`, so that a program always has an answer.
    """

    usage: np.ndarray
    limits: np.ndarray
    penalties: np.ndarray


def solve_flow(
    arcs: np.ndarray,
    nodes: np.ndarray,
    costs: np.ndarray,
    most: int,
    rows: Rows | None = None,
    *,
    integer: bool = True,
    seconds: float = np.inf,
) -> tuple[np.ndarray, np.ndarray] | None:
    """Choose rule weights z by sending one unit of flow from the root through the arcs.

    At each node z + outflow = inflow, and an arc passes its flow to both of its sides. So the
    weights of the rules that cover a row sum to 1, for every possible row.

    Parameters
    ----------
    nodes, costs
        The node and the cost of each candidate rule. A node may come once for each label.
    most
        The limit on Σz.

    Returns
    -------
    The weights of the rules and the flows on the arcs; None if the time ran out before any.
    """
    rows = rows or Rows(np.zeros((0, len(nodes))), np.zeros(0), np.zeros(0))
    ends = np.concatenate([nodes, arcs[:, 0], arcs[:, 1], arcs[:, 2]])
    places, balance_of = np.unique(ends, return_inverse=True)
    variables = np.concatenate([np.arange(len(nodes)), *[len(nodes) + np.arange(len(arcs))] * 3])
    signs = np.repeat([1.0, -1.0], [len(nodes) + len(arcs), 2 * len(arcs)])
    balance = sparse.csc_array((signs, (balance_of, variables)))
    usage = np.pad(np.vstack([np.ones(len(nodes)), rows.usage]), ((0, 0), (0, len(arcs))))
    slack = -np.eye(len(usage))[:, 1:]
    matrix = sparse.vstack(
        [
            sparse.hstack([balance, np.zeros((len(places), slack.shape[1]))]),
            np.hstack([usage, slack]),
        ]
    )
    inflow, size = (places == ROOT).astype(float), len(nodes) + len(arcs)
    solver = _load(
        np.concatenate([costs, np.zeros(len(arcs)), rows.penalties]),
        matrix,
        np.concatenate([inflow, np.full(len(usage), -np.inf)]),
        np.concatenate([inflow, [most], rows.limits]),
        integers=size if integer else 0,
    )
    solver.setOptionValue("time_limit", float(seconds))
    solver.run()
    if not solver.getSolution().value_valid:
        return None
    solution = np.array(solver.getSolution().col_value)
    return solution[: len(nodes)], solution[len(nodes) : size]


def solve_master(costs: np.ndarray, rows: Rows) -> tuple[float, np.ndarray]:
    """Mix whole trees at the least cost. Return that cost and the price of each constraint."""
    count = len(rows.limits)
    matrix = np.block([[rows.usage, -np.eye(count)], [np.ones(len(costs)), np.zeros(count)]])
    lower, upper = np.append(np.full(count, -np.inf), 1), np.append(rows.limits, 1)
    solver = _load(np.concatenate([costs, rows.penalties]), matrix, lower, upper)
    solver.run()
    return solver.getObjectiveValue(), -np.array(solver.getSolution().row_dual[:count])


def simplex_least_squares(votes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the shares w ≥ 0 with Σw = 1 that minimise Σ weights·(1 - votes·w)²."""
    count = votes.shape[1]
    misses = 1 - votes
    gram = (misses.T * weights) @ misses / weights.sum() + 1e-9 * np.eye(count)
    solver = _load(np.zeros(count), np.ones((1, count)), np.ones(1), np.ones(1))
    half = sparse.csc_array(np.tril(gram))
    solver.passHessian(
        count,
        half.nnz,
        int(highspy.HessianFormat.kTriangular),
        half.indptr,
        half.indices,
        half.data,
    )
    solver.run()
    shares = np.clip(solver.getSolution().col_value, 0, None)
    return shares / shares.sum()


def _load(
    costs: np.ndarray,
    matrix: np.ndarray | sparse.sparray,
    lower: np.ndarray,
    upper: np.ndarray,
    integers: int = 0,
) -> highspy.Highs:
    """Set up a minimum over x ≥ 0 with lower ≤ matrix·x ≤ upper, the first `integers` 0 or 1."""
    columns = sparse.csc_array(matrix)
    binary = np.arange(len(costs)) < integers
    program = highspy.HighsLp()
    program.num_row_, program.num_col_ = columns.shape
    program.col_cost_, program.col_lower_ = costs, np.zeros(len(costs))
    program.col_upper_ = np.where(binary, 1.0, np.inf)
    program.row_lower_, program.row_upper_ = lower, upper
    program.a_matrix_.start_, program.a_matrix_.index_ = columns.indptr, columns.indices
    program.a_matrix_.value_ = columns.data
    if integers:
        program.integrality_ = [highspy.HighsVarType(int(flag)) for flag in binary]
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("mip_rel_gap", MIP_GAP)
    solver.setOptionValue("mip_max_nodes", MIP_NODES)
    solver.passModel(program)
    return solver
