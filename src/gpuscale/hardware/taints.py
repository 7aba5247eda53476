"""The taints that a node loses by itself."""

from collections.abc import Sequence

from gpuscale.model.meta import Taint
from gpuscale.model.nodes import DRAIN_TAINT, HOLD_TAINT, Node

_STARTUP_TAINTS = (
    HOLD_TAINT,
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
    "node.cilium.io/agent-not-ready",
    "ebs.csi.aws.com/agent-not-ready",
    "efs.csi.aws.com/agent-not-ready",
)
_INTERRUPTION_TAINTS = (
    "aws-node-termination-handler/",
    "cloud.google.com/impending-node-termination",
    "cloud.google.com/maintenance-window-started",
    "remediator.kubernetes.azure.com/unschedulable",
)
_TRANSIENT_TAINTS = (
    *_INTERRUPTION_TAINTS,
    DRAIN_TAINT,
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/disrupted",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "NodeWithImpairedVolumes",
)


def is_startup_taint(taint: Taint, declared: Sequence[str]) -> bool:
    return taint.key.startswith(_STARTUP_TAINTS) or taint.key in declared


def is_transient_taint(taint: Taint, declared: Sequence[str] = ()) -> bool:
    """Whether it tells of a node's state, and not of its purpose."""
    return is_startup_taint(taint, declared) or taint.key.startswith(_TRANSIENT_TAINTS) or _is_eks_update(taint)


def is_out_of_service(node: Node) -> bool:
    """Cordoned or interrupted. Whoever did that may have added taints and labels of their own too."""
    taints = node.spec.taints
    return node.spec.unschedulable or any(t.key.startswith(_INTERRUPTION_TAINTS) or _is_eks_update(t) for t in taints)


def _is_eks_update(taint: Taint) -> bool:
    return (taint.key, taint.value) == ("eks.amazonaws.com/nodegroup", "unschedulable")
