"""A real S3 server and a web server on loopback, each behind a proxy for delays and faults."""

import http.client
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

KEY, SECRET = "dummy-key", "dummy-secret-7c1f"
RCLONE = shutil.which("rclone", path=Path(sys.executable).parent) or shutil.which("rclone")


class Proxy(ThreadingHTTPServer):
    """`fault(method, path)` gives None, a status, `cut`, `short`, `flip` or `whole`.

    `cut` closes the connection in the body, `short` sends half of it as if that were all, `flip`
    changes a byte, and `whole` ignores the range that was asked for.
    """

    request_queue_size = 256

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.target, self.url = port, f"http://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.fault, self.delay, self.requests, self.faults = lambda method, path: None, 0, [], []

    def handle_error(self, request, client_address):
        """A client may hang up at any time."""


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def forward(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path))
        time.sleep(proxy.delay)
        if fault := proxy.fault(self.command, self.path):
            proxy.faults.append(fault)
        if isinstance(fault, int):
            return self.reply(fault, {"Content-Length": 0}, b"")
        del self.headers["Expect"]
        if fault == "whole":
            del self.headers["Range"]
        server = http.client.HTTPConnection("127.0.0.1", proxy.target)
        server.request(self.command, self.path, body, dict(self.headers))
        answer = server.getresponse()
        content, headers = answer.read(), dict(answer.getheaders())
        server.close()
        headers.pop("Transfer-Encoding", None)
        half = len(content) // 2
        if fault == "flip":
            content = bytes([content[0] ^ 1]) + content[1:]
        if self.command != "HEAD":
            headers["Content-Length"] = half if fault == "short" else len(content)
        self.reply(answer.status, headers, content[:half] if fault in ("cut", "short") else content)
        self.close_connection = fault == "cut"

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def reply(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(kind, folder, *flags):
    """Yield the proxy before `rclone serve KIND`."""
    command = [RCLONE, "serve", kind, folder, "--addr", "127.0.0.1:0", "--config", os.devnull]
    with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True) as server:
        try:
            ports = (re.search(r"http://127\.0\.0\.1:(\d+)", line) for line in server.stderr)
            proxy = Proxy(int(next(filter(None, ports))[1]))
            threading.Thread(target=_drain, args=(server.stderr,), daemon=True).start()
            threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
            with proxy:
                yield proxy
                proxy.shutdown()
        finally:
            server.kill()


def _drain(stream):
    with suppress(ValueError):  # it was closed
        stream.read()


@contextmanager
def s3_store(folder):
    """Serve `folder/bucket` as `s3://bucket`. Meanwhile, no client can reach another store."""
    (folder / "bucket").mkdir(parents=True, exist_ok=True)
    with serving("s3", folder, "--auth-key", f"{KEY},{SECRET}") as proxy:
        settings = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "FSSPEC_"))}
        settings |= {
            "AWS_ENDPOINT_URL": proxy.url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",  # botocore's own pauses take seconds
            "FSSPEC_CONFIG_DIR": str(folder / "no settings"),
            "no_proxy": "127.0.0.1",
        }
        with mock.patch.dict(os.environ, settings, clear=True):
            import fsspec.config

            with mock.patch.dict(fsspec.config.conf, clear=True):
                yield proxy
