"""Input that cannot be used gets one line, which names the file and the cause."""

import bz2
import gzip
import json
import lzma
import zipfile

import pytest

from tests.builders import deployment, group, node, obj, pod
from tests.sources.cluster import JSON, YAML, as_json, as_yaml, listing, write
from tests.sources.test_forms import tarred, zipped

PACKED = gzip.compress(JSON.encode())
TOO_BIG = pod("p", memory="16GB")
FIELD = "Pod/default/p: spec.containers[0].resources.requests[memory]: '16GB' is not a Kubernetes quantity; write 16Gi"
NODE = '{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}, %s}'
IN_LIST = '{"apiVersion": "v1", "kind": "List", "items": [%s]}'
ZIP = zipped({"a.json": JSON})

BAD = {
    "describe": ("Name:               n\nRoles:              <none>\nLabels:  a=b\n         c=d\n", "kubectl describe"),
    "describe that is valid yaml": ("Name:         p\nNamespace:    default\n", "kubectl describe"),
    "table": ("NAME   STATUS   ROLES    AGE\nn      Ready    <none>   1d\n", "add `-o yaml`"),
    "login page": ("<!DOCTYPE html>\n<html></html>", "it is HTML"),
    "helm template": ("apiVersion: v1\nkind: Pod\nmetadata:\n  name: {{ .Release.Name }}\n", "helm template"),
    "empty": ("", "it is empty"),
    "only an error": ("error: You must be logged in to the server (Unauthorized)\n", "You must be logged in"),
    "binary": (b"\x7fELF\2\1\1\0\0\0", "binary file"),
    "xz": (lzma.compress(b"{}"), "compressed with xz"),
    "bzip2": (bz2.compress(b"{}"), "compressed with bzip2"),
    "cut json": (JSON[: len(JSON) // 2], "it is cut off"),
    "cut json, in a string": (JSON[: JSON.index("device.driver") + 9], "it is cut off"),
    "cut json, in a long string": ('{"kind": "' + "x" * 9000, "it is cut off"),
    "cut yaml list": (YAML[: YAML.rindex("- apiVersion")], "is the file cut off?"),
    "cut utf-16": (JSON.encode("utf-16")[:1001], "cut off"),
    "cut gzip": (PACKED[:-20], "the gzip data is cut off"),
    "damaged gzip": (PACKED[:-8] + bytes(8), "the gzip data is damaged"),
    "cut tar": (tarred({"a.json": JSON})[:2000], "cut off"),
    "cut zip": (zipped({"a.json": JSON})[:500], "cut off"),
    "damaged zip": (ZIP[:50] + b"\xff" * 40 + ZIP[90:], "a.json is damaged"),
    "zip with lzma": (zipped({"a.json": JSON}, zipfile.ZIP_LZMA), "a.json is not compressed with deflate"),
    "an error between lists": (f"{JSON}Error from server (Timeout): no answer\n{JSON}", "(Timeout): no answer"),
    "no files": ({"notes.txt": ""}, "holds no JSON or YAML files"),
    "in a folder": ({"deep/p.yaml": as_yaml(TOO_BIG)}, f"p.yaml: {FIELD}"),
    "16GB, yaml": (as_yaml(TOO_BIG), FIELD),
    "16GB, json": (as_json(listing([pod("sound"), TOO_BIG])), FIELD),
    "wrong type": (as_yaml(pod("p", tolerations="all")), "Pod/default/p: spec.tolerations: expected array, got str"),
    "unquoted version": (as_yaml(node("n", labels={"cuda": 12.1})), "Node/n: metadata.labels[cuda]: 12.1 must be quot"),
    "bad time": (as_yaml(node("n", created="today")), "Node/n: metadata.creationTimestamp: invalid RFC3339"),
    "no name": (as_json(listing([node("n"), node("")])), "Node: metadata.name is missing"),
    "no kind": ("apiVersion: v1\nmetadata: {name: n}\n", "kind is missing"),
    "no apiVersion": ("kind: Node\nmetadata: {name: n}\n", "Node/n: apiVersion is missing"),
    "slip in a field": (as_yaml(group("g", maxsize=3)), "NodeGroup/g: spec.maxsize: unknown field; the nearest known"),
    "slip in a kind": (as_yaml(group("g") | {"kind": "Nodegroup"}), "the nearest is gpuscale.dev/v1alpha1 NodeGroup"),
    "kind in lower case": (as_yaml(node("n") | {"kind": "node"}), "node/n: kind: unknown; the nearest is v1 Node"),
    "group in capitals": (as_yaml(deployment("d") | {"apiVersion": "Apps/v1"}), "apiVersion: unknown; the nearest is"),
    "namespace in capitals": (as_yaml(pod("p", namespace="ML")), "Pod/ML/p: metadata.namespace: 'ML' may hold only"),
    "quoted count": (as_yaml(group("g", maxSize="3")), "NodeGroup/g: spec.maxSize: expected int, got str"),
    "comment above json": ("// saved today\n" + JSON, "JSON has no comments"),
    "no separator": (as_yaml(node("a")) + as_yaml(node("b")), "is a `---` missing"),
    "tab": ("kind: Node\nmetadata:\n\tname: n\n", "line 3: it is not valid YAML"),
    "no-break space": ("kind: Node\nmetadata:\n\u00a0\u00a0name: n\n", "line 3: it has a no-break space"),
    "no anchor": ("kind: Node\nmetadata: *meta\n", "line 2: the alias *meta has no anchor"),
    "alias of itself": ("a: &a [*a]\n", "the alias *a has no anchor"),
    "merged text": ("kind: Node\n<<: text\n", "a merge key needs a mapping"),
    "comment in json": ('{\n// nodes\n"kind": "List",\n"items": []}', "JSON has no comments"),
    "not objects": ("just some words", "expected a Kubernetes object"),
    "items that are no list": ("apiVersion: v1\nkind: List\nitems: 3\n", "expected a Kubernetes object"),
    "huge number": (NODE % '"x": 1e999', "out of range"),
    "huge number in a list": (IN_LIST % (NODE % '"spec": {"unschedulable": 1e999}'), "out of range"),
    "huge number in a snapshot": ('{"apiVersion": "gpuscale.dev/v1alpha1", "kind": "Snapshot", "x": 1e999}', "range"),
    "half a character": (json.dumps([node("\ud800")]), "half of a character"),
    "endless price": (as_yaml(group("g", price=float("inf"))), "NodeGroup/g: spec.pricePerHour"),
}


def assert_refused(result, *parts):
    assert (result.code, result.out) == (2, "")
    (line,) = result.err.splitlines()
    assert line.startswith("gpuscale: error: ")
    for part in parts:
        assert str(part) in line


@pytest.mark.parametrize("flags", [["--from"], ["--example", "-f"]], ids=["from", "f"])
@pytest.mark.parametrize("case", BAD)
def test_bad_input_gets_one_line(gpuscale, tmp_path, case, flags):
    content, cause = BAD[case]
    path = write(tmp_path / "input", content)
    assert_refused(gpuscale("plan", *flags, path), path, cause)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--from", "missing.yaml"], "missing.yaml: No such file"),
        (["--example", "-f", "missing.yaml"], "missing.yaml: No such file"),
        (["--from", "-"], "standard input: it is empty"),
        (["--from", "-", "-f", "-"], "standard input can be read only once"),
        (["--example", "--now", "2026-01-01T00:00:00"], "--now: '2026-01-01T00:00:00' is not an RFC 3339 time"),
        (["--example", "-l", "a b"], "-l: 'a b' is not a selector"),
        (["--example", "-f", [deployment("d", -1)]], "Deployment/default/d: spec.replicas: -1 is negative"),
        (
            ["--example", "-f", [obj("a.io/v1", "Run", "r", spec=deployment("d", "3")["spec"])]],
            "Run/r: spec.replicas: expected a whole number from 0 to 2147483647, got '3'",
        ),
        (
            ["--example", "-f", [obj("a.io/v1", "Run", "r", spec=deployment("d", memory="16GB")["spec"])]],
            "Run/r: spec.template.spec.containers[0].resources.requests[memory]",
        ),
    ],
)
def test_bad_arguments_get_one_line(gpuscale, arguments, cause):
    assert_refused(gpuscale("plan", *arguments), cause)
