"""`maxNodesPerStep` slows growth, and changes nothing else."""

import pytest

from tests.builders import ZONE, group, node, plan_of, pods, policy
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


def added(*objects):
    return {up.group: up.add for up in plan_of(policy(maxNodesPerStep=2), *objects).scale_up}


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
