"""Keeps the nodes of the last plan whose pods are all still pending, so that only the other pods are packed again."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from gpuscale.clusterstate.memory import LastPacking, NodeContents, PodKind
from gpuscale.model.config import PolicySpec
from gpuscale.planning.placement.batches import Batch
from gpuscale.planning.placement.first_fit import FirstFit
from gpuscale.planning.scale_up.new_nodes import NewNodes
from gpuscale.scheduling.node_info import NodeInfo

_FEWEST_PODS = 50
_FEWEST_NODES = 10
"""In a smaller packing, one poorly filled node would be much of the price."""
_MOST_CHANGED = 0.1
_MOST_KEPT = 8

_Batches = Mapping[PodKind, Batch]


class LastPackings:
    """Changes are always counted from a packing that was made in full, so that their cost does not pile up."""

    def __init__(self, new_nodes: NewNodes, policy: PolicySpec, earlier: Sequence[LastPacking]) -> None:
        self._new_nodes = new_nodes
        self._policy = policy
        self._earlier = earlier
        self._options = {option.name: option for option in new_nodes.options}
        self._used: list[LastPacking] = []

    @property
    def for_next_plan(self) -> list[LastPacking]:
        """Those of trials that were given up too, since the next plan will make the same trials."""
        return sorted(self._used, key=lambda each: -len(each.pods))[:_MOST_KEPT]

    def pack(self, batches: Sequence[Batch], pack_anew: Callable[[Sequence[Batch]], None]) -> None:
        by_kind = {(batch.pod_class, batch.pods[0].priority): batch for batch in batches if batch.left}
        pods = {kind: batch.left for kind, batch in by_kind.items()}
        if sum(pods.values()) < _FEWEST_PODS:
            pack_anew(batches)
            return
        new_nodes, start = self._new_nodes, len(self._new_nodes.planned)
        offer = self._policy, new_nodes.reason, [(o.template_node, o.cost, o.tier) for o in new_nodes.options]
        rooms = {option.name: new_nodes.room(option) for option in new_nodes.options}
        kept = next((each for each in self._close_to(pods, offer, rooms) if self._add_again(each, by_kind)), None)
        pack_anew(batches)
        if packing := kept or self._describe(by_kind, pods, offer, rooms, start):
            self._used.append(packing)

    def _close_to(self, pods: Mapping[PodKind, int], offer: object, rooms: Mapping[str, int]) -> Iterator[LastPacking]:
        for each in self._earlier:
            # A group that has more room than it had may be the better choice now.
            if each.offer == offer and all(rooms[name] <= room for name, room in each.used_up.items()):
                changed = sum(abs(pods.get(kind, 0) - each.pods.get(kind, 0)) for kind in pods.keys() | each.pods)
                if changed <= _MOST_CHANGED * sum(pods.values()):
                    yield each

    def _add_again(self, packing: LastPacking, batches: _Batches) -> bool:
        """The scheduler model confirms every pod again. If too much is left to pack, the cluster is left as it was."""
        cluster, waiting = self._new_nodes.cluster, _left(batches)
        mark, gaps, short = cluster.mark(), FirstFit(cluster), _was_short(packing)
        added = [self._add_node(group, contents, batches, even_in_part=short) for group, contents in packing.nodes]
        gaps.extend(node for nodes in added for node in nodes)
        options = [self._options[group] for group in {group for group, _ in packing.nodes}]
        for batch in batches.values():
            if batch.left and any(self._new_nodes.fit(option, batch) for option in options):
                gaps.place(batch)
        held_before = sum(packing.pods.values()) - packing.left_out
        # Room for even one more node would have all the pods that were left out packed again.
        if all(added) if short else waiting - _left(batches) >= (1 - _MOST_CHANGED) * held_before:
            return True
        cluster.roll_back(mark)
        return False

    def _add_node(self, group: str, contents: NodeContents, batches: _Batches, *, even_in_part: bool) -> list[NodeInfo]:
        """A node that has lost a pod may be too large now, unless there are too few nodes anyway."""
        new_nodes, cluster, option = self._new_nodes, self._new_nodes.cluster, self._options[group]
        held = [(at, batches[kind], count) for at, kind, count in contents if kind in batches]
        whole = len(held) == len(contents) and all(batch.left >= count for _, batch, count in held)
        if new_nodes.room(option) and (whole or even_in_part):
            mark, nodes = cluster.mark(), new_nodes.add(option)
            if sum(batch.put(cluster, nodes[at], count) for at, batch, count in held):
                return nodes
            cluster.roll_back(mark)
        return []

    def _describe(
        self, batches: _Batches, pods: Mapping[PodKind, int], offer: object, rooms: Mapping[str, int], start: int
    ) -> LastPacking | None:
        """None if it is too small to be of use."""
        new_nodes, planned = self._new_nodes, self._new_nodes.planned[start:]
        contents: dict[NodeInfo, list[tuple[PodKind, int]]] = {node: [] for each in planned for node in each.nodes}
        for kind, batch in batches.items():
            for node, its in batch.placements:
                if node in contents:
                    contents[node].append((kind, len(its)))
        nodes = [
            (each.option.name, [(at, *held) for at, node in enumerate(each.nodes) for held in contents[node]])
            for each in planned
        ]
        used_up = {name: room for name, room in rooms.items() if not new_nodes.room(self._options[name])}
        packing = LastPacking(offer, used_up, nodes, pods, _left(batches))
        return packing if len(nodes) >= _FEWEST_NODES or (nodes and _was_short(packing)) else None


def _was_short(packing: LastPacking) -> bool:
    return bool(packing.left_out) and all(group in packing.used_up for group, _ in packing.nodes)


def _left(batches: _Batches) -> int:
    return sum(batch.left for batch in batches.values())
