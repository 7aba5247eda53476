"""The provider that stands in for every group's own."""

from functools import partial

from msgspec.structs import replace

from gpuscale.clusterstate.nodes import Phase
from gpuscale.clusterstate.state import GroupInfo
from gpuscale.model.config import NodeTemplate
from gpuscale.model.machines import Failure, GroupReport, Machine
from gpuscale.model.nodes import Node
from gpuscale.simulation.cluster.controllers import Controllers
from gpuscale.simulation.cluster.machines import Machines
from gpuscale.simulation.cluster.world import World
from gpuscale.simulation.meter import Meter
from gpuscale.simulation.workload.jobs import stock_outs


class SimulatedProvider:
    """A machine is paid for from the request until it is deleted."""

    def __init__(self, world: World, controllers: Controllers, meter: Meter, group: GroupInfo) -> None:
        self._world = world
        self._meter = meter
        self._group = group.group
        self._gpus = group.template_node.inventory.physical_gpus
        self._machines = Machines(world, controllers, group)
        self.stock_outs = stock_outs(group.group.metadata.annotations)
        self._nodes: dict[str, str] = {}
        """Each machine's providerID, and the name that its node has or will have."""
        self._made = 0
        self._unit: list[str] = []
        """The nodes of the newest multi-host unit."""
        self._adopt(group)
        self._target = len(self._nodes)
        self._report: GroupReport | None = None

    def report(self) -> GroupReport:
        if self._report is None:
            have, want = len(self._nodes), self._target
            failure = Failure("stock-out", f"{have} of {want} machines in stock") if want > have else None
            self._report = GroupReport(want, tuple(map(Machine, self._nodes)), failure)
        return self._report

    def grow(self, target: int) -> None:
        self._target, self._report = max(self._target, target), None
        stock, elapsed = self._machines.settings.stock, self._world.clock.elapsed
        if not any(start <= elapsed < end for start, end in self.stock_outs):
            while len(self._nodes) < (self._target if stock is None else min(self._target, stock)):
                self._make()

    def delete(self, provider_id: str) -> None:
        if name := self._nodes.pop(provider_id, None):
            self._target, self._report = self._target - 1, None
            self._unit = [] if name in self._unit else self._unit
            self._meter.note_deleted(name)
            self._world.clock.after(0, partial(self._machines.remove, name))

    def take_back(self) -> None:
        self._target, self._report = len(self._nodes), None

    def template(self) -> NodeTemplate | None:
        return None

    def _adopt(self, group: GroupInfo) -> None:
        self._machines.adopt({node_state.name for node_state in group.nodes})
        for node_state in group.nodes:
            node = node_state.object
            provider_id = node.spec.provider_id
            if not provider_id or provider_id in self._nodes:
                provider_id = self._provider_id(node.name)
            self._world.put_node(replace(node, spec=replace(node.spec, provider_id=provider_id)))
            self._nodes[provider_id] = node.name
            self._meter.note_machine(node.name, group.name, node_state.inventory.physical_gpus or self._gpus, new=False)
            if node_state.phase is Phase.STARTING:
                self._await_driver(provider_id, completes_unit=False)

    def _provider_id(self, name: str) -> str:
        return f"simulated://{self._group.name}/{name}"

    def _make(self) -> None:
        while (name := f"{self._group.name}-{self._made}") in self._world.snapshot.all(Node):
            self._made += 1
        self._made += 1
        self._unit = [*self._unit, name] if len(self._unit) < self._group.unit_size else [name]
        self._nodes[self._provider_id(name)] = name
        self._meter.note_machine(name, self._group.name, self._gpus, new=True)
        self._world.clock.after(self._machines.settings.boot_time.seconds, partial(self._boot, name, self._unit))

    def _boot(self, name: str, unit: list[str]) -> None:
        if (provider_id := self._provider_id(name)) in self._nodes:
            self._machines.register(name, provider_id, unit[0])
            if self._machines.has_driver:
                self._await_driver(provider_id, completes_unit=len(unit) == self._group.unit_size)

    def _await_driver(self, provider_id: str, *, completes_unit: bool) -> None:
        def start() -> None:
            if name := self._nodes.get(provider_id):
                self._machines.withdraw_slices(name)
                self._machines.start_driver(name, completes_unit=completes_unit)

        if not self._machines.settings.driver_fails:
            self._world.clock.after(self._machines.settings.driver_time.seconds, start)
