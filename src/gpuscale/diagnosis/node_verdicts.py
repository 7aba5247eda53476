"""How each node stands to one kind of pod."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuscale.diagnosis.answers import Rejection
from gpuscale.diagnosis.context import Context
from gpuscale.hardware.accelerators import is_extended
from gpuscale.model.pods import Pod
from gpuscale.model.wording import counted
from gpuscale.scheduling.dra.claims import Need
from gpuscale.scheduling.node_info import Host
from gpuscale.scheduling.pod_classes import PodKind
from gpuscale.scheduling.refusal import INSUFFICIENT, Refusal


class Standing(NamedTuple):
    host: Host
    refusals: list[Refusal]
    """In the scheduler's order."""
    has_devices: bool
    """It has the kind of device that the pod wants, free or not. True of every node for a pod that wants none."""

    @property
    def selected(self) -> bool:
        return not any(refusal.cause == "node-selector" for refusal in self.refusals)


def standings(pod: Pod, kind: PodKind, context: Context) -> list[Standing]:
    cluster = context.cluster
    with cluster.trial():
        # The scheduler keeps the room of pods that are nominated for a node, against all but higher priorities.
        for other in context.nominated:
            host = cluster.hosts.get(other.status.nominated_node_name)
            if host and other.key != pod.key and other.priority >= pod.priority:
                cluster.occupy(cluster.kinds.kind_of(other), [other], host)
        hosts = (facts.host for facts in context.survey.nodes.values())
        return [
            Standing(
                host,
                [kind.refusal] if kind.refusal else cluster.filters.refusals(kind, host),
                _has_devices(kind, host, context),
            )
            for host in hosts
        ]


def device_resources(kind: PodKind) -> list[str]:
    return [name for name in kind.requests if is_extended(name) or name in kind.through_dra]


def requests_on(kind: PodKind, host: Host, context: Context) -> Iterator[tuple[Need, ...]]:
    """The alternatives of each request that would have to be allocated there."""
    for claim in context.cluster.filters.claims_to_allocate(kind, host):
        yield from claim.requests


def _has_devices(kind: PodKind, host: Host, context: Context) -> bool:
    return all(host.allocatable.get(name) or name in kind.through_dra for name in device_resources(kind)) and all(
        any(view.pool.layout.verdicts(need).selected & view.visible for need in options for view in host.views)
        for options in requests_on(kind, host, context)
    )


def fatal_refusal(found: list[Standing]) -> Standing | None:
    """The scheduler meets an error only on a node that passed every earlier filter, and then tries no other."""
    return next((each for each in found if each.refusals and each.refusals[0].fatal), None)


def in_words(refusal: Refusal, host: Host) -> str:
    """To follow the node's name. A node that lacks a resource altogether must not sound merely full."""
    if refusal.cause == INSUFFICIENT and "/" in refusal.subject and not host.allocatable.get(refusal.subject):
        return f"no {refusal.subject} is advertised"
    if refusal.cause == "node-selector":
        return f"the labels do not match its selector {refusal.subject}"
    return str(refusal)


def rejections(found: list[Standing]) -> list[Rejection]:
    """Each node under the first filter that turns it down."""
    by_cause: dict[str, list[Standing]] = {}
    for each in found:
        if each.refusals:
            by_cause.setdefault(each.refusals[0].cause, []).append(each)
    result = []
    for cause, members in by_cause.items():
        example = max(members, key=lambda each: (each.has_devices, each.refusals[0].have))
        others = f" (and {counted(len(members) - 1, 'other node')})" if len(members) > 1 else ""
        summary = f"on {example.host.name}{others}, {in_words(example.refusals[0], example.host)}"
        result.append(Rejection(cause, summary, [each.host.name for each in members]))
    return result
