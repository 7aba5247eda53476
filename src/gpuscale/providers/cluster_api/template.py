"""A new Machine's node, from its infrastructure template's status and Cluster Autoscaler's capacity annotations."""

import re

from gpuscale.hardware.accelerators import NVIDIA_DRIVER, resource_vendor
from gpuscale.hardware.catalog import find_instance_type, find_model
from gpuscale.kube.client import ApiError, Client, path_of
from gpuscale.model.codec import Json
from gpuscale.model.config import Gpus, NodeTemplate
from gpuscale.model.dra import Attribute, Device, SliceContents
from gpuscale.model.nodes import INSTANCE_TYPE, ZONE
from gpuscale.providers.cluster_api.objects import annotations_of
from gpuscale.providers.interface import ProviderError
from gpuscale.providers.template_tags import amounts_in, below, pairs_in, taints_in

_CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"
_RESOURCES = {"cpu": "cpu", "memory": "memory", "ephemeral-disk": "ephemeral-storage", "maxPods": "pods"}
_SYNCED_LABEL = re.compile(
    r"(node-role\.kubernetes\.io|(.+\.)?(node-restriction\.kubernetes\.io|node\.cluster\.x-k8s\.io))/.+"
)
"""Cluster API copies only these from a Machine to its node."""


def template_of(client: Client, pool: Json) -> NodeTemplate:
    where = f"{pool['kind']} {pool['metadata']['name']}"
    hints, machine = below(_CAPACITY, annotations_of(pool)), pool["spec"].get("template", {})
    spec = machine.get("spec", {})
    infrastructure = _infrastructure(client, spec.get("infrastructureRef", {}), pool["metadata"]["namespace"])
    status, hardware = infrastructure.get("status", {}), infrastructure.get("spec", {}).get("template", {})

    labels = {k: v for k, v in machine.get("metadata", {}).get("labels", {}).items() if _SYNCED_LABEL.fullmatch(k)}
    known = {"kubernetes.io/arch": status.get("nodeInfo", {}).get("architecture"), ZONE: spec.get("failureDomain")}
    labels |= {key: value for key, value in known.items() if value} | pairs_in(hints.get("labels", ""))
    named = (hardware.get("spec", {}).get(field) for field in ("instanceType", "vmSize"))
    instance_type = labels.get(INSTANCE_TYPE) or next((name for name in named if isinstance(name, str)), "")

    written = status.get("capacity", {}) | {name: hints[key] for key, name in _RESOURCES.items() if key in hints}
    driver, count = hints.get("dra-driver"), hints.get("gpu-count", "0")
    if not re.fullmatch("[0-9]{1,3}", count) or int(count) > 128:
        raise ProviderError(f"{where}: {_CAPACITY}gpu-count: {count!r} is not a number from 0 to 128")
    gpus, slices = None, []
    if driver and int(count):
        written = {name: amount for name, amount in written.items() if not resource_vendor(name)}
        instance = find_instance_type(instance_type)
        model = find_model(labels.get("cluster-api/accelerator") or (instance.model if instance else ""))
        if model and driver == NVIDIA_DRIVER:
            gpus = Gpus(model.name, int(count), "dra")
        else:
            devices = (Device(f"gpu-{i}", {"type": Attribute(string="gpu")}) for i in range(int(count)))
            slices = [SliceContents(driver, tuple(devices))]
    elif int(count):
        written[hints.get("gpu-type", "nvidia.com/gpu")] = count
    taints = taints_in(hints.get("taints", "").split(",")) or None
    return NodeTemplate(instance_type, amounts_in(written, where), labels, taints, gpus, tuple(slices))


def _infrastructure(client: Client, reference: Json, namespace: str) -> Json:
    """Empty where it may not be read: the annotations can be enough. A v1beta2 reference has no version."""
    try:
        version = reference.get("apiVersion")
        if not version and reference.get("apiGroup"):
            version = client.get(f"/apis/{reference['apiGroup']}")["preferredVersion"]["groupVersion"]
        if version and reference.get("kind") and reference.get("name"):
            return client.get(path_of(version, f"{reference['kind'].lower()}s", reference["name"], namespace))
    except ApiError as error:
        if error.status not in (403, 404):
            raise
    return {}
