"""Stands a group's template up as hosts in the scheduler model."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gpuscale.clusterstate.fit import NO_DEVICES, Fit, measure_devices, with_resources
from gpuscale.clusterstate.nodes import NodeState
from gpuscale.hardware.accelerators import is_extended, resource_vendor
from gpuscale.hardware.daemons import daemon_key
from gpuscale.hardware.full_devices import charges_of
from gpuscale.hardware.inventory import ANY_GPU, InventoryCache
from gpuscale.hardware.taints import is_startup_taint
from gpuscale.hardware.templates import Template, by_driver, slice_specs
from gpuscale.model.config import NodeGroup
from gpuscale.model.meta import Labels, nodes_labelled
from gpuscale.model.nodes import NodeStatus
from gpuscale.model.pods import Pod
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.dra.allocator import DeviceAllocation
from gpuscale.scheduling.dra.pools import Pool
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.pod_classes import PodClass
from gpuscale.scheduling.refusal import Refusal

NEW = "(new)"
"""Ends the names of nodes that do not exist yet. No real node or pool can have it."""


class TemplateNode:
    def __init__(
        self,
        cluster: Cluster,
        group: NodeGroup,
        template: Template,
        daemons: Sequence[Pod],
        inventories: InventoryCache,
    ) -> None:
        self.template = template
        self._cluster = cluster
        self._group = group
        self._layouts = {
            driver: cluster.devices.builder.layout(slice_specs(slices, NEW), template.unknown_attributes(driver))
            for driver, slices in template.slices.items()
        }
        self._spanning = by_driver(group.spec.unit.resource_slices) if group.spec.unit else {}
        self._fits: dict[PodClass, Fit | Refusal] = {}
        self._device_fits: dict[object, Fit | Refusal] = {}
        self.daemons: list[Pod] = []
        for pod in daemons:
            cluster.topology.expect(pod)
        with cluster.trial():
            node = self.add_unit(group.name)[0]
            self.daemons = [
                p for p in daemons if not cluster.pod_classes.class_of(p, as_replacement=True).rules.refusals(node)
            ]
            self.inventory = inventories.inventory(node)
            self.allocatable = node.allocatable
            self._sample = NodeInfo(node.node, self.daemons, ())
            spanning = [v.pool for v in node.views if v.pool.key[1].endswith(NEW) and not v.own]
        layouts = (pool.layout for pool in spanning)
        self.unit_charges = charges_of(d for each in layouts for d in inventories.full_devices(each, each.everything))
        """What the devices that span a unit consume, once for the whole unit."""

    def fit(self, pod_class: PodClass, labels: Labels) -> Fit | Refusal:
        """How a kind of pod fits a new node of its own, leaving aside the rules about other pods."""
        if labels or any(use.shared_as for use in pod_class.claims):
            with self._cluster.trial():
                node = self.add_unit(f"{self._group.name}#trial", labels)[0]
                return self._fit(pod_class, node, None)
        fit = self._fits.get(pod_class)
        if fit is None:
            if len(self._fits) > 20_000:
                self._fits.clear()
                self._device_fits.clear()
            fit = self._fit(pod_class, self._sample, self._device_fits)
            if (
                not (pod_class.claims or pod_class.through_dra)
                or (pod_class.claims, *pod_class.through_dra.values()) in self._device_fits
            ):
                self._fits[pod_class] = fit
        return fit

    def _fit(self, pod_class: PodClass, node: NodeInfo, known: dict[object, Fit | Refusal] | None) -> Fit | Refusal:
        cluster = self._cluster
        if refusal := cluster.filters.refusal_when_alone(pod_class, node):
            return refusal
        key = pod_class.claims, *pod_class.through_dra.values()
        devices = (known or {}).get(key) if pod_class.claims or pod_class.through_dra else NO_DEVICES
        if devices is None:
            with cluster.trial():
                fresh = node if known is None else self.add_unit(f"{self._group.name}#trial")[0]
                devices = measure_devices(cluster, pod_class, fresh)
            # Devices beyond the node come and go with the rest of the cluster.
            if known is not None and all(view.pool.key[1].endswith(NEW) for view in fresh.views):
                known[key] = devices
        return devices if isinstance(devices, Refusal) else with_resources(devices, pod_class, node)

    def add_unit(self, name: str, labels: Labels | None = None) -> list[NodeInfo]:
        """The smallest purchase: one node, or all the nodes of a multi-host unit."""
        unit = self._group.spec.unit
        if unit is None:
            return [self.add_node(name, labels)]
        unit_id = (labels or {}).get(unit.label, f"{name} {NEW}")
        pools = self.spanning_pools(unit_id)
        return [self.add_node(f"{name}-{i}", {unit.label: unit_id, **(labels or {})}, pools) for i in range(unit.size)]

    def spanning_pools(self, unit_id: str, except_drivers: Iterable[str] = ()) -> list[Pool]:
        unit = self._group.spec.unit
        reach = nodes_labelled({unit.label: unit_id} if unit else {})
        return [
            self._cluster.devices.builder.build(
                [replace(s, node_selector=reach) for s in slice_specs(slices, f"{unit_id} {NEW}")]
            )
            for driver, slices in self._spanning.items()
            if driver not in except_drivers
        ]

    def add_node(self, name: str, labels: Labels | None = None, spanning: Iterable[Pool] = ()) -> NodeInfo:
        name = f"{name} {NEW}"
        pools = [Pool((driver, name), layout, node_name=name) for driver, layout in self._layouts.items()]
        node = self._cluster.add_node(self.template.node(name, labels), [*pools, *spanning])
        self._start_daemons(node, self.daemons)
        return node

    def as_initialized(
        self, node_state: NodeState, labels: Labels, spanning: Iterable[Pool] = (), *, awaited: bool
    ) -> NodeInfo:
        """Replace a starting node with what it is about to become.

        An unforeseen taint may be one that goes with the boot. A node that is `awaited` has the benefit of that doubt.
        """
        node, name, offered = node_state.info.node, node_state.info.name, node_state.inventory.offered
        allocatable = dict(node.allocatable)
        for resource, amount in self.template.allocatable.items():
            renamed = resource_vendor(resource) and ANY_GPU in offered
            if resource not in allocatable or (is_extended(resource) and resource not in offered):
                allocatable |= {} if renamed else {resource: amount}
        startup = self._group.spec.startup_taints
        taints = tuple(
            t for t in node.spec.taints if not is_startup_taint(t, startup) and "kubernetes.io/un" not in t.key
        )
        if awaited:
            taints = tuple(t for t in taints if any(t.key == known.key for known in self.template.taints))
        node = replace(
            node,
            metadata=replace(node.metadata, labels={**self.template.labels, **labels, **node.metadata.labels}),
            spec=replace(node.spec, taints=taints),
            status=NodeStatus(allocatable, allocatable),
        )
        pools = [Pool((d, name), layout, node_name=name) for d, layout in self._layouts.items() if d not in offered]
        self._cluster.remove_node(node_state.info)
        node_info = self._cluster.add_node(node, [*pools, *spanning], node_state.pods)
        running = {daemon_key(pod) for pod in node_state.pods if pod.belongs_to_node}
        self._start_daemons(node_info, [pod for pod in self.daemons if daemon_key(pod) not in running])
        return node_info

    def _start_daemons(self, node: NodeInfo, pods: Iterable[Pod]) -> None:
        cluster = self._cluster
        for pod in pods:
            pod_class = cluster.pod_classes.class_of(pod, as_replacement=True)
            allocation = cluster.filters.devices(pod_class, node)
            cluster.occupy(pod_class, [pod], node, allocation if isinstance(allocation, DeviceAllocation) else None)
