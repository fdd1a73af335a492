"""The test of one pair, repeated under each policy, each treatment of rounds and votes, and each other judge."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
lazy import pandas as pd

from clash_core.analysis.annotations.second_gradings import SECOND_JUDGE_BIAS
from clash_core.analysis.comparison.pair_family import PairFamily, adjust_p_in_family
from clash_core.analysis.comparison.paired_differences import (
    NOT_TESTED,
    SIGNIFICANT,
    classify_tests,
    compute_paired_differences,
    describe_findings,
    find_testable_entries,
)
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.published import published_models
from clash_core.analysis.results import SEVERAL_POLICIES, ResultTable, to_columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.settings import Metric
from clash_core.formatting import format_count, format_list
from clash_core.reference.benchmark import get_named_policy
from clash_core.scoring.arrays import TOLERANCE, Array, Bounds
from clash_core.scoring.grading import Grading
from clash_core.scoring.policy_names import AS_PUBLISHED, POLICIES, POLICY_TITLES
from clash_core.stats.multiplicity import adjust_bonferroni

_AS_RECORDED = "as recorded"
_SETTINGS_BY_VARIANT: frozendict[str, dict[str, Any]] = frozendict(
    {
        _AS_RECORDED: {},
        "without unwinnable rounds": {"without_unwinnable": True},
        "split votes fail": {"split_votes": "fail"},
        "split votes pass": {"split_votes": "pass"},
    }
)
_STATISTIC_KEYS = (
    *("rounds", "rate_a", "rate_b", "difference", "difference_min", "difference_max"),
    *("ci_low", "ci_high", "p", "p_adjusted"),
)
# The values of the column `source`. It is empty in a row without statistics.
_COMPUTED = "ours"
_UPSTREAM_RATES = "upstream's rates"
_UPSTREAM_TEST = "upstream's rates and McNemar test"

type _GradingsByVariant = dict[str, list[Grading]]


def build_robustness_table(
    context: AnalysisContext, pair: ScoreMatrix, metric: Metric, family: PairFamily
) -> ResultTable:
    """Return the cached table that repeats the test of the two entries of `pair` under each policy and variant.

    A variant is a key of `_SETTINGS_BY_VARIANT`, or another judge's gradings. A split vote is a verdict on which the
    judge's votes disagreed. A case is one policy with one variant. Every case uses the same `metric` and method, and
    corrects p for the pairs in `family`. Cases with identical statistics share a row.
    """
    # Every named policy is a case, so a switch between them leaves the table unchanged.
    if context.settings.policy.name in POLICIES:
        context = context.replace_settings(AS_PUBLISHED)
    gradings = tuple(entry.grading for entry in pair.entries)
    key = ("robustness", context.settings, gradings, tuple(pair.names), metric, family)
    # The cases of all pairs share a second cache, so that their matrices are reused and do not evict the caller's.
    unselected = replace(context, selected_gradings=None, selected_rows=None)
    case_context = replace(context, cache=unselected.get_or_compute("robustness_cache", dict))
    return context.get_or_compute(key, lambda: _build_uncached_table(case_context, pair, metric, family))


def _build_uncached_table(
    context: AnalysisContext, pair: ScoreMatrix, metric: Metric, family: PairFamily
) -> ResultTable:
    """Return the table "robustness": a row for each distinct case of `pair`, with its conclusion, and a summary."""
    judge_variants = _find_judge_variants(context, pair)
    # Score only the runs that the tests use. `without_emptied` needs all of them, because it drops each round
    # that the policy leaves with no required check in any run.
    if not context.settings.without_emptied:
        used_gradings = {entry.grading for entry in pair.entries}.union(*family.other_pairs, *judge_variants.values())
        entries = [entry for entry in context.matrix.entries if not used_gradings.isdisjoint(entry.gradings)]
        context = context.select_gradings([grading for entry in entries for grading in entry.gradings])
    frame = pd.DataFrame(list(_generate_case_rows(context, pair, metric, judge_variants, family)))
    frame = frame.reindex(columns=list(dict.fromkeys([*frame.columns, *_STATISTIC_KEYS])))
    conclusions = classify_tests(frame["p"].to_numpy(), frame["p_adjusted"].to_numpy())
    frame = frame.assign(family_size=family.size, method=context.settings.method, conclusion=conclusions)
    frame["finding"] = describe_findings(frame.assign(a=pair.names[0], b=pair.names[1]), conclusions)

    notes = [
        f"In every row, adjusted p corrects for the same {format_count(family.size, 'pair')}.",
        context.describe_method(),
    ]
    if (frame["p"].notna() & frame["p_adjusted"].isna()).any():
        notes.append("Upstream's p is from an uncorrected McNemar test, so it decides no row under this method.")
    if judge_variants:
        notes.append(SECOND_JUDGE_BIAS)
    if len(frame) < frame["policy"].nunique() * len(_SETTINGS_BY_VARIANT):
        notes.append("A case that is not listed would change no round, or needs verdicts or votes that a run lacks.")
    display_keys = ["policy", "variant", "finding", "difference", "points_interval", "p", "p_adjusted"]
    display_keys += ["rate_a", "rate_b", "rounds"]
    if frame["source"].isin([_UPSTREAM_RATES, _UPSTREAM_TEST]).any():
        display_keys.append("source")
    distinct_cases = _collapse_identical_cases(frame)
    if len(distinct_cases) < len(frame):
        display_keys.insert(2, "case_count")
        notes.append(
            f"Of {len(frame):,} cases, those with identical results are listed and counted once, under the first. "
            "Exports name the others."
        )
    return ResultTable(
        key="robustness",
        title="Does the conclusion hold?",
        columns=to_columns(distinct_cases),
        display_keys=display_keys,
        notes=notes,
        summary=_summarize_cases(frame, distinct_cases, *pair.names),
        run_names=list(pair.names),
        is_pair=True,
        policy=SEVERAL_POLICIES,
    )


def _find_judge_variants(context: AnalysisContext, pair: ScoreMatrix) -> _GradingsByVariant:
    """Return the two gradings to compare for each other judge of either run of `pair`, by the variant's name.

    A run that the judge did not grade keeps its grading in `pair`. Reviewers are not a judge. The result is empty if
    `pair` has averaged repeats, or two gradings of one run.
    """
    a, b = (entry.grading for entry in pair.entries)
    if a.run.id == b.run.id or any(len(entry.gradings) > 1 for entry in pair.entries):
        return {}
    candidates = [
        grading
        for grading in context.user_gradings
        if grading not in (a, b) and grading.verdicts.second_opinion != "reviewers"
    ]
    a_by_judge = _index_gradings_by_judge(grading for grading in candidates if grading.run.id == a.run.id)
    b_by_judge = _index_gradings_by_judge(grading for grading in candidates if grading.run.id == b.run.id)
    variants = {}
    for judge in a_by_judge | b_by_judge:
        label = judge
        if judge not in b_by_judge:
            label += ", for A only"
        if judge not in a_by_judge:
            label += ", for B only"
        variants[f"another judge ({label})"] = [a_by_judge.get(judge, a), b_by_judge.get(judge, b)]
    return variants


def _index_gradings_by_judge(gradings: Iterable[Grading]) -> dict[str, Grading]:
    """Return `gradings` by their judge's name. A judge's later gradings are numbered, as in "gpt, grading 2"."""
    counts_by_judge = Counter[str]()
    gradings_by_label = {}
    for grading in gradings:
        judge = grading.judge or "not named"
        counts_by_judge[judge] += 1
        label = judge if counts_by_judge[judge] == 1 else f"{judge}, grading {counts_by_judge[judge]}"
        gradings_by_label[label] = grading
    return gradings_by_label


def _generate_case_rows(
    context: AnalysisContext, pair: ScoreMatrix, metric: Metric, judge_variants: _GradingsByVariant, family: PairFamily
) -> Iterator[dict[str, object]]:
    """Yield a row for each policy and variant that applies to `pair`. Every policy has a row, tested or not.

    A row has `policy`, `variant`, `source`, and any columns of `compute_paired_differences` with `p_adjusted`. A policy
    that cannot score the pair has upstream's statistics, if published. "without unwinnable rounds" is omitted where it
    removes no round.
    """
    is_testable = bool(find_testable_entries(context, pair, metric).all())
    row_by_grading = {entry.grading: row for row, entry in enumerate(context.matrix.entries)}
    rows = np.array([row_by_grading[entry.grading] for entry in pair.entries])
    other_rows = np.array([(row_by_grading[a], row_by_grading[b]) for a, b in family.other_pairs], int).reshape(-1, 2)
    policies = {policy.name: policy for policy in (*map(get_named_policy, POLICIES), context.settings.policy)}
    for policy in policies.values():
        full_round_count = 0
        for variant in (*_SETTINGS_BY_VARIANT, *judge_variants):
            case: dict[str, object] = {"policy": policy.name, "variant": variant}
            settings = _SETTINGS_BY_VARIANT.get(variant, {})
            case_context = context.replace_settings(policy=policy, **settings)
            values = case_context.matrix.get_values(metric)
            if variant in judge_variants:
                values = _substitute_gradings(case_context, metric, rows, judge_variants[variant])
            columns = compute_paired_differences(
                values.select(rows[:1]), values.select(rows[1:]), context.cluster_starts, is_testable, family.size
            )
            statistics = {key: column[0] for key, column in columns.items()}
            is_redundant = "without_unwinnable" in settings and statistics["rounds"] == full_round_count
            if statistics["rounds"] and not is_redundant:
                p_adjusted = adjust_p_in_family(
                    statistics["p"], values, other_rows, context.cluster_starts, family.size
                )
                yield {**case, **statistics, "p_adjusted": p_adjusted, "source": _COMPUTED}
            elif variant == _AS_RECORDED:
                case["source"] = ""
                case_pair = case_context.matrix.select_rows(rows)
                if metric == "pass_rate" and case_pair.is_complete.all() and (case_pair.names == pair.names).all():
                    case |= _get_upstream_statistics(case_context, case_pair, family)
                yield case
            full_round_count = full_round_count or statistics["rounds"]


def _collapse_identical_cases(cases: pd.DataFrame) -> pd.DataFrame:
    """Return the first of each set of `cases` with equal statistics, with the others named in `identical_cases`.

    The column `case_count` has the size of the set. Only cases with computed statistics are merged.
    """
    statistics = cases[list(_STATISTIC_KEYS)].astype(float).round(12)
    set_ids = statistics.groupby(list(_STATISTIC_KEYS), dropna=False, sort=False).ngroup()
    # A case without statistics equals no other.
    set_ids = set_ids.where(cases["source"] == _COMPUTED, pd.Series(-1 - np.arange(len(cases)), cases.index))
    is_duplicate = set_ids.duplicated()
    labels = cases["policy"].map(POLICY_TITLES) + ", " + cases["variant"]
    identical_cases = ["; ".join(labels[is_duplicate & (set_ids == set_id)]) for set_id in set_ids]
    annotated = cases.assign(case_count=set_ids.map(set_ids.value_counts()), identical_cases=identical_cases)
    return pd.DataFrame(annotated[~is_duplicate])


def _substitute_gradings(context: AnalysisContext, metric: Metric, rows: Array, gradings: list[Grading]) -> Bounds:
    """Return a copy of the score matrix's values of `metric`, with those of `gradings[i]` in row `rows[i]`.

    A grading that has a row of its own swaps with the one that it replaces, so no grading is in two rows.
    """
    values = context.matrix.get_values(metric).map(np.copy)
    unaveraged = context.replace_settings(average_repeats=False).matrix.get_values(metric)
    for row, grading in zip(rows, gradings, strict=True):
        source_rows = [index for index, entry in enumerate(context.matrix.entries) if entry.gradings == (grading,)]
        for target, source in zip(values, unaveraged, strict=True):
            target[source_rows] = target[row]
            target[row] = source[context.gradings.index(grading)]
    return values


def _get_upstream_statistics(context: AnalysisContext, pair: ScoreMatrix, family: PairFamily) -> dict[str, object]:
    """Return upstream's rates and p for `pair` under the policy of `context`, or {} if a rate is not published.

    The keys are `rate_a`, `rate_b` and `difference` with their bounds, `rounds`, `p` (NaN if upstream has no test) and
    `source`. The paper's method adds `p_adjusted`, with Bonferroni's correction for `family`.
    """
    if np.isnan(pair.pass_rate.low).any():
        return {}
    rate_a = pair.pass_rate.select(0)
    rate_b = pair.pass_rate.select(1)
    p = published_models.get_upstream_p(pair.entries[0], pair.entries[1], context.settings.policy)
    rates = rate_a.to_columns("rate_a") | rate_b.to_columns("rate_b") | rate_a.subtract(rate_b).to_columns("difference")
    statistics: dict[str, object] = {key: float(value) for key, value in rates.items()}
    if context.settings.method == "paper":  # upstream's test is this method's McNemar test
        statistics["p_adjusted"] = float(adjust_bonferroni(np.array(p), family.size))
    source = _UPSTREAM_RATES if np.isnan(p) else _UPSTREAM_TEST
    return statistics | {"rounds": pair.round_count[0], "p": p, "source": source}


def _summarize_cases(cases: pd.DataFrame, distinct_cases: pd.DataFrame, name_a: str, name_b: str) -> str:
    """Return sentences on the conclusions of `distinct_cases`, and on the policies of `cases` that are not tested.

    If each run has the higher rate in some case, significantly or not, a last sentence says that the order reverses.
    """
    tested = cases[cases["conclusion"] != NOT_TESTED]
    sentences = [_describe_conclusions(distinct_cases, name_a, name_b)]
    untested = cases[~cases["policy"].isin(tested["policy"])]
    if len(tested) and len(untested):
        sentences.append(f"Tested: {_format_policies(tested)}. Not tested: {_format_policies(untested)}.")
    a_higher = cases[cases["difference_min"] > TOLERANCE]
    b_higher = cases[cases["difference_max"] < -TOLERANCE]
    if len(a_higher) and len(b_higher):
        if a_higher.index[0] < b_higher.index[0]:
            sentences.append(_describe_reversal(name_a, name_b, b_higher))
        else:
            sentences.append(_describe_reversal(name_b, name_a, a_higher))
    return " ".join(sentences)


def _describe_conclusions(cases: pd.DataFrame, name_a: str, name_b: str) -> str:
    """Return a sentence on how many of the tested `cases` have each run significantly ahead, or neither."""
    is_tested = cases["conclusion"] != NOT_TESTED
    tested_count = int(is_tested.sum())
    if not tested_count:
        return "Not tested under any policy."
    tested_cases = format_count(tested_count, "distinct tested case")
    significant = cases[cases["conclusion"] == SIGNIFICANT]
    if significant.empty:
        return f"The gap is not significant in {'any of the' if tested_count > 1 else 'the'} {tested_cases}."
    lead_counts = {
        name_a: int((significant["difference_min"] > 0).sum()),
        name_b: int((significant["difference_max"] < 0).sum()),
    }
    for name, count in lead_counts.items():
        if count == tested_count:
            is_every_policy_tested = is_tested[cases["variant"] == _AS_RECORDED].all()
            prefix = "It holds: " if is_every_policy_tested else ""
            return f"{prefix}{name} is ahead in {'all' if count > 1 else 'the'} {tested_cases}."
    phrases = [f"{name} is ahead in {count}" for name, count in lead_counts.items() if count]
    if len(significant) < tested_count:
        phrases.append(f"the gap is not significant in {tested_count - len(significant)}")
    return f"It depends on the rules: of {tested_cases}, {format_list(phrases)}."


def _describe_reversal(first_leader: str, later_leader: str, reversed_cases: pd.DataFrame) -> str:
    """Return a sentence with the policies of `reversed_cases`, in which `later_leader` has the higher rate."""
    policies = _format_policies(reversed_cases)
    return f"The order reverses: {later_leader}, not {first_leader}, has the higher rate in cases under {policies}."


def _format_policies(cases: pd.DataFrame) -> str:
    """Return the distinct policy titles of `cases` as a lowercase list in prose."""
    titles = [POLICY_TITLES[name].lower() for name in cases["policy"].unique()]
    return format_list(titles, len(titles))
