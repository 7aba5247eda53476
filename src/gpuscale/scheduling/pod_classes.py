"""Sorts pods into equivalence classes. Pods of one class fit the same nodes, so each class is judged once."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuscale.model.codec import fingerprint
from gpuscale.model.dra import (
    MAX_CLAIM_CONSUMERS,
    DeviceClaim,
    DeviceClass,
    DeviceRequest,
    ExactRequest,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from gpuscale.model.pods import Pod, PodAffinityTerm, PodClaim, SpreadConstraint
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.workloads import PodGroup
from gpuscale.scheduling.dra.claims import ResolvedClaim, extended_resource_classes, resolve_claim
from gpuscale.scheduling.node_features import needed_features
from gpuscale.scheduling.node_rules import NodeRules
from gpuscale.scheduling.refusal import UNKNOWN, Refusal
from gpuscale.scheduling.requests import PodRequests, pod_requests_of
from gpuscale.scheduling.topology.counts import TopologyCounts
from gpuscale.scheduling.topology.filters import TopologyRules
from gpuscale.scheduling.volumes import NO_VOLUMES, volume_needs

EXTENDED_CLAIM = "resource.kubernetes.io/extended-resource-claim"


class ClaimUse(NamedTuple):
    claim: ResolvedClaim
    shared_as: str = ""
    """The claim's key, if other pods may use it too or it is allocated already."""


@dataclass(eq=False, slots=True)
class PodClass:
    sample: Pod
    pod_requests: PodRequests
    rules: NodeRules
    claims: tuple[ClaimUse, ...]
    through_dra: dict[str, ResolvedClaim]
    """Extended resources that a DeviceClass serves on nodes with no device plugin for them."""
    attachments: tuple[tuple[str, int], ...]
    refusal: Refusal | None
    """Why no node can take it, whatever the node."""
    features: tuple[str, ...] = ()
    """Those that its node must declare."""
    topology_rules: TopologyRules | None = None

    @property
    def requests(self) -> dict[str, int]:
        return self.pod_requests.requests


def claim_name(pod: Pod, entry: PodClaim) -> str | None:
    """The name of the claim behind an entry; '' if none is made yet, None if none is needed."""
    if entry.resource_claim_name:
        return entry.resource_claim_name
    for status in pod.status.resource_claim_statuses:
        if status.name == entry.name:
            return status.resource_claim_name or None
    return ""


def claims_of(pod: Pod, snapshot: Snapshot) -> list[ResourceClaim]:
    """The claims that exist for a pod, with the one that the scheduler makes for extended resources."""
    names = [claim_name(pod, entry) for entry in pod.spec.resource_claims]
    if extended := pod.status.extended_resource_claim_status:
        names.append(extended.resource_claim_name)
    return [claim for name in names if name and (claim := snapshot.get(ResourceClaim, f"{pod.namespace}/{name}"))]


class PodClassRegistry:
    def __init__(self, snapshot: Snapshot, topology: TopologyCounts) -> None:
        self._snapshot = snapshot
        self._topology = topology
        self.extended = extended_resource_classes(snapshot.all(DeviceClass))
        self._classes: dict[object, PodClass] = {}
        self._rules: dict[bytes, NodeRules] = {}
        self._claims: dict[bytes, ResolvedClaim] = {}
        self._by_owner: dict[str, ResourceClaim] = {}
        self._indexed_at = -1
        """The topology's version changes with every sync, and so tells when claims may have."""

    def __len__(self) -> int:
        return len(self._classes)

    def class_of(self, pod: Pod, *, as_replacement: bool = False) -> PodClass:
        """`as_replacement` gives that of the pod that would replace it, with new claims and ephemeral volumes."""
        spec = pod.spec
        pod_requests = pod_requests_of(pod)
        volumes = volume_needs(pod, self._snapshot, as_replacement=as_replacement) if spec.volumes else NO_VOLUMES
        claims: tuple[ClaimUse, ...] = ()
        if spec.resource_claims:
            claims = tuple([use for entry in spec.resource_claims if (use := self._use(pod, entry, as_replacement))])
        allocated = None if as_replacement or not self.extended else self._allocated_for_extended(pod, pod_requests)
        if allocated:
            claims += (ClaimUse(self.resolve(allocated.spec.devices), allocated.key),)
        features = needed_features(spec, self._snapshot)
        labels: object
        if spec.affinity is None and not spec.topology_spread_constraints:
            keys = self._topology.anti_affinity_keys
            labels = keys and [item for item in pod.metadata.labels.items() if item[0] in keys]
        else:
            labels = self._telling_labels(pod)
        shape = spec.tolerations, spec.node_selector, spec.affinity, spec.topology_spread_constraints
        key = pod_requests, claims, volumes, features, fingerprint((pod.metadata.namespace, labels or None, shape))
        pod_class = self._classes.get(key)
        if pod_class is None:
            rules_key = fingerprint((spec.tolerations, spec.node_selector, spec.required_nodes, volumes.reach))
            if rules_key not in self._rules:
                self._rules[rules_key] = NodeRules(spec, volumes.reach)
            through_dra = {
                r: self.resolve(DeviceClaim()) if allocated else self._extended_claim(r, n)
                for r, n in pod_requests.requests.items()
                if r in self.extended
            }
            unallocated = (use.claim.refusal for use in claims if not self._is_allocated(use))
            unjudged = (Refusal(UNKNOWN, share.problem) for share in pod_requests.shares if share.problem)
            refusal = volumes.refusal or next(filter(None, unallocated), None) or next(unjudged, None)
            pod_class = PodClass(
                pod, pod_requests, self._rules[rules_key], claims, through_dra, volumes.attachments, refusal, features
            )
            self._classes[key] = pod_class
        return pod_class

    def resolve(self, claim: DeviceClaim) -> ResolvedClaim:
        key = fingerprint(claim)
        resolved = self._claims.get(key)
        if resolved is None:
            unreadable = self._unreadable(DeviceClass, ResourceSlice, ResourceClaim)
            resolved = self._claims[key] = unreadable or resolve_claim(claim, self._snapshot.all(DeviceClass))
        return resolved

    def _telling_labels(self, pod: Pod) -> list[tuple[str, str]]:
        """The labels that its own rules, or the anti-affinity of others, can read."""
        affinity = pod.spec.affinity
        sides = (affinity.pod_affinity, affinity.pod_anti_affinity) if affinity else ()
        terms = [term for side in sides if side for term in side.required]
        keys = {key for term in terms for key in term.mismatch_label_keys}
        rules: list[PodAffinityTerm | SpreadConstraint] = [*terms, *pod.spec.topology_spread_constraints]
        for rule in rules:
            keys.update(rule.match_label_keys)
            if rule.label_selector:
                keys.update(rule.label_selector.match_labels, (r.key for r in rule.label_selector.match_expressions))
        return [
            item
            for item in pod.metadata.labels.items()
            if item[0] in keys or item[0] in self._topology.anti_affinity_keys
        ]

    def _use(self, pod: Pod, entry: PodClaim, as_replacement: bool) -> ClaimUse | None:
        name = claim_name(pod, entry)
        if name is None:
            return None
        key = f"{pod.namespace}/{name}"
        shared = bool(entry.resource_claim_name)
        if pod.spec.scheduling_group:
            group = self._snapshot.get(PodGroup, f"{pod.namespace}/{pod.spec.scheduling_group.pod_group_name}")
            if group and entry in group.spec.resource_claims:
                shared, key = True, key if name else f"{group.key}/{entry.name}"
        claim = self._snapshot.get(ResourceClaim, key)
        if claim is None:
            return self._from_template(pod, entry, key if shared else "")
        if not as_replacement:
            if claim.metadata.deletion_timestamp:
                return self._refused("stale-claim", f"its ResourceClaim {name} is being deleted")
            if len(claim.status.reserved_for) >= MAX_CLAIM_CONSUMERS:
                return self._refused("claim-full", f"ResourceClaim {name} already serves {MAX_CLAIM_CONSUMERS} pods")
            shared |= claim.status.allocation is not None
        return ClaimUse(self.resolve(claim.spec.devices), key if shared else "")

    def _from_template(self, pod: Pod, entry: PodClaim, shared_as: str) -> ClaimUse:
        name = entry.resource_claim_template_name
        if template := self._snapshot.get(ResourceClaimTemplate, f"{pod.namespace}/{name}"):
            return ClaimUse(self.resolve(template.spec.spec.devices), shared_as)
        if unreadable := self._unreadable(ResourceClaim, ResourceClaimTemplate):
            return self._refused(UNKNOWN, str(unreadable.refusal))
        if name:
            return self._refused("claim-template-missing", f"ResourceClaimTemplate {name} does not exist")
        return self._refused("claim-missing", f"ResourceClaim {entry.resource_claim_name} does not exist")

    def _refused(self, cause: str, reason: str) -> ClaimUse:
        refusal = Refusal(cause, reason)
        return ClaimUse(self._claims.setdefault(fingerprint(refusal), ResolvedClaim(refusal=refusal)))

    def _unreadable(self, *structs: type) -> ResolvedClaim | None:
        for struct in structs:
            if reason := self._snapshot.unknown.get(struct):
                return ResolvedClaim(refusal=Refusal(UNKNOWN, f"{struct.__name__} objects cannot be read: {reason}"))
        return None

    def _is_allocated(self, use: ClaimUse) -> bool:
        claim = self._snapshot.get(ResourceClaim, use.shared_as)
        return claim is not None and claim.status.allocation is not None

    def _allocated_for_extended(self, pod: Pod, pod_requests: PodRequests) -> ResourceClaim | None:
        """The scheduler made and allocated this claim, and then failed to bind the pod. It uses it again."""
        if self.extended.keys().isdisjoint(pod_requests.requests):
            return None
        if self._indexed_at != self._topology.version:
            self._indexed_at = self._topology.version
            self._by_owner = {
                f"{claim.namespace}/{owner.name}": claim
                for claim in self._snapshot.all(ResourceClaim).values()
                if claim.metadata.annotations.get(EXTENDED_CLAIM) == "true" and (owner := claim.metadata.controller)
            }
        status = pod.status.extended_resource_claim_status
        named = status and self._snapshot.get(ResourceClaim, f"{pod.namespace}/{status.resource_claim_name}")
        claim = named or self._by_owner.get(pod.key)
        owner = claim.metadata.controller if claim else None
        earlier_pod = owner and owner.uid and pod.metadata.uid and owner.uid != pod.metadata.uid
        return claim if claim and claim.status.allocation and not earlier_pod else None

    def _extended_claim(self, resource: str, count: int) -> ResolvedClaim:
        request = ExactRequest(device_class_name=self.extended[resource], count=count)
        return self.resolve(DeviceClaim((DeviceRequest("container-0-request-0", request),)))
