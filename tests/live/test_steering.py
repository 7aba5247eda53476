"""Soft taints, as the real scheduler heeds them."""

import itertools
import time

from tests.bed.control_plane import eventually
from tests.builders import deployment, pod
from tests.live.scenes import NEVER, QUICK, all_running, bought, rules, sandbox, tainted

AVOID = "gpuscale.dev/avoid-"
ZONE = "topology.kubernetes.io/zone"
EIGHT = {"model": "H100", "count": 8}


def start_nodes(plane, run_controller, *groups):
    setup = run_controller(*groups, rules(NEVER))
    count = sum(each["spec"]["minSize"] for each in groups)
    eventually(lambda: len(plane.nodes()) == count and not tainted(plane, ""), "the nodes")
    eventually(lambda: all("nvidia.com/gpu" in node["status"]["allocatable"] for node in plane.nodes()), "their GPUs")
    assert setup.terminate() == 0


def test_four_nodes_come_down_to_one_while_short_jobs_keep_arriving(plane, run_controller):
    start_nodes(plane, run_controller, sandbox("h100", gpus=EIGHT, minSize=4))
    controller = run_controller(sandbox("h100", gpus=EIGHT), rules(QUICK | {"unneededTime": "8s"}))
    jobs, deadline = [], time.monotonic() + 60
    for number in itertools.count():
        jobs.append(pod(f"job-{number}", owner=None, gpus=1, terminationGracePeriodSeconds=0))
        plane.create(jobs[-1])
        if len(jobs) > 4:
            plane.client.delete(plane.path(jobs.pop(0)))
        time.sleep(0.5)
        if len(plane.nodes()) == 1:
            break
        assert time.monotonic() < deadline, "the nodes did not empty"
    all_running(plane, 4)
    assert (bought(controller), controller.records("eviction")) == ({}, [])


def test_replicas_still_spread_over_the_zones(plane, run_controller):
    def zones(**spec):
        return [sandbox(zone, gpus=EIGHT, template={"labels": {ZONE: zone}}, **spec) for zone in "abc"]

    start_nodes(plane, run_controller, *zones(minSize=2))
    run_controller(*zones(), rules({"unneededTime": "1h"}))
    plane.create(pod("old", owner=None, gpus=1, nodeSelector={ZONE: "a"}))
    all_running(plane, 1)
    eventually(lambda: len(tainted(plane, AVOID, "PreferNoSchedule")) == 3, "a soft taint in each zone")
    plane.create(deployment("model", 6, gpus=1))
    zone_of = {node["metadata"]["name"]: node["metadata"]["labels"][ZONE] for node in plane.nodes()}
    assert {zone_of[name] for name in all_running(plane, 6, "app=model").values()} == set("abc")
