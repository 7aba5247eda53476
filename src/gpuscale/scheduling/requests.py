"""What a pod takes from its node: resources, host ports and shares of GPUs."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpuscale.model.cache import BoundedCache
from gpuscale.model.codec import fingerprint
from gpuscale.model.meta import find_condition
from gpuscale.model.pods import Container, ContainerStatus, Pod, Resources
from gpuscale.model.quantity import Quantity, scheduler_units
from gpuscale.scheduling.gpu_shares import ANNOTATIONS, GPU, HAMI, HAMI_PRIORITY, HAMI_RESOURCES, Share, shares_of

_ANY_ADDRESS = "0.0.0.0"
_REMEMBERED = 50_000
_SHARING = frozenset(ANNOTATIONS)


class HostPort(NamedTuple):
    address: str
    protocol: str
    port: int

    def clashes(self, other: "HostPort") -> bool:
        same_address = self.address == other.address or _ANY_ADDRESS in (self.address, other.address)
        return self.port == other.port and self.protocol == other.protocol and same_address


class PodRequests:
    """Pods with equal containers share one, so it can be compared and counted by identity."""

    __slots__ = ("ports", "requests", "shares")

    def __init__(self, requests: dict[str, int], ports: tuple[HostPort, ...], shares: tuple[Share, ...]) -> None:
        if shares and shares[0].scheduler == HAMI:
            requests = {k: v for k, v in requests.items() if k not in (*HAMI_RESOURCES, HAMI_PRIORITY)}
            requests[GPU] = max(requests.get(GPU, 0), sum(share.cards for share in shares))
        self.shares = shares
        self.requests = requests
        """In scheduler units, with `pods` and without zeros."""
        self.ports = ports


_known = BoundedCache[bytes, PodRequests](_REMEMBERED)


def pod_requests_of(pod: Pod) -> PodRequests:
    spec, status = pod.spec, pod.status
    statuses = status.container_statuses
    granted = (
        [(s.resources, s.allocated_resources) for s in (*statuses, *status.init_container_statuses)]
        if statuses
        else None
    )
    infeasible = bool(granted) and _resize_is_infeasible(pod)
    notes = pod.metadata.annotations
    sharing = spec.scheduler_name, [*map(notes.get, ANNOTATIONS)] if notes and not _SHARING.isdisjoint(notes) else None
    key = fingerprint(
        (
            spec.containers,
            spec.init_containers,
            spec.resources,
            spec.overhead,
            spec.host_network,
            granted,
            infeasible,
            sharing,
        )
    )
    pod_requests = _known.get(key)
    if pod_requests is None:
        pod_requests = _known.keep(key, PodRequests(_requests(pod, infeasible), _ports(pod), shares_of(pod)))
    return pod_requests


def container_requests(resources: Resources | None) -> dict[str, int]:
    """In billionths. A limit with no request is the request."""
    return _nanos({**resources.limits, **resources.requests}) if resources else {}


def _requests(pod: Pod, infeasible: bool) -> dict[str, int]:
    spec = pod.spec
    statuses = {s.name: s for s in (*pod.status.container_statuses, *pod.status.init_container_statuses)}
    total: dict[str, int] = {}
    for container in spec.containers:
        total = _sum(total, _resized(container, statuses.get(container.name), infeasible))
    sidecars: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            sidecars = _sum(sidecars, _resized(container, statuses.get(container.name), infeasible))
        else:
            peak = _max(peak, _sum(sidecars, container_requests(container.resources)))
    total = _max(_sum(total, sidecars), peak)
    if spec.resources:
        # A pod-level limit stands for the request only where no container asks for that resource.
        total = {**_nanos(spec.resources.limits), **total, **_nanos(spec.resources.requests)}
    total = _sum(total, _nanos(spec.overhead or {}))
    return {"pods": 1} | {name: scheduler_units(name, nano) for name, nano in sorted(total.items()) if nano > 0}


def _resized(container: Container, status: ContainerStatus | None, infeasible: bool) -> dict[str, int]:
    """While a resize is under way, the largest of the running, allocated and wanted sizes counts."""
    wanted = container_requests(container.resources)
    if status is None or status.resources is None:
        return wanted
    granted = _max(_nanos(status.resources.requests), _nanos(status.allocated_resources or {}))
    return {**wanted, **granted} if infeasible else _max(wanted, granted)


def _resize_is_infeasible(pod: Pod) -> bool:
    condition = find_condition(pod.status.conditions, "PodResizePending")
    return condition is not None and condition.reason == "Infeasible"


def _ports(pod: Pod) -> tuple[HostPort, ...]:
    spec = pod.spec
    running: Iterable[Container] = (
        *(c for c in spec.init_containers if c.restart_policy == "Always"),
        *spec.containers,
    )
    return tuple(
        HostPort(port.host_ip or _ANY_ADDRESS, port.protocol or "TCP", number)
        for container in running
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0)) > 0
    )


def _nanos(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    return {name: quantity.nano for name, quantity in quantities.items()}


def _sum(a: dict[str, int], b: dict[str, int]) -> dict[str, int]:
    return a | {name: a.get(name, 0) + amount for name, amount in b.items()}


def _max(a: dict[str, int], b: dict[str, int]) -> dict[str, int]:
    return a | {name: max(a.get(name, 0), amount) for name, amount in b.items()}
