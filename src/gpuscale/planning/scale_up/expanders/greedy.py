"""Packs one node at a time, always buying the one that holds the most for its cost."""

from collections import deque
from collections.abc import Iterable, Sequence

from gpuscale.planning.placement.batches import Batch
from gpuscale.planning.placement.first_fit import Seating
from gpuscale.planning.scale_up.new_nodes import Cart, Load
from gpuscale.planning.scale_up.options import Offer
from gpuscale.scheduling.node_info import Host
from gpuscale.scheduling.refusal import Refusal

_MISSES = 1000  # with thousands of kinds, a nearly full node is not tried against all of them

_Queues = dict[Offer, deque[Batch]]


def pack_greedily(cart: Cart, batches: Sequence[Batch], offers: Sequence[Offer]) -> None:
    cluster = cart.cluster
    queues: _Queues = {}
    worth: dict[Batch, float] = {}
    for offer in offers:
        shares = {b: max(fit.shares.values()) for b in batches if b.left and (fit := cart.fit(offer, b))}
        queue = deque(sorted(shares, key=shares.__getitem__, reverse=True))
        # Twins that suit the same pods share a queue, and only one of them need be tried.
        queues[offer] = next((queues[twin] for twin in cart.twins(offer) if queues.get(twin) == queue), queue)
        for batch, share in shares.items():
            # A pod is worth the least that its share of any node costs.
            worth[batch] = min(worth.get(batch, float("inf")), share * max(offer.cost, 1e-6) / offer.nodes)
    social = {batch: None for batch in worth if cluster.filters.neighbourhood(batch.kind).keys}
    bought, start = Seating(cluster), len(cart.purchases)
    while choice := _buy_best(cart, queues, worth):
        offer, load = choice
        sociable = [batch for _, batch, _ in load if batch in social]
        while not sociable and all(b.left >= count for _, b, count in load) and cart.buy_loaded(offer, load):
            pass
        if social:
            # A pod in a new domain can make room for its kind on the earlier nodes.
            bought.extend(host for purchase in cart.purchases[start:] for host in purchase.hosts)
            start = len(cart.purchases)
            for batch in sociable:
                bought.seat(batch)
    for batch in social:
        bought.seat(batch)


def _buy_best(cart: Cart, queues: _Queues, worth: dict[Batch, float]) -> tuple[Offer, Load] | None:
    for queue in queues.values():
        while queue and not queue[0].left:
            queue.popleft()
    offers = sorted(
        (offer for offer, queue in queues.items() if queue and cart.room(offer)), key=cart.sizes.__getitem__
    )
    no_choice = len({id(queues[offer]) for offer in offers}) == 1 and len(offers) == len(cart.twins(offers[0]))
    options: dict[int, tuple[tuple[float, float], Offer, Load]] = {}
    for offer in offers:
        if id(queues[offer]) not in options:
            mark = cart.cluster.mark()
            load = _fill(cart, cart.buy(offer), queues[offer])
            if load and no_choice:
                return offer, load
            cart.cluster.roll_back(mark)
            if value := sum(worth[batch] * count for _, batch, count in load):
                options[id(queues[offer])] = (round(offer.cost / value, 9), -round(value, 9)), offer, load
    ranked = sorted(options.values(), key=lambda option: option[0])
    return next(((offer, load) for _, offer, load in ranked if cart.buy_loaded(offer, load)), None)


def _fill(cart: Cart, hosts: list[Host], queue: Iterable[Batch]) -> Load:
    load: Load = []
    cluster = cart.cluster
    for at, host in enumerate(hosts):
        misses = 0
        exhausted: set[object] = set()
        for batch in queue:
            kind, free = batch.kind, host.free
            requests = kind.footprint.requests
            if (
                batch.done < len(batch.pods)
                and requests.get("cpu", 0) <= free.get("cpu", 0)
                and requests.get("memory", 0) <= free.get("memory", 0)
                and kind.claims not in exhausted
            ):
                if count := batch.put(cluster, host):
                    load.append((at, batch, count))
                    continue
                misses += 9
                if kind.claims and not kind.through_dra and isinstance(cluster.filters.devices(kind, host), Refusal):
                    exhausted.add(kind.claims)
            misses += 1
            if load and load[-1][0] == at and misses > _MISSES:
                break
    return load
