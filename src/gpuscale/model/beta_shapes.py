"""DRA objects from before resource.k8s.io/v1beta2, reshaped as v1 and back."""

from typing import Any


def to_v1(kind: str, data: dict[str, Any]) -> dict[str, Any]:
    spec = data.get("spec")
    if kind == "ResourceSlice":
        spec = _each(spec, "devices", _device)
    elif kind == "ResourceClaim":
        spec = _claim(spec)
    elif kind == "ResourceClaimTemplate" and isinstance(spec, dict):
        spec = {**spec, "spec": _claim(spec.get("spec"))}
    return {**data, "spec": spec}


def slice_spec_in(api_version: str, spec: dict[str, Any]) -> dict[str, Any]:
    if not api_version.endswith("v1beta1"):
        return spec
    reshaped: dict[str, Any] = _each(
        spec,
        "devices",
        lambda device: {"name": device["name"], "basic": {k: v for k, v in device.items() if k != "name"}},
    )
    return reshaped


def _each(holder: Any, field: str, reshape: Any) -> Any:
    """Anything of the wrong type passes unchanged, for the decoder to name."""
    if not isinstance(holder, dict) or not isinstance(holder.get(field), list):
        return holder
    return {**holder, field: [reshape(item) if isinstance(item, dict) else item for item in holder[field]]}


def _device(device: dict[str, Any]) -> dict[str, Any]:
    basic = device.get("basic")
    flat = {**device, **basic} if isinstance(basic, dict) else dict(device)
    if isinstance(capacity := flat.get("capacity"), dict):
        flat["capacity"] = {name: v if isinstance(v, dict) else {"value": v} for name, v in capacity.items()}
    return flat


def _claim(spec: Any) -> Any:
    return {**spec, "devices": _each(spec.get("devices"), "requests", _request)} if isinstance(spec, dict) else spec


def _request(request: dict[str, Any]) -> dict[str, Any]:
    if request.get("firstAvailable") or "exactly" in request:
        return request
    return {"name": request.get("name"), "exactly": {k: v for k, v in request.items() if k != "name"}}
