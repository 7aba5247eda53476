"""A history: which machines were paid for, and which pods ran on them. Times are Unix seconds."""

from collections.abc import Iterable

import msgspec


class _Line(
    msgspec.Struct,
    tag_field="kind",
    rename={"start": "from", "end": "to", "format_version": "formatVersion", "price_per_hour": "pricePerHour"},
):
    pass


class Header(_Line, tag="History"):
    format_version: int
    start: float
    end: float


class MachineSpan(_Line, tag="Machine"):
    """From its request to its deletion."""

    node: str
    group: str
    start: float
    end: float | None
    gpus: int
    price_per_hour: float | None


class Run(_Line, tag="Run"):
    """One pod's stay on one node."""

    pod: str
    owner: str
    node: str
    start: float
    end: float | None


def encode_history(start: float, end: float, lines: Iterable[MachineSpan | Run]) -> bytes:
    return msgspec.json.Encoder().encode_lines([Header(1, start, end), *sorted(lines, key=lambda line: line.start)])
