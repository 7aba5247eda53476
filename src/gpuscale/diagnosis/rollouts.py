"""A rolling update that waits for what its own old pods hold."""

from gpuscale.diagnosis.answers import Finding
from gpuscale.diagnosis.context import Context
from gpuscale.diagnosis.node_verdicts import NodeVerdict
from gpuscale.diagnosis.snippets import kubectl_on, with_paste
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.wording import listed
from gpuscale.model.workloads import Deployment, ReplicaSet
from gpuscale.scheduling.pod_classes import PodClass
from gpuscale.scheduling.refusal import Refusal

_NO_SURGE = '{"spec":{"strategy":{"rollingUpdate":{"maxSurge":0,"maxUnavailable":1}}}}'


def deployment_of(pod: Pod, snapshot: Snapshot) -> str:
    """Its name, from the ReplicaSet or, in a dump without those, from how the ReplicaSet is named."""
    owner = pod.metadata.controller
    if owner is None or owner.kind != "ReplicaSet":
        return ""
    if replica_set := snapshot.get(ReplicaSet, f"{pod.namespace}/{owner.name}"):
        above = replica_set.metadata.controller
        return above.name if above and above.kind == "Deployment" else ""
    stem, _, suffix = owner.name.rpartition("-")
    if suffix == pod.metadata.labels.get("pod-template-hash"):
        return stem
    return next((name for name in (owner.name, stem) if f"{pod.namespace}/{name}" in snapshot.all(Deployment)), "")


def rollout_deadlock(pod: Pod, pod_class: PodClass, nearby: list[NodeVerdict], context: Context) -> Finding | None:
    cluster, snapshot = context.cluster, context.snapshot
    name = deployment_of(pod, snapshot)
    deployment = snapshot.get(Deployment, f"{pod.namespace}/{name}")
    if not name or (deployment and _gives_way(deployment)):
        return None
    for node in (each.info for each in nearby):
        living = (
            other for other in node.pods if other.namespace == pod.namespace and not other.metadata.deletion_timestamp
        )
        old = [
            o for o in living if o.metadata.controller != pod.metadata.controller and deployment_of(o, snapshot) == name
        ]
        with cluster.trial():
            cluster.vacate(old, node)
            if old and not isinstance(cluster.filters.check(pod_class, node), Refusal):
                summary = (
                    f"what it needs on {node.name} is held by {listed(o.name for o in old)}, of the revision that "
                    "it replaces"
                )
                evidence = [f"Deployment {name} keeps its old pod until this one is ready."]
                fix = with_paste(
                    "Let the old pod go first", kubectl_on(pod, "patch", "deployment", name, "-p", _NO_SURGE)
                )
                return Finding("rollout-deadlock", summary, evidence, fix)
    return None


def _gives_way(deployment: Deployment) -> bool:
    strategy = deployment.spec.strategy
    unavailable = str(strategy.rolling_update.max_unavailable)
    digits = unavailable.removesuffix("%")
    count = int(digits) if digits.isdecimal() and len(digits) < 10 else 0
    return (
        strategy.type == "Recreate" or (count * deployment.spec.replicas // 100 if unavailable != digits else count) > 0
    )
