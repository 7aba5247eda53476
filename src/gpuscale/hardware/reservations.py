"""What EKS, GKE and AKS leave of a machine for pods, by their defaults. Every estimate is on the low side."""

import math
from collections.abc import Mapping

from gpuscale.model.quantity import NANO, Quantity, scheduler_units

_MI = 1 << 20
_EVICTION_MEBIBYTES = 100
_VISIBLE = 0.925
"""The share of an EC2 or Azure machine's memory that its kernel is sure to report, as Karpenter assumes on both."""
_CPU_TIERS = ((1, 0.06), (1, 0.01), (2, 0.005), (math.inf, 0.0025))
"""GKE's, which EKS has taken over."""
_AKS_CPU_TIERS = ((1, 0.06), (1, 0.04), (2, 0.02), (math.inf, 0.01))
_GKE_MEMORY_TIERS = ((4 << 10, 0.25), (4 << 10, 0.2), (8 << 10, 0.1), (112 << 10, 0.06), (math.inf, 0.02))


def on_gke(cpus: int, mebibytes: int) -> dict[str, Quantity]:
    """Its pod limit is the kubelet's own default."""
    memory = mebibytes * 0.97 - _tiered(mebibytes, _GKE_MEMORY_TIERS) - _EVICTION_MEBIBYTES
    return {"cpu": Quantity(f"{round((cpus - _tiered(cpus, _CPU_TIERS)) * 1000)}m"), "memory": _mebibytes(memory)}


def on_aks(cpus: int, mebibytes: int) -> dict[str, Quantity]:
    """The default pod limit is from 30 to 250, by the network plugin. So: the fewest pods, and memory for the most."""
    memory = mebibytes * _VISIBLE - min(20 * 250 + 50, mebibytes / 4) - _EVICTION_MEBIBYTES
    cpu = Quantity(f"{round((cpus - _tiered(cpus, _AKS_CPU_TIERS)) * 1000)}m")
    return {"cpu": cpu, "memory": _mebibytes(memory), "pods": Quantity(30)}


def on_eks(
    cpus: int,
    mebibytes: int,
    eni_pods: int,
    *,
    disk: int = 0,
    max_pods: int = 0,
    kube_reserved: Mapping[str, str] | None = None,
    system_reserved: Mapping[str, str] | None = None,
    eviction_hard: Mapping[str, str] | None = None,
) -> dict[str, Quantity]:
    """`disk` is the bytes of the kubelet's file system, and the rest its own settings. A bad one is a ValueError."""
    # Amazon Linux reserves memory for the pods that have addresses, and Bottlerocket for the limit.
    reserved = {
        "cpu": f"{math.ceil(round(_tiered(cpus, _CPU_TIERS) * 1000, 1))}m",
        "memory": f"{11 * max(eni_pods, max_pods) + 255}Mi",
        "ephemeral-storage": "1Gi",
        **(kube_reserved or {}),
    }
    thresholds = {"memory.available": f"{_EVICTION_MEBIBYTES}Mi", "nodefs.available": "10%", **(eviction_hard or {})}

    def left(resource: str, capacity: float, threshold: str = "0") -> float:
        amounts = reserved[resource], (system_reserved or {}).get(resource, "0")
        kept = sum(scheduler_units(resource, Quantity(amount).nano) for amount in amounts)
        return max(capacity - kept - _threshold(threshold, capacity), 0)

    allocatable = {
        "cpu": Quantity(f"{int(left('cpu', cpus * 1000))}m"),
        "memory": _mebibytes(left("memory", mebibytes * _VISIBLE * _MI, thresholds["memory.available"]) / _MI),
        # A managed node group goes no higher than this, whatever addresses there are.
        "pods": Quantity(max_pods or min(eni_pods, 250 if cpus > 30 else 110)),
    }
    if disk:
        storage = left("ephemeral-storage", disk, thresholds["nodefs.available"])
        allocatable["ephemeral-storage"] = _mebibytes(storage / _MI)
    return allocatable


def _threshold(written: str, capacity: float) -> float:
    amount = Quantity(written.removesuffix("%")).nano / NANO
    return capacity * (amount % 100) / 100 if written.endswith("%") else amount  # 100% turns it off


def _mebibytes(amount: float) -> Quantity:
    return Quantity(f"{int(amount)}Mi")


def _tiered(amount: float, tiers: tuple[tuple[float, float], ...]) -> float:
    total = 0.0
    for width, rate in tiers:
        total += min(amount, width) * rate
        amount -= min(amount, width)
    return total
