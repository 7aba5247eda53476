"""Judging a pod on a few nodes of each set answers as judging it on every node does."""

import random

import pytest

from gpuscale.diagnosis import node_verdicts
from gpuscale.diagnosis.alike_nodes import AlikeNodes, NodeSet
from gpuscale.diagnosis.explainer import Explainer
from tests.builders import (
    GPU_TAINT,
    HOSTNAME,
    NOW_SECONDS,
    TOLERATE_GPU,
    ZONE,
    device,
    gpu,
    holder,
    node,
    obj,
    pod,
    resource_slice,
    snapshot_of,
)
from tests.diagnosis.scenes import MOUNT, volume, with_port
from tests.random_clusters import DRA_OBJECTS, random_pod
from tests.scheduling.test_gpu_sharing import hami, hami_node, kai, on_card

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ROOT = "resource.kubernetes.io/pcieRoot"


def affinity(operator, *names):
    term = {"matchExpressions": [{"key": HOSTNAME, "operator": operator, "values": list(names)}]}
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}


def cluster(seed, size=24):
    draw, objects = random.Random(seed), []
    for name in (f"n{i}" for i in range(size)):
        gpus = draw.choice((0, 4, 4, 8))
        objects.append(node(name, gpus=gpus, labels={ZONE: draw.choice("ab")}, taints=draw.choice(([], [GPU_TAINT]))))
        drivers = [{"name": "disks", "allocatable": {"count": draw.choice((0, 1))}}]
        objects.append(obj("storage.k8s.io/v1", "CSINode", name, spec={"drivers": drivers}))
        amounts = {"cpu": str(draw.randint(8, 31)), "memory": f"{draw.randint(1, 127)}Gi"}
        objects.append(pod(f"on-{name}", on=name, gpus=draw.randint(gpus // 2, gpus), **amounts))
    rules = [{}, {}, {"nodeSelector": {ZONE: "a"}}, {"nodeSelector": {ZONE: "c"}}, {"nodeSelector": {HOSTNAME: "n1"}}]
    rules += affinity("In", "n2", "n3", "gone"), affinity("NotIn", "n2") | {"nodeSelector": {HOSTNAME: "n4"}}
    rules += [{"volumes": MOUNT}] * 2
    objects += volume()[0], obj("v1", "PersistentVolume", "disk", spec={"csi": {"driver": "disks"}})
    for i in range(40):
        amounts = {"cpu": str(draw.randint(1, 34)), "memory": f"{draw.randint(1, 130)}Gi", "gpus": draw.randint(0, 5)}
        status = {"nominatedNodeName": "n5"} if i == 0 else {}
        objects.append(
            pod(f"p{i}", tolerations=draw.choice(([], TOLERATE_GPU)), status=status, **amounts, **draw.choice(rules))
        )
    return snapshot_of(objects)


def dra_node(draw, name):
    """Nodes of one size, whose devices differ. Few have any free."""
    memory, faulty = draw.choice(("23034Mi", "80Gi")), {"taints": [{"key": "xid", "effect": "NoSchedule"}]}
    gpus = [
        gpu(f"gpu-{i}", memory, faulty if draw.random() < 0.02 else {}, uuid=f"{name}-{i}", **{ROOT: f"pci{i // 2}"})
        for i in range(draw.choice((0, 2, 2, 4)))
    ]
    nic = device("nic-0", **{ROOT: f"pci{draw.randrange(3)}"})
    held = [each["name"] for each in gpus if draw.random() < 0.8]
    user, claim = holder(f"holder-{name}", name, *held)
    slices = [resource_slice(name, gpus, of=1 + (draw.random() < 0.03)), resource_slice(name, [nic], "nic.example.com")]
    return [*slices, *([claim] if draw.random() < 0.03 else [user, claim] if held else [])]


def dra_cluster(seed, size=30):
    draw, objects = random.Random(seed), [DRA_OBJECTS]
    for name in (f"n{i}" for i in range(size)):
        objects += node(name, labels={ZONE: draw.choice("ab")}), dra_node(draw, name)
        if draw.random() < 0.1:
            del objects[-2]["metadata"]["labels"][HOSTNAME]
        app = {"app": draw.choice(("web", "db", "other"))}
        running = pod(f"on-{name}", on=name, cpu=str(draw.randint(20, 31)), labels=app)
        objects.append(with_port(running) if draw.random() < 0.5 else running)
    for i in range(60):
        status = {"nominatedNodeName": "n5"} if i == 0 else {}
        claim = {"claim": draw.choice(("one", "three", "large", "aligned"))} if draw.random() < 0.4 else {}
        made = random_pod(draw, f"p{i}", status=status, **claim)
        objects.append(with_port(made) if draw.random() < 0.2 else made)
    return snapshot_of(objects)


def shared_gpu_cluster(seed, size=24):
    draw, objects = random.Random(seed), []
    for name in (f"n{i}" for i in range(size)):
        if draw.random() < 0.6:
            objects.append(hami_node(name, devmem=draw.choice((16000, 24000)), health=draw.random() < 0.9))
            objects.append(on_card(f"on-{name}", name, draw.choice((8000, 14000, 15000))))
        else:
            objects += (
                node(name, gpus=1),
                kai(f"on-{name}", name, {"runai-gpu-group": name}, fraction=draw.choice((0.5, 0.8))),
            )
    for i in range(12):
        objects += (
            hami(f"h{i}", mem=2000 * i + 1000),
            kai(f"k{i}", fraction=(i + 1) / 14),
            pod(f"w{i}", gpus=1, cpu=str(i * 3 + 1)),
        )
    return snapshot_of(objects)


def judge_every_node(monkeypatch):
    monkeypatch.setattr(AlikeNodes, "sets_for", lambda self, _: [NodeSet([each]) for each in self._shapes])


def answers(snapshot):
    explainer = Explainer(snapshot, NOW_SECONDS)
    found = map(explainer.explain_pod, snapshot.pending_pods())
    return [
        (
            each.cause,
            each.summary,
            each.fits,
            {its.cause: its.nodes for its in each.rejected},
        )
        for each in found
    ]


@pytest.mark.parametrize(
    ("make", "seeds", "causes"), [(cluster, 8, 4), (dra_cluster, 16, 12), (shared_gpu_cluster, 6, 4)]
)
def test_the_answers_are_those_of_judging_every_node(make, seeds, causes, monkeypatch):
    snapshots = [make(seed) for seed in range(seeds)]
    quick = [each for snapshot in snapshots for each in answers(snapshot)]
    judge_every_node(monkeypatch)
    assert quick == [each for snapshot in snapshots for each in answers(snapshot)]
    assert len({cause for cause, *_ in quick}) >= causes


def declaring(name, feature):
    made = node(name)
    made["status"]["declaredFeatures"] = [feature]
    return made


def allocated_on(name):
    user, claim = holder(f"on-{name}", name, "gpu-0")
    sharer = pod(f"with-{name}", resourceClaims=[{"name": "gpu", "resourceClaimName": claim["metadata"]["name"]}])
    return node(name), resource_slice(name, [gpu()]), user, claim, sharer


TOLD_APART = {
    "declared features": [
        declaring("a", "Other"),
        declaring("b", "UserNamespacesHostNetworkSupport"),
        pod("p", hostNetwork=True, hostUsers=False),
    ],
    "claims that are allocated": [allocated_on(name) for name in "abc"],
    "an unhealthy card": [
        hami_node("a"),
        on_card("full", "a", 24000),
        hami_node("b", health=False),
        on_card("idle", "b", 0),
        hami("p", percent=50),
    ],
}


@pytest.mark.parametrize("what", TOLD_APART)
def test_nodes_are_told_apart_by(what, monkeypatch):
    snapshot = snapshot_of(DRA_OBJECTS, TOLD_APART[what])
    quick = answers(snapshot)
    judge_every_node(monkeypatch)
    assert quick == answers(snapshot) != []


@pytest.fixture
def judged(monkeypatch):
    calls, verdict = [], node_verdicts._verdict
    monkeypatch.setattr(node_verdicts, "_verdict", lambda *arguments: calls.append(1) or verdict(*arguments))
    return calls


def test_a_pod_is_judged_on_few_of_many_like_nodes(judged):
    nodes = [[node(f"n{i}"), pod(f"on-{i}", on=f"n{i}", cpu=f"{i + 1}00m")] for i in range(100)]
    answers(snapshot_of(nodes, pod("large", cpu="64"), pod("pinned", cpu="64", nodeSelector={HOSTNAME: "n7"})))
    assert len(judged) == 3


def test_so_is_one_with_claims_and_rules_about_other_pods_though_no_two_devices_are_alike(judged):
    names = [f"n{i}" for i in range(100)]
    nodes = [
        [node(n), resource_slice(n, [gpu(uuid=n)]), holder(f"on-{n}", n, "gpu-0", labels={"app": n})] for n in names
    ]
    apart = {
        "podAntiAffinity": {REQUIRED: [{"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "n7"}}}]}
    }
    [(cause, _, _, rejected)] = answers(snapshot_of(DRA_OBJECTS, nodes, pod("p", claim="one", affinity=apart)))
    assert (cause, rejected["pod-affinity"], len(judged)) == ("gpus-exhausted", ["n7"], 2)


def test_of_the_nodes_that_are_too_full_the_roomiest_is_the_example():
    cores = {"a": "31", "b": "25", "c": "1"}
    nodes = [[node(n), resource_slice(n, [gpu()]), holder(f"on-{n}", n, "gpu-0", cpu=cpu)] for n, cpu in cores.items()]
    snapshot = snapshot_of(DRA_OBJECTS, nodes, pod("p", claim="one", cpu="8"))
    answer = Explainer(snapshot, NOW_SECONDS).explain_pod(*snapshot.pending_pods())
    assert answer.rejected[0].summary == "on b (and 1 other node), it needs 8 cpu and 7 is free"


def test_a_resource_may_come_from_a_plugin_on_one_node_and_through_dra_on_another():
    one = {"example.com/gpu": "1"}
    by_plugin = node("a", resources=one), pod("on-a", on="a", limits=one)
    by_dra = node("b"), resource_slice("b", [gpu()]), holder("on-b", "b", "gpu-0")
    [(cause, *_)] = answers(snapshot_of(DRA_OBJECTS, by_plugin, by_dra, pod("p", limits=one)))
    assert cause == "gpus-exhausted"
