"""Kubernetes quantities, held exactly."""

import re

NANO = 10**9
_LARGEST = (2**63 - 1) * NANO
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_FORM = re.compile(r"([+-]?)([0-9]{0,64})(?:\.([0-9]{0,64}))?(?:([KMGTPE]i)|[eE]([+-]?[0-9]{1,3})|([numkMGTPE]?))")


class Quantity:
    """An amount such as 500m or 80Gi. Kubernetes rounds up to billionths, so `nano` loses nothing."""

    __slots__ = ("nano", "text")

    def __init__(self, written: str | int | float) -> None:
        self.text = str(written).strip()
        self.nano = _parse(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantity) and self.nano == other.nano

    def __hash__(self) -> int:
        return hash(self.nano)

    def __repr__(self) -> str:
        return self.text

    @property
    def units(self) -> int:
        """Whole units, rounded up."""
        return -(-self.nano // NANO)


def _parse(text: str) -> int:
    form = _FORM.fullmatch(text)
    if form is None or not (form[2] or form[3]):
        raise ValueError(_complaint(text))
    sign, whole, fraction, binary, exponent, decimal = form.groups("")
    digits = int(whole + fraction) << _BINARY.get(binary, 0)
    power = 9 - len(fraction) + (int(exponent) if exponent else _DECIMAL[decimal])
    nano: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    nano = min(nano, _LARGEST)
    return -nano if sign == "-" else nano


def _complaint(text: str) -> str:
    problem = f"{text[:80]!r} is not a Kubernetes quantity"
    if near := re.fullmatch(r"(?i)([0-9.]{1,20}) ?([KMGTP])i?B?", text):
        number, unit = near[1], near[2].upper()
        return f"{problem}; write {number}{unit}i, or {number}{unit.replace('K', 'k')} for powers of ten"
    return f"{problem}, such as 2, 500m or 16Gi"


def scheduler_units(resource: str, nano: int) -> int:
    """The scheduler counts CPU in thousandths and all else in whole units, each rounded up."""
    return -(-nano // (NANO // 1000 if resource == "cpu" else NANO))


def show_amount(resource: str, amount: int) -> str:
    """An amount in scheduler units, for people."""
    if resource == "cpu":
        return str(amount // 1000) if amount % 1000 == 0 else f"{amount}m"
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        return show_bytes(amount)
    return str(amount)


def show_bytes(count: int) -> str:
    for suffix, shift in reversed(_BINARY.items()):
        if abs(count) >= 1 << shift:
            return f"{count / (1 << shift):.2f}".rstrip("0").rstrip(".") + suffix
    return str(count)


def show_nano(nano: int) -> str:
    """An amount whose unit is not known: large multiples of a mebibyte read as bytes."""
    if nano and nano % (NANO << 20) == 0:
        return show_bytes(nano // NANO)
    return str(nano // NANO) if nano % NANO == 0 else f"{nano / NANO:g}"


def is_extended(resource: str) -> bool:
    """Whether a device plugin, and not the kubelet, advertises it."""
    return "/" in resource and "kubernetes.io/" not in resource
