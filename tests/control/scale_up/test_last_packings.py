"""Only steps that buy nothing start from the last packing."""

from gpuscale.control.autoscaler import Autoscaler
from tests.builders import NOW_SECONDS, group, pods, snapshot_of
from tests.control.scenes import said
from tests.faults.world import CONSOLIDATION


def packed_for_one_more(world, packed, app):
    packed.clear()
    world.scale(app, app.replicas + 1)
    world.run(6)
    return max(packed, default=0)


def paused_after_a_purchase(make_world):
    world = make_world(maxNodesPerStep=2, scanInterval="60s")
    world.add_pool("a", most=100, boot_time=200)
    app = world.add_app("web", 100)
    world.start_replica()
    world.run(20)
    return world, app


def test_a_group_that_is_left_to_another_autoscaler_packs_only_the_new_pod(world, packed):
    world.add_pool("a", most=100, rival="another autoscaler")
    app = world.add_app("web", 100)
    world.start_replica()
    world.run(20)
    assert packed_for_one_more(world, packed, app) == 1
    assert "would add 26 nodes" in said(world, "scale-up")[-1].message


def test_only_the_new_pod_is_packed_between_purchases_and_all_for_each(make_world, packed):
    world, app = paused_after_a_purchase(make_world)
    assert packed_for_one_more(world, packed, app) == 1
    bought, before = len(said(world, "scale-up")), []
    world.traps.append(lambda _, sort, what: before.extend(packed) if "grow" in what else None)
    world.run(60)
    assert (len(said(world, "scale-up")), before[-1]) == (bought + 1, 93)


def test_no_gang_is_given_up_on_a_packing_that_was_kept(make_world, packed):
    world, app = paused_after_a_purchase(make_world)
    world.add_app("train", 2, gpus=64, gang=True)
    world.run(6)
    assert packed_for_one_more(world, packed, app) > 90


def test_a_whole_dry_run_packs_nothing_twice(packed):
    snapshot = snapshot_of(group("a", gpus={"model": "L4", "count": 8}), pods("p", 100, gpus=1))
    autoscaler = Autoscaler(snapshot, None, None, lambda _: None, dry_run=True)
    plans = [autoscaler.step(NOW_SECONDS + seconds).decision.plan for seconds in (0, 20, 30)]
    assert (plans[-1].scale_up[0].add, packed) == (13, [100])


def test_no_node_goes_before_its_successor_for_room_that_a_kept_packing_takes(make_world):
    world = make_world(maxNodesPerStep=20, scanInterval="120s", limits={"nodes": {"max": 14}})
    old, service = world.add_pool("old", 1, gpus=8, cpu=2, price=10), world.add_app("service", gpus=8, cpu=2)
    world.add_pool("first", gpus=0, cpu=64, price=50, most=1)
    world.add_pool("cpu", gpus=0, cpu=32, price=2, most=30)
    world.add_pool("gpu", gpus=1, cpu=32, price=2.1, most=30)
    world.start_replica()
    # In full, the last pod's node takes the place of another. Added to a kept packing, it takes the last room.
    for name, replicas, gpus, cpu in (("starts-the-pause", 1, 0, 64), ("web", 110, 0, 3), ("infer", 1, 1, 1)):
        world.add_app(name, replicas, gpus=gpus, cpu=cpu)
        world.run(15)
    world.ask_to_replace(old.live[0].node)
    world.run(40)
    assert service.evictions == 0


def test_no_swap_is_judged_beside_a_packing_that_was_kept(make_world, packed):
    world = make_world(maxNodesPerStep=2, scanInterval="60s", consolidation=CONSOLIDATION)
    world.add_pool("costly", 1, price=10, gpus=8, cpu=4)
    world.add_app("service")
    world.run(1)
    world.add_pool("cheap", price=0.5, cpu=2, boot_time=200)
    world.add_pool("a", most=100, boot_time=200)
    world.start_replica()
    world.run_until(lambda: said(world, "scale-up"))
    app = world.add_app("web", 100, cpu=5)
    world.run(20)
    assert packed_for_one_more(world, packed, app) > 90
