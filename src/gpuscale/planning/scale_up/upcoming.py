"""Nodes on their way, as capacity, and the pods that they were bought for."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence

from gpuscale.clusterstate.memory import Promise
from gpuscale.clusterstate.nodes import Phase
from gpuscale.clusterstate.template_nodes import NEW
from gpuscale.model.pods import Pod
from gpuscale.planning.scale_up.options import Offer
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.dra.pools import Pool
from gpuscale.scheduling.node_info import Host


def stand_up(cluster: Cluster, offer: Offer, awaited: Container[str]) -> list[Host]:
    """Put a group's starting nodes and unregistered machines into the trial as they will be."""
    view, blueprint = offer.view, offer.blueprint
    starting = [facts for facts in view.nodes if facts.phase is Phase.STARTING]
    unit = view.group.spec.unit
    if unit is None:
        hosts = [blueprint.complete(f, offer.assumed_labels, awaited=f.host.name in awaited) for f in starting]
        return hosts + [
            blueprint.stamp(f"{view.name}#coming-{i}", offer.assumed_labels) for i in range(view.unregistered)
        ]

    members = Counter(facts.host.labels[unit.label] for facts in view.nodes if unit.label in facts.host.labels)
    spanning: dict[str, list[Pool]] = {}

    def join(unit_id: str | None) -> tuple[dict[str, str], list[Pool]]:
        """A node with no unit yet fills up one that is short, or begins the next."""
        if unit_id is None:
            short = (name for name, count in members.items() if count < unit.size)
            unit_id = next(short, f"{view.name}#coming-{len(members)} {NEW}")
            members[unit_id] += 1
        if unit_id not in spanning:
            published = cluster.devices.views_from("", {**blueprint.template.labels, unit.label: unit_id})
            spanning[unit_id] = blueprint.spanning_pools(
                unit_id, [v.pool.key[0] for v in published if not v.pool.problem]
            )
        return {**offer.assumed_labels, unit.label: unit_id}, spanning[unit_id]

    hosts = [
        blueprint.complete(f, *join(f.host.labels.get(unit.label)), awaited=f.host.name in awaited) for f in starting
    ]
    hosts += [blueprint.stamp(f"{view.name}#coming-{i}", *join(None)) for i in range(view.unregistered)]
    # A unit that stays short never gets its devices. Unit by unit, so that promises fall as they were made.
    return sorted(
        (h for h in hosts if members[h.labels[unit.label]] >= unit.size),
        key=lambda h: list(members).index(h.labels[unit.label]),
    )


def match_promises(promises: Sequence[Promise], arriving: Mapping[Host, str], cluster: Cluster) -> dict[Host, Promise]:
    """A promise stays with the node that it has; the others go to their group's nodes in order."""
    matched = {cluster.hosts[p.node]: p for p in promises if p.node in cluster.hosts}
    spare: dict[str, list[Host]] = {}
    for host, group in reversed(list(arriving.items())):
        if host not in matched:
            spare.setdefault(group, []).append(host)
    for promise in promises:
        if promise.node not in cluster.hosts and spare.get(promise.group):
            matched[spare[promise.group].pop()] = promise
    return matched


def promised_seats(matched: Mapping[Host, Promise], pods: Iterable[Pod], cluster: Cluster) -> dict[str, Host]:
    """Where each pod is expected. A nomination is a promise that outlives the controller that made it."""
    seats = {key: host for host, promise in matched.items() for key in promise.pods}
    for pod in pods:
        if pod.status.nominated_node_name in cluster.hosts:
            seats[pod.key] = cluster.hosts[pod.status.nominated_node_name]
    return seats
