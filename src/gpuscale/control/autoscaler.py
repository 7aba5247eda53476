"""One step of the loop: observe, decide, act. It has no clock and no I/O of its own, so a simulation can drive it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from gpuscale.clusterstate.memory import State
from gpuscale.clusterstate.nodes import Phase
from gpuscale.clusterstate.state import GroupView, Survey
from gpuscale.control.actions import Actions, Deed, Record
from gpuscale.control.backoff import ends_of_waits
from gpuscale.control.batching import Batcher
from gpuscale.control.groups import MakeProvider, ManagedGroup, refresh
from gpuscale.control.requests import NodeRequests, Stage
from gpuscale.control.scale_down.actuator import Removals
from gpuscale.control.scale_down.deletion import DeletionGate
from gpuscale.control.scale_down.drain_backoff import forget_drains
from gpuscale.control.scale_up.actuator import Growth, SaveStatus
from gpuscale.control.scale_up.deadlines import Deadlines
from gpuscale.control.scale_up.futile_purchases import Purchases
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
    survey: Survey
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
        find_rival: Callable[[GroupView], str] = lambda _: "",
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
        self._find_rival = find_rival
        self.gate = DeletionGate(snapshot, actions, self._dry_run_reason)
        self.removals = Removals(snapshot, actions, self.gate, record, self._acts_on)
        self._batcher = Batcher(snapshot)
        self._deadlines = Deadlines(self.gate, record)
        self._growth = Growth(snapshot, self._threads, save_status, record)
        self._holds = Holds(snapshot, actions)
        self._purchases = Purchases(self.planner.cluster, record)
        self._unscheduled = UnscheduledPods(snapshot, record)
        self._known_nodes = {name: node.metadata.uid for name, node in snapshot.all(Node).items()}
        self._appeared: dict[str, float] = {}

    def step(self, now: float) -> Step:
        self._observe(now)
        survey, due = self._survey(now), math.inf
        # A group that fails is backed off at once, and the next round offers its pods to the others.
        for _ in range(3 * len(self.groups) + 2):
            survey = self._follow_requests(survey, now)
            decision = self.planner.decide(survey, self._state(), now, with_bound=False)
            try:
                if not self._review(decision, survey, now) and not self._grow(decision, survey, now):
                    break
            except ClusterError as error:
                due = self._note_failure(error, now)
                break
            survey = self._survey(now)
        unneeded = [*decision.plan.scale_down, *self._report_dry_runs(survey, now)]
        timers = [
            due,
            self._attempt(lambda: self._holds.tend(survey, self._state(), now), now),
            self.removals.carry_out(decision, unneeded, survey, self.groups, now, dry_run=self._dry_run),
            self._attempt(lambda: self._mark_booted(survey), now),
            *self._timers(decision, survey, now),
        ]
        return Step(min((at for at in timers if at > now), default=math.inf), survey, decision)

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
        return "this is a dry run" if self._dry_run else self.groups[group].rival

    def _acts_on(self, group: str) -> bool:
        return not self._dry_run_reason(group)

    def _state(self) -> State:
        groups = self.groups.items()
        return State(
            {name: managed.state for name, managed in groups},
            tuple(p for _, each in groups for p in each.requests.promises(in_units=bool(each.group.spec.unit))),
            self.removals.unneeded_since,
            self.removals.evicting,
            self.removals.deleted,
            {request.node for _, each in groups for request in each.requests.at(Stage.SURPLUS)},
            self._batcher.waiting,
            self.gate.attempts.keys(),
            self._appeared,
            {name: managed.rival for name, managed in groups if managed.rival and not self._dry_run},
        )

    def _survey(self, now: float) -> Survey:
        survey = self.planner.survey(self._state(), now)
        for managed, view in self._with_views(survey):
            managed.adopt(view.status, view.learned, view.digest)
            rival = "" if view.group.spec.take_over else managed.signs_of_rival() or self._find_rival(view)
            if rival and rival != managed.rival:
                message = f"group {view.name} is only a dry run, since {rival}; set spec.takeOver to act on it anyway"
                self._record(Deed(now, "notice", view.name, message))
            managed.rival = rival
        return survey

    def _with_views(self, survey: Survey) -> list[tuple[ManagedGroup, GroupView]]:
        return [(self.groups[name], view) for name, view in survey.groups.items() if name in self.groups]

    def _follow_requests(self, survey: Survey, now: float) -> Survey:
        """See what has come of each request, and give up on what has failed, so that the plan does not count on it."""
        current, changed = not self._snapshot.staleness(), False
        for managed, view in self._with_views(survey):
            state, requests = managed.state, managed.requests
            before = state.status, state.report, state.overdue
            requests.observe(view, now, trust_absence=current and not survey.policy_problem)
            transitions = requests.take_transitions()
            if self._acts_on(view.name):
                check_template(managed, view, survey, transitions, self._record, now)
                self._purchases.note_transitions(managed, transitions, survey.policy, now)
                self._deadlines.enforce(managed, view, survey, transitions, now)
            if state.report is not before[1]:
                requests.observe(view, now, trust_absence=False)
            if current and state.status.retries:
                self._unscheduled.forget_settled(managed, now)
                forget_drains(managed, view, survey, now)
            state.overdue = len(requests.at(Stage.UNFILLED, Stage.UNREGISTERED))
            changed |= before != (state.status, state.report, state.overdue)
        return self._survey(now) if changed else survey

    def _review(self, decision: Decision, survey: Survey, now: float) -> bool:
        """Look for what is bought or kept in vain. Returns whether the plan must be made again."""
        acted_on = {name: managed for name, managed in self.groups.items() if self._acts_on(name)}
        again = self._unscheduled.review(decision.schedulable, survey, acted_on, now)
        for managed, view in self._with_views(survey):
            managed.requests.assign(promise for promise in decision.promises if promise.group == view.name)
            if view.name in acted_on:
                again |= self._purchases.review(managed, view, decision, survey, now)
        return again

    def _grow(self, decision: Decision, survey: Survey, now: float) -> bool:
        """Returns whether the plan must be made again."""
        if self._dry_run:
            for up in decision.plan.scale_up:
                self._growth.report_only(up, now)
            return False
        again = self._growth.carry_out(decision, survey, self.groups, now)
        self.removals.backoff.note_purchase(self._growth.bought_for, self.groups, survey.policy, now)
        return again

    def _report_dry_runs(self, survey: Survey, now: float) -> list[Removal]:
        """The real plan leaves out the groups that another autoscaler resizes. A second one says what they would do."""
        state = self._state()
        if not state.dry_run:
            return []
        plan = self.planner.decide(survey, replace(state, dry_run={}), now, with_bound=False).plan
        for up in plan.scale_up:
            if up.group in state.dry_run:
                self._growth.report_only(up, now)
        return [removal for removal in plan.scale_down if removal.group in state.dry_run]

    def _timers(self, decision: Decision, survey: Survey, now: float) -> Iterator[float]:
        yield from (self._batcher.due, self._unscheduled.due, *self._deadlines.next_try.values())
        if decision.plan.scale_up:
            yield from (self._growth.not_before, now + survey.policy.scan_interval.seconds)
        for managed, view in self._with_views(survey):
            yield from (*managed.requests.deadlines(view, survey.nodes), *ends_of_waits(managed))
        yield from (now + _RETRY for managed in self.groups.values() if managed.awaited)

    def _attempt(self, action: Callable[[], float | None], now: float) -> float:
        """One duty that fails does not stop the others."""
        try:
            return math.inf if self._dry_run else action() or math.inf
        except ClusterError as error:
            return self._note_failure(error, now)

    def _note_failure(self, error: ClusterError, now: float) -> float:
        self._record(Deed(now, "notice", "", f"a change to the cluster failed, and will be tried again: {error}"))
        return now + _RETRY

    def _mark_booted(self, survey: Survey) -> None:
        unmarked = [
            facts.host.node
            for name, view in survey.groups.items()
            if view.template.required and self._acts_on(name) and not view.state.out_of_reach
            for facts in view.nodes
            if facts.phase is Phase.READY and DEVICES_SEEN not in facts.host.node.metadata.annotations
        ]
        for node in unmarked[:_ANNOTATIONS_PER_STEP]:
            self._actions.annotate(node, DEVICES_SEEN, "true")
