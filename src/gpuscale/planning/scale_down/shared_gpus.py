"""Pods whose part of a GPU another scheduler hands out, where it cannot be told where else they would fit."""

from gpuscale.clusterstate.nodes import NodeState
from gpuscale.hardware.accelerators import is_gpu_share
from gpuscale.model.pods import Pod
from gpuscale.planning.scale_down.blocking_pods import Blocker
from gpuscale.scheduling.gpu_sharing.cards import Card
from gpuscale.scheduling.gpu_sharing.hami import ALLOCATED
from gpuscale.scheduling.requests import pod_requests_of

_ANNOTATIONS = (ALLOCATED, "gpu-fraction", "gpu-memory")


def shared_gpu_blocker(node: NodeState) -> Blocker | None:
    for pod in node.workload if node.inventory.gpus else ():
        if sign := _unjudged_sharing(pod, node.info.cards):
            summary = f"pod {pod.key} shares a GPU ({sign}), and gpuscale cannot tell where else it would fit"
            return Blocker("unknown", summary)
    return None


def _unjudged_sharing(pod: Pod, cards: tuple[Card, ...]) -> str:
    requests = pod_requests_of(pod)
    if name := next(filter(is_gpu_share, requests.requests), ""):
        return f"by asking for {name}"
    if shares := requests.shares:
        its = [card for card in cards if any(use.pod == pod.key for use in card.uses)]
        problem = next(filter(None, [*(share.problem for share in shares), *(card.problem for card in its)]), "")
        return problem or ("" if its else f"through {shares[0].scheduler}, on a card that its node does not show")
    key = next(filter(pod.metadata.annotations.__contains__, _ANNOTATIONS), "")
    return key and f"by the annotation {key}"
