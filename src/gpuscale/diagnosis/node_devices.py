"""Questions about the DRA devices of one node."""

from gpuscale.model.dra import ResourceClaim
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.dra.allocator import DeviceAllocation, allocate
from gpuscale.scheduling.dra.claims import ResolvedClaim
from gpuscale.scheduling.dra.pools import Pool
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.refusal import CLAIMS, Refusal


def allocates(
    claims: tuple[ResolvedClaim, ...], node: NodeInfo, *, constrained: bool = True
) -> DeviceAllocation | None:
    answer = allocate(claims, node.views, constrained=constrained) if claims else None
    return answer if isinstance(answer, DeviceAllocation) else None


def has_devices_for(claims: tuple[ResolvedClaim, ...], node: NodeInfo) -> bool:
    """Whether each request selects some device, free or not."""
    return all(
        any(view.pool.layout.verdicts(need).selected & view.visible for need in options for view in node.views)
        for claim in claims
        for options in claim.requests
    )


def fails_when_idle(claims: tuple[ResolvedClaim, ...], node: NodeInfo) -> bool:
    """Tainted devices may be mended, so a node with any is given the benefit of the doubt."""
    idle = [view._replace(pool=Pool(view.pool.key, view.pool.layout)) for view in node.views]
    answer = allocate(claims, idle, constrained=False) if claims else None
    return isinstance(answer, Refusal) and answer.cause == CLAIMS and not has_tainted_devices(node)


def has_tainted_devices(node: NodeInfo) -> bool:
    return any(device.taints for view in node.views for device in view.pool.layout.devices)


def dead_claims_on(node: NodeInfo, cluster: Cluster) -> list[ResourceClaim]:
    """Those that hold its devices, though their pods are gone."""
    keys = sorted({key for view in node.views for key in cluster.devices.holders.get(view.pool.key, ())})
    claims = (cluster.snapshot.get(ResourceClaim, key) for key in keys)
    return [claim for claim in claims if claim and _is_dead(claim, cluster.snapshot)]


def _is_dead(claim: ResourceClaim, snapshot: Snapshot) -> bool:
    owner = claim.metadata.controller
    users = [(each.name, each.uid) for each in claim.status.reserved_for if each.resource in ("", "pods")]
    if len(users) < len(claim.status.reserved_for) or Pod in snapshot.unknown:
        return False
    users = users or ([(owner.name, owner.uid)] if owner and owner.kind == "Pod" else [])
    for name, uid in users:
        pod = snapshot.get(Pod, f"{claim.namespace}/{name}")
        if pod and not pod.finished and (not uid or pod.metadata.uid in ("", uid)):
            return False
    return bool(users or claim.metadata.deletion_timestamp)
