import pytest

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.hardware.catalog import _data, find_instance_type, find_model
from gpuscale.hardware.templates import build_template
from gpuscale.model.config import NodeGroup, NodeTemplate
from gpuscale.model.quantity import Quantity
from gpuscale.planning.planner import Planner
from tests.builders import GPU, GPU_TAINT, JUST_NOW, NOW_SECONDS, NVIDIA, gpu, group, node, resource_slice, snapshot_of


def view_of(*objects):
    return next(iter(Planner(snapshot_of(*objects)).cluster_state(ControllerMemory(), NOW_SECONDS).groups.values()))


@pytest.mark.parametrize(
    ("gpus", "resources", "devices"),
    [
        ({"model": "T4", "replicas": 4}, {GPU: 4}, 0),
        ({"model": "H100", "count": 2, "mig": "1g.10gb"}, {"nvidia.com/mig-1g.10gb": 14}, 0),
        ({"model": "A100-40GB", "count": 2, "mig": "1g.10gb", "migStrategy": "single"}, {GPU: 8}, 0),
        ({"model": "MI300X", "count": 8}, {"amd.com/gpu": 8}, 0),
        ({"model": "B200", "count": 8, "via": "dra"}, {}, 8),
        ({"model": "L4", "via": "dra", "replicas": 4}, {}, 1),
        ({"model": "A100-80GB", "count": 2, "via": "dra", "mig": "3g.40gb"}, {}, 4),
        ({"model": "H100", "count": 2, "via": "dra", "mig": "dynamic"}, {}, 52),
        ({"model": "A100-40GB", "count": 16, "via": "dra", "mig": "dynamic"}, {}, 400),
    ],
)
def test_what_the_catalog_predicts(gpus, resources, devices):
    template_node = view_of(group("g", gpus=gpus)).template_node
    assert {name: amount for name, amount in template_node.allocatable.items() if "/" in name} == resources
    assert sum(len(each.devices) for slices in template_node.template.slices.values() for each in slices) == devices
    assert template_node.inventory.physical_gpus == gpus.get("count", 1)


def test_the_catalog_is_consistent():
    for name in _data()["models"]:
        for profile in (model := find_model(name)).profiles:
            assert max(profile.starts) + profile.slices <= model.profiles[-1].slices
            assert profile.most * profile.multiprocessors <= model.profiles[-1].multiprocessors
            assert profile.most * profile.mebibytes <= model.profiles[-1].mebibytes < model.memory.units >> 20
    for name in (name for types in _data()["instances"].values() for name in types):
        instance = find_instance_type(name)
        assert 0.7 < instance.allocatable()["memory"].units / (instance.gibibytes << 30) < 1


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ({"gpus": {"model": "H1000", "via": "dra"}}, "the nearest is H100"),
        ({"gpus": {"model": "L4", "mig": "1g.5gb"}}, "has no profile"),
        ({"gpus": {"model": "H100", "mig": "dynamic"}}, "via: dra"),
        ({"allocatable": {}, "instanceType": "z9.huge"}, "z9.huge is not in the catalog"),
    ],
)
def test_a_template_that_cannot_be_predicted_says_why(template, words):
    assert words in view_of(group("g", template=template)).template.problem


def test_each_piece_comes_from_the_most_trusted_source():
    declared = snapshot_of(group("g", template={"instanceType": "g5.xlarge", "allocatable": {"cpu": "1"}})).get(
        NodeGroup, "g"
    )
    learned = NodeTemplate(allocatable={"cpu": Quantity(2), "memory": Quantity(2), GPU: Quantity(1)})
    reported = NodeTemplate(allocatable=dict.fromkeys(("cpu", "memory", "ephemeral-storage"), Quantity(3)))
    template = build_template(declared, learned, reported)
    pieces = {
        name: (template.allocatable[name].units, template.origins[name])
        for name in ("cpu", "memory", "ephemeral-storage", "pods")
    }
    assert pieces == {
        "cpu": (1, "declared"),
        "memory": (2, "learned"),
        "ephemeral-storage": (3, "provider"),
        "pods": (58, "catalog"),
    }


def test_nothing_is_learned_from_a_node_whose_devices_are_not_up():
    view = view_of(group("g", gpus={"model": "L4"}), node("broken", "g", labels={"seen": "yes"}))
    assert (view.learned, view.template_node.allocatable[GPU]) == (None, 1)


def test_a_node_that_is_still_starting_does_not_unteach_its_siblings():
    assert (
        view_of(group("g"), node("old", "g", gpus=4), node("new", "g", created=JUST_NOW)).template_node.allocatable[GPU]
        == 4
    )


def test_renamed_gpus_are_learned_under_their_new_name():
    renamed = node("n", "g", resources={f"{GPU}.shared": "4"}, labels={"nvidia.com/gpu.replicas": "4"})
    allocatable = view_of(group("g", gpus={"model": "T4", "count": 1}), renamed).template_node.allocatable
    assert (allocatable.get(GPU), allocatable[f"{GPU}.shared"]) == (None, 4)


def test_what_belongs_to_one_node_is_not_learned():
    passing = [{"key": key, "effect": "NoSchedule"} for key in ("node.kubernetes.io/disk-pressure", "by-hand")]
    faulty = gpu(uuid="GPU-1234", fields={"taints": [{"key": "xid", "effect": "NoSchedule"}]})
    nodes = [
        node("a", "g", labels={"pinned": "x"}, taints=[GPU_TAINT, *passing]),
        node("b", "g", taints=[GPU_TAINT, passing[0]]),
    ]
    template = view_of(group("g"), nodes, resource_slice("a", [faulty]), resource_slice("b", [faulty])).template
    (device,) = template.slices[NVIDIA][0].devices
    assert ([taint.key for taint in template.taints], "pinned" in template.labels) == ([GPU], False)
    assert (device.taints, device.attributes["uuid"].string == "GPU-1234") == ((), False)
