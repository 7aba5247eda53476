"""Whether any node or group could run a pod, with nothing else in its way."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpuscale.clusterstate.memory import State
from gpuscale.clusterstate.state import GroupView
from gpuscale.hardware.accelerators import NVIDIA_DRIVER, is_accelerator
from gpuscale.hardware.prediction import UNKNOWABLE_LABELS
from gpuscale.hardware.taints import is_passing
from gpuscale.lint.findings import Problem
from gpuscale.lint.pools import asks_provider
from gpuscale.model.admission import admit
from gpuscale.model.dra import (
    Cel,
    ClaimStatus,
    DeviceClass,
    DeviceClassSpec,
    DeviceSelector,
    ResourceClaim,
    ResourceSlice,
)
from gpuscale.model.meta import ObjectMeta
from gpuscale.model.nodes import Node
from gpuscale.model.pods import Affinity, Pod, PodSpec
from gpuscale.model.quantity import show_amount
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.wording import listed
from gpuscale.planning.planner import Planner
from gpuscale.scheduling.pod_classes import PodKind
from gpuscale.scheduling.refusal import INSUFFICIENT, UNKNOWN, Refusal

_ABSENT = ("device-class-missing", "claim-template-missing", "claim-missing")
_SHOWN = 4


class Placement:
    """With no `real` cluster, much is missing that would be there, so only what asks for devices is judged."""

    def __init__(self, snapshot: Snapshot, now: float, *, real: bool) -> None:
        """It empties the snapshot."""
        self._real = real
        _empty(snapshot)
        for device_class in () if real else _usual_classes():
            if device_class.name not in snapshot.all(DeviceClass):
                snapshot.put(device_class)
        planner = Planner(snapshot)
        self.survey = planner.survey(State(), now)
        self._cluster = planner.cluster

    def problems(self, spec: PodSpec, namespace: str, path: str) -> Iterator[Problem]:
        if spec.node_name:
            return  # the scheduler never sees it
        # Rules about other pods and volumes turn on what else is applied, and when.
        affinity = Affinity(spec.affinity.node_affinity) if spec.affinity else None
        spec = replace(spec, affinity=affinity, topology_spread_constraints=(), volumes=())
        snapshot = self._cluster.snapshot
        kind = self._cluster.kinds.kind_of(admit(Pod(ObjectMeta("linted", namespace), spec), snapshot), afresh=True)
        if not self._real and not (self.survey.groups and (kind.claims or any(map(is_accelerator, kind.requests)))):
            return
        if Node in snapshot.unknown or (ResourceSlice in snapshot.unknown and kind.claims):
            return
        if refusal := kind.refusal:
            if refusal.cause != UNKNOWN and (self._real or refusal.cause not in _ABSENT):
                yield Problem("nowhere-to-run", f"{path}.resourceClaims", f"no node could run it: {refusal}")
            return
        places: dict[str, list[str]] = {}
        for name, refusal in self._refusals(kind):
            if refusal is None or refusal.cause == UNKNOWN:
                return
            places.setdefault(_reason(refusal), []).append(name)
        reasons = [f"on {listed(names, 2)}, {reason}" for reason, names in places.items()]
        reasons[_SHOWN:] = [f"and {len(reasons) - _SHOWN} more reasons"] * (len(reasons) > _SHOWN)
        scope = "no node or NodeGroup could run it, even empty" if self._real else "no NodeGroup given could run it"
        yield Problem("nowhere-to-run", path, f"{scope}: {'; '.join(reasons) or 'there are none'}")

    def _refusals(self, kind: PodKind) -> Iterator[tuple[str, Refusal | None]]:
        for name, view in self.survey.groups.items():
            fit = view.blueprint.fit(kind, {})
            if not isinstance(fit, Refusal) or _may_yet_fit(view, fit):
                yield f"group {name}", None if view.group.spec.max_size else Refusal("group-at-max", "maxSize is 0")
            else:
                yield f"group {name}", fit
        hosts = sorted(self.survey.nodes.values(), key=lambda facts: not facts.inventory.gpus)
        for facts in hosts:
            grant = self._cluster.filters.check(kind, facts.host)
            yield facts.host.name, grant if isinstance(grant, Refusal) else None


def _may_yet_fit(view: GroupView, refusal: Refusal) -> bool:
    """Whether the refusal rests on something that the first node, or the provider, has yet to show."""
    if refusal.cause == "untolerated-taint" or view.template.learned:
        return False
    if refusal.cause == "node-selector":
        key = refusal.subject.replace("=", " ").partition(" ")[0]
        unknowable = key.startswith(UNKNOWABLE_LABELS) or asks_provider(view.group) or bool(view.template.problem)
        return unknowable and key not in view.template.labels
    described = bool(view.blueprint.inventory.gpus) or refusal.subject in view.template.allocatable
    return bool(view.template.problem) or (asks_provider(view.group) and not described)


def _reason(refusal: Refusal) -> str:
    if refusal.cause != INSUFFICIENT:
        return str(refusal)
    wanted, have = (show_amount(refusal.subject, max(amount, 0)) for amount in (refusal.wanted, refusal.have))
    return f"it needs {wanted} {refusal.subject} and a node has {have}"


def _empty(snapshot: Snapshot) -> None:
    for key, pod in list(snapshot.all(Pod).items()):
        if not pod.belongs_to_node:
            snapshot.remove(Pod, key)
    for claim in list(snapshot.all(ResourceClaim).values()):
        snapshot.put(replace(claim, status=ClaimStatus()))
    for node in list(snapshot.all(Node).values()):
        spec = replace(node.spec, unschedulable=False, taints=tuple(t for t in node.spec.taints if not is_passing(t)))
        # A node that is down now may come back. With no Ready condition, it still teaches its group nothing.
        snapshot.put(
            replace(node, spec=spec, status=node.status if node.ready else replace(node.status, conditions=()))
        )


def _usual_classes() -> Iterator[DeviceClass]:
    """Those that the vendors' drivers install, and that no chart of a workload would hold."""
    nvidia = f"device.driver == '{NVIDIA_DRIVER}' && device.attributes['{NVIDIA_DRIVER}'].type"
    for name, expression, resource in (
        ("gpu.nvidia.com", f"{nvidia} == 'gpu'", "nvidia.com/gpu"),
        ("mig.nvidia.com", f"{nvidia} == 'mig'", ""),
        ("gpu.amd.com", "device.driver == 'gpu.amd.com'", ""),
    ):
        yield DeviceClass(ObjectMeta(name), DeviceClassSpec((DeviceSelector(Cel(expression)),), resource))
