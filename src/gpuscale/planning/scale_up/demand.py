"""Whatever wants room: pending pods, gangs, ProvisioningRequests and headroom."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.retries import describe, is_waiting, postponed
from gpuscale.clusterstate.state import ClusterState
from gpuscale.hardware.accelerators import is_accelerator
from gpuscale.model.config import PolicySpec, Retry
from gpuscale.model.pods import Pod
from gpuscale.model.provisioning import ATOMIC, ProvisioningRequest, StoredPodTemplate
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.placement.headroom import headroom_pods
from gpuscale.planning.plan import Waiting
from gpuscale.planning.scale_up.expected_pods import MOST_PODS, ExpectedPod, awaited_by_volcano
from gpuscale.planning.scale_up.provisioning import (
    INVALID,
    NO_ROOM,
    PROVISIONING_REQUEST,
    Progress,
    Requested,
    open_requests,
    waits_for_request,
)
from gpuscale.scheduling.gangs.gang import Gang
from gpuscale.scheduling.gangs.membership import gang_of, members_on_nodes
from gpuscale.scheduling.queues.holds import Holds
from gpuscale.scheduling.queues.placeholders import counted_instead
from gpuscale.scheduling.requests import pod_requests_of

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
    later: Sequence[Pod] = ()
    """Members that are not made yet. They get no node, but without room for them the others get none."""
    request: str = ""
    """The key of its ProvisioningRequest."""


class Pending(NamedTuple):
    demands: list[Demand]
    booked: list[Demand]
    """Room that ProvisioningRequests were promised. It comes first, and brings no node."""
    checks: list[Demand]
    """Requests that ask only whether there is room. They come last."""
    expendable: list[Pod]
    """They take the room that is left, and bring no node."""
    waiting: list[Waiting]
    """Pods that are given no room at all."""
    stalled: dict[str, Progress]
    """Requests that are given none."""


def pending_pods(snapshot: Snapshot) -> list[Pod]:
    pods = (pod for pod in snapshot.pending_pods() if not pod.belongs_to_node)
    return sorted(pods, key=lambda pod: (pod.metadata.created, pod.key))


def is_expendable(pod: Pod, policy: PolicySpec) -> bool:
    """Whether no node is bought for it."""
    return pod.priority < policy.expendable_pods_priority_cutoff or pod.metadata.annotations.get(NO_SCALE_UP) == "false"


def sort_pending(pods: Sequence[Pod], snapshot: Snapshot, state: ClusterState, memory: ControllerMemory) -> Pending:
    pending = Pending([], [], [], [], [], {})
    passed_over = postponed((group.status for group in state.groups.values()), state.now, "not-tried", "not-scheduled")
    exclusions, holds, stood_for = _Exclusions(state, memory), Holds(snapshot), counted_instead(pods, snapshot)
    loose: dict[Excluded, list[Pod]] = {}
    gangs: dict[str, tuple[Gang, list[Pod]]] = {}
    consumers: dict[str, Pod] = {}
    for pod in (*pods, *awaited_by_volcano(snapshot, holds)):
        if pod.key in snapshot.over_quota:
            pending.waiting.append(Waiting(pod.key, "quota-exceeded", snapshot.over_quota[pod.key]))
        elif reason := holds.on(pod):
            pending.waiting.append(Waiting(pod.key, "scheduling-gated", reason))
        elif stood_for and (reason := stood_for.get(pod.key, "")):
            pending.waiting.append(Waiting(pod.key, "placeholder", reason))
        elif waits_for_request(pod, snapshot):
            consumers[pod.key] = pod
        elif reason := passed_over.get(pod.key, ""):
            pending.waiting.append(Waiting(pod.key, "not-scheduled", reason))
        elif is_expendable(pod, state.policy):
            pending.expendable.append(pod)
        elif gang := gang_of(pod, snapshot):
            gangs.setdefault(gang.name, (gang, []))[1].append(pod)
        else:
            loose.setdefault(exclusions.of([pod.key]) if exclusions else (), []).append(pod)
    pending.demands.extend(Demand(its, excluded=excluded) for excluded, its in loose.items())
    on_nodes = members_on_nodes(snapshot, {members[0].namespace for _, members in gangs.values()})
    for name, (gang, members) in gangs.items():
        for demand in _gang_demands(gang, members, on_nodes.get(name, [])):
            names = [demand.gang.name if demand.gang else name, *(pod.key for pod in demand.pods)]
            pending.demands.append(demand._replace(excluded=exclusions.of(names, max(demand.at_least, 0))))
    for requested in open_requests(snapshot, list(consumers.values())):
        postponed_pod = next(filter(None, (passed_over.get(pod.key) for pod in requested.pods)), "")
        if requested.problem or (postponed_pod and not requested.request.has("Provisioned")):
            progress = Progress(INVALID, requested.problem) if requested.problem else Progress(NO_ROOM, postponed_pod)
            pending.stalled[requested.request.key] = progress
        elif _add_request(pending, requested, exclusions, snapshot, memory):
            for pod in requested.pods:
                consumers.pop(pod.key, None)
    pending.waiting.extend(
        Waiting(key, PROVISIONING_REQUEST, waits_for_request(pod, snapshot)) for key, pod in consumers.items()
    )
    return pending


def _gang_demands(gang: Gang, members: list[Pod], running: Sequence[Pod]) -> Iterator[Demand]:
    if gang.repeats and gang.size:
        ends = range(-len(running) % gang.size or gang.size, len(members) + gang.size, gang.size)
        for end in ends:
            its, number = members[max(end - gang.size, 0) : end], (len(running) + end) // gang.size
            yield Demand(its, gang=gang._replace(name=f"{gang.name}/{number}"), at_least=min(end, gang.size))
        return
    need = len(members) if gang.size is None else gang.size - len(running)
    if gang.serial or (running and not gang.enforced):
        need = min(need, len(members))
    yield Demand(
        members, "pods", gang, need, running, later=list(_later(gang, members, running)) if gang.serial else ()
    )


def _later(gang: Gang, members: Sequence[Pod], running: Sequence[Pod]) -> Iterator[Pod]:
    """They are taken to be like a member that waits. One without accelerators may be a leader unlike the rest."""
    for role, count in gang.roles or ((None, gang.size or 0),):
        waiting, placed = (
            [p for p in pods if p.metadata.labels.get(gang.role_label) == role] for pods in (members, running)
        )
        like = waiting[-1] if waiting else None
        if like and (like.spec.resource_claims or any(map(is_accelerator, pod_requests_of(like).requests))):
            # Its volumes are its own, and the others' can be made anywhere.
            spec = replace(like.spec, volumes=())
            for i in range(min(count - len(waiting) - len(placed), MOST_PODS)):
                yield ExpectedPod(replace(like.metadata, name=f"{like.name}:{i}"), spec)


def _add_request(
    pending: Pending, requested: Requested, exclusions: "_Exclusions", snapshot: Snapshot, memory: ControllerMemory
) -> bool:
    """Returns whether its pods are placed."""
    request, pods = requested.request, requested.pods
    gang = Gang(requested.gang_name, len(pods))
    demand = Demand(pods, PROVISIONING_REQUEST, gang, len(pods), requested.running, request=request.key)
    if request.has("Provisioned"):
        pending.booked.append(demand._replace(at_least=0, excluded=exclusions.everywhere("the room was booked")))
    elif not (snapshot.policy.provisioning_requests.enabled and memory.serves_requests):
        return False
    elif request.spec.provisioning_class_name != ATOMIC:
        pending.checks.append(demand._replace(excluded=exclusions.everywhere("the request only checks for room")))
    elif memory.answers_requests and not request.has("Accepted"):
        # Nodes must not be bought for a request that cannot be told of them.
        pending.demands.append(demand._replace(excluded=exclusions.everywhere("the request is not accepted yet")))
    elif stale := snapshot.staleness(ProvisioningRequest, StoredPodTemplate):
        pending.demands.append(demand._replace(excluded=exclusions.everywhere(f"the view is stale ({stale})")))
    else:
        excluded = exclusions.of([gang.name, *(pod.key for pod in pods)], len(pods))
        pending.demands.append(demand._replace(excluded=excluded))
    return True


def headroom_demand(snapshot: Snapshot) -> Demand:
    return Demand(headroom_pods(snapshot), "headroom")


class _Exclusions:
    def __init__(self, state: ClusterState, memory: ControllerMemory) -> None:
        self._batching = memory.batching
        self._groups = state.groups.keys()
        self._while_batching = self.everywhere("more pods may be about to come")
        self._now = state.now
        self._failed: dict[str, list[tuple[str, Retry]]] = {}
        for group in state.groups.values():
            for retry in group.status.retries:
                if retry.reason in ("does-not-fit", "incomplete-set") and is_waiting(retry, state.now):
                    for name in retry.names:
                        self._failed.setdefault(name, []).append((group.name, retry))

    def __bool__(self) -> bool:
        return bool(self._batching or self._failed)

    def everywhere(self, reason: str) -> Excluded:
        return tuple((name, reason) for name in self._groups)

    def of(self, names: Sequence[str], size: int = 1) -> Excluded:
        if not self._batching.isdisjoint(names):
            return self._while_batching
        failed = {group: retry for name in names for group, retry in self._failed.get(name, ()) if retry.size <= size}
        return tuple((group, describe(failed[group], self._now)) for group in sorted(failed))
