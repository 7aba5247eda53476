"""One reading of a MachineDeployment or MachineSet, with what it owns."""

import re
from dataclasses import dataclass

from gpuscale.kube.client import Client
from gpuscale.model.codec import Json
from gpuscale.model.machines import Failure
from gpuscale.providers.cluster_api.machine_failures import failure_of
from gpuscale.providers.cluster_api.objects import (
    annotations_of,
    cluster_of,
    is_going,
    machine_sets_of,
    owned_by,
    owner_of,
    replicas_of,
)

DELETE_MACHINE = "cluster.x-k8s.io/delete-machine"
CONFIRMED = "gpuscale-confirmed"
"""Our value for that annotation once we have lowered the replicas for the Machine. It is never taken back."""
_TENTATIVE = re.compile(r"gpuscale-from-([0-9]{1,9})")


@dataclass
class Pool:
    obj: Json
    cluster: Json | None
    sets: list[Json]
    machines: list[Json]
    failures: dict[str, Failure]
    """By the Machine's name."""

    @property
    def replicas(self) -> int:
        return replicas_of(self.obj)

    @property
    def staying(self) -> list[Json]:
        return [machine for machine in self.machines if not is_going(machine) and not self.was_lowered_for(machine)]

    def failure_of(self, machine: Json) -> Failure | None:
        return self.failures.get(machine["metadata"]["name"])

    def staying_in(self, machine_set: Json) -> list[Json]:
        return [machine for machine in self.staying if owner_of(machine)["uid"] == machine_set["metadata"]["uid"]]

    @property
    def replica_managers(self) -> list[str]:
        """The field managers that own `spec.replicas`. A write that changes it takes it from all others."""
        entries = self.obj["metadata"].get("managedFields", ())
        return [e.get("manager", "") for e in entries if "f:replicas" in e.get("fieldsV1", {}).get("f:spec", {})]

    @property
    def tentative_mark(self) -> str:
        """It holds the replicas from before, so that whoever finds it left over can tell whether they fell."""
        return f"gpuscale-from-{self.replicas}"

    def was_lowered_for(self, machine: Json) -> bool:
        """Whether we lowered the replicas to delete this Machine. Someone else's lowering was not meant for it."""
        if tentative := _TENTATIVE.fullmatch(mark_of(machine)):
            managers = self.replica_managers
            return self.replicas < int(tentative[1]) and (not managers or "gpuscale" in managers)
        return mark_of(machine) == CONFIRMED


def mark_of(machine: Json) -> str:
    return annotations_of(machine).get(DELETE_MACHINE, "")


def has_tentative_mark(machine: Json) -> bool:
    return bool(_TENTATIVE.fullmatch(mark_of(machine)))


def read_pool(client: Client, path: str) -> Pool:
    obj = client.get(path)
    sets = machine_sets_of(client, obj)
    machines = owned_by(client, obj, "machines", sets)
    failures = {m["metadata"]["name"]: why for m in machines if not is_going(m) and (why := failure_of(client, m))}
    return Pool(obj, cluster_of(client, obj), sets, machines, failures)
