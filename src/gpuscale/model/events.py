"""Kubernetes events."""

from datetime import datetime

from gpuscale.model.meta import Namespaced, Struct, epoch


class Subject(Struct, frozen=True):
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class Event(Namespaced, frozen=True):
    involved_object: Subject = Subject()
    reason: str = ""
    message: str = ""
    type: str = ""
    last_timestamp: datetime | None = None
    event_time: datetime | None = None

    @property
    def seen(self) -> float:
        return epoch(self.last_timestamp or self.event_time or self.metadata.creation_timestamp)
