"""The least that a group's next instance has, whichever of its types AWS picks."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from gpuscale.hardware.catalog import NEURON_CORE, find_instance_type, find_model, neuron_allocatable
from gpuscale.hardware.reservations import on_eks
from gpuscale.model.config import Gpus, NodeTemplate
from gpuscale.model.quantity import Quantity, is_extended
from gpuscale.providers.aws.api import Aws, translated
from gpuscale.providers.aws.launches import Launch
from gpuscale.providers.interface import PermissionDeniedError, ProviderError

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import InstanceTypeInfoTypeDef

_TYPES_IN_A_CALL = 100
_EFA_HUGE_PAGES = 5128 * 2
"""The mebibytes that the EFA driver sets aside."""


def hardware_of(aws: Aws, launches: Sequence[Launch]) -> NodeTemplate:
    names = list(dict.fromkeys(name for launch in launches for name in launch.types))
    if not all(launch.types for launch in launches):
        return NodeTemplate()
    try:
        with translated():
            described = _described(aws, names)
    except PermissionDeniedError:  # the catalog may know it
        described = {}
    if not described:
        return NodeTemplate(names[0] if len(names) == 1 else "")
    names = [name for name in names if name in described]
    amounts = [_allocatable(described[name], each) for each in launches for name in each.types if name in described]
    cards = [_gpus(described[name]) for name in names]
    gpus, on_arm = _common(cards), {_is_arm(described[name]) for name in names}
    chips = _least([{k: v for k, v in neuron_allocatable(name).items() if is_extended(k)} for name in names])

    # A name brings the catalog's devices with it. Of a list, the first stands for the rest if they are of its kind.
    listed = not any(launch.by_attributes for launch in launches)
    alike = bool(gpus) or not (cards[0] or neuron_allocatable(names[0]))
    name = names[0] if len(names) == 1 or (listed and alike) else ""
    if not name:
        chips.pop(NEURON_CORE, None)  # a node may not advertise them
    known = len(names) == 1 and find_instance_type(name)
    labels = {"kubernetes.io/arch": "arm64"} if on_arm == {True} else {}
    return NodeTemplate(name, _least(amounts) | ({} if name else chips), labels, gpus=None if known else gpus)


def _described(aws: Aws, names: list[str]) -> dict[str, "InstanceTypeInfoTypeDef"]:
    """Those that the region has. A filter passes over the others, where a list of types would be refused."""
    paginator = aws.ec2.get_paginator("describe_instance_types")
    return {
        each["InstanceType"]: each
        for start in range(0, len(names), _TYPES_IN_A_CALL)
        for page in paginator.paginate(
            Filters=[{"Name": "instance-type", "Values": names[start : start + _TYPES_IN_A_CALL]}]
        )
        for each in page["InstanceTypes"]
    }


def _least(amounts: Sequence[dict[str, Quantity]]) -> dict[str, Quantity]:
    shared = (name for name in amounts[0] if all(name in each for each in amounts))
    return {name: min((each[name] for each in amounts), key=lambda amount: amount.nano) for name in shared}


def _allocatable(info: "InstanceTypeInfoTypeDef", launch: Launch) -> dict[str, Quantity]:
    network, kubelet = info["NetworkInfo"], launch.user_data
    interfaces = network["NetworkCards"][network["DefaultNetworkCardIndex"]]["MaximumNetworkInterfaces"]
    addresses = network["Ipv4AddressesPerInterface"]
    eni_pods = interfaces * (addresses - 1) + 2
    variables = {"default_enis": interfaces, "ips_per_eni": addresses, "max_pods": eni_pods}
    try:
        allocatable = on_eks(
            info["VCpuInfo"]["DefaultVCpus"],
            info["MemoryInfo"]["SizeInMiB"],
            eni_pods,
            disk=_file_system_bytes(launch.volume_gibibytes),
            max_pods=kubelet.max_pods or _evaluated(kubelet.max_pods_expression, variables),
            kube_reserved=kubelet.tables["kube-reserved"],
            system_reserved=kubelet.tables["system-reserved"],
            eviction_hard=kubelet.tables["eviction-hard"],
        )
    except ValueError as error:
        raise ProviderError(f"the kubelet's settings in the user data: {error}") from None
    if launch.has_efa:
        allocatable["memory"] = Quantity(f"{max((allocatable['memory'].units >> 20) - _EFA_HUGE_PAGES, 0)}Mi")
    return allocatable


def _file_system_bytes(gibibytes: int) -> int:
    """Less room for a boot partition, and for the tables of ext4, which are larger than those of XFS."""
    return int(max(gibibytes - 1, 0) * 0.96 * (1 << 30))


def _evaluated(expression: str, variables: dict[str, int]) -> int:
    """0 for one that fails, which nodeadm ignores too."""
    if expression:
        from cel_expr_python import cel

        with suppress(RuntimeError, ValueError, TypeError):
            program = cel.NewEnv(variables=dict.fromkeys(variables, cel.Type.INT)).compile(expression)
            return max(int(program.eval(data=variables).value()), 0)
    return 0


def _is_arm(info: "InstanceTypeInfoTypeDef") -> bool:
    return "arm64" in info["ProcessorInfo"]["SupportedArchitectures"]


def _gpus(info: "InstanceTypeInfoTypeDef") -> Gpus | None:
    if known := find_instance_type(info["InstanceType"]):
        return Gpus(known.model, known.gpus)
    cards = (gpu for gpu in info.get("GpuInfo", {}).get("Gpus", ()) if gpu.get("Manufacturer") == "NVIDIA")
    return next((Gpus(gpu["Name"], gpu["Count"]) for gpu in cards if gpu.get("Count")), None)


def _common(cards: Sequence[Gpus | None]) -> Gpus | None:
    """GPUs of no model count as NVIDIA's."""
    present = [each for each in cards if each]
    if len(present) < len(cards):
        return None
    models, count = {each.model for each in present}, min(each.count or 1 for each in present)
    if len(models) == 1:
        return Gpus(present[0].model, count)
    return None if any(model and model.vendor != "nvidia" for model in map(find_model, models)) else Gpus("", count)
