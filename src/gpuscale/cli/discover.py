import sys
from typing import TYPE_CHECKING, Any

import click

from gpuscale.cli import options
from gpuscale.cli.output import as_yaml, emit, warn
from gpuscale.model.wording import counted, listed

if TYPE_CHECKING:
    from gpuscale.cli.inputs import Inputs
    from gpuscale.discovery.cluster_autoscaler import ClusterAutoscaler
    from gpuscale.discovery.pools import Pool
    from gpuscale.model.nodes import Node

_DISCOVERABLE = ("aws", "gke", "clusterAPI")
"""The providers that `_pools` can ask."""


@click.command()
@options.cluster
@click.option(
    "--provider",
    type=click.Choice(_DISCOVERABLE, case_sensitive=False),
    metavar="|".join(_DISCOVERABLE),
    help="Ask it for the pools and their bounds, empty pools included. Default: go by the nodes alone.",
)
@click.option("--management-kubeconfig", metavar="PATH", help="The cluster that holds Cluster API's objects.")
@options.output
def command(provider: str | None, management_kubeconfig: str | None, output: str, **flags: Any) -> None:
    """Print NodeGroups for the node pools that a cluster has, as YAML for `plan -f` or `kubectl apply -f`.

    Where it finds Cluster Autoscaler's Deployment or priorities, it adds an AutoscalingPolicy with their settings.
    What it assumed, and what it could not carry over, goes to standard error. It changes nothing.
    """
    from gpuscale.cli.inputs import Inputs
    from gpuscale.discovery.cluster_autoscaler import ClusterAutoscaler
    from gpuscale.discovery.groups import groups_for, named
    from gpuscale.discovery.policy import policy_for
    from gpuscale.model.codec import to_manifest
    from gpuscale.model.dra import ResourceSlice
    from gpuscale.model.kinds import KIND_OF
    from gpuscale.model.nodes import Node

    if management_kubeconfig and provider != "clusterAPI":
        raise click.UsageError("--management-kubeconfig goes with --provider clusterAPI")
    previous = ClusterAutoscaler()
    inputs = Inputs(**flags, tap=previous.tap)
    snapshot = inputs.read([KIND_OF[Node], KIND_OF[ResourceSlice]], needs=(Node,))
    if not inputs.dumps:
        previous.read(inputs.client, warn)
    nodes = sorted(snapshot.all(Node).values(), key=lambda node: node.name)
    found = _pools(provider, management_kubeconfig, inputs, nodes, previous)
    members = {node.name for pool in found for node in pool.nodes}
    if strays := [node.name for node in nodes if node.name not in members]:
        warn(f"{counted(len(strays), 'node')} in no pool that was found: {listed(strays)}")

    pools = {name: pool for name, pool in named(found).items() if inputs.labels.matches(pool.labels)}
    groups = groups_for(pools, snapshot, previous, warn)
    pools = {group.name: pools[group.name] for group in groups}
    _warn_of_gaps(pools, asked_provider=provider is not None)
    manifests = [to_manifest(group) for group in groups]
    if previous.origin or previous.priorities:
        warn(f"the AutoscalingPolicy is carried over from {previous.origin or 'the priority ConfigMap'}")
        manifests.append(to_manifest(policy_for(previous, pools, warn)))
    if output == "json" or not manifests:
        emit({"apiVersion": "v1", "kind": "List", "items": manifests}, "json" if output == "json" else "yaml")
    else:
        sys.stdout.write(as_yaml(*manifests))


def _pools(
    provider: str | None, management: str | None, inputs: "Inputs", nodes: list["Node"], previous: "ClusterAutoscaler"
) -> list["Pool"]:
    from gpuscale.discovery.pools import pools_of
    from gpuscale.providers.registry import needing_extra

    if provider == "aws":
        with needing_extra(provider):
            from gpuscale.discovery import aws
        return aws.find_pools(nodes, previous)
    if provider == "gke":
        with needing_extra(provider):
            from gpuscale.discovery import gke
        return gke.find_pools(nodes)
    if provider == "clusterAPI":
        from gpuscale.discovery import cluster_api
        from gpuscale.kube.client import Client
        from gpuscale.kube.credentials import Credentials

        client = Client(Credentials(management)) if management else inputs.client
        return cluster_api.find_pools(client, nodes, previous, warn)
    return pools_of(nodes)


def _warn_of_gaps(pools: dict[str, "Pool"], *, asked_provider: bool) -> None:
    if not pools:
        hint = "" if asked_provider else "; no node has a pool label of GKE, EKS, AKS, kOps or Cluster API"
        warn(f"no node pool was found{hint}")
        return
    if not asked_provider:
        warn("pools with no nodes do not show; --provider finds them, and the real bounds")
        if guessed := [name for name, pool in pools.items() if pool.provider]:
            warn(f"spec.provider is inferred from names for {listed(guessed, 8)}")
        if lacking := [name for name, pool in pools.items() if not pool.provider]:
            warn(f"`run` needs a spec.provider for {listed(lacking, 8)}")
    warn("no prices are set; give each group a pricePerHour to have the cheapest chosen")
