import itertools

import pytest

from gpuscale.kube.client import ApiError
from tests.bed.control_plane import eventually
from tests.builders import GPU, TOLERATE_GPU, node, pod

AIMED = {"owner": None, "nodeSelector": {"accelerator": "l4"}}


def asking(name, requests, limits):
    made = pod(name, **AIMED)
    made["spec"]["containers"][0]["resources"] = {"requests": requests, "limits": limits}
    return made


def schedule(plane, made):
    """The node that the real scheduler gives it, or its reason for giving none."""
    plane.create(made)

    def verdict():
        now = plane.client.get(plane.path(made))
        said = (each.get("message") for each in now["status"].get("conditions", ()) if each["type"] == "PodScheduled")
        return now["spec"].get("nodeName") or next(said, None)

    return eventually(verdict, f"a verdict on {made['metadata']['name']}")


def test_the_resource_gate(plane, gpuscale):
    host = node("gpu-0")
    plane.create(host)
    plane.kubectl("label", "node", "gpu-0", "accelerator=l4")
    plane.client.patch(plane.path(host, "status"), {"status": {"capacity": {GPU: "2"}, "allocatable": {GPU: "2"}}})
    eventually(lambda: not plane.nodes()[0]["spec"].get("taints"), "the node to lose its not-ready taint")

    with pytest.raises(ApiError, match="must be equal"):
        plane.create(asking("unequal", {GPU: "1"}, {GPU: "2"}))
    with pytest.raises(ApiError, match="must be an integer"):
        plane.create(asking("fraction", {}, {GPU: "500m"}))

    plane.create(asking("limits-alone", {}, {GPU: "1"}))
    eventually(lambda: plane.pods()[0]["spec"].get("nodeName") == "gpu-0", "the first pod to land")

    plane.kubectl("taint", "node", "gpu-0", f"{GPU}=present:NoSchedule")
    # The scheduler hears of nodes and of pods separately. A pod too large to land shows when it has seen the taint.
    probes = (pod(f"probe-{i}", cpu="1000", **AIMED) for i in itertools.count())
    eventually(lambda: "untolerated taint" in schedule(plane, next(probes)), "the scheduler to see the taint")
    plane.kubectl("delete", "pods", "--field-selector=spec.nodeName=")

    assert "untolerated taint" in schedule(plane, pod("cpu", **AIMED))
    assert schedule(plane, pod("tolerant", gpus=1, tolerations=TOLERATE_GPU, **AIMED)) == "gpu-0"
    assert f"Insufficient {GPU}" in schedule(plane, pod("next", gpus=1, tolerations=TOLERATE_GPU, **AIMED))

    live = ("--kubeconfig", plane.kubeconfig, "-o", "json")
    causes = {each["pod"]: each["cause"] for each in gpuscale("why", *live).json["pods"]}
    assert causes == {"default/cpu": "untolerated-taint", "default/next": "gpus-exhausted"}
    status = gpuscale("status", *live).json
    assert [status["totals"][name] for name in ("allocatable", "used", "pendingPods")] == [2, 2, 2]
    assert status["nodes"][0]["taints"] == [f"{GPU}=present:NoSchedule"]
