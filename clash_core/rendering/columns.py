"""The heading and the value format of every result column, with one `Column` record for each key."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from clash_core.analysis.behaviors.rules import BEHAVIORS
from clash_core.analysis.failure_attribution import CAUSES
from clash_core.analysis.settings import METRIC_TITLES
from clash_core.formatting import format_dollars, format_p_value, humanize_identifier
from clash_core.scoring import families, task_ids
from clash_core.scoring.policy_names import POLICY_TITLES, SETS

UNKNOWN_TEXT = "–"  # an unknown value is never displayed as 0
_CSS_CLASS_BY_OUTCOME = frozendict(passed="good", failed="bad", crashed="bad")


def is_missing(value: object) -> bool:
    """Return whether `value` is None or NaN."""
    return value is None or (isinstance(value, float | np.floating) and math.isnan(value))


class NumberFormat(NamedTuple):
    """The display format of a numeric column."""

    pattern: str  # printf style, applied to the value multiplied by `scale`
    scale: float = 1
    formatter: Callable[[float], str] | None = None  # replaces `pattern` and `scale`
    is_count: bool = False  # whole values are exported as integers

    def format_value(self, value: Any) -> str:
        """Return `value` as text, or `UNKNOWN_TEXT` if it is None or NaN. A bare "-0.0" becomes "+0.0"."""
        if is_missing(value):
            return UNKNOWN_TEXT
        text = self.formatter(value) if self.formatter else self.pattern % float(value * self.scale)
        is_zero = not text.strip("-0.")
        return text.replace("-", "+") if is_zero else text

    def format_range(self, bounds: tuple[Any, Any]) -> str:
        """Return (low, high) `bounds` as in "12.5 to 14.0%", or as one value if both are formatted identically."""
        low_text, high_text = map(self.format_value, bounds)
        return low_text if low_text == high_text else f"{low_text.removesuffix('%')} to {high_text}"


COUNT = NumberFormat("", formatter=lambda count: f"{count:,.2f}".removesuffix(".00"), is_count=True)
PERCENT = NumberFormat("%.1f%%", 100)
POINTS = NumberFormat("%+.1f", 100)
UNSIGNED_POINTS = NumberFormat("%.2f", 100)
DECIMAL = NumberFormat("%.2f")
SIGNED_DECIMAL = NumberFormat("%+.2f")
MILLIONS = NumberFormat("%.2f", 1e-6, is_count=True)
DOLLARS = NumberFormat("", formatter=format_dollars)
P_VALUE = NumberFormat("", formatter=format_p_value)


class Column(NamedTuple):
    """The heading of a column and the formatter of its values."""

    title: str
    formatter: NumberFormat | Callable[[Any], str] = str
    sources: tuple[str, ...] = ()  # the keys of a derived column's inputs, whose values `formatter` takes as a tuple
    is_count: bool = False  # whether the columns in `sources` are counts
    get_css_class: Callable[[Any], str] | None = None  # "good", "bad" or "", which colors a non-missing value
    format_item: Callable[[Any], str] = str  # formats one item of a cell that has several, for its link

    @property
    def is_numeric(self) -> bool:
        """Whether the column displays numbers, which are right-aligned."""
        return isinstance(self.formatter, NumberFormat) or bool(self.sources)


def _format_boolean(value: Any) -> str:
    """Return "Yes" or "No"."""
    return "Yes" if value else "No"


def _capitalize_first_letter(text: str) -> str:
    return text[:1].upper() + text[1:]


def _format_coverage(counts: tuple[int, int]) -> str:
    """Return the actual and expected `counts` as "4 of 600", or the actual count alone if it is complete."""
    actual, expected = counts
    return f"{actual:,} of {expected:,}" if actual < expected else f"{actual:,}"


def _format_count_pair(counts: tuple[int, int]) -> str:
    """Return the two `counts` as "3 / 1,200"."""
    return f"{counts[0]:,} / {counts[1]:,}"


def _build_title_formatter(titles: Mapping[str, str]) -> Callable[[Any], str]:
    """Return a formatter that looks up an identifier in `titles`, and falls back to `humanize_identifier`."""
    return lambda identifier: titles.get(identifier) or humanize_identifier(identifier)


def _build_outcome_column(title: str) -> Column:
    """Return a column of outcomes or verdicts. A pass has the CSS class "good", and a failure or crash "bad"."""
    return Column(title, humanize_identifier, get_css_class=lambda outcome: _CSS_CLASS_BY_OUTCOME.get(outcome, ""))


def _build_range_column(
    title: str, number_format: NumberFormat, low_key: str = "ci_low", high_key: str = "ci_high"
) -> Column:
    """Return a derived column that displays the columns `low_key` and `high_key` as one range."""
    return Column(title, number_format.format_range, (low_key, high_key), is_count=number_format.is_count)


COLUMNS = {
    "a": Column("A"),
    "about": Column("About", humanize_identifier),
    "advice": Column("What to try"),
    "after": _build_outcome_column("Under the policy"),
    "agreement": Column("Agreement", PERCENT),
    "alpha": Column("Krippendorff's alpha", DECIMAL),
    "arm": Column("Domains", humanize_identifier),
    "asks": Column("Requirement"),
    "assumption": Column("Assumption"),
    "auditors": Column("Label, by auditor"),
    "audit_label": Column("Audit label"),
    "audited": Column("Flagged by the audit", _format_boolean),
    "audited_checks": Column("Flagged checks", COUNT),
    "b": Column("B"),
    "band": Column("Band", humanize_identifier),
    "base_model": Column("Model"),
    "baseline_fail_rate": Column("Baseline's failure rate", PERCENT),
    "before": _build_outcome_column("As published"),
    "behavior": Column("Behavior", _build_title_formatter({name: rule.title for name, rule in BEHAVIORS.items()})),
    "blocks": Column("Passes blocked", COUNT),
    "budget": Column("Step budget"),
    "calls": Column("Model calls", COUNT),
    "cap_hit_rate": Column("Hit the step cap", PERCENT),
    "case_count": Column("Identical cases", COUNT),
    "category": Column("Category", humanize_identifier),
    "cause": Column("Cause", _build_title_formatter({name: cause.title for name, cause in CAUSES.items()})),
    "ceiling": Column("Highest possible", DECIMAL),
    "change": Column("Change, points", POINTS),
    "check_id": Column("Audit id"),
    "check_index": Column("Check", COUNT),
    "check_pass_rate": Column("Checks passed", PERCENT),
    "checks": Column("Checks", COUNT),
    "checks_text": Column("Responsible checks"),
    "checks_total": Column("Checks", COUNT),
    "churn": Column("Rounds that change", PERCENT),
    "command": Column("Command"),
    "commonest": Column("Most common failures"),
    "compared": Column("Checks compared", COUNT),
    "conclusion": Column("Conclusion", humanize_identifier),
    "context": Column("Published", _format_boolean),
    "contrast_interval": _build_range_column("95% interval", SIGNED_DECIMAL, "contrast_low", "contrast_high"),
    "corpus": Column("Corpus"),
    "corrected_rate": Column("Corrected Pass Rate", PERCENT),
    "cost_per_solved": Column("USD per solved round", DOLLARS),
    "cost_usd": Column("Cost, USD", DOLLARS),
    "coverage": Column("Rounds", _format_coverage, ("rounds", "rounds_expected"), is_count=True),
    "crashed": Column("Crashed", COUNT),
    "criterion": Column("Criterion"),
    "declined": Column("Declined", COUNT),
    "demoted": Column("Excluded", _format_boolean),
    "detectable": Column("Minimum detectable difference, points", UNSIGNED_POINTS),
    "detectable_limit": Column("Detectable with unlimited repeats, points", UNSIGNED_POINTS),
    "did": Column("Effect, points", POINTS),
    "difference": Column("A − B, points", POINTS),
    "difference_interval": _build_range_column(
        "95% interval, points", POINTS, "difference_ci_low", "difference_ci_high"
    ),
    "dollar_interval": _build_range_column("95% interval", DOLLARS),
    "domain": Column("Domain", humanize_identifier),
    "domain_sd": Column("SD between domains, points", UNSIGNED_POINTS),
    "dose": Column("Gate", humanize_identifier),
    "effort": Column("Effort", humanize_identifier),
    "ending": Column("Stop reason", humanize_identifier),
    "error": Column("Error"),
    "estimated_difference": Column("Projected A − B, points", POINTS),
    "examples": Column(
        "Example episodes", lambda ids: ", ".join(map(task_ids.strip_prefix, ids)), format_item=task_ids.strip_prefix
    ),
    "excerpt": Column("Excerpt"),
    "fail_rate": Column("Failure rate", PERCENT),
    "fail_to_pass": Column("Fail to pass", COUNT),
    "failed": Column("Failed checks", COUNT),
    "failed_checks": Column("Failed checks", get_css_class=lambda checks: "bad" if checks else ""),
    "fails_reviewed": Column("Failed rounds reviewed", COUNT),
    "family": Column("Family", _build_title_formatter(families.TITLES)),
    "fault": Column("Fault"),
    "fault_count": Column("Faults", COUNT),
    "file": Column("File"),
    "finding": Column("Finding"),
    "first": Column("First ranking"),
    "first_match": Column("First match"),
    "first_outcome": _build_outcome_column("First grading"),
    "flipped": Column("Flipped by the policy", _format_boolean),
    "flipped_in": Column("Runs flipped", COUNT),
    "from_run": Column("From run"),
    "gained": Column("Gained", COUNT),
    "gap": Column("Easy − hard, points", POINTS),
    "gemini_label": Column("Gemini 3.1 Pro", humanize_identifier),
    "graded_by": Column("Graded by", humanize_identifier),
    "graded_pass_rate": Column("Graded rounds passed", PERCENT),
    "grader_faults": Column("Grader errors", COUNT),
    "group": Column("Group"),
    "half_width": Column("95% interval, ± points", UNSIGNED_POINTS),
    "if_independent": Column("Expected if independent", PERCENT),
    "input_tokens": Column("Input, M tokens", MILLIONS),
    "interval": _build_range_column("95% interval", PERCENT),
    "is_attainable": Column("Detectable", _format_boolean),
    "judge": Column("Judge"),
    "k": Column("k", COUNT),
    "kappa": Column("Kappa", DECIMAL),
    "kendall_tau_b": Column("Kendall tau-b", DECIMAL),
    "kind": Column("Kind", humanize_identifier),
    "label": Column("Label", humanize_identifier),
    "leak_count": Column("Leaks", COUNT),
    "lift": Column("Lift", DECIMAL),
    "lost": Column("Lost", COUNT),
    "matches": Column("Matches", COUNT),
    "mean_score": Column("Mean Score", PERCENT),
    "mean_steps": Column("Mean steps", DECIMAL),
    "meaning": Column("Meaning"),
    "message": Column("Judge's message"),
    "met": Column("Checks met", COUNT),
    "metric": Column("Measure", _build_title_formatter({str(key): title for key, title in METRIC_TITLES.items()})),
    "model": Column("Run"),
    "models": Column("Models", COUNT),
    "name": Column("Name"),
    "near_misses": Column("Near misses", COUNT),
    "neighbours": Column("Adjacent models"),
    "never_judged": Column("Nothing to judge", COUNT),
    "newly_failing": Column("Newly failing", COUNT),
    "newly_passing": Column("Newly passing", COUNT),
    "next_stage_cost_usd": Column("Next stage, USD", DOLLARS),
    "next_stage_rounds": Column("Next stage, rounds to run", COUNT),
    "next_stage_size": Column("Next sample size", COUNT),
    "note": Column("Note"),
    "number_interval": _build_range_column("95% interval", DECIMAL),
    "ocr": Column("Text only (OCR)", _format_boolean),
    "of_failures": Column("Share of failures", PERCENT),
    "only_a": Column("Only A passes", COUNT),
    "only_b": Column("Only B passes", COUNT),
    "opus_label": Column("Claude Opus 5.5", humanize_identifier),
    "outcome": _build_outcome_column("Outcome"),
    "outcome_a": _build_outcome_column("Run A"),
    "outcome_b": _build_outcome_column("Run B"),
    "output_tokens": Column("Output, M tokens", MILLIONS),
    "p": Column("p", P_VALUE),
    "p_adjusted": Column("Adjusted p", P_VALUE),
    "pass_all_k": Column("pass^k", PERCENT),
    "pass_at_k": Column("pass@k", PERCENT),
    "pass_rate": Column("Pass Rate", PERCENT),
    "pass_rate_with": Column("Pass Rate with it", PERCENT),
    "pass_rate_without": Column("Pass Rate without it", PERCENT),
    "pass_to_fail": Column("Pass to fail", COUNT),
    "passed": Column("Passed", COUNT),
    "passes_reviewed": Column("Passed rounds reviewed", COUNT),
    "peer_contrast": Column("Relative to peers", SIGNED_DECIMAL),
    "audited_span": Column("Audited models, same rounds"),
    "place": Column("Rank"),
    "points_interval": _build_range_column("95% interval, points", POINTS),
    "policy": Column("Policy", _build_title_formatter(POLICY_TITLES)),
    "positions": Column("Round positions"),
    "projection_interval": _build_range_column(
        "Projection, 95% interval", POINTS, "estimate_ci_low", "estimate_ci_high"
    ),
    "provider_impacted": Column("Provider errors", COUNT),
    "published_passes": Column("Models that pass the round, of 13", COUNT),
    "rank": Column("Rank", COUNT),
    "rank_at_worst": Column("Worst rank", COUNT),
    "rank_move": Column("Rank change", COUNT),
    "rank_range": _build_range_column("Rank", COUNT, "rank_best", "rank_worst"),
    "rate_a": Column("Run A", PERCENT),
    "rate_b": Column("Run B", PERCENT),
    "rate_when_judged": Column("Rate among judged", PERCENT),
    "reason": Column("Reason"),
    "reasoning_per_round": Column("Reasoning tokens per round", COUNT),
    "reasoning_share": Column("Reasoning share", PERCENT),
    "recommendation": Column("Recommendation", humanize_identifier),
    "reference_steps": Column("Reference steps", COUNT),
    "repeat_sd": Column("Repeat SD, points", UNSIGNED_POINTS),
    "repeats": Column("Repeats", COUNT),
    "required": Column("Required", COUNT),
    "required_repeats": Column("Repeats needed", COUNT),
    "residual": Column("Relative to run's rate, points", POINTS),
    "retention": Column("B's rate as a share of A's", PERCENT),
    "reviewer": Column("Reviewer"),
    "reviewers": Column("Reviewers", COUNT),
    "role": Column("Role", humanize_identifier),
    "rounds": Column("Rounds", COUNT),
    "rounds_gained": Column("Rounds gained", COUNT),
    "runs": Column("Runs", COUNT),
    "said": Column("Labels"),
    "seed": Column("Random seed"),
    "same_episodes": Column("Same episodes", _format_boolean),
    "sample": Column("Sample", _capitalize_first_letter),
    "sample_seed": Column("Sample seed", COUNT),
    "sample_size": Column("Sample size", COUNT),
    "score": Column("Score", PERCENT),
    "score_interval": _build_range_column("Score, 95% interval", PERCENT, "score_ci_low", "score_ci_high"),
    "se": Column("SE, points", UNSIGNED_POINTS),
    "second": Column("Second ranking"),
    "second_outcome": _build_outcome_column("Second grading"),
    "seeds": Column("Domains", COUNT),
    "self_consistency": Column("Unanimous", PERCENT),
    "set": Column("Set", _build_title_formatter({name: audit_set.title for name, audit_set in SETS.items()})),
    "set_aside": Column("Excluded", COUNT),
    "set_titles": Column("Sets"),
    "sha256": Column("SHA-256"),
    "share": Column("Share of rounds", PERCENT),
    "shared": Column("Labels compared", COUNT),
    "shared_rounds": Column("Shared rounds", COUNT),
    "solved_by": Column("Runs that pass", COUNT),
    "source": Column("Source"),
    "spearman": Column("Spearman", DECIMAL),
    "split": Column("Split votes", COUNT),
    "splits_fail": Column("Splits fail", PERCENT),
    "splits_pass": Column("Splits pass", PERCENT),
    "spread": Column("Spread, points", UNSIGNED_POINTS),
    "starting_rate": Column("Before your changes", PERCENT),
    "step": Column("Step", COUNT),
    "steps": Column("Steps", COUNT),
    "stratum": Column("Stratum", COUNT),
    "surface": Column("Surface", humanize_identifier),
    "swing": Column("Swing, points", UNSIGNED_POINTS),
    "task_id": Column("Round", task_ids.strip_prefix),
    "tercile": Column("Tercile", humanize_identifier),
    "tier": Column("Cause", humanize_identifier),
    "to_rerun_pair": Column("Crashes or provider errors, A / B", _format_count_pair, ("to_rerun_a", "to_rerun_b")),
    "to_run": Column("To run"),
    "undecided": Column("Undecided", COUNT),
    "undecided_in": Column("Runs undecided", COUNT),
    "uniform_half_width": Column("Uniform sample, ± points", UNSIGNED_POINTS),
    "unknown_rounds": Column("Unknown", COUNT),
    "unsure": Column("Unsure", COUNT),
    "unwinnable": Column("Unwinnable", _format_boolean),
    "used_every_step": Column("Failed rounds that used every step", PERCENT),
    "value": Column("Value"),
    "variant": Column("Variant", _capitalize_first_letter),
    "verdict": _build_outcome_column("Verdict"),
    "voted": Column("Checks with votes", COUNT),
    "votes": Column("Votes to pass"),
    "weight": Column("Weight", DECIMAL),
    "what": Column("Item"),
    "why": Column("Explanation", _capitalize_first_letter),
    "wrong_fails": Column("Wrong fails", PERCENT),
    "wrong_passes": Column("Wrong passes", PERCENT),
    **{band: Column(humanize_identifier(band), PERCENT) for band in ("easy", "mid", "hard")},
    **{f"in_{name}": Column(audit_set.title, COUNT) for name, audit_set in SETS.items()},
    **{name: Column(title, PERCENT) for name, title in POLICY_TITLES.items()},
    **{f"mean_score_{name}": Column(f"Mean Score, {title.lower()}", PERCENT) for name, title in POLICY_TITLES.items()},
    **{
        f"interval_{name}": _build_range_column("95% interval", PERCENT, f"{name}_low", f"{name}_high")
        for name in POLICY_TITLES
    },
    "clusters": Column("Independent units", COUNT),
    "emptied": Column("No check left", COUNT),
}
