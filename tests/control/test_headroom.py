"""Headroom over time: it must neither make the loop churn nor pass for waste."""

import pytest

from tests.control.scenes import running, said, status
from tests.faults.objects import GPU


def room(gpus):
    container = {"name": "c", "resources": {"requests": {GPU: str(gpus)}}}
    return [{"name": "spare", "podSpec": {"containers": [container]}}]


@pytest.mark.parametrize("gpus", [1, 4])
def test_idle_nodes_beyond_the_headroom_go(make_world, gpus):
    world = make_world(headroom=room(gpus))
    pool = world.add_pool("a", 2)
    world.start_replica()
    world.run(200)
    assert (pool.target, said(world, "drain-abandoned")) == (1, [])


def test_a_drain_that_sends_its_pod_into_the_headroom_is_repeated_ever_more_rarely(world):
    """At the default timers."""
    world.provision_time = 900
    spec = {"headroom": room(4), "steering": {"enabled": False}, "scaleDown": {"maxParallelDrains": 10}}
    world.cluster.change(world.policy, spec=spec)
    pool = world.add_pool("a", 3)
    web = world.add_app("web", 2, grace=300)
    world.start_replica()
    world.run(3 * 3600)
    assert (1 <= web.evictions <= 6, pool.made <= 9) == (True, True)


def test_nodes_that_only_ever_held_headroom_do_not_slow_their_group(make_world):
    world = make_world(headroom=room(2))
    pool = world.add_pool("a", 1)
    world.add_app("service", gpus=2, kind="Job")
    hourly = world.add_app("hourly", 0, gpus=2, kind="Job")
    world.start_replica()
    for _ in range(4):
        world.scale(hourly, 1)
        world.run(100)
        assert running(world, hourly)
        world.scale(hourly, 0)
        world.run(150)
    assert (pool.made, pool.target, status(world).get("retries")) == (5, 1, None)
