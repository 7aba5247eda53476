"""`gpuscale run` on a paused MachineDeployment, with a stand-in for Cluster API's controllers."""

import pytest

from tests.bed.control_plane import eventually
from tests.builders import group, node, pod
from tests.live.scenes import node_names, rules, tainted
from tests.providers.beds import cluster_api, provider_for
from tests.providers.cluster_api_controllers import PAUSED

__all__ = ["cluster_api"]

PROTECTED = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
PAUSES = {
    "annotation": ({"metadata": {"annotations": {PAUSED: ""}}}, {"metadata": {"annotations": {PAUSED: None}}}),
    "spec": (
        {"spec": {"paused": True, "template": {"spec": {"version": "v1.35.0"}}}},
        {"spec": {"paused": False, "template": {"spec": None}}},
    ),
}


@pytest.mark.parametrize(("pause", "resume"), PAUSES.values(), ids=PAUSES)
def test_a_paused_pool_loses_nothing_and_its_empty_node_goes_afterwards(
    plane, run_controller, cluster_api, pause, resume
):
    spec = cluster_api.add_group("pool")
    provider_for(spec, cluster_api).grow(3)
    cluster_api.settle()
    (pool,) = cluster_api.all("machinedeployments")

    def machines():
        return [machine["metadata"]["name"] for machine in cluster_api.all("machines")]

    def run_until(check, what):
        eventually(lambda: cluster_api.controllers.reconcile() or check(), what)

    def is_kept(name, words):
        events = plane.events("NotScaledDown")
        return any(event["involvedObject"]["name"] == name and words in event["message"] for event in events)

    # Left to choose, the stand-in deletes the first by name, and so a busy one.
    *busy, empty = everything = machines()
    plane.create(*(node(name, "pool", providerID=f"metal://{name}") for name in everything))
    plane.create(*(pod(f"job-{name}", on=name, owner=None, annotations=PROTECTED) for name in busy))
    eventually(lambda: not tainted(plane, ""), "the nodes to be ready")
    cluster_api.patch(pool, pause)

    controller = run_controller(group("pool", provider=spec), rules())
    run_until(lambda: is_kept(empty, "will not shrink") or controller.records("drain"), "a verdict on the empty node")
    assert (controller.records("drain"), machines()) == ([], everything)
    assert cluster_api.all("machinedeployments")[0]["spec"]["replicas"] == 3

    cluster_api.patch(pool, resume)
    run_until(lambda: empty not in machines(), "the empty node's Machine to go")
    plane.client.delete(f"/api/v1/nodes/{empty}")
    run_until(lambda: controller.records("scale-down"), "the deletion to be logged")
    assert controller.terminate() == 0
    cluster_api.settle()
    assert (machines(), node_names(plane), len(plane.pods())) == (busy, busy, 2)
    assert cluster_api.all("machinedeployments")[0]["spec"]["replicas"] == 2
