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
_Pack = Callable[[Sequence[Batch]], None]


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

    def pack(self, batches: Sequence[Batch], pack_anew: _Pack) -> None:
        by_kind = {_kind(batch): batch for batch in batches if batch.left}
        pods = {kind: batch.left for kind, batch in by_kind.items()}
        # Under the other expanders, one pod more can change the choice for all.
        if sum(pods.values()) < _FEWEST_PODS or "cheapest" not in self._policy.expanders:
            pack_anew(batches)
            return
        new_nodes, start = self._new_nodes, len(self._new_nodes.planned)
        offer = self._policy, new_nodes.reason, [(o.template_node, o.cost, o.tier) for o in new_nodes.options]
        mark = new_nodes.cluster.mark()
        for packing in self._close_to(pods, offer):
            if self._start_from(packing, by_kind, pack_anew):
                self._used.append(packing)
                return
            new_nodes.cluster.roll_back(mark)
        pack_anew(batches)
        nodes = [
            (option.name, [(at, _kind(batch), count) for at, batch, count in assignment])
            for option, assignment in new_nodes.purchases_since(start, batches)
        ]
        used_up = {option.name for option in new_nodes.options if not new_nodes.room(option)}
        packing = LastPacking(offer, used_up, nodes, pods, any(batch.left for batch in batches))
        if len(nodes) >= _FEWEST_NODES or _was_short(packing):
            self._used.append(packing)

    def _close_to(self, pods: Mapping[PodKind, int], offer: object) -> Iterator[LastPacking]:
        for each in self._earlier:
            if each.offer == offer:
                changed = sum(abs(pods.get(kind, 0) - each.pods.get(kind, 0)) for kind in pods.keys() | each.pods)
                if changed <= _MOST_CHANGED * sum(pods.values()):
                    yield each

    def _start_from(self, packing: LastPacking, batches: _Batches, pack_anew: _Pack) -> bool:
        """Returns whether the result is near enough to what packing in full would give."""
        new_nodes, start, short = self._new_nodes, len(self._new_nodes.planned), _was_short(packing)
        kept = [self._add_again(group, contents, batches, even_in_part=short) for group, contents in packing.nodes]
        before, now = sum(self._options[group].cost for group, _ in packing.nodes), new_nodes.cost_since(start)
        # With room for even one more node, all the pods that were left out would be packed again.
        if before - now > (0 if short else _MOST_CHANGED * before):
            return False
        gaps = FirstFit(new_nodes.cluster, (node for nodes in kept for node in nodes))
        options = [self._options[group] for group in {group for group, _ in packing.nodes}]
        for batch in batches.values():
            if batch.left and any(new_nodes.fit(option, batch) for option in options):
                gaps.place(batch)
        pack_anew(list(batches.values()))
        # Each place that has come free in a group that was used up might replace one of the nodes that were kept.
        freed = sum(new_nodes.room(self._options[name]) for name in packing.used_up)
        in_doubt = new_nodes.cost_since(start) - now + freed * max(option.cost for option in options)
        return in_doubt <= _MOST_CHANGED * before

    def _add_again(
        self, group: str, contents: NodeContents, batches: _Batches, *, even_in_part: bool
    ) -> list[NodeInfo]:
        """A node that has lost a pod may be too large now, unless there are too few nodes anyway."""
        held = [(at, batches[kind], count) for at, kind, count in contents if kind in batches]
        whole = len(held) == len(contents) and all(batch.left >= count for _, batch, count in held)
        return self._new_nodes.add_with_some(self._options[group], held) if whole or even_in_part else []


def _kind(batch: Batch) -> PodKind:
    return batch.pod_class, batch.pods[0].priority


def _was_short(packing: LastPacking) -> bool:
    return packing.left_some_out and bool(packing.nodes) and all(group in packing.used_up for group, _ in packing.nodes)
