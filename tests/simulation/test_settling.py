"""Random clusters under a steady workload."""

import random

import pytest

from gpuscale.simulation.idle_steps import IdleSteps
from tests.builders import (
    HOSTNAME,
    NVIDIA_CLASSES,
    ZONE,
    budget,
    claim_template,
    daemon_set,
    node,
    pod,
    policy,
    request,
)
from tests.simulation.scenes import gang, job, pool, run

HOUR = 3600
PROTECTIONS = (
    {"owner": "Job"},
    {"owner": None},
    {"owner": "ReplicaSet", "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}},
    {"owner": "ReplicaSet", "volumes": [{"name": "scratch", "emptyDir": {}}]},
    {"owner": "ReplicaSet", "labels": {"guarded": "true"}},
)


def random_cluster(rng):
    objects = [*NVIDIA_CLASSES, claim_template("one"), claim_template("two", request(count=2))]
    objects += [budget("guard", {"guarded": "true"}, maxUnavailable=0), daemon_set("agent", cpu="200m")]
    for i in range(rng.randint(2, 5)):
        count, via = rng.choice([0, 1, 2, 4, 8]), rng.choice(["dra", "device-plugin"])
        shape = {"cpu": str(rng.choice([8, 16, 32])), "memory": f"{rng.choice([32, 128])}Gi", "pods": "110"}
        name, labels = f"g{i}", {ZONE: rng.choice("ab")}
        objects.append(
            pool(
                name,
                rng.choice([None, *[round(rng.uniform(0.5, 2) * (1 + count), 2)] * 5]),
                {"model": "L4", "count": count, "via": via} if count else None,
                {"hold": rng.random() < 0.6},
                template={"allocatable": shape, "labels": labels},
                minSize=rng.choice([0, 0, 1]),
                maxSize=rng.choice([3, 30]),
            )
        )
        if not count or via != "dra":
            objects += [node(f"old-{i}-{n}", name, count, labels, shape) for n in range(rng.choice([0, 0, 3]))]
    spare = {"containers": [{"name": "main", "resources": {"requests": {"cpu": "4"}}}]}
    rules = policy(
        expanders=[rng.choice(["cheapest", "cheapest", "least-waste", "most-pods", "random"])],
        scaleDown={"unneededTime": rng.choice(["1m", "10m"]), "utilizationThreshold": rng.choice([0.5, 0.9])},
        headroom=[{"name": "spare", "replicas": 2, "podSpec": spare}] * (rng.random() < 0.2),
    )
    return [*objects, rules]


def random_work(rng):
    """All has arrived, and all that ends has ended, within two hours."""
    work = []
    for app in range(rng.randint(2, 7)):
        shape = {"cpu": str(rng.choice([1, 2, 3, 7])), "memory": f"{rng.choice([1, 8, 24])}Gi"}
        shape |= rng.choice([{}, {}, {"gpus": 1}, {"gpus": 2}, {"claim": "one"}, {"claim": "two"}])
        times = f"{rng.randint(0, 40)}m", rng.choice([None, None, f"{rng.randint(1, 40)}m"])
        if rng.random() < 0.1:
            work += gang(rng.randint(2, 4), f"protected-gang{app}", arrival=times[0], duration=times[1], **shape)
            continue
        protected = rng.random() < 0.35
        fields = dict(rng.choice(PROTECTIONS)) if protected else {"owner": rng.choice(["ReplicaSet", "StatefulSet"])}
        fields["labels"] = {"app": f"app{app}", **fields.get("labels", {})}
        peers = {"labelSelector": {"matchLabels": {"app": f"app{app}"}}}
        apart = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOSTNAME, **peers}]}
        spread = {"topologySpreadConstraints": [{"topologyKey": ZONE, "maxSkew": 1, **peers}]}
        fields |= rng.choice([{}, {}, {}, {"affinity": {"podAntiAffinity": apart}}, spread, {"priority": 100}])
        name = f"{'protected' if protected else 'movable'}{app}"
        work += [job(f"{name}-{i}", *times, **shape, **fields) for i in range(rng.randint(1, 8))]
    return work


def random_run(seed):
    rng = random.Random(seed)
    return run(random_cluster(rng), random_work(rng), until="24h", seed=seed)


@pytest.mark.parametrize("seed", range(80))
def test_a_steady_workload_settles_and_protected_pods_stay(seed):
    result = random_run(seed)
    assert [entry.message for entry in result.records if entry.at > 6 * HOUR] == []
    assert [pod for d in result.records if d.action == "eviction" for pod in d.pods if "protected" in pod] == []
    assert "still-waiting" not in {each.cause for each in result.outcome.never_served}


@pytest.mark.parametrize("seed", range(10))
def test_skipping_steps_while_idle_changes_nothing(seed, monkeypatch):
    rng = random.Random(seed)
    times = [(f"{rng.randint(0, 9000)}s", f"{rng.randint(1, 3000)}s") for _ in range(40)]
    owners = ["Job"] * 5 + ["ReplicaSet"]
    objects = random_cluster(rng), [job(f"j{i}", *t, owner=rng.choice(owners), cpu="3") for i, t in enumerate(times)]
    objects += (job("too-large", "20m", cpu="999"),) * (seed % 2)
    skipping = run(*objects)
    monkeypatch.setattr(IdleSteps, "outlasts", lambda *_: False)
    assert run(*objects).outcome == skipping.outcome


def test_a_daemon_s_real_size_is_remembered_when_its_group_is_empty():
    there = [pool("g"), daemon_set("app", cpu="100m"), node("n", "g"), pod("agent", on="n", owner="DaemonSet", cpu="2")]
    outcome = run(there, job("large", "1h", cpu="31"), until="6h").outcome
    assert (outcome.nodes_removed, outcome.nodes_added) == (1, 0)
