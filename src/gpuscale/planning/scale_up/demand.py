"""Whatever wants room: pending pods, gangs and headroom."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.retries import describe, is_waiting, postponed
from gpuscale.clusterstate.state import ClusterState
from gpuscale.model.config import PolicySpec, Retry
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.placement.headroom import headroom_pods
from gpuscale.planning.plan import Waiting
from gpuscale.scheduling.gangs import Gang, gang_of, held_back, members_on_nodes
from gpuscale.scheduling.placeholders import counted_instead

NO_SCALE_UP = "gpuscale.dev/scale-up"
"""A pod annotated with "false" brings no node."""
Excluded = tuple[tuple[str, str], ...]
"""Groups that may not grow for a demand, each with the reason."""


class Demand(NamedTuple):
    pods: Sequence[Pod]
    reason: str = "pods"
    """As in a plan's `reasons`."""
    gang: Gang | None = None
    at_least: int = 0
    """If fewer of its pods can be placed, none is."""
    running: Sequence[Pod] = ()
    """The gang's members that have a node."""
    excluded: Excluded = ()


class Pending(NamedTuple):
    demands: list[Demand]
    expendable: list[Pod]
    """They take the room that is left, and bring no node."""
    waiting: list[Waiting]
    """Pods that are given no room at all."""


def pending_pods(snapshot: Snapshot) -> list[Pod]:
    pods = (pod for pod in snapshot.pending_pods() if not pod.belongs_to_node)
    return sorted(pods, key=lambda pod: (pod.metadata.created, pod.key))


def is_expendable(pod: Pod, policy: PolicySpec) -> bool:
    """Whether no node is bought for it."""
    return pod.priority < policy.expendable_pods_priority_cutoff or pod.metadata.annotations.get(NO_SCALE_UP) == "false"


def sort_pending(pods: Sequence[Pod], snapshot: Snapshot, state: ClusterState, memory: ControllerMemory) -> Pending:
    pending = Pending([], [], [])
    passed_over = postponed((group.status for group in state.groups.values()), state.now, "not-tried", "not-scheduled")
    exclusions = _Exclusions(state, memory)
    loose: dict[Excluded, list[Pod]] = {}
    gangs: dict[Gang, list[Pod]] = {}
    for pod in pods:
        if pod.key in snapshot.over_quota:
            pending.waiting.append(Waiting(pod.key, "quota-exceeded", snapshot.over_quota[pod.key]))
        elif reason := held_back(pod, snapshot):
            pending.waiting.append(Waiting(pod.key, "scheduling-gated", reason))
        elif reason := counted_instead(pod, snapshot):
            pending.waiting.append(Waiting(pod.key, "placeholder", reason))
        elif reason := passed_over.get(pod.key, ""):
            pending.waiting.append(Waiting(pod.key, "not-scheduled", reason))
        elif is_expendable(pod, state.policy):
            pending.expendable.append(pod)
        elif gang := gang_of(pod, snapshot):
            gangs.setdefault(gang, []).append(pod)
        else:
            loose.setdefault(exclusions.of([pod.key]) if exclusions else (), []).append(pod)
    pending.demands.extend(Demand(its, excluded=excluded) for excluded, its in loose.items())
    on_nodes = members_on_nodes(snapshot, {members[0].namespace for members in gangs.values()})
    for gang, members in gangs.items():
        running = on_nodes.get(gang.name, [])
        need = len(members) if gang.size is None else gang.size - len(running)
        excluded = exclusions.of([gang.name, *(pod.key for pod in members)], max(need, 0))
        pending.demands.append(Demand(members, "pods", gang, need, running, excluded))
    return pending


def headroom_demand(snapshot: Snapshot) -> Demand:
    return Demand(headroom_pods(snapshot), "headroom")


class _Exclusions:
    def __init__(self, state: ClusterState, memory: ControllerMemory) -> None:
        self._batching = memory.batching
        self._all_groups = tuple((name, "more pods may be about to come") for name in state.groups)
        self._now = state.now
        self._failed: dict[str, list[tuple[str, Retry]]] = {}
        for group in state.groups.values():
            for retry in group.status.retries:
                if retry.reason in ("does-not-fit", "incomplete-set") and is_waiting(retry, state.now):
                    for name in retry.names:
                        self._failed.setdefault(name, []).append((group.name, retry))

    def __bool__(self) -> bool:
        return bool(self._batching or self._failed)

    def of(self, names: Sequence[str], size: int = 1) -> Excluded:
        if not self._batching.isdisjoint(names):
            return self._all_groups
        failed = {group: retry for name in names for group, retry in self._failed.get(name, ()) if retry.size <= size}
        return tuple((group, describe(failed[group], self._now)) for group in sorted(failed))
