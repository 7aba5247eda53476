"""Pods that a scheduler makes to stand for others. Nodes are bought for one of each pair, never for both."""

from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot


def counted_instead(pod: Pod, snapshot: Snapshot) -> str:
    """Why another pod is counted in this one's place, if one is."""
    labels = pod.metadata.labels
    # KAI's adjuster asks for whole GPUs on behalf of fractions, for autoscalers that cannot read them.
    if name := labels.get("shared-gpu-pod-name"):
        key = f"{labels.get('shared-gpu-pod-namespace')}/{name}"
        return f"KAI made it to stand for pod {key}, which is counted" if key in snapshot.all(Pod) else ""
    return ""
