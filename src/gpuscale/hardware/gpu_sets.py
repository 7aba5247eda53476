"""The physical GPUs behind what a node advertises."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpuscale.hardware.catalog import find_model
from gpuscale.hardware.prediction import nvidia_attributes
from gpuscale.model.dra import Attribute, Capacity, Device
from gpuscale.model.quantity import Quantity


class Sharing(NamedTuple):
    """How a GPU is cut up or shared. False if it is neither."""

    partitions: Literal["", "mig", "dynamic partitions"] = ""
    strategy: Literal["", "shared", "time-slicing", "mps"] = ""
    replicas: int = 1

    def __bool__(self) -> bool:
        return bool(self.partitions or self.strategy)

    def __str__(self) -> str:
        return " ".join(filter(None, (self.partitions, self.strategy, f"x{self.replicas}" * (self.replicas > 1))))


UNSHARED = Sharing()


@dataclass(frozen=True, slots=True)
class GpuSet:
    """A node's GPUs of one model that are offered one way."""

    vendor: str
    model: str
    via: str
    """device-plugin, dra, or none for hardware that is present but not schedulable."""
    physical: int
    healthy: int = 0
    free: int = 0
    """Healthy physical GPUs of which nothing is in use. Behind a sharing plugin, assumes that pods are packed."""
    allocatable: int = 0
    """As advertised: replicas and MIG instances each count, and overlapping partitions as their full devices."""
    used: float = 0
    sharing: Sharing = UNSHARED
    names: tuple[str, ...] = ()
    """Its resource names, or its driver."""
    memory: int | None = None
    """Bytes on each physical GPU."""
    driver_version: str = ""
    compute_capability: str = ""

    def as_device(self) -> Device:
        """One of them as a DRA driver would describe it, so that device rules reach device-plugin GPUs too."""
        known = find_model(self.model)
        attributes = {"type": Attribute(string="gpu"), "productName": Attribute(string=self.model.replace("-", " "))}
        if known and known.vendor == "nvidia":
            attributes |= nvidia_attributes(known)
        return Device("gpu", attributes, {"memory": Capacity(Quantity(self.memory))} if self.memory else {})
