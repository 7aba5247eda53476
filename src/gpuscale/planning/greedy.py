"""Packs one node at a time, always buying the one that holds the most for its cost."""

from collections.abc import Sequence

from gpuscale.planning.batches import Batch
from gpuscale.planning.cart import Cart, Load
from gpuscale.planning.offers import Offer
from gpuscale.planning.seating import Seating
from gpuscale.scheduling.host import Host

_MISSES = 400  # with thousands of kinds, a nearly full node is not tried against all of them


def pack_greedily(cart: Cart, batches: Sequence[Batch], offers: Sequence[Offer]) -> None:
    cluster = cart.cluster
    queues: dict[Offer, list[Batch]] = {}
    worth: dict[Batch, float] = {}
    for offer in offers:
        shares = {b: max(fit.shares.values()) for b in batches if b.left and (fit := cart.fit(offer, b))}
        queues[offer] = sorted(shares, key=shares.__getitem__, reverse=True)
        for batch, share in shares.items():
            # A pod is worth the least that its share of any node costs.
            worth[batch] = min(worth.get(batch, float("inf")), share * max(offer.cost, 1e-6) / offer.nodes)
    social = [batch for batch in worth if cluster.filters.neighbourhood(batch.kind).keys]
    bought = Seating(cluster)
    while choice := _best(cart, queues, worth):
        offer, load = choice
        start = len(cart.purchases)
        if not cart.buy_loaded(offer, load):
            del queues[offer]
        while not social and all(batch.left >= count for _, batch, count in load) and cart.buy_loaded(offer, load):
            pass
        if social:
            # A node in a new domain can make room on the earlier ones.
            bought.extend(host for purchase in cart.purchases[start:] for host in purchase.hosts)
            for batch in social:
                bought.seat(batch)
            social = [batch for batch in social if batch.left]


def _best(cart: Cart, queues: dict[Offer, list[Batch]], worth: dict[Batch, float]) -> tuple[Offer, Load] | None:
    options = []
    for offer, queue in queues.items():
        while queue and not queue[0].left:
            del queue[0]
        if queue and cart.room(offer):
            with cart.cluster.trial():
                load = _fill(cart, cart.buy(offer), queue)
            if load:
                value = sum(worth[batch] * count for _, batch, count in load)
                options.append(((round(offer.cost / value, 9), -round(value, 9), cart.sizes[offer]), offer, load))
    return min(options, key=lambda option: option[0])[1:] if options else None


def _fill(cart: Cart, hosts: list[Host], queue: list[Batch]) -> Load:
    load: Load = []
    for at, host in enumerate(hosts):
        misses = 0
        for batch in queue:
            if batch.done == len(batch.pods):
                continue
            requests, free = batch.kind.requests, host.free
            roomy = requests.get("cpu", 0) <= free.get("cpu", 0) and requests.get("memory", 0) <= free.get("memory", 0)
            if roomy and (count := batch.put(cart.cluster, host)):
                load.append((at, batch, count))
            elif load and (misses := misses + (8 if roomy else 1)) > _MISSES * 8:
                break
    return load
