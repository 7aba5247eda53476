"""Each queue's own signs: when more nodes would help, and when they would not."""

import json

import pytest

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.model.provisioning import ProvisioningRequest
from gpuscale.model.volcano import VolcanoQueue
from gpuscale.planning.planner import Planner, plan
from tests.builders import (
    GPU,
    GPU_TAINT,
    JUST_NOW,
    LONG_AGO,
    NOW,
    NOW_SECONDS,
    NVIDIA_CLASSES,
    TOLERATE_GPU,
    ZONE,
    claim_template,
    group,
    node,
    obj,
    plan_of,
    pod,
    pod_spec,
    pods,
    policy,
    provisioning_request,
    snapshot_of,
)

IN_DEFAULT = {"namespace": "default"}
POOL = group("g", gpus={"count": 8}, maxSize=10)


def outcome(*objects):
    made = plan_of(*objects)
    return sum(up.add for up in made.scale_up), sorted({each.cause for each in made.waiting})


def volcano_group(name="job", phase="Pending", owner=None, members=2, **spec):
    owners = [{"apiVersion": owner[0], "kind": owner[1], "name": name, "controller": True}] if owner else []
    spec = {"minMember": members, "queue": "team", "minResources": {GPU: str(8 * members)}, **spec}
    meta = {**IN_DEFAULT, "ownerReferences": owners}
    return obj("scheduling.volcano.sh/v1beta1", "PodGroup", name, meta, spec=spec, status={"phase": phase})


def queue(name="team", gpus=None, parent="root", **status):
    spec = {"parent": parent, "capability": {} if gpus is None else {GPU: str(gpus)}}
    return obj("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec, status={"state": "Open", **status})


def members(name="job", count=2, **fields):
    return pods(
        name, count, gpus=8, annotations={"scheduling.k8s.io/group-name": name}, schedulerName="volcano", **fields
    )


HELD = ["scheduling-gated"]


@pytest.mark.parametrize(
    ("queues", "expected"),
    [
        ([queue()], (2, [])),
        ([queue(gpus=16)], (2, [])),
        ([queue(gpus=15)], (0, HELD)),
        ([queue(gpus=16, allocated={GPU: "1"})], (0, HELD)),
        ([queue(state="Closed")], (0, HELD)),
        ([queue(parent="org"), queue("org", 8)], (0, HELD)),
        ([queue(), queue("root", 0, "")], (2, [])),
        ([queue(parent="team")], (2, [])),
        ([], (0, HELD)),
    ],
)
def test_a_pending_volcano_group_gets_nodes_unless_its_queue_holds_it(queues, expected):
    assert outcome(POOL, queues, volcano_group(), members()) == expected
    assert outcome(POOL, queues, volcano_group())[0] == expected[0]


def test_volcano_groups_share_their_queue_s_capability():
    admitted = volcano_group("z", "Inqueue")
    assert outcome(POOL, queue(gpus=32), [volcano_group(name) for name in "abc"])[0] == 4
    assert outcome(POOL, queue(gpus=32), volcano_group("a"), volcano_group("b"), admitted, members("z"))[0] == 4


def test_pods_beyond_a_volcano_group_s_minimum_get_nodes_only_within_the_capability():
    there = [node("n", "g", 8), pod("job-on", on="n", gpus=8, annotations={"scheduling.k8s.io/group-name": "job"})]
    running = volcano_group(phase="Running", members=1)
    assert outcome(POOL, queue(gpus=24), running, there, members(count=5)) == (2, HELD)


def test_a_volcano_job_with_no_pods_yet_is_planned_by_its_tasks():
    tasks = [
        {"name": "master", "replicas": 1, "template": {"spec": pod_spec()}},
        {
            "name": "worker",
            "replicas": 3,
            "template": {"spec": pod_spec(gpus=8, nodeSelector={"gpuscale.dev/group": "dear"})},
        },
    ]
    job = obj("batch.volcano.sh/v1alpha1", "Job", "job", IN_DEFAULT, spec={"tasks": tasks})
    waiting = volcano_group(owner=("batch.volcano.sh/v1alpha1", "Job"), members=4)
    made = plan_of(POOL, group("dear", 9, {"count": 8}), queue(), job, waiting)
    assert [(up.group, up.add) for up in made.scale_up] == [("dear", 3)]


@pytest.mark.parametrize(("most", "nodes"), [(4, 4), (3, 0)])
def test_or_else_by_its_min_resources_and_whole(most, nodes):
    pool = group("g", gpus={"count": 8}, maxSize=most, template={"taints": [GPU_TAINT]})
    waiting = volcano_group(members=5, minResources={GPU: "32", "cpu": "10", "pods": "5", f"requests.{GPU}": "32"})
    assert outcome(pool, node("cpu"), queue(), waiting)[0] == nodes


def test_the_volcano_group_of_a_deployment_at_zero_gets_no_nodes():
    assert outcome(POOL, queue(), volcano_group(owner=("apps/v1", "ReplicaSet"))) == (0, [])


@pytest.mark.parametrize(
    ("least", "reason", "expected"),
    [
        (4, "Unschedulable", (4, [])),
        (5, "Unschedulable", (0, ["gang-does-not-fit"])),
        (4, "OverLimit", (0, HELD)),
        (1, "NonPreemptibleOverQuota", (0, HELD)),
        (4, "QueueDoesNotExist", (0, HELD)),
    ],
)
def test_kai_s_pod_group_is_a_gang_and_may_be_over_its_quota(least, reason, expected):
    status = {"schedulingConditions": [{"reasons": [{"reason": reason, "message": "so says KAI"}]}]}
    pod_group = obj("scheduling.run.ai/v2alpha2", "PodGroup", "t", IN_DEFAULT, spec={"minMember": least}, status=status)
    assert outcome(POOL, pod_group, pods("p", 4, gpus=8, annotations={"pod-group-name": "t"})) == expected


def yunikorn(name, count, placeholder=False, reason="Unschedulable", **fields):
    notes = {
        "yunikorn.apache.org/task-group-name": "w",
        "yunikorn.apache.org/task-groups": json.dumps([{"name": "w", "minMember": 4}]),
        **({"internal.yunikorn.apache.org/placeholder": "true"} if placeholder else {}),
    }
    status = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]}
    labels = {"applicationId": "app"}
    return pods(
        name, count, gpus=8, labels=labels, annotations=notes, schedulerName="yunikorn", status=status, **fields
    )


def test_yunikorn_s_placeholders_and_real_pods_are_counted_once():
    assert outcome(POOL, yunikorn("tg", 4, True), yunikorn("real", 4)) == (4, ["placeholder"])
    assert outcome(POOL, yunikorn("tg", 4, True), yunikorn("real", 5)) == (5, ["placeholder"])
    assert outcome(POOL, node("n", "g", 8), yunikorn("tg", 1, True, on="n"), yunikorn("real", 1))[0] == 0
    assert outcome(group("g", gpus={"count": 8}, maxSize=3), yunikorn("tg", 4, True), yunikorn("real", 4))[0] == 0


def test_what_yunikorn_skips_for_quota_gets_no_node():
    assert outcome(POOL, yunikorn("real", 4, reason="SchedulingSkipped")) == (0, HELD)


def request(count=4, *conditions, spec=None, kind="best-effort-atomic-scale-up.autoscaling.x-k8s.io", **status):
    status["conditions"] = [{"type": name, "status": "True"} for name in conditions]
    return provisioning_request("r", count, spec or pod_spec(gpus=8), kind, status=status)


def consumers(count, name="p", prefix="autoscaling.x-k8s.io", **fields):
    return pods(name, count, gpus=8, owner="Job", annotations={f"{prefix}/consume-provisioning-request": "r"}, **fields)


def test_a_request_is_the_reason_for_its_nodes():
    (up,) = plan_of(POOL, request()).scale_up
    assert (up.add, up.reasons, up.nodes[0].pods) == (4, ["provisioning-request"], ["default/r:0-0"])


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([request(11)], (0, ["gang-does-not-fit"])),
        ([request(2**31 - 1)], (0, [])),
        ([request(4, "Failed")], (0, [])),
        ([request(), consumers(4)], (4, [])),
        ([request(), consumers(6, prefix="cluster-autoscaler.kubernetes.io")], (4, ["provisioning-request"])),
        ([request(), node("n", "g", 8), consumers(1, "on", on="n"), consumers(3)], (3, [])),
        ([request(4, "Provisioned")], (0, [])),
        ([request(4, "Provisioned"), consumers(4)], (0, ["provisioning-request"])),
        ([request(4, "Provisioned", "BookingExpired"), consumers(1)], (1, [])),
        ([request(kind="queued-provisioning.gke.io"), consumers(4)], (0, ["provisioning-request"])),
        ([request(kind="check-capacity.autoscaling.x-k8s.io")], (0, ["provisioning-request"])),
    ],
)
def test_a_request_and_its_pods_bring_one_set_of_nodes_at_most(objects, expected):
    assert outcome(POOL, objects) == expected


def test_a_request_may_have_claims():
    pool = group("g", gpus={"model": "L4", "count": 2, "via": "dra"}, template={"taints": [GPU_TAINT]})
    asks = request(spec=pod_spec(claim="gpu", tolerations=TOLERATE_GPU))
    assert outcome(pool, NVIDIA_CLASSES, claim_template("gpu"), asks) == (2, [])


def test_a_booking_keeps_the_nodes_that_its_pods_were_steered_to_and_only_as_many_as_are_still_to_come():
    booked = request(2, "Provisioned", provisioningClassDetails={"gpuscale.dev/group": "g"})
    there = [POOL, group("other", gpus={"count": 8}), node("a", "other", 8), [node(name, "g", 8) for name in "bcd"]]
    assert sorted(each.node for each in plan_of(there, booked).scale_down) == ["a", "d"]
    assert sorted(each.node for each in plan_of(there, booked, consumers(1, on="d")).scale_down) == ["a", "c"]


def test_a_booking_and_an_ordinary_pod_do_not_count_on_the_same_room():
    assert outcome(POOL, node("n", "g", 8), request(1, "Provisioned"), pod("other", gpus=8)) == (1, [])


def test_a_snapshot_keeps_what_the_queues_say(gpuscale, tmp_path):
    there = [POOL, request(2), consumers(2), yunikorn("tg", 4, True), yunikorn("real", 4), queue(), volcano_group()]
    (tmp_path / "saved.json").write_text(gpuscale("snapshot", "--from", there).out)
    assert [
        up["add"] for up in gpuscale("plan", "--from", str(tmp_path / "saved.json"), "-o", "json").json["scaleUp"]
    ] == [8]


def pytorch_job(master_gpus=0, **template):
    roles = {
        "Worker": {"replicas": 3, "template": {"spec": pod_spec(gpus=8), **template}},
        "Master": {"template": {"spec": pod_spec(gpus=master_gpus), **template}},
    }
    return obj("kubeflow.org/v1", "PyTorchJob", "job", IN_DEFAULT, spec={"pytorchReplicaSpecs": roles})


def its_group(members=4):
    """The operator leaves out GPUs that are given only as limits."""
    return volcano_group(owner=("kubeflow.org/v1", "PyTorchJob"), members=members, minResources={"cpu": "4"})


@pytest.mark.parametrize(
    ("master_gpus", "least", "capability", "nodes"), [(0, 4, None, 3), (8, 4, None, 4), (0, 3, None, 2), (0, 4, 23, 0)]
)
def test_a_pytorch_job_with_no_pods_yet_is_planned_by_its_templates(master_gpus, least, capability, nodes):
    assert outcome(POOL, queue(gpus=capability), pytorch_job(master_gpus), its_group(least)) == (nodes, [])


def test_one_whose_room_is_booked_gets_no_second_set():
    job = pytorch_job(8, metadata={"annotations": {"autoscaling.x-k8s.io/consume-provisioning-request": "r"}})
    there = [node(name, "g", 8) for name in "abcd"]
    assert outcome(POOL, there, request(4, "Provisioned"), queue(), job, its_group()) == (0, [])


def test_nor_does_one_that_is_also_given_as_a_manifest(gpuscale):
    there = [POOL, queue(), pytorch_job(), its_group()]
    assert [
        up["add"] for up in gpuscale("plan", "--from", there, "-f", [pytorch_job()], "-o", "json").json["scaleUp"]
    ] == [3]


def test_a_volcano_group_that_is_not_pending_or_is_being_deleted_or_is_huge_awaits_no_pods():
    leaving = volcano_group()
    leaving["metadata"]["deletionTimestamp"] = NOW
    for each in (volcano_group(phase="Completed"), leaving, volcano_group(members=20_001)):
        assert outcome(POOL, queue(), each) == (0, [])


@pytest.mark.parametrize("made", [False, True])
def test_a_volcano_group_that_the_pool_is_too_small_for_holds_up_no_other(gpuscale, made):
    groups = [volcano_group("a", members=12), volcano_group("b"), volcano_group("c", members=11)]
    there = [POOL, queue(gpus=100), groups, [members("a", 12), members("b"), members("c", 11)] * made]
    assert [pod[8] for up in plan_of(there).scale_up for each in up.nodes for pod in each.pods] == ["b", "b"]
    if made:
        assert "adds 2 nodes" in " ".join(gpuscale("why", "b-0", "--from", there).out.split())


def test_a_volcano_group_whose_nodes_are_on_their_way_keeps_its_part_of_the_capability():
    starting = [node(name, "g", created=JUST_NOW) for name in "xy"]
    assert outcome(POOL, queue(gpus=16), starting, volcano_group("a"), volcano_group("b")) == (0, ["node-starting"])


def test_pods_beyond_yunikorn_s_placeholders_get_no_nodes_before_those_do():
    assert outcome(group("g", gpus={"count": 8}, maxSize=3), yunikorn("tg", 4, True), yunikorn("real", 6))[0] == 0


@pytest.mark.parametrize(("since", "removed"), [(JUST_NOW, 0), (LONG_AGO, 1)])
def test_a_booking_ends_by_itself_once_requests_are_turned_off(since, removed):
    booked = request(1, "Provisioned")
    booked[1]["status"]["conditions"][0]["lastTransitionTime"] = since
    made = plan_of(POOL, policy(provisioningRequests={"enabled": False}), node("n", "g", 8), booked)
    assert len(made.scale_down) == removed


def test_a_pod_whose_request_cannot_be_read_brings_no_node():
    snapshot = snapshot_of(POOL, consumers(1))
    assert plan(snapshot, NOW_SECONDS).scale_up
    snapshot.unknown[ProvisioningRequest] = "forbidden"
    assert not plan(snapshot, NOW_SECONDS).scale_up


def progress(*objects):
    planner = Planner(snapshot_of(POOL, objects))
    memory = ControllerMemory()
    requests = planner.decide(planner.cluster_state(memory, NOW_SECONDS), memory).scale_up.requests
    return [each.reason for each in requests.values()]


def test_a_request_is_not_provisioned_while_its_room_is_still_being_freed():
    ending = pod("old", on="n", gpus=8)
    ending["metadata"]["deletionTimestamp"] = NOW
    assert progress(node("n", "g", 8), ending, request(1)) == ["NodesAreStarting"]


def test_nor_while_the_step_has_no_room_for_the_rest_of_its_nodes():
    there = [policy(maxNodesPerStep=1), group("other", minSize=1), node("n", "g", 8)]
    assert progress(there, request(2)) == ["NodesAreStarting"]


def test_a_node_that_has_lost_its_gpus_still_serves_a_request_s_pods_that_need_none():
    broken = node("n", "g", annotations={"gpuscale.dev/devices-seen": "true"})
    assert progress(broken, request(1, spec=pod_spec())) == ["CapacityIsProvisioned"]


def test_a_request_of_another_class_holds_no_room():
    theirs = request(1, "Provisioned", kind="queued-provisioning.gke.io")
    assert outcome(POOL, node("n", "g", 8), theirs, pod("other", gpus=8)) == (0, [])


@pytest.mark.parametrize(
    ("marks", "capability", "causes"),
    [
        ({"labels": {"kueue.x-k8s.io/managed": "true"}}, None, ["queue-managed"]),
        ({"annotations": {"scheduling.k8s.io/group-name": "job"}}, 8, ["queue-managed"]),
        ({"annotations": {"scheduling.k8s.io/group-name": "job"}}, None, []),
    ],
)
def test_no_replica_is_evicted_whose_replacement_a_queue_might_hold(marks, capability, causes):
    queued = [queue(gpus=capability), volcano_group(phase="Running", members=1)]
    made = plan_of(POOL, queued, node("n", "g", 8), node("spare", gpus=8), pod("p", on="n", gpus=1, **marks))
    assert ([each.cause for each in made.kept], len(made.scale_down)) == (causes, 1 - len(causes))


@pytest.mark.parametrize(
    "ahead",
    [[volcano_group("a", members=11), members("a", 13)], [volcano_group(f"a{i}", members=12) for i in range(6)]],
)
def test_nor_does_an_elastic_one_or_a_row_of_them(ahead):
    assert outcome(POOL, queue(gpus=100), ahead, volcano_group("b"))[0] == 2


def test_one_that_only_waits_for_the_next_step_keeps_its_part_too():
    there = [policy(maxNodesPerStep=1), group("other", minSize=1), POOL, queue(gpus=16)]
    made = plan_of(there, volcano_group("a"), volcano_group("b"))
    assert {each.pod.partition(":")[0] for each in made.waiting} == {"default/a"}


def test_the_pods_that_a_pytorch_job_awaits_have_the_labels_that_their_affinity_selects():
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"training.kubeflow.org/job-name": "job"}}}
    together = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    job = pytorch_job(spec=pod_spec(gpus=8, affinity=together))
    pool = group("g", gpus={"count": 8}, template={"labels": {ZONE: "a"}})
    assert outcome(pool, queue(), its_group(), job) == (4, [])


def test_a_volcano_replica_stays_while_its_queue_cannot_be_read():
    replica = pod("p", on="n", gpus=1, annotations={"scheduling.k8s.io/group-name": "job"})
    there = [POOL, volcano_group(phase="Running", members=1), node("n", "g", 8), node("spare", gpus=8), replica]
    snapshot = snapshot_of(there)
    snapshot.unknown[VolcanoQueue] = "forbidden"
    assert [each.cause for each in plan(snapshot, NOW_SECONDS).kept] == ["queue-managed"]
