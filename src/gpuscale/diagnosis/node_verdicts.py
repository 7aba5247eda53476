"""How each node stands to one class of pod."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from gpuscale.diagnosis.alike_nodes import NodeSet
from gpuscale.diagnosis.answers import Rejection
from gpuscale.diagnosis.context import Context
from gpuscale.diagnosis.node_devices import has_devices_for
from gpuscale.model.pods import Pod
from gpuscale.model.quantity import is_extended
from gpuscale.model.wording import counted, listed
from gpuscale.scheduling.dra.claims import ResolvedRequest
from gpuscale.scheduling.gpu_shares import GPU
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.pod_classes import PodClass
from gpuscale.scheduling.refusal import INSUFFICIENT, Refusal
from gpuscale.scheduling.unmet_clauses import unmet_requirements


class NodeVerdict(NamedTuple):
    info: NodeInfo
    refusals: list[Refusal]
    """In the scheduler's order."""
    has_devices: bool
    """It has the kind of device that the pod wants, free or not. True of every node for a pod that wants none."""
    stands_for: Sequence[NodeInfo]
    """The nodes that are counted under it. They differ from it only in how much is free, and have its first cause."""

    @property
    def selected(self) -> bool:
        return not any(refusal.cause == "node-selector" for refusal in self.refusals)


def node_verdicts(pod: Pod, pod_class: PodClass, context: Context) -> list[NodeVerdict]:
    cluster = context.cluster
    with cluster.trial():
        # The scheduler keeps the room of pods that are nominated for a node, against all but higher priorities.
        for other in context.nominated:
            node_info = cluster.nodes.get(other.status.nominated_node_name)
            if node_info and other.key != pod.key and other.priority >= pod.priority:
                cluster.occupy(cluster.pod_classes.class_of(other), [other], node_info)
        sets = context.alike_nodes.sets_for(pod_class)
        found = [verdict for each in sets for verdict in _verdicts_on(each, pod_class, context)]
        return sorted(found, key=lambda each: each.info.name)


def _verdict(pod_class: PodClass, node: NodeInfo, stands_for: Sequence[NodeInfo], context: Context) -> NodeVerdict:
    refusals = [pod_class.refusal] if pod_class.refusal else context.cluster.filters.refusals(pod_class, node)
    return NodeVerdict(node, refusals, _has_devices(pod_class, node, context), stands_for)


def _verdicts_on(alike: NodeSet, pod_class: PodClass, context: Context) -> list[NodeVerdict]:
    """The node that comes closest is among the roomiest, so only those are judged, and the first to settle ties."""
    resources, allocatable = tuple(pod_class.requests), alike.nodes[0].allocatable
    amounts = [(k, n) for k, n in pod_class.requests.items() if k not in pod_class.through_dra or allocatable.get(k)]
    roomy, full = alike.split(amounts, resources)
    found = [_verdict(pod_class, node, roomy, context) for node in roomy[:1]]
    for node in dict.fromkeys((*full.nodes[:1], *full.roomiest(resources))):
        found.append(_verdict(pod_class, node, full.nodes if node is full.nodes[0] else (), context))
    return found


def nodes_of(found: Iterable[NodeVerdict]) -> list[NodeInfo]:
    """In the order of their names."""
    return sorted(chain.from_iterable(each.stands_for for each in found), key=attrgetter("name"))


def device_resources(pod_class: PodClass) -> dict[str, int]:
    """KAI's fractions are of a resource that the pod does not request."""
    asked = {name: n for name, n in pod_class.requests.items() if is_extended(name) or name in pod_class.through_dra}
    shares = pod_class.pod_requests.shares
    return {GPU: shares[0].cards} | asked if shares else asked


def requests_on(pod_class: PodClass, node: NodeInfo, context: Context) -> Iterator[tuple[ResolvedRequest, ...]]:
    """The alternatives of each request that would have to be allocated there."""
    for claim in context.cluster.filters.claims_to_allocate(pod_class, node):
        yield from claim.requests


def _has_devices(pod_class: PodClass, node: NodeInfo, context: Context) -> bool:
    return all(
        node.allocatable.get(name) or name in pod_class.through_dra for name in device_resources(pod_class)
    ) and has_devices_for(context.cluster.filters.claims_to_allocate(pod_class, node), node)


def fatal_refusal(found: list[NodeVerdict]) -> NodeVerdict | None:
    """The scheduler meets an error only on a node that passed every earlier filter, and then tries no other."""
    return next((each for each in found if each.refusals and each.refusals[0].fatal), None)


def in_words(refusal: Refusal, node: NodeInfo, pod: Pod) -> str:
    """To follow the node's name. A node that lacks a resource altogether must not sound merely full."""
    if refusal.cause == INSUFFICIENT and "/" in refusal.subject and not node.allocatable.get(refusal.subject):
        return f"no {refusal.subject} is advertised"
    if refusal.cause == "node-selector":
        unmet = unmet_requirements(pod.spec, node.name, node.labels)
        return f"the labels do not match its selector {listed(map(str, unmet)) or refusal.subject}"
    return str(refusal)


def rejections(found: list[NodeVerdict], pod: Pod) -> list[Rejection]:
    """Each node under the first filter that turns it down."""
    by_cause: dict[str, list[NodeVerdict]] = {}
    for each in found:
        if each.refusals:
            by_cause.setdefault(each.refusals[0].cause, []).append(each)
    result = []
    for cause, members in by_cause.items():
        example = max(members, key=lambda each: (each.has_devices, each.refusals[0].have))
        names = [node.name for node in nodes_of(members)]
        others = f" (and {counted(len(names) - 1, 'other node')})" if len(names) > 1 else ""
        summary = f"on {example.info.name}{others}, {in_words(example.refusals[0], example.info, pod)}"
        result.append(Rejection(cause, summary, names))
    return result
