"""Counts physical GPUs from the resources of device plugins and the labels of feature discovery."""

import math
import re
from dataclasses import replace

from gpuscale.hardware.accelerators import is_gpu_share, resource_vendor
from gpuscale.hardware.catalog import find_instance_type, find_model
from gpuscale.hardware.gpu_sets import UNSHARED, GpuSet, Sharing
from gpuscale.model.meta import Labels
from gpuscale.model.nodes import INSTANCE_TYPE
from gpuscale.scheduling.node_info import NodeInfo

_GKE = "cloud.google.com/gke-"
_MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "gpu.intel.com/product",
    f"{_GKE}accelerator",
    "k8s.amazonaws.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "cluster-api/accelerator",
)
_PRESENCE_LABELS = {
    "nvidia.com/gpu.present": "nvidia",
    "feature.node.kubernetes.io/pci-0302_10de.present": "nvidia",
    "feature.node.kubernetes.io/pci-0300_10de.present": "nvidia",
    "feature.node.kubernetes.io/pci-10de.present": "nvidia",
    "feature.node.kubernetes.io/amd-gpu": "amd",
    "intel.feature.node.kubernetes.io/gpu": "intel",
}
_AMD_PARTITIONS = {"dpx": 2, "qpx": 4, "cpx": 8}


def _number(labels: Labels, *keys: str) -> int:
    return next((int(labels[key]) for key in keys if re.fullmatch("[0-9]{1,9}", labels.get(key, ""))), 0)


def _described(labels: Labels, vendor: str, via: str, physical: int) -> GpuSet:
    instance = find_instance_type(labels.get(INSTANCE_TYPE, ""))
    named = (labels[key] for key in _MODEL_LABELS if key in labels and (vendor == "nvidia" or vendor in key))
    model = next(named, instance.model if instance else "")
    partitioned = "-MIG-" in model
    model = re.sub(r"(-MIG-.*|-SHARED)$", "", model)
    known = find_model(model)
    memory = known.memory.units if known else None
    version = labels.get("amd.com/gpu.driver-version", "") if vendor == "amd" else ""
    compute = known.compute.removesuffix(".0") if known else ""
    if vendor == "nvidia":
        memory = memory if partitioned else _number(labels, "nvidia.com/gpu.memory") << 20 or memory
        parts = (labels.get(f"nvidia.com/cuda.driver.{part}") for part in ("major", "minor", "rev"))
        version = labels.get("nvidia.com/cuda.driver-version.full") or ".".join(filter(None, parts))
        if major := labels.get("nvidia.com/gpu.compute.major"):
            compute = f"{major}.{labels.get('nvidia.com/gpu.compute.minor', '0')}"
    elif vendor == "amd" and re.fullmatch("[0-9]{1,6}G", labels.get("amd.com/gpu.vram", "")):
        memory = int(labels["amd.com/gpu.vram"][:-1]) << 30
    return GpuSet(vendor, model, via, physical, memory=memory, driver_version=version, compute_capability=compute)


def plugin_sets(node: NodeInfo) -> list[GpuSet]:
    capacity = node.node.status.capacity
    advertised: dict[str, dict[str, int]] = {}
    for name, allocatable in node.allocatable.items():
        vendor = resource_vendor(name)
        if vendor and (amount := max(allocatable, capacity[name].units if name in capacity else 0)):
            advertised.setdefault(vendor, {})[name] = amount
    sets = []
    for vendor, amounts in advertised.items():
        physical, sharing = (_nvidia if vendor == "nvidia" else _other)(amounts, node.labels)
        allocatable = sum(node.allocatable[name] for name in amounts)
        used = sum(node.requested(name) for name in amounts if node.allocatable[name])
        whole = sum(amounts.values())
        on_show = min(physical, whole)
        gpus = replace(
            _described(node.labels, vendor, "device-plugin", physical),
            healthy=on_show * allocatable // whole,
            free=on_show * max(allocatable - used, 0) // whole,
            allocatable=allocatable,
            used=used,
            sharing=sharing,
            names=tuple(amounts),
        )
        sets.append(_by_cards(gpus, node) if node.cards and vendor == "nvidia" else gpus)
    return sets


def _by_cards(gpus: GpuSet, node: NodeInfo) -> GpuSet:
    cards, shared = node.cards, Sharing(strategy="shared")
    if not node.shared_gpus.by_hami:
        return replace(gpus, used=gpus.used - sum(1 - card.utilization for card in cards), sharing=shared)
    return replace(
        gpus,
        model=gpus.model or cards[0].model.removeprefix("NVIDIA-"),
        memory=gpus.memory or cards[0].memory << 20,
        physical=len(cards),
        healthy=sum(card.healthy for card in cards),
        free=sum(card.healthy and not card.uses for card in cards),
        sharing=shared,
    )


def _nvidia(amounts: dict[str, int], labels: Labels) -> tuple[int, Sharing]:
    replicas = max(_number(labels, "nvidia.com/gpu.replicas", f"{_GKE}max-shared-clients-per-gpu"), 1)
    labelled = _number(labels, "nvidia.com/gpu.count")
    single = re.search(r"-MIG-([0-9]g\.[^-]+)", labels.get("nvidia.com/gpu.product", ""))
    one_profile = single[1] if single else labels.get(f"{_GKE}gpu-partition-size", "")
    renamed = "nvidia.com/gpu.shared" in amounts
    whole = 0
    instances: dict[str, int] = {}
    for name, amount in amounts.items():
        if name.startswith("nvidia.com/mig-"):
            profile = name.removeprefix("nvidia.com/mig-").removesuffix(".shared")
            copies = max(_number(labels, f"nvidia.com/mig-{profile}.replicas"), 1)
            instances[profile] = instances.get(profile, 0) + math.ceil(amount / copies)
        else:
            whole += math.ceil(amount / (1 if renamed and name == "nvidia.com/gpu" else replicas))
    strategy = labels.get("nvidia.com/gpu.sharing-strategy") or labels.get(f"{_GKE}gpu-sharing-strategy", "")
    sharing = Sharing("", "mps" if strategy == "mps" else "time-slicing", replicas) if replicas > 1 else UNSHARED
    if one_profile:
        instances, whole, labelled = {one_profile: whole}, 0, 0
    if not instances:
        return labelled or whole, sharing or (Sharing(strategy="shared") if 0 < labelled < whole else UNSHARED)
    # With some GPUs whole and some partitioned, the count label covers only the whole ones.
    instance_type = find_instance_type(labels.get(INSTANCE_TYPE, ""))
    stated = _number(labels, f"{_GKE}accelerator-count") or (instance_type.gpus if instance_type else 0)
    return stated or (not whole and labelled) or whole + _gpus_holding(instances, labels), sharing._replace(
        partitions="mig"
    )


def _gpus_holding(instances: dict[str, int], labels: Labels) -> int:
    """The fewest GPUs that these MIG instances can be cut from."""
    model = next(filter(None, (find_model(labels.get(key, "")) for key in _MODEL_LABELS)), None)
    whole = model.profiles[-1] if model and model.profiles else None
    compute = memory = most = 0.0
    for name, count in instances.items():
        compute += count * (int(name[0]) if name[:1].isdecimal() else 1) / (int(whole.name[0]) if whole else 7)
        if model and whole and (profile := model.profile(name)):
            memory += count * profile.slices / whole.slices
            most = max(most, count / profile.most)
    return math.ceil(max(compute, memory, most) - 1e-9)


def _other(amounts: dict[str, int], labels: Labels) -> tuple[int, Sharing]:
    mode = labels.get("amd.com/compute-memory-partition", "")
    physical = sum(
        math.ceil(amount / _AMD_PARTITIONS.get((mode if name == "amd.com/gpu" else name.partition("/")[2])[:3], 1))
        for name, amount in amounts.items()
    )
    if any(name.startswith("gpu.intel.com/") for name in amounts):
        counted = (k for k in labels if k.startswith("gpu.intel.com/device-id.") and k.endswith(".count"))
        cards = labels.get("gpu.intel.com/cards", "").count("card") or sum(_number(labels, key) for key in counted)
        physical = cards or physical
    return physical, Sharing(strategy="shared") if physical < sum(amounts.values()) else UNSHARED


def shared_set(node: NodeInfo) -> GpuSet | None:
    """GPUs that are offered only in shares, such as of their memory. Only labels can tell how many there are."""
    names = [name for name, amount in node.allocatable.items() if amount > 0 and is_gpu_share(name)]
    if not names:
        return None
    fullest = max(
        sorted(names), key=lambda name: (node.requested(name) / node.allocatable[name], -node.allocatable[name])
    )
    present = unadvertised_set(node.labels) or _described(node.labels, "nvidia", "none", 1)
    allocatable, used = node.allocatable[fullest], node.requested(fullest)
    return replace(
        present,
        via="device-plugin",
        healthy=present.physical,
        free=present.physical * max(allocatable - used, 0) // allocatable,
        allocatable=allocatable,
        used=used,
        sharing=Sharing(strategy="shared"),
        names=tuple(sorted(names)),
    )


def unadvertised_set(labels: Labels) -> GpuSet | None:
    """GPUs known only from feature-discovery labels or the instance type."""
    instance = find_instance_type(labels.get(INSTANCE_TYPE, ""))
    vendor = next((vendor for key, vendor in _PRESENCE_LABELS.items() if labels.get(key) == "true"), "")
    if not vendor and instance:
        known = find_model(instance.model)
        vendor = known.vendor if known else "nvidia"
    if not vendor:
        key = next((key for key in _MODEL_LABELS if labels.get(key)), "")
        named = f"{key} {labels.get(key, '')}"
        vendor = next((name for name in ("amd", "intel", "nvidia") if name in named), "")
        vendor = vendor or ("nvidia" if find_model(labels.get(key, "")) or "nvidia.com/gpu.count" in labels else "")
    if not vendor:
        return None
    counted = 0 if "-MIG-" in labels.get("nvidia.com/gpu.product", "") else _number(labels, "nvidia.com/gpu.count")
    count = counted or _number(labels, f"{_GKE}accelerator-count") or (instance.gpus if instance else 1)
    return _described(labels, vendor, "none", count)
