"""When an unneeded node's time is up."""

import pytest

from gpuscale.model.meta import rfc3339
from tests.control.scenes import running, said
from tests.faults.clock import START
from tests.faults.objects import GPU


def test_a_pod_that_starts_on_an_empty_node_starts_its_wait_again(make_world):
    world = make_world(steering={"enabled": False})
    world.add_pool("a", 2)
    world.add_app("anchor", kind="Job")
    world.start_replica()
    world.run(50)
    web = world.add_app("web")
    world.run(55)
    assert (len(running(world, web)), said(world, "drain")) == (1, [])
    world.run(15)
    assert web.evictions == 1


def test_idle_nodes_still_go_after_a_resource_is_added_to_the_template(world):
    pool = world.add_pool("a", 2)
    job = world.add_app("job", 2, gpus=4, kind="Job")
    world.start_replica()
    world.run(200)
    allocatable = {"cpu": "32", "memory": "512Gi", GPU: "4", "vpc.amazonaws.com/efa": "1"}
    world.edit(world.cluster.groups["a"], template={"allocatable": allocatable, "taints": []})
    world.scale(job, 0)
    world.run(100)
    assert pool.target == 0


@pytest.mark.parametrize(
    "inherited",
    [
        lambda at: {"lastScaleUp": at(0)},
        lambda at: {"retries": [{"reason": "drain-failed", "names": ["a-0"], "since": at(0), "until": at(90)}]},
    ],
)
def test_a_wait_from_a_replica_whose_clock_was_ahead_lasts_no_longer_than_it_should(world, inherited):
    pool = world.add_pool("a", 1)
    status = inherited(lambda seconds: rfc3339(START + 7200 + seconds))
    world.cluster.change(world.cluster.groups["a"], status=status)
    world.start_replica()
    world.run(200)
    assert pool.target == 0
