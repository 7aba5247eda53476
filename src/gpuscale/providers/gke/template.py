"""A new instance's node, from its instance template and the `kube-env` metadata that GKE puts there."""

import re

from google.api_core.exceptions import Forbidden, NotFound
from google.cloud import compute_v1 as compute

from gpuscale.hardware.catalog import find_instance_type, find_model
from gpuscale.model.codec import Json
from gpuscale.model.config import GkeProvider, Gpus, NodeTemplate
from gpuscale.model.gke import GKE_DRA_LABEL
from gpuscale.model.nodes import ZONE
from gpuscale.providers.gke.allocatable import allocatable_of
from gpuscale.providers.gke.api import BRIEF, Google, metadata_of
from gpuscale.providers.gke.kubelet import Kubelet
from gpuscale.providers.interface import ProviderError
from gpuscale.providers.template_tags import amounts_in, pairs_in, taints_in

_GKE = "cloud.google.com/gke-"
_DRA_LABELS = (GKE_DRA_LABEL, f"{_GKE}gpu-dra-driver")


def template_of(google: Google, spec: GkeProvider, group: compute.InstanceGroupManager) -> NodeTemplate:
    properties = google.instance_properties(group)
    metadata = metadata_of(properties)
    kubelet = Kubelet(metadata)
    environment, hints = kubelet.environment, kubelet.hints
    labels = {ZONE: spec.zone, "topology.gke.io/zone": spec.zone}
    labels["topology.kubernetes.io/region"] = spec.zone.rpartition("-")[0]
    labels |= {"kubernetes.io/arch": hints["arch"]} if hints.get("arch") else {}
    labels |= pairs_in(hints.get("node_labels") or environment.get("NODE_LABELS") or metadata.get("kube-labels", ""))
    taints = taints_in((hints.get("node_taints") or environment.get("NODE_TAINTS", "")).split(","))
    resources = amounts_in(pairs_in(hints.get("extended_resources", "")), f"the kube-env of {group.name}")

    type_name = properties.machine_type.rpartition("/")[2]
    cards = [(each.accelerator_type, each.accelerator_count) for each in properties.guest_accelerators]
    if instance := find_instance_type(type_name):
        cards.append((instance.model, instance.gpus))
        size = instance.cpus, instance.gibibytes * 1024
    else:
        machine = google.machine_types.get(project=spec.project, zone=spec.zone, machine_type=type_name, **BRIEF)
        size = machine.guest_cpus, machine.memory_mb
        cards += ((each.guest_accelerator_type, each.guest_accelerator_count) for each in machine.accelerators)
    node_pool = _node_pool(google, spec, metadata)
    try:
        resources |= allocatable_of(*size, properties, kubelet, node_pool)
    except ValueError as error:
        raise ProviderError(f"the kubelet's settings in the template of {group.name}: {error}") from None
    gpus = None
    for written, count in cards:
        name = written.rpartition("/")[2]
        if (model := find_model(name)) or name.startswith("nvidia-"):
            gpus = _offered(model.name if model else name, count, labels)
            break
    return NodeTemplate(type_name, resources, labels, taints or None, gpus)


def _node_pool(google: Google, spec: GkeProvider, metadata: dict[str, str]) -> Json:
    """It adds only huge pages, so the template does without it."""
    try:
        return google.node_pool(spec, metadata)
    except (Forbidden, NotFound):
        return {}


def _offered(model: str, count: int, labels: dict[str, str]) -> Gpus:
    clients, partition = labels.get(f"{_GKE}max-shared-clients-per-gpu", ""), labels.get(f"{_GKE}gpu-partition-size")
    return Gpus(
        model,
        count or None,
        via="dra" if any(labels.get(key) == "true" for key in _DRA_LABELS) else None,
        replicas=int(clients) if re.fullmatch("[1-9][0-9]{0,2}", clients) else None,
        mig=partition or "",
        # GKE's plugin offers partitions as nvidia.com/gpu.
        mig_strategy="single" if partition else "mixed",
    )
