"""How a simulated machine registers as a node, gets its devices, and goes."""

from msgspec.structs import replace

from gpuscale.clusterstate.state import GroupInfo
from gpuscale.hardware.accelerators import is_extended
from gpuscale.hardware.taints import is_startup_taint
from gpuscale.hardware.templates import by_driver, slice_specs
from gpuscale.model.config import SandboxProvider
from gpuscale.model.dra import ResourceSlice, SliceSpec
from gpuscale.model.duration import Duration
from gpuscale.model.meta import Condition, ObjectMeta, Taint, node_named, nodes_labelled
from gpuscale.model.nodes import HOLD_TAINT, HOSTNAME, Node, NodeSpec, NodeStatus
from gpuscale.model.pods import Affinity, NodeAffinity, Pod, PodStatus
from gpuscale.providers.sandbox.driver import as_published, version_labels
from gpuscale.simulation.cluster import claims
from gpuscale.simulation.cluster.controllers import RUNNING, Controllers
from gpuscale.simulation.cluster.world import World

CLOUD = SandboxProvider(boot_time=Duration("90s"), driver_time=Duration("2m"), hold=False)
"""For groups that name a real provider, or none."""
_READY = (Condition("Ready", "True"),)


class Machines:
    """Those of one group. They look as the group's template did at the start."""

    def __init__(self, world: World, controllers: Controllers, group: GroupInfo) -> None:
        self._world = world
        self._controllers = controllers
        self._spec = group.group.spec
        self._template = group.template
        self._daemons = group.template_node.daemons
        self.has_driver = bool(group.template.awaited or set(self._spec.startup_taints) - {HOLD_TAINT})
        """Whether a node that has registered has anything still to wait for."""
        self._slices: dict[str, list[str]] = {}
        self.settings = (self._spec.provider and self._spec.provider.sandbox) or CLOUD

    def register(self, name: str, provider_id: str, unit_id: str) -> None:
        template, world = self._template, self._world
        labels = {**template.labels, HOSTNAME: name, **({self._spec.unit.label: unit_id} if self._spec.unit else {})}
        waiting = dict.fromkeys((*self._spec.startup_taints, *[HOLD_TAINT] * self.settings.hold))
        taints = (*template.taints, *(Taint(key, effect="NoSchedule") for key in waiting))
        resources = {resource: amount for resource, amount in template.allocatable.items() if not is_extended(resource)}
        spec, status = NodeSpec(taints, provider_id=provider_id), NodeStatus(resources, resources, _READY)
        world.put_node(Node(world.born(ObjectMeta(name, labels=labels)), spec, status))
        for daemon in self._daemons:
            if not daemon.spec.resource_claims:
                world.put_pod(Pod(self._daemon_meta(daemon, name), replace(daemon.spec, node_name=name), RUNNING))

    def start_driver(self, name: str, *, completes_unit: bool) -> None:
        template, world = self._template, self._world
        node = world.snapshot.all(Node)[name]
        for slices in template.slices.values():
            specs = slice_specs(as_published(slices, name, self.settings.driver_version), name)
            self._publish(name, [replace(spec, node_name=name) for spec in specs])
        if completes_unit and (unit := self._spec.unit):
            unit_id = node.metadata.labels[unit.label]
            reach = nodes_labelled({unit.label: unit_id})
            for slices in by_driver(unit.resource_slices).values():
                self._publish(name, [replace(s, node_selector=reach) for s in slice_specs(slices, f"unit-{unit_id}")])
        labels = {**template.labels, **node.metadata.labels}
        if "nvidia.com/gpu.present" in labels:
            labels = version_labels(self.settings.driver_version) | labels
        startup = self._spec.startup_taints
        taints = tuple(t for t in node.spec.taints if t.key == HOLD_TAINT or not is_startup_taint(t, startup))
        resources = {**node.allocatable, **{k: v for k, v in template.allocatable.items() if is_extended(k)}}
        meta, spec = replace(node.metadata, labels=labels), replace(node.spec, taints=taints)
        world.put_node(Node(meta, spec, NodeStatus(resources, resources, _READY)))
        for daemon in self._daemons:
            if daemon.spec.resource_claims:  # only the scheduler can allocate its devices
                pinned = replace(daemon.spec, affinity=Affinity(NodeAffinity(node_named(name))))
                pod = Pod(self._daemon_meta(daemon, name), pinned, PodStatus("Pending"))
                world.put_pod(claims.with_claims(pod, world.snapshot))

    def adopt(self, names: set[str]) -> None:
        """Take over the slices of nodes that were there at the start."""
        for key, published in self._world.snapshot.all(ResourceSlice).items():
            if published.spec.node_name in names:
                self._slices.setdefault(published.spec.node_name, []).append(key)

    def withdraw_slices(self, name: str) -> None:
        for key in self._slices.pop(name, ()):
            self._world.snapshot.remove(ResourceSlice, key)

    def remove(self, name: str) -> None:
        world = self._world
        unplaced = (world.snapshot.get(Pod, f"{pod.key}-{name}") for pod in self._daemons if pod.spec.resource_claims)
        for pod in [*world.snapshot.pods_on(name).values(), *filter(None, unplaced)]:
            if pod.belongs_to_node:
                world.remove_pod(pod)
            else:
                self._controllers.terminate(pod.key, grace=0)
        self.withdraw_slices(name)
        world.remove_node(name)

    def _daemon_meta(self, daemon: Pod, node: str) -> ObjectMeta:
        return self._world.born(replace(daemon.metadata, name=f"{daemon.name}-{node}"))

    def _publish(self, node: str, specs: list[SliceSpec]) -> None:
        for place, spec in enumerate(specs):
            name = f"{spec.pool.name}-{place:03}-{spec.driver}"
            self._world.snapshot.put(ResourceSlice(ObjectMeta(name), spec))
            self._slices.setdefault(node, []).append(name)
