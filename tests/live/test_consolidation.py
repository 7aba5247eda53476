"""Swaps and moves, with the real scheduler."""

import time
from datetime import datetime

from tests.bed.control_plane import eventually
from tests.builders import GPU, deployment
from tests.live.scenes import NEVER, QUICK, all_running, bought, node_names, rules, sandbox

EIGHT, ONE = {"model": "H100", "count": 8}, {"model": "L4", "count": 1}
ON = {"enabled": True}


def quick(name, replicas=1, **spec):
    return deployment(name, replicas, terminationGracePeriodSeconds=0, **spec)


def test_no_pod_is_evicted_before_its_new_node_is_ready(plane, run_controller):
    costly = sandbox("h100", 30, EIGHT)
    setup = run_controller(costly, rules(NEVER))
    plane.create(quick("model", gpus=1))
    before = all_running(plane, 1)
    assert setup.terminate() == 0

    controller = run_controller(costly, sandbox("l4", 1, ONE, driver="4s"), rules(QUICK, consolidation=ON))
    seen_without_gpus = False
    while True:
        pods = all_running(plane, 1) if not seen_without_gpus else {p["metadata"]["name"] for p in plane.pods()}
        new = plane.nodes("gpuscale.dev/group=l4")
        if new and GPU in new[0]["status"]["allocatable"]:
            break
        assert set(pods) == set(before)
        assert not controller.records("drain")
        seen_without_gpus |= bool(new)
        time.sleep(0.1)
    assert seen_without_gpus
    eventually(lambda: not node_names(plane, "gpuscale.dev/group=h100"), "the old node to go")
    assert list(all_running(plane, 1).values()) == node_names(plane)
    assert (bought(controller), len(controller.records("eviction"))) == ({"l4": 1}, 1)


def test_evicted_pods_fill_two_gaps_that_hold_them_only_one_way(plane, run_controller):
    def groups(**costly):
        return [sandbox("a", 2, EIGHT), sandbox("b", 1, EIGHT), sandbox("c", 3, EIGHT, **costly)]

    setup = run_controller(*groups(minSize=1), rules(NEVER))
    eventually(lambda: any(GPU in each["status"]["allocatable"] for each in plane.nodes()), "the first node")
    plane.create(quick("three", gpus=3), quick("two", gpus=2))
    assert set(all_running(plane, 2).values()) == {"c-0"}
    stays = {"karpenter.sh/do-not-disrupt": "true"}
    for name, gpus in (("a", 6), ("b", 5)):
        plane.create(quick(f"on-{name}", gpus=gpus, annotations=stays, nodeSelector={"gpuscale.dev/group": name}))
    all_running(plane, 4)
    assert setup.terminate() == 0

    controller = run_controller(*groups(), rules(QUICK, consolidation=ON))
    eventually(lambda: len(plane.nodes()) == 2, "the third node to go")
    all_running(plane, 4)
    assert (bought(controller), len(controller.records("eviction"))) == ({}, 2)


DAY = [
    ("api", 0, 66, 1, 1),
    ("notebooks", 8, 30, 3, 1),
    ("training", 14, 34, 2, 8),
    ("tuning", 22, 20, 2, 4),
    ("batch", 46, 14, 4, 1),
]
"""Each workload's arrival and duration in seconds, its replicas, and the GPUs of each."""


def test_a_compressed_day_costs_what_its_simulation_does(plane, run_controller, gpuscale):
    prices, timers = {"l4": 1, "h100": 12}, QUICK | {"unneededTime": "3s"}
    groups = [
        sandbox(name, prices[name], gpus, boot="1s", driver="1s") for name, gpus in (("l4", ONE), ("h100", EIGHT))
    ]
    configuration, work, events = [*groups, rules(timers, consolidation=ON)], [], []
    for name, arrival, duration, replicas, gpus in DAY:
        made = quick(name, replicas, gpus=gpus)
        notes = {"simulate.gpuscale.dev/arrival": f"{arrival}s", "simulate.gpuscale.dev/duration": f"{duration}s"}
        work.append(made | {"metadata": made["metadata"] | {"annotations": notes}})
        events += [(arrival, name, made), (arrival + duration, name, None)]
    [simulated] = gpuscale("simulate", "-f", configuration, "-f", work, "-o", "json").json["policies"]

    controller = run_controller(*configuration)
    eventually(lambda: controller.records("leading"), "the controller to lead")
    start = time.monotonic()
    for at, name, made in sorted(events, key=lambda event: event[0]):
        time.sleep(max(start + at - time.monotonic(), 0))
        if made:
            plane.create(made)
        else:
            plane.client.delete(f"/apis/apps/v1/namespaces/default/deployments/{name}")
    eventually(lambda: len(controller.records("scale-down")) == sum(bought(controller).values()), "the nodes to go")

    def dollars(action):
        return sum(
            prices[each["group"]] * each["nodes"] * datetime.fromisoformat(each["time"]).timestamp() / 3600
            for each in controller.records(action)
        )

    live, expected = (
        dollars("scale-down") - dollars("scale-up"),
        sum(prices[each["group"]] * each["nodeHours"] for each in simulated["groups"]),
    )
    assert abs(live / expected - 1) < 0.1, (live, expected)
