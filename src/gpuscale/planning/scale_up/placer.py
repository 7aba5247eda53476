"""Finds each pod a place: on a node that is there, on one that is coming, or on one bought for it."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from gpuscale.clusterstate.fit import Fit
from gpuscale.clusterstate.memory import LastPacking
from gpuscale.clusterstate.nodes import NodeState, Phase
from gpuscale.clusterstate.state import ClusterState
from gpuscale.model.nodes import CORDON_TAINT, DRAIN_TAINT
from gpuscale.model.pods import Pod
from gpuscale.planning.placement.batches import Batch, batch_up, placements_of
from gpuscale.planning.placement.first_fit import FirstFit
from gpuscale.planning.placement.preemption import ends_soon, place_after_ending, place_nominated, place_over_expendable
from gpuscale.planning.scale_up.expanders.chain import Expanders
from gpuscale.planning.scale_up.new_nodes import NewNodes
from gpuscale.planning.scale_up.options import ExpansionOption
from gpuscale.scheduling.dra.allocator import DeviceAllocation
from gpuscale.scheduling.node_info import NodeInfo


class Placer:
    def __init__(
        self,
        new_nodes: NewNodes,
        state: ClusterState,
        upcoming: Mapping[NodeInfo, str],
        nominated: Mapping[str, NodeInfo],
        draining: Sequence[NodeState],
        closed: Container[str],
        *,
        as_replacement: bool = False,
        packings: Sequence[LastPacking] = (),
    ) -> None:
        """With `as_replacement` it is given running pods, and places those that would be made for them."""
        self.draining = draining
        """Nodes whose drain can still be called off, or whose cordon is about to be lifted."""
        self._closed = closed
        self._batch_up = partial(batch_up, new_nodes.cluster, as_replacement=as_replacement)
        self.new_nodes = new_nodes
        self.cluster = new_nodes.cluster
        self.expanders = Expanders(new_nodes, state, packings)
        self._state = state
        self.upcoming = upcoming
        self.nominated = nominated
        self._on_upcoming = FirstFit(self.cluster, upcoming)
        self._on_planned = FirstFit(self.cluster)
        self._seen: set[NodeInfo] = set()
        self.queued: dict[str, str] = {}
        """Pods that were given the room of pods that are shutting down, with the node."""

    @cached_property
    def ready_nodes(self) -> list[NodeInfo]:
        """Fullest first, so that waiting pods are not counted against nodes that could otherwise go."""
        usable = (Phase.READY, Phase.DEVICES_MISSING, Phase.FAILED_BOOT)
        nodes = [node for node in self._state.nodes.values() if node.phase in usable and not node.draining]
        nodes = [node for node in nodes if node.name not in self._closed]
        return [node.info for node in sorted(nodes, key=lambda node: -node.inventory.utilization)]

    @cached_property
    def ready(self) -> FirstFit:
        return FirstFit(self.cluster, self.ready_nodes)

    @cached_property
    def _with_expendable(self) -> list[NodeInfo]:
        cutoff = self._state.policy.expendable_pods_priority_cutoff
        return [node for node in self.ready_nodes if self._state.nodes[node.name].lowest_priority < cutoff]

    @cached_property
    def _with_ending(self) -> list[NodeInfo]:
        return [node for node in self.ready_nodes if self._state.nodes[node.name].has_ending_pods]

    def price_if_idle(self, node: NodeInfo) -> float:
        """What a node that is there, or upcoming, costs if no pod runs on it."""
        state = self._state.nodes.get(node.name)
        group = self.upcoming.get(node) or (state.group if state and not state.workload else "")
        return next((option.cost / option.nodes for option in self.new_nodes.options if option.name == group), 0.0)

    def _place_on_ready(self, batch: Batch, preempting: bool) -> None:
        if not self.ready.place(batch) and self._with_ending:
            first = len(batch.placements)
            place_after_ending(self.cluster, batch, self._with_ending, self._state.now)
            self.cluster.on_roll_back(partial(setattr, self, "queued", self.queued))
            self.queued = self.queued | {pod.key: node.name for node, pods in batch.placements[first:] for pod in pods}
        if batch.left and preempting:
            cutoff = self._state.policy.expendable_pods_priority_cutoff
            place_over_expendable(self.cluster, batch, self._with_expendable, cutoff)

    def _place_on_draining(self, batch: Batch) -> None:
        """A node that is paid for and up beats one that has to be bought, and may be out of stock."""
        cluster = self.cluster
        for node in self.draining:
            mark, node_info = cluster.mark(), cluster.nodes.get(node.name)
            if batch.left and not batch.put(
                cluster, self._untainted(node) if node_info is None or node_info is node.info else node_info
            ):
                cluster.roll_back(mark)

    def _untainted(self, node_state: NodeState) -> NodeInfo:
        cluster, node, now = self.cluster, node_state.object, self._state.now
        if node.name in cluster.nodes:
            cluster.remove_node(node_state.info)
        cluster.release_claims([pod for pod in node_state.pods if ends_soon(pod, now)])
        lifted = (DRAIN_TAINT, CORDON_TAINT) if node.is_closed else (DRAIN_TAINT,)
        taints = tuple(taint for taint in node.spec.taints if taint.key not in lifted)
        spec = replace(node.spec, taints=taints, unschedulable=node.spec.unschedulable and not node.is_closed)
        return cluster.add_node(
            replace(node, spec=spec), pods=[pod for pod in node_state.pods if not ends_soon(pod, now)]
        )

    def place(self, pods: Sequence[Pod], *, preempting: bool = True) -> list[Batch]:
        kept, rest = self._keep_nominations(pods, self.nominated)
        batches = self._batch_up(rest)
        for batch in batches:
            self._place_on_ready(batch, preempting)
            self._place_on_draining(batch)
        mark = self.cluster.mark()
        start = len(self.new_nodes.planned)
        self._place_elsewhere(batches)
        outcome = self.new_nodes.outcome(batches, start)
        if self.upcoming and outcome != (0, 0) and self._may_repack(batches, start):
            self.cluster.roll_back(mark)
            repacked = self._repack(batches)
            if self.new_nodes.outcome(repacked, start) < outcome:
                for batch in batches:
                    batch.pods = batch.pods[: batch.done]
                return kept + batches + repacked
            self.cluster.roll_back(mark)
            self._place_elsewhere(batches)
        return kept + batches

    def _keep_nominations(
        self, pods: Sequence[Pod], nominated: Mapping[str, NodeInfo]
    ) -> tuple[list[Batch], list[Pod]]:
        if not nominated:
            return [], list(pods)
        by_node: dict[NodeInfo | None, list[Pod]] = {}
        for pod in pods:
            by_node.setdefault(nominated.get(pod.key), []).append(pod)
        rest, kept = by_node.pop(None, []), []
        for node_info, expected in by_node.items():
            node = self._state.nodes.get(node_info.name) if node_info else None
            usable = node_info in self.upcoming or (
                node is not None and node.phase is Phase.READY and not node.draining and node.name not in self._closed
            )
            for batch in self._batch_up(expected):
                if node_info and usable:
                    batch.put(self.cluster, node_info)
                    if batch.left and batch.unplaced[0].status.nominated_node_name == node_info.name:
                        place_nominated(self.cluster, batch, node_info)
                rest += batch.unplaced
                batch.pods = batch.pods[: batch.done]
                kept.append(batch)
        return kept, rest

    def _place_elsewhere(self, batches: Sequence[Batch]) -> None:
        fresh = [
            node for planned_node in self.new_nodes.planned for node in planned_node.nodes if node not in self._seen
        ]
        self._seen.update(fresh)
        self._on_planned.extend(fresh)
        for batch in batches:
            if not batch.obstacle and not self._on_upcoming.place(batch):
                self._on_planned.place(batch)
        self.expanders.add_for(batches)

    def _may_repack(self, batches: Sequence[Batch], start: int) -> bool:
        """Only if first fit put some pods on the upcoming nodes, and left others that a node could hold."""
        stuck = any(
            batch.left and any(self.new_nodes.fit(option, batch) for option in self.new_nodes.options)
            for batch in batches
        )
        return (stuck or len(self.new_nodes.planned) > start) and any(
            node in self.upcoming for node in placements_of(batches)
        )

    def _repack(self, batches: Sequence[Batch]) -> list[Batch]:
        """First fit seldom finds a tight packing again. Planning as if the upcoming nodes had not been ordered
        does, since the same pods get the same plan; its nodes are then matched with those."""
        new_nodes, cluster = self.new_nodes, self.cluster
        empty: dict[str, list[NodeInfo]] = {}
        for node, group in self.upcoming.items():
            if node.name in cluster.nodes and all(pod.belongs_to_node for pod in node.pods):
                empty.setdefault(group, []).append(node)
        ordered = Counter({option: len(empty.get(option.name, ())) // option.nodes for option in new_nodes.options})
        pods = [pod for batch in batches for pod in batch.unplaced]
        start = len(new_nodes.planned)
        nominated: dict[str, NodeInfo] = {}
        with cluster.trial():
            for node in (node for nodes in empty.values() for node in nodes):
                cluster.remove_node(node)
            new_nodes.forget(ordered)
            replay = self._batch_up(pods)
            self.expanders.add_for(replay)
            placements = placements_of(replay)
            for planned_node in new_nodes.planned[start:]:
                for node in planned_node.nodes:
                    if empty.get(planned_node.option.name):
                        real = empty[planned_node.option.name].pop(0)
                        nominated |= dict.fromkeys((pod.key for pod in placements.get(node, ())), real)
        kept, rest = self._keep_nominations(pods, nominated)
        others = self._batch_up(rest)
        self._place_elsewhere(others)
        return kept + others

    def learn_for(self, batch: Batch) -> ExpansionOption | None:
        """Where pods fit a group only on a guess, buy one node to find out. Returns the group being learned from."""
        new_nodes = self.new_nodes
        lucky = {o: self._variant_for(batch, o) for o in new_nodes.options if len(o.variants) > 1 and batch.left}
        hopeful = [
            o
            for o in new_nodes.options
            if not batch.obstacle and isinstance(fit := o.fit(batch.pod_class), Fit) and (fit.guessed or lucky.get(o))
        ]
        underway = {*self.upcoming.values(), *(planned_node.option.name for planned_node in new_nodes.planned)}
        if option := next((option for option in hopeful if option.name in underway), None):
            return option
        option = min(
            (o for o in hopeful if new_nodes.room(o)),
            key=lambda o: (-o.priority, o.price is None, o.cost),
            default=None,
        )
        if option:
            with new_nodes.adding_for("learning", on_guesses=True):
                for node in new_nodes.add(option, lucky.get(option)):
                    batch.put(self.cluster, node)
        return option

    def _variant_for(self, batch: Batch, option: ExpansionOption) -> Mapping[str, str] | None:
        """The values of its varying labels, such as the zone, with which a new node would take a pod that minds."""
        pod_class, filters = batch.pod_class, self.cluster.filters
        if not option.variants[0].keys().isdisjoint(pod_class.rules.keys | filters.topology_rules(pod_class).keys):
            for variant in option.variants:
                with self.cluster.trial():
                    if isinstance(filters.check(pod_class, self.new_nodes.add(option, variant)[0]), DeviceAllocation):
                        return variant
        return None
