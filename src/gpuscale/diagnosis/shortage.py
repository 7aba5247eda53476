"""Devices are in honest use: are too few free, or enough but not together?"""

from collections.abc import Iterator
from functools import partial

from gpuscale.diagnosis.answers import Finding
from gpuscale.diagnosis.context import Context
from gpuscale.diagnosis.devices.unusable import free_places
from gpuscale.diagnosis.node_devices import allocates
from gpuscale.hardware.full_devices import counter_families
from gpuscale.model.pods import Pod
from gpuscale.model.quantity import show_nano
from gpuscale.model.wording import counted, listed
from gpuscale.scheduling.dra.claims import ResolvedClaim, ResolvedRequest
from gpuscale.scheduling.dra.layout import consumption, indexes
from gpuscale.scheduling.dra.pools import View
from gpuscale.scheduling.gpu_shares import GPU
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.pod_classes import PodClass
from gpuscale.scheduling.refusal import INSUFFICIENT, Refusal
from gpuscale.scheduling.requests import pod_requests_of

_SERVICES = "Add a node, or scale one of the holders down: they are services, which do not finish."


def in_use(
    pod_class: PodClass, refusal: Refusal, closest: NodeInfo, nodes: list[NodeInfo], context: Context
) -> Finding:
    if refusal.detail:
        shares = "shares in use", pod_class.pod_requests.shares, pod_class.requests.get(GPU), refusal, *nodes
        return context.once(shares, partial(_shares_in_use, pod_class, refusal, nodes))
    if refusal.cause == INSUFFICIENT:
        key = "in use", refusal.subject, refusal.wanted, *nodes
        return context.once(key, partial(_resource_in_use, refusal.subject, refusal.wanted, nodes))
    # An extended resource needs no claim on a node whose device plugin offers it.
    claims = context.cluster.filters.claims_to_allocate(pod_class, closest)
    return context.once(("claims in use", claims, *nodes), partial(_claims_in_use, claims, nodes, context))


def _resource_in_use(name: str, wanted: int, nodes: list[NodeInfo]) -> Finding:
    frees = [max(node.free.get(name, 0), 0) for node in nodes]
    total = sum(node.allocatable.get(name, 0) for node in nodes)
    holders = [pod for node in nodes for pod in node.pods if name in pod_requests_of(pod).requests]
    evidence = [f"Those in use are held by {listed(pod.key for pod in holders)}."] * bool(holders)
    if sum(frees) >= wanted > max(frees):
        summary = f"it needs {wanted} {name} on one node; {sum(frees)} are free, but at most {max(frees)} on any one"
        return Finding("gpus-fragmented", summary, evidence)
    summary = f"it needs {wanted} {name}, and {sum(frees)} of {total} {'is' if sum(frees) == 1 else 'are'} free"
    return Finding("gpus-exhausted", summary, evidence, _SERVICES if holders and all(map(_never_ends, holders)) else "")


def _never_ends(pod: Pod) -> bool:
    owner = pod.metadata.controller
    return owner is not None and owner.kind in ("ReplicaSet", "DaemonSet") and not pod.metadata.deletion_timestamp


def _shares_in_use(pod_class: PodClass, refusal: Refusal, nodes: list[NodeInfo]) -> Finding:
    holders = sorted({use.pod for node in nodes for card in node.cards for use in card.uses})
    holders += (p.key for n in nodes for p in n.pods if GPU in pod_requests_of(p).requests and p.key not in holders)
    evidence = [f"The GPUs are used by {listed(holders)}."] * bool(holders)
    cards = [card for node in nodes for card in node.cards]
    shares = next((its for node in nodes if (its := node.shared_gpus.shares(pod_class.pod_requests))), ())
    wanted = sum(share.cards * share.memory_on(cards[0].memory) for share in shares) if cards else 0
    free = [max(card.free_memory, 0) for card in cards if card.healthy and card.free_cores > 0]
    if sum(free) >= wanted > max(free, default=0):
        return Finding("gpus-fragmented", f"on the closest node, {refusal}; enough is free in total", evidence)
    return Finding("gpus-exhausted", f"on the closest node, {refusal}", evidence)


def _claims_in_use(claims: tuple[ResolvedClaim, ...], nodes: list[NodeInfo], context: Context) -> Finding:
    requests = [options for claim in claims for options in claim.requests]
    # The request at fault is the first that cannot be met even alone; failing that, they crowd each other out.
    hopeless = (o for o in requests if not any(allocates((ResolvedClaim((o,)),), h, constrained=False) for h in nodes))
    options = next(hopeless, None)
    need = (options or requests[0])[0]
    views = list({view.pool: view for node in nodes for view in node.views}.values())
    holders = {
        key
        for view in views
        if view.pool.layout.verdicts(need).selected
        for key in context.cluster.devices.holders.get(view.pool.key, ())
    }
    evidence = [
        *list(_obstacles(need, views))[:2],
        *[f"Devices in use are held by claim {listed(sorted(holders))}."] * bool(holders),
    ]
    total = sum((view.pool.layout.verdicts(need).selected & view.visible).bit_count() for view in views)
    free = sum(1 for view in views for place in indexes(free_places(need, view)) if not _obstacle(need, view, place))
    if options is None:
        names = listed(each[0].name for each in requests)
        return Finding("gpus-fragmented", f"requests {names} can each be met, but not together on one node", evidence)
    amount = "all devices" if need.count is None else counted(need.count, "device")
    asked = f"request {need.name} needs {amount} of class {need.class_name}"
    if need.count and (free >= need.count > 1 or _enough_counters(need, views)):
        return Finding("gpus-fragmented", f"{asked}; enough is free in total, but not on one node or GPU", evidence)
    return Finding(
        "gpus-exhausted", f"{asked}, and {free} of {total} matching {'is' if free == 1 else 'are'} free", evidence
    )


def _obstacles(need: ResolvedRequest, views: list[View]) -> Iterator[str]:
    for view in views:
        verdicts = view.pool.layout.verdicts(need)
        for place in indexes(verdicts.selected & view.visible & ~view.pool.usage.taken):
            if reason := _obstacle(need, view, place):
                yield f"Device {view.pool}/{view.pool.layout.devices[place].name} {reason}."


def _obstacle(need: ResolvedRequest, view: View, place: int) -> str:
    layout, usage = view.pool.layout, view.pool.usage
    device = layout.devices[place]
    share = consumption(device, need)
    if share is None:
        return f"cannot give {listed(f'{show_nano(amount)} of {name}' for name, amount in need.capacity.items())}"
    for (name, capacity), wanted, used in zip(device.capacity.items(), share, usage.shared(place), strict=False):
        if wanted + used > capacity.value.nano:
            return f"has {show_nano(capacity.value.nano - used)} of {name} left, and {show_nano(wanted)} is needed"
    short = None if view.pool.problem or usage.busy >> place & 1 else layout.short_counter(place, usage.busy)
    return f"needs counter {short[1]} of {short[0]}, which other partitions use" if short else ""


def _enough_counters(need: ResolvedRequest, views: list[View]) -> bool:
    """Whether the counters that are left, over all GPUs, add up to the partitions asked for."""
    offering = [view for view in views if free_places(need, view) and not view.pool.problem]
    sample = next((view.pool.layout.devices[next(indexes(free_places(need, view)))] for view in offering), None)
    if sample is None or not sample.consumes_counters:
        return False
    wanted = counter_families(
        (name, c.value.nano) for use in sample.consumes_counters for name, c in use.counters.items()
    )
    pools = [view.pool for view in offering]
    left = counter_families(
        i for p in pools for each in p.layout.counters for i in p.layout.counters_left(each, p.usage.busy).items()
    )
    return all(amount * (need.count or 1) <= left.get(name, 0) for name, amount in wanted.items())
