"""`maxNodesPerStep` slows growth, and does not change the plan."""

import pytest

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.planning.planner import Planner
from tests.builders import NOW_SECONDS, ZONE, group, node, plan_of, pod, pods, policy, snapshot_of
from tests.control.scenes import running, said


@pytest.mark.parametrize("gang", [False, True])
def test_it_buys_what_it_would_without_the_cap(make_world, gang):
    world = make_world(maxNodesPerStep=2)
    small, large = world.add_pool("small", gpus=1, most=30), world.add_pool("large", gpus=8, price=30)
    job = world.add_app("job", 10, kind="Job", gang=gang)
    world.start_replica()
    world.run(400)
    assert (small.made, large.made, len(running(world, job))) == (10, 0, 10)
    assert [record.nodes for record in said(world, "scale-up")] == [2] * 5


def added(*objects, cap=2, **rules):
    return {up.group: up.add for up in plan_of(policy(maxNodesPerStep=cap, **rules), *objects).scale_up}


def sized(gpus, **spec):
    return group(f"x{gpus}", gpus, {"model": "L4", "count": gpus}, {"labels": {ZONE: "a"}}, **spec)


def only_on(gpus, count, prefix="p", **spec):
    return pods(f"{prefix}{gpus}", count, gpus=gpus, nodeSelector={"gpuscale.dev/group": f"x{gpus}"}, **spec)


NEAR = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "anchor"}}}
FOLLOWING = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [NEAR]}}


@pytest.mark.parametrize(
    ("objects", "first"),
    [
        ([sized(1), sized(8), only_on(1, 2), only_on(8, 2)], "x1"),
        ([sized(1), sized(8), only_on(1, 2), only_on(8, 2, priority=1)], "x8"),
        ([sized(1), sized(8), only_on(1, 2), only_on(8, 2, owner="PyTorchJob")], "x8"),
        ([sized(1), sized(8, minSize=2), only_on(1, 2, priority=1)], "x8"),
        ([sized(1), sized(8), only_on(1, 2, affinity=FOLLOWING), only_on(8, 2, labels={"app": "anchor"})], "x8"),
    ],
    ids=["small nodes", "higher priorities", "gangs", "minimums", "pods that others must be near"],
)
def test_what_is_bought_first(objects, first):
    assert added(objects) == {first: 2}


def test_a_purchase_that_is_left_for_later_keeps_its_room_under_a_limit():
    work = only_on(8, 4, priority=100), only_on(1, 4)
    assert added(sized(8, unit={"size": 2}), sized(1), work, cap=3, limits={"gpus": {"max": 32}}) == {"x8": 2}


@pytest.mark.parametrize(
    ("unit", "fix"),
    [({}, "Wait for a later step, or raise `maxNodesPerStep`"), ({"unit": {"size": 2}}, "Raise `maxNodesPerStep`")],
)
def test_why_says_whether_a_later_step_will_help(gpuscale, unit, fix):
    objects = [policy(maxNodesPerStep=1), sized(1, **unit), pod("a", gpus=1, priority=1), pod("b", gpus=1)]
    assert gpuscale("why", "b", "--from", objects, "-o", "json").json["pods"][0]["fix"].startswith(fix)


def test_a_unit_that_no_step_can_buy_leaves_its_pods_to_another_group():
    assert added(group("units", 1, unit={"size": 4}), group("single", 2), pods("p", 8, cpu="32")) == {"single": 2}


def test_the_first_nodes_of_a_spread_are_bought_though_they_cannot_fill_before_the_others():
    spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "a"}}
    zones = [group(zone, template={"labels": {ZONE: zone}}) for zone in "abc"]
    replicas = pods("p", 12, cpu="8", labels={"app": "a"}, topologySpreadConstraints=[spread])
    assert sum(added(zones, replicas).values()) == 2


def test_the_successors_of_a_node_come_in_one_step():
    notice = {"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}
    groups = group("large", 30, {"model": "L4", "count": 8}), group("small", 1, {"model": "L4", "count": 1})
    going = group("spot", 9, maxSize=1), node("n", "spot", 8, taints=[notice]), pods("p", 8, on="n", gpus=1)
    assert added(groups, going) == {"large": 1}


def test_no_node_overtakes_one_that_its_pods_may_need():
    work = only_on(8, 4, labels={"app": "anchor"}), only_on(1, 2, affinity=FOLLOWING)
    assert added(sized(8, unit={"size": 2}), sized(1), work, cap=3) == {"x8": 2}


def test_only_the_nodes_that_are_bought_are_awaited():
    planner, memory = Planner(snapshot_of(policy(maxNodesPerStep=2), sized(1), only_on(1, 5))), ControllerMemory()
    assert len(planner.decide(planner.cluster_state(memory, NOW_SECONDS), memory).scale_up.new_nodes) == 2
