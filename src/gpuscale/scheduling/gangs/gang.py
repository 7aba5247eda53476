"""What is known of a gang, however it was declared."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Role:
    name: str | None
    """A value of the gang's `role_label`."""
    count: int
    job_size: int = 0
    """In a JobSet, the pods of each of the role's Jobs."""


class Gang(NamedTuple):
    name: str
    """namespace/name."""
    size: int | None
    """How many members must run. None where that cannot be seen; then all that exist must."""
    topology_key: str = ""
    """Its members must share one value of this node label."""
    unmodelled: str = ""
    enforced: bool = True
    """Whether something holds each member back until all can start. If not, some may have run and gone."""
    serial: bool = False
    """Whether a member may be made only once another runs."""
    repeats: bool = False
    """Whether the pods are several gangs of this size, which nothing tells apart."""
    role_label: str = ""
    roles: tuple[Role, ...] = ()
    """Where the members are not all alike."""


def whole_number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 9 else None
