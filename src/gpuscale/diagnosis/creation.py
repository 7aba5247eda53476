"""The first gate: was the pod created, and released to the scheduler?"""

from gpuscale.diagnosis.answers import Finding
from gpuscale.diagnosis.context import Context
from gpuscale.diagnosis.snippets import kubectl_on, with_paste
from gpuscale.model.admission import admit
from gpuscale.model.meta import Namespaced, ObjectMeta, find_condition
from gpuscale.model.pods import Pod
from gpuscale.model.workloads import DaemonSet, Deployment, QueuedWorkload, ReplicaSet, Workload
from gpuscale.scheduling.pod_classes import claim_name
from gpuscale.scheduling.queues.holds import held_back
from gpuscale.scheduling.quotas import Quotas

_KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"


def held(pod: Pod, context: Context) -> Finding | None:
    if reason := context.snapshot.over_quota.get(pod.key):
        return _quota(pod, f"it would not be created: {reason}")
    if reason := held_back(pod, context.snapshot):
        names = {pod.name, *(owner.name for owner in pod.metadata.owner_references)}
        fix = with_paste("See what the queue says", kubectl_on(pod, "describe", "podgroups.scheduling.volcano.sh"))
        return _queued(pod, names, reason, context, "" if pod.spec.scheduling_gates else fix)
    refused = context.last_event(pod, "FailedResourceClaimCreation")
    if refused and "quota" in refused.message and any(claim_name(pod, each) == "" for each in pod.spec.resource_claims):
        return _quota(pod, f"its claim cannot be created: {refused.message}")
    return None


def not_created(workload: Workload, missing: int, context: Context) -> Finding | None:
    """Why a workload lacks pods, where that can be told. Its controller may simply not have got to them yet."""
    kind, snapshot = type(workload).__name__, context.snapshot
    if workload.spec.suspend:
        fix = kubectl_on(workload, "patch", kind.lower(), workload.name, "-p", '{"spec":{"suspend":false}}')
        reason = f"{kind} {workload.name} is suspended, so it has no pods"
        return _queued(workload, {workload.name}, reason, context, with_paste("Resume it", fix))
    makers: list[Workload] = [workload]
    if isinstance(workload, Deployment):
        owned = (each for each in snapshot.all(ReplicaSet).values() if each.namespace == workload.namespace)
        makers += (each for each in owned if (owner := each.metadata.controller) and owner.name == workload.name)
    said = [
        c.message
        for each in makers
        if (c := find_condition(each.status.conditions, "ReplicaFailure")) and c.status == "True"
    ]
    said += (event.message for each in makers if (event := context.last_event(each, "FailedCreate")))
    which = "its pod" if workload.wanted == 1 else f"{missing} of its {workload.wanted} pods"
    lead = f"{kind} {workload.name} cannot create {'its pods' if isinstance(workload, DaemonSet) else which}"
    sample = admit(Pod(ObjectMeta(workload.name, workload.namespace), workload.spec.template.spec), snapshot)
    if reason := Quotas(snapshot, snapshot.all(Pod).values()).admit(sample):
        return _quota(workload, f"{lead}: {reason}")._replace(evidence=said[:1])
    if said:
        words = said[0].removeprefix("Error creating: ").rpartition("is forbidden: ")[2]
        return (
            _quota(workload, f"{lead}: {words}")
            if "quota" in words
            else Finding("admission-refused", f"{lead}: {words}")
        )
    return None


def unexplained(workload: Workload) -> Finding:
    kind = type(workload).__name__
    fix = with_paste("See what its controller says", kubectl_on(workload, "describe", kind.lower(), workload.name))
    return Finding("unknown", f"{kind} {workload.name} has no pods, and no event or condition says why", fix=fix)


def _quota(obj: Namespaced, summary: str) -> Finding:
    fix = with_paste(
        "Raise the quota, or free some of it. To see its use", kubectl_on(obj, "describe", "resourcequota")
    )
    return Finding("quota-exceeded", summary, fix=fix)


def _queued(obj: Namespaced, owners: set[str], reason: str, context: Context, fix: str) -> Finding:
    group = obj.metadata.labels.get("kueue.x-k8s.io/pod-group-name")
    for queued in context.snapshot.all(QueuedWorkload).values():
        ours = queued.name == group or any(owner.name in owners for owner in queued.metadata.owner_references)
        if queued.namespace == obj.namespace and ours:
            waiting = [c.message for c in queued.status.conditions if c.status == "False" and c.message]
            describe = kubectl_on(obj, "describe", "workloads.kueue.x-k8s.io", queued.name)
            summary = f"{reason}: Kueue's queue {queued.spec.queue_name} has not admitted it"
            advice = "Raise the ClusterQueue's quota, or have it cover every resource asked for. To see more"
            return Finding(
                "scheduling-gated", summary, [f"Kueue says: {each}" for each in waiting], with_paste(advice, describe)
            )
    if queue := obj.metadata.labels.get(_KUEUE_QUEUE):
        fix = with_paste("See what the queue says", kubectl_on(obj, "describe", "localqueue", queue))
    return Finding("scheduling-gated", reason, fix=fix)
