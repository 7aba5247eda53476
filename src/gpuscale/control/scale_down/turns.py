"""Makes evicted pods land where the plan put them.

The scheduler binds a pod's replacement before anyone can nominate it. So the pods that are meant for one node are
evicted together, while soft taints point the scheduler at that node, and the others wait for their turn.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gpuscale.clusterstate.memory import Nomination
from gpuscale.clusterstate.retries import workload_of
from gpuscale.clusterstate.state import ClusterState
from gpuscale.control.scale_down.drain import Drain
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.scale_down.rescheduling import is_replaced_when_gone

_TO_AIM = 120.0
"""If the soft taints take longer, the pods go without."""
_TO_LAND = 20.0
_MOST_GRACE = 120.0

IsAimed = Callable[[str, Sequence[Pod], ClusterState], bool]


@dataclass
class Turn:
    node: str
    group: str
    pods: list[Pod]
    residents: set[str]
    ends: float
    open: bool = False
    tried: set[str] = field(default_factory=set)
    evicted: dict[str, Pod] = field(default_factory=dict)


class Turns:
    def __init__(self, snapshot: Snapshot, is_aimed: IsAimed) -> None:
        self._snapshot = snapshot
        self._is_aimed = is_aimed
        self._destinations: Mapping[str, str] = {}
        self._last_turn: dict[str, float] = {}
        self.current: Turn | None = None

    def update(self, drains: Sequence[Drain], destinations: Mapping[str, str], state: ClusterState) -> float:
        """Returns when to look again."""
        now, self._destinations = state.now, destinations
        waiting = [pod for drain in drains for pod in drain.waiting if destinations.get(pod.key) in state.nodes]
        self._last_turn = {pod.key: self._last_turn.get(pod.key, -math.inf) for pod in waiting}
        if turn := self.current:
            turn.evicted |= {pod.key: pod for drain in drains for pod in drain.evicted if pod.key in turn.tried}
            self.current = None if self._is_over(turn, waiting, now) else turn
        if self.current is None and waiting:
            # One that a budget has refused goes last. A node of no group is never tainted, so it is filled first.
            ranks = {
                pod.key: (self._last_turn[pod.key], bool(state.nodes[destinations[pod.key]].group)) for pod in waiting
            }
            node = destinations[min(ranks, key=ranks.__getitem__)]
            pods = [pod for pod in waiting if destinations[pod.key] == node]
            self._last_turn |= {pod.key: now for pod in pods}
            self.current = Turn(node, state.nodes[node].group, pods, set(self._snapshot.pods_on(node)), now + _TO_AIM)
        turn = self.current
        if turn and not turn.open and (now >= turn.ends or self._is_aimed(turn.node, turn.pods, state)):
            turn.open, turn.ends = True, now + _TO_LAND + max(map(_time_to_replace, turn.pods))
        return turn.ends if turn else math.inf

    def is_due(self, pod: Pod) -> bool:
        turn = self.current
        mine = turn is not None and turn.open and any(each.key == pod.key for each in turn.pods)
        return bool(turn and mine and pod.key not in turn.tried and self._destinations.get(pod.key) == turn.node)

    def take(self, pod: Pod) -> bool:
        """Whether it may be evicted now. It has one try in a turn."""
        if self.current and self.is_due(pod):
            self.current.tried.add(pod.key)
            return True
        return pod.key not in self._destinations

    def nominations(self) -> Iterator[Nomination]:
        """Replacements that wait for the scheduler must not be planned into the room of later turns."""
        if (turn := self.current) and turn.tried:
            workloads = {workload_of(pod) for pod in turn.pods}
            if pods := tuple(pod.key for pod in self._snapshot.pending_pods() if workload_of(pod) in workloads):
                yield Nomination(turn.group, turn.node, pods)

    def _is_over(self, turn: Turn, waiting: Sequence[Pod], now: float) -> bool:
        if not turn.open:
            return all(self._destinations[pod.key] != turn.node for pod in waiting)
        return now >= turn.ends or (self._have_landed(turn) and not any(map(self.is_due, waiting)))

    def _have_landed(self, turn: Turn) -> bool:
        workloads = set(map(workload_of, turn.evicted.values()))
        new = (pod for key, pod in self._snapshot.pods_on(turn.node).items() if key not in turn.residents)
        refused = turn.tried and not turn.evicted  # ending at once would only spin
        return not refused and sum(workload_of(pod) in workloads for pod in new) >= len(turn.evicted)


def _time_to_replace(pod: Pod) -> float:
    return min(pod.spec.termination_grace_period_seconds, _MOST_GRACE) if is_replaced_when_gone(pod) else 0
