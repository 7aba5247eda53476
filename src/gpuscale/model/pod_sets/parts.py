"""Parts of manifests that can be merged, and still say where each field was written."""

from collections.abc import Iterator
from typing import Any, TypeVar

from gpuscale.model.codec import convert
from gpuscale.model.errors import InputError

T = TypeVar("T")
# A strategic merge patch joins these lists by name, and replaces any other.
_JOINED_BY_NAME = ("containers", "initContainers", "volumes", "resourceClaims", "schedulingGates")


class Part(dict[Any, Any]):
    """A mapping. Its getters raise an InputError that names the field, and take null for absent."""

    def __init__(self, /, **fields: Any) -> None:
        super().__init__(fields)
        self.written: dict[Any, str] = {}
        """The field that each key came from. A key that an operator adds has none."""

    def part(self, *keys: str) -> "Part":
        found = self
        for key in keys:
            found = found._typed(key, Part, "a mapping") or Part()
        return found

    def parts(self, key: str) -> "list[Part]":
        items = [item for item in self._typed(key, list, "a list") or () if item is not None]
        if not all(isinstance(item, Part) for item in items):
            raise self._error(key, "a list of mappings")
        return items

    def text(self, key: str) -> str:
        value = self.get(key)
        if isinstance(value, int):  # unquoted in YAML
            return str(value).lower()
        return self._typed(key, str, "text") or ""

    def flag(self, key: str) -> bool:
        return self.text(key).lower() in ("true", "yes", "y", "on")

    def count(self, key: str, default: int) -> int:
        value = self.get(key)
        if value is None:
            return default
        if type(value) not in (int, float) or not 0 <= value < 2**31 or value % 1:
            raise self._error(key, "a whole number from 0 to 2147483647")
        return int(value)

    def only(self, *keys: str) -> "Part":
        return self.without(*(key for key in self if key not in keys))

    def without(self, *keys: Any) -> "Part":
        rest = Part()
        rest.update((key, value) for key, value in self.items() if key not in keys)
        rest.written = {key: field for key, field in self.written.items() if key not in keys}
        return rest

    def merged(self, patch: "Part") -> "Part":
        result = self.without()
        for key, value in patch.items():
            if value is None:
                continue
            old = result.get(key)
            if isinstance(old, Part) and isinstance(value, Part):
                value = old.merged(value)
            elif old and key in _JOINED_BY_NAME:
                named = {each.text("name"): each for each in self.parts(key)}
                for each in patch.parts(key):
                    named[each.text("name")] = named.get(each.text("name"), Part()).merged(each)
                value = list(named.values())
            result[key] = value
            if key in patch.written:
                result.written[key] = patch.written[key]
        return result

    def locate(self, field: str) -> str:
        """Where a field of this part, such as `containers[0].name`, was written. Empty if it was not."""
        found = ""
        for holder, key in steps_to(self, field):
            if isinstance(holder, Part):
                found = holder.written.get(key, "")
            elif found:
                found += f"[{key}]"
        return found

    def decoded(self, struct: type[T]) -> T:
        try:
            return convert(self, struct)
        except InputError as error:
            field, _, problem = str(error).partition(": ")
            raise InputError(f"{self.locate(field) or field}: {problem}") from None

    def _typed(self, key: str, wanted: type[T], name: str) -> T | None:
        value = self.get(key)
        if value is not None and not isinstance(value, wanted):
            raise self._error(key, name)
        return value

    def _error(self, key: str, wanted: str) -> InputError:
        return InputError(f"{self.written.get(key, key)}: expected {wanted}, got {self[key]!r:.40}")


def part_of(data: dict[Any, Any], prefix: str = "") -> Part:
    """`prefix` goes before each field, to say which other object it is in."""
    part = Part()
    for key, value in data.items():
        part.written[key] = field = f"{prefix}{key}"
        part[key] = _traced(value, field)
    return part


def _traced(value: Any, field: str) -> Any:
    if isinstance(value, list):
        return [_traced(item, f"{field}[{i}]") for i, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    is_map = field.endswith((".requests", ".limits", ".labels", ".annotations", ".nodeSelector"))
    part = Part()
    for key, item in value.items():
        part.written[key] = where = f"{field}[{key}]" if is_map else f"{field}.{key}"
        part[key] = _traced(item, where)
    return part


def steps_to(data: Any, field: str) -> Iterator[tuple[Any, Any]]:
    """Each holder and key on the way to a field such as `spec.taints[0].key`, as far as the data goes."""
    rest = f".{field}"
    while rest and isinstance(data, dict | list):
        ways = [
            (spelt, key)
            for key in (data if isinstance(data, dict) else range(len(data)))
            for spelt in (f".{key}", f"[{key}]")
            if rest.startswith(spelt) and rest[len(spelt) :][:1] in ("", ".", "[")
        ]
        if not ways:
            return
        spelt, key = max(ways, key=lambda way: len(way[0]))  # keys may hold dots
        yield data, key
        data, rest = data[key], rest[len(spelt) :]
