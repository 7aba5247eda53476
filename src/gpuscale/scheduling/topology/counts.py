"""How many pods of each sort are in each topology domain, kept current as pods and nodes come and go."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.scheduling.node_info import Host
from gpuscale.scheduling.topology.terms import PeerIndex, Peers, Term, anti_affinity_terms

K = TypeVar("K")


def _count(counts: dict[K, int], key: K, change: int) -> None:
    """Zeros are dropped, so that `len` and `in` mean something."""
    if count := counts.get(key, 0) + change:
        counts[key] = count
    else:
        del counts[key]


class Domains:
    """The values that a topology key has on the nodes that count."""

    def __init__(self, key: str, includes: Callable[[Host], bool]) -> None:
        self.key = key
        self.includes = includes
        self.hosts: dict[str, int] = {}

    def note(self, host: Host, change: int) -> None:
        if self.key in host.labels and self.includes(host):
            _count(self.hosts, host.labels[self.key], change)


class Tally:
    """The pods that are among all of `peers`, by domain."""

    def __init__(self, peers: tuple[Peers, ...], key: str, domains: Domains | None) -> None:
        self.peers = peers
        self.key = key
        self.domains = domains
        self.counts: dict[str, int] = {}
        self._least: int | None = None

    def note(self, pod: Pod, host: Host, change: int, snapshot: Snapshot) -> None:
        if (
            self.key in host.labels
            and all(peers.matches(pod, snapshot) for peers in self.peers)
            and (self.domains is None or self.domains.includes(host))
        ):
            _count(self.counts, host.labels[self.key], change)
            self._least = None

    def least(self, min_domains: int) -> int:
        """The count in the emptiest domain."""
        known = len(self.domains.hosts) if self.domains else 0
        if known < min_domains or known > len(self.counts):
            return 0
        if self._least is None:
            self._least = min(self.counts.values(), default=0)
        return self._least


class Census:
    def __init__(self, snapshot: Snapshot, hosts: Mapping[str, Host]) -> None:
        self._snapshot = snapshot
        self._hosts = hosts
        self._hosts_by_label: dict[str, dict[str, dict[Host, int]]] = {}
        """Where pods with each label run, for the keys asked about so far."""
        self._repellers: dict[Term, dict[str, int]] = {}
        self._repeller_index: PeerIndex[Term] = PeerIndex()
        self.repelling_keys: set[str] = set()
        """The pod labels that some anti-affinity term reads."""
        self.version = 0
        """Changes when tallies and repellers handed out earlier no longer suffice."""
        self.forget_tallies()

    def forget_tallies(self) -> None:
        self._domains: dict[Hashable, Domains] = {}
        self._tallies: dict[Hashable, Tally] = {}
        self._tally_index: PeerIndex[Tally] = PeerIndex()
        self.version += 1

    @property
    def repeller_count(self) -> int:
        return len(self._repellers)

    def expect(self, pod: Pod) -> None:
        """Learn of a pod's anti-affinity before it is placed, so that the pods it repels are told apart from others."""
        for term in anti_affinity_terms(pod):
            self._repeller(term)

    def note_host(self, host: Host, change: int) -> None:
        for domains in self._domains.values():
            domains.note(host, change)
        self.note_pods(host.pods, host, change)

    def note_pods(self, pods: Iterable[Pod], host: Host, change: int) -> None:
        watching = self._hosts_by_label or self._tallies
        for pod in pods:
            if pod.spec.affinity is not None:
                for term in anti_affinity_terms(pod):
                    if term.topology_key in host.labels:
                        _count(self._repeller(term), host.labels[term.topology_key], change)
            if watching:
                labels = pod.metadata.labels
                for key, by_value in self._hosts_by_label.items():
                    if key in labels:
                        _count(by_value.setdefault(labels[key], {}), host, change)
                        if not by_value[labels[key]]:
                            del by_value[labels[key]]
                for tally in self._tally_index.candidates(labels):
                    tally.note(pod, host, change, self._snapshot)

    def repellers_of(self, pod: Pod) -> list[tuple[str, dict[str, int]]]:
        """For each anti-affinity term of other pods that is aimed at this one: its key, and where those pods are."""
        terms = self._repeller_index.candidates(pod.metadata.labels)
        return [(t.topology_key, self._repellers[t]) for t in terms if t.peers.matches(pod, self._snapshot)]

    def domains(self, identity: Hashable, key: str, includes: Callable[[Host], bool]) -> Domains:
        domains = self._domains.get((identity, key))
        if domains is None:
            domains = self._domains[identity, key] = Domains(key, includes)
            for host in self._hosts.values():
                domains.note(host, 1)
        return domains

    def tally(self, peers: tuple[Peers, ...], key: str, domains: Domains | None = None) -> Tally:
        tally = self._tallies.get((peers, key, domains))
        if tally is None:
            tally = self._tallies[peers, key, domains] = Tally(peers, key, domains)
            self._tally_index.add(peers[0], tally)
            for pod, host in self._possible(peers[0]):
                tally.note(pod, host, 1, self._snapshot)
        return tally

    def _possible(self, peers: Peers) -> Iterable[tuple[Pod, Host]]:
        anchor = peers.anchor
        if anchor is None:
            hosts = self._hosts.values() if peers.requirements is not None else ()
            return ((pod, host) for host in hosts for pod in host.pods)
        key, values = anchor.key, anchor.values
        if key not in self._hosts_by_label:
            index = self._hosts_by_label[key] = {}
            for host in self._hosts.values():
                for pod in host.pods:
                    if (value := pod.metadata.labels.get(key)) is not None:
                        _count(index.setdefault(value, {}), host, 1)
        holding = {host: None for value in values for host in self._hosts_by_label[key].get(value, ())}
        return ((pod, host) for host in holding for pod in host.pods if pod.metadata.labels.get(key) in values)

    def _repeller(self, term: Term) -> dict[str, int]:
        counts = self._repellers.get(term)
        if counts is None:
            counts = self._repellers[term] = {}
            self._repeller_index.add(term.peers, term)
            self.repelling_keys.update(requirement.key for requirement in term.peers.requirements or ())
            self.version += 1
        return counts
