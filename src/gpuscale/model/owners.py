"""What owns a pod or another object, all the way up."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuscale.model.kinds import KIND_OF, KINDS
from gpuscale.model.meta import Namespaced, Object, OwnerReference
from gpuscale.model.snapshot import Snapshot

VOLCANO_JOB = "vcjob"
_DEEPEST = 10
_BY_LABEL = {
    "jobset.sigs.k8s.io/jobset-name": "jobset",
    "leaderworkerset.sigs.k8s.io/name": "leaderworkerset",
    "serving.kserve.io/inferenceservice": "inferenceservice",
    "ray.io/cluster": "raycluster",
}


class Owner(NamedTuple):
    kind: str
    """In lower case. Volcano's Job goes by its short name."""
    name: str


def word_for(api_version: str, kind: str) -> str:
    return VOLCANO_JOB if api_version.startswith("batch.volcano.sh/") and kind == "Job" else kind.lower()


def as_owner(obj: Object) -> Owner:
    kind = KIND_OF[type(obj)]
    return Owner(word_for(kind.api_version, kind.name), obj.name)


STRUCTS = {word_for(k.api_version, k.name): k.struct for k in KINDS if issubclass(k.struct, Namespaced)}
"""The kinds that are read. Of those that share a name, the last."""


def owner_in(reference: OwnerReference) -> Owner:
    return Owner(word_for(reference.api_version, reference.kind), reference.name)


def controllers_of(obj: Object, snapshot: Snapshot) -> list[OwnerReference]:
    """Its controller, then that one's, for as long as they are in the snapshot."""
    chain: list[OwnerReference] = []
    link: Object | None = obj
    while link and (reference := link.metadata.controller) and len(chain) < _DEEPEST:
        chain.append(reference)
        struct = STRUCTS.get(owner_in(reference).kind)
        link = snapshot.get(struct, f"{obj.namespace}/{reference.name}") if struct else None
    return chain


def owners_of(obj: Namespaced, snapshot: Snapshot) -> list[Owner]:
    """Nearest first. Where a link is not in the snapshot, operators' labels and names tell what may be above it."""
    owners = [owner_in(each) for each in controllers_of(obj, snapshot)]
    if not owners:
        return owners
    labels = obj.metadata.labels
    owners += (Owner(kind, labels[label]) for label, kind in _BY_LABEL.items() if label in labels)
    if labels.get("app.kubernetes.io/part-of") == "llminferenceservice":
        owners.append(Owner("llminferenceservice", labels.get("app.kubernetes.io/name", "")))
    return list(dict.fromkeys([*owners, *(above for each in owners for above in _implied(each, obj, snapshot))]))


def _implied(owner: Owner, obj: Namespaced, snapshot: Snapshot) -> Iterator[Owner]:
    struct = STRUCTS.get(owner.kind)
    stem, _, suffix = owner.name.rpartition("-")
    if struct and (found := snapshot.get(struct, f"{obj.namespace}/{owner.name}")):
        yield from map(owner_in, controllers_of(found, snapshot))
    elif owner.kind == "jobset":
        yield Owner("trainjob", owner.name)
    elif owner.kind == "raycluster" and len(suffix) == 5:  # KubeRay adds five random characters
        yield from (Owner(kind, stem.removesuffix("-raycluster")) for kind in ("rayjob", "rayservice"))
    elif owner.kind == "job" and suffix == "launcher":
        yield Owner("mpijob", stem)
