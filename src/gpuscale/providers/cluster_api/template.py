"""A new Machine's node, from its infrastructure template's status and Cluster Autoscaler's capacity annotations."""

import re

from gpuscale.hardware.accelerators import NVIDIA_DRIVER, resource_vendor
from gpuscale.hardware.catalog import find_instance_type, find_model
from gpuscale.kube.client import Client
from gpuscale.model.codec import Json
from gpuscale.model.config import Gpus, NodeTemplate
from gpuscale.model.dra import Attribute, Device, SliceContents
from gpuscale.model.nodes import INSTANCE_TYPE, ZONE
from gpuscale.model.quantity import Quantity
from gpuscale.providers.cluster_api.objects import annotations_of, cluster_of, infrastructure_of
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
    infrastructure = infrastructure_of(client, spec, pool["metadata"]["namespace"])
    status, hardware = infrastructure.get("status", {}), infrastructure.get("spec", {}).get("template", {})

    labels = {k: v for k, v in machine.get("metadata", {}).get("labels", {}).items() if _SYNCED_LABEL.fullmatch(k)}
    known = {"kubernetes.io/arch": status.get("nodeInfo", {}).get("architecture"), **_place(client, pool, spec)}
    labels |= {key: value for key, value in known.items() if value} | pairs_in(hints.get("labels", ""))
    named = (hardware.get("spec", {}).get(field) for field in ("instanceType", "vmSize"))
    instance_type = labels.get(INSTANCE_TYPE) or next((name for name in named if isinstance(name, str)), "")

    # To Cluster Autoscaler, 0 is as good as no annotation.
    annotated = {name: hints[key] for key, name in _RESOURCES.items() if hints.get(key, "0") != "0"}
    written = status.get("capacity", {}) | annotated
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
    propagated = (
        f"{each.get('key', '')}={each.get('value', '')}:{each.get('effect')}" for each in spec.get("taints", ())
    )
    taints = taints_in([*propagated, *hints.get("taints", "").split(",")]) or None
    allocatable = _allocatable(amounts_in(written, where), nominal_memory="memory" not in annotated)
    return NodeTemplate(instance_type, allocatable, labels, taints, gpus, tuple(slices))


def _place(client: Client, pool: Json, spec: Json) -> dict[str, str]:
    """On Azure, the failure domain 1 is the zone eastus-1. Only the AzureCluster knows the region."""
    domain = spec.get("failureDomain", "")
    if spec.get("infrastructureRef", {}).get("kind") != "AzureMachineTemplate":
        return {ZONE: domain}
    cluster = infrastructure_of(client, (cluster_of(client, pool) or {}).get("spec", {}), pool["metadata"]["namespace"])
    region = cluster.get("spec", {}).get("location", "").lower()
    return {"topology.kubernetes.io/region": region, ZONE: region and domain and f"{region}-{domain}"}


def _allocatable(capacity: dict[str, Quantity], *, nominal_memory: bool) -> dict[str, Quantity]:
    """Less the kubelet's default eviction thresholds, and the kernel's share of an instance type's memory."""
    amounts = dict(capacity)
    if disk := capacity.get("ephemeral-storage"):
        amounts["ephemeral-storage"] = Quantity(f"{disk.units * 9 // 10 >> 20}Mi")
    if nominal_memory and (memory := capacity.get("memory")):
        amounts["memory"] = Quantity(f"{max((memory.units * 97 // 100 >> 20) - 164, 0)}Mi")
    return amounts
