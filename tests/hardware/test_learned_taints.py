"""A taint that came to one node must not close its group for good."""

import pytest

from gpuscale.clusterstate.memory import ControllerMemory, GroupMemory
from gpuscale.model.config import NodeTemplate
from gpuscale.model.meta import Taint
from tests.builders import GPU_TAINT, SHAPE, group, node, plan_of, pods

BY_HAND = {"key": "example.com/repair", "effect": "NoSchedule"}
TWO_NODES, ONE_TO_TEST = {"g": (2, "pods")}, {"g": (1, "learning")}


def added(*objects, state=None):
    return {up.group: (up.add, *up.reasons) for up in plan_of(*objects, pods("p", 2, cpu="20"), state=state).scale_up}


def remembering(taint, **status):
    return group("g") | {"status": {"learnedTemplate": {"allocatable": SHAPE, "taints": [taint]}, **status}}


def taint(key, value=""):
    return {"key": key, "value": value, "effect": "NoSchedule"}


@pytest.mark.parametrize(
    ("spec", "outcome"),
    [
        ({"taints": [BY_HAND]}, ONE_TO_TEST),
        ({"taints": [GPU_TAINT]}, {}),
        ({"taints": [BY_HAND], "unschedulable": True}, TWO_NODES),
        ({"taints": [BY_HAND, taint("aws-node-termination-handler/spot-itn", "event-1")]}, TWO_NODES),
        ({"taints": [taint("cloud.google.com/maintenance-window-started")]}, TWO_NODES),
        ({"taints": [taint("remediator.kubernetes.azure.com/unschedulable")]}, TWO_NODES),
        ({"taints": [taint("eks.amazonaws.com/nodegroup", "unschedulable")]}, TWO_NODES),
    ],
)
def test_the_taints_of_a_group_s_only_node(spec, outcome):
    assert added(group("g"), node("n", "g", **spec)) == outcome


def test_a_cordoned_node_does_not_unteach_what_is_remembered():
    assert added(remembering(GPU_TAINT), node("n", "g", unschedulable=True)) == {}


@pytest.mark.parametrize(
    ("objects", "outcome"),
    [
        ([remembering(BY_HAND)], ONE_TO_TEST),
        ([remembering(taint("aws-node-termination-handler/spot-itn"))], TWO_NODES),
        ([remembering(BY_HAND, bootTaints=["example.com/repair:NoSchedule"])], {}),
        ([group("g", template={"taints": [BY_HAND]})], {}),
        ([group("g"), [node(name, "g", taints=[BY_HAND]) for name in "ab"]], ONE_TO_TEST),
        ([group("g"), [node(name, "g", taints=[BY_HAND]) for name in "abc"]], {}),
    ],
)
def test_which_taints_are_in_doubt(objects, outcome):
    assert added(objects) == outcome


@pytest.mark.parametrize(
    ("key", "outcome"), [("gpuscale.dev/hold", TWO_NODES), ("node.cilium.io/agent-not-ready", TWO_NODES), ("team", {})]
)
def test_a_provider_s_startup_taints_are_left_out(key, outcome):
    reported = NodeTemplate(taints=(Taint(key, effect="NoSchedule"),))
    assert added(group("g"), state=ControllerMemory({"g": GroupMemory(template=reported)})) == outcome
