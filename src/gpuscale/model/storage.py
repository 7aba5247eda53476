"""Volumes, as far as they decide where a pod can run."""

from gpuscale.model.meta import Namespaced, NodeSelector, Object, Struct
from gpuscale.model.pods import VolumeClaimSpec
from gpuscale.model.quantity import Quantity


class PersistentVolumeClaim(Namespaced, frozen=True):
    spec: VolumeClaimSpec = VolumeClaimSpec()


class VolumeAffinity(Struct, frozen=True):
    required: NodeSelector | None = None


class CsiSource(Struct, frozen=True):
    driver: str = ""


class ClaimReference(Struct, frozen=True):
    namespace: str = ""
    name: str = ""


class VolumeSpec(Struct, frozen=True):
    node_affinity: VolumeAffinity = VolumeAffinity()
    storage_class_name: str = ""
    access_modes: tuple[str, ...] = ()
    capacity: dict[str, Quantity] = {}
    claim_ref: ClaimReference | None = None
    csi: CsiSource | None = None


class PersistentVolume(Object, frozen=True):
    spec: VolumeSpec = VolumeSpec()


class TopologyRequirement(Struct, frozen=True):
    key: str = ""
    values: tuple[str, ...] = ()


class TopologyTerm(Struct, frozen=True):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(Object, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class AttachLimit(Struct, frozen=True):
    count: int | None = None


class NodeDriver(Struct, frozen=True):
    name: str = ""
    allocatable: AttachLimit = AttachLimit()


class CsiNodeSpec(Struct, frozen=True):
    drivers: tuple[NodeDriver, ...] = ()


class CSINode(Object, frozen=True):
    spec: CsiNodeSpec = CsiNodeSpec()


class CsiDriverSpec(Struct, frozen=True):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class CSIDriver(Object, frozen=True):
    spec: CsiDriverSpec = CsiDriverSpec()
