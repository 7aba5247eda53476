"""A plan that starts from the last one's packing."""

import random

import pytest

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.model.codec import to_json
from gpuscale.model.pods import Pod
from gpuscale.planning.planner import Planner, plan
from tests.builders import (
    HOSTNAME,
    NOW_SECONDS,
    NVIDIA,
    NVIDIA_CLASSES,
    claim_template,
    group,
    pod,
    pods,
    policy,
    request,
    snapshot_of,
)

LARGE = group("large", 7.0, {"model": "L4", "count": 8})
SMALL = group("small", 2.0, {"model": "L4", "count": 2})
BACKED_OFF = {"status": {"backoff": {"until": "2100-01-01T00:00:00Z", "reason": "stock-out", "message": ""}}}


def varied(count, prefix="p", seed=0):
    dice = random.Random(seed)
    return [
        pod(f"{prefix}{i}", gpus=dice.choice([1, 1, 2]), cpu=f"{1000 + 50 * dice.randrange(9)}m") for i in range(count)
    ]


class Plans:
    """One after another, as in a dry run."""

    def __init__(self, packed, *objects):
        self.snapshot, self.packings, self.packed = snapshot_of(*objects), (), packed
        self.planner = Planner(self.snapshot)
        self.first = self.next()

    def next(self, *put, gone=()):
        for table in snapshot_of(*put)._objects.values():
            for each in table.values():
                self.snapshot.put(each)
        for name in gone:
            self.snapshot.remove(Pod, f"default/{name}")
        self.packed.clear()
        memory = ControllerMemory(packings=self.packings)
        decision = self.planner.decide(self.planner.cluster_state(memory, NOW_SECONDS), memory)
        self.packings = decision.scale_up.packings
        return decision.plan

    def fresh(self):
        return plan(self.snapshot.copy(), NOW_SECONDS)


@pytest.fixture
def plans(packed):
    return lambda *objects: Plans(packed, *objects)


def served(made):
    return sorted(key for up in made.scale_up for node in up.nodes for key in node.pods)


def test_with_no_change_nothing_is_packed(plans):
    these = plans(LARGE, SMALL, varied(150))
    assert (to_json(these.next().scale_up), these.packed) == (to_json(these.first.scale_up), [])


@pytest.mark.parametrize("seed", range(2))
def test_pods_that_come_and_go_are_all_served_and_the_price_does_not_drift(plans, seed):
    these, dice, whole = plans(LARGE, SMALL, varied(150, seed=seed)), random.Random(seed), 0
    for turn in range(16):
        gone = dice.choice(list(these.snapshot.all(Pod).values())).name
        made = these.next(varied(dice.randrange(3), f"new-{turn}-", turn), gone=[gone])
        whole += max(these.packed, default=0) > 40
        assert served(made) == sorted(these.snapshot.all(Pod))
        assert turn % 4 or made.added_price_per_hour <= 1.03 * these.fresh().added_price_per_hour
    assert 1 <= whole <= 8


@pytest.mark.parametrize(
    "change",
    [
        group("cheaper", 6.0, {"model": "L4", "count": 8}),
        LARGE | {"spec": LARGE["spec"] | {"pricePerHour": 9.0}},
        LARGE | {"spec": LARGE["spec"] | {"paused": True}},
        policy(expanders=["priority"], priorities=[{"priority": 1, "groups": ["small"]}]),
        varied(30, "more"),
    ],
)
def test_a_larger_change_is_planned_from_the_start(plans, change):
    these = plans(LARGE, SMALL, varied(150))
    assert to_json(these.next(change)) == to_json(these.fresh()) != to_json(these.first)


def test_a_group_that_gets_room_back_is_used_again(plans):
    these = plans(LARGE | BACKED_OFF, SMALL, varied(100))
    assert [up.group for up in these.first.scale_up] == ["small"]
    assert to_json(these.next(LARGE)) == to_json(these.fresh()) != to_json(these.first)


def test_a_group_that_loses_its_room_gets_no_node(plans):
    these = plans(LARGE, SMALL, varied(100))
    assert [up.group for up in these.next(LARGE | BACKED_OFF).scale_up] == ["small"]


def test_under_a_limit_a_pod_that_goes_leaves_its_place_to_one_that_waits(plans):
    these = plans(
        LARGE, policy(limits={"nodes": {"max": 3}}), [pod(f"p{i}", gpus=1, cpu=f"{1000 + i}m") for i in range(60)]
    )
    made = these.next(gone=[served(these.first)[0].removeprefix("default/")])
    assert (len(served(made)), made.scale_up[0].add, these.packed) == (24, 3, [])


def test_under_a_limit_a_new_pod_of_higher_priority_goes_first(plans):
    these = plans(LARGE, policy(limits={"nodes": {"max": 3}}), varied(80))
    assert "default/urgent" in served(these.next(pod("urgent", gpus=8, priority=100)))


def test_a_node_that_was_kept_takes_no_pod_that_it_must_not(plans):
    these = plans(LARGE, pods("web", 96, gpus=1, labels={"app": "web"}))
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    made = these.next(pod("loner", affinity=apart))
    assert ["default/loner"] in [node.pods for node in made.scale_up[0].nodes]


def test_a_small_packing_is_always_made_anew(plans):
    these = plans(LARGE, SMALL, pods("p", 56, gpus=1))
    these.next()
    assert these.packed == [56]


def test_a_node_that_loses_a_pod_gives_way_to_a_smaller_one(plans):
    these = plans(LARGE, SMALL, pods("p", 159, gpus=1))
    made = these.next(gone=[f"p-{i}" for i in range(5)])
    assert ({up.group: up.add for up in made.scale_up}, these.packed) == ({"large": 19, "small": 1}, [2])


@pytest.mark.parametrize(("limits", "gone"), [({"nodes": {"max": 3}}, slice(8)), ({}, slice(0, 64, 8))])
def test_once_its_nodes_have_lost_too_much_a_packing_is_replaced(plans, limits, gone):
    unlike = [pod(f"p{i}", gpus=1, cpu=f"{1000 + i}m") for i in range(124)]
    these = plans(LARGE, policy(limits=limits), unlike, pods("filler", 4, gpus=1))
    names = [key.removeprefix("default/") for node in these.first.scale_up[0].nodes for key in node.pods]
    these.next(gone=names[gone])
    these.next()
    assert these.packed == []


def test_a_pod_that_fits_only_on_a_guess_gets_no_place_on_a_node_that_was_kept(plans):
    newer = f"device.attributes['{NVIDIA}'].driverVersion.isGreaterThan(semver('590.0.0'))"
    claims = claim_template("any"), claim_template("newer", request(where=newer))
    these = plans(
        NVIDIA_CLASSES, claims, group("dra", 7.0, {"model": "L4", "count": 8, "via": "dra"}), pods("p", 90, claim="any")
    )
    assert [each.pod for each in these.next(pod("picky", claim="newer")).waiting] == ["default/picky"]


def test_a_few_pods_that_need_much_have_all_packed_again(plans):
    these = plans(group("cpu", 1.5), group("gpu", 2.0, {"model": "L4", "count": 1}), pods("web", 110, cpu="3"))
    assert these.next(pods("infer", 11, gpus=1)).added_price_per_hour == 22


def test_so_does_room_that_pods_leave_in_a_group_that_was_full(plans):
    cheap = group("cheap", 2.0, {"model": "L4", "count": 8}, maxSize=10)
    train = pods("train", 10, gpus=8, nodeSelector={"gpuscale.dev/group": "cheap"})
    these = plans(cheap, LARGE, train, pods("web", 104, gpus=1))
    assert {up.group: up.add for up in these.next(gone=["train-0", "train-1"]).scale_up} == {"cheap": 10, "large": 11}


def test_other_expanders_always_pack_in_full(plans):
    assert not plans(LARGE, SMALL, policy(expanders=["least-waste"]), varied(150)).packings
