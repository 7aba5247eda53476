from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.model.nodes import DRAIN_TAINT
from tests.builders import JUST_NOW, group, node, plan_of, pod


def test_a_starting_node_that_is_being_drained_is_not_counted_on():
    drained = node("n", "g", created=JUST_NOW, ready=False, taints=[{"key": DRAIN_TAINT, "effect": "NoSchedule"}])
    made = plan_of(group("g"), drained, pod("p"), state=ControllerMemory(evicting={"n"}))
    assert [(up.group, up.add) for up in made.scale_up] == [("g", 1)]
