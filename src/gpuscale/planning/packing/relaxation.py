"""HiGHS, and the relaxation of a packing problem that gives its lower bound."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import highspy
import numpy as np

from gpuscale.planning.packing.knapsack import Floats, Knapsack
from gpuscale.planning.packing.problem import Problem

_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "mip_max_nodes": 100,
    "mip_rel_gap": 5e-3,
    "mip_pscost_minreliable": 0,
    "mip_allow_restart": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "simplex_iteration_limit": 200_000,
}
INFINITY = highspy.kHighsInf


def new_program() -> Any:
    highs = highspy.Highs()  # type: ignore[no-untyped-call]
    for option, value in _OPTIONS.items():
        highs.setOptionValue(option, value)
    return highs


def add_column(highs: Any, cost: float, entries: Iterable[tuple[int, float]]) -> None:
    rows, values = zip(*entries, strict=True)
    highs.addCol(cost, 0, INFINITY, len(rows), np.array(rows, dtype=np.int32), np.array(values, dtype=float))


def require_whole_numbers(highs: Any) -> None:
    count = highs.getNumCol()
    whole = np.array([highspy.HighsVarType.kInteger] * count)
    highs.changeColsIntegrality(count, np.arange(count, dtype=np.int32), whole)


class Relaxation(NamedTuple):
    cost: float
    values: Floats
    """What each item adds to the cost."""
    shares: Floats
    """For each bin, how many of each item go in bins of its sort."""


def relax(problem: Problem) -> Relaxation:
    """The cheapest packing if bins and items could be cut at will."""
    highs = new_program()
    for count in problem.demand:
        highs.addRow(count, INFINITY, 0, [], [])
    columns = {}
    for b, holder in enumerate(problem.bins):
        knapsack, first = Knapsack(holder), highs.getNumRow()
        items, dimensions = knapsack.shares.shape
        for _ in range(dimensions + items):
            highs.addRow(-INFINITY, 0, 0, [], [])
        add_column(highs, holder.cost, [(first + row, -1.0) for row in range(dimensions + items)])
        for k, item in enumerate(knapsack.items):
            columns[b, item] = highs.getNumCol()
            shares = ((first + row, share) for row, share in enumerate(knapsack.shares[k]) if share)
            most = min(knapsack.copies[k], problem.demand[item])
            add_column(highs, 0.0, [(int(item), 1.0), *shares, (first + dimensions + k, 1 / most)])
    highs.run()
    assigned = np.zeros((len(problem.bins), len(problem.demand)))
    if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        return Relaxation(0.0, np.zeros(len(problem.demand)), assigned)
    solution = highs.getSolution()
    assigned[tuple(zip(*columns, strict=True))] = np.array(solution.col_value)[list(columns.values())]
    return Relaxation(highs.getObjectiveValue(), np.array(solution.row_dual[: len(problem.demand)]), assigned)
