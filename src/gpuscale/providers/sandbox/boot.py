"""What a fake node publishes at each stage of its boot. The sandbox and the simulator both follow it."""

import zlib
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpuscale.hardware.prediction import AFTER_BOOT_LABELS
from gpuscale.hardware.taints import is_startup_taint
from gpuscale.hardware.templates import CATALOG, Template, by_driver
from gpuscale.model.config import NodeGroupSpec, SandboxProvider
from gpuscale.model.dra import SliceContents
from gpuscale.model.meta import Condition, NodeSelector, ObjectMeta, Taint, nodes_labelled
from gpuscale.model.nodes import HOLD_TAINT, HOSTNAME, Node, NodeSpec, NodeStatus
from gpuscale.model.quantity import is_extended
from gpuscale.providers.sandbox.driver import as_published, version_labels

_READY = (Condition("Ready", "True"),)


class Boot:
    def __init__(self, spec: NodeGroupSpec, template: Template, settings: SandboxProvider) -> None:
        self._spec = spec
        self._template = template
        self._settings = settings

    def registered(self, name: str, provider_id: str, unit_id: str) -> Node:
        """Ready, with none of what its driver and feature discovery will add."""
        template, unit = self._template, self._spec.unit
        labels = {key: value for key, value in template.labels.items() if not self._comes_later(key)}
        own = unit_id if unit else name
        labels |= template.own_labels(own[-63:], zlib.crc32(own.encode()))
        labels |= {HOSTNAME: name, **({unit.label: unit_id} if unit else {})}
        waiting = dict.fromkeys((*self._spec.startup_taints, *[HOLD_TAINT] * self._settings.hold))
        taints = (*template.taints, *(Taint(key, effect="NoSchedule") for key in waiting))
        resources = {resource: amount for resource, amount in template.allocatable.items() if not is_extended(resource)}
        return Node(
            ObjectMeta(name, labels=labels),
            NodeSpec(taints, provider_id=provider_id),
            NodeStatus(resources, resources, _READY),
        )

    def started(self, node: Node) -> Node:
        """Once its driver is up. The hold is not the driver's to remove."""
        labels = {**self._template.labels, **node.metadata.labels}
        if "nvidia.com/gpu.present" in labels:
            labels = version_labels(self._settings.driver_version) | labels
        startup = self._spec.startup_taints
        taints = tuple(t for t in node.spec.taints if t.key == HOLD_TAINT or not is_startup_taint(t, startup))
        resources = node.allocatable | {k: v for k, v in self._template.allocatable.items() if is_extended(k)}
        return Node(
            replace(node.metadata, labels=labels, annotations=self._template.annotations | node.metadata.annotations),
            replace(node.spec, taints=taints),
            NodeStatus(resources, resources, _READY),
        )

    def pools(
        self, node: Node, *, completes_unit: bool
    ) -> Iterator[tuple[str, Sequence[SliceContents], NodeSelector | None]]:
        """Each pool's name and slices, with the nodes that it spans if it is not this one's alone."""
        for slices in self._template.slices.values():
            yield node.name, as_published(slices, node.name, self._settings.driver_version), None
        if completes_unit and (unit := self._spec.unit):
            unit_id = node.metadata.labels[unit.label]
            for slices in by_driver(unit.resource_slices).values():
                yield f"unit-{unit_id}", slices, nodes_labelled({unit.label: unit_id})

    def _comes_later(self, label: str) -> bool:
        return self._template.origins.get(label) == CATALOG and label.startswith(AFTER_BOOT_LABELS)
