import json

import pytest
import yaml

from tests.builders import (
    GPU,
    GPU_TAINT,
    NOW,
    NVIDIA_CLASSES,
    TOLERATE_GPU,
    ZONE,
    claim_template,
    flat,
    mig_request,
    node,
    partitionable,
    pods,
)

GKE_POOL, EKS_POOL = "cloud.google.com/gke-nodepool", "eks.amazonaws.com/nodegroup"
TYPE = "node.kubernetes.io/instance-type"


def specs(result):
    assert result.code == 0, result.err
    return {each["metadata"]["name"]: each.get("spec", {}) for each in yaml.safe_load_all(result.out)}


def gke_node(pool, zone="us-central1-a", serial=0, labels=None, **fields):
    name = f"gke-prod-{pool}-0000000{zone[-1]}-{serial}"
    labels = {GKE_POOL: pool, ZONE: zone, **(labels or {})}
    return node(name, labels=labels, providerID=f"gce://lab/{zone}/{name}", **fields)


def test_the_groups_buy_nodes_like_those_they_were_learned_from(gpuscale):
    sliced = gke_node("a100", labels={"team": "ml"})
    nodes = [gke_node("l4", gpus=2, taints=[GPU_TAINT]), sliced, partitionable(sliced["metadata"]["name"])]
    printed = gpuscale("discover", "--from", flat(nodes)).out
    wanted = [
        NVIDIA_CLASSES,
        claim_template("part", mig_request("3g.20gb")),
        pods("mig", 4, claim="part", nodeSelector={"team": "ml"}),
        pods("whole", 4, gpus=1, tolerations=TOLERATE_GPU),
        pods("intolerant", 1, gpus=1),
    ]
    plan = gpuscale("plan", "--from", flat(wanted), "-f", "-", "--now", NOW, "-o", "json", stdin=printed).json
    assert {up["group"]: up["add"] for up in plan["scaleUp"]} == {"a100": 2, "l4": 2}
    assert [each["pod"] for each in plan["waiting"]] == ["default/intolerant-0"]
    today = gpuscale("plan", "--from", flat(nodes), "-f", "-", "--now", NOW, "-o", "json", stdin=printed).json
    assert sorted(each["group"] for each in today["scaleDown"]) == ["a100", "l4"]


def test_a_gke_pool_is_split_by_zone(gpuscale):
    result = gpuscale("discover", "--from", [gke_node("l4"), gke_node("l4", serial=1), gke_node("l4", "us-central1-b")])
    found = specs(result)
    assert {name: spec["maxSize"] for name, spec in found.items()} == {"l4-us-central1-a": 4, "l4-us-central1-b": 2}
    assert found["l4-us-central1-b"]["nodeSelector"] == {GKE_POOL: "l4", ZONE: "us-central1-b"}
    assert found["l4-us-central1-b"]["provider"]["gke"]["instanceGroup"] == "gke-prod-l4-0000000b-grp"
    assert "assumed minSize 0, and maxSize twice" in result.err
    assert "pricePerHour" not in result.out


def test_nothing_is_learned_from_a_node_whose_devices_are_not_up(gpuscale):
    labels = {TYPE: "g2-standard-8", "nvidia.com/cuda.driver.major": "580"}
    late, up = gke_node("l4", labels=labels, created=NOW), gke_node("l4", serial=1, labels=labels, gpus=1)
    alone = gpuscale("discover", "--from", [late])
    assert specs(alone)["l4"]["template"] == {"instanceType": "g2-standard-8"}
    assert "nothing is learned" in alone.err
    template = specs(gpuscale("discover", "--from", [late, up]))["l4"]["template"]
    assert (template["allocatable"][GPU], template["labels"]) == ("1", {TYPE: "g2-standard-8"})


def test_pools_under_different_labels_are_kept_apart(gpuscale):
    nodes = [
        node("a", labels={EKS_POOL: "GPU_Pool", TYPE: "m5.large", ZONE: "a"}),
        node("b", labels={EKS_POOL: "GPU_Pool", TYPE: "m5.large", ZONE: "b"}),
        node("c", labels={"alpha.eksctl.io/nodegroup-name": "own", TYPE: "c5.large"}),
        node("d", labels={"kubernetes.azure.com/agentpool": "twin", TYPE: "c5.large"}),
        node("control-plane"),
    ]
    result = gpuscale("discover", "--from", nodes)
    assert specs(result)["gpu-pool"]["nodeSelector"] == {EKS_POOL: "GPU_Pool", TYPE: "m5.large"}
    assert ZONE not in result.out
    assert ("left out NodeGroup/twin" in result.err, "1 node in no pool" in result.err) == (True, True)
    assert gpuscale("plan", "--from", nodes, "-f", "-", stdin=result.out).code == 0
    assert list(specs(gpuscale("discover", "--from", nodes, "-l", f"{TYPE}=m5.large"))) == ["gpu-pool"]


@pytest.mark.parametrize("labelled", [True, False])
def test_cluster_api_nodes_are_known_by_annotations(gpuscale, labelled):
    def member(name, owner, labels=None):
        notes = {"owner-kind": "MachineSet", "owner-name": owner, "cluster-namespace": "fleet"}
        return node(name, labels=labels, annotations={f"cluster.x-k8s.io/{key}": text for key, text in notes.items()})

    labels = {"role": "train"} if labelled else {}
    result = gpuscale("discover", "--from", [member("a", "gpu-x7k2p", labels), member("b", "gpu-9qzrt", labels)])
    assert specs(result)["gpu"]["provider"] == {"clusterAPI": {"name": "gpu", "namespace": "fleet"}}
    assert specs(result)["gpu"]["nodeSelector"] == (labels or {"node.cluster.x-k8s.io/pool": "gpu"})
    assert ("add node.cluster.x-k8s.io/pool=gpu" in result.err) != labelled


def test_json_and_a_cluster_with_no_pools(gpuscale):
    assert [each["kind"] for each in gpuscale("discover", "--from", [gke_node("l4")], "-o", "json").json["items"]] == [
        "NodeGroup"
    ]
    result = gpuscale("discover", "--from", "-", stdin=json.dumps(node("alone")))
    assert (result.code, yaml.safe_load(result.out)["items"], "no node pool" in result.err) == (0, [], True)
