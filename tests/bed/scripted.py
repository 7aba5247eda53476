"""A server on loopback, for faults that a real API server cannot be made to show on demand."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from gpuscale.kube.client import Client
from gpuscale.kube.credentials import Credentials
from tests.builders import node

NODES = "/api/v1/nodes"


def page(*names, **metadata):
    return 200, {"metadata": metadata, "items": [node(name) for name in names]}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.close_connection = True
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        status, body = self.server.answer(url.path, dict(parse_qsl(url.query)))
        if not status:
            return
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Connection", "close")
            self.send_header("Transfer-Encoding", "chunked")
            if status == 429:
                self.send_header("Retry-After", "7")
            self.end_headers()
            for line in [body] if isinstance(body, dict | bytes) else body:
                data = (line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n"
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


class ScriptedServer(ThreadingHTTPServer):
    """Answers from its `script` of (status, body), unless a test replaces `answer`.

    A status of 0 hangs up. A body is an object, as a dict or as bytes, or an iterable of them to stream.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.asked = [], []

    def answer(self, path, query):
        self.asked.append(query)
        return self.script.pop(0) if self.script else (503, {"message": "away"})


@contextmanager
def scripted_server(folder):
    with ScriptedServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "test", "user": {"token": "dummy"}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        server.client = Client(Credentials(str(folder / "kubeconfig")))
        try:
            yield server
        finally:
            server.shutdown()
