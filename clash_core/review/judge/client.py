"""The HTTP client that requests one vote, a judge model's verdict on a check, from an OpenAI-compatible server."""

import os
from typing import Any

lazy import openai  # takes 0.5 s

from clash_core.errors import InputError
from clash_core.formatting import to_printable
from clash_core.review.judge.prompts import Question, Vote
from clash_core.review.judge.replies import CompletionError, NotACompletionError, parse_completion
from clash_core.review.judge.request_retries import RetryPolicy, parse_retry_after

KEY_VARIABLE = "OPENAI_API_KEY"
OPENAI_BASE_URL = "https://api.openai.com/v1"
_MAX_ERROR_LENGTH = 200


class FailedCallError(Exception):
    """One call to the judge returned no completion. The other calls continue."""


class _TransientError(FailedCallError):
    """The same request may succeed after `retry_after` seconds. `is_rate_limited` means HTTP 429."""

    def __init__(self, message: str, retry_after: float = 0, *, is_rate_limited: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.is_rate_limited = is_rate_limited


class _TemperatureRejectedError(Exception):
    """The server rejected the request with an error that mentions its `temperature`."""


class JudgeClient:
    """Requests votes from `model` at `base_url`. It is thread-safe, and `retry_policy` replaces the SDK's retries.

    Construction raises `InputError` if the key in `KEY_VARIABLE` is malformed, or is missing for OpenAI's API.
    """

    def __init__(
        self, model: str, base_url: str, temperature: float, timeout: float, retry_policy: RetryPolicy
    ) -> None:
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not key and base_url == OPENAI_BASE_URL:
            raise InputError(f"Set {KEY_VARIABLE}, or give the URL of another server.", "missing_api_key")
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} has non-ASCII or control characters. Set it again.", "invalid_api_key")
        self._key = key
        self._client = openai.OpenAI(api_key=key or "none", base_url=base_url, timeout=timeout, max_retries=0)
        self._model = model
        self._temperature: float | None = temperature
        self._retry_policy = retry_policy

    def request_vote(self, question: Question, messages: list[dict[str, str]], *, is_first_call: bool) -> Vote:
        """Send `messages`, which ask `question`, and return the vote. Its `passed` is None for an unusable reply.

        Raise `FailedCallError` if no completion arrives, even after retries. Raise `InputError` for a rejected API key,
        an unknown model or an exhausted quota. If `is_first_call`, also raise it for a failed connection,
        HTTP 400, 405 or 422, or a body that is not a completion.
        """
        body, temperature_omitted = self._post_with_retries(messages, is_first_call=is_first_call)
        try:
            vote = parse_completion(body, question, "\n".join(message["content"] for message in messages))
        except CompletionError as error:
            raise FailedCallError(f"the server reported an error: {self._format_error(error)}") from None
        except NotACompletionError:
            if is_first_call:
                raise InputError(
                    "The server's response is not a chat completion. Does its URL end in /v1?", "invalid_completion"
                ) from None
            raise FailedCallError("the server's response was not a chat completion") from None
        return Vote(vote.passed, self._redact_key(vote.reason), temperature_omitted)

    def _post_with_retries(self, messages: list[dict[str, str]], *, is_first_call: bool) -> tuple[str, bool]:
        """Return the response body for `messages`, and whether the request omitted the temperature.

        Transient errors are retried as the retry policy allows. If an HTTP 400 or 422 error mentions the temperature,
        the request is resent without it. If that succeeds, later calls omit it too.
        """
        temperature = self._temperature
        failure_count = 0
        rate_limit_count = 0
        while True:
            request: dict[str, Any] = {"model": self._model, "messages": messages}
            if temperature is not None:
                request["temperature"] = temperature
            try:
                body = self._post_request(request, is_first_call=is_first_call)
            except _TemperatureRejectedError:
                temperature = None
            except _TransientError as error:
                if error.is_rate_limited:
                    may_retry = self._retry_policy.wait_after_rate_limit(rate_limit_count, error.retry_after)
                    rate_limit_count += 1
                else:
                    may_retry = self._retry_policy.wait_after_failure(failure_count, error.retry_after)
                    failure_count += 1
                if not may_retry:
                    raise
            else:
                self._retry_policy.record_success()
                if temperature is None:  # only now, because an unrelated error may quote the request's temperature
                    self._temperature = None
                return body, temperature is None

    def _post_request(self, request: dict[str, Any], *, is_first_call: bool) -> str:
        """Send `request` once and return the response body. The type of a raised error decides whether to retry.

        `_TransientError` and `_TemperatureRejectedError` allow a retry, `FailedCallError` ends this call, and
        `InputError` ends all calls. See `request_vote` for `is_first_call`.
        """
        try:
            return self._client.post("/chat/completions", body=request, cast_to=str)
        except openai.APIStatusError as error:
            status = error.status_code
            if status in (400, 422) and "temperature" in request and "temperature" in str(error.body).lower():
                raise _TemperatureRejectedError from None
            message = f"the server returned HTTP {status}: {self._format_error(error.body)}"
            if error.code == "insufficient_quota" or status == 402:
                advice = "Check the account's quota and billing."
                raise InputError(f"Stopped because {message}. {advice}", "request_rejected") from None
            if status in (401, 403, 404) or (is_first_call and status in (400, 405, 422)):
                advice = f"Check {KEY_VARIABLE}, the model's name and the URL."
                raise InputError(f"Stopped because {message}. {advice}", "request_rejected") from None
            if status in (408, 409, 429) or status >= 500:
                retry_after = parse_retry_after(error.response.headers)
                raise _TransientError(message, retry_after, is_rate_limited=status == 429) from None
            raise FailedCallError(message) from None
        except openai.APITimeoutError:
            raise _TransientError("the request timed out") from None
        except openai.APIConnectionError:
            if is_first_call:
                raise InputError("The judge's server cannot be reached. Check its URL.", "judge_unreachable") from None
            raise _TransientError("the connection failed") from None

    def _format_error(self, error: object) -> str:
        """Return `error` as printable text without the API key, truncated to `_MAX_ERROR_LENGTH`."""
        return self._redact_key(str(error))[:_MAX_ERROR_LENGTH]

    def _redact_key(self, text: str) -> str:
        """Return `text` made printable, with "[key]" for the API key if that has over three characters."""
        return to_printable(text.replace(self._key, "[key]") if len(self._key) > 3 else text)
