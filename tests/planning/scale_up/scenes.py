"""What the tests of scale-up share."""

from collections import Counter

from tests.builders import (
    NVIDIA_CLASSES,
    ZONE,
    group,
    plan_of,
)

L4, L4_DRA, H100 = {"model": "L4"}, {"model": "L4", "via": "dra"}, {"model": "H100", "count": 8}


def outcome(*objects):
    """What grows, and how many pods wait for each cause."""
    plan = plan_of(NVIDIA_CLASSES, *objects)
    return {up.group: up.add for up in plan.scale_up}, dict(Counter(waiting.cause for waiting in plan.waiting))


def sized(name, price, gpus, **spec):
    return group(name, price, {"model": "H100", "count": gpus}, **spec)


def zoned(*zones, **spec):
    return [group(f"in-{zone}", gpus=L4, template={"labels": {ZONE: zone}}, **spec) for zone in zones]
