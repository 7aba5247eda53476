"""How far a ProvisioningRequest has got, by where its pods were placed."""

from collections.abc import Container, Mapping, Sequence

from gpuscale.clusterstate.nodes import Phase
from gpuscale.clusterstate.state import ClusterState
from gpuscale.model.nodes import INSTANCE_TYPE, ZONE
from gpuscale.model.pods import Pod
from gpuscale.model.wording import counted
from gpuscale.planning.scale_up.provisioning import ON_THE_WAY, USABLE, Progress
from gpuscale.scheduling.node_info import NodeInfo


def progress_on(placements: Mapping[NodeInfo, Sequence[Pod]], queued: Container[str], state: ClusterState) -> Progress:
    """`queued` are the pods that must wait for others to end."""
    usable = [
        node
        for info, pods in placements.items()
        if (node := state.nodes.get(info.name)) and node.info is info and node.phase is Phase.READY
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
