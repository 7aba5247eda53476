"""What a new node leaves to pods. Where its settings disagree, or the image's share varies, this takes the least."""

import re

from google.cloud import compute_v1 as compute

from gpuscale.model.codec import Json
from gpuscale.model.quantity import NANO, Quantity
from gpuscale.providers.gke.kubelet import Kubelet
from gpuscale.providers.template_tags import estimated_allocatable

_MI, _GI = 2**20, 2**30
_EVICTION = {"memory": ("memory.available", "100Mi"), "ephemeral-storage": ("nodefs.available", "10%")}
"""Each resource's signal, and the kubelet's default threshold."""


def allocatable_of(
    cpus: int, mebibytes: int, properties: compute.InstanceProperties, kubelet: Kubelet, node_pool: Json
) -> dict[str, Quantity]:
    """Raises ValueError for a setting that is no quantity."""
    amounts = estimated_allocatable(cpus, mebibytes)
    if (cpu := _left("cpu", cpus, kubelet)) is not None:
        amounts["cpu"] = Quantity(f"{int(round(cpu * 1000, 3))}m")
    # The kernel keeps about a 64th and 90Mi.
    memory = _left("memory", mebibytes * _MI * 0.97 - 64 * _MI, kubelet)
    memory = amounts["memory"].units if memory is None else memory
    amounts["memory"] = _bytes(memory - _huge_pages(node_pool))
    if storage := _left("ephemeral-storage", _file_system(properties, kubelet), kubelet):
        amounts["ephemeral-storage"] = _bytes(storage)
    if kubelet.max_pods:
        amounts["pods"] = min(map(Quantity, kubelet.max_pods), key=lambda each: each.nano)
    return amounts


def _left(resource: str, capacity: float, kubelet: Kubelet) -> float | None:
    """None where no reservation is stated, since GKE always makes one."""
    kube, system = (list(kubelet.stated(setting, resource)) for setting in ("kubeReserved", "systemReserved"))
    if not kube:
        return None
    signal, default = _EVICTION.get(resource, ("", "0"))
    eviction = list(kubelet.stated("evictionHard", signal)) or [default]
    taken = sum(max((_amount(text, capacity) for text in each), default=0) for each in (kube, system, eviction))
    return max(capacity - taken, 0)


def _file_system(properties: compute.InstanceProperties, kubelet: Kubelet) -> float:
    """The size of the one that holds ephemeral storage, or 0 if that is not known."""
    if count := int(kubelet.hints.get("ephemeral_storage_local_ssd_count") or 0):
        sizes = (disk.initialize_params.disk_size_gb for disk in properties.disks if disk.type_ == "SCRATCH")
        return count * (min(sizes, default=0) or 375) * _GI * 0.98
    if "true" in (
        kubelet.hints.get("BLOCK_EPH_STORAGE_BOOT_DISK"),
        kubelet.environment.get("NODE_LOCAL_SSDS_EPHEMERAL"),
    ):
        return 0
    size = next((disk.initialize_params.disk_size_gb for disk in properties.disks if disk.boot), 0)
    # Ubuntu's file system takes 3.1%, and Container-Optimized OS's partitions 4.2Gi.
    return max(size * 0.968 - 4.4, 0) * _GI


def _huge_pages(node_pool: Json) -> int:
    pages = node_pool.get("config", {}).get("linuxNodeConfig", {}).get("hugepages", {})
    return int(pages.get("hugepageSize2m", 0)) * 2 * _MI + int(pages.get("hugepageSize1g", 0)) * _GI


def _amount(text: str, capacity: float) -> float:
    share = re.fullmatch(r"([0-9.]+)%", text)
    return capacity * float(share[1]) / 100 if share else Quantity(text).nano / NANO


def _bytes(count: float) -> Quantity:
    return Quantity(f"{max(int(count // _MI), 0)}Mi")
