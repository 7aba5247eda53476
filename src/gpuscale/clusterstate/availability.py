"""Why a group cannot grow."""

from gpuscale.clusterstate.retries import postponed
from gpuscale.clusterstate.state import GroupView
from gpuscale.model.config import PolicySpec
from gpuscale.model.duration import show_duration
from gpuscale.model.meta import Entry, epoch


class Obstacle(Entry):
    """Why one group does not help."""

    group: str
    cause: str
    summary: str


def closed(view: GroupView, policy: PolicySpec, now: float) -> Obstacle | None:
    """Why nothing can be bought from the group just now, however small."""
    backoff = view.status.backoff
    if view.state.out_of_reach:
        return Obstacle(view.name, "group-backed-off", view.state.out_of_reach)
    if view.status.failed_boots >= policy.backoff.max_failed_boots:
        summary = f"it is stopped: {view.status.failed_boots} times in a row its new nodes never became usable"
        return Obstacle(view.name, "group-backed-off", summary + (f" ({backoff.message})" if backoff else ""))
    if backoff and now < epoch(backoff.until):
        left = show_duration(epoch(backoff.until) - now)
        return Obstacle(
            view.name, "group-backed-off", f"it is backed off for {left} ({backoff.reason}: {backoff.message})"
        )
    if slowed := postponed([view.status], now, "unused"):
        return Obstacle(view.name, "group-backed-off", f"it is slowed: {slowed.popitem()[1]}")
    if policy.paused or view.group.spec.paused:
        return Obstacle(view.name, "group-paused", "the policy is paused" if policy.paused else "it is paused")
    return None
