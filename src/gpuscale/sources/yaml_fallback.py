"""Builds YAML documents from PyYAML's events: with merge keys, line numbers, and bounds on nesting and aliases."""

import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

from gpuscale.model.errors import InputError
from gpuscale.sources.text import MAX_YAML_DEPTH

MAX_ALIAS_EXPANSION = 2_000_000
"""Values that aliases may add to a file, counting each use."""

_TOO_DEEP = f"it is nested more than {MAX_YAML_DEPTH} levels deep"
_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,38}|0x[0-9a-fA-F]{1,32}|0o[0-7]{1,42}|0b[01]{1,128})")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)")


class Located(dict[Any, Any]):
    """A mapping that knows where it and its keys are in the file."""

    __slots__ = ("line", "lines")
    line: int
    lines: dict[Any, int]


class _Builder:
    def __init__(self, events: Iterator[Any], name: str) -> None:
        self._events = events
        self._name = name
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        """Each one's value, its size, and how deep it is."""
        self._deepest = 0
        self._values = 0
        self._from_aliases = 0

    def documents(self) -> list[Any]:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        return [self._value(next(self._events), 0) for _ in starts]

    def _refuse(self, event: Any, problem: str) -> InputError:
        return InputError(f"{self._name}, line {event.start_mark.line + 1}: {problem}")

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refuse(event, f"the alias *{event.anchor} has no anchor before it")
            value, size, height = self._anchors[event.anchor]
            self._reach(event, depth + height)
            self._values += size
            self._from_aliases += size
            if self._from_aliases > MAX_ALIAS_EXPANSION:
                raise self._refuse(event, f"its aliases expand to more than {MAX_ALIAS_EXPANSION:,} values")
            return value
        before, deepest, self._deepest = self._values, self._deepest, 0
        self._reach(event, depth)
        self._values += 1
        if isinstance(event, yaml.ScalarEvent):
            self._values += len(event.value) // 64
            value = _plain(event.value) if event.implicit[0] else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._until_end()]
        else:
            value = self._mapping(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before, self._deepest - depth
        self._deepest = max(self._deepest, deepest)
        return value

    def _reach(self, event: Any, depth: int) -> None:
        if depth > MAX_YAML_DEPTH:
            raise self._refuse(event, _TOO_DEEP)
        self._deepest = max(self._deepest, depth)

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, start: Any, depth: int) -> Located:
        mapping, merged = Located(), []
        mapping.line, mapping.lines = start.start_mark.line + 1, {}
        for event in self._until_end():
            key, value = self._value(event, depth + 1), self._value(next(self._events), depth + 1)
            if isinstance(key, dict | list):
                raise self._refuse(event, "a key must be plain text; is there an unrendered {{ template }} here?")
            if key == "<<":
                others = value if isinstance(value, list) else [value]
                if not all(isinstance(each, Located) for each in others):
                    raise self._refuse(event, "a merge key needs a mapping, or a list of mappings")
                merged += others
            elif key in mapping:
                hint = "; is a `---` missing between two objects?" if depth == 0 else ""
                raise self._refuse(event, f"the key {key} appears twice{hint}")
            else:
                mapping[key], mapping.lines[key] = value, event.start_mark.line + 1
        for other in merged:
            for key in other:
                if key not in mapping:
                    mapping[key], mapping.lines[key] = other[key], other.lines[key]
        return mapping


def _plain(text: str) -> Any:
    """As YAML 1.2 and the fast parser read an unquoted value."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    return float(text) if _FLOAT.fullmatch(text) and math.isfinite(float(text)) else text


def load_carefully(text: str, name: str) -> list[Any]:
    try:
        return _Builder(iter(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))), name).documents()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 1
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and may reach its own limit first
            raise InputError(f"{name}, line {line}: {_TOO_DEEP}") from None
        lines = text.split("\n", line)
        shown = lines[line - 1] if line <= len(lines) else ""
        hint = ""
        if "end of stream" in str(error.problem) or not "".join(lines[line:]).strip():
            hint = "; is the file cut off?"
        if re.match(r" *\t", shown):
            hint = "; YAML is indented with spaces, and this line has a tab"
        raise InputError(f"{name}, line {line}: it is not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{name}: it is not valid YAML: {' '.join(str(error).split())}") from None
