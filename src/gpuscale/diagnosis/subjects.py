"""Which pods and nodes a `why` is about."""

import itertools
from collections import Counter
from collections.abc import Iterable

from gpuscale.diagnosis.answers import Answers
from gpuscale.diagnosis.explainer import Explainer
from gpuscale.diagnosis.rollouts import deployment_of
from gpuscale.model.errors import InputError
from gpuscale.model.meta import LabelSelector, Object
from gpuscale.model.nodes import Node
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.wording import nearest
from gpuscale.model.workloads import DaemonSet, Deployment, Job, ReplicaSet, StatefulSet, Workload

_WORKLOADS: dict[str, type[Workload]] = {
    each.__name__.lower(): each for each in (Deployment, ReplicaSet, StatefulSet, DaemonSet, Job)
}
_SHORT = {
    "po": "pod",
    "no": "node",
    "ns": "namespace",
    "deploy": "deployment",
    "rs": "replicaset",
    "sts": "statefulset",
    "ds": "daemonset",
}
_UNREMARKABLE = ("running", "pod-starting")


class Inquiry:
    def __init__(self, snapshot: Snapshot, explainer: Explainer, labels: LabelSelector) -> None:
        self._snapshot = snapshot
        self._explainer = explainer
        self._labels = labels

    def about(self, subject: str, namespace: str | None) -> Answers:
        """`subject` is POD, KIND/NAME, NAMESPACE/POD or empty. No namespace means all of them."""
        word, _, name = subject.rpartition("/")
        kind = word.lower().partition(".")[0]
        kind = _SHORT.get(kind, kind.removesuffix("s"))
        if not subject or kind == "namespace":
            return self._state(name or namespace)
        if kind == "node":
            if name not in self._snapshot.all(Node):
                raise InputError(f"there is no node {name}{_hint(name, self._snapshot.all(Node))}")
            return Answers(nodes=[self._explainer.explain_node(name)])
        if kind not in ("", "pod") and subject not in self._snapshot.all(Pod):
            owned = any((kind, name) in self._owners(pod) for pod in self._pods(namespace))
            if kind in _WORKLOADS or owned or not self._pods(word):
                return self._workload(kind, name, namespace)
        namespace = namespace if kind in ("", "pod") else word
        pods = [pod for pod in self._snapshot.all(Pod).values() if pod.name == name]
        if chosen := [pod for pod in pods if namespace in (None, pod.namespace)]:
            return Answers([self._explainer.explain_pod(pod) for pod in chosen])
        hint = f"; try -n {pods[0].namespace}" if pods else _hint(name, (pod.name for pod in self._pods(namespace)))
        hint = f"; try node/{name}" if name in self._snapshot.all(Node) else hint
        for word, struct in _WORKLOADS.items():
            hint = f"; try {word}/{name}" if f"{namespace}/{name}" in self._snapshot.all(struct) else hint
        raise InputError(f"there is no pod {name} in {_where(namespace)}{hint}")

    def _pods(self, namespace: str | None) -> list[Pod]:
        pods = (pod for pod in self._snapshot.all(Pod).values() if namespace in (None, pod.namespace))
        return [pod for pod in pods if pod.metadata.deletion_timestamp is None]

    def _state(self, namespace: str | None) -> Answers:
        """Every pod that is not running, and every pod that a workload could not create."""
        pods = self._pods(namespace)
        troubled = (pod for pod in pods if not pod.ready and (pod.pending or not pod.finished or pod.status.reason))
        answers = [
            self._explainer.explain_pod(pod)
            for pod in troubled
            if self._labels.matches(pod.metadata.labels) and (pod.pending or pod.spec.node_name)
        ]
        answers = [answer for answer in answers if answer.cause not in _UNREMARKABLE]
        counts = Counter((pod.namespace, *owner) for pod in pods if not pod.finished for owner in self._owners(pod))
        for kind, struct in _WORKLOADS.items():
            for workload in self._snapshot.all(struct).values():
                managed = struct is ReplicaSet and workload.metadata.controller is not None
                if namespace in (None, workload.namespace) and not managed and self._selects(workload):
                    missing = workload.wanted - counts[workload.namespace, kind, workload.name]
                    answers += self._explainer.explain_missing(workload, missing) if missing > 0 else ()
        return Answers(sorted(answers, key=lambda answer: answer.pod))

    def _selects(self, workload: Workload) -> bool:
        return self._labels.matches(workload.spec.template.metadata.labels)

    def _workload(self, kind: str, name: str, namespace: str | None) -> Answers:
        pods = [pod for pod in self._pods(namespace) if (kind, name) in self._owners(pod)]
        known = self._snapshot.all(_WORKLOADS[kind]).values() if kind in _WORKLOADS else ()
        workloads = [each for each in known if each.name == name and namespace in (None, each.namespace)]
        if not pods and not workloads:
            raise InputError(
                f"there is no {kind} {name} in {_where(namespace)}{_hint(name, (each.name for each in known))}"
            )
        answers = [self._explainer.explain_pod(pod) for pod in pods if pod.pending or pod.spec.node_name]
        for workload in workloads:
            missing = workload.wanted - sum(not pod.finished and pod.namespace == workload.namespace for pod in pods)
            answers += self._explainer.explain_missing(workload, missing, insist=not pods) if missing > 0 else ()
        troubled = [answer for answer in answers if answer.cause != "running"]
        return Answers(sorted(troubled or answers, key=lambda answer: answer.pod))

    def _owners(self, pod: Pod) -> list[tuple[str, str]]:
        """Its controller and that one's, in lower case."""
        owner = pod.metadata.controller
        if owner is None:
            return []
        owners = [(owner.kind.lower(), owner.name)]
        if deployment := deployment_of(pod, self._snapshot):
            return [*owners, ("deployment", deployment)]
        struct: type[Object] | None = _WORKLOADS.get(owners[0][0])
        parent = self._snapshot.get(struct, f"{pod.namespace}/{owner.name}") if struct else None
        return (
            [*owners, (above.kind.lower(), above.name)] if parent and (above := parent.metadata.controller) else owners
        )


def _where(namespace: str | None) -> str:
    return f"namespace {namespace}" if namespace else "any namespace"


def _hint(name: str, known: Iterable[str]) -> str:
    close = nearest(name, itertools.islice(known, 5000))
    return f"; the nearest is {close}" if close else ""
