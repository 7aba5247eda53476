"""The template to write down for a pool."""

import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from gpuscale.clusterstate.nodes import NodeFacts
from gpuscale.discovery.pools import Pool
from gpuscale.hardware.inventory import Stocktaker
from gpuscale.hardware.learning import learn
from gpuscale.hardware.taints import is_startup_taint
from gpuscale.hardware.templates import build_template
from gpuscale.model.config import NodeGroup, NodeGroupSpec, NodeTemplate, PolicySpec
from gpuscale.model.nodes import HOSTNAME, INSTANCE_TYPE
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import Host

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
    if teachers := _teachers(pool, cluster):
        template = learn(teachers, startup_taints)
        if len({host.labels.get(INSTANCE_TYPE) for host in teachers}) > 1:
            note(f"its nodes are of several instance types; the template is that of {teachers[0].name}")
        # A label that the GPU's software adds is missing from a node that is still starting.
        labels = {k: v for k, v in template.labels.items() if all(host.labels[k] == v for host in teachers)}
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


def _teachers(pool: Pool, cluster: Cluster) -> list[Host]:
    """The healthy nodes that offer the most, newest first."""
    expected = build_template(NodeGroup(spec=NodeGroupSpec(0)), None, pool.reported).required
    stocktaker, hosts = Stocktaker(PolicySpec()), (cluster.hosts[node.name] for node in pool.nodes)
    healthy = [
        facts
        for facts in (NodeFacts.of(host, stocktaker.inventory(host), "") for host in hosts)
        if facts.ready and not (facts.hides_gpus or facts.inventory.broken_pool) and expected <= facts.inventory.offered
    ]
    healthy.sort(key=lambda facts: (len(facts.inventory.offered), facts.created), reverse=True)
    return [facts.host for facts in healthy if facts.inventory.offered == healthy[0].inventory.offered]
