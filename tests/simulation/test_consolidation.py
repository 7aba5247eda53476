"""Consolidation, where it takes the simulator's controllers and scheduler to show it."""

import pytest

from tests.builders import ZONE, node, pod, policy
from tests.simulation.scenes import EIGHT, L4, bought, job, minutes, pool, run

ON = {"enabled": True}
POOLS = [pool("big", 30, EIGHT), pool("small", 1, L4)]


def test_the_end_of_a_job_does_not_draw_a_service_onto_its_node():
    work = [job("web", owner="ReplicaSet", gpus=1), job("train", "30m", "1h", gpus=8)]
    on, off = (run(policy(consolidation={"enabled": it}), POOLS, work, until="24h").outcome for it in (True, False))
    assert (on.evictions, on.cost <= off.cost) == (0, True), (on.cost, off.cost)


@pytest.mark.parametrize("grace", [300, 600])
def test_the_replacement_is_kept_while_a_stateful_pod_shuts_down(grace):
    work = [
        job("train", "0", "1h", gpus=7),
        job("db", owner="StatefulSet", gpus=1, terminationGracePeriodSeconds=grace),
    ]
    result = run(policy(consolidation=ON), POOLS, work, until="6h")
    assert (result.outcome.evictions, bought(result), minutes(result, "scale-down", "small")) == (
        1,
        {"big": 1, "small": 1},
        [],
    )


def test_a_swap_planned_while_the_other_replica_was_pending_keeps_the_zones_apart():
    def zoned(name, price, gpus, zone):
        return pool(name, price, gpus, template={"labels": {ZONE: zone}})

    pools = [zoned("big-y", 30, EIGHT, "y"), zoned("small-x", 1, EIGHT, "x"), zoned("small-y", 2, EIGHT, "y")]
    work = [node("y", "big-y", 8, labels={ZONE: "y"}), pod("web-0", on="y", gpus=8), pod("web-1", gpus=8)]
    result = run(policy(consolidation=ON), pools, work, until="1h")
    assert bought(result) == {"small-x": 1, "small-y": 1}


@pytest.mark.parametrize(
    ("rules", "idle"),
    [({}, 10), ({"consolidation": ON}, 3), ({"consolidation": ON, "scaleDown": {"unneededTime": "10m"}}, 10)],
)
def test_it_shortens_the_idle_timers_unless_they_are_set(rules, idle):
    result = run(policy(**rules), POOLS, job("train", "0", "30m", gpus=8))
    assert minutes(result, "scale-down", "big") == [pytest.approx(32 + idle, abs=0.5)]


def test_a_swap_that_pays_only_for_older_pods_is_made_though_nothing_changes():
    work = [job("train", "0", "5m", gpus=7), job("web", owner="ReplicaSet", gpus=1)]
    result = run(policy(consolidation=ON), pool("big", 30, EIGHT), pool("small", 22, L4), work, until="4h")
    [swapped] = minutes(result, "scale-down", "big")
    assert 30 < swapped < 120


def test_the_end_of_a_long_wait_brings_another_search():
    rules = policy(consolidation=ON | {"delayAfterMove": "8h"})
    groups = [pool("big", 30, EIGHT), pool("middle", 5, L4), pool("small", 1, L4, out_of_stock="0s-2h")]
    work = [job("train", "0", "5m", gpus=7), job("web", owner="ReplicaSet", gpus=1)]
    first, second = minutes(run(rules, groups, work, until="12h"), "eviction")
    assert 480 < second - first < 500
