"""What is predicted of a GKE node, against what published nodes have shown."""

import pytest

from gpuscale.model.quantity import Quantity
from gpuscale.providers import ProviderError
from tests.providers.beds import provider_for

GI = 2**30
BOOT = {"boot": True, "type": "PERSISTENT", "initializeParams": {"diskSizeGb": "100"}}
SSD = {"type": "SCRATCH", "initializeParams": {"diskType": "local-ssd"}}
RESERVED = "kube_reserved=cpu=100m,memory=6902Mi,ephemeral-storage=41Gi"


def predicted(gke, disks=(BOOT,), **settings):
    spec = gke.add_group("a100", machine_type="a2-highgpu-1g", disks=disks)
    gke.configure(spec, **settings)
    return provider_for(spec).template().allocatable


@pytest.mark.parametrize(
    "settings",
    [
        {"hints": RESERVED},
        {"environment": "KUBELET_ARGS: --v=2\n  --kube-reserved=cpu=100m,memory=6902Mi,ephemeral-storage=41Gi\n"},
        {"config": "kubeReserved: {cpu: 100m, memory: 6902Mi, ephemeral-storage: 41Gi}"},
    ],
    ids=["hints", "flags", "config"],
)
def test_it_is_a_little_under_a_real_nodes(gke, settings):
    real = {"cpu": "11900m", "memory": "80403000Ki", "ephemeral-storage": "47060071478"}
    amounts = predicted(gke, **settings)
    assert amounts.keys() == real.keys()
    assert [name for name in real if not 0.95 < amounts[name].nano / Quantity(real[name]).nano <= 1] == []


@pytest.mark.parametrize(("flag", "config"), [(32, 110), (110, 32)])
def test_the_lowest_pod_limit_counts(gke, flag, config):
    amounts = predicted(gke, environment=f"KUBELET_ARGS: --max-pods={flag} --v=2\n", config=f"maxPods: {config}")
    assert amounts["pods"] == Quantity(32)


def test_the_largest_reservations_and_thresholds_count(gke):
    usual = predicted(gke, hints=RESERVED)
    config = "{kubeReserved: {cpu: 1}, systemReserved: {cpu: 500m}, evictionHard: {memory.available: 1124Mi}}"
    amounts = predicted(gke, hints=f"{RESERVED};evictionHard=nodefs.available=20%", config=config)
    assert (amounts["cpu"], usual["memory"].units - amounts["memory"].units) == (Quantity("10500m"), GI)
    assert amounts["ephemeral-storage"].units // GI == 32


def test_local_ssds_take_the_boot_disks_place(gke):
    amounts = predicted(gke, (BOOT, SSD, SSD, SSD), hints=f"{RESERVED};ephemeral_storage_local_ssd_count=2")
    real = (750 * GI - 13725224 * 1024) * 0.9 - 41 * GI
    assert 0.99 < amounts["ephemeral-storage"].units / real <= 1


@pytest.mark.parametrize(
    "settings",
    [
        {"config": "{"},
        {"hints": f"{RESERVED};BLOCK_EPH_STORAGE_BOOT_DISK=true"},
        {"hints": RESERVED, "environment": 'NODE_LOCAL_SSDS_EPHEMERAL: "true"\n'},
    ],
)
def test_storage_that_cannot_be_worked_out_is_not_promised(gke, settings):
    assert predicted(gke, **settings).keys() == {"cpu", "memory"}


def test_huge_pages_come_off_the_memory_where_the_pool_can_be_read(gke):
    usual = predicted(gke, hints=RESERVED)["memory"].units
    gke.pools["a100"]["config"] = {"linuxNodeConfig": {"hugepages": {"hugepageSize1g": 3, "hugepageSize2m": 1024}}}
    assert usual - predicted(gke, hints=RESERVED)["memory"].units == 5 * GI
    gke.hides_pools = True
    assert predicted(gke, hints=RESERVED)["memory"].units == usual


def test_a_setting_that_is_no_quantity_is_named(gke):
    with pytest.raises(ProviderError, match=r"kubelet's settings in the template of gke-prod-a100.*'lots'"):
        predicted(gke, hints="kube_reserved=cpu=lots")
