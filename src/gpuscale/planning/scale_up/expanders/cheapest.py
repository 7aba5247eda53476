"""The `cheapest` expander: the lowest price across all groups at once."""

from collections.abc import Collection, Sequence

from gpuscale.planning.packing.problem import Bin, Pattern, Problem, quick_bound
from gpuscale.planning.placement.batches import Batch
from gpuscale.planning.placement.first_fit import Seating
from gpuscale.planning.scale_up.expanders.greedy import pack_greedily
from gpuscale.planning.scale_up.new_nodes import Cart, Load
from gpuscale.planning.scale_up.options import Offer

MAX_SHAPES = 400
_GOOD_ENOUGH = 1.005
_SOLVES_PER_PLAN = 6


class Cheapest:
    def __init__(self, cart: Cart) -> None:
        self._cart = cart
        self._solves = 0

    def pack(self, batches: Sequence[Batch], offers: Sequence[Offer]) -> float | None:
        """Buy the better of the greedy packing and the solver's. Returns a lower bound on its cost, if one is known."""
        cart, cluster = self._cart, self._cart.cluster
        batches = [batch for batch in batches if batch.left and any(cart.fit(offer, batch) for offer in offers)]
        mark, start = cluster.mark(), len(cart.purchases)
        # Shared claims and multi-host units do not add up as resources do, so no sum bounds them.
        joint = [batch for batch in batches if self._is_joint(batch, offers)]
        # Rules about other pods can only add to the cost: the bound may ignore them, though the solver may not.
        awkward = dict.fromkeys([*joint, *(b for b in batches if cluster.filters.neighbourhood(b.kind).keys)])
        shapes, bins, problem = self._problem([] if joint else batches, offers)
        bounded = bool(shapes) and all(fit.rigid for each in problem.bins for fit in each.fits.values())
        bound = quick_bound(problem) if shapes else 0.0
        pack_greedily(cart, batches, offers)
        greedy = cart.outcome(batches, start)
        proven = not greedy[0] and greedy[1] <= bound * _GOOD_ENOUGH
        choiceless = len(awkward) == len(batches) or len(shapes) * len(bins) == 1
        if not (proven or choiceless or len(shapes) > MAX_SHAPES or self._solves >= _SOLVES_PER_PLAN):
            from gpuscale.planning.packing.relaxation import relax

            self._solves += 1
            cluster.roll_back(mark)
            self._pack_with_solver(batches, awkward, offers)
            if cart.outcome(batches, start) >= greedy:
                cluster.roll_back(mark)
                pack_greedily(cart, batches, offers)
            if cart.wants_bound and bounded:
                bound = max(bound, relax(problem).cost)
        return bound if bounded and not any(batch.left for batch in batches) else None

    def _is_joint(self, batch: Batch, offers: Sequence[Offer]) -> bool:
        shared = any(use.shared_as for use in batch.kind.claims)
        return shared or any(offer.nodes > 1 and self._cart.fit(offer, batch) for offer in offers)

    def _problem(
        self, batches: Sequence[Batch], offers: Sequence[Offer]
    ) -> tuple[list[list[Batch]], list[Offer], Problem]:
        """Batches that fit every offer alike are one item."""
        cart = self._cart
        offers = [offer for offer in offers if offer.nodes == 1 and cart.room(offer)]
        alike: dict[object, list[Batch]] = {}
        for batch in batches:
            fits = [cart.fit(offer, batch) for offer in offers]
            if batch.left and any(fits):
                alike.setdefault(tuple(fit and (fit.copies, *fit.shares.items()) for fit in fits), []).append(batch)
        shapes = list(alike.values())
        rooms = {name: most - cart.limits.used[name] for name, most in cart.limits.most.items()}
        bins: dict[Offer, Bin] = {}
        for offer in offers:
            if held := {item: fit for item, shape in enumerate(shapes) if (fit := cart.fit(offer, shape[0]))}:
                charges = [offer.charge[name] and offer.charge[name] / room for name, room in rooms.items()]
                charges += [] if cart.step is None else [1 / cart.step_room]
                # Equal groups in different zones are one bin. Which of them grows is settled when buying.
                twin = next((t for t in cart.twins(offer) if t in bins and bins[t][2:] == (held, charges)), offer)
                bins[twin] = Bin(offer.cost, cart.room(offer) + (bins[twin].most if twin in bins else 0), held, charges)
        demand = [sum(batch.left for batch in shape) for shape in shapes]
        return shapes, list(bins), Problem(demand, list(bins.values()))

    def _pack_with_solver(self, batches: Sequence[Batch], awkward: Collection[Batch], offers: Sequence[Offer]) -> None:
        from gpuscale.planning.packing.solver import solve

        cart = self._cart
        start = len(cart.purchases)
        pack_greedily(cart, list(awkward), offers)
        self._fill_gaps(batches, start)
        shapes, bins, problem = self._problem([batch for batch in batches if batch not in awkward], offers)
        rank = {batch: place for place, batch in enumerate(batches)}
        for pattern, times in solve(problem).items() if 0 < len(shapes) <= MAX_SHAPES else ():
            for _ in range(times):
                if load := sorted(_load(pattern, shapes), key=lambda entry: rank[entry[1]]):
                    cart.buy_loaded(bins[pattern[0]], load)
        # The arithmetic is only a guide to where devices go; what the scheduler model turned down is packed again.
        self._fill_gaps(batches, start)
        pack_greedily(cart, batches, offers)

    def _fill_gaps(self, batches: Sequence[Batch], start: int) -> None:
        cart = self._cart
        seating = Seating(cart.cluster, [host for purchase in cart.purchases[start:] for host in purchase.hosts])
        for batch in batches:
            seating.seat(batch)


def _load(pattern: Pattern, shapes: Sequence[Sequence[Batch]]) -> Load:
    load: Load = []
    for item, wanted in pattern[1]:
        for batch in shapes[item]:
            if count := min(wanted, batch.left):
                load.append((0, batch, count))
                wanted -= count
    return load
