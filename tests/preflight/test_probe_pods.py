import subprocess

import pytest

from gpuscale.probing import nvidia_smi
from gpuscale.probing.attempts import AttemptPlanner, Wishes
from gpuscale.probing.probe_pods import Request, own_spec
from tests.builders import GPU, NOW_SECONDS, NVIDIA_CLASSES, group, node, obj, pod, snapshot_of

SLICED = {"nvidia.com/gpu.count": "1", "nvidia.com/gpu.replicas": "4"}
MIXED = {"nvidia.com/mig-1g.5gb": "1", "nvidia.com/mig-3g.20gb": "1"}


def attempts(*objects, **wishes):
    planner = AttemptPlanner(snapshot_of(*objects), Wishes("default", 60, **wishes), "resource.k8s.io/v1", NOW_SECONDS)
    return list(planner.attempts())


@pytest.mark.parametrize(
    "objects, wanted",
    [
        ([node("a", gpus=4), pod("p", on="a", gpus=1)], Request(GPU, amount=3)),
        ([node("a", gpus=4, labels=SLICED)], Request(GPU)),
        ([node("a", resources={"amd.com/gpu": "2"})], Request("amd.com/gpu", amount=2)),
        (
            [node("a", resources=MIXED), pod("p", on="a", limits={"nvidia.com/mig-1g.5gb": "1"})],
            Request("nvidia.com/mig-3g.20gb"),
        ),
    ],
)
def test_asks_each_node_for_what_it_has_free(objects, wanted):
    (attempt,) = attempts(node("cpu"), *objects, every_node=True)
    assert (attempt.request, attempt.hopeless) == (wanted, None)


def test_only_a_probe_that_may_bring_a_node_is_free_to_go_anywhere():
    cluster = [node("cpu"), node("a", gpus=1), obj("node.k8s.io/v1", "RuntimeClass", "nvidia", handler="nvidia")]
    (tied,), (free,) = attempts(*cluster), attempts(*cluster, allow_scale_up=True)
    (term,) = next(iter(tied.manifest["spec"]["affinity"]["nodeAffinity"].values()))["nodeSelectorTerms"]
    assert term == {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
    assert tied.manifest["spec"]["runtimeClassName"] == "nvidia"
    assert ("affinity" in free.manifest["spec"], free.manifest["metadata"]["annotations"]) == (False, {})


def test_with_no_node_it_asks_for_what_a_group_would_offer():
    (attempt,) = attempts(group("l4", gpus={"model": "L4", "via": "dra"}), *NVIDIA_CLASSES, allow_scale_up=True)
    assert attempt.request == Request(device_class="gpu.nvidia.com")


@pytest.mark.parametrize("asked", [Request(GPU), Request(device_class="ours")])
def test_the_pods_script_writes_what_the_parser_reads(tmp_path, asked):
    (tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\necho 'WARNING: infoROM is corrupted' >&2\necho 'A100, [N/A], 550.54.15'"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    script = own_spec("p", asked, "image", (), "")["containers"][0]["command"][-1]
    log = tmp_path / "log"
    subprocess.run(
        ["/bin/sh", "-c", script.replace("/dev/termination-log", str(log))], env={"PATH": tmp_path}, check=True
    )
    assert nvidia_smi.parse(log.read_text()) == [("A100", None, "550.54.15")]
    assert nvidia_smi.complaint(log.read_text()) == "WARNING: infoROM is corrupted"
