"""The defaults that the API server's admission plugins give a new pod."""

from itertools import chain, islice

from msgspec.structs import replace

from gpuscale.model.config import NodeGroup
from gpuscale.model.meta import Toleration
from gpuscale.model.nodes import Node
from gpuscale.model.pods import Container, Pod, PodSpec, Resources
from gpuscale.model.policies import LimitRange, PriorityClass, RuntimeClass
from gpuscale.model.quantity import is_extended
from gpuscale.model.snapshot import Snapshot

_BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_MANAGED_LABELS = frozenset(
    (
        "cloud.google.com/gke-nodepool",
        "eks.amazonaws.com/nodegroup",
        "eks.amazonaws.com/compute-type",
        "alpha.eksctl.io/nodegroup-name",
        "kubernetes.azure.com/agentpool",
    )
)
_NODES_SEEN = 50
_DEFAULT_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{state}", "Exists", effect="NoExecute") for state in ("not-ready", "unreachable")
)


def admit(pod: Pod, snapshot: Snapshot) -> Pod:
    """Requests that default to limits are left to the scheduler model, which reads both."""
    spec = _with_priority(pod.spec, snapshot)
    for limit_range in snapshot.all(LimitRange).values():
        if limit_range.namespace == pod.namespace:
            spec = replace(
                spec,
                containers=tuple(_with_limits(c, limit_range) for c in spec.containers),
                init_containers=tuple(_with_limits(c, limit_range) for c in spec.init_containers),
            )
    tolerations = _DEFAULT_TOLERATIONS
    if (names := _extended_resources(spec)) and _is_managed(snapshot):
        tolerations += tuple(Toleration(name, "Exists", effect="NoSchedule") for name in names)
    if runtime := snapshot.get(RuntimeClass, spec.runtime_class_name):
        tolerations += runtime.scheduling.tolerations
        spec = replace(
            spec,
            overhead=spec.overhead or runtime.overhead.pod_fixed or None,
            node_selector={**runtime.scheduling.node_selector, **(spec.node_selector or {})} or None,
        )
    added = tuple(toleration for toleration in tolerations if toleration not in spec.tolerations)
    return replace(pod, spec=replace(spec, tolerations=spec.tolerations + added))


def admit_handwritten(snapshot: Snapshot) -> None:
    """Admit the pods of a dump that never met an API server, which would have set their priority."""
    everyone = snapshot.all(LimitRange) or any(c.global_default for c in snapshot.all(PriorityClass).values())
    for pod in list(snapshot.all(Pod).values()):
        spec = pod.spec
        if spec.priority is None and (everyone or spec.priority_class_name or spec.runtime_class_name):
            snapshot.put(admit(pod, snapshot))


def _extended_resources(spec: PodSpec) -> list[str]:
    every = (each.resources for each in (*spec.containers, *spec.init_containers) if each.resources)
    names = {name for resources in every for name in (*resources.requests, *resources.limits)}
    return sorted(filter(is_extended, names))


def _is_managed(snapshot: Snapshot) -> bool:
    """GKE, EKS and AKS run the plugin ExtendedResourceToleration, which is off elsewhere by default."""
    groups = snapshot.all(NodeGroup).values()
    labels = chain((group.selector for group in groups), (node.metadata.labels for node in snapshot.all(Node).values()))
    on_gke = any(group.spec.provider and group.spec.provider.gke for group in groups)
    return on_gke or any(not _MANAGED_LABELS.isdisjoint(each) for each in islice(labels, len(groups) + _NODES_SEEN))


def _with_priority(spec: PodSpec, snapshot: Snapshot) -> PodSpec:
    if spec.priority is not None:
        return spec
    classes = snapshot.all(PriorityClass)
    if spec.priority_class_name:
        chosen = classes.get(spec.priority_class_name)
    else:
        chosen = min((c for c in classes.values() if c.global_default), key=lambda c: c.value, default=None)
    if chosen is None:
        return replace(spec, priority=_BUILT_IN_PRIORITIES.get(spec.priority_class_name, 0))
    return replace(spec, priority=chosen.value, preemption_policy=spec.preemption_policy or chosen.preemption_policy)


def _with_limits(container: Container, limit_range: LimitRange) -> Container:
    for item in limit_range.spec.limits:
        if item.type == "Container":
            own = container.resources or Resources()
            limits = {**item.max, **item.default}
            requests = {**limits, **item.default_request, **own.limits, **own.requests}
            container = replace(container, resources=Resources(requests, {**limits, **own.limits}))
    return container
