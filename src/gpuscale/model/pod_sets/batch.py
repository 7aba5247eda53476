"""CronJobs, JobSets, Volcano's Jobs, and PyTorchJobs with their kin."""

from gpuscale.model.operators import KubeflowJob
from gpuscale.model.pod_sets.expansion import NO_GANG, SUSPENDED, Expansion, Membership, PodSet, gang_name
from gpuscale.model.pod_sets.parts import Part

_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"


def cron_job(manifest: Part) -> Expansion:
    job = manifest.part("spec", "jobTemplate", "spec")
    suspended = manifest.part("spec").flag("suspend") or job.flag("suspend")
    return Expansion([PodSet("", job.part("template"), _at_once(job))], [SUSPENDED] * suspended)


def _at_once(job: Part) -> int:
    parallelism = job.count("parallelism", 1)
    return min(parallelism, job.count("completions", parallelism))


def job_set(manifest: Part) -> Expansion:
    spec = manifest.part("spec")
    jobs = spec.parts("replicatedJobs")
    # A job that must end before another begins never runs beside it.
    earlier = {on.text("name") for job in jobs for on in job.parts("dependsOn") if on.text("status") == "Complete"}
    expansion = Expansion(notes=[SUSPENDED] * spec.flag("suspend"))
    for place, job in enumerate(jobs):
        name, template = job.text("name") or str(place), job.part("template")
        topology = template.part("metadata", "annotations").text(_EXCLUSIVE)
        if topology := topology or manifest.part("metadata", "annotations").text(_EXCLUSIVE):
            membership = Membership(gang_name(manifest, name), topology=topology, per_group=True)
        else:
            membership = Membership(gang_name(manifest, name) if name in earlier else gang_name(manifest))
        size, replicas = _at_once(template.part("spec")), job.count("replicas", 1)
        expansion.pod_sets.append(PodSet(name, template.part("spec", "template"), size, replicas, membership))
    if earlier:
        expansion.notes.append("its jobs that run one after another are counted as if they ran together")
    return expansion


def kubeflow_job(manifest: Part) -> Expansion:
    spec = manifest.part("spec")
    expansion = Expansion(notes=[SUSPENDED] * spec.part("runPolicy").flag("suspend"))
    membership = Membership(gang_name(manifest), manifest.only("spec").decoded(KubeflowJob).least_members)
    for roles in (spec.part(key) for key in spec if str(key).endswith("ReplicaSpecs")):
        for key in roles:
            role, replicas = str(key).lower(), roles.part(key)
            own = NO_GANG if role == "launcher" and not spec.flag("runLauncherAsWorker") else membership
            expansion.pod_sets.append(PodSet(role, replicas.part("template"), replicas.count("replicas", 1), 1, own))
    return expansion


def volcano_job(manifest: Part) -> Expansion:
    spec = manifest.part("spec")
    tasks, defaults = spec.parts("tasks"), Part(spec=spec.only("priorityClassName"))
    each_least = (task.count("minAvailable", task.count("replicas", 0)) for task in tasks)
    membership = Membership(gang_name(manifest), spec.count("minAvailable", 0) or sum(each_least))
    return Expansion(
        [
            PodSet(task.text("name"), defaults.merged(task.part("template")), task.count("replicas", 0), 1, membership)
            for task in tasks
        ]
    )
