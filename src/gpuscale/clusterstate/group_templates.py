"""A group's template nodes, from its spec, its provider, its nodes and its status."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from gpuscale.clusterstate.cache import StateCache
from gpuscale.clusterstate.nodes import NodeState
from gpuscale.clusterstate.retries import is_waiting
from gpuscale.clusterstate.template_learning import learn_from
from gpuscale.clusterstate.template_nodes import TemplateNode
from gpuscale.hardware.corrections import corrected
from gpuscale.hardware.daemons import daemon_key, daemon_pods, larger_daemons
from gpuscale.hardware.doubts import at_best, with_hami
from gpuscale.hardware.inventory import InventoryCache
from gpuscale.hardware.templates import Template, build_template
from gpuscale.model.config import NodeGroup, NodeGroupStatus, NodeTemplate
from gpuscale.model.workloads import DaemonSet
from gpuscale.scheduling.cluster import Cluster

_ENOUGH_NODES = 3
"""While this many nodes all have a taint, it is taken to be their pool's."""


class GroupTemplates(NamedTuple):
    status: NodeGroupStatus
    learned: NodeTemplate | None
    uncorrected: TemplateNode
    template_node: TemplateNode
    at_best: Callable[[], TemplateNode] | None
    with_hami: Callable[[], TemplateNode] | None


def group_templates(
    group: NodeGroup,
    status: NodeGroupStatus,
    reported: NodeTemplate | None,
    samples: Sequence[NodeState],
    nodes: Sequence[NodeState],
    cluster: Cluster,
    inventories: InventoryCache,
    now: float,
    cache: StateCache,
) -> GroupTemplates:
    name, snapshot = group.name, cluster.snapshot
    learned = status.learned_template
    if samples:
        learned = learn_from(group, samples, nodes, learned, snapshot, cache)
    template = cache.get((name, "template"), (learned, reported), partial(build_template, group, learned, reported))
    running = [pod for pod in samples[0].pods if pod.belongs_to_node] if samples else []
    daemon_sets = [(key, each.spec) for key, each in snapshot.all(DaemonSet).items()]
    larger = status.daemon_requests
    if samples:
        larger = cache.get(
            (name, "daemons"), (running, daemon_sets, larger), partial(larger_daemons, snapshot, running, larger)
        )
        status = status if larger == status.daemon_requests else replace(status, daemon_requests=larger)

    def node_for(which: str, its: Template) -> TemplateNode:
        return cache.get(
            (name, f"{which} node"),
            (its, cluster.pod_classes, daemon_sets, sorted(map(daemon_key, running)), larger),
            lambda: TemplateNode(cluster, group, its, daemon_pods(snapshot, running, larger), inventories),
        )

    template_node = uncorrected = node_for("uncorrected", template)
    if (fix := status.template_correction) and is_waiting(fix, now):
        template = cache.get((name, "corrected"), (template, fix), partial(corrected, template, fix))
        template_node = node_for("corrected", template)
    sure = group.spec.template, reported, learned if len(samples) >= _ENOUGH_NODES else None, fix and fix.actual
    lasting = {str(taint) for each in sure if each for taint in each.taints or ()}.union(status.boot_taints)
    best = cache.get((name, "at best"), (template, lasting), partial(at_best, template, lasting))
    hopeful = partial(node_for, "at best", best) if best else None
    inputs = best or template, template_node.inventory.gpus
    shared = cache.get((name, "with HAMi"), inputs, partial(with_hami, *inputs))
    return GroupTemplates(
        status, learned, uncorrected, template_node, hopeful, partial(node_for, "HAMi", shared) if shared else None
    )
