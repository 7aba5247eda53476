"""Faults that a real API server cannot be made to show on demand."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from gpuscale.kube.client import ApiError, Client
from gpuscale.kube.credentials import Credentials
from gpuscale.model.kinds import find_kind
from gpuscale.model.nodes import Node
from gpuscale.sources.watching import ClusterWatch
from tests.bed.control_plane import eventually
from tests.builders import node

NODES = "/api/v1/nodes"


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        if url.path == NODES:
            self.server.asked.append(dict(parse_qsl(url.query)))
            status, body = self.server.script.pop(0) if self.server.script else (503, {"message": "away"})
        else:
            status, body = 200, {"resources": [{"name": "nodes"}], "versions": ["v1"]}
        if status:
            data = json.dumps(body).encode() + b"\n"
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            if status == 429:
                self.send_header("Retry-After", "7")
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    """Answers requests for nodes from its `script` of (status, body). A status of 0 hangs up."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "test", "user": {"token": "dummy"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        server.client, server.script, server.asked = Client(Credentials(str(tmp_path / "kubeconfig"))), [], []
        yield server
        server.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("gpuscale.kube.client.time.sleep", taken.append)
    return taken


def page(*names, **metadata):
    return 200, {"metadata": metadata, "items": [node(name) for name in names]}


@pytest.mark.parametrize(
    ("method", "status", "again"),
    [
        ("GET", 0, True),
        ("GET", 503, True),
        ("GET", 403, False),
        ("POST", 429, True),
        ("POST", 401, True),
        ("POST", 0, False),
        ("POST", 500, False),
    ],
)
def test_only_what_cannot_have_been_done_is_sent_again(server, pauses, method, status, again):
    server.script += [(status, {"message": "no"}), (200, {"done": True})]
    if again:
        assert server.client.call(method, NODES) == {"done": True}
    else:
        with pytest.raises(ApiError):
            server.client.call(method, NODES)
    assert len(server.asked) == 1 + again


def test_retry_after_is_honoured_and_retries_end(server, pauses):
    server.script += [(429, {"message": "slow down"})] * 9
    with pytest.raises(ApiError, match="slow down"):
        server.client.get(NODES)
    assert pauses == [7, 7, 7]


def test_a_list_whose_pages_expire_starts_over(server):
    server.script += [page("gone", **{"continue": "next"}), (410, {"message": "expired"}), page("a", "b")]
    assert [each["metadata"]["name"] for each in server.client.items(NODES)] == ["a", "b"]


def test_a_fence_stops_writes_but_not_reads(server):
    def fence():
        raise PermissionError

    server.script += [(200, {})] * 2
    with pytest.raises(PermissionError):
        server.client.fenced(fence).create(NODES, {})
    assert server.client.fenced(fence).get(NODES) == {}
    assert len(server.asked) == 1


def test_an_expired_watch_lists_again_and_a_broken_one_is_stale(server):
    expired = {"type": "ERROR", "object": {"code": 410, "message": "too old"}}
    server.script += [page("a", "b", resourceVersion="1"), (200, expired), page("b", "c", resourceVersion="9")]
    watch = ClusterWatch(server.client, [find_kind("v1", "Node")])
    watch.start()
    try:
        eventually(lambda: watch.catch_up() or "away" in watch.stale, "the watch to break")
    finally:
        watch.stop()
    assert sorted(watch.snapshot.all(Node)) == ["b", "c"]
    assert [asked.get("resourceVersion") for asked in server.asked[:4]] == [None, "1", None, "9"]
