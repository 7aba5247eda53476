"""An HTTP server on loopback that can lose a reply."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Loopback:
    """`answer(method, path, headers, body)` gives a status and a body, or None to hang up without a word."""

    def __init__(self, answer):
        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
                if reply := answer(self.command, self.path, dict(self.headers), body):
                    self.send_response(reply[0])
                    self.send_header("Content-Length", str(len(reply[1])))
                    self.end_headers()
                    self.wfile.write(reply[1])

            do_GET = do_POST = serve

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class Wire:
    """Cuts one write short: the `nth` from now, either before it arrives or after it is done."""

    def __init__(self):
        self._left, self._arrives = 0, True
        self.requests = self.writes = 0
        """How many were sent. The beds count the first."""

    def cut(self, nth=1, arrives=True):
        self._left, self._arrives = nth, arrives

    def carry(self, write):
        """The write's result, or None if it was the one to cut."""
        self.writes += 1
        self._left -= 1
        if self._left:
            return write()
        if self._arrives:
            write()
        return None
