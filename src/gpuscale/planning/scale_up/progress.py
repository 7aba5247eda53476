"""How far a ProvisioningRequest has got, by where its pods were placed."""

from collections.abc import Container, Sequence

from gpuscale.clusterstate.state import ClusterState
from gpuscale.model.nodes import INSTANCE_TYPE, ZONE
from gpuscale.model.wording import counted
from gpuscale.planning.placement.batches import Batch, placements_of
from gpuscale.planning.scale_up.provisioning import ON_THE_WAY, USABLE, Progress


def progress_on(batches: Sequence[Batch], queued: Container[str], state: ClusterState) -> Progress:
    """`queued` are the pods that must wait for others to end."""
    if any(batch.left for batch in batches):
        return Progress(ON_THE_WAY, "some of its pods have no node yet")
    placements = placements_of(batches)
    # A node that is still starting is in the trial only as a copy, with the devices that it is to have.
    usable = [
        node
        for info, pods in placements.items()
        if (node := state.nodes.get(info.name)) and node.info is info
        if not any(pod.key in queued for pod in pods)
    ]
    if len(usable) < len(placements):
        return Progress(ON_THE_WAY, f"{len(usable)} of its {counted(len(placements), 'node')} can be used so far")
    # Only labels that a replacement node would have too, or a pod made again could never get one.
    groups = [state.groups.get(node.group) for node in usable]
    keys = [key for group in groups if group for key in (*group.group.selector, ZONE, INSTANCE_TYPE)]
    details = {
        key: value
        for key in dict.fromkeys(keys)
        if (value := usable[0].info.labels.get(key))
        if all(
            n.info.labels.get(key) == value and not (g and key in g.template.varying)
            for n, g in zip(usable, groups, strict=True)
        )
    }
    return Progress(USABLE, f"its pods have room on {counted(len(usable), 'node')}, with their devices up", details)
