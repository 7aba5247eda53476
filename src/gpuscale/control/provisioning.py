"""Answers ProvisioningRequests. All that is known of one is in its conditions, so a restart loses nothing."""

import math

from msgspec.structs import replace

from gpuscale.clusterstate.state import ClusterState
from gpuscale.control.actions import ActionRecord, Actions, Record
from gpuscale.model.duration import show_duration
from gpuscale.model.meta import Condition, epoch, moment
from gpuscale.model.provisioning import CHECK_CAPACITY, ProvisioningRequest, ProvisioningStatus, StoredPodTemplate
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.wording import without_times
from gpuscale.planning.scale_up.provisioning import INVALID, NO_ROOM, ON_THE_WAY, USABLE, Progress
from gpuscale.planning.scale_up.result import ScaleUpResult
from gpuscale.scheduling.gangs.gang import whole_number

_WRITES_PER_STEP = 20
_LONGEST = 7 * 24 * 3600.0
_TEMPLATE_LAG = 60.0
"""A PodTemplate may be made, or seen, a little after its request."""


class ProvisioningRequests:
    def __init__(self, snapshot: Snapshot, actions: Actions, record: Record) -> None:
        self._snapshot = snapshot
        self._actions = actions
        self._record = record

    def reconcile(self, planned: ScaleUpResult, state: ClusterState) -> float:
        """Returns when to look again."""
        snapshot, now, due, writes = self._snapshot, state.now, math.inf, 0
        requests = [each for each in snapshot.all(ProvisioningRequest).values() if each.is_ours and not each.is_over]
        if not requests or state.policy_problem or snapshot.staleness():
            return due
        if StoredPodTemplate in snapshot.unknown or snapshot.staleness(ProvisioningRequest, StoredPodTemplate):
            self._record(
                ActionRecord(
                    now, "notice", "", "ProvisioningRequests wait, since they or their PodTemplates cannot be read"
                )
            )
            return due
        for request in requests:
            condition, deadline = _next(request, planned.requests.get(request.key), state)
            due = min(due, deadline)
            if condition and _is_news(condition, request.condition(condition.type)):
                if writes == _WRITES_PER_STEP:
                    return now + 0.1
                writes += 1
                progress = planned.requests.get(request.key)
                self._actions.set_request_status(request, _status_with(request, condition, progress, now))
                due = min(due, now + 1)
        return due


def _next(
    request: ProvisioningRequest, progress: Progress | None, state: ClusterState
) -> tuple[Condition | None, float]:
    """The condition that it should have now, and when that changes by itself."""
    now, accepted = state.now, request.condition("Accepted")
    if request.has("Provisioned"):
        booking = state.policy.provisioning_requests.booking_time.seconds
        ends = request.provisioned_at + booking
        over = Condition(
            "BookingExpired",
            "True",
            "CapacityReservationTimeExpired",
            f"the room was kept for {show_duration(booking)}",
        )
        return (over, math.inf) if now >= ends else (None, ends)
    if not accepted or accepted.status != "True":
        return Condition("Accepted", "True", "Accepted", "gpuscale serves this request"), math.inf
    if progress is None:
        return None, math.inf
    if progress.reason == USABLE:
        return Condition("Provisioned", "True", USABLE, progress.message), math.inf
    parameters = request.spec.parameters or {}
    valid_for = whole_number(parameters.get("ValidUntilSeconds", "")) or _LONGEST
    ends = epoch(accepted.last_transition_time) + (
        min(_TEMPLATE_LAG, valid_for) if progress.reason == INVALID else valid_for
    )
    once = request.spec.provisioning_class_name == CHECK_CAPACITY and parameters.get("noRetry") == "true"
    # Nodes that are on their way are paid for, and have a deadline of their own.
    if (now >= ends and progress.reason != ON_THE_WAY) or (once and progress.reason == NO_ROOM):
        return Condition("Failed", "True", progress.reason, progress.message), math.inf
    return Condition("Provisioned", "False", progress.reason, progress.message), ends if ends > now else math.inf


def _is_news(new: Condition, old: Condition | None) -> bool:
    return old is None or (old.status, without_times(old.message)) != (new.status, without_times(new.message[:1000]))


def _status_with(
    request: ProvisioningRequest, condition: Condition, progress: Progress | None, now: float
) -> ProvisioningStatus:
    old = request.condition(condition.type)
    since = old.last_transition_time if old and old.status == condition.status else moment(int(now))
    condition = replace(condition, message=condition.message[:1000], last_transition_time=since)
    others = (each for each in request.status.conditions or () if each.type != condition.type)
    details = request.status.provisioning_class_details
    if progress and condition.reason == USABLE:
        details = dict(progress.details)
    return ProvisioningStatus((*others, condition), details)
