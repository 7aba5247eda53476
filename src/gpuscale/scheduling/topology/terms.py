"""The pods that an affinity term or a spread constraint is about."""

from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

from gpuscale.model.cache import BoundedCache
from gpuscale.model.codec import fingerprint
from gpuscale.model.meta import Labels, LabelSelector, Requirement
from gpuscale.model.pods import Pod, PodAffinity, PodAffinityTerm, SpreadConstraint
from gpuscale.model.policies import Namespace
from gpuscale.model.snapshot import Snapshot

T = TypeVar("T")


class PodSelector(NamedTuple):
    requirements: tuple[Requirement, ...] | None
    """None matches no pod."""
    namespaces: frozenset[str]
    namespace_requirements: tuple[Requirement, ...] | None = None
    living_only: bool = False

    def matches(self, pod: Pod, snapshot: Snapshot) -> bool:
        meta = pod.metadata
        if self.requirements is None or (self.living_only and meta.deletion_timestamp):
            return False
        for requirement in self.requirements:
            if not requirement.matches(meta.labels):
                return False
        if pod.namespace in self.namespaces:
            return True
        if self.namespace_requirements is None:
            return False
        namespace = snapshot.get(Namespace, pod.namespace)
        labels = {"kubernetes.io/metadata.name": pod.namespace, **(namespace.metadata.labels if namespace else {})}
        return all(requirement.matches(labels) for requirement in self.namespace_requirements)

    @property
    def anchor(self) -> Requirement | None:
        """A requirement by whose values the pods can be looked up."""
        return next((r for r in self.requirements or () if r.operator == "In"), None)


class Term:
    """Hashed once, since it keys the counts that every placement touches."""

    __slots__ = ("_hash", "selector", "topology_key")

    def __init__(self, selector: PodSelector, topology_key: str) -> None:
        self.selector = selector
        self.topology_key = topology_key
        self._hash = hash((selector, topology_key))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and (self.selector, self.topology_key) == (other.selector, other.topology_key)


_known_terms = BoundedCache[bytes, tuple[Term, ...]](100_000)


def _requirements(
    selector: LabelSelector | None, labels: Labels, same: tuple[str, ...], other: tuple[str, ...] = ()
) -> tuple[Requirement, ...] | None:
    """The API server merges `matchLabelKeys` into the selector; a manifest has not been through that."""
    if selector is None:
        return None
    merged = [
        Requirement(k, op, (labels[k],)) for op, keys in (("In", same), ("NotIn", other)) for k in keys if k in labels
    ]
    return tuple(dict.fromkeys((*selector.requirements(), *merged)))


def _term(term: PodAffinityTerm, pod: Pod) -> Term:
    requirements = _requirements(
        term.label_selector, pod.metadata.labels, term.match_label_keys, term.mismatch_label_keys
    )
    by_label = None if term.namespace_selector is None else term.namespace_selector.requirements()
    namespaces = term.namespaces if term.namespaces or by_label is not None else (pod.namespace,)
    return Term(PodSelector(requirements, frozenset(namespaces), by_label), term.topology_key)


def _terms(affinity: PodAffinity | None, pod: Pod) -> tuple[Term, ...]:
    if affinity is None or not affinity.required:
        return ()
    by_labels = any(term.match_label_keys or term.mismatch_label_keys for term in affinity.required)
    key = fingerprint((affinity, pod.metadata.namespace, by_labels and pod.metadata.labels))
    if key not in _known_terms:
        _known_terms.keep(key, tuple(_term(term, pod) for term in affinity.required))
    return _known_terms[key]


def affinity_terms(pod: Pod) -> tuple[Term, ...]:
    return _terms(pod.spec.affinity.pod_affinity, pod) if pod.spec.affinity else ()


def anti_affinity_terms(pod: Pod) -> tuple[Term, ...]:
    return _terms(pod.spec.affinity.pod_anti_affinity, pod) if pod.spec.affinity else ()


def spread_selector(constraint: SpreadConstraint, pod: Pod) -> PodSelector:
    requirements = _requirements(constraint.label_selector, pod.metadata.labels, constraint.match_label_keys)
    return PodSelector(requirements, frozenset([pod.namespace]), living_only=True)


class SelectorIndex(Generic[T]):
    """Finds the entries whose peers may include a pod, without trying them all."""

    def __init__(self) -> None:
        self._anchored: dict[str, dict[str, list[T]]] = {}
        self._loose: list[T] = []

    def add(self, selector: PodSelector, entry: T) -> None:
        if anchor := selector.anchor:
            for value in set(anchor.values):
                self._anchored.setdefault(anchor.key, {}).setdefault(value, []).append(entry)
        elif selector.requirements is not None:
            self._loose.append(entry)

    def candidates(self, labels: Labels) -> Iterator[T]:
        yield from self._loose
        for key, by_value in self._anchored.items():
            if key in labels:
                yield from by_value.get(labels[key], ())
