"""The API server's rules for requests and limits."""

import re
from collections.abc import Iterator

from gpuscale.hardware.accelerators import resource_vendor
from gpuscale.lint.findings import Problem, entries, mapping
from gpuscale.model.codec import Json
from gpuscale.model.quantity import NANO, Quantity, is_extended
from gpuscale.model.wording import nearest

_STANDARD = ("cpu", "memory", "ephemeral-storage")
_NEARLY_A_GPU = re.compile(r"(?i)(nvidia|amd)(\.com|\.io)?/gpus?")
_SHARING = "To share a GPU, ask for a whole time-sliced replica or MIG instance."


def resource_problems(spec: Json, path: str) -> Iterator[Problem]:
    for key in ("initContainers", "containers"):
        for where, container in entries(spec, key, path):
            yield from _container_problems(mapping(container, "resources"), f"{where}.resources")
    for side in ("requests", "limits"):
        for name in mapping(spec, "resources", side):
            if is_extended(str(name)):
                summary = f"{name} cannot be asked for by the pod as a whole"
                yield Problem("invalid-value", f"{path}.resources.{side}[{name}]", summary, "Move it to a container.")


def _amounts(resources: Json, side: str) -> dict[str, Quantity | None]:
    """None where it is no quantity, which the check of fields reports."""
    amounts: dict[str, Quantity | None] = {}
    for name, written in mapping(resources, side).items():
        try:
            amounts[str(name)] = Quantity(0 if written is None else written)
        except ValueError:
            amounts[str(name)] = None
    return amounts


def _container_problems(resources: Json, path: str) -> Iterator[Problem]:
    requests, limits = _amounts(resources, "requests"), _amounts(resources, "limits")
    for name in limits | requests:
        request, limit = requests.get(name), limits.get(name)
        asked, capped = f"{path}.requests[{name}]", f"{path}.limits[{name}]"
        yield from _name_problems(name, capped if name in limits else asked)
        for amount, where in [(limit, capped)] + [(request, asked)] * (request != limit):
            if amount and amount.nano < 0:
                yield Problem("invalid-value", where, f"{amount} is negative")
            elif amount and is_extended(name) and amount.nano % NANO:
                fix = f"Ask for {amount.units}. {_SHARING if resource_vendor(name) else ''}".strip()
                yield Problem("fractional-gpu", where, f"it asks for {amount} {name}, which comes only whole", fix)
        exact = is_extended(name) or name.startswith("hugepages-")
        if request and exact and name not in limits:
            summary = f"it requests {request} {name} and sets no limit for it"
            yield Problem("gpu-request-without-limit", asked, summary, f"Add `{name}: {request.units}` under limits.")
        elif request and limit and (request != limit if exact else request.nano > limit.nano):
            rule = "the two must be equal" if exact else "a request cannot be above its limit"
            fix = "Leave the request out: it defaults to the limit." if exact else "Lower the request."
            summary = f"it requests {request} {name} with a limit of {limit}, and {rule}"
            yield Problem("requests-differ-from-limits", asked, summary, fix)


def _name_problems(name: str, where: str) -> Iterator[Problem]:
    if "/" not in name and name not in _STANDARD and not name.startswith("hugepages-"):
        close = "nvidia.com/gpu" if "gpu" in name.lower() else nearest(name, _STANDARD)
        summary = f"{name} is not a standard resource, and any other needs a domain"
        yield Problem("invalid-value", where, summary, f"Write {close}." if close else "")
    elif (near := _NEARLY_A_GPU.fullmatch(name)) and name != (meant := f"{near[1].lower()}.com/gpu"):
        yield Problem("wrong-resource-name", where, f"the device plugin offers {meant}, not {name}", f"Write {meant}.")
