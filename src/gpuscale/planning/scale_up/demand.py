"""Whatever wants room: pending pods, gangs, ProvisioningRequests and headroom."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.retries import postponed
from gpuscale.clusterstate.state import ClusterState
from gpuscale.model.config import PolicySpec
from gpuscale.model.pods import Pod
from gpuscale.model.provisioning import ATOMIC, ProvisioningRequest, StoredPodTemplate
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.plan import Waiting
from gpuscale.planning.scale_up.exclusions import Excluded, Exclusions
from gpuscale.planning.scale_up.expected_pods import awaited_by_volcano
from gpuscale.planning.scale_up.later_members import later_members
from gpuscale.planning.scale_up.provisioning import (
    INVALID,
    NO_ROOM,
    PROVISIONING_REQUEST,
    Progress,
    Requested,
    open_requests,
    waits_for_request,
)
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.gangs.gang import Gang
from gpuscale.scheduling.gangs.membership import gang_of, members_on_nodes
from gpuscale.scheduling.queues.holds import Holds
from gpuscale.scheduling.queues.placeholders import counted_instead, waits_for_placeholders

NO_SCALE_UP = "gpuscale.dev/scale-up"
"""A pod annotated with "false" brings no node."""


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


def sort_pending(
    pods: Sequence[Pod], holds: Holds, cluster: Cluster, state: ClusterState, memory: ControllerMemory
) -> Pending:
    pending, snapshot = Pending([], [], [], [], [], {}), cluster.snapshot
    passed_over = postponed((group.status for group in state.groups.values()), state.now, "not-tried", "not-scheduled")
    stood_for = counted_instead(pods, snapshot)
    alone: list[Pod] = []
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
            alone.append(pod)
    exclusions = Exclusions(cluster, state, memory, {name: members for name, (_, members) in gangs.items()})
    loose: dict[Excluded, list[Pod]] = {}
    for pod in alone:
        if gangs and (app := waits_for_placeholders(pod)) in gangs:
            gangs[app][1].append(pod)
        else:
            loose.setdefault(exclusions.of([pod]) if exclusions else (), []).append(pod)
    pending.demands.extend(Demand(its, excluded=excluded) for excluded, its in loose.items())
    on_nodes = members_on_nodes(snapshot, {members[0].namespace for _, members in gangs.values()})
    for name, (gang, members) in gangs.items():
        for demand in _gang_demands(gang, members, _of_this_run(on_nodes.get(name, []), gang, members)):
            excluded = exclusions.of(demand.pods, (demand.gang or gang).name, max(demand.at_least, 0))
            pending.demands.append(demand._replace(excluded=excluded))
    for requested in open_requests(snapshot, list(consumers.values())):
        postponed_pod = next(filter(None, (passed_over.get(pod.key) for pod in requested.pods)), "")
        if requested.problem or (postponed_pod and not requested.request.has("Provisioned")):
            progress = Progress(INVALID, requested.problem) if requested.problem else Progress(NO_ROOM, postponed_pod)
            pending.stalled[requested.request.key] = progress
        elif _add_request(pending, requested, exclusions, snapshot, memory, state.now):
            for pod in requested.pods:
                consumers.pop(pod.key, None)
    pending.waiting.extend(
        Waiting(key, PROVISIONING_REQUEST, waits_for_request(pod, snapshot)) for key, pod in consumers.items()
    )
    return pending


def _of_this_run(on_nodes: list[Pod], gang: Gang, members: Sequence[Pod]) -> list[Pod]:
    """An earlier Job may have used the same name for its gang, and left its finished pods behind."""
    owners = {pod.metadata.controller for pod in members}
    return [pod for pod in on_nodes if gang.enforced or not pod.finished or pod.metadata.controller in owners]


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
    yield Demand(members, "pods", gang, need, running, later=later_members(gang, members, running))


def _add_request(
    pending: Pending,
    requested: Requested,
    exclusions: Exclusions,
    snapshot: Snapshot,
    memory: ControllerMemory,
    now: float,
) -> bool:
    """Returns whether its pods are placed."""
    request, pods = requested.request, requested.pods
    gang = Gang(requested.gang_name, len(pods))
    demand = Demand(pods, PROVISIONING_REQUEST, gang, len(pods), requested.running, request=request.key)
    rules = snapshot.policy.provisioning_requests
    served = rules.enabled and memory.serves_requests
    # Where it is not gpuscale's to answer, nobody may be left to say that the booking has expired.
    if request.has("Provisioned") and (served or now < request.provisioned_at + rules.booking_time.seconds):
        pending.booked.append(demand._replace(at_least=0, excluded=exclusions.everywhere("the room was booked")))
    elif not served:
        return False
    elif request.spec.provisioning_class_name != ATOMIC:
        pending.checks.append(demand)
    elif memory.answers_requests and not request.has("Accepted"):
        # Nodes must not be bought for a request that cannot be told of them.
        pending.demands.append(demand._replace(excluded=exclusions.everywhere("the request is not accepted yet")))
    elif stale := snapshot.staleness(ProvisioningRequest, StoredPodTemplate):
        pending.demands.append(demand._replace(excluded=exclusions.everywhere(f"the view is stale ({stale})")))
    else:
        excluded = exclusions.of(pods, gang.name, len(pods))
        pending.demands.append(demand._replace(excluded=excluded))
    return True
