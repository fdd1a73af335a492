"""The judge: a model on an OpenAI-compatible server that casts three votes per question.

A question is a check's criterion with the transcript to judge. Votes that have a verdict are cached.
"""

import hashlib
import json
import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from time import monotonic
from typing import NamedTuple
from urllib.parse import urlsplit

from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import format_count
from clash_core.io.decoding import decode_text, read_file
from clash_core.io.progress import ProgressCallback, ignore_progress
from clash_core.review.judge.client import KEY_VARIABLE, OPENAI_BASE_URL, FailedCallError, JudgeClient
from clash_core.review.judge.prompts import DEFAULT_PROMPT, Question, Vote, build_messages, validate_prompt
from clash_core.review.judge.replies import CHARACTERS_PER_TOKEN
from clash_core.review.judge.request_retries import RATE_LIMIT_TIMEOUT_SECONDS, Clock, RetryPolicy, compute_retry_budget
from clash_core.review.judge.vote_cache import VoteCache

DEFAULT_CONCURRENCY = 8
DEFAULT_TIMEOUT_SECONDS = 300.0
DEFAULT_TEMPERATURE = 0.0
MAX_TEMPERATURE = 2.0
URL_VARIABLE = "OPENAI_BASE_URL"
_VOTES_PER_QUESTION = 3
_MAJORITY = 2
_MAX_CONSECUTIVE_FAILURES = 24
_MAX_TIMEOUT_SECONDS = 3_600
_SHUTDOWN_TIMEOUT_SECONDS = 10
_ESTIMATED_REPLY_TOKENS = 60


class Ruling(NamedTuple):
    """The majority verdict on a question, and the check message that reports it."""

    passed: bool | None  # None if no two votes agree
    message: str
    failure_reason: str = ""  # if `passed` is None, why a call gave no vote


class _Call(NamedTuple):
    """One request for a vote on `question`, whose result is stored under `cache_key`."""

    question: Question
    cache_key: str


@dataclass
class Judge:
    """A judge's settings, validated on creation. `base_url` defaults to `$OPENAI_BASE_URL`, then to OpenAI's API."""

    model: str
    base_url: str = ""
    prompt: str = DEFAULT_PROMPT
    concurrency: int = DEFAULT_CONCURRENCY
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    temperature: float = DEFAULT_TEMPERATURE
    clock: Clock = field(default_factory=Clock, repr=False)
    calls_without_vote: int = field(default=0, init=False)
    temperature_omitted: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        """Resolve and normalize `base_url`, and raise `InputError` if any setting is invalid."""
        self.base_url = (self.base_url or os.environ.get(URL_VARIABLE) or OPENAI_BASE_URL).strip().rstrip("/")
        _validate_base_url(self.base_url)
        validate_prompt(self.prompt)
        if not self.model.strip():
            raise InputError(
                "The judge's name is empty. Give the model's name, as its server spells it.", "empty_judge_name"
            )
        if self.concurrency < 1:
            raise InputError(f"concurrency must be at least 1, not {self.concurrency}.", "invalid_concurrency")
        if not 0 < self.timeout <= _MAX_TIMEOUT_SECONDS:
            raise InputError(
                f"timeout must be above 0 and at most {_MAX_TIMEOUT_SECONDS:,} seconds, not {self.timeout}.",
                "invalid_timeout",
            )
        if not 0 <= self.temperature <= MAX_TEMPERATURE:
            raise InputError(
                f"temperature must be between 0 and {MAX_TEMPERATURE:g}, not {self.temperature}.", "invalid_temperature"
            )

    @property
    def title(self) -> str:
        """The judge's name in results, such as "gpt-5, prompt 3fa2, temperature 0.7".

        A default prompt is omitted, as is a temperature that is the default or that the model rejected.
        """
        parts = [self.model]
        if self.prompt != DEFAULT_PROMPT:
            parts.append(f"prompt {hashlib.sha256(self.prompt.encode()).hexdigest()[:4]}")
        if self.temperature != DEFAULT_TEMPERATURE and not self.temperature_omitted:
            parts.append(f"temperature {self.temperature:g}")
        return ", ".join(parts)

    def get_warnings(self) -> list[Diagnostic]:
        """Return a warning if the model rejected `temperature` for a vote of the latest `request_rulings` call."""
        if self.temperature_omitted:
            message = f"{self.model} rejected temperature {self.temperature:g}, and voted at its default temperature."
            return [Diagnostic("temperature_rejected", message)]
        return []

    def estimate_cost(self, questions: Iterable[Question]) -> tuple[int, str]:
        """Return the number of uncached calls that `questions` need, and a message with their estimated cost."""
        calls = self._build_calls(questions)
        with VoteCache() as cache:
            uncached = [call for call in calls if cache.get(call.cache_key) is None]
        character_count = sum(
            len(message["content"]) for call in uncached for message in build_messages(call.question, self.prompt)
        )
        sentences = [
            f"This takes {format_count(len(uncached), 'call')} to {self.model} at {urlsplit(self.base_url).netloc}: "
            f"about {character_count // CHARACTERS_PER_TOKEN:,} tokens in and "
            f"{_ESTIMATED_REPLY_TOKENS * len(uncached):,} out, and any reasoning."
        ]
        if cached_count := len(calls) - len(uncached):
            sentences.append(f"Already cached: {format_count(cached_count, 'vote')}.")
        retry_budget = compute_retry_budget(len(uncached))
        sentences += [
            f"Timeouts and server errors add at most {retry_budget:,} retries, which may be billed.",
            f"Rate-limited requests are resent until none succeeds for {RATE_LIMIT_TIMEOUT_SECONDS // 60} minutes.",
        ]
        return len(uncached), " ".join(sentences)

    def request_rulings(
        self, questions: Iterable[Question], progress: ProgressCallback = ignore_progress
    ) -> dict[Question, Ruling]:
        """Return the ruling on each of `questions`. Only votes that are not cached are requested.

        It also sets `calls_without_vote` and `temperature_omitted`. Raise `InputError` if the server is unreachable,
        rejects the API key or the model, or fails repeatedly.
        """
        calls = self._build_calls(questions)
        votes_by_question: dict[Question, list[Vote]] = {}
        with VoteCache() as cache:
            uncached = [call for call in calls if cache.get(call.cache_key) is None]
            failure_reasons = self._request_votes(uncached, cache, progress) if uncached else {}
            for call in calls:
                vote = cache.get(call.cache_key) or Vote(None, failure_reasons[call.cache_key])
                votes_by_question.setdefault(call.question, []).append(vote)
        self.calls_without_vote = len(failure_reasons)
        self.temperature_omitted = any(
            vote.temperature_omitted for votes in votes_by_question.values() for vote in votes
        )
        return {question: _tally_votes(votes) for question, votes in votes_by_question.items()}

    def _build_calls(self, questions: Iterable[Question]) -> list[_Call]:
        """Return one call per vote for each distinct question of `questions`.

        Its cache key depends on the server, model, temperature, messages and vote index.
        """
        calls = []
        for question in dict.fromkeys(questions):
            messages = build_messages(question, self.prompt)
            request_json = json.dumps([self.base_url, self.model, float(self.temperature), messages])
            digest = hashlib.sha256(request_json.encode()).hexdigest()
            calls += [_Call(question, f"{digest} {vote_index}") for vote_index in range(_VOTES_PER_QUESTION)]
        return calls

    def _request_votes(self, calls: list[_Call], cache: VoteCache, progress: ProgressCallback) -> dict[str, str]:
        """Request `calls`, store the valid votes in `cache`, and return why each other call gave none, by cache key.

        `calls` must not be empty. The shortest is sent first and alone, so that a wrong API key costs one call. Raise
        `InputError` as `request_vote` does, or after `_MAX_CONSECUTIVE_FAILURES` consecutive failed calls.
        """
        first_call = min(calls, key=lambda call: len(call.question.text))
        results: SimpleQueue[tuple[_Call, Vote | Exception]] = SimpleQueue()
        cancelled = threading.Event()
        workers: list[threading.Thread] = []
        retry_policy = RetryPolicy(len(calls), self.clock, cancelled)
        client = JudgeClient(self.model, self.base_url, self.temperature, self.timeout, retry_policy)

        def run_worker(pending_calls: Iterator[_Call]) -> None:
            """Cache the vote of each of `pending_calls`, and put it or its error in `results`, until cancelled."""
            while not cancelled.is_set() and (call := next(pending_calls, None)):
                try:
                    messages = build_messages(call.question, self.prompt)
                    vote = client.request_vote(call.question, messages, is_first_call=call is first_call)
                    cache.put(call.cache_key, vote)
                    results.put((call, vote))
                except Exception as error:
                    results.put((call, error))

        def start_workers(batch: list[_Call]) -> None:
            """Start up to `concurrency` threads that share the calls in `batch`."""
            pending_calls = iter(batch)  # shared by the workers
            for _ in range(min(self.concurrency, len(batch))):
                workers.append(threading.Thread(target=run_worker, args=[pending_calls], daemon=True))
                workers[-1].start()

        failure_reasons: dict[str, str] = {}
        consecutive_failures = 0
        try:
            start_workers([first_call])
            for completed_count in range(len(calls)):
                progress(completed_count, len(calls))
                call, result = results.get()
                if (reason := _get_failure_reason(result)) is not None:
                    failure_reasons[call.cache_key] = reason
                consecutive_failures = consecutive_failures + 1 if isinstance(result, FailedCallError) else 0
                if consecutive_failures >= _MAX_CONSECUTIVE_FAILURES:
                    raise InputError(
                        f"{consecutive_failures} consecutive calls failed: {result}. Run this again; votes are cached.",
                        "consecutive_failures",
                    )
                if call is first_call:
                    start_workers([other for other in calls if other is not first_call])
        finally:
            cancelled.set()
            deadline = monotonic() + _SHUTDOWN_TIMEOUT_SECONDS  # in-flight calls are billed, so wait for their votes
            for worker in workers:
                worker.join(max(deadline - monotonic(), 0))
        return failure_reasons


def _get_failure_reason(result: Vote | Exception) -> str | None:
    """Return why the `result` of a call has no verdict, or None if it has one.

    Raise `result` if it is any exception other than `FailedCallError`.
    """
    if isinstance(result, FailedCallError):
        return str(result)
    if isinstance(result, Exception):
        raise result
    return result.reason if result.passed is None else None


def _validate_base_url(url: str) -> None:
    """Raise `InputError` unless `url` is an HTTP or HTTPS URL without credentials. The error never quotes `url`."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(
            "The judge's URL must be like http://localhost:8000/v1 or https://example.org/v1.", "invalid_base_url"
        )
    if "@" in parts.netloc:
        raise InputError(
            f"The judge's URL contains credentials. Remove them, and put the key in {KEY_VARIABLE}.",
            "credentials_in_url",
        )


def read_prompt(file: str | Path | None) -> str:
    """Return the text of `file`, or the default prompt if `file` is None."""
    return decode_text(read_file(Path(file))[0]) if file else DEFAULT_PROMPT


def _tally_votes(votes: list[Vote]) -> Ruling:
    """Return the ruling for the `votes` on one question. Its `passed` is None unless two votes agree.

    A decided ruling has a message in the harness's format, with the first agreeing vote's reason and the vote count.
    """
    valid_votes = [vote for vote in votes if vote.passed is not None]
    pass_count = sum(vote.passed is True for vote in valid_votes)
    tally = f"[self-consistency {pass_count}/{len(valid_votes)} passed]"
    for passed in (True, False):
        agreeing_votes = [vote for vote in valid_votes if vote.passed is passed]
        if len(agreeing_votes) >= _MAJORITY:
            return Ruling(passed, f"LLM semantic match: {agreeing_votes[0].reason} {tally}")
    reason = next(vote.reason for vote in votes if vote.passed is None)
    return Ruling(None, f"Undecided, with no two votes that agree: {reason}.", reason)
