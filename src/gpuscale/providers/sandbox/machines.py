"""The life of a sandbox machine: it registers as a node, gets its devices, and goes."""

import re
from collections.abc import Iterator
from functools import cached_property, partial

from gpuscale.hardware.accelerators import is_extended
from gpuscale.hardware.prediction import AFTER_BOOT_LABELS
from gpuscale.hardware.templates import CATALOG, Template, build_template, by_driver, slice_specs
from gpuscale.kube.client import ApiError, Client, path_of
from gpuscale.model.codec import Json, to_plain
from gpuscale.model.config import NodeGroup, SandboxProvider
from gpuscale.model.dra import ResourceSlice, SliceContents
from gpuscale.model.machines import GroupReport
from gpuscale.model.meta import nodes_labelled, rfc3339
from gpuscale.model.nodes import HOLD_TAINT, HOSTNAME, Node
from gpuscale.model.snapshot import Snapshot
from gpuscale.providers.sandbox.driver import as_published, laid_out, version_labels
from gpuscale.providers.sandbox.provider import SCHEME
from gpuscale.providers.sandbox.tasks import Task

_DRIVER_UP = "sandbox.gpuscale.dev/driver-up"
_PUBLISHER = "sandbox.gpuscale.dev/published-by"
_SLICES = "resource.k8s.io/v1", "resourceslices"


def ready_condition(now: float) -> Json:
    times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), rfc3339(now))
    return {"type": "Ready", "status": "True", "reason": "KubeletReady", "message": "a sandbox node", **times}


class Machines:
    def __init__(self, client: Client, snapshot: Snapshot) -> None:
        self._client = client
        self._snapshot = snapshot

    def tasks(self, group: NodeGroup, settings: SandboxProvider, report: GroupReport, now: float) -> Iterator[Task]:
        nodes = {
            n.spec.provider_id: n
            for n in self._snapshot.all(Node).values()
            if n.spec.provider_id.startswith(f"{SCHEME}{group.name}/")
        }
        for place, machine in enumerate(report.machines):
            node = nodes.pop(machine.provider_id, None)
            booted = (machine.created or 0) + settings.boot_time.seconds
            # Units are bought and deleted whole, so a unit is the machines that follow one another.
            mates = report.machines[place - place % group.unit_size :][: group.unit_size]
            unit = mates[0].provider_id.rpartition("/")[2]
            if node is None:
                yield Task(
                    machine.provider_id,
                    "register",
                    booted,
                    partial(self._register, group, settings, machine.provider_id, unit, now),
                )
            elif _DRIVER_UP not in node.metadata.annotations and not settings.driver_fails:
                whole = len(mates) == group.unit_size
                start = partial(self._start_driver, group, settings, node, spanning=whole and mates[-1] is machine)
                yield Task(machine.provider_id, "driver", booted + settings.driver_time.seconds, start)
        for provider_id, node in nodes.items():
            yield Task(provider_id, "remove", now, partial(self._remove, node))

    def _register(self, group: NodeGroup, settings: SandboxProvider, provider_id: str, unit: str, now: float) -> None:
        template, name = build_template(group), provider_id.rpartition("/")[2]
        labels = {k: v for k, v in template.labels.items() if not _comes_after_boot(k, template)} | {HOSTNAME: name}
        labels |= {group.spec.unit.label: unit} if group.spec.unit else {}
        waiting = (*group.spec.startup_taints, *[HOLD_TAINT] * settings.hold)
        taints = [*to_plain(template.taints), *({"key": key, "effect": "NoSchedule"} for key in waiting)]
        resources = to_plain({k: v for k, v in template.allocatable.items() if not is_extended(k)})
        info = {"architecture": labels["kubernetes.io/arch"], "containerRuntimeVersion": "sandbox://1"}
        self._create(
            path_of("v1", "nodes"),
            {
                "metadata": {"name": name, "labels": labels},
                "spec": {"providerID": provider_id, "taints": taints},
                "status": {
                    "capacity": resources,
                    "allocatable": resources,
                    "conditions": [ready_condition(now)],
                    "nodeInfo": info,
                },
            },
        )

    def _start_driver(self, group: NodeGroup, settings: SandboxProvider, node: Node, *, spanning: bool) -> None:
        template, path = build_template(group), path_of("v1", "nodes", node.name)
        for slices in template.slices.values():
            self._publish(
                as_published(slices, node.name, settings.driver_version), node, node.name, {"nodeName": node.name}
            )
        if spanning and (unit := group.spec.unit):
            unit_id = node.metadata.labels[unit.label]
            for slices in by_driver(unit.resource_slices).values():
                reach = {"nodeSelector": to_plain(nodes_labelled({unit.label: unit_id}))}
                self._publish(slices, node, f"unit-{unit_id}", reach)
        labels = {k: v for k, v in template.labels.items() if _comes_after_boot(k, template)}
        if "nvidia.com/gpu.present" in labels:
            labels |= version_labels(settings.driver_version)
        resources = to_plain(template.allocatable)
        self._client.patch(path, {"metadata": {"labels": labels}})
        current = self._client.patch(f"{path}/status", {"status": {"capacity": resources, "allocatable": resources}})
        done: Json = {"metadata": {"annotations": {_DRIVER_UP: "true"}}}
        if group.spec.startup_taints:
            done["metadata"]["resourceVersion"] = current["metadata"]["resourceVersion"]
            done["spec"] = {
                "taints": [t for t in current["spec"].get("taints", ()) if t["key"] not in group.spec.startup_taints]
            }
        self._client.patch(path, done)

    def _publish(self, slices: list[SliceContents], node: Node, pool: str, reach: Json) -> None:
        owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.metadata.uid}
        for i, spec in enumerate(slice_specs(laid_out(slices, counters_apart=self._minor_version > 34), pool)):
            meta = {
                "name": f"{pool}-{i:03}-{spec.driver}",
                "ownerReferences": [owner],
                "labels": {_PUBLISHER: node.name},
            }
            self._create(path_of(*_SLICES), {"metadata": meta, "spec": to_plain(spec) | reach})

    def _remove(self, node: Node) -> None:
        for pod in list(self._snapshot.pods_on(node.name).values()):
            self._client.delete(path_of("v1", "pods", pod.name, pod.namespace), gracePeriodSeconds=0)
        for name, published in list(self._snapshot.all(ResourceSlice).items()):
            if published.metadata.labels.get(_PUBLISHER) == node.name:
                self._client.delete(path_of(*_SLICES, name))
        self._client.delete(path_of("v1", "nodes", node.name), preconditions={"uid": node.metadata.uid})

    def _create(self, path: str, body: Json) -> None:
        try:
            self._client.create(path, body)
        except ApiError as error:
            if error.status != 409:
                raise

    @cached_property
    def _minor_version(self) -> int:
        return int(re.sub(r"\D", "", self._client.get("/version")["minor"]))


def _comes_after_boot(label: str, template: Template) -> bool:
    return template.origins.get(label) == CATALOG and label.startswith(AFTER_BOOT_LABELS)
