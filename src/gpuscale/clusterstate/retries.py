"""Purchases and drains that came to nothing, and are not tried again yet."""

from collections.abc import Iterable

from gpuscale.model.config import Backoff, NodeGroupStatus, Retry, RetryReason, TemplateCorrection
from gpuscale.model.duration import show_duration
from gpuscale.model.meta import epoch
from gpuscale.model.pods import Pod


def is_waiting(wait: Retry | Backoff | TemplateCorrection, now: float) -> bool:
    return wait.until is None or now < epoch(wait.until)


def describe(retry: Retry, now: float) -> str:
    return retry.message + (f"; the next try is in {show_duration(epoch(retry.until) - now)}" if retry.until else "")


def postponed(statuses: Iterable[NodeGroupStatus], now: float, *reasons: RetryReason) -> dict[str, str]:
    """Each name that waits for one of these reasons, with why and for how long."""
    found: dict[str, str] = {}
    for retry in (retry for status in statuses for retry in status.retries):
        if retry.reason in reasons and is_waiting(retry, now):
            found |= dict.fromkeys(retry.names, describe(retry, now))
    return found


def workload_of(pod: Pod) -> str:
    """As namespace/kind/name. A pod that nothing owns has none."""
    owner = pod.metadata.controller
    return f"{pod.namespace}/{owner.kind}/{owner.name}" if owner else ""
