"""The nodes that a check looks at, and their properties."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from gpuscale.clusterstate.state import ClusterState
from gpuscale.clusterstate.template_nodes import unused_name
from gpuscale.hardware.gpu_sets import GpuSet
from gpuscale.model.nodes import Node, NodeSystemInfo
from gpuscale.model.quantity import NANO
from gpuscale.model.wording import nearest
from gpuscale.preflight.results import CheckError

_RESOURCES = {"cpu": "cpu", "memory": "memory", "pod": "pods", "ephemeralStorage": "ephemeral-storage"}
NODE_PROPERTIES = tuple(name + side for name in _RESOURCES for side in ("Capacity", "Allocatable"))
NAMED_PROPERTIES = ("resourceCapacity", "resourceAllocatable")
GPU_COUNTS = {"gpuCapacity": "physical", "gpuAllocatable": "healthy", "gpuFree": "free"}
PROPERTIES = (*NODE_PROPERTIES, *NAMED_PROPERTIES, *GPU_COUNTS, "gpuMemory")


class Candidate(NamedTuple):
    """A real node, or the `copies` that a group could still add."""

    node: Node
    gpus: tuple[GpuSet, ...] = ()
    copies: int = 1

    @property
    def hides_memory(self) -> bool:
        return any(not each.memory and each.via != "none" for each in self.gpus)

    def amounts(self, name: str, resource_name: str) -> list[tuple[int, int]]:
        """A property's values in billionths, each with how often it occurs. gpuMemory has one for each GPU."""
        if name in GPU_COUNTS:
            return [(sum(getattr(each, GPU_COUNTS[name]) for each in self.gpus) * NANO, self.copies)]
        if name == "gpuMemory":
            return [(g.memory * NANO, g.physical * self.copies) for g in self.gpus if g.memory and g.via != "none"]
        side = self.node.status.capacity if name.endswith("Capacity") else self.node.allocatable
        if name in NAMED_PROPERTIES:
            return [(side[resource_name].nano, self.copies)] if resource_name in side else []
        amount = side.get(_RESOURCES[name.removesuffix("Capacity").removesuffix("Allocatable")])
        return [(amount.nano if amount else 0, self.copies)]


def require_property(name: str, resource_name: str) -> None:
    if name not in PROPERTIES:
        raise CheckError(f"there is no property {name or '()'}; the nearest is {nearest(name, PROPERTIES, 0)}")
    if name in NAMED_PROPERTIES and not resource_name:
        raise CheckError(f"{name} needs filters.resourceName")


def real_nodes(state: ClusterState) -> list[Candidate]:
    """GPUs that are offered both by a plugin and through DRA have a second set, with none of its own."""
    return [
        Candidate(each.info.node, tuple(g for g in each.inventory.gpus if g.physical)) for each in state.nodes.values()
    ]


def future_nodes(state: ClusterState, notes: list[str]) -> Iterator[Candidate]:
    if not state.groups:
        notes.append("includeNodeGroups is set, and no NodeGroup is known; give them with -f")
    notes += (f"{fault}; it is not counted" for fault in state.errors)
    for name, group in state.groups.items():
        room = group.spec.max_size - len(group.nodes)
        if room > 0 and (obstacle := "it is paused" if group.spec.paused else group.template.problem):
            notes.append(f"NodeGroup {name} is not counted: {obstacle}")
        elif room > 0:
            node = group.template.node(unused_name(name))
            status = replace(node.status, node_info=NodeSystemInfo(node.metadata.labels.get("kubernetes.io/arch", "")))
            gpus = tuple(each for each in group.template_node.inventory.gpus if each.physical)
            yield Candidate(replace(node, status=status), gpus, room)
