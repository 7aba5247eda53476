"""Declared node features, and the claim that the scheduler makes for an extended resource."""

import pytest

from tests.builders import GPU, NVIDIA, claim, device_class, gpu, group, node, plan_of, pod, resource_slice

RESTART, USERS = "RestartAllContainersOnContainerExits", "UserNamespacesHostNetworkSupport"


def declaring(name, *features, in_group=None):
    made = node(name, in_group)
    made["status"] |= {"declaredFeatures": features} if features else {}
    return made


def restarting(name="p", **fields):
    made = pod(name, **fields)
    made["spec"]["containers"][0]["restartPolicyRules"] = [{"action": "RestartAllContainers"}]
    return made


def fits(gpuscale, *objects):
    return gpuscale("why", "p", "--from", [*objects], "-o", "json").json["pods"][0]["fits"]


@pytest.mark.parametrize(
    ("waiting", "nodes"),
    [
        (restarting(), ["a"]),
        (pod("p", hostNetwork=True, hostUsers=False), ["b"]),
        (pod("p", hostNetwork=True), ["a", "b", "old"]),
    ],
)
def test_a_pod_fits_only_nodes_that_declare_the_features_it_uses(gpuscale, waiting, nodes):
    assert fits(gpuscale, declaring("a", RESTART), declaring("b", USERS), declaring("old"), waiting) == nodes


def test_where_no_node_declares_any_the_filter_is_off(gpuscale):
    assert fits(gpuscale, declaring("old"), restarting()) == ["old"]


def test_a_group_whose_nodes_lack_the_feature_is_not_grown():
    made = plan_of(group("g", 1), group("new", 2), declaring("n", USERS, in_group="g"), restarting())
    assert [up.group for up in made.scale_up] == ["new"]


@pytest.mark.parametrize("in_status", [False, True])
def test_a_pending_pod_may_use_the_devices_that_were_already_allocated_for_it(gpuscale, in_status):
    held = claim("p-extended-resources-x")
    held["metadata"] |= {
        "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "p", "controller": True}] * (not in_status),
    }
    reach = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}]}
    results = [{"request": "gpu", "driver": NVIDIA, "pool": "a", "device": "gpu-0"}]
    held["status"] = {"allocation": {"devices": {"results": results}, "nodeSelector": reach}}
    status = {"extendedResourceClaimStatus": {"resourceClaimName": "p-extended-resources-x"}} if in_status else {}
    there = [
        device_class(NVIDIA, extendedResourceName=GPU),
        [[node(name), resource_slice(name, [gpu()])] for name in "ab"],
        pod("p", gpus=1, status=status),
    ]
    assert fits(gpuscale, there, held) == ["a"]
