"""The nodes that a plan is buying, kept within group sizes and cluster limits."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from gpuscale.clusterstate.availability import Obstacle
from gpuscale.clusterstate.fit import Fit
from gpuscale.clusterstate.template_nodes import NEW
from gpuscale.planning.limits import Limits, show_limit
from gpuscale.planning.placement.batches import Batch
from gpuscale.planning.scale_up.options import Offer
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import Host

Load = list[tuple[int, Batch, int]]
"""What one purchase holds: which of its nodes, which pods, and how many."""


class Purchase(NamedTuple):
    offer: Offer
    hosts: list[Host]
    reason: str


class Cart:
    """Everything here is undone by a roll-back of the cluster."""

    def __init__(self, cluster: Cluster, offers: Sequence[Offer], limits: Limits, step: int | None) -> None:
        self.cluster = cluster
        self.offers = offers
        self.limits = limits
        self.step = step
        self.purchases: list[Purchase] = []
        self.sizes = {offer: offer.view.size for offer in offers}
        self.added = 0
        self.trusts_guesses = False
        self.wants_bound = True
        self.reason = "pods"
        self._twins: dict[Offer, list[Offer]] = {}

    def fit(self, offer: Offer, batch: Batch) -> Fit | None:
        fit = None if batch.obstacle else offer.fit(batch.kind)
        return fit if isinstance(fit, Fit) and (self.trusts_guesses or not fit.guessed) else None

    @contextmanager
    def buying_for(self, reason: str, *, on_guesses: bool = False) -> Iterator[None]:
        before = self.reason, self.trusts_guesses
        self.reason, self.trusts_guesses = reason, on_guesses
        try:
            yield
        finally:
            self.reason, self.trusts_guesses = before

    @contextmanager
    def closing(self, obstacles: Mapping[str, str]) -> Iterator[None]:
        """Buy nothing from these groups meanwhile, each for its reason."""
        shut = [offer for offer in self.offers if offer.name in obstacles and not offer.closed]
        for offer in shut:
            offer.closed = Obstacle(offer.name, "group-backed-off", obstacles[offer.name])
        try:
            yield
        finally:
            for offer in shut:
                offer.closed = None

    def room(self, offer: Offer, *, blind: bool = False) -> int:
        """How many more purchases the offer allows. `blind` does not insist on knowing what the nodes will be."""
        if offer.closed or (offer.blueprint.template.problem and not blind):
            return 0
        room = (offer.view.group.spec.max_size - self.sizes[offer]) // offer.nodes
        for name, most in self.limits.most.items():
            if offer.charge[name]:
                room = min(room, (most - self.limits.used[name]) // offer.charge[name])
        if self.step is not None:
            room = min(room, self.step_room // offer.nodes)
        return max(room, 0)

    @property
    def step_room(self) -> int:
        return (self.step or 0) - self.added

    def obstacle(self, offer: Offer) -> Obstacle | None:
        """Why the offer has no room."""
        for name, most in self.limits.most.items():
            used, need = self.limits.used[name], offer.charge[name]
            if need and used + need > most:
                limit, use, more = (show_limit(name, amount) for amount in (most, used, need))
                summary = f"limits.{name} is {limit}; {use} is in use or on its way, and growing needs {more} more"
                return Obstacle(offer.name, "limit-reached", summary)
        if self.step is not None and self.step_room < offer.nodes:
            summary = (
                f"maxNodesPerStep is {self.step}; this step adds {self.added}, and growing needs {offer.nodes} more"
            )
            return Obstacle(offer.name, "limit-reached", summary)
        most = offer.view.group.spec.max_size
        if self.sizes[offer] + offer.nodes > most:
            return Obstacle(offer.name, "group-at-max", f"it is at its maxSize of {most}")
        return offer.closed

    def twins(self, offer: Offer) -> list[Offer]:
        """The offer and its equals in other zones."""
        if offer not in self._twins:
            self._twins[offer] = [other for other in self.offers if other is offer or offer.is_twin_of(other)]
        return self._twins[offer]

    def buy(self, offer: Offer) -> list[Host]:
        labels = offer.assumed_labels if self.trusts_guesses else None
        hosts = offer.blueprint.stamp_unit(f"{offer.name}#{len(self.purchases)}", labels)
        self.purchases.append(Purchase(offer, hosts, self.reason))
        self._count(offer, 1)
        self.cluster.on_roll_back(self._return_last)
        return hosts

    def next_domain(self, offer: Offer) -> str:
        """The unit label, or for a single node the host name, that the next purchase would get."""
        return f"{offer.name}#{len(self.purchases)} {NEW}"

    def forget(self, ordered: Mapping[Offer, int]) -> None:
        """Count as if these earlier purchases had not been made."""
        for offer, purchases in ordered.items():
            self._count(offer, -purchases)
            self.cluster.on_roll_back(partial(self._count, offer, purchases))
        self.cluster.on_roll_back(partial(setattr, self, "added", self.added))
        self.added += sum(offer.nodes * purchases for offer, purchases in ordered.items())

    def _count(self, offer: Offer, purchases: int) -> None:
        self.sizes[offer] += purchases * offer.nodes
        self.added += purchases * offer.nodes
        self.limits.add(self.limits.used, offer.charge, purchases)

    def _return_last(self) -> None:
        self._count(self.purchases.pop().offer, -1)

    def buy_loaded(self, offer: Offer, load: Load) -> bool:
        """Buy from the smallest of the offer's twins on which the scheduler model confirms the whole load."""
        twins = self.twins(offer)
        for twin in sorted(twins, key=self.sizes.__getitem__) if len(twins) > 1 else twins:
            if self.room(twin) and (twin is offer or all(self.fit(twin, batch) for _, batch, _ in load)):
                mark = self.cluster.mark()
                hosts = self.buy(twin)
                if all(batch.put(self.cluster, hosts[at], count) == count for at, batch, count in load):
                    return True
                self.cluster.roll_back(mark)
        return False

    def outcome(self, batches: Sequence[Batch], start: int) -> tuple[int, float]:
        """Pods left out, then the cost of the purchases since `start`. Lower is better."""
        return sum(batch.left for batch in batches), round(self.cost_since(start), 9)

    def cost_since(self, start: int) -> float:
        return sum(purchase.offer.cost for purchase in self.purchases[start:])
