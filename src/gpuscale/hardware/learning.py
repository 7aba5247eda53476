"""What a group's healthy nodes show of the next one."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gpuscale.hardware.taints import is_transient_taint
from gpuscale.model.config import Gpus, NodeTemplate
from gpuscale.model.dra import Attribute, Device, SliceContents
from gpuscale.model.nodes import INSTANCE_TYPE
from gpuscale.model.quantity import Quantity
from gpuscale.scheduling.node_info import NodeInfo

_OWN_LABELS = re.compile(
    r"kubernetes\.io/hostname|nvidia\.com/(gfd\.timestamp|gpu-driver-upgrade-state)"
    r"|resource\.nvidia\.com/computeDomain|.*/(instance-id|physical-host)"
)
_OWN_ATTRIBUTES = re.compile(r"(?i)(.*/)?(.*uuid|serial.*|mac|ipv[46])")


def is_identifier(attribute: str) -> bool:
    """Whether each device has a value of its own for it."""
    return bool(_OWN_ATTRIBUTES.fullmatch(attribute))


def is_own_label(key: str, value: str, node: str) -> bool:
    return value == node or bool(_OWN_LABELS.fullmatch(key))


def learn(
    nodes: Sequence[NodeInfo], startup_taints: Sequence[str] = (), own_labels: Iterable[str] = ()
) -> NodeTemplate:
    """Values come from the first node. A label or taint that another lacks was put on by hand, and is left out."""
    first = nodes[0]
    keys = set.intersection(*(set(node.labels) for node in nodes)) - set(own_labels)
    taints = (
        taint
        for taint in first.taints
        if all(taint in node.taints for node in nodes) and not is_transient_taint(taint, startup_taints)
    )
    capacity = first.node.status.capacity
    stand_ins: dict[str, str] = {}
    return NodeTemplate(
        instance_type=first.labels.get(INSTANCE_TYPE, ""),
        # Capacity, for devices: a new node will not have this one's faults.
        allocatable={
            name: capacity.get(name, amount) if "/" in name else amount
            for name, amount in first.node.allocatable.items()
            if amount.nano > 0
        },
        labels={k: v for k, v in first.labels.items() if k in keys and not is_own_label(k, v, first.name)},
        taints=tuple(taints),
        gpus=_hami_gpus(first),
        declared_features=first.node.status.declared_features,
        resource_slices=tuple(
            SliceContents(
                spec.driver, tuple(_as_new(device, stand_ins) for device in spec.devices), spec.shared_counters
            )
            for view in first.views
            if view.pool.node_name and not view.pool.problem
            for spec in view.pool.slices
        ),
    )


def _hami_gpus(node: NodeInfo) -> Gpus | None:
    if not node.shared_gpus.by_hami:
        return None
    card = min(node.cards, key=lambda card: card.memory)
    count, slots = min(len(node.cards), 128), min(max(card.slots, 1), 1024)
    return Gpus(card.model, count, replicas=slots, shared_by="hami", memory=Quantity(f"{max(card.memory, 1)}Mi"))


def _as_new(device: Device, stand_ins: dict[str, str]) -> Device:
    """Without health taints, and with stand-ins for identifiers: equal ones stay equal, but no selector names them."""
    attributes = {
        name: Attribute(string=stand_ins.setdefault(value.string, f"id-of-a-new-node-{len(stand_ins)}"))
        if value.string and is_identifier(name)
        else value
        for name, value in device.attributes.items()
    }
    return replace(device, attributes=attributes, taints=())
