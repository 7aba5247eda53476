"""Column generation: a search proposes ways to fill a bin, and a linear program chooses among them."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from gpuscale.planning.packing import relaxation
from gpuscale.planning.packing.knapsack import Floats, Knapsack
from gpuscale.planning.packing.problem import Pattern, Problem
from gpuscale.planning.packing.relaxation import INFINITY, add_column, new_program, require_whole_numbers

_MOST_ROUNDS = 80
_FILLS_PER_ROUND = 8
_ROUGH_FILLS = 80
_LARGE_FIRST = 0.05
_STEADINESS = 0.8
_ENDGAME_COLUMNS = 250


class MasterProblem:
    """The choice among patterns for what is still unpacked. Rows: the items, the bins' supplies, the shared limits."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.demand: Floats = np.array(problem.demand, dtype=float)
        self.supply: Floats = np.array(
            [*(each.most for each in problem.bins), *[1] * len(problem.bins[0].charges)], dtype=float
        )
        self.scale = max(each.cost for each in problem.bins) or 1.0
        self.knapsacks = [Knapsack(each) for each in problem.bins]
        self.rough = relaxation.relax(problem)
        self.rough_values = self.rough.values / self.scale
        self.limited = bool(problem.bins[0].charges) or any(each.most < sum(problem.demand) for each in problem.bins)
        self.chosen: Counter[Pattern] = Counter()
        self.rounds = 0

    def start(self, patterns: Iterable[Pattern]) -> None:
        self.highs = new_program()
        self.columns: dict[Pattern, None] = {}
        for count in self.demand:
            self.highs.addRow(count, INFINITY, 0, [], [])
        for room in self.supply:
            self.highs.addRow(-INFINITY, max(room, 0) + 1e-9, 0, [], [])
        for item in range(len(self.demand)):
            # Leaving an item out costs more than any bin, so it happens only where limits force it.
            add_column(self.highs, 100.0, [(item, 1.0)])
        for pattern in patterns:
            self.add(pattern)

    def add(self, pattern: Pattern) -> bool:
        pattern = self._clipped(pattern)
        if not pattern[1] or pattern in self.columns or (self._use(pattern[0]) > self.supply + 1e-9).any():
            return False
        self.columns[pattern] = None
        limits = ((len(self.demand) + row, use) for row, use in enumerate(self._use(pattern[0])) if use)
        add_column(self.highs, self._cost(pattern[0]), [*pattern[1], *limits])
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
        steadiness = _STEADINESS
        for _ in range(min(rounds, _MOST_ROUNDS - self.rounds)):
            self.highs.run()
            self.rounds += 1
            duals = np.array(self.highs.getSolution().row_dual)
            values, scarcity = duals[: len(self.demand)], duals[len(self.demand) :]
            # The program's own values swing wildly from round to round, so the search leans on the rough ones.
            steadied = steadiness * self.rough_values + (1 - steadiness) * values
            added = False
            for holder, knapsack in enumerate(self.knapsacks):
                threshold = (self._cost(holder) - scarcity @ self._use(holder)) * 1.0005
                for fill in knapsack.fills(steadied, self.demand, threshold * (1 - steadiness / 50), _FILLS_PER_ROUND):
                    if sum(values[item] * count for item, count in fill) > threshold:
                        added |= self.add((holder, fill))
            if not added and not steadiness:
                break
            steadiness *= added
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

    def rough_patterns(self) -> Iterator[Pattern]:
        """Packs each sort of bin with the items that the relaxation gave it. Column generation starts far ahead."""
        for holder, knapsack in enumerate(self.knapsacks):
            left = np.ceil(self.rough.shares[holder] - 1e-6)
            bulk = np.zeros(len(left))
            bulk[knapsack.items] = knapsack.shares.max(axis=1)
            for _ in range(_ROUGH_FILLS):
                # Large items first, while there are still small ones to fill the gaps.
                fills = knapsack.fills((self.rough_values + bulk * 1e-3) * (1 + bulk * _LARGE_FIRST), left, 0, 3)
                if not fills:
                    break
                yield from ((holder, fill) for fill in fills)
                times = min(left[item] // count for item, count in fills[0])
                for item, count in fills[0]:
                    left[item] -= times * count

    def _downsized(self, pattern: Pattern) -> Pattern:
        """The same items in the cheapest bin that holds them."""
        items = self._clipped(pattern)[1]
        for b in sorted(range(len(self.knapsacks)), key=self._cost):
            if self.supply[b] >= 1 and self.problem.bins[b].holds(items):
                return b, items
        return pattern

    def finish(self) -> None:
        """Branch and bound over the most promising columns."""
        reduced = self.highs.getSolution().col_dual[len(self.demand) :]
        ranked = sorted(zip(reduced, self.columns, strict=False))[:_ENDGAME_COLUMNS]
        self.start(
            [
                *(each for _, p in ranked for each in (self._downsized(p), p)[: 1 + self.limited]),
                *self._cheapest_singles(),
            ]
        )
        require_whole_numbers(self.highs)
        for pattern, amount in self.solve().items():
            self.fix(pattern, round(amount))

    def _cheapest_singles(self) -> list[Pattern]:
        cheapest: dict[int, Pattern] = {}
        for pattern in sorted(self.singles(), key=lambda single: self._cost(single[0])):
            cheapest.setdefault(pattern[1][0][0], pattern)
        return list(cheapest.values())
