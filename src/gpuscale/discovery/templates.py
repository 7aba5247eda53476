"""The template to write down for a pool."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from gpuscale.clusterstate.nodes import NodeState
from gpuscale.discovery.pools import Pool
from gpuscale.hardware.inventory import InventoryCache
from gpuscale.hardware.learning import learn
from gpuscale.hardware.taints import is_startup_taint
from gpuscale.hardware.templates import build_template
from gpuscale.hardware.varying_labels import changes_with_upgrades, following_the_zone, with_varying
from gpuscale.model.config import NodeGroup, NodeGroupSpec, NodeTemplate, PolicySpec
from gpuscale.model.nodes import HOSTNAME, INSTANCE_TYPE, ZONE
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import NodeInfo

_ENOUGH_NODES = 3
"""A cloud that had another zone would have put one of this many in it."""


def is_lasting(label: str) -> bool:
    """What a NodeGroup declares outranks what later nodes show, so it must not declare what an upgrade changes."""
    return label != HOSTNAME and not changes_with_upgrades(label)


def template_for(
    pool: Pool, cluster: Cluster, startup_taints: Sequence[str], note: Callable[[str], None]
) -> NodeTemplate:
    shared = pool.labels
    if samples := _sample_nodes(pool, cluster):
        known = pool.reported.varying_labels if pool.reported else {}
        template = with_varying(learn(samples, startup_taints), [node.metadata.labels for node in pool.nodes], known)
        varying = template.varying_labels | known
        template = replace(template, varying_labels=varying | following_the_zone(varying, template.labels))
        if len({node.labels.get(INSTANCE_TYPE) for node in samples}) > 1:
            note(f"its nodes are of several instance types; the template is that of {samples[0].name}")
        # A label that the GPU's software adds is missing from a node that is still starting.
        labels = {k: v for k, v in template.labels.items() if all(node.labels[k] == v for node in samples)}
        # That a few nodes share a zone does not tie their pool to it. `run` learns the zone, and when it varies.
        unsure = set() if pool.zone or (pool.reported and ZONE in pool.reported.labels) else {ZONE}
        if unsure and not pool.reported and len(pool.nodes) >= _ENOUGH_NODES:
            unsure = set()
        elif unsure and ZONE in labels and ZONE not in varying:
            note(f"its nodes are in {labels[ZONE]}; if the pool has no other zone, add that label to its template")
        unsure |= following_the_zone(dict.fromkeys(unsure, ()), labels).keys()
        labels = {k: v for k, v in labels.items() if k not in unsure and k not in template.varying_labels}
    else:
        template = pool.reported or NodeTemplate(shared.get(INSTANCE_TYPE, ""))
        labels = template.labels
        if pool.nodes:
            note("none of its nodes is Ready with its devices up, so nothing is learned from them")
    lasting = {key: value for key, value in sorted(labels.items()) if is_lasting(key)}
    taints = tuple(
        replace(t, time_added=None) for t in template.taints or () if not is_startup_taint(t, startup_taints)
    )
    return replace(template, labels=lasting, taints=taints or None, declared_features=None)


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
