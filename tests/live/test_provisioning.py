"""ProvisioningRequests and gangs, with the test playing Kueue's part."""

import pytest

from tests.bed.control_plane import eventually
from tests.bed.crds import install_crds, provisioning_request_crd
from tests.builders import NVIDIA_CLASSES, ZONE, claim_template, pod_spec, pods, provisioning_request
from tests.live.scenes import NEVER, QUICK, SHORT_LEASE, all_running, bought, request_of, request_status, rules, sandbox

SLOW_TO_SHRINK = {**QUICK, "unneededTime": "1h"}


@pytest.fixture(autouse=True)
def definition(plane):
    install_crds(plane, [provisioning_request_crd()])


def test_a_request_goes_from_zero_through_a_restart_to_bound_pods(plane, run_controller):
    pool = sandbox("l4", gpus={"model": "L4", "via": "dra"}, driver="4s")
    configuration = pool, rules(provisioningRequests={"bookingTime": "6s"})
    first = run_controller(*configuration, flags=SHORT_LEASE)
    plane.create(*NVIDIA_CLASSES, claim_template("gpu"), *provisioning_request("train", 3, pod_spec(claim="gpu")))
    eventually(lambda: len(plane.nodes()) == 3, "the nodes to register")
    assert request_status(plane, "train", "Provisioned") == "False"
    first.kill()

    second = run_controller(*configuration, flags=SHORT_LEASE)
    eventually(lambda: request_status(plane, "train", "Provisioned") == "True", "the request to be provisioned")
    assert len(plane.client.items("/apis/resource.k8s.io/v1/resourceslices")) == 3
    details = request_of(plane, "train")["status"]["provisioningClassDetails"]
    consumes = {"autoscaling.x-k8s.io/consume-provisioning-request": "train"}
    plane.create(*pods("train", 3, owner=None, claim="gpu", annotations=consumes, nodeSelector=details))
    assert len(set(all_running(plane, 3).values())) == 3
    eventually(lambda: request_status(plane, "train", "BookingExpired"), "the booking to end")
    conditions = [each["type"] for each in request_of(plane, "train")["status"]["conditions"]]
    assert conditions == ["Accepted", "Provisioned", "BookingExpired"]
    assert (details, bought(first, second)) == ({"gpuscale.dev/group": "l4"}, {"l4": 3})


def test_one_that_cannot_be_completed_leaves_no_node_behind(plane, run_controller):
    controller = run_controller(sandbox("l4", gpus={"count": 1}, provider={"stock": 2}), rules(SLOW_TO_SHRINK))
    plane.create(*provisioning_request("train", 3, pod_spec(gpus=1), parameters={"ValidUntilSeconds": "5"}))
    eventually(lambda: request_status(plane, "train", "Failed"), "the request to fail")
    eventually(lambda: sum(each["nodes"] for each in controller.records("scale-down")) == 2, "its two nodes to go")
    eventually(lambda: not plane.nodes(), "no node to be left")
    assert request_status(plane, "train", "Provisioned") == "False"


@pytest.mark.parametrize("scale_down", [SLOW_TO_SHRINK, NEVER], ids=["shrinking", "never shrinking"])
def test_a_gang_moves_to_the_next_zone_on_a_stock_out(plane, run_controller, scale_down):
    zones = [
        sandbox(name, gpus={"count": 1}, template={"labels": {ZONE: name}}, provider=stock)
        for name, stock in (("a", {"stock": 2}), ("b", {}))
    ]
    controller = run_controller(*zones, rules(scale_down))
    plane.create(*pods("train", 4, owner=None, gpus=1, annotations={"gpuscale.dev/gang": "train"}))
    nodes = all_running(plane, 4).values()
    assert {each["metadata"]["labels"][ZONE] for each in plane.nodes() if each["metadata"]["name"] in nodes} == {"b"}
    assert bought(controller) == {"a": 4, "b": 4}
    eventually(lambda: len(plane.nodes()) == (6 if scale_down is NEVER else 4), "the first zone's nodes to go")
