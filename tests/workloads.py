"""Operators' and queues' objects as plain dicts."""

from tests.builders import GPU, obj, pod_spec

HERE = {"namespace": "default"}
API = {
    "CronJob": "batch/v1",
    "Job": "batch/v1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "MPIJob": "kubeflow.org/v2beta1",
    "PyTorchJob": "kubeflow.org/v1",
    "Workload": "kueue.x-k8s.io/v1beta2",
    "Pod": "v1",
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet"), "apps/v1"),
    **dict.fromkeys(("RayCluster", "RayJob", "RayService"), "ray.io/v1"),
    **dict.fromkeys(("TrainJob", "TrainingRuntime", "ClusterTrainingRuntime"), "trainer.kubeflow.org/v1alpha1"),
    **dict.fromkeys(("InferenceService", "ServingRuntime", "ClusterServingRuntime"), "serving.kserve.io/v1beta1"),
    **dict.fromkeys(("LLMInferenceService", "LLMInferenceServiceConfig"), "serving.kserve.io/v1alpha2"),
}
VOLCANO = "batch.volcano.sh/v1alpha1"
TRAINER = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}


def custom(kind, name="app", meta=None, **spec):
    return obj(API[kind], kind, name, HERE | (meta or {}), spec=spec)


def owned(thing, kind, name="app", api_version=None, controller=True):
    owner = {"apiVersion": api_version or API[kind], "kind": kind, "name": name, "controller": controller}
    return {**thing, "metadata": {**thing["metadata"], "ownerReferences": [owner]}}


def template(gpus=1, annotations=None, **spec):
    return {"metadata": {"annotations": annotations or {}}, "spec": pod_spec(gpus=gpus, **spec)}


def gpu_limit(count):
    return {"limits": {GPU: count}}


def containers(name, resources=None):
    return {"containers": [{"name": name, "resources": resources or {}}]}


def pytorch(workers=3, master=None, **spec):
    roles = {"Master": {"template": master or template()}, "Worker": {"replicas": workers, "template": template()}}
    return custom("PyTorchJob", pytorchReplicaSpecs=roles, **spec)


def replicated(name, parallelism=1, pod=None, meta=None, **fields):
    job = {"metadata": meta or {}, "spec": {"parallelism": parallelism, "template": pod or template()}}
    return {"name": name, "template": job, **fields}


def leader_worker(replicas=2, size=3, meta=None, **templates):
    group = {"size": size, "workerTemplate": template(), **templates}
    return custom("LeaderWorkerSet", meta=meta, replicas=replicas, leaderWorkerTemplate=group)


def ray_spec(**group):
    workers = {"groupName": "w", "template": template(), **group}
    return {"headGroupSpec": {"template": template(0)}, "workerGroupSpecs": [workers]}


def volcano_job(**spec):
    tasks = [{"name": "a", "replicas": 3, "template": template()}]
    return obj(VOLCANO, "Job", "app", HERE, spec={"tasks": tasks, **spec})


def train_job(resources=None, nodes=None, kind=None, **spec):
    trainer = {"numNodes": nodes, "resourcesPerNode": resources}
    return custom("TrainJob", runtimeRef={"name": "rt", "kind": kind}, trainer=trainer, **spec)


def training_runtime(resources=None, kind="ClusterTrainingRuntime", jobs=None, meta=None, **policy):
    jobs = jobs or [replicated("node", pod={"spec": containers("node", resources)}, meta=TRAINER)]
    return custom(kind, "rt", meta, mlPolicy=policy, template={"spec": {"replicatedJobs": jobs}})


def inference_service(resources=None, meta=None, **predictor):
    model = {"modelFormat": {"name": "huggingface"}, "resources": resources}
    return custom("InferenceService", meta=meta, predictor={"model": model, **predictor})


def serving_runtime(resources=None, meta=None, **spec):
    formats = [{"name": "huggingface", "autoSelect": True}]
    spec = {"supportedModelFormats": formats, **containers("kserve-container", resources), **spec}
    return custom("ClusterServingRuntime", "rt", meta, **spec)


def condition(kind, status=True, message="", reason=""):
    return {"type": kind, "status": str(status), "message": message, "reason": reason}


NO_QUOTA = condition("QuotaReserved", False, "insufficient unused quota for nvidia.com/gpu in flavor l4", "Pending")
RESERVED = condition("QuotaReserved")


def queued(*conditions, checks=(), name="wl", pod=None, **spec):
    """Kueue's Workload, of two pods."""
    pod_sets = [{"name": "main", "count": 2, "template": pod or template(4)}]
    status = {"conditions": list(conditions), "admissionChecks": list(checks)}
    return custom("Workload", name, queueName="team", podSets=pod_sets, **spec) | {"status": status}


def provisioning_request(*conditions):
    spec = {"provisioningClassName": "slow.example.com", "podSets": [{"count": 3, "podTemplateRef": {"name": "t"}}]}
    status = {"conditions": list(conditions)}
    return obj("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "pr", HERE, spec=spec, status=status)


def volcano_group(phase="Pending", **spec):
    spec = {"queue": "research", **spec}
    return obj("scheduling.volcano.sh/v1beta1", "PodGroup", "pg", HERE, spec=spec, status={"phase": phase})
