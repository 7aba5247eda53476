"""Faults under which a busy machine could be ended, or machines bought in a loop."""

import json
import time

import pytest

from gpuscale.control.live.api_actions import ApiActions
from gpuscale.model.errors import ClusterError
from tests.bed.control_plane import eventually, free_port
from tests.bed.crds import install_crds
from tests.builders import budget, node, obj, pod
from tests.live.scenes import (
    QUICK,
    SHORT_LEASE,
    all_running,
    bought,
    bound,
    conditions,
    fetch,
    node_names,
    rules,
    sandbox,
    tainted,
)

DRAINING = "gpuscale.dev/draining"
L4 = {"model": "L4"}
RBAC = "rbac.authorization.k8s.io"

SHORT_WATCHES = """
from gpuscale.sources import following
following._WATCH_SECONDS, following._RECHECK_SECONDS = 3, 1
"""
SLOW_CLOUD = """
import time
from gpuscale.providers.sandbox.machines import Machines
from gpuscale.providers.sandbox.provider import Sandbox

report = Sandbox.report
Sandbox.report = lambda self: time.sleep(2) or report(self)
Machines._remove = lambda self, node: None  # its machines take for ever to shut down
"""
SMALLER_MACHINES = """
from gpuscale.model.quantity import Quantity
from gpuscale.providers.sandbox import machines

def smaller(group, build=machines.build_template):
    template = build(group)
    template.allocatable["cpu"] = Quantity("95500m")
    return template

machines.build_template = smaller
"""


def machines(plane, group):
    return json.loads(
        plane.client.get(f"/api/v1/namespaces/default/configmaps/gpuscale-sandbox-{group}")["data"]["machines"]
    )


@pytest.fixture
def account(plane):
    """Gives its kubeconfig, and a function that sets its verbs on nodes. It may do all else."""
    core = [each["name"] for each in plane.client.get("/api/v1")["resources"] if each["name"] != "nodes"]
    others = [group["name"] for group in plane.client.get("/apis")["groups"]]

    def rights(*verbs):
        return [
            {"apiGroups": [""], "resources": core, "verbs": ["*"]},
            {"apiGroups": others, "resources": ["*"], "verbs": ["*"]},
            {"apiGroups": [""], "resources": ["nodes"], "verbs": list(verbs)},
        ]

    role = obj(f"{RBAC}/v1", "ClusterRole", "limited", rules=rights("*"))
    subjects = [{"kind": "ServiceAccount", "name": "limited", "namespace": "default"}]
    reference = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "limited"}
    binding = obj(f"{RBAC}/v1", "ClusterRoleBinding", "limited", subjects=subjects, roleRef=reference)
    made = obj("v1", "ServiceAccount", "limited"), role, binding
    plane.create(*made)
    yield (
        plane.kubeconfig_for("limited"),
        lambda *verbs: plane.client.patch(plane.path(role), {"rules": rights(*verbs)}),
    )
    for each in made:
        plane.client.delete(plane.path(each))


def test_losing_list_on_nodes_ends_no_machine_and_shows_in_health(plane, run_controller, account, at_start_up):
    at_start_up(SHORT_WATCHES)
    (kubeconfig, allow), port = account, free_port()
    configuration = sandbox("l4", gpus=L4), rules(maxNodeProvisionTime="4s")
    controller = run_controller(*configuration, flags=[f"--listen=127.0.0.1:{port}"], kubeconfig=kubeconfig)
    plane.create(pod("training", owner=None, gpus=1))
    before = all_running(plane, 1), machines(plane, "l4")

    allow("get", "create", "patch", "delete")
    eventually(lambda: any(r["resource"] == "nodes" for r in controller.records("cannot watch")), "the refusal")
    time.sleep(8)  # twice the time after which a machine with no node is deleted
    assert (bound(plane), machines(plane, "l4")) == before
    assert (fetch(port, "/readyz"), fetch(port, "/healthz")) == (None, "ok\n")
    assert 'gpuscale_watch_broken{resource="nodes"} 1.0' in fetch(port, "/metrics")

    allow("*")
    eventually(lambda: fetch(port, "/readyz"), "readiness")
    plane.client.delete("/api/v1/namespaces/default/pods/training", gracePeriodSeconds=0)
    eventually(lambda: not plane.nodes(), "the idle node to go")


def test_a_restart_while_a_machine_shuts_down_lets_no_pod_onto_it(plane, run_controller, at_start_up):
    at_start_up(SLOW_CLOUD)
    first = run_controller(sandbox("l4", gpus=L4), rules(), flags=SHORT_LEASE)
    plane.create(pod("first", owner=None, gpus=1))
    (dying,) = all_running(plane, 1).values()
    plane.client.delete("/api/v1/namespaces/default/pods/first", gracePeriodSeconds=0)
    eventually(lambda: first.records("scale-down"), "the deletion")
    first.kill()

    plane.create(pod("training", owner=None, gpus=1))
    run_controller(sandbox("l4", gpus=L4), rules(), flags=SHORT_LEASE)
    assert all_running(plane, 1)["training"] != dying
    assert tainted(plane, DRAINING) == [dying]


def test_machines_with_less_cpu_than_declared_are_bought_once(plane, run_controller, at_start_up, gpuscale):
    at_start_up(SMALLER_MACHINES)
    install_crds(plane)
    controller = run_controller()
    declared = {"allocatable": {"cpu": "96", "memory": "1Ti"}}
    plane.create(rules(), sandbox("big", gpus=L4, template=declared), pod("training", owner=None, cpu="96"))
    eventually(lambda: controller.records("scale-down") and not plane.nodes(), "the node to come and go")
    eventually(lambda: any("95500m" in e["message"] for e in plane.events("NotTriggerScaleUp")), "the pod to be told")

    assert (bought(controller), machines(plane, "big")["made"]) == ({"big": 1}, 1)
    assert conditions(plane, "big")["TemplateMatches"]["message"] == "node big-0 came with cpu 95500m, not 96"
    plan = gpuscale("plan", "--kubeconfig", plane.kubeconfig, "-o", "json").json
    assert (plan["scaleUp"], plan["waiting"][0]["cause"]) == ([], "no-group-fits")


def test_pods_that_arrive_during_a_drain_get_its_nodes(plane, run_controller):
    controller = run_controller(
        sandbox("l4", gpus=L4, provider={"stock": 2}), rules({**QUICK, "delayAfterTaint": "1h"})
    )
    plane.create(*(pod(f"old-{i}", owner=None, gpus=1) for i in range(2)))
    nodes = sorted(all_running(plane, 2).values())
    plane.client.delete("/api/v1/namespaces/default/pods", gracePeriodSeconds=0)
    eventually(lambda: len(tainted(plane, DRAINING)) == 2, "two drains")

    plane.create(*(pod(f"new-{i}", owner=None, gpus=1) for i in range(2)))
    assert sorted(all_running(plane, 2).values()) == nodes == node_names(plane)
    assert (bought(controller), controller.records("scale-down")) == ({"l4": 2}, [])


def test_a_pod_whose_scheduler_is_absent_does_not_keep_its_node(plane, run_controller, at_start_up, gpuscale):
    at_start_up("from gpuscale.control import batching; batching._SCHEDULER_PATIENCE = 1")
    install_crds(plane)
    controller = run_controller()
    plane.create(
        rules(maxNodeProvisionTime="4s"), sandbox("l4", gpus=L4), pod("p", owner=None, gpus=1, schedulerName="gone")
    )
    eventually(lambda: controller.records("scale-down") and not plane.nodes(), "the node to come and go")
    (answer,) = gpuscale("why", "p", "--kubeconfig", plane.kubeconfig, "-o", "json").json["pods"]
    assert "gone never looked at it" in answer["autoscaling"]["summary"]
    assert bought(controller) == {"l4": 1}


def test_an_eviction_holds_only_for_the_pod_as_it_was_read_and_tells_a_budget_apart(plane):
    plane.create(node("n"), pod("p", on="n", owner=None, labels={"app": "p"}))
    path, actions = "/api/v1/namespaces/default/pods/p", ApiActions(plane.client)
    (stale,) = actions.read_pods("n")
    plane.client.patch(f"{path}/status", {"status": pod("p", on="n")["status"]})
    with pytest.raises(ClusterError, match="ResourceVersion"):
        actions.evict(*stale)
    plane.create(budget("p", {"app": "p"}, minAvailable=1))
    assert not actions.evict(*actions.read_pods("n")[0])
    assert "deletionTimestamp" not in plane.client.get(path)["metadata"]
