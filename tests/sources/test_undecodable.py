"""An object that is odd where gpuscale does not look is read. One that is not decoded keeps the nodes it concerns."""

import copy
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.nodes import Phase
from gpuscale.model.json_repair import flatten, repair_json
from gpuscale.model.kinds import ALL_KINDS, KIND_OF, find_kind
from gpuscale.model.nodes import Node
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.planner import Planner, plan
from gpuscale.sources.live import Unusable, decode_live, store
from gpuscale.sources.snapshot_file import to_document
from tests.builders import (
    NOW_SECONDS,
    NVIDIA_CLASSES,
    budget,
    claim,
    claim_template,
    flat,
    gpu,
    group,
    holder,
    node,
    obj,
    pod,
    resource_slice,
)
from tests.sources.odd_json import ODD, nested, with_raw

REFUSED = "1e1000"
L4 = group("g", gpus={"model": "L4", "via": "dra"})
DEFAULT = {"namespace": "default"}


def decoded(each, raw=None):
    return decode_live(
        find_kind(each["apiVersion"], each["kind"]), each["apiVersion"], raw or json.dumps(each).encode()
    )


def live(*objects):
    snapshot = Snapshot()
    for each in flat(objects):
        store(snapshot, decoded(each))
    return snapshot


def spoilt(each, path="metadata.generation", value="first"):
    place = each = copy.deepcopy(each)
    *parents, last = path.split(".")
    for name in parents:
        place = place[int(name) if name.isdigit() else name]
    place[last] = value
    return each


@pytest.fixture
def unknowns(gpuscale):
    """The nodes that are kept as unknown, which must be the same from a snapshot file."""

    def find(*objects, naming=""):
        snapshot = live(*objects)
        assert snapshot.invalid
        kept = {each.node: each.summary for each in plan(snapshot, NOW_SECONDS).kept if each.cause == "unknown"}
        saved = json.dumps(to_document(snapshot, NOW_SECONDS))
        again = gpuscale("plan", "--from", "-", "-o", "json", stdin=saved).json["kept"]
        assert {each["node"]: each["summary"] for each in again if each["cause"] == "unknown"} == kept
        assert gpuscale("status", "--from", "-", stdin=saved).out
        assert gpuscale("why", "node/a", "--from", "-", stdin=saved).out
        assert all(naming in summary for summary in kept.values())
        return "".join(sorted(kept))

    return find


def test_flattening_empties_only_what_is_too_deep():
    text = 'a "[{" \\'
    shallow = json.dumps({text: [text, {}]}).encode()
    assert flatten(shallow) == shallow
    deep = b"[" * 5000 + shallow + b"]" * 4999 + b", " + shallow + b"]"
    assert flatten(deep) == b"[" * 100 + b"]" * 99 + b", " + shallow + b"]"


def test_repair_leaves_whole_characters():
    assert json.loads(repair_json(rb'["\ud83d\ude00", "\\ud800", "\uDC00\ud800"]')) == ["😀", r"\ud800", "\ufffd\ufffd"]


@pytest.mark.parametrize("odd", ODD)
@pytest.mark.parametrize("each", [node("n"), pod("p"), claim("c"), group("g")], ids=lambda each: each["kind"])
def test_an_odd_field_that_is_not_read_changes_nothing(each, odd):
    assert decoded(each, with_raw(each, ODD[odd])) == decoded(each)


@pytest.mark.parametrize("listed", [True, False])
def test_a_dump_with_a_deep_object_is_read(gpuscale, listed):
    one = with_raw(node("deep", "g"), nested(9990)).decode()
    dump = f'{{"apiVersion": "v1", "items": [{one}], "kind": "List"}}' if listed else one
    result = gpuscale("plan", "--from", "-", "-f", [group("g")], "-o", "json", stdin=dump)
    assert [each["node"] for each in result.json["scaleDown"]] == ["deep"]


VALUES = [*ODD.values(), b"null", b"[]", b"{}", b"1e999", b"9" * 5000, b'"\xff"', b'"x"', b"true", b"[null]", b"{"]
FIELDS = {
    "metadata": ["name", "namespace", "labels", "annotations", "uid", "creationTimestamp", "ownerReferences"],
    "spec": ["nodeName", "providerID", "taints", "driver", "pool", "nodeSelector", "devices"],
    "status": ["allocation", "reservedFor", "capacity", "allocatable"],
}
VALUE = st.sampled_from(VALUES).map(msgspec.Raw)
PARTS = {
    part: VALUE
    | st.dictionaries(st.sampled_from(names), VALUE).map(lambda odd: {"name": "x", "namespace": "default", **odd})
    for part, names in FIELDS.items()
}


@given(VALUE | st.fixed_dictionaries({}, optional=PARTS))
def test_decoding_never_raises(data):
    for kind in ALL_KINDS:
        for version in kind.versions[::2]:
            found = decode_live(kind, f"{kind.group}/{version}".lstrip("/"), msgspec.json.encode(data))
            assert isinstance(found, Unusable) or found.name


def volume(**source):
    return {"volumes": [{"name": "data", **source}]}


def pvc(name):
    return obj("v1", "PersistentVolumeClaim", name, DEFAULT, spec={"volumeName": "disk"})


MOUNTS = volume(persistentVolumeClaim={"claimName": "data"})
CONCERNS = {
    "budget": ({}, budget("b", {})),
    "limit range": ({}, obj("v1", "LimitRange", "l", DEFAULT)),
    "namespace": ({}, obj("v1", "Namespace", "default")),
    "stateful set": ({"owner": "StatefulSet"}, obj("apps/v1", "StatefulSet", "app", DEFAULT)),
    "volume claim": (MOUNTS, pvc("data")),
    "ephemeral volume claim": (volume(ephemeral={}), pvc("p-data")),
    "volume": (MOUNTS, obj("v1", "PersistentVolume", "disk")),
    "storage class": (MOUNTS, obj("storage.k8s.io/v1", "StorageClass", "fast")),
    "csi driver": (MOUNTS, obj("storage.k8s.io/v1", "CSIDriver", "csi")),
    "csi node": ({}, obj("storage.k8s.io/v1", "CSINode", "a")),
    "claim": ({"resourceClaims": [{"name": "c", "resourceClaimName": "c"}]}, claim("c")),
    "claim from a template": (
        {"claim": "t", "status": {"resourceClaimStatuses": [{"name": "devices", "resourceClaimName": "c"}]}},
        claim("c"),
    ),
    "claim for an extended resource": (
        {"status": {"extendedResourceClaimStatus": {"resourceClaimName": "c"}}},
        claim("c"),
    ),
    "claim template": ({"claim": "t"}, claim_template("t")),
    "device class": ({"claim": "t"}, NVIDIA_CLASSES[0]),
    "priority class": ({"priorityClassName": "x"}, obj("scheduling.k8s.io/v1", "PriorityClass", "x")),
    "pod group": (
        {"labels": {"scheduling.x-k8s.io/pod-group": "x"}},
        obj("scheduling.x-k8s.io/v1alpha1", "PodGroup", "x", DEFAULT),
    ),
    "pod": ({}, pod("q", on="a", owner="DaemonSet")),
    "slice": ({}, resource_slice("a", [gpu()])),
    "node": ({}, node("a", "g")),
}
THREE = [group("g"), [node(name, "g") for name in "abc"], pod("other", on="b", namespace="other")]


@pytest.mark.parametrize("case", CONCERNS)
def test_an_undecodable_object_keeps_only_the_nodes_that_it_concerns(unknowns, case):
    fields, each = CONCERNS[case]
    name = "/".join(filter(None, (each["metadata"].get("namespace"), each["metadata"]["name"])))
    assert (
        unknowns(THREE, pvc("data"), pod("p", on="a", **fields), spoilt(each), naming=f"{each['kind']} {name}") == "a"
    )


@pytest.mark.parametrize(
    ("each", "kept"),
    [
        (spoilt(pod("p", on="a"), "spec.nodeName", 1.5), "abc"),
        (spoilt(budget("b", {}), "metadata", []), "abc"),
        (spoilt(budget("b", {}), "metadata", None), "abc"),
        (spoilt(resource_slice("", [gpu()], name="s", allNodes=True)), "abc"),
        (pod("pending", cpu=REFUSED), ""),
        (spoilt(claim("unused")), ""),
        (spoilt(obj("batch/v1", "Job", "j"), "metadata", []), ""),
    ],
)
def test_an_object_that_may_concern_any_node_or_none(unknowns, each, kept):
    assert unknowns(THREE, each) == kept


DRA = [L4, NVIDIA_CLASSES, [[node(name, "g"), resource_slice(name, [gpu()])] for name in "ab"]]


def survey_of(*objects):
    return Planner(live(*objects)).cluster_state(ControllerMemory(), NOW_SECONDS)


@pytest.mark.parametrize("selector", [True, False])
def test_an_undecodable_claim_still_holds_its_devices(unknowns, selector):
    _, held = holder("p", "a", "gpu-0", result={"consumedCapacity": {"memory": REFUSED}})
    held = held if selector else spoilt(held, "status.allocation.nodeSelector", None)
    assert unknowns(DRA, held) == "a"
    assert survey_of(DRA, held).nodes["a"].inventory.utilization == 1


def test_nothing_is_bought_for_a_pod_whose_claim_is_undecodable():
    waiting = pod("p", resourceClaims=[{"name": "c", "resourceClaimName": "c"}])
    assert not plan(live(group("cpu"), waiting, spoilt(claim("c"))), NOW_SECONDS).scale_up


@pytest.mark.parametrize("others", [0, 1])
def test_an_undecodable_slice_is_not_a_failed_boot(unknowns, others):
    good = [resource_slice("c", [gpu("gpu-1")], name="c-0", of=2)] * others
    objects = DRA, node("c", "g"), good, resource_slice("c", [gpu(memory=REFUSED)], name="c-1", of=1 + others)
    assert unknowns(objects) == "c"
    node_state = survey_of(objects).nodes["c"]
    assert (node_state.phase, bool(node_state.inventory.broken_pool)) == (Phase.READY, True)


def test_an_undecodable_node_is_still_its_machines_and_takes_no_pods():
    odd = spoilt(node("n", "g", resources={"example.com/x": REFUSED}, providerID="cloud://n"), "metadata.uid", "u")
    odd["metadata"]["creationTimestamp"] = "2026-01-01T00:59:00Z"
    snapshot = live(group("g"), odd, pod("p", tolerations=[{"operator": "Exists"}]))
    found = snapshot.get(Node, "n")
    assert (found.metadata.uid, found.spec.provider_id, found.spec.unschedulable) == ("u", "cloud://n", True)
    assert (found.metadata.labels, found.allocatable["cpu"].units) == (odd["metadata"]["labels"], 32)
    assert [each.group for each in plan(snapshot, NOW_SECONDS).scale_up] == ["g"]


def test_an_object_that_is_put_right_keeps_nothing():
    snapshot = live(group("g"), node("a", "g"), pod("p", on="a", cpu=REFUSED, owner="DaemonSet"))
    assert not plan(snapshot, NOW_SECONDS).scale_down
    store(snapshot, decode_live(KIND_OF[Pod], "v1", json.dumps(pod("p", on="a", owner="DaemonSet")).encode()))
    assert plan(snapshot, NOW_SECONDS).scale_down
