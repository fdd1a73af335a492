"""The published models' gradings, rates and totals, and the settings under which upstream's figures hold."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cache

import numpy as np
lazy import pandas as pd

from clash_core.analysis.sample_estimates import format_policy_phrase
from clash_core.analysis.score_matrix import MatrixEntry
from clash_core.analysis.settings import AnalysisSettings
from clash_core.errors import Diagnostic
from clash_core.formatting import format_list
from clash_core.reference import facts
from clash_core.reference.benchmark import get_named_policy, get_v8_corpus
from clash_core.reference.gradings import get_bundled_gradings
from clash_core.reference.release import get_bundled_release
from clash_core.runs.collection import RunCollection
from clash_core.scoring.arrays import Array
from clash_core.scoring.grading import Grading
from clash_core.scoring.policy import Policy
from clash_core.scoring.policy_names import AS_PUBLISHED
from clash_core.scoring.scorer import Scorer

NO_CHECK_VERDICTS = Diagnostic(
    "published_verdicts_missing",
    "The published models' per-check verdicts are not bundled; download their runs to get them.",
)
# The codes of the warnings that downloading the published runs resolves. A page offers the download beside them.
DOWNLOAD_PROMPT_CODES = (NO_CHECK_VERDICTS.code, "published_rates_only", "no_published_verdicts")
_ENDING_BY_UPSTREAM_KEY = {
    "passed": "passed",
    "incomplete_required_submission": "incomplete submission",
    "missing_required_side_effect": "missing action",
    "reached_max_steps": "step cap",
    "empty_reply": "empty reply",
    "no_progress": "no progress",
    "ungraded": "crashed",
}
_JUDGE_TITLES = {
    "recorded": "As published",
    "gemini36": "Gemini 3.6 Flash, again",
    "sonnet5": "Claude Sonnet 5",
    "opus5": "Claude Opus 5",
}
_TEXT_COLUMNS = frozenset({"model", "effort", "family", "family_key", "judge", "ocr"})  # of the bundled CSV files


def get_published_gradings(downloaded: RunCollection) -> tuple[Grading, ...]:
    """Return one grading per audited model: its run in `downloaded` if there is one, else its bundled counts.

    One model was run twice. Its downloaded second run, which the audit used, replaces the bundled first run.
    """
    downloaded_by_name = {grading.name: grading for grading in downloaded.gradings}
    if facts.RERUN_MODEL in downloaded_by_name:
        downloaded_by_name[facts.FIRST_RUN] = downloaded_by_name[facts.RERUN_MODEL]
    return tuple(downloaded_by_name.get(grading.name, grading) for grading in get_bundled_gradings())


@cache
def count_passes_by_round() -> tuple[Array, int]:
    """Return how many audited models pass each v8 round as published, and the number of audited models."""
    gradings = get_bundled_gradings()
    passed = Scorer(gradings).compute_outcomes(get_named_policy()).passed.low.reshape(len(gradings), -1)
    return passed.sum(axis=0).astype(int), len(gradings)


def to_published_entry(entry: MatrixEntry, settings: AnalysisSettings, user_names: Collection[str]) -> MatrixEntry:
    """Return `entry` marked as published. If it is unscored, it quotes upstream's rate under `settings`, if any.

    Its name and group are made distinct from `user_names`, and an unscored reason says what upstream publishes.
    """
    if entry.unscored_reason and (rates := get_audited_rates(settings)):
        # The audit re-scored the second run of one model, so that row must not carry the first run's name.
        model = facts.RERUN_MODEL if entry.model == facts.FIRST_RUN else entry.model
        reason = Diagnostic(
            "published_rates_only",
            f"Only their rates are bundled {format_policy_phrase(settings.policy)}. "
            "For rounds, intervals and tests, download their runs.",
        )
        entry = replace(entry, model=model, upstream_rate=rates[model], unscored_reason=reason)
    elif entry.unscored_reason:
        if settings.policy.post_hoc:
            detail = "A custom policy has no published rates."
        else:
            detail = "Published rates cover all 600 rounds."
        entry = replace(entry, unscored_reason=Diagnostic(NO_CHECK_VERDICTS.code, f"{NO_CHECK_VERDICTS} {detail}"))
    name = get_display_name(entry.model, user_names)
    return replace(entry, name=name, group=name, is_published=True)


def get_skip_code(reason: str, default: str) -> str:
    """Return the code of `reason` if it is a `Diagnostic` in `DOWNLOAD_PROMPT_CODES`, and otherwise `default`."""
    return reason.code if isinstance(reason, Diagnostic) and reason.code in DOWNLOAD_PROMPT_CODES else default


def get_display_name(model: str, user_names: Collection[str]) -> str:
    """Return `model`, with "(published)" appended until it differs from all of `user_names`."""
    while model in user_names:
        model = f"{model} (published)"
    return model


def get_audited_rates(settings: AnalysisSettings) -> dict[str, float]:
    """Return upstream's Pass Rate, as a fraction, by model under the policy of `settings`.

    The result is empty for a custom policy, or unless `settings.keeps_all_rounds_and_votes`.
    """
    if settings.policy.post_hoc or not settings.keeps_all_rounds_and_votes:
        return {}
    percent_by_model = get_bundled_release().sensitivity[settings.policy.name].pass_percent
    return {model: round(percent / 100, 3) for model, percent in percent_by_model.items()}


def get_upstream_p(first: MatrixEntry, second: MatrixEntry, policy: Policy) -> float:
    """Return upstream's p-value for `first` against `second` under `policy`, or NaN if it published none."""
    if policy.post_hoc or not (first.is_published and second.is_published):
        return math.nan
    tests = get_bundled_release().sensitivity[policy.name].tests
    return next((test.p for test in tests if {test.a, test.b} == {first.model, second.model}), math.nan)


@cache
def describe_unaudited_models() -> Diagnostic:
    """Return a warning that names the leaderboard models that the audit omits. They make the two rankings differ."""
    audited = get_bundled_release().sensitivity[AS_PUBLISHED].pass_percent
    rows = [row for row in facts.read_rows("leaderboard") if row["effort"] == "high" and row["model"] not in audited]
    leader, *others = sorted(rows, key=lambda row: -float(row["pass_all"]))
    return Diagnostic(
        "unaudited_models",
        f"The {len(audited)} audited models do not include the paper's leader, {leader['model']} "
        f"({float(leader['pass_all']):.1f}% as published, on {leader['step_budget']} steps), or "
        f"{format_list([row['model'] for row in others])}.",
    )


def load_leaderboard() -> pd.DataFrame:
    """Return the paper's leaderboard, one row per model and effort, by descending Pass Rate. Rates are fractions."""
    rows = _load_frame("leaderboard").sort_values("pass_all", ascending=False, kind="stable")
    return pd.DataFrame(
        {
            "base_model": rows["model"],
            "effort": rows["effort"],
            "pass_rate": rows["pass_all"] / 100,
            "se": rows["se_all"] / 100,
            "mean_score": rows["mean_score"] / 100,
            "budget": rows["step_budget"].astype(str),
            "ocr": rows["ocr"] == "true",
            "cost_usd": rows["cost_usd"],
        }
    )


def get_upstream_totals(
    kind: str, settings: AnalysisSettings, user_names: Collection[str], downloaded_names: Collection[str]
) -> tuple[pd.DataFrame, list[Diagnostic]]:
    """Return the per-model table that `_TOTALS_BUILDERS[kind]` builds, with names distinct from `user_names`.

    "families" and "endings" omit the models in `downloaded_names`. The table is empty unless `settings` ranks the
    published models with the user's runs. It is empty, with a warning, if `settings` filters rounds or excludes checks,
    except that "costs" allows a built-in policy.
    """
    rows = _TOTALS_BUILDERS[kind](settings)
    omits_downloaded = bool(downloaded_names) and kind in ("families", "endings")
    if omits_downloaded:
        rows = rows[~rows["model"].isin(list(downloaded_names))]
    rows = rows.assign(model=[get_display_name(model, user_names) for model in rows["model"]])
    if settings.published != "compared" or rows.empty:
        return rows.head(0), []
    is_policy_supported = settings.policy.is_empty or (kind == "costs" and not settings.policy.post_hoc)
    if settings.keeps_all_rounds_and_votes and is_policy_supported:
        return rows, []
    subject = "The published models that are not downloaded" if omits_downloaded else "The published models"
    scope = "under its six policies" if kind == "costs" else "as published"
    message = f"{subject} are left out: upstream gives these figures only {scope}, on all 600 rounds."
    return rows.head(0), [Diagnostic("published_totals_unavailable", message)]


def load_judge_study() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each judge's agreement with the published verdicts, and each model's rates under each judge.

    Both are from upstream's study of other judges. The second has `model`, `judge`, `pass_rate`, `mean_score` and
    `rank`.
    """
    agreement = _load_frame("judge_agreement").replace({"judge": _JUDGE_TITLES})
    agreement = agreement.rename(columns={"rank_rho": "spearman"}).drop(columns="scored")
    rates = _load_frame("judge_ablation").replace({"judge": _JUDGE_TITLES})
    rates = rates.assign(pass_rate=rates["pass_pct"] / 100, mean_score=rates["mean_score"] / 100)
    return agreement, rates[["model", "judge", "pass_rate", "mean_score", "rank"]]


@cache
def _load_frame(name: str) -> pd.DataFrame:
    """Return the bundled table `name`. Columns outside `_TEXT_COLUMNS` are numeric, with NaN for an empty cell."""
    frame = pd.DataFrame(list(facts.read_rows(name)))
    return frame.assign(**{key: pd.to_numeric(frame[key]) for key in frame.columns if key not in _TEXT_COLUMNS})


def _build_family_totals(_: AnalysisSettings) -> pd.DataFrame:
    """Return upstream's counts of required and of failed checks, by model and family."""
    rows = _load_frame("failure_families").rename(columns={"total": "required"})
    return rows[["model", "family", "required", "failed"]]


def _build_ending_totals(_: AnalysisSettings) -> pd.DataFrame:
    """Return upstream's breakdown of how episodes ended, and the mean step count, by model."""
    return _load_frame("stop_reasons").rename(columns=_ENDING_BY_UPSTREAM_KEY | {"steps_mean": "mean_steps"})


def _build_effort_totals(_: AnalysisSettings) -> pd.DataFrame:
    """Return the leaderboard rows that have a published reasoning token count, with that count per round."""
    leaderboard = load_leaderboard().sort_index()
    rows = leaderboard.assign(model=leaderboard["base_model"])
    rows = rows.merge(_load_frame("reasoning_tokens"), on=["model", "effort"])
    return rows.assign(rounds=len(get_v8_corpus().task_id)).rename(columns={"tokens_per_round": "reasoning_per_round"})


def _build_cost_totals(settings: AnalysisSettings) -> pd.DataFrame:
    """Return upstream's cost and token totals by model. Passed rounds are counted under the policy of `settings`.

    `cost_per_solved` is the cost per passed round, and `reasoning_share` is a share of `output_tokens`. `output_tokens`
    is the visible tokens, plus the reasoning tokens where upstream reports them separately. Any other unpublished
    figure is NaN.
    """
    rates = get_audited_rates(settings)
    round_count = len(get_v8_corpus().task_id)
    rows = []
    for cost in get_bundled_release().costs:
        passed_count: float = cost.passed
        if settings.policy.excluded_checks:
            # A rate given to 0.1% identifies one count out of 600 rounds.
            passed_count = np.rint(rates.get(cost.model, math.nan) * round_count)
        cost_usd = math.nan if cost.cost_usd is None else cost.cost_usd
        reasoning_tokens = math.nan if cost.reasoning_tokens is None else cost.reasoning_tokens
        output_tokens = cost.visible_tokens + (cost.reasoning_tokens or 0)
        rows.append(
            {
                "model": cost.model,
                "cost_per_solved": cost_usd / passed_count,
                "cost_usd": cost_usd,
                "passed": passed_count,
                "input_tokens": cost.input_tokens,
                "output_tokens": output_tokens,
                "reasoning_share": reasoning_tokens / output_tokens,
                "calls": cost.calls,
                "rounds": round_count,
            }
        )
    return pd.DataFrame(rows)


_TOTALS_BUILDERS = {
    "families": _build_family_totals,
    "endings": _build_ending_totals,
    "efforts": _build_effort_totals,
    "costs": _build_cost_totals,
}
