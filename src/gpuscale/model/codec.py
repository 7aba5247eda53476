"""Between JSON and the typed objects."""

from collections.abc import Callable
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from gpuscale.model.errors import InputError
from gpuscale.model.kinds import CONFIGURATION, DRA_GROUP, KIND_OF, Kind
from gpuscale.model.meta import Object

Json = dict[str, Any]
T = TypeVar("T")


def _parse_scalar(struct: Any, written: Any) -> Any:
    if isinstance(written, bool) or not isinstance(written, str | int | float):
        raise ValueError(f"expected a number or text, got {written!r}")
    return struct(written)


# Quantities and durations. A cluster has few distinct ones, so they are parsed once and shared.
_scalar: Callable[[Any, Any], Any] = lru_cache(maxsize=65536, typed=True)(_parse_scalar)
_text = attrgetter("text")
fingerprint = msgspec.msgpack.Encoder(enc_hook=_text).encode
"""Bytes that are equal for equal structs: the key under which work on one is shared with the others."""
to_json = msgspec.json.Encoder(enc_hook=_text).encode


@cache
def decoder_of(struct: type[Object]) -> Callable[[Any], Object]:
    """The strict and fast way in, for JSON exactly as the API server writes it."""
    return msgspec.json.Decoder(struct, dec_hook=_scalar).decode


def decode_as(shape: Any, raw: bytes | msgspec.Raw) -> Any:
    """Any one part of an object, as strictly."""
    return msgspec.json.decode(raw, type=shape, dec_hook=_scalar)


def is_plain(kind: Kind, api_version: str) -> bool:
    """Whether `decoder_of` is enough: there is no older shape to convert and no unknown field to refuse."""
    older = kind.group == DRA_GROUP and api_version.endswith(("v1beta1", "v1alpha3"))
    return not older and kind.struct not in CONFIGURATION


def parse_object(raw: bytes | msgspec.Raw) -> Json:
    """For JSON already known to be well formed, which may still hold more than Python can."""
    try:
        return msgspec.json.decode(raw, type=dict)
    except msgspec.DecodeError as error:
        raise InputError(str(error).partition(" - at ")[0].lower()) from None
    except RecursionError:
        raise InputError("it is nested too deeply") from None


def decode(kind: Kind, api_version: str, data: bytes | msgspec.Raw | Json) -> Object:
    """Raises InputError, which names the field."""
    if not isinstance(data, dict):
        if is_plain(kind, api_version):
            try:
                return decoder_of(kind.struct)(data)
            except msgspec.ValidationError:
                pass
        data = parse_object(data)
    if kind.struct in CONFIGURATION:
        if api_version != kind.api_version:
            raise InputError(f"apiVersion: {api_version} is not known to this gpuscale, which reads {kind.api_version}")
        data = {name: value for name, value in data.items() if name not in ("apiVersion", "kind")}
        return convert(data, kind.struct, strict=True)
    if not is_plain(kind, api_version):
        from gpuscale.model.beta_shapes import to_v1

        data = to_v1(kind.name, data)
    return convert(data, kind.struct)


def convert(data: object, struct: type[T], *, strict: bool = False) -> T:
    """Typed from plain data, allowing for what YAML does to it. `strict` refuses unknown fields."""
    if not strict:
        try:
            return msgspec.convert(data, struct, dec_hook=_scalar)
        except msgspec.ValidationError:
            pass
    from gpuscale.model.coercion import tidy

    try:
        return msgspec.convert(tidy(data, struct, strict=strict), struct, dec_hook=_scalar)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at ")
        field = where.replace("`key` in ", "").strip("`").removeprefix("$").lstrip(".")
        problem = problem[0].lower() + problem[1:].replace("`", "").replace(" | null", "")
        raise InputError(f"{field}: {problem}" if field else problem) from None


def to_plain(value: object) -> Any:
    """Dicts, lists and scalars."""
    return msgspec.json.decode(to_json(value))


def to_manifest(obj: Object) -> Json:
    kind = KIND_OF[type(obj)]
    return {"apiVersion": kind.api_version, "kind": kind.name, **to_plain(obj)}
