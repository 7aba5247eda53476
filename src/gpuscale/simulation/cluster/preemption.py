"""Which pods the default scheduler would preempt, and where."""

from collections.abc import Iterable, Sequence

from gpuscale.model.pods import Pod
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.pdbs import PdbTracker
from gpuscale.scheduling.pod_classes import PodClass
from gpuscale.scheduling.refusal import Refusal


def choose_victims(
    cluster: Cluster, pod: Pod, pod_class: PodClass, nodes: Iterable[NodeInfo]
) -> tuple[NodeInfo, list[Pod]] | None:
    if pod.spec.preemption_policy == "Never" or pod_class.refusal:
        return None
    best: tuple[tuple[float, ...], NodeInfo, list[Pod]] | None = None
    budgets = None
    for node in nodes:
        lower = [p for p in node.pods if p.priority < pod.priority and p.spec.node_name and not p.belongs_to_node]
        # Preemption does not free DRA devices, so they must be free already.
        if not lower or pod_class.rules.refusals(node) or isinstance(cluster.filters.devices(pod_class, node), Refusal):
            continue
        if not _fits_without(cluster, pod_class, node, lower):
            continue
        budgets = budgets or PdbTracker(cluster.snapshot)
        lower.sort(key=lambda p: (-p.priority, p.metadata.created, p.key))
        guarded = _over_budget(lower, budgets)
        victims = lower
        for spared in sorted(lower, key=lambda p: p.key not in guarded):
            if _fits_without(cluster, pod_class, node, rest := [p for p in victims if p is not spared]):
                victims = rest
        rank = (
            sum(victim.key in guarded for victim in victims),
            victims[0].priority,
            sum(victim.priority + 2**31 for victim in victims),
            -victims[0].metadata.created,
        )
        if best is None or rank < best[0]:
            best = rank, node, victims
    return best and best[1:]


def _fits_without(cluster: Cluster, pod_class: PodClass, node: NodeInfo, pods: Sequence[Pod]) -> bool:
    with cluster.trial():
        cluster.vacate(pods, node)
        return bool(pods) and not isinstance(cluster.filters.check(pod_class, node), Refusal)


def _over_budget(pods: Sequence[Pod], budgets: PdbTracker) -> set[str]:
    """The scheduler spares these first, but takes them if it must."""
    allowed: list[Pod] = []
    guarded = set()
    for pod in pods:
        if isinstance(budgets.evictions_needed([*allowed, pod]), Refusal):
            guarded.add(pod.key)
        else:
            allowed.append(pod)
    return guarded
