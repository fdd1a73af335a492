"""Exports each grading as an Inspect AI log: rounds are samples, steps are messages and checks are scores.

Importing this module requires the optional package `inspect-ai`.
"""

import math
import re
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
from inspect_ai.log import (
    EvalConfig,
    EvalDataset,
    EvalLog,
    EvalMetric,
    EvalResults,
    EvalSample,
    EvalScore,
    EvalSpec,
    write_eval_log,
)
from inspect_ai.model import ChatMessage, ChatMessageAssistant, ChatMessageTool, ChatMessageUser
from inspect_ai.scorer import CORRECT, INCORRECT, Score
from inspect_ai.tool import ToolCall

from clash_core import __version__
from clash_core.analysis.check_descriptions import describe_kind
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes.terminal_escapes import strip_escapes, strip_step_escapes
from clash_core.analysis.rates import build_summary_columns
from clash_core.formatting import format_count
from clash_core.io.progress import ProgressCallback, ignore_progress
from clash_core.rendering.exports.typed_frames import build_check_frame, build_round_frame, read_episodes
from clash_core.runs.trajectories import Episode
from clash_core.scoring.run import SETTING_NAMES

type _Record = dict[str, Any]  # a row of a DataFrame from `typed_frames`, without its unknown values

_TASK_NAME = "clasharness"
_TOOL_NAME = "bash"  # Inspect's viewer shows the `cmd` argument of this tool as a shell command
_MAX_SLUG_LENGTH = 60
# By scorer: the summary column of its rate, and the prefix of the columns of its interval.
_SUMMARY_KEYS = frozendict(passed=("pass_rate", ""), score=("mean_score", "score_"))


def iterate_log_files(
    context: AnalysisContext, progress: ProgressCallback = ignore_progress
) -> Iterator[tuple[str, bytes]]:
    """Yield a unique file name and the content of a `.eval` log for each grading of `context`.

    Repeats are never averaged. Inspect's writer takes seconds for each log, so `progress` gets the number finished.
    """
    created = datetime.now(UTC)
    entries = context.replace_settings(average_repeats=False).matrix.entries
    for finished_count, entry in enumerate(entries):
        progress(finished_count, len(entries))
        log = _build_log(context.isolate_grading(entry.grading), created)
        slug = re.sub(r"[^A-Za-z0-9]+", "-", entry.name)[:_MAX_SLUG_LENGTH].strip("-") or "run"
        name = f"{created:%Y-%m-%dT%H-%M-%S+00-00}_{slug}_{log.eval.task_id}.eval"
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, name)
            write_eval_log(log, path)
            yield name, path.read_bytes()


def _build_log(context: AnalysisContext, created: datetime) -> EvalLog:
    """Return the log of the only grading of `context`: a sample per round, the scores, and the run's metadata.

    `created` is the time of the export, not of the run.
    """
    (entry,) = context.matrix.entries
    grading = entry.grading
    episodes, read_warnings = read_episodes(context, grading)
    episodes_by_task = {episode.task_id: episode for episode in episodes}
    checks_by_task: dict[str, list[_Record]] = defaultdict(list)
    for check in _to_records(build_check_frame(context)):
        checks_by_task[check["task_id"]].append(check)
    rounds = build_round_frame(context)
    samples = [
        _build_sample(row, checks_by_task[row["task_id"]], episodes_by_task.get(row["task_id"]), entry.unscored_reason)
        for row in _to_records(rounds)
    ]
    labels = {
        "group": entry.group,
        "base_model": entry.model,
        "judge": grading.judge,
        **{name: getattr(grading.run.config, name) for name in SETTING_NAMES},
        "run_key": grading.parsed_run.key,
        "policy": context.settings.policy.name,
        "notes": " ".join([*context.describe_policy(), *rounds.attrs["warnings"], *read_warnings]),
    }
    spec = EvalSpec(
        created=created.isoformat(),
        task=_TASK_NAME,
        task_id=uuid.uuid4().hex,  # Inspect treats logs with one task id as retries
        task_args={"policy": context.settings.policy.name},
        dataset=EvalDataset(name=entry.corpus, samples=len(samples), sample_ids=list(rounds["task_id"])),
        model=entry.name,
        config=EvalConfig(),
        packages={"clasharness-audit": __version__},
        metadata={key: str(label) for key, label in labels.items() if label},
    )
    results = EvalResults(
        total_samples=len(samples), completed_samples=len(samples), scores=_build_run_scores(context, rounds)
    )
    return EvalLog(status="success", eval=spec, results=results, samples=samples)


def _build_run_scores(context: AnalysisContext, rounds: pd.DataFrame) -> list[EvalScore]:
    """Return the Pass Rate and Mean Score of the only grading of `context`, whose per-round rows are `rounds`.

    The first metric, which Inspect shows as the headline, is `mean`, or `estimate` for a run of a stratified subset.
    If it is unknown, it is NaN, and its bounds `min` and `max` follow if known. `ci_low` and `ci_high` are present if
    there is an interval.
    """
    summary = {key: values[0] for key, values in build_summary_columns(context, context.matrix).items()}
    headline_name = "estimate" if context.matrix.is_sample[0] else "mean"
    scores = []
    for scorer, (rate_key, interval_prefix) in _SUMMARY_KEYS.items():
        details = {}
        if math.isnan(summary[rate_key]):
            details = {bound: summary[f"{rate_key}_{bound}"] for bound in ("min", "max")}
        details |= {key: summary[interval_prefix + key] for key in ("ci_low", "ci_high")}
        values = {headline_name: summary[rate_key]}
        values |= {name: value for name, value in details.items() if not math.isnan(value)}
        metrics = {name: EvalMetric(name=name, value=float(value)) for name, value in values.items()}
        unscored_count = int(rounds[scorer].isna().sum())
        scores.append(
            EvalScore(
                name=scorer,
                scorer=scorer,
                metrics=metrics,
                scored_samples=len(rounds) - unscored_count,
                unscored_samples=unscored_count,
            )
        )
    return scores


def _build_sample(row: _Record, checks: Sequence[_Record], episode: Episode | None, unscored_reason: str) -> EvalSample:
    """Return the `EvalSample` of the round `row`, with the scores `passed`, `score` and `check_<index>` for `checks`.

    Without `episode`, it has no messages. `unscored_reason` says why the run has no outcomes, if it has none.
    """
    scores = {
        "passed": Score(value=_to_score_value(row), explanation=str(unscored_reason) or _describe_outcome(row)),
        "score": Score(value=row.get("score", math.nan), explanation="The weighted mean of the check scores."),
        **{f"check_{check['check_index']:02}": _build_check_score(check) for check in checks},
    }
    check_metadata = [_to_metadata(check, "message") for check in checks]
    return EvalSample(
        id=row["task_id"],
        epoch=1,
        input=_clean_text(episode.instruction) if episode and episode.instruction else row["task_id"],
        target="",
        messages=list(_iterate_messages(episode)) if episode else [],
        scores=scores,
        metadata=_to_metadata(row, "passed", "score") | {"checks": check_metadata},
        total_time=row.get("duration_s"),
    )


def _to_metadata(record: _Record, *omitted_keys: str) -> _Record:
    """Return `record` without `omitted_keys`, the run names and `task_id`, which the log has elsewhere."""
    redundant_keys = {"model", "group", "base_model", "task_id", *omitted_keys}
    return {key: value for key, value in record.items() if key not in redundant_keys}


def _describe_outcome(row: _Record) -> str:
    """Return a sentence that explains the `outcome` of the round `row`."""
    if row["outcome"] == "crashed":
        return f"Crashed before it was graded, which counts as a failure. {row.get('error', '')}".strip()
    if row["outcome"] == "undecided":
        return "Undecided: a required check has no verdict."
    if row.get("failed_checks") and "required_checks" in row:
        return f"Failed {row['failed_checks']} of {format_count(row['required_checks'], 'required check')}."
    return f"{row['outcome'].capitalize()}."


def _build_check_score(check: _Record) -> Score:
    """Return the verdict of `check` as a `Score`, explained by the check's family, role or exclusion, and message."""
    role = "excluded by the policy" if check.get("excluded") else check["role"]
    kind = describe_kind(check.get("name", ""))
    return Score(
        value=_to_score_value(check),
        explanation=f"{kind} ({role}). {check.get('message', '')}".strip(),
    )


def _to_score_value(record: _Record) -> str | float:
    """Return Inspect's value for `record["passed"]`. If it is unknown, return NaN, which Inspect's metrics skip."""
    if "passed" not in record:
        return math.nan
    return CORRECT if record["passed"] else INCORRECT


def _iterate_messages(episode: Episode) -> Iterator[ChatMessage]:
    """Yield the instruction of `episode`, then a tool call and its result for each step, without terminal escapes.

    A result is the step's stdout, followed by its stderr and its exit code unless they are empty or 0.
    """
    if episode.instruction:
        yield ChatMessageUser(content=_clean_text(episode.instruction), source="input")
    for index, step in enumerate(map(strip_step_escapes, episode.steps)):
        call = ToolCall(id=f"step_{index}", function=_TOOL_NAME, arguments={"cmd": _clean_text(step.action)})
        yield ChatMessageAssistant(content="", tool_calls=[call])
        parts = [step.stdout]
        if step.stderr:
            parts.append(f"[stderr] {step.stderr}")
        if step.exit_code:
            parts.append(f"[exit code {step.exit_code}]")
        output = _clean_text("\n".join(filter(None, parts)))
        yield ChatMessageTool(content=output, tool_call_id=call.id, function=_TOOL_NAME)


def _to_records(frame: pd.DataFrame) -> list[_Record]:
    """Return a dict for each row of `frame`, with text passed through `_clean_text`, and no key for a `pd.NA`."""
    keys = list(frame.columns)
    return [
        {
            key: _clean_text(value) if isinstance(value, str) else value
            for key, value in zip(keys, values, strict=True)
            if value is not pd.NA
        }
        for values in zip(*(frame[key].tolist() for key in keys), strict=True)
    ]


def _clean_text(text: str) -> str:
    """Return `text` without terminal escape sequences, and with "?" for a lone surrogate, which UTF-8 rejects."""
    return strip_escapes(text).encode(errors="replace").decode()
