"""What takes the place of an object that cannot be decoded, made from those of its fields that can."""

from typing import Any

import msgspec
from msgspec.structs import fields, replace

from gpuscale.model.codec import decode_as
from gpuscale.model.dra import (
    AllocatedDevice,
    AllocatedDevices,
    Allocation,
    ClaimStatus,
    Consumer,
    PoolReference,
    ResourceClaim,
    ResourceSlice,
    SliceSpec,
)
from gpuscale.model.json_repair import Data
from gpuscale.model.kinds import Kind
from gpuscale.model.meta import NodeSelector, Object, ObjectMeta
from gpuscale.model.nodes import DEVICES_SEEN, Node, NodeSpec, NodeStatus
from gpuscale.model.pods import Gate, Pod, PodSpec
from gpuscale.model.quantity import Quantity
from gpuscale.planning.scale_down.blocking_pods import SAFE_TO_EVICT

_Fields = dict[str, msgspec.Raw]


def salvage(kind: Kind, data: Data) -> tuple[str, Object | None]:
    """The object's key, which is empty if even that is lost, and its stand-in if it has one."""
    meta = _readable(ObjectMeta, _at(data, msgspec.Raw, "metadata"))
    if not meta.name or (kind.namespaced and not meta.namespace):
        return "", None
    make = _MAKERS.get(kind.struct)
    key = f"{meta.namespace}/{meta.name}" if kind.namespaced else meta.name
    return key, make(meta, data) if make else None


def _at(data: Data | None, shape: Any, *path: str) -> Any:
    """None where it is absent or cannot be decoded."""
    try:
        for name in path:
            data = decode_as(_Fields, data or b"").get(name)
        return decode_as(shape, data or b"")
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def _readable(struct: Any, data: Data | None) -> Any:
    """The struct, with defaults for the fields that cannot be decoded."""
    written = _at(data, _Fields) or {}
    values = {field.name: _at(written.get(field.encode_name), field.type) for field in fields(struct)}
    return struct(**{name: value for name, value in values.items() if value is not None})


def _pod(meta: ObjectMeta, data: Data) -> Pod | None:
    """It keeps the node that it has, and brings none."""
    spec = _at(data, _Fields, "spec")
    node = None if spec is None else _at(spec.get("nodeName", b'""'), str)
    if node is None:
        return None
    meta = replace(meta, annotations={SAFE_TO_EVICT: "false"})
    return Pod(meta, PodSpec(node_name=node, scheduling_gates=(Gate("gpuscale.dev/unreadable"),)))


def _node(meta: ObjectMeta, data: Data) -> Node:
    """Its machine has a node, which counts towards limits. Neither ready nor starting, it takes no pods."""

    def amounts(name: str) -> dict[str, Quantity]:
        written = _at(data, _Fields, "status", name) or {}
        return {resource: amount for resource, raw in written.items() if (amount := _at(raw, Quantity))}

    meta = replace(meta, annotations={DEVICES_SEEN: "true", **meta.annotations})
    spec = replace(_readable(NodeSpec, _at(data, msgspec.Raw, "spec")), unschedulable=True)
    return Node(meta, spec, NodeStatus(amounts("capacity"), amounts("allocatable")))


def _slice(meta: ObjectMeta, data: Data) -> ResourceSlice | None:
    """It makes its pool incomplete. With no slice at all, its node would seem never to have offered its devices."""
    driver, pool = _at(data, str, "spec", "driver"), _readable(PoolReference, _at(data, msgspec.Raw, "spec", "pool"))
    node, selector = _at(data, str, "spec", "nodeName"), _at(data, NodeSelector, "spec", "nodeSelector")
    if not (driver and (node or selector)):
        return None
    # Only the newest generation counts, so the pool's other slices cannot complete it.
    pool = PoolReference(pool.name, pool.generation + 1, max(pool.resource_slice_count, 1) + 1)
    return ResourceSlice(meta, SliceSpec(driver, pool=pool, node_name=node or "", node_selector=selector))


def _claim(meta: ObjectMeta, data: Data) -> ResourceClaim | None:
    """It holds the devices that it was allocated. One with none has no stand-in, or its pod would seem to need none."""
    allocation = _at(data, msgspec.Raw, "status", "allocation")
    if allocation is None or bytes(allocation) == b"null":
        return None
    results = _at(allocation, list[msgspec.Raw], "devices", "results") or ()
    devices = AllocatedDevices(tuple(_readable(AllocatedDevice, result) for result in results))
    consumers = _at(data, tuple[Consumer, ...], "status", "reservedFor") or ()
    status = ClaimStatus(Allocation(devices, _at(allocation, NodeSelector, "nodeSelector")), consumers)
    return ResourceClaim(meta, status=status)


_MAKERS = {Pod: _pod, Node: _node, ResourceSlice: _slice, ResourceClaim: _claim}
