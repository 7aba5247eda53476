import pytest

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.model.nodes import ZONE
from gpuscale.planning.planner import Planner
from gpuscale.planning.prices import markups
from gpuscale.planning.steering import avoid_counts
from tests.builders import JUST_NOW, LONG_AGO, NOW_SECONDS, group, node, pods, snapshot_of

EIGHT = {"model": "H100", "count": 8}
POOL = group("g", 8, EIGHT)


def loaded(name, gpus, of="g", since=LONG_AGO, **fields):
    its = pods(name, gpus, on=name, gpus=1)
    for each in its:
        each["metadata"]["creationTimestamp"] = since
    return [node(name, of, gpus=8, **fields), *its]


def counts(*objects, staying=(), going=()):
    planner = Planner(snapshot_of(*objects))
    state = planner.cluster_state(ControllerMemory(), NOW_SECONDS)
    return avoid_counts(state, markups(planner.cluster, state), staying, going)


@pytest.mark.parametrize("price", [8, None])
def test_of_equal_nodes_the_fullest_comes_first(price):
    nodes = [loaded(name, gpus) for name, gpus in {"a": 2, "b": 6, "c": 0, "d": 4}.items()]
    assert counts(group("g", price, EIGHT), nodes) == {"b": 0, "d": 1, "a": 2, "c": 3}


def test_a_cheap_node_comes_before_a_fuller_one_that_costs_more():
    found = counts(POOL, group("dear", 30, EIGHT), loaded("a", 6, "dear"), loaded("b", 1), loaded("c", 0))
    assert found["b"] < found["a"]


def test_a_node_of_old_pods_comes_before_a_fuller_one_of_new_pods():
    assert counts(POOL, loaded("a", 4, since=JUST_NOW), loaded("b", 3)) == {"b": 0, "a": 1}


def test_a_node_that_stays_anyway_comes_first_and_one_about_to_go_last():
    nodes = loaded("a", 0), loaded("b", 6), loaded("c", 7)
    assert counts(POOL, nodes, staying={"a"}, going={"c"}) == {"a": 0, "b": 1, "c": 8}


def test_a_full_node_takes_up_no_rank():
    assert counts(POOL, loaded("a", 8), loaded("b", 2), loaded("c", 1)) == {"a": 4, "b": 0, "c": 1}


def test_a_zone_of_full_nodes_is_not_closed_to_pods_that_need_no_gpu():
    assert counts(POOL, loaded("a", 8, labels={ZONE: "a"}), loaded("b", 1, labels={ZONE: "b"})) == {"a": 0, "b": 0}


def test_many_nodes_share_the_grades_evenly():
    found = counts(POOL, [loaded(f"n{i:02}", 1) for i in range(50)])
    assert list(found.values()) == [grade for grade in range(5) for _ in range(10)]


def test_each_zone_has_a_node_of_each_sort_that_is_as_welcome_as_any():
    def zoned(name, gpus, of, model):
        return loaded(name, gpus, of, labels={ZONE: name[0], "nvidia.com/gpu.product": model})

    cheap = group("l4", 1, {"model": "L4", "count": 8})
    in_a = zoned("a1", 6, "l4", "NVIDIA-L4"), zoned("a2", 5, "l4", "NVIDIA-L4"), zoned("a3", 7, "g", "NVIDIA-H100")
    in_b = zoned("b1", 1, "g", "NVIDIA-H100"), zoned("b2", 0, "g", "NVIDIA-H100")
    assert counts(POOL, cheap, in_a, in_b) == {"a1": 0, "a2": 1, "a3": 0, "b1": 0, "b2": 1}
