"""The one gate that every deletion of a machine passes.

It takes nobody's word, the planner's included. A watch can lag or lose objects, so what counts is read from the API
server just before the call.
"""

from collections.abc import Iterable
from typing import NamedTuple

from gpuscale.clusterstate.state import ClusterState
from gpuscale.control.actions import Actions, Fresh
from gpuscale.control.groups import ManagedGroup
from gpuscale.control.node_groups import NodeGroups
from gpuscale.model.errors import ClusterError
from gpuscale.model.meta import epoch, rfc3339
from gpuscale.model.nodes import DELETING, DRAIN_TAINT, Node
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.scale_down.eligibility import annotated_to_stay, unreadable_kind

_PAST_GRACE = 30.0  # a pod still there this long after its grace period has no kubelet to end it


class KeepError(Exception):
    """The machine must be kept."""


class NodeGoneError(KeepError):
    pass


class Inspection(NamedTuple):
    version: str
    """The node's."""
    living: list[Fresh[Pod]]
    ending: list[Pod]
    finished: list[Pod]


class DeletionGate:
    """Its methods raise KeepError where the machine must stay, and ClusterError where that cannot be told now."""

    def __init__(self, snapshot: Snapshot, groups: NodeGroups, actions: Actions) -> None:
        self._snapshot = snapshot
        self._actions = actions
        self._groups = groups
        self._ending_since: dict[str, dict[str, float]] = {}
        self.attempts: dict[str, float] = {}
        """For each node whose machine's deletion was asked for, when that call can last have been under way."""

    def obstacle(self, managed: ManagedGroup, state: ClusterState) -> str:
        """Why none of the group's machines may be deleted now, and no pod evicted for that."""
        return self._groups.obstacle_to_shrinking(managed, state) or unreadable_kind(self._snapshot)

    def inspect(self, known: Node, now: float) -> Inspection:
        """The node first: once its taint is confirmed, its pods are all that the scheduler will have put there."""
        found, name = self._actions.read_node(known.name), known.name
        if found is None:
            raise NodeGoneError(f"node {name} is gone")
        if _identity(found.obj) != _identity(known):
            raise KeepError(f"node {name} is no longer the same machine")
        if not any(taint.key == DRAIN_TAINT and taint.blocks for taint in found.obj.spec.taints):
            raise KeepError(f"the taint was taken off node {name}")
        if annotated_to_stay(found.obj):
            raise KeepError(f"node {name} has been annotated to stay")
        pods = [each for each in self._actions.read_pods(name) if not each.obj.belongs_to_node]
        running = [each for each in pods if not each.obj.finished]
        return Inspection(
            found.version,
            [each for each in running if not each.obj.metadata.deletion_timestamp],
            self._still_ending(name, (each.obj for each in running if each.obj.metadata.deletion_timestamp), now),
            [each.obj for each in pods if each.obj.finished],
        )

    def _still_ending(self, node: str, pods: Iterable[Pod], now: float) -> list[Pod]:
        """A grace period is over only when it is by the API server's timestamp and by this process's own clock."""
        earlier, ending = self._ending_since.get(node, {}), []
        since = self._ending_since[node] = {}
        for pod in pods:
            seen = since[pod.key] = earlier.get(pod.key, now)
            over = max(epoch(pod.metadata.deletion_timestamp), seen + pod.spec.termination_grace_period_seconds)
            if now < over + _PAST_GRACE:
                ending.append(pod)
        return ending

    def delete_node(self, node: Node, managed: ManagedGroup, state: ClusterState, now: float) -> None:
        self._check(node.spec.provider_id, managed, state)
        found = self.inspect(node, now)
        if left := [*(each.obj for each in found.living), *found.ending]:
            raise KeepError(f"pod {left[0].key} is still on it")
        # This fails if the node has changed since it was read. It also tells a successor not to take the taint off.
        self._actions.annotate(node, DELETING, rfc3339(now), found.version)
        self.attempts[node.name] = now
        managed.delete(node.spec.provider_id, now)

    def delete_unregistered(self, provider_id: str, managed: ManagedGroup, state: ClusterState, now: float) -> None:
        """A machine is taken to have no node only if every node and pod is accounted for."""
        self._check(provider_id, managed, state)
        nodes = self._actions.list_nodes()
        for node in nodes:
            ours = managed.group.selector.items() <= node.metadata.labels.items()
            if node.spec.provider_id == provider_id:
                raise KeepError(
                    f"its node {node.name} " + ("has just come" if ours else "does not match the nodeSelector")
                )
            unknown = not node.spec.provider_id or (ours and not managed.lists(node.spec.provider_id))
            if unknown and (node.ready or self._has_work(node.name)):
                raise KeepError(f"node {node.name} has no providerID that its provider knows, and may be this machine")
        for name in sorted(self._snapshot.nodes_with_pods() - {node.name for node in nodes}):
            if self._has_work(name):
                raise KeepError(f"pods are bound to {name}, which has no Node object and may be this machine")
        managed.delete(provider_id, now)

    def _has_work(self, node: str) -> bool:
        """Pods run on, though their node is unreachable or its object is gone."""
        return any(not pod.finished and not pod.belongs_to_node for pod in self._snapshot.pods_on(node).values())

    def _check(self, provider_id: str, managed: ManagedGroup, state: ClusterState) -> None:
        if obstacle := self.obstacle(managed, state):
            raise ClusterError(obstacle)
        if not managed.keeps(provider_id):
            raise KeepError(f"its providerID, {provider_id or 'none'}, is not in the group")

    def forget_all_but(self, nodes: Iterable[str]) -> None:
        for table in (self._ending_since, self.attempts):
            for name in table.keys() - nodes if table else ():
                del table[name]


def _identity(node: Node) -> tuple[str, str]:
    return node.metadata.uid, node.spec.provider_id
