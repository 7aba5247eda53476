"""One step of the loop. It has no clock and no I/O of its own, so a simulation can drive it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gpuscale.clusterstate.memory import ControllerMemory, LastPacking
from gpuscale.clusterstate.state import ClusterState, GroupInfo
from gpuscale.control.actions import ActionRecord, Actions, Record
from gpuscale.control.batching import Batcher
from gpuscale.control.cordons import Cordons
from gpuscale.control.groups import MakeProvider
from gpuscale.control.health import Health
from gpuscale.control.node_groups import NodeGroups
from gpuscale.control.provisioning import ProvisioningRequests
from gpuscale.control.requests import Stage
from gpuscale.control.scale_down.actuator import ScaleDownActuator
from gpuscale.control.scale_up.actuator import SaveStatus, ScaleUpActuator, is_replacement
from gpuscale.control.scale_up.holds import Holds
from gpuscale.control.scale_up.queues import Queues
from gpuscale.control.scale_up.tracker import RequestTracker
from gpuscale.control.steering import Steering
from gpuscale.control.swaps import Swaps
from gpuscale.control.threads import Threads
from gpuscale.model.errors import ClusterError
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.planner import Decision, Planner
from gpuscale.planning.scale_down.command import Command

_RETRY = 2.0


class Step(NamedTuple):
    plan_due: float
    """When a timer next runs out; infinite if only a change to the cluster can call for another plan."""
    steering_due: float
    """When there are more soft taints to write."""
    state: ClusterState
    decision: Decision

    @property
    def due(self) -> float:
        return min(self.plan_due, self.steering_due)


class Autoscaler:
    def __init__(
        self,
        snapshot: Snapshot,
        actions: Actions,
        make_provider: MakeProvider,
        record: Record,
        *,
        dry_run: bool = False,
        threads: Threads | None = None,
        find_other_autoscaler: Callable[[GroupInfo], str] = lambda _: "",
        save_status: SaveStatus = lambda *_: None,
    ) -> None:
        """The snapshot must follow the effects of `actions`."""
        self.planner = Planner(snapshot)
        self.groups = NodeGroups(
            snapshot, make_provider, find_other_autoscaler, threads or Threads(), record, dry_run=dry_run
        )
        self._steering = Steering(self.planner.cluster, self.groups, actions)
        self.scale_down = ScaleDownActuator(snapshot, self.groups, actions, self._steering.is_aimed, record)
        self._scale_up = ScaleUpActuator(snapshot, self.groups, save_status, record)
        self._requests = RequestTracker(
            self.planner.cluster, self.groups, actions, self.scale_down.delete_machines, record
        )
        self._queues = Queues(self.groups, self._what_if, self.scale_down.delete_machines, record)
        self._batcher = Batcher(snapshot)
        self._holds = Holds(snapshot, actions)
        self._provisioning = ProvisioningRequests(snapshot, actions, record)
        self._swaps = Swaps(self.groups, record)
        self._health = Health(self.groups, record)
        self._cordons = Cordons(snapshot, self.groups, actions, record)
        self._record = record
        self._started: float | None = None
        self._retry_at = math.inf
        self._packings: Sequence[LastPacking] = ()
        self._dry_run_packings: Sequence[LastPacking] = ()

    def step(self, now: float) -> Step:
        self._observe(now)
        # A group that fails is backed off at once, and the next round offers its pods to the others.
        for _ in range(3 * len(self.groups) + 2):
            state = self._cluster_state(now)
            faults_settle = self._health.observe(state)
            self.scale_down.observe(state)
            state = self._requests.follow(state, partial(self._cluster_state, now))
            decision = self._decide(state)
            if not self._requests.review(decision, state) and not self._grow(decision, state):
                break
        commands = [*decision.commands, *self._report_dry_runs(state)]
        self._steering.note_decision(decision)
        timers = [
            self._attempt(lambda: self._cordons.reconcile(decision.replacements.closed, state), now),
            self._attempt(
                lambda: self._holds.reconcile(state, self._memory(), self._requests.left_by_gangs(), now), now
            ),
            self.scale_down.carry_out(commands, decision, state),
            self._attempt(lambda: self._requests.mark_booted(state), now),
            self._attempt(lambda: self._answer_requests(decision, state), now),
        ]
        steering_due = self._attempt(lambda: self._steer(state), now)
        if self.scale_down.turns.current:  # an eviction waits for the taints
            timers.append(steering_due)
        timers += [
            self._attempt(lambda: self._queues.reconcile(decision, state), now),
            self._swaps.next_search(state),
            *self._requests.timers(state),
            *self._scale_up.timers(decision, state),
            *(now + _RETRY for managed in self.groups.values() if managed.awaited),
            *faults_settle,
            decision.next_change,
            self._batcher.due,
            self._retry_at,
        ]
        return Step(min((at for at in timers if at > now), default=math.inf), steering_due, state, decision)

    def steer(self, now: float) -> tuple[float, float]:
        """All that a step would do if pods have only come and gone on nodes that stay.

        Returns when to steer again, and when consolidation calls for a step.
        """
        state = self._cluster_state(now)
        return self._attempt(lambda: self._steer(state), now), self._swaps.next_search(state)

    def _steer(self, state: ClusterState) -> float:
        turn = self.scale_down.turns.current
        return self._steering.reconcile(state, (turn.node, turn.pods) if turn else None)

    def _answer_requests(self, decision: Decision, state: ClusterState) -> float:
        if not state.policy.provisioning_requests.enabled or not self._serves_requests():
            return math.inf
        return self._provisioning.reconcile(decision.scale_up, state)

    def _serves_requests(self) -> bool:
        """Cluster Autoscaler, which is also GKE's own, would answer the same ones."""
        others = [each.other_autoscaler for each in self.groups.values()]
        shared = any(name in other for other in others for name in ("Cluster Autoscaler", "GKE's own autoscaler"))
        return self.groups.dry_run or not (shared or all(others))

    def _decide(self, state: ClusterState) -> Decision:
        search = self._swaps.next_search(state) <= state.now and not self.planner.snapshot.staleness()
        deferral, memory = self.scale_down.deferral, replace(self._memory(), may_search=search)
        deferred = deferral.deferred(state, self.scale_down.draining)
        decide = partial(self.planner.decide, state, with_bound=False, deferred=deferred)
        packings = self._packings if self.groups.dry_run or state.now < self._scale_up.not_before else ()
        decision = decide(replace(memory, packings=packings))
        if packings and not self.groups.dry_run and _others_need_room(decision, memory):
            decision = decide(memory)
        self._packings = decision.scale_up.packings
        deferral.note(decision, state)
        self._swaps.adopt(decision, state, searched=search)
        return decision

    def _what_if(self, state: ClusterState) -> Decision:
        return self.planner.decide(state, self._memory(), with_bound=False)

    def _observe(self, now: float) -> None:
        self._started = self._started or now
        self.groups.refresh(now)
        self._batcher.observe(self.planner.snapshot.policy.batching, now)
        self._requests.note_new_nodes(now)

    def _cluster_state(self, now: float) -> ClusterState:
        state = self.planner.cluster_state(self._memory(), now)
        self.groups.adopt(state)
        return state

    def _memory(self) -> ControllerMemory:
        groups = self.groups.values()
        return ControllerMemory(
            groups={each.group.name: each.memory for each in groups},
            nominations=(
                *(n for each in groups for n in each.requests.nominations(in_units=bool(each.group.spec.unit))),
                *self.scale_down.turns.nominations(),
            ),
            unneeded_since=self.scale_down.timers.since,
            evicting=self.scale_down.evicting,
            deleted=self.scale_down.deleted,
            surplus={request.node for each in groups for request in each.requests.at(Stage.SURPLUS)},
            failed_boots={request.node for each in groups for request in each.requests.at(Stage.FAILED_BOOT)},
            batching=self._batcher.waiting,
            deleting=self.scale_down.gate.attempts.keys(),
            appeared=self._requests.appeared,
            dry_run={}
            if self.groups.dry_run
            else {each.group.name: each.other_autoscaler for each in groups if each.other_autoscaler},
            started=self._started,
            swaps=self._swaps.held,
            may_search=False,
            serves_requests=self._serves_requests(),
            answers_requests=not self.groups.dry_run,
        )

    def _grow(self, decision: Decision, state: ClusterState) -> bool:
        """Returns whether the plan must be made again."""
        try:
            again = self._scale_up.carry_out(decision, state)
        except ClusterError as error:
            again, self._retry_at = False, self._note_failure(error, state.now)
        for_pods = [up for up in self._scale_up.bought if not is_replacement(up)]
        self.scale_down.backoff.note_purchase(for_pods, self.groups, state.policy, state.now)
        self._swaps.note_purchase(decision, [up.group for up in self._scale_up.bought if is_replacement(up)], state.now)
        return again

    def _report_dry_runs(self, state: ClusterState) -> list[Command]:
        """The real plan leaves out the groups that another autoscaler resizes. A second one says what they would do."""
        if self.groups.dry_run or not any(managed.other_autoscaler for managed in self.groups.values()):
            return []
        memory = replace(self._memory(), dry_run={}, packings=self._dry_run_packings)
        decision = self.planner.decide(state, memory, with_bound=False)
        self._dry_run_packings = decision.scale_up.packings
        for up in decision.scale_up.scale_ups:
            if not self.groups.acts_on(up.group):
                self._scale_up.report_only(up, decision, state.now)
        return [command for command in decision.commands if not self.groups.acts_on(command.group)]

    def _attempt(self, duty: Callable[[], float], now: float) -> float:
        """One that fails does not stop the others."""
        try:
            return math.inf if self.groups.dry_run else duty()
        except ClusterError as error:
            return self._note_failure(error, now)

    def _note_failure(self, error: ClusterError, now: float) -> float:
        self._record(
            ActionRecord(now, "notice", "", f"a change to the cluster failed, and will be tried again: {error}")
        )
        return now + _RETRY


def _others_need_room(decision: Decision, memory: ControllerMemory) -> bool:
    """A looser packing leaves less room under a limit. For lack of that, the nodes of a gang are deleted, a node is
    drained before its successor comes, and a swap is called off."""
    return bool(decision.scale_up.broken_gangs or decision.replacements.commands or memory.swaps)
