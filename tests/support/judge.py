"""A mock OpenAI-compatible judge server on the loopback interface."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from clash_core.review.judge.request_retries import Clock
from tests.support.servers import Handler, run_http_server

KEY = "sk-synthetic-key-12345"
MODEL = "second-judge"


@dataclass
class Response:
    """A complete HTTP response."""

    body: dict
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


type Reply = str | int | float | Response  # the model's text, an HTTP error status, a delay in seconds, or a response


class SimulatedClock(Clock):
    """A clock that `sleep` advances without blocking."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def get_time(self) -> float:
        return self.seconds

    def sleep(self, seconds: float, cancelled: threading.Event) -> None:
        self.seconds += seconds


def build_verdict_reply(passed: bool) -> str:
    """Return a well-formed model reply with the verdict `passed`."""
    return json.dumps({"reason": "A synthetic reason.", "passed": passed})


@dataclass
class JudgeServer:
    """The base URL of a mock server, and the prompts and request bodies that it received."""

    url: str = ""
    prompts: list[str] = field(default_factory=list)
    requests: list[dict] = field(default_factory=list)


@contextmanager
def run_judge_server(
    get_reply: Callable[[str, int], Reply] = lambda *_: build_verdict_reply(True), latency_seconds: float = 0
) -> Iterator[JudgeServer]:
    """Yield a mock judge that answers each request with `get_reply(prompt, request_index)`, after `latency_seconds`.

    By default every check passes. An API key other than `KEY` gets a 401, and a model other than `MODEL` a 404.
    """
    server = JudgeServer()
    lock = threading.Lock()

    class JudgeHandler(Handler):
        def do_POST(self) -> None:  # noqa: N802
            """Record a chat completion request in `server`, and send its `Reply`."""
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            prompt = "\n".join(message["content"] for message in body["messages"])
            with lock:
                server.requests.append(body)
                reply = get_reply(prompt, len(server.prompts))
                server.prompts.append(prompt)
            time.sleep(reply if isinstance(reply, float) else latency_seconds)
            if (key := self.headers["Authorization"]) != f"Bearer {KEY}":
                self.send_json(401, json.dumps({"error": {"message": f"Incorrect API key: {key}"}}).encode())
            elif body["model"] != MODEL or self.path != "/v1/chat/completions":
                self.send_json(404, b'{"error": {"message": "No such model"}}')
            elif isinstance(reply, Response):
                self.send_json(reply.status, json.dumps(reply.body).encode(), reply.headers)
            elif isinstance(reply, int):
                self.send_json(reply, b'{"error": {"message": "Try later"}}', {"retry-after-ms": "20"})
            else:
                self.send_json(200, json.dumps({"choices": [{"message": {"content": str(reply)}}]}).encode())

    with run_http_server(JudgeHandler) as address:
        server.url = f"{address}/v1"
        yield server
