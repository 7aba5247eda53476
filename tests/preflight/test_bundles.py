import json
import tarfile

import pytest

from gpuscale.model.config import NodeGroup
from gpuscale.model.dra import ResourceSlice
from gpuscale.model.nodes import Node
from gpuscale.model.pods import Pod
from gpuscale.model.policies import PodDisruptionBudget
from gpuscale.sources.dumps import read_dumps
from tests.builders import gpu, group, node, pod, resource_slice
from tests.preflight.specs import analyzer, only, spec


def listing(kind, *items):
    """A bundle's items do not always say what they are."""
    bare = [{name: value for name, value in item.items() if name not in ("apiVersion", "kind")} for item in items]
    return {"kind": f"{kind}List", "apiVersion": "v1", "items": bare or None}


FILES = {
    "nodes.json": listing("Node", node("a", "l4", gpus=2)),
    "pods/default.json": listing("Pod", pod("model", on="a", gpus=1)),
    "pods/empty.json": listing("Pod"),
    "pods/logs/default/model/main.json": "a log",
    "custom-resources/nodegroups.gpuscale.dev.json": [group("l4")],
    "groups.json": [{"name": "apps"}],
    "../analysis.json": [{"severity": "error"}],
}


@pytest.fixture
def bundle(tmp_path):
    def write(**changes):
        root = tmp_path / "support-bundle/cluster-resources"
        root.mkdir(parents=True)
        for name, content in (FILES | changes).items():
            if content is not None:
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(json.dumps(content))
        (root / "custom-resources/nodegroups.gpuscale.dev.yaml").symlink_to("nodegroups.gpuscale.dev.json")
        with tarfile.open(tmp_path / "bundle.tar.gz", "w:gz") as archive:
            archive.add(root.parent, root.parent.name)
        return tmp_path / "bundle.tar.gz"

    return write


@pytest.mark.parametrize("path", ["bundle.tar.gz", ".", "support-bundle", "support-bundle/cluster-resources"])
def test_reads_packed_and_unpacked(bundle, path):
    snapshot = read_dumps([str(bundle().parent / path)], pytest.fail)
    assert [list(snapshot.all(struct)) for struct in (Node, Pod, NodeGroup)] == [["a"], ["default/model"], ["l4"]]
    assert ResourceSlice in snapshot.unknown
    assert PodDisruptionBudget not in snapshot.unknown


def test_only_a_gpu_check_is_told_that_dra_is_unknown(bundle, gpuscale):
    checks, path = [spec(analyzer("count() == 1"), analyzer("sum(gpuFree) == 1"))], bundle()
    plain, of_gpus = gpuscale("check", checks, "--from", path, "-o", "json").json["pass"]
    assert ("notes" in plain, "offered through DRA may be missed" in of_gpus["notes"][0]) == (False, True)
    result = gpuscale("check", checks, "--from", path, "--from", [resource_slice("b", [gpu()])], "-o", "json")
    assert (result.code, result.err) == (0, "")


def test_what_the_collector_could_not_list_is_unknown(bundle, gpuscale):
    path = bundle(**{"pods-errors.json": {"secret": "forbidden"}, "pod-disruption-budgets-info.json": {"a": "no"}})
    assert {Pod, PodDisruptionBudget} <= read_dumps([str(path)], pytest.fail).unknown.keys()
    entry = only(gpuscale("check", [spec(analyzer("sum(gpuFree) > 0"))], "--from", path, "-o", "json"))
    assert (entry["verdict"], "gpuFree needs Pod objects" in entry["message"]) == ("fail", True)


@pytest.mark.parametrize(
    "changes, fields, verdict",
    [({}, {}, "warn"), ({}, {"ignoreIfNoFiles": True}, "skipped"), ({"nodes-errors.json": ["forbidden"]}, {}, "fail")],
)
def test_a_bundle_with_no_nodes(bundle, gpuscale, changes, fields, verdict):
    path = bundle(**{"nodes.json": None}, **changes)
    assert only(gpuscale("check", [spec(analyzer(**fields))], "--from", path, "-o", "json"))["verdict"] == verdict


def test_a_folder_of_manifests_with_the_same_name_is_no_bundle(tmp_path):
    (tmp_path / "cluster-resources").mkdir()
    (tmp_path / "cluster-resources/groups.yaml").write_text(json.dumps(group("l4")))
    snapshot = read_dumps([str(tmp_path)], pytest.fail)
    assert (list(snapshot.all(NodeGroup)), snapshot.unknown) == (["l4"], {})
