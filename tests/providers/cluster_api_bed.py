"""Minimal Cluster API kinds on the real API server, for the provider and the controllers' stand-in to work on."""

import itertools
import re
from typing import ClassVar

from gpuscale.kube.client import ApiError, Client, path_of
from gpuscale.kube.credentials import Credentials
from tests.bed.crds import install_crds
from tests.builders import obj
from tests.providers.cluster_api_controllers import Controllers
from tests.providers.loopback import Wire

VERSION = "cluster.x-k8s.io/v1beta2"
INFRASTRUCTURE = "infrastructure.cluster.x-k8s.io"
NO_CAPACITY = "failed to run instance: InsufficientInstanceCapacity"
_STATUS = {"status": {}}
_SCALE = _STATUS | {"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}}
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
    _definition("Cluster", subresources=_STATUS),
    _definition("MetalMachineTemplate", INFRASTRUCTURE),
    _definition("AWSMachine", INFRASTRUCTURE),
    _definition("AzureCluster", INFRASTRUCTURE),
]


class CuttableClient(Client):
    def __init__(self, kubeconfig, wire):
        super().__init__(Credentials(str(kubeconfig)))
        self._wire = wire

    def read(self, method, *arguments, **options):
        def send():
            return Client.read(self, method, *arguments, **options)

        self._wire.requests += 1
        reply = send() if method == "GET" else self._wire.carry(send)
        if reply is None:
            raise ApiError(0, "the connection broke")
        return reply


class ClusterApiBed:
    stock_out_words = NO_CAPACITY
    shortages: ClassVar = {
        "stock-out": ("failed to run instance: api error ReservationCapacityExceeded",),
        "subnet-full": ("failed to run instance: api error InsufficientFreeAddressesInSubnet",),
        "not-offered": ("api error Unsupported: (p5.48xlarge) is not supported in your requested Availability Zone",),
    }

    def __init__(self, plane, kind="MachineDeployment"):
        install_crds(plane, _DEFINITIONS)
        self.plane, self.kind, self.wire, self.stock = plane, kind, Wire(), None
        self.client = CuttableClient(plane.kubeconfig, self.wire)
        self.namespace, self._serial = f"fleet-{next(_namespaces)}", itertools.count()
        plane.create(obj("v1", "Namespace", self.namespace))
        self.add("Cluster", "prod", None, spec={})
        self.controllers = Controllers(self)

    def stop(self):
        for plural in ("machinedeployments", "machinesets", "machines"):
            self.plane.client.delete(self.path(plural))
            for each in self.all(plural):
                self.patch(each, {"metadata": {"finalizers": None}})

    def path(self, plural, name=""):
        return path_of(VERSION, plural, name, self.namespace)

    def all(self, plural):
        return self.plane.client.items(self.path(plural))

    def patch(self, each, change, sub=""):
        """As an operator or a controller, whose field manager is not gpuscale's."""
        path = path_of(VERSION, f"{each['kind'].lower()}s", each["metadata"]["name"], self.namespace, sub)
        merge, manager = "application/merge-patch+json", {"fieldManager": "other"}
        return self.plane.client.call("PATCH", path, change, query=manager, content_type=merge)

    def add_group(self, name, annotations=None, template=None, cluster="prod"):
        # Every group has the same selector, so that only ownership tells their Machines apart.
        spec = {"clusterName": cluster, "replicas": 0, "selector": {"matchLabels": {"app": "gpu"}}}
        spec["template"] = template or {}
        pool = self.add(self.kind, name, None, {"annotations": annotations}, spec=spec)
        if self.kind == "MachineDeployment":
            self.add("MachineSet", f"{name}-abcde", pool, spec=spec)
        self.settle()
        return {"clusterAPI": {"name": name, "namespace": self.namespace, "kind": self.kind}}

    def add(self, kind, name, owner, metadata=None, **fields):
        metadata = {"labels": {"app": "gpu"}, **(metadata or {})}
        if owner:
            identity = {key: owner["metadata"][key] for key in ("name", "uid")}
            metadata["ownerReferences"] = [
                {"apiVersion": VERSION, "kind": owner["kind"], "controller": True, **identity}
            ]
        return self.plane.client.create(self.path(f"{kind.lower()}s"), obj(VERSION, kind, name, metadata, **fields))

    def add_tainted_group(self, name, taints):
        parts = (re.split("[=:]", taint) for taint in taints)
        written = [{"key": key, "value": value, "effect": effect} for key, value, effect in parts]
        return self.add_group(name, template={"spec": {"taints": written}})

    def add_infrastructure(self, kind, name, **fields):
        """Returns a reference to it."""
        self.plane.create(obj(f"{INFRASTRUCTURE}/v1beta2", kind, name, {"namespace": self.namespace}, **fields))
        return {"apiGroup": INFRASTRUCTURE, "kind": kind, "name": name}

    def run_out(self, stock, words=NO_CAPACITY):
        self.stock, self._shortage = stock, words

    def settle(self):
        for _ in range(2):
            self.controllers.reconcile()

    def add_machine(self, machine_set, fails=False):
        name = f"{machine_set['metadata']['name']}-{next(self._serial)}"
        fields = {"spec": {"providerID": f"metal://{name}"}, "status": {"nodeRef": {"name": name}}}
        if fails:
            # As on AWS, whose Ready condition only counts steps. That is the one that a Machine mirrors.
            ready = {"type": "Ready", "status": "False", "reason": "InstanceProvisionFailed"}
            ready["message"] = "0 of 2 completed"
            conditions = [ready, ready | {"type": "InstanceReady", "message": self._shortage}]
            spec = {"infrastructureRef": self.add_infrastructure("AWSMachine", name, status={"conditions": conditions})}
            fields = {"spec": spec, "status": {"conditions": [ready | {"type": "InfrastructureReady"}]}}
        return self.add("Machine", name, machine_set, {"finalizers": ["cluster.x-k8s.io/machine"]}, **fields)
