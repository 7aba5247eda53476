"""What the live tests of `run` share."""

import urllib.request

from tests.bed.control_plane import eventually
from tests.builders import GPU_TAINT, group, policy

QUICK = {"unneededTime": "1s", "delayAfterAdd": "0", "delayAfterTaint": "500ms", "delayAfterFailure": "1h"}
NEVER = {"enabled": False}
SHORT_LEASE = ("--lease-duration=3s",)


def sandbox(
    name, price=1.0, gpus=None, boot="200ms", driver="300ms", provider=None, tainted=False, template=None, **spec
):
    settings = {"sandbox": {"bootTime": boot, "driverTime": driver, **(provider or {})}}
    template = {**({"taints": [GPU_TAINT]} if tainted else {}), **(template or {})}
    return group(name, price, gpus, template, provider=settings, **spec)


def rules(scale_down=QUICK, **spec):
    return policy(scaleDown=scale_down, **{"scanInterval": "1s", **spec})


def bound(plane, selector=""):
    living = (pod for pod in plane.pods(selector) if "deletionTimestamp" not in pod["metadata"])
    return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in living if pod["status"]["phase"] == "Running"}


def all_running(plane, count, selector="", seconds=60):
    eventually(lambda: len(bound(plane, selector)) == count, f"{count} running pods", seconds)
    return bound(plane, selector)


def node_names(plane, selector=""):
    return sorted(node["metadata"]["name"] for node in plane.nodes(selector))


def tainted(plane, prefix="gpuscale.dev/", effect="NoSchedule"):
    return [
        n["metadata"]["name"]
        for n in plane.nodes()
        if any(t["key"].startswith(prefix) and t["effect"] == effect for t in n["spec"].get("taints", ()))
    ]


def bought(*controllers):
    """How many nodes each group was asked for, in all."""
    total = {}
    for record in (record for each in controllers for record in each.records("scale-up")):
        total[record["group"]] = total.get(record["group"], 0) + record["nodes"]
    return total


def scale(plane, name, replicas):
    plane.client.patch(f"/apis/apps/v1/namespaces/default/deployments/{name}", {"spec": {"replicas": replicas}})


def conditions(plane, name):
    status = plane.client.get(f"/apis/gpuscale.dev/v1alpha1/nodegroups/{name}").get("status", {})
    return {each["type"]: each for each in status.get("conditions", ())}


def fetch(port, path):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}{path}"
        ) as reply:
            return reply.read().decode()
    except OSError:
        return None


def request_of(plane, name):
    return plane.client.get(f"/apis/autoscaling.x-k8s.io/v1/namespaces/default/provisioningrequests/{name}")


def request_status(plane, name, condition):
    found = request_of(plane, name).get("status", {}).get("conditions", ())
    return next((each["status"] for each in found if each["type"] == condition), None)
