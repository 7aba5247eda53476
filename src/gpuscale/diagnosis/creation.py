"""The first gate: was the pod created, and released to the scheduler?"""

from gpuscale.diagnosis.answers import Finding
from gpuscale.diagnosis.context import Context
from gpuscale.diagnosis.provisioning import is_owned_by, request_finding
from gpuscale.diagnosis.snippets import kubectl_on, with_paste
from gpuscale.model.admission import admit
from gpuscale.model.kinds import KIND_OF
from gpuscale.model.kueue import QUEUE_LABEL, QueuedWorkload
from gpuscale.model.meta import Namespaced, ObjectMeta, find_condition
from gpuscale.model.operators import KubeflowJob, OperatedWorkload
from gpuscale.model.owners import as_owner, controllers_of
from gpuscale.model.pods import Pod
from gpuscale.model.provisioning import ProvisioningRequest
from gpuscale.model.workloads import DaemonSet, Deployment, KaiGroup, ReplicaSet, VolcanoGroup, Workload
from gpuscale.scheduling.gangs.declared import group_key
from gpuscale.scheduling.pod_classes import claim_name
from gpuscale.scheduling.quotas import Quotas


def held(pod: Pod, context: Context) -> Finding | None:
    if reason := context.snapshot.over_quota.get(pod.key):
        return _quota(pod, f"it would not be created: {reason}")
    if reason := context.holds.on(pod):
        return _queued(pod, reason, context, "" if pod.spec.scheduling_gates else _see_its_queue(pod))
    refused = context.last_event(pod, "FailedResourceClaimCreation")
    if refused and "quota" in refused.message and any(claim_name(pod, each) == "" for each in pod.spec.resource_claims):
        return _quota(pod, f"its claim cannot be created: {refused.message}")
    return None


def _see_its_queue(pod: Pod) -> str:
    keys = ((struct, group_key(pod, struct)) for struct in (VolcanoGroup, KaiGroup))
    groups = ((KIND_OF[struct].resource, key.partition("/")[2]) for struct, key in keys if key)
    command = kubectl_on(pod, "describe", *next(groups, ("pod", pod.name)))
    return with_paste("Wait for its turn, or raise the queue's quota. To see what the queue says", command)


def not_created(workload: Namespaced, missing: int, context: Context) -> Finding | None:
    """Why a workload lacks pods, where that can be told. Its controller may simply not have got to them yet."""
    if isinstance(workload, QueuedWorkload):
        owners = workload.metadata.owner_references
        subject = f"{owners[0].kind} {owners[0].name}" if owners else f"Workload {workload.name}"
        return context.queues.finding(workload, f"{subject} is queued") if workload.waits else None
    if isinstance(workload, ProvisioningRequest):
        return request_finding(workload, context.snapshot)
    if isinstance(workload, OperatedWorkload):
        return _suspended(workload, context) if workload.suspended else _not_operated(workload, context)
    if isinstance(workload, Workload):
        return _suspended(workload, context) if workload.spec.suspend else _refused(workload, missing, context)
    return None


def _suspended(workload: Namespaced, context: Context) -> Finding:
    kind = KIND_OF[type(workload)]
    reason = f"{kind.name} {workload.name} is suspended, so it has no pods"
    # A JobSet or a TrainJob would suspend it again. A CronJob does not look after the Jobs that it has made.
    above = [each for each in controllers_of(workload, context.snapshot) if each.kind != "CronJob"]
    word, name = (above[-1].kind.lower(), above[-1].name) if above else (kind.name.lower(), workload.name)
    in_policy = above[-1].api_version.startswith("kubeflow.org/") if above else isinstance(workload, KubeflowJob)
    patch = '{"spec":{"runPolicy":{"suspend":false}}}' if in_policy else '{"spec":{"suspend":false}}'
    merge = () if word == "job" else ("--type=merge",)
    advice = f"Resume {above[-1].kind} {name}, which it belongs to" if above else "Resume it"
    fix = with_paste(advice, kubectl_on(workload, "patch", word, name, *merge, "-p", patch))
    return _queued(workload, reason, context, fix)


def _not_operated(workload: OperatedWorkload, context: Context) -> Finding | None:
    lead = f"{KIND_OF[type(workload)].name} {workload.name} has no pods"
    if (queued := context.queues.workload_of(workload)) and queued.waits:
        return context.queues.finding(queued, lead)
    for group in context.snapshot.all(VolcanoGroup).values():
        if is_owned_by(group, workload):
            member = Pod(ObjectMeta("", group.namespace, annotations={"scheduling.k8s.io/group-name": group.name}))
            if finding := held(member, context):
                return finding._replace(summary=f"{lead}: {finding.summary}")
    if event := context.last_event(workload, "FailedCreate", "FailedCreatePod"):
        return _told(workload, lead, event.message)
    return None


def _refused(workload: Workload, missing: int, context: Context) -> Finding | None:
    kind, snapshot = type(workload).__name__, context.snapshot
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
    return _told(workload, lead, said[0]) if said else None


def _told(workload: Namespaced, lead: str, message: str) -> Finding:
    words = message.removeprefix("Error creating: ").rpartition("is forbidden: ")[2]
    summary = f"{lead}: {words}"
    return _quota(workload, summary) if "quota" in words else Finding("admission-refused", summary)


def unexplained(workload: Namespaced) -> Finding:
    kind, word = KIND_OF[type(workload)].name, as_owner(workload).kind
    if isinstance(workload, QueuedWorkload):
        state = (
            "has finished" if workload.has("Finished") else "is admitted" if workload.has("Admitted") else "is going"
        )
        fix = with_paste(
            "To see more", kubectl_on(workload, "describe", KIND_OF[QueuedWorkload].resource, workload.name)
        )
        return Finding("unknown", f"no pods are found, and Kueue's Workload {workload.name} {state}", fix=fix)
    fix = with_paste("See what its controller says", kubectl_on(workload, "describe", word, workload.name))
    conditions = workload.status.conditions if isinstance(workload, OperatedWorkload) else ()
    if last := next((each for each in reversed(conditions) if each.status == "True"), None):
        summary = f"{kind} {workload.name} has no pods, and its last condition is {last.type}"
        cause = "running" if last.type in ("Succeeded", "Completed") else "unknown"
        return Finding(cause, summary, [f"It says: {last.message}"] * bool(last.message), fix)
    return Finding("unknown", f"{kind} {workload.name} has no pods, and no event or condition says why", fix=fix)


def _quota(obj: Namespaced, summary: str) -> Finding:
    fix = with_paste(
        "Raise the quota, or free some of it. To see its use", kubectl_on(obj, "describe", "resourcequota")
    )
    return Finding("quota-exceeded", summary, fix=fix)


def _queued(obj: Namespaced, reason: str, context: Context, fix: str) -> Finding:
    queued, evidence = context.queues.workload_of(obj), []
    if queued and queued.waits:
        return context.queues.finding(queued, reason)
    if queued:
        evidence = [f"Kueue has admitted its Workload {queued.name}."] * queued.has("Admitted")
        fix = with_paste(
            "See what Kueue says", kubectl_on(obj, "describe", KIND_OF[QueuedWorkload].resource, queued.name)
        )
    elif queue := obj.metadata.labels.get(QUEUE_LABEL):
        why = context.snapshot.unknown.get(QueuedWorkload)
        seen = f"Kueue's Workloads cannot be read ({why})" if why else "no Workload for it is found"
        evidence = [f"It is meant for Kueue's queue {queue}, but {seen}."]
        fix = with_paste("See what the queue says", kubectl_on(obj, "describe", "localqueue", queue))
    return Finding("scheduling-gated", reason, evidence, fix)
