"""The stand-in scheduler, controllers and machines."""

from collections import Counter

import pytest

from gpuscale.model.dra import ResourceClaim, ResourceSlice
from gpuscale.model.nodes import Node
from gpuscale.model.pods import Pod
from tests.builders import (
    GPU,
    LONG_AGO,
    NVIDIA,
    NVIDIA_CLASSES,
    budget,
    claim,
    claim_template,
    daemon_set,
    device,
    device_class,
    gpu,
    group,
    holder,
    mig_request,
    node,
    pod,
    policy,
    request,
    resource_slice,
)
from tests.simulation.scenes import EIGHT, L4, bought, cluster_after, gang, job, minutes, pool, run

DRA = {"model": "L4", "count": 2, "via": "dra"}


def placed(snapshot):
    return {each.name: each.spec.node_name for each in snapshot.all(Pod).values()}


def test_small_pods_spread_and_strand_a_large_one():
    work = [job(f"small-{i}", gpus=1) for i in range(2)], job("large", "1m", gpus=2)
    where = placed(cluster_after("5m", node("a", gpus=2), node("b", gpus=2), *work))
    assert (sorted([where["small-0"], where["small-1"]]), where["large"]) == (["a", "b"], "")


@pytest.mark.parametrize(("owner", "on_small"), [("ReplicaSet", 2), ("Job", 0)])
def test_replicas_spread_even_onto_a_fuller_node(owner, on_small):
    nodes = node("big"), node("small"), pod("tenant", on="small", cpu="6", memory="24Gi")
    work = [job(f"web-{i}", owner=owner, labels={"app": "web"}, cpu="100m", memory="100Mi") for i in range(4)]
    assert Counter(placed(cluster_after("1m", *nodes, work)).values())["small"] == 1 + on_small


def test_the_seed_breaks_ties():
    objects = [node(f"n{i}") for i in range(5)], job("a")
    chosen = [placed(cluster_after("1m", *objects, seed=seed))["a"] for seed in (*range(8), *range(8))]
    assert chosen[:8] == chosen[8:]
    assert len(set(chosen)) > 1


def test_the_queue_is_in_priority_order():
    patient = {"gpus": 1, "preemptionPolicy": "Never"}
    work = job("first", "0", "10m", gpus=1), job("low", "1m", **patient), job("high", "2m", priority=5, **patient)
    assert placed(cluster_after("20m", node("a", gpus=1), *work)) == {"low": "", "high": "a"}


def test_preemption_takes_the_fewest_and_lowest_and_they_start_over():
    work = [job(name, "0", "1h", gpus=1, priority=priority) for name, priority in (("low", 1), ("middle", 2))]
    objects = node("a", gpus=2), work, job("urgent", "10m", "10m", gpus=1, priority=9)
    assert placed(cluster_after("11m", *objects)) == {"middle": "a", "urgent": "a", "low.1": ""}
    result = run(*objects)
    assert (result.outcome.preemptions, result.outcome.wait_seconds.longest) == (1, 30)
    assert result.seconds == 80.5 * 60


def test_preemption_spares_a_pod_under_a_budget_if_it_can():
    work = job("guarded", gpus=1, labels={"app": "x"}), job("other", gpus=1, priority=1, preemptionPolicy="Never")
    objects = node("a", gpus=2), budget("x", {"app": "x"}, minAvailable=1), job("urgent", "1m", gpus=1, priority=9)
    assert placed(cluster_after("5m", *objects, work)) == {"guarded": "a", "urgent": "a", "other.1": ""}


def test_nothing_is_preempted_for_a_dra_device():
    cluster = node("a"), resource_slice("a", [gpu()]), NVIDIA_CLASSES, claim_template("gpu")
    result = run(cluster, job("low", claim="gpu"), job("high", "1m", claim="gpu", priority=9))
    assert result.outcome.preemptions == 0
    assert [each.pod for each in result.outcome.never_served] == ["default/high"]


def test_a_gang_starts_whole_or_not_at_all():
    objects = node("a", gpus=8), node("b", gpus=8), job("tenant", "0", "10m", gpus=1), gang(2, arrival="1m", gpus=8)
    assert [placed(cluster_after("9m", *objects))[f"train-{i}"] for i in range(2)] == ["", ""]
    assert sorted(placed(cluster_after("11m", *objects)).values()) == ["a", "b"]


@pytest.mark.parametrize(("hold", "nodes"), [(True, 2), (False, 3)])
def test_only_the_hold_makes_the_planned_packing_happen(hold, nodes):
    work = [job(f"a{i}", "0", "1h", gpus=2) for i in range(4)], job("z", "1ms", "1h", gpus=8)
    assert bought(run(pool("h100", gpus=EIGHT, sandbox={"hold": hold}), *work)) == {"h100": nodes}


def test_a_budget_lets_one_replica_move_at_a_time():
    nodes = [node(f"n{i}", "cpu") for i in range(4)]
    web = [pod(f"web-{i}", on=f"n{i}", labels={"app": "web"}) for i in range(4)]
    result = run(pool("cpu"), nodes, web, budget("web", {"app": "web"}, allowed=0, maxUnavailable=1))
    assert minutes(result, "eviction") == [10, 21, 31]
    assert result.outcome.nodes_removed == 3


def test_a_stateful_pod_comes_back_under_its_name():
    pods = [pod(f"db-{i}", on=f"n{i}", owner="StatefulSet") for i in range(2)]
    where = placed(cluster_after("1h", pool("cpu"), node("n0", "cpu"), node("n1", "cpu"), pods))
    assert (sorted(where), len(set(where.values()))) == (["db-0", "db-1"], 1)


def test_daemons_take_room_and_go_with_their_node():
    objects = pool("cpu"), daemon_set("agent", cpu="4"), [job(f"j{i}", "0", "10m", cpu="15") for i in range(2)]
    assert Counter(placed(cluster_after("5m", *objects)).values()) == {"cpu-0": 2, "cpu-1": 2}
    assert placed(cluster_after("1h", *objects)) == {}


def test_a_node_registers_before_it_has_its_devices():
    objects = pool("l4", gpus=L4), job("a", gpus=1)
    assert not cluster_after("50s", *objects).all(Node)
    booted = cluster_after("90s", *objects).all(Node)["l4-0"]
    assert (GPU in booted.allocatable, booted.has_taint("gpuscale.dev/hold")) == (False, True)
    assert placed(cluster_after("125s", *objects)) == {"a": "l4-0"}


def test_a_group_with_no_sandbox_takes_as_long_as_a_cloud():
    assert run(group("l4", gpus=L4), job("a", "0", "1h", gpus=1)).outcome.wait_seconds.longest == 1 + 90 + 120
    assert run(group("cpu"), job("a", "0", "1h")).outcome.wait_seconds.longest == 1 + 90


def test_devices_are_allocated_in_claims_and_freed():
    work = [job(f"j{i}", "0", "10m", claim="gpu") for i in range(3)]
    objects = pool("l4", gpus=DRA), NVIDIA_CLASSES, claim_template("gpu"), work
    held = [
        (r.pool, r.device) for each in cluster_after("5m", *objects).all(ResourceClaim).values() for r in each.results
    ]
    assert len(held) == len(set(held)) == 3
    after = cluster_after("1h", *objects)
    assert not (after.all(ResourceClaim) or after.all(ResourceSlice) or after.all(Node))
    assert run(*objects).outcome.gpu_hours.used == 0.5


def test_pods_share_one_claim_and_count_its_gpu_once():
    work = [job(f"j{i}", "0", "1h", resourceClaims=[{"name": "c", "resourceClaimName": "shared"}]) for i in range(3)]
    result = run(pool("l4", gpus=DRA), NVIDIA_CLASSES, claim("shared"), work)
    assert (result.outcome.gpu_hours.used, result.outcome.nodes_added, result.outcome.nodes_removed) == (1, 1, 1)


def test_an_extended_resource_is_served_through_dra():
    work = [job(f"j{i}", "0", "1h", gpus=1) for i in range(3)]
    result = run(pool("l4", gpus=DRA), device_class(NVIDIA, extendedResourceName=GPU), work)
    assert (result.outcome.gpu_hours.used, result.outcome.nodes_added, result.outcome.nodes_removed) == (3, 2, 2)


def test_shares_of_a_device_add_up():
    link = device("link", {"bandwidth": "10G"}, {"allowMultipleAllocations": True})
    share = claim_template("share", request(device_class="dra.net", capacity={"requests": {"bandwidth": "4G"}}))
    cluster = node("a"), resource_slice("a", [link], "dra.net"), device_class("dra.net"), share
    work = [job(f"j{i}", f"{i}m", claim="share") for i in range(3)]
    assert placed(cluster_after("5m", cluster, work)) == {"j0": "a", "j1": "a", "j2": ""}


def test_partitions_fill_a_gpu():
    a100 = pool("a100", gpus={"model": "A100-40GB", "count": 1, "via": "dra", "mig": "dynamic"})
    work = [job(f"j{i}", "0", "1h", claim="part") for i in range(8)]
    result = run(a100, NVIDIA_CLASSES, claim_template("part", mig_request("1g.5gb")), work)
    assert (bought(result), result.outcome.never_served) == ({"a100": 2}, [])


def test_a_unit_comes_and_goes_whole_with_the_devices_that_span_it():
    unit = {"size": 2, "resourceSlices": [{"driver": "fabric.example.com", "devices": [{"name": "link"}]}]}
    asks = device_class("fabric.example.com"), claim_template("link", request(device_class="fabric.example.com"))
    result = run(pool("rack", gpus=EIGHT, unit=unit), asks, job("a", "0", "1h", gpus=8, claim="link"))
    assert (result.outcome.nodes_added, minutes(result, "scale-down")) == (2, [72, 72])


def test_a_snapshot_teaches_the_next_node_and_its_claims_are_freed():
    blank = group("l4", template={"allocatable": {}})
    running = holder("old", "n", "gpu-0", owner="Job", annotations={"simulate.gpuscale.dev/duration": "1h"})
    cluster = node("n", "l4"), resource_slice("n", [gpu()]), NVIDIA_CLASSES, claim_template("devices"), running
    result = run(blank, cluster, job("new", "5m", "30m", claim="devices"))
    assert (result.outcome.gpu_hours.used, result.outcome.nodes_added, result.outcome.nodes_removed) == (1.5, 1, 2)


def test_a_node_that_was_starting_in_the_snapshot_comes_up():
    result = run(pool("l4", gpus=L4), node("n", "l4", created=LONG_AGO), policy(), job("a", "0", "1h", gpus=1))
    assert (bought(result), result.outcome.wait_seconds.longest) == ({}, 60)


def test_an_evicted_pod_gets_a_new_claim_though_the_dump_lacks_its_template():
    nodes = [(node(n, "l4"), resource_slice(n, [gpu(), gpu("gpu-1")]), holder(f"on-{n}", n, "gpu-0")) for n in "ab"]
    outcome = run(pool("l4", gpus=DRA), NVIDIA_CLASSES, nodes).outcome
    assert (outcome.evictions, outcome.nodes_removed, outcome.never_served) == (1, 1, [])
    assert outcome.wait_seconds.longest is None
