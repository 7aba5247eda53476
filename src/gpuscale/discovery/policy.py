"""Carries Cluster Autoscaler's flags and priorities over into an AutoscalingPolicy."""

import copy
import re
from collections.abc import Callable
from typing import Any

import re2

from gpuscale.clusterstate.validation import configuration_errors
from gpuscale.discovery.cluster_autoscaler import PRIORITIES, ClusterAutoscaler
from gpuscale.discovery.pools import Pool
from gpuscale.hardware.accelerators import NVIDIA_DRIVER
from gpuscale.hardware.catalog import find_model
from gpuscale.model.codec import Json, convert
from gpuscale.model.config import AutoscalingPolicy
from gpuscale.model.errors import InputError
from gpuscale.model.patterns import compile_pattern
from gpuscale.model.snapshot import Snapshot
from gpuscale.sources.yaml_reader import load_yaml

Note = Callable[[str], None]


def _boolean(text: str) -> bool:
    return ["false", "true"].index(text.lower()) == 1


def _bounds(text: str, unit: str = "") -> Json:
    least, most = map(int, text.split(":"))
    return ({"min": f"{least}{unit}"} if least else {}) | {"max": f"{most}{unit}"}


_CARRIED: dict[str, tuple[str, Callable[[str], object]]] = {
    "scan-interval": ("scanInterval", str),
    "expander": ("expanders", lambda text: text.replace("price", "cheapest").split(",")),
    "expendable-pods-priority-cutoff": ("expendablePodsPriorityCutoff", int),
    "max-node-provision-time": ("maxNodeProvisionTime", str),
    "max-nodes-per-scaleup": ("maxNodesPerStep", int),
    "max-nodes-total": ("limits.nodes", lambda text: {"max": text} if int(text) else None),
    "cores-total": ("limits.cpu", _bounds),
    "memory-total": ("limits.memory", lambda text: _bounds(text, "Gi")),
    "scale-down-enabled": ("scaleDown.enabled", _boolean),
    "scale-down-utilization-threshold": ("scaleDown.utilizationThreshold", float),
    "scale-down-unneeded-time": ("scaleDown.unneededTime", str),
    "scale-down-unready-time": ("scaleDown.unreadyTime", str),
    "scale-down-delay-after-add": ("scaleDown.delayAfterAdd", str),
    "scale-down-delay-after-failure": ("scaleDown.delayAfterFailure", str),
    "node-delete-delay-after-taint": ("scaleDown.delayAfterTaint", str),
    "max-drain-parallelism": ("scaleDown.maxParallelDrains", int),
    "max-total-unready-percentage": ("scaleDown.maxUnreadyShare", lambda text: float(text) / 100),
    "ok-total-unready-count": ("scaleDown.toleratedUnreadyNodes", int),
    "skip-nodes-with-local-storage": ("scaleDown.safeLocalVolumes", lambda text: None if _boolean(text) else [".*"]),
    "initial-node-group-backoff-duration": ("backoff.initial", str),
    "max-node-group-backoff-duration": ("backoff.max", str),
}
_NO_LOSS = re.compile(
    # Those that go into the NodeGroups, those about Cluster Autoscaler's own process, and what gpuscale always does.
    r"(nodes|node-group-auto-discovery|startup-taint|ignore-taint|scale-down-gpu-utilization-threshold"
    r"|v|vmodule|(also)?logtostderr|stderrthreshold|logging-format|cloud-provider|cloud-config|namespace|address"
    r"|kubeconfig|leader-elect.*|write-status-configmap|status-config-map-name|clusterapi-cloud-config-.*)=.*"
    r"|(balance-similar-node-groups|enforce-node-group-min-size|enable-dynamic-resource-allocation"
    r"|skip-nodes-with-system-pods)=true"
)


def policy_for(previous: ClusterAutoscaler, pools: dict[str, Pool], note: Note) -> AutoscalingPolicy:
    spec: Json = {}
    for name, text in previous.flags:
        if _NO_LOSS.fullmatch(f"{name}={text}"):
            continue
        draft = copy.deepcopy(spec)
        try:
            if name == "gpu-total":
                _limit_gpus(draft, text)
            elif name in _CARRIED:
                _put(draft, _CARRIED[name][0], _CARRIED[name][1](text))
            else:
                raise InputError("gpuscale has no such setting")
            _checked(draft)
            spec = draft
        except (InputError, ValueError) as error:
            why = error if isinstance(error, InputError) else "its value cannot be read"
            note(f"not carried over: --{name}={text}: {why}")
    for name in sorted(previous.listed_groups.keys() - {pool.short_id for pool in pools.values()}):
        note(f"not carried over: --nodes for {name}, which is none of these groups")
    # Without this expander, Cluster Autoscaler does not read the ConfigMap.
    if previous.priorities and (not previous.origin or "priority" in spec.get("expanders", ())):
        spec["priorities"] = _priorities(previous.priorities, pools, note)
        spec.setdefault("expanders", ["priority", "cheapest"])
    elif "priority" in spec.get("expanders", ()):
        note(f"the priority expander has no priorities, since the ConfigMap {PRIORITIES} was not found")
    return _checked(spec)


def _put(spec: Json, path: str, value: object) -> None:
    *parents, last = path.split(".")
    if value is not None:
        for parent in parents:
            spec = spec.setdefault(parent, {})
        spec[last] = value


def _checked(spec: Json) -> AutoscalingPolicy:
    policy = convert({"metadata": {"name": "default"}, "spec": spec}, AutoscalingPolicy, strict=True)
    for fault in configuration_errors(Snapshot([policy])):
        raise InputError(f"{fault.field}: {fault.message}")
    return policy


def _limit_gpus(spec: Json, text: str) -> None:
    label, _, bounds = text.partition(":")
    model = find_model(label)
    if model is None or model.vendor != "nvidia":
        raise InputError(f"{label} is not an NVIDIA model in the catalog")
    name, product = model.name.lower(), f"device.attributes['{NVIDIA_DRIVER}'].productName"
    selector = f"device.driver == '{NVIDIA_DRIVER}' && {product} == '{model.product}'"
    spec.setdefault("devices", []).append({"selector": selector, "consumes": {name: 1}})
    spec.setdefault("limits", {}).setdefault("devices", {})[name] = _bounds(bounds)


def _priorities(text: str, pools: dict[str, Pool], note: Note) -> list[Json]:
    """Its patterns search the provider's IDs, and ours match whole NodeGroup names. So they become the names."""
    try:
        (written,) = load_yaml(text, PRIORITIES)
        tiers = {int(rank): patterns for rank, patterns in convert(written, dict[Any, list[str]]).items()}
    except (InputError, ValueError, TypeError):
        note(f"not carried over: {PRIORITIES}, which is not a map from numbers to lists of patterns")
        return []
    entries, unranked = [], dict(pools)
    for rank, patterns in sorted(tiers.items(), reverse=True):
        names = {name for pattern in patterns for name in _matching(pattern, pools, note) if unranked.pop(name, None)}
        entries += [{"priority": rank, "groups": sorted(names)}] if names else []
    return entries


def _matching(pattern: str, pools: dict[str, Pool], note: Note) -> list[str]:
    try:
        compiled = compile_pattern(pattern)
    except re2.error:
        note(f"not carried over: the priority pattern {pattern!r}, which is not a regular expression")
        return []
    names = [name for name, pool in pools.items() if compiled.search(pool.autoscaler_id or pool.name)]
    if not names:
        note(f"not carried over: the priority pattern {pattern!r}, which matches none of these groups")
    return names
