"""What `why` and `status` say of workloads that operators run and queues hold."""

import pytest

from tests.builders import GPU, claim_template, flat, node, obj, pod, request
from tests.diagnosis.scenes import ONE, why
from tests.workloads import (
    HERE,
    NO_QUOTA,
    RESERVED,
    VOLCANO,
    condition,
    custom,
    owned,
    provisioning_request,
    pytorch,
    queued,
    template,
    volcano_group,
    volcano_job,
)

JOB = custom("Job", suspend=True, parallelism=2, template=template())
CHECK = {"name": "capacity", "state": "Pending", "message": "waiting for machines"}
RAISE = "Raise the ClusterQueue"
GATE = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
GROUP_NAME = {"kueue.x-k8s.io/pod-group-name": "wl"}
STOCK_OUT = owned(
    provisioning_request(condition("Accepted"), condition("Provisioned", False, "no stock")), "Workload", "wl"
)


def told(gpuscale, objects, *arguments):
    result = why(gpuscale, [ONE, objects], *arguments)
    assert result.code == 0, result.err
    return " ".join(result.out.split())


WAITS = {
    "quota": ([queued(NO_QUOTA)], ["Kueue says: insufficient unused quota", RAISE]),
    "checks do not count before quota": ([queued(NO_QUOTA, checks=[CHECK])], ["for lack of quota", RAISE]),
    "a check": ([queued(RESERVED, checks=[CHECK])], ["admission check capacity", "waiting for machines"]),
    "a request that waits": (
        [queued(RESERVED, checks=[CHECK]), STOCK_OUT],
        ["ProvisioningRequest pr is accepted, and not provisioned yet: no stock", "describe provisioningrequest pr"],
    ),
    "a request that nobody takes": (
        [queued(RESERVED, checks=[CHECK]), owned(provisioning_request(), "Workload", "wl")],
        ["has not been accepted by any autoscaler; its class is slow.example.com"],
    ),
    "reserved": ([queued(RESERVED, condition("Admitted", False, "topology is pending"))], ["topology is pending"]),
    "deactivated": ([queued(NO_QUOTA, active=False)], ["is deactivated", '{"spec":{"active":true}}']),
    "evicted": ([queued(condition("Evicted", True, "for a higher one", "Preempted"))], ["(Preempted)", "a higher one"]),
    "no queue": ([queued(condition("QuotaReserved", False, "LocalQueue team doesn't exist"))], ["get localqueues"]),
    "a stopped queue": ([queued(condition("QuotaReserved", False, "ClusterQueue all is inactive"))], ["not active"]),
}


@pytest.mark.parametrize("case", WAITS)
@pytest.mark.parametrize(
    ("kind", "there"), [("Job", [JOB]), ("PyTorchJob", [pytorch(runPolicy={"suspend": True})]), ("TrainJob", [])]
)
def test_the_reason_that_it_is_queued(gpuscale, case, kind, there):
    (workload, *others), words = WAITS[case]
    scene = [there, owned(workload, kind), others]
    text = told(gpuscale, scene, f"{kind.lower()}/app")
    assert [each for each in ("scheduling-gated", *words) if each not in text] == []
    assert (RAISE in text) == (RAISE in words)
    assert told(gpuscale, scene) == text


WAITING = pod("p", gpus=9)
CHILD = custom("Job", "app-a-0", suspend=True, template=template())
SUBJECTS = {
    "jobset/app": [owned(WAITING, "Job", "app-a-0"), owned(CHILD, "JobSet")],
    "trainjob/app": [
        owned(WAITING, "Job", "app-a-0"),
        owned(CHILD, "JobSet", "s"),
        owned(custom("JobSet", "s"), "TrainJob"),
    ],
    "trainjobs.trainer.kubeflow.org/app": [
        owned(pod("p", gpus=9, labels={"jobset.sigs.k8s.io/jobset-name": "app"}), "Job", "j")
    ],
    "lws/app": [
        owned(WAITING, "StatefulSet", "app-0"),
        owned(custom("StatefulSet", "app-0"), "Pod", "app-0"),
        owned(pod("app-0", on="a"), "StatefulSet"),
        owned(custom("StatefulSet"), "LeaderWorkerSet"),
    ],
    "isvc/app": [
        owned(WAITING, "ReplicaSet", "d-1"),
        owned(custom("ReplicaSet", "d-1"), "Deployment", "d"),
        owned(custom("Deployment", "d"), "InferenceService"),
    ],
    "rayjob/app": [owned(WAITING, "RayCluster", "app-x7k2p")],
    "vcjob/app": [owned(WAITING, "Job", api_version=VOLCANO)],
    "job/app": [owned(WAITING, "Job", api_version=VOLCANO)],
    "widget/app": [owned(WAITING, "Widget", api_version="example.com/v1")],
}


@pytest.mark.parametrize("subject", SUBJECTS)
def test_an_owner_is_answered_through_its_pods(gpuscale, subject):
    found = why(gpuscale, [ONE, SUBJECTS[subject], pod("other", gpus=9)], subject, "-o", "json").json["pods"]
    assert [each["pod"] for each in found] == ["default/p"]


@pytest.mark.parametrize(
    ("subject", "objects", "says"),
    [
        ("pytorchjob/app", pytorch(runPolicy={"suspend": True}), '{"spec":{"runPolicy":{"suspend":false}}}'),
        ("pytorchjob/app", pytorch(), "has no pods, and no event or condition says why"),
        ("pytorchjob/app", pytorch() | {"status": {"conditions": [condition("Failed", True, "OOM")]}}, "It says: OOM"),
        ("jobset/app", owned(CHILD, "JobSet"), "patch jobset app"),
        ("jobset/app", [owned(CHILD, "JobSet"), owned(queued(NO_QUOTA), "JobSet")], "Kueue says"),
        ("vcjob/app", [volcano_job(), owned(volcano_group(), "Job", api_version=VOLCANO)], "queue research"),
        ("workload/wl", queued(NO_QUOTA), "Kueue says"),
        ("rayjob/app", owned(queued(condition("Admitted")), "RayJob"), "Workload wl is admitted"),
        ("job/app", JOB | {"metadata": {"name": "app", "labels": {"kueue.x-k8s.io/queue-name": "q"}}}, "no Workload"),
        ("job/app", [JOB, owned(queued(NO_QUOTA), "PyTorchJob")], "Resume it"),
        ("p", [pod("p", labels=GROUP_NAME, **GATE), queued(NO_QUOTA)], "Kueue says"),
        ("p", [pod("p", annotations=GROUP_NAME, **GATE), queued(NO_QUOTA)], "Kueue says"),
        ("p", [pod("p", labels=GROUP_NAME, **GATE), queued(condition("Admitted"))], "Kueue has admitted"),
    ],
)
def test_what_holds_it(gpuscale, subject, objects, says):
    assert says in told(gpuscale, objects, subject)


@pytest.mark.parametrize(
    ("subject", "says"),
    [
        ("pytorchjob/ap", "there is no pytorchjob ap in namespace default; the nearest is app"),
        ("rayjob/x", "found no pods and no queue entry of a rayjob x in namespace default, and gpuscale does not read"),
        ("tfjob/x", "and the dump has no tfjobs"),
        ("trainjob/far", "try -n ml"),
        ("app", "try pytorchjob/app"),
    ],
)
def test_only_what_is_known_to_be_absent_is_said_to_be(gpuscale, subject, says):
    result = why(gpuscale, [ONE, pytorch(), owned(pod("p", namespace="ml"), "TrainJob", "far")], subject)
    assert result.code == 2
    assert says in result.err


STORED = obj("v1", "PodTemplate", "t", HERE, template=template(2))
IN_GROUP = {"scheduling.k8s.io/group-name": "pg"}
QUEUED = {
    "a Workload": ([queued(NO_QUOTA)], [("Workload", "team", 8, "quota")]),
    "admitted, finished or with no GPUs": (
        [queued(condition("Admitted")), queued(condition("Finished"), name="b"), queued(name="c", pod=template(0))],
        [],
    ),
    "through DRA": (
        [queued(pod=template(0, claim="t")), claim_template("t", request(count=3), request("nic", "dra.net"))],
        [("Workload", "team", 6, "not-admitted")],
    ),
    "one job in three shapes": (
        [queued(RESERVED, checks=[CHECK]), STOCK_OUT, STORED, pod("p", gpus=4, annotations=GROUP_NAME, **GATE)],
        [("Workload", "team", 8, "admission-check")],
    ),
    "a request": ([provisioning_request(), STORED], [("ProvisioningRequest", None, 6, "provisioning")]),
    "with no template": ([provisioning_request()], [("ProvisioningRequest", None, None, "provisioning")]),
    "a request that is met": ([provisioning_request(condition("Provisioned")), STORED], []),
    "a PodGroup": ([volcano_group(minResources={GPU: 16})], [("PodGroup", "research", 16, "not-admitted")]),
    "by its pods": (
        [volcano_group(), pod("p", gpus=2, annotations=IN_GROUP, **GATE)],
        [("PodGroup", "research", 2, "not-admitted")],
    ),
    "by its Job": (
        [owned(volcano_group(), "Job", api_version=VOLCANO), volcano_job()],
        [("PodGroup", "research", 3, "not-admitted")],
    ),
    "one that is in the queue": ([volcano_group("Inqueue", minResources={GPU: 16})], []),
    "a gated pod": ([pod("p", gpus=2, **GATE), pod("free", gpus=1)], [("Pod", None, 2, "gated")]),
}


@pytest.mark.parametrize("case", QUEUED)
def test_status_counts_each_queued_gpu_once(gpuscale, case):
    objects, wanted = QUEUED[case]
    cluster = flat([node("n"), objects])
    status = gpuscale("status", "--from", cluster, "-o", "json").json
    total = sum(gpus or 0 for _, _, gpus, _ in wanted)
    assert [(each["kind"], each["queue"], each["gpus"], each["reason"]) for each in status["queued"]] == wanted
    assert status["totals"]["queuedGPUs"] == total
    assert (f"{total} GPUs queued" in gpuscale("status", "--from", cluster).out) == bool(wanted)


def test_a_snapshot_keeps_the_answers_and_no_secret(gpuscale):
    secretive = template(4, {"note": "hunter2"})
    secretive["spec"]["containers"][0] |= {"env": [{"name": "TOKEN", "value": "hunter2"}], "args": ["hunter2"]}
    cluster = [ONE, JOB, owned(queued(RESERVED, checks=[CHECK], pod=secretive), "Job"), STOCK_OUT]
    saved = gpuscale("snapshot", "--from", flat(cluster)).out
    assert "hunter2" not in saved
    for command in (["why", "job/app"], ["status"]):
        assert gpuscale(*command, "--from", "-", stdin=saved).out == gpuscale(*command, "--from", flat(cluster)).out


def test_a_message_that_kueue_copied_from_the_request_is_told_once(gpuscale):
    objects = [queued(RESERVED, checks=[CHECK | {"message": "no stock"}]), STOCK_OUT]
    assert told(gpuscale, objects, "workload/wl").count("no stock") == 1
