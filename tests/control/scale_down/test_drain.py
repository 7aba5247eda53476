from dataclasses import replace

import pytest

from gpuscale.planning.scale_down import planner
from tests.control.scenes import draining, gaps, idle_node, kept, once, running, said, thin_service, until_tainted
from tests.faults import faults
from tests.faults.objects import DO_NOT_DISRUPT, DRAINING

STAY = {DO_NOT_DISRUPT: "true"}


def test_a_thin_node_is_drained_and_deleted(world):
    web, node = thin_service(world)
    world.run(60)
    assert [record.action for record in world.records] == ["drain", "eviction", "scale-down"]
    assert (len(running(world, web)), node.name in world.cluster.nodes) == (2, False)


def test_a_protection_that_the_watch_has_not_shown_saves_the_pod(world):
    web, node = thin_service(world)
    world.lag["pods"] = 100
    world.cluster.change(world.cluster.pods_on(node.name)[0], annotations=STAY)
    world.run(20)
    assert said(world, "drain-abandoned", DO_NOT_DISRUPT)
    assert (web.evictions, draining(world)) == (0, [])


def test_a_protection_that_comes_between_the_read_and_the_eviction_saves_the_pod(world):
    web, node = thin_service(world)
    (pod,) = world.cluster.pods_on(node.name)
    once(world, "write", "/eviction", lambda _: world.cluster.change(pod, annotations=STAY))
    world.run(30)
    assert (web.evictions, bool(said(world, "drain-abandoned"))) == (0, True)


@pytest.mark.parametrize("moment", ["unwatched", "just before the deletion"])
def test_an_annotation_on_the_node_saves_it(world, moment):
    pool, node = idle_node(world)
    world.run(1)
    world.lag["nodes"] = 100
    if moment == "unwatched":
        faults.node_is_annotated(world, node)
    else:
        once(world, "write", "/nodes/", lambda _: faults.node_is_annotated(world, node) and None)
    world.run(30)
    assert said(world, "drain-abandoned", "annotated to stay")
    assert pool.target == 1


def test_another_machine_under_the_same_name_is_not_drained(world):
    web, node = thin_service(world)
    world.run(1)
    world.lag["nodes"] = 100
    world.cluster.change(node, uid="another")
    world.run(20)
    assert said(world, "drain-abandoned", "no longer the same machine")
    assert web.evictions == 0


def test_a_pod_that_lands_after_the_evictions_began_is_not_evicted(world):
    _, node = thin_service(world, grace=60)
    world.run_until(lambda: said(world, "eviction"))
    world.lag["pods"] = 100
    late = world.add_app("late", gpus=0, pinned_to=node.name)
    world.run(20)
    assert said(world, "drain-abandoned", "landed on it during the drain")
    assert late.evictions == 0


def test_a_pod_that_the_plan_has_not_seen_is_not_evicted(world):
    pool, node = idle_node(world)
    world.lag["pods"] = 100
    late = world.add_app("late", gpus=0, pinned_to=node.name)
    world.run(60)
    assert (late.evictions, pool.target) == (0, 1)


def test_a_pod_that_lands_between_the_drain_and_the_deletion_saves_the_machine(world):
    pool, node = idle_node(world)
    world.run(1)
    world.lag["pods"] = 100

    def land(replica):
        world.add_app("late", gpus=0, kind="Job", pinned_to=node.name)
        replica.sleep(1)

    once(world, "read", "/pods", lambda _: once(world, "read", "/nodes/", land))
    world.run(30)
    assert said(world, "drain-abandoned", "is still on it")
    assert pool.target == 1


def test_nothing_is_evicted_until_the_watch_shows_the_taint(world):
    world.add_pool("a", 2)
    web = world.add_app("web", 2)
    world.start_replica()
    world.run(30)
    world.lag["nodes"] = 50
    until_tainted(world)
    world.run(45)
    assert web.evictions == 0
    world.run(15)
    assert web.evictions == 1


@pytest.mark.parametrize("clock_error", [0, 1200])
def test_a_grace_period_is_waited_out_even_past_the_drain_timeout(world, clock_error):
    world.clock_error = clock_error
    web, _ = thin_service(world, grace=400)
    world.run(500)
    (eviction,), (deletion,) = said(world, "eviction"), said(world, "scale-down")
    assert 400 <= deletion.at - eviction.at < 405
    assert (web.evictions, said(world, "drain-abandoned")) == (1, [])


def test_a_pod_that_nothing_ends_does_not_keep_a_dead_node(world):
    pool = world.add_pool("a", 2)
    world.add_app("web", 2)
    world.run(1)
    world.cluster.change(world.cluster.nodes["a-0"], ready=False)
    world.start_replica()
    world.run(300)
    assert [machine.name for machine in pool.live] == ["a-1"]


def test_a_node_is_not_tainted_for_hours_while_a_pod_shuts_down(world):
    world.add_pool("a", 1)
    job = world.add_app("job", kind="Job", grace=1000)
    world.run(1)
    world.scale(job, 0)
    world.start_replica()
    world.run(600)
    assert (kept(world), said(world, "drain")) == ({"a-0": "pod-terminating"}, [])


@pytest.mark.parametrize("plural", ["pods", "poddisruptionbudgets", "autoscalingpolicies"])
def test_no_drain_starts_or_goes_on_while_a_watch_is_broken(make_world, plural):
    world = make_world({"maxParallelDrains": 1})
    world.add_pool("a", 3)
    web = world.add_app("web", 3)
    until_tainted(world)
    world.set_watch(plural, "broken")
    world.run(600)
    assert (web.evictions, len(said(world, "drain")), draining(world)) == (0, 1, [])
    assert said(world, "drain-abandoned", f"stale ({plural}")
    world.set_watch(plural, "working")
    world.run(300)
    assert len(world.cluster.nodes) == 1


def test_no_more_than_max_parallel_drains_run_at_once(make_world):
    world = make_world({"maxParallelDrains": 2})
    pool = world.add_pool("a", 6)
    until_tainted(world)
    assert len(draining(world)) == 2
    world.run(60)
    assert pool.target == 0


@pytest.mark.parametrize("lag", [0, 100])
def test_taking_the_taint_off_by_hand_stops_the_drain(make_world, lag):
    world = make_world({"delayAfterTaint": "20s"})
    world.add_pool("a", 1)
    world.start_replica()
    world.run(30)
    world.lag["nodes"] = lag
    node = until_tainted(world)
    world.run(2)
    faults.taint_is_removed(world, node)
    world.run(20 if lag else 2)
    assert said(world, "drain-abandoned", "the taint was taken off")


def test_a_taint_that_no_longer_keeps_pods_off_stops_the_drain(world):
    pool, node = idle_node(world)
    world.cluster.change(node, taints=[{"key": DRAINING, "effect": "PreferNoSchedule"}])
    world.run(10)
    assert (pool.target, node.taints) == (1, [])


@pytest.mark.parametrize(("cause", "words"), [("budget", "a disruption budget refuses"), ("throttling", "throttles")])
def test_a_refused_eviction_is_told_as_what_it_is(world, cause, words):
    web, _ = thin_service(world)
    if cause == "budget":
        world.lag["poddisruptionbudgets"] = 1000
        world.add_budget(web, 2)
    world.api.throttles_evictions = cause == "throttling"
    world.run(130)
    (abandoned,) = said(world, "drain-abandoned")
    assert (words in abandoned.message, "budget" in abandoned.message) == (True, cause == "budget")


def test_a_drain_that_keeps_failing_waits_longer_each_time_even_across_restarts(world):
    world.add_pool("a", 2)
    world.add_app("job", kind="Job", pinned_to="a-0")
    world.add_app("web")
    world.api.throttles_evictions = True
    world.start_replica()
    world.clock.after(1500, lambda: world.crash(world.leader))
    world.run(4400)
    waits = [gap - 120 for gap in gaps(said(world, "drain"))]
    assert waits == pytest.approx([30, 60, 120, 240, 480, 960, 1200], rel=0.2)


def test_a_pod_that_tolerates_every_taint_is_never_evicted(world):
    world.add_pool("a", 2)
    web = world.add_app("web", 2, tolerant=True)
    world.start_replica()
    world.run(600)
    assert (web.evictions, set(kept(world).values())) == (0, {"pod-would-return"})


def test_a_pod_that_is_pinned_by_node_name_is_evicted_once(world):
    world.add_pool("a", 2)
    world.add_app("job", kind="Job", pinned_to="a-0")
    pinned = world.add_app("pinned", pinned_to="a-1")
    world.start_replica()
    world.run(7200)
    assert (pinned.evictions, kept(world)["a-1"]) == (1, "pod-would-return")
    world.scale(pinned, 0)
    world.run(200)
    assert list(world.cluster.nodes) == ["a-0"]


def test_a_workload_whose_eviction_cost_a_node_is_spared_longer_each_time(world):
    """The plan has the room on a node that the scheduler cannot use."""
    world.add_pool("a", 2)
    world.add_app("job", gpus=2, kind="Job", pinned_to="a-0")
    web = world.add_app("web", gpus=2, grace=0)
    thief = world.add_app("thief", 0, gpus=2, kind="Job", grace=0, pinned_to="a-0")

    def steal(_):
        world.clock.after(4, world.scale, thief, 1)
        world.clock.after(45, world.scale, thief, 0)

    world.on_drain, world.lag["pods"] = steal, 5
    world.start_replica()
    world.run(3600)
    assert 3 <= web.evictions <= 9


def test_a_workload_that_was_evicted_for_nothing_is_spared_on_other_nodes_too(make_world):
    world = make_world({"maxParallelDrains": 1, "delayAfterFailure": "10m"})
    world.add_pool("a", 4)
    web = world.add_app("web", 4, grace=60)
    node = until_tainted(world)
    world.run_until(lambda: web.evictions)
    world.add_app("late", gpus=0, kind="Job", pinned_to=node.name)
    world.run(500)
    assert web.evictions == 1


@pytest.mark.parametrize("stock", [1, 9])
def test_pods_that_come_during_a_drain_get_the_node(world, stock):
    pool, node = idle_node(world, stock=stock)
    world.run(4)
    job = world.add_app("job", kind="Job")
    world.run(10)
    assert [pod.node for pod in running(world, job)] == [node.name]
    assert (pool.made, said(world, "scale-up"), said(world, "scale-down")) == (1, [], [])


def test_pods_take_only_the_draining_nodes_that_they_need(world):
    pool = world.add_pool("a", 3)
    until_tainted(world)
    job = world.add_app("job", 2, gpus=4, kind="Job")
    world.run(20)
    assert (len(running(world, job)), pool.target, pool.made) == (2, 2, 3)


def test_a_gang_takes_the_draining_nodes_and_buys_only_the_rest(world):
    pool = world.add_pool("a", 2)
    until_tainted(world)
    gang = world.add_app("gang", 3, gpus=4, kind="Job", gang=True)
    world.run(60)
    assert (len(running(world, gang)), pool.made) == (3, 3)


def test_a_slow_provider_does_not_make_other_drains_start_over(world):
    pool = world.add_pool("a", 4)
    world.latency[pool] = 2
    until_tainted(world)
    world.run(60)
    assert (pool.target, said(world, "drain-abandoned")) == (0, [])


def test_a_provider_that_fails_now_and_then_does_not_keep_idle_nodes(world):
    pool = world.add_pool("a", 1)
    world.start_replica()
    for _ in range(4):
        world.run(35)
        world.unreachable.add(pool)
        world.run_until(lambda: kept(world) in ({}, {"a-0": "scale-down-disabled"}))
        world.unreachable.clear()
    assert pool.target == 0


def test_a_drain_does_not_even_read_on_a_stale_view(world):
    thin_service(world)
    world.set_watch("poddisruptionbudgets", "broken")
    reads = []
    world.traps.append(lambda _, sort, what: reads.append(what) if "/pods" in what else None)
    world.run(60)
    assert reads == []


def test_nothing_is_evicted_while_the_provider_could_not_delete(make_world):
    world = make_world({"delayAfterTaint": "40s"})
    web, _ = thin_service(world)
    world.unreachable.add(world.pools["a"])
    world.run(100)
    assert (web.evictions, len(draining(world))) == (0, 1)


def test_pods_get_a_draining_node_while_its_provider_is_down(make_world):
    world = make_world({"delayAfterTaint": "100s"})
    pool, _ = idle_node(world)
    world.unreachable.add(pool)
    world.run(40)
    job = world.add_app("job", kind="Job")
    world.run(5)
    assert len(running(world, job)) == 1


def test_a_node_that_may_have_been_deleted_is_no_room_for_pods(world):
    pool, node = idle_node(world)
    world.run(1)
    world.lag["nodes"] = 100
    once(world, "call", "delete", lambda _: world.unreachable.add(pool) or "reply-lost")
    other = world.add_pool("b")
    world.run(6)
    world.add_app("job", kind="Job")
    world.run(5)
    assert (other.made, node.has_taint(DRAINING), said(world, "drain-abandoned")) == (1, True, [])


def test_a_taint_that_must_stay_counts_toward_max_parallel_drains(make_world):
    world = make_world({"maxParallelDrains": 1})
    world.add_pool("a", 1, price=9)
    world.add_pool("b", 1)
    until_tainted(world)
    once(world, "call", "delete", lambda _: world.edit(world.cluster.groups["a"], paused=True) or "fails")
    world.run(100)
    assert [node.name for node in draining(world)] == ["a-0"]
    assert len(said(world, "drain")) == 1


def test_so_does_one_that_an_earlier_controller_left_in_a_group_that_is_now_faulty(make_world):
    world = make_world({"maxParallelDrains": 1})
    world.add_pool("a", 1, price=9)
    world.add_pool("b", 1)
    until_tainted(world)
    world.crash(world.leader)
    world.edit(world.cluster.groups["a"], typo=1)
    world.run(300)
    assert [node.name for node in draining(world)] == ["a-0"]
    assert len(said(world, "drain")) == 1


def test_a_command_waits_for_its_replacements(world, monkeypatch):
    command = planner._command
    monkeypatch.setattr(planner, "_command", lambda *arguments: replace(command(*arguments), replacements=("b-0",)))
    world.add_pool("a", 1)
    world.add_pool("b", least=1, driver_time=100)
    world.start_replica()
    world.run(115)
    assert said(world, "drain") == []
    world.run(10)
    assert [each.node for each in said(world, "drain")] == ["a-0"]
