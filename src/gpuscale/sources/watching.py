"""Keeps a snapshot in step with a live cluster."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial

import msgspec

from gpuscale.kube.client import ApiError, Client, path_of
from gpuscale.kube.discovery import Discovery
from gpuscale.model.errors import ClusterError
from gpuscale.model.kinds import Kind
from gpuscale.sources.live import decode_live, list_kind
from gpuscale.sources.view import ClusterView

log = logging.getLogger(__name__)

_WATCH_SECONDS = 45
"""Each watch is ended and resumed this often, which bounds how long a dead connection can pass for a quiet one."""
_RECHECK_SECONDS = 10.0


class _Version(msgspec.Struct, rename="camel"):
    resource_version: str = ""


class _Envelope(msgspec.Struct):
    metadata: _Version = msgspec.field(default_factory=_Version)


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class ClusterWatch(ClusterView):
    """A thread for each kind queues what changes. Only `catch_up` touches the snapshot, on its caller's thread."""

    def __init__(self, client: Client, kinds: Iterable[Kind], on_change: Callable[[], None] = lambda: None) -> None:
        self._kinds = list(kinds)
        super().__init__(self._kinds)
        self._client = client
        self._on_change = on_change
        self._updates: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._stopped = threading.Event()

    def start(self) -> None:
        self._client.get("/version")  # a cluster that cannot be reached at all is an error, not a long wait
        for kind in self._kinds:
            threading.Thread(target=self._follow, args=(kind,), name=f"watch {kind.resource}", daemon=True).start()

    def wait_until_listed(self) -> None:
        """Or until stopped."""
        while not self.listed and not self._stopped.wait(0.05):
            self.catch_up()

    def stop(self) -> None:
        self._stopped.set()

    def catch_up(self) -> None:
        for _ in range(self._updates.qsize()):
            self._updates.get()()

    def _post(self, update: Callable[[], None]) -> None:
        self._updates.put(update)
        self._on_change()

    def _follow(self, kind: Kind) -> None:
        api_version, version, failures = None, "", 0
        while not self._stopped.is_set():
            pause = 0.0
            try:
                if not version:
                    api_version = Discovery(self._client).api_version(kind.group, kind.plural, kind.versions)
                    objects, version = list_kind(self._client, kind, api_version) if api_version else ([], "")
                    self._post(partial(self.replace, kind, objects))
                if api_version:
                    started = time.monotonic()
                    for reached in self._watch(kind, api_version, version):
                        version, failures = reached, 0
                    pause = 1 - (time.monotonic() - started)
                else:
                    self._post(partial(self.note_current, kind))
                    pause = _RECHECK_SECONDS  # its CRD may be installed later
            except (ClusterError, msgspec.DecodeError) as error:
                status = error.status if isinstance(error, ApiError) else 0
                failures += 1
                version = "" if status in (403, 404, 410, 504) else version
                pause = getattr(error, "retry_after", None) or min(0.1 * 2 ** min(failures, 9), 5.0)
                self._post(partial(self.note_broken, kind, str(error)))
                if status == 403 and failures > 2:  # a server that has just started refuses all until RBAC is loaded
                    self._post(partial(self.note_forbidden, kind))
                    pause = _RECHECK_SECONDS
                if failures == 3:
                    log.warning("cannot watch", extra={"resource": kind.resource, "error": str(error)})
            self._stopped.wait(pause)

    def _watch(self, kind: Kind, api_version: str, version: str) -> Iterable[str]:
        """Yields each version that it reaches."""
        query = {"watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_SECONDS)}
        path = path_of(api_version, kind.plural)
        for line in self._client.stream(path, {**query, "resourceVersion": version}, _WATCH_SECONDS + 10):
            if self._stopped.is_set():
                return
            if not line:
                self._post(partial(self.note_current, kind))
                continue
            event = msgspec.json.decode(line, type=_Event)
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object)
                raise ApiError(status.get("code", 0), status.get("message", "the watch failed"))
            if event.type != "BOOKMARK":
                obj = decode_live(kind, api_version, event.object)
                self._post(
                    partial(self.remove, kind, obj.key) if event.type == "DELETED" else partial(self.put, kind, obj)
                )
            yield msgspec.json.decode(event.object, type=_Envelope).metadata.resource_version
