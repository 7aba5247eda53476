"""What to do about the thing that keeps a group from growing."""

from gpuscale.clusterstate.availability import Obstacle, unavailable
from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.state import ClusterState, GroupInfo
from gpuscale.diagnosis.answers import one_line
from gpuscale.diagnosis.causes import WAITING
from gpuscale.diagnosis.context import Context
from gpuscale.model.meta import epoch
from gpuscale.model.wording import counted

_RECENT = 3600.0
_FAILURES = {
    "stock-out": "The cloud is out of these machines. Add a group in another zone, or of another machine or capacity "
    "type, that the pods can use. Otherwise wait for the next try.",
    "quota": "Raise the cloud's quota, or free some of it. Another zone shares that quota, so it will not help.",
    "subnet-full": "Free addresses in the subnet of group {group}, or give it a larger one.",
    "not-offered": "Move group {group} to a zone that offers its machine type, or change the type.",
    "throttled": "Wait for the next try. If it lasts, find what else calls the cloud's API so often.",
    "permission": "Give the controller's cloud identity the permission that the message names.",
    "timeout": "Look at the cloud's log for group {group}. If machines are only slow, raise `maxNodeProvisionTime`.",
    "failed-boot": "Fix the image, driver or start-up of the nodes of group {group}. If they are only slow, raise "
    "`maxNodeProvisionTime`.",
    "stopped": "Fix the image, driver or start-up of its nodes, then pause and unpause group {group}.",
    "provider-error": "Fix what is named, in the controller's credentials or `spec.provider` of group {group}.",
}
_SETTINGS = {
    "group-at-max": "Raise `maxSize` of NodeGroup {group}.",
    "group-paused": "Set `paused: false` in NodeGroup {group}.",
    "group-dry-run": "Stop the other autoscaler resizing group {group}, or set `takeOver: true` in the NodeGroup.",
    "reservation-over": "Move `reservedUntil` of NodeGroup {group}, or add a group to fall back on.",
}


def own_obstacle(group: GroupInfo, state: ClusterState, memory: ControllerMemory) -> Obstacle | None:
    """Leaves aside its size and the cluster's limits."""
    rival = memory.dry_run.get(group.name)
    dry_run = Obstacle(group.name, "group-dry-run", f"it is only a dry run: {rival}") if rival else None
    return unavailable(group, state.policy, state.now) or dry_run


def word_for(obstacle: Obstacle) -> str:
    """A ResourceQuota is also called a quota."""
    if obstacle.cause != "group-backed-off" or obstacle.reason not in _FAILURES:
        return obstacle.cause
    return {"quota": "cloud-quota", "stopped": "group-stopped"}.get(obstacle.reason, obstacle.reason)


def fix_for(obstacle: Obstacle, context: Context) -> str:
    fix = _first_fix(obstacle, context.state)
    # More room alone would not help a group that is also paused or failing.
    if obstacle.cause in ("limit-reached", "group-at-max"):
        group = context.state.groups[obstacle.group]
        if obstacle.cause == "limit-reached" and group.size + group.group.unit_size > group.spec.max_size:
            fix += f" Group {group.name} is at its `maxSize` too."
        if other := own_obstacle(group, context.state, context.memory):
            fix += f" That is not all: {one_line(other.summary)}."
    return fix


def _first_fix(obstacle: Obstacle, state: ClusterState) -> str:
    if obstacle.cause == "limit-reached":
        name = obstacle.summary.partition(" ")[0]
        if name == "maxNodesPerStep":
            never = state.groups[obstacle.group].group.unit_size > (state.policy.max_nodes_per_step or 0)
            return f"{'Raise' if never else 'Wait for a later step, or raise'} `{name}` in the AutoscalingPolicy."
        return f"Raise `{name}.max` in the AutoscalingPolicy, or free nodes that count against it."
    if obstacle.cause == "group-paused" and state.policy.paused:
        also = f" and in NodeGroup {obstacle.group}" * state.groups[obstacle.group].spec.paused
        return f"Set `paused: false` in the AutoscalingPolicy{also}."
    advice = _FAILURES.get(obstacle.reason) or _SETTINGS.get(obstacle.cause)
    return advice.format(group=obstacle.group) if advice else WAITING[obstacle.cause].fix


def recent_failures(group: GroupInfo, now: float) -> str:
    """Between two back-offs a group looks fine, though the next try is likely to fail as the last did."""
    backoff = group.status.backoff
    if backoff is None or not 0 <= now - epoch(backoff.until) < _RECENT:
        return ""
    tries = "try" if backoff.failures == 1 else counted(backoff.failures, "try", "tries")
    return f"the last {tries} to grow group {group.name} failed ({backoff.reason}: {backoff.message})"
