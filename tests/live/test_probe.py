import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from gpuscale.probing.probe_pods import RUN_LABEL
from tests.bed.control_plane import eventually
from tests.builders import (
    GPU_TAINT,
    NVIDIA_CLASSES,
    TOLERATE_GPU,
    deployment,
    gpu,
    group,
    node,
    obj,
    pod,
    resource_slice,
)
from tests.preflight.specs import analyzer, only, spec

TEMPLATES = "/apis/resource.k8s.io/v1/resourceclaimtemplates"
L4 = "NVIDIA L4, 23034, 580.65.06\n"
LABELS = {"nvidia.com/gpu.product": "NVIDIA-L4", "nvidia.com/cuda.driver-version.full": "580.65.6"}


def gpu_node(name, gpus=2):
    made = node(name, gpus=gpus, labels=LABELS if gpus else {}, taints=[GPU_TAINT])
    made["status"]["nodeInfo"] = {"containerRuntimeVersion": "containerd://2.1.4"}
    return made


def add_nodes(plane, *nodes):
    plane.create(*nodes)
    eventually(lambda: all(len(each["spec"]["taints"]) == 1 for each in plane.nodes()), "the not-ready taints to go")


def ended(output, code=0):
    state = {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed", "message": output}}
    return {"phase": "Failed" if code else "Succeeded", "containerStatuses": [_container(state)]}


def _container(state):
    return {"name": "probe", "image": "i", "imageID": "i", "ready": False, "restartCount": 0, "state": state}


def placed_probes(plane):
    return {each["spec"]["nodeName"]: each for each in plane.pods(RUN_LABEL) if each["spec"].get("nodeName")}


@pytest.fixture
def probe(plane, gpuscale):
    """Runs a probe, and stands in for the kubelet: `on` gives the status that the pod on each node comes to."""

    def run(*flags, on=None):
        def kubelet():
            for name, status in (on or {}).items():
                found = eventually(lambda name=name: placed_probes(plane).get(name), f"a probe on {name}")
                run.pods[name] = found
                path = plane.path({"apiVersion": "v1", "kind": "Pod", **found}, "status")
                plane.client.patch(path, {"status": status})

        with ThreadPoolExecutor(1) as pool:
            acting = pool.submit(kubelet)
            result = gpuscale("check", "--probe", "--kubeconfig", plane.kubeconfig, "-o", "json", *flags)
            print(result.out, result.err)
            acting.result()
        assert [each for each in plane.pods(RUN_LABEL) if not each["metadata"].get("deletionTimestamp")] == []
        assert plane.client.items(TEMPLATES) == []
        return result

    run.pods = {}
    return run


def test_passes_on_a_sandbox_node_and_buys_one_only_if_allowed(plane, probe, run_controller):
    provider = {"sandbox": {"bootTime": "100ms", "driverTime": "100ms"}}
    l4 = group("l4", gpus={"model": "L4"}, template={"taints": [GPU_TAINT]}, provider=provider)
    run_controller(l4)
    refused = only(probe("-f", [l4]))
    assert (refused["verdict"], refused["cause"], plane.nodes()) == ("fail", "group-at-zero", [])
    assert only(probe("--allow-scale-up", "--timeout", "60s"))["verdict"] == "pass"
    assert only(probe())["verdict"] == "pass"
    assert len(plane.nodes()) == 1


def test_fails_with_the_cause_where_there_is_no_gpu(plane, probe):
    plane.create(node("cpu"))
    assert only(probe("--device-class", "gpu.nvidia.com"))["cause"] == "device-class-missing"
    plane.create(*NVIDIA_CLASSES)
    assert only(probe("--device-class", "gpu.nvidia.com"))["cause"] == "no-resource-slices"
    result = probe("--allow-scale-up", "--timeout", "1s")
    assert result.code == 3
    assert "got no node in 1s" in only(result)["message"]
    assert only(result)["cause"] == only(probe())["cause"] == "no-resource-slices"


def test_every_node_is_compared_with_what_it_advertises(plane, probe):
    add_nodes(plane, *map(gpu_node, ("busy", "no-image", "no-runtime", "short", "sound", "stale")))
    plane.create(pod("training", on="busy", gpus=2, owner=None))
    waiting = _container({"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}})
    statuses = {
        "sound": ended(L4 * 2),
        "short": ended(L4),
        "stale": ended("Tesla T4, 15360, 535.104.05\n" * 2),
        "no-runtime": ended("sh: 1: nvidia-smi: not found", 127),
        "no-image": {"containerStatuses": [waiting]},
    }
    report = probe("--every-node", "--image", "ours", on=statuses).json
    found = {e["title"].split()[-1]: e | {"verdict": verdict} for verdict, entries in report.items() for e in entries}
    for name, verdict, words in [
        ("sound", "pass", "a pod with 2 nvidia.com/gpu ran on sound"),
        ("short", "fail", "nvidia-smi sees 1 GPU there"),
        ("stale", "warn", "the driver is 535.104.05 and the node says 580.65.6; the GPU is Tesla T4"),
        ("no-runtime", "fail", "nvidia-smi: not found"),
        ("no-image", "fail", "placed on no-image and did not start"),
        ("busy", "warn", "no pod was created"),
    ]:
        assert (found[name]["verdict"], words in found[name]["message"]) == (verdict, True), found[name]
    assert found["sound"]["evidence"] == [
        "nvidia-smi sees 2 x NVIDIA L4, 23034Mi, driver 580.65.06",
        "the node advertises 2 nvidia.com/gpu: 2 x NVIDIA-L4, 22.49Gi, driver 580.65.6",
        "container runtime containerd://2.1.4; RuntimeClass none",
    ]
    assert probe.pods["sound"]["metadata"]["annotations"] == {"gpuscale.dev/scale-up": "false"}
    assert probe.pods["sound"]["spec"]["containers"][0]["image"] == "ours"


def test_claims_a_dra_device_in_a_restricted_namespace(plane, probe):
    add_nodes(plane, gpu_node("a", gpus=0))
    restricted = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    plane.create(*NVIDIA_CLASSES, resource_slice("a", [gpu()]), obj("v1", "Namespace", "probed", restricted))
    eventually(lambda: plane.client.find("/api/v1/namespaces/probed/serviceaccounts/default"))
    assert (
        only(probe("-n", "probed", on={"a": ended(L4)}))["message"]
        == "a pod with 1 of DeviceClass gpu.nvidia.com ran on a"
    )
    eventually(lambda: not plane.client.items("/apis/resource.k8s.io/v1/resourceclaims"), "the claim to go")
    own = [deployment("model", tolerations=TOLERATE_GPU)]
    assert "violates PodSecurity" in only(probe("-n", "probed", "--pod", own))["message"]


def test_the_users_own_pod_passes_once_it_is_ready(plane, probe):
    add_nodes(plane, gpu_node("a"))
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    assert probe("--pod", [deployment("model", gpus=2, tolerations=TOLERATE_GPU)], on={"a": ready}).code == 0
    assert list(probe.pods["a"]["metadata"]["labels"]) == [RUN_LABEL]
    assert only(probe("--pod", [deployment("model", gpus=2)]))["cause"] == "untolerated-taint"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_cleans_up_when_interrupted(plane, number):
    command = [sys.executable, "-m", "gpuscale", "check", "--probe", "--allow-scale-up", "--device-class", "a"]
    with subprocess.Popen([*command, "--kubeconfig", plane.kubeconfig], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "waiting up to 15m" in process.stderr.readline()
            assert plane.pods(RUN_LABEL)
        finally:
            process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert (plane.pods(RUN_LABEL), plane.client.items(TEMPLATES)) == ([], [])


def test_a_spec_in_the_cluster_is_run_against_it(plane, gpuscale):
    text = yaml.safe_dump(spec(analyzer("sum(gpuFree) == 2")))
    plane.create(gpu_node("a"), obj("v1", "Secret", "preflight", stringData={"any-key": text, "password": "a: ["}))
    assert gpuscale("check", "secret/default/preflight", "--kubeconfig", plane.kubeconfig).code == 0
