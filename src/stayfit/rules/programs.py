"""The linear, quadratic and integer programs of the rule search.

They call highspy, since the HiGHS inside SciPy is older and can print to standard output.
"""

from dataclasses import dataclass

import highspy
import numpy as np
from scipy import optimize, sparse

from stayfit.rules.graph import ROOT

# The integer program stops at this relative gap, or after this many branch-and-bound nodes.
# A limit on nodes, unlike one on seconds, gives the same answer on every machine.
MIP_GAP = 2e-3
MIP_NODES = 200
# A linear program here takes hundreds of iterations. One that takes this many is cycling.
SIMPLEX_ITERATIONS = 200_000


@dataclass(frozen=True)
class SharedConstraints:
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
    rows: SharedConstraints | None = None,
    seconds: float = np.inf,
    *,
    integer: bool = True,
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
    The weights of the rules and the flows on the arcs. An integer program that meets a limit gives
    its best answer so far. None if there is no such answer, or if a linear one was not solved.
    """
    rows = rows or SharedConstraints(np.zeros((0, len(nodes))), np.zeros(0), np.zeros(0))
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
    inflow = (places == ROOT).astype(float)
    size = len(nodes) + len(arcs)
    solver = _load(
        np.concatenate([costs, np.zeros(len(arcs)), rows.penalties]),
        matrix,
        np.concatenate([inflow, np.full(len(usage), -np.inf)]),
        np.concatenate([inflow, [most], rows.limits]),
        integers=size if integer else 0,
    )
    solved = _run(solver, seconds)
    feasible = solver.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible
    if not (solved or (integer and feasible)):
        return None
    solution = np.array(solver.getSolution().col_value)
    return solution[: len(nodes)], solution[len(nodes) : size]


def solve_master(
    costs: np.ndarray, rows: SharedConstraints, seconds: float
) -> tuple[float, np.ndarray] | None:
    """Mix whole trees at the least cost. Return it and each constraint's price, if it is solved."""
    count = len(rows.limits)
    matrix = np.block([[rows.usage, -np.eye(count)], [np.ones(len(costs)), np.zeros(count)]])
    lower, upper = np.append(np.full(count, -np.inf), 1), np.append(rows.limits, 1)
    solver = _load(np.concatenate([costs, rows.penalties]), matrix, lower, upper)
    if not _run(solver, seconds):
        return None
    return solver.getObjectiveValue(), -np.array(solver.getSolution().row_dual[:count])


def simplex_least_squares(votes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the shares w ≥ 0 with Σw = 1 that minimise Σ weights·(1 - votes·w)².

    With M = 1 - votes that is |Mw|². The u ≥ 0 that minimises |Mu|² + (Σu - 1)² is a multiple of
    the best w, so non-negative least squares solves it exactly.
    """
    count = votes.shape[1]
    misses = 1 - votes
    gram = (misses.T * weights) @ misses / weights.sum() + 1e-9 * np.eye(count)
    matrix = np.vstack([np.linalg.cholesky(gram).T, np.ones(count)])
    try:
        shares, _ = optimize.nnls(matrix, np.append(np.zeros(count), 1), maxiter=100 * count)
    except RuntimeError:  # out of iterations; the best single tree is still a valid answer
        shares = np.eye(count)[gram.diagonal().argmin()]
    return shares / shares.sum()


def _run(solver: highspy.Highs, seconds: float) -> bool:
    """Solve within the time, and say whether the answer is optimal."""
    solver.setOptionValue("time_limit", float(seconds))
    solver.run()
    return solver.getModelStatus() == highspy.HighsModelStatus.kOptimal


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
    solver.setOptionValue("simplex_iteration_limit", SIMPLEX_ITERATIONS)
    solver.passModel(program)
    return solver
