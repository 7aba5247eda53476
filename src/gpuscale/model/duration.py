"""Lengths of time, written as Go writes them."""

import re

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|[smhd])")
PATTERN = r"^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$"


class Duration:
    __slots__ = ("seconds", "text")

    def __init__(self, written: str | int | float) -> None:
        self.text = str(written).strip()
        if self.text != "0" and (not self.text or _PART.sub("", self.text)):
            raise ValueError(f"{self.text[:80]!r} is not a duration with a unit, such as 30s, 10m or 1h30m")
        self.seconds = float(sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(self.text)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Duration) and self.seconds == other.seconds

    def __hash__(self) -> int:
        return hash(self.seconds)

    def __repr__(self) -> str:
        return self.text


def show_duration(seconds: float) -> str:
    """The two largest units, as kubectl shows ages."""
    whole = max(0, round(seconds))
    for large, size, small, part in (("d", 86400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1)):
        if whole >= size:
            rest = whole % size // part
            return f"{whole // size}{large}" + (f"{rest}{small}" if rest else "")
    return f"{whole}s"
