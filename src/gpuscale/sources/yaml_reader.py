"""YAML. A fast parser takes the plain files that kubectl writes; a careful one takes the rest, and explains errors."""

import re
from collections.abc import Iterator
from typing import Any

from gpuscale.model.errors import InputError
from gpuscale.sources.text import MAX_YAML_DEPTH

_ITEMS_PER_CHUNK = 200
_LARGE = 1 << 20
_ONE_BRACKET = bytes.maketrans(b"{}", b"[]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def load_yaml(text: str, name: str) -> Iterator[Any]:
    """The documents. A large List comes as several smaller ones, which keeps the memory down."""
    done = 0
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Text pasted from a web page has no-break spaces where YAML needs spaces, and would parse as something else.
    if "\u00a0" in text and (found := re.search(r"(?m)^[ -]*\u00a0|^[ -]*[\w./-]+:\u00a0", text)):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(f"{name}, line {line}: it has a no-break space where YAML needs a plain one")
    # The fast parser ignores merge keys, has no bound on alias expansion, and takes minutes over deep brackets.
    if not re.search(r"<< *:", text) and not _has_aliases(text) and not _has_deep_brackets(text):
        import ryaml

        try:
            for piece in _pieces(text):
                for document in ryaml.loads_all(piece) or ():
                    yield document
                    done += 1
            return
        except (ryaml.InvalidYamlError, ValueError):  # the second for a mapping as a key, as in {{ this }}
            pass
    from gpuscale.sources.yaml_fallback import load_carefully

    documents = load_carefully(text, name)
    if done and len(text) > _LARGE:
        raise InputError(f"{name}: its layout is too unusual to read at this size; convert it to JSON")
    yield from documents[done:]


def _has_aliases(text: str) -> bool:
    anchors = set(re.findall(r"&([\w-]+)", text)) if "*" in text else set()
    return bool(anchors) and not anchors.isdisjoint(re.findall(r"\*([\w-]+)", text))


def _has_deep_brackets(text: str) -> bool:
    brackets = text.encode(errors="replace").translate(_ONE_BRACKET, _NOT_BRACKETS)
    for _ in range(MAX_YAML_DEPTH):
        if b"[]" not in brackets:
            break
        brackets = brackets.replace(b"[]", b"")
    return brackets.count(b"[") > 4000  # with room for the stray ones in text


def _pieces(text: str) -> Iterator[str]:
    if len(text) <= _LARGE:
        yield text
        return
    for document in re.split(r"(?m)^---[ \t]*$", text):
        start = document.find("\nitems:\n- ") if len(document) > _LARGE else -1
        if start < 0:
            yield document
            continue
        start += len("\nitems:\n")
        end = found.start() + 1 if (found := re.compile(r"\n[^-\s#]").search(document, start)) else len(document)
        cuts = [start, *(m.start() + 1 for m in re.compile(r"\n- ").finditer(document, start, end))][::_ITEMS_PER_CHUNK]
        for begin, stop in zip(cuts, [*cuts[1:], end], strict=True):
            yield document[:start] + document[begin:stop] + document[end:]
