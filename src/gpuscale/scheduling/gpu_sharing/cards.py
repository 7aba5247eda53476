"""Shared GPUs, and which of them a share goes to."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuscale.scheduling.gpu_shares import HAMI, Share


class Use(NamedTuple):
    pod: str
    memory: int
    cores: int


class Card(NamedTuple):
    scheduler: str
    id: str
    memory: int
    """MiB."""
    slots: int = 10_000
    cores: int = 100
    model: str = ""
    healthy: bool = True
    problem: str = ""
    """Why its room cannot be judged."""
    reserved: bool = False
    """One of KAI's pods holds it, so the node's requests already count it."""
    uses: tuple[Use, ...] = ()

    @property
    def free_memory(self) -> int:
        return self.memory - sum(use.memory for use in self.uses)

    @property
    def free_cores(self) -> int:
        return self.cores - sum(use.cores for use in self.uses)

    @property
    def utilization(self) -> float:
        amounts = (
            (self.free_memory, self.memory),
            (self.free_cores, self.cores),
            (self.slots - len(self.uses), self.slots),
        )
        return min(max((1 - free / whole for free, whole in amounts if whole), default=0), 1)

    def holds(self, share: Share) -> bool:
        model = self.model.upper()
        return (
            self.healthy
            and len(self.uses) < self.slots
            and (not share.models or any(each in model for each in share.models))
            and not any(each in model for each in share.not_models)
            and share.memory_on(self.memory) <= self.free_memory
            and (not self.cores or max(share.cores, 1) <= self.free_cores)
            and not (share.cores == self.cores == 100 and self.uses)
        )

    def with_use(self, use: Use) -> "Card":
        return self._replace(uses=(*self.uses, use))


def give(cards: Sequence[Card], share: Share, pod: str) -> tuple[Card, ...]:
    """The cards with the share on them, whether or not it fits. By default HAMi spreads and KAI packs."""
    order = 1 if share.scheduler == HAMI else -1
    chosen = sorted(range(len(cards)), key=lambda i: (not cards[i].holds(share), order * cards[i].utilization))
    return tuple(
        card.with_use(Use(pod, share.memory_on(card.memory), share.cores)) if i in chosen[: share.cards] else card
        for i, card in enumerate(cards)
    )
