"""A provider that would not delete a machine. `why` asks no provider, and must still say so."""

from tests.control.scenes import condition, said, why


def test_why_does_not_promise_a_removal_under_the_providers_floor(world):
    pool = world.add_pool("a", 1, floor=1)
    world.start_replica()
    world.run(200)
    assert "its provider will not delete it just now: it keeps at least 1" in why(world).explain_node("a-0").summary
    pool.floor = 0
    world.run(40)
    assert (condition(world, "CanShrink")["status"], why(world).explain_node("a-0").cause) == ("True", "unneeded")


def test_a_machine_that_it_would_not_delete_is_not_drained_and_the_others_are(world):
    pool = world.add_pool("a", 2, undeletable={"fake://a-0": "older ones go first"})
    world.start_replica()
    world.run(40)
    assert "older ones go first" in why(world).explain_node("a-0").summary
    assert why(world).explain_node("a-1").cause == "unneeded"
    world.run(200)
    assert ([machine.name for machine in pool.live], [each.node for each in said(world, "drain")]) == (["a-0"], ["a-1"])
