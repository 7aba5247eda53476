"""Requests, with retries and errors in one place."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
import urllib3

from gpuscale.kube.credentials import Credentials
from gpuscale.model.codec import Json
from gpuscale.model.errors import ClusterError
from gpuscale.model.json_repair import Data, decode_repaired

_PAGE = 500
_ATTEMPTS = 4
_LONGEST_PAUSE = 30.0


class ApiError(ClusterError):
    """The server said no. A `status` of 0 means that no answer came, so the request may or may not have been done."""

    def __init__(self, status: int, message: str, retry_after: float | None = None, causes: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.causes = causes
        """The `reason` of each of the Status's `details.causes`."""
        self.status = status
        self.retry_after = retry_after


class _PageMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _PageMeta
    items: list[msgspec.Raw] | None = None


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct, frozen=True):
    causes: tuple[_Cause, ...] = ()


class _Status(msgspec.Struct):
    message: str
    details: _Details = _Details()


_decode_object = msgspec.json.Decoder(dict).decode
_decode_page = msgspec.json.Decoder(_Page).decode


def path_of(api_version: str, plural: str, name: str = "", namespace: str = "", sub: str = "") -> str:
    """The URL path of a collection, an object, or an object's subresource."""
    parts = ["/apis" if "/" in api_version else "/api", api_version]
    if namespace:
        parts += ["namespaces", quote(namespace, safe="")]
    return "/".join(part for part in (*parts, plural, quote(name, safe=""), sub) if part)


class Client:
    """Safe to share between threads."""

    def __init__(
        self, credentials: Credentials, timeout: float = 30, sleep: Callable[[float], None] | None = None
    ) -> None:
        self._credentials = credentials
        self._timeout = timeout
        self._sleep = sleep
        self._fence: Callable[[], None] = lambda: None

    def fenced(self, fence: Callable[[], None]) -> "Client":
        """A client that calls `fence`, which raises to forbid it, just before each write."""
        client = copy.copy(self)
        client._fence = fence
        return client

    @property
    def namespace(self) -> str:
        """The context's namespace, or the pod's own."""
        return self._credentials.namespace

    def get(self, path: str, **query: str) -> Json:
        return self.call("GET", path, query=query)

    def find(self, path: str) -> Json | None:
        try:
            return self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def items(self, path: str, **query: str) -> list[Json]:
        return [self._object(item, path) for item in self.list_raw(path, **query)[0]]

    def create(self, path: str, body: Json, **query: str) -> Json:
        return self.call("POST", path, body, query=query)

    def replace(self, path: str, body: Json) -> Json:
        return self.call("PUT", path, body)

    def patch(self, path: str, body: Json) -> Json:
        """A merge patch. With `metadata.resourceVersion` in it, it applies only to that version."""
        return self.call("PATCH", path, body, content_type="application/merge-patch+json")

    def delete(self, path: str, **options: Any) -> None:
        """Deleting what is already gone succeeds."""
        try:
            self.call("DELETE", path, options or None)
        except ApiError as error:
            if error.status != 404:
                raise

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        attempts: int = _ATTEMPTS,
    ) -> Json:
        data = self.read(method, path, body, query=query, content_type=content_type, attempts=attempts)
        return self._object(data, path)

    def _object(self, data: Data, path: str) -> Json:
        try:
            return decode_repaired(_decode_object, data)
        except msgspec.DecodeError:
            raise ApiError(0, f"{self._credentials.server}{path} did not answer with a Kubernetes object") from None

    def read(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        attempts: int = _ATTEMPTS,
    ) -> bytes:
        """A write is sent again only when the server refused it unread (401, 429), so none is ever done twice."""
        attempt = 0
        while True:
            attempt += 1
            try:
                return self._send(method, path, query, body, content_type, self._timeout, stream=False).data
            except ApiError as error:
                transient = error.status == 429 or (method == "GET" and error.status in (0, 500, 502, 503, 504))
                if attempt >= attempts or not (transient or (error.status == 401 and attempt == 1)):
                    raise
                if error.status == 401:
                    self._credentials.reload()
                else:
                    (self._sleep or time.sleep)(min(error.retry_after or 0.1 * 2**attempt, _LONGEST_PAUSE))

    def list_raw(self, path: str, **query: str) -> tuple[list[msgspec.Raw], str]:
        """Every item as undecoded JSON, and the version to watch from."""
        items: list[msgspec.Raw] = []
        paging = {"limit": str(_PAGE)}
        while True:
            try:
                page = decode_repaired(_decode_page, self.read("GET", path, query={**query, **paging}))
            except msgspec.DecodeError:
                raise ApiError(0, f"{self._credentials.server}{path} did not answer with a list") from None
            except ApiError as error:
                if error.status != 410 or "continue" not in paging:
                    raise
                items, paging = [], {}  # the pages expired under us; one unpaged list cannot
                continue
            items += page.items or ()
            if not page.metadata.next:
                return items, page.metadata.resource_version
            paging["continue"] = page.metadata.next

    def stream(self, path: str, query: Mapping[str, str], silence: float) -> Iterator[bytes]:
        """An empty line once connected, then the lines of a watch. Fails after `silence` seconds without one."""
        response = self._send("GET", path, query, None, "", silence, stream=True)
        try:
            yield b""
            rest = b""
            for chunk in response.stream(1 << 16):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from lines
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"the watch on {path} broke: {error}") from None
        finally:
            response.close()
            response.release_conn()

    def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        body: object,
        content_type: str,
        timeout: float,
        *,
        stream: bool,
    ) -> urllib3.BaseHTTPResponse:
        server = self._credentials.server
        headers = {"Accept": "application/json, */*", "User-Agent": "gpuscale", **self._credentials.headers()}
        if body is not None:
            headers["Content-Type"] = content_type
        if method != "GET":
            self._fence()
        if not stream:
            headers["Accept-Encoding"] = "gzip"
        try:
            response = self._credentials.pool.request(
                method,
                server + path + (f"?{urlencode(query)}" if query else ""),
                body=None if body is None else msgspec.json.encode(body),
                headers=headers,
                timeout=urllib3.Timeout(connect=min(timeout, 10), read=timeout),
                retries=False,
                preload_content=not stream,
            )
            if response.status >= 300:
                raise _refusal(response)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise ApiError(0, f"cannot reach {server}: {error.__cause__ or error}") from None
        return response


def _refusal(response: urllib3.BaseHTTPResponse) -> ApiError:
    try:
        status = msgspec.json.decode(response.data, type=_Status)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        status = _Status(f"the API server answered {response.status} {response.reason}")
    after = response.headers.get("Retry-After", "")
    causes = [cause.reason for cause in status.details.causes]
    return ApiError(response.status, status.message, float(after) if after.isdecimal() else None, causes)
