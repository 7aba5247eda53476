"""A node's shared GPUs. HAMi lists every card. Under KAI a card is shared only while a fraction is on it."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from gpuscale.model.nodes import Node
from gpuscale.model.pods import Pod
from gpuscale.model.wording import counted
from gpuscale.scheduling.gpu_shares import GPU, HAMI, KAI, Share, whole_cards
from gpuscale.scheduling.gpu_sharing.cards import Card, Use, give
from gpuscale.scheduling.gpu_sharing.hami import ALLOCATED, REGISTER, allocated_uses, registered_cards
from gpuscale.scheduling.refusal import INSUFFICIENT, UNKNOWN, Refusal
from gpuscale.scheduling.requests import PodRequests, pod_requests_of

_KAI_GROUP = "runai-gpu-group"
"""A label of the pods that share one GPU, and of the pod that holds it for them."""
_KAI_UNITS = 100
"""What KAI takes a GPU's memory to be where no label says."""


class NodeCards(NamedTuple):
    node: Node
    cards: tuple[Card, ...]
    spare: int
    """How many of the GPUs that it advertises nobody has asked for."""

    @property
    def by_hami(self) -> bool:
        return bool(self.cards) and self.cards[0].scheduler == HAMI

    def shares(self, requests: PodRequests) -> Sequence[Share]:
        plain = requests.requests.get(GPU, 0) if self.by_hami else 0
        return requests.shares or ([whole_cards(plain)] if plain else [])

    def refusal(self, requests: PodRequests) -> Refusal | None:
        state = self
        for share in self.shares(requests):
            if (share.scheduler == HAMI) != self.by_hami:
                runs = "does not run there" if share.scheduler == HAMI else "has the GPUs there"
                return Refusal(INSUFFICIENT, GPU, share.cards, detail=f"it needs {share}, and HAMi {runs}")
            if problem := next((card.problem for card in self.cards if card.problem), ""):
                return Refusal(UNKNOWN, problem)
            cards = state._on_offer(share)
            if (able := sum(card.holds(share) for card in cards)) < share.cards:
                most = max((card.free_memory for card in cards if card.healthy), default=0)
                left = f"; the most that is free on one is {max(most, 0)} MiB" * bool(
                    share.memory and not able and cards
                )
                unlabelled = share.scheduler == KAI and share.memory and self._kai_memory == _KAI_UNITS
                left = "; KAI reads their memory from the label nvidia.com/gpu.memory" if unlabelled else left
                detail = f"it needs {share}, and {counted(able, 'GPU')} can give that{left}"
                return Refusal(INSUFFICIENT, GPU, share.cards, able, detail=detail)
            state = state._with_share(share, "")
        return None

    def with_pod(self, requests: PodRequests, pod: str) -> "NodeCards":
        state = self
        for share in self.shares(requests):
            state = state._with_share(share, pod)
        return state

    def without(self, pods: Container[str]) -> "NodeCards":
        cards = (card._replace(uses=tuple(use for use in card.uses if use.pod not in pods)) for card in self.cards)
        return self._keeping(cards)

    def idle(self) -> "NodeCards":
        """With no pod, and no fault."""
        cards = tuple(card._replace(uses=(), healthy=True) for card in self.cards if self.by_hami)
        advertised = self.node.status.capacity.get(GPU) or self.node.allocatable.get(GPU)
        return NodeCards(self.node, cards, advertised.units if advertised else 0)

    def free_memory(self) -> int:
        whole = 0 if self.by_hami else max(self.spare, 0) * self._kai_memory
        return whole + sum(max(card.free_memory, 0) for card in self.cards if card.healthy)

    @property
    def _kai_memory(self) -> int:
        label = self.node.metadata.labels.get("nvidia.com/gpu.memory", "")
        memory = int(label) if label.isdecimal() and len(label) < 19 else 0
        memory = memory >> 20 if memory >= 1 << 20 else memory  # some releases of feature discovery wrote bytes
        return memory - memory % 100 or _KAI_UNITS

    def _on_offer(self, share: Share) -> tuple[Card, ...]:
        unshared = 0 if self.by_hami else min(share.cards, self.spare, 1024)
        return (*self.cards, *[Card(KAI, "", self._kai_memory)] * unshared)

    def _with_share(self, share: Share, pod: str) -> "NodeCards":
        if (share.scheduler == HAMI) != self.by_hami:
            return self
        return self._keeping(give(self._on_offer(share), share, pod))

    def _keeping(self, cards: Iterable[Card]) -> "NodeCards":
        kept = tuple(card for card in cards if card.uses or card.reserved or card.scheduler == HAMI)
        return NodeCards(self.node, kept, self.spare + _unreserved(self.cards) - _unreserved(kept))


def _unreserved(cards: Iterable[Card]) -> int:
    return sum(card.scheduler == KAI and not card.reserved for card in cards)


def cards_in_use(node: Node, pods: Sequence[Pod], spare: int) -> NodeCards:
    """A pod that does not say which card it has is put where its scheduler would have put it."""
    state = NodeCards(node, registered_cards(node.metadata.annotations.get(REGISTER, "")), spare)
    cards, unplaced = {card.id: card for card in state.cards}, []
    for pod in pods:
        requests = pod_requests_of(pod)
        if state.by_hami:
            uses = [
                each
                for each in allocated_uses(pod.metadata.annotations.get(ALLOCATED, ""), pod.key)
                if each[0] in cards
            ]
        else:
            groups = {v for k, v in pod.metadata.labels.items() if k.partition("/")[0] == _KAI_GROUP}
            for group in sorted(groups):
                card = cards.get(group) or Card(KAI, group, state._kai_memory)
                cards[group] = card._replace(reserved=card.reserved or GPU in requests.requests)
            memory = sum(share.memory_on(state._kai_memory) for share in requests.shares)
            uses = [(group, Use(pod.key, memory, 0)) for group in groups if requests.shares]
        for card_id, use in uses:
            cards[card_id] = cards[card_id].with_use(use)
        unplaced += [] if uses else [(requests, pod.key)]
    state = state._keeping(cards.values())
    for requests, key in unplaced:
        state = state.with_pod(requests, key)
    return state
