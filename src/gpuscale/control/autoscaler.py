"""One step of the loop: observe, decide, act. It has no clock and no I/O of its own, so a simulation can drive it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.nodes import Phase
from gpuscale.clusterstate.state import ClusterState, GroupInfo
from gpuscale.control.actions import ActionRecord, Actions, Record
from gpuscale.control.backoff import ends_of_waits
from gpuscale.control.batching import Batcher
from gpuscale.control.groups import MakeProvider, ManagedGroup, refresh
from gpuscale.control.requests import NodeRequests, Stage
from gpuscale.control.scale_down.actuator import ScaleDownActuator
from gpuscale.control.scale_down.deletion import DeletionGate
from gpuscale.control.scale_down.drain_backoff import forget_drains
from gpuscale.control.scale_up.actuator import SaveStatus, ScaleUpActuator
from gpuscale.control.scale_up.deadlines import Deadlines
from gpuscale.control.scale_up.futile_purchases import FutilePurchases
from gpuscale.control.scale_up.holds import Holds
from gpuscale.control.scale_up.template_check import check_template
from gpuscale.control.scale_up.unscheduled import UnscheduledPods
from gpuscale.control.threads import Threads
from gpuscale.model.config import NodeGroup
from gpuscale.model.errors import ClusterError
from gpuscale.model.nodes import DEVICES_SEEN, Node
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.plan import Decision, Removal
from gpuscale.planning.planner import Planner

_ANNOTATIONS_PER_STEP = 50
_RETRY = 2.0


class Step(NamedTuple):
    due: float
    """When a timer next runs out; infinite if only a change to the cluster can call for another step."""
    state: ClusterState
    decision: Decision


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
        self.groups: dict[str, ManagedGroup] = {}
        self._snapshot = snapshot
        self._actions = actions
        self._make_provider = make_provider
        self._record = record
        self._dry_run = dry_run
        self._threads = threads or Threads()
        self._find_other_autoscaler = find_other_autoscaler
        self.gate = DeletionGate(snapshot, actions, self._dry_run_reason)
        self.scale_down = ScaleDownActuator(snapshot, actions, self.gate, record, self._acts_on)
        self._batcher = Batcher(snapshot)
        self._deadlines = Deadlines(self.gate, record)
        self._scale_up = ScaleUpActuator(snapshot, self._threads, save_status, record)
        self._holds = Holds(snapshot, actions)
        self._futile_purchases = FutilePurchases(self.planner.cluster, record)
        self._unscheduled = UnscheduledPods(snapshot, record)
        self._known_nodes = {name: node.metadata.uid for name, node in snapshot.all(Node).items()}
        self._appeared: dict[str, float] = {}

    def step(self, now: float) -> Step:
        self._observe(now)
        state, due = self._state(now), math.inf
        # A group that fails is backed off at once, and the next round offers its pods to the others.
        for _ in range(3 * len(self.groups) + 2):
            state = self._follow_requests(state, now)
            decision = self.planner.decide(state, self._memory(), now, with_bound=False)
            try:
                if not self._review(decision, state, now) and not self._grow(decision, state, now):
                    break
            except ClusterError as error:
                due = self._note_failure(error, now)
                break
            state = self._state(now)
        unneeded = [*decision.plan.scale_down, *self._report_dry_runs(state, now)]
        timers = [
            due,
            self._attempt(lambda: self._holds.reconcile(state, self._memory(), now), now),
            self.scale_down.carry_out(decision, unneeded, state, self.groups, now, dry_run=self._dry_run),
            self._attempt(lambda: self._mark_booted(state), now),
            *self._timers(decision, state, now),
        ]
        return Step(min((at for at in timers if at > now), default=math.inf), state, decision)

    def _observe(self, now: float) -> None:
        configured, policy = self._snapshot.all(NodeGroup), self._snapshot.policy
        # A group that has become unreadable is left alone, but its machines still count toward the limits.
        unreadable = {name: each for name, each in self.groups.items() if (NodeGroup, name) in self._snapshot.invalid}
        self.groups = unreadable | {
            name: self._managed(group) for name, group in configured.items() if group.spec.provider or not self._dry_run
        }
        refresh(self.groups.values(), now - policy.scan_interval.seconds, now, self._threads)
        self._batcher.observe(policy.batching, now)
        nodes = {name: node.metadata.uid for name, node in self._snapshot.all(Node).items()}
        if nodes != self._known_nodes:
            self._appeared = {name: at for name, at in self._appeared.items() if name in nodes}
            self._appeared |= {name: now for name, _ in nodes.items() - self._known_nodes.items()}
            self._known_nodes = nodes

    def _managed(self, group: NodeGroup) -> ManagedGroup:
        managed = self.groups.get(group.name) or ManagedGroup(
            group, NodeRequests(group.name, self._snapshot), self._make_provider, self._record, self._threads
        )
        managed.update(group)
        return managed

    def _dry_run_reason(self, group: str) -> str:
        return "this is a dry run" if self._dry_run else self.groups[group].other_autoscaler

    def _acts_on(self, group: str) -> bool:
        return not self._dry_run_reason(group)

    def _memory(self) -> ControllerMemory:
        groups = self.groups.items()
        return ControllerMemory(
            {name: managed.memory for name, managed in groups},
            tuple(p for _, each in groups for p in each.requests.nominations(in_units=bool(each.group.spec.unit))),
            self.scale_down.unneeded_since,
            self.scale_down.evicting,
            self.scale_down.deleted,
            {request.node for _, each in groups for request in each.requests.at(Stage.SURPLUS)},
            self._batcher.waiting,
            self.gate.attempts.keys(),
            self._appeared,
            {
                name: managed.other_autoscaler
                for name, managed in groups
                if managed.other_autoscaler and not self._dry_run
            },
        )

    def _state(self, now: float) -> ClusterState:
        state = self.planner.cluster_state(self._memory(), now)
        for managed, group in self._with_infos(state):
            managed.adopt(group.status, group.learned, group.digest)
            other = (
                ""
                if group.group.spec.take_over
                else managed.signs_of_another_autoscaler() or self._find_other_autoscaler(group)
            )
            if other and other != managed.other_autoscaler:
                message = f"group {group.name} is only a dry run, since {other}; set spec.takeOver to act on it anyway"
                self._record(ActionRecord(now, "notice", group.name, message))
            managed.other_autoscaler = other
        return state

    def _with_infos(self, state: ClusterState) -> list[tuple[ManagedGroup, GroupInfo]]:
        return [(self.groups[name], group) for name, group in state.groups.items() if name in self.groups]

    def _follow_requests(self, state: ClusterState, now: float) -> ClusterState:
        """See what has come of each request, and give up on what has failed, so that the plan does not count on it."""
        current, changed = not self._snapshot.staleness(), False
        for managed, group in self._with_infos(state):
            memory, requests = managed.memory, managed.requests
            before = memory.status, memory.report, memory.overdue
            requests.observe(group, now, trust_absence=current and not state.policy_problem)
            transitions = requests.take_transitions()
            if self._acts_on(group.name):
                check_template(managed, group, state, transitions, self._record, now)
                self._futile_purchases.note_transitions(managed, transitions, state.policy, now)
                self._deadlines.enforce(managed, group, state, transitions, now)
            if memory.report is not before[1]:
                requests.observe(group, now, trust_absence=False)
            if current and memory.status.retries:
                self._unscheduled.forget_settled(managed, now)
                forget_drains(managed, group, state, now)
            memory.overdue = len(requests.at(Stage.UNFILLED, Stage.UNREGISTERED))
            changed |= before != (memory.status, memory.report, memory.overdue)
        return self._state(now) if changed else state

    def _review(self, decision: Decision, state: ClusterState, now: float) -> bool:
        """Look for what is bought or kept in vain. Returns whether the plan must be made again."""
        acted_on = {name: managed for name, managed in self.groups.items() if self._acts_on(name)}
        again = self._unscheduled.review(decision.schedulable, state, acted_on, now)
        for managed, group in self._with_infos(state):
            managed.requests.assign(nomination for nomination in decision.nominations if nomination.group == group.name)
            if group.name in acted_on:
                again |= self._futile_purchases.review(managed, group, decision, state, now)
        return again

    def _grow(self, decision: Decision, state: ClusterState, now: float) -> bool:
        """Returns whether the plan must be made again."""
        if self._dry_run:
            for up in decision.plan.scale_up:
                self._scale_up.report_only(up, now)
            return False
        again = self._scale_up.carry_out(decision, state, self.groups, now)
        self.scale_down.backoff.note_purchase(self._scale_up.bought_for, self.groups, state.policy, now)
        return again

    def _report_dry_runs(self, state: ClusterState, now: float) -> list[Removal]:
        """The real plan leaves out the groups that another autoscaler resizes. A second one says what they would do."""
        memory = self._memory()
        if not memory.dry_run:
            return []
        plan = self.planner.decide(state, replace(memory, dry_run={}), now, with_bound=False).plan
        for up in plan.scale_up:
            if up.group in memory.dry_run:
                self._scale_up.report_only(up, now)
        return [removal for removal in plan.scale_down if removal.group in memory.dry_run]

    def _timers(self, decision: Decision, state: ClusterState, now: float) -> Iterator[float]:
        yield from (self._batcher.due, self._unscheduled.due, *self._deadlines.next_try.values())
        if decision.plan.scale_up:
            yield from (self._scale_up.not_before, now + state.policy.scan_interval.seconds)
        for managed, group in self._with_infos(state):
            yield from (*managed.requests.deadlines(group, state.nodes), *ends_of_waits(managed))
        yield from (now + _RETRY for managed in self.groups.values() if managed.awaited)

    def _attempt(self, action: Callable[[], float | None], now: float) -> float:
        """One duty that fails does not stop the others."""
        try:
            return math.inf if self._dry_run else action() or math.inf
        except ClusterError as error:
            return self._note_failure(error, now)

    def _note_failure(self, error: ClusterError, now: float) -> float:
        self._record(
            ActionRecord(now, "notice", "", f"a change to the cluster failed, and will be tried again: {error}")
        )
        return now + _RETRY

    def _mark_booted(self, state: ClusterState) -> None:
        unmarked = [
            node_state.info.node
            for name, group in state.groups.items()
            if group.template.required and self._acts_on(name) and not group.memory.provider_error
            for node_state in group.nodes
            if node_state.phase is Phase.READY and DEVICES_SEEN not in node_state.info.node.metadata.annotations
        ]
        for node in unmarked[:_ANNOTATIONS_PER_STEP]:
            self._actions.annotate(node, DEVICES_SEEN, "true")
