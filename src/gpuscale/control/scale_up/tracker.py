"""Sees what comes of each node that was asked for."""

import math
from collections.abc import Callable, Iterator

from gpuscale.clusterstate.memory import Nomination
from gpuscale.clusterstate.nodes import NodeState, Phase
from gpuscale.clusterstate.state import ClusterState
from gpuscale.control.actions import Actions, Record
from gpuscale.control.backoff import ends_of_waits
from gpuscale.control.node_groups import NodeGroups
from gpuscale.control.scale_up.deadlines import Deadlines, DeleteMachines
from gpuscale.control.scale_up.futile_purchases import FutilePurchases
from gpuscale.control.scale_up.template_check import check_template
from gpuscale.control.scale_up.unscheduled import UnscheduledPods
from gpuscale.hardware.health import gpus_seen
from gpuscale.model.nodes import DEVICES_SEEN, GPUS_SEEN, Node
from gpuscale.planning.planner import Decision
from gpuscale.scheduling.cluster import Cluster

_ANNOTATIONS_PER_STEP = 50


class RequestTracker:
    def __init__(
        self, cluster: Cluster, groups: NodeGroups, actions: Actions, delete: DeleteMachines, record: Record
    ) -> None:
        self._snapshot = cluster.snapshot
        self._groups = groups
        self._actions = actions
        self._record = record
        self._deadlines = Deadlines(groups, delete, record)
        self._futile_purchases = FutilePurchases(cluster, record)
        self._unscheduled = UnscheduledPods(cluster.snapshot, record)
        self._known_nodes = self._node_uids()
        self.appeared: dict[str, float] = {}

    def _node_uids(self) -> dict[str, str]:
        return {name: node.metadata.uid for name, node in self._snapshot.all(Node).items()}

    def note_new_nodes(self, now: float) -> None:
        if (nodes := self._node_uids()) != self._known_nodes:
            self.appeared = {name: at for name, at in self.appeared.items() if name in nodes}
            self.appeared |= {name: now for name, _ in nodes.items() - self._known_nodes.items()}
            self._known_nodes = nodes

    def follow(self, state: ClusterState, rebuild: Callable[[], ClusterState]) -> ClusterState:
        """Give up on what has failed, so that the plan does not count on it. Returns the state after that."""
        current, now = not self._snapshot.staleness(), state.now
        for managed, group in self._groups.with_infos(state):
            managed.requests.observe(group, now, trust_absence=current and not state.policy_problem)
            transitions = managed.requests.take_transitions()
            if self._groups.acts_on(group.name):
                check_template(managed, group, state, transitions, self._record, now)
                self._futile_purchases.note_transitions(managed, transitions, state.policy, now)
                self._deadlines.enforce(managed, group, state, transitions, now)
            if current and managed.status.retries:
                self._unscheduled.forget_settled(managed, now)
        if any(managed.report is not group.memory.report for managed, group in self._groups.with_infos(state)):
            state = rebuild()
            for managed, group in self._groups.with_infos(state):
                managed.requests.observe(group, now, trust_absence=False)
        return (
            state
            if all(managed.memory == group.memory for managed, group in self._groups.with_infos(state))
            else rebuild()
        )

    def review(self, decision: Decision, state: ClusterState) -> bool:
        """Look for what is bought or kept in vain. Returns whether the plan must be made again."""
        acted_on = {name: managed for name, managed in self._groups.items() if self._groups.acts_on(name)}
        again = self._unscheduled.review(decision.scale_up, state, acted_on, state.now)
        nominations: dict[str, list[Nomination]] = {}
        for each in decision.scale_up.nominations:
            nominations.setdefault(each.group, []).append(each)
        for managed, group in self._groups.with_infos(state):
            managed.requests.assign(nominations.get(group.name, ()))
            if group.name in acted_on:
                again |= self._futile_purchases.review(managed, group, decision, state, state.now)
        return again

    def left_by_gangs(self) -> set[str]:
        """The nodes that were bought for a gang which now waits for others."""
        requests = [request for managed in self._groups.values() for request in managed.requests.open]
        waiting = {gang for each in requests if each.purpose.pods for gang in each.purpose.gangs}
        return {each.node for each in requests if not each.purpose.pods and each.purpose.last_gangs & waiting}

    def mark_booted(self, state: ClusterState) -> float:
        unmarked = [
            (node, key, value)
            for managed, group in self._groups.with_infos(state)
            if group.template.required and self._groups.acts_on(group.name) and not managed.provider_error
            for node in group.nodes
            if node.phase is Phase.READY and GPUS_SEEN not in node.object.metadata.annotations
            for key, value in _missing_marks(node)
        ]
        for node, key, value in unmarked[:_ANNOTATIONS_PER_STEP]:
            self._actions.annotate(node.object, key, value)
        return math.inf

    def timers(self, state: ClusterState) -> Iterator[float]:
        yield from (self._unscheduled.due, *self._deadlines.next_try.values())
        for managed, group in self._groups.with_infos(state):
            yield from (*managed.requests.deadlines(group, state.nodes), *ends_of_waits(managed))


def _missing_marks(node: NodeState) -> Iterator[tuple[str, str]]:
    if DEVICES_SEEN not in node.object.metadata.annotations:
        yield DEVICES_SEEN, "true"
    if node.inventory.gpus and not node.fault and not node.inventory.broken_pool:
        yield GPUS_SEEN, gpus_seen(node.inventory)
