"""A claim's requests, joined with the classes that they name."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpuscale.model.codec import fingerprint
from gpuscale.model.dra import MAX_DEVICES_PER_CLAIM, Constraint, DeviceClaim, DeviceClass, ExactRequest
from gpuscale.model.meta import Toleration
from gpuscale.scheduling.refusal import UNKNOWN, Refusal

_IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"


@dataclass(frozen=True, eq=False)
class ResolvedRequest:
    """One request, or one alternative of it."""

    name: str
    """As in an allocation result: `request` or `request/alternative`."""
    class_name: str
    class_selectors: tuple[str, ...]
    selectors: tuple[str, ...]
    count: int | None
    """None asks for all that match."""
    admin: bool
    tolerations: tuple[Toleration, ...]
    capacity: Mapping[str, int]
    constraints: tuple[int, ...]
    """The places, among its claim's constraints, of those that cover it."""
    key: bytes
    """Equal for needs that accept the same devices."""


@dataclass(frozen=True, eq=False)
class ResolvedClaim:
    requests: tuple[tuple[ResolvedRequest, ...], ...] = ()
    """For each request, its alternatives in order."""
    constraints: tuple[Constraint, ...] = ()
    refusal: Refusal | None = None
    """Why no node can ever serve it."""


class _UnresolvableError(Exception):
    def __init__(self, cause: str, subject: str) -> None:
        self.refusal = Refusal(cause, subject)


def resolve_claim(claim: DeviceClaim, classes: Mapping[str, DeviceClass]) -> ResolvedClaim:
    try:
        if not all(c.match_attribute or c.distinct_attribute for c in claim.constraints):
            raise _UnresolvableError(UNKNOWN, "its claim has a type of constraint that gpuscale does not model")
        requests = []
        for request in claim.requests:
            named = [(f"{request.name}/{sub.name}", sub) for sub in request.first_available]
            named += [(request.name, request.exactly)] if request.exactly else []
            if not named or request.derived_attributes or any(exact.derived_attributes for _, exact in named):
                feature = "derived attributes" if named else "neither `exactly` nor `firstAvailable`"
                raise _UnresolvableError(
                    UNKNOWN, f"request {request.name} has {feature}, which gpuscale does not model"
                )
            requests.append(tuple(_need(name, exact, claim, classes) for name, exact in named))
        least = sum(min(need.count or 0 for need in options) for options in requests)
        if least > MAX_DEVICES_PER_CLAIM:
            raise _UnresolvableError(
                "larger-than-any-node", f"a claim asks for {least} devices, and one can hold {MAX_DEVICES_PER_CLAIM}"
            )
    except _UnresolvableError as error:
        return ResolvedClaim(refusal=error.refusal)
    return ResolvedClaim(tuple(requests), claim.constraints)


def _need(name: str, request: ExactRequest, claim: DeviceClaim, classes: Mapping[str, DeviceClass]) -> ResolvedRequest:
    device_class = classes.get(request.device_class_name)
    if device_class is None:
        raise _UnresolvableError("device-class-missing", f"DeviceClass {request.device_class_name} does not exist")
    if request.allocation_mode not in ("", "ExactCount", "All"):
        raise _UnresolvableError(UNKNOWN, f"gpuscale does not model allocationMode {request.allocation_mode}")
    if not all(selector.cel for selector in (*device_class.spec.selectors, *request.selectors)):
        raise _UnresolvableError(UNKNOWN, f"request {name} has a type of selector that gpuscale does not model")
    of_class, own = (
        tuple(selector.cel.expression for selector in selectors if selector.cel)
        for selectors in (device_class.spec.selectors, request.selectors)
    )
    names = {name, name.partition("/")[0]}
    return ResolvedRequest(
        name=name,
        class_name=device_class.name,
        class_selectors=of_class,
        selectors=own,
        count=None if request.allocation_mode == "All" else max(request.count, 1),
        admin=request.admin_access,
        tolerations=request.tolerations,
        capacity={k: v.nano for k, v in request.capacity.requests.items()} if request.capacity else {},
        constraints=tuple(i for i, c in enumerate(claim.constraints) if not c.requests or names & set(c.requests)),
        key=fingerprint((of_class, own, request.tolerations, request.capacity)),
    )


def extended_resource_classes(classes: Mapping[str, DeviceClass]) -> dict[str, str]:
    """The class that serves each extended resource name. Of two with one name, the newer wins, then the first."""
    serving = {_IMPLICIT_RESOURCE + name: name for name in classes}
    for device_class in sorted(classes.values(), key=lambda c: (-c.metadata.created, c.name)):
        if device_class.spec.extended_resource_name:
            serving.setdefault(device_class.spec.extended_resource_name, device_class.name)
    return serving
