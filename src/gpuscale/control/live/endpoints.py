"""/healthz, /readyz and /metrics."""

import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from gpuscale.model.errors import InputError


def serve(address: str, registry: CollectorRegistry, alive: Callable[[], bool], ready: Callable[[], bool]) -> None:
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise InputError(f"--listen: {address!r} is not HOST:PORT, such as 127.0.0.1:8085 or :8085")

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                status, body = 200, generate_latest(registry)
            elif check := {"/healthz": alive, "/readyz": ready}.get(path):
                status, body = (200, b"ok\n") if check() else (503, b"not ok\n")
            else:
                status, body = 404, b"try /healthz, /readyz or /metrics\n"
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, request: object, client_address: object) -> None:
            pass  # a prober that hangs up early

    try:
        server = Server((host.strip("[]"), int(port)), Handler)
    except OSError as error:
        raise InputError(f"--listen: cannot listen on {address}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="endpoints", daemon=True).start()
