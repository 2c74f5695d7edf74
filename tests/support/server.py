"""A real HTTP server on 127.0.0.1 for a folder, with the faults that real ones have."""

import base64
import html
import os
import re
import threading
import time
import urllib.parse
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# These servers are not behind the proxy that a machine may have.
os.environ["no_proxy"] = "127.0.0.1," + os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server
        with server.lock:
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        time.sleep(server.latency)
        with server.lock:
            server.in_flight -= 1
        with suppress(ConnectionError):
            self.answer()

    def answer(self):
        server, parts = self.server, urllib.parse.urlsplit(self.path)
        server.requests.append(parts.path)
        server.heard.append((self.path, self.headers))
        path = server.folder / urllib.parse.unquote(parts.path).strip("/")
        fault, reply = server.fault(path), server.reply(self.path)
        if reply:
            self.send(reply[0], b"", reply[1])
        elif not self.is_allowed(parts.query):
            self.send(403)
        elif isinstance(fault, int):
            self.send(fault)
        elif parts.path == "/login":
            self.send(200, b"<p>Who are you?</p>", {"Content-Type": "text/html"})
        elif fault == "login":
            self.send(302, b"", {"Location": f"/login?{parts.query}"})
        elif fault == "stall":
            server.closing.wait(30)
        elif path.is_dir() and server.lists:
            start = parts.path.rstrip("/") + "/" if server.lists == "absolute" else ""
            names = (html.escape(urllib.parse.quote(one.name)) for one in path.iterdir())
            page = "".join(f'<a href="{start}{name}">{name}</a>' for name in names)
            self.send(200, f'<a href="../">up</a>{page}'.encode(), {"Content-Type": "text/html"})
        elif path.is_file():
            self.send_file(path, fault)
        else:
            self.send(403 if path.is_dir() else server.missing)

    def is_allowed(self, query):
        secret = self.server.secret
        basic = "Basic " + base64.b64encode(f"me:{secret}".encode()).decode()
        given = self.headers.get("Authorization")
        return secret is None or query == f"token={secret}" or given in (basic, f"Bearer {secret}")

    def send_file(self, path, fault):
        status, asked = path.stat(), re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        headers = {
            # Two files that were written in one tick of the clock differ only in their inodes.
            "ETag": f'"{status.st_ino}-{status.st_ctime_ns}"',
            "Last-Modified": self.date_time_string(status.st_mtime),
        }
        if asked is None or fault == "no ranges":
            self.send(200, path.read_bytes(), headers)
            return
        first, last = int(asked[1]), min(int(asked[2]), status.st_size - 1)
        if first > last:
            self.send(416, b"", headers | {"Content-Range": f"bytes */{status.st_size}"})
            return
        if fault == "other range" and first:
            first, last = first - 1, last - 1
        with open(path, "rb") as file:
            file.seek(first)
            body = file.read(last + 1 - first)
        headers["Content-Range"] = f"bytes {first}-{last}/{status.st_size}"
        self.send(206, body, headers, is_cut=fault == "cut")

    def send(self, code, body=b"", headers=None, is_cut=False):
        self.send_response(code)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if is_cut else body)
        self.close_connection = is_cut


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    # Whether it lists folders, and what it takes as a token or as the password of "me".
    lists, secret = False, None
    missing = 404
    latency = in_flight = most_in_flight = 0

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.requests = Path(folder), []
        self.lock, self.closing = threading.Lock(), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        # For a path: a status code, "login", "stall", "cut", "no ranges", "other range" or None.
        self.fault = lambda path: None
        # For a request's target as it was sent: a status code with its headers, or None.
        self.reply = lambda target: None
        # The target and the headers of each request.
        self.heard = []

    def handle_error(self, *_):
        pass  # a client has hung up


@contextmanager
def serving(folder):
    with Server(folder) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            thread.join()
