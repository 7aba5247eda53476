import json

import pytest

from gpuscale.model.gke import GKE_DRA_LABEL
from tests.builders import (
    GPU,
    GPU_TAINT,
    NVIDIA,
    NVIDIA_CLASSES,
    TOLERATE_GPU,
    ZONE,
    claim_template,
    daemon_set,
    deployment,
    gpu,
    group,
    holder,
    node,
    obj,
    pod,
    policy,
    request,
    resource_slice,
)
from tests.lint.samples import HALF, spec_with

ASLEEP, NOWHERE, UNTAINTED = "cannot-scale-from-zero", "nowhere-to-run", "gpu-pool-not-tainted"
AWS = {"aws": {"autoScalingGroup": "gpus"}}
BLIND = {"model": "Z9000", "via": "dra"}


def tainted(name="l4", gpus=None, **spec):
    return group(name, gpus=gpus or {"model": "L4"}, template={"taints": [GPU_TAINT]}, **spec)


def bare(**spec):
    return obj("gpuscale.dev/v1alpha1", "NodeGroup", "g", spec={"maxSize": 4, **spec})


def model(**spec):
    return deployment("model", **{"tolerations": TOLERATE_GPU, **spec})


@pytest.fixture
def causes(gpuscale):
    return lambda *arguments, **more: [
        each["cause"] for each in gpuscale("lint", *arguments, "-o", "json", **more).json["findings"]
    ]


@pytest.mark.parametrize(
    "objects, wanted",
    [
        ([tainted(), group("cpu"), policy()], []),
        ([tainted(gpus=BLIND)], [ASLEEP]),
        ([tainted(gpus=BLIND, provider=AWS)], [ASLEEP]),
        ([tainted(gpus=BLIND, minSize=1)], []),
        ([tainted(gpus={"model": "Z9000"})], []),
        ([tainted(gpus={"model": "L4", "mig": "1g.5gb"}, minSize=1)], ["invalid-configuration"]),
        ([bare()], [ASLEEP]),
        ([bare(provider={"sandbox": {}})], [ASLEEP]),
        ([bare(provider=AWS)], []),
        ([bare(provider=AWS, template={"gpus": {"via": "dra"}})], []),
        ([group("l4", gpus={"model": "L4"})], [UNTAINTED]),
        ([tainted(minSize=101)], ["invalid-configuration"]),
        ([tainted(maxSize="many")], ["invalid-configuration"]),
        ([tainted(), tainted()], ["invalid-configuration"]),
        ([tainted() | {"kind": "Nodegroup"}], ["invalid-configuration"]),
        ([tainted(gpus={"modle": "L4"}, minsize=1)], ["unknown-field", "unknown-field"]),
        ([obj("gpuscale.dev/v1alpha1", "NodeGroup", "g", spec={"maxsize": 4})], ["unknown-field"]),
        ([policy(devices=[{"selector": "device.driver =="}])], ["selector-error"]),
        (
            [policy(headroom=[{"name": "h", "podSpec": spec_with(HALF, nodeSelecter={})}])],
            ["fractional-gpu", "unknown-field"],
        ),
    ],
)
def test_configuration(causes, objects, wanted):
    assert causes(objects) == wanted


def test_a_group_that_has_a_node_is_known_from_it(causes):
    cluster = [node("a", "l4", taints=[GPU_TAINT]), resource_slice("a", [gpu(productName="Z9000")])]
    assert causes([tainted(gpus=BLIND)], "--from", cluster) == []


NO_PLUGIN = {"gke-no-default-nvidia-gpu-device-plugin": "true"}


@pytest.mark.parametrize(
    "labels, driver, scaling, wanted",
    [
        (NO_PLUGIN, "DEFAULT", {"enabled": True}, [ASLEEP]),
        ({"nvidia.com/gpu.present": "true"}, "INSTALLATION_DISABLED", {"enabled": True}, [ASLEEP]),
        (NO_PLUGIN | {GKE_DRA_LABEL: "true"}, "INSTALLATION_DISABLED", {"enabled": True}, []),
        (NO_PLUGIN, "INSTALLATION_DISABLED", {"enabled": True, "totalMinNodeCount": 1}, []),
        (NO_PLUGIN, "INSTALLATION_DISABLED", {}, []),
        ({}, "DEFAULT", {"enabled": True}, []),
    ],
)
def test_gke_listings(causes, labels, driver, scaling, wanted):
    card = {"acceleratorCount": "1", "gpuDriverInstallationConfig": {"gpuDriverVersion": driver}}
    pool = {"name": "l4", "autoscaling": scaling, "config": {"labels": labels, "accelerators": [card]}}
    assert causes("-", stdin=json.dumps([pool], indent=2)) == wanted


@pytest.mark.parametrize(
    "source, sizes, claim, wanted",
    [
        ("EKS", {"minNodeCount": 0, "maxNodeCount": 4}, "DRA", [ASLEEP]),
        ("AKS", {"maxNodeCount": 4}, "DRA", [ASLEEP]),
        ("Vultr", {"minNodeCount": 0, "maxNodeCount": 4}, "DRA", [ASLEEP]),
        ("EKS", {"minNodeCount": 0, "maxNodeCount": 4}, "Synthetic", []),
        ("EKS", {"minNodeCount": 1, "maxNodeCount": 4}, "DRA", []),
        ("EKS", {"nodeCount": 2}, "DRA", []),
        ("GKE", {"minNodeCount": 0, "maxNodeCount": 4}, "DRA", []),
    ],
)
def test_modelplane(causes, source, sizes, claim, wanted):
    spec = {"cluster": {"source": source}, "nodePools": [{"name": "gpu", "className": "l4", **sizes}]}
    hardware = obj("modelplane.ai/v1alpha1", "InferenceClass", "l4", spec={"devices": [{"claim": claim}]})
    assert causes([obj("modelplane.ai/v1alpha1", "InferenceCluster", "c", spec=spec), hardware]) == wanted


DRA = tainted(gpus={"model": "L4", "via": "dra"})
H100_ONLY = claim_template("t", request(where=f"device.attributes['{NVIDIA}'].productName.contains('H100')"))


@pytest.mark.parametrize(
    "objects, reason",
    [
        ([tainted(), model(gpus=1)], None),
        ([tainted(), model(gpus=2)], "it needs 2 nvidia.com/gpu and a node has 1"),
        ([tainted(), model(gpus=1, tolerations=[])], "does not tolerate"),
        ([tainted(), model(gpus=1, nodeSelector={ZONE: "b"})], f"{ZONE}=b"),
        ([tainted(maxSize=0), model(gpus=1)], "maxSize is 0"),
        ([tainted(provider=AWS), model(gpus=1, nodeSelector={ZONE: "b"})], None),
        ([tainted(provider=AWS), model(gpus=2)], "it needs 2"),
        ([bare(provider=AWS), model(gpus=8)], None),
        ([tainted(), deployment("web"), daemon_set("agent", gpus=4)], None),
        ([DRA, model(claim="elsewhere")], None),
        ([DRA, model(claim="t"), claim_template("t")], None),
        ([DRA, model(claim="t"), claim_template("t", request(device_class="ours"))], None),
        ([DRA, model(claim="t"), H100_ONLY], "claims cannot be allocated"),
        ([model(gpus=64)], None),
        ([tainted(), pod("bound", on="a", gpus=2)], None),
    ],
)
def test_a_workload_against_groups(gpuscale, objects, reason):
    found = gpuscale("lint", objects, "-o", "json").json["findings"]
    assert [(each["cause"], reason in each["summary"]) for each in found] == [(NOWHERE, True)] * bool(reason)


def test_a_workload_against_a_cluster_that_is_full_today(causes):
    plugin = [node("a", gpus=2, taints=[GPU_TAINT], unschedulable=True), pod("busy", on="a", gpus=2)]
    dra = [node("b", taints=[GPU_TAINT]), resource_slice("b", [gpu()]), *holder("held", "b", "gpu-0"), *NVIDIA_CLASSES]
    cluster = ("--from", [*plugin, *dra])
    assert causes([model(gpus=2)], *cluster) == []
    assert causes([model(claim="t"), claim_template("t")], *cluster) == []
    assert causes([model(gpus=3)], *cluster) == [NOWHERE]
    assert causes([model(claim="t")], *cluster) == [NOWHERE]
    assert causes([model(gpus=3)], "-f", [tainted(gpus={"model": "L4", "count": 4})], *cluster) == []


def test_gpu_nodes_with_no_taint_are_folded_by_pool(gpuscale, causes):
    gpus = [node(name, gpus=1, labels={"karpenter.sh/nodepool": "l4"}) for name in "ab"]
    (found,) = gpuscale("lint", [model()], "--from", [*gpus, node("cpu")], "-o", "json").json["findings"]
    assert found["fix"] == f"kubectl taint nodes -l karpenter.sh/nodepool=l4 {GPU}=present:NoSchedule"
    assert causes([model()], "--from", gpus) == []
