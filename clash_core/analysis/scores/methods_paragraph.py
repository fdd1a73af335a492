"""The methods paragraph of a paper: self-contained prose in the authors' voice, on only what was done."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

import clash_core
from clash_core.analysis.comparability import find_deviations
from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.results import Columns
from clash_core.analysis.score_matrix import ScoreMatrix
from clash_core.analysis.scores.methods_statistics import describe_differences, describe_intervals
from clash_core.analysis.scores.repeat_columns import describe_repeat_columns, has_repeat_statistics
from clash_core.examples.verdicts import SYNTHETIC_VARIANT
from clash_core.formatting import format_count, format_list
from clash_core.reference import pins
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring.arrays import Bounds
from clash_core.scoring.corpus import V8
from clash_core.scoring.policy import Policy
from clash_core.scoring.policy_names import AS_PUBLISHED, POLICIES, SETS


def build_methods_paragraph(
    context: AnalysisContext, matrix: ScoreMatrix, columns: Columns, policies: Sequence[Policy]
) -> str:
    """Return the paragraph for the paper table `columns`, whose rows are those of the as-published `matrix`.

    `policies` are the table's other policies. One under which no row has a score is not mentioned.
    """
    scored_policies = [policy for policy in policies if not np.isnan(columns[f"{policy.name}_min"]).all()]
    sentences = [
        *_describe_evaluation(context, matrix, columns),
        "Mean Score is the weighted share of check credit earned in a round, averaged over rounds.",
        *_describe_round_handling(context, matrix),
        *_describe_ranges(columns, [AS_PUBLISHED, *(policy.name for policy in policies)]),
        *_describe_policies(scored_policies, "We also report Pass Rate"),
        *describe_intervals(context, matrix, columns[f"{AS_PUBLISHED}_low"]),
        *describe_repeat_columns(columns),
    ]
    policy = context.settings.policy
    if has_repeat_statistics(columns):
        scope = (
            "use all required checks" if policy.name == AS_PUBLISHED else f"use the {_get_short_name(policy)} policy"
        )
        sentences.append(f"The statistics over repeats {scope}.")
    return " ".join([*sentences, _describe_software()])


def build_ablation_methods_paragraph(context: AnalysisContext, matrix: ScoreMatrix, columns: Columns) -> str:
    """Return the paragraph for the ablation `columns`, whose rows are those of `matrix` under `context`'s policy."""
    policy = context.settings.policy
    sentences = [
        *_describe_evaluation(context, matrix, columns),
        *_describe_round_handling(context, matrix),
        *_describe_ranges(columns, [policy.name]),
        *_describe_policies([] if policy.name == AS_PUBLISHED else [policy], "We report all results"),
        *describe_intervals(context, matrix, columns["ci_low"]),
        *describe_differences(context, columns),
        *describe_repeat_columns(columns),
    ]
    return " ".join([*sentences, _describe_software()])


def _describe_evaluation(context: AnalysisContext, matrix: ScoreMatrix, columns: Columns) -> Iterator[str]:
    """Yield sentences on the benchmark, the rows' sources and conditions, and the definition of Pass Rate."""
    yield f"We evaluate on CLASHarness (Lai et al., 2026), using {_describe_corpora(matrix)}."
    yield from _describe_data_sources(context, matrix)
    yield from _describe_run_conditions(context, columns)
    yield "A round passes only if all of its required checks pass, and a crashed episode counts as a failure."
    yield "Pass Rate is the percentage of rounds passed."


def _describe_software() -> str:
    """Return the sentence that gives the version of this package and the revision of the benchmark."""
    return (
        f"All scores were computed with CLASHarness Audit {clash_core.__version__}, using benchmark revision "
        f"{pins.REVISION[:7]}."
    )


def _get_short_name(policy: Policy) -> str:
    """Return the adjective for `policy` in a sentence, as in "the conservative policy" or "the custom policy"."""
    return "custom" if policy.post_hoc else policy.title.lower()


def _describe_corpora(matrix: ScoreMatrix) -> str:
    """Return a phrase for the corpus and the number of rounds of the rows of `matrix`.

    It names a sample's size and seed. If the rows differ, it says which has which.
    """
    v8_size = len(get_v8_corpus().task_id)
    phrases = []
    for row, entry in enumerate(matrix.entries):
        round_count = matrix.round_count[row]
        if entry.sample and matrix.in_sample[row].any():
            sample_size = matrix.in_sample[row].sum()
            phrases.append(f"a stratified random sample (seed {entry.sample.seed}) of {sample_size} rounds of v8")
        elif entry.corpus != V8:
            phrases.append(f"{format_count(round_count, 'round')} of a corpus other than v8")
        elif round_count == v8_size:
            phrases.append(f"all {v8_size} rounds of the v8 corpus")
        else:
            phrases.append(f"{round_count} of the {v8_size} rounds of the v8 corpus")
    description = _join_phrases_by_name(matrix.names, phrases)
    other_corpus_count = len(set(matrix.corpus) - {V8})
    if other_corpus_count > 1:
        description += f" (the runs outside v8 span {other_corpus_count} different corpora)"
    return description


def _join_phrases_by_name(names: Iterable[str], phrases: Iterable[str]) -> str:
    """Return the distinct `phrases` as "x for a and b, and y for the other models", given one for each of `names`.

    The most frequent phrase is last, and has "the other models" for three or more names. If all are equal, the
    result is that phrase alone.
    """
    names_by_phrase = defaultdict(list)
    for name, phrase in zip(names, phrases, strict=True):
        names_by_phrase[phrase].append(name)
    *rare_phrases, common_phrase = sorted(names_by_phrase, key=lambda phrase: len(names_by_phrase[phrase]))
    if not rare_phrases:
        return common_phrase
    clauses = [f"{phrase} for {_format_full_list(names_by_phrase[phrase])}" for phrase in rare_phrases]
    common_names = names_by_phrase[common_phrase]
    common_subject = _format_full_list(common_names) if len(common_names) < 3 else "the other models"
    return f"{', '.join(clauses)}, and {common_phrase} for {common_subject}"


def _format_full_list(names: Sequence[str]) -> str:
    """Return `names` as a list in prose, without truncation."""
    return format_list(names, len(names))


def _describe_data_sources(context: AnalysisContext, matrix: ScoreMatrix) -> Iterator[str]:
    """Yield sentences on the rows that are synthetic, quoted from upstream or changed by reviewers."""
    synthetic = [grading.name for grading in context.user_gradings if grading.run.config.variant == SYNTHETIC_VARIANT]
    if synthetic:
        yield f"The results for {_format_full_list(synthetic)} are synthetic and do not come from a real model."
    if not matrix.is_user_run.all():
        yield "Results for the published models come from the benchmark's release; we did not rerun those models."
    if matrix.is_reviewed.any():
        names = _format_full_list(list(matrix.names[matrix.is_reviewed]))
        yield f"For {names}, reviewers revised some verdicts after the results were seen."


def _describe_run_conditions(context: AnalysisContext, columns: Columns) -> Iterator[str]:
    """Yield sentences on the judge, the step budget and any deviation from the benchmark's conditions."""
    judges = [f"was {judge or 'not recorded'}" for judge in columns["judge"]]
    yield f"The judge {_join_phrases_by_name(columns['model'], judges)}."
    budgets = [f"was {budget or 'not recorded'}" for budget in columns["budget"]]
    yield f"The step budget per round {_join_phrases_by_name(columns['model'], budgets)}."
    names_by_deviation = defaultdict(list)
    for grading in context.user_gradings:
        if clauses := find_deviations(grading):
            names_by_deviation[", and ".join(clauses.values())].append(grading.name)
    for deviation, names in names_by_deviation.items():
        yield (
            f"The scores of {_format_full_list(names)} are not comparable with the benchmark's published scores, "
            f"because {deviation}."
        )


def _describe_round_handling(context: AnalysisContext, matrix: ScoreMatrix) -> Iterator[str]:
    """Yield sentences on how crashed episodes were treated, and on the options that filter or average rounds."""
    repeat_counts = [len(entry.gradings) for entry in matrix.entries]
    if retryable_count := round(np.nansum(matrix.retryable, axis=1) @ repeat_counts):
        yield (
            f"Across all models, {format_count(retryable_count, 'episode')} crashed or failed with a provider error; "
            "we kept such episodes as failures."
        )
    yield from context.describe_active_options()


def has_rate_ranges(columns: Columns, policy_names: Iterable[str]) -> bool:
    """Return whether a Pass Rate in `columns` is a range under any of `policy_names`."""
    return any(Bounds(columns[f"{name}_min"], columns[f"{name}_max"]).undecided.any() for name in policy_names)


def _describe_ranges(columns: Columns, policy_names: Iterable[str]) -> Iterator[str]:
    """Yield a sentence on undecided rounds if a Pass Rate in `columns` is a range under any of `policy_names`."""
    if has_rate_ranges(columns, policy_names):
        yield (
            "Where missing verdicts leave a round undecided, we report the range obtained by counting such rounds "
            "first as failures and then as passes."
        )


def _describe_policies(policies: Sequence[Policy], first_opening: str) -> Iterator[str]:
    """Yield a sentence that defines each of `policies`, then one on the audit if any of them uses its sets.

    `first_opening` starts the first sentence, as in "We also report Pass Rate".
    """
    for index, policy in enumerate(policies):
        opening = first_opening if index == 0 else "In addition, we report it"
        yield f"{opening} under {_define_custom_policy(policy) if policy.post_hoc else _define_named_policy(policy)}."
    if any(policy.sets for policy in policies):
        yield "The audit is model-labelled, and excluding a check changes no other verdict."


def _define_named_policy(policy: Policy) -> str:
    """Return a noun phrase that names the built-in `policy` and says which checks it excludes."""
    checks = f"{format_count(len(policy.excluded_checks), 'required check')} flagged by the benchmark's fairness audit"
    if policy.name == "upper_bound":
        return f"the upper bound policy, which excludes all {checks} and is a bound, not a fairness estimate"
    return f"the {policy.title.lower()} policy, which excludes {checks} ({POLICIES[policy.name].description})"


def _define_custom_policy(policy: Policy) -> str:
    """Return a noun phrase that says which checks the post hoc `policy` excludes, and whose labels it uses."""
    checks = format_count(len(policy.excluded_checks) + len(policy.other_corpus_checks), "check")
    if policy.excluded_checks - get_v8_corpus().flagged_checks.keys():
        checks = f"up to {checks}"  # the audit cannot confirm that an unflagged check exists and is required
    sources = [f"the audit's “{audit_set.title}” set" for name, audit_set in SETS.items() if name in policy.sets]
    if individual_count := len(policy.demote) + len(policy.other_corpus_checks):
        sources.append(format_count(individual_count, "individually selected check"))
    definition = f"a custom policy, chosen after the results were seen, which excludes {checks}"
    if sources:
        definition += f": {_format_full_list(sources)}"
    if policy.restore:
        definition += f", except for {format_count(len(policy.restore), 'check')} that we restored"
    if reviewers := list(dict.fromkeys(reason.reviewer for reason in policy.reasons)):
        definition += f", based on labels by {_format_full_list(reviewers)}"
    return definition
