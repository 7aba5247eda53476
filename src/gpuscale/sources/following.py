"""Lists one kind and watches it, for as long as it takes, and says when its view is current."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import msgspec

from gpuscale.kube.client import ApiError, Client, path_of
from gpuscale.kube.discovery import Discovery
from gpuscale.model.errors import ClusterError
from gpuscale.model.json_repair import decode_repaired
from gpuscale.model.kinds import Kind
from gpuscale.model.meta import Object
from gpuscale.sources.live import Unusable, decode_live, list_kind
from gpuscale.sources.view import ClusterView

log = logging.getLogger(__name__)

Update = Callable[[], None]

_WATCH_SECONDS = 45
"""Each watch is ended and resumed this often, which bounds how long a dead connection can pass for a quiet one."""
_SETTLE_SECONDS = 1.0
"""After a break, a watch must stay open this long to count. It delivers what it had missed meanwhile."""
_OUTAGE_SECONDS = 5.0
"""A watch that is this far behind has a backlog of unknown length, so the kind is listed again."""
_RECHECK_SECONDS = 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_REFUSALS = 3
"""A server that has just started refuses all until RBAC is loaded."""


class _Version(msgspec.Struct, rename="camel"):
    resource_version: str


class _Envelope(msgspec.Struct):
    metadata: _Version


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Status(msgspec.Struct):
    code: int = 0
    message: str = "the watch failed"


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_envelope = msgspec.json.Decoder(_Envelope).decode


class Follower:
    """Runs on a thread of its own, and never touches the view: it posts each update for the view's owner to apply."""

    def __init__(
        self, client: Client, kind: Kind, view: ClusterView, post: Callable[["Follower", Update], None]
    ) -> None:
        self.kind = kind
        self.stopped = threading.Event()
        self._client = client
        self._view = view
        self._post = post
        self._failures = 0
        self._refusals = 0
        self._served: bool | None = None
        """None until that is known."""

    def start(self) -> None:
        threading.Thread(target=self._run, name=f"watch {self.kind.resource}", daemon=True).start()

    def successor(self) -> "Follower":
        """One that starts from a list, since this one may be waiting on a quiet watch."""
        other = Follower(self._client, self.kind, self._view, self._post)
        other._failures, other._served = self._failures + 1, self._served
        return other

    def _run(self) -> None:
        pause = self._backoff() if self._failures else 0.0
        while not self.stopped.wait(pause):
            try:
                self._follow()
                pause = _RECHECK_SECONDS  # it is not served, but its CRD may be installed later
            except BaseException as error:
                pause = self._fail(error)

    def _backoff(self) -> float:
        return min(_FIRST_PAUSE * 2.0 ** min(self._failures, 9), _LONGEST_PAUSE)

    def _fail(self, error: BaseException) -> float:
        """Returns how long to wait."""
        expected = isinstance(error, ClusterError)
        why = str(error) if expected else f"{type(error).__name__}: {error}"
        self._failures += 1
        self._refusals = self._refusals + 1 if isinstance(error, ApiError) and error.status == 403 else 0
        if self._failures == 3 or (self._failures < 3 and not expected):
            log.warning("cannot watch", extra={"resource": self.kind.resource, "error": why})
        if self._refusals >= _REFUSALS:
            self._post(self, partial(self._view.note_forbidden, self.kind))
            return _RECHECK_SECONDS
        self._note_broken(why)
        return min(getattr(error, "retry_after", None) or self._backoff(), _RECHECK_SECONDS)

    def _follow(self) -> None:
        """From a list until events may have been missed, which raises. Returns at once if the kind is not served."""
        kind, discovery = self.kind, Discovery(self._client)
        api_version = discovery.api_version(kind.group, kind.plural, kind.versions)
        if api_version is None and self._served is not False:
            api_version = discovery.ask_directly(kind.group, kind.plural, kind.versions, seen=bool(self._served))
        self._served = api_version is not None
        if api_version is None:
            self._failures = self._refusals = 0
            self._post(self, partial(self._take_list, [], current=True))
            return
        objects, version = list_kind(self._client, kind, api_version)
        # The list waits for the watch. If only `list` is allowed, the kind would be known and unknown by turns.
        began, lines = time.monotonic(), self._open(api_version, version)
        self._refusals = 0
        self._post(self, partial(self._take_list, objects, current=not self._failures))
        del objects
        while True:
            with self._unless_done_in(_SETTLE_SECONDS, self._note_current):
                opened = time.monotonic()
                version = self._read(lines, api_version) or version
            ended = time.monotonic()
            if self.stopped.is_set():
                return
            if ended - opened < _SETTLE_SECONDS:
                raise ClusterError("the server closed the watch at once")
            if ended - began > _WATCH_SECONDS + _OUTAGE_SECONDS:
                raise ClusterError("the watch fell behind")
            self._failures = 0
            if ended - began < _WATCH_SECONDS - 1:
                self._note_broken("the server closed the watch")
            with self._unless_done_in(_OUTAGE_SECONDS, partial(self._note_broken, "the server does not answer")):
                began, lines = time.monotonic(), self._open(api_version, version)
            if time.monotonic() - ended >= _OUTAGE_SECONDS:
                raise ClusterError("the server was slow to resume the watch")

    def _open(self, api_version: str, version: str) -> Iterator[bytes]:
        query = {"watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_SECONDS)}
        path = path_of(api_version, self.kind.plural)
        lines = self._client.stream(path, {**query, "resourceVersion": version}, _WATCH_SECONDS + 10)
        next(lines)
        return lines

    def _read(self, lines: Iterable[bytes], api_version: str) -> str:
        """Until the watch ends. Returns the version of its last event, if it had any."""
        kind, event = self.kind, None
        for line in filter(None, lines):
            if self.stopped.is_set():
                break
            event = decode_repaired(_decode_event, line)
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=_Status)
                raise ApiError(status.code, status.message)
            if event.type != "BOOKMARK":
                obj = decode_live(kind, api_version, event.object)
                if event.type == "DELETED":
                    self._post(self, partial(self._view.remove, kind, obj.key))
                else:
                    self._post(self, partial(self._view.put, kind, obj))
        return decode_repaired(_decode_envelope, event.object).metadata.resource_version if event else ""

    def _take_list(self, objects: list[Object | Unusable], *, current: bool) -> None:
        """One update, so that no reader finds the kind known and not stale in between."""
        self._view.replace(self.kind, objects)
        if current:
            self._view.note_current(self.kind)
        else:
            self._view.note_broken(self.kind, "its watch has only just started again")

    def _note_current(self) -> None:
        self._post(self, partial(self._view.note_current, self.kind))

    def _note_broken(self, why: str) -> None:
        self._post(self, partial(self._view.note_broken, self.kind, why))

    @staticmethod
    @contextmanager
    def _unless_done_in(seconds: float, act: Callable[[], None]) -> Iterator[None]:
        """Calls `act` if the block, which waits on the server, lasts that long. It never does so after the block."""
        timer = threading.Timer(seconds, act)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
