"""What a tenant can store in the fields that the API server does not look into."""

import msgspec

from tests.bed.control_plane import eventually
from tests.builders import NVIDIA, NVIDIA_CLASSES, claim, claim_template, deployment, pod
from tests.live.scenes import all_running, bought, node_names, rules, sandbox, scale, tainted
from tests.sources.odd_json import ODD, nested, with_raw


def odd_claim(name, parameters):
    made = claim(name)
    made["spec"]["devices"]["config"] = [{"opaque": {"driver": NVIDIA, "parameters": msgspec.Raw(parameters)}}]
    return made


def test_deep_objects_stop_no_watch_and_drain_no_node(plane, run_controller, gpuscale, tmp_path):
    configuration = [sandbox("l4", gpus={"model": "L4", "via": "dra"}), rules()]
    controller = run_controller(*configuration)
    plane.create(*NVIDIA_CLASSES, claim_template("gpu"), deployment("model", claim="gpu"))
    all_running(plane, 1)

    plane.create(odd_claim("deep", nested(1100)), odd_claim("half", ODD["half a character"]))
    deep = pod("deep", on="l4-0", owner=None)
    plane.client.create(plane.path(deep, named=False), msgspec.Raw(with_raw(deep, nested(1100))))
    for stored in (claim("deep"), deep):
        assert b'{"f:a":' * 1100 in plane.client.read("GET", plane.path(stored))
    assert len(plane.client.list_raw("/api/v1/pods", fieldSelector="spec.nodeName=l4-0")[0]) == 2

    # The second pod's claim comes after the deep one. Were it not seen, its node would read as idle.
    scale(plane, "model", 2)
    placed = all_running(plane, 2, "app=model")
    flags = "--kubeconfig", plane.kubeconfig, "-f", configuration
    dump = tmp_path / "dump.json"
    dump.write_text(plane.kubectl("get", "nodes,pods,resourceclaims,resourceslices,deviceclasses", "-o", "json"))
    for source in (flags, ("--from", dump, "-f", configuration)):
        kept = gpuscale("plan", *source, "-o", "json").json["kept"]
        assert [each["cause"] for each in kept] == ["utilized", "utilized"]
        assert "l4-1" in gpuscale("status", *source).out
        assert "deep" in gpuscale("why", "pod/deep", *source).out

    # A node that does become idle goes, so by then the controller has had the time to drain the others.
    plane.create(deployment("brief", claim="gpu"))
    all_running(plane, 1, "app=brief")
    scale(plane, "brief", 0)
    eventually(lambda: node_names(plane) == ["l4-0", "l4-1"], "the idle node to go")
    assert (all_running(plane, 2, "app=model"), tainted(plane), bought(controller)) == (placed, [], {"l4": 3})
    assert not controller.records("cannot watch")
