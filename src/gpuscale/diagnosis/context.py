"""What every part of a diagnosis looks things up in."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar, cast

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.nodes import NodeState
from gpuscale.clusterstate.state import ClusterState
from gpuscale.diagnosis.alike_nodes import AlikeNodes
from gpuscale.diagnosis.controller import Controller
from gpuscale.diagnosis.kueue import Queues
from gpuscale.model.duration import show_duration
from gpuscale.model.events import Event
from gpuscale.model.meta import Namespaced, Object
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.workloads import VolcanoGroup
from gpuscale.planning.plan import Plan, Waiting
from gpuscale.planning.scale_up.expected_pods import unplaced_in
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.queues.holds import Holds

T = TypeVar("T")


@dataclass
class Context:
    cluster: Cluster
    state: ClusterState
    now: float
    waiting: Callable[[], Sequence[Waiting]]
    """As in the plan, which is made only if it is needed."""
    controller: Controller
    memory: ControllerMemory
    plan_with: Callable[[ClusterState], Plan]
    """To try a change of settings."""
    _done: dict[Hashable, object] = field(default_factory=dict)

    @property
    def snapshot(self) -> Snapshot:
        return self.cluster.snapshot

    @cached_property
    def _events(self) -> dict[tuple[str, str, str], list[Event]]:
        events: dict[tuple[str, str, str], list[Event]] = {}
        for event in sorted(self.snapshot.all(Event).values(), key=lambda event: -event.seen):
            about = event.involved_object
            namespace = "" if about.kind in ("Node", "NodeGroup") else about.namespace or event.namespace
            events.setdefault((about.kind, namespace, about.name), []).append(event)
        return events

    @cached_property
    def queues(self) -> Queues:
        return Queues(self.snapshot)

    @cached_property
    def holds(self) -> Holds:
        return Holds(self.snapshot, unplaced_in(self.waiting()) if self.snapshot.all(VolcanoGroup) else ())

    @cached_property
    def nominated(self) -> list[Pod]:
        return [pod for pod in self.snapshot.pending_pods() if pod.status.nominated_node_name]

    @cached_property
    def alike_nodes(self) -> AlikeNodes:
        return AlikeNodes(
            self.cluster, self.state.nodes.values(), {pod.status.nominated_node_name for pod in self.nominated}
        )

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """For what many pods' answers share."""
        if key not in self._done:
            self._done[key] = work()
        return cast("T", self._done[key])

    def events(self, obj: Object, *reasons: str) -> Iterator[Event]:
        """Newest first."""
        namespace = obj.namespace if isinstance(obj, Namespaced) else ""
        for event in self._events.get((type(obj).__name__, namespace, obj.name), ()):
            # A pod of a StatefulSet inherits the name, but not the events, of the one before it.
            same = not (event.involved_object.uid and obj.metadata.uid) or event.involved_object.uid == obj.metadata.uid
            if same and event.reason in reasons:
                yield event

    def last_event(self, obj: Object, *reasons: str) -> Event | None:
        return next(self.events(obj, *reasons), None)

    def ago(self, then: float) -> str:
        return f"{show_duration(self.now - then)} ago"

    def is_young(self, node: NodeState) -> bool:
        group = self.state.groups.get(node.group)
        return self.now - node.created < (
            group.provision_time if group else self.state.policy.max_node_provision_time.seconds
        )
