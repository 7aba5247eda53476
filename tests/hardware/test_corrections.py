import pytest

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.hardware.corrections import corrected, find_correction
from gpuscale.planning.planner import Planner
from tests.builders import (
    GPU,
    GPU_TAINT,
    NOW_SECONDS,
    NVIDIA,
    ZONE,
    device,
    gpu,
    group,
    node,
    resource_slice,
    snapshot_of,
)

NICS = {"resourceSlices": [{"driver": "dra.net", "devices": [device("nic-0", rdma=True), device("nic-1", rdma=True)]}]}
TWO_L4 = {"model": "L4", "count": 2}


def real(*arguments, labels=None, **fields):
    usual = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    return node("n", "g", *arguments, labels=usual | (labels or {}), **fields)


def compare(declared, *objects, started=True):
    state = Planner(snapshot_of(declared, *objects)).cluster_state(ControllerMemory(), NOW_SECONDS)
    template = state.groups["g"].uncorrected.template
    correction = find_correction(template, state.nodes["n"].info, (), started=started)
    return correction and (correction.message.removeprefix("node n came with "), corrected(template, correction))


@pytest.mark.parametrize(
    ("declared", "objects"),
    [
        (group("g"), [real(resources={"cpu": "64"})]),
        (group("g", gpus=TWO_L4), [real(2)]),
        (group("g", gpus=TWO_L4 | {"via": "dra"}), [real(), resource_slice("n", [gpu("a"), gpu("b")])]),
        (group("g", template=NICS), [real(), resource_slice("n", NICS["resourceSlices"][0]["devices"], "dra.net")]),
        (group("g", template={"taints": [GPU_TAINT]}), [real()]),
        (group("g", template={"taints": []}), [real(taints=[{"key": "gpuscale.dev/hold", "effect": "NoSchedule"}])]),
    ],
)
def test_a_node_that_has_all_that_was_promised_corrects_nothing(declared, objects):
    assert compare(declared, objects) is None


def test_less_memory_shows_at_once_and_labels_and_taints_only_once_it_has_started():
    declared = group("g", template={"labels": {ZONE: "a", "fast": "true"}, "taints": []})
    arrived = real(resources={"memory": "120Gi"}, labels={ZONE: "b"}, taints=[GPU_TAINT])
    assert compare(declared, arrived, started=False)[0] == "memory 120Gi, not 128Gi"
    words, template = compare(declared, arrived)
    assert words == f"memory 120Gi, not 128Gi, the label {ZONE}=b, no label fast and the taint {GPU}=present:NoSchedule"
    assert (str(template.allocatable["memory"]), template.labels[ZONE], "fast" in template.labels) == (
        "120Gi",
        "b",
        False,
    )
    assert [taint.key for taint in template.taints] == [GPU]


@pytest.mark.parametrize("devices", [[device("nic-0", rdma=True)], [device("a", rdma=False), device("b", rdma=False)]])
def test_fewer_or_other_devices_replace_those_declared(devices):
    _, template = compare(group("g", template=NICS), real(), resource_slice("n", devices, "dra.net"))
    assert [each.name for each in template.slices["dra.net"][0].devices] == [each["name"] for each in devices]


def test_gpus_that_come_another_way_replace_those_declared_and_condemn_no_older_node():
    declared = group("g", gpus=TWO_L4 | {"via": "device-plugin"})
    _, template = compare(declared, real(), resource_slice("n", [gpu("a"), gpu("b")]))
    assert (GPU in template.allocatable, len(template.slices[NVIDIA][0].devices)) == (False, 2)
    assert template.required == {"GPUs"}
