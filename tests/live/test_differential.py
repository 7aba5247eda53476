"""The model against the real kube-scheduler.

A scheduler extender sees exactly the nodes that passed every filter. This one notes them for the pods under test, and
turns them all down, so that asking changes nothing.
"""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.bed.control_plane import ControlPlane, eventually
from tests.random_clusters import DRA_OBJECTS, random_node, random_pod

PASSED = {}


class Extender(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        meta, nodes = asked["Pod"]["metadata"], asked["NodeNames"]
        if meta["name"].startswith("asked-"):
            PASSED[meta["uid"]], nodes = sorted(nodes), []
        body = json.dumps({"NodeNames": nodes}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def observed(programs, tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Extender) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        extender = {
            "urlPrefix": f"http://127.0.0.1:{server.server_port}",
            "filterVerb": "filter",
            "nodeCacheCapable": True,
        }
        plane = ControlPlane(programs, tmp_path_factory.mktemp("plane"), scheduler={"extenders": [extender]})
        try:
            plane.start()
            yield plane
        finally:
            plane.stop()
            server.shutdown()


def judged(plane):
    """Every pod, once the scheduler has bound it or turned it down."""

    def settled():
        pods = plane.pods()
        return (
            all(any(c["type"] == "PodScheduled" for c in pod["status"].get("conditions", ())) for pod in pods) and pods
        )

    return eventually(settled, "the scheduler")


def create_when_ready(plane, pods):
    """Behind a gate until their claims exist, so that the scheduler's first verdict is its real one."""
    plane.create(*(pod | {"spec": pod["spec"] | {"schedulingGates": [{"name": "example.com/wait"}]}} for pod in pods))
    eventually(
        lambda: all("resourceClaimStatuses" in p["status"] for p in plane.pods() if "resourceClaims" in p["spec"]),
        "claims",
    )
    for pod in pods:
        plane.client.patch(plane.path(pod, "status"), {"status": {"conditions": None}})
        plane.client.patch(plane.path(pod), {"spec": {"schedulingGates": None}})


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_each_pod_fits_the_nodes_that_the_scheduler_says(observed, gpuscale, seed):
    plane, dice = observed, random.Random(seed)
    plane.wipe()
    plane.create(*DRA_OBJECTS, *(each for i in range(14) for each in random_node(dice, f"node-{i}")))
    eventually(lambda: "not-ready" not in json.dumps(plane.nodes()), "the nodes")
    create_when_ready(plane, [random_pod(dice, f"placed-{i}", owner=None) for i in range(35)])
    for pod in judged(plane):
        if "nodeName" not in pod["spec"]:
            plane.client.delete(plane.path(pod | {"apiVersion": "v1", "kind": "Pod"}), gracePeriodSeconds=0)
    claims = "/apis/resource.k8s.io/v1/resourceclaims"
    eventually(lambda: all("allocation" in each["status"] for each in plane.client.items(claims)), "spare claims to go")

    create_when_ready(plane, [random_pod(dice, f"asked-{i}", owner=None) for i in range(70)])
    asked = [pod["metadata"] for pod in judged(plane) if pod["metadata"]["name"].startswith("asked-")]
    scheduler = {f"default/{meta['name']}": PASSED.get(meta["uid"], []) for meta in asked}
    answers = gpuscale("why", "--kubeconfig", plane.kubeconfig, "-o", "json").json["pods"]
    assert {answer["pod"]: answer["fits"] for answer in answers} == scheduler
    assert 10 < sum(map(bool, scheduler.values())) < 70
