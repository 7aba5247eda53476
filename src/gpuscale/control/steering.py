"""Keeps the nodes' soft taints as steering wants them, with few writes."""

import math

from gpuscale.clusterstate.nodes import NodeState
from gpuscale.clusterstate.state import ClusterState, GroupInfo
from gpuscale.control.actions import Actions
from gpuscale.control.node_groups import NodeGroups
from gpuscale.model.errors import ClusterError
from gpuscale.planning.plan import Plan
from gpuscale.planning.prices import markups
from gpuscale.planning.scale_down.eligibility import annotated_to_stay, scale_down_enabled
from gpuscale.planning.steering import WORST_RANK, avoid_counts
from gpuscale.scheduling.cluster import Cluster

_ROUND = 5.0
"""The least time between two rounds of writes."""
_MARKUPS_LAST = 600.0
_SAVED_FOR = 10.0
"""Writes that were not needed are saved up for this long. It keeps a round, which holds up the loop, short."""


class Steering:
    def __init__(self, cluster: Cluster, groups: NodeGroups, actions: Actions) -> None:
        self._cluster = cluster
        self._groups = groups
        self._actions = actions
        self._going: set[str] = set()
        self._markups: dict[str, float] = {}
        self._markups_at = self._last_round = -math.inf
        self._allowance = 0.0

    def note_plan(self, plan: Plan) -> None:
        evicts = any(removal.evictions for removal in plan.scale_down)
        self._going = {removal.node for removal in plan.scale_down} if evicts else set()

    def reconcile(self, state: ClusterState) -> float:
        """Returns when to look again."""
        now, rate = state.now, state.policy.steering.max_writes_per_minute / 60
        if state.policy_problem or self._cluster.snapshot.staleness():
            return math.inf
        if now < self._last_round + _ROUND:
            return self._last_round + _ROUND
        changes = self._changes(state)
        if not changes:
            return math.inf
        self._allowance = min(self._allowance + (now - self._last_round) * rate, max(rate * _SAVED_FOR, 1))
        self._last_round, writes, failure = now, int(self._allowance), None
        for node, count in changes[:writes]:
            self._allowance -= 1
            try:
                self._actions.set_avoid_taints(node.object, count)
            except ClusterError as error:  # one node that cannot be changed must not hold up the others
                failure = error
        if failure:
            raise failure
        return now + _ROUND if len(changes) > writes else math.inf

    def _changes(self, state: ClusterState) -> list[tuple[NodeState, int]]:
        """The most urgent first."""
        groups = [group for _, group in self._groups.with_infos(state)]
        nodes = [node for group in groups for node in group.nodes]
        fixed = {group.name for group in groups if not self._can_shrink(group, state)}
        staying = {node.name for node in nodes if node.group in fixed or annotated_to_stay(node.object)}
        counts = dict.fromkeys(staying, 0)
        if len(staying) < len(nodes):
            if state.now >= self._markups_at + _MARKUPS_LAST:
                self._markups, self._markups_at = markups(self._cluster, state), state.now
            counts = avoid_counts(state, self._markups, staying, self._going) | counts
        changes = [(n, counts[n.name]) for n in nodes if n.name in counts and counts[n.name] != n.object.avoid_count]
        return sorted(changes, key=lambda change: _urgency(*change), reverse=True)

    def _can_shrink(self, group: GroupInfo, state: ClusterState) -> bool:
        policy = state.policy
        if not policy.steering.enabled or policy.paused or group.spec.paused or not self._groups.acts_on(group.name):
            return False
        return scale_down_enabled(group, policy) and len(group.nodes) > group.spec.min_size


def _urgency(node: NodeState, count: int) -> tuple[bool, int]:
    """In a busy cluster most nodes are full, and tainting those gains the least."""
    return node.inventory.utilization < 1 or count > WORST_RANK, abs(count - node.object.avoid_count)
