"""What is done when a node does not do what it was bought for."""

import math

import pytest

from gpuscale.control.requests import TRANSITIONS, Stage
from tests.control.scenes import condition, gaps, running, said, status, waiting
from tests.faults.world import CONSOLIDATION


def test_every_stage_of_a_request_can_be_reached():
    reached = {stage for events in TRANSITIONS.values() for stage in events.values()}
    assert reached == set(Stage) - {Stage.GONE}


def unforeseen(world):
    """Each node comes with a taint that no template holds, since it usually tells of a passing state."""
    world.on_register = lambda node: node.taints.append(
        {"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}
    )


def test_a_pod_that_its_node_cannot_run_is_told_why_and_waits_longer_each_time(world, pool):
    unforeseen(world)
    world.add_app("job", kind="Job")
    world.run(3600)
    failures = said(world, "scale-up-failed")
    assert "does not tolerate the taint node.kubernetes.io/disk-pressure" in failures[0].message
    assert {(record.reason, len(record.pods)) for record in failures} == {("does-not-fit", 1)}
    assert [gap - 20 for gap in gaps(said(world, "scale-up"))] == pytest.approx([60, 120, 240, 480, 960, 1200], abs=15)
    assert "was bought for default/job" in waiting(world)["group-backed-off"]


def test_such_a_pod_gets_another_group_and_holds_up_no_other_pod(world, pool):
    unforeseen(world)
    other = world.add_pool("b", price=2)
    job = world.add_app("job", gpus=4, kind="Job")
    world.run_until(lambda: other.made)
    world.on_register = lambda _: None
    world.run_until(lambda: running(world, job))
    second = world.add_app("second", 2, gpus=4, kind="Job")
    world.run(50)
    assert [pod.node[0] for pod in (*running(world, job), *running(world, second))] == ["b", "a", "a"]


@pytest.mark.parametrize(("scheduler", "words"), [("absent", "never looked at it"), ("refusing", "did not bind it")])
def test_a_pod_that_is_never_bound_does_not_keep_its_node(world, pool, scheduler, words):
    world.add_app("job", kind="Job", scheduler=scheduler)
    world.run_until(lambda: said(world, "scale-down"), 300)
    assert (pool.made, pool.target) == (1, 0)
    assert words in waiting(world)["not-scheduled"]
    world.run(3300)
    assert pool.made <= 6


def test_a_scheduler_that_comes_at_last_is_not_kept_waiting(world, pool):
    job = world.add_app("job", kind="Job", scheduler="absent")
    world.run_until(lambda: len(said(world, "scale-down")) == 4, 3600)
    job.scheduler = "working"
    world.cluster.wake_controllers()
    world.run(40)
    assert len(running(world, job)) == 1


def test_pods_that_are_made_again_under_new_names_slow_the_group(world, pool):
    job = world.add_app("job", kind="Job", scheduler="refusing")
    for _ in range(72):
        world.run(100)
        world.cluster.terminate(world.cluster.pods_of(job)[0])
    assert said(world, "scale-up-failed", "group a is slowed")
    assert 4 <= pool.made <= 12


def test_a_node_that_is_used_lifts_the_brake(world, pool):
    job = world.add_app("job", 0, kind="Job")
    for _ in range(3):
        world.scale(job, 1)
        world.run(10)
        world.scale(job, 0)
        world.run_until(lambda: not pool.machines)
    assert [retry["failures"] for retry in status(world)["retries"]] == [3]
    world.scale(job, 1)
    world.run(5)
    assert "it is slowed" in waiting(world)["group-backed-off"]
    assert condition(world, "CanGrow")["message"] == "its new nodes keep going unused, most recently a-2"
    world.run(90)
    assert (len(running(world, job)), "retries" in status(world)) == (1, False)


def test_a_burst_that_is_cancelled_counts_once(world, pool):
    job = world.add_app("job", 5, gpus=4, kind="Job")
    world.run(10)
    world.scale(job, 0)
    world.run(200)
    assert (pool.made, pool.target, said(world, "scale-up-failed")) == (5, 0, [])


def test_headroom_that_fits_no_real_node_for_an_unforeseen_reason_is_slowed(make_world):
    room = {"name": "spare", "podSpec": {"containers": [{"name": "c", "resources": {"requests": {"cpu": "1"}}}]}}
    world = make_world({"enabled": False}, headroom=[room])
    pool = world.add_pool("a", most=500)
    unforeseen(world)
    world.start_replica()
    world.run(3600)
    assert 4 <= pool.made <= 12


@pytest.mark.parametrize("hold", [None, {}])
@pytest.mark.parametrize("silent", [False, True])
def test_a_gang_one_machine_short_waits_longer_each_time_and_holds_up_no_other_pod(world, pool, hold, silent):
    pool.stock, pool.hold, pool.silent_stock_out = 3, hold, silent
    gang = world.add_app("gang", 4, gpus=4, kind="Job", gang=True)
    world.run(3600)
    assert pool.made <= 3 * 8
    world.run_until(
        lambda: not pool.machines and "the next try is in" in waiting(world).get("gang-does-not-fit", ""), 2400
    )
    world.run(100)
    single = world.add_app("single", kind="Job")
    world.run(40)
    assert len(running(world, single)) == 1
    pool.stock = math.inf
    world.run_until(lambda: len(running(world, gang)) == 4, 1300)


def test_a_unit_one_machine_short_is_not_bought_and_returned_all_day(world):
    pool = world.add_pool("a", unit_size=4, stock=3, most=4, driver_time=math.inf)
    world.add_app("job", kind="Job")
    world.start_replica()
    world.run(7200)
    assert 3 < pool.made <= 3 * 14


def test_machines_that_never_register_stop_the_group_even_if_none_can_be_deleted(world, pool):
    pool.boot_time = math.inf
    world.add_pool("b", 1, least=1, most=1, gpus=0)
    world.cluster.change(world.cluster.nodes["b-0"], shows_provider_id=False)
    world.add_app("job", kind="Job")
    world.run(3600)
    assert (pool.made, pool.target) == (3, 3)


def test_idle_nodes_that_the_cloud_takes_back_do_not_slow_their_group(world, pool):
    world.edit(world.cluster.groups["a"], minSize=1, takeOver=True)
    for _ in range(4):
        world.run(100)
        pool.delete(pool.live[0])
    world.run(100)
    assert (pool.made, status(world).get("retries")) == (5, None)


def test_nodes_that_someone_else_added_do_not_slow_their_group(world, pool):
    world.edit(world.cluster.groups["a"], takeOver=True)
    for _ in range(4):
        world.run(10)
        pool.resize(1)
        world.run_until(lambda: pool.machines)
        world.run_until(lambda: not pool.machines)
    assert (pool.made, status(world).get("retries")) == (4, None)


def test_a_gang_made_smaller_under_the_same_name_does_not_wait(world, pool):
    pool.stock = 3
    gang = world.add_app("gang", 4, gpus=4, kind="Job", gang=True)
    world.run_until(lambda: len(said(world, "scale-up-failed", "only part")) == 4, 3600)
    world.scale(gang, 0)
    world.run(100)
    world.scale(gang, 2)
    world.run(60)
    assert len(running(world, gang)) == 2


def test_a_smaller_gang_that_is_still_too_large_waits_again(world, pool):
    pool.stock = 2
    gang = world.add_app("gang", 4, gpus=4, kind="Job", gang=True)
    world.run_until(lambda: len(said(world, "scale-up-failed", "only part")) == 5, 3600)
    world.scale(gang, 0)
    world.run(100)
    made = pool.made
    world.scale(gang, 3)
    world.run(700)
    assert pool.made == made + 2


@pytest.mark.parametrize(("absence", "deleted"), [(10, 0), (100, 4)])
def test_a_gang_keeps_its_booting_nodes_while_a_member_is_made_again(world, pool, monkeypatch, absence, deleted):
    pool.driver_time = 140
    gang = world.add_app("gang", 4, gpus=4, kind="Job", gang=True)
    world.run(30)
    with monkeypatch.context() as patch:
        patch.setattr(world.cluster, "_create_pod", lambda _: None)
        world.cluster.terminate(world.cluster.pods_of(gang)[0])
        world.run(absence)
    world.cluster.wake_controllers()
    world.run(300)
    assert (len(running(world, gang)), len(said(world, "scale-down"))) == (4, deleted)


@pytest.mark.parametrize("remedy", ["delete the gang", "raise maxSize"])
def test_part_of_a_refused_gang_takes_one_node_that_was_bought_for_others_and_no_more(world, pool, remedy):
    world.edit(world.cluster.groups["a"], maxSize=4)
    gang = world.add_app("gang", 6, gpus=4, kind="Job", implied_gang=True)
    world.run(30)
    single = world.add_app("single", gpus=4, kind="Job")
    world.run(900)
    assert (pool.made, len(running(world, gang))) == (1, 1)
    assert "gave it to part of gang default/gang, which cannot be completed" in waiting(world)["group-backed-off"]
    if remedy == "raise maxSize":
        world.edit(world.cluster.groups["a"], maxSize=7)
    else:
        world.scale(gang, 0)
    world.run_until(lambda: running(world, single), 100)
    assert "retries" not in status(world)


@pytest.mark.parametrize(("hold", "gpus"), [({}, 4), (None, 1)])
def test_no_group_is_stopped_if_the_pod_that_the_node_was_bought_for_runs(world, pool, hold, gpus):
    pool.hold = hold
    world.edit(world.cluster.groups["a"], maxSize=4)
    world.add_app("gang", 6, gpus=3, kind="Job", implied_gang=True)
    world.run(30)
    single = world.add_app("single", gpus=gpus, kind="Job")
    world.run(100)
    assert (len(running(world, single)), status(world).get("retries")) == (1, None)


def test_the_stop_outlasts_the_back_off_of_a_group_that_the_gang_hopes_for(world, pool):
    world.edit(world.cluster.groups["a"], maxSize=3)
    world.add_pool("b", stock=0, most=9, price=0.5)
    gang = world.add_app("gang", 8, gpus=4, kind="Job", implied_gang=True)
    world.run(30)
    world.add_app("single", gpus=4, kind="Job")
    world.run(900)
    assert len(running(world, gang)) == 1


def test_a_node_counts_as_taken_though_one_small_pod_found_room_beside_the_gang(world, pool):
    world.edit(world.cluster.groups["a"], maxSize=8)
    world.add_app("gang", 12, gpus=3, kind="Job", implied_gang=True)
    world.run(30)
    world.add_app("small", 4, gpus=1, kind="Job")
    world.run(600)
    assert pool.made == 1


def test_a_node_that_was_bought_for_the_gang_itself_stops_nothing(world, pool):
    gang = world.add_app("gang", 4, gpus=4, kind="Job", implied_gang=True)
    pool.stock, pool.silent_stock_out = 2, True
    world.run(5)
    world.edit(world.cluster.groups["a"], maxSize=2)
    world.cluster.change(world.cluster.pods_of(gang)[0], gated=True)
    world.run(100)
    assert running(world, gang)
    assert said(world, "scale-up-failed", "gave it to") == []


def test_no_swap_is_bought_that_part_of_a_refused_gang_would_take(make_world):
    world = make_world(consolidation=CONSOLIDATION)
    world.add_pool("a", 1, price=10, most=1)
    cheap = world.add_pool("b", most=4)
    world.add_app("web", gpus=2)
    world.run(1)
    world.add_app("gang", 12, gpus=4, kind="Job", implied_gang=True)
    world.start_replica()
    world.run(600)
    assert cheap.made == 0
