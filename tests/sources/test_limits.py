"""Past a limit comes a refusal that names it, in a process with too little memory and time to find out the hard way."""

import gzip
import io
import tarfile
import zipfile

import pytest

from gpuscale.sources import files
from gpuscale.sources.new_pods import MAX_REPLICAS
from tests.builders import deployment, node, obj
from tests.sources.capped import on_linux, run_capped
from tests.sources.cluster import as_json, as_yaml, write
from tests.sources.test_bad_input import IN_LIST, NODE, assert_refused
from tests.sources.test_forms import tarred, zipped

DEEP = 1_000_000
TOO_DEEP, YAML_TOO_DEEP = "nested too deeply", "nested more than 128 levels deep"
TOO_LARGE, TOO_MANY = "more than the 2 GiB", "more than the 200,000 files"
TOO_MANY_PODS = "the 200,000 that -f may stand for"
RUN = '{"apiVersion": "example.com/v1", "kind": "Run", "metadata": {"name": "r"}, "spec": %s}'


def aliases(levels, value):
    return "a0: &a0 {k: x}\n" + "".join(f"a{i + 1}: &a{i + 1} {value.replace('@', f'*a{i}')}\n" for i in range(levels))


def zip_that_claims(size, count):
    held = io.BytesIO()
    with zipfile.ZipFile(held, "w") as archive:
        for i in range(count):
            archive.writestr(f"{i}.json", "{}")
            archive.getinfo(f"{i}.json").file_size = size
    return held.getvalue()


def empty_files(count):
    return gzip.compress(tarfile.TarInfo("a.json").tobuf() * 1000) * (count // 1000 + 1) + gzip.compress(bytes(1024))


def custom(**spec):
    return as_yaml(obj("example.com/v1", "Run", "r", spec=spec))


# Functions, so that only the test that runs pays for its input.
CASES = {
    "gzip bomb": (lambda: gzip.compress(b" " * (16 << 20)) * 129, TOO_LARGE),
    "many gzip members": (lambda: gzip.compress(b"") * 300_000, "it is empty"),
    "zip of one large file": (lambda: zip_that_claims(3 << 30, 1), TOO_LARGE),
    "zip of many": (lambda: zip_that_claims(1 << 20, 3000), TOO_LARGE),
    "blank lines": (lambda: b"Warning: x\n" + b"\n" * 50_000_000, "it is empty"),
    "json arrays": (lambda: "[" * DEEP + "]" * DEEP, TOO_DEEP),
    "json in an unknown field": (lambda: IN_LIST % (NODE % ('"x": ' + '{"a":' * DEEP + "1" + "}" * DEEP)), TOO_DEEP),
    "yaml brackets": (lambda: "a: " + "[" * DEEP + "]" * DEEP, YAML_TOO_DEEP),
    "yaml braces": (lambda: "a: " + "{a: " * DEEP, YAML_TOO_DEEP),
    "yaml dashes": (lambda: "- " * DEEP, YAML_TOO_DEEP),
    "yaml, one level too many": (lambda: "a: " + "[" * 129 + "]" * 129, YAML_TOO_DEEP),
    "nesting by aliases": (lambda: aliases(100, "[" * 100 + "@" + "]" * 100), YAML_TOO_DEEP),
    "billion laughs": (lambda: aliases(12, "[@, @, @, @, @, @, @, @, @]"), "more than 2,000,000 values"),
    "merge keys": (lambda: aliases(40, "{<<: [@, @]}"), "more than 2,000,000 values"),
    "aliases of long text": (lambda: f"a: &a {'x' * 500_000}\nb: [{'*a, ' * 100_000}]", "more than 2,000,000 values"),
    "replicas": (lambda: as_yaml(deployment("d", 2**31 - 1)), TOO_MANY_PODS),
    "replicas together": (lambda: as_yaml(deployment("a", 1), deployment("b", MAX_REPLICAS)), TOO_MANY_PODS),
    "replicas multiplied": (lambda: custom(replicas=1000, job=deployment("d", 1000)["spec"]), TOO_MANY_PODS),
}


@on_linux
@pytest.mark.parametrize("case", CASES)
def test_past_a_limit(tmp_path, case):
    make, cause = CASES[case]
    path = write(tmp_path / "input", make())
    flags = ["--example", "-f"] if cause == TOO_MANY_PODS else ["--from"]
    assert_refused(run_capped("plan", *flags, path), path, cause)


@on_linux
def test_a_file_that_is_too_large_is_not_read(tmp_path):
    with open(tmp_path / "sparse.json", "wb") as stream:
        stream.truncate(files.MAX_BYTES + 1)
    for path in (tmp_path / "sparse.json", tmp_path):
        assert_refused(run_capped("plan", "--from", path), path, TOO_LARGE)


@on_linux
def test_an_archive_of_too_many_files(tmp_path):
    path = write(tmp_path / "input", empty_files(files.MAX_FILES))
    assert_refused(run_capped("plan", "--from", path), path, TOO_MANY)


@pytest.mark.parametrize("pack", [dict, tarred, zipped])
def test_the_count_of_files_is_exact(gpuscale, tmp_path, monkeypatch, pack):
    path = write(tmp_path / "input", pack({f"{i}.json": as_json(node(f"n{i}")) for i in range(3)}))
    monkeypatch.setattr(files, "MAX_FILES", 3)
    assert len(gpuscale("snapshot", "--from", path).json["items"]) == 3
    monkeypatch.setattr(files, "MAX_FILES", 2)
    assert_refused(gpuscale("snapshot", "--from", path), path, "more than the 2 files")


def test_standard_input_is_bounded_too(gpuscale, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 100)
    assert_refused(gpuscale("plan", "--from", "-", stdin=as_json(node("n"))), "standard input: it holds more than")


def test_yaml_may_reach_the_limit_of_nesting(gpuscale):
    text = f"{as_yaml(node('n'))}a: &a {'[' * 100}{']' * 100}\nb: {'[' * 28}*a{']' * 28}\n"
    assert len(gpuscale("snapshot", "--from", "-", stdin=text).json["items"]) == 1


@pytest.mark.parametrize("wrapping", [RUN, IN_LIST % RUN, IN_LIST % (NODE % '"spec": {"taints": %s}')])
def test_no_depth_of_json_is_a_crash(gpuscale, wrapping):
    """Each step of reading runs out of stack at a depth of its own."""
    for depth in (*range(400, 800, 100), *range(800, 1000, 3)):
        result = gpuscale("snapshot", "--from", [], "-f", "-", stdin=wrapping % ('{"a":' * depth + "1" + "}" * depth))
        if result.code:
            assert_refused(result, "standard input")
