"""Which gang a pod is in."""

from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.scheduling.gangs.declared import declared_gang
from gpuscale.scheduling.gangs.gang import Gang
from gpuscale.scheduling.gangs.implied import LWS, implied_gang


def gang_of(pod: Pod, snapshot: Snapshot) -> Gang | None:
    """Volcano and KAI give every pod a group, which may say no more than that one member will do."""
    declared = declared_gang(pod, snapshot)
    if declared and _binds(declared):
        exclusive = pod.metadata.annotations.get(f"{LWS}exclusive-topology", "")
        return declared._replace(topology_key=exclusive) if exclusive and not declared.topology_key else declared
    implied = implied_gang(pod, snapshot)
    return implied if implied and _binds(implied) else None


def _binds(gang: Gang) -> bool:
    return gang.size is None or gang.size > 1 or bool(gang.topology_key or gang.unmodelled)


def members_on_nodes(snapshot: Snapshot, namespaces: set[str]) -> dict[str, list[Pod]]:
    """For each gang, the members that have a node or have done their work."""
    members: dict[str, list[Pod]] = {}
    for pod in snapshot.all(Pod).values() if namespaces else ():
        alive = pod.spec.node_name and pod.status.phase != "Failed" and pod.metadata.deletion_timestamp is None
        if alive and pod.namespace in namespaces and (gang := gang_of(pod, snapshot)):
            members.setdefault(gang.name, []).append(pod)
    return members
