"""Labels on which a group's nodes differ."""

import pytest

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.model.codec import to_plain
from gpuscale.planning.planner import Planner
from tests.builders import NOW_SECONDS, ZONE, group, node, obj, plan_of, pod, pods, snapshot_of

LAYER, RACK, CSI_ZONE = "topology.k8s.aws/network-node-layer-3", "example.com/rack", "topology.ebs.csi.aws.com/zone"


def full_nodes(key, values):
    return [
        [node(f"n{i}", "g", 1, {key: value}), pod(f"busy-{i}", on=f"n{i}", gpus=1, owner="Job")]
        for i, value in enumerate(values)
    ]


def gang(key, members, **asks):
    spec = {"schedulingPolicy": {"gang": {"minCount": members}}, "schedulingConstraints": {"topology": [{"key": key}]}}
    pod_group = obj("scheduling.k8s.io/v1alpha2", "PodGroup", "train", {"namespace": "default"}, spec=spec)
    return [pod_group, pods("train", members, schedulingGroup={"podGroupName": "train"}, **asks)]


def added(*objects):
    return sum(up.add for up in plan_of(*objects).scale_up)


def learned(*objects):
    return to_plain(Planner(snapshot_of(*objects)).cluster_state(ControllerMemory(), NOW_SECONDS).groups["g"].learned)


@pytest.mark.parametrize(
    ("key", "values", "nodes"),
    [
        (LAYER, ["nn-1"], 0),
        ("nvidia.com/gpu.clique", ["c.1", "c.1"], 0),
        (RACK, ["r1", "r2"], 0),
        (RACK, ["r1", "r1"], 4),
        (ZONE, ["a", "b"], 0),
        (ZONE, ["a", "a"], 4),
    ],
)
def test_a_gang_that_needs_one_domain_gets_no_nodes_that_may_be_in_several(key, values, nodes):
    made = plan_of(group("g"), full_nodes(key, values), gang(key, 4, gpus=1))
    assert sum(up.add for up in made.scale_up) == nodes
    assert [key in each.summary and "may differ" in each.summary for each in made.waiting] == [True] * (4 - nodes)


def test_a_gang_that_fits_on_one_node_is_in_one_domain_anyway():
    assert added(group("g"), node("n", "g", labels={LAYER: "nn-1"}, unschedulable=True), gang(LAYER, 4)) == 1


def test_a_unit_is_in_one_domain():
    pool = group("g", gpus={"count": 1}, unit={"size": 4}, template={"varyingLabels": {LAYER: []}})
    assert added(pool, gang(LAYER, 4, gpus=1)) == 4


def test_a_declared_label_is_constant():
    pool = group("g", template={"labels": {LAYER: "nn-1"}})
    assert added(pool, full_nodes(LAYER, ["nn-1"]), gang(LAYER, 4, gpus=1)) == 4


def test_that_a_label_varies_is_remembered_down_to_the_last_node_and_forgotten_once_many_agree():
    pool = {**group("g"), "status": {"learnedTemplate": learned(group("g"), full_nodes(RACK, ["r1", "r2"]))}}
    assert learned(pool, full_nodes(RACK, ["r1"]))["varyingLabels"] == {RACK: ["r1", "r2"]}
    assert learned(pool, full_nodes(RACK, ["r1"] * 8))["labels"][RACK] == "r1"


def test_a_place_in_the_network_that_an_earlier_release_stored_is_no_longer_promised():
    stored = {"allocatable": {"cpu": "32", "memory": "128Gi", "nvidia.com/gpu": "1"}, "labels": {LAYER: "nn-1"}}
    pool = {**group("g"), "status": {"learnedTemplate": stored}}
    assert added(pool, gang(LAYER, 4, gpus=1)) == added(pool, pod("p", nodeSelector={LAYER: "nn-1"})) == 0


def test_the_newest_node_is_right_about_what_an_upgrade_changes():
    key = "eks.amazonaws.com/nodegroup-image"
    nodes = [node("old", "g", labels={key: "1"}), node("new", "g", labels={key: "2"}, created="2026-01-01T00:10:00Z")]
    assert learned(group("g"), nodes)["labels"][key] == "2"


def in_zones(*zones):
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": zones}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


@pytest.mark.parametrize(("zones", "nodes"), [(("a", "b"), 3), (("a",), 1), (("b",), 1), (("c",), 0)])
def test_a_pod_that_needs_one_of_a_group_s_zones_gets_one_node_at_a_time(zones, nodes):
    assert added(group("g"), full_nodes(ZONE, "ab"), pods("p", 3, gpus=1, affinity=in_zones(*zones))) == nodes


def test_the_other_zone_labels_follow_the_zone():
    pool = group("g", template={"varyingLabels": {ZONE: ["a", "b"]}})
    there = [node("n", "g", 1, {ZONE: "a", CSI_ZONE: "a"}), pod("busy", on="n", gpus=1)]
    assert added(pool, there, pods("p", 3, gpus=1, nodeSelector={CSI_ZONE: "b"})) == 1
    assert added(pool, pods("p", 3, cpu="20", nodeSelector={CSI_ZONE: "b"})) == 1


def spread(name, count, **fields):
    rule = {"maxSkew": 1, "topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "web"}}}
    return pods(name, count, gpus=1, labels={"app": "web"}, topologySpreadConstraints=[rule], **fields)


def test_pods_that_spread_over_a_group_s_zones_all_get_nodes():
    assert added(group("g"), full_nodes(ZONE, "ab"), spread("web", 4)) == 4


def test_so_does_one_that_needs_the_zone_which_the_cloud_is_less_likely_to_choose():
    there = [full_nodes(ZONE, "bb"), node("m", "g", 1, {ZONE: "a"}), spread("running", 1, on="m")]
    assert added(group("g"), there, spread("web", 1)) == 1


@pytest.mark.parametrize(
    ("zones", "labels", "varying"), [("a", None, None), ("ab", None, ["a", "b"]), ("aaa", "a", None)]
)
def test_discover_ties_no_pool_to_the_zone_that_a_node_happens_to_be_in(gpuscale, zones, labels, varying):
    pool = {"eks.amazonaws.com/nodegroup": "gpu"}
    nodes = [node(f"n{i}", labels={**pool, ZONE: zone, CSI_ZONE: zone, LAYER: "nn"}) for i, zone in enumerate(zones)]
    (found,) = gpuscale("discover", "--from", nodes, "-o", "json").json["items"]
    template = found["spec"]["template"]
    assert [template.get("labels", {}).get(key) for key in (ZONE, CSI_ZONE, LAYER)] == [labels, labels, None]
    assert template["varyingLabels"].get(ZONE) == varying


@pytest.mark.parametrize(
    ("key", "seen", "nodes", "constant"),
    [("team", "ab", 2, False), ("team", "ab", 3, True), ("team", "abc", 3, False), (ZONE, "ab", 3, False)],
)
def test_a_label_that_was_changed_in_the_pool_s_settings_soon_stops_varying(key, seen, nodes, constant):
    pool = {**group("g"), "status": {"learnedTemplate": learned(group("g"), full_nodes(key, seen))}}
    assert (key in learned(pool, full_nodes(key, "b" * nodes))["labels"]) == constant


def test_a_pod_that_needs_one_of_a_group_s_zones_is_not_promised_it():
    (up,) = plan_of(group("g"), full_nodes(ZONE, "ab"), pod("p", gpus=1, affinity=in_zones("a"))).scale_up
    assert up.reasons == ["learning"]
