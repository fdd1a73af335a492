"""The notebook API. `data` is paths, verdict DataFrames or the result of `load`. Most functions return a DataFrame.

If `data` is None, the published models are used. `**options` takes the keys of `Options`. `prices` has, by model, the
input and output prices in US dollars per million tokens, optionally followed by the cache read and write prices. An
analysis puts text in the DataFrame's `.attrs`: a one-sentence `answer`, the table's captions as `notes`, and
`warnings`. An invalid file or value raises `InputError`, and an unknown option name raises `TypeError`.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, Unpack, cast

import pandas as pd

from clash_core.analysis import topics
from clash_core.analysis.annotations import regrading
from clash_core.analysis.annotations.reviewer_agreement import compute_reviewer_agreement
from clash_core.analysis.annotations.second_gradings import SECOND_JUDGE_BIAS, build_regrade_tables
from clash_core.analysis.comparison.ablation import build_results_table
from clash_core.analysis.comparison.all_pairs import compare_runs
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes import round_view
from clash_core.analysis.episodes.reference_solutions import replay_reference_solutions
from clash_core.analysis.episodes.search import search_episodes
from clash_core.analysis.episodes.task_validation import validate_tasks
from clash_core.analysis.options import Options, apply_run_edits, build_context
from clash_core.analysis.planning.harness_commands import PAPER_EFFORT, HarnessConfig
from clash_core.analysis.planning.sample_plan import PlanRequest, build_plan
from clash_core.analysis.results import AnalysisResult
from clash_core.analysis.scores import run_scores
from clash_core.analysis.settings import METRIC_TITLES, Metric
from clash_core.errors import InputError
from clash_core.formatting import quote_value
from clash_core.rendering import round_text
from clash_core.rendering.exports import typed_frames
from clash_core.rendering.exports.verdict_export import build_verdict_frame
from clash_core.rendering.progress_bar import show_progress
from clash_core.rendering.round_html import STYLE, RoundRenderer
from clash_core.review.judge.judge import Judge, read_prompt
from clash_core.review.labels import read_label_files
from clash_core.runs.collection import RunCollection
from clash_core.runs.loading import load_paths
from clash_core.scoring.policy import Policy
from clash_core.specs.structural_faults import PAPER_STEP_BUDGET
from clash_core.workspace.loading import load_workspaces

type DataItem = str | os.PathLike[str] | pd.DataFrame
type Data = DataItem | Iterable[DataItem] | RunCollection


class JudgeOptions(TypedDict, total=False):
    """The keyword arguments that configure a judge."""

    base_url: str
    prompt: str | Path  # the path of a prompt file
    concurrency: int
    timeout: float  # in seconds, for each request
    temperature: float
    yes: bool  # skips the confirmation prompt


class RegradeOptions(JudgeOptions, total=False):
    """The judge's keyword arguments, and those of `Options` that the `regrade` command has."""

    policy: str | Path | Policy
    labels: Mapping[str, str]
    groups: Mapping[str, Sequence[str]]
    join: Sequence[Sequence[str]]
    trust_indices: bool
    data_dir: str | Path | None


class Comparison(NamedTuple):
    """The result of `compare`."""

    runs: pd.DataFrame
    pairs: pd.DataFrame


class Evidence:
    """The result of `show`. It renders as HTML in a notebook and as text in `print`; `episodes` has its records."""

    def __init__(self, views: Sequence[round_view.RoundView]) -> None:
        self._views = views
        self.episodes: list[dict[str, Any]] = round_text.build_round_records(views)["episodes"]

    def markdown(self) -> str:
        """Return the round as Markdown."""
        return "\n".join(map(round_text.render_markdown, self._views))

    def __repr__(self) -> str:
        return "\n".join(map(round_text.render_text, self._views))

    def _repr_html_(self) -> str:
        return f"<style>{STYLE}</style>" + "".join(RoundRenderer(view).render_all() for view in self._views)


def load(data: Data, *, tokens: bool = False, skip_bad_files: bool = False) -> RunCollection:
    """Return the runs in `data`, loaded once for use in many calls. If `tokens`, token usage is read too.

    An invalid file raises `InputError`. With `skip_bad_files`, it is listed in `.load_report.errors` instead. A
    `RunCollection` is returned as it is.
    """
    if isinstance(data, RunCollection):
        return data
    items = [data] if isinstance(data, str | os.PathLike | pd.DataFrame) else list(data)
    frames = [item for item in items if isinstance(item, pd.DataFrame)]
    paths = [item for item in items if not isinstance(item, pd.DataFrame)]
    stored, other_paths = load_workspaces(paths, should_read_tokens=tokens)
    collection = load_paths(other_paths, frames, should_read_tokens=tokens, base_collection=stored)
    if collection.load_report.errors and not skip_bad_files:
        raise InputError("\n".join(collection.load_report.format_errors()), "load_failed")
    return collection


def load_rounds(data: Data | None = None, **options: Unpack[Options]) -> pd.DataFrame:
    """Return one row per run and round. `passed` follows the policy, and is `pd.NA` if the round is undecided."""
    return typed_frames.build_round_frame(_load_context(data, options))


def load_checks(data: Data | None = None, **options: Unpack[Options]) -> pd.DataFrame:
    """Return one row per run and check. `passed` is the recorded verdict, and `excluded` follows the policy."""
    return typed_frames.build_check_frame(_load_context(data, options))


def load_steps(data: Data | None = None, **options: Unpack[Options]) -> pd.DataFrame:
    """Return one row per step in `data`, with its text as recorded. Rounds that `options` drop are omitted."""
    return typed_frames.build_step_frame(_load_context(data, options))


def score(data: Data | None = None, **options: Unpack[Options]) -> pd.DataFrame:
    """Return one row of scores per run in `data`. Rates are fractions; unknown is NaN, explained in column `note`."""
    return _to_frame(run_scores.score_runs(_load_context(data, options)))


def compare(
    data: Data | None = None,
    *,
    metric: Metric = "pass_rate",
    prices: Mapping[str, Sequence[float]] | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Return intervals and rank ranges of `metric` in `.runs`, and paired tests on shared rounds in `.pairs`.

    With `baseline`, only the pairs that include that group or run are tested. A pair with a sampled run gets an
    estimate of its difference on all 600 rounds instead of a test. `prices` adds the cost of enlarging that sample.
    """
    if metric not in METRIC_TITLES:
        raise InputError(f"metric must be {' or '.join(METRIC_TITLES)}, got {quote_value(metric)}.", "unknown_metric")
    result = compare_runs(
        _load_context(data, options, prices, should_read_tokens=bool(prices)), metric, options.get("baseline")
    )
    return Comparison(_to_frame(result, "runs"), _to_frame(result, "pairs"))


def analyze(
    topic: str,
    data: Data | None = None,
    *,
    table: str = "rows",
    run: str | None = None,
    prices: Mapping[str, Sequence[float]] | None = None,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Return one `table` of the analysis `topic`, for the runs in `data` or only for the run or group `run`.

    `.attrs["tables"]` lists the keys of all tables of the topic, and `.attrs["warnings"]` says what was omitted.
    """
    context = _load_context(data, options, prices, should_read_tokens=topics.get_topic(topic).needs_tokens)
    return _to_frame(topics.analyze_topic(topic, context, run or ""), table)


def paper_table(
    data: Data | None = None,
    *,
    k: int | None = None,
    prices: Mapping[str, Sequence[float]] | None = None,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Return one row per group in `data`: its rates and intervals, and pass@`k` and pass^`k` over its repeats.

    With `baseline`, each row also has its paired difference from that group. With `prices`, it has its cost per run.
    """
    return _to_frame(build_results_table(_load_context(data, options, prices, should_read_tokens=bool(prices)), k))


def plan_sample(
    size: int | None = None,
    seed: int = 0,
    *,
    precision: float | None = None,
    split_file: str | os.PathLike[str] | None = None,
    provider: str = "",
    model: str = "",
    effort: str = PAPER_EFFORT,
    out_dir: str | os.PathLike[str] = "",
    data: Data | None = None,
    cost_of: str = "",
    prices: Mapping[str, Sequence[float]] | None = None,
    gain: float | None = None,
    table: str = "rounds",
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Plan a run of `size` rounds, or of enough rounds for ± `precision` points, and return one `table` of the plan.

    The tables are:
    - "rounds": the task ids, in the order that `seed` selects. They are also written to `split_file`, if it is given.
    - "rows": the precision and cost of the planned run. "sizes" has them for several sizes.
    - "repeats": how many repeats detect a gain of `gain` points. It needs a baseline in `data`.

    The cost is that of `cost_of`: a published model, or a group in `data` at `prices`. `.attrs["commands"]` has the
    harness commands for `provider`, `model`, `effort` and `out_dir`.
    """
    harness = HarnessConfig(provider, model, effort, os.fspath(out_dir))
    request = PlanRequest(size, precision, seed, gain, cost_of, Path(split_file) if split_file else None, harness)
    plan = build_plan(_load_context(data, options, prices, should_read_tokens=bool(prices)), request)
    frame = _to_frame(plan.result, table)
    frame.attrs["commands"] = plan.result.metadata["commands"]
    if request.split_file:
        plan.write_split_file(request.split_file)
    return frame


def check_task(
    data: Data,
    *,
    table: str = "tasks",
    budget: int = PAPER_STEP_BUDGET,
    judge: str = "",
    **judge_options: Unpack[JudgeOptions],
) -> pd.DataFrame:
    """Validate the task specs in `data`, and return the `table` "tasks", "leaks", "faults", "reference" or "inventory".

    `budget` is the step limit of a round. The model `judge`, if given, grades the reference solutions' judged checks.
    That prompts for confirmation of the cost, unless `yes` is true.
    """
    _check_option_names("check_task", judge_options, JudgeOptions.__optional_keys__)
    client = _create_judge(judge, judge_options) if judge else None
    confirm = partial(_confirm_cost, assume_yes=judge_options.get("yes", False))
    replay = partial(replay_reference_solutions, judge=client, confirm=confirm)
    frame = _to_frame(validate_tasks(load(data), budget, replay=replay), table)
    if client:
        frame.attrs["warnings"] += client.get_warnings()
    return frame


def regrade(
    data: Data,
    judge: str,
    *,
    only_faults: bool = False,
    run: str | Sequence[str] = (),
    **options: Unpack[RegradeOptions],
) -> pd.DataFrame:
    """Return the verdict table of `data` as graded by the model `judge`. Pass it to any function along with the runs.

    `run` selects runs or groups, and `only_faults` the checks with a grader error. `.attrs["comparison"]` has a record
    for each pair of gradings, with their agreement and their Pass Rates under `policy`. The cost must be confirmed at a
    prompt, unless `yes` is true.
    """
    _check_option_names("regrade", options, RegradeOptions.__optional_keys__)
    judge_keys = JudgeOptions.__optional_keys__
    judge_options = cast(JudgeOptions, {key: value for key, value in options.items() if key in judge_keys})
    run_options = cast(Options, {key: value for key, value in options.items() if key not in judge_keys})
    context = _load_context(data, run_options)
    gradings = regrading.find_gradings_to_regrade(context, [run] if isinstance(run, str) else run)
    client = _create_judge(judge, judge_options)
    confirm = partial(_confirm_cost, assume_yes=judge_options.get("yes", False))
    with show_progress("Replaying, then judging", "steps") as progress:
        regraded, warnings = regrading.regrade_runs(
            context, gradings, client, confirm, only_grader_errors=only_faults, progress=progress
        )
    frame = build_verdict_frame(regraded)
    tables = build_regrade_tables(context, regraded)
    comparison = tables[0].frame.to_dict("records") if tables else []
    frame.attrs = {"warnings": [*warnings, SECOND_JUDGE_BIAS], "comparison": comparison}
    return frame


def labels(files: str | Path | Sequence[str | Path], *, table: str = "pairs") -> pd.DataFrame:
    """Return one `table` of the agreement between the reviewers in the labels `files`, and with the audit.

    `table` is "pairs", "audit", "disagreements" or "audit_disagreements".
    """
    paths = [files] if isinstance(files, str | Path) else files
    return _to_frame(compute_reviewer_agreement(read_label_files(paths)), table)


def show(data: Data | None, task_id: str, *, run: str | Sequence[str] = (), **options: Unpack[Options]) -> Evidence:
    """Return the round `task_id` with its episodes in the runs named by `run`, or by default in all runs."""
    run_names = [run] if isinstance(run, str) else run
    return Evidence(round_view.build_round_views(_load_context(data, options), task_id, run_names))


def search(data: Data | None, text: str, *, run: str | Sequence[str] = (), **options: Unpack[Options]) -> pd.DataFrame:
    """Return one row for each episode whose steps, grader messages or error contain `text`, ignoring case.

    `run` selects runs or groups. Every round is searched, even one that `options` drop from the scores.
    """
    context = _load_context(data, options)
    run_names = [run] if isinstance(run, str) else run
    table = search_episodes(context, round_view.select_gradings(context, run_names), text)
    return _to_frame(AnalysisResult(table.title, [table], table.summary))


def verdict_table(data: Data, **options: Unpack[Options]) -> pd.DataFrame:
    """Return the runs in `data` as one verdict table, in which every cell is a string.

    Of `options`, only `labels`, `groups`, `join` and `trust_indices` apply. The others are ignored.
    """
    return build_verdict_frame(apply_run_edits(load(data), options))


def _check_option_names(function_name: str, names: Iterable[str], known_names: frozenset[str]) -> None:
    """Raise `TypeError` if one of `names`, the keyword arguments of `function_name`, is not in `known_names`."""
    if unknown_names := sorted(set(names) - known_names):
        raise TypeError(f"{function_name} has no option {unknown_names[0]!r}.")


def _create_judge(model: str, options: JudgeOptions) -> Judge:
    """Return the client of the judge `model`, with the prompt read from the file in `options`. `yes` is ignored."""
    arguments: dict[str, Any] = {key: value for key, value in options.items() if key not in ("prompt", "yes")}
    return Judge(model, prompt=read_prompt(options.get("prompt")), **arguments)


def _confirm_cost(cost_estimate: str, *, assume_yes: bool) -> None:
    """Raise `InputError` unless `assume_yes` is true or the user accepts `cost_estimate` at a prompt."""
    with suppress(EOFError, OSError, NotImplementedError):  # standard input is not interactive
        if assume_yes or input(f"{cost_estimate} Continue? [y/N] ").strip().lower() in ("y", "yes"):
            return
    message = f"{cost_estimate} No judge was called. Pass yes=True to continue without confirmation."
    raise InputError(message, "not_confirmed")


def _load_context(
    data: Data | None,
    options: Options,
    prices: Mapping[str, Sequence[float]] | None = None,
    *,
    should_read_tokens: bool = False,
) -> AnalysisContext:
    """Return the analysis context for `data` under `options`, or for the published models if `data` is None."""
    collection = None if data is None else load(data, tokens=should_read_tokens)
    return build_context(collection, options, prices)


def _to_frame(result: AnalysisResult, table_key: str = "") -> pd.DataFrame:
    """Return the table `table_key` of `result`, by default the first, with the result's text in `.attrs`.

    `.attrs` has `answer`, `warnings`, `notes` (the table's captions) and `tables` (the keys of all tables). It also has
    `methods` (a paragraph for a paper) and `bibtex` if `result` has them.
    """
    table = result[table_key] if table_key else result.tables[0]
    frame = pd.DataFrame(table.export_columns)
    frame.attrs = {"answer": result.answer, "notes": table.captions, "warnings": list(result.warnings)}
    frame.attrs |= {key: result.metadata[key] for key in ("methods", "bibtex") if key in result.metadata}
    frame.attrs["tables"] = [sibling.key for sibling in result.tables]
    return frame
