"""Pods."""

import msgspec

from gpuscale.model.meta import (
    Condition,
    LabelSelector,
    Namespaced,
    NodeSelector,
    ObjectMeta,
    Struct,
    Toleration,
    find_condition,
)
from gpuscale.model.quantity import Quantity

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Resources(Struct, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class Port(Struct, frozen=True):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = "TCP"


class RestartRule(Struct, frozen=True):
    action: str = ""


class Container(Struct, frozen=True):
    name: str = ""
    image: str = ""
    resources: Resources | None = None
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()


class NodeAffinity(Struct, frozen=True):
    required: NodeSelector | None = msgspec.field(default=None, name=_REQUIRED)


class PodAffinityTerm(Struct, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PodAffinity(Struct, frozen=True):
    required: tuple[PodAffinityTerm, ...] = msgspec.field(default=(), name=_REQUIRED)


class Affinity(Struct, frozen=True):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Struct, frozen=True):
    max_skew: int = 1
    topology_key: str = ""
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class ClaimVolume(Struct, frozen=True):
    claim_name: str = ""


class EmptyDir(Struct, frozen=True):
    medium: str = ""


class Present(Struct, frozen=True):
    """A field of which only its presence matters."""


class VolumeClaimSpec(Struct, frozen=True):
    storage_class_name: str | None = None
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()
    resources: Resources | None = None
    selector: LabelSelector | None = None


class VolumeClaimTemplate(Struct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: VolumeClaimSpec = VolumeClaimSpec()


class EphemeralVolume(Struct, frozen=True):
    volume_claim_template: VolumeClaimTemplate = VolumeClaimTemplate()


class Volume(Struct, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimVolume | None = None
    ephemeral: EphemeralVolume | None = None
    empty_dir: EmptyDir | None = None
    host_path: Present | None = None


class PodClaim(Struct, frozen=True):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class Gate(Struct, frozen=True):
    name: str = ""


class WorkloadReference(Struct, frozen=True):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class SchedulingGroup(Struct, frozen=True):
    pod_group_name: str = ""


class PodSpec(Struct, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] | None = None
    node_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    host_network: bool = False
    host_users: bool = True
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    runtime_class_name: str = ""
    scheduler_name: str = "default-scheduler"
    scheduling_gates: tuple[Gate, ...] = ()
    termination_grace_period_seconds: int = 30
    workload_ref: WorkloadReference | None = None
    scheduling_group: SchedulingGroup | None = None

    @property
    def required_nodes(self) -> NodeSelector | None:
        return self.affinity.node_affinity.required if self.affinity and self.affinity.node_affinity else None


class StateDetail(Struct, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0


class ContainerState(Struct, frozen=True):
    waiting: StateDetail | None = None
    terminated: StateDetail | None = None
    running: Present | None = None


class ContainerStatus(Struct, frozen=True):
    name: str = ""
    ready: bool = False
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] | None = None


class PodClaimStatus(Struct, frozen=True):
    name: str = ""
    resource_claim_name: str = ""


class PodStatus(Struct, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    nominated_node_name: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaimStatus, ...] = ()
    extended_resource_claim_status: PodClaimStatus | None = None


class Pod(Namespaced, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def pending(self) -> bool:
        """Whether it waits for a node."""
        return not self.spec.node_name and not self.finished and self.metadata.deletion_timestamp is None

    @property
    def priority(self) -> int:
        return self.spec.priority or 0

    @property
    def ready(self) -> bool:
        condition = find_condition(self.status.conditions, "Ready")
        return condition is not None and condition.status == "True"

    @property
    def belongs_to_node(self) -> bool:
        """DaemonSet and mirror pods come and go with their node."""
        meta = self.metadata
        for owner in meta.owner_references:
            if owner.controller and owner.kind in ("DaemonSet", "Node"):
                return True
        notes = meta.annotations
        return bool(notes) and (
            "kubernetes.io/config.mirror" in notes
            or notes.get("cluster-autoscaler.kubernetes.io/daemonset-pod") == "true"
        )


class PodTemplate(Struct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: PodSpec = PodSpec()
