"""The cheapest packing that HiGHS finds within a fixed amount of work.

Column generation proposes ways to fill a bin, and a linear program chooses among them. Whole numbers of bins are then
fixed bit by bit, and the last few are left to branch and bound. Work is limited by counts, never by time, so the same
problem always gets the same answer.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import highspy
import numpy as np

from gpuscale.planning.packing_problem import Pattern, Problem
from gpuscale.planning.pricing import Floats, Knapsack

_FIRST_ROUNDS = 30
_LATER_ROUNDS = 3
_MOST_ROUNDS = 120
_FILLS_PER_ROUND = 4
_ENDGAME_BINS = 14
_ENDGAME_COLUMNS = 400
_BRANCH_NODES = 200
_INFINITY = highspy.kHighsInf


def _highs() -> Any:
    highs = highspy.Highs()  # type: ignore[no-untyped-call]
    for option, value in {
        "output_flag": False,
        "threads": 1,
        "mip_max_nodes": _BRANCH_NODES,
        "mip_rel_gap": 1e-3,
        "simplex_iteration_limit": 200_000,
    }.items():
        highs.setOptionValue(option, value)
    return highs


def _add_column(highs: Any, cost: float, entries: Iterable[tuple[int, float]]) -> None:
    rows, values = zip(*entries, strict=True)
    highs.addCol(cost, 0, _INFINITY, len(rows), np.array(rows, dtype=np.int32), np.array(values, dtype=float))


class _Master:
    """The choice among patterns for what is still unpacked. Rows: the items, the bins' supplies, the shared limits."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.demand: Floats = np.array(problem.demand, dtype=float)
        self.supply: Floats = np.array(
            [*(each.most for each in problem.bins), *[1] * len(problem.bins[0].charges)], dtype=float
        )
        self.scale = max(each.cost for each in problem.bins) or 1.0
        self.knapsacks = [Knapsack(each) for each in problem.bins]
        self.chosen: Counter[Pattern] = Counter()
        self.rounds = 0

    def start(self, patterns: Iterable[Pattern]) -> None:
        self.highs = _highs()
        self.columns: dict[Pattern, None] = {}
        for count in self.demand:
            self.highs.addRow(count, _INFINITY, 0, [], [])
        for room in self.supply:
            self.highs.addRow(-_INFINITY, max(room, 0) + 1e-9, 0, [], [])
        for item in range(len(self.demand)):
            # Leaving an item out costs more than any bin, so it happens only where limits force it.
            _add_column(self.highs, 100.0, [(item, 1.0)])
        for pattern in patterns:
            self.add(pattern)

    def add(self, pattern: Pattern) -> bool:
        pattern = self._clipped(pattern)
        if not pattern[1] or pattern in self.columns or (self._use(pattern[0]) > self.supply + 1e-9).any():
            return False
        self.columns[pattern] = None
        limits = ((len(self.demand) + row, use) for row, use in enumerate(self._use(pattern[0])) if use)
        _add_column(self.highs, self._cost(pattern[0]), [*pattern[1], *limits])
        return True

    def _cost(self, holder: int) -> float:
        return self.problem.bins[holder].cost / self.scale + 1e-7  # of two equal packings, the one with fewer bins

    def _use(self, holder: int) -> Floats:
        use = np.zeros(len(self.supply))
        use[holder] = 1
        use[len(self.problem.bins) :] = self.problem.bins[holder].charges
        return use

    def _clipped(self, pattern: Pattern) -> Pattern:
        return pattern[0], tuple((item, min(n, int(self.demand[item]))) for item, n in pattern[1] if self.demand[item])

    def relax(self, rounds: int) -> dict[Pattern, float]:
        """Generate columns, and return the fractional choice among them."""
        for _ in range(rounds):
            self.highs.run()
            self.rounds += 1
            duals = np.array(self.highs.getSolution().row_dual)
            values, scarcity = duals[: len(self.demand)], duals[len(self.demand) :]
            added = False
            for holder, knapsack in enumerate(self.knapsacks if self.rounds <= _MOST_ROUNDS else ()):
                threshold = (self._cost(holder) - scarcity @ self._use(holder)) * 1.0005
                for fill in knapsack.fills(values, self.demand, threshold, _FILLS_PER_ROUND):
                    added |= self.add((holder, fill))
            if not added:
                break
        return self.solve()

    def solve(self) -> dict[Pattern, float]:
        self.highs.run()
        amounts = self.highs.getSolution().col_value[len(self.demand) :]
        return {pattern: amount for pattern, amount in zip(self.columns, amounts, strict=False) if amount > 1e-6}

    def fix(self, pattern: Pattern, times: int) -> None:
        for _ in range(times):
            pattern = self._clipped(pattern)
            use = self._use(pattern[0])
            if not pattern[1] or (use > self.supply + 1e-9).any():
                return
            self.chosen[pattern] += 1
            self.supply -= use
            for item, count in pattern[1]:
                self.demand[item] -= count

    def singles(self) -> list[Pattern]:
        return [
            (b, ((item, fit.copies),)) for b, each in enumerate(self.problem.bins) for item, fit in each.fits.items()
        ]

    def finish(self) -> None:
        """Branch and bound over the most promising columns."""
        reduced = self.highs.getSolution().col_dual[len(self.demand) :]
        ranked = sorted(zip(reduced, self.columns, strict=False))[:_ENDGAME_COLUMNS]
        self.start([*(pattern for _, pattern in ranked), *self._cheapest_singles()])
        count = self.highs.getNumCol()
        whole = np.array([highspy.HighsVarType.kInteger] * count)
        self.highs.changeColsIntegrality(count, np.arange(count, dtype=np.int32), whole)
        for pattern, amount in self.solve().items():
            self.fix(pattern, round(amount))

    def _cheapest_singles(self) -> list[Pattern]:
        cheapest: dict[int, Pattern] = {}
        for pattern in sorted(self.singles(), key=lambda single: self._cost(single[0])):
            cheapest.setdefault(pattern[1][0][0], pattern)
        return list(cheapest.values())


def solve(problem: Problem, known: Iterable[Pattern] = ()) -> Counter[Pattern]:
    """How many bins to fill in each way. Items that the limits leave no room for are left out."""
    master = _Master(problem)
    master.start([*known, *master.singles()])
    choice = master.relax(_FIRST_ROUNDS)
    while sum(choice.values()) > _ENDGAME_BINS:
        whole = {pattern: int(amount + 1e-6) for pattern, amount in choice.items() if amount > 1 - 1e-6}
        surest = sorted(choice, key=choice.__getitem__, reverse=True)[: 1 + int(sum(choice.values())) // 12]
        before = master.demand.sum()
        for pattern, times in (whole or dict.fromkeys(surest, 1)).items():
            master.fix(pattern, times)
        if master.demand.sum() == before:
            break
        master.start(list(master.columns))
        choice = master.relax(_LATER_ROUNDS)
    if master.demand.any():
        master.finish()
    return master.chosen


def relaxed_bound(problem: Problem) -> float:
    """A cost that no packing of all the items beats: the cheapest if bins and items could be cut at will."""
    highs = _highs()
    for count in problem.demand:
        highs.addRow(count, _INFINITY, 0, [], [])
    for holder in problem.bins:
        knapsack, first = Knapsack(holder), highs.getNumRow()
        items, dimensions = knapsack.shares.shape
        for _ in range(dimensions + items):
            highs.addRow(-_INFINITY, 0, 0, [], [])
        _add_column(highs, holder.cost, [(first + row, -1.0) for row in range(dimensions + items)])
        for k, item in enumerate(knapsack.items):
            shares = ((first + row, share) for row, share in enumerate(knapsack.shares[k]) if share)
            most = min(knapsack.copies[k], problem.demand[item])
            _add_column(highs, 0.0, [(int(item), 1.0), *shares, (first + dimensions + k, 1 / most)])
    highs.run()
    return float(highs.getObjectiveValue()) if highs.getModelStatus() == highspy.HighsModelStatus.kOptimal else 0.0
