"""Which pods the default scheduler would preempt, and where."""

from collections.abc import Iterable, Sequence

from gpuscale.model.pods import Pod
from gpuscale.planning.scale_down.blocking_pods import Keep
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import Host
from gpuscale.scheduling.pdbs import Budgets
from gpuscale.scheduling.pod_classes import PodKind
from gpuscale.scheduling.refusal import Refusal


def choose_victims(cluster: Cluster, pod: Pod, kind: PodKind, hosts: Iterable[Host]) -> tuple[Host, list[Pod]] | None:
    if pod.spec.preemption_policy == "Never" or kind.refusal:
        return None
    best: tuple[tuple[float, ...], Host, list[Pod]] | None = None
    budgets = None
    for host in hosts:
        lower = [p for p in host.pods if p.priority < pod.priority and p.spec.node_name and not p.belongs_to_node]
        # Preemption does not free DRA devices, so they must be free already.
        if not lower or kind.rules.refusals(host) or isinstance(cluster.filters.devices(kind, host), Refusal):
            continue
        if not _fits_without(cluster, kind, host, lower):
            continue
        budgets = budgets or Budgets(cluster.snapshot)
        lower.sort(key=lambda p: (-p.priority, p.metadata.created, p.key))
        guarded = _over_budget(lower, budgets)
        victims = lower
        for spared in sorted(lower, key=lambda p: p.key not in guarded):
            if _fits_without(cluster, kind, host, rest := [p for p in victims if p is not spared]):
                victims = rest
        rank = (
            sum(victim.key in guarded for victim in victims),
            victims[0].priority,
            sum(victim.priority + 2**31 for victim in victims),
            -victims[0].metadata.created,
        )
        if best is None or rank < best[0]:
            best = rank, host, victims
    return best and best[1:]


def _fits_without(cluster: Cluster, kind: PodKind, host: Host, pods: Sequence[Pod]) -> bool:
    with cluster.trial():
        cluster.vacate(pods, host)
        return bool(pods) and not isinstance(cluster.filters.check(kind, host), Refusal)


def _over_budget(pods: Sequence[Pod], budgets: Budgets) -> set[str]:
    """The scheduler spares these first, but takes them if it must."""
    allowed: list[Pod] = []
    guarded = set()
    for pod in pods:
        if isinstance(budgets.price([*allowed, pod]), Keep):
            guarded.add(pod.key)
        else:
            allowed.append(pod)
    return guarded
