"""Kubernetes objects as plain dicts, with just enough in them for a real API server."""

from datetime import datetime

from gpuscale.model.codec import decode
from gpuscale.model.kinds import find_kind
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.planner import plan

LONG_AGO = "2026-01-01T00:00:00Z"
JUST_NOW = "2026-01-01T00:58:00Z"
NOW = "2026-01-01T01:00:00Z"
NOW_SECONDS = datetime.fromisoformat(NOW).timestamp()

GPU = "nvidia.com/gpu"
NVIDIA = "gpu.nvidia.com"
ZONE = "topology.kubernetes.io/zone"
HOSTNAME = "kubernetes.io/hostname"
GPU_TAINT = {"key": GPU, "value": "present", "effect": "NoSchedule"}
TOLERATE_GPU = [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]
SHAPE = {"cpu": "32", "memory": "128Gi", "pods": "110"}


def obj(api_version, kind, name, metadata=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def flat(objects):
    return [leaf for each in objects for leaf in (flat(each) if isinstance(each, list | tuple) else [each])]


def snapshot_of(*objects):
    return Snapshot(decode(find_kind(o["apiVersion"], o["kind"]), o["apiVersion"], o) for o in flat(objects))


def plan_of(*objects, state=None):
    return plan(snapshot_of(*objects), NOW_SECONDS, state)


def node(name, group=None, gpus=0, labels=None, resources=None, created=LONG_AGO, ready=True, annotations=None, **spec):
    amounts = {**SHAPE, **({GPU: str(gpus)} if gpus else {}), **(resources or {})}
    labels = {HOSTNAME: name, **({"gpuscale.dev/group": group} if group else {}), **(labels or {})}
    condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": created}
    status = {"capacity": dict(amounts), "allocatable": dict(amounts), "conditions": [condition]}
    metadata = {"labels": labels, "annotations": annotations or {}, "creationTimestamp": created}
    return obj("v1", "Node", name, metadata, spec=spec, status=status)


def pod_spec(cpu="1", memory="1Gi", gpus=0, limits=None, claim=None, **spec):
    """`claim` names a ResourceClaimTemplate."""
    resources = {
        "requests": {"cpu": cpu, "memory": memory},
        "limits": {**({GPU: str(gpus)} if gpus else {}), **(limits or {})},
    }
    if claim:
        resources["claims"] = [{"name": "devices"}]
        spec["resourceClaims"] = [{"name": "devices", "resourceClaimTemplateName": claim}]
    return {"containers": [{"name": "main", "image": "example.com/app:1", "resources": resources}], **spec}


def pod(name, on=None, owner="ReplicaSet", labels=None, annotations=None, namespace="default", status=None, **spec):
    """Pending, or running on a node. On a live cluster give `owner=None`, or the garbage collector takes it."""
    metadata = {"namespace": namespace, "labels": labels or {}, "annotations": annotations or {}}
    if owner:
        api_version = "batch/v1" if owner == "Job" else "apps/v1"
        metadata["ownerReferences"] = [
            {"apiVersion": api_version, "kind": owner, "name": "app", "uid": "u", "controller": True}
        ]
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    status = {**(running if on else {"phase": "Pending"}), **(status or {})}
    spec = pod_spec(**spec, **({"nodeName": on} if on else {}))
    return obj("v1", "Pod", name, {**metadata, "creationTimestamp": LONG_AGO}, spec=spec, status=status)


def pods(prefix, count, **fields):
    return [pod(f"{prefix}-{i}", **fields) for i in range(count)]


def deployment(name, replicas=1, annotations=None, **spec):
    template = {"metadata": {"labels": {"app": name}, "annotations": annotations or {}}, "spec": pod_spec(**spec)}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return obj("apps/v1", "Deployment", name, {"namespace": "default"}, spec=spec)


def daemon_set(name, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(**spec)}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return obj("apps/v1", "DaemonSet", name, {"namespace": "default"}, spec=spec)


def group(name, price=1.0, gpus=None, template=None, **spec):
    template = {"allocatable": SHAPE, **({"gpus": gpus} if gpus else {}), **(template or {})}
    spec = {"maxSize": 100, **({} if price is None else {"pricePerHour": price}), "template": template, **spec}
    return obj("gpuscale.dev/v1alpha1", "NodeGroup", name, spec=spec)


def policy(**spec):
    return obj("gpuscale.dev/v1alpha1", "AutoscalingPolicy", "default", spec=spec)


def budget(name, labels, allowed=None, **spec):
    status = {} if allowed is None else {"status": {"disruptionsAllowed": allowed}}
    spec = {"selector": {"matchLabels": labels}, **spec}
    return obj("policy/v1", "PodDisruptionBudget", name, {"namespace": "default"}, spec=spec, **status)


def provisioning_request(
    name, count, spec, kind="best-effort-atomic-scale-up.autoscaling.x-k8s.io", parameters=None, **fields
):
    """With its PodTemplate."""
    pod_sets = [{"count": count, "podTemplateRef": {"name": name}}]
    asks = {"provisioningClassName": kind, "podSets": pod_sets, "parameters": parameters or {}}
    return [
        obj("v1", "PodTemplate", name, {"namespace": "default"}, template={"spec": spec}),
        obj("autoscaling.x-k8s.io/v1", "ProvisioningRequest", name, {"namespace": "default"}, spec=asks, **fields),
    ]


def selectors(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name, expression=None, **spec):
    spec = {"selectors": selectors(expression or f"device.driver == '{name}'"), **spec}
    return obj("resource.k8s.io/v1", "DeviceClass", name, spec=spec)


NVIDIA_CLASSES = [
    device_class(f"{kind}.nvidia.com", f"device.driver == '{NVIDIA}' && device.attributes['{NVIDIA}'].type == '{kind}'")
    for kind in ("gpu", "mig")
]


def request(name="gpu", device_class=NVIDIA, where=None, **fields):
    chosen = {"selectors": selectors(where)} if where else {}
    return {"name": name, "exactly": {"deviceClassName": device_class, **chosen, **fields}}


def mig_request(profile, name="part", **fields):
    return request(name, "mig.nvidia.com", f"device.attributes['{NVIDIA}'].profile == '{profile}'", **fields)


def claim_template(name, *requests, constraints=(), namespace="default"):
    devices = {"requests": list(requests or [request()]), "constraints": list(constraints)}
    return obj(
        "resource.k8s.io/v1",
        "ResourceClaimTemplate",
        name,
        {"namespace": namespace},
        spec={"spec": {"devices": devices}},
    )


def claim(name, *requests, constraints=()):
    devices = {"requests": list(requests or [request()]), "constraints": list(constraints)}
    return obj("resource.k8s.io/v1", "ResourceClaim", name, {"namespace": "default"}, spec={"devices": devices})


def holder(name, on, *devices, asks=None, driver=NVIDIA, pool=None, result=None, **fields):
    """A running pod, and its claim with these devices allocated."""
    held = claim(f"{name}-devices", asks or request(count=len(devices)))
    results = [{"request": "gpu", "driver": driver, "pool": pool or on, "device": d, **(result or {})} for d in devices]
    reach = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}]}
    held["status"] = {
        "allocation": {"devices": {"results": results}, "nodeSelector": reach},
        "reservedFor": [{"resource": "pods", "name": name}],
    }
    status = {"resourceClaimStatuses": [{"name": "devices", "resourceClaimName": f"{name}-devices"}]}
    return [pod(name, on=on, claim="devices", status=status, **fields), held]


def device(name, capacity=None, fields=None, **attributes):
    kinds = {bool: "bool", int: "int", str: "string"}
    typed = {
        key: value if isinstance(value, dict) else {kinds[type(value)]: value} for key, value in attributes.items()
    }
    amounts = {key: value if isinstance(value, dict) else {"value": value} for key, value in (capacity or {}).items()}
    return {"name": name, "attributes": typed, "capacity": amounts, **(fields or {})}


def gpu(name="gpu-0", memory="23034Mi", fields=None, **attributes):
    return device(name, {"memory": memory}, fields, **{"type": "gpu", "productName": "NVIDIA L4", **attributes})


def resource_slice(on, devices, driver=NVIDIA, name=None, pool=None, generation=1, of=1, **spec):
    spec = {"driver": driver, "pool": {"name": pool or on, "generation": generation, "resourceSliceCount": of}, **spec}
    spec |= {"devices": devices, **({"nodeName": on} if on else {})}
    return obj("resource.k8s.io/v1", "ResourceSlice", name or f"{pool or on}-{driver}", spec=spec)


def partitionable(on, gpus=1, split=False):
    """A100s cut as NVIDIA's driver cuts them. `split` puts the counters in a slice of their own, as 1.35 wants."""
    shapes = {
        "1g.5gb": (1, 14, range(7)),
        "2g.10gb": (2, 28, (0, 2, 4)),
        "3g.20gb": (4, 42, (0, 4)),
        "7g.40gb": (8, 98, (0,)),
    }

    def counters(start, size, cores):
        return {"multiprocessors": {"value": str(cores)}} | {
            f"memory-slice-{i}": {"value": "1"} for i in range(start, start + size)
        }

    slices = []
    sets = [{"name": f"gpu-{i}", "counters": counters(0, 8, 98)} for i in range(gpus)]
    for i in range(gpus):
        devices = [
            gpu(
                f"gpu-{i}-mig-{profile.replace('.', '')}-{start}",
                f"{size * 5}Gi",
                {"consumesCounters": [{"counterSet": f"gpu-{i}", "counters": counters(start, size, cores)}]},
                type="mig",
                profile=profile,
                productName="NVIDIA A100-SXM4-40GB",
                parentUUID=f"GPU-{on}-{i}",
            )
            for profile, (size, cores, starts) in shapes.items()
            for start in starts
        ]
        own = {} if split else {"sharedCounters": [sets[i]]}
        slices.append(resource_slice(on, devices, name=f"{on}-{i}", of=gpus + split, **own))
    return slices + [resource_slice(on, [], name=f"{on}-counters", of=gpus + 1, sharedCounters=sets)] * split
