"""What a new node is expected to have, though nobody declared it."""

import pytest

from tests.builders import (
    GPU,
    GPU_TAINT,
    ZONE,
    claim_template,
    daemon_set,
    deployment,
    device_class,
    group,
    node,
    obj,
    plan_of,
    pod,
    request,
)

L4 = {"model": "L4", "count": 1}


def added(*objects):
    return {up.group: (up.add, *up.reasons) for up in plan_of(*objects).scale_up}


def typed(instance_type, **fields):
    return obj(
        "gpuscale.dev/v1alpha1",
        "NodeGroup",
        "g",
        spec={"maxSize": 9, "template": {"instanceType": instance_type}, **fields},
    )


@pytest.mark.parametrize(
    ("key", "right", "wrong"),
    [
        ("beta.kubernetes.io/os", "linux", "windows"),
        ("beta.kubernetes.io/arch", "amd64", "arm64"),
        ("beta.kubernetes.io/instance-type", "g5.xlarge", "g5.2xlarge"),
        ("failure-domain.beta.kubernetes.io/zone", "a", "b"),
        ("topology.ebs.csi.aws.com/zone", "a", "b"),
        ("topology.gke.io/zone", "a", "b"),
        ("topology.disk.csi.azure.com/zone", "a", "b"),
    ],
)
def test_labels_that_repeat_another(key, right, wrong):
    pool = group("g", template={"instanceType": "g5.xlarge", "labels": {ZONE: "a"}})
    assert [added(pool, pod("p", nodeSelector={key: value})) for value in (right, wrong)] == [{"g": (1, "pods")}, {}]


def test_a_csi_label_that_the_group_s_nodes_lack_is_not_expected():
    wants = pod("p", nodeSelector={"topology.gke.io/zone": "a"})
    assert added(group("g"), node("n", "g", labels={ZONE: "a"}), wants) == {}


@pytest.mark.parametrize(
    ("instance_type", "fields", "nodes"),
    [
        ("g5g.metal", {"gpus": 1, "nodeSelector": {"kubernetes.io/arch": "arm64"}}, 2),
        ("g4ad.8xlarge", {"limits": {"amd.com/gpu": "1"}}, 2),
        ("g6f.xlarge", {"gpus": 1}, 4),
        ("inf2.xlarge", {"limits": {"aws.amazon.com/neuroncore": "1"}}, 2),
        ("trn1.2xlarge", {"limits": {"aws.amazon.com/neuron": "1"}}, 4),
        ("a3-megagpu-8g", {"nodeSelector": {"cloud.google.com/gke-accelerator": "nvidia-h100-mega-80gb"}}, 1),
    ],
)
def test_what_four_pods_need_of_an_instance_type(instance_type, fields, nodes):
    assert added(typed(instance_type), [pod(f"p{i}", **fields) for i in range(4)]) == {"g": (nodes, "pods")}


@pytest.mark.parametrize(("instance_type", "outcome"), [("a4x-highgpu-4g", {"g": (2, "pods")}), ("a4-highgpu-8g", {})])
def test_each_node_of_an_nvlink_rack_has_one_channel(instance_type, outcome):
    channel = device_class(
        "channel", "device.driver == 'compute-domain.nvidia.com' && device.attributes[device.driver].type == 'channel'"
    )
    wants = [claim_template("channel", request(device_class="channel")), [pod(name, claim="channel") for name in "pq"]]
    assert added(typed(instance_type), channel, wants) == outcome


@pytest.mark.parametrize(
    ("instance_type", "resources"), [("a4x-highgpu-4g", {GPU: "4"}), ("inf2.xlarge", {"aws.amazon.com/neuron": "1"})]
)
def test_a_node_without_what_is_only_implied_has_booted_well(instance_type, resources):
    [removal] = plan_of(typed(instance_type), node("n", "g", resources=resources)).scale_down
    assert removal.reason == "empty"


@pytest.mark.parametrize(("cpu", "outcome"), [("100", {"g": (1, "pods")}), ("20", {})])
def test_a_daemon_that_cannot_fit_takes_no_room(cpu, outcome):
    assert added(group("g"), daemon_set("agent", cpu=cpu), pod("p", cpu="16")) == outcome


@pytest.mark.parametrize(("cpu", "outcome"), [("30", {"g": (1, "pods")}), ("31", {})])
def test_a_daemon_is_as_large_as_its_running_pod(cpu, outcome):
    running = pod("agent-n", on="n", owner="DaemonSet", cpu="2")
    there = [group("g"), daemon_set("app", cpu="100m"), node("n", "g"), running, pod("busy", on="n", cpu="20")]
    assert added(there, pod("p", cpu=cpu)) == outcome


@pytest.mark.parametrize(("generation", "outcome"), [("1", {"g": (1, "pods")}), ("2", {})])
def test_unless_that_pod_is_from_an_earlier_template(generation, outcome):
    agent = daemon_set("app", cpu="100m")
    agent["metadata"]["annotations"] = {"deprecated.daemonset.template.generation": "2"}
    running = pod("agent-n", on="n", owner="DaemonSet", cpu="2", labels={"pod-template-generation": generation})
    assert added(group("g"), agent, node("n", "g"), running, pod("p", cpu="31")) == outcome


def test_a_new_node_attaches_no_more_volumes_than_the_group_s_others():
    limit = obj("storage.k8s.io/v1", "CSINode", "n", spec={"drivers": [{"name": "csi", "allocatable": {"count": 2}}]})

    def with_volume(name):
        claim = {"namespace": "default", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        return [
            obj("v1", "PersistentVolumeClaim", name, claim, spec={"volumeName": name}, status={"phase": "Bound"}),
            obj("v1", "PersistentVolume", name, spec={"csi": {"driver": "csi", "volumeHandle": name}}),
            pod(name, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": name}}]),
        ]

    assert added(group("g"), node("n", "g"), limit, [with_volume(f"p{i}") for i in range(8)]) == {"g": (3, "pods")}


@pytest.mark.parametrize(
    ("others", "outcome"),
    [
        ([], {"g": (1, "learning")}),
        ([group("g", template={"allocatable": {"cpu": "8", "memory": "8Gi", "ephemeral-storage": "1Gi"}})], {}),
        ([node("n", "g")], {}),
    ],
)
def test_a_disk_of_unknown_size_is_tested_by_one_node(others, outcome):
    wants = [pod(name, cpu="5", limits={"ephemeral-storage": "10Gi"}) for name in "pqrstuvw"]
    assert added(group("g"), others, wants) == outcome


@pytest.mark.parametrize(
    ("label", "nodes"),
    [
        ("cloud.google.com/gke-nodepool", 1),
        ("eks.amazonaws.com/nodegroup", 1),
        ("kubernetes.azure.com/agentpool", 1),
        ("pool", 0),
    ],
)
def test_managed_clusters_let_a_gpu_pod_past_the_gpu_taint(gpuscale, label, nodes):
    cluster = [node("system", labels={label: "system"}), group("g", gpus=L4, template={"taints": [GPU_TAINT]})]
    made = gpuscale("plan", "--from", cluster, "-f", [deployment("model", gpus=1)], "-o", "json").json
    assert sum(up["add"] for up in made["scaleUp"]) == nodes
