"""A stand-in for the model hub, on loopback, that serves one folder."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REVISION = "0123456789abcdef" * 2 + "01234567"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        path = self.server.folder / self.path.rsplit("/", 1)[1]
        if self.server.closed or not path.exists():
            self.send_error(403 if self.server.closed else 404)
            return b""
        content = path.read_bytes()
        self.send_response(200)
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        content = self.do_HEAD()
        if self.server.stall and self.path.endswith(".safetensors"):
            self.wfile.write(content[:1000])
            self.server.stalled.set()
            self.rfile.read()  # until the client has gone
        else:
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def running_hub(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.folder, hub.requests, hub.url = folder, [], f"http://127.0.0.1:{hub.server_port}"
        hub.closed, hub.stall, hub.stalled = False, False, threading.Event()
        threading.Thread(target=hub.serve_forever, args=[0.05], daemon=True).start()
        yield hub
        hub.shutdown()
