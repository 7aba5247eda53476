"""The controllers that make pods, and the groups that bind pods into gangs."""

from gpuscale.model.meta import Condition, LabelSelector, Namespaced, Struct
from gpuscale.model.pods import PodClaim, PodClaimStatus, PodTemplate, VolumeClaimTemplate
from gpuscale.model.quantity import Quantity


class RollingUpdate(Struct, frozen=True):
    max_unavailable: int | str = "25%"


class Strategy(Struct, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class WorkloadSpec(Struct, frozen=True):
    template: PodTemplate = PodTemplate()
    selector: LabelSelector | None = None
    replicas: int = 1
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    strategy: Strategy = Strategy()
    volume_claim_templates: tuple[VolumeClaimTemplate, ...] = ()


class WorkloadStatus(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    succeeded: int = 0


class Workload(Namespaced, frozen=True):
    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    @property
    def wanted(self) -> int:
        """How many pods it keeps running."""
        return self.spec.replicas


class Deployment(Workload, frozen=True):
    pass


class ReplicaSet(Workload, frozen=True):
    pass


class StatefulSet(Workload, frozen=True):
    pass


class DaemonSet(Workload, frozen=True):
    pass


class Job(Workload, frozen=True):
    @property
    def wanted(self) -> int:
        if any(c.type in ("Complete", "Failed") and c.status == "True" for c in self.status.conditions):
            return 0
        if self.spec.completions is None:
            return 0 if self.status.succeeded else self.spec.parallelism
        return max(0, min(self.spec.parallelism, self.spec.completions - self.status.succeeded))


class GangSize(Struct, frozen=True):
    min_count: int = 1


class GangPolicy(Struct, frozen=True):
    gang: GangSize | None = None


class TopologyKey(Struct, frozen=True):
    key: str = ""


class GroupConstraints(Struct, frozen=True):
    topology: tuple[TopologyKey, ...] = ()


class TopologyConstraint(Struct, frozen=True):
    """KAI's. A level is a node label."""

    required_topology_level: str = ""
    preferred_topology_level: str = ""


class SubGroup(Struct, frozen=True):
    name: str = ""
    parent: str | None = None
    topology_constraint: TopologyConstraint | None = None


class NetworkTopology(Struct, frozen=True):
    """Volcano's. A tier is one of HyperNodes."""

    mode: str = "hard"
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class SubGroupPolicy(Struct, frozen=True):
    name: str = ""
    network_topology: NetworkTopology | None = None
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()


class PodGroupSpec(Struct, frozen=True):
    """The fields of all four kinds that are called PodGroup."""

    min_member: int = 0
    queue: str = ""
    scheduling_policy: GangPolicy = GangPolicy()
    scheduling_constraints: GroupConstraints = GroupConstraints()
    resource_claims: tuple[PodClaim, ...] = ()
    parent_composite_pod_group_name: str = ""
    priority_class_name: str = ""
    min_resources: dict[str, Quantity] | None = None
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()
    topology_constraint: TopologyConstraint | None = None
    sub_groups: tuple[SubGroup, ...] = ()


class SchedulingCondition(Struct, frozen=True):
    reasons: tuple[Condition, ...] | None = None


class PodGroupStatus(Struct, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    resource_claim_statuses: tuple[PodClaimStatus, ...] = ()
    scheduling_conditions: tuple[SchedulingCondition, ...] = ()


class PodGroup(Namespaced, frozen=True):
    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


class CoschedulingGroup(PodGroup, frozen=True):
    pass


class VolcanoGroup(PodGroup, frozen=True):
    pass


class KaiGroup(PodGroup, frozen=True):
    pass


class EmbeddedGroup(Struct, frozen=True):
    name: str = ""
    policy: GangPolicy = GangPolicy()


class GangWorkloadSpec(Struct, frozen=True):
    pod_groups: tuple[EmbeddedGroup, ...] = ()


class GangWorkload(Namespaced, frozen=True):
    """Kubernetes 1.35 keeps its pod groups inside a Workload."""

    spec: GangWorkloadSpec = GangWorkloadSpec()
