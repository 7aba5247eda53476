"""Generates the objects of large clusters. The first five shapes follow Cluster Autoscaler's own benchmark."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpuscale.hardware.accelerators import NVIDIA_DRIVER
from gpuscale.hardware.prediction import predict
from gpuscale.model.codec import Json, to_plain
from gpuscale.model.config import API_VERSION, Gpus
from gpuscale.model.nodes import GROUP_LABEL, HOSTNAME, ZONE

_BORN = "2026-01-01T00:00:00Z"
_DRA = "resource.k8s.io/v1"
_ZONES = ("a", "b", "c")
_SMALL = {"cpu": "10", "memory": "10000Mi", "pods": "110"}
_LARGE = {"cpu": "96", "memory": "768Gi", "pods": "110"}
_ONE_PARTITION = f"device.attributes['{NVIDIA_DRIVER}'].profile == '1g.5gb'"


def _object(api_version: str, kind: str, name: str, meta: Json | None = None, **fields: object) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(meta or {})}, **fields}


@dataclass
class Maker:
    scale: float
    varied: bool
    """Thousands of distinct pod specs, a fifth with anti-affinity and a fifth with zone spread, over three zones."""

    def times(self, count: int) -> range:
        return range(max(1, round(count * self.scale)))

    def groups(self, name: str, shape: Json, gpus: Gpus | None = None) -> Iterator[Json]:
        for zone in _ZONES if self.varied else _ZONES[:1]:
            template = {"allocatable": shape, "labels": {ZONE: zone}, **({"gpus": to_plain(gpus)} if gpus else {})}
            spec = {"maxSize": 100_000, "pricePerHour": 1, "template": template}
            yield _object(API_VERSION, "NodeGroup", f"{name}-{zone}", spec=spec)

    def classes(self) -> Iterator[Json]:
        for kind in ("gpu", "mig"):
            expression = f"device.driver == '{NVIDIA_DRIVER}' && device.attributes['{NVIDIA_DRIVER}'].type == '{kind}'"
            yield _object(
                _DRA, "DeviceClass", f"{kind}.nvidia.com", spec={"selectors": [{"cel": {"expression": expression}}]}
            )

    def node(self, group: str, i: int, shape: Json, devices: list[Json] | None = None) -> Iterator[Json]:
        name, zone = f"{group}-{i}", _ZONES[i % 3 * self.varied]
        meta = {"labels": {HOSTNAME: name, ZONE: zone, GROUP_LABEL: f"{group}-{zone}"}, "creationTimestamp": _BORN}
        status = {"capacity": shape, "allocatable": shape, "conditions": [{"type": "Ready", "status": "True"}]}
        yield _object("v1", "Node", name, meta, status=status)
        if devices:
            if self.varied:  # as on real nodes, no two devices are alike
                devices = [
                    d | {"attributes": d["attributes"] | {"uuid": {"string": f"GPU-{i}-{d['name']}"}}} for d in devices
                ]
            pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
            yield _object(
                _DRA,
                "ResourceSlice",
                name,
                spec={"driver": NVIDIA_DRIVER, "nodeName": name, "pool": pool, "devices": devices},
            )

    def pod(
        self, name: str, app: int, millicores: int, mebibytes: int, node: str = "", wants: str = "", device: int = 0
    ) -> Iterator[Json]:
        """`wants` is '', 'plugin', 'gpu' or 'mig'."""
        app *= self.varied
        labels = {"app": f"{'web' if node else 'new'}-{wants}-{app}"}
        requests = {"cpu": f"{millicores - app % 53}m", "memory": f"{mebibytes * 1024 - app % 9973}Ki"}
        resources = {"requests": requests, "limits": {"nvidia.com/gpu": "1"} if wants == "plugin" else {}}
        spec: Json = {"containers": [{"name": "main", "image": "example.com/app:1", "resources": resources}]}
        peers = {"labelSelector": {"matchLabels": labels}}
        if app % 5 == 1:
            terms = [{**peers, "topologyKey": HOSTNAME}]
            spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        if app % 5 == 2:
            spec["topologySpreadConstraints"] = [
                {**peers, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
            ]
        running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        status: Json = (
            running if node else {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False"}]}
        )
        if wants in ("gpu", "mig"):
            spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
            status["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": f"{name}-gpu"}]
            yield _claim(name, wants, node, device)
        owner = {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "name": labels["app"],
            "uid": labels["app"],
            "controller": True,
        }
        meta = {"namespace": "default", "labels": labels, "ownerReferences": [owner], "creationTimestamp": _BORN}
        yield _object("v1", "Pod", name, meta, spec=spec | ({"nodeName": node} if node else {}), status=status)


def _claim(pod: str, wants: str, node: str, device: int) -> Json:
    selectors = [{"cel": {"expression": _ONE_PARTITION}}] if wants == "mig" else []
    request = {"name": "gpu", "exactly": {"deviceClassName": f"{wants}.nvidia.com", "selectors": selectors}}
    result = {"request": "gpu", "driver": NVIDIA_DRIVER, "pool": node, "device": f"gpu-{device}"}
    reach = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
    status = {
        "allocation": {"devices": {"results": [result]}, "nodeSelector": reach},
        "reservedFor": [{"resource": "pods", "name": pod}],
    }
    spec = {"devices": {"requests": [request]}}
    return _object(
        _DRA, "ResourceClaim", f"{pod}-gpu", {"namespace": "default"}, spec=spec, status=status if node else {}
    )


def _h100s(count: int) -> tuple[Gpus, list[Json]]:
    gpus = Gpus("H100", count, "dra")
    return gpus, to_plain(predict(gpus).slices[0].devices)


def _up_cpu(make: Maker) -> Iterator[Json]:
    yield from make.groups("cpu", _SMALL)
    for i in make.times(10_000):
        yield from make.pod(f"pod-{i}", i // 4, 200, 200)


def _down_cpu(make: Maker) -> Iterator[Json]:
    yield from make.groups("cpu", _SMALL)
    for i in make.times(400):
        yield from make.node("cpu", i, _SMALL)
        for j in range(40):
            yield from make.pod(f"pod-{i}-{j}", i // 6 * 40 + j, 100, 100, f"cpu-{i}")


def _up_dra(make: Maker) -> Iterator[Json]:
    yield from make.classes()
    yield from make.groups("dra", _LARGE, Gpus("H100", 8, "dra"))
    for i in make.times(4000):
        yield from make.pod(f"pod-{i}", i // 2, 100, 100, wants="gpu")


def _up_mig(make: Maker) -> Iterator[Json]:
    yield from make.classes()
    yield from make.groups("mig", _LARGE, Gpus("A100-40GB", 4, "dra", mig="dynamic"))
    for i in make.times(1400):
        yield from make.pod(f"pod-{i}", i, 100, 100, wants="mig")


def _down_dra(make: Maker) -> Iterator[Json]:
    gpus, devices = _h100s(10)
    yield from make.classes()
    yield from make.groups("dra", _LARGE, gpus)
    for i in make.times(800):
        yield from make.node("dra", i, _LARGE, devices)
        for j in range(4):
            yield from make.pod(f"pod-{i}-{j}", i // 3 * 4 + j, 100, 100, f"dra-{i}", "gpu", j)


def _fleet(make: Maker) -> Iterator[Json]:
    """Half on DRA and half on a device plugin, every GPU in use, and a thousand more pods waiting."""
    gpus, devices = _h100s(8)
    plugin = _LARGE | {"nvidia.com/gpu": "8"}
    yield from make.classes()
    yield from make.groups("dra", _LARGE, gpus)
    yield from make.groups("plugin", plugin)
    for i in make.times(2500):
        for group, wants in (("dra", "gpu"), ("plugin", "plugin")):
            yield from make.node(group, i, *((_LARGE, devices) if group == "dra" else (plugin, None)))
            for j in range(30):
                app = i // 30 * 60 + j + 30 * (group == "dra")
                yield from make.pod(f"{group}-{i}-{j}", app, 1500, 8192, f"{group}-{i}", wants * (j < 8), j)
    for i in make.times(1000):
        yield from make.pod(f"waiting-{i}", i // 2, 1000, 100, wants="gpu")


LOADS: dict[str, Callable[[Maker], Iterator[Json]]] = {
    "up-cpu": _up_cpu,
    "down-cpu": _down_cpu,
    "up-dra": _up_dra,
    "up-mig": _up_mig,
    "down-dra": _down_dra,
    "fleet": _fleet,
}
