from tests.bed.control_plane import eventually
from tests.builders import (
    HOSTNAME,
    NVIDIA,
    NVIDIA_CLASSES,
    TOLERATE_GPU,
    claim,
    claim_template,
    deployment,
    device_class,
    mig_request,
    node,
    obj,
    pod,
    request,
)
from tests.live.scenes import NEVER, QUICK, all_running, bought, bound, node_names, rules, sandbox, scale, tainted

L4 = {"model": "L4", "via": "dra"}


def test_a_dra_pool_wakes_from_zero_and_returns(plane, run_controller):
    # With no hold, the nodes are Ready and open to pods well before their devices are.
    pool = sandbox("l4", gpus=L4, driver="4s", tainted=True, provider={"hold": False})
    controller = run_controller(pool, rules())
    plane.create(*NVIDIA_CLASSES, claim_template("gpu"), deployment("model", 3, claim="gpu", tolerations=TOLERATE_GPU))

    assert len(set(all_running(plane, 3).values())) == 3
    assert len(plane.nodes()) == 3
    scale(plane, "model", 0)
    eventually(lambda: not plane.nodes(), "the pool to return to zero")
    assert bought(controller) == {"l4": 3}
    assert len(plane.events("TriggeredScaleUp")) == 3
    assert not plane.client.items("/apis/resource.k8s.io/v1/resourceslices")
    assert controller.terminate() == 0


def test_dynamic_partitions_are_bought_by_the_gpu(plane, run_controller):
    controller = run_controller(
        sandbox("a100", gpus={"model": "A100-40GB", "count": 2, "via": "dra", "mig": "dynamic"}), rules(NEVER)
    )
    plane.create(*NVIDIA_CLASSES, claim_template("part", mig_request("1g.5gb")), deployment("small", 15, claim="part"))
    all_running(plane, 15)
    assert bought(controller) == {"a100": 2}


def test_a_wrong_guess_costs_one_node_even_across_a_restart(plane, run_controller):
    newer = f"device.attributes['{NVIDIA}'].driverVersion.isGreaterThan(semver('590.0.0'))"
    configuration = sandbox("l4", gpus=L4), rules()
    first = run_controller(*configuration)
    plane.create(*NVIDIA_CLASSES, claim_template("new", request(where=newer)), deployment("model", 4, claim="new"))
    eventually(lambda: first.records("scale-down"), "the node that showed the guess wrong to go")
    assert first.terminate() == 0
    told = len(plane.events("NotTriggerScaleUp"))

    second = run_controller(*configuration)
    eventually(lambda: len(plane.events("NotTriggerScaleUp")) >= told + 4, "the new controller's verdict")
    assert bought(first, second) == {"l4": 1}


def test_a_stock_out_falls_back_with_the_providers_words_on_the_pod(plane, run_controller):
    cheap = sandbox("spot", 1, {"model": "L4"}, provider={"stock": 1})
    run_controller(cheap, sandbox("on-demand", 3, {"model": "L4"}), rules(NEVER))
    plane.create(deployment("model", 3, gpus=1))
    all_running(plane, 3)
    assert node_names(plane) == ["on-demand-0", "on-demand-1", "spot-0"]
    assert "only 1 of 3 machines in stock" in plane.events("FailedScaleUp")[0]["message"]


def test_a_group_whose_driver_never_comes_up_is_stopped(plane, run_controller):
    broken = sandbox("broken", gpus={"model": "L4"}, provider={"driverFails": True}, maxNodeProvisionTime="3s")
    controller = run_controller(broken, rules(backoff={"initial": "1s", "maxFailedBoots": 2}))
    plane.create(deployment("model", gpus=1))
    eventually(
        lambda: any("it is stopped" in event["message"] for event in plane.events("NotTriggerScaleUp")), "a stop"
    )
    eventually(lambda: not plane.nodes(), "the failed nodes to go")
    assert bought(controller) == {"broken": 2}


def gang(size):
    marks = {
        "labels": {"kueue.x-k8s.io/pod-group-name": "train"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": str(size)},
    }
    return [pod(f"rank-{i}", owner=None, gpus=8, **marks) for i in range(size)]


def test_a_gang_gets_all_its_nodes_or_none(plane, run_controller):
    controller = run_controller(sandbox("h100", gpus={"model": "H100", "count": 8}, maxSize=3), rules(NEVER))
    plane.create(*gang(4))
    eventually(lambda: len(plane.events("NotTriggerScaleUp")) >= 4, "the refusal")
    assert bought(controller) == {}
    plane.client.delete("/api/v1/namespaces/default/pods")
    plane.create(*gang(3))
    all_running(plane, 3)
    assert bought(controller) == {"h100": 3}


def test_part_of_a_gangs_set_is_given_back(plane, run_controller):
    short = sandbox("h100", gpus={"model": "H100", "count": 8}, provider={"stock": 2})
    controller = run_controller(short, rules({"delayAfterTaint": "500ms"}))
    plane.create(*gang(3))
    eventually(lambda: len(controller.records("scale-down")) == 2, "the two nodes to be given back")
    assert {record["reason"] for record in controller.records("scale-down")} == {"incomplete-set"}
    assert not any("nodeName" in each["spec"] for each in plane.pods())


def test_a_multi_host_unit_comes_and_goes_whole(plane, run_controller):
    unit = {"size": 4, "resourceSlices": [{"driver": "tpu.example.com", "devices": [{"name": "slice-4x4"}]}]}
    controller = run_controller(sandbox("tpu", unit=unit), rules())
    apart = {"labelSelector": {"matchLabels": {"app": "train"}}, "topologyKey": HOSTNAME}
    workers = deployment(
        "train",
        3,
        resourceClaims=[{"name": "tpu", "resourceClaimName": "slice"}],
        affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
    )
    plane.create(device_class("tpu.example.com"), claim("slice", request("tpu", "tpu.example.com")), workers)
    all_running(plane, 3)
    eventually(
        lambda: any("spans it" in event["message"] for event in plane.events("NotScaledDown")), "the idle host to stay"
    )
    assert len(plane.nodes()) == 4
    scale(plane, "train", 0)
    eventually(lambda: not plane.nodes(), "the unit to go")
    assert bought(controller) == {"tpu": 4}


def test_a_preempted_pause_pod_brings_the_next_node_and_its_preemptor_none(plane, run_controller):
    controller = run_controller(sandbox("l4", gpus={"model": "L4"}), rules(NEVER))
    slow = {"sandbox.gpuscale.dev/stop-time": "3s"}
    plane.create(obj("scheduling.k8s.io/v1", "PriorityClass", "spare", value=-1))
    plane.create(deployment("pause", annotations=slow, gpus=1, priorityClassName="spare"))
    all_running(plane, 1)

    plane.create(pod("model", owner=None, gpus=1))
    all_running(plane, 2)
    assert bought(controller) == {"l4": 2}
    assert "for default/pause-" in controller.records("scale-up")[-1]["detail"]


def test_a_restarted_controller_releases_every_hold(plane, run_controller):
    configuration = sandbox("l4", gpus={"model": "L4"}, driver="1h"), rules(QUICK)
    first = run_controller(*configuration)
    plane.create(deployment("model", 2, gpus=1))
    eventually(lambda: len(tainted(plane)) == 2, "two held nodes")
    first.terminate()
    second = run_controller(*configuration)
    eventually(lambda: not tainted(plane), "their release")
    assert (bought(first, second), bound(plane)) == ({"l4": 2}, {})


def test_the_sandbox_refuses_a_cluster_with_other_nodes(plane, run_controller):
    plane.create(node("real", "l4"), pod("model", owner=None, gpus=1))
    refused = run_controller(sandbox("l4", gpus={"model": "L4"}), rules())
    assert refused.process.wait(60) == 2
    assert "--allow-sandbox-with-other-nodes" in refused.log.read_text()

    pool = sandbox("l4", gpus={"model": "L4"}, maxNodeProvisionTime="5s", scaleDown={"unreadyTime": "0"})
    told = run_controller(pool, rules(), flags=["--allow-sandbox-with-other-nodes"])
    eventually(lambda: any("node real is kept" in record["detail"] for record in told.records("notice")), "the notice")
    assert "real" in node_names(plane)
    assert "real" not in tainted(plane)
