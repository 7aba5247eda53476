"""One safe drain: taint, wait, read afresh, evict, and only then delete that very machine."""

from collections.abc import Mapping, Sequence

from gpuscale.control.actions import Actions, Deed, Record
from gpuscale.control.groups import ManagedGroup
from gpuscale.model.config import ScaleDown
from gpuscale.model.errors import ClusterError
from gpuscale.model.meta import epoch
from gpuscale.model.nodes import DRAIN_TAINT, Node
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.protections import DO_NOT_DISRUPT, SCALE_DOWN_DISABLED, first_protection
from gpuscale.planning.result import Removal
from gpuscale.providers.interface import ProviderError

_POLL = 1.0
_EVICTION_RETRY = 5.0
_PAST_GRACE = 30.0  # a pod still there this long after its grace period has no kubelet to end it


class DrainStoppedError(Exception):
    """The nodes must be kept."""


class Drain:
    """Never waits: each `advance` does what can be done now. Its nodes are one, or all those of a multi-host unit."""

    def __init__(
        self,
        nodes: Sequence[Node],
        managed: ManagedGroup,
        snapshot: Snapshot,
        actions: Actions,
        record: Record,
        now: float,
    ) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.managed = managed
        self.started = now
        self.due = now
        self.obstacle = "the taint has not been seen on it"
        """What it is waiting for, should the deadline pass."""
        self.doomed: set[str] | None = None
        """The pods that it set out to evict, once it has begun to."""
        self.deleting = False
        self.deleted: set[str] = set()
        self._snapshot = snapshot
        self._actions = actions
        self._record = record
        self._tainted_at: float | None = None
        self._removals: dict[str, Removal] = {}

    @property
    def finished(self) -> bool:
        return len(self.deleted) == len(self.nodes)

    def advance(self, removals: Mapping[str, Removal], rules: ScaleDown, now: float) -> None:
        """`removals` is the plan as just made: the drain goes on only while that still wants the nodes gone."""
        self.due = now + _POLL
        if self.doomed is None:
            self._removals = {name: removals[name] for name in self.nodes}
        try:
            if self._tainted_at is None:
                for node in self.nodes.values():
                    self._actions.set_taint(node, DRAIN_TAINT, True)
                self._tainted_at = now
            if now < self._tainted_at + rules.delay_after_taint.seconds:
                self.due = self._tainted_at + rules.delay_after_taint.seconds
            elif self._watch_has_caught_up():
                pods = [pod for name in self.nodes.keys() - self.deleted for pod in self._read(name)]
                if self._is_empty(pods, now):
                    self._delete(now)
        except ClusterError as error:
            if isinstance(error, ProviderError) and error.kind == "permission":
                raise DrainStoppedError(str(error)) from None
            self.obstacle, self.due = str(error), now + _EVICTION_RETRY

    def _watch_has_caught_up(self) -> bool:
        watched = (self._snapshot.get(Node, name) for name in self.nodes)
        return self.deleting or all(node is not None and node.has_taint(DRAIN_TAINT) for node in watched)

    def _read(self, name: str) -> list[Pod]:
        node, pods = self._actions.read_node(name)
        known = self.nodes[name]
        if node is None and self.deleting:
            return []
        if node is None or (node.metadata.uid, node.spec.provider_id) != (known.metadata.uid, known.spec.provider_id):
            raise DrainStoppedError(f"node {name} is no longer the same machine")
        if not node.has_taint(DRAIN_TAINT):
            raise DrainStoppedError(f"the taint was taken off node {name}")
        if "true" in (node.metadata.annotations.get(key) for key in (SCALE_DOWN_DISABLED, DO_NOT_DISRUPT)):
            raise DrainStoppedError(f"node {name} has been annotated to stay")
        return [pod for pod in pods if not pod.finished and not pod.belongs_to_node]

    def _is_empty(self, pods: list[Pod], now: float) -> bool:
        living = [pod for pod in pods if pod.metadata.deletion_timestamp is None]
        if keep := first_protection(living, self._snapshot):
            raise DrainStoppedError(keep.summary)
        if self.doomed is None:
            planned = {key for removal in self._removals.values() for key in removal.evictions}
            if unplanned := [pod.key for pod in living if pod.key not in planned]:
                self.obstacle = f"the plan has not found a place for pod {unplanned[0]}"
                return False
            self.doomed = {pod.metadata.uid or pod.key for pod in living}
        if late := [pod.key for pod in living if (pod.metadata.uid or pod.key) not in self.doomed]:
            raise DrainStoppedError(f"pod {late[0]} landed on it during the drain")
        for pod in living:
            if self._actions.evict(pod):
                node = pod.spec.node_name
                message = f"evicted pod {pod.key} to remove node {node}"
                self._record(Deed(now, "eviction", self.managed.group.name, message, node=node, pods=(pod.key,)))
            else:
                self.obstacle, self.due = (
                    f"a disruption budget refuses the eviction of {pod.key}",
                    now + _EVICTION_RETRY,
                )
        ending = [
            p
            for p in pods
            if p.metadata.deletion_timestamp and now < epoch(p.metadata.deletion_timestamp) + _PAST_GRACE
        ]
        if ending and not living:
            self.obstacle = f"pod {ending[0].key} is still shutting down"
        return not living and not ending

    def _delete(self, now: float) -> None:
        self.deleting = True
        for name in sorted(self.nodes.keys() - self.deleted):
            self.managed.delete(self.nodes[name].spec.provider_id, now)
            self.deleted.add(name)
            removal = self._removals[name]
            message = f"removed node {name} from {removal.group}: {removal.summary}"
            self._record(Deed(now, "scale-down", removal.group, message, 1, name, reason=removal.reason))
