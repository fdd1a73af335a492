"""Parsing of a judge's chat completion into a vote."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from clash_core.review.judge.prompts import Question, Vote

CHARACTERS_PER_TOKEN = 4
_MIN_CONTEXT_TOKENS = 512
_MAX_REASON_LENGTH = 500
_COMPLETE_FINISH_REASONS = ("", "stop", "stop_sequence", "end_turn", "eos", "eos_token")
_INCOMPLETE_FINISH_REASONS = ("length", "model_length", "max_tokens", "content_filter")
_REASONING_TAGS = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
_TAG_FLAGS = re.IGNORECASE | re.ASCII
_CLOSING_TAG = re.compile("|".join(map(re.escape, _REASONING_TAGS.values())), _TAG_FLAGS)
_TOKEN = re.compile("|".join(map(re.escape, ["{", "}", *_REASONING_TAGS, *_REASONING_TAGS.values()])), _TAG_FLAGS)
_CODE_FENCE = re.compile(r"`+(json)?", re.IGNORECASE)
_VERDICT_KEY = re.compile(r"\bpassed[\\\"'*]*\s*[:=]", re.IGNORECASE)
_NO_VERDICT = Vote(None, "its reply was not one complete verdict")


class NotACompletionError(ValueError):
    """The response body is not a chat completion."""


class CompletionError(Exception):
    """The response body reports a server error, although its HTTP status is 200."""


class _Segment(NamedTuple):
    """A part of a reply: either prose or one top-level JSON object."""

    text: str
    json_object: Mapping[str, Any] = frozendict()  # the parsed `text`, or empty for prose


def parse_completion(body: str, question: Question, prompt_text: str) -> Vote:
    """Return the vote on `question` in the response `body` to `prompt_text`.

    Its `passed` is None if the prompt was truncated, or if the reply is incomplete or has no verdict. Raise
    `CompletionError` if `body` reports a server error, and `NotACompletionError` if it is malformed.
    """
    try:
        completion = json.loads(body)
        if error := completion.get("error") or completion["choices"][0].get("error"):
            raise CompletionError(str(error))
        choice = completion["choices"][0]
        finish_reason = str(choice.get("finish_reason") or "").lower()
        if finish_reason not in _COMPLETE_FINISH_REASONS + _INCOMPLETE_FINISH_REASONS:
            raise CompletionError(f"finish_reason is {finish_reason}")
        content = choice["message"].get("content")
        if isinstance(content, list):
            content = "".join(block["text"] for block in content if block.get("type") == "text")
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        raise NotACompletionError from None
    token_count = _get_prompt_token_count(completion.get("usage"))
    if is_prompt_truncated(prompt_text, token_count):
        return Vote(None, f"the server truncated the prompt to {token_count:,} tokens; increase its context length")
    if finish_reason in _INCOMPLETE_FINISH_REASONS:
        return Vote(None, f"its reply was incomplete (finish_reason is {finish_reason})")
    if not content or not isinstance(content, str):
        return Vote(None, "its reply was empty")
    return parse_vote(content, question)


def is_prompt_truncated(prompt_text: str, token_count: int) -> bool:
    """Return whether `token_count`, as reported by the server, is too low for the whole of `prompt_text`.

    Too low means below the word count, or a power of two (probably the context length) below the estimated token count.
    A count below `_MIN_CONTEXT_TOKENS` may be a placeholder, and gives False.
    """
    if token_count < _MIN_CONTEXT_TOKENS:
        return False
    if token_count.bit_count() == 1 and token_count < len(prompt_text) // CHARACTERS_PER_TOKEN:
        return True
    return token_count < len(prompt_text.split())


def _get_prompt_token_count(usage: Any) -> int:
    """Return the number of prompt tokens in a completion's `usage`, or 0 if it is unknown.

    Cached tokens are added if they exceed that number, which shows that the server excluded them from it.
    """
    try:
        token_count = int(usage["prompt_tokens"])
        cached_count = int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
    except LookupError, TypeError, ValueError, AttributeError, OverflowError:
        return 0
    return token_count + cached_count if cached_count > token_count else token_count


def parse_vote(reply: str, question: Question) -> Vote:
    """Return the vote in `reply`, or a vote whose `passed` is None if `reply` has no unambiguous verdict.

    The verdict is a JSON object with a true or false `passed`, at the start or end of the reply, ignoring reasoning
    blocks such as `<think>`. It is ambiguous if other text also sets `passed`. Next to other text, it is also ambiguous
    if it occurs in `question.text`, or has a placeholder reason such as "...".
    """
    segments = _split_reply(reply)
    indices = [index for index, segment in enumerate(segments) if "passed" in segment.json_object]
    if len(indices) != 1:
        return _NO_VERDICT
    source, verdict = segments[indices[0]]
    prefix = _join_segments(segments[: indices[0]])
    suffix = _join_segments(segments[indices[0] + 1 :])
    if (prefix and suffix) or prefix.count("[") > prefix.count("]") or _VERDICT_KEY.search(prefix + suffix):
        return _NO_VERDICT
    is_quotation = "".join(source.split()) in "".join(question.text.split())
    is_template = not any(map(str.isalnum, str(verdict.get("reason", "none")).removeprefix("<one sentence>")))
    if (is_quotation and _CODE_FENCE.sub("", reply.replace(source, "")).strip()) or (is_template and prefix + suffix):
        return _NO_VERDICT
    passed = str(verdict["passed"]).strip().lower()
    if passed not in ("true", "false"):
        return _NO_VERDICT
    return Vote(passed == "true", " ".join(str(verdict.get("reason") or "").split())[:_MAX_REASON_LENGTH])


def _join_segments(segments: list[_Segment]) -> str:
    """Return the concatenated text of `segments`, without code fences."""
    return _CODE_FENCE.sub("", "".join(segment.text for segment in segments)).strip()


def _split_reply(reply: str) -> list[_Segment]:
    """Return the prose and the top-level JSON objects of `reply` in order, without reasoning blocks.

    Such a block is enclosed in `_REASONING_TAGS`, and a closing tag alone discards all text before it. The list is
    empty if a block is unclosed, or if the remaining text has a brace that is not part of valid JSON.
    """
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_build_object)
    segments: list[_Segment] = []
    offset = 0
    while token := _TOKEN.search(reply, offset):
        segments.append(_Segment(reply[offset : token.start()]))
        if closing_tag := _REASONING_TAGS.get(token[0].lower()):
            block_end = re.compile(re.escape(closing_tag), _TAG_FLAGS).search(reply, token.end())
        else:
            try:
                value, offset = decoder.raw_decode(reply, token.start())
            except ValueError, RecursionError:
                # A chat template can supply the opening tag, so all text before an unmatched closing tag is reasoning.
                block_end = _CLOSING_TAG.search(reply, token.start())
                segments.clear()
            else:
                segments.append(_Segment(reply[token.start() : offset], value))
                continue
        if block_end is None:
            return []
        offset = block_end.end()
    return [*segments, _Segment(reply[offset:])]


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dict. Raise ValueError if the key `passed` is duplicated."""
    if sum(key == "passed" for key, _ in pairs) > 1:
        raise ValueError("The JSON object has a duplicate key: passed.")
    return dict(pairs)
