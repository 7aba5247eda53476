"""What `-f` does to a cluster."""

from collections import Counter

import pytest

from tests.builders import NOW, daemon_set, deployment, flat, group, holder, node, obj, pod, pod_spec, pods
from tests.sources.cluster import as_yaml

TEMPLATE = {"spec": pod_spec()}
RUNNING = pods("old", 3, on="n", labels={"app": "app"})


def workload(kind, api_version="apps/v1", **spec):
    return obj(api_version, kind, "app", spec=spec)


def job(**spec):
    return workload("Job", "batch/v1", template=TEMPLATE, **spec)


@pytest.fixture
def applied(gpuscale):
    """The objects of one kind once the overlay is laid over a node and `cluster`."""

    def apply(overlay, cluster=(), kind="Pod", flags=()):
        saved = gpuscale("snapshot", "--from", flat([node("n"), cluster]), "-f", flat([overlay]), *flags).json
        return {each["metadata"]["name"]: each for each in saved["items"] if each["kind"] == kind}

    return apply


@pytest.mark.parametrize(
    ("manifest", "count"),
    [
        (pod("p"), 1),
        (deployment("app", 3), 3),
        (deployment("app", 0), 0),
        (workload("Deployment", template=TEMPLATE), 1),
        (workload("ReplicaSet", replicas=2, template=TEMPLATE), 2),
        (workload("StatefulSet", replicas=2, template=TEMPLATE), 2),
        (job(), 1),
        (job(parallelism=4), 4),
        (job(parallelism=4, completions=2), 2),
        (job(parallelism=4, suspend=True), 4),
        (job() | {"metadata": {"generateName": "train-"}}, 1),
        ([job() | {"metadata": {"generateName": "train-"}}] * 2, 2),
        (workload("CronJob", "batch/v1", jobTemplate={"spec": job(parallelism=2)["spec"]}), 2),
        (
            workload(
                "PyTorchJob",
                "kubeflow.org/v1",
                pytorchReplicaSpecs={"Master": {"template": TEMPLATE}, "Worker": {"replicas": 3, "template": TEMPLATE}},
            ),
            4,
        ),
        (
            workload(
                "JobSet", "jobset.x-k8s.io/v1alpha2", replicatedJobs=[{"replicas": 2, "template": job(parallelism=3)}]
            ),
            6,
        ),
        (
            workload(
                "LeaderWorkerSet",
                "leaderworkerset.x-k8s.io/v1",
                replicas=2,
                leaderWorkerTemplate={"size": 4, "leaderTemplate": TEMPLATE, "workerTemplate": TEMPLATE},
            ),
            8,
        ),
        (
            workload(
                "RayCluster",
                "ray.io/v1",
                headGroupSpec={"template": TEMPLATE},
                workerGroupSpecs=[{"replicas": 2, "numOfHosts": 2, "template": TEMPLATE}],
            ),
            5,
        ),
        (workload("Run", "example.com/v1", replicas=[{"template": TEMPLATE}] * 2), 2),
        (workload("Service", "v1", ports=[{"port": 80}]), 0),
    ],
    ids=lambda value: value["kind"] if isinstance(value, dict) else None,
)
def test_a_workload_becomes_pending_pods(applied, manifest, count):
    assert [each["spec"].get("nodeName") for each in applied(manifest).values()] == [None] * count


def test_a_daemon_set_runs_on_each_node_that_it_selects(applied):
    made = applied(daemon_set("d", nodeSelector={"gpu": "yes"}), [node("m", labels={"gpu": "yes"})])
    assert [each["spec"]["nodeName"] for each in made.values()] == ["m"]


@pytest.mark.parametrize(
    ("manifest", "places"),
    [
        (deployment("app", 3), {"n": 3}),
        (deployment("app", 5), {"n": 3, None: 2}),
        (deployment("app", 1), {"n": 1}),
        (deployment("app", 2, cpu="2"), {None: 2}),
        (deployment("other", 1), {"n": 3, None: 1}),
        (pod("old-0", cpu="2"), {"n": 3}),
    ],
)
def test_a_workload_takes_over_the_pods_that_it_has(applied, manifest, places):
    assert Counter(each["spec"].get("nodeName") for each in applied(manifest, RUNNING).values()) == places


def test_a_rollout_frees_the_devices_of_the_old_pods(applied):
    old, held = holder("old", "n", "gpu-0", labels={"app": "app"})
    held["metadata"]["ownerReferences"] = [{"kind": "Pod", "name": "old", "controller": True}]
    assert list(applied(deployment("app", claim="devices"), [old, held], "ResourceClaim")) == ["old-devices"]
    assert list(applied(deployment("app", claim="devices", cpu="2"), [old, held], "ResourceClaim")) == []


def test_a_stateful_set_brings_its_volume_claims(applied):
    manifest = workload(
        "StatefulSet", replicas=2, template=TEMPLATE, volumeClaimTemplates=[{"metadata": {"name": "d"}}]
    )
    assert list(applied(manifest, kind="PersistentVolumeClaim")) == ["d-app-0", "d-app-1"]


def test_objects_with_no_namespace_go_to_that_of_the_flag(applied):
    made = applied([job(), pod("p", namespace="web")], flags=["-n", "ml"])
    assert {name: each["metadata"]["namespace"] for name, each in made.items()} == {"app-0": "ml", "p": "web"}


def test_new_pods_get_the_defaults_of_admission(applied):
    bare = obj("v1", "Pod", "p", spec={"containers": [{"name": "c"}], "runtimeClassName": "kata"})
    cluster = [
        obj("v1", "LimitRange", "l", spec={"limits": [{"type": "Container", "default": {"cpu": "2"}}]}),
        obj("scheduling.k8s.io/v1", "PriorityClass", "usual", value=7, globalDefault=True),
        obj("node.k8s.io/v1", "RuntimeClass", "kata", overhead={"podFixed": {"memory": "1Gi"}}),
    ]
    spec = applied([bare, cluster])["p"]["spec"]
    assert spec["containers"][0]["resources"]["requests"] == {"cpu": "2"}
    assert (spec["priority"], spec["overhead"]) == (7, {"memory": "1Gi"})


def test_an_object_replaces_its_namesake_and_the_last_file_wins(gpuscale):
    def added(*flags, stdin=None):
        cluster = [group("g", maxSize=1), *pods("p", 5, cpu="20")]
        plan = gpuscale("plan", "--from", cluster, *flags, "--now", NOW, "-o", "json", stdin=stdin).json
        return sum(up["add"] for up in plan["scaleUp"])

    assert added() == 1
    assert added("-f", [group("g", maxSize=4)]) == 4
    assert added("-f", [group("g", maxSize=4)], "-f", "-", stdin=as_yaml(group("g", maxSize=2))) == 2
