"""LeaderWorkerSets."""

from gpuscale.model.pod_sets.expansion import Expansion, Membership, PodSet, gang_name
from gpuscale.model.pod_sets.parts import Part

_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"


def leader_worker_set(manifest: Part) -> Expansion:
    spec = manifest.part("spec")
    group = spec.part("leaderWorkerTemplate")
    leader, worker = group.part("leaderTemplate"), group.part("workerTemplate")
    return Expansion(groups_of(manifest, "", leader, worker, group.count("size", 1), spec.count("replicas", 1)))


def groups_of(manifest: Part, stage: str, leader: Part, worker: Part, size: int, replicas: int) -> list[PodSet]:
    """With no template of its own, the leader is made from the workers'. `stage` tells a manifest's sets apart."""
    topology = manifest.part("metadata", "annotations").text(_EXCLUSIVE)
    gang = gang_name(manifest, stage) if stage else gang_name(manifest)
    membership = Membership(gang, topology=topology, per_group=True) if size > 1 else None
    roles = [("leader", leader, min(size, 1)), ("worker", worker, max(size - 1, 0))]
    return [
        PodSet(f"{stage}-{role}".lstrip("-"), template, count, replicas, membership)
        for role, template, count in (roles if leader else [("main", worker, size)])
    ]
