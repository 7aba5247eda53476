"""What can be told of an expression before it runs: what it reads, and how large its values can grow."""

from typing import NamedTuple

from gpuscale.scheduling.dra.cel.syntax import Expr

_MAPS = ("device.attributes", "device.capacity")
_INDEXING = ("_[_]", "_[?_]", "_?._")


class Reading:
    """The attribute and capacity names that an expression looks at. Devices equal in these get the same answer."""

    def __init__(self, tree: Expr) -> None:
        self.names: set[str] = set()
        self.everything = False
        """It walks or compares whole maps, or computes its keys."""
        self.tests_presence = False
        self.indexed_domains: set[str] = set()
        self._depth(tree, {}, whole=True)

    def _depth(self, expr: Expr, bound: dict[str, int], *, whole: bool) -> int:
        """2 for a map of domains, 1 for one domain's map, else 0. `whole` means that the caller uses all of it."""
        depth = self._visit(expr, bound)
        self.everything |= whole and depth > 0
        return depth

    def _visit(self, expr: Expr, bound: dict[str, int]) -> int:
        if expr.form == "name":
            self.everything |= expr.text == "device"
            return 2 if expr.text in _MAPS else bound.get(expr.text, 0)
        if expr.form in ("select", "has"):
            depth = self._look_up(expr.parts[0], Expr("text", expr.text), bound, optional=expr.form == "has")
            return 0 if expr.form == "has" else depth
        if expr.form == "call" and expr.text in _INDEXING:
            return self._look_up(expr.parts[0], expr.parts[1], bound, optional=expr.text != "_[_]")
        if expr.form == "call" and expr.text == "@in":
            self._look_up(expr.parts[1], expr.parts[0], bound, optional=True)
            return 0
        if expr.form == "call" and expr.text == "orValue" and expr.parts[1] == Expr("literal", "map"):
            return self._visit(expr.parts[0], bound)
        if expr.is_binding:
            return self._visit(expr.parts[4], {**bound, expr.variables[0]: self._visit(expr.parts[1], bound)})
        for part in expr.parts:
            self._depth(part, bound, whole=True)
        return 0

    def _look_up(self, holder: Expr, key: Expr, bound: dict[str, int], *, optional: bool) -> int:
        depth = self._visit(holder, bound)
        if key.form != "text":
            self._depth(key, bound, whole=True)
            self.everything |= depth == 1 or (depth == 2 and key != Expr("name", "device.driver"))
        elif depth == 1:
            self.names.add(key.text)
            self.tests_presence |= optional
        elif depth == 2 and not optional:
            self.indexed_domains.add(key.text)
        return max(depth - 1, 0)


class _Size(NamedTuple):
    """Upper bounds on a value: its characters or scalars in all, and its entries."""

    total: float
    entries: float


_SCALAR = _Size(1, 1)
_ATTRIBUTE = _Size(64, 48)
_DEVICE = _Size(32 * 160, 32)
_SHRINKING = frozenset(
    {"!_", "_&&_", "_||_", "_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "@in", "@not_strictly_false", "size"}
    | {"contains", "startsWith", "endsWith", "matches", "indexOf", "lastIndexOf", "includes", "hasValue", "isSorted"}
    | {"compareTo", "isGreaterThan", "isLessThan", "int", "uint", "double", "bool", "major", "minor", "patch"}
)
_ITERATIONS = 10_000  # the engine stops a run after this many


def largest_value(tree: Expr) -> float:
    """A bound on the largest value that the expression can build. The engine limits iterations, but not sizes."""
    largest = 0.0

    def size(expr: Expr, bound: dict[str, _Size]) -> _Size:
        nonlocal largest
        result = measure(expr, bound)
        largest = max(largest, result.total)
        return _Size(min(result.total, 1e18), min(result.entries, 1e18))

    def measure(expr: Expr, bound: dict[str, _Size]) -> _Size:
        if expr.form == "text":
            return _Size(len(expr.text) + 1, 1)
        if expr.form == "name":
            return bound.get(expr.text, _ATTRIBUTE if expr.text == "device.driver" else _DEVICE)
        if expr.form == "loop":
            return measure_loop(expr, bound)
        parts = [size(part, bound) for part in expr.parts]
        total, entries = sum(part.total for part in parts), sum(part.entries for part in parts)
        if expr.form in ("constant", "has") or (expr.form == "call" and expr.text in _SHRINKING):
            return _SCALAR
        if expr.form == "select" or expr.text in _INDEXING:
            return _ATTRIBUTE if parts[0] in (_DEVICE, _ATTRIBUTE) else _Size(parts[0].total, parts[0].total)
        if expr.form == "literal":
            return _Size(total + 1, len(parts))
        if expr.text == "_?_:_":
            return max(parts[1:])
        if expr.text in ("replace", "join") and len(parts) > 1:
            return _Size(parts[0].total * (max(part.total for part in parts[1:]) + 1), 1)
        if expr.text.endswith("range"):
            return _Size(_ITERATIONS, _ITERATIONS)
        if expr.text.endswith(("quote", "format")):
            return _Size(total * 4, 1)
        return _Size(total, total if expr.text in ("split", "findAll", "flatten") else entries)

    def measure_loop(expr: Expr, bound: dict[str, _Size]) -> _Size:
        over, start = size(expr.parts[0], bound), size(expr.parts[1], bound)
        if not expr.is_binding:
            item = _Size(1, 1) if over.total == over.entries else over
            step = size(expr.parts[3], {**bound, **dict.fromkeys(expr.variables, item), expr.variables[0]: _SCALAR})
            if step != _SCALAR:
                start = _Size(start.total + step.total * min(over.entries, _ITERATIONS), over.entries)
        return size(expr.parts[4], {**bound, expr.variables[0]: start})

    size(tree, {})
    return largest
