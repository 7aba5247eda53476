"""Machines that the cloud queues for capacity, as with GKE's flex-start."""

import math

import pytest

from gpuscale.model.pods import Pod
from tests.control.scenes import condition, running, said, why
from tests.faults.world import CONSOLIDATION, PROVISION_TIME

LONG = 6 * PROVISION_TIME


def queue(world, replicas=1, **fields):
    pool = world.add_pool("a", queues=True, **fields)
    job = world.add_app("job", replicas, gpus=4, kind="Job")
    world.start_replica()
    world.run(10)
    return pool, job


def stop(world):
    """No plan then buys from the group, whatever is withdrawn."""
    world.leader.term.autoscaler.groups["a"].set_status(failed_boots=99)


@pytest.mark.parametrize("restart", [False, True])
def test_a_queued_machine_is_waited_for_and_bought_once(world, restart):
    other = world.add_pool("b", price=2)
    pool, job = queue(world, boot_time=PROVISION_TIME - 40)
    if restart:
        world.crash(world.leader)
    world.run(LONG)
    pool.grant(pool.live[0])
    world.run(PROVISION_TIME)
    assert (pool.made, other.made, len(running(world, job)), said(world, "scale-up-failed")) == (1, 0, 1, [])
    assert condition(world, "CapacityGranted")["status"] == "True"


def test_its_deadline_runs_from_when_it_leaves_the_queue(world):
    pool, _ = queue(world, boot_time=math.inf)
    world.run(LONG)
    pool.grant(first := pool.live[0])
    world.run(PROVISION_TIME + 40)
    assert (first.state, [record.reason for record in said(world, "scale-up-failed")]) == ("deleting", ["failed-boot"])


def test_each_pod_is_told_once_and_why_says_the_same(world):
    _, job = queue(world)
    world.scale(job, 2)
    world.run(LONG)
    pods = world.leader.view.snapshot.all(Pod)
    assert [record.pods for record in said(world, "notice", "can take hours")] == [(key,) for key in pods]
    for pod in pods.values():
        answer = why(world).explain_pod(pod)
        assert (answer.cause, "has queued 2 machines" in answer.summary) == ("node-starting", True)


def test_what_is_no_longer_needed_is_withdrawn_after_the_unneeded_time(world):
    pool, job = queue(world, 3)
    world.scale(job, 1)
    world.run(50)
    assert pool.target == 3
    world.run(LONG)
    assert ([machine.name for machine in pool.live], pool.made) == (["a-0"], 3)
    assert [record.reason for record in said(world, "scale-down", "no longer needed")] == ["withdrawn"] * 2
    assert said(world, "scale-up-failed") == []


def test_a_machine_that_has_left_the_queue_is_not_withdrawn(world):
    pool, job = queue(world, 2, boot_time=140)
    pool.grant(pool.live[1])
    world.scale(job, 0)
    world.run(100)
    assert [machine.name for machine in pool.live] == ["a-1"]


def test_units_are_withdrawn_whole(world):
    pool, job = queue(world, 4, unit_size=2)
    stop(world)
    world.scale(job, 1)
    world.run(LONG)
    assert (pool.target, pool.made) == (2, 4)


def test_a_limits_minimum_keeps_its_place_in_the_queue(make_world):
    world = make_world(limits={"nodes": {"min": 1}})
    pool, job = queue(world, 3)
    world.scale(job, 0)
    world.run(LONG)
    assert (pool.target, pool.made) == (1, 3)


@pytest.mark.parametrize("need", ["pods", "minSize"])
def test_what_is_needed_stays_though_the_group_could_not_buy_it_again(world, need):
    pool, job = queue(world, 2, least=2 * (need == "minSize"))
    world.scale(job, 2 * (need == "pods"))
    stop(world)
    world.run(LONG)
    assert (pool.target, pool.made) == (2, 2)


@pytest.mark.parametrize("setting", [{"paused": True}, {"scaleDown": {"enabled": False}}], ids=["paused", "disabled"])
def test_nothing_is_withdrawn_from_a_group_that_may_not_shrink(world, setting):
    pool, job = queue(world)
    world.edit(world.cluster.groups["a"], **setting)
    world.scale(job, 0)
    world.run(LONG)
    assert pool.target == 1


def test_a_swaps_replacement_keeps_its_place_in_the_queue(make_world):
    world = make_world(consolidation=CONSOLIDATION)
    world.add_pool("dear", 1, price=9)
    pool = world.add_pool("a", queues=True)
    world.add_app("web", gpus=4)
    world.start_replica()
    world.run_until(lambda: pool.made, 3600)
    world.run(LONG)
    assert (pool.target, pool.made) == (1, 1)


def test_another_autoscalers_queue_is_left_alone(world):
    pool = world.add_pool("a", 1, queues=True, rival="GKE's own autoscaler is on")
    world.add_app("job", kind="Job")
    world.start_replica()
    world.run(LONG)
    assert (pool.target, said(world, "notice", "can take hours")) == (1, [])
