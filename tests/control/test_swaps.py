"""Consolidation over time."""

import math

import pytest

from tests.control.scenes import draining, gaps, kept, once, running, said, status
from tests.faults.objects import DO_NOT_DISRUPT
from tests.faults.world import CONSOLIDATION


@pytest.fixture
def world(make_world):
    made = make_world(consolidation=CONSOLIDATION)
    made.oracle.calm_from = -math.inf
    return made


def wasteful(world, **cheap):
    """One replica on a node that costs ten times what it needs."""
    costly, app = world.add_pool("costly", 1, price=10, gpus=8), world.add_app("web")
    world.run(1)
    pool = world.add_pool("cheap", **cheap)
    world.start_replica()
    return costly, pool, app


def test_the_replacement_is_bought_after_the_wait_and_is_up_before_the_first_eviction(world):
    costly, cheap, web = wasteful(world, driver_time=70)
    world.run(59)
    assert cheap.made == 0
    world.run(90)
    assert (cheap.live[0].node.ready, cheap.live[0].up, said(world, "drain")) == (True, False, [])
    world.run(60)
    assert (costly.target, cheap.made, web.evictions) == (0, 1, 1)
    assert [record.reason for record in said(world, "scale-down")] == ["replaced"]
    world.run(3600)
    assert (cheap.made, web.evictions, status(world, "cheap").get("retries")) == (1, 1, None)


@pytest.mark.parametrize(
    "fault", [{"stock": 0}, {"stock": 0, "silent_stock_out": True}, {"boot_time": math.inf}, {"driver_time": math.inf}]
)
def test_a_replacement_that_does_not_come_leaves_all_as_it_was(world, fault):
    costly, _, web = wasteful(world, **fault)
    world.run(3600)
    assert (costly.target, web.evictions, said(world, "drain", "costly")) == (1, 0, [])
    assert 2 <= len(said(world, "scale-up")) <= 8


@pytest.mark.parametrize("change", ["job", "annotation", "budget"])
def test_the_decision_is_checked_again_when_the_replacement_is_up(world, change):
    costly, cheap, web = wasteful(world)
    world.run_until(lambda: cheap.made)
    match change:
        case "job":
            world.add_app("train", kind="Job")
        case "annotation":
            world.cluster.change(running(world, web)[0], annotations={DO_NOT_DISRUPT: "true"})
        case "budget":
            world.add_budget(web, 1)
    world.run(600)
    assert (costly.target, cheap.target, cheap.made, web.evictions) == (1, 0, 1, 0)
    assert said(world, "notice", "the swap of costly-0 for a new node of cheap was called off")


def test_swaps_that_keep_being_called_off_wait_longer_and_hold_up_no_pod(world):
    _, cheap, web = wasteful(world)
    for number in range(1, 6):
        world.run_until(lambda made=number: cheap.made == made, 2000)
        world.cluster.change(running(world, web)[0], annotations={DO_NOT_DISRUPT: "true"})
        world.run_until(lambda: not cheap.machines)
        world.cluster.change(running(world, web)[0], annotations={})
    assert gaps(said(world, "scale-up"))[-1] > 480
    world.edit(world.cluster.groups["costly"], maxSize=1)
    jobs = world.add_app("train", 2, gpus=4, kind="Job")
    world.run(60)
    assert len(running(world, jobs)) == 2
    assert [retry["reason"] for retry in status(world, "cheap")["retries"]] == ["swap-failed"]


@pytest.mark.parametrize("after", [1, 25, 33, 38])
def test_a_restart_buys_no_second_replacement(world, after):
    costly, cheap, web = wasteful(world, driver_time=10 if after > 1 else 100)
    world.run_until(lambda: cheap.made)
    world.run(after)
    world.crash(world.leader)
    world.run(600)
    assert (costly.target, cheap.made, web.evictions) == (0, 1, 1)


@pytest.mark.parametrize("clock_error", [0, 1200])
def test_a_moved_pod_is_left_alone_for_a_while_even_by_a_successor(world, clock_error):
    world.clock_error = clock_error
    costly, _, web = wasteful(world, price=4)
    world.run_until(lambda: not costly.target)
    cheapest = world.add_pool("cheapest")
    world.crash(world.leader)
    world.run(200)
    assert (kept(world), cheapest.made) == ({"cheap-0": "recently-moved"}, 0)
    world.run(2400)
    assert (cheapest.made, web.evictions) == (1, 2)


def test_a_dry_run_group_gets_no_replacement(world):
    costly, cheap, _ = wasteful(world, rival="another autoscaler")
    world.run(600)
    assert (costly.target, cheap.made) == (1, 0)


def tight_packing(world):
    """The pods of a third node just fill two that stay, but only if the small one goes to the fuller."""
    pool = world.add_pool("a", 3, gpus=8, most=4)
    for name, gpus, kind, on in (("six", 6, "Job", 0), ("five", 5, "Job", 1), ("two", 2, "", 2), ("three", 3, "", 2)):
        app = world.add_app(name, gpus=gpus, kind=kind or "ReplicaSet", pinned_to=f"a-{on}")
        world.run(1)
        app.pinned_to = ""
    # Left to its ranks, steering would send the small pod to the node with the older pod.
    world.cluster.change(world.cluster.pods_on("a-1")[0], created=-1e6)
    return pool


def test_evicted_pods_land_where_the_plan_put_them(world):
    pool = tight_packing(world)
    world.start_replica()
    world.run(300)
    assert {pod.app.name: pod.node for pod in world.cluster.pods.values() if pod.app.evictions} == {
        "two": "a-0",
        "three": "a-1",
    }
    assert (pool.target, pool.made) == (2, 3)


def test_pods_go_without_the_soft_taints_if_those_cannot_be_written(world):
    tight_packing(world)
    world.start_replica()
    world.run_until(lambda: draining(world))
    world.traps.append(lambda _, sort, what: "fails" if sort == "write" and "a-0" in what else None)
    world.run(100)
    assert not said(world, "eviction", "two")
    world.run(60)
    assert said(world, "eviction", "two")
    assert not said(world, "drain-abandoned", "after")


def test_a_refused_eviction_does_not_keep_the_drain_going_for_ever(world):
    tight_packing(world)
    world.start_replica()
    once(world, "write", "two", lambda _: world.add_budget(world.cluster.apps[2], 1) and None)
    world.run(400)
    assert (draining(world), world.cluster.apps[2].evictions) == ([], 0)


@pytest.mark.parametrize("change", ["deleted", "unreadable"])
def test_the_loop_outlives_the_group_of_a_replacement_that_is_up(world, change):
    wasteful(world)
    world.run_until(lambda: draining(world))
    if change == "deleted":
        world.cluster.remove(world.cluster.groups["cheap"])
    else:
        world.edit(world.cluster.groups["cheap"], typo=1)
    world.run(60)
    assert len(running(world, world.cluster.apps[0])) == 1


def test_a_replacement_is_not_taken_for_a_purchase_that_an_eviction_caused(world):
    """One replica moves to a node that stays. Soon after, a swap buys a node for the other."""
    world.add_pool("stays", 1, least=1, most=1, gpus=1)
    world.add_pool("thin", 1, price=2, most=1, gpus=1)
    world.add_pool("costly", 1, price=10, most=1, gpus=8)
    web = world.add_app("web", pinned_to="thin-0")
    blocker = world.add_app("train", gpus=7, kind="Job", pinned_to="costly-0")
    world.run(1)
    web.pinned_to = "costly-0"
    world.scale(web, 2)
    world.run(1)
    web.pinned_to = ""
    for each in world.cluster.pods_of(web):
        world.cluster.change(each, created=-1e5)
    cheap = world.add_pool("cheap", price=1.5, gpus=1)
    world.start_replica()
    world.run_until(lambda: web.evictions)
    world.scale(blocker, 0)
    world.run_until(lambda: cheap.made)
    world.run(60)
    assert not said(world, "notice", "was called off"), world.report()


def test_a_node_that_stays_anyway_does_not_draw_an_evicted_pod_from_its_place(world):
    nodes = tight_packing(world)
    emptier = world.cluster.nodes["a-1"]
    world.cluster.change(emptier, annotations={DO_NOT_DISRUPT: "true"})
    world.oracle.note_annotated_to_stay(emptier)
    world.start_replica()
    world.run(600)
    assert (nodes.target, len(said(world, "eviction"))) == (2, 2)
    assert world.cluster.nodes["a-1"].avoided == 0


def test_a_moved_pod_is_left_alone_after_its_old_group_is_deleted(world):
    costly, _, web = wasteful(world, price=4)
    world.run_until(lambda: not costly.machines)
    world.add_pool("cheapest")
    world.cluster.remove(world.cluster.groups["costly"])
    world.run(200)
    assert web.evictions == 1


def test_a_turn_lasts_until_a_slow_scheduler_has_bound_its_pods(world):
    pool = tight_packing(world)
    moving = world.cluster.apps[2:]
    for app in moving:
        app.scheduler = "absent"
    world.start_replica()
    world.run_until(lambda: said(world, "eviction"))
    world.run(15)
    assert len(said(world, "eviction")) == 1
    for app in moving:
        app.scheduler = "working"
    world.cluster.wake_controllers()
    world.run(100)
    assert (pool.target, pool.made, said(world, "drain-abandoned")) == (2, 3, [])


def test_a_replacement_that_waits_is_counted_where_it_was_meant_to_go(world):
    """First fit would count the pod on the fuller node, which has the only room for the other."""
    pool = world.add_pool("a", 3, gpus=8, most=4)
    placed = (("six", 6, 1, 0), ("five", 5, 30, 1), ("lean", 2, 1, 2), ("fat", 2, 20, 2))
    for name, gpus, cpu, on in placed:
        app = world.add_app(name, gpus=gpus, cpu=cpu, kind="ReplicaSet" if on == 2 else "Job", pinned_to=f"a-{on}")
        world.run(1)
        app.pinned_to = ""
    lean = world.cluster.apps[2]
    lean.scheduler = "refusing"
    world.start_replica()
    world.run_until(lambda: lean.evictions)
    world.run(10)
    lean.scheduler = "working"
    world.cluster.wake_controllers()
    world.run(100)
    assert (pool.target, pool.made, said(world, "drain-abandoned")) == (2, 3, [])


@pytest.mark.parametrize(("others", "count"), [(0, 4), (100, 8)])
def test_where_the_scheduler_may_miss_the_target_expensive_nodes_are_avoided_most(make_world, others, count):
    world = make_world(consolidation=CONSOLIDATION, steering={"maxWritesPerMinute": 6000})
    world.add_pool("idle", others, price=0.5, least=others, most=others, cpu=0.5, gpus=0)
    world.add_pool("costly", 1, price=10, gpus=8)
    world.add_pool("a", 2)
    for name, kind, on, gpus in (
        ("big", "Job", "costly-0", 4),
        ("small", "Job", "a-0", 1),
        ("web", "ReplicaSet", "a-1", 1),
    ):
        app = world.add_app(name, kind=kind, pinned_to=on, gpus=gpus)
        world.run(1)
        app.pinned_to = ""
    world.start_replica()
    world.run_until(lambda: app.evictions)
    assert [world.cluster.nodes[name].avoided for name in ("a-0", "costly-0")] == [0, count]
