import pytest

from tests.builders import GPU, NOW, NVIDIA, device, flat, gpu, holder, node, partitionable, pod, policy, resource_slice

A100 = "NVIDIA-A100-SXM4-40GB"
OWN = f"device.attributes['{NVIDIA}']"


@pytest.fixture
def status(gpuscale):
    def of_node(*objects):
        return gpuscale("status", "--from", flat(objects), "--now", NOW, "-o", "json").json["nodes"][0]

    return of_node


def gfd(**labels):
    return {f"nvidia.com/{name.replace('_', '.')}": str(value) for name, value in labels.items()}


@pytest.mark.parametrize(
    ("resources", "labels", "physical", "allocatable"),
    [
        ({GPU: 4}, {}, 4, 4),
        ({GPU: 8}, gfd(gpu_count=1, gpu_replicas=8), 1, 8),
        ({f"{GPU}.shared": 20, GPU: 0}, gfd(gpu_replicas=10), 2, 20),
        ({GPU: 8}, {"cloud.google.com/gke-max-shared-clients-per-gpu": "4"}, 2, 8),
        ({GPU: 14}, gfd(gpu_count=14, gpu_product=f"{A100}-MIG-1g.5gb", mig_strategy="single"), 2, 14),
        ({GPU: 8}, gfd(gpu_count=4, gpu_replicas=2, gpu_product=f"{A100}-MIG-3g.20gb-SHARED"), 2, 8),
        ({"nvidia.com/mig-1g.5gb": 2, "nvidia.com/mig-2g.10gb": 1, "nvidia.com/mig-3g.20gb": 1}, {}, 1, 4),
        ({GPU: 1, "nvidia.com/mig-1g.10gb": 8}, gfd(gpu_count=1, gpu_product=A100), 3, 9),
        ({"nvidia.com/mig-1g.5gb": 3}, gfd(gpu_count=2, gpu_replicas=0), 2, 3),
        ({"amd.com/gpu": 8}, {}, 8, 8),
        ({"amd.com/cpx_nps4": 64}, {}, 8, 64),
        ({"gpu.intel.com/i915": 10, "gpu.intel.com/i915_monitoring": 1}, {"gpu.intel.com/cards": "card0.card1"}, 2, 10),
        ({"nvidia.com/gpumem": 4096, "rdma/ib": 8}, {}, 0, 0),
        ({}, {"node.kubernetes.io/instance-type": "p5.48xlarge"}, 8, 0),
    ],
)
def test_physical_gpus_behind_a_device_plugin(status, resources, labels, physical, allocatable):
    found = status(node("n", labels=labels, resources=resources))
    assert (found["physicalGPUs"], found["allocatable"]) == (physical, allocatable)


FOUR = resource_slice("n", [gpu(f"gpu-{i}", uuid=f"u{i}", pair=i // 2) for i in range(4)])
STATIC_MIG = resource_slice("n", [gpu(f"part-{i}", type="mig", parentUUID=f"u{i // 3}") for i in range(6)])
NIC = resource_slice("n", [device("nic-0")], "dra.net")
SHARED = resource_slice("n", [gpu(memory="40Gi", fields={"allowMultipleAllocations": True})])


@pytest.mark.parametrize(
    ("objects", "physical", "allocatable", "used", "utilization"),
    [
        ([FOUR, holder("h", "n", "gpu-0")], 4, 4, 1, 0.25),
        ([FOUR, holder("h", "n", "gpu-0", result={"adminAccess": True})], 4, 4, 0, 0),
        ([FOUR, NIC, holder("h", "n", "nic-0", driver="dra.net")], 4, 4, 0, 0),
        ([NIC, holder("h", "n", "nic-0", driver="dra.net", cpu="8")], 0, 0, 0, 0.25),
        ([STATIC_MIG, holder("h", "n", "part-0")], 2, 6, 1, 1 / 6),
        ([partitionable("n", 2), holder("h", "n", "gpu-0-mig-1g5gb-0")], 2, 2, 1 / 7, 1 / 14),
        ([partitionable("n", split=True), holder("h", "n", "gpu-0-mig-3g20gb-0")], 1, 1, 0.5, 0.5),
        (
            [SHARED, holder("h", "n", "gpu-0", result={"shareID": "s", "consumedCapacity": {"memory": "10Gi"}})],
            1,
            1,
            0.25,
            0.25,
        ),
        ([FOUR, resource_slice("n", [gpu()], name="new", generation=2), holder("h", "n", "gpu-0")], 1, 1, 1, 1),
        ([FOUR, policy(devices=[{"selector": "true", "physicalID": f"{OWN}.pair"}])], 2, 4, 0, 0),
        (
            [FOUR, holder("h", "n", "gpu-0"), policy(devices=[{"selector": f"{OWN}.uuid == 'u0'", "size": 5}])],
            4,
            4,
            1,
            5 / 8,
        ),
        (
            [
                FOUR,
                NIC,
                holder("h", "n", "gpu-0", cpu="16"),
                policy(cpuMemoryWeight=1, devices=[{"selector": f"device.driver == '{NVIDIA}'", "weight": 3}]),
            ],
            *(4, 4, 1, (0.75 + 0.5) / 4),
        ),
    ],
)
def test_dra_inventory_and_utilization(status, objects, physical, allocatable, used, utilization):
    found = status(node("n"), objects)
    figures = [found[name] for name in ("physicalGPUs", "allocatable", "used", "utilization")]
    assert figures == pytest.approx([physical, allocatable, used, utilization], abs=1e-4)


def test_gpus_offered_both_ways_are_counted_once(status):
    assert status(node("n", gpus=4), FOUR)["physicalGPUs"] == 4


def test_every_figure_names_what_is_behind_it(status):
    found = status(
        node("n", resources={"amd.com/gpu": 2}),
        FOUR,
        holder("h", "n", "gpu-0"),
        pod("p", on="n", limits={"amd.com/gpu": "2"}),
    )
    assert (found["utilization"], found["utilizationOf"], found["holders"]) == (
        1,
        "device-plugin",
        ["default/h", "default/p"],
    )
    assert [pool["claims"] for pool in found["pools"]] == [["default/h-devices"], []]


@pytest.mark.parametrize(
    "register",
    [
        "GPU-0,10,23034,100,NVIDIA-NVIDIA L4,0,true:GPU-1,10,23034,100,NVIDIA-NVIDIA L4,0,true:",
        '[{"id":"GPU-0","count":10,"devmem":23034},{"id":"GPU-1","index":1,"count":10,"devmem":23034}]',
    ],
)
def test_hami_s_slots_are_not_gpus(status, register):
    found = status(node("n", gpus=20, annotations={"hami.io/node-nvidia-register": register}))
    assert (found["physicalGPUs"], found["allocatable"]) == (2, 20)
