"""The filters that depend on other pods: affinity, anti-affinity and topology spread."""

from typing import NamedTuple

from gpuscale.model.pods import Pod, SpreadConstraint
from gpuscale.model.snapshot import Snapshot
from gpuscale.scheduling.node_info import Host
from gpuscale.scheduling.node_rules import NodeRules
from gpuscale.scheduling.refusal import Refusal
from gpuscale.scheduling.topology.counts import Census, Domains, Tally
from gpuscale.scheduling.topology.terms import affinity_terms, anti_affinity_terms, spread_peers

_FEW_DOMAINS = 8


class _Spread(NamedTuple):
    constraint: SpreadConstraint
    tally: Tally
    counts_itself: bool


class Neighbourhood:
    """One pod's rules about other pods, tied to live counts of them."""

    def __init__(self, pod: Pod, rules: NodeRules, census: Census, snapshot: Snapshot) -> None:
        self.version = census.version
        wanted = affinity_terms(pod)
        # A pod counts towards affinity only if it matches every term.
        self._wanted = [census.tally(tuple(term.peers for term in wanted), term.topology_key) for term in wanted]
        self._may_be_first = all(term.peers.matches(pod, snapshot) for term in wanted)
        self._avoided = [
            (t.topology_key, census.tally((t.peers,), t.topology_key).counts) for t in anti_affinity_terms(pod)
        ]
        self._repellers = census.repellers_of(pod)
        hard = [c for c in pod.spec.topology_spread_constraints if c.when_unsatisfiable == "DoNotSchedule"]
        keys = frozenset(constraint.topology_key for constraint in hard)
        self._spreads = []
        for constraint in hard:
            peers = spread_peers(constraint, pod)
            # The scheduler counts no pods for an empty selector, though the pod itself matches it.
            counted = peers if peers.requirements else peers._replace(requirements=None)
            tally = census.tally((counted,), constraint.topology_key, _domains(constraint, keys, rules, census))
            self._spreads.append(_Spread(constraint, tally, peers.matches(pod, snapshot)))
        self.keys = (
            keys | {tally.key for tally in self._wanted} | {key for key, _ in (*self._avoided, *self._repellers)}
        )
        """The topology keys involved. With none, the pod cares for no other."""

    def open_domains(self) -> tuple[str, frozenset[str]] | None:
        """For a spread over a few domains, such as zones: its key, and the values that can take a pod now."""
        for constraint, tally, counts_itself in self._spreads:
            if tally.domains and len(tally.domains.hosts) <= _FEW_DOMAINS:
                most = tally.least(constraint.min_domains) + constraint.max_skew - counts_itself
                return tally.key, frozenset(each for each in tally.domains.hosts if tally.counts.get(each, 0) <= most)
        return None

    def spread_refusal(self, host: Host) -> Refusal | None:
        for constraint, tally, counts_itself in self._spreads:
            domain = host.labels.get(tally.key)
            if domain is None:
                return Refusal("topology-spread", f"it spreads over {tally.key}, which the node lacks")
            skew = tally.counts.get(domain, 0) + counts_itself - tally.least(constraint.min_domains)
            if skew > constraint.max_skew:
                return Refusal("topology-spread", tally.key, constraint.max_skew, skew)
        return None

    def affinity_refusal(self, host: Host) -> Refusal | None:
        labels = host.labels
        for tally in self._wanted:
            if labels.get(tally.key) not in tally.counts and not (
                tally.key in labels and self._may_be_first and not any(other.counts for other in self._wanted)
            ):
                return Refusal("pod-affinity", f"no pod that it must be near is in the node's {tally.key}")
        for key, counts in self._avoided:
            if labels.get(key) in counts:
                return Refusal("pod-affinity", f"a pod that it must avoid is in the node's {key}")
        for key, counts in self._repellers:
            if labels.get(key) in counts:
                return Refusal("pod-affinity", f"a pod in the node's {key} has anti-affinity against it")
        return None


def _domains(constraint: SpreadConstraint, keys: frozenset[str], rules: NodeRules, census: Census) -> Domains:
    by_selector = constraint.node_affinity_policy == "Honor"
    by_taints = constraint.node_taints_policy == "Honor"

    def includes(host: Host) -> bool:
        return (
            keys <= host.labels.keys()
            and (not by_selector or rules.selects(host))
            and (not by_taints or rules.tolerates(host))
        )

    return census.domains((keys, rules, by_selector, by_taints), constraint.topology_key, includes)
