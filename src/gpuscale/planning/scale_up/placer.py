"""Finds each pod a place: on a node that is there, on one that is coming, or on one bought for it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from gpuscale.clusterstate.fit import Fit
from gpuscale.clusterstate.nodes import NodeFacts, Phase
from gpuscale.clusterstate.state import Survey
from gpuscale.clusterstate.template_nodes import NEW
from gpuscale.model.nodes import DRAIN_TAINT
from gpuscale.model.pods import Pod
from gpuscale.planning.placement.batches import Batch, batch_up, seats_of
from gpuscale.planning.placement.first_fit import Seating
from gpuscale.planning.placement.preemption import ends_soon, seat_after_ending, seat_nominated, seat_over_expendable
from gpuscale.planning.scale_up.expanders.chain import Expanders
from gpuscale.planning.scale_up.new_nodes import Cart
from gpuscale.planning.scale_up.options import Offer
from gpuscale.scheduling.node_info import Host


class Server:
    def __init__(
        self,
        cart: Cart,
        survey: Survey,
        arriving: Mapping[Host, str],
        promised: Mapping[str, Host],
        draining: Sequence[NodeFacts],
    ) -> None:
        self.draining = draining
        """Nodes whose drain can still be called off."""
        self.cart = cart
        self.cluster = cart.cluster
        self.expanders = Expanders(cart, survey)
        self._survey = survey
        self._arriving = arriving
        self._promised = promised
        self._coming = Seating(self.cluster, arriving)
        self._bought = Seating(self.cluster)
        self._seen: set[Host] = set()
        self.queued: dict[str, str] = {}
        """Pods that were given the room of pods that are shutting down, with the node."""

    @cached_property
    def ready_hosts(self) -> list[Host]:
        """Fullest first, so that waiting pods are not counted against nodes that could otherwise go."""
        usable = (Phase.READY, Phase.DEVICES_MISSING, Phase.FAILED_BOOT)
        nodes = [facts for facts in self._survey.nodes.values() if facts.phase in usable and not facts.draining]
        return [facts.host for facts in sorted(nodes, key=lambda facts: -facts.inventory.utilization)]

    @cached_property
    def ready(self) -> Seating:
        return Seating(self.cluster, self.ready_hosts)

    @cached_property
    def _with_expendable(self) -> list[Host]:
        cutoff = self._survey.policy.expendable_pods_priority_cutoff
        return [host for host in self.ready_hosts if self._survey.nodes[host.name].lowest_priority < cutoff]

    @cached_property
    def _with_ending(self) -> list[Host]:
        return [host for host in self.ready_hosts if self._survey.nodes[host.name].has_ending_pods]

    def _seat_on_ready(self, batch: Batch, preempting: bool) -> None:
        if not self.ready.seat(batch) and self._with_ending:
            first = len(batch.seats)
            seat_after_ending(self.cluster, batch, self._with_ending, self._survey.now)
            self.cluster.on_roll_back(partial(setattr, self, "queued", self.queued))
            self.queued = self.queued | {pod.key: host.name for host, pods in batch.seats[first:] for pod in pods}
        if batch.left and preempting:
            cutoff = self._survey.policy.expendable_pods_priority_cutoff
            seat_over_expendable(self.cluster, batch, self._with_expendable, cutoff)

    def _seat_on_draining(self, batch: Batch) -> None:
        """A node that is paid for and up beats one that has to be bought, and may be out of stock."""
        cluster = self.cluster
        for facts in self.draining:
            mark, host = cluster.mark(), cluster.hosts.get(facts.host.name)
            if batch.left and not batch.put(
                cluster, self._untainted(facts) if host is None or host is facts.host else host
            ):
                cluster.roll_back(mark)

    def _untainted(self, facts: NodeFacts) -> Host:
        cluster, node, now = self.cluster, facts.host.node, self._survey.now
        if node.name in cluster.hosts:
            cluster.remove_host(facts.host)
        cluster.release_claims([pod for pod in facts.pods if ends_soon(pod, now)])
        spec = replace(node.spec, taints=tuple(taint for taint in node.spec.taints if taint.key != DRAIN_TAINT))
        return cluster.add_host(replace(node, spec=spec), pods=[pod for pod in facts.pods if not ends_soon(pod, now)])

    def serve(self, pods: Sequence[Pod], *, preempting: bool = True) -> list[Batch]:
        kept, rest = self._keep_promises(pods, self._promised)
        batches = batch_up(self.cluster, rest)
        for batch in batches:
            self._seat_on_ready(batch, preempting)
            self._seat_on_draining(batch)
        mark = self.cluster.mark()
        start = len(self.cart.purchases)
        self._place_elsewhere(batches)
        outcome = self.cart.outcome(batches, start)
        if self._arriving and outcome != (0, 0) and self._may_repack(batches, start):
            self.cluster.roll_back(mark)
            repacked = self._repack(batches)
            if self.cart.outcome(repacked, start) < outcome:
                for batch in batches:
                    batch.pods = batch.pods[: batch.done]
                return kept + batches + repacked
            self.cluster.roll_back(mark)
            self._place_elsewhere(batches)
        return kept + batches

    def _keep_promises(self, pods: Sequence[Pod], promised: Mapping[str, Host]) -> tuple[list[Batch], list[Pod]]:
        if not promised:
            return [], list(pods)
        by_host: dict[Host | None, list[Pod]] = {}
        for pod in pods:
            by_host.setdefault(promised.get(pod.key), []).append(pod)
        rest, kept = by_host.pop(None, []), []
        for host, expected in by_host.items():
            facts = self._survey.nodes.get(host.name) if host else None
            usable = host in self._arriving or (facts is not None and facts.phase is Phase.READY and not facts.draining)
            for batch in batch_up(self.cluster, expected):
                if host and usable:
                    batch.put(self.cluster, host)
                    if batch.left and batch.unseated[0].status.nominated_node_name == host.name:
                        seat_nominated(self.cluster, batch, host)
                rest += batch.unseated
                batch.pods = batch.pods[: batch.done]
                kept.append(batch)
        return kept, rest

    def _place_elsewhere(self, batches: Sequence[Batch]) -> None:
        fresh = [host for purchase in self.cart.purchases for host in purchase.hosts if host not in self._seen]
        self._seen.update(fresh)
        self._bought.extend(fresh)
        for batch in batches:
            if not batch.obstacle and not self._coming.seat(batch):
                self._bought.seat(batch)
        self.expanders.buy_for(batches)

    def _may_repack(self, batches: Sequence[Batch], start: int) -> bool:
        """Only if first fit put some pods on the nodes on their way, and left others that a node could hold."""
        stuck = any(batch.left and any(self.cart.fit(offer, batch) for offer in self.cart.offers) for batch in batches)
        return (stuck or len(self.cart.purchases) > start) and any(host in self._arriving for host in seats_of(batches))

    def _repack(self, batches: Sequence[Batch]) -> list[Batch]:
        """First fit seldom finds a tight packing again. Planning as if the nodes on their way had not been ordered
        does, since the same pods get the same plan; its nodes are then matched with those."""
        cart, cluster = self.cart, self.cluster
        empty: dict[str, list[Host]] = {}
        for host, group in self._arriving.items():
            if all(pod.belongs_to_node for pod in host.pods):
                empty.setdefault(group, []).append(host)
        ordered = Counter({offer: len(empty.get(offer.name, ())) // offer.nodes for offer in cart.offers})
        pods = [pod for batch in batches for pod in batch.unseated]
        start = len(cart.purchases)
        promised: dict[str, Host] = {}
        with cluster.trial():
            for host in (host for hosts in empty.values() for host in hosts):
                cluster.remove_host(host)
            cart.forget(ordered)
            replay = batch_up(cluster, pods)
            self.expanders.buy_for(replay)
            seats = seats_of(replay)
            for purchase in cart.purchases[start:]:
                for host in purchase.hosts:
                    if empty.get(purchase.offer.name):
                        real = empty[purchase.offer.name].pop(0)
                        promised |= dict.fromkeys((pod.key for pod in seats.get(host, ())), real)
        kept, rest = self._keep_promises(pods, promised)
        others = batch_up(cluster, rest)
        self._place_elsewhere(others)
        return kept + others

    def learn_for(self, batch: Batch) -> Offer | None:
        """Where pods fit a group only on a guess, buy one node to find out. Returns the group being learned from."""
        cart = self.cart
        hopeful = [
            o for o in cart.offers if not batch.obstacle and isinstance(fit := o.fit(batch.kind), Fit) and fit.guessed
        ]
        underway = {*self._arriving.values(), *(purchase.offer.name for purchase in cart.purchases)}
        if offer := next((offer for offer in hopeful if offer.name in underway), None):
            return offer
        offer = min(
            (o for o in hopeful if cart.room(o)), key=lambda o: (-o.priority, o.price is None, o.cost), default=None
        )
        if offer:
            with cart.buying_for("learning", on_guesses=True):
                for host in cart.buy(offer):
                    batch.put(self.cluster, host)
        return offer


def is_real(host: Host) -> bool:
    return not host.name.endswith(NEW)
