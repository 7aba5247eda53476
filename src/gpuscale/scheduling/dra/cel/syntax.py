"""The syntax tree of a compiled expression.

The engine hands it over only as a serialized cel.expr.CheckedExpr. The few messages needed are read straight from the
protobuf wire format, which spares every command the import of a protobuf runtime.
"""

from typing import Literal, NamedTuple


class Expr(NamedTuple):
    form: Literal["text", "constant", "name", "select", "has", "call", "literal", "loop"]
    text: str = ""
    """The string, variable, field or function."""
    parts: tuple["Expr", ...] = ()
    """A call's receiver comes first. A loop has its range, start, condition, step and result."""
    variables: tuple[str, ...] = ()
    """A loop's accumulator, then its iteration variables."""

    @property
    def is_binding(self) -> bool:
        """`cel.bind` is a loop over nothing, whose accumulator is the variable."""
        return self.form == "loop" and self.parts[0] == Expr("literal")


def read_tree(serialized: bytes) -> Expr:
    checked = _message(_message(serialized)[2][0])
    return _expr(checked[4][0])


def _expr(data: bytes) -> Expr:
    fields = _message(data)
    number = max(fields)
    body = _message(fields[number][0])

    def text(field: int) -> str:
        return body.get(field, [b""])[0].decode()

    def parts(*numbers: int) -> tuple[Expr, ...]:
        return tuple(_expr(item) for field in numbers for item in body.get(field, ()))

    match number:
        case 3:
            return Expr("text", text(6)) if 6 in body else Expr("constant")
        case 4:
            return Expr("name", text(1))
        case 5:
            return Expr("has" if 3 in body else "select", text(2), parts(1))
        case 6:
            return Expr("call", text(2), parts(1, 3))
        case 7:
            return Expr("literal", parts=parts(1))
        case 8:
            entries = [_message(entry) for entry in body.get(2, ())]
            return Expr("literal", "map", tuple(_expr(e[field][0]) for e in entries for field in (3, 4) if field in e))
    return Expr("loop", parts=parts(2, 4, 5, 6, 7), variables=(text(3), text(1), text(8)))


def _message(data: bytes) -> dict[int, list[bytes]]:
    """Field number to contents. Numeric fields are only marked as present."""
    fields: dict[int, list[bytes]] = {}
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        size = {1: 8, 5: 4}.get(tag & 7, 0)
        if tag & 7 == 0:
            _, at = _varint(data, at)
        elif tag & 7 == 2:
            size, at = _varint(data, at)
        fields.setdefault(tag >> 3, []).append(data[at : at + size])
        at += size
    return fields


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, at
