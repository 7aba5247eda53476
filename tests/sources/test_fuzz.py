"""Whatever they are given, the readers give objects or an InputError."""

import gzip
import json
import os

import ryaml
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from gpuscale.model.errors import InputError
from gpuscale.sources.yaml_fallback import load_carefully
from tests.builders import NOW, daemon_set, deployment, obj
from tests.sources.cluster import OBJECTS, as_json, as_yaml, listing
from tests.sources.test_bad_input import assert_refused
from tests.sources.test_forms import FILES, LOGS, WARNINGS, tarred, zipped

fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)),
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
SAMPLE = listing(OBJECTS[4:8])
SEEDS = [
    as_json(SAMPLE).encode(),
    as_yaml(SAMPLE).encode(),
    as_yaml(SAMPLE).encode("utf-16"),
    (WARNINGS + as_json(SAMPLE) + LOGS + as_json(SAMPLE)).encode(),
    b"apiVersion: v1\nkind: Node\nx: &x {name: n, labels: {a: b}}\nmetadata:\n  <<: *x\n",
    gzip.compress(as_json(SAMPLE).encode(), mtime=0),
    tarred(FILES),
    zipped(FILES),
]
TOKENS = b"{ } [ ] : , - ? ! | > # % ' \" &x *x <<: !!int \\ \\ud800 1e999 .nan null \0 \xff".split(b" ")
insertions = st.sampled_from([b"", b"\n", b"\r", b"\t", b"\n---\n", *TOKENS]) | st.binary(max_size=4)
words = st.sampled_from(
    ["", "List", "PodList", "Snapshot", "Node", "v1", "items", "name", "spec", "0", "1Gi", "\ud800"]
)
numbers = st.sampled_from([-1, 0, 2, 2**31, 2**63, 10**40, 0.5, 1e300, float("nan"), float("inf")])
times = st.sampled_from(["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2026-01-01T00:00:00"])
values = st.recursive(
    st.none() | st.booleans() | numbers | words | times,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=3,
)
TARGETS = [
    *OBJECTS,
    deployment("d"),
    daemon_set("d"),
    obj("example.com/v1", "Run", "r", {"namespace": "a"}, spec=deployment("d")["spec"]),
    {"apiVersion": "gpuscale.dev/v1alpha1", "kind": "Snapshot", "formatVersion": 1, "takenAt": NOW, "items": []},
]


def check(result):
    if result.code:
        assert_refused(result._replace(err=result.err.splitlines()[-1]), "standard input")
    else:
        assert result.json["kind"] == "Snapshot"


@fuzz
@given(st.sampled_from(SEEDS), st.lists(st.tuples(st.integers(-300, 9999), st.integers(0, 4), insertions), max_size=3))
def test_damaged_bytes(gpuscale, data, edits):
    for at, dropped, inserted in edits:
        at %= len(data)
        data = data[:at] + inserted + data[at + dropped :]
    check(gpuscale("snapshot", "--from", "-", stdin=data))


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@fuzz
@given(st.sampled_from(TARGETS), st.integers(0, 999), values, st.sampled_from([as_json, as_yaml]), st.booleans())
def test_any_value_in_any_field(gpuscale, tmp_path, target, at, value, written, as_overlay):
    document = json.loads(json.dumps(listing([target])))
    choices = list(places(document))
    holder, key = choices[at % len(choices)]
    holder[key] = value
    (base := tmp_path / "base.json").write_text(as_json(listing(OBJECTS[5:6])))
    check(gpuscale("snapshot", "--from", base, "-f" if as_overlay else "--from", "-", stdin=written(document)))


@fuzz
@given(st.text("0123456789+-._exobE", min_size=1, max_size=5) | st.sampled_from(["~", "Null", "TRUE", "yes", "1:30"]))
@example("0E000")
@example("1e999")
@example("0x10")
def test_both_yaml_parsers_read_an_unquoted_value_alike(word):
    text = f"a: [{word} ]"
    try:
        careful = load_carefully(text, "file")
    except InputError:
        careful = None
    try:
        fast = ryaml.loads_all(text)
    except ryaml.InvalidYamlError:
        fast = None
    assert repr(careful) == repr(fast)


@fuzz
@given(st.recursive(st.none() | st.integers(-9, 9) | st.text("ab :#-\n'é"), lambda inner: st.lists(inner, max_size=3)))
def test_the_careful_parser_reads_back_what_was_written(value):
    document = {"first": value, "alias": value}
    assert load_carefully(yaml.safe_dump(document), "file") == [document]
