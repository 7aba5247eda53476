"""When a node that can go is due to."""

from gpuscale.clusterstate.state import GroupInfo
from gpuscale.model.config import PolicySpec
from gpuscale.model.meta import epoch
from gpuscale.planning.plan import Removal

BROKEN = ("unready", "failed-boot")


def removal_time(removal: Removal, unneeded_since: float, group: GroupInfo, policy: PolicySpec) -> float:
    """`delayAfterAdd` is kept for each group, so that one busy group does not hold idle nodes in all the others."""
    own, general = group.group.spec.scale_down, policy.scale_down
    if removal.reason in BROKEN:
        return unneeded_since + (own.unready_time or general.unready_time).seconds
    waited = unneeded_since + (own.unneeded_time or general.unneeded_time).seconds
    return max(waited, epoch(group.status.last_scale_up) + general.delay_after_add.seconds)
