"""Waits that grow: for a group whose request failed, and for purchases and drains that came to nothing."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from gpuscale.clusterstate.retries import is_waiting
from gpuscale.control.actions import ActionRecord, Record
from gpuscale.control.groups import ManagedGroup
from gpuscale.model.config import Backoff, PolicySpec, Retry, RetryReason
from gpuscale.model.duration import show_duration
from gpuscale.model.meta import epoch, moment

_BRIEF = 15.0
_FORGIVEN_AFTER = 3 * 3600.0


def doubled(first: float, failures: int, most: float) -> float:
    return min(first * 2.0 ** min(failures - 1, 20), max(most, first))


def purchase_wait(failures: int, policy: PolicySpec) -> float:
    """It has cost money already, so the first wait is twice that after a request that merely failed."""
    return doubled(policy.backoff.initial.seconds, failures + 1, policy.backoff.futile_max.seconds)


def back_off(
    managed: ManagedGroup,
    reason: str,
    message: str,
    pods: tuple[str, ...],
    policy: PolicySpec,
    record: Record,
    now: float,
) -> None:
    """Each failure after the last back-off ran out doubles the wait. Those during it do not."""
    last, name = managed.status.backoff, managed.group.name
    if last and now < epoch(last.until):
        return
    failures = last.failures + 1 if last and now - epoch(last.until) < _FORGIVEN_AFTER else 1
    first = policy.backoff.initial.seconds
    length = doubled(
        min(first, _BRIEF) if reason in ("throttled", "other") else first, failures, policy.backoff.max.seconds
    )
    managed.set_status(backoff=Backoff(moment(now + length), reason, message[:1000], failures))
    if reason == "failed-boot":
        managed.set_status(failed_boots=managed.status.failed_boots + 1)
    stopped = managed.status.failed_boots >= policy.backoff.max_failed_boots
    outcome = "stopped" if stopped else f"backed off for {show_duration(length)}"
    text, summary = f"group {name} is {outcome} ({reason}): {message}", f"{message}; {outcome}"
    record(ActionRecord(now, "scale-up-failed", name, text, pods=pods, reason=reason, summary=summary))


def note_success(managed: ManagedGroup, now: float) -> None:
    """A new node came up. A back-off still running stays: part of a request can succeed and the rest fail."""
    status = managed.status
    if status.failed_boots or status.backoff:
        running = status.backoff if status.backoff and now < epoch(status.backoff.until) else None
        managed.set_status(failed_boots=0, backoff=running)


def failures_of(managed: ManagedGroup, reason: RetryReason, names: set[str]) -> int:
    retries = managed.status.retries
    return max((r.failures for r in retries if r.reason == reason and not names.isdisjoint(r.names)), default=0)


def postpone(
    managed: ManagedGroup,
    reason: RetryReason,
    names: Iterable[str],
    message: str,
    wait: Callable[[int], float | None],
    now: float,
    elsewhere: int = 0,
    size: int = 0,
) -> Retry | None:
    """`wait` gets the failures in a row. Names that are waiting already go on as they are; None if that is all.

    `elsewhere` is how often they have failed so in other groups.
    """
    earlier = [retry for retry in managed.status.retries if retry.reason == reason]
    due = set(names).difference(*(retry.names for retry in earlier if is_waiting(retry, now) and retry.size <= size))
    if not due:
        return None
    failures = 1 + max(failures_of(managed, reason, due), elsewhere)
    seconds = wait(failures)
    until = None if seconds is None else moment(now + seconds)
    retry = Retry(reason, tuple(sorted(due)), message[:1000], until, failures, size, moment(now))
    forget(managed, now, lambda its_reason, name: its_reason == reason and name in due)
    managed.set_status(retries=(*managed.status.retries, retry))
    return retry


def forget(managed: ManagedGroup, now: float, is_over: Callable[[RetryReason, str], bool]) -> None:
    """Drop these names from the group's retries, and any whose wait ended long ago."""
    retries = tuple(
        retry if len(names) == len(retry.names) else replace(retry, names=names)
        for retry in managed.status.retries
        if is_waiting(retry, now - _FORGIVEN_AFTER)
        if (names := tuple(name for name in retry.names if not is_over(retry.reason, name)))
    )
    if retries != managed.status.retries:
        managed.set_status(retries=retries)


def ends_of_waits(managed: ManagedGroup) -> Iterable[float]:
    status = managed.status
    return (epoch(each.until) for each in (status.backoff, status.template_correction, *status.retries) if each)
