"""One seed: a cluster and its work, a stretch of faults, and then calm, in which all must come right."""

import random
from functools import partial
from unittest.mock import patch

from gpuscale.control.scale_down import deferral
from gpuscale.planning.scale_up.expanders import last_packings
from tests.faults import faults
from tests.faults.objects import ATOMIC, CHECK
from tests.faults.world import CONSOLIDATION, REPAIR, World

_FAULTY, _CALM = 600, 3000
_WATCHED_FOR_LOOPS = 1500
_MOST_PURCHASES = 8
"""In the calm, for each workload and pool. Waits that double allow fewer, and a fixed one many more."""
_MOST_EVICTIONS = 4
_MOST_CORDONS = 6
_MOST_STEERING = 6
"""Writes in the calm, for each machine and pod that there has been."""


def run_seed(seed):
    """Returns the world, closed. Its oracle's `violation` is empty if all went well."""
    # These clusters are small, so every fourth is treated as if its scale-downs were long.
    # And between purchases, every packing is kept as if it were large.
    with (
        patch.object(deferral, "FEW_REMOVALS", deferral.FEW_REMOVALS if seed % 4 else 0),
        patch.multiple(last_packings, _FEWEST_PODS=1, _FEWEST_NODES=1, _MOST_CHANGED=0.5),
    ):
        return _run(seed)


def _run(seed):
    dice = random.Random(seed)
    limits = {"limits": {"nodes": {"max": dice.randint(4, 7)}}} if dice.random() < 0.4 else {}
    scale_down = {"maxParallelDrains": dice.choice([1, 2, 10])}
    steering, consolidation = {"enabled": dice.random() < 0.7}, CONSOLIDATION | {"enabled": dice.random() < 0.5}
    budgets = {"disruptionBudgets": [{"nodes": 1}]} if dice.random() < 0.2 else {}
    repair = REPAIR | ({"deadline": "60s"} if dice.random() < 0.2 else {})
    limits |= {"maxNodesPerStep": 2} if seed % 7 == 3 else {}
    world = World(seed, scale_down, steering=steering, consolidation=consolidation, repair=repair, **limits, **budgets)
    world.oracle.calm_from = _FAULTY
    try:
        _add_pools(world)
        hopeless = _add_work(world)
        for _ in range(dice.choice([1, 2])):
            world.start_replica()
        _inject_faults(world)
        _calm_down(world, hopeless)
    finally:
        world.close()
    return world


def _add_pools(world):
    dice, room = world.dice, world.node_limit
    zoned = dice.random() < 0.3
    for name in "abc"[: dice.choice([1, 2, 2, 3])]:
        unit = 2 if dice.random() < 0.12 else 1
        size = min(dice.randint(0, 3), room) // unit * unit
        room -= size
        hold = dice.choice([None, None, {}, {"value": "true"}])
        least = min(size, dice.choice([0, 0, 0, unit]))
        gpus, price = dice.choice([4, 4, 8]), dice.choice([1, 2, 3])
        pool = world.add_pool(
            name,
            size,
            price,
            least,
            dice.choice([4, 6]),
            gpus=gpus,
            unit_size=unit,
            hold=hold,
            zone=f"zone-{name}" * zoned,
        )
        pool.shutdown_time = dice.choice([2, 30])
        if dice.random() < 0.3:
            world.plugins.add(pool)


def _add_work(world):
    """Returns whether some of it can never run, or never move."""
    dice = world.dice
    for number in range(dice.randint(1, 3)):
        kind = dice.choice(["ReplicaSet", "ReplicaSet", "Job"])
        fields = {"gpus": dice.choice([1, 1, 2, 4]), "kind": kind, "grace": dice.choice([2, 10, 10, 45, 200])}
        if kind == "Job" and dice.random() < 0.5:
            fields["request_class"] = dice.choice([ATOMIC, ATOMIC, ATOMIC, CHECK])
            fields["parameters"] = dice.choice([{}, {"ValidUntilSeconds": "200"}])
        app = world.add_app(f"app{number}", dice.randint(1, 4), gang=kind == "Job" and dice.random() < 0.4, **fields)
        if kind == "ReplicaSet" and dice.random() < 0.3:
            world.add_budget(app, dice.randint(1, 2))
        for _ in range(dice.randint(1, 3)):
            replicas = 0 if app.gang else dice.choice([0, 1, 1, 2, 3, 6])
            replicas = dice.choice([0, app.replicas]) if app.request_class else replicas
            world.clock.after(dice.uniform(30, _FAULTY), world.scale, app, replicas)
    pool = dice.choice(list(world.pools.values()))
    match dice.randrange(24):
        case 0:
            pool.cpu -= 0.5
            world.add_app("large", cpu=32, kind="Job")
        case 1:
            pool.stray_taint = True
        case 2 | 3:
            world.add_app("stuck", dice.randint(1, 2), gpus=4, scheduler=dice.choice(["absent", "refusing"]))
        case 4:
            pool.stock = len(pool.live) + 2
            world.add_app("gang", 3 + len(pool.live), gpus=pool.gpus, kind="Job", gang=True)
        case 8:
            pool.stock = len(pool.live) + 2
            parameters = dice.choice([{}, {"ValidUntilSeconds": "200"}])
            world.add_app(
                "asks", 3 + len(pool.live), gpus=pool.gpus, kind="Job", request_class=ATOMIC, parameters=parameters
            )
        case 5:
            world.add_app("tolerant", tolerant=True)
        case 6 if world.cluster.nodes:
            world.add_app("pinned", gpus=0, pinned_to=dice.choice(list(world.cluster.nodes)))
        case 7 if pool.gpus == 8:
            pool.gpus = 4
            world.add_app("wide", gpus=8, kind="Job")
        case 9:
            world.clock.after(dice.uniform(0, _FAULTY), partial(pool.set_monitor, faulty=True))
        case 10:
            pool.stock, pool.reserved = max(len(pool.live), pool.unit_size), True
        case _:
            return False
    world.tell(f"FAULT for good: {world.cluster.apps[-1]}, pool {pool.name} has {pool.cpu} CPUs and {pool.gpus} GPUs")
    return True


def _inject_faults(world):
    dice, lasting = world.dice, []

    def end(undo, name):
        if undo in lasting:
            lasting.remove(undo)
            world.tell(f"FAULT over: {name}")
            undo()

    def begin(fault, *arguments):
        if world.clock.now < _FAULTY and (undo := fault(world, *arguments)):
            lasting.append(undo)
            seconds = min(dice.choice([20, 90, 250, 450]), _FAULTY - world.clock.now)
            world.clock.after(seconds, end, undo, fault.__name__.replace("_", " "))

    def in_mid_drain(node):
        for sort, arguments in ((faults.TO_A_DRAINING_NODE, [node]), (faults.DURING_A_DRAIN, [])):
            if dice.random() < 0.4:
                world.clock.after(dice.choice([1, 4.9, 5.4, 6, 9, 14]), begin, dice.choice(sort), *arguments)

    world.on_drain = in_mid_drain
    for _ in range(dice.randint(1, 7)):
        world.clock.after(dice.uniform(0, _FAULTY - 100), begin, dice.choice(faults.ANY_TIME))
    for _ in range(dice.choice([0, 0, 1, 2, 3])):
        world.clock.after(dice.uniform(0, _FAULTY - 50), begin, dice.choice(faults.TO_BE_REPLACED))
    world.clock.run(_FAULTY + 1)


def _calm_down(world, hopeless):
    oracle, apps = world.oracle, world.cluster.apps
    purchases, evictions, settled = world.purchases, {app: app.evictions for app in apps}, False
    requests = world.requests
    while not oracle.violation and not (settled and (not hopeless or world.clock.now > _FAULTY + _WATCHED_FOR_LOOPS)):
        _restart_stopped_groups(world)
        world.clock.run(10)
        unrest = oracle.unrest()
        settled |= not unrest
        if not settled and world.clock.now > _FAULTY + _CALM:
            oracle.fail(f"long after the last fault, {unrest}")
    if (bought := world.purchases - purchases) > _MOST_PURCHASES * len(world.pools) + sum(app.replicas for app in apps):
        oracle.fail(f"{bought} purchases were made after the last fault")
    # A request that brings no machine costs nothing, and is repeated as often as the back-off allows.
    if (empty := world.requests - requests - bought) > (3 + (world.clock.now - _FAULTY) / 90) * len(world.pools):
        oracle.fail(f"{empty} requests that brought nothing were made after the last fault")
    if (made := sum(pool.made for pool in world.pools.values())) > 30 * len(world.pools):
        oracle.fail(f"{made} machines were bought")
    writes = sum(at > _FAULTY for at in oracle.steered_at)
    if writes > _MOST_STEERING * (made + sum(app.replicas + app.evictions for app in apps)):
        oracle.fail(f"soft taints were changed {writes} times after the last fault")
    if (cordons := sum(at > _FAULTY for at in oracle.cordoned_at)) > _MOST_CORDONS * made:
        oracle.fail(f"cordons were changed {cordons} times after the last fault")
    for app in apps:
        # The scheduler may put an evicted pod on any node that was bought meanwhile, and that too may have to go.
        if app.evictions - evictions[app] > _MOST_EVICTIONS * app.replicas + 2 + bought:
            oracle.fail(f"{app.name} had {app.evictions - evictions[app]} evictions after the last fault")


def _restart_stopped_groups(world):
    """As the manual tells an operator to. No timer does."""
    for group in world.cluster.groups.values():
        if (group.status or {}).get("failedBoots", 0) >= 3 and not group.spec.get("paused"):
            world.tell(f"an operator restarts {group.name}")
            world.edit(group, paused=True)
            world.clock.after(20, partial(world.edit, group, paused=None))
