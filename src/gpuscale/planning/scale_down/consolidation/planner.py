"""Confirms swaps on the scheduler model: the controller's, on every step, and then any new ones."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from gpuscale.clusterstate.memory import ControllerMemory, Replacement, Swap
from gpuscale.clusterstate.nodes import NodeState, Phase
from gpuscale.clusterstate.state import ClusterState
from gpuscale.planning.scale_down.blocking_pods import Blocker
from gpuscale.planning.scale_down.consolidation.destinations import Destinations
from gpuscale.planning.scale_down.consolidation.payback import Payback
from gpuscale.planning.scale_down.consolidation.search import find_swaps
from gpuscale.planning.scale_down.rescheduling import Rescheduling
from gpuscale.planning.scale_up.new_nodes import NewNodes
from gpuscale.planning.scale_up.result import ScaleUpResult
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.pdbs import PdbTracker
from gpuscale.scheduling.refusal import Refusal

MOST_NODES = 400
"""How many nodes one search considers removing."""
_WORTH_A_CHANGE = 1.005


class ConfirmedSwap(NamedTuple):
    swap: Swap
    """As it is now, for the controller to keep."""
    replacements: Sequence[NodeInfo]
    to_buy: Sequence[int]
    """Those of the replacements that are neither there nor upcoming."""


class Consolidation:
    def __init__(
        self,
        new_nodes: NewNodes,
        state: ClusterState,
        memory: ControllerMemory,
        scale_up: ScaleUpResult,
        rescheduling: Rescheduling,
        removable: Iterable[NodeState],
    ) -> None:
        self._new_nodes = new_nodes
        self._cluster = new_nodes.cluster
        self._state = state
        self._memory = memory
        self._scale_up = scale_up
        self._rescheduling = rescheduling
        self._removable = {node.name: node for node in removable}
        self._destinations = Destinations(new_nodes, state)
        self._taken = {each.node for swap in memory.swaps for each in swap.replacements}
        self.confirmed: list[ConfirmedSwap] = []
        self.blockers: dict[str, Blocker] = {}

    def run(self) -> None:
        swaps, draining = self._memory.swaps, {name for name, node in self._removable.items() if node.draining}
        begun = [swap for swap in swaps if swap.paid_for or not draining.isdisjoint(swap.nodes)]
        waiting = [swap for swap in swaps if not swap.paid_for and draining.isdisjoint(swap.nodes)]
        self._destinations.keep_off({name for swap in swaps for name in swap.nodes})
        for swap in sorted(begun, key=lambda swap: not swap.paid_for):
            self._confirm(swap)
        mark, first = self._cluster.mark(), len(self.confirmed)
        self._confirm_all(waiting)
        if self._memory.may_search:
            to_beat = self._saving(self.confirmed[first:])
            self._cluster.roll_back(mark)
            self._search()
            # Other nodes would have to wait for `unneededTime` from the start.
            if to_beat and self._saving(self.confirmed[first:]) <= to_beat * _WORTH_A_CHANGE:
                self._cluster.roll_back(mark)
                self._confirm_all(waiting)

    def _search(self) -> None:
        nodes = sorted(filter(self._is_free, self._removable.values()), key=self._idle_price, reverse=True)[:MOST_NODES]
        if offered := self._for_the_solver(nodes):
            self._confirm_all(find_swaps(offered, self._destinations, self._new_nodes, self._state))
        # The solver knows too little of rules about other pods, and nothing of nodes with no price.
        for node in nodes:
            if node.workload and self._is_free(node):
                self._try_alone(node)

    def _saving(self, confirmed: Sequence[ConfirmedSwap]) -> float:
        old = sum(self._price(self._state.nodes[name].group) for each in confirmed for name in each.swap.nodes)
        return old - sum(self._price(new.group) for each in confirmed for new in each.swap.replacements)

    def _is_free(self, node: NodeState) -> bool:
        return self._destinations.is_open(node) and not self._rescheduling.is_needed(node)

    def _price(self, group: str) -> float:
        return self._state.groups[group].spec.price_per_hour or 0.0

    def _idle_price(self, node: NodeState) -> tuple[float, float]:
        return self._price(node.group) * (1 - node.inventory.utilization), self._price(node.group)

    def _for_the_solver(self, nodes: Sequence[NodeState]) -> list[NodeState]:
        """As many as their groups' minimums and the disruption budgets let go together."""
        pdbs, offered, taken = PdbTracker(self._cluster.snapshot), [], Counter[str]()
        for node in nodes:
            spare = self._rescheduling.above_min_size(self._state.groups[node.group]) - taken[node.group]
            if spare > 0 and self._price(node.group):
                cost = pdbs.evictions_needed(node.workload)
                if not isinstance(cost, Refusal):
                    pdbs.spend(cost)
                    taken[node.group] += 1
                    offered.append(node)
        return offered

    def _try_alone(self, node: NodeState) -> None:
        if self._confirm(Swap((node.name,))) or self.blockers[node.name].cause != "no-place-for-pods":
            return
        with self._cluster.trial():
            self._cluster.remove_node(node.info)
            self._cluster.release_claims(node.workload)
            batches = self._destinations.place(node.workload, {}, ())
            movers = [self._destinations.mover(pod) for batch in batches for pod in batch.unplaced]
        payback = Payback([node], self._state)
        for option in self._destinations.options:
            suits = payback.pays([option.group]) and all(mover.fit(option) for mover in movers)
            if suits and self._confirm(Swap((node.name,), (Replacement(option.name),))):
                return
        self.blockers[node.name] = Blocker("", "its pods fit no other node, and no new one would save enough")

    def _confirm_all(self, swaps: Sequence[Swap]) -> None:
        self._destinations.keep_off({name for swap in swaps for name in swap.nodes})
        # Those that need another place for a pod come last, so that they do not take the places of the rest.
        for swap in [swap for swap in swaps if not self._confirm(swap, exactly=True)]:
            self._confirm(swap)
        self._destinations.keep_off(frozenset())

    def _confirm(self, swap: Swap, *, exactly: bool = False) -> bool:
        """Nodes that can no longer go drop out. If the rest does not pay, the trial is left as it was."""
        mark, planned_before = self._cluster.mark(), len(self._new_nodes.planned)
        found = [self._find(each) for each in swap.replacements]
        new = [node for node in found if node]
        if len(new) == len(found) and (gone := self._remove(swap, new, exactly)):
            landed = {pod.key: self._rescheduling.destinations[pod.key] for node in gone for pod in node.workload}
            used = [at for at, node in enumerate(new) if node in landed.values()]
            replacements, nodes = (
                tuple(self._named(swap.replacements[at], new[at]) for at in used),
                [new[a] for a in used],
            )
            destinations = {key: nodes.index(node) if node in nodes else node.name for key, node in landed.items()}
            now = Swap(tuple(node.name for node in gone), replacements, destinations, swap.paid_for)
            bought = {node for each in self._new_nodes.planned[planned_before:] for node in each.nodes}
            if bought.difference(nodes):
                # A node that will not be bought must not count toward any limit.
                self._cluster.roll_back(mark)
                return self._confirm(now)
            if self._pays(now, gone):
                self.confirmed.append(ConfirmedSwap(now, nodes, [at for at, n in enumerate(nodes) if n in bought]))
                self._cluster.on_roll_back(self.confirmed.pop)
                return True
            self.blockers |= dict.fromkeys(now.nodes, Blocker("", "moving its pods would cost more than it saves"))
        self._cluster.roll_back(mark)
        return False

    def _remove(self, swap: Swap, new: Sequence[NodeInfo], exactly: bool) -> list[NodeState]:
        planned = {}
        for key, where in swap.destinations.items():
            if isinstance(where, int):
                planned[key] = new[where]
            elif (there := self._state.nodes.get(where)) and self._destinations.is_open(there):
                planned[key] = there.info
        gone, place = [], partial(self._destinations.place, planned=planned, new=new, exactly=exactly)
        for node in filter(None, map(self._removable.get, swap.nodes)):
            # One that has emptied by itself goes anyway, and is no reason for a swap.
            if node.workload or node.draining:
                if blocker := self._rescheduling.remove([node], place):
                    self.blockers[node.name] = blocker
                    if exactly:
                        return []
                else:
                    gone.append(node)
        return gone

    def _pays(self, swap: Swap, gone: Sequence[NodeState]) -> bool:
        if any(node.name in self._memory.evicting for node in gone):
            return True  # stopping now would waste the evictions
        if swap.paid_for:  # the overlap is spent, and a replacement that has pods stays in any case
            idle = (r for r in swap.replacements if not (r.node and self._state.nodes[r.node].workload))
            return sum(self._price(node.group) for node in gone) > sum(self._price(each.group) for each in idle)
        if not swap.replacements and self._state.groups[gone[0].group].spec.price_per_hour is None:
            return True
        return Payback(gone, self._state).pays(self._state.groups[each.group] for each in swap.replacements)

    def _find(self, replacement: Replacement) -> NodeInfo | None:
        """The node that it has become; else one that is new or upcoming, and spare; else one to buy."""
        if replacement.node:
            node = self._state.nodes.get(replacement.node)
            return node.info if node and self._destinations.is_open(node) else None
        if found := self._spare_node(replacement):
            self._taken.add(found.name)
            self._cluster.on_roll_back(partial(self._taken.discard, found.name))
            return found
        option = next((each for each in self._destinations.options if each.name == replacement.group), None)
        if replacement.asked is not None or option is None or not self._new_nodes.room(option):
            return None
        return self._new_nodes.add(option)[0]

    def _spare_node(self, replacement: Replacement) -> NodeInfo | None:
        group, asked = self._state.groups.get(replacement.group), replacement.asked
        come = [n for n in (group.nodes if group else ()) if (not n.workload if asked is None else n.created >= asked)]
        ready = [node.info for node in sorted(come, key=lambda n: len(n.workload)) if self._destinations.is_open(node)]
        upcoming = [node for node, its in self._scale_up.coming.items() if its == replacement.group]
        nodes = [node for node in (*ready, *upcoming) if node.name not in self._taken]
        idle = (node for node in nodes if all(pod.belongs_to_node for pod in node.pods))
        return next(idle, nodes[0] if nodes and asked is not None else None)

    def _named(self, replacement: Replacement, node: NodeInfo) -> Replacement:
        real = self._state.nodes.get(node.name)
        return replacement._replace(node=node.name) if real and real.phase is Phase.READY else replacement
