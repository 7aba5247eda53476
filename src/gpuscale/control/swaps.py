"""Keeps consolidation's swaps from step to step, and decides when to look for more."""

import math
from collections.abc import Collection
from typing import get_args

from gpuscale.clusterstate.availability import unavailable
from gpuscale.clusterstate.memory import Swap
from gpuscale.clusterstate.retries import postponed
from gpuscale.clusterstate.state import ClusterState
from gpuscale.control.actions import ActionRecord, Record
from gpuscale.control.backoff import forget, postpone, purchase_wait
from gpuscale.control.node_groups import NodeGroups
from gpuscale.model.config import RetryReason
from gpuscale.model.wording import listed
from gpuscale.planning.planner import Decision

_LEAST_PAUSE, _MOST_PAUSE = 60.0, 300.0
"""Between searches, a second more for each node: a search holds up the loop."""
_SEARCH_ANYWAY = 1800.0
_AGEING = 3 * 3600.0
"""For this long the pods' growing age can make a swap pay, though nothing changes."""


class Swaps:
    def __init__(self, groups: NodeGroups, record: Record) -> None:
        self._groups = groups
        self._record = record
        self.held: tuple[Swap, ...] = ()
        self._searched_at = self._changed_at = -math.inf
        self._searched: object = None

    def next_search(self, state: ClusterState) -> float:
        if not state.policy.consolidation.enabled:
            return math.inf
        if _outline(state) != self._searched:
            return max(self._searched_at + min(_LEAST_PAUSE + len(state.nodes), _MOST_PAUSE), state.now)
        ageing = self._searched_at < self._changed_at + _AGEING and any(n.workload for n in state.nodes.values())
        return max(self._searched_at + _SEARCH_ANYWAY, state.now) if ageing else math.inf

    def adopt(self, decision: Decision, state: ClusterState, *, searched: bool) -> None:
        if searched:
            outline = _outline(state)
            self._changed_at = self._changed_at if outline == self._searched else state.now
            self._searched_at, self._searched = state.now, outline
        before, self.held = self.held, tuple(each.swap for each in decision.swaps)
        going = {name for swap in self.held if swap.paid_for for name in swap.nodes}
        for swap in before:
            if swap.paid_for and going.isdisjoint(swap.nodes):
                self._note_end(swap, decision, state)

    def note_purchase(self, decision: Decision, grown: Collection[str], now: float) -> None:
        """These groups have been asked for the replacements that are due."""
        bought = {}
        for swap, _, to_buy in decision.due_swaps:
            if asked := [at for at in to_buy if swap.replacements[at].group in grown]:
                each = (its._replace(asked=now) if at in asked else its for at, its in enumerate(swap.replacements))
                bought[swap.nodes] = swap._replace(replacements=tuple(each), paid_for=True)
        self.held = tuple(bought.get(swap.nodes, swap) for swap in self.held)

    def _note_end(self, swap: Swap, decision: Decision, state: ClusterState) -> None:
        """A replacement that got no pod was bought in vain. That must not be repeated at once."""
        now, used = state.now, {r.group for r in swap.replacements if (n := state.nodes.get(r.node)) and n.workload}
        for group in {each.group for each in swap.replacements if each.asked is not None} & self._groups.keys():
            if group in used:
                forget(self._groups[group], now, lambda reason, _: reason == "swap-failed")
                continue
            why = next((f": {kept.summary}" for kept in decision.plan.kept if kept.node in swap.nodes), "")
            message = f"the swap of {listed(swap.nodes, 2)} for a new node of {group} was called off{why}"
            postpone(
                self._groups[group], "swap-failed", [group], message, lambda n: purchase_wait(n, state.policy), now
            )
            self._record(ActionRecord(now, "notice", group, message))


def _outline(state: ClusterState) -> object:
    groups = [(group.spec, unavailable(group, state.policy, state.now, steady=True)) for group in state.groups.values()]
    nodes = {name: (node.phase, len(node.workload), node.inventory.utilization) for name, node in state.nodes.items()}
    waits = postponed((group.status for group in state.groups.values()), state.now, *get_args(RetryReason))
    return state.policy, groups, nodes, set(waits)
