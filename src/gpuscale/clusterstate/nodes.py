"""Where a node is in its life, judged from the node alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from gpuscale.hardware.accelerators import is_accelerator
from gpuscale.hardware.inventory import ANY_GPU, Inventory
from gpuscale.hardware.taints import is_startup_taint
from gpuscale.hardware.templates import Template
from gpuscale.model.nodes import DEVICES_SEEN, DRAIN_TAINT, HOLD_TAINT
from gpuscale.model.pods import Pod
from gpuscale.scheduling.node_info import Host
from gpuscale.scheduling.requests import footprint_of


class Phase(Enum):
    READY = "ready"
    STARTING = "starting"
    UNREADY = "unready"
    DEVICES_MISSING = "devices-missing"
    FAILED_BOOT = "failed-boot"
    UNWANTED = "unwanted"
    LEAVING = "leaving"


@dataclass(eq=False, slots=True)
class NodeFacts:
    """Taken once for each version of a node, before any trial placement."""

    host: Host
    inventory: Inventory
    group: str
    pods: list[Pod]
    created: float
    ready: bool
    held: bool
    draining: bool
    lowest_priority: int
    has_ending_pods: bool
    phase: Phase = Phase.READY
    _workload: list[Pod] | None = None

    @classmethod
    def of(cls, host: Host, inventory: Inventory, group: str) -> "NodeFacts":
        node = host.node
        held, draining = node.has_taint(HOLD_TAINT), node.has_taint(DRAIN_TAINT)
        lowest = min([pod.spec.priority or 0 for pod in host.pods], default=0)
        ending = any(pod.metadata.deletion_timestamp for pod in host.pods)
        return cls(host, inventory, group, host.pods, node.metadata.created, node.ready, held, draining, lowest, ending)

    @property
    def workload(self) -> list[Pod]:
        """The pods that would have to go elsewhere."""
        if self._workload is None:
            self._workload = [p for p in self.pods if not p.belongs_to_node and p.metadata.deletion_timestamp is None]
        return self._workload

    @property
    def hides_gpus(self) -> bool:
        """It has GPU hardware, by its labels or its capacity, and offers none."""
        return bool(self.inventory.gpus) and ANY_GPU not in self.inventory.offered

    def has_started(self, template: Template, startup_taints: Sequence[str]) -> bool:
        """Whether at most the hold still keeps pods off it."""
        starting = any(t.key != HOLD_TAINT and is_startup_taint(t, startup_taints) for t in self.host.taints)
        return self.ready and not starting and not self.awaits(template)

    def awaits(self, template: Template) -> bool:
        offered = self.inventory.offered
        return not template.awaited <= offered or self.hides_gpus or self.inventory.broken_pool is not None


def phase_of(facts: NodeFacts, template: Template, startup_taints: Sequence[str], *, young: bool) -> Phase:
    host = facts.host
    booted = DEVICES_SEEN in host.node.metadata.annotations
    if not facts.ready:
        return Phase.STARTING if young and not booted else Phase.UNREADY
    lacking = not template.required <= facts.inventory.offered or facts.hides_gpus
    if lacking and (booted or _pods_hold_devices(facts) or (not young and _shows_traces_of_devices(host))):
        # A pool that is being republished has its own name.
        return Phase.READY if facts.inventory.broken_pool else Phase.DEVICES_MISSING
    tainted = bool(host.taints) and any(
        t.key != HOLD_TAINT and is_startup_taint(t, startup_taints) for t in host.taints
    )
    if young and not booted and (tainted or facts.awaits(template)):
        return Phase.STARTING
    if not facts.inventory.broken_pool and not template.required <= facts.inventory.offered:
        return Phase.FAILED_BOOT
    if tainted:
        return Phase.UNREADY if booted else Phase.FAILED_BOOT
    return Phase.STARTING if facts.held else Phase.READY


def _pods_hold_devices(facts: NodeFacts) -> bool:
    return any(
        pod.spec.resource_claims or any(map(is_accelerator, footprint_of(pod).requests)) for pod in facts.workload
    )


def _shows_traces_of_devices(host: Host) -> bool:
    """The kubelet keeps a resource's name after its plugin has gone, and the GPU Operator labels an upgrade."""
    return (
        any(map(is_accelerator, host.node.status.capacity))
        or host.labels.get("nvidia.com/gpu-driver-upgrade-state", "") not in ("", "upgrade-done")
        or any(k.startswith("nvidia.com/gpu.deploy.") and v.startswith("paused-") for k, v in host.labels.items())
        or host.labels.get("nvidia.com/mig.config.state") in ("pending", "rebooting")
    )
