"""Retries, the temperature and the vote cache, against a loopback judge and a simulated clock."""

import hashlib
import json
import re
import sqlite3
import time
from collections import Counter
from contextlib import closing
from email.utils import formatdate

import pytest

from clash_core.errors import InputError
from clash_core.review.judge.judge import Judge
from clash_core.review.judge.prompts import DEFAULT_PROMPT, Question, build_messages
from clash_core.review.judge.request_retries import parse_retry_after
from tests.support.judge import KEY, MODEL, Response, SimulatedClock, build_verdict_reply, run_judge_server

QUESTIONS = [Question(f"Says {number}.", f"It is {number}.") for number in range(36)]
QUESTION = QUESTIONS[0]


@pytest.fixture(autouse=True)
def judge_environment(tmp_path, monkeypatch):
    """Give each test an empty vote cache and the mock judge's key."""
    monkeypatch.setenv("CLASH_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def test_judge_with_per_minute_quota_waits_and_decides_every_check():
    clock = SimulatedClock()
    requests_by_minute = Counter()

    def get_reply(*_):
        minute = clock.seconds // 60
        requests_by_minute[minute] += 1
        return build_verdict_reply(True) if requests_by_minute[minute] <= 5 else Response({}, 429)

    with run_judge_server(get_reply) as server:
        rulings = Judge(MODEL, server.url, concurrency=1, clock=clock).request_rulings(QUESTIONS)
    assert {ruling.passed for ruling in rulings.values()} == {True}
    assert clock.seconds >= 21 * 60  # 36 questions need 108 votes, at 5 a minute


@pytest.mark.parametrize("status", [429, 503])
def test_judge_long_retry_after_is_honored(status):
    clock = SimulatedClock()
    error_response = Response({}, status, {"Retry-After": "150"})
    with run_judge_server(lambda *_: error_response if clock.seconds < 150 else build_verdict_reply(True)) as server:
        rulings = Judge(MODEL, server.url, clock=clock).request_rulings([QUESTION])
    assert rulings[QUESTION].passed is True
    assert len(server.prompts) == 4  # one rejected request, then three votes
    assert clock.seconds == 150


@pytest.mark.parametrize(
    ("headers", "code"), [({}, "consecutive_failures"), ({"Retry-After": "86400"}, "retry_after_too_long")]
)
def test_judge_with_permanent_rate_limit_raises_in_bounded_time(headers, code):
    clock = SimulatedClock()
    with run_judge_server(lambda *_: Response({}, 429, headers)) as server, pytest.raises(InputError) as raised:
        Judge(MODEL, server.url, clock=clock).request_rulings(QUESTIONS)
    assert raised.value.code == code
    assert clock.seconds < 700  # the rate limit timeout of 600 s, plus one backoff


def test_parse_retry_after_http_date_returns_delay():
    headers = {"retry-after": formatdate(time.time() + 150, usegmt=True)}
    assert parse_retry_after(headers) == pytest.approx(150, abs=5)


@pytest.mark.parametrize("failure", [2.0, 500], ids=["timeout", "server error"])
def test_judge_failures_stay_within_announced_retry_budget(failure):
    with run_judge_server(lambda _, index: failure if index % 8 == 1 else build_verdict_reply(True)) as server:
        judge = Judge(MODEL, server.url, timeout=0.5, clock=SimulatedClock())
        call_count, announcement = judge.estimate_cost(QUESTIONS)
        judge.request_rulings(QUESTIONS)
    retry_budget = int(re.search(r"at most (\d+) retries", announcement)[1])
    assert call_count == 3 * len(QUESTIONS)
    assert retry_budget == 11  # one retry per 10 calls, rounded up
    assert len(server.prompts) == call_count + retry_budget


def test_judge_rejected_temperature_is_omitted_and_reported():
    rejection = Response({"error": {"message": "Unsupported value: 'temperature' does not support 0."}}, 400)
    with run_judge_server(
        lambda *_: rejection if "temperature" in server.requests[-1] else build_verdict_reply(True)
    ) as server:
        Judge(MODEL, server.url, temperature=0.5).request_rulings([QUESTION])
        cached_judge = Judge(MODEL, server.url, temperature=0.5)
        rulings = cached_judge.request_rulings([QUESTION])
    assert rulings[QUESTION].passed is True
    assert ["temperature" in request for request in server.requests] == [True, False, False, False]
    assert [warning.code for warning in cached_judge.get_warnings()] == ["temperature_rejected"]
    assert cached_judge.title == MODEL


def test_judge_error_that_echoes_request_keeps_temperature():
    def get_reply(prompt, _):
        if QUESTIONS[1].text in prompt:
            return Response({"detail": [{"msg": "Invalid content", "input": server.requests[-1]}]}, 422)
        return build_verdict_reply(True)

    with run_judge_server(get_reply) as server:
        judge = Judge(MODEL, server.url, concurrency=1)
        rulings = judge.request_rulings(QUESTIONS[:3])
    assert [ruling.passed for ruling in rulings.values()] == [True, None, True]
    assert server.requests[-1].get("temperature") == 0
    assert judge.get_warnings() == []


def test_judge_votes_cached_by_old_parser_are_ignored(tmp_path):
    with run_judge_server(lambda *_: build_verdict_reply(False)) as server:
        request = json.dumps([server.url, MODEL, build_messages(QUESTION, DEFAULT_PROMPT)])
        digest = hashlib.sha256(request.encode()).hexdigest()
        with closing(sqlite3.connect(tmp_path / "votes.sqlite", autocommit=True)) as database:
            database.execute("CREATE TABLE votes (key TEXT PRIMARY KEY, passed INTEGER, reason TEXT NOT NULL)")
            database.executemany("INSERT INTO votes VALUES (?, 1, '')", [[f"{digest} {index}"] for index in range(3)])
        assert Judge(MODEL, server.url).request_rulings([QUESTION])[QUESTION].passed is False
