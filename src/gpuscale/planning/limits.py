"""Cluster-wide limits: what each node counts for, and how much room is left. Amounts are in billionths."""

from collections.abc import Mapping

from gpuscale.clusterstate.memory import GroupState, State
from gpuscale.clusterstate.nodes import NodeFacts, Phase
from gpuscale.clusterstate.state import GroupView, Survey
from gpuscale.clusterstate.validation import named_bounds
from gpuscale.hardware.full_devices import charges_of
from gpuscale.hardware.inventory import Inventory
from gpuscale.model.quantity import NANO, show_bytes
from gpuscale.scheduling.cluster import Cluster

Charge = dict[str, int]


def _charge(allocatable: Mapping[str, int], inventory: Inventory, view: GroupView | None) -> Charge:
    return {
        "nodes": NANO,
        "gpus": inventory.physical_gpus * NANO,
        "cpu": allocatable.get("cpu", 0) * NANO // 1000,
        "memory": allocatable.get("memory", 0) * NANO,
        "pricePerHour": round((view.group.spec.price_per_hour or 0) * NANO) if view else 0,
        **{f"devices.{name}": amount for name, amount in inventory.charges.items()},
    }


def show_limit(name: str, amount: int) -> str:
    return show_bytes(amount // NANO) if name == "memory" or amount >= NANO << 20 else f"{amount / NANO:g}"


class Limits:
    def __init__(self, survey: Survey, cluster: Cluster, state: State) -> None:
        self._survey = survey
        bounds = named_bounds(survey.policy)
        self.most = {name: each.max.nano for name, each in bounds.items() if each.max}
        self.least = {name: each.min.nano for name, each in bounds.items() if each.min}
        self.present: Charge = dict.fromkeys(bounds, 0)
        """What the registered nodes add up to."""
        self.used: Charge = dict(self.present)
        """That, with the machines on their way."""
        if not bounds:
            return
        for facts in survey.nodes.values():
            if facts.phase is not Phase.LEAVING:
                self.add(self.present, self.node_charge(facts))
        for pool in cluster.devices.pools.values() if survey.policy.devices else ():
            if not pool.node_name:
                spanning = sum(1 << p for p, device in enumerate(pool.layout.devices) if not device.node_name)
                charges = charges_of(survey.stocktaker.full_devices(pool.layout, spanning))
                self.add(self.present, {f"devices.{name}": amount for name, amount in charges.items()})
        self.used = dict(self.present)
        for view in survey.groups.values():
            coming = view.unregistered + view.state.overdue
            if view.state.out_of_reach and view.state.report is None:
                coming = max(coming, view.status.target_size - len(view.nodes))
            self.add(self.used, self._new_node_charge(view), coming)
            if view.blueprint.unit_charges:
                dark = sum(facts.awaits(view.template) for facts in view.nodes if facts.phase is Phase.STARTING)
                self.add(self.used, self._spanning_charge(view), -(-(coming + dark) // view.group.unit_size))
        for name in state.groups.keys() - survey.groups.keys():
            self._add_ignored_group(state.groups[name])

    def _add_ignored_group(self, group: GroupState) -> None:
        """Its template is not to be trusted, so its machines on their way count as the largest of any group."""
        if group.report:
            registered = {facts.host.node.spec.provider_id for facts in self._survey.nodes.values()}
            coming = group.report.target - sum(
                m.provider_id in registered for m in group.report.machines if m.state != "deleting"
            )
        else:
            coming = group.status.starting_nodes
        charges = [self._new_node_charge(view) for view in self._survey.groups.values()]
        largest = {name: max((charge.get(name, 0) for charge in charges), default=0) for name in self.used}
        self.add(self.used, largest, max(coming, 0))

    @staticmethod
    def add(total: Charge, charge: Charge, times: int = 1) -> None:
        for name in total:
            total[name] += charge.get(name, 0) * times

    def node_charge(self, facts: NodeFacts) -> Charge:
        """A node whose devices are not up is charged for those that it should have."""
        view = self._survey.groups.get(facts.group)
        charge = _charge(facts.host.allocatable, facts.inventory, view)
        if view and facts.awaits(view.template):
            charge |= {name: max(amount, charge.get(name, 0)) for name, amount in self._new_node_charge(view).items()}
        return charge

    def unit_charge(self, view: GroupView) -> Charge:
        """For the smallest purchase from a group."""
        charge = dict.fromkeys(self.used, 0)
        if charge:
            self.add(charge, self._new_node_charge(view), view.group.unit_size)
            self.add(charge, self._spanning_charge(view))
        return charge

    def _new_node_charge(self, view: GroupView) -> Charge:
        return _charge(view.blueprint.allocatable, view.blueprint.inventory, view)

    def _spanning_charge(self, view: GroupView) -> Charge:
        return {f"devices.{name}": amount for name, amount in view.blueprint.unit_charges.items()}
