"""Reads the pieces of a node template that clouds keep as text, in tags, annotations and metadata."""

from collections.abc import Iterable, Mapping

from gpuscale.hardware.reservations import on_gke
from gpuscale.model.meta import Taint
from gpuscale.model.quantity import Quantity
from gpuscale.providers.interface import ProviderError

_EFFECTS = {
    "NO_SCHEDULE": "NoSchedule",
    "NO_EXECUTE": "NoExecute",
    "PREFER_NO_SCHEDULE": "PreferNoSchedule",
}


def pairs_in(text: str, separator: str = ",") -> dict[str, str]:
    """`a=1,b=2`."""
    pairs = (item.strip().partition("=") for item in text.split(separator))
    return {key: value for key, equals, value in pairs if key and equals}


def taints_in(items: Iterable[str]) -> tuple[Taint, ...]:
    """Each is `key=value:Effect` or `key:Effect`. Like Cluster Autoscaler, this skips one that has no effect."""
    taints = {}
    for item in items:
        pair, _, effect = item.strip().rpartition(":")
        key, _, value = pair.partition("=")
        effect = _EFFECTS.get(effect, effect)
        if key and effect in _EFFECTS.values():
            taints[key, effect] = Taint(key, value, effect)
    return tuple(taints.values())


def amounts_in(written: Mapping[str, str | int], where: str) -> dict[str, Quantity]:
    amounts = {}
    for name, text in written.items():
        try:
            amounts[name] = Quantity(text)
        except ValueError as error:
            raise ProviderError(f"{where}: {name}: {error}") from None
    return amounts


def below(prefix: str, tags: Mapping[str, str]) -> dict[str, str]:
    """The entries whose keys start with the prefix, without it."""
    return {key.removeprefix(prefix): value for key, value in tags.items() if key.startswith(prefix)}


def estimated_allocatable(cpus: int, mebibytes: int) -> dict[str, Quantity]:
    """For a machine that the catalog lacks, with GKE's reservations."""
    return on_gke(cpus, max(mebibytes, 1024))
