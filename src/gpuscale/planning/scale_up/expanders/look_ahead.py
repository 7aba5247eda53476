"""When pods arrive one by one, the cheapest node for each is dear in the end: a larger one often costs less per pod.

The pods that run now are the forecast of those to come.
"""

import heapq
from collections.abc import Sequence

from gpuscale.clusterstate.state import Survey
from gpuscale.model.pods import Pod
from gpuscale.planning.placement.batches import Batch, batch_up
from gpuscale.planning.scale_up.new_nodes import Cart, Load
from gpuscale.planning.scale_up.options import Offer

_SAMPLE = 100
_ARRIVALS = 4
_APART = 600


def better_in_the_end(cart: Cart, survey: Survey, load: Load, cheapest: Offer, offers: Sequence[Offer]) -> Offer | None:
    """A dearer node for this load that costs less per pod once pods like the running ones fill it."""
    spend = sum((offer.price or 0) * offer.view.size for offer in cart.offers)
    ceiling = cheapest.cost + survey.policy.look_ahead * spend
    # A guess never takes the last room under a limit.
    dearer = [o for o in offers if o.nodes == 1 and cheapest.cost < o.cost <= ceiling and cart.room(o) > 1]
    dearer = [offer for offer in dearer if all(cart.fit(offer, batch) for _, batch, _ in load)]
    expected = batch_up(cart.cluster, _trickle(survey), afresh=True) if dearer else []
    if not expected:
        return None
    # A pod is worth the least that its share of any node costs.
    worth = {
        batch: min(
            (max(fit.shares.values()) * o.cost / o.nodes for o in offers if (fit := cart.fit(o, batch))), default=0
        )
        for batch in (*expected, *(batch for _, batch, _ in load))
    }
    best = max([cheapest, *dearer], key=lambda o: round(_filled(cart, o, load, expected, worth) / o.cost, 6))
    return None if best is cheapest else best


def _trickle(survey: Survey) -> list[Pod]:
    """The newest running pods, if they came at separate times."""
    running = (pod for facts in survey.nodes.values() for pod in facts.pods if not pod.belongs_to_node)
    newest = heapq.nlargest(_SAMPLE, running, key=lambda pod: (pod.metadata.creation_timestamp or "", pod.key))
    times = {pod.metadata.created // _APART for pod in newest}
    return newest if len(times) >= _ARRIVALS else []


def _filled(cart: Cart, offer: Offer, load: Load, expected: Sequence[Batch], worth: dict[Batch, float]) -> float:
    """The worth of the load and of the expected pods that fit beside it."""
    cluster = cart.cluster
    with cluster.trial():
        [host] = cart.buy(offer)
        if not all(batch.put(cluster, host, count) == count for _, batch, count in load):
            return 0
        shares = {batch: max(fit.shares.values()) for batch in expected if (fit := cart.fit(offer, batch))}
        order = sorted(shares, key=lambda batch: (round(worth[batch] / shares[batch], 6), shares[batch]), reverse=True)
        later = sum(worth[batch] * batch.put(cluster, host) for batch in order)
        return later + sum(worth[batch] * count for _, batch, count in load)
