"""What is done about requests that are not filled, machines that never register, and nodes that never come up."""

from collections.abc import Sequence

from gpuscale.clusterstate.state import GroupView, Survey
from gpuscale.control.actions import Deed, Record
from gpuscale.control.backoff import back_off, note_success
from gpuscale.control.groups import ManagedGroup
from gpuscale.control.requests import Stage, Transition
from gpuscale.control.scale_down.deletion import DeletionGate, KeepError
from gpuscale.model.duration import show_duration
from gpuscale.model.errors import ClusterError
from gpuscale.model.wording import counted, listed

_RETRY = 10.0


class Deadlines:
    def __init__(self, gate: DeletionGate, record: Record) -> None:
        self._gate = gate
        self._record = record
        self.next_try: dict[str, float] = {}
        """For each group whose failed requests are still there. Looking for a machine's node lists every node."""

    def enforce(
        self, managed: ManagedGroup, view: GroupView, survey: Survey, transitions: Sequence[Transition], now: float
    ) -> None:
        deadline = show_duration(view.provision_time)
        for request, _, reached in transitions:
            if reached is Stage.READY:
                note_success(managed, now)
            elif reached is Stage.FAILED_BOOT:
                facts = survey.nodes[request.node]
                lacking = listed(sorted(view.template.required - facts.inventory.offered))
                fault = f"did not offer {lacking}" if facts.ready and lacking else "did not become ready"
                self._back_off(managed, "failed-boot", f"node {request.node} {fault} within {deadline}", survey, now)
            elif reached is Stage.UNREGISTERED and request.digest:
                self._back_off(managed, "failed-boot", f"its machines did not register within {deadline}", survey, now)
        if not managed.requests.at(Stage.UNFILLED, Stage.UNREGISTERED):
            self.next_try.pop(view.name, None)
        elif transitions or now >= self.next_try.get(view.name, now):
            self.next_try[view.name] = now + _RETRY
            try:
                self._cancel_unfilled(managed, deadline, survey, now)
                self._delete_unregistered(managed, deadline, survey, now)
            except ClusterError as error:
                self._record(Deed(now, "notice", view.name, f"a request that failed could not be withdrawn: {error}"))

    def _back_off(self, managed: ManagedGroup, reason: str, message: str, survey: Survey, now: float) -> None:
        pods = tuple(pod for request in managed.requests.open for pod in request.purpose.pods)
        back_off(managed, reason, message, pods, survey.policy, self._record, now)

    def _cancel_unfilled(self, managed: ManagedGroup, deadline: str, survey: Survey, now: float) -> None:
        unfilled, report = managed.requests.at(Stage.UNFILLED), managed.state.report
        if unfilled and report and not self._gate.obstacle_to_resizing(managed, survey):
            unexplained = "timeout", f"{counted(len(unfilled), 'machine')} did not come within {deadline}"
            reason, message = (report.failure.kind, report.failure.message) if report.failure else unexplained
            self._back_off(managed, reason, message, survey, now)
            managed.take_back(now)

    def _delete_unregistered(self, managed: ManagedGroup, deadline: str, survey: Survey, now: float) -> None:
        name = managed.group.name
        for machine in sorted(request.provider_id for request in managed.requests.at(Stage.UNREGISTERED)):
            if self._gate.obstacle(managed, survey):
                return
            try:
                self._gate.delete_unregistered(machine, managed, survey, now)
            except KeepError as reason:
                self._record(Deed(now, "notice", name, f"machine {machine} is kept: {reason}"))
                continue
            message = f"deleted machine {machine}, which never registered"
            self._record(Deed(now, "scale-down", name, message, 1, reason="unregistered"))
            self._back_off(managed, "failed-boot", f"its machines did not register within {deadline}", survey, now)
