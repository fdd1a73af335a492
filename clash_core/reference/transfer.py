"""HTTP GET requests with a timeout, retries, cancellation, and error messages that name the remedy."""

import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

lazy import requests
lazy import urllib3

from clash_core.errors import InputError

MAX_ATTEMPTS = 3
TIMEOUT_SECONDS = 15.0
BACKOFF_SECONDS = 0.5
_MIN_BYTES_PER_TIMEOUT = 1 << 14  # a slower response counts as stalled
_CHUNK_BYTES = 1 << 16
_THREAD_COUNT = 8
_POLL_SECONDS = 0.1
_TRANSIENT_STATUS_CODES = (408, 429)


class DownloadCancelledError(InputError):
    """The user cancelled the download."""

    code = "download_cancelled"

    def __init__(self) -> None:
        super().__init__("The download was cancelled. Finished files are kept.")


class Response(NamedTuple):
    """A response body, and the URL of the next page if it has one."""

    body: bytes
    next_url: str


def get_response(
    url: str,
    name: str,
    *,
    max_bytes: int,
    access_remedy: str,
    headers: Mapping[str, str] | None = None,
    cancelled: threading.Event | None = None,
) -> Response:
    """Return the response to a GET of `url`, truncated soon after `max_bytes`. Error messages call it `name`.

    A 4xx status other than 408 and 429 fails at once, and its message ends with `access_remedy`. Other HTTP and
    network errors get `MAX_ATTEMPTS` attempts in all. Raise `InputError` on failure, or once `cancelled` is set.
    """
    cancelled = cancelled or threading.Event()
    # urllib3's own retries end at the headers, and would not repeat a truncated body.
    for attempt in range(MAX_ATTEMPTS):
        if cancelled.wait(BACKOFF_SECONDS * attempt):
            raise DownloadCancelledError
        try:
            return _get_once(url, max_bytes, headers, cancelled)
        except requests.HTTPError as error:
            status = error.response.status_code
            cause = f"the server returned HTTP {status}"
            if status < 500 and status not in _TRANSIENT_STATUS_CODES:
                message = f"Could not download {name}: {cause}. {access_remedy}"
                raise InputError(message, "access_denied", name) from error
        except requests.Timeout, urllib3.exceptions.TimeoutError:
            cause = f"it timed out after {TIMEOUT_SECONDS:g} s"
        except requests.RequestException, urllib3.exceptions.HTTPError:
            cause = "the connection failed"
    message = f"Could not download {name}: {cause}. Try again later; finished files are kept."
    raise InputError(message, "download_failed", name)


def _get_once(url: str, max_bytes: int, headers: Mapping[str, str] | None, cancelled: threading.Event) -> Response:
    """Return the response to one GET of `url`, truncated soon after `max_bytes`.

    Raise `requests.HTTPError` for an error status, `requests.Timeout` if the transfer stalls, and
    `DownloadCancelledError` once `cancelled` is set.
    """
    body = bytearray()
    with requests.get(url, headers=headers, timeout=TIMEOUT_SECONDS, stream=True) as response:
        response.raise_for_status()
        checkpoint_size = 0
        checkpoint_time = time.monotonic()
        # Unlike iter_content, read1 returns as soon as any bytes arrive.
        while len(body) <= max_bytes and (chunk := response.raw.read1(_CHUNK_BYTES, decode_content=True)):
            body += chunk
            if cancelled.is_set():
                raise DownloadCancelledError
            if len(body) - checkpoint_size >= _MIN_BYTES_PER_TIMEOUT:
                checkpoint_size = len(body)
                checkpoint_time = time.monotonic()
            elif time.monotonic() - checkpoint_time > TIMEOUT_SECONDS:
                raise requests.Timeout
        return Response(bytes(body), response.links.get("next", {}).get("url", ""))


def map_concurrently[T, R](function: Callable[[T], R], items: Sequence[T], cancelled: threading.Event) -> Iterator[R]:
    """Yield `function(item)` for each of `items` in order of completion, re-raising any exception of `function`.

    Raise `DownloadCancelledError` once `cancelled` is set. The threads are daemons. ThreadPoolExecutor's are not, so a
    stalled request would delay the exit after Ctrl-C.
    """
    pending: queue.Queue[T] = queue.Queue()
    results: queue.Queue[R | Exception] = queue.Queue(_THREAD_COUNT)
    for item in items:
        pending.put(item)
    pending.shutdown()

    def run_worker() -> None:
        """Put the result or exception of `function` for each pending item in `results`, until a queue shuts down."""
        try:
            while True:
                item = pending.get()
                try:
                    result: R | Exception = function(item)
                except Exception as error:
                    result = error
                results.put(result)
        except queue.ShutDown:
            return

    for _ in range(min(_THREAD_COUNT, len(items))):
        threading.Thread(target=run_worker, daemon=True).start()
    try:
        for _ in items:
            yield _wait_for_result(results, cancelled)
    finally:
        pending.shutdown(immediate=True)
        results.shutdown(immediate=True)


def _wait_for_result[R](results: queue.Queue[R | Exception], cancelled: threading.Event) -> R:
    """Return the next of `results`, or raise it if it is an exception. Raise once `cancelled` is set."""
    while not cancelled.is_set():
        try:
            result = results.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            continue
        if isinstance(result, Exception):
            raise result
        return result
    raise DownloadCancelledError
