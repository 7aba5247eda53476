"""Why a pod gets no node."""

from gpuscale.clusterstate.availability import Obstacle
from gpuscale.model.wording import listed
from gpuscale.planning.placement.batches import Batch
from gpuscale.planning.scale_up.new_nodes import Cart
from gpuscale.planning.scale_up.options import Offer
from gpuscale.scheduling.refusal import CLAIMS, INSUFFICIENT, UNKNOWN, Refusal

NO_FIT = "no-group-fits"
_ORDER = ("limit-reached", "group-at-max", "group-backed-off", "group-paused", "group-dry-run", UNKNOWN, NO_FIT)


def explain_wait(cart: Cart, batch: Batch) -> tuple[str, str, list[Obstacle]]:
    """The cause, a summary, and the obstacle in each group, most telling first."""
    if refusal := batch.kind.refusal or batch.obstacle:
        return UNKNOWN if refusal.cause == UNKNOWN else NO_FIT, f"no node would help: {refusal}", []
    obstacles = sorted((_obstacle(cart, offer, batch) for offer in cart.offers), key=lambda o: _ORDER.index(o.cause))
    if not obstacles:
        return NO_FIT, "no NodeGroup is known", []
    cause = obstacles[0].cause
    relevant = [obstacle for obstacle in obstacles if obstacle.cause == cause]
    if cause in (NO_FIT, UNKNOWN):
        groups: dict[str, list[str]] = {}
        for each in relevant:
            groups.setdefault(each.summary, []).append(each.group)
        reasons = "; ".join(f"on {listed(names, 2)}, {summary}" for summary, names in list(groups.items())[:3])
        more = "; and more" if len(groups) > 3 else ""
        # An unpredictable group does not change the fact that no group is known to fit.
        doubt = all(not offer.blueprint.template.problem for offer in cart.offers) and cause == UNKNOWN
        return UNKNOWN if doubt else NO_FIT, f"no group's new node would run it: {reasons}{more}", obstacles
    alike = listed(each.group for each in relevant if each.summary == relevant[0].summary)
    return cause, f"group {alike} would run it, but {relevant[0].summary}", obstacles


def _obstacle(cart: Cart, offer: Offer, batch: Batch) -> Obstacle:
    fit = offer.fit(batch.kind)
    if not isinstance(fit, Refusal):
        if obstacle := cart.obstacle(offer):
            return obstacle
        with cart.cluster.trial():
            answer = cart.cluster.filters.check(batch.kind, cart.buy(offer)[0])
        fit = answer if isinstance(answer, Refusal) else Refusal(NO_FIT, "its rules about other pods could not be met")
    summary = str(fit)
    if fit.cause == INSUFFICIENT and fit.subject not in offer.blueprint.allocatable:
        summary = f"it needs {fit.subject}, which the template lacks (see spec.template)"
    elif fit.cause == CLAIMS and not fit.subject:
        offers_devices = offer.blueprint.template.slices or offer.view.group.spec.unit
        summary = "the devices do not meet its claims" if offers_devices else "the template has no DRA devices"
    return Obstacle(offer.name, UNKNOWN if fit.cause == UNKNOWN else NO_FIT, summary)
