from tests.bed.control_plane import eventually
from tests.builders import GPU_TAINT, NVIDIA_CLASSES, TOLERATE_GPU, claim_template, deployment
from tests.live.scenes import NEVER, all_running, node_names, rules, sandbox


def test_the_simulator_buys_what_a_real_cluster_does(plane, run_controller, gpuscale):
    tainted = {"taints": [GPU_TAINT]}
    configuration = [
        sandbox("cpu", 1),
        sandbox("h100", 30, {"model": "H100", "count": 8}, template=tainted),
        sandbox("spot", 2, {"model": "L4", "count": 2, "via": "dra"}, template=tainted, provider={"stock": 1}),
        sandbox("l4", 3, {"model": "L4", "count": 2, "via": "dra"}, template=tainted),
        rules(NEVER),
    ]
    work = [
        *NVIDIA_CLASSES,
        claim_template("gpu"),
        deployment("web", 3, cpu="20"),
        deployment("tune", 4, gpus=2, tolerations=TOLERATE_GPU),
        deployment("train", 1, gpus=8, tolerations=TOLERATE_GPU),
        deployment("model", 5, claim="gpu", tolerations=TOLERATE_GPU),
    ]
    [simulated] = gpuscale("simulate", "-f", configuration, "-f", work, "-o", "json").json["policies"]

    plane.create(*work)
    eventually(lambda: sum(bool(pod["status"].get("conditions")) for pod in plane.pods()) == 13, "the pods to wait")
    run_controller(*configuration)
    all_running(plane, 13)
    real = {name: len(node_names(plane, f"gpuscale.dev/group={name}")) for name in ("cpu", "h100", "spot", "l4")}
    assert {each["group"]: each["nodesAdded"] for each in simulated["groups"]} == real
    assert real == {"cpu": 3, "h100": 2, "spot": 1, "l4": 2}
    assert simulated["neverServed"] == []
