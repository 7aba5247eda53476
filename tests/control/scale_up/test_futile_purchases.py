"""What is done when a node does not do what it was bought for."""

import math
from functools import partial

import pytest

from gpuscale.control.requests import TRANSITIONS, Stage
from tests.control.scenes import condition, gaps, running, said, status, waiting
from tests.faults.objects import GPU


def test_every_stage_of_a_request_can_be_reached():
    reached = {stage for events in TRANSITIONS.values() for stage in events.values()}
    assert reached == set(Stage) - {Stage.GONE}


@pytest.fixture
def pool(world):
    made = world.add_pool("a", most=50)
    world.start_replica()
    return made


def test_a_node_with_less_cpu_than_declared_is_believed_even_across_a_restart(world, pool):
    pool.cpu = 31.5
    world.add_app("job", cpu=32, kind="Job")
    world.run(600)
    world.crash(world.leader)
    world.run(7200)
    assert (pool.made, pool.target) == (1, 0)
    assert "it needs 32 cpu and 31500m is free" in waiting(world)["no-group-fits"]
    assert condition(world, "TemplateMatches")["message"] == "node a-0 came with cpu 31.5, not 32"


def test_its_pods_go_to_a_group_that_does_fit_before_it_has_even_booted(world, pool):
    pool.cpu, pool.driver_time = 31.5, 100
    larger = world.add_pool("b", price=2, cpu=64)
    job = world.add_app("job", cpu=32, kind="Job")
    world.run(60)
    assert (pool.made, larger.made, len(running(world, job))) == (1, 1, 1)


def test_headroom_that_the_real_node_cannot_hold_buys_one(make_world):
    room = {"name": "spare", "podSpec": {"containers": [{"name": "c", "resources": {"requests": {"cpu": "32"}}}]}}
    world = make_world(headroom=[room])
    pool = world.add_pool("a", most=50)
    pool.cpu = 31.5
    world.start_replica()
    world.run(3600)
    assert pool.made == 1


def test_a_new_declaration_is_believed_over_nodes_that_were_bought_before_it(world, pool):
    world.add_app("small", kind="Job")
    world.run(5)
    group = world.cluster.groups["a"]
    world.edit(group, template={"allocatable": {"cpu": "64", "memory": "512Gi", GPU: "4"}})
    world.run(60)
    pool.cpu = 64
    large = world.add_app("large", cpu=64, kind="Job")
    world.run(60)
    assert (len(running(world, large)), "templateCorrection" in status(world)) == (1, False)


@pytest.mark.parametrize(
    ("fault", "words"),
    [({"stray_taint": True}, "the taint example.com/stray:NoSchedule"), ({"gpus": 3}, f"{GPU} 3, not 4")],
)
def test_a_taint_or_a_missing_gpu_is_believed_after_three_nodes(world, pool, fault, words):
    vars(pool).update(fault)
    world.add_app("job", gpus=4, kind="Job")
    world.run(7200)
    assert (pool.made, pool.target) == (3, 0)
    assert words in condition(world, "TemplateMatches")["message"]


def test_one_node_that_is_short_of_a_gpu_does_not_condemn_its_group(world, pool):
    pool.gpus = 3
    job = world.add_app("job", gpus=4, kind="Job")
    world.run(40)
    pool.gpus = 4
    world.run(300)
    assert (pool.made, len(running(world, job)), condition(world, "TemplateMatches")["status"]) == (2, 1, "True")


@pytest.mark.parametrize("goes_after", [5, 40])
def test_an_undeclared_taint_that_goes_by_itself_costs_no_node(world, pool, goes_after):
    other = world.add_pool("b", price=2, most=6 * (goes_after < pool.driver_time))
    pool.stray_taint = True
    world.on_register = lambda node: world.clock.after(goes_after, partial(world.cluster.change, node, taints=[]))
    job = world.add_app("job", kind="Job")
    world.run(70)
    assert (pool.made, other.made, len(running(world, job)), "templateCorrection" in status(world)) == (1, 0, 1, False)


def test_pausing_a_group_gives_its_template_another_chance(world, pool):
    pool.cpu = 31.5
    job = world.add_app("job", cpu=32, kind="Job")
    world.run(300)
    pool.cpu = 32
    for paused in (True, None):
        world.edit(world.cluster.groups["a"], paused=paused)
        world.run(60)
    assert len(running(world, job)) == 1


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
