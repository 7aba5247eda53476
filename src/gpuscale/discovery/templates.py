"""The template to write down for a pool."""

import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from gpuscale.clusterstate.nodes import NodeState
from gpuscale.discovery.pools import Pool
from gpuscale.hardware.inventory import InventoryCache
from gpuscale.hardware.learning import learn
from gpuscale.hardware.taints import is_startup_taint
from gpuscale.hardware.templates import build_template
from gpuscale.model.config import NodeGroup, NodeGroupSpec, NodeTemplate, PolicySpec
from gpuscale.model.nodes import HOSTNAME, INSTANCE_TYPE
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import NodeInfo

_PASSING = re.compile(
    r"nvidia\.com/(cuda\.|gfd\.|gpu-driver-upgrade|gpu\.clique|mig\.config\.state).*"
    r"|feature\.node\.kubernetes\.io/(kernel|system)-.*"
    r"|eks\.amazonaws\.com/(nodegroup-image|sourceLaunchTemplate.*)"
    r"|kubernetes\.azure\.com/node-image-version|.*/instance-id"
)


def is_lasting(label: str) -> bool:
    """What a NodeGroup declares outranks what later nodes show, so it must not declare what an upgrade changes."""
    return label != HOSTNAME and not _PASSING.fullmatch(label)


def template_for(
    pool: Pool, cluster: Cluster, startup_taints: Sequence[str], note: Callable[[str], None]
) -> NodeTemplate:
    shared = pool.labels
    if samples := _sample_nodes(pool, cluster):
        template = learn(samples, startup_taints)
        if len({node.labels.get(INSTANCE_TYPE) for node in samples}) > 1:
            note(f"its nodes are of several instance types; the template is that of {samples[0].name}")
        # A label that the GPU's software adds is missing from a node that is still starting.
        labels = {k: v for k, v in template.labels.items() if all(node.labels[k] == v for node in samples)}
    else:
        template = pool.reported or NodeTemplate(shared.get(INSTANCE_TYPE, ""))
        labels = template.labels
        if pool.nodes:
            note("none of its nodes is Ready with its devices up, so nothing is learned from them")
    lasting = {key: value for key, value in sorted(labels.items()) if is_lasting(key)}
    taints = tuple(
        replace(t, time_added=None) for t in template.taints or () if not is_startup_taint(t, startup_taints)
    )
    return replace(template, labels=lasting, taints=taints or None)


def _sample_nodes(pool: Pool, cluster: Cluster) -> list[NodeInfo]:
    """The healthy nodes that offer the most, newest first."""
    expected = build_template(NodeGroup(spec=NodeGroupSpec(0)), None, pool.reported).required
    inventories, nodes = InventoryCache(PolicySpec()), (cluster.nodes[node.name] for node in pool.nodes)
    healthy = [
        node_state
        for node_state in (NodeState.of(node_info, inventories.inventory(node_info), "") for node_info in nodes)
        if node_state.ready
        and not (node_state.hides_gpus or node_state.inventory.broken_pool)
        and expected <= node_state.inventory.offered
    ]
    healthy.sort(key=lambda node_state: (len(node_state.inventory.offered), node_state.created), reverse=True)
    return [node_state.info for node_state in healthy if node_state.inventory.offered == healthy[0].inventory.offered]
