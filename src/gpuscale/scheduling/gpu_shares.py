"""The part of a GPU that a pod asks for."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from gpuscale.model.meta import Labels
from gpuscale.model.pods import Container, Pod

GPU = "nvidia.com/gpu"
HAMI, KAI = "HAMi", "KAI"
HAMI_RESOURCES = _MEMORY, _PERCENTAGE, _CORES = (
    "nvidia.com/gpumem",
    "nvidia.com/gpumem-percentage",
    "nvidia.com/gpucores",
)
"""Its extender judges these. No node advertises them."""
HAMI_PRIORITY = "nvidia.com/priority"
"""It is written as a resource, and takes no room."""
_KAI_ANNOTATIONS = _FRACTION, _KAI_MEMORY, _DEVICES = "gpu-fraction", "gpu-memory", "gpu-fraction-num-devices"
_MODELS, _NOT_MODELS = "nvidia.com/use-gputype", "nvidia.com/nouse-gputype"
_NOT_MODELLED = ("nvidia.com/use-gpuuuid", "nvidia.com/nouse-gpuuuid", "nvidia.com/numa-bind", "nvidia.com/vgpu-mode")
ANNOTATIONS = (*_KAI_ANNOTATIONS, _MODELS, _NOT_MODELS, *_NOT_MODELLED)
"""All that a pod's shares depend on, beside its containers and its scheduler."""


class Share(NamedTuple):
    """One container's part of each of some cards."""

    scheduler: str
    cards: int
    memory: int = 0
    """MiB. With none, it takes `fraction` of the card's."""
    fraction: float = 1.0
    cores: int = 0
    """Per cent. 100 wants the card to itself."""
    models: tuple[str, ...] = ()
    not_models: tuple[str, ...] = ()
    problem: str = ""
    """Why its room cannot be judged."""

    def memory_on(self, total: int) -> int:
        return self.memory or int(total * self.fraction + 1e-6)

    def __str__(self) -> str:
        memory = f"{self.memory} MiB" if self.memory else f"{self.fraction:.0%} of the memory"
        cores = f" and {self.cores}% of the cores" if self.cores else ""
        cards = "one GPU" if self.cards == 1 else f"each of {self.cards} GPUs"
        return f"{cards} to itself" if self.cores == 100 and self.cards == 1 else f"{memory}{cores} of {cards}"


def whole_cards(count: int) -> Share:
    """What HAMi's webhook makes of a plain request."""
    return Share(HAMI, count, cores=100)


def shares_of(pod: Pod) -> tuple[Share, ...]:
    spec, notes = pod.spec, pod.metadata.annotations
    if spec.scheduler_name != "default-scheduler" and (_FRACTION in notes or _KAI_MEMORY in notes):
        return (_kai_share(notes),)
    asks = [_amounts(container) for container in (*spec.containers, *spec.init_containers)]
    if spec.scheduler_name != "hami-scheduler" and all(each.keys().isdisjoint(HAMI_RESOURCES) for each in asks):
        return ()
    running = (*spec.containers, *(each for each in spec.init_containers if each.restart_policy == "Always"))
    # Other init containers give their share back before the rest start.
    return tuple(_hami_shares(running, notes)) or tuple(_hami_shares(spec.init_containers, notes))[:1]


def _amounts(container: Container) -> dict[str, int]:
    resources = container.resources
    return {name: q.units for name, q in (resources.requests | resources.limits).items()} if resources else {}


def _hami_shares(containers: tuple[Container, ...], notes: Labels) -> Iterator[Share]:
    models, not_models = (
        tuple(filter(None, map(str.strip, notes.get(key, "").upper().split(",")))) for key in (_MODELS, _NOT_MODELS)
    )
    problem = next((f"gpuscale does not model HAMi's annotation {key}" for key in _NOT_MODELLED if key in notes), "")
    for asked in map(_amounts, containers):
        if (cards := asked.get(GPU, int(not asked.keys().isdisjoint(HAMI_RESOURCES)))) > 0:
            alone = asked[_PERCENTAGE] == 100 if _PERCENTAGE in asked else _MEMORY not in asked
            fraction = min(max(asked.get(_PERCENTAGE, 0), 0) or 100, 100) / 100
            cores = min(max(asked.get(_CORES, 100 * alone), 0), 100)
            yield Share(HAMI, cards, max(asked.get(_MEMORY, 0), 0), fraction, cores, models, not_models, problem)


def _kai_share(notes: Labels) -> Share:
    fraction, memory, cards = (_number(notes.get(key, "1" if key == _DEVICES else "0")) for key in _KAI_ANNOTATIONS)
    if cards < 1 or not (0 < fraction <= 1 or memory >= 1):
        return Share(KAI, 1, problem=f"its annotations {', '.join(_KAI_ANNOTATIONS)} do not give a part of a GPU")
    return Share(KAI, int(cards), int(memory), fraction)


def _number(text: str) -> float:
    try:
        return number if math.isfinite(number := float(text)) and number > 0 else 0
    except ValueError:
        return 0
