"""When nodes are asked for, and how many."""

import pytest

from tests.control.scenes import draining, once, running, said, status, waiting
from tests.faults.objects import HOLD


def start(world, *pools):
    made = [world.add_pool(name, price=price) for price, name in enumerate(pools, 1)]
    world.start_replica()
    world.run(5)
    return made


def test_a_lost_reply_buys_nothing_twice(world):
    a, b = start(world, "a", "b")
    once(world, "call", "grow a", lambda _: world.unreachable.add(a) or "reply-lost")
    job = world.add_app("job", kind="Job")
    world.run(60)
    assert (a.made, b.made, len(running(world, job))) == (1, 0, 1)


def test_a_request_that_was_lost_goes_to_the_next_group(world):
    a, b = start(world, "a", "b")
    once(world, "call", "grow a", lambda _: "fails")
    world.add_app("job", kind="Job")
    world.run(5)
    assert (a.made, b.made) == (0, 1)


@pytest.mark.parametrize("latency", [0, 2])
def test_a_group_is_read_again_before_it_is_grown(make_world, latency):
    world = make_world(scanInterval="10m")
    pool = world.add_pool("a", 3)
    job = world.add_app("job", 3, gpus=4, kind="Job")
    world.start_replica()
    world.run(5)
    world.latency[pool] = latency
    pool.resize(5)
    world.scale(job, 4)
    world.run(15)
    assert (said(world, "scale-up"), pool.target) == ([], 5)


def test_a_successor_counts_what_was_bought_from_a_provider_that_it_cannot_reach(make_world):
    world = make_world(limits={"nodes": {"max": 2}})
    a, b = start(world, "a", "b")
    a.boot_time = 600
    once(world, "call", "grow a", lambda _: world.unreachable.add(a) or "crashes")
    world.add_app("job", 2, gpus=4, kind="Job")
    world.run(500)
    assert (a.target, b.target, status(world)["targetSize"]) == (2, 0, 2)


@pytest.mark.parametrize("fault", [{"typo": 1}, {"minSize": 99}])
def test_the_machines_of_a_group_that_is_ignored_count_toward_the_limits(make_world, fault):
    world = make_world(limits={"nodes": {"max": 2}})
    a, b = start(world, "a", "b")
    world.add_app("job", 2, gpus=4, kind="Job")
    world.run(5)
    world.edit(world.cluster.groups["a"], **fault)
    world.run(60)
    assert (a.target, b.target) == (2, 0)


@pytest.mark.parametrize("restart", [False, True])
def test_losing_the_right_to_list_the_policy_lifts_no_pause(world, restart):
    (pool,) = start(world, "a")
    world.edit(world.policy, paused=True)
    world.set_watch("autoscalingpolicies", "forbidden")
    if restart:
        world.crash(world.leader)
    world.add_app("job", kind="Job")
    world.run(400)
    assert pool.made == 0


@pytest.mark.parametrize(
    ("plural", "bought"), [("autoscalingpolicies", 0), ("nodegroups", 0), ("nodes", 0), ("poddisruptionbudgets", 1)]
)
def test_nothing_is_bought_on_a_stale_view_of_what_limits_it(world, plural, bought):
    (pool,) = start(world, "a")
    world.set_watch(plural, "broken")
    world.add_app("job", kind="Job")
    world.run(100)
    assert pool.made == bought


def test_pods_go_to_a_usable_group_when_the_cheapest_is_another_autoscalers(world):
    a, b = start(world, "a", "b")
    a.rival = "a scaling policy resizes it"
    world.run(40)
    job = world.add_app("job", kind="Job")
    world.run(60)
    assert (a.made, b.made, len(running(world, job))) == (0, 1, 1)


def test_a_dry_run_group_still_says_what_it_would_do(world):
    pool = world.add_pool("a", 1, rival="a scaling policy resizes it")
    world.start_replica()
    world.run(100)
    world.add_app("job", 2, gpus=4, kind="Job")
    world.run(10)
    assert {(record.action, record.dry_run) for record in world.records} == {
        ("notice", False),
        ("scale-down", True),
        ("scale-up", True),
    }
    assert (pool.target, list(waiting(world))) == (1, ["group-dry-run"])


def test_a_request_that_another_autoscaler_leaves_unfilled_does_not_starve_pods(world):
    a, b = start(world, "a", "b")
    a.rival, a.stock, a.silent_stock_out = "a scaling policy resizes it", 0, True
    a.resize(1)
    world.run(40)
    job = world.add_app("job", kind="Job")
    world.run(200)
    assert (a.target, b.made, len(running(world, job))) == (1, 1, 1)


def test_an_open_batching_window_stops_nothing_but_purchases(make_world):
    world = make_world(batching={"idle": "20s", "max": "1h"})
    idle, held = world.add_pool("a", 1), world.add_pool("b", hold={}, least=1)
    lost = world.add_pool("c", boot_time=1e6, gpus=8)
    lost.resize(1)
    burst = world.add_app("burst", 0, gpus=8, kind="Job")
    world.start_replica()
    for replicas in range(1, 20):
        world.scale(burst, replicas)
        world.run(10)
    assert (idle.target, held.live[0].node.taints, lost.target, draining(world)) == (0, [], 0, [])
    assert [record.group for record in said(world, "scale-up")] == ["b"]


def test_pods_that_leave_a_scheduling_gate_one_by_one_are_bought_for_together(world):
    small, large = world.add_pool("a", gpus=1, most=8), world.add_pool("b", gpus=8, price=5)
    job = world.add_app("job", 8, kind="Job", gated=True)
    world.start_replica()
    world.run(100)
    for pod in world.cluster.pods_of(job):
        world.cluster.change(pod, gated=False)
        world.run(0.6)
    world.run(60)
    assert (small.made, large.made, len(running(world, job))) == (0, 1, 8)


@pytest.mark.parametrize("hold", [{}, {"value": "true"}, {"effect": "NoExecute"}])
def test_a_hold_is_released_as_soon_as_the_node_is_up(world, hold):
    world.add_pool("a", hold=hold)
    job = world.add_app("job", kind="Job")
    world.start_replica()
    world.run(35)
    assert [(pod.node, pod.nominated) for pod in running(world, job)] == [("a-0", "a-0")]


def test_a_hold_outside_its_own_groups_lasts_the_longest_time(world):
    world.add_pool("a", 1)
    world.cluster.remove(world.cluster.groups["a"])
    node = world.cluster.nodes["a-0"]
    world.cluster.change(node, taints=[{"key": HOLD, "effect": "NoSchedule"}])
    world.start_replica()
    world.run(190)
    assert node.has_taint(HOLD)
    world.run(20)
    assert not node.has_taint(HOLD)


def test_a_nomination_that_fails_does_not_keep_the_hold(world):
    world.add_pool("a", hold={})
    job = world.add_app("job", kind="Job")
    world.traps.append(lambda _, sort, what: "fails" if "/pods/" in what else None)
    world.start_replica()
    world.run(35)
    assert len(running(world, job)) == 1


def test_a_dry_run_group_is_not_counted_on_to_shrink(world):
    world.add_pool("a", 1, price=9, rival="a scaling policy resizes it")
    ours = world.add_pool("b", 1)
    world.add_app("web", 2)
    world.start_replica()
    world.run(200)
    assert ours.target == 0
