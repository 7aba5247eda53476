"""The objects that a probe creates."""

import copy
from collections.abc import Iterable
from typing import NamedTuple

from gpuscale.hardware.accelerators import driver_vendor, resource_vendor
from gpuscale.model.codec import Json
from gpuscale.model.meta import Taint
from gpuscale.planning.scale_up.demand import NO_SCALE_UP
from gpuscale.probing.nvidia_smi import QUERY

DEFAULT_IMAGE = "ubuntu:24.04"
RUN_LABEL = "gpuscale.dev/probe"
# The answer comes back as the termination message, which needs no right to read logs. GKE mounts the driver aside.
_PRELUDE = (
    "exec >/dev/termination-log 2>&1; "
    "export PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib64:$LD_LIBRARY_PATH; "
)
_ASK_NVIDIA = f"nvidia-smi {' '.join(QUERY)}"
_LIST_DEVICES = (
    "ls /dev/dri/renderD* /dev/accel/* 2>/dev/null | grep . || { echo no GPU device file is there; exit 1; }"
)


class Request(NamedTuple):
    """For an extended resource, or else for devices of a class."""

    resource: str = ""
    device_class: str = ""
    amount: int = 1

    @property
    def is_nvidia(self) -> bool:

        vendor = resource_vendor(self.resource) if self.resource else driver_vendor(self.device_class)
        return vendor == "nvidia" or "nvidia" in self.resource + self.device_class

    def __str__(self) -> str:
        return f"{self.amount} {self.resource or f'of DeviceClass {self.device_class}'}"


def _script(request: Request) -> str:
    if request.is_nvidia:
        return _PRELUDE + _ASK_NVIDIA
    return f"{_PRELUDE}if command -v nvidia-smi >/dev/null; then {_ASK_NVIDIA}; else {_LIST_DEVICES}; fi"


def own_spec(name: str, request: Request, image: str, taints: Iterable[Taint], runtime_class: str) -> Json:
    """It meets the restricted Pod Security Standard, and sets every amount that a quota may insist on."""
    limits = {"cpu": "100m", "memory": "128Mi"} | ({request.resource: str(request.amount)} if request.resource else {})
    resources: Json = {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": limits}
    container = {
        "name": "probe",
        "image": image,
        "command": ["sh", "-c", _script(request)],
        "resources": resources,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec: Json = {
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
        "tolerations": [{"key": key, "operator": "Exists"} for key in sorted({taint.key for taint in taints})],
    }
    if request.device_class:
        resources["claims"] = [{"name": "gpu"}]
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": name}]
    return spec | ({"runtimeClassName": runtime_class} if runtime_class else {})


def claim_template(meta: Json, request: Request, api_version: str) -> Json:
    asked = {"deviceClassName": request.device_class, "count": request.amount}
    entry = {"name": "gpu", **(asked if api_version.endswith("v1beta1") else {"exactly": asked})}
    spec = {"spec": {"devices": {"requests": [entry]}}}
    return {"apiVersion": api_version, "kind": "ResourceClaimTemplate", "metadata": meta, "spec": spec}


def pod(meta: Json, spec: Json, seconds: float, *, allow_scale_up: bool) -> Json:
    """The kubelet ends it at the deadline, should this process be killed before it can clean up."""
    annotations = {} if allow_scale_up else {NO_SCALE_UP: "false"}
    spec = {**spec, "activeDeadlineSeconds": int(seconds) + 10}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {**meta, "annotations": annotations}, "spec": spec}


def pinned(manifest: Json, node: str) -> Json:
    """Other autoscalers know nothing of our annotation, but none can add a node of this name."""
    manifest = copy.deepcopy(manifest)
    holder = manifest["spec"]
    for field in ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"):
        holder[field] = holder.get(field) or {}
        holder = holder[field]
    here = {"key": "metadata.name", "operator": "In", "values": [node]}
    terms = holder.get("nodeSelectorTerms") or [{}]
    holder["nodeSelectorTerms"] = [{**t, "matchFields": [*(t.get("matchFields") or ()), here]} for t in terms]
    return manifest
