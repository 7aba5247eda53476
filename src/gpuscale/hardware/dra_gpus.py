"""Counts physical GPUs from the devices of a DRA pool."""

from collections.abc import Sequence

from gpuscale.hardware.accelerators import driver_vendor
from gpuscale.hardware.catalog import find_model
from gpuscale.hardware.full_devices import FullDevice
from gpuscale.hardware.gpu_sets import GpuSet, Sharing
from gpuscale.model.dra import Device
from gpuscale.scheduling.dra.pools import Pool


def dra_sets(pool: Pool, devices: Sequence[FullDevice], shares: Sequence[float]) -> list[GpuSet]:
    layout = pool.layout
    by_model: dict[str, dict[str, list[tuple[FullDevice, float]]]] = {}
    for device, share in zip(devices, shares, strict=True):
        model = _text(layout.driver, device.sample, "productName") or _text(layout.driver, device.sample, "model")
        by_model.setdefault(model, {}).setdefault(device.physical, []).append((device, share))
    tainted = sum(1 << p for p, d in enumerate(layout.devices) if d.taints and any(t.blocks for t in d.taints))
    sets = []
    for model, gpus in by_model.items():
        parts = [part for gpu in gpus.values() for part in gpu]
        healthy = [gpu for gpu in gpus.values() if not pool.problem and all(d.members & ~tainted for d, _ in gpu)]
        first, sample = parts[0][0], parts[0][0].sample
        partitioned = _text(layout.driver, sample, "type") == "mig"
        memory = sample.capacity.get("memory") or sample.capacity.get(f"{layout.driver}/memory")
        listed = find_model(model)
        known = listed if partitioned or first.counter_set or not memory else None
        compute = _text(layout.driver, sample, "cudaComputeCapability") or (listed.compute if listed else "")
        sharing = Sharing(strategy="shared" if sample.allow_multiple_allocations or len(parts) > len(gpus) else "")
        if any(device.members.bit_count() > 1 for device, _ in parts):
            sharing = Sharing("dynamic partitions")
        elif partitioned:
            sharing = Sharing("mig")
        sets.append(
            GpuSet(
                driver_vendor(layout.driver),
                model,
                "dra",
                physical=len(gpus),
                healthy=len(healthy),
                free=sum(not any(pool.usage.busy & device.members for device, _ in gpu) for gpu in healthy),
                allocatable=0 if pool.problem else sum(bool(device.members & ~tainted) for device, _ in parts),
                used=sum(share for _, share in parts),
                sharing=sharing,
                names=(layout.driver,),
                memory=known.memory.units if known else memory.value.units if memory else None,
                driver_version=_text(layout.driver, sample, "driverVersion"),
                compute_capability=compute.removesuffix(".0"),
            )
        )
    return sets


def _text(driver: str, device: Device, name: str) -> str:
    attribute = device.attributes.get(name) or device.attributes.get(f"{driver}/{name}")
    return (attribute.string or attribute.version or "") if attribute else ""
