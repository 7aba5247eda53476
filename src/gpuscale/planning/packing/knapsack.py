"""Finds valuable ways to fill one bin. This is the pricing step of column generation."""

import numpy as np
from numpy.typing import NDArray

from gpuscale.planning.packing.problem import Bin

Floats = NDArray[np.float64]
Fill = tuple[tuple[int, int], ...]

_SLACK = 1e-9
_BEAM = 24
_CANDIDATES = 120
_DEPTH = 24
_TRUST = 0.9


class Knapsack:
    """A beam search. A partial fill is judged by its worth so far, plus what the room that it leaves could fetch."""

    def __init__(self, holder: Bin) -> None:
        self.items = np.array(sorted(holder.fits))
        fits = [holder.fits[item] for item in sorted(holder.fits)]
        dimensions = list(dict.fromkeys(dimension for fit in fits for dimension in fit.shares))
        self.shares: Floats = np.array([[fit.shares.get(dimension, 0.0) for dimension in dimensions] for fit in fits])
        self.copies: Floats = np.array([fit.copies for fit in fits], dtype=float)

    def fills(self, values: Floats, demand: Floats, threshold: float, most: int) -> list[Fill]:
        """The best few fills that are worth more than the threshold."""
        value, cap = values[self.items], np.minimum(demand[self.items], self.copies)
        chosen = np.flatnonzero((value > _SLACK) & (cap > 0))
        if not len(chosen) or _quick_ceiling(value[chosen], cap[chosen], self.shares[chosen]) <= threshold:
            return []
        rates, ceiling = _room_rates(value[chosen], cap[chosen], self.shares[chosen])
        if ceiling <= threshold:
            return []
        surplus = value[chosen] - self.shares[chosen] @ rates
        chosen = chosen[np.argsort(-surplus, kind="stable")[:_CANDIDATES]]
        counts = _search(value[chosen], cap[chosen], self.shares[chosen], rates)
        worth = counts @ value[chosen]
        best = [fill for fill in np.argsort(-worth, kind="stable")[:most] if worth[fill] > threshold]
        return [
            tuple(sorted((int(self.items[chosen[k]]), int(counts[i, k])) for k in np.flatnonzero(counts[i])))
            for i in best
        ]


def _quick_ceiling(value: Floats, cap: Floats, shares: Floats) -> float:
    """No fill is worth more than all the items, or than any one dimension full of its best item."""
    return float(min(value @ cap, (value[:, None] / np.maximum(shares, _SLACK)).max(axis=0).min()))


def _room_rates(value: Floats, cap: Floats, shares: Floats) -> tuple[Floats, float]:
    """What each dimension is worth, and the bound that this gives on any fill: the dual of the fractional knapsack.

    It tries blends of the dimensions, each as a single constraint, and keeps the blend with the tightest bound.
    """
    dimensions = shares.shape[1]
    blend, best = np.full(dimensions, 1 / dimensions), (np.zeros(dimensions), np.inf)
    for step in range(10):
        bulk = shares @ blend
        order = np.argsort(-value / bulk, kind="stable")
        filled = np.cumsum(bulk[order] * cap[order])
        taken = np.clip((1 - filled) / bulk[order] + cap[order], 0, cap[order])
        last = order[min(int(np.searchsorted(filled, 1)), len(order) - 1)]
        if (bound := float(taken @ value[order])) < best[1]:
            best = blend * value[last] / bulk[last] * (filled[-1] >= 1), bound
        blend = blend * np.clip(taken @ shares[order], 0.05, 4) ** (2 / (step + 2))
        blend /= blend.sum()
    return best


def _search(value: Floats, cap: Floats, shares: Floats, rates: Floats) -> Floats:
    """Returns the count of each item in each fill that it met."""
    counts, left = np.zeros((1, len(value))), np.ones((1, shares.shape[1]))
    tags = np.sqrt(np.arange(len(value)) + 2.5)  # sums of these tell fills apart, whatever their order
    fills = []
    for depth in range(_DEPTH):
        room = ((left.T[:, :, None] + _SLACK) / np.maximum(shares.T, _SLACK / 2)[:, None, :]).min(axis=0)
        room = np.minimum(np.floor(room), cap - counts)
        # Small items go in by the handful, so that the search stays shallow.
        more = np.where(room > 0, np.maximum(np.floor(room / max(_DEPTH // 3 - depth // 2, 1)), 1), 0)
        parents, items = np.nonzero(more)
        if not len(items):
            break
        added = more[parents, items]
        after = left[parents] - shares[items] * added[:, None]
        worth = (counts @ value)[parents] + value[items] * added
        # Room is worth less where one dimension is nearly used up, since every item needs some of several.
        nomination = worth + _TRUST * (after @ rates) + (1 - _TRUST) * after.min(axis=1) * rates.sum()
        keep = np.argsort(-nomination, kind="stable")[: 3 * _BEAM]
        _, distinct = np.unique(
            np.round((counts @ tags)[parents[keep]] + tags[items[keep]] * added[keep], 9), return_index=True
        )
        keep = np.append(keep[np.sort(distinct)][:_BEAM], worth.argmax())
        counts, left = counts[parents[keep]], after[keep]
        counts[np.arange(len(keep)), items[keep]] += added[keep]
        fills.append(counts)
    every = np.concatenate(fills)
    return every[np.unique(np.round(every @ tags, 9), return_index=True)[1]]
