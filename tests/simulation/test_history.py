"""`simulate --record`."""

import json

import pytest

from tests.builders import deployment, node
from tests.simulation.scenes import EIGHT, job, pool, timed


@pytest.fixture
def record(gpuscale, tmp_path):
    def run(*flags):
        result = gpuscale("simulate", *flags, "--record", str(tmp_path / "history.jsonl"), "-o", "json")
        assert result.code == 0, result.err
        return result.json, *map(json.loads, (tmp_path / "history.jsonl").read_text().splitlines())

    return run


def test_it_has_each_machine_and_run_and_adds_up_to_the_bill(record):
    web = deployment("web", gpus=1)
    web["metadata"]["annotations"] = timed("3h")
    said, header, *lines = record("-f", [pool("h100", 60, EIGHT), job("a", "0", "1h", gpus=8), web], "--until", "4h")
    assert (header["kind"], header["formatVersion"], header["to"] - header["from"]) == ("History", 1, 4 * 3600)

    def minutes(line):
        return [line[key] and round((line[key] - header["from"]) / 60) for key in ("from", "to")]

    assert [(line["kind"], line["node"], *minutes(line)) for line in lines] == [
        ("Machine", "h100-0", 0, 72),
        ("Run", "h100-0", 2, 62),
        ("Machine", "h100-1", 180, None),
        ("Run", "h100-1", 182, None),
    ]
    assert lines[3]["owner"] == "Deployment/web"
    bill = sum(each["pricePerHour"] * ((each["to"] or header["to"]) - each["from"]) / 3600 for each in lines[::2])
    assert bill == pytest.approx(said["policies"][0]["cost"], abs=0.01)


def test_an_evicted_pod_has_a_run_on_each_node(record):
    nodes = [node(name, "h100", gpus=8) for name in "ab"]
    pods = [job(f"on-{name}", owner="ReplicaSet", on=name, gpus=1) for name in "ab"]
    _, _, *lines = record("--from", [pool("h100", 60, EIGHT), *nodes, *pods])
    runs = [(line["node"], line["to"] is None) for line in lines if line["kind"] == "Run"]
    assert sorted(runs) == [("a", False), ("b", True), ("b", True)]


def test_several_policies_have_no_one_history(gpuscale, tmp_path):
    result = gpuscale("simulate", "--example", "--vary", "unneededTime=5m,20m", "--record", str(tmp_path / "history"))
    assert (result.code, "--record" in result.err, (tmp_path / "history").exists()) == (2, True, False)
