from collections.abc import Callable
from typing import NamedTuple


class Task(NamedTuple):
    """Something that the cluster's state says is still to do. Doing it twice is harmless."""

    subject: str
    name: str
    due: float
    do: Callable[[], object]
