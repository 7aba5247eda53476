"""The pods that operators' objects stand for under `-f`."""

import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuscale.lint.findings import Manifest
from gpuscale.lint.linter import Linter
from gpuscale.model.errors import InputError
from gpuscale.model.pods import Pod
from gpuscale.scheduling.requests import pod_requests_of
from gpuscale.sources.documents import Document
from gpuscale.sources.overlay import lay_over
from tests.builders import GPU, NOW_SECONDS, deployment, flat, group, holder, node, obj, pod, snapshot_of
from tests.workloads import (
    TRAINER,
    condition,
    containers,
    custom,
    gpu_limit,
    inference_service,
    leader_worker,
    owned,
    pytorch,
    ray_spec,
    replicated,
    serving_runtime,
    template,
    train_job,
    training_runtime,
    volcano_job,
)

GANG = "gpuscale.dev/gang"
JOBSET_RACK = {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}}
LWS_RACK = {"annotations": {"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}}
MPI_JOBS = [
    replicated("node", pod={"spec": containers("node")}),
    replicated("launcher", pod={"spec": containers("node")}, meta=TRAINER),
]
TUNING = [
    replicated("fetch", pod=template(0)),
    replicated(
        "node", pod={"spec": containers("node")}, meta=TRAINER, dependsOn=[{"name": "fetch", "status": "Complete"}]
    ),
]
MAIN = containers("main", gpu_limit(8))
FOUR = {"requests": {GPU: 4}, "limits": {GPU: 4}}


def laid(overlay, cluster=()):
    snapshot, notes = snapshot_of(cluster), []
    documents = [("app.yaml", Document(each["apiVersion"], each["kind"], each)) for each in flat([overlay])]
    lay_over(snapshot, documents, warn=notes.append)
    return list(snapshot.all(Pod).values()), notes


def gpus_of(pods):
    return sorted(pod_requests_of(each).requests.get(GPU, 0) for each in pods)


def gangs_of(pods):
    marks = (each.metadata.annotations for each in pods)
    return Counter(" ".join(m[key] for key in (GANG, f"{GANG}-size", f"{GANG}-topology") if key in m) for m in marks)


SIZES = {
    "TrainJob alone": (train_job(gpu_limit(8), 2), [8, 8]),
    "all from the runtime": ([train_job(), training_runtime(gpu_limit(4), numNodes=3)], [4, 4, 4]),
    "the job over the runtime": ([training_runtime(gpu_limit(4), numNodes=3), train_job(gpu_limit(2), 2)], [2, 2]),
    "resources are merged": ([train_job({"limits": {"cpu": 2}}), training_runtime(gpu_limit(4))], [4]),
    "a namespaced runtime": (
        [train_job(kind="TrainingRuntime"), training_runtime(gpu_limit(4), "TrainingRuntime")],
        [4],
    ),
    "a runtime of another namespace": (
        [train_job(kind="TrainingRuntime"), training_runtime(gpu_limit(4), "TrainingRuntime", meta={"namespace": "x"})],
        [0],
    ),
    "an MPI launcher that works": (
        [train_job(gpu_limit(2), 3), training_runtime(jobs=MPI_JOBS, mpi={"runLauncherAsNode": True})],
        [2, 2, 2],
    ),
    "an initializer": ([train_job(gpu_limit(2), 2), training_runtime(jobs=TUNING)], [0, 2, 2]),
    "runtimes alone": ([training_runtime(gpu_limit(4)), serving_runtime(gpu_limit(1))], []),
    "InferenceService": (inference_service(gpu_limit(1), minReplicas=2, maxReplicas=9), [1, 1]),
    "one that scales to zero": (inference_service(gpu_limit(1), minReplicas=0), [1]),
    "one that is stopped": (inference_service(meta={"annotations": {"serving.kserve.io/stop": "true"}}), []),
    "a runtime that offers itself": ([inference_service(), serving_runtime(gpu_limit(2))], [2]),
    "a disabled runtime": ([inference_service(), serving_runtime(gpu_limit(2), disabled=True)], [0]),
    "a named server and a transformer": (
        custom("InferenceService", predictor={"triton": {"resources": gpu_limit(1)}}, transformer=containers("t")),
        [0, 1],
    ),
    "a custom predictor": (custom("InferenceService", predictor=containers("c", gpu_limit(2))), [2]),
    "a GPU a node": (inference_service(workerSpec={"pipelineParallelSize": 3}), [1, 1, 1]),
    "workers of a stated size": (
        inference_service(workerSpec={"tensorParallelSize": 5, "pipelineParallelSize": 2, **containers("w", FOUR)}),
        [2, 4, 4],
    ),
    "the mp backend": (
        [
            inference_service(workerSpec={"tensorParallelSize": 8, "pipelineParallelSize": 2}),
            serving_runtime(meta={"annotations": {"multinode/executor-backend": "mp"}}, workerSpec={}),
        ],
        [8, 8],
    ),
    "LLMInferenceService": (custom("LLMInferenceService", replicas=2, template=MAIN), [8, 8]),
    "with prefill": (
        custom("LLMInferenceService", template=MAIN, prefill={"replicas": 2, "template": containers("main", FOUR)}),
        [4, 4, 8],
    ),
    "data parallel": (
        custom("LLMInferenceService", template=MAIN, worker=MAIN, parallelism={"data": 24, "dataLocal": 8}),
        [8] * 3,
    ),
    "from a config": (
        [
            custom("LLMInferenceService", baseRefs=[{"name": "c"}], replicas=2),
            custom("LLMInferenceServiceConfig", "c", template=MAIN),
        ],
        [8, 8],
    ),
    "Ray's minimum": (custom("RayCluster", **ray_spec(minReplicas=2)), [0, 1, 1]),
    "Ray's maximum": (custom("RayCluster", **ray_spec(replicas=5, maxReplicas=1)), [0, 1]),
    "fewer completions": (
        custom("CronJob", jobTemplate={"spec": {"parallelism": 5, "completions": 1, "template": template()}}),
        [1],
    ),
    "a Job made from a CronJob": (owned(custom("Job", template=template()), "CronJob"), [1]),
    "an owner and what it owns": (
        [train_job(gpu_limit(1), 2), owned(custom("JobSet", replicatedJobs=[replicated("node", 2)]), "TrainJob")],
        [1, 1],
    ),
}


@pytest.mark.parametrize("case", SIZES)
def test_the_gpus_of_each_pod(case):
    overlay, gpus = SIZES[case]
    assert gpus_of(laid(overlay)[0]) == gpus


ON_L4 = {"nodeSelector": {"gpu": "l4"}}
TARGET = {"targetJobs": [{"name": "node"}]}


@pytest.mark.parametrize(
    "overlay",
    [
        train_job(podSpecOverrides=[TARGET | ON_L4]),
        train_job(podTemplateOverrides=[TARGET | {"spec": ON_L4}]),
        train_job(
            runtimePatches=[
                {
                    "trainingRuntimeSpec": {
                        "template": {"spec": {"replicatedJobs": [replicated("node", pod={"spec": ON_L4})]}}
                    }
                }
            ]
        ),
        inference_service(**ON_L4),
        [inference_service(), serving_runtime(**ON_L4)],
    ],
)
def test_placement_reaches_the_pods(overlay):
    assert [each.spec.node_selector for each in laid(overlay)[0]] == [{"gpu": "l4"}]


MULTI_HOST = ray_spec(replicas=2, numOfHosts=2)
TWO_JOBS = [replicated("a", 2, replicas=2), replicated("b")]
GANGS = {
    "PyTorchJob": (pytorch(), {"pytorchjob-app 4": 4}),
    "elastic": (pytorch(elasticPolicy={"minReplicas": 1}), {"pytorchjob-app 2": 4}),
    "a role that opts out": (pytorch(master=template(1, {GANG: "false"})), {"false": 1, "pytorchjob-app 3": 3}),
    "MPIJob": (
        custom(
            "MPIJob",
            mpiReplicaSpecs={"Launcher": {"template": template(0)}, "Worker": {"replicas": 2, "template": template()}},
        ),
        {"false": 1, "mpijob-app 2": 2},
    ),
    "TrainJob": (train_job(nodes=3), {"trainjob-app 3": 3}),
    "a step that ends first": (
        [train_job(nodes=2), training_runtime(jobs=TUNING)],
        {"trainjob-app-fetch 1": 1, "trainjob-app 2": 2},
    ),
    "JobSet": (custom("JobSet", replicatedJobs=TWO_JOBS), {"jobset-app 5": 5}),
    "an exclusive JobSet": (
        custom("JobSet", meta=JOBSET_RACK, replicatedJobs=TWO_JOBS),
        {"jobset-app-a-0 2 rack": 2, "jobset-app-a-1 2 rack": 2, "jobset-app-b-0 1 rack": 1},
    ),
    "an exclusive job": (
        custom("JobSet", replicatedJobs=[replicated("a", 2, meta=JOBSET_RACK), replicated("b", 3)]),
        {"jobset-app-a-0 2 rack": 2, "jobset-app 3": 3},
    ),
    "LeaderWorkerSet": (
        leader_worker(meta=LWS_RACK, leaderTemplate=template(0)),
        {"leaderworkerset-app-0 3 rack": 3, "leaderworkerset-app-1 3 rack": 3},
    ),
    "groups of one": (leader_worker(size=1), {"": 2}),
    "single hosts": (custom("RayCluster", **ray_spec(replicas=2)), {"": 3}),
    "RayCluster": (custom("RayCluster", **MULTI_HOST), {"": 1, "raycluster-app-w-0 2": 2, "raycluster-app-w-1 2": 2}),
    "RayJob": (custom("RayJob", rayClusterSpec=MULTI_HOST), {"": 1, "rayjob-app-w-0 2": 2, "rayjob-app-w-1 2": 2}),
    "RayService": (
        custom("RayService", rayClusterConfig=MULTI_HOST),
        {"": 1, "rayservice-app-w-0 2": 2, "rayservice-app-w-1 2": 2},
    ),
    "Volcano": (volcano_job(minAvailable=2), {"job-app 2": 3}),
    "Volcano's default": (volcano_job(), {"job-app 3": 3}),
    "replicas of a model": (inference_service(minReplicas=2), {"": 2}),
    "a model on two nodes": (inference_service(workerSpec={"pipelineParallelSize": 2}), {"inferenceservice-app 2": 2}),
    "an LLM on two nodes": (
        custom("LLMInferenceService", replicas=2, worker=MAIN, parallelism={"pipeline": 2}),
        {"llminferenceservice-app-0 2": 2, "llminferenceservice-app-1 2": 2},
    ),
    "a plain Job": (custom("Job", parallelism=2, template=template()), {"": 2}),
    "a Job that asks": (custom("Job", parallelism=2, template=template(1, {GANG: "true"})), {"true 2": 2}),
    "on the Job itself": (
        custom("Job", meta={"annotations": {GANG: "true"}}, parallelism=2, template=template()),
        {"true 2": 2},
    ),
    "with its own size": (deployment("d", 3, {GANG: "true", f"{GANG}-size": "2"}), {"true 2": 3}),
    "inside another kind": (
        obj("example.com/v1", "Wrapper", "w", spec={"components": [{"template": pytorch()}]}),
        {"pytorchjob-app 4": 4},
    ),
}


@pytest.mark.parametrize("case", GANGS)
def test_the_gang_of_each_pod(case):
    overlay, gangs = GANGS[case]
    assert gangs_of(laid(overlay)[0]) == gangs


def test_a_role_with_a_topology_request_is_labelled():
    pods, _ = laid(pytorch(1, template(1, {"kueue.x-k8s.io/podset-required-topology": "rack"})))
    assert [each.metadata.labels for each in pods] == [{"kueue.x-k8s.io/podset": "master"}, {}]


def running(count, kind, name="app", **fields):
    return [owned(pod(f"old-{i}", on="n", **{"gpus": 1, **fields}), kind, name) for i in range(count)]


IN_JOBSET = {"jobset.sigs.k8s.io/jobset-name": "app"}
IN_LWS = {"leaderworkerset.sigs.k8s.io/name": "app"}
SERVED = running(3, "ReplicaSet", "app-predictor-1", labels={"serving.kserve.io/inferenceservice": "app"}, memory="3Gi")
OVER = {
    "unchanged": (pytorch(), running(4, "PyTorchJob"), 4, 0),
    "grown": (pytorch(5), running(4, "PyTorchJob"), 4, 2),
    "shrunk": (pytorch(1), running(4, "PyTorchJob"), 2, 0),
    "other GPUs": (pytorch(), running(4, "PyTorchJob", gpus=2), 0, 4),
    "a sidecar and a queue's selector": (pytorch(), running(4, "PyTorchJob", cpu="2", **ON_L4), 4, 0),
    "another's pods": (pytorch(), running(4, "PyTorchJob", "other"), 4, 4),
    "by the chain": (
        custom("JobSet", replicatedJobs=[replicated("a", 2)]),
        [owned(custom("Job", "app-a-0"), "JobSet"), running(2, "Job", "app-a-0")],
        2,
        0,
    ),
    "with no runtime at hand": (train_job(), running(3, "Job", "app-node-0", labels=IN_JOBSET), 3, 0),
    "LeaderWorkerSet": (leader_worker(), running(3, "StatefulSet", "app-0", labels=IN_LWS), 3, 3),
    "RayJob": (custom("RayJob", rayClusterSpec=ray_spec(replicas=2)), running(2, "RayCluster", "app-x7k2p"), 2, 1),
    "scaled above its minimum": (inference_service(gpu_limit(1)), SERVED, 3, 0),
    "a new model": (inference_service(gpu_limit(2)), SERVED, 0, 1),
}


@pytest.mark.parametrize("case", OVER)
def test_pods_that_run_are_not_counted_twice(case):
    overlay, cluster, kept, new = OVER[case]
    pods, _ = laid(overlay, [node("n"), cluster])
    assert (sum(not each.pending for each in pods), sum(each.pending for each in pods)) == (kept, new)


def test_a_new_group_is_a_gang_of_new_pods():
    pods, _ = laid(leader_worker(leaderTemplate=template()), running(3, "StatefulSet", "app-0", labels=IN_LWS))
    assert gangs_of(each for each in pods if each.pending) == {"leaderworkerset-app-1 3": 3}


def test_members_that_run_join_the_gang_and_keep_their_devices(gpuscale):
    old, held = holder("old", "n", "gpu-0")
    cluster = [node("n"), owned(old, "PyTorchJob"), owned(held, "Pod", "old")]
    job = custom(
        "PyTorchJob", pytorchReplicaSpecs={"Worker": {"replicas": 2, "template": template(0, claim="devices")}}
    )
    items = gpuscale("snapshot", "--from", cluster, "-f", [job]).json["items"]
    assert [each["metadata"]["annotations"][GANG] for each in items if each["kind"] == "Pod"] == ["pytorchjob-app"] * 2
    assert [each["metadata"]["name"] for each in items if each["kind"] == "ResourceClaim"] == ["old-devices"]


SPARK = obj("sparkoperator.k8s.io/v1beta2", "SparkApplication", "pi", spec={"executor": {"instances": 2}})
PODLESS = [
    obj("v1", "Service", "s"),
    obj("v1", "ConfigMap", "c"),
    obj("rbac.authorization.k8s.io/v1", "Role", "r"),
    obj("kueue.x-k8s.io/v1beta2", "LocalQueue", "q"),
]
SUSPENDED = custom("Job", suspend=True, template=template())


@pytest.mark.parametrize(
    ("overlay", "says"),
    [
        (SUSPENDED, "Job/default/app: it is suspended, and stands for the pods"),
        (pytorch(runPolicy={"suspend": True}), "it is suspended"),
        (train_job(), "ClusterTrainingRuntime rt is not among the files"),
        (inference_service(), "ServingRuntime is not among the files"),
        (custom("LLMInferenceService", baseRefs=[{"name": "c"}]), "Config c is not among the files"),
        (leader_worker(0), "it asks for no pods"),
        (pytorch() | {"status": {"conditions": [condition("Succeeded")]}}, "it has finished"),
        (custom("InferenceService", default={}), "finds no pod template"),
        (SPARK, "SparkApplication/pi: it may make pods"),
    ],
)
def test_what_is_assumed_or_left_out_is_said(overlay, says):
    (note,) = laid([overlay, PODLESS])[1]
    assert note.startswith("app.yaml: ")
    assert says in note


@pytest.mark.parametrize("command", [["plan", "--from", []], ["simulate"], ["lint"]], ids=lambda words: words[0])
def test_each_command_names_a_kind_that_it_cannot_expand(gpuscale, command):
    result = gpuscale(*command, "-f", [group("g"), SPARK, *PODLESS])
    assert result.code == 0
    assert result.err.count("may make pods") == result.err.count("SparkApplication/pi") == 1


def test_a_suspended_job_of_a_dump_has_no_pods(gpuscale):
    pool = group("g", gpus={"model": "L4"})
    assert gpuscale("plan", "--from", [pool, SUSPENDED], "-o", "json").json["scaleUp"] == []
    assert gpuscale("plan", "--from", [pool], "-f", [SUSPENDED], "-o", "json").json["scaleUp"][0]["add"] == 1


@pytest.mark.parametrize(("make", "waited_too"), [(inference_service, False), (train_job, True)])
def test_a_service_ends_on_time_and_a_job_runs_its_whole_length(gpuscale, make, waited_too):
    workload = make(gpu_limit(1))
    workload["metadata"]["annotations"] = {"simulate.gpuscale.dev/duration": "1h"}
    (result,) = gpuscale("simulate", "-f", [group("g", gpus={"model": "L4"}), workload], "-o", "json").json["policies"]
    assert result["gpuHours"]["used"] > 0.9
    assert (result["gpuHours"]["used"] >= 1) == waited_too


@pytest.mark.parametrize(
    ("overlay", "says"),
    [
        (train_job(nodes="two"), "TrainJob/default/app: spec.trainer.numNodes: expected a whole number"),
        (train_job({"limits": {"memory": "16GB"}}), ": spec.trainer.resourcesPerNode.limits[memory]: '16GB'"),
        (
            [train_job(), training_runtime(numNodes=-1)],
            "its ClusterTrainingRuntime in app.yaml: spec.mlPolicy.numNodes",
        ),
        (inference_service({"limits": {"cpu": "x"}}), ": spec.predictor.model.resources.limits[cpu]: 'x'"),
        (custom("InferenceService", predictor=[1]), "spec.predictor: expected a mapping"),
        (leader_worker(2**31 - 1), "that -f may stand for"),
    ],
)
def test_bad_input_names_its_field(overlay, says):
    with pytest.raises(InputError) as caught:
        laid(overlay)
    assert says in str(caught.value)


def places(data):
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        yield data, key
        yield from places(data[key])


@settings(max_examples=600)
@given(st.data())
def test_any_value_anywhere_gives_pods_or_one_message(data):
    overlay = data.draw(st.sampled_from([each[0] for each in (*SIZES.values(), *GANGS.values())]))
    objects = json.loads(json.dumps(flat([overlay])))
    spots = [
        spot for each in objects for spot in places(each) if spot[0] is not each or spot[1] in ("spec", "metadata")
    ]
    holder, key = data.draw(st.sampled_from(spots))
    holder[key] = data.draw(st.sampled_from([None, True, -1, 0, 0.5, "", "x", [], [None], [[]], [{}], {}, {1: 2}]))
    manifests = [
        Manifest(each["apiVersion"], each["kind"], each, "file", each["kind"]) for each in [*objects, group("g")]
    ]
    assert all(each.summary for each in Linter(None, "default", NOW_SECONDS).lint(manifests))
    try:
        said = laid(objects)[1]
    except InputError as error:
        said = [str(error)]
    assert all(each.startswith("app.yaml: ") for each in said)
