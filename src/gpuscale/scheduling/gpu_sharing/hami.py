"""HAMi's annotations: the cards that a node has, and those that a pod was given."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import msgspec

from gpuscale.scheduling.gpu_shares import HAMI
from gpuscale.scheduling.gpu_sharing.cards import Card, Use

REGISTER = "hami.io/node-nvidia-register"
ALLOCATED = "hami.io/vgpu-devices-allocated"
DEFAULT_SLOTS = 10


class _Registered(msgspec.Struct):
    id: str = ""
    count: int = 0
    devmem: int = 0
    devcore: int = 0
    type: str = ""
    health: bool = False
    mode: str = ""


@lru_cache(maxsize=8192)
def registered_cards(register: str) -> tuple[Card, ...]:
    """It is a JSON list or, in older releases, parted by colons and commas. HAMi ignores one that is malformed."""
    try:
        if register.lstrip().startswith("["):
            entries = msgspec.json.decode(register, type=list[_Registered])
        else:
            entries = [_from_fields(each.split(",")) for each in register.split(":") if each.strip()]
    except (ValueError, IndexError, RecursionError):
        return ()
    partitioned = "HAMi cuts its GPUs into MIG instances, which gpuscale does not model"
    return tuple(
        Card(HAMI, e.id, e.devmem, e.count, e.devcore, e.type, e.health, partitioned * (e.mode == "mig"))
        for e in entries
    )


def _from_fields(fields: Sequence[str]) -> _Registered:
    count, memory, cores = map(int, fields[1:4])
    return _Registered(fields[0], count, memory, cores, fields[4], fields[6].lower() == "true", "".join(fields[8:9]))


def register_of(count: int, slots: int, memory: int, model: str) -> str:
    """That of a node which does not exist yet."""
    cards = [_Registered(f"GPU-of-a-new-node-{i}", slots, memory, 100, model, health=True) for i in range(count)]
    return msgspec.json.encode(cards).decode()


def allocated_uses(allocated: str, pod: str) -> Iterator[tuple[str, Use]]:
    """Each with its card. Semicolons part the containers, and colons their cards."""
    for entry in allocated.replace(";", ":").split(":"):
        card, *fields = entry.split(",")
        if len(fields) >= 3 and all(each.isdecimal() and len(each) < 12 for each in fields[1:3]):
            yield card, Use(pod, int(fields[1]), int(fields[2]))
