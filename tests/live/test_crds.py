import pytest
import yaml

from gpuscale.kube.client import ApiError
from gpuscale.model.codec import decode, to_plain
from gpuscale.model.descriptions import DESCRIPTIONS
from gpuscale.model.kinds import find_kind
from gpuscale.model.schemas import definitions
from tests.bed.crds import committed_crds, install_crds
from tests.builders import GPU_TAINT, gpu, group, pod_spec, policy

FULL_GROUP = group(
    "l4",
    price=0.85,
    gpus={"model": "L4", "count": 1, "via": "dra", "replicas": 1, "mig": "none"},
    template={
        "instanceType": "g2-standard-8",
        "allocatable": {"cpu": 7.5, "memory": "28Gi", "pods": 110},
        "taints": [GPU_TAINT],
        "resourceSlices": [{"driver": "dra.net", "devices": [gpu("nic-0", index=3)]}],
    },
    minSize=0,
    nodeSelector={"cloud.google.com/gke-nodepool": "l4"},
    provider={"plugin": {"name": "metal", "config": {"rack": {"rows": [1, 2]}}}},
    maxNodeProvisionTime=0,
    scaleDown={"unneededTime": "1h30m"},
)
FULL_POLICY = policy(
    expanders=["priority", "cheapest"],
    priorities=[{"priority": 50, "groups": [".*-spot"]}],
    scaleDown={"enabled": True, "utilizationThreshold": 0.5, "unneededTime": "10m"},
    limits={"gpus": {"max": 64}, "pricePerHour": {"min": 12.5, "max": 100}, "devices": {"h100": {"max": "16"}}},
    devices=[{"selector": "true", "consumes": {"h100": 1, "vram": "80Gi"}, "size": 1, "physicalID": "'a'"}],
    headroom=[{"name": "serving", "replicas": 2, "podSpec": pod_spec(claim="gpu", hostAliases=[{"ip": "10.0.0.1"}])}],
)


def test_the_committed_files_are_current():
    assert committed_crds() == sorted(to_plain(definitions()), key=lambda d: d["metadata"]["name"]), "run scripts/crds"


def test_every_field_is_described():
    for struct, described in DESCRIPTIONS.items():
        assert set(struct.__struct_encode_fields__) - {"metadata"} == set(described) - {""}, struct


@pytest.mark.parametrize("how", ["--server-side=false", "--server-side=true"])
def test_nothing_is_pruned_and_all_decodes(plane, how):
    install_crds(plane)
    plane.kubectl("apply", how, "-f", "-", stdin=yaml.safe_dump_all([FULL_GROUP, FULL_POLICY]))
    for written in (FULL_GROUP, FULL_POLICY):
        stored, kind = plane.client.get(plane.path(written)), find_kind(written["apiVersion"], written["kind"])
        assert stored["spec"] == written["spec"]
        assert decode(kind, kind.api_version, stored).spec == decode(kind, kind.api_version, written).spec


def test_the_server_refuses_mistakes(plane):
    install_crds(plane)
    mistakes = {
        "minSize must not be above maxSize": group("a", minSize=3, maxSize=2),
        "whole numbers of units": group("a", maxSize=6, unit={"size": 4}),
        "exactly one of": group("a", provider={"sandbox": {}, "aws": {"autoScalingGroup": "a"}}),
        "give exactly one": group("a", provider={}),
        "empty selector": group("a", nodeSelector={}),
        "at most 63": group("a" * 64),
        "allocatable.memory": group("a", template={"allocatable": {"memory": "16GB"}}),
        "allocatable.cpu": group("a", template={"allocatable": {"cpu": True}}),
        "effect": group("a", template={"taints": [{"key": "a"}]}),
        'unknown field "spec.maxsize"': group("a", maxsize=1),
        "only name allowed": policy() | {"metadata": {"name": "mine"}},
        "named twice": policy(expanders=["random", "random"]),
        "scanInterval": policy(scanInterval=10),
        "unneededTime": policy(scaleDown={"unneededTime": "ten minutes"}),
    }
    for complaint, mistake in mistakes.items():
        with pytest.raises(ApiError, match=complaint):
            plane.client.create(plane.path(mistake, named=False), mistake, fieldValidation="Strict")


def test_status_is_kept_whole_and_shows_in_columns(plane):
    install_crds(plane)
    plane.create(FULL_GROUP)
    status = {
        "targetSize": 3,
        "readyNodes": 2,
        "backoff": {"until": "2026-01-01T00:00:00Z", "reason": "stock-out"},
        "learnedTemplate": FULL_GROUP["spec"]["template"],
        "conditions": [{"type": "CanScaleFromZero", "status": "True"}],
    }
    assert plane.client.patch(plane.path(FULL_GROUP, "status"), {"status": status})["status"] == status
    row = plane.kubectl("get", "nodegroups", "--no-headers").split()
    assert row[:-1] == ["l4", "0", "100", "3", "2", "0.85", "True", "stock-out"]
