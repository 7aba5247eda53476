"""Keeps a snapshot in step with a live cluster."""

import logging
import queue
import threading
from collections.abc import Callable, Iterable

from gpuscale.kube.client import Client
from gpuscale.model.kinds import Kind
from gpuscale.sources.following import Follower, Update
from gpuscale.sources.view import ClusterView

log = logging.getLogger(__name__)


class ClusterWatch(ClusterView):
    """A thread for each kind queues what changes. Only `catch_up` touches the snapshot, on its caller's thread."""

    def __init__(self, client: Client, kinds: Iterable[Kind], on_change: Callable[[], None] = lambda: None) -> None:
        self._followers = {kind: Follower(client, kind, self, self._post) for kind in kinds}
        super().__init__(self._followers)
        self._client = client
        self._on_change = on_change
        self._updates: queue.SimpleQueue[tuple[Follower, Update]] = queue.SimpleQueue()
        self._stopped = threading.Event()

    def start(self) -> None:
        self._client.get("/version")  # a cluster that cannot be reached at all is an error, not a long wait
        for follower in self._followers.values():
            follower.start()

    def wait_until_listed(self) -> None:
        """Or until stopped."""
        while not self.listed and not self._stopped.wait(0.05):
            self.catch_up()

    def stop(self) -> None:
        self._stopped.set()
        for follower in self._followers.values():
            follower.stopped.set()

    def catch_up(self) -> None:
        for _ in range(self._updates.qsize()):
            follower, update = self._updates.get()
            if follower.stopped.is_set():
                continue  # what follows a lost update must not make the kind current
            try:
                update()
            except Exception as error:
                self._start_over(follower, f"{type(error).__name__}: {error}")

    def _start_over(self, follower: Follower, why: str) -> None:
        log.warning("cannot apply an update", extra={"resource": follower.kind.resource, "error": why})
        self.note_broken(follower.kind, why)
        follower.stopped.set()
        successor = self._followers[follower.kind] = follower.successor()
        successor.start()

    def _post(self, follower: Follower, update: Update) -> None:
        self._updates.put((follower, update))
        self._on_change()
