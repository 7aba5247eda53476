"""The scheduler gives any new node to part of a gang that cannot be completed, and would fill the pool so."""

from collections.abc import Iterable

from gpuscale.clusterstate.state import ClusterState
from gpuscale.control.actions import ActionRecord, Record
from gpuscale.control.backoff import forget, postpone
from gpuscale.control.groups import ManagedGroup
from gpuscale.control.requests import Stage
from gpuscale.model.config import RetryReason
from gpuscale.model.duration import show_duration
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.scale_up.result import ScaleUpResult
from gpuscale.scheduling.gangs.membership import gang_of

_REASON: RetryReason = "taken-by-gang"


def note_taken_nodes(
    managed: ManagedGroup, planned: ScaleUpResult, state: ClusterState, snapshot: Snapshot, record: Record
) -> None:
    now, longest = state.now, state.policy.backoff.futile_max.seconds
    # That a plan finds room for the gang is not enough: it may count on a group that is out of stock.
    if any(retry.reason == _REASON for retry in managed.status.retries):
        waiting = _gangs_of(snapshot.pending_pods(), snapshot)
        forget(managed, now, lambda reason, name: reason == _REASON and name not in waiting)
    for request in managed.requests.at(Stage.USED) if planned.broken_gangs else ():
        pending = (key for key in request.purpose.last_pods if key in snapshot.pods_on("") or key in planned.expected)
        left_out = tuple(key for key in pending if key not in planned.schedulable)
        on_it = _gangs_of(state.nodes[request.node].workload, snapshot) if left_out else set()
        takers = {name for name in on_it if _is_among(name, planned.broken_gangs)}
        if takers := {name for name in takers if not _is_among(name, request.purpose.last_gangs)}:
            message = (
                f"node {request.node} was bought for {left_out[0]}, and the scheduler gave it to part of gang "
                f"{min(takers)}, which cannot be completed; queue, shrink or delete that gang"
            )
            if postpone(managed, _REASON, takers, message, lambda _: longest, now):
                group = managed.group.name
                text = f"for up to {show_duration(longest)}, group {group} is not grown for other pods: {message}"
                record(
                    ActionRecord(now, "scale-up-failed", group, text, pods=left_out, reason=_REASON, summary=message)
                )


def _gangs_of(pods: Iterable[Pod], snapshot: Snapshot) -> set[str]:
    return {gang.name for pod in pods if (gang := gang_of(pod, snapshot))}


def _is_among(gang: str, planned: Iterable[str]) -> bool:
    """A plan numbers the replicas of a Ray worker group."""
    return any(name == gang or name.rpartition("/")[0] == gang for name in planned)
