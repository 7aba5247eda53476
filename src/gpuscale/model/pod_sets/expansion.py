"""What is worked out from one manifest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuscale.model.pod_sets.parts import Part

GANG, GANG_SIZE, GANG_TOPOLOGY = "gpuscale.dev/gang", "gpuscale.dev/gang-size", "gpuscale.dev/gang-topology"
GANG_ANNOTATIONS = (GANG, GANG_SIZE, GANG_TOPOLOGY)


class Membership(NamedTuple):
    """In a gang. Pod sets that give one name share it."""

    gang: str
    least: int | None = None
    """None for all its members."""
    topology: str = ""
    per_group: bool = False
    """Whether each group is a gang of its own."""


NO_GANG = Membership("false")


class PodSet(NamedTuple):
    role: str
    template: Part
    size: int
    """The pods in each group."""
    groups: int = 1
    membership: Membership | None = None


@dataclass
class Expansion:
    pod_sets: list[PodSet] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was assumed or left out."""
    open_ended: bool = False
    """Whether it may rightly have more pods, or larger ones: it scales itself, or its runtime is not at hand."""


Referents = Callable[[str], Sequence[Part]]
"""The other manifests of a kind that a workload can refer to."""

SUSPENDED = "it is suspended, and stands for the pods that it would make once resumed"


def name_of(manifest: Part) -> str:
    meta = manifest.part("metadata")
    return meta.text("name") or meta.text("generateName")


def gang_name(manifest: Part, *more: str) -> str:
    return "-".join((manifest.text("kind").lower(), name_of(manifest), *more))


def named(candidates: Sequence[Part], name: str) -> Part | None:
    """The last, as a later object replaces its namesake."""
    return next((each for each in reversed(candidates) if name_of(each) == name), None)
