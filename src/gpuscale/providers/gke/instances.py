"""What a managed instance's action, status and last error come to."""

from typing import Literal

from google.cloud import compute_v1 as compute

from gpuscale.providers.failures import failure_from

_WAITING = "Waiting for resources"
_NOT_STARTED = ("", "PROVISIONING", "STAGING", "STOPPED", "TERMINATED")
"""A VM shows for a moment at each try that then fails."""


def state_of(instance: compute.ManagedInstance) -> Literal["unfilled", "queued", "creating", "running"]:
    """Of one that is not being deleted. `unfilled` is a name with no VM."""
    action, status, error = instance.current_action, instance.instance_status, error_of(instance)
    if _is_queued(instance):
        # The wait itself is worded as a stock-out. Any other error will not pass by waiting.
        return "unfilled" if error and failure_from(error).kind != "stock-out" else "queued"
    if _WAITING in error:  # left from its time in the queue
        error = ""
    if action.startswith("CREATING") and (not status or (error and status != "RUNNING")):
        return "unfilled"
    # As when a Spot VM was taken back, and there is no other.
    if action == "RECREATING" and error and status in _NOT_STARTED:
        return "unfilled"
    return "running" if status == "RUNNING" else "creating"


def _is_queued(instance: compute.ManagedInstance) -> bool:
    """A flex-start VM is PENDING. One of a resize request does not exist yet, and need not have a URL."""
    if instance.instance_status:
        return instance.instance_status == "PENDING"
    error = error_of(instance)
    return _WAITING in error if error else not instance.instance


def error_of(instance: compute.ManagedInstance) -> str:
    return words_in(instance.last_attempt.errors)


def words_in(errors: compute.Error | compute.ManagedInstanceLastAttemptErrors) -> str:
    return "; ".join(f"{error.code}: {error.message}" for error in errors.errors)
