"""How a class of pod fits an empty node, as numbers that a packer can add up."""

from collections.abc import Hashable
from typing import NamedTuple

from gpuscale.hardware.full_devices import counter_families
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.dra.allocator import AllocatedSlot, DeviceAllocation
from gpuscale.scheduling.dra.layout import Layout, indexes
from gpuscale.scheduling.gpu_shares import GPU
from gpuscale.scheduling.gpu_sharing.node_cards import NodeCards
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.pod_classes import PodClass
from gpuscale.scheduling.refusal import Refusal
from gpuscale.scheduling.requests import PodRequests

_MOST_COPIES = 512


class Fit(NamedTuple):
    copies: int
    """How many the node holds."""
    shares: dict[Hashable, float]
    """The part of each of the node's resources, devices and counters that one takes."""
    rigid: bool
    """No allocation takes less than `shares`, so sums of them give true bounds."""
    guessed: bool
    """It fits only if something that no template can know turns out right."""


NO_DEVICES = Fit(2**31, {}, rigid=True, guessed=False)


def with_resources(devices: Fit, pod_class: PodClass, node: NodeInfo) -> Fit:
    """For a class that is known to fit the node."""
    plain = {name: amount for name, amount in pod_class.requests.items() if node.free.get(name, 0) >= amount}
    shares: dict[Hashable, float] = {name: amount / node.free[name] for name, amount in plain.items()}
    shares |= {("port", port.protocol, port.port): 1.0 for port in pod_class.pod_requests.ports}
    most = 1 if pod_class.pod_requests.ports else min(node.free[name] // amount for name, amount in plain.items())
    if node.shared_gpus.shares(pod_class.pod_requests):
        most, on_cards = _on_cards(pod_class.pod_requests, node.shared_gpus, min(most, _MOST_COPIES))
        shares |= on_cards
    return Fit(min(most, devices.copies), shares | devices.shares, devices.rigid, devices.guessed)


def _on_cards(requests: PodRequests, before: NodeCards, most: int) -> tuple[int, dict[Hashable, float]]:
    """How many fit, and the part of the free GPU memory and cores that one takes."""
    copies, state = 1, before.with_pod(requests, "")
    memory = 1 - state.free_memory() / max(before.free_memory(), 1)
    cores = sum(share.cores * share.cards for share in before.shares(requests))
    while copies < most and not state.refusal(requests):
        copies, state = copies + 1, state.with_pod(requests, "")
    if not before.by_hami:  # a fraction competes with whole GPUs
        return copies, {GPU: memory}
    free_cores = sum(max(card.free_cores, 0) for card in before.cards)
    return copies, {"GPU memory": memory} | ({"GPU cores": cores / free_cores} if cores and free_cores else {})


def measure_devices(cluster: Cluster, pod_class: PodClass, node: NodeInfo) -> Fit | Refusal:
    """Takes the node's devices, so call it in a trial."""
    filters = cluster.filters
    allocation = filters.devices(pod_class, node)
    if isinstance(allocation, Refusal):
        return allocation
    shares: dict[Hashable, float] = {}
    rigid = all(
        len(options) == 1 for claim in filters.claims_to_allocate(pod_class, node) for options in claim.requests
    )
    for pick in allocation.picks:
        if not pick.need.admin:
            taken = _device_shares(node.views[pick.view].pool.layout, pick)
            shares |= {key: shares.get(key, 0) + share for key, share in taken.items()}
            rigid = rigid and all(
                _device_shares(view.pool.layout, pick._replace(view=v, device=index)) == taken
                for v, view in enumerate(node.views)
                for index in indexes(view.pool.layout.verdicts(pick.need).usable & view.visible)
            )
    copies, most = 0, min(node.free["pods"], _MOST_COPIES)
    further: DeviceAllocation | Refusal = allocation
    while copies < most and isinstance(further, DeviceAllocation):
        cluster.occupy(pod_class, [pod_class.sample], node, further)
        copies += 1
        further = filters.devices(pod_class, node)
    return Fit(copies if copies < most else NO_DEVICES.copies, shares, rigid, allocation.guessed)


def _device_shares(layout: Layout, pick: AllocatedSlot) -> dict[Hashable, float]:
    device = layout.devices[pick.device]
    if pick.share is not None:
        return {
            (pick.view, "capacity", name): amount / total
            for name, amount in zip(device.capacity, pick.share, strict=False)
            if (total := sum(d.capacity[name].value.nano for d in layout.devices if name in d.capacity))
        }
    if device.consumes_counters:
        totals = counter_families(item for counters in layout.counters.values() for item in counters.items())
        used = counter_families((k, c.value.nano) for use in device.consumes_counters for k, c in use.counters.items())
        return {(pick.view, "counter", name): amount / totals[name] for name, amount in used.items() if amount}
    return {(pick.view, "devices"): 1 / len(layout.devices)}
