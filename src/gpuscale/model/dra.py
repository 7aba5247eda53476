"""Dynamic Resource Allocation objects, in the shape of resource.k8s.io/v1."""

from typing import Any

import msgspec

from gpuscale.model.meta import Namespaced, NodeSelector, Object, Struct, Taint, Toleration
from gpuscale.model.quantity import Quantity

MAX_DEVICES_PER_CLAIM = 32
MAX_CLAIM_CONSUMERS = 256


class Attribute(Struct, frozen=True):
    integer: int | None = msgspec.field(default=None, name="int")
    boolean: bool | None = msgspec.field(default=None, name="bool")
    string: str | None = None
    version: str | None = None
    ints: tuple[int, ...] = ()
    bools: tuple[bool, ...] = ()
    strings: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()

    def members(self) -> frozenset[tuple[str, object]]:
        """Its values with their types, as constraints compare them. A scalar is a set of one."""
        return frozenset(
            (name, value)
            for name, scalar, many in (
                ("int", self.integer, self.ints),
                ("bool", self.boolean, self.bools),
                ("string", self.string, self.strings),
                ("version", self.version, self.versions),
            )
            for value in (many if scalar is None else (scalar,))
        )

    def __str__(self) -> str:
        return ",".join(sorted(str(v).lower() if name == "bool" else str(v) for name, v in self.members()))


class ValidRange(Struct, frozen=True):
    min: Quantity | None = None
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(Struct, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class Capacity(Struct, frozen=True):
    value: Quantity
    request_policy: RequestPolicy | None = None


class Counter(Struct, frozen=True):
    value: Quantity


class CounterSet(Struct, frozen=True):
    name: str = ""
    counters: dict[str, Counter] = {}


class Consumption(Struct, frozen=True):
    counter_set: str = ""
    counters: dict[str, Counter] = {}
    compatibility_groups: Any = None


class Device(Struct, frozen=True):
    name: str = ""
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: tuple[Consumption, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    taints: tuple[Taint, ...] = ()
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool = False
    node_allocatable_resource_mappings: Any = None
    node_allocatable_resources: Any = None

    def attribute(self, driver: str, qualified: str) -> Attribute | None:
        """Look up `domain/name`. A bare name belongs to the driver's domain."""
        found = self.attributes.get(qualified)
        if found is None and qualified.startswith(f"{driver}/"):
            return self.attributes.get(qualified[len(driver) + 1 :])
        return found


class PoolReference(Struct, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 0


class SliceContents(Struct, frozen=True):
    """The part of a slice that is the same on every node of a group."""

    driver: str
    devices: tuple[Device, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()
    partition_type_attribute: str = ""
    skip_node_operations: Any = None


class SliceSpec(SliceContents, frozen=True):
    pool: PoolReference = PoolReference()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False


class ResourceSlice(Object, frozen=True):
    spec: SliceSpec = SliceSpec("")


class Cel(Struct, frozen=True):
    expression: str = ""


class DeviceSelector(Struct, frozen=True):
    cel: Cel | None = None


class DeviceClassSpec(Struct, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    spec: DeviceClassSpec = DeviceClassSpec()


class CapacityRequests(Struct, frozen=True):
    requests: dict[str, Quantity] = {}


class ExactRequest(Struct, frozen=True):
    """`exactly`, or one entry of `firstAvailable`, which alone has a name."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequests | None = None
    derived_attributes: Any = None


class DeviceRequest(Struct, frozen=True):
    name: str = ""
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()
    derived_attributes: Any = None


class Constraint(Struct, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(Struct, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[Constraint, ...] = ()


class ClaimSpec(Struct, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class AllocatedDevice(Struct, frozen=True):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    share_id: str = msgspec.field(default="", name="shareID")
    consumed_capacity: dict[str, Quantity] | None = None


class AllocatedDevices(Struct, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()


class Allocation(Struct, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None


class Consumer(Struct, frozen=True):
    resource: str = ""
    name: str = ""
    uid: str = ""


class ClaimStatus(Struct, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(Namespaced, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()

    @property
    def results(self) -> tuple[AllocatedDevice, ...]:
        return self.status.allocation.devices.results if self.status.allocation else ()


class ClaimTemplateSpec(Struct, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class ResourceClaimTemplate(Namespaced, frozen=True):
    spec: ClaimTemplateSpec = ClaimTemplateSpec()


class TaintSelector(Struct, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()


class TaintRuleSpec(Struct, frozen=True):
    device_selector: TaintSelector | None = None
    taint: Taint = Taint()


class DeviceTaintRule(Object, frozen=True):
    spec: TaintRuleSpec = TaintRuleSpec()
