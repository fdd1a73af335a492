"""The judge's votes, which the harness records only inside a check's message."""

import re

_VOTE_TAG = re.compile(r"\[self-consistency (\d{1,3})/(\d{1,3}) passed\]")


def parse_vote_counts(message: str) -> tuple[int, int]:
    """Return the pass votes and total votes in the last vote tag of `message`, or (0, 0) if it has none."""
    tag_start = message.rfind("[self-consistency")
    match = _VOTE_TAG.match(message, tag_start) if tag_start >= 0 else None
    return (int(match[1]), int(match[2])) if match else (0, 0)


def parse_judge_reason(message: str) -> str:
    """Return the judge's reason in `message`, without the harness's prefix and vote tag."""
    return _VOTE_TAG.sub("", message).removeprefix("LLM semantic match:").strip()


def extract_vote_tag(message: str) -> str:
    """Return the vote tag in `message`, or "" if it records no votes."""
    pass_votes, total_votes = parse_vote_counts(message)
    return f"[self-consistency {pass_votes}/{total_votes} passed]" if total_votes else ""
