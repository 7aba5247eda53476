"""What must hold of every plan, over seeded random clusters."""

import random
from collections import Counter

import pytest

from gpuscale.clusterstate.memory import ControllerMemory, GroupMemory
from gpuscale.model.codec import to_json
from gpuscale.model.machines import GroupReport
from gpuscale.model.pods import Pod
from gpuscale.planning.planner import Planner, plan
from gpuscale.scheduling.dra.allocator import DeviceAllocation
from tests.builders import (
    GPU,
    NOW_SECONDS,
    NVIDIA_CLASSES,
    ZONE,
    budget,
    claim_template,
    flat,
    group,
    holder,
    node,
    plan_of,
    pod,
    policy,
    request,
    snapshot_of,
)
from tests.random_clusters import DRA_OBJECTS, random_node, random_pod

EXPANDERS = [["cheapest"]] * 3 + [["least-waste"], ["most-pods", "least-nodes"], ["random"]]


def burst(seed):
    dice = random.Random(seed)
    groups = {}
    for i in range(dice.randint(1, 4)):
        gpus = {"model": "L4", "count": dice.choice([1, 2, 4, 8]), "via": dice.choice(["dra", "device-plugin"])}
        shape = {
            "allocatable": {"cpu": dice.choice(["16", "32", "64"]), "memory": "128Gi"},
            "labels": {ZONE: dice.choice("ab")},
        }
        groups[f"g{i}"] = group(f"g{i}", dice.choice([1, 2.5, 4, 7]), gpus, shape, maxSize=dice.choice([2, 5, 50]))
    limits = {
        name: {"max": most}
        for name, most in {"gpus": 20, "cpu": 200, "nodes": 8, "pricePerHour": 22}.items()
        if dice.random() < 0.2
    }
    pending = {}
    for i in range(dice.randint(1, 25)):
        count = dice.choice([1, 1, 2, 4])
        wants = dice.choice([{}, {"gpus": count}, {"claim": f"of-{count}"}])
        pending[f"default/p{i}"] = pod(f"p{i}", cpu=dice.choice(["1", "5", "7", "12"]), **wants)
    claims = [claim_template(f"of-{count}", request(count=count)) for count in (1, 2, 4)]
    return (
        groups,
        limits,
        pending,
        [
            NVIDIA_CLASSES,
            claims,
            policy(limits=limits, expanders=dice.choice(EXPANDERS)),
            *groups.values(),
            *pending.values(),
        ],
    )


@pytest.mark.parametrize("seed", range(80))
def test_a_purchase_is_within_limits_full_of_pods_and_made_once(seed):
    groups, limits, pending, objects = burst(seed)
    made = plan_of(objects)

    totals = Counter()
    for up in made.scale_up:
        spec = groups[up.group]["spec"]
        gpus, cpu = spec["template"]["gpus"]["count"], int(spec["template"]["allocatable"]["cpu"])
        totals.update(
            {"gpus": gpus * up.add, "cpu": cpu * up.add, "nodes": up.add, "pricePerHour": spec["pricePerHour"] * up.add}
        )
        assert len(up.nodes) == up.add <= spec["maxSize"]
        for each in up.nodes:
            specs = [pending[key]["spec"] for key in each.pods]
            resources = [spec["containers"][0]["resources"] for spec in specs]
            claimed = sum(
                int(claim["resourceClaimTemplateName"][-1])
                for spec in specs
                for claim in spec.get("resourceClaims", ())
            )
            assert 0 < sum(int(each["requests"]["cpu"]) for each in resources) <= cpu
            assert claimed + sum(int(each["limits"].get(GPU, 0)) for each in resources) <= gpus
    assert all(totals[name] <= bounds["max"] for name, bounds in limits.items())
    assert sorted(
        [*(key for up in made.scale_up for each in up.nodes for key in each.pods), *(w.pod for w in made.waiting)]
    ) == sorted(pending)
    assert made.lower_bound is None or made.lower_bound <= made.added_price_per_hour + 1e-6
    assert to_json(plan_of(list(reversed(flat(objects))))) == to_json(made)

    # Not even a controller that has just started, and remembers nothing, buys again.
    on_their_way = ControllerMemory({up.group: GroupMemory(report=GroupReport(up.add)) for up in made.scale_up})
    assert plan_of(objects, state=on_their_way).scale_up == []


def occupied(seed):
    """Random nodes, with random pods placed on them as the scheduler might."""
    dice = random.Random(seed)
    objects = [group("g"), *DRA_OBJECTS, *(each for i in range(12) for each in random_node(dice, f"n{i}", f"g{i}"))]
    objects += [group(f"g{i}", dice.choice([1, 5])) for i in range(12)]
    for i in range(dice.randint(5, 30)):
        pending = random_pod(dice, f"p{i}", owner=dice.choice(["ReplicaSet"] * 9 + ["Job"]))
        cluster = Planner(snapshot_of(objects, pending)).cluster
        pod_class = cluster.pod_classes.class_of(cluster.snapshot.get(Pod, f"default/p{i}"))
        homes = [
            (host, allocation)
            for host in cluster.nodes.values()
            if isinstance(allocation := cluster.filters.check(pod_class, host), DeviceAllocation)
        ]
        if homes and not pod_class.through_dra:
            host, allocation = dice.choice(homes)
            pending["spec"]["nodeName"], pending["status"] = host.name, {"phase": "Running"}
            if pod_class.claims:
                running, held = holder(f"p{i}", host.name)
                template = next(
                    t
                    for t in DRA_OBJECTS
                    if t["metadata"]["name"] == pending["spec"]["resourceClaims"][0]["resourceClaimTemplateName"]
                )
                pools = [(host.views[pick.view].pool, pick.device) for pick in allocation.picks]
                held["spec"], pending["status"] = template["spec"]["spec"], running["status"]
                held["status"]["allocation"]["devices"]["results"] = [
                    {"driver": p.key[0], "pool": p.key[1], "device": p.layout.devices[at].name} for p, at in pools
                ]
                objects.append(held)
            objects.append(pending)
    allowed = {app: dice.randrange(4) for app in ("web", "db")}
    return [*objects, *(budget(app, {"app": app}, count) for app, count in allowed.items())], allowed


def can_all_be_placed(cluster, pods):
    """By plain backtracking, with none of the planner's own search."""
    if not pods:
        return True
    for at, each in enumerate(pods):
        pod_class = cluster.pod_classes.class_of(each, as_replacement=True)
        homes = [
            (host, allocation)
            for host in list(cluster.nodes.values())
            if isinstance(allocation := cluster.filters.check(pod_class, host), DeviceAllocation)
        ]
        for host, allocation in homes:
            with cluster.trial():
                cluster.occupy(pod_class, [each], host, allocation)
                if can_all_be_placed(cluster, pods[:at] + pods[at + 1 :]):
                    return True
        if not cluster.filters.topology_rules(pod_class).keys:
            return False
    return False


@pytest.mark.parametrize("seed", range(40))
def test_no_removal_breaks_a_budget_or_strands_a_pod(seed):
    objects, allowed = occupied(seed)
    snapshot = snapshot_of(objects)
    removed = {removal.node for removal in plan(snapshot, NOW_SECONDS).scale_down}
    evicted = [each for each in snapshot.all(Pod).values() if each.spec.node_name in removed]

    assert removed
    assert all(each.metadata.controller.kind == "ReplicaSet" for each in evicted)
    assert all(sum(each.metadata.labels["app"] == app for each in evicted) <= count for app, count in allowed.items())
    gone = removed | {each.name for each in evicted}
    staying = [each for each in objects if each["kind"] not in ("Node", "Pod") or each["metadata"]["name"] not in gone]
    assert can_all_be_placed(Planner(snapshot_of(staying)).cluster, evicted)


@pytest.mark.parametrize("seed", range(12))
def test_a_planner_that_follows_changes_agrees_with_a_fresh_one(seed):
    dice, (objects, _) = random.Random(seed), occupied(seed)
    objects += [random_pod(dice, f"waiting-{i}") for i in range(8)] + [node("extra", "g")]
    every = [obj for table in snapshot_of(objects)._objects.values() for obj in table.values()]
    snapshot = snapshot_of()
    planner, memory = Planner(snapshot), ControllerMemory()
    for _ in range(6):
        for obj in every:
            if dice.random() < 0.85:
                snapshot.put(obj)
            else:
                snapshot.remove(type(obj), obj.key)
        warm = planner.decide(planner.cluster_state(memory, NOW_SECONDS), memory).plan
        assert to_json(warm) == to_json(plan(snapshot.copy(), NOW_SECONDS))
