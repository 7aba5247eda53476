"""What `why` says of pods that are made only once there is room for them."""

import pytest

from tests.builders import GPU, group, node, obj, pod, pod_spec, pods, policy, provisioning_request
from tests.diagnosis.scenes import why
from tests.workloads import condition

CPU = node("cpu-0")
POOL = group("g", gpus={"count": 8}, maxSize=4)
CONSUMES = {"autoscaling.x-k8s.io/consume-provisioning-request": "train"}


def asks(count=2, *conditions, **fields):
    return provisioning_request("train", count, pod_spec(gpus=8), status={"conditions": list(conditions)}, **fields)


def answers(gpuscale, objects, *arguments):
    return why(gpuscale, [CPU, POOL, objects], *arguments, "-o", "json").json["pods"]


@pytest.mark.parametrize("subject", [["provisioningrequest/train"], ["provreq", "train"], []])
def test_an_open_request_is_answered_as_its_pods_would_be(gpuscale, subject):
    found = answers(gpuscale, asks(2, condition("Accepted")), *subject)
    assert [(each["cause"], each["created"]) for each in found] == [("group-at-zero", False)] * 2
    assert found[0]["evidence"][0] == "ProvisioningRequest train is accepted, and not provisioned yet."
    assert "adds 2 nodes to group g" in found[0]["autoscaling"]["summary"]


def test_one_that_is_too_large_says_what_is_in_the_way(gpuscale):
    outlook = answers(gpuscale, asks(5), "provreq/train")[0]["autoscaling"]
    assert "it needs 5 more members and only 4 can be placed" in outlook["summary"]
    assert [each["cause"] for each in outlook["groups"]] == ["group-at-max"]


@pytest.mark.parametrize(
    ("objects", "summary", "fix"),
    [
        (asks(2, condition("Provisioned")), "is provisioned", "Start its pods"),
        (asks(2, condition("Failed", True, "no stock")), "has failed: no stock", "make a new one"),
        (asks(kind="queued-provisioning.gke.io"), "its class is queued-provisioning.gke.io", "that serves its class"),
        (asks()[1:], "spec.podSets[0].podTemplateRef: there is no PodTemplate train", "Create the PodTemplate"),
        ([asks(), policy(provisioningRequests={"enabled": False})], "has not been accepted", "enabled"),
    ],
)
def test_one_that_no_room_is_sought_for(gpuscale, objects, summary, fix):
    (only,) = answers(gpuscale, objects, "provreq/train")
    assert (only["cause"], summary in only["summary"], fix in only["fix"]) == ("provisioning-request", True, True)


@pytest.mark.parametrize("subject", [["provreq/train"], []])
def test_its_consumers_answer_for_it(gpuscale, subject):
    found = answers(gpuscale, [asks(), pods("train", 2, gpus=8, annotations=CONSUMES)], *subject)
    assert [each["pod"] for each in found] == ["default/train-0", "default/train-1"]


def test_a_volcano_job_that_waits_for_a_larger_cluster(gpuscale):
    here, volcano = {"namespace": "default"}, "scheduling.volcano.sh/v1beta1"
    tasks = [{"name": "worker", "replicas": 2, "template": {"spec": pod_spec(gpus=8)}}]
    owner = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "job", "controller": True}
    least = {"minMember": 2, "minResources": {GPU: "16"}}
    objects = [
        obj(owner["apiVersion"], "Job", "job", here, spec={"tasks": tasks}),
        obj(volcano, "PodGroup", "pg", {**here, "ownerReferences": [owner]}, spec=least, status={"phase": "Pending"}),
        obj(volcano, "Queue", "default"),
    ]
    found = answers(gpuscale, objects, "vcjob/job")
    assert [each["cause"] for each in found] == ["group-at-zero"] * 2
    assert "once the cluster is large enough" in found[0]["evidence"][0]


def test_the_fix_for_a_held_pod_names_its_own_queue(gpuscale):
    refusal = {"schedulingConditions": [{"reasons": [{"reason": "OverLimit", "message": "too much"}]}]}
    kai = obj("scheduling.run.ai/v2alpha2", "PodGroup", "pg", {"namespace": "default"}, status=refusal)
    skipped = {"phase": "Pending", "conditions": [condition("PodScheduled", False, "full", "SchedulingSkipped")]}
    held = [
        pod("a", annotations={"pod-group-name": "pg"}, schedulerName="kai-scheduler"),
        pod("b", status=skipped, schedulerName="yunikorn"),
    ]
    first, second = (each["fix"] for each in answers(gpuscale, [kai, held]))
    assert ("describe podgroups.scheduling.run.ai pg" in first, "describe pod b" in second) == (True, True)
