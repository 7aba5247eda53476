"""Minimal Cluster API kinds on the real API server, and a stand-in for their controllers that runs when told."""

import itertools

from gpuscale.kube.client import ApiError, Client, path_of
from gpuscale.kube.credentials import Credentials
from tests.bed.crds import install_crds
from tests.builders import obj
from tests.providers.loopback import Wire

VERSION = "cluster.x-k8s.io/v1beta2"
INFRASTRUCTURE = "infrastructure.cluster.x-k8s.io"
DELETE_MACHINE = "cluster.x-k8s.io/delete-machine"
NO_CAPACITY = "failed to run instance: InsufficientInstanceCapacity"
_SCALE = {"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}}
_namespaces = itertools.count()


def _definition(kind, group="cluster.x-k8s.io", **more):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1beta2", "served": True, "storage": True, "schema": schema, **more}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
    return obj("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{names['plural']}.{group}", spec=spec)


_DEFINITIONS = [
    _definition("MachineDeployment", subresources=_SCALE),
    _definition("MachineSet", subresources=_SCALE),
    _definition("Machine"),
    _definition("MetalMachineTemplate", INFRASTRUCTURE),
]


class CuttableClient(Client):
    def __init__(self, kubeconfig, wire):
        super().__init__(Credentials(str(kubeconfig)))
        self._wire = wire

    def read(self, method, *arguments, **options):
        def send():
            return Client.read(self, method, *arguments, **options)

        reply = send() if method == "GET" else self._wire.carry(send)
        if reply is None:
            raise ApiError(0, "the connection broke")
        return reply


class ClusterApiBed:
    stock_out_words = NO_CAPACITY

    def __init__(self, plane, kind="MachineDeployment"):
        install_crds(plane, _DEFINITIONS)
        self.plane, self.kind, self.wire, self.stock = plane, kind, Wire(), None
        self.client = CuttableClient(plane.kubeconfig, self.wire)
        self.namespace, self._serial = f"fleet-{next(_namespaces)}", itertools.count()
        plane.create(obj("v1", "Namespace", self.namespace))

    def stop(self):
        for plural in ("machinedeployments", "machinesets", "machines"):
            self.plane.client.delete(self.path(plural))
        self.finish_deletions()

    def path(self, plural, name=""):
        return path_of(VERSION, plural, name, self.namespace)

    def all(self, plural):
        return self.plane.client.items(self.path(plural))

    def add_group(self, name, annotations=None, template=None, cluster="prod"):
        # Every group has the same selector, so that only ownership tells their Machines apart.
        spec = {"clusterName": cluster, "replicas": 0, "selector": {"matchLabels": {"app": "gpu"}}}
        pool = self.add(self.kind, name, None, {"annotations": annotations}, spec=spec | {"template": template or {}})
        if self.kind == "MachineDeployment":
            self.add("MachineSet", f"{name}-abcde", pool, spec=spec)
        return {"clusterAPI": {"name": name, "namespace": self.namespace, "kind": self.kind}}

    def add(self, kind, name, owner, metadata=None, **fields):
        metadata = {"labels": {"app": "gpu"}, **(metadata or {})}
        if owner:
            identity = {key: owner["metadata"][key] for key in ("name", "uid")}
            metadata["ownerReferences"] = [
                {"apiVersion": VERSION, "kind": owner["kind"], "controller": True, **identity}
            ]
        return self.plane.client.create(self.path(f"{kind.lower()}s"), obj(VERSION, kind, name, metadata, **fields))

    def run_out(self, stock):
        self.stock = stock

    def settle(self):
        """Like the real one, count Machines that are going, and end those first, then marked or nodeless ones."""
        wanted = {each["metadata"]["uid"]: each["spec"]["replicas"] for each in self.all("machinedeployments")}
        for _ in range(2):
            for machine_set in self.all("machinesets"):
                replicas = wanted.get(_owner(machine_set), machine_set["spec"]["replicas"])
                machines = [each for each in self.all("machines") if _owner(each) == machine_set["metadata"]["uid"]]
                for machine in sorted(machines, key=_turn_to_go)[: max(len(machines) - replicas, 0)]:
                    self.plane.client.delete(self.path("machines", machine["metadata"]["name"]))
                for count in range(len(machines), replicas):
                    self.add_machine(machine_set, fails=self.stock is not None and count >= self.stock)
            self.finish_deletions()

    def add_machine(self, machine_set, fails=False):
        name = f"{machine_set['metadata']['name']}-{next(self._serial)}"
        fields = {"spec": {"providerID": f"metal://{name}"}, "status": {"nodeRef": {"name": name}}}
        if fails:
            condition = {"type": "InfrastructureReady", "status": "False", "reason": "Failed", "message": NO_CAPACITY}
            fields = {"spec": {}, "status": {"conditions": [condition]}}
        return self.add("Machine", name, machine_set, {"finalizers": ["cluster.x-k8s.io/machine"]}, **fields)

    def finish_deletions(self):
        for meta in (each["metadata"] for each in self.all("machines")):
            if "deletionTimestamp" in meta:
                self.plane.client.patch(self.path("machines", meta["name"]), {"metadata": {"finalizers": None}})


def _owner(each):
    return each["metadata"].get("ownerReferences", [{}])[0].get("uid")


def _turn_to_go(machine):
    meta = machine["metadata"]
    return (
        "deletionTimestamp" not in meta,
        DELETE_MACHINE not in meta.get("annotations", {}),
        "nodeRef" in machine["status"],
    )
