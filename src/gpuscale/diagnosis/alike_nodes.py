"""Sorts nodes into sets that differ only in how much is free, so that a pod is judged on a few nodes of each."""

from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import ge

from gpuscale.clusterstate.nodes import NodeState
from gpuscale.diagnosis.node_traits import Trait, traits_for
from gpuscale.model.meta import equalities
from gpuscale.model.nodes import HOSTNAME
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.pod_classes import PodClass

_NAME = "metadata.name"


@dataclass(eq=False)
class NodeSet:
    nodes: list[NodeInfo]
    _roomiest: dict[tuple[str, ...], list[NodeInfo]] = field(default_factory=dict)

    def roomiest(self, resources: tuple[str, ...]) -> list[NodeInfo]:
        """Every other node has no more of any of these free than one of them has."""
        if len(self.nodes) == 1:
            return self.nodes
        if resources not in self._roomiest:
            frees = {node: [node.free.get(name, 0) for name in resources] for node in self.nodes}
            best: list[NodeInfo] = []
            for node in sorted(self.nodes, key=frees.__getitem__, reverse=True):
                if not any(all(map(ge, frees[other], frees[node])) for other in best):
                    best.append(node)
            self._roomiest[resources] = best
        return self._roomiest[resources]

    def split(self, amounts: Sequence[tuple[str, int]], resources: tuple[str, ...]) -> tuple[list[NodeInfo], "NodeSet"]:
        """The nodes that have all of these amounts free, and the others."""
        if not _with_room(self.roomiest(resources), amounts):
            return [], self
        roomy = _with_room(self.nodes, amounts)
        return roomy, self.without(set(roomy), resources)

    def without(self, nodes: Container[NodeInfo], resources: tuple[str, ...]) -> "NodeSet":
        rest = NodeSet([node for node in self.nodes if node not in nodes])
        if not any(node in nodes for node in self.roomiest(resources)):
            rest._roomiest[resources] = self.roomiest(resources)
        return rest


class AlikeNodes:
    def __init__(self, cluster: Cluster, nodes: Iterable[NodeState], apart: Container[str]) -> None:
        """The nodes named in `apart` are each a set of their own."""
        self._cluster = cluster
        self._shapes = {node.info: node.name if node.name in apart else _shape(node) for node in nodes}
        self._traits: dict[Hashable, list[int]] = {}
        self._sets: dict[object, list[NodeSet]] = {}
        self._by_name: dict[tuple[str, str | None], list[NodeInfo]] = {}
        for node in self._shapes:
            for name in ((_NAME, node.name), (HOSTNAME, node.labels.get(HOSTNAME))):
                self._by_name.setdefault(name, []).append(node)

    def sets_for(self, pod_class: PodClass) -> Iterator[NodeSet]:
        keys, reads_name = pod_class.rules.reads
        key, pinned = _pin(pod_class)
        topology = self._cluster.filters.topology_rules(pod_class)
        # To a pod that is tied to some nodes by name, or minds the pods on some, the names of all the others are alike.
        names = [
            *((key, name) for name in pinned),
            *((HOSTNAME, name) for name in topology.domains_with_pods(HOSTNAME)),
        ]
        named = dict.fromkeys(node for name in names for node in self._by_name.get(name, ()))
        yield from (NodeSet([node]) for node in named)
        labels = tuple(sorted({*(other for other in keys if other != key), *(topology.keys - {HOSTNAME})}))
        for each in self._sorted_by(labels, reads_name and key != _NAME, dict(traits_for(pod_class, self._cluster))):
            if named and not named.keys().isdisjoint(each.nodes):
                each = each.without(named, tuple(pod_class.requests))
            if each.nodes:
                yield each

    def _sorted_by(self, labels: Sequence[str], by_name: bool, traits: Mapping[Hashable, Trait]) -> list[NodeSet]:
        key = labels, by_name, *traits
        if key not in self._sets:
            alike: dict[object, list[NodeInfo]] = {}
            columns = [self._values_of(name, trait) for name, trait in traits.items()]
            for (node, shape), *values in zip(self._shapes.items(), *columns, strict=True):
                alike.setdefault((shape, by_name and node.name, *values, *map(node.labels.get, labels)), []).append(
                    node
                )
            self._sets[key] = list(map(NodeSet, alike.values()))
        return self._sets[key]

    def _values_of(self, name: Hashable, trait: Trait) -> list[int]:
        """For each node, a number that is equal where the trait is."""
        if name not in self._traits:
            numbers: dict[Hashable, int] = {}
            self._traits[name] = [numbers.setdefault(trait(node), len(numbers)) for node in self._shapes]
        return self._traits[name]


def _with_room(nodes: list[NodeInfo], amounts: Iterable[tuple[str, int]]) -> list[NodeInfo]:
    for name, amount in amounts:
        nodes = [node for node in nodes if node.free.get(name, 0) >= amount]
    return nodes


def _shape(node: NodeState) -> object:
    """A node with anything wrong with it is like no other."""
    info, capacity = node.info, node.object.status.capacity
    unhealthy = any("/" in name and amount.units != info.allocatable.get(name) for name, amount in capacity.items())
    if unhealthy or node.hides_gpus or node.object.is_closed or not all(card.healthy for card in info.cards):
        return node.name
    return info.taints_key, frozenset(info.allocatable.items())


def _pin(pod_class: PodClass) -> tuple[str, list[str]]:
    """The key by which it names the only nodes that it can have, and their names."""
    spec = pod_class.sample.spec
    terms = spec.required_nodes.node_selector_terms if spec.required_nodes else ()
    own = [*equalities(spec.node_selector or {}), *(r for t in terms for r in (*t.match_expressions, *t.match_fields))]
    for key in (HOSTNAME, _NAME):
        names = [name for anchor in pod_class.rules.anchors if anchor.key == key for name in anchor.values]
        if names and all(r.operator == "In" and set(r.values) <= set(names) for r in own if r.key == key):
            return key, names
    return "", []
