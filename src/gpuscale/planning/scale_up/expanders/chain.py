"""Chooses which groups to buy from, by the policy's chain of expanders."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property

from gpuscale.clusterstate.memory import LastPacking
from gpuscale.clusterstate.state import ClusterState
from gpuscale.planning.placement.batches import Batch
from gpuscale.planning.scale_up.expanders.cheapest import Cheapest
from gpuscale.planning.scale_up.expanders.greedy import pack_greedily
from gpuscale.planning.scale_up.expanders.last_packings import LastPackings
from gpuscale.planning.scale_up.expanders.look_ahead import larger_node_if_cheaper_per_pod
from gpuscale.planning.scale_up.new_nodes import NewNodes, NodeAssignment
from gpuscale.planning.scale_up.options import ExpansionOption


class _Candidate:
    """All the waiting pods that one group, with similar ones, can take."""

    def __init__(
        self, new_nodes: NewNodes, state: ClusterState, batches: Sequence[Batch], options: list[ExpansionOption]
    ) -> None:
        self._new_nodes = new_nodes
        self._state = state
        self.batches = batches
        self.options = options

    @cached_property
    def outcome(self) -> tuple[int, int, tuple[float, float]]:
        """Pods served, nodes bought, and the idle part of their accelerators, then of their CPU and memory."""
        new_nodes = self._new_nodes
        start, before = len(new_nodes.planned), sum(batch.left for batch in self.batches)
        with new_nodes.cluster.trial():
            pack_greedily(new_nodes, self.batches, self.options)
            nodes = [node for planned_node in new_nodes.planned[start:] for node in planned_node.nodes]
            pools = [pool for node in nodes for pool in self._state.inventories.inventory(node).pools if pool.counts]
            idle = 1 - sum(pool.used for pool in pools) / total if (total := sum(pool.total for pool in pools)) else 0
            spare = sum(
                sum(node.free[name] for node in nodes) / whole
                for name in ("cpu", "memory")
                if (whole := sum(node.allocatable[name] for node in nodes))
            )
            return before - sum(batch.left for batch in self.batches), len(nodes), (round(idle, 6), round(spare, 6))


def _drawn(candidate: _Candidate) -> int:
    """Arbitrary, but the same for the same pods, so that a plan can be repeated."""
    return int.from_bytes(
        hashlib.sha256(f"{candidate.options[0].name} {candidate.batches[0].pods[-1].key}".encode()).digest()
    )


_RANKS: dict[str, Callable[[_Candidate], tuple[float, ...]]] = {
    "priority": lambda candidate: (-candidate.options[0].priority,),
    "least-waste": lambda candidate: (not candidate.outcome[0], *candidate.outcome[2]),
    "most-pods": lambda candidate: (-candidate.outcome[0],),
    "least-nodes": lambda candidate: (not candidate.outcome[0], candidate.outcome[1]),
    "random": lambda candidate: (_drawn(candidate),),
}


class Expanders:
    def __init__(self, new_nodes: NewNodes, state: ClusterState, packings: Sequence[LastPacking]) -> None:
        self._new_nodes = new_nodes
        self._state = state
        self._cheapest = Cheapest(new_nodes)
        self.packings = LastPackings(new_nodes, state.policy, packings)
        self.notes: list[str] = []
        self.bounds: list[tuple[float, float]] = []
        """For purchases by `cheapest` from priced groups: their cost, and its lower bound."""

    def add_for(self, batches: Sequence[Batch]) -> None:
        self.packings.pack(batches, self._add_by_choice)

    def _add_by_choice(self, batches: Sequence[Batch]) -> None:
        """Each choice takes what it can; the rest goes to the next choice, in the same plan."""
        new_nodes = self._new_nodes
        untried = list(new_nodes.options)
        while batches := [batch for batch in batches if batch.left]:
            useful = [
                option
                for option in untried
                if new_nodes.room(option) and any(new_nodes.fit(option, b) for b in batches)
            ]
            if not useful:
                return
            start, tier = len(new_nodes.planned), min(option.tier for option in useful)
            chosen = self._add_once(batches, [option for option in useful if option.tier == tier])
            # A purchase can satisfy an affinity or a spread that shut other groups out before.
            untried = (
                list(new_nodes.options) if len(new_nodes.planned) > start else [o for o in untried if o not in chosen]
            )

    def _add_once(self, batches: Sequence[Batch], options: list[ExpansionOption]) -> list[ExpansionOption]:
        new_nodes, chain = self._new_nodes, self._state.policy.expanders
        among = set(options)
        families = {tuple(each for each in new_nodes.similar_groups(o) if each in among): None for o in options}
        candidates = [_Candidate(new_nodes, self._state, batches, list(family)) for family in families]
        for index, name in enumerate(chain):
            if name == "cheapest":
                for tie_breaker in reversed(chain[index + 1 :]):
                    candidates.sort(key=_RANKS[tie_breaker])
                return self._add_cheapest(
                    batches, list(dict.fromkeys(o for candidate in candidates for o in candidate.options))
                )
            if len(candidates) > 1:
                best = min(map(_RANKS[name], candidates))
                candidates = [candidate for candidate in candidates if _RANKS[name](candidate) == best]
        chosen = min(
            candidates, key=lambda candidate: (candidate.options[0].price is None, candidate.options[0].cost)
        ).options
        pack_greedily(new_nodes, batches, chosen)
        return chosen

    def _add_cheapest(self, batches: Sequence[Batch], options: list[ExpansionOption]) -> list[ExpansionOption]:
        """An unknown price is not zero: groups without one get only what the others cannot serve."""
        new_nodes = self._new_nodes
        priced = [option for option in options if option.price is not None]
        mark, start = new_nodes.cluster.mark(), len(new_nodes.planned)
        bound = self._cheapest.pack(batches, priced or options)
        if len(priced) > 1 and len(new_nodes.planned) == start + 1 and new_nodes.reason == "pods":
            [(_, assignment)] = new_nodes.purchases_since(start, batches)
            self._look_ahead(mark, assignment, priced)
        if priced and bound is not None and len(new_nodes.planned) > start:
            self.bounds.append((new_nodes.cost_since(start), bound))
            new_nodes.cluster.on_roll_back(self.bounds.pop)
        return priced or options

    def _look_ahead(self, mark: int, assignment: NodeAssignment, options: list[ExpansionOption]) -> None:
        """Trade the one node that was bought since the mark for a larger one, if that should pay."""
        new_nodes = self._new_nodes
        cheapest = new_nodes.planned[-1].option
        if cheapest.nodes > 1 or not cheapest.cost:
            return
        new_nodes.cluster.roll_back(mark)
        better = larger_node_if_cheaper_per_pod(new_nodes, self._state, assignment, cheapest, options)
        if better and new_nodes.add_with_pods(better, assignment):
            self.notes.append(
                f"{new_nodes.planned[-1].option.name} grows in place of {cheapest.name}, which would do for "
                f"${better.cost - cheapest.cost:.2f}/h less: when full, it costs less per pod (see lookAhead)"
            )
            new_nodes.cluster.on_roll_back(self.notes.pop)
        else:
            new_nodes.add_with_pods(cheapest, assignment)
