import pytest
import yaml

from tests.builders import GPU_TAINT, daemon_set, node, pod, resource_slice
from tests.diagnosis.scenes import HAS_GPU, answer, event, model, owned_by, unhealthy

DRIVER, TOOLKIT = "nvidia-driver-daemonset", "nvidia-container-toolkit-daemonset"
VALIDATOR, PLUGIN = "nvidia-operator-validator", "nvidia-device-plugin-daemonset"
NO_RUNTIME = 'no runtime for "nvidia" is configured'


def dark(labels=None, **fields):
    return node("a", labels=HAS_GPU | (labels or {}), **fields)


def daemon(name, waiting=None, restarts=0, init=None):
    container = {"name": init or "main", "restartCount": restarts, "state": {"waiting": {"reason": waiting}}}
    field = "initContainerStatuses" if init else "containerStatuses"
    status = {"conditions": [], field: [container]} if waiting else {}
    return owned_by(pod(f"{name}-x", on="a", status=status), "DaemonSet", name)


def sandbox(name, message):
    return event(daemon(name), "FailedCreatePodSandBox", message)


CRASHING = {"waiting": "CrashLoopBackOff", "restarts": 4}
BREAKS = {
    "unready": ([dark(ready=False)], "the node is not ready", "describe node a"),
    "discovery": (
        [node("a", labels={"cloud.google.com/gke-accelerator": "nvidia-l4"}), daemon("nfd-worker", **CRASHING)],
        "runs feature discovery",
        "logs nfd-worker-x",
    ),
    "operands": ([dark({"nvidia.com/gpu.deploy.operands": "false"})], "operands=false", "operands=true --overwrite"),
    "upgrade": ([dark({"nvidia.com/gpu-driver-upgrade-state": "drain-required"})], "drain-required", "get events"),
    "mig": ([dark({"nvidia.com/mig.config.state": "failed"})], "MIG layout", "mig.config=all-disabled"),
    "driver image": ([dark(), daemon(DRIVER, "ImagePullBackOff")], "cannot pull example.com/app:1", "OS"),
    "driver before plugin": (
        [dark(), daemon(PLUGIN, **CRASHING), daemon(DRIVER, **CRASHING)],
        "runs the driver, keeps failing",
        f"logs {DRIVER}-x -c main --previous",
    ),
    "driver on the host": (
        [dark({"nvidia.com/gpu.deploy.driver": "false"}), daemon(TOOLKIT, **CRASHING)],
        "runs the container toolkit",
        f"logs {TOOLKIT}-x",
    ),
    "validator": (
        [dark(), daemon(DRIVER), daemon(VALIDATOR, **CRASHING, init="cuda-validation"), sandbox(VALIDATOR, NO_RUNTIME)],
        "Fabric Manager",
        "-c cuda-validation",
    ),
    "runtime": ([dark(), daemon(PLUGIN, "PodInitializing"), sandbox(PLUGIN, NO_RUNTIME)], NO_RUNTIME, "toolkit"),
    "network": ([dark(), daemon(PLUGIN, "PodInitializing"), sandbox(PLUGIN, "no IP")], "no IP", "describe pod"),
    "taint": ([dark(taints=[GPU_TAINT]), daemon_set(PLUGIN)], "does not tolerate the node's taint", "tolerations:"),
    "selector": ([dark(), daemon_set(PLUGIN, nodeSelector={"gpu": "yes"})], "selects gpu=yes", "label"),
    "refused": (
        [dark(), daemon_set(PLUGIN), event(daemon_set(PLUGIN), "FailedCreate", "violates PodSecurity")],
        "violates PodSecurity",
        "message",
    ),
    "capacity": ([unhealthy("a", 2, 0), daemon(PLUGIN)], "none is allocatable", f"logs {PLUGIN}-x"),
    "empty pool": (
        [dark(), resource_slice("a", []), daemon("nvidia-dra-driver-gpu-kubelet-plugin")],
        "there are no devices",
        "delete pod nvidia-dra-driver",
    ),
    "silent plugin": ([dark(), daemon(DRIVER), daemon(PLUGIN)], "registered nothing", f"logs {PLUGIN}-x"),
    "no plugin": ([dark()], "no device plugin", "Install"),
}


@pytest.mark.parametrize(("objects", "what", "fix"), BREAKS.values(), ids=BREAKS)
def test_the_first_broken_link_is_named(gpuscale, objects, what, fix):
    found = answer(gpuscale, [objects, model()])
    assert found["cause"] == "gpus-not-advertised"
    assert what in found["summary"]
    assert fix in found["fix"]


def test_the_suggested_tolerations_let_the_plugin_on(gpuscale):
    host = dark(taints=[GPU_TAINT, {"key": "team", "value": "ml", "effect": "NoSchedule"}])
    fix = yaml.safe_load(answer(gpuscale, [host, daemon_set(PLUGIN), model()])["fix"].partition("\n")[2])
    assert "no pod of the device plugin" in answer(gpuscale, [host, daemon_set(PLUGIN, **fix), model()])["summary"]
