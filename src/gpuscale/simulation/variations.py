"""The configurations to compare."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import msgspec
import yaml
from msgspec.structs import replace

from gpuscale.model.codec import convert, to_plain
from gpuscale.model.config import AutoscalingPolicy, NodeGroup, PolicySpec, ScaleDown
from gpuscale.model.errors import InputError
from gpuscale.model.meta import ObjectMeta
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.wording import nearest

T = TypeVar("T")
MOST = 64
_POLICY_FIELDS = {field.encode_name for field in msgspec.structs.fields(PolicySpec)}
_SCALE_DOWN_FIELDS = {field.encode_name for field in msgspec.structs.fields(ScaleDown)}


class Variation(NamedTuple):
    name: str
    snapshot: Snapshot


def vary(bases: Sequence[Variation], settings: Sequence[str]) -> list[Variation]:
    """Each base with every combination of the values of settings such as `unneededTime=5m,20m`."""
    axes = [list(_values(setting)) for setting in settings]
    if len(bases) * math.prod(map(len, axes)) > MOST:
        raise InputError(f"--vary: it makes more than the {MOST} policies that one call compares")
    return [_varied(base, choices) for base in bases for choices in itertools.product(*axes)]


def _values(setting: str) -> Iterator[tuple[str, str]]:
    field, _, values = setting.partition("=")
    if not field.strip() or not all(value.strip() for value in values.split(",")):
        raise InputError(f"--vary: {setting!r} is not a field with its values, such as unneededTime=5m,20m")
    return ((field.strip(), value.strip()) for value in values.split(","))


def _varied(base: Variation, choices: Sequence[tuple[str, str]]) -> Variation:
    snapshot = base.snapshot.copy() if choices else base.snapshot
    for field, value in choices:
        try:
            _set(snapshot, field, value)
        except InputError as error:
            raise InputError(f"--vary {field}={value}: {error}") from None
    name = " ".join(filter(None, (base.name, *(f"{field}={value}" for field, value in choices))))
    return Variation(name or "default", snapshot)


def _set(snapshot: Snapshot, field: str, text: str) -> None:
    path = field.removeprefix("spec.").split(".")
    try:
        value = text.split("+") if path == ["expanders"] else yaml.safe_load(text)
    except (yaml.YAMLError, ValueError):
        value = text
    group = next((g for name, g in snapshot.all(NodeGroup).items() if field.startswith(f"{name}.")), None)
    if group and path[0] not in _POLICY_FIELDS:
        path = field.removeprefix(f"{group.name}.").split(".")
        snapshot.put(replace(group, spec=_with(group.spec, path, value)))
        snapshot.origins[NodeGroup, group.name] = f"--vary {field}={text}"
    elif path[0] not in _POLICY_FIELDS | _SCALE_DOWN_FIELDS:
        close = nearest(path[0], [*sorted(_POLICY_FIELDS | _SCALE_DOWN_FIELDS), *snapshot.all(NodeGroup)], 0)
        raise InputError(f"{path[0]} is neither a field of the policy nor a NodeGroup; the nearest is {close}")
    else:
        policy = snapshot.get(AutoscalingPolicy, "default") or AutoscalingPolicy(ObjectMeta("default"))
        snapshot.put(replace(policy, spec=_with(policy.spec, path, value)))
        snapshot.origins[AutoscalingPolicy, "default"] = f"--vary {field}={text}"


def _with(spec: T, path: list[str], value: object) -> T:
    path = ["scaleDown", *path] if path[0] in _SCALE_DOWN_FIELDS else path
    data = holder = to_plain(spec)
    for name in path[:-1]:
        if not isinstance(holder.get(name), dict):
            holder[name] = {}
        holder = holder[name]
    holder[path[-1]] = value
    return convert(data, type(spec), strict=True)
