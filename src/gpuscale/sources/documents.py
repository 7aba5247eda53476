"""Splits a file into Kubernetes objects, still undecoded."""

import copy
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from gpuscale.model.codec import Json, parse_object
from gpuscale.model.errors import InputError
from gpuscale.model.json_repair import flatten
from gpuscale.sources.text import complaint_about, without_interludes

SNAPSHOT_KIND = "Snapshot"
Implied = tuple[str, str]
"""The apiVersion and kind of objects that do not state theirs."""


class NotObjectsError(InputError):
    """The file is sound, but holds something other than Kubernetes objects."""


class Document(NamedTuple):
    api_version: str
    kind: str
    data: Any
    """A dict, or raw JSON."""

    def plain(self) -> Json:
        return self.data if isinstance(self.data, dict) else parse_object(self.data)

    def label(self) -> str:
        """Kind/namespace/name, as far as it has them."""
        try:
            meta = self.plain().get("metadata")
        except InputError:
            return self.kind
        names = (meta.get("namespace"), meta.get("name") or meta.get("generateName")) if isinstance(meta, dict) else ()
        return "/".join(str(part) for part in (self.kind, *names) if part)


class _Head(msgspec.Struct, rename="camel", gc=False):
    api_version: str = ""
    kind: str = ""


class _Name(msgspec.Struct, frozen=True):
    name: str = ""


class _Top(_Head):
    metadata: _Name = _Name()
    items: list[msgspec.Raw] | None = None


_decode_head = msgspec.json.Decoder(_Head).decode
_NOTHING_IMPLIED = ("", "")
_DEEPEST = 10_010
"""The API server takes 10,000 levels, and a list adds a few."""


def documents_in(data: bytes, name: str, implied: Implied = _NOTHING_IMPLIED) -> Iterator[Document]:
    """`data` is clean UTF-8. A snapshot's own fields come as a document of their own, ahead of its items."""
    try:
        if re.match(rb"\s*[\[{]", data):
            yield from _json_documents(data, name, implied)
        else:
            yield from _yaml_documents(data, name, implied)
    except RecursionError:
        raise InputError(f"{name}: it is nested too deeply to be Kubernetes objects") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{name}: it is not valid JSON: {str(error).partition(' - at ')[0].lower()}") from None
    except InputError as error:
        if complaint := complaint_about(data):
            raise type(error)(f"{name}: {complaint}") from None
        raise


def _json_documents(data: bytes, name: str, implied: Implied) -> Iterator[Document]:
    try:
        try:
            top = msgspec.json.decode(data, type=_Top)
        except RecursionError:
            data = flatten(data, _DEEPEST)
            top = msgspec.json.decode(data, type=_Top)
        heads = list(map(_decode_head, top.items or ()))
    except (msgspec.DecodeError, UnicodeError):
        yield from _loose_json(without_interludes(data), name, implied)
        return
    if top.kind == SNAPSHOT_KIND:
        fields = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        yield Document(
            top.api_version, top.kind, {k: msgspec.json.decode(v) for k, v in fields.items() if k != "items"}
        )
    elif not (top.kind.endswith("List") and top.items) or (top.metadata.name and top.kind != "List"):
        yield from split(msgspec.json.decode(data), name, implied)
        return
    implied = _implied_by(top.api_version, top.kind, implied)
    for head, raw in zip(heads, top.items or (), strict=True):
        kind, api_version = head.kind or implied[1], head.api_version or implied[0]
        if kind and api_version and not kind.endswith("List"):
            yield Document(api_version, kind, raw)
        else:
            yield from split(msgspec.json.decode(raw), name, implied)


def _loose_json(data: bytes, name: str, implied: Implied) -> Iterator[Document]:
    """An array, several values in a row, or YAML in flow style."""
    import json

    text, values, at = data.decode(), [], 0
    decoder, gap = json.JSONDecoder(), re.compile(r"(?:\s+|---)*+")
    try:
        while (at := found.end() if (found := gap.match(text, at)) else at) < len(text):
            value, at = decoder.raw_decode(text, at)
            values.append(value)
    except json.JSONDecodeError as error:
        if error.pos >= len(text.rstrip()) - 5 or error.msg.startswith("Unterminated"):
            problem = f"{name}: it is cut off: the JSON ends early, on line {error.lineno}"
        else:
            problem = f"{name}, line {error.lineno}: it is not valid JSON: {error.msg.lower()} (column {error.colno})"
            problem += "; JSON has no comments" * text.startswith(("//", "/*", "#"), error.pos)
        try:
            yield from list(_yaml_documents(data, name, implied))
        except InputError:
            raise InputError(problem) from None
        return
    except ValueError as error:
        raise InputError(f"{name}: it is not valid JSON: {error}") from None
    if re.search(r"\\u[dD][89a-fA-F]", text):
        try:
            msgspec.json.encode(values)
        except UnicodeError:
            raise InputError(f"{name}: it is not valid JSON: a \\u escape gives half of a character") from None
    for value in values:
        yield from split(value, name, implied)


def _yaml_documents(data: bytes, name: str, implied: Implied) -> Iterator[Document]:
    from gpuscale.sources.yaml_reader import load_yaml

    for value in load_yaml(without_interludes(data).decode(), name):
        yield from split(value, name, implied)


def _implied_by(api_version: str, kind: str, otherwise: Implied) -> Implied:
    typed = kind.endswith("List") and kind != "List"
    return (api_version or otherwise[0], kind.removesuffix("List")) if typed else otherwise


def split(value: Any, name: str, implied: Implied = _NOTHING_IMPLIED) -> Iterator[Document]:
    """The objects in one parsed value."""
    if value is None:
        return
    if isinstance(value, list):
        for item in value:
            yield from split(item, name, implied)
        return
    if not isinstance(value, dict):
        raise NotObjectsError(f"{name}: expected a Kubernetes object, got {str(value)[:60]!r}")
    api_version, kind = str(value.get("apiVersion") or ""), str(value.get("kind") or "")
    if kind == SNAPSHOT_KIND:
        yield Document(api_version, kind, {field: each for field, each in value.items() if field != "items"})
    # A list has no name. What has one is an object, such as an AllowList.
    meta = value.get("metadata")
    is_list = kind.endswith("List") and (kind == "List" or not (isinstance(meta, dict) and meta.get("name")))
    if is_list or kind == SNAPSHOT_KIND or (not kind and "items" in value and implied[1]):
        yield from split(value.get("items"), name, _implied_by(api_version, kind, implied))
    elif not kind and "items" in value:
        raise InputError(f"{name}: it has `items` but no `kind`; kubectl writes that last, so is the file cut off?")
    elif not kind and (pools := _gke_pools(value)):
        yield from pools
    elif (kind or implied[1]) and (api_version or implied[0]):
        yield Document(api_version or implied[0], kind or implied[1], value)
    elif kind or api_version or "metadata" in value:
        label = Document("", kind or "an object", value).label()
        raise InputError(f"{name}: {label}: {'apiVersion' if kind else 'kind'} is missing")
    else:
        raise NotObjectsError(f"{name}: expected a Kubernetes object, but there is no apiVersion or kind")


def _gke_pools(value: Json) -> list[Document]:
    """gcloud's listing of node pools, or its description of a cluster, has no kind."""
    pools = value.get("nodePools") if isinstance(value.get("nodePools"), list) else [value]
    found = []
    for pool in pools or ():
        if isinstance(pool, dict) and isinstance(pool.get("config"), dict) and "name" in pool:
            named = copy.copy(pool)
            named["metadata"] = {"name": pool["name"]}
            found.append(Document("container.googleapis.com/v1", "NodePool", named))
    return found
