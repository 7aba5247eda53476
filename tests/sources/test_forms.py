"""Each form that a dump really comes in gives the answer of a clean file."""

import codecs
import copy
import gzip
import io
import json
import re
import tarfile
import zipfile
from itertools import groupby

import pytest
import yaml

from tests.builders import NOW, node, obj, pod
from tests.sources.cluster import DOCUMENTS, JSON, OBJECTS, YAML, answers, as_json, as_yaml, listing, write

WARNINGS = (
    "Warning: v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice\n"
    "E0101 00:59:58.123456   4242 memcache.go:287] couldn't get resource list for metrics.k8s.io/v1beta1: 503\n"
)
REFUSAL = 'Error from server (Forbidden): pods is forbidden: User "dev" cannot list resource "pods"\n'
NOTHING_FOUND = "No resources found in ml namespace.\n"
LOGS = (
    "==== START logs for container main of pod default/web ====\n"
    '{"kind": "Node", "apiVersion": "v1", "metadata": {"name": "logged"}}\n\tpanic: {[\n'
    "==== END logs for container main of pod default/web ====\n"
)
STRANGERS = [
    obj("v1", "Secret", "token", data={"key": "c2VjcmV0"}),
    obj("example.com/v1", "Node", "not-a-node", spec=[1, 2]),
    obj("longhorn.io/v1beta2", "Snapshot", "backup"),
    obj("example.com/v1", "AllowList", "offices", items=["10.0.0.0/8"]),
]
FIRST, REST = listing(OBJECTS[:9]), listing(OBJECTS[9:])
TYPED_LISTS = [
    listing([{k: v for k, v in each.items() if k not in ("apiVersion", "kind")} for each in same], api, f"{kind}List")
    for (api, kind), same in groupby(OBJECTS, lambda each: (each["apiVersion"], each["kind"]))
]
NO_ITEMS = listing(None, kind="PodList")


def changed(text, old, new):
    assert old in text
    return text.replace(old, new)


def with_fields(**fields):
    """In each of Kubernetes' own objects, and in its metadata, spec and status."""
    objects = json.loads(json.dumps(OBJECTS))
    for each in objects:
        if not each["apiVersion"].startswith("gpuscale"):
            for part in (each, *(each[name] for name in ("metadata", "spec", "status") if name in each)):
                part.update({name: copy.deepcopy(value) for name, value in fields.items() if name not in part})
    return listing(objects)


def merged():
    """Pods take their kind and namespace from the first mapping merged, and keep their own names."""
    text = changed(YAML, "- apiVersion: v1\n  kind: Pod\n", "- <<: [*pod, *other]\n")
    text = changed(text, "\n    namespace: default\n", "\n    <<: *meta\n")
    anchors = "a: &pod {kind: Pod}\nb: &other {kind: Node, apiVersion: v1}\nc: &meta {name: x, namespace: default}\n"
    return anchors + text


def tarred(files):
    held = io.BytesIO()
    with tarfile.open(fileobj=held, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return held.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    held = io.BytesIO()
    with zipfile.ZipFile(held, "w", method) as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text, method)
    return held.getvalue()


FILES = {"a.json": as_json(FIRST), "deeper/b.YML": as_yaml(REST), "README.md": "{", "._a.json": "\0", "empty.yaml": ""}
FORMS = {
    "list": YAML,
    "documents": DOCUMENTS,
    "one line": json.dumps(listing(OBJECTS)),
    "array": as_json(OBJECTS),
    "json lines": "\n".join(map(json.dumps, OBJECTS)),
    "lists in a row": as_json(FIRST) + as_json(REST),
    "json and yaml documents": f"{as_json(FIRST)}---\n{as_yaml(REST)}",
    "lists in a list": as_json(listing([FIRST, REST])),
    "flow style": yaml.safe_dump(json.loads(JSON), default_flow_style=True),
    "typed lists, json": as_json(listing(TYPED_LISTS)),
    "typed lists, yaml": as_yaml(*TYPED_LISTS),
    "typed lists, a file each": {f"{i}.json": as_json(each) for i, each in enumerate(TYPED_LISTS)},
    "bom, json": codecs.BOM_UTF8 + JSON.encode(),
    "bom on each of two joined files": f"\ufeff{as_yaml(FIRST)}---\n\ufeff{as_yaml(REST)}",
    "powershell, json": JSON.replace("\n", "\r\n").encode("utf-16"),
    "powershell, yaml": YAML.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no bom": YAML.encode("utf-16-be"),
    "windows-1252": f"# café\n{YAML}".encode("cp1252"),
    "crlf": DOCUMENTS.replace("\n", "\r\n"),
    "anchors": yaml.safe_dump(listing(OBJECTS)),
    "merge keys": merged(),
    "empty documents": f"---\n# Source: chart/empty.yaml\n---\n{DOCUMENTS}...\n---\nnull\n---\n",
    "items: null, yaml": as_yaml(NO_ITEMS, FIRST, REST),
    "items: null, json": {"all.json": JSON, "none.json": as_json(NO_ITEMS)},
    "warnings above json": WARNINGS + JSON,
    "warnings above yaml": WARNINGS + YAML,
    "warnings below": JSON + NOTHING_FOUND + "\n",
    "warnings between json": as_json(FIRST) + NOTHING_FOUND + WARNINGS + as_json(REST),
    "warnings between yaml": f"{as_yaml(FIRST)}---\n{NOTHING_FOUND}---\n{WARNINGS}{as_yaml(REST)}",
    "coloured warning": f"\x1b[33;1mWarning:\x1b[0m it is deprecated\n{JSON}",
    "pasted with its prompt": f"```yaml\n$ kubectl get all -o yaml\n{YAML}```\n",
    "cluster-info dump": LOGS.join(map(as_json, TYPED_LISTS)) + LOGS + "Cluster info dumped to standard output\n",
    "cluster-info dump, yaml": f"{LOGS}---\n".join(map(as_yaml, TYPED_LISTS)) + LOGS,
    "cluster-info dump, folder": {"nodes.json": JSON, "default/web/logs.txt": LOGS},
    "unquoted, yaml": re.sub(r": '([0-9]+|True|2026.*)'", r": \1", changed(YAML, "cpu: 100m", "cpu: 0.1")),
    "unquoted, json": changed(changed(JSON, '"9"', "9"), '"32"', "32"),
    "whole numbers with a point": as_json(json.loads(JSON, parse_int=float)),
    "nulls, json": as_json(with_fields(labels=None, tolerations=None, conditions=None, deletionTimestamp=None)),
    "nulls, yaml": as_yaml(with_fields(labels=None, tolerations=None, conditions=None, deletionTimestamp=None)),
    "newer fields, json": as_json(with_fields(fromTheFuture={"a": [1, None]})),
    "newer fields, yaml": as_yaml(with_fields(fromTheFuture={"a": [1, None]})),
    "unknown kinds, json": as_json(listing(STRANGERS + OBJECTS)),
    "unknown kinds, yaml": as_yaml(*STRANGERS, *OBJECTS),
    "unknown kinds, a file each": {"all.json": JSON} | {f"{i}.json": as_json(s) for i, s in enumerate(STRANGERS)},
    "gzip": gzip.compress(JSON.encode()),
    "gzip, joined": gzip.compress(YAML[:999].encode()) + gzip.compress(YAML[999:].encode()),
    "folder": FILES,
    "folder with gzip": {"all.json.gz": gzip.compress(JSON.encode())},
    "tar.gz": gzip.compress(tarred(FILES)),
    "zip": zipped(FILES),
}


@pytest.fixture
def clean(gpuscale, tmp_path):
    return answers(gpuscale, "--from", write(tmp_path / "clean.json", JSON))


def test_the_clean_file_has_something_to_say(clean):
    plan, _, why = clean
    assert {up["group"]: up["add"] for up in plan["scaleUp"]} == {"l4": 1, "h100": 1}
    assert [removal["node"] for removal in plan["scaleDown"]] == ["h100-1"]
    assert len(why["pods"]) == 3


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_answer_of_a_clean_file(gpuscale, tmp_path, clean, form):
    assert answers(gpuscale, "--from", write(tmp_path / "dump", FORMS[form])) == clean


@pytest.mark.parametrize("form", ["list", "powershell, json", "gzip", "zip"])
def test_standard_input(gpuscale, clean, form):
    assert answers(gpuscale, "--from", "-", stdin=FORMS[form]) == clean


def test_a_large_yaml_list_is_read_whole_though_in_pieces(gpuscale, tmp_path):
    nodes = [node(f"n-{i}", annotations={"padding": "- x\n" + "x" * 2500}) for i in range(450)]
    text = yaml.dump(json.loads(json.dumps(listing(nodes))), Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper))
    assert len(text) > 1 << 20
    saved = gpuscale("snapshot", "--from", write(tmp_path / "large.yaml", text)).json
    assert [each["metadata"]["name"] for each in saved["items"]] == sorted(f"n-{i}" for i in range(450))


def test_a_later_dump_wins(gpuscale):
    saved = gpuscale("snapshot", "--from", [pod("p")], "--from", [pod("p", on="n")]).json
    assert [each["spec"]["nodeName"] for each in saved["items"]] == ["n"]


def test_other_files_in_a_folder_are_skipped_aloud(gpuscale, tmp_path):
    folder = write(tmp_path / "chart", {"all.json": JSON, "values.yaml": "replicas: 3\n"})
    result = gpuscale("plan", "--from", folder, "--now", NOW)
    assert result.code == 0
    assert f"skipped {folder / 'values.yaml'}" in result.err


@pytest.mark.parametrize("layout", ["{refusal}{nodes}", "{nodes}{refusal}"])
def test_what_kubectl_was_forbidden_is_unknown_and_not_empty(gpuscale, layout):
    result = gpuscale("plan", "--from", "-", stdin=layout.format(refusal=REFUSAL, nodes=as_json(node("n"))))
    assert result.code == 2
    assert "pods cannot be read (kubectl was forbidden" in result.err


def test_a_refusal_quoted_by_a_pod_is_not_kubectls(gpuscale):
    result = gpuscale("plan", "--from", "-", stdin=as_json(pod("p", status={"message": REFUSAL})))
    assert result.code == 0
    assert "forbidden" not in result.err


def test_any_other_error_of_kubectl_is_passed_on(gpuscale):
    result = gpuscale("plan", "--from", "-", stdin=f"{JSON}Error from server (Timeout): no answer\n")
    assert result.code == 0
    assert "may lack objects, since it holds an error: Error from server (Timeout): no answer" in result.err
