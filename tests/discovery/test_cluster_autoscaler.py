import pytest
import yaml

from tests.builders import NOW, deployment, obj, pods
from tests.discovery.test_from_nodes import gke_node, specs

NODES = [gke_node("l4-spot", gpus=1, labels={"cloud.google.com/gke-accelerator": "nvidia-l4"}), gke_node("cpu")]


def autoscaler(*args, command=("./cluster-autoscaler",)):
    manifest = deployment("autoscaler", replicas=0)
    manifest["spec"]["template"]["spec"]["containers"][0] |= {"command": list(command), "args": list(args)}
    return manifest


def priorities(text):
    return obj("v1", "ConfigMap", "cluster-autoscaler-priority-expander", data={"priorities": text})


def test_flags_and_priorities_are_carried_over(gpuscale):
    flags = """--v=4 --expander=priority,price --scan-interval 20s --max-nodes-total=50 --memory-total=0:4096
        --scale-down-enabled=false --scale-down-utilization-threshold=0.3 --scale-down-gpu-utilization-threshold=0.7
        --expendable-pods-priority-cutoff -5 --startup-taint=warming --nodes=1:9:gke-prod-cpu-0000000a-grp
        --balance-similar-node-groups --skip-nodes-with-local-storage=false --max-drain-parallelism=$(DRAINS)
        --nodes=0:2:gone"""
    ranks = priorities("10:\n- .*\n50:\n- spot-0+a-grp$\n- reserved\n- '('\n")
    # From a pipe, which can be read only once.
    result = gpuscale("discover", "--from", "-", stdin=yaml.safe_dump_all([*NODES, autoscaler(*flags.split()), ranks]))
    found = specs(result)
    assert found["default"] == {
        "expanders": ["priority", "cheapest"],
        "priorities": [{"priority": 50, "groups": ["l4-spot"]}, {"priority": 10, "groups": ["cpu"]}],
        "expendablePodsPriorityCutoff": -5,
        "scanInterval": "20s",
        "scaleDown": {"enabled": False, "utilizationThreshold": 0.3, "safeLocalVolumes": [".*"]},
        "limits": {"nodes": {"max": "50"}, "memory": {"max": "4096Gi"}},
    }
    assert (found["cpu"]["minSize"], found["cpu"]["maxSize"], found["cpu"]["startupTaints"]) == (1, 9, ["warming"])
    assert (found["l4-spot"]["scaleDown"], "scaleDown" in found["cpu"]) == ({"utilizationThreshold": 0.7}, False)
    lost = [line for line in result.err.splitlines() if "not carried over" in line]
    for words, line in zip(("$(DRAINS)", "--nodes for gone", "'reserved'", "'('"), lost, strict=True):
        assert words in line


def test_a_gpu_total_becomes_a_limit_that_holds(gpuscale):
    script = "exec /cluster-autoscaler \\\n --gpu-total=nvidia-l4:0:1"
    printed = gpuscale("discover", "--from", NODES, "-f", [autoscaler(script, command=("sh", "-c"))]).out
    cluster = [*NODES, *pods("model", 2, gpus=1)]
    plan = gpuscale("plan", "--from", cluster, "-f", "-", "--now", NOW, "-o", "json", stdin=printed).json
    assert (plan["scaleUp"], [each["cause"] for each in plan["waiting"]]) == ([], ["limit-reached"])


@pytest.mark.parametrize("text", ["[a]", "high: [a]", "10: a", "{", "10: [[a]]", "~: [a]", "# nothing"])
def test_malformed_priorities_are_named_and_skipped(gpuscale, text):
    result = gpuscale("discover", "--from", [*NODES, priorities(text)])
    assert "priorities" not in specs(result)["default"]
    assert "not a map from numbers" in result.err


def test_it_is_found_in_a_live_cluster(plane, gpuscale):
    plane.create(*NODES, autoscaler("--expander=priority", "--namespace=default"), priorities("7: [spot]"))
    found = specs(gpuscale("discover", "--kubeconfig", plane.kubeconfig))
    assert found["default"]["priorities"] == [{"priority": 7, "groups": ["l4-spot"]}]
    assert "taints" not in found["cpu"]["template"]
