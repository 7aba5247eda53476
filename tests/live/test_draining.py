import json

from tests.bed.control_plane import eventually
from tests.builders import HOSTNAME, budget, deployment, pod
from tests.live.scenes import NEVER, QUICK, SHORT_LEASE, all_running, bought, bound, node_names, rules, sandbox, tainted

DRAINING = "gpuscale.dev/draining"


def pool(**spec):
    return sandbox("h100", gpus={"model": "H100", "count": 8}, **spec)


def spread_thinly(plane, run_controller, nodes, **fields):
    """One one-GPU replica on each of these eight-GPU nodes, with no controller left running."""
    setup = run_controller(pool(minSize=nodes), rules(NEVER))
    eventually(lambda: len(plane.nodes()) == nodes and not tainted(plane, ""), "the nodes")
    eventually(lambda: all("nvidia.com/gpu" in node["status"]["allocatable"] for node in plane.nodes()), "their GPUs")
    apart = {
        "maxSkew": 1,
        "topologyKey": HOSTNAME,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": "model"}},
    }
    plane.create(deployment("model", nodes, gpus=1, topologySpreadConstraints=[apart], **fields))
    assert len(set(all_running(plane, nodes).values())) == nodes
    assert setup.terminate() == 0


def test_evicted_pods_are_placed_again_with_no_new_node(plane, run_controller):
    spread_thinly(plane, run_controller, 4)
    controller = run_controller(pool(), rules())
    eventually(lambda: len(plane.nodes()) == 1, "three nodes to go")
    assert set(all_running(plane, 4).values()) == set(node_names(plane))
    assert bought(controller) == {}
    assert len(controller.records("eviction")) == 3


def test_a_budget_blocks_a_drain_until_it_is_loosened(plane, run_controller):
    spread_thinly(plane, run_controller, 2)
    plane.create(budget("model", {"app": "model"}, minAvailable=2))
    controller = run_controller(pool(), rules())
    eventually(
        lambda: any("default/model allows 0" in e["message"] for e in plane.events("NotScaledDown")), "the reason"
    )
    assert (len(plane.nodes()), controller.records("drain")) == (2, [])

    plane.client.patch("/apis/policy/v1/namespaces/default/poddisruptionbudgets/model", {"spec": {"minAvailable": 1}})
    eventually(lambda: len(plane.nodes()) == 1, "a node to go")
    all_running(plane, 2)


def test_a_budget_that_tightens_after_the_taint_saves_the_node(plane, run_controller):
    spread_thinly(plane, run_controller, 2)
    before = bound(plane)
    controller = run_controller(pool(), rules({**QUICK, "delayAfterTaint": "1h"}))
    eventually(lambda: tainted(plane, DRAINING), "the taint")
    plane.create(budget("model", {"app": "model"}, minAvailable=2))
    eventually(lambda: controller.records("drain-abandoned") and not tainted(plane), "the drain to be abandoned")
    assert bound(plane) == before


def test_a_protected_pod_that_lands_during_the_wait_saves_its_node(plane, run_controller):
    spread_thinly(plane, run_controller, 2)
    controller = run_controller(pool(), rules({**QUICK, "delayAfterTaint": "10s"}))
    (doomed,) = eventually(lambda: tainted(plane, DRAINING), "the taint")
    plane.create(pod("checkpoint", on=doomed, owner=None, annotations={"karpenter.sh/do-not-disrupt": "true"}))
    (record,) = eventually(lambda: controller.records("drain-abandoned"), "the drain to be abandoned")
    assert "do-not-disrupt" in record["detail"]
    eventually(lambda: doomed not in tainted(plane), "the taint to go")
    assert all_running(plane, 3)["checkpoint"] == doomed


def test_a_pod_that_takes_longer_to_stop_than_the_drain_timeout_is_waited_for(plane, run_controller):
    slow = {"sandbox.gpuscale.dev/stop-time": "6s"}
    spread_thinly(plane, run_controller, 2, annotations=slow, terminationGracePeriodSeconds=3600)
    controller = run_controller(pool(), rules({**QUICK, "drainTimeout": "4s"}))
    (evicted,) = eventually(lambda: [p for p in plane.pods() if "deletionTimestamp" in p["metadata"]], "the eviction")
    eventually(lambda: controller.records("scale-down"), "the deletion")
    assert not plane.client.find(f"/api/v1/namespaces/default/pods/{evicted['metadata']['name']}")
    assert (len(controller.records("eviction")), controller.records("drain-abandoned")) == (1, [])


def test_a_controller_killed_in_mid_drain_leaves_no_node_tainted(plane, run_controller):
    spread_thinly(plane, run_controller, 3)
    before = bound(plane)
    killed = run_controller(pool(), rules({**QUICK, "delayAfterTaint": "1h"}), flags=SHORT_LEASE)
    eventually(lambda: len(tainted(plane, DRAINING)) == 2, "two drains")
    killed.kill()
    run_controller(pool(), rules({"unneededTime": "1h"}), flags=SHORT_LEASE)
    eventually(lambda: not tainted(plane), "the taints to go")
    assert bound(plane) == before


def test_sigterm_takes_the_taints_off_and_hands_the_lease_over(plane, run_controller, gpuscale):
    spread_thinly(plane, run_controller, 2)
    controller = run_controller(pool(), rules({**QUICK, "delayAfterTaint": "1h"}))
    (doomed,) = eventually(lambda: tainted(plane, DRAINING), "the taint")
    eventually(
        lambda: "unneededSince" in json.dumps(plane.client.items("/api/v1/namespaces/default/configmaps")), "status"
    )
    answer = gpuscale("why", f"node/{doomed}", "--kubeconfig", plane.kubeconfig, "-f", [pool()], "-o", "json").json
    assert "it will go in" in answer["nodes"][0]["summary"]

    assert controller.terminate() == 0
    assert not tainted(plane)
    assert not plane.client.get("/apis/coordination.k8s.io/v1/namespaces/default/leases/gpuscale")["spec"].get(
        "holderIdentity"
    )
