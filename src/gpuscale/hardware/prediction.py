"""Turns a template's `gpus` into the resources, slices and labels that the vendor's software will publish."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from gpuscale.hardware.accelerators import NVIDIA_DRIVER
from gpuscale.hardware.catalog import GpuModel, MigProfile, find_model, model_names
from gpuscale.model.config import Gpus
from gpuscale.model.dra import (
    Attribute,
    Capacity,
    Consumption,
    Counter,
    CounterSet,
    Device,
    RequestPolicy,
    SliceContents,
    ValidRange,
)
from gpuscale.model.quantity import Quantity
from gpuscale.model.wording import nearest
from gpuscale.scheduling.gpu_sharing.hami import DEFAULT_SLOTS, REGISTER, register_of

_VERSION, _TEXT, _NUMBER = Attribute(version="1.0.0"), Attribute(string="?"), Attribute(integer=0)
UNKNOWABLE_ATTRIBUTES = {
    "driverVersion": _VERSION,
    "cudaDriverVersion": _VERSION,
    "addressingMode": _TEXT,
    "pcieBusID": _TEXT,
    "resource.kubernetes.io/pciBusID": _TEXT,
    "resource.kubernetes.io/pcieRoot": _TEXT,
    "resource.kubernetes.io/numaNode": _NUMBER,
    **dict.fromkeys(("index", "minor", "parentIndex", "gpuModuleID"), _NUMBER),
    **{f"partition{size}": _NUMBER for size in (1, 2, 4, 8)},
}
"""These depend on the node image, the board or the driver's release. Each has a sample of its type."""
AFTER_BOOT_LABELS = ("nvidia.com/", "feature.node.kubernetes.io/")
UNKNOWABLE_LABELS = ("nvidia.com/cuda.", "nvidia.com/gpu.machine", "nvidia.com/gpu.mode", "nvidia.com/gpu.clique")

_OPERANDS = ("driver", "container-toolkit", "gpu-feature-discovery", "dcgm-exporter", "operator-validator")
_DEVICES_PER_SLICE = 64


@dataclass
class Prediction:
    resources: dict[str, Quantity] = field(default_factory=dict)
    slices: list[SliceContents] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    problem: str = ""
    """Why the devices cannot be predicted, naming the field."""


def predict(gpus: Gpus) -> Prediction:
    model = find_model(gpus.model)
    mig = "" if gpus.mig == "none" else gpus.mig
    if model is None and (gpus.via == "dra" or mig):
        if not gpus.model:
            return Prediction(problem="gpus.model: it is needed to predict DRA devices or MIG instances")
        close = nearest(gpus.model, model_names(), 0)
        return Prediction(problem=f"gpus.model: {gpus.model} is not in the catalog (the nearest is {close})")
    profile = model.profile(mig) if model else None
    if model and mig and not (profile or (mig == "dynamic" and model.profiles)):
        known = ", ".join(p.name for p in model.profiles) or "none"
        return Prediction(problem=f"gpus.mig: {model.name} has no profile {mig} (it has {known})")
    if mig == "dynamic" and gpus.via != "dra":
        return Prediction(problem="gpus.mig: dynamic partitions need `via: dra`")
    count, replicas = gpus.count or 1, gpus.replicas or 1
    if model and model.vendor == "amd":
        return _amd(model, count, dra=gpus.via == "dra")
    if gpus.shared_by:
        return _hami(gpus, model)
    prediction = Prediction(labels=_labels(gpus, model, profile))
    if model and gpus.via == "dra":
        prediction.slices = _dynamic(model, count) if mig == "dynamic" else _static(model, count, profile, replicas)
    else:
        name = f"mig-{profile.name.replace('+', '.')}" if profile and gpus.mig_strategy == "mixed" else "gpu"
        prediction.resources[f"nvidia.com/{name}"] = Quantity(count * replicas * (profile.most if profile else 1))
    return prediction


def _hami(gpus: Gpus, model: GpuModel | None) -> Prediction:
    memory = gpus.memory or (model and model.memory)
    if not memory:
        return Prediction(problem="gpus.memory: it, or a model from the catalog, is needed to predict HAMi's cards")
    if gpus.via == "dra" or gpus.mig not in ("", "none"):
        return Prediction(problem="gpus.sharedBy: HAMi is modelled only with its device plugin, and without MIG")
    count, slots = gpus.count or 1, gpus.replicas or DEFAULT_SLOTS
    return Prediction(
        {"nvidia.com/gpu": Quantity(count * slots)},
        labels=_labels(replace(gpus, replicas=1), model, None),
        annotations={REGISTER: register_of(count, slots, memory.units >> 20, model.product if model else gpus.model)},
    )


def compute_domain(gpus: Gpus) -> tuple[SliceContents, ...]:
    """What NVIDIA's driver publishes on each node of an NVLink rack, however the GPUs themselves are offered."""
    model = find_model(gpus.model)
    if model is None or not model.name.startswith("GB"):
        return ()
    devices = (Device(f"{kind}-0", {"type": Attribute(string=kind), "id": _NUMBER}) for kind in ("channel", "daemon"))
    return (SliceContents("compute-domain.nvidia.com", tuple(devices)),)


def _labels(gpus: Gpus, model: GpuModel | None, profile: MigProfile | None) -> dict[str, str]:
    """What feature discovery and the GPU Operator add after boot."""
    count, replicas = gpus.count or 1, (gpus.replicas or 1) if gpus.via != "dra" else 1
    offering = "dra-driver" if gpus.via == "dra" else "device-plugin"
    labels = {f"gpu.deploy.{operand}": "true" for operand in (*_OPERANDS, offering)}
    labels |= {"gpu.present": "true", "gpu.count": str(count), "gpu.replicas": str(replicas)}
    labels["gpu.sharing-strategy"] = "time-slicing" if replicas > 1 else "none"
    if memory := gpus.memory or (model and model.memory):
        labels["gpu.memory"] = str(memory.units >> 20)
    if model:
        major, minor, _ = model.compute.split(".")
        product = model.product.replace(" ", "-")
        labels |= {"gpu.compute.major": major, "gpu.compute.minor": minor}
        labels |= {"gpu.family": model.architecture.lower().replace(" ", "-")}
        labels["mig.capable"] = "true" if model.profiles else "false"
        if profile:
            labels |= {"mig.strategy": gpus.mig_strategy, "mig.config": f"all-{profile.name.replace('+', '.')}"}
            prefix = "gpu" if gpus.mig_strategy == "single" else f"mig-{profile.name.replace('+', '.')}"
            labels |= {f"{prefix}.count": str(count * profile.most), f"{prefix}.replicas": str(replicas)}
            labels[f"{prefix}.memory"] = str(profile.mebibytes)
            product += f"-MIG-{profile.name.replace('+', '.')}" if gpus.mig_strategy == "single" else ""
        labels["gpu.product"] = product + ("-SHARED" if replicas > 1 else "")
    return {"feature.node.kubernetes.io/pci-10de.present": "true"} | {f"nvidia.com/{k}": v for k, v in labels.items()}


def nvidia_attributes(model: GpuModel, **texts: str) -> dict[str, Attribute]:
    texts |= {"productName": model.product, "architecture": model.architecture, "brand": "Nvidia"}
    attributes = {name: Attribute(string=text) for name, text in texts.items()}
    return attributes | {"cudaComputeCapability": Attribute(version=model.compute)}


def _uuid(gpu: int) -> str:
    """Stands for the real one, so that constraints can tell GPUs apart."""
    return f"GPU-of-a-new-node-{gpu}"


def _amounts(profile: MigProfile) -> dict[str, Quantity]:
    return {
        "memory": Quantity(f"{profile.mebibytes}Mi"),
        "multiprocessors": Quantity(profile.multiprocessors),
        "copyEngines": Quantity(profile.copy_engines),
        "decoders": Quantity(profile.decoders),
        "encoders": Quantity(0),
        "jpegEngines": Quantity(profile.jpeg_engines),
        "ofaEngines": Quantity(profile.ofa_engines),
    }


def _capacities(profile: MigProfile) -> dict[str, Capacity]:
    return {name: Capacity(amount) for name, amount in _amounts(profile).items()}


def _counters(profile: MigProfile, start: int) -> dict[str, Counter]:
    counters = {name.replace("Engines", "-engines"): Counter(amount) for name, amount in _amounts(profile).items()}
    return counters | {f"memory-slice-{i}": Counter(Quantity(1)) for i in range(start, start + profile.slices)}


def _partition_name(gpu: int, profile: MigProfile, start: int) -> str:
    return f"gpu-{gpu}-mig-{profile.name.replace('.', '').replace('+', '-')}-{profile.id}-{start}"


def _static(model: GpuModel, count: int, profile: MigProfile | None, replicas: int) -> list[SliceContents]:
    # Sharing does not multiply a slice's devices. The driver's form of it is a `shares` capacity.
    shares, memory_policy = {}, None
    if replicas > 1:
        one, zero = Quantity(1), Quantity(0)
        span = ValidRange(one, Quantity(replicas), one)
        shares["shares"] = Capacity(Quantity(replicas), RequestPolicy(one, valid_range=span))
        memory_policy = RequestPolicy(zero, valid_range=ValidRange(zero, step=Quantity("1Mi")))
    devices = []
    for gpu in range(count):
        for start in profile.starts[: profile.most] if profile else (0,):
            if profile:
                name = _partition_name(gpu, profile, start)
                identity = {"type": "mig", "profile": profile.name, "parentUUID": _uuid(gpu), "uuid": f"MIG-{name}"}
                held = {f"memorySlice{i}": Capacity(Quantity(1)) for i in range(start, start + profile.slices)}
                capacity = _capacities(profile) | held
            else:
                name, identity = f"gpu-{gpu}", {"type": "gpu", "uuid": _uuid(gpu)}
                capacity = {"memory": Capacity(model.memory)}
            if shares:
                never = {name: Capacity(held.value, RequestPolicy(Quantity(0))) for name, held in capacity.items()}
                capacity = never | {"memory": Capacity(capacity["memory"].value, memory_policy)} | shares
            attributes = nvidia_attributes(model, **identity)
            devices.append(Device(name, attributes, capacity, allow_multiple_allocations=bool(shares)))
    starts = range(0, len(devices), _DEVICES_PER_SLICE)
    return [SliceContents(NVIDIA_DRIVER, tuple(devices[at : at + _DEVICES_PER_SLICE])) for at in starts]


def _dynamic(model: GpuModel, count: int) -> list[SliceContents]:
    whole = model.profiles[-1]
    sets, slices = [], []
    for gpu in range(count):
        counter_set = f"gpu-{gpu}-counter-set"
        sets.append(CounterSet(counter_set, _counters(whole, 0)))
        devices = [
            Device(
                _partition_name(gpu, profile, start),
                nvidia_attributes(model, type="mig", profile=profile.name, parentUUID=_uuid(gpu)),
                _capacities(profile),
                (Consumption(counter_set, _counters(profile, start)),),
            )
            for profile in model.profiles
            for start in profile.starts
        ]
        # Ampere cannot leave MIG mode without a reset, so in that mode the driver offers no full GPU.
        if model.architecture != "Ampere":
            attributes = nvidia_attributes(model, type="gpu", uuid=_uuid(gpu))
            everything = (Consumption(counter_set, _counters(whole, 0)),)
            devices.append(Device(f"gpu-{gpu}", attributes, _capacities(whole), everything))
        slices.append(SliceContents(NVIDIA_DRIVER, tuple(sorted(devices, key=lambda device: device.name))))
    counters = [SliceContents(NVIDIA_DRIVER, shared_counters=tuple(sets[at : at + 8])) for at in range(0, count, 8)]
    return counters + slices


def _amd(model: GpuModel, count: int, *, dra: bool) -> Prediction:
    if not dra:
        return Prediction(resources={"amd.com/gpu": Quantity(count)})
    attributes = {"type": Attribute(string="amdgpu"), "productName": Attribute(string=model.product)}
    devices = (Device(f"gpu-{i}-{128 + i}", attributes, {"memory": Capacity(model.memory)}) for i in range(count))
    return Prediction(slices=[SliceContents("gpu.amd.com", tuple(devices))])
