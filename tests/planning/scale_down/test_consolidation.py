"""What a plan swaps and moves."""

import random
from collections import Counter

import pytest

from gpuscale.clusterstate.memory import ControllerMemory, Replacement, Swap
from gpuscale.model.meta import rfc3339
from tests.builders import (
    GPU,
    JUST_NOW,
    NOW_SECONDS,
    NVIDIA_CLASSES,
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
    resource_slice,
)

ZONE = "topology.kubernetes.io/zone"
H100, L4 = {"model": "H100", "count": 8}, {"model": "L4", "count": 1}
BIG, SMALL = group("big", 30, H100), group("small", 1, L4)
ON = {"enabled": True}
SWAPPED, LEFT = ({"small": 1}, {"h": "replaced"}), ({}, {})


def consolidated(*objects, state=None, consolidation=ON, **rules):
    made = plan_of(NVIDIA_CLASSES, policy(consolidation=consolidation, **rules), *objects, state=state)
    return {up.group: up.add for up in made.scale_up}, {removal.node: removal.reason for removal in made.scale_down}


def aged(made, minutes):
    made["metadata"]["creationTimestamp"] = rfc3339(NOW_SECONDS - 60 * minutes)
    return made


def waiting_for(made, reason, name):
    return made | {"status": {"retries": [{"reason": reason, "names": [name], "until": rfc3339(NOW_SECONDS + 600)}]}}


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


@pytest.mark.parametrize(
    ("others", "removed"),
    [
        ([], {"h": "replaced", "i": "replaced"}),
        ([pod("job", on="i", owner="Job")], {"new": "empty"}),
        ([pod("job", on="i", owner="Job"), pod("landed", on="new", owner="Job")], {"h": "replaced"}),
        ([node("new", "four", 4, ready=False)], {"new": "unready"}),
    ],
)
def test_a_swap_is_judged_again_once_its_node_is_there(others, removed):
    there = [[node(name, "small", 1), pod(f"on-{name}", on=name, gpus=1)] for name in "hi"]
    swap = Swap(("h", "i"), (Replacement("four", 0, "new"),), {"default/on-h": 0, "default/on-i": 0}, paid_for=True)
    groups = [group("four", 1.5, {"model": "L4", "count": 4}), SMALL, node("new", "four", 4)]
    state = ControllerMemory(swaps=(swap,), may_search=False)
    assert consolidated(groups, there, others, state=state) == ({}, removed)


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


def test_a_waiting_swap_that_has_only_an_expendable_pod_left_buys_nothing():
    """It was planned with p on the new node and e on k. Since then, p and k have gone."""
    swap = Swap(("h",), (Replacement("small"),), {"default/p": 0, "default/e": "k"})
    there = [BIG, SMALL, node("h", "big", 8), pod("e", on="h", gpus=1, priority=-99)]
    assert consolidated(there, state=ControllerMemory(swaps=(swap,), may_search=False))[0] == {}


def test_the_last_node_of_a_swap_tells_what_the_whole_swap_saves():
    """Of the three nodes that the new one replaces, two have gone."""
    swap = Swap(("s",), (Replacement("four", 0, "new"),), {"default/p": 0}, paid_for=True, saving=1)
    groups = [group("four", 2, {"model": "L4", "count": 4}), SMALL]
    there = [node("s", "small", 1), pod("p", on="s", gpus=1), node("new", "four", 4), pod("moved", on="new", gpus=3)]
    made = plan_of(policy(consolidation=ON), groups, there, state=ControllerMemory(swaps=(swap,), may_search=False))
    assert made.scale_down[0].summary.endswith("saves $1.00/h")
