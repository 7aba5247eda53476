"""Quantities and versions inside CEL.

The engine cannot hold Python objects, so each is a one-entry map from its type to canonical bytes. Equal values are
then equal maps, and `<` on them fails to compile, as it does in Kubernetes.
"""

import re
from typing import Any

from gpuscale.model.dra import Attribute

Box = dict[str, Any]
Version = tuple[int, int, int, tuple[str, ...]]

_NUMBER = "0|[1-9][0-9]{0,18}"
_WORDS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_SEMVER = re.compile(rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_WORDS}))?(?:\+{_WORDS})?")


def box_quantity(nano: int) -> Box:
    return {"quantity": str(nano).encode()}


def box_version(text: str) -> Box:
    parse_version(text)
    return {"semver": text.partition("+")[0].encode()}


def unbox_quantity(box: Box) -> int:
    return int(_contents(box, "quantity"))


def unbox_version(box: Box) -> Version:
    return parse_version(_contents(box, "semver"))


def _contents(box: Box, kind: str) -> str:
    if kind not in box:
        raise ValueError(f"no such overload: expected a {kind}")
    return bytes(box[kind]).decode()


def parse_version(text: str) -> Version:
    form = _SEMVER.fullmatch(text)
    release = tuple(form[4].split(".")) if form and form[4] else ()
    if form is None or any(word.isdigit() and word != str(int(word)) for word in release):
        raise ValueError(f"{text!r} is not a semantic version such as 8.0.0")
    return int(form[1]), int(form[2]), int(form[3]), release


def normalize_version(text: str) -> str:
    """Drop a leading v and leading zeros, and fill in a missing minor or patch."""
    parts = [re.sub(r"^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
    if len(parts) < 3 and re.search("[+-]", parts[-1]):
        raise ValueError("a short version cannot have a pre-release or build part")
    return ".".join([*parts, "0", "0"][:3])


def precedence(version: Version) -> tuple[Any, ...]:
    """A sort key: a pre-release comes before its release, and numeric words before others."""
    words = [(0, int(word), "") if word.isdigit() else (1, 0, word) for word in version[3]]
    return (*version[:3], not words, words)


def attribute_value(attribute: Attribute) -> Any:
    if attribute.version is not None:
        return box_version(attribute.version)
    for scalar in (attribute.string, attribute.integer, attribute.boolean):
        if scalar is not None:
            return scalar
    return [*attribute.strings, *attribute.ints, *attribute.bools, *map(box_version, attribute.versions)]
