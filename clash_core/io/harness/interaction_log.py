"""Reads interaction logs, the only harness files that record a run's effort and token usage.

The settings are in a log's first line. Token usage needs every line, so by default it is not read.
"""

import math
from collections import defaultdict
from typing import Any

import msgspec

from clash_core.errors import InputError
from clash_core.io.decoding import decode_any
from clash_core.io.json_records import JsonRecords
from clash_core.io.open_file import OpenFile
from clash_core.io.parsed_files import InteractionLog
from clash_core.io.schema import cell_parsers
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring.run import TokenUsage


class _NormalizedUsage(msgspec.Struct):
    input: float | None = None
    output_billed: float | None = None
    output_reasoning: float | None = None


class _Response(msgspec.Struct):
    usage: dict[str, Any] | None = None
    usage_normalized: _NormalizedUsage | None = None


class _LogLine(msgspec.Struct):
    record_type: str = ""
    task_id: str = ""
    model: str | None = None
    response: _Response | None = None


_DECODER = msgspec.json.Decoder(_LogLine)
_UNKNOWN_USAGE = TokenUsage(*[math.nan] * len(TokenUsage._fields))
# In order: the field names of Anthropic, OpenAI, and DeepSeek (reads) or LiteLLM (writes).
_CACHE_READ_KEYS = ("cache_read_input_tokens", "cached_tokens", "prompt_cache_hit_tokens")
_CACHE_WRITE_KEYS = ("cache_creation_input_tokens", "cache_write_tokens", "cache_creation_tokens")


def can_read(file: OpenFile) -> bool:
    """Return whether the first record of `file` is a log line."""
    return "record_type" in file.first_record


def read_file(file: OpenFile) -> list[InteractionLog]:
    """Return a list of one `InteractionLog`: the run settings in the first line of `file`, and any token usage.

    The other lines, which give the usage, are read only if `file.should_read_tokens` is set or the file's name lacks
    "interactions". An episode among them raises `InputError`.
    """
    header_keys = file.first_record.keys() & {"run_config", "model", "task_id"}
    header = {key: decode_any(file.first_record[key], file.label) for key in header_keys}
    config = header["run_config"] if isinstance(header.get("run_config"), dict) else header
    model = _get_effective_setting(config, "model", file.label)
    effort = _get_effective_setting(config, "reasoning_effort", file.label)
    has_effort = bool(effort or config.get("reasoning_effort"))  # an effort that was requested but not sent is ""
    template_arguments = cell_parsers.to_cell_text(config.get("chat_template_kwargs") or "")  # may disable thinking
    variant = cell_parsers.parse_name(template_arguments[:100])  # the run label for miscellaneous settings
    # A file with another name may be logs and episodes concatenated, so it is read to its end.
    should_read_all_lines = file.should_read_tokens or "interactions" not in file.source.name
    usage = _sum_usage_by_task(file.get_json_records(), model) if should_read_all_lines else {}
    task_id = get_v8_corpus().normalize_task_id(cell_parsers.to_cell_text(header.get("task_id")))
    image_mode = _get_effective_setting(config, "multimodal_input_mode", file.label)
    return [InteractionLog(file.source, task_id, model, effort if has_effort else None, image_mode, variant, usage)]


def _get_effective_setting(config: dict[str, Any], key: str, location: str) -> str:
    """Return the setting that was sent to the provider (`KEY_effective` in `config`), else `key`, else "".

    An invalid value raises `InputError`, naming `location`.
    """
    for name in (f"{key}_effective", key):
        if name in config:
            return cell_parsers.parse_cell(cell_parsers.parse_name, config[name], location, name)
    return ""


def _sum_usage_by_task(records: JsonRecords, model: str) -> dict[str, TokenUsage]:
    """Return the total usage of each task id in `records`. It is NaN for a task that called a model besides `model`.

    Only records of type `attempt` count: there is one for each model reply, retries included. Raise `InputError` for a
    record with a task id and no `record_type`. A record with invalid types is reported as unreadable.
    """
    calls_by_task: dict[str, list[TokenUsage]] = defaultdict(list)
    for number, record in records.decode_records(_DECODER):
        try:
            line = record if isinstance(record, _LogLine) else msgspec.convert(record, _LogLine)
        except msgspec.ValidationError:
            records.skip_record(number)
            continue
        if line.task_id and not line.record_type:
            location = records.format_location(number)
            message = f"{location} is not a log line, unlike the lines before it. Move it to its own file."
            raise InputError(message, "episode_in_log", location)
        if line.record_type == "attempt":
            is_other_model = model and line.model and line.model != model  # its price would differ too
            usage = _UNKNOWN_USAGE if is_other_model else _parse_usage(line.response or _Response())
            calls_by_task[get_v8_corpus().normalize_task_id(line.task_id)].append(usage)
    return {task_id: TokenUsage(*map(sum, zip(*calls, strict=True))) for task_id, calls in calls_by_task.items()}


def _parse_usage(response: _Response) -> TokenUsage:
    """Return the usage of one call. Cache counts come from the provider's `usage`, the rest from `usage_normalized`.

    `input` includes cached tokens, and is NaN if it is below their count.
    """
    counts = response.usage_normalized or _NormalizedUsage()
    provider_usage = response.usage or {}
    details = provider_usage.get("input_tokens_details") or provider_usage.get("prompt_tokens_details")
    if isinstance(details, dict):
        provider_usage = provider_usage | details
    reasoning_tokens = counts.output_reasoning
    if reasoning_tokens is None and "thoughts" in provider_usage:
        reasoning_tokens = 0  # Gemini gives null for a call without reasoning, which upstream counts as 0
    cache_read = _get_cache_count(provider_usage, _CACHE_READ_KEYS)
    cache_write = _get_cache_count(provider_usage, _CACHE_WRITE_KEYS)
    input_tokens = _to_token_count(counts.input)
    # Only Anthropic's native `input_tokens` excludes cached tokens. A proxy such as LiteLLM passes Anthropic's cache
    # fields through, but its OpenAI-format input count already includes them.
    is_openai_format = "prompt_tokens" in provider_usage or "input_tokens_details" in provider_usage
    if not is_openai_format and provider_usage.keys() & {"cache_read_input_tokens", "cache_creation_input_tokens"}:
        input_tokens += cache_read + cache_write
    return TokenUsage(
        calls=1,
        input=input_tokens if input_tokens >= cache_read + cache_write else math.nan,
        cache_read=cache_read,
        cache_write=cache_write,
        output=_to_token_count(counts.output_billed),
        reasoning=_to_token_count(reasoning_tokens),
    )


def _get_cache_count(usage: dict[str, Any], keys: tuple[str, ...]) -> float:
    """Return the first nonzero count in `usage` under `keys`: 0 if there is none, and NaN if it is invalid.

    The keys are aliases, so they are never summed.
    """
    return _to_token_count(next((usage[key] for key in keys if usage.get(key)), 0))


def _to_token_count(value: object) -> float:
    """Return `value` if it is a number from 0 to below 1e12, else NaN."""
    return value if isinstance(value, int | float) and 0 <= value < 1e12 else math.nan
