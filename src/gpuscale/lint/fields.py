"""Holds the parts of a manifest that affect scheduling against the fields and types that Kubernetes has."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec

from gpuscale.lint.findings import Manifest, Problem, mapping
from gpuscale.model.quantity import Quantity
from gpuscale.model.wording import nearest

POD_SPEC = "V1PodSpec"
# Custom kinds add fields of their own to these, as Knative does.
_EXTENDED = (POD_SPEC, "V1Container")
_BUILT_IN = ("", "apps", "batch", "extensions", "resource.k8s.io")
_WANTED = {"str": (str, "text"), "int": (int, "a whole number"), "bool": (bool, "true or false")}
Holders = tuple[tuple[str, str], ...]
"""The field and type of each mapping on the way down."""


@cache
def _table() -> dict[str, Any]:
    import pkgutil

    return msgspec.json.decode(pkgutil.get_data(__name__, "api_fields.json") or b"", type=dict)


def shape_of_kind(api_version: str, kind: str) -> str | None:
    shape: str | None = _table()["kinds"].get(f"{api_version} {kind}")
    return shape


def identity_problems(manifest: Manifest) -> Iterator[Problem]:
    """A slip in the kind would otherwise pass for a custom kind, and go unchecked."""
    known = {name.partition(" ")[2]: name.partition(" ")[0] for name in _table()["kinds"]}
    group, meta = manifest.api_version.rpartition("/")[0], mapping(manifest.data, "metadata")
    if shape_of_kind(manifest.api_version, manifest.kind):
        if not meta.get("name") and not meta.get("generateName"):
            yield Problem("invalid-value", "metadata", "it has no name")
    elif group in _BUILT_IN and (kind := nearest(manifest.kind, known, 0.93)):
        summary = f"Kubernetes has no {manifest.api_version} {manifest.kind}"
        if kind != manifest.kind:
            yield Problem("invalid-value", "kind", summary, f"Write {kind}.")
        else:
            yield Problem("invalid-value", "apiVersion", summary, f"Write {known[kind].partition('beta')[0]}.")


def field_problems(
    value: Any, shape: str, path: str = "", *, custom: bool = False, above: Holders = ()
) -> Iterator[Problem]:
    """A shape is a type's name, with `[]` after it for a list and `{}` for a map."""
    if value is None or shape == "any":
        return
    if shape.endswith("[]") and isinstance(value, list):
        for i, item in enumerate(value):
            yield from field_problems(item, shape[:-2], f"{path}[{i}]", custom=custom, above=above)
    elif shape.endswith("[]"):
        yield _wrong_type(path, "a list", value, "Begin each entry with a dash.")
    elif shape == "quantity":
        try:
            Quantity(value)
        except ValueError as error:
            yield Problem("invalid-value", path, str(error))
    elif shape in _WANTED:
        wanted, name = _WANTED[shape]
        if type(value) is not wanted and not (wanted is int and isinstance(value, float) and value.is_integer()):
            quotable = wanted is str and isinstance(value, int | float)
            yield _wrong_type(path, name, value, f'Quote it: "{_shown(value)}".' if quotable else "")
    elif not isinstance(value, dict):
        yield _wrong_type(path, "a mapping", value, "Take out the dashes." if isinstance(value, list) else "")
    elif shape.endswith("{}"):
        for key, item in value.items():
            yield from field_problems(item, shape[:-2], f"{path}[{key}]", custom=custom, above=above)
    else:
        known = _table()["types"][shape]
        for key, item in value.items():
            where = f"{path}.{key}" if path else str(key)
            if key in known:
                yield from field_problems(item, known[key], where, custom=custom, above=(*above, (path, shape)))
            elif str(key).startswith("$"):
                continue  # a directive of a strategic merge patch
            elif not (custom and shape in _EXTENDED) or nearest(str(key), known, 0.85):
                fix = _fix(str(key), {name: each for name, each in known.items() if name not in value}, known, above)
                yield Problem("unknown-field", where, f"Kubernetes has no field {key} here", fix)


def _fix(key: str, unused: dict[str, str], known: dict[str, str], above: Holders) -> str:
    types = _table()["types"]
    if close := nearest(key, unused, 0.75):
        return f"Write {close}."
    if below := _way_down(key, known):
        return f"Move it under {below}."
    for path, shape in reversed(above):
        if key in types[shape]:
            return f"Move it up to {path or 'the top level'}."
    if len(known) <= 8:
        return f"Use one of {', '.join(known)}."
    return f"The nearest known field is {nearest(key, known, 0)}."


def _way_down(key: str, known: dict[str, str]) -> str:
    """The shortest way from here to a type that has this field."""
    types, level = _table()["types"], [("", known)]
    for _ in range(3):
        level = [
            (f"{path}.{name}" + "[]" * shape.endswith("[]"), types[shape.removesuffix("[]")])
            for path, fields in level
            for name, shape in fields.items()
            if shape.removesuffix("[]") in types
        ]
        if found := next((path for path, fields in level if key in fields), ""):
            return found[1:]
    return ""


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return str(value).lower() if isinstance(value, bool) else repr(value)[:60]


def _wrong_type(path: str, wanted: str, value: object, fix: str) -> Problem:
    return Problem("invalid-value", path, f"it must be {wanted}, not {_shown(value)}", fix)
