"""Keeps each pod's stay on a node, for the history."""

from gpuscale.model.history import Run
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.workloads import ReplicaSet


class Runs:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._open: dict[str, Run] = {}
        self.all: list[Run] = []

    def note_pod(self, pod: Pod, now: float) -> None:
        if pod.spec.node_name and pod.key not in self._open and not pod.belongs_to_node:
            self._open[pod.key] = Run(pod.key, self._topmost_owner(pod), pod.spec.node_name, now, None)
            self.all.append(self._open[pod.key])

    def note_removed(self, pod: Pod, now: float) -> None:
        if run := self._open.pop(pod.key, None):
            run.end = now

    def _topmost_owner(self, pod: Pod) -> str:
        owner = pod.metadata.controller
        if owner and owner.kind == "ReplicaSet":
            replica_set = self._snapshot.get(ReplicaSet, f"{pod.namespace}/{owner.name}")
            owner = (replica_set and replica_set.metadata.controller) or owner
        return f"{owner.kind}/{owner.name}" if owner else ""
