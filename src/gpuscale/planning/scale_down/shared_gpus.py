"""Pods whose part of a GPU another scheduler hands out. Allocatable does not tell where they would fit."""

from gpuscale.clusterstate.nodes import NodeState
from gpuscale.hardware.accelerators import is_accelerator, is_gpu_share
from gpuscale.model.pods import Pod
from gpuscale.planning.scale_down.blocking_pods import Blocker
from gpuscale.scheduling.requests import pod_requests_of

_ANNOTATIONS = ("hami.io/vgpu-devices-allocated", "gpu-fraction", "gpu-memory")
"""HAMi's, and KAI's two."""
_HAMI_RESOURCES = ("nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores")


def shared_gpu_blocker(node: NodeState) -> Blocker | None:
    for pod in node.workload if node.inventory.gpus else ():
        if sign := _sign_of_sharing(pod):
            summary = f"pod {pod.key} shares a GPU ({sign}), and gpuscale cannot tell where else it would fit"
            return Blocker("unknown", summary)
    return None


def _sign_of_sharing(pod: Pod) -> str:
    if pod.metadata.annotations and (key := next(filter(pod.metadata.annotations.__contains__, _ANNOTATIONS), "")):
        return f"by the annotation {key}"
    for name in pod_requests_of(pod).requests:
        if name in _HAMI_RESOURCES or is_gpu_share(name):
            return f"by asking for {name}"
        if pod.spec.scheduler_name == "hami-scheduler" and is_accelerator(name):
            return "through hami-scheduler"
    return ""
