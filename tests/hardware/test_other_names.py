"""Accelerators under names that gpuscale does not know."""

import pytest

from tests.builders import GPU, group, node, obj, plan_of, pod, pods, policy

NEURON = {"aws.amazon.com/neuron": "1", "aws.amazon.com/neuroncore": "2"}


def fate(*objects):
    made = plan_of(*objects)
    return ({kept.node: kept.cause for kept in made.kept} | {each.node: each.reason for each in made.scale_down})["n"]


@pytest.mark.parametrize(
    ("resources", "asks", "outcome"),
    [
        (NEURON, "aws.amazon.com/neuroncore", "utilized"),
        ({"nvidia.com/a100-80gb": "2"}, "nvidia.com/a100-80gb", "utilized"),
        ({"example.com/chip": "2"}, "example.com/chip", "utilized"),
        ({"example.com/chip": "8"}, "example.com/chip", "underutilized"),
        ({"vpc.amazonaws.com/efa": "2"}, "vpc.amazonaws.com/efa", "underutilized"),
        ({"rdma/ib": "2"}, "rdma/ib", "underutilized"),
    ],
)
def test_a_device_that_is_used_up_makes_its_node_full(resources, asks, outcome):
    nodes = [node("n", "g", resources=resources), node("spare", resources=resources)]
    assert fate(group("g"), nodes, pods("p", 2, on="n", limits={asks: "1"})) == outcome


def test_a_device_that_is_not_understood_does_not_make_a_busy_node_idle():
    nodes = [node("n", "g", resources={"example.com/chip": "8"}), node("spare")]
    assert fate(group("g"), nodes, pod("p", on="n", cpu="30")) == "utilized"


@pytest.mark.parametrize(
    ("resource", "outcome"),
    [
        ("volcano.sh/vgpu-number", "empty"),
        ("aliyun.com/gpu-mem", "empty"),
        ("tencent.com/vcuda-core", "empty"),
        ("nvidia.com/T4", "empty"),
        ("example.com/slice", "empty"),
        ("vpc.amazonaws.com/efa", "failed-boot"),
        ("smarter-devices/fuse", "failed-boot"),
    ],
)
def test_a_node_that_offers_its_gpu_in_shares_has_booted_well(resource, outcome):
    instance = {"node.kubernetes.io/instance-type": "g4dn.xlarge"}
    assert fate(group("g", gpus={"model": "T4"}), node("n", "g", labels=instance, resources={resource: "2"})) == outcome


def test_its_group_s_next_node_offers_the_same_and_no_whole_gpu():
    pool = obj(
        "gpuscale.dev/v1alpha1", "NodeGroup", "g", spec={"maxSize": 9, "template": {"instanceType": "g4dn.8xlarge"}}
    )
    there = [pool, node("n", "g", resources={"volcano.sh/vgpu-number": "2"})]
    made = plan_of(there, pods("share", 3, limits={"volcano.sh/vgpu-number": "1"}), pod("whole", gpus=1))
    assert ([up.add for up in made.scale_up], [each.pod for each in made.waiting]) == ([1], ["default/whole"])


@pytest.mark.parametrize("consolidation", [False, True])
@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"gpus": 1}, "underutilized"),
        ({"gpus": 1, "schedulerName": "hami-scheduler"}, "unknown"),
        ({"gpus": 1, "annotations": {"hami.io/vgpu-devices-allocated": "GPU-0,NVIDIA,23034,0:;"}}, "unknown"),
        ({"annotations": {"gpu-fraction": "0.5"}}, "unknown"),
        ({"annotations": {"gpu-fraction": "half"}, "schedulerName": "kai-scheduler"}, "unknown"),
        ({"limits": {"volcano.sh/vgpu-number": "1"}}, "unknown"),
    ],
)
def test_a_pod_that_shares_a_gpu_through_another_scheduler_is_not_moved(consolidation, fields, outcome):
    slots = {GPU: "10", "volcano.sh/vgpu-number": "10"}
    there = [group("g"), node("n", "g", resources=slots), node("spare", resources=slots), pod("p", on="n", **fields)]
    assert fate(policy(consolidation={"enabled": consolidation}), there) == outcome


def test_nor_is_it_moved_off_a_full_node():
    there = [
        group("g"),
        node("n", "g", 2),
        node("spare", gpus=2),
        pod("p", on="n", gpus=2, schedulerName="hami-scheduler"),
    ]
    assert fate(policy(consolidation={"enabled": True}), there) == "utilized"


def test_a_snapshot_keeps_the_signs_of_sharing(gpuscale, tmp_path):
    there = [group("g"), node("n", "g", 1), node("spare"), pod("p", on="n", annotations={"gpu-fraction": "0.5"})]
    (tmp_path / "saved.json").write_text(gpuscale("snapshot", "--from", there).out)
    made = gpuscale("plan", "--from", str(tmp_path / "saved.json"), "-o", "json").json
    assert [kept["cause"] for kept in made["kept"]] == ["unknown"]
