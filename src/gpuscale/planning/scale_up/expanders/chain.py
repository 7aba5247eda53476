"""Chooses which groups to buy from, by the policy's chain of expanders."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property

from gpuscale.clusterstate.state import Survey
from gpuscale.planning.placement.batches import Batch
from gpuscale.planning.scale_up.expanders.cheapest import Cheapest
from gpuscale.planning.scale_up.expanders.greedy import pack_greedily
from gpuscale.planning.scale_up.expanders.look_ahead import better_in_the_end
from gpuscale.planning.scale_up.new_nodes import Cart, Load
from gpuscale.planning.scale_up.options import Offer


class _Option:
    """All the waiting pods that one group, with its twins, can take."""

    def __init__(self, cart: Cart, survey: Survey, batches: Sequence[Batch], offers: list[Offer]) -> None:
        self._cart = cart
        self._survey = survey
        self.batches = batches
        self.offers = offers

    @cached_property
    def outcome(self) -> tuple[int, int, tuple[float, float]]:
        """Pods served, nodes bought, and the idle part of their accelerators, then of their CPU and memory."""
        cart = self._cart
        start, before = len(cart.purchases), sum(batch.left for batch in self.batches)
        with cart.cluster.trial():
            pack_greedily(cart, self.batches, self.offers)
            hosts = [host for purchase in cart.purchases[start:] for host in purchase.hosts]
            pools = [pool for host in hosts for pool in self._survey.stocktaker.inventory(host).pools if pool.counts]
            idle = 1 - sum(pool.used for pool in pools) / total if (total := sum(pool.total for pool in pools)) else 0
            spare = sum(
                sum(host.free[name] for host in hosts) / whole
                for name in ("cpu", "memory")
                if (whole := sum(host.allocatable[name] for host in hosts))
            )
            return before - sum(batch.left for batch in self.batches), len(hosts), (round(idle, 6), round(spare, 6))


def _drawn(option: _Option) -> int:
    """Arbitrary, but the same for the same pods, so that a plan can be repeated."""
    return int.from_bytes(hashlib.sha256(f"{option.offers[0].name} {option.batches[0].pods[-1].key}".encode()).digest())


_RANKS: dict[str, Callable[[_Option], tuple[float, ...]]] = {
    "priority": lambda option: (-option.offers[0].priority,),
    "least-waste": lambda option: (not option.outcome[0], *option.outcome[2]),
    "most-pods": lambda option: (-option.outcome[0],),
    "least-nodes": lambda option: (not option.outcome[0], option.outcome[1]),
    "random": lambda option: (_drawn(option),),
}


class Expanders:
    def __init__(self, cart: Cart, survey: Survey) -> None:
        self._cart = cart
        self._survey = survey
        self._cheapest = Cheapest(cart)
        self.notes: list[str] = []
        self.bounds: list[tuple[float, float]] = []
        """For purchases by `cheapest` from priced groups: their cost, and its lower bound."""

    def buy_for(self, batches: Sequence[Batch]) -> None:
        """Each choice takes what it can; the rest goes to the next choice, in the same plan."""
        cart = self._cart
        untried = list(cart.offers)
        while batches := [batch for batch in batches if batch.left]:
            useful = [offer for offer in untried if cart.room(offer) and any(cart.fit(offer, b) for b in batches)]
            if not useful:
                return
            start = len(cart.purchases)
            chosen = self._buy_once(batches, useful)
            # A purchase can satisfy an affinity or a spread that shut other groups out before.
            untried = list(cart.offers) if len(cart.purchases) > start else [o for o in untried if o not in chosen]

    def _buy_once(self, batches: Sequence[Batch], offers: list[Offer]) -> list[Offer]:
        cart, chain = self._cart, self._survey.policy.expanders
        families = {tuple(twin for twin in cart.twins(offer) if twin in offers): None for offer in offers}
        options = [_Option(cart, self._survey, batches, list(family)) for family in families]
        for place, name in enumerate(chain):
            if name == "cheapest":
                for tie_breaker in reversed(chain[place + 1 :]):
                    options.sort(key=_RANKS[tie_breaker])
                return self._buy_cheapest(batches, list(dict.fromkeys(o for option in options for o in option.offers)))
            if len(options) > 1:
                best = min(map(_RANKS[name], options))
                options = [option for option in options if _RANKS[name](option) == best]
        chosen = min(options, key=lambda option: (option.offers[0].price is None, option.offers[0].cost)).offers
        pack_greedily(cart, batches, chosen)
        return chosen

    def _buy_cheapest(self, batches: Sequence[Batch], offers: list[Offer]) -> list[Offer]:
        """An unknown price is not zero: groups without one get only what the others cannot serve."""
        cart = self._cart
        priced = [offer for offer in offers if offer.price is not None]
        mark, start, left = cart.cluster.mark(), len(cart.purchases), [batch.left for batch in batches]
        bound = self._cheapest.pack(batches, priced or offers)
        if len(priced) > 1 and len(cart.purchases) == start + 1 and cart.reason == "pods":
            load = [(0, batch, was - batch.left) for batch, was in zip(batches, left, strict=True) if was > batch.left]
            self._look_ahead(mark, load, priced)
        if priced and bound is not None and len(cart.purchases) > start:
            self.bounds.append((cart.cost_since(start), bound))
            cart.cluster.on_roll_back(self.bounds.pop)
        return priced or offers

    def _look_ahead(self, mark: int, load: Load, offers: list[Offer]) -> None:
        """Trade the one node that was bought since the mark for a larger one, if that should pay."""
        cart = self._cart
        cheapest = cart.purchases[-1].offer
        if cheapest.nodes > 1 or not cheapest.cost:
            return
        cart.cluster.roll_back(mark)
        better = better_in_the_end(cart, self._survey, load, cheapest, offers)
        if better and cart.buy_loaded(better, load):
            self.notes.append(
                f"{cart.purchases[-1].offer.name} grows in place of {cheapest.name}, which would do for "
                f"${better.cost - cheapest.cost:.2f}/h less: when full, it costs less per pod (see lookAhead)"
            )
            cart.cluster.on_roll_back(self.notes.pop)
        else:
            cart.buy_loaded(cheapest, load)
