import base64

import pytest
import yaml

from tests.builders import deployment, node, obj
from tests.preflight.specs import analyzer, only, spec

SOUND = spec(analyzer("count() == 1"))
TEXT = yaml.safe_dump_all([obj("troubleshoot.sh/v1beta2", "Redactor", "r"), SOUND])


@pytest.mark.parametrize(
    "holder",
    [
        SOUND | {"apiVersion": "troubleshoot.replicated.com/v1beta1"},
        SOUND | {"apiVersion": "troubleshoot.sh/v1beta3"},
        SOUND | {"kind": "SupportBundle"},
        SOUND | {"kind": "Analyzer"},
        obj("v1", "Secret", "s", data={"preflight.yaml": base64.encodebytes(TEXT.encode()).decode(), "key": "!"}),
        obj("v1", "Secret", "s", stringData={"preflight-spec": TEXT}),
        obj("v1", "ConfigMap", "c", data={"support-bundle-spec": TEXT}),
    ],
)
def test_finds_the_spec_in_a_rendered_chart(gpuscale, holder):
    chart = yaml.safe_dump_all([deployment("app"), None, holder])
    assert only(gpuscale("check", "-", "--from", [node("a")], "-o", "json", stdin=chart))["verdict"] == "pass"


def test_a_support_bundle_spec_beside_a_preflight_is_skipped(gpuscale):
    result = gpuscale(
        "check", [SOUND, spec(analyzer("> 9"), kind="SupportBundle")], "--from", [node("a")], "-o", "json"
    )
    assert (result.code, list(result.json)) == (0, ["pass", "skipped"])


def test_addresses_in_a_spec_are_left_alone(gpuscale):
    checks = spec(analyzer(), uri="https://example.invalid/spec", uploadResultsTo="https://example.invalid")
    result = gpuscale("check", [checks], "--from", [node("a")])
    assert (result.code, "spec.uri is not fetched" in result.err, "is sent nothing" in result.err) == (0, True, True)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([[deployment("app")]], "holds no Preflight"),
        ([[SOUND, spec(kind="PreFlight")]], "the nearest is Preflight"),
        ([[spec()]], "nothing to run"),
        ([[spec({"clusterVersion": {}}, analyzer(exclude=True))]], "nothing to run"),
        ([[spec({"nodeResources": None, "outcomes": []})]], "Preflight/app: spec.analyzers[0]"),
        (
            [[obj("v1", "Secret", "s", data={"preflight.yaml": TEXT})]],
            "Secret/s: data[preflight.yaml]: it is not base64",
        ),
        (["https://example.invalid/spec"], "fetches no specs"),
        ([], "Name a SPEC"),
        (["--probe"], "neither --from nor --now"),
        ([[SOUND], "--every-node"], "--every-node goes with --probe"),
    ],
)
def test_bad_input(gpuscale, arguments, message):
    result = gpuscale("check", *arguments, "--from", [node("a")])
    assert result.code == 2
    assert message in result.err
