"""Cluster-wide limits: what each node counts for, and how much room is left. Amounts are in billionths."""

from collections.abc import Mapping

from gpuscale.clusterstate.machines import Machines
from gpuscale.clusterstate.memory import ControllerMemory, GroupMemory
from gpuscale.clusterstate.nodes import NodeState, Phase
from gpuscale.clusterstate.state import ClusterState, GroupInfo
from gpuscale.clusterstate.validation import named_bounds
from gpuscale.hardware.full_devices import charges_of
from gpuscale.hardware.inventory import Inventory
from gpuscale.model.quantity import NANO, show_bytes
from gpuscale.scheduling.cluster import Cluster

Charge = dict[str, int]


def _charge(allocatable: Mapping[str, int], inventory: Inventory, group: GroupInfo | None) -> Charge:
    return {
        "nodes": NANO,
        "gpus": inventory.physical_gpus * NANO,
        "cpu": allocatable.get("cpu", 0) * NANO // 1000,
        "memory": allocatable.get("memory", 0) * NANO,
        "pricePerHour": round((group.spec.price_per_hour or 0) * NANO) if group else 0,
        **{f"devices.{name}": amount for name, amount in inventory.charges.items()},
    }


def show_limit(name: str, amount: int) -> str:
    return show_bytes(amount // NANO) if name == "memory" or amount >= NANO << 20 else f"{amount / NANO:g}"


class Limits:
    def __init__(self, state: ClusterState, cluster: Cluster, memory: ControllerMemory) -> None:
        self._state = state
        bounds = named_bounds(state.policy)
        self.most = {name: each.max.nano for name, each in bounds.items() if each.max}
        self.least = {name: each.min.nano for name, each in bounds.items() if each.min}
        self.present: Charge = dict.fromkeys(bounds, 0)
        """What the registered nodes add up to."""
        self.used: Charge = dict(self.present)
        """That, with the upcoming machines."""
        if not bounds:
            return
        for node in state.nodes.values():
            if node.phase is not Phase.LEAVING:
                self.add(self.present, self.node_charge(node))
        for pool in cluster.devices.pools.values() if state.policy.devices else ():
            if not pool.node_name:
                spanning = sum(1 << p for p, device in enumerate(pool.layout.devices) if not device.node_name)
                charges = charges_of(state.inventories.full_devices(pool.layout, spanning))
                self.add(self.present, {f"devices.{name}": amount for name, amount in charges.items()})
        self.used = dict(self.present)
        for group in state.groups.values():
            upcoming = group.unregistered + group.memory.overdue
            if group.memory.provider_error and group.memory.report is None:
                upcoming = max(upcoming, group.status.target_size - len(group.nodes))
            self.add(self.used, self._new_node_charge(group), upcoming)
            if group.template_node.unit_charges:
                dark = sum(node.awaits(group.template) for node in group.nodes if node.phase is Phase.STARTING)
                self.add(self.used, self._spanning_charge(group), -(-(upcoming + dark) // group.group.unit_size))
        for name in memory.groups.keys() - state.groups.keys():
            self._add_ignored_group(memory.groups[name])

    def _add_ignored_group(self, group: GroupMemory) -> None:
        """Its template is not to be trusted, so its upcoming machines count as the largest of any group."""
        if group.report:
            upcoming = Machines(group.report, self._state.nodes.values()).unregistered
        else:
            upcoming = group.status.starting_nodes
        charges = [self._new_node_charge(group_info) for group_info in self._state.groups.values()]
        largest = {name: max((charge.get(name, 0) for charge in charges), default=0) for name in self.used}
        self.add(self.used, largest, max(upcoming, 0))

    @staticmethod
    def add(total: Charge, charge: Charge, times: int = 1) -> None:
        for name in total:
            total[name] += charge.get(name, 0) * times

    def node_charge(self, node: NodeState) -> Charge:
        """A node whose devices are not up is charged for those that it should have."""
        group = self._state.groups.get(node.group)
        charge = _charge(node.info.allocatable, node.inventory, group)
        if group and node.awaits(group.template):
            charge |= {name: max(amount, charge.get(name, 0)) for name, amount in self._new_node_charge(group).items()}
        return charge

    def unit_charge(self, group: GroupInfo) -> Charge:
        """For the smallest purchase from a group."""
        charge = dict.fromkeys(self.used, 0)
        if charge:
            self.add(charge, self._new_node_charge(group), group.group.unit_size)
            self.add(charge, self._spanning_charge(group))
        return charge

    def _new_node_charge(self, group: GroupInfo) -> Charge:
        """A correction lowers what a new node is trusted to hold, not what it may turn out to have."""
        least, most = (_charge(n.allocatable, n.inventory, group) for n in (group.template_node, group.uncorrected))
        return least | {name: max(amount, least.get(name, 0)) for name, amount in most.items()}

    def _spanning_charge(self, group: GroupInfo) -> Charge:
        return {f"devices.{name}": amount for name, amount in group.template_node.unit_charges.items()}
