"""Resizes one MachineDeployment or MachineSet.

Deleting takes three writes: mark the Machine, lower the replicas, delete the Machine. The mark holds the replicas
from before, so whoever finds one left over can tell whether the second write happened, and finishes or undoes it.
"""

import re
import threading
from collections.abc import Callable
from functools import cached_property

from gpuscale.kube.client import ApiError, Client, path_of
from gpuscale.model.codec import Json
from gpuscale.model.config import ClusterApiProvider, NodeTemplate
from gpuscale.model.machines import GroupReport
from gpuscale.providers.cluster_api import objects
from gpuscale.providers.cluster_api.objects import annotations_of, failed_before_node, is_going, owner_of, translated
from gpuscale.providers.cluster_api.template import template_of
from gpuscale.providers.interface import ProviderError

DELETE_MACHINE = "cluster.x-k8s.io/delete-machine"
_OUR_MARK = re.compile(r"gpuscale-from-([0-9]{1,9})")
_CONFLICTS = 8
_RESETTERS = {
    "capi-topology": "the Cluster's topology",
    "kustomize-controller": "Flux",
    "helm-controller": "Flux",
    "argocd-controller": "Argo CD",
}
"""Field managers that put the replicas back to what they have on record."""


class ClusterApi:
    def __init__(self, client: Client, spec: ClusterApiProvider) -> None:
        self._client = client
        self._spec = spec
        self._label = f"{spec.kind} {spec.namespace}/{spec.name}"
        self._writing = threading.Lock()

    def report(self) -> GroupReport:
        with translated():
            pool, machines = self._read()
        return GroupReport(
            _replicas(pool),
            tuple(objects.describe(machine) for machine in machines if not failed_before_node(machine)),
            next(filter(None, map(objects.failure_of, machines)), None),
            _rival(pool),
            _replicas(pool) if _is_rolling(machines) else 0,
        )

    def grow(self, target: int) -> None:
        def change(pool: Json, machines: list[Json]) -> None:
            if target > _replicas(pool):
                self._scale(pool, target)

        self._write(change)

    def delete(self, provider_id: str) -> None:
        def change(pool: Json, machines: list[Json]) -> None:
            for machine in machines:
                has_no_node = provider_id == objects.stand_in_id(machine) and not objects.has_node(machine)
                if has_no_node or provider_id == objects.describe(machine).provider_id:
                    self._remove(pool, machines, [machine], max(_replicas(pool) - 1, 0))
                    return

        self._write(change)

    def take_back(self) -> None:
        def change(pool: Json, machines: list[Json]) -> None:
            failed = list(filter(failed_before_node, machines))
            kept = len(machines) - len(failed)
            if kept < _replicas(pool):
                self._remove(pool, machines, failed, kept)

        self._write(change)

    def template(self) -> NodeTemplate | None:
        with translated():
            return template_of(self._client, self._client.get(self._pool_path()))

    @cached_property
    def _version(self) -> str:
        return objects.served_version(self._client)

    def _pool_path(self, sub: str = "") -> str:
        return path_of(self._version, f"{self._spec.kind.lower()}s", self._spec.name, self._spec.namespace, sub)

    def _machine_path(self, machine: Json) -> str:
        return path_of(self._version, "machines", machine["metadata"]["name"], self._spec.namespace)

    def _read(self) -> tuple[Json, list[Json]]:
        pool = self._client.get(self._pool_path())
        return pool, objects.machines_of(self._client, pool)

    def _write(self, change: Callable[[Json, list[Json]], None]) -> None:
        """Every write is conditional on what was read, and a conflict starts over."""
        with self._writing, translated():
            for _ in range(_CONFLICTS):
                try:
                    pool, machines = self._read()
                    change(pool, [each for each in machines if not is_going(each) and self._settle(pool, each)])
                    return
                except ApiError as error:
                    if error.status != 409:
                        raise
            raise ProviderError(f"{self._label} keeps changing, so it could not be resized")

    def _settle(self, pool: Json, machine: Json) -> bool:
        """Finish or undo a deletion that was cut short. Returns whether the Machine stays."""
        mark = _OUR_MARK.fullmatch(annotations_of(machine).get(DELETE_MACHINE, ""))
        if mark and _replicas(pool) < int(mark[1]):
            self._delete(machine)
            return False
        if mark:
            machine["metadata"] = self._mark(machine, None)["metadata"]
        return True

    def _remove(self, pool: Json, machines: list[Json], chosen: list[Json], replicas: int) -> None:
        """Cluster API chooses who goes when replicas fall, so first make sure that it can choose no other."""
        if _is_rolling(machines):
            raise ProviderError(f"{self._label} is in a rollout, during which shrinking it could end any machine")
        for other in machines if chosen else ():
            if other not in chosen and DELETE_MACHINE in annotations_of(other):
                name = other["metadata"]["name"]
                raise ProviderError(f"Machine {name} is annotated {DELETE_MACHINE}, and would go first; remove that")
        for machine in chosen:
            self._mark(machine, f"gpuscale-from-{_replicas(pool)}")
        self._scale(pool, replicas)
        # Lower replicas alone end no Machine while part of the target is unfilled.
        for machine in chosen:
            self._delete(machine)

    def _mark(self, machine: Json, value: str | None) -> Json:
        meta = {"resourceVersion": machine["metadata"]["resourceVersion"], "annotations": {DELETE_MACHINE: value}}
        return self._client.patch(self._machine_path(machine), {"metadata": meta})

    def _scale(self, pool: Json, replicas: int) -> None:
        meta = {name: pool["metadata"][name] for name in ("name", "namespace", "resourceVersion")}
        scale = {"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": meta, "spec": {"replicas": replicas}}
        self._client.replace(self._pool_path("scale"), scale)

    def _delete(self, machine: Json) -> None:
        self._client.delete(self._machine_path(machine), preconditions={"uid": machine["metadata"]["uid"]})


def _is_rolling(machines: list[Json]) -> bool:
    return len({owner_of(machine)["uid"] for machine in machines}) > 1


def _replicas(pool: Json) -> int:
    return int(pool["spec"].get("replicas") or 0)


def _rival(pool: Json) -> str:
    if (owner := owner_of(pool)).get("kind") == "MachineDeployment":
        return f"MachineDeployment {owner['name']} owns this MachineSet and sets its replicas"
    for entry in pool["metadata"].get("managedFields", ()):
        if entry.get("manager") in _RESETTERS and "f:replicas" in entry.get("fieldsV1", {}).get("f:spec", {}):
            return f"{_RESETTERS[entry['manager']]} sets the replicas of this {pool['kind']}"
    return ""
