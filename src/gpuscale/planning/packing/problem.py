"""Packing as arithmetic: items of a few shapes, and bins with prices."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from gpuscale.clusterstate.fit import Fit

Pattern = tuple[int, tuple[tuple[int, int], ...]]
"""A bin, and how many of each item go in it."""


class Bin(NamedTuple):
    cost: float
    most: int
    fits: Mapping[int, Fit]
    """For each item that it can hold."""
    charges: Sequence[float]
    """The part of each shared limit's remaining room that one takes."""

    def holds(self, items: Iterable[tuple[int, int]]) -> bool:
        used: dict[Hashable, float] = {}
        for item, count in items:
            if item not in self.fits or count > self.fits[item].copies:
                return False
            for dimension, share in self.fits[item].shares.items():
                used[dimension] = used.get(dimension, 0) + share * count
        return all(share <= 1 + 1e-9 for share in used.values())


class Problem(NamedTuple):
    demand: Sequence[int]
    bins: Sequence[Bin]


def quick_bound(problem: Problem) -> float:
    """A cost that no packing of all the items beats. It needs no solver, and is often enough to show none is needed."""
    bins = problem.bins
    per_dimension: dict[Hashable, float] = {}
    priciest_item = 0.0
    for item, count in enumerate(problem.demand):
        homes = [(each.cost, each.fits[item]) for each in bins if item in each.fits]
        priciest_item = max(
            priciest_item, min(cost for cost, _ in homes), count * min(cost / fit.copies for cost, fit in homes)
        )
        for dimension in homes[0][1].shares:
            least = min(cost * fit.shares.get(dimension, 0) for cost, fit in homes)
            per_dimension[dimension] = per_dimension.get(dimension, 0) + count * least
    bound = max(priciest_item, *per_dimension.values())
    costs = {each.cost for each in bins}
    if len(costs) == 1 and (cost := costs.pop()):
        return math.ceil(bound / cost - 1e-9) * cost
    return bound
