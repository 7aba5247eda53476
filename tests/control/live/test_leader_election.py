import pytest

from gpuscale.control.live.clock import SteadyClock
from tests.control.scenes import idle_node, once, said


def test_only_one_of_two_replicas_acts(world):
    pool = world.add_pool("a")
    world.add_app("job", kind="Job")
    first, second = world.start_replica(), world.start_replica()
    world.run(600)
    assert (pool.made, first.term is None, second.term is None) == (1, False, True)


def test_a_leader_that_cannot_renew_stops_before_another_can_start(world):
    pool = world.add_pool("a")
    cut_off = world.start_replica()
    world.run(1)
    world.start_replica()
    world.traps.append(lambda replica, sort, _: "fails" if sort == "lease" and replica is cut_off else None)
    world.run_until(lambda: world.leader is not cut_off)
    world.add_app("job", kind="Job")
    world.run(60)
    assert (pool.made, len(said(world, "scale-up"))) == (1, 1)


def test_a_leader_that_wakes_in_mid_step_writes_nothing(world):
    idle_node(world)
    world.start_replica()
    once(world, "read", "/pods", lambda replica: world.freeze(replica, 150))
    world.run(400)
    assert world.leader.name == "replica-2"


@pytest.mark.parametrize("plugin", [False, True])
def test_a_call_that_outlasts_the_lease_changes_nothing(world, plugin):
    """A plugin knows of no fence. It is stopped only if the call has not begun."""
    pool = world.add_pool("a")
    world.start_replica()
    world.run(40)
    world.start_replica()
    world.add_app("job", kind="Job")
    if plugin:
        world.plugins.add(pool)
        once(world, "write", "/status", lambda replica: world.freeze(replica, 150))
        world.traps.append(lambda *_: None)
    else:
        once(world, "call", "grow", lambda replica: world.freeze(replica, 150))
    world.traps.append(lambda replica, sort, _: "fails" if (replica.name, sort) == ("replica-2", "report") else None)
    world.run(200)
    assert (world.leader.name, pool.target) == ("replica-2", 0)


def test_a_call_from_an_earlier_term_changes_nothing_in_a_later_one(world):
    pool = world.add_pool("a")
    first = world.start_replica()
    world.run(1)
    second = world.start_replica()
    once(world, "call", "grow", lambda replica: replica.sleep(400))
    job = world.add_app("job", kind="Job")
    world.run(10)
    world.scale(job, 0)
    world.freeze(first, 150)
    world.run(160)
    second.alive = False
    world.run(260)
    assert (world.leader, pool.made) == (first, 0)


@pytest.mark.parametrize("step", [1200, -1200])
def test_the_clock_follows_a_step_slowly(step):
    wall, monotonic = [1000.0], [0.0]
    clock = SteadyClock(lambda: wall[0] + monotonic[0], lambda: monotonic[0])
    wall[0] += step
    monotonic[0] = 100
    assert clock.now() == pytest.approx(1100, abs=2)
    monotonic[0] = 100_000
    assert clock.now() == pytest.approx(101_000 + step)
