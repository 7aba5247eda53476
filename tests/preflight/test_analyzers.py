import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpuscale.model.nodes import Node
from gpuscale.preflight.candidates import PROPERTIES, Candidate
from gpuscale.preflight.conditions import evaluate
from gpuscale.preflight.results import CheckError
from gpuscale.preflight.spec import Filters
from tests.builders import (
    GPU,
    GPU_TAINT,
    ZONE,
    gpu,
    group,
    holder,
    node,
    partitionable,
    pod,
    resource_slice,
    snapshot_of,
)
from tests.preflight.specs import analyzer, only, spec

SMALL = node("small", labels={ZONE: "a"}, resources={"cpu": "1500m", "memory": "4Gi"}, ready=False)
LARGE = node("large", gpus=2, labels={ZONE: "b"}, taints=[GPU_TAINT])
LARGE["status"]["nodeInfo"] = {"architecture": "amd64"}


def labelled(product, count, **more):
    labels = {"gpu.product": product, "gpu.count": count, **{key.replace("_", "."): v for key, v in more.items()}}
    return {f"nvidia.com/{key}": str(value) for key, value in labels.items()}


SLICED = node("t4", gpus=8, labels=labelled("Tesla-T4-SHARED", 1, gpu_replicas=8))
SLICED["metadata"]["labels"]["nvidia.com/cuda.driver-version.full"] = "535.104.05"
SICK = node("h100", gpus=4, labels=labelled("NVIDIA-H100-80GB-HBM3", 4))
SICK["status"]["allocatable"][GPU] = "3"
FLEET = [
    node("cpu"),
    SLICED,
    SICK,
    pod("training", on="h100", gpus=2),
    node("single", gpus=14, labels=labelled("NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", 14)),
    node("mixed", resources={"nvidia.com/mig-3g.20gb": "2"}, labels=labelled("NVIDIA-A100-SXM4-40GB", 1)),
    node("amd", resources={"amd.com/gpu": "1"}, labels={"amd.com/gpu.vram": "192G"}),
    node("l4"),
    resource_slice("l4", [gpu(f"gpu-{i}", driverVersion={"version": "580.65.6"}) for i in range(2)]),
    *holder("serving", "l4", "gpu-0"),
    node("dynamic"),
    *partitionable("dynamic"),
]


@pytest.fixture
def check(gpuscale):
    return lambda cluster, *arguments, **fields: only(
        gpuscale("check", [spec(analyzer(*arguments, **fields))], "--from", cluster, "-o", "json")
    )


@pytest.mark.parametrize(
    "when, filters, note",
    [
        ("count() === 2", None, ""),
        ("< 3", None, ""),
        ("sum(cpuCapacity) = 33.5", None, ""),
        ("min(memoryAllocatable) == 4096Mi", None, ""),
        ("max(podCapacity) >= 110", None, ""),
        ("sum(ephemeralStorageCapacity) <= 0", None, ""),
        (f"countDistinct({ZONE}) == 2", None, ""),
        ("nodeCondition(Ready) == False", None, ""),
        ("min(resourceAllocatable) == 2", {"resourceName": GPU}, ""),
        ("count() == 0", {"resourceName": GPU, "resourceCapacity": "3"}, ""),
        ("count() == 2", {"cpuCapacity": 1.5}, ""),
        ("count() == 1", {"cpuCapacity": 2}, ""),
        ("count() == 1", {"cpuArchitecture": "AMD64"}, ""),
        ("count() == 1", {"selector": {"matchLabel": {ZONE: "a"}}}, ""),
        ("count() == 1", {"selector": {"matchExpressions": [{"key": ZONE, "operator": "NotIn", "values": ["a"]}]}}, ""),
        ("count() == 1", {"taint": {"key": GPU, "value": "other", "effect": "NoSchedule"}}, ""),
        ("count() == 0", {"taint": {"key": GPU}}, ""),
        ("count() == 1", {"taint": GPU_TAINT, "cpuCapacity": "999"}, "ignores cpuCapacity"),
        ("count() == 2", {"selector": {"matchLabels": {ZONE: "a"}}}, "matchLabels is ignored"),
        ("cpuCapacity == 2", None, "counts nodes"),
        ("nodeCondition(Ready) != True", None, "to mean =="),
    ],
)
def test_troubleshoots_own_semantics(check, when, filters, note):
    entry = check([SMALL, LARGE], when, filters)
    assert (entry["verdict"], [note in each for each in entry["notes"]]) == ("pass", [True] * bool(note))


@pytest.mark.parametrize(
    "when, fields, reason",
    [
        ("count()<3", {}, "spaces between"),
        ("count() != 3", {}, "no operator"),
        ("count() < 1.5", {}, "whole number"),
        ("avg(cpuCapacity) < 1", {}, "no function avg"),
        ("sum(gpuCapcity) < 1", {}, "nearest is gpuCapacity"),
        ("sum(memoryCapacity) < 16GB", {}, "write 16Gi"),
        ("min(resourceAllocatable) < 1", {"filters": {"resourceName": "amd.com/gpu"}}, "no node passes"),
        ("min(gpuMemory) < 1", {}, "memory of the GPUs on large"),
        ("", {"filters": {"gpuModle": "T4"}}, "nearest known one is gpuModel"),
        ("", {"filters": {"gpuDriverVersion": 535.10}}, "must be quoted"),
        ("", {"filters": {"gpuDriverVersion": ">=535"}}, "lowest that will do"),
        ("", {"exclude": "maybe"}, "not true or false"),
        ("", {"message": "{{ .Nodes }}"}, "no variable .Nodes"),
        ("", {"outcomes": []}, "at least one"),
    ],
)
def test_a_check_that_cannot_be_evaluated_fails(check, when, fields, reason):
    entry = check([SMALL, LARGE], when, **fields)
    assert entry["verdict"] == "fail"
    assert reason in entry["message"]


@pytest.mark.parametrize(
    "when, filters",
    [
        ("sum(gpuCapacity) == 12", None),
        ("sum(gpuAllocatable) == 11", None),
        ("sum(gpuFree) == 8", None),
        ("min(gpuCapacity) == 0", None),
        ("max(gpuFree) == 2", None),
        ("min(gpuMemory) == 15Gi", None),
        ("max(gpuMemory) == 192Gi", None),
        ("sum(gpuMemory) == 46068Mi", {"gpuModel": "L4"}),
        ("count() == 3", {"gpuCapacity": "2"}),
        ("count() == 0", {"gpuAllocatable": "4"}),
        ("count() == 1", {"gpuFree": "2"}),
        ("sum(gpuCapacity) == 5", {"gpuMemory": "79Gi"}),
        ("sum(gpuCapacity) == 1", {"gpuVendor": "AMD"}),
        ("sum(gpuCapacity) == 4", {"gpuModel": "a100"}),
        ("sum(gpuCapacity) == 4", {"gpuModel": "A100-40GB"}),
        ("sum(gpuCapacity) == 0", {"gpuModel": "A10"}),
        ("sum(gpuCapacity) == 5", {"gpuModel": "T4, H100"}),
        ("sum(gpuCapacity) == 3", {"gpuDriverVersion": "535.54.03"}),
        ("sum(gpuCapacity) == 2", {"gpuDriverVersion": 550}),
        ("sum(gpuCapacity) == 4", {"gpuComputeCapability": 9.0}),
        ("sum(gpuCapacity) == 0", {"gpuComputeCapability": "10"}),
        ("sum(gpuCapacity) == 2", {"gpuComputeCapability": "8.9", "gpuModel": "L4"}),
        ("sum(gpuCapacity) == 4", {"gpuComputeCapability": "8", "gpuModel": "A100"}),
    ],
)
def test_gpus_are_counted_physically(check, when, filters):
    entry = check(FLEET, when, filters)
    assert entry["verdict"] == "pass", entry


@pytest.mark.parametrize(
    "when, message",
    [
        ("max(gpuMemory) >= 15Gi", "holds"),
        ("sum(gpuMemory) < 15Gi", "does not hold"),
        ("min(gpuMemory) < 16Gi", "holds"),
        ("max(gpuMemory) >= 16Gi", "it cannot be evaluated"),
        ("min(gpuMemory) < 8Gi", "it cannot be evaluated"),
        ("sum(gpuMemory) == 15Gi", "it cannot be evaluated"),
    ],
)
def test_unknown_memory_fails_only_a_check_that_turns_on_it(check, when, message):
    assert check([SLICED, LARGE], when)["message"].startswith(message)


def test_a_selector_narrows_the_nodes(gpuscale):
    assert gpuscale("check", [spec(analyzer("count() == 1"))], "--from", [SMALL, LARGE], "-l", f"{ZONE}=a").code == 0


def test_a_misspelt_when_is_ignored_aloud(check):
    entry = check([SMALL], outcomes=[{"pass": {"wen": "count() > 9"}}])
    assert (entry["verdict"], "the nearest known one is when" in entry["notes"][0]) == ("pass", True)


def test_hardware_that_nothing_offers_is_capacity_only(check):
    cluster = [node("dark", labels={"node.kubernetes.io/instance-type": "g5.12xlarge"})]
    for when in ("sum(gpuCapacity) == 4", "sum(gpuAllocatable) == 0", "sum(gpuMemory) == 0"):
        entry = check(cluster, when)
        assert (entry["verdict"], "present but not schedulable" in entry["notes"][0]) == ("pass", True)


def test_a_gpu_whose_driver_is_not_told_is_left_out_aloud(check):
    entry = check([LARGE], "count() == 0", {"gpuDriverVersion": "500"})
    assert (entry["verdict"], "gpuDriverVersion of the GPUs on large" in entry["notes"][0]) == ("pass", True)


def test_groups_count_only_for_a_check_that_opts_in(check):
    l4 = {"model": "L4", "count": 2}
    cluster = [group("l4", gpus=l4, maxSize=3), node("a", "l4", gpus=2), group("off", gpus=l4, paused=True)]
    assert check(cluster, "sum(gpuCapacity) == 2")["verdict"] == "pass"
    entry = check(cluster, "sum(gpuAllocatable) == 6", message="{{ .NodeCount }}", includeNodeGroups=True)
    assert (entry["message"], entry["notes"]) == ("3", ["NodeGroup off is not counted: it is paused"])
    at_zero = [group("l4", gpus=l4 | {"via": "dra"}, maxSize=3)]
    assert (
        check(at_zero, "count() == 3", {"gpuModel": "L4", "cpuArchitecture": "amd64"}, includeNodeGroups=True)[
            "verdict"
        ]
        == "pass"
    )


def test_outcomes_in_order_and_the_shape_of_the_report(gpuscale):
    outcomes = [
        {"pass": {"message": "hidden"}, "fail": {"when": "< 1", "message": "none"}},
        {"warn": {"when": "< 3", "message": "{{ .NodeCount }} with {{ .GPUCapacity }}", "uri": "https://example.com"}},
        {"fail": {"when": "never parsed at all"}},
    ]
    checks = spec(
        analyzer(filters={"gpuCapacity": "1"}, outcomes=outcomes, strict="true", checkName="GPUs"),
        analyzer("> 9", exclude="T"),
        analyzer(outcomes=[{"fail": {"when": "< 1"}}]),
        {"clusterVersion": {}},
    )
    result = gpuscale("check", [checks], "--from", [LARGE], "-o", "json")
    warned = {"title": "GPUs", "message": "1 with 1", "uri": "https://example.com", "strict": True}
    assert (result.code, list(result.json)) == (4, ["warn", "skipped"])
    assert result.json["warn"] == [warned | {"evidence": ["count() is 1"]}]
    assert [each["title"] for each in result.json["skipped"]] == ["Node Resources", "Node Resources", "clusterVersion"]


_NODES = [Candidate(each) for each in snapshot_of(SMALL, LARGE).all(Node).values()]
_PIECES = [*"()<>=! -.1e", "count", "sum(", "min(", "nodeCondition(", "countDistinct(", "Gi", "٣", " < ", ") > 1"]


@given(st.lists(st.sampled_from([*_PIECES, *PROPERTIES]), max_size=7).map("".join) | st.text(max_size=20))
def test_any_when_is_answered_or_refused(when):
    try:
        assert evaluate(when, _NODES).holds in (True, False)
    except CheckError as error:
        assert str(error)


def test_the_manual_names_every_filter_and_its_example_runs(gpuscale):
    page = (Path(__file__).parents[2] / "docs/check.md").read_text()
    assert [name for name in Filters().written() if name.startswith("gpu") and f"`{name}`" not in page] == []
    example = yaml.safe_load(re.search(r"(?s)```yaml\n(.*?)```", page)[1])
    assert gpuscale("check", [example], "--from", FLEET).code == 0
