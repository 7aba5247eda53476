"""Which resource names and DRA drivers stand for GPUs, and whose."""

import re
from functools import lru_cache

NVIDIA_DRIVER = "gpu.nvidia.com"
UNCOUNTED_DRIVERS = ("dra.net", "compute-domain.nvidia.com")
"""Network and virtual devices, which say nothing of how full a node is."""

_GPU_RESOURCE = re.compile(
    r"[^/]+/(v?gpu|gaudi|directx)(\.shared)?"
    r"|nvidia\.com/(mig-.+|(GRID|NVIDIA|T[UE]|G[AHBV]|AD)[0-9A-Z_].*)"
    r"|gpu\.intel\.com/(i915|xe)"
    r"|amd\.com/[sdqc]px_nps[0-9]"
)
_OTHER_ACCELERATOR = re.compile(
    r"google\.com/tpu|aws\.amazon\.com/neuron|huawei\.com/Ascend[0-9A-Z]+|cambricon\.com/mlu"
)


def _vendor(domain: str) -> str:
    name = domain.split(".")[-2:][0]
    return "intel" if name == "habana" else name


@lru_cache(maxsize=4096)
def resource_vendor(resource: str) -> str:
    """The vendor, if the resource counts GPUs or shares of them."""
    return _vendor(resource.partition("/")[0]) if _GPU_RESOURCE.fullmatch(resource) else ""


@lru_cache(maxsize=4096)
def driver_vendor(driver: str) -> str:
    """The vendor, if the driver's devices are GPUs or parts of them."""
    return _vendor(driver) if {"gpu", "vgpu", "gaudi"} & set(re.split(r"[.-]", driver)) else ""


@lru_cache(maxsize=4096)
def is_accelerator(resource: str) -> bool:
    return bool(resource_vendor(resource) or _OTHER_ACCELERATOR.fullmatch(resource))


def is_extended(resource: str) -> bool:
    """Whether a device plugin, and not the kubelet, advertises it."""
    return "/" in resource and "kubernetes.io/" not in resource
