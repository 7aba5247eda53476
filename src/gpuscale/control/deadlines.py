"""Requests that are not filled, machines that never register, and nodes that never come up."""

import math

from gpuscale.control.actions import Deed, Record
from gpuscale.control.groups import ManagedGroup
from gpuscale.model.duration import show_duration
from gpuscale.model.wording import counted, listed
from gpuscale.planning.lifecycle import Phase
from gpuscale.planning.survey import GroupView, Survey
from gpuscale.providers.interface import ProviderError

_UNFILLED = ""
"""Stands among the machines for the part of the target that has none."""


class Deadlines:
    """Clocks start when this process first sees a thing missing, so a restart only ever waits longer."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._missing_since: dict[str, dict[str, float]] = {}
        self._starting: dict[str, set[str]] = {}
        self._known: dict[str, set[str]] = {}
        self.failed_nodes: set[str] = set()
        """Nodes that were seen to miss their deadline. They have had their time."""
        self.due = math.inf

    def enforce(
        self, managed: ManagedGroup, view: GroupView, survey: Survey, pods: tuple[str, ...], now: float
    ) -> bool:
        """Returns whether anything changed, so that the survey must be taken again."""
        before = managed.state.status, managed.state.report, managed.state.overdue
        self._watch_boots(managed, view, survey, pods, now)
        try:
            self._watch_machines(managed, view, survey, pods, now)
        except ProviderError as error:
            self._record(Deed(now, "notice", view.name, f"a request that failed could not be withdrawn: {error}"))
        return before != (managed.state.status, managed.state.report, managed.state.overdue)

    def _watch_boots(
        self, managed: ManagedGroup, view: GroupView, survey: Survey, pods: tuple[str, ...], now: float
    ) -> None:
        watched = self._starting.get(view.name, set())
        starting = self._starting[view.name] = set()
        known, self._known[view.name] = self._known.get(view.name, set()), {f.host.name for f in view.nodes}
        last = view.status.last_scale_up.timestamp() - 1 if view.status.last_scale_up else math.inf
        for facts in view.nodes:
            name = facts.host.name
            if facts.phase is Phase.STARTING:
                starting.add(name)
                if (deadline := facts.created + view.provision_time) > now:
                    self.due = min(self.due, deadline)
            elif facts.phase is Phase.READY:
                recovering = view.status.failed_boots or view.status.backoff
                if recovering and (name in watched or (name not in known and facts.created >= last)):
                    managed.note_success(now)
            elif name in watched and facts.phase in (Phase.FAILED_BOOT, Phase.UNREADY):
                self.failed_nodes.add(name)
                lacking = listed(sorted(view.template.required - facts.inventory.offered))
                fault = f"did not offer {lacking}" if facts.ready and lacking else "did not become ready"
                message = f"node {name} {fault} within {show_duration(view.provision_time)}"
                managed.back_off("failed-boot", message, pods, survey.policy, now)

    def _watch_machines(
        self, managed: ManagedGroup, view: GroupView, survey: Survey, pods: tuple[str, ...], now: float
    ) -> None:
        report = managed.state.report
        if report is None:
            return
        members = {facts.host.node.spec.provider_id for facts in view.nodes}
        live = [machine.provider_id for machine in report.machines if machine.state != "deleting"]
        unfilled = report.target - len(live)
        missing = [*(machine for machine in live if machine not in members), *[_UNFILLED] * (unfilled > 0)]
        earlier = self._missing_since.get(view.name, {})
        since = self._missing_since[view.name] = {machine: earlier.get(machine, now) for machine in missing}
        if unfilled > 0 and view.status.last_scale_up:
            since[_UNFILLED] = max(since[_UNFILLED], view.status.last_scale_up.timestamp())
        late = {machine for machine, start in since.items() if now >= start + view.provision_time}
        self.due = min(
            [self.due, *(start + view.provision_time for machine, start in since.items() if machine not in late)]
        )
        failed = unfilled > 0 and (report.failure is not None or _UNFILLED in late)
        managed.state.overdue = len(late - {_UNFILLED}) + (unfilled if failed else 0)
        if managed.state.out_of_reach or view.group.spec.paused or survey.policy.paused:
            return
        deadline = show_duration(view.provision_time)
        if failed:
            unexplained = "timeout", f"{counted(unfilled, 'machine')} did not come within {deadline}"
            reason, message = (report.failure.kind, report.failure.message) if report.failure else unexplained
            managed.back_off(reason, message, pods, survey.policy, now)
            managed.take_back(now)
            managed.state.overdue -= unfilled
        if late := late - {_UNFILLED}:
            self._delete_unregistered(managed, survey, sorted(late), members - set(live), now)
            if managed.state.report is not report:
                managed.back_off(
                    "failed-boot", f"its machines did not register within {deadline}", pods, survey.policy, now
                )

    def _delete_unregistered(
        self, managed: ManagedGroup, survey: Survey, late: list[str], strays: set[str], now: float
    ) -> None:
        """A machine is taken to have no node only if every node is accounted for. It may otherwise be running pods."""
        name = managed.group.name
        nodes = [facts.host.node for facts in survey.nodes.values()]
        elsewhere = {node.spec.provider_id for node in nodes}
        doubt = any(node.ready and (not node.spec.provider_id or node.spec.provider_id in strays) for node in nodes)
        for machine in late:
            if machine in elsewhere:
                self._record(
                    Deed(now, "notice", name, f"machine {machine} is kept: its node does not match the nodeSelector")
                )
            elif doubt:
                reason = "a node has no providerID that its provider knows, and may be this machine"
                self._record(
                    Deed(now, "notice", name, f"machine {machine} seems not to have registered, but is kept: {reason}")
                )
            else:
                managed.delete(machine, now)
                managed.state.overdue -= 1
                message = f"deleted machine {machine}, which never registered"
                self._record(Deed(now, "scale-down", name, message, 1, reason="unregistered"))
