"""Loopback mocks of the services that the product calls."""

import hashlib
import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from clash_core.datasets.hub import REPOSITORY


class Handler(BaseHTTPRequestHandler):
    """A quiet HTTP/1.1 request handler."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        """Suppress the access log."""

    def send_json(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        """Send a JSON response with `status`, `body` and the extra `headers`."""
        self.send_response(status)
        all_headers = {"Content-Type": "application/json", "Content-Length": str(len(body)), **(headers or {})}
        for name, value in all_headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class _Server(ThreadingHTTPServer):
    """A threaded server whose backlog fits many concurrent clients."""

    request_queue_size = 256

    def handle_error(self, *_: object) -> None:
        """Ignore errors: tests disconnect clients on purpose."""


@contextmanager
def run_http_server(handler: type[Handler]) -> Iterator[str]:
    """Yield the URL of a loopback server that uses `handler`."""
    with _Server(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def run_dataset_hub(
    files: Mapping[str, bytes], forbidden_paths: set[str] | None = None
) -> Iterator[tuple[str, list[str]]]:
    """Yield the URL of a mock Hugging Face Hub, and a list to which it appends the path of each file that it sends.

    `files` has the contents of upstream's dataset by path. A request for one of `forbidden_paths` gets a 403.
    """
    sent_paths: list[str] = []

    class Hub(Handler):
        def do_GET(self) -> None:
            """Send the listing of a directory, the content of a file, or an error status."""
            path = unquote(urlsplit(self.path).path)
            directory = path.removeprefix(f"/api/datasets/{REPOSITORY}/tree/main/")
            name = path.removeprefix(f"/datasets/{REPOSITORY}/resolve/main/")
            if child_paths := [child for child in files if child.startswith(f"{directory}/")]:
                listing = [
                    {"type": "file", "path": child, "size": len(files[child]), "oid": "0"} for child in child_paths
                ]
                self.send_json(200, json.dumps(listing).encode())
            elif name not in files or name in (forbidden_paths or ()):
                self.send_json(403 if name in files else 404, b"{}")
            else:
                sent_paths.append(name)
                self.send_json(
                    200, files[name], {"ETag": hashlib.sha1(files[name]).hexdigest(), "X-Repo-Commit": "1" * 40}
                )

    with run_http_server(Hub) as url:
        yield url, sent_paths


@contextmanager
def run_stalled_hub(stage: str, listed_size: int = 1_000) -> Iterator[str]:
    """Yield the URL of a mock Hugging Face Hub that never completes the response at `stage`.

    `stage` is "listing", "headers", "body", or "slow_body", which sends one byte at a time. Each directory's
    listing has one spec file of `listed_size` bytes.
    """
    closed = threading.Event()

    class Hub(Handler):
        def do_GET(self) -> None:
            """Send the response up to `stage`, then block until the server closes."""
            _, is_listing, directory = unquote(urlsplit(self.path).path).partition("/tree/main/")
            if is_listing and stage != "listing":
                entry = {"type": "file", "path": f"{directory}/specs.json", "size": listed_size}
                self.send_json(200, json.dumps([entry]).encode())
                return
            if stage in ("body", "slow_body"):
                self.send_json(200, b"{", {"Content-Length": str(listed_size)})
            while not closed.wait(0.05):
                if stage == "slow_body":
                    self.wfile.write(b" ")

    with run_http_server(Hub) as url:
        try:
            yield url
        finally:
            closed.set()
