"""HAMi's cards, memory and cores, and KAI's fractions."""

import json

import pytest

from gpuscale.planning.planner import Planner
from tests.builders import GPU, group, node, plan_of, pod, pods, policy, snapshot_of

MEM, PERCENT, CORES = "nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores"
REGISTER, ALLOCATED = "hami.io/node-nvidia-register", "hami.io/vgpu-devices-allocated"


def hami_node(name, cards=1, in_group=None, slots=10, **card):
    fields = {"count": slots, "devmem": 24000, "devcore": 100, "type": "NVIDIA-NVIDIA L4", "health": True, **card}
    register = json.dumps([{"id": f"GPU-{name}-{i}", **fields} for i in range(cards)])
    return node(name, in_group, cards * slots, annotations={REGISTER: register})


def hami(name, gpus=1, annotations=None, **limits):
    names = {"mem": MEM, "percent": PERCENT, "cores": CORES}
    limits = {names[key]: str(amount) for key, amount in limits.items()}
    return pod(name, gpus=gpus, limits=limits, annotations=annotations, schedulerName="hami-scheduler")


def on_card(name, on, memory, cores=0, card=0):
    limits, held = {MEM: str(memory), CORES: str(cores)}, {ALLOCATED: f"GPU-{on}-{card},NVIDIA,{memory},{cores}:;"}
    return pod(name, on=on, gpus=1, limits=limits, annotations=held, schedulerName="hami-scheduler")


def kai(name, on=None, labels=None, **annotations):
    notes = {f"gpu-{key.replace('_', '-')}": str(value) for key, value in annotations.items()}
    return pod(name, on=on, labels=labels, annotations=notes, schedulerName="kai-scheduler")


def reservation(on, gpu_group):
    marks = {"labels": {"runai-gpu-group": gpu_group}, "annotations": {"karpenter.sh/do-not-disrupt": "true"}}
    return pod(f"held-{gpu_group}", on=on, gpus=1, owner=None, namespace="kai-resource-reservation", **marks)


def cause(gpuscale, *objects):
    return gpuscale("why", "p", "--from", [*objects], "-o", "json").json["pods"][0]["cause"]


def added(*objects):
    return {up.group: up.add for up in plan_of(*objects).scale_up}


@pytest.mark.parametrize(
    ("there", "asks", "expected"),
    [
        ([hami_node("a")], hami("p", 2), "larger-than-any-node"),
        ([hami_node("a", 2)], hami("p", 2), "fits"),
        ([hami_node("a")], hami("p", mem=24001), "larger-than-any-node"),
        ([hami_node("a")], hami("p", 0, mem=24000), "fits"),
        ([hami_node("a"), on_card("x", "a", 16000)], hami("p", mem=8000), "fits"),
        ([hami_node("a"), on_card("x", "a", 16000)], hami("p", mem=8001), "gpus-exhausted"),
        ([hami_node("a"), on_card("x", "a", 16000)], hami("p", percent=33), "fits"),
        ([hami_node("a"), on_card("x", "a", 16000)], hami("p", percent=34), "gpus-exhausted"),
        ([hami_node("a"), on_card("x", "a", 1)], hami("p"), "gpus-exhausted"),
        ([hami_node("a"), on_card("x", "a", 1)], pod("p", gpus=1), "gpus-exhausted"),
        ([hami_node("a"), on_card("x", "a", 1)], hami("p", mem=1, cores=100), "gpus-exhausted"),
        ([hami_node("a"), on_card("x", "a", 1, 70)], hami("p", mem=1, cores=30), "fits"),
        ([hami_node("a"), on_card("x", "a", 1, 70)], hami("p", mem=1, cores=31), "gpus-exhausted"),
        ([hami_node("a"), on_card("x", "a", 1, 100)], hami("p", mem=1), "gpus-exhausted"),
        ([hami_node("a", 2, slots=1), on_card("x", "a", 1)], hami("p", 2, mem=1), "gpus-exhausted"),
        (
            [hami_node("a", 2), on_card("x", "a", 16000), on_card("y", "a", 16000, card=1)],
            hami("p", mem=12000),
            "gpus-fragmented",
        ),
        ([hami_node("a", health=False)], hami("p", mem=1), "gpus-unhealthy"),
        ([hami_node("a")], hami("p", annotations={"nvidia.com/use-gputype": "a100, l4"}), "fits"),
        ([hami_node("a")], hami("p", annotations={"nvidia.com/nouse-gputype": "L4"}), "larger-than-any-node"),
        ([hami_node("a")], hami("p", annotations={"nvidia.com/use-gpuuuid": "GPU-a-0"}), "unknown"),
        ([hami_node("a", mode="mig")], hami("p", mem=1), "unknown"),
        ([node("a", gpus=8)], hami("p", mem=1), "larger-than-any-node"),
        ([node("a", gpus=10, annotations={REGISTER: "G,10,24000,100,L4,0,true:"})], hami("p", mem=24000), "fits"),
        ([node("a", gpus=10, annotations={REGISTER: "[{"})], pod("p", gpus=1), "fits"),
        ([node("a")], kai("p", fraction=0.5), "no-resource-slices"),
        ([node("a", gpus=1)], kai("p", fraction=0.5), "fits"),
        ([node("a", gpus=1)], kai("p", fraction=0.5, fraction_num_devices=2), "larger-than-any-node"),
        ([node("a", gpus=1)], kai("p", fraction="nan"), "unknown"),
        ([node("a", gpus=1), pod("x", on="a", gpus=1)], kai("p", fraction=0.1), "gpus-exhausted"),
        ([node("a", gpus=1), kai("x", "a", fraction=0.1)], pod("p", gpus=1), "gpus-exhausted"),
        ([node("a", gpus=1, labels={"nvidia.com/gpu.memory": "23034"})], kai("p", memory=23000), "fits"),
        (
            [node("a", gpus=1, labels={"nvidia.com/gpu.memory": "23034"})],
            kai("p", memory=23001),
            "larger-than-any-node",
        ),
    ],
)
def test_why_judges_a_share_by_the_cards(gpuscale, there, asks, expected):
    assert cause(gpuscale, there, asks) == expected


@pytest.mark.parametrize(("fraction", "expected"), [(0.3, "fits"), (0.31, "gpus-exhausted")])
def test_a_gpu_that_kai_has_reserved_is_counted_once_and_has_room_for_the_rest(gpuscale, fraction, expected):
    there = [node("a", gpus=1), reservation("a", "g1"), kai("x", "a", {"runai-gpu-group": "g1"}, fraction=0.7)]
    assert cause(gpuscale, there, kai("p", fraction=fraction)) == expected
    (shown,) = gpuscale("status", "--from", there, "-o", "json").json["nodes"]
    assert (shown["used"], shown["utilization"], "default/x" in shown["holders"]) == (0.7, 0.7, True)


def test_status_counts_cards_and_how_full_they_are(gpuscale):
    there = [hami_node("a", 2), on_card("x", "a", 6000, cores=50)]
    (shown,) = gpuscale("status", "--from", there, "-o", "json").json["nodes"]
    assert [shown[key] for key in ("physicalGPUs", "allocatable", "used", "utilization")] == [2, 20, 1, 0.25]


L4 = {"model": "L4", "count": 1}


@pytest.mark.parametrize(
    ("waiting", "nodes"),
    [
        ([kai(f"p{i}", fraction=0.5) for i in range(3)], 2),
        ([kai(f"p{i}", fraction=0.6) for i in range(3)], 3),
        ([kai(f"p{i}", memory=7000) for i in range(3)], 1),
        ([kai("a", fraction=0.3), kai("b", fraction=0.3), kai("c", fraction=0.7), kai("d", fraction=0.7)], 2),
        ([kai("a", fraction=0.1), pod("b", gpus=1)], 2),
    ],
)
def test_fractions_are_packed_onto_the_gpus_that_are_bought(waiting, nodes):
    assert added(node("cpu"), group("cpu", 0.1), group("l4", gpus=L4), waiting) == {"l4": nodes}


def test_kai_s_stand_in_for_a_fraction_is_not_bought_for():
    labels = {"shared-gpu-pod-name": "a", "shared-gpu-pod-namespace": "default"}
    stand_in = pod("default-a", gpus=1, namespace="kai-scale-adjust", labels=labels)
    assert added(group("l4", gpus=L4), kai("a", fraction=0.5), stand_in) == {"l4": 1}
    assert added(group("l4", gpus=L4), stand_in) == {"l4": 1}


THIRDS = [hami(f"p{i}", mem=7000) for i in range(7)]


def test_a_group_that_declares_hami_grows_by_its_cards_within_the_gpu_limit():
    shared = group("l4", gpus={**L4, "sharedBy": "hami"})
    assert added(shared, THIRDS) == {"l4": 3}
    assert added(shared, THIRDS, policy(limits={"gpus": {"max": 2}})) == {"l4": 2}


def test_one_node_shows_whether_a_group_runs_hami():
    assert added(group("l4", gpus=L4), THIRDS) == {"l4": 1}
    assert added(group("l4", gpus=L4), hami_node("a", in_group="l4"), THIRDS) == {"l4": 2}
    assert added(group("l4", gpus=L4), node("a", "l4", gpus=1), THIRDS) == {}


def test_the_cards_are_remembered_at_zero(gpuscale):
    from gpuscale.clusterstate.memory import ControllerMemory
    from gpuscale.model.codec import to_plain

    state = Planner(snapshot_of(group("l4"), hami_node("a", 2, "l4"))).cluster_state(ControllerMemory(), 2e9)
    empty = {**group("l4"), "status": {"learnedTemplate": to_plain(state.groups["l4"].learned)}}
    assert added(empty, THIRDS) == {"l4": 2}
    assert added(empty, THIRDS, policy(limits={"gpus": {"max": 3}})) == {"l4": 1}


def test_a_young_node_that_hami_has_not_registered_yet_is_waited_for():
    young = node("a", "l4", gpus=10, created="2026-01-01T00:59:00Z")
    assert added(group("l4", gpus={**L4, "sharedBy": "hami"}), young, THIRDS[:3]) == {}


@pytest.mark.parametrize("consolidation", [False, True])
@pytest.mark.parametrize(("memory", "removed"), [(12000, 1), (12001, 0)])
def test_a_share_is_moved_only_onto_a_card_with_room(consolidation, memory, removed):
    nodes = [hami_node(name, in_group="g") for name in "ab"]
    running = [on_card("x", "a", 12000), on_card("y", "b", memory)]
    made = plan_of(group("g"), nodes, running, policy(consolidation={"enabled": consolidation}))
    assert (len(made.scale_down), made.scale_up) == (removed, [])


def test_a_trial_leaves_the_cards_as_they_were():
    cluster = Planner(snapshot_of(node("a", gpus=2), kai("x", "a", fraction=0.5), kai("p", fraction=0.9))).cluster
    info, (waiting,) = cluster.nodes["a"], cluster.snapshot.pending_pods()
    before = info.cards, info.free[GPU]
    with cluster.trial():
        cluster.occupy(cluster.pod_classes.class_of(waiting), [waiting], info)
        assert info.free[GPU] == 0
        cluster.vacate(info.pods, info)
        assert (info.cards, info.free[GPU]) == ((), 2)
    assert (info.cards, info.free[GPU]) == before == (info.cards, 1)


def test_a_snapshot_keeps_what_a_share_depends_on(gpuscale, tmp_path):
    there = [node("a", gpus=1), kai("p", fraction=0.5, fraction_num_devices=2), pods("other", 1)]
    (tmp_path / "saved.json").write_text(gpuscale("snapshot", "--from", there).out)
    answer = gpuscale("why", "p", "--from", str(tmp_path / "saved.json"), "-o", "json").json
    assert answer["pods"][0]["cause"] == "larger-than-any-node"


def test_hami_s_priority_is_no_resource_that_a_node_must_have(gpuscale):
    asks = pod("p", gpus=1, limits={MEM: "1000", "nvidia.com/priority": "1"}, schedulerName="hami-scheduler")
    assert cause(gpuscale, hami_node("n"), asks) == "fits"


def test_a_card_whose_slots_are_all_taken_holds_no_more_though_another_has_some(gpuscale):
    there = [
        hami_node("n", 2, slots=2),
        on_card("a", "n", 1000),
        on_card("b", "n", 1000),
        on_card("c", "n", 24000, card=1),
    ]
    assert cause(gpuscale, there, hami("p", mem=1000)) != "fits"
