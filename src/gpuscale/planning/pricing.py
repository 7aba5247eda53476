"""Finds valuable ways to fill one bin. This is the pricing step of column generation."""

import numpy as np
from numpy.typing import NDArray

from gpuscale.planning.packing_problem import Bin

Floats = NDArray[np.float64]
_SLACK = 1e-9
_SEEDS = 12
_CANDIDATES = 80


class Knapsack:
    """Runs many greedy fills side by side, each from another first item, and by two measures of bulk."""

    def __init__(self, holder: Bin) -> None:
        self.items = np.array(sorted(holder.fits))
        fits = [holder.fits[item] for item in sorted(holder.fits)]
        dimensions = list(dict.fromkeys(dimension for fit in fits for dimension in fit.shares))
        self.shares: Floats = np.array([[fit.shares.get(dimension, 0.0) for dimension in dimensions] for fit in fits])
        self.copies: Floats = np.array([fit.copies for fit in fits], dtype=float)

    def fills(self, values: Floats, demand: Floats, threshold: float, most: int) -> list[tuple[tuple[int, int], ...]]:
        """The best few fills that are worth more than the threshold."""
        value, cap = values[self.items], np.minimum(demand[self.items], self.copies)
        density = np.where((value > _SLACK) & (cap > 0), value / self.shares.max(axis=1), 0.0)
        chosen = np.argsort(-density, kind="stable")[: min(_CANDIDATES, int(np.count_nonzero(density)))]
        if not len(chosen) or self._ceiling(value[chosen], self.shares[chosen], cap[chosen]) <= threshold:
            return []
        value, cap, shares = value[chosen], cap[chosen], self.shares[chosen]
        counts = _fill_greedily(value, cap, shares)
        worth = counts @ value
        found: dict[tuple[tuple[int, int], ...], None] = {}
        for run in np.argsort(-worth, kind="stable"):
            if worth[run] <= threshold or len(found) == most:
                break
            found[
                tuple(sorted((int(self.items[chosen[k]]), int(counts[run, k])) for k in np.flatnonzero(counts[run])))
            ] = None
        return list(found)

    @staticmethod
    def _ceiling(value: Floats, shares: Floats, cap: Floats) -> float:
        """No fill is worth more than this."""
        with np.errstate(divide="ignore"):
            return float(min((value[:, None] / shares).max(axis=0).min(), value @ cap))


def _fill_greedily(value: Floats, cap: Floats, shares: Floats) -> Floats:
    by_value = np.argsort(-value, kind="stable")[: _SEEDS // 2]
    seeds = np.unique(np.concatenate([np.arange(min(_SEEDS, len(value))), by_value]))
    seeds = np.concatenate([seeds, seeds])
    runs = np.arange(len(seeds))
    by_sum = (runs < len(seeds) // 2)[:, None]
    counts = np.zeros((len(seeds), len(value)))
    counts[runs, seeds] = 1
    left = 1 - shares[seeds]
    while True:
        strain = shares.T[:, None, :] / np.maximum(left + _SLACK, _SLACK / 2).T[:, :, None]
        tightest = strain.max(axis=0)
        score = np.where((tightest <= 1) & (counts < cap), value / np.where(by_sum, strain.sum(axis=0), tightest), 0.0)
        best = score.argmax(axis=1)
        going = score[runs, best] > 0
        if not going.any():
            return counts
        # Small items go in by the handful, so that the number of steps stays low.
        more = np.clip(np.floor(1 / tightest[runs, best] / 4), 1, np.maximum(cap[best] - counts[runs, best], 1)) * going
        counts[runs, best] += more
        left = left - shares[best] * more[:, None]
