"""Volcano's queues, and its map of the network."""

from gpuscale.model.meta import LabelSelector, Object, Struct
from gpuscale.model.quantity import Quantity


class QueueSpec(Struct, frozen=True):
    capability: dict[str, Quantity] = {}
    parent: str = ""


class QueueStatus(Struct, frozen=True):
    state: str = ""
    allocated: dict[str, Quantity] | None = None


class VolcanoQueue(Object, frozen=True):
    spec: QueueSpec = QueueSpec()
    status: QueueStatus = QueueStatus()


class ExactMatch(Struct, frozen=True):
    name: str = ""


class RegexMatch(Struct, frozen=True):
    pattern: str = ""


class MemberSelector(Struct, frozen=True):
    exact_match: ExactMatch | None = None
    regex_match: RegexMatch | None = None
    label_match: LabelSelector | None = None


class Member(Struct, frozen=True):
    type: str = ""
    selector: MemberSelector = MemberSelector()


class HyperNodeSpec(Struct, frozen=True):
    tier: int = 0
    tier_name: str = ""
    members: tuple[Member, ...] = ()


class HyperNode(Object, frozen=True):
    spec: HyperNodeSpec = HyperNodeSpec()
