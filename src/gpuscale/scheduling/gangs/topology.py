"""Which of a gang's members must, or would rather, be close to each other."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuscale.model.nodes import ZONE
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.volcano import HyperNode
from gpuscale.model.workloads import KaiGroup, NetworkTopology, TopologyConstraint, VolcanoGroup
from gpuscale.scheduling.gangs.declared import group_key
from gpuscale.scheduling.gangs.gang import Gang, whole_number
from gpuscale.scheduling.gangs.implied import JOBSET, LWS

_KUEUE = "kueue.x-k8s.io/podset-"


class Constraint(NamedTuple):
    """The members that have an equal one belong in one domain."""

    part: str
    """What they have in common; empty for the whole gang."""
    key: str
    """The node label whose values are the domains. Empty where HyperNodes are."""
    required: bool = True
    slice_size: int = 0
    """If set, only each run of this many need share one."""
    hyper_nodes: tuple[str, ...] = ()


def constraints_of(pod: Pod, gang: Gang, snapshot: Snapshot) -> tuple[Constraint, ...]:
    """The widest first."""
    own = [Constraint("", gang.topology_key)] if gang.topology_key else []
    if not pod.metadata.annotations:
        return tuple(own)
    found = (*own, *_kai(pod, snapshot), *_volcano(pod, snapshot), *_kueue(pod), *_exclusive(pod))
    return tuple(dict.fromkeys(found))


def prefers_one_zone(pod: Pod) -> bool:
    """Unless it spreads on purpose."""
    spreads = any(each.topology_key == ZONE for each in pod.spec.topology_spread_constraints)
    return not spreads and pod.metadata.annotations.get(f"{_KUEUE}unconstrained-topology") != "true"


def _kueue(pod: Pod) -> Iterator[Constraint]:
    labels, notes = pod.metadata.labels, pod.metadata.annotations
    pod_set = labels.get("kueue.x-k8s.io/podset") or notes.get("kueue.x-k8s.io/role-hash", "")
    part = notes.get(f"{_KUEUE}group-name") or pod_set
    for how in ("required", "preferred"):
        if key := notes.get(f"{_KUEUE}{how}-topology"):
            yield Constraint(part, key, how == "required")
    if key := notes.get(f"{_KUEUE}slice-required-topology"):
        size = whole_number(notes.get(f"{_KUEUE}slice-size", ""))
        # In a JobSet a slice is by default one of its Jobs.
        yield Constraint(pod_set, key, slice_size=size) if size else Constraint(_job_of(pod) or pod_set, key)


def _job_of(pod: Pod) -> str:
    labels = pod.metadata.labels
    index = labels.get(f"{JOBSET}job-index")
    return f"{labels.get(f'{JOBSET}replicatedjob-name')}-{index}" if index else ""


def _exclusive(pod: Pod) -> Iterator[Constraint]:
    """That no other group shares the domain is in the anti-affinity of the first pod."""
    labels, notes = pod.metadata.labels, pod.metadata.annotations
    if (key := notes.get(f"alpha.{JOBSET}exclusive-topology")) and (job := _job_of(pod)):
        yield Constraint(job, key)
    if (key := notes.get(f"{LWS}subgroup-exclusive-topology")) and (index := labels.get(f"{LWS}subgroup-index")):
        yield Constraint(f"subgroup {index}", key)


def _kai(pod: Pod, snapshot: Snapshot) -> Iterator[Constraint]:
    group = snapshot.get(KaiGroup, group_key(pod, KaiGroup))
    if group is None:
        return
    sub_groups = {each.name: each for each in group.spec.sub_groups}
    chain: list[tuple[str, TopologyConstraint | None]] = []
    name = pod.metadata.labels.get("kai.scheduler/subgroup-name")
    while name and (sub_group := sub_groups.pop(name, None)):
        chain.append((name, sub_group.topology_constraint))
        name = sub_group.parent
    for part, levels in (("", group.spec.topology_constraint), *reversed(chain)):
        if levels and levels.required_topology_level:
            yield Constraint(part, levels.required_topology_level)
        if levels and levels.preferred_topology_level:
            yield Constraint(part, levels.preferred_topology_level, required=False)


def _volcano(pod: Pod, snapshot: Snapshot) -> Iterator[Constraint]:
    group, labels = snapshot.get(VolcanoGroup, group_key(pod, VolcanoGroup)), pod.metadata.labels
    if group is None:
        return
    yield from _in_hyper_node("", group.spec.network_topology, snapshot)
    for policy in group.spec.sub_group_policy:
        selected = policy.label_selector is None or policy.label_selector.matches(labels)
        if selected and labels.keys() >= set(policy.match_label_keys):
            part = "/".join((policy.name, *(labels[key] for key in policy.match_label_keys)))
            yield from _in_hyper_node(part, policy.network_topology, snapshot)
            return


def _in_hyper_node(part: str, rule: NetworkTopology | None, snapshot: Snapshot) -> Iterator[Constraint]:
    if rule is None or rule.mode == "soft":
        return
    every = sorted(snapshot.all(HyperNode).values(), key=lambda each: (each.spec.tier, each.name))
    named = (
        each.spec.tier for each in every if rule.highest_tier_name and each.spec.tier_name == rule.highest_tier_name
    )
    tier = next(named, rule.highest_tier_allowed or 1)
    allowed = tuple(each.name for each in every if each.spec.tier <= tier)
    # An empty pool has no HyperNodes yet, and those that it gets will not span zones.
    yield Constraint(part, "", hyper_nodes=allowed) if allowed else Constraint(part, ZONE)
