"""Runs the autoscaler, the scheduler and the cloud together until the work is done."""

import math
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.control.actions import ActionRecord
from gpuscale.control.autoscaler import Autoscaler
from gpuscale.model.config import NodeGroup
from gpuscale.model.duration import show_duration
from gpuscale.model.policies import PodDisruptionBudget
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.plan import Plan
from gpuscale.simulation.clock import LONGEST
from gpuscale.simulation.cluster.actions import SimulatedActions
from gpuscale.simulation.cluster.controllers import Controllers
from gpuscale.simulation.cluster.provider import SimulatedProvider
from gpuscale.simulation.cluster.runs import Runs
from gpuscale.simulation.cluster.scheduler import Scheduler
from gpuscale.simulation.cluster.world import World
from gpuscale.simulation.idle_steps import IdleSteps, only_waits_for_pods_to_end, sees_only_its_own_drains
from gpuscale.simulation.meter import Meter
from gpuscale.simulation.recorder import Recorder
from gpuscale.simulation.results import Choice, GpuHours, GroupOutcome, Outcome, Result, Unserved, Waits
from gpuscale.simulation.workload.jobs import Job, take_jobs

START = 1_767_225_600.0
"""2026-01-01. A time that an object lacks counts as 1970, which must be long ago."""
_IDLE_POLL = 30.0
_TURN_POLL = 3.0
_SHORTEST = 3600.0
_PATIENCE = 6 * 3600.0
"""How long after the last of the work a loop that keeps trying, as in a lasting stock-out, is followed."""


class Simulation:
    def __init__(
        self, snapshot: Snapshot, jobs: Iterable[Job] = (), *, seed: int = 0, start: float = START, record: bool = False
    ) -> None:
        """The snapshot's own pods are work too, timed by their annotations. It is left as it was."""
        snapshot = snapshot.copy()
        for budget in list(snapshot.all(PodDisruptionBudget).values()):
            snapshot.put(replace(budget, status=None))  # with no status, it is worked out again each time
        runs = Runs() if record else None
        self._world = world = World(snapshot, start, runs)
        self._controllers = Controllers(world, [*take_jobs(snapshot, {}), *jobs])
        self._records: list[ActionRecord] = []
        self._notices: set[str] = set()
        actions = SimulatedActions(world, self._controllers)
        self._autoscaler = Autoscaler(snapshot, actions, lambda group, _: self._providers[group.name], self._record)
        self._cluster = self._autoscaler.planner.cluster
        state = self._autoscaler.planner.cluster_state(ControllerMemory(), start)
        for name in snapshot.all(NodeGroup).keys() - state.groups.keys():
            snapshot.remove(NodeGroup, name)
        self._prices = {name: group.spec.price_per_hour for name, group in state.groups.items()}
        self._meter = Meter(world.clock, state.inventories, self._prices)
        self._recorder = Recorder(self._cluster, state, self._meter, runs) if runs else None
        self._providers: dict[str, SimulatedProvider] = {
            name: SimulatedProvider(world, self._controllers, self._meter, group_info, self._record)
            for name, group_info in state.groups.items()
        }
        self._scheduler = Scheduler(world, self._controllers, self._cluster, seed)
        self._idle_steps = IdleSteps(snapshot)
        self._plan = Plan()
        self._due, self._steering_due, self._stepped_at = start, math.inf, -math.inf
        self.seconds = 0.0
        """How much time it covers so far."""

    @property
    def snapshot(self) -> Snapshot:
        """The simulated cluster as it is now."""
        return self._world.snapshot

    def run(self, until: float | None = None, on_progress: Callable[[int], None] = lambda _: None) -> None:
        """For this many seconds from the start, or until all has settled. `on_progress` gets the jobs arrived."""
        clock = self._world.clock
        patience = self._patience()
        while True:
            at = clock.now if self._world.touched else min(clock.next_event, self._due, self._steering_due)
            end = self._controllers.busy_until + patience if until is None else clock.start + until
            if at > min(end, clock.start + LONGEST):
                break
            clock.advance(at)
            if self._world.touched or at >= min(self._due, self._steering_due):
                self._react()
                self.seconds = clock.elapsed
                on_progress(len(self._controllers.arrived))
        self.seconds = max(self.seconds, _SHORTEST) if until is None else until

    def _react(self) -> None:
        world, now = self._world, self._world.clock.now
        touched: dict[str, None] = {}
        while world.touched:
            touched |= world.touched
            world.touched = {}
            self._scheduler.run()
            world.clock.advance(now)
        self._cluster.sync()
        self._meter.read(self._cluster, touched, len(world.snapshot.pods_on("")))
        if self._recorder:
            self._recorder.read(touched, now)
        scale_down = self._autoscaler.scale_down
        if now < self._due and now == self._stepped_at and sees_only_its_own_drains(scale_down, world.snapshot):
            world.nodes_changed = False
            if only_waits_for_pods_to_end(scale_down, world.snapshot):
                self._due = max(self._due, now + _IDLE_POLL)
        elif now >= self._due or world.nodes_changed or (touched and not self._idle_steps.outlasts(touched)):
            self._step(woken=bool(touched))
        elif world.snapshot.policy.steering.enabled or world.snapshot.policy.consolidation.enabled:
            steering_due, search = self._autoscaler.steer(now)
            self._set_timers(min(self._due, search), steering_due)

    def _step(self, *, woken: bool) -> None:
        world, now, records = self._world, self._world.clock.now, len(self._records)
        world.nodes_changed = False
        step = self._autoscaler.step(now)
        self._set_timers(step.plan_due, step.steering_due)
        self._stepped_at = now
        if self._autoscaler.scale_down.drains and not woken and len(self._records) == records:
            # A drain polls every second for pods to go. Here their going wakes the loop.
            self._due = max(self._due, now + (_TURN_POLL if self._autoscaler.scale_down.turns.current else _IDLE_POLL))
        self._plan = step.decision.plan
        self._idle_steps.begin(step.decision)

    def _set_timers(self, plan_due: float, steering_due: float) -> None:
        """In a long scale-down, steering's rounds go without a plan, since each would only repeat the last."""
        long = self._autoscaler.scale_down.deferral.is_long
        self._due, self._steering_due = (plan_due, steering_due) if long else (min(plan_due, steering_due), math.inf)

    def _patience(self) -> float:
        snapshot = self._world.snapshot
        policy = snapshot.policy
        unneeded = (policy.unneeded_time(group.spec) for group in snapshot.all(NodeGroup).values())
        longest = max(policy.delay_after_add, policy.scale_down.unready_time.seconds, *unneeded)
        restocked = max((end for each in self._providers.values() for _, end in each.stock_outs), default=0)
        return _PATIENCE + longest + restocked

    def _record(self, entry: ActionRecord) -> None:
        if entry.message not in self._notices:
            self._records.append(entry._replace(at=self._world.clock.elapsed))
        if entry.action == "notice":
            self._notices.add(entry.message)

    def result(self, policy: str = "default") -> Result:
        end, usage, arrived = self.seconds, self._meter.groups, self._controllers.arrived
        groups = [GroupOutcome.of(name, self._prices[name], usage[name], end) for name in usage]
        cost = sum((self._prices[name] or 0) * usage[name].nodes.hours(end) for name in usage)
        outcome = Outcome(
            policy=policy,
            cost=None if any(group.cost is None for group in groups) else round(cost, 2),
            gpu_hours=GpuHours.of(list(usage.values()), end),
            wait_seconds=Waits.of(each.waited for each in arrived if each.waited is not None),
            pods=len(arrived),
            evictions=sum(entry.action == "eviction" for entry in self._records),
            preemptions=self._scheduler.preemptions,
            nodes_added=sum(group.nodes_added for group in groups),
            nodes_removed=sum(group.nodes_removed for group in groups),
            never_served=list(self._unserved()),
            groups=groups,
            decisions=[Choice(round(d.at, 1), d.action, d.group, d.message) for d in self._records],
        )
        start = self._world.clock.start
        history = self._recorder.history(start, start + end) if self._recorder else None
        return Result(outcome, end, list(self._records), usage, self._meter.queue, arrived, history)

    def _unserved(self) -> Iterator[Unserved]:
        """Pods that never started, and those that wait again at the end."""
        reasons = {waiting.pod: waiting for waiting in self._plan.waiting}
        pending = self._world.snapshot.pods_on("")
        for each in self._controllers.arrived:
            pod = each.job.pod
            if each.key in pending and (reason := reasons.get(each.key)):
                yield Unserved(pod.key, reason.cause, reason.summary)
            elif each.key in pending:
                yield Unserved(pod.key, "still-waiting", "it had no node yet when the simulation ended")
            elif each.waited is None and not pod.spec.node_name and each.job.duration < math.inf:
                summary = f"it was wanted for {show_duration(each.job.duration)}, and got no node in that time"
                yield Unserved(pod.key, "too-late", summary)
