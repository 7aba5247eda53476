"""Gangs that no scheduler knows of: workloads that do nothing until all their pods run, and those that opt in."""

from gpuscale.model.operators import KUBEFLOW_JOBS, JobSet, MPIJob, RayCluster
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.scheduling.gangs.gang import Gang, Role, whole_number

GANG, SIZE, TOPOLOGY = "gpuscale.dev/gang", "gpuscale.dev/gang-size", "gpuscale.dev/gang-topology"
LWS, JOBSET = "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/"
_KUBEFLOW_JOB, _RAY_CLUSTER = "training.kubeflow.org/job-name", "ray.io/cluster"
LABELS = frozenset((_KUBEFLOW_JOB, f"{JOBSET}jobset-name", f"{LWS}name", _RAY_CLUSTER))
_KUEUE_TOPOLOGY = tuple(f"kueue.x-k8s.io/podset-{how}-topology" for how in ("required", "preferred", "slice-required"))


def implied_gang(pod: Pod, snapshot: Snapshot) -> Gang | None:
    meta, owner = pod.metadata, pod.metadata.controller
    notes = meta.annotations
    if not notes and LABELS.isdisjoint(meta.labels) and not (owner and owner.kind in KUBEFLOW_JOBS):
        return None
    wish = notes.get(GANG, "")
    if wish == "false":
        return None
    gang = None
    if wish in ("", "true"):
        gang = _kubeflow(pod, snapshot) or _leader_worker_set(pod) or _job_set(pod, snapshot) or _ray(pod, snapshot)
    # Kueue admits a Job's pods to a domain together.
    together = owner and owner.kind == "Job" and any(key in notes for key in _KUEUE_TOPOLOGY)
    if gang is None and (wish or together):
        name = wish if wish not in ("", "true") else owner.name if owner else pod.name
        serial = owner is not None and owner.kind == "StatefulSet"
        gang = Gang(f"{pod.namespace}/{name}", None, serial=serial)
    if gang is None:
        return None
    size = whole_number(notes.get(SIZE, ""))
    return gang._replace(
        size=gang.size if size is None else size, topology_key=notes.get(TOPOLOGY, gang.topology_key), enforced=False
    )


def _kubeflow(pod: Pod, snapshot: Snapshot) -> Gang | None:
    labels, owner = pod.metadata.labels, pod.metadata.controller
    struct = KUBEFLOW_JOBS.get(owner.kind) if owner else None
    name = owner.name if owner and struct else labels.get(_KUBEFLOW_JOB)
    roles = (labels.get(f"training.kubeflow.org/{key}", "").lower() for key in ("job-role", "replica-type"))
    if not name:
        return None
    mpi = snapshot.get(MPIJob, f"{pod.namespace}/{name}") if struct in (MPIJob, None) else None
    if mpi and mpi.spec.run_launcher_as_worker:
        return Gang(mpi.key, mpi.least_members, serial=True)
    if "launcher" in roles or (struct is MPIJob and pod.name == f"{name}-launcher"):
        return None
    job = snapshot.get(struct, f"{pod.namespace}/{name}") if struct else None
    return Gang(f"{pod.namespace}/{name}", job.least_members if job else None)


def _leader_worker_set(pod: Pod) -> Gang | None:
    labels, notes = pod.metadata.labels, pod.metadata.annotations
    if f"{LWS}name" not in labels or f"{LWS}group-index" not in labels:
        return None
    name = f"{pod.namespace}/{labels[f'{LWS}name']}-{labels[f'{LWS}group-index']}"
    return Gang(name, whole_number(notes.get(f"{LWS}size", "")), notes.get(f"{LWS}exclusive-topology", ""), serial=True)


def _job_set(pod: Pod, snapshot: Snapshot) -> Gang | None:
    """Its Jobs may start one after another, so only those that have begun count. A TrainJob is a JobSet too."""
    if not (name := pod.metadata.labels.get(f"{JOBSET}jobset-name")):
        return None
    found = snapshot.get(JobSet, f"{pod.namespace}/{name}")
    jobs = found.spec.replicated_jobs if found else ()
    roles = tuple(Role(each.name, each.replicas * each.job_size, each.job_size) for each in jobs)
    return Gang(f"{pod.namespace}/{name}", None, serial=True, role_label=f"{JOBSET}replicatedjob-name", roles=roles)


def _ray(pod: Pod, snapshot: Snapshot) -> Gang | None:
    labels = pod.metadata.labels
    if _RAY_CLUSTER not in labels:
        return None
    key, group = f"{pod.namespace}/{labels[_RAY_CLUSTER]}", labels.get("ray.io/group")
    cluster = snapshot.get(RayCluster, key)
    groups = cluster.spec.worker_group_specs if cluster else ()
    hosts = next((each.num_of_hosts for each in groups if each.group_name == group), None)
    # The second is from GKE's webhook for TPUs.
    if replica := labels.get("ray.io/worker-group-replica-name") or labels.get("replicaIndex"):
        return Gang(f"{key}/{replica}", hosts)
    return Gang(f"{key}/{group}", hosts, repeats=True) if hosts and hosts > 1 else None
