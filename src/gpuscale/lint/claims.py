"""The API server's rules for device classes, claims and claim templates."""

from collections.abc import Iterator

from gpuscale.lint.findings import Manifest, Problem, entries, mapping
from gpuscale.model.codec import Json


def claim_problems(manifest: Manifest, notes: list[str]) -> Iterator[Problem]:
    """A selector that gpuscale cannot judge adds to `notes`: it may well be sound."""
    spec = mapping(manifest.data, "spec")
    holders = [("spec", spec)] if manifest.kind == "DeviceClass" else []
    if manifest.kind in ("ResourceClaim", "ResourceClaimTemplate"):
        path = "spec.devices" if manifest.kind == "ResourceClaim" else "spec.spec.devices"
        flat = manifest.api_version.endswith(("v1beta1", "v1alpha3"))
        for where, request in entries(mapping(manifest.data, *path.split(".")), "requests", path):
            asks = list(entries(request, "firstAvailable", where))
            if request.get("exactly") is not None:
                if asks:
                    yield Problem("invalid-value", where, "a request cannot have both exactly and firstAvailable")
                asks.append((f"{where}.exactly", mapping(request, "exactly")))
            elif not asks and flat:
                asks.append((where, request))
            elif not asks:
                yield Problem("invalid-value", where, "a request needs exactly or firstAvailable")
            for at, ask in asks:
                yield from _ask_problems(ask, at)
            holders += asks
    for path, holder in holders:
        for where, selector in entries(holder, "selectors", path):
            expression = mapping(selector, "cel").get("expression")
            if not isinstance(expression, str):
                continue
            from gpuscale.scheduling.dra.cel.program import selector_problem

            failure = selector_problem(expression)
            if failure and failure.unknown:
                notes.append(f"{manifest.file}: {manifest.label}: {where} is not checked: {failure.message}")
            elif failure:
                yield Problem("selector-error", f"{where}.cel.expression", failure.message, _hint(failure.message))


def _hint(message: str) -> str:
    if "Quantity or Semver" in message:
        return "Quantities and versions have no < or >: write a.compareTo(quantity('40Gi')) >= 0."
    return "A selector reads like device.attributes['gpu.nvidia.com'].productName == 'NVIDIA L4'."


def _ask_problems(ask: Json, path: str) -> Iterator[Problem]:
    mode, count = ask.get("allocationMode") or "ExactCount", ask.get("count")
    if not ask.get("deviceClassName"):
        yield Problem("invalid-value", path, "it names no deviceClassName", "Add one, such as gpu.nvidia.com.")
    if mode not in ("ExactCount", "All"):
        yield Problem("invalid-value", f"{path}.allocationMode", f"{mode} is no mode", "Use ExactCount or All.")
    elif mode == "All" and count:
        yield Problem("invalid-value", f"{path}.count", "allocationMode All takes no count", "Leave it out.")
    elif isinstance(count, int) and count < 0:
        yield Problem("invalid-value", f"{path}.count", f"{count} is negative")
