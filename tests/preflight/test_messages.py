import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuscale.preflight.messages import UnsupportedError, render
from gpuscale.preflight.results import CheckError
from tests.builders import node
from tests.preflight.specs import analyzer, only, spec

VARIABLES = {"NodeCount": 2, "CPUArchitecture": "amd64", "CPUCapacity": "", "Taint": {"Key": "gpu"}}


@pytest.mark.parametrize(
    "template, text",
    [
        ("{{.NodeCount}} of {{ $.CPUArchitecture }} }}", "2 of amd64 }}"),
        ("a  {{- .NodeCount -}} \n b{{/* why */}}", "a2b"),
        ("{{ .CPUArchitecture | upper | quote }} {{ .Taint.Key }}", '"AMD64" gpu'),
        ('{{ .CPUCapacity | default "any" }}', "any"),
        ('{{ printf "%d more, 5%%" (sub 3 .NodeCount) }}', "1 more, 5%"),
        ('{{ .NodeCount | plural "node" "nodes" }}', "nodes"),
        ("{{ if eq .NodeCount 1 }}one{{ else if and (gt .NodeCount 1) true }}some{{ else }}none{{ end }}", "some"),
        ("{{ if .CPUCapacity }}{{ if .Missing }}a{{ else }}b{{ end }}{{ else }}c{{ end }}", "c"),
    ],
)
def test_renders(template, text):
    assert render(template, VARIABLES) == text


@pytest.mark.parametrize("template", ["{{ .Missing }}", "{{ .NodeCount", "{{ end }}", "{{ if true }}", "{{ upper 1 }}"])
def test_refuses_what_go_refuses(template):
    with pytest.raises(CheckError):
        render(template, VARIABLES)


def test_a_function_that_is_not_known_leaves_the_verdict_alone(gpuscale):
    checks = [spec(analyzer(message="{{ now | date `2006` }}"))]
    entry = only(gpuscale("check", checks, "--from", [node("a")], "-o", "json"))
    assert (entry["verdict"], entry["message"]) == ("pass", "{{ now | date `2006` }}")
    assert "shown as written" in entry["notes"][0]


_WORDS = [
    *'()|"`1',
    "if",
    "else",
    "end",
    ".NodeCount",
    ".Taint",
    ".",
    "and",
    "printf",
    '"%d"',
    "index",
    "lt",
    "-",
    "add",
]
_ACTIONS = st.lists(st.sampled_from(_WORDS), max_size=5).map(lambda words: "{{ " + " ".join(words) + " }}")


@settings(max_examples=400)
@given(st.lists(_ACTIONS | st.text("{}- a", max_size=4), max_size=4).map("".join))
def test_any_template_is_rendered_or_refused(template):
    try:
        assert isinstance(render(template, VARIABLES), str)
    except (CheckError, UnsupportedError) as error:
        assert str(error)
