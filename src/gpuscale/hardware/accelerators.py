"""Which resource names and DRA drivers stand for GPUs, and whose."""

import re
from functools import lru_cache

from gpuscale.hardware.catalog import find_model
from gpuscale.model.pods import Pod
from gpuscale.model.quantity import is_extended
from gpuscale.scheduling.requests import pod_requests_of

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
_GPU_WORD = re.compile(r"[vq]?(gpu|cuda)(s|mem|memory|cores?)?")
_NETWORK = re.compile(r"(?i)^vpc\.amazonaws\.com/|rdma|sriov|roce|mlnx|networking\.|/hostdev")
_HOST_DEVICE = re.compile(r"(?i)^(smarter-devices|squat\.ai|devices\.kubevirt\.io|sgx\.intel\.com)/|/(fuse|kvm|tun)$")


def _vendor(domain: str) -> str:
    name = domain.split(".")[-2:][0]
    return "intel" if name == "habana" else name


@lru_cache(maxsize=4096)
def resource_vendor(resource: str) -> str:
    """The vendor, if the resource counts GPUs or shares of them."""
    domain, _, name = resource.partition("/")
    named_after_model = domain in ("nvidia.com", "amd.com") and find_model(name.removesuffix(".shared"))
    return _vendor(domain) if _GPU_RESOURCE.fullmatch(resource) or named_after_model else ""


@lru_cache(maxsize=4096)
def driver_vendor(driver: str) -> str:
    """The vendor, if the driver's devices are GPUs or parts of them."""
    return _vendor(driver) if {"gpu", "vgpu", "gaudi"} & set(re.split(r"[.-]", driver)) else ""


@lru_cache(maxsize=4096)
def is_accelerator(resource: str) -> bool:
    return bool(resource_vendor(resource) or _OTHER_ACCELERATOR.fullmatch(resource))


def uses_accelerators(pod: Pod) -> bool:
    return bool(pod.spec.resource_claims) or any(map(is_accelerator, pod_requests_of(pod).requests))


@lru_cache(maxsize=4096)
def is_gpu_share(resource: str) -> bool:
    """Whether its name says that it is some part of a GPU, though not how many GPUs that makes."""
    if resource.startswith("nvidia.com/"):  # HAMi's come only beside nvidia.com/gpu, and say nothing without it
        return False
    words = set(re.split(r"[^a-z]", resource.partition("/")[2].lower()))
    return is_extended(resource) and not is_accelerator(resource) and any(map(_GPU_WORD.fullmatch, words))


@lru_cache(maxsize=4096)
def is_unknown_device(resource: str) -> bool:
    """Whether it may be what the node is there for."""
    return (
        is_extended(resource)
        and not is_accelerator(resource)
        and not (_NETWORK.search(resource) or _HOST_DEVICE.search(resource))
    )
