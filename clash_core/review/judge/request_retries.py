"""When a failed request to a judge is sent again. All calls of one command share the limits."""

import math
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from clash_core.errors import InputError

RATE_LIMIT_TIMEOUT_SECONDS = 600
_MIN_RETRY_BUDGET = 5
_CALLS_PER_RETRY = 10
_MAX_RETRIES_PER_CALL = 3
_INITIAL_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_EXPONENT = 7  # 64 s, which outlasts a per-minute quota


class Clock:
    """The system clock. Tests replace it with a simulated one."""

    def get_time(self) -> float:
        """Return monotonic time in seconds."""
        return time.monotonic()

    def sleep(self, seconds: float, cancelled: threading.Event) -> None:
        """Block for `seconds`, or until `cancelled` is set."""
        cancelled.wait(seconds)


def compute_retry_budget(call_count: int) -> int:
    """Return how many possibly billed retries `call_count` calls may add in total."""
    return max(_MIN_RETRY_BUDGET, math.ceil(call_count / _CALLS_PER_RETRY))


def parse_retry_after(headers: Mapping[str, str]) -> float:
    """Return the delay in seconds that the response `headers` request, or 0 if they request none."""
    for name, units_per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (delay := float(headers[name]) / units_per_second) >= 0:
                return delay
    with suppress(KeyError, ValueError, OverflowError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return 0


class RetryPolicy:
    """Limits retries of failures by count, and retries of rate-limited requests, which are not billed, by time.

    The retry budget is that of `call_count` calls. Waits use `clock`, and end once `cancelled` is set.
    """

    def __init__(self, call_count: int, clock: Clock, cancelled: threading.Event) -> None:
        self._remaining_retries = compute_retry_budget(call_count)
        self._clock = clock
        self._cancelled = cancelled
        self._rate_limited_since: float | None = None
        self._lock = threading.Lock()

    def record_success(self) -> None:
        """Record a successful request, which restarts the rate limit timeout."""
        with self._lock:
            self._rate_limited_since = None

    def wait_after_failure(self, retry_count: int, retry_after: float) -> bool:
        """Back off and return True if a call that has had `retry_count` retries may be sent again.

        Return False at once after `_MAX_RETRIES_PER_CALL` retries, or if the shared budget, of which each retry uses
        one, is spent. See `_back_off` for `retry_after`, cancellation and `InputError`.
        """
        with self._lock:
            if retry_count >= _MAX_RETRIES_PER_CALL or not self._remaining_retries:
                return False
            self._remaining_retries -= 1
        return self._back_off(retry_count, retry_after)

    def wait_after_rate_limit(self, retry_count: int, retry_after: float) -> bool:
        """Back off and return True, or return False once rate limiting has lasted `RATE_LIMIT_TIMEOUT_SECONDS`.

        It lasts from the first rate-limited request since the latest success. See `_back_off` for `retry_count`,
        `retry_after`, cancellation and `InputError`.
        """
        with self._lock:
            now = self._clock.get_time()
            if self._rate_limited_since is None:
                self._rate_limited_since = now
            if now - self._rate_limited_since >= RATE_LIMIT_TIMEOUT_SECONDS:
                return False
        return self._back_off(retry_count, retry_after)

    def _back_off(self, retry_count: int, retry_after: float) -> bool:
        """Sleep for the exponential backoff of `retry_count`, or for `retry_after` seconds if that is longer.

        Return False if the calls were cancelled. Raise `InputError` if `retry_after` exceeds
        `RATE_LIMIT_TIMEOUT_SECONDS`.
        """
        if retry_after > RATE_LIMIT_TIMEOUT_SECONDS:
            raise InputError(
                f"Stopped because the server's Retry-After is {retry_after:,.0f} seconds, and the limit is "
                f"{RATE_LIMIT_TIMEOUT_SECONDS}. Run this again later; its votes are cached.",
                "retry_after_too_long",
            )
        backoff = _INITIAL_BACKOFF_SECONDS * 2 ** min(retry_count, _MAX_BACKOFF_EXPONENT)
        self._clock.sleep(max(retry_after, backoff), self._cancelled)
        return not self._cancelled.is_set()
