"""The filters that depend on other pods: affinity, anti-affinity and topology spread."""

from typing import NamedTuple

from gpuscale.model.pods import Pod, SpreadConstraint
from gpuscale.model.snapshot import Snapshot
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.node_rules import NodeRules
from gpuscale.scheduling.refusal import Refusal
from gpuscale.scheduling.topology.counts import DomainCounts, Domains, TopologyCounts
from gpuscale.scheduling.topology.terms import affinity_terms, anti_affinity_terms, spread_selector

_FEW_DOMAINS = 8


class _Spread(NamedTuple):
    constraint: SpreadConstraint
    domain_counts: DomainCounts
    counts_itself: bool


class TopologyRules:
    """One pod's rules about other pods, tied to live counts of them."""

    def __init__(self, pod: Pod, rules: NodeRules, topology: TopologyCounts, snapshot: Snapshot) -> None:
        self.version = topology.version
        wanted = affinity_terms(pod)
        self._wanted = [topology.domain_counts(term.selector, term.topology_key) for term in wanted]
        self._may_be_first = all(term.selector.matches(pod, snapshot) for term in wanted)
        self._avoided = [
            (t.topology_key, topology.domain_counts(t.selector, t.topology_key).counts)
            for t in anti_affinity_terms(pod)
        ]
        self._anti_affinity = topology.anti_affinity_against(pod)
        hard = [c for c in pod.spec.topology_spread_constraints if c.when_unsatisfiable == "DoNotSchedule"]
        keys = frozenset(constraint.topology_key for constraint in hard)
        self._spreads = []
        for constraint in hard:
            selector = spread_selector(constraint, pod)
            # The scheduler counts no pods for an empty selector, though the pod itself matches it.
            counted = selector if selector.requirements else selector._replace(requirements=None)
            domain_counts = topology.domain_counts(
                counted, constraint.topology_key, _domains(constraint, keys, rules, topology)
            )
            self._spreads.append(_Spread(constraint, domain_counts, selector.matches(pod, snapshot)))
        self.keys = (
            keys
            | {domain_counts.key for domain_counts in self._wanted}
            | {key for key, _ in (*self._avoided, *self._anti_affinity)}
        )
        """The topology keys involved. With none, the pod cares for no other."""

    def open_domains(self) -> tuple[str, frozenset[str]] | None:
        """For a spread over a few domains, such as zones: its key, and the values that can take a pod now."""
        for constraint, domain_counts, counts_itself in self._spreads:
            if domain_counts.domains and len(domain_counts.domains.nodes) <= _FEW_DOMAINS:
                most = domain_counts.least(constraint.min_domains) + constraint.max_skew - counts_itself
                return domain_counts.key, frozenset(
                    each for each in domain_counts.domains.nodes if domain_counts.counts.get(each, 0) <= most
                )
        return None

    def domains_with_pods(self, key: str) -> list[str]:
        """The values of a topology key that hold pods which it minds. It cannot tell the other values apart."""
        counted = [(each.key, each.counts) for each in (*self._wanted, *(s.domain_counts for s in self._spreads))]
        return [
            value for its, counts in (*counted, *self._avoided, *self._anti_affinity) if its == key for value in counts
        ]

    def spread_refusal(self, node: NodeInfo) -> Refusal | None:
        for constraint, domain_counts, counts_itself in self._spreads:
            domain = node.labels.get(domain_counts.key)
            if domain is None:
                return Refusal("topology-spread", f"it spreads over {domain_counts.key}, which the node lacks")
            skew = domain_counts.counts.get(domain, 0) + counts_itself - domain_counts.least(constraint.min_domains)
            if skew > constraint.max_skew:
                return Refusal("topology-spread", domain_counts.key, constraint.max_skew, skew)
        return None

    def affinity_refusal(self, node: NodeInfo) -> Refusal | None:
        labels = node.labels
        for domain_counts in self._wanted:
            if labels.get(domain_counts.key) not in domain_counts.counts and not (
                domain_counts.key in labels and self._may_be_first and not any(other.counts for other in self._wanted)
            ):
                return Refusal("pod-affinity", f"no pod that it must be near is in the node's {domain_counts.key}")
        for key, counts in self._avoided:
            if labels.get(key) in counts:
                return Refusal("pod-affinity", f"a pod that it must avoid is in the node's {key}")
        for key, counts in self._anti_affinity:
            if labels.get(key) in counts:
                return Refusal("pod-affinity", f"a pod in the node's {key} has anti-affinity against it")
        return None


def _domains(constraint: SpreadConstraint, keys: frozenset[str], rules: NodeRules, topology: TopologyCounts) -> Domains:
    by_selector = constraint.node_affinity_policy == "Honor"
    by_taints = constraint.node_taints_policy == "Honor"

    def includes(node: NodeInfo) -> bool:
        return (
            keys <= node.labels.keys()
            and (not by_selector or rules.selects(node))
            and (not by_taints or rules.tolerates(node))
        )

    return topology.domains((keys, rules, by_selector, by_taints), constraint.topology_key, includes)
