"""Growth that no pod asks for."""

from gpuscale.planning.limits import show_limit
from gpuscale.planning.scale_up.new_nodes import Cart


def grow_to_min_sizes(cart: Cart) -> list[str]:
    """Returns a note for each group that stays short."""
    notes = []
    with cart.buying_for("min-size"):
        for offer in cart.offers:
            least = offer.view.group.spec.min_size
            while cart.sizes[offer] < least and cart.room(offer, blind=True):
                cart.buy(offer)
            if cart.sizes[offer] < least and (obstacle := cart.obstacle(offer)):
                notes.append(f"group {offer.name} stays under its minSize of {least}: {obstacle.summary}")
    return notes


def grow_to_limit_minimums(cart: Cart) -> list[str]:
    notes = []
    with cart.buying_for("limit-min"):
        for name, least in cart.limits.least.items():
            while (short := least - cart.limits.used[name]) > 0:
                offers = [offer for offer in cart.offers if offer.charge[name] and cart.room(offer)]
                if not offers:
                    notes.append(
                        f"limits.{name} stays {show_limit(name, short)} under its min: no group can grow for it"
                    )
                    break
                ranks = [(o.price is None, o.cost / min(o.charge[name], short), cart.sizes[o]) for o in offers]
                cart.buy(offers[ranks.index(min(ranks))])
    return notes
