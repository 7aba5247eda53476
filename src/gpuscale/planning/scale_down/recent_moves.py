"""With consolidation on, the replacement of an evicted pod is left alone for a while."""

from functools import cached_property

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.nodes import NodeState, Phase
from gpuscale.clusterstate.retries import is_waiting, workload_of
from gpuscale.clusterstate.state import ClusterState
from gpuscale.model.duration import show_duration
from gpuscale.model.meta import epoch
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.scale_down.blocking_pods import Blocker


class RecentMoves:
    def __init__(self, snapshot: Snapshot, state: ClusterState, memory: ControllerMemory) -> None:
        self._snapshot = snapshot
        self._state = state
        self._evicted_at: dict[str, float] = {}
        for group in state.groups.values() if state.policy.consolidation.enabled else ():
            for retry in (each for each in group.status.retries if each.reason == "moved"):
                for name in retry.names if is_waiting(retry, state.now) else ():
                    self._evicted_at[name] = max(self._evicted_at.get(name, 0), epoch(retry.since))
        self._planned = {key for swap in memory.swaps for key in swap.destinations} if self._evicted_at else set()

    def blocker(self, node: NodeState) -> Blocker | None:
        """Any new pod of a workload that has lost one may be its replacement, unless it was to move already."""
        for pod in node.workload if self._evicted_at and node.phase is Phase.READY and not node.draining else ():
            if (workload := workload_of(pod)) in self._evicted_at and pod.key not in self._planned:
                # This clock may be ahead of the API server's. By that one, the newest pod came with the eviction.
                ahead = max(self._evicted_at[workload] - self._newest[workload], 0)
                until = pod.metadata.created + ahead + self._state.policy.consolidation.delay_after_move.seconds
                if until > self._state.now:
                    left = show_duration(until - self._state.now)
                    return Blocker(
                        "recently-moved", f"pod {pod.key} may have replaced an evicted one, and stays for {left}"
                    )
        return None

    @cached_property
    def _newest(self) -> dict[str, float]:
        newest: dict[str, float] = {}
        for pod in self._snapshot.all(Pod).values():
            workload = workload_of(pod)
            newest[workload] = max(newest.get(workload, 0), pod.metadata.created)
        return newest
