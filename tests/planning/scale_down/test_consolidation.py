"""What a plan swaps and moves."""

import random
from collections import Counter

import pytest

from tests.builders import (
    GPU,
    JUST_NOW,
    ZONE,
    budget,
    claim_template,
    gpu,
    group,
    holder,
    node,
    plan_of,
    pod,
    pod_spec,
    pods,
    policy,
    request,
    resource_slice,
)
from tests.planning.scale_down.scenes import BIG, H100, L4, LEFT, ON, SMALL, SWAPPED, aged, consolidated, waiting_for


def test_a_swap_shows_as_a_purchase_and_a_removal_with_its_saving():
    made = plan_of(policy(consolidation=ON), BIG, SMALL, node("h", "big", 8), pod("p", on="h", gpus=1))
    [up], [down] = made.scale_up, made.scale_down
    assert (up.group, up.reasons, up.nodes[0].pods) == ("small", ["replacement"], ["default/p"])
    assert (down.node, down.reason, down.evictions) == ("h", "replaced", ["default/p"])
    assert down.summary.endswith("it is swapped for 1 node of small, which saves $29.00/h")
    assert (made.added_price_per_hour, made.removed_price_per_hour, made.lower_bound) == (1, 30, None)


@pytest.mark.parametrize("gpus", [1, 8])
@pytest.mark.parametrize(
    ("fields", "others", "outcome"),
    [
        ({}, [], SWAPPED),
        ({"owner": "StatefulSet"}, [], SWAPPED),
        ({"owner": "Job"}, [], LEFT),
        ({"owner": None}, [], LEFT),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, [], LEFT),
        ({"volumes": [{"name": "scratch", "emptyDir": {}}]}, [], LEFT),
        ({"tolerations": [{"operator": "Exists"}]}, [], LEFT),
        ({"labels": {"app": "a"}}, [budget("b", {"app": "a"}, allowed=0)], LEFT),
        ({"labels": {"app": "a"}}, [budget("b", {"app": "a"}, allowed=1)], SWAPPED),
        ({"nodeSelector": {"gpuscale.dev/group": "big"}}, [], LEFT),
        ({"annotations": {"gpuscale.dev/scale-up": "false"}}, [], LEFT),
        ({}, [node("h", "big", 8, annotations={"karpenter.sh/do-not-disrupt": "true"})], LEFT),
        ({}, [group("big", 30, H100, minSize=1)], LEFT),
        ({}, [group("big", 30, H100, paused=True)], LEFT),
        ({}, [group("big", 30, H100, scaleDown={"enabled": False})], LEFT),
        ({}, [group("big", None, H100)], LEFT),
        ({}, [group("small", None, H100)], LEFT),
        ({}, [group("small", 1, H100, maxSize=0)], LEFT),
        ({}, [group("small", 1, H100, paused=True)], LEFT),
        ({}, [group("small", 1, H100, unit={"size": 2})], LEFT),
        ({}, [waiting_for(group("small", 1, H100), "swap-failed", "small")], LEFT),
    ],
)
def test_every_protection_holds_over_and_under_the_threshold(gpus, fields, others, outcome):
    there = [BIG, group("small", 1, H100), node("h", "big", 8), pod("p", on="h", gpus=gpus, **fields)]
    assert consolidated(there, others) == outcome


@pytest.mark.parametrize(
    ("rules", "outcome"),
    [
        ({"consolidation": {}}, LEFT),
        ({"paused": True}, LEFT),
        ({"limits": {"nodes": {"max": 1}}}, LEFT),
        ({"limits": {"pricePerHour": {"max": 30.5}}}, LEFT),
        ({"limits": {"pricePerHour": {"max": 31}}}, SWAPPED),
        ({"limits": {"gpus": {"min": 8}}}, LEFT),
        ({"headroom": [{"name": "spare", "podSpec": pod_spec(gpus=2)}]}, LEFT),
        ({"expanders": ["priority"], "priorities": [{"priority": 9, "groups": ["big"]}]}, LEFT),
        ({"expanders": ["priority"], "priorities": [{"priority": 9, "groups": ["small"]}]}, SWAPPED),
    ],
)
def test_the_policy_holds(rules, outcome):
    assert consolidated(BIG, SMALL, node("h", "big", 8), pod("p", on="h", gpus=1), **rules) == outcome


def test_a_full_node_of_expendable_pods_is_not_emptied_into_nowhere():
    assert (
        consolidated(BIG, group("small", 1, H100), node("h", "big", 8), pod("p", on="h", gpus=8, priority=-99)) == LEFT
    )


def test_a_multi_host_unit_is_left_alone():
    unit = [node(name, "big", 8, labels={"gpuscale.dev/unit": "u"}) for name in "hi"]
    assert consolidated(group("big", 30, H100, unit={"size": 2}), SMALL, unit, pod("p", on="h", gpus=1)) == LEFT


def test_a_node_that_a_pending_pod_will_use_stays():
    assert consolidated(BIG, SMALL, node("h", "big", 8), pod("p", on="h", gpus=1), pod("next", gpus=4)) == LEFT


@pytest.mark.parametrize(
    ("price", "minutes", "rules", "outcome"),
    [
        (20, 600, {}, SWAPPED),
        (20, 5, {}, LEFT),
        (3, 5, {}, SWAPPED),
        (26.5, 600, {}, LEFT),
        (26.5, 600, {"consolidation": ON | {"restartTime": "1m"}}, SWAPPED),
        (26.5, 600, {"maxNodeProvisionTime": "1m"}, SWAPPED),
    ],
)
def test_the_saving_must_outweigh_the_overlap_and_the_restart(price, minutes, rules, outcome):
    there = [BIG, group("small", price, H100), node("h", "big", 8), aged(pod("p", on="h", gpus=8), minutes)]
    assert consolidated(there, **rules) == outcome


@pytest.mark.parametrize("price", [1, None])
def test_full_nodes_move_onto_one_that_stays_anyway(price):
    full = [[node(name, "small", 1), pod(f"on-{name}", on=name, gpus=1)] for name in "ab"]
    there = [group("big", 30, H100, minSize=1), group("small", price, L4), node("h", "big", 8), full]
    assert consolidated(there) == ({}, {"a": "consolidated", "b": "consolidated"})


def test_several_nodes_go_for_one_where_none_would_alone():
    full = [[node(name, "small", 1), pod(f"on-{name}", on=name, gpus=1)] for name in "abcd"]
    there = [group("four", 2, {"model": "L4", "count": 4}), SMALL, full]
    assert consolidated(there) == ({"four": 1}, dict.fromkeys("abcd", "replaced"))


def test_a_budget_is_spent_across_all_swaps():
    nodes = [[node(name, "big", 8), pod(f"on-{name}", on=name, gpus=8, labels={"app": "a"})] for name in "abcd"]
    added, removed = consolidated(BIG, group("small", 1, H100), nodes, budget("b", {"app": "a"}, allowed=2))
    assert (added, len(removed)) == ({"small": 2}, 2)


def test_replicas_that_must_be_apart_get_a_node_each():
    apart = {"labelSelector": {"matchLabels": {"app": "a"}}, "topologyKey": "kubernetes.io/hostname"}
    fields = {
        "labels": {"app": "a"},
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
    }
    nodes = [[node(name, "big", 8), pod(f"on-{name}", on=name, gpus=1, **fields)] for name in "ab"]
    assert consolidated(BIG, group("small", 1, H100), nodes) == ({"small": 2}, dict.fromkeys("ab", "replaced"))


@pytest.mark.parametrize(("replicas", "added"), [(1, {"small-x": 1}), (2, {"small-x": 1, "small-y": 1})])
def test_one_of_several_replicas_stays_in_its_zone(replicas, added):
    groups = [group(f"small-{z}", price, H100, {"labels": {ZONE: z}}) for z, price in (("x", 1), ("y", 2))]
    nodes = [[node(z, "big", 8, labels={ZONE: z}), pod(f"on-{z}", on=z, gpus=8)] for z in "yx"[:replicas]]
    assert consolidated(BIG, groups, nodes)[0] == added


def test_claims_are_allocated_again_on_what_is_left_of_a_node_and_on_a_new_one():
    def dra_node(name, used):
        holders = [holder(f"{name}{i}", name, f"gpu-{i}") for i in range(used)]
        return [node(name, "four"), resource_slice(name, [gpu(f"gpu-{i}") for i in range(4)]), holders]

    groups = [group(name, price, L4 | {"count": n, "via": "dra"}) for name, price, n in (("four", 9, 4), ("two", 5, 2))]
    assert consolidated(claim_template("gpu"), groups, dra_node("a", 3), dra_node("b", 3))[0] == {"two": 1}


@pytest.mark.parametrize("gpus", [1, 8])
@pytest.mark.parametrize(
    ("minutes", "rules", "goes"), [(10, ON, False), (70, ON, True), (10, ON | {"delayAfterMove": "5m"}, True)]
)
def test_a_pod_that_has_just_been_moved_is_left_alone(gpus, minutes, rules, goes):
    groups = [waiting_for(BIG, "moved", "default/ReplicaSet/app"), node("h", "big", 8), node("spare", gpus=8)]
    assert ("h" in consolidated(groups, aged(pod("p", on="h", gpus=gpus), minutes), consolidation=rules)[1]) == goes


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"owner": "Job"}, "pod default/p belongs to Job app"), ({}, "no new one would save enough")],
)
def test_a_full_node_that_stays_says_why_consolidation_leaves_it(fields, words):
    [kept] = plan_of(policy(consolidation=ON), BIG, node("h", "big", 8), pod("p", on="h", gpus=8, **fields)).kept
    assert (kept.cause, kept.summary.endswith(words)) == ("utilized", True)


def test_an_upcoming_node_that_is_spare_serves_as_the_replacement():
    starting = node("new", "small", created=JUST_NOW)
    assert consolidated(BIG, SMALL, node("h", "big", 8), pod("p", on="h", gpus=1), starting) == ({}, {"h": "replaced"})


@pytest.mark.parametrize("seed", range(25))
def test_a_consolidated_fleet_costs_less_keeps_its_bounds_and_has_room_for_every_pod(seed):
    dice, objects, nodes, sizes = random.Random(seed), [], {}, {}
    groups = {
        f"g{count}": group(f"g{count}", round(count * dice.uniform(1, 2), 2), L4 | {"count": count}, maxSize=6)
        for count in (1, 2, 4, 8)
    }
    for name, made in groups.items():
        count, made["spec"]["minSize"] = int(name[1:]), dice.choice([0, 0, 1])
        for number in range(dice.randint(1, 5)):
            on, gpus = f"{name}-{number}", dice.choice([1, min(count, 2)])
            its = pods(
                on, dice.randint(0, count // gpus), on=on, gpus=gpus, owner=dice.choice(["Job", *["ReplicaSet"] * 4])
            )
            objects += [node(on, name, count), its]
            nodes[on] = name
            sizes |= {f"default/{each['metadata']['name']}": each for each in its}
    made = plan_of(policy(consolidation=ON), *groups.values(), objects)

    after = Counter(nodes.values()) - Counter(removal.group for removal in made.scale_down)
    after.update({up.group: up.add for up in made.scale_up})
    assert all(each["spec"]["minSize"] <= after[name] <= 6 for name, each in groups.items())
    assert made.removed_price_per_hour > made.added_price_per_hour or not (made.scale_up or made.scale_down)
    used = sum(int(each["spec"]["containers"][0]["resources"]["limits"][GPU]) for each in sizes.values())
    assert sum(int(name[1:]) * count for name, count in after.items()) >= used
    evicted = [sizes[key] for removal in made.scale_down for key in removal.evictions]
    assert all(each["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet" for each in evicted)
    assert all(new.pods for up in made.scale_up for new in up.nodes)


def test_a_cheap_node_is_not_emptied_onto_an_expensive_one_that_could_go():
    there = [BIG, SMALL, node("h", "big", 8), node("s", "small", 1), pod("p", on="s", gpus=1)]
    assert consolidated(there) == ({}, {"h": "empty"})


def test_headroom_may_move_to_the_replacement():
    """An equal node at $1 an hour, instead of $30, holds both the pod and the headroom."""
    rules = {"headroom": [{"name": "spare", "podSpec": pod_spec(gpus=1)}]}
    there = [BIG, group("small", 1, H100), node("h", "big", 8), pod("p", on="h", gpus=1)]
    assert consolidated(there, **rules) == ({"small": 1}, {"h": "replaced"})


def test_the_grace_period_counts_toward_the_overlap():
    """Both nodes run for three more hours, which costs $60. The saving is expected to bring $30."""
    slow = aged(pod("p", on="h", gpus=8, terminationGracePeriodSeconds=3 * 3600), 600)
    assert consolidated(BIG, group("small", 20, H100), node("h", "big", 8), slow) == LEFT


def test_the_pods_of_a_broken_node_get_the_room_first():
    there = [
        BIG,
        group("small", 1, L4, maxSize=2),
        node("spare", gpus=1),
        node("h", "big", 8),
        pod("p", on="h", gpus=1),
    ]
    broken = [node("dead", "small", 1, ready=False), pod("q", on="dead", gpus=1)]
    assert consolidated(there, broken) == ({"small": 1}, {"dead": "unready", "h": "replaced"})


def test_no_node_is_bought_on_a_guess():
    wants = claim_template("gpu", request(where="device.attributes['gpu.nvidia.com'].driverVersion.major() >= 500"))
    slices = resource_slice(
        "h", [gpu() | {"attributes": gpu()["attributes"] | {"driverVersion": {"version": "580.1.0"}}}]
    )
    groups = [group(name, price, L4 | {"via": "dra"}) for name, price in (("big", 30), ("small", 1))]
    asks = wants["spec"]["spec"]["devices"]["requests"][0]
    assert consolidated(groups, wants, node("h", "big"), slices, holder("p", "h", "gpu-0", asks=asks)) == LEFT


@pytest.mark.parametrize(("count", "outcome"), [(0, ({}, {"s": "consolidated"})), (6, LEFT)])
def test_a_small_pod_s_eviction_counts_as_much_as_the_average_one(count, outcome):
    busy = [node("h", "big", 8), pods("train", 6, on="h", gpus=1, owner="Job")]
    full = [node("s", "small", 1), pod("p", on="s", gpus=1), pods("side", count, on="s")]
    assert consolidated(BIG, SMALL, busy, full) == outcome


@pytest.mark.parametrize(("owner", "goes"), [("ReplicaSet", True), ("StatefulSet", False)])
def test_a_stateful_pod_is_of_no_use_while_it_shuts_down(owner, goes):
    slow = pod("p", on="h", gpus=8, owner=owner, terminationGracePeriodSeconds=3 * 3600)
    assert bool(consolidated(BIG, node("h", "big", 8), node("spare", gpus=8), slow)[1]) == goes
