"""A cluster's MachineDeployments, and the MachineSets that have no owner."""

import re
from collections.abc import Callable, Sequence

from gpuscale.discovery.cluster_autoscaler import ClusterAutoscaler
from gpuscale.discovery.pools import Pool, cluster_api_pool
from gpuscale.kube.client import Client, path_of
from gpuscale.model.codec import Json
from gpuscale.model.config import ClusterApiProvider
from gpuscale.model.nodes import Node
from gpuscale.model.wording import listed
from gpuscale.providers.cluster_api.objects import annotations_of, machines_of, owner_of, served_version, translated
from gpuscale.providers.cluster_api.template import template_of
from gpuscale.providers.template_tags import below

_SIZE = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-{}-size"


def find_pools(
    client: Client, nodes: Sequence[Node], previous: ClusterAutoscaler, note: Callable[[str], None]
) -> list[Pool]:
    """Those with Cluster Autoscaler's size annotations, or all where none has them."""
    clusters = {
        (notes.get("cluster.x-k8s.io/cluster-namespace", "default"), notes["cluster.x-k8s.io/cluster-name"])
        for notes in (node.metadata.annotations for node in nodes)
        if "cluster.x-k8s.io/cluster-name" in notes
    }
    rules = previous.discovery_rules("clusterapi") or [{"namespace": a, "clusterName": b} for a, b in sorted(clusters)]
    if not rules:
        note("no node says which Cluster it belongs to, so the pools of every Cluster are listed")
    with translated():
        version = served_version(client)
        found = [
            each
            for namespace in dict.fromkeys(rule.get("namespace", "") for rule in rules or [{}])
            for plural in ("machinedeployments", "machinesets")
            for each in client.items(path_of(version, plural, namespace=namespace))
            if owner_of(each).get("kind") != "MachineDeployment" and any(_meets(each, rule) for rule in rules or [{}])
        ]
        found = list({each["metadata"]["uid"]: each for each in found}.values())
        chosen = [each for each in found if _bounds(each)] or found
        if skipped := [each["metadata"]["name"] for each in found if each not in chosen]:
            note(f"left out for lack of Cluster Autoscaler's size annotations: {listed(skipped, 8)}")
        return [_pool(client, each, nodes) for each in chosen]


def _meets(obj: Json, rule: dict[str, str]) -> bool:
    meta = obj["metadata"]
    node = {**meta.get("labels", {}), "namespace": meta["namespace"], "clusterName": obj["spec"].get("clusterName")}
    return rule.items() <= node.items()


def _bounds(obj: Json) -> tuple[int, int] | None:
    least, most = (annotations_of(obj).get(_SIZE.format(end), "") for end in ("min", "max"))
    return (int(least), int(most)) if re.fullmatch("[0-9]{1,5}:[0-9]{1,5}", f"{least}:{most}") else None


def _pool(client: Client, obj: Json, nodes: Sequence[Node]) -> Pool:
    pool = cluster_api_pool(ClusterApiProvider(obj["metadata"]["name"], obj["metadata"]["namespace"], obj["kind"]))
    machines = {machine["spec"].get("providerID") for machine in machines_of(client, obj)} - {""}
    pool.nodes = [node for node in nodes if node.spec.provider_id in machines]
    pool.reported, pool.bounds = template_of(client, obj), _bounds(obj)
    pool.options = below("cluster.x-k8s.io/autoscaling-options-", annotations_of(obj))
    return pool
