"""The filter NodeDeclaredFeatures: some fields of a pod work only where the kubelet says that it knows them."""

from gpuscale.model.nodes import Node
from gpuscale.model.pods import PodSpec
from gpuscale.model.snapshot import Snapshot
from gpuscale.scheduling.node_info import NodeInfo


def needed_features(spec: PodSpec, snapshot: Snapshot) -> tuple[str, ...]:
    """Where no node declares any, the feature gate is taken to be off."""
    features = ("UserNamespacesHostNetworkSupport",) if spec.host_network and not spec.host_users else ()
    for container in spec.containers + spec.init_containers:
        if container.restart_policy_rules and any(
            rule.action == "RestartAllContainers" for rule in container.restart_policy_rules
        ):
            return _if_gated((*features, "RestartAllContainersOnContainerExits"), snapshot)
    return features and _if_gated(features, snapshot)


def _if_gated(features: tuple[str, ...], snapshot: Snapshot) -> tuple[str, ...]:
    return features if any(node.status.declared_features for node in snapshot.all(Node).values()) else ()


def missing_features(features: tuple[str, ...], node: NodeInfo) -> str:
    """A new node is expected to have them, until one of its group has shown otherwise."""
    declared = node.node.status.declared_features
    if declared is None and node.is_template:
        return ""
    return ", ".join(feature for feature in features if feature not in (declared or ()))
