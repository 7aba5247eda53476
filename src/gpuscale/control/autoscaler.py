"""One step of the loop: observe, decide, act. It has no clock and no I/O of its own, so a simulation can drive it."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from typing import NamedTuple

from gpuscale.control.actions import Actions, Deed, Record
from gpuscale.control.batching import Batcher
from gpuscale.control.deadlines import Deadlines
from gpuscale.control.groups import MakeProvider, ManagedGroup, refresh
from gpuscale.control.holds import Holds
from gpuscale.control.promises import Promises
from gpuscale.control.removals import Removals
from gpuscale.model.config import NodeGroup
from gpuscale.model.errors import ClusterError
from gpuscale.model.meta import epoch
from gpuscale.model.nodes import DEVICES_SEEN
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.wording import counted, listed
from gpuscale.planning.lifecycle import Phase
from gpuscale.planning.planner import Planner
from gpuscale.planning.result import Decision, ScaleUp
from gpuscale.planning.state import State
from gpuscale.planning.survey import GroupView, Survey

_ANNOTATIONS_PER_STEP = 50
_RETRY = 2.0


class Step(NamedTuple):
    due: float
    """When a timer next runs out; infinite if only a change to the cluster can call for another step."""
    survey: Survey | None = None
    decision: Decision | None = None
    """None while a burst of pods is still arriving."""


class Autoscaler:
    def __init__(
        self,
        snapshot: Snapshot,
        actions: Actions,
        make_provider: MakeProvider,
        record: Record,
        *,
        dry_run: bool = False,
        executor: Executor | None = None,
        find_rival: Callable[[GroupView], str] = lambda _: "",
    ) -> None:
        """Without an executor, providers are asked in turn. The snapshot must follow the effects of `actions`."""
        self.planner = Planner(snapshot)
        self.groups: dict[str, ManagedGroup] = {}
        self.removals = Removals(snapshot, actions, record, self._acts_on)
        self._snapshot = snapshot
        self._actions = actions
        self._make_provider = make_provider
        self._record = record
        self._dry_run = dry_run
        self._executor = executor
        self._find_rival = find_rival
        self._batcher = Batcher(snapshot)
        self._deadlines = Deadlines(record)
        self._holds = Holds(snapshot, actions)
        self._promises = Promises()
        self._next_growth = -math.inf

    def step(self, now: float, stale: str = "") -> Step:
        """`stale` says why the snapshot may be behind the cluster. Nothing is removed or given up on while it is."""
        policy = self._snapshot.policy
        if (closes := self._batcher.closes_at(policy.batching, now)) > now:
            return Step(closes)
        self._follow_configuration()
        refresh(self.groups, now - policy.scan_interval.seconds, now)
        survey = self._survey(now)
        due = self._attempt(lambda: self._holds.release_inherited(survey), now)
        # A group that fails is backed off at once, and the next round offers its pods to the others.
        for _ in range(2 * len(self.groups) + 1):
            survey = self._settle(survey, stale, now)
            self._promises.name_new_nodes(survey)
            decision = self.planner.decide(survey, self._state(), now, with_bound=False)
            self._promises.follow(decision, survey)
            if not self._grow(decision, survey, now):
                break
            survey = self._survey(now)
        urgent = self._promises.unwanted | self._deadlines.failed_nodes
        timers = [
            due,
            self._attempt(lambda: self._holds.tend(survey, self._promises.open, self._promises.unwanted, now), now),
            self.removals.carry_out(decision.plan, survey, self.groups, urgent, stale, now),
            self._attempt(lambda: self.removals.untaint_leftovers(survey), now),
            self._attempt(lambda: self._mark_booted(survey), now),
            self._deadlines.due,
            self._batcher.due,
            self._next_growth if decision.plan.scale_up else math.inf,
            # The deadlines of machines just asked for start when the next step sees them missing.
            now + policy.scan_interval.seconds if decision.plan.scale_up else math.inf,
            now + 0.1 if self._promises.changed_its_mind else math.inf,
            *(now + _RETRY for each in self.groups.values() if each.awaited),
            *(epoch(each.state.status.backoff.until) for each in self.groups.values() if each.state.status.backoff),
        ]
        return Step(min((at for at in timers if at > now), default=math.inf), survey, decision)

    def _acts_on(self, group: str) -> bool:
        return not self._dry_run and not (self.groups[group].rival if group in self.groups else "")

    def _attempt(self, action: Callable[[], float | None], now: float) -> float:
        """One duty that fails does not stop the others."""
        try:
            return math.inf if self._dry_run else action() or math.inf
        except ClusterError as error:
            self._record(Deed(now, "notice", "", f"a change to the cluster failed, and will be tried again: {error}"))
            return now + _RETRY

    def _follow_configuration(self) -> None:
        configured = self._snapshot.all(NodeGroup)
        self.groups = {
            name: self.groups.get(name) or ManagedGroup(group, self._make_provider, self._record, self._executor)
            for name, group in configured.items()
            if group.spec.provider or not self._dry_run
        }
        for name, managed in self.groups.items():
            managed.update(configured[name])

    def _state(self) -> State:
        return State(
            {name: managed.state for name, managed in self.groups.items()},
            tuple(self._promises.open),
            self.removals.unneeded_since,
            self.removals.evicting,
            self.removals.deleted,
            self._promises.unwanted,
            self._batcher.untried.keys(),
        )

    def _survey(self, now: float) -> Survey:
        survey = self.planner.survey(self._state(), now)
        for name, view in survey.groups.items():
            if managed := self.groups.get(name):
                managed.adopt(view.status, view.learned, view.digest)
                rival = "" if view.group.spec.take_over else managed.signs_of_rival() or self._find_rival(view)
                if rival and rival != managed.rival:
                    message = f"group {name} is only a dry run, since {rival}; set spec.takeOver to act on it anyway"
                    self._record(Deed(now, "notice", name, message))
                managed.rival = rival
        return survey

    def _settle(self, survey: Survey, stale: str, now: float) -> Survey:
        """Give up on what has failed, so that the plan does not count on it."""
        self._deadlines.due = math.inf
        self._deadlines.failed_nodes &= survey.nodes.keys()
        changes = [
            self._deadlines.enforce(self.groups[name], view, survey, self._promises.pods_of(name), now)
            for name, view in survey.groups.items()
            if not stale and self._acts_on(name)
        ]
        return self._survey(now) if any(changes) else survey

    def _grow(self, decision: Decision, survey: Survey, now: float) -> bool:
        """Returns whether something came to light that calls for planning again."""
        wanted = decision.plan.scale_up if now >= self._next_growth else []
        real = {up.group: self.groups[up.group] for up in wanted if self._acts_on(up.group)}
        # Growth is to an absolute size, so it must start from the size that the group has at this moment.
        before = [managed.state.report for managed in real.values()]
        refresh(real, now - 0.001, now)
        if any(
            m.state.out_of_reach or m.state.report != report for m, report in zip(real.values(), before, strict=True)
        ):
            return True
        for up in wanted:
            pods = tuple(pod for node in up.nodes for pod in node.pods)
            if up.group not in real:
                message = f"would add {counted(up.add, 'node')} to {up.group} {_purpose(up, pods)}"
                self._record(Deed(now, "scale-up", up.group, message, up.add, dry_run=True))
                continue
            managed = real[up.group]
            if not managed.grow(up.add, pods, _purpose(up, pods), survey.policy, now):
                return True
            self._promises.open += (promise for promise in decision.purchases if promise.group == up.group)
            if managed.state.report and managed.state.report.failure:
                return True
        if real and survey.policy.max_nodes_per_step:
            self._next_growth = now + survey.policy.scan_interval.seconds
        return False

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


def _purpose(up: ScaleUp, pods: tuple[str, ...]) -> str:
    return "for " + listed(filter(None, (listed(pods, 2), *(reason for reason in up.reasons if reason != "pods"))))
