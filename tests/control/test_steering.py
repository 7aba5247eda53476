"""Steering over time."""

import pytest

from tests.control.scenes import running, status
from tests.faults.objects import DO_NOT_DISRUPT

NEVER_DUE = {"unneededTime": "1h"}


def avoided(world):
    return sorted(node.avoided for node in world.cluster.nodes.values())


@pytest.fixture
def steered(make_world):
    world = make_world(NEVER_DUE)
    world.add_pool("a", 3)
    world.start_replica()
    world.run(10)
    assert avoided(world) == [0, 1, 2]
    return world


@pytest.mark.parametrize(("enabled", "left"), [(True, 1), (False, 4)])
def test_nodes_empty_by_themselves_while_short_jobs_keep_arriving(make_world, enabled, left):
    world = make_world(steering={"enabled": enabled})
    pool = world.add_pool("a", 4)
    world.start_replica()
    for number in range(40):
        job = world.add_app(f"job{number}", kind="Job")
        world.clock.after(25, world.scale, job, 0)
        world.run(10)
        assert running(world, job)
    assert (pool.made, pool.target) == (4, left)


@pytest.mark.parametrize(
    ("whose", "fields"),
    [
        ("policy", {"paused": True}),
        ("policy", {"steering": {"enabled": False}}),
        ("policy", {"scaleDown": {"enabled": False}}),
        ("group", {"paused": True}),
        ("group", {"minSize": 3}),
    ],
)
def test_the_taints_go_where_no_node_can(steered, whose, fields):
    steered.edit(steered.policy if whose == "policy" else steered.cluster.groups["a"], **fields)
    steered.run(10)
    assert avoided(steered) == [0, 0, 0]


def test_a_node_that_is_annotated_to_stay_is_filled_first(steered):
    nodes = steered.cluster.nodes
    steered.cluster.change(nodes["a-2"], annotations={DO_NOT_DISRUPT: "true"})
    steered.run(10)
    assert [nodes[name].avoided for name in ("a-2", "a-0", "a-1")] == [0, 1, 2]


def test_the_taints_are_not_learned(world):
    world.add_pool("a", 1)
    world.add_app("job", gpus=4, kind="Job")
    world.start_replica()
    world.run(100)
    assert (avoided(world), status(world)["learnedTemplate"].get("taints", [])) == ([4], [])


def test_a_quiet_cluster_gets_no_writes(steered):
    writes = len(steered.oracle.steered_at)
    steered.run(1800)
    assert len(steered.oracle.steered_at) == writes


@pytest.mark.parametrize("fault", ["stale", "policy"])
def test_nothing_is_written_on_a_stale_view_or_an_unusable_policy(steered, fault):
    if fault == "stale":
        steered.set_watch("pods", "broken")
    else:
        steered.edit(steered.policy, expanders=["random", "random"])
    steered.run(10)
    steered.cluster.change(steered.cluster.nodes["a-2"], taints=[])
    steered.run(60)
    assert avoided(steered) == [0, 0, 1]


def test_writes_are_held_to_their_rate_and_the_largest_come_first(make_world):
    world = make_world(NEVER_DUE, steering={"maxWritesPerMinute": 12})
    world.add_pool("a", 50, most=50)
    world.start_replica()
    world.run(37)
    assert avoided(world) == [0] * 41 + [4] * 9
    world.run(180)
    assert (avoided(world).count(0), len(world.oracle.steered_at)) == (10, 40)


def test_full_nodes_wait_for_those_with_room(make_world):
    world = make_world(NEVER_DUE, steering={"maxWritesPerMinute": 6})
    world.add_pool("a", 6)
    world.add_app("job", 4, gpus=4, kind="Job")
    world.run(1)
    world.start_replica()
    world.run(3)
    assert avoided(world) == [0, 0, 0, 0, 0, 1]


def test_a_node_that_cannot_be_changed_holds_up_no_other(make_world):
    world = make_world(NEVER_DUE)
    world.add_pool("a", 3)
    world.traps.append(lambda _, sort, what: "fails" if sort == "write" and "a-2" in what else None)
    world.start_replica()
    world.run(10)
    assert avoided(world) == [0, 0, 1]


@pytest.mark.parametrize(("enabled", "evictions"), [(True, 3), (False, 4)])
def test_an_evicted_pod_does_not_land_on_the_next_node_to_go(make_world, enabled, evictions):
    world = make_world({"maxParallelDrains": 1}, steering={"enabled": enabled})
    pool = world.add_pool("a", 4, gpus=8)
    web = world.add_app("web", 4)
    world.start_replica()
    world.run(600)
    assert (pool.target, web.evictions) == (1, evictions)
