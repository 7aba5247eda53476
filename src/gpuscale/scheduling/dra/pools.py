"""Pools: which nodes reach their devices, and who holds them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from msgspec.structs import replace

from gpuscale.model.codec import fingerprint
from gpuscale.model.dra import AllocatedDevice, Attribute, Device, DeviceClass, DeviceTaintRule, SliceSpec
from gpuscale.model.meta import Labels, NodeSelector, node_named
from gpuscale.scheduling.dra.layout import DeviceUsage, Layout

PoolKey = tuple[str, str]
"""Driver and pool name."""


class Pool:
    __slots__ = ("is_template", "key", "layout", "node_name", "problem", "slices", "usage")

    def __init__(
        self,
        key: PoolKey,
        layout: Layout,
        slices: Sequence[SliceSpec] = (),
        node_name: str = "",
        *,
        is_template: bool = False,
    ) -> None:
        self.is_template = is_template
        """Whether it belongs to nodes that do not exist yet."""
        self.key = key
        self.layout = layout
        self.slices = slices
        self.node_name = node_name
        """Set where the whole pool is on one node."""
        self.usage = DeviceUsage()
        self.problem = layout.problem
        if slices and len(slices) != slices[0].pool.resource_slice_count:
            pool = slices[0].pool
            self.problem = f"generation {pool.generation} has {len(slices)} of its {pool.resource_slice_count} slices"

    def __str__(self) -> str:
        return "/".join(self.key)

    def record(self, results: Iterable[AllocatedDevice], sign: int = 1) -> None:
        """Record allocated devices as used, or with a sign of -1 as free again."""
        usage, layout = self.usage, self.layout
        for result in results:
            index = layout.index_of.get(result.device)
            if index is None or result.admin_access:
                continue
            device = layout.devices[index]
            if device.allow_multiple_allocations and (result.share_id or result.consumed_capacity):
                consumed = result.consumed_capacity or {}
                amounts = [consumed[name].nano if name in consumed else 0 for name in device.capacity]
                usage = usage.with_share(index, amounts, sign)
            else:
                usage = DeviceUsage(usage.taken | 1 << index if sign > 0 else usage.taken & ~(1 << index), usage.shares)
        self.usage = usage

    def node_selector_of(self, index: int) -> NodeSelector | None:
        """The nodes that can use this device. None means all."""
        if self.node_name:
            return node_named(self.node_name)
        for spec in self.slices:
            if index < len(spec.devices):
                source = spec.devices[index] if spec.per_device_node_selection else spec
                return node_named(source.node_name) if source.node_name else source.node_selector
            index -= len(spec.devices)
        return None

    def view_from(self, name: str, labels: Labels) -> "View | None":
        everything = self.layout.everything
        if self.node_name:
            return View(self, everything, everything, everything) if name == self.node_name else None
        listed = visible = own = start = 0
        relevant = False
        for spec in self.slices:
            span = ((1 << len(spec.devices)) - 1) << start
            if spec.per_device_node_selection:
                for index, device in enumerate(spec.devices, start):
                    visible |= _reaches(device, name, labels) << index
                    own |= (device.node_name == name) << index
            elif _reaches(spec, name, labels):
                relevant = True
                visible |= span
                own |= span if spec.node_name else 0
            listed |= span if visible & span else 0
            start += len(spec.devices)
        return View(self, listed, visible, own) if relevant or visible else None


class View(NamedTuple):
    """A pool as one node sees it."""

    pool: Pool
    listed: int
    """Devices in a slice that targets the node. The scheduler runs selectors on all of these."""
    visible: int
    own: int


def _reaches(source: SliceSpec | Device, name: str, labels: Labels) -> bool:
    if source.node_name:
        return source.node_name == name
    return source.all_nodes or (source.node_selector is not None and source.node_selector.matches(name, labels))


class PoolBuilder:
    """Makes pools from slices, with the cluster's taint rules applied."""

    def __init__(self, rules: Iterable[DeviceTaintRule], classes: Mapping[str, DeviceClass]) -> None:
        self._rules = [rule.spec for rule in rules]
        self._classes = classes
        self._layouts: WeakValueDictionary[bytes, Layout] = WeakValueDictionary()

    def build(self, slices: Sequence[SliceSpec], *, is_template: bool = False) -> Pool:
        """`slices` are those of one pool, in the order of their names. Only the newest generation counts."""
        newest = max(spec.pool.generation for spec in slices)
        slices = [spec for spec in slices if spec.pool.generation == newest]
        nodes = {spec.node_name for spec in slices}
        key = slices[0].driver, slices[0].pool.name
        return Pool(key, self.layout(slices), slices, nodes.pop() if len(nodes) == 1 else "", is_template=is_template)

    def layout(self, slices: Sequence[SliceSpec], unknown: Mapping[str, Attribute] | None = None) -> Layout:
        if self._rules:
            slices = [replace(spec, devices=tuple(self._tainted(spec, d) for d in spec.devices)) for spec in slices]
        key = fingerprint((slices[0].driver, [(spec.devices, spec.shared_counters) for spec in slices], unknown))
        layout = self._layouts.get(key)
        if layout is None:
            layout = self._layouts[key] = Layout(slices, unknown)
        return layout

    def _tainted(self, spec: SliceSpec, device: Device) -> Device:
        for rule in self._rules:
            aim = rule.device_selector
            if aim is None or not (
                aim.driver in ("", spec.driver) and aim.pool in ("", spec.pool.name) and aim.device in ("", device.name)
            ):
                continue
            # Only 1.34 has classes and selectors in its rules.
            device_class = self._classes.get(aim.device_class_name)
            if aim.device_class_name and device_class is None:
                continue
            selectors = (*(device_class.spec.selectors if device_class else ()), *aim.selectors)
            expressions = [selector.cel.expression for selector in selectors if selector.cel]
            if not expressions or Layout([replace(spec, devices=())]).select(expressions, device) is True:
                device = replace(device, taints=(*device.taints, rule.taint))
        return device
