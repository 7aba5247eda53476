"""Notices nodes that were bought in vain, and keeps that from being repeated at once."""

from collections.abc import Iterable, Sequence
from functools import partial

from gpuscale.clusterstate.health import settling_time
from gpuscale.clusterstate.nodes import Phase
from gpuscale.clusterstate.retries import is_waiting
from gpuscale.clusterstate.state import ClusterState, GroupInfo
from gpuscale.control.actions import ActionRecord, Record
from gpuscale.control.backoff import doubled, forget, postpone, purchase_wait
from gpuscale.control.groups import ManagedGroup
from gpuscale.control.requests import Event, NodeRequest, Stage, Transition
from gpuscale.control.scale_up.taken_nodes import note_taken_nodes
from gpuscale.model.config import PolicySpec, Retry, RetryReason
from gpuscale.model.duration import show_duration
from gpuscale.model.meta import epoch
from gpuscale.model.pods import Pod
from gpuscale.model.wording import listed
from gpuscale.planning.planner import Decision
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.refusal import Refusal

UNUSED_IN_A_ROW = 3
"""After this many scale-ups whose nodes went unused, a group is slowed."""


def futile_purchase(group: str, retry: Retry, pods: Iterable[str], now: float) -> ActionRecord:
    wait = show_duration(epoch(retry.until) - now)
    text = f"for {wait}, group {group} is not grown for {listed(retry.names, 2)}: {retry.message}"
    return ActionRecord(
        now,
        "scale-up-failed",
        group,
        text,
        pods=tuple(pods),
        reason=retry.reason,
        summary=f"{listed(retry.names, 1)} waits for {wait}",
    )


class FutilePurchases:
    def __init__(self, cluster: Cluster, record: Record) -> None:
        self._cluster = cluster
        self._record = record
        self._last_unused: dict[str, float] = {}

    def note_transitions(
        self, managed: ManagedGroup, transitions: Sequence[Transition], policy: PolicySpec, now: float
    ) -> None:
        pods = self._cluster.snapshot.all(Pod)
        for request in managed.requests.open:
            if not request.pods_ran and request.purpose.last_pods:
                request.pods_ran = any(key in pods and pods[key].spec.node_name for key in request.purpose.last_pods)
        for request, left, reached in transitions:
            if reached is Stage.USED:
                forget(managed, now, lambda reason, _: reason in ("unused", "successor-unused"))
            elif reached is Stage.GONE and request.replaces and left is Stage.READY and request.unneeded:
                self._note_unused_successor(managed, request, "was removed before it got a pod", policy, now)
            elif reached is Stage.GONE and _was_wasted(request, left) and not _is_held_back(request, managed):
                self._note_unused(managed, request, policy, now)

    def review(
        self, managed: ManagedGroup, group: GroupInfo, decision: Decision, state: ClusterState, now: float
    ) -> bool:
        """Returns whether the plan must be made again."""
        before = managed.status
        _note_needs(managed, decision, now)
        broken = self._delete_incomplete_sets(managed, group, decision, state, now)
        self._refuse_repeat(managed, decision, state, now)
        self._refuse_second_successor(managed, decision, state)
        note_taken_nodes(managed, decision.scale_up, state, self._cluster.snapshot, self._record)
        return broken or managed.status != before

    def _delete_incomplete_sets(
        self, managed: ManagedGroup, group: GroupInfo, decision: Decision, state: ClusterState, now: float
    ) -> bool:
        requests = managed.requests
        for request in requests.at(Stage.SURPLUS):
            if not request.unneeded and not group.memory.provider_error:
                requests.signal(request, Event.NODE_KEPT, now)
        broken = decision.scale_up.broken_gangs
        for request in requests.open:
            if request.purpose.pods or request.purpose.gangs.isdisjoint(broken):
                request.stranded_since = None
            elif request.stranded_since is None:
                request.stranded_since = now
        if not (arrived := [each for each in requests.at(Stage.REGISTERED, Stage.READY) if not each.judged]):
            return False
        counted_on = {nomination.node for nomination in decision.scale_up.nominations}
        backoffs = [each.status.backoff for each in state.groups.values() if each.status.backoff]
        # With no failure to explain it, a member may only be being made again.
        patience = 0 if any(is_waiting(each, now) for each in backoffs) else settling_time(group)

        def is_stranded(request: NodeRequest) -> bool:
            if group.spec.unit and group.status.backoff and request.node not in counted_on:
                return state.nodes[request.node].phase is Phase.STARTING
            return request.stranded_since is not None and now >= request.stranded_since + patience

        stranded = list(filter(is_stranded, arrived))
        for request in stranded:
            request.judged = True
            requests.signal(request, Event.SET_BROKEN, now)
        # A gang also breaks when its owner changes it, and then has no reason to wait.
        if stranded and backoffs:
            pods = [pod for request in stranded for pod in request.purpose.last_pods]
            names = {name for request in stranded for name in request.purpose.gangs or request.purpose.last_pods}
            size = 0 if group.spec.unit else min(broken.get(name, 0) for name in names)
            message = "only part of the nodes that were asked for together came, and those were deleted again"
            self._postpone(managed, "incomplete-set", names, pods, message, state, size)
        return bool(stranded)

    def _refuse_repeat(self, managed: ManagedGroup, decision: Decision, state: ClusterState, now: float) -> None:
        """A plan that buys from a group while a new node of it stands idle expects what that node did not give."""
        up = next((up for up in decision.scale_up.scale_ups if up.group == managed.group.name), None)
        wanted = {pod for node in up.nodes for pod in node.pods} if up else set()
        if not wanted and not (up and any(node.headroom for node in up.nodes)):
            return
        for request in managed.requests.at(Stage.REGISTERED, Stage.READY):
            node_state = state.nodes[request.node]
            if (
                request.judged
                or request.node in decision.scale_up.occupied
                or node_state.workload
                or node_state.draining
            ):
                continue
            request.judged = True
            if again := sorted(wanted.intersection(request.purpose.last_pods)):
                pod = decision.scale_up.expected.get(again[0]) or self._cluster.snapshot.all(Pod)[again[0]]
                why = self._why_not(pod, request.node)
                message = f"node {request.node} was bought for {again[0]}, and cannot run it: {why}"
                self._postpone(managed, "does-not-fit", again, again, message, state)
            else:
                self._note_unused(managed, request, state.policy, now)

    def _refuse_second_successor(self, managed: ManagedGroup, decision: Decision, state: ClusterState) -> None:
        planned = decision.replacements
        if any(node.pods for up in planned.scale_ups if up.group == managed.group.name for node in up.nodes):
            for request in managed.requests.at(Stage.REGISTERED, Stage.READY):
                node = state.nodes[request.node]
                idle = not node.workload and request.node not in planned.destinations | decision.scale_up.occupied
                unfit = node.fault or node.draining or node.name in planned.closed or node.name in planned.blockers
                if request.replaces and idle and not unfit:
                    self._note_unused_successor(managed, request, "cannot run its pods", state.policy, state.now)

    def _note_unused_successor(
        self, managed: ManagedGroup, request: NodeRequest, outcome: str, policy: PolicySpec, now: float
    ) -> None:
        group, message = managed.group.name, f"node {request.node} was bought to replace another, and {outcome}"
        if postpone(managed, "successor-unused", [group], message, partial(purchase_wait, policy=policy), now):
            self._record(ActionRecord(now, "notice", group, f"group {group} gives no successors for now: {message}"))

    def _postpone(
        self,
        managed: ManagedGroup,
        reason: RetryReason,
        names: Iterable[str],
        pods: list[str],
        message: str,
        state: ClusterState,
        size: int = 0,
    ) -> None:
        wait = partial(purchase_wait, policy=state.policy)
        if retry := postpone(managed, reason, names, message, wait, state.now, size=size):
            self._record(futile_purchase(managed.group.name, retry, pods, state.now))

    def _why_not(self, pod: Pod, node: str) -> str:
        cluster = self._cluster
        answer = cluster.filters.check(cluster.pod_classes.class_of(pod), cluster.nodes[node])
        return (
            str(answer)
            if isinstance(answer, Refusal)
            else "it cannot be placed there with the rest of its gang or unit"
        )

    def _note_unused(self, managed: ManagedGroup, request: NodeRequest, policy: PolicySpec, now: float) -> None:
        """Slows the loops that no other rule foresees. Nodes that were upcoming together count once."""
        group, rules = managed.group.name, policy.backoff
        if request.asked < self._last_unused.get(group, request.asked):
            return
        self._last_unused[group] = now
        # Pods that found room elsewhere are no sign of a loop, and the next ones may really need the group.
        most = (rules.max if request.pods_ran else rules.futile_max).seconds

        def wait(failures: int) -> float:
            return doubled(rules.initial.seconds, failures - UNUSED_IN_A_ROW + 1, most) * (failures >= UNUSED_IN_A_ROW)

        message = f"its new nodes keep going unused, most recently {request.node}"
        retry = postpone(managed, "unused", [group], message, wait, now)
        if retry and retry.failures >= UNUSED_IN_A_ROW:
            text = f"group {group} is slowed, and not grown for {show_duration(wait(retry.failures))}: {message}"
            self._record(
                ActionRecord(
                    now,
                    "scale-up-failed",
                    group,
                    text,
                    reason="unused",
                    summary=f"slowed for {show_duration(wait(retry.failures))}",
                )
            )


def _note_needs(managed: ManagedGroup, decision: Decision, now: float) -> None:
    """A node that stays to hold headroom does what it was bought for."""
    going, placed = {removal.node for removal in decision.plan.scale_down}, decision.scale_up
    for request in managed.requests.open:
        request.unneeded = request.node in going
        holds_headroom = request.node in placed.occupied and request.node not in placed.placements
        if holds_headroom and request.stage is Stage.READY and not request.unneeded:
            managed.requests.signal(request, Event.PUT_TO_USE, now)


def _was_wasted(request: NodeRequest, left: Stage) -> bool:
    """This process bought it, and removed it unused. One that the cloud took back is no sign of a loop."""
    return left in (Stage.READY, Stage.SURPLUS) and bool(request.digest) and request.unneeded and not request.replaces


def _is_held_back(request: NodeRequest, managed: ManagedGroup) -> bool:
    """Whether what it was bought for has a growing wait of its own, so that other pods need not suffer for it."""
    names = {*request.purpose.last_pods, *request.purpose.last_gangs}
    return any(retry.failures > 1 and not names.isdisjoint(retry.names) for retry in managed.status.retries)
