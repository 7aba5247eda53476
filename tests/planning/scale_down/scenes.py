"""What the tests of consolidation share."""

from gpuscale.model.meta import rfc3339
from tests.builders import NOW_SECONDS, NVIDIA_CLASSES, group, plan_of, policy

H100, L4 = {"model": "H100", "count": 8}, {"model": "L4", "count": 1}
BIG, SMALL = group("big", 30, H100), group("small", 1, L4)
ON = {"enabled": True}
SWAPPED, LEFT = ({"small": 1}, {"h": "replaced"}), ({}, {})


def consolidated(*objects, state=None, consolidation=ON, **rules):
    made = plan_of(NVIDIA_CLASSES, policy(consolidation=consolidation, **rules), *objects, state=state)
    return {up.group: up.add for up in made.scale_up}, {removal.node: removal.reason for removal in made.scale_down}


def aged(made, minutes):
    made["metadata"]["creationTimestamp"] = rfc3339(NOW_SECONDS - 60 * minutes)
    return made


def waiting_for(made, reason, name):
    return made | {"status": {"retries": [{"reason": reason, "names": [name], "until": rfc3339(NOW_SECONDS + 600)}]}}
