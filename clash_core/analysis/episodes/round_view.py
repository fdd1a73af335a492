"""One round, prepared for display: its task, its checks and the episodes of the selected runs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.episodes.episode_view import EpisodeView, build_episode_view
from clash_core.analysis.episodes.materials import Material, list_materials
from clash_core.analysis.episodes.round_checks import CheckView, build_spec_check_view, get_flagged_check_views
from clash_core.analysis.episodes.spec_lookup import find_spec, find_spec_sets, name_spec_corpora
from clash_core.analysis.published import published_models
from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import quote_value
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring import task_ids
from clash_core.scoring.corpus import V8
from clash_core.scoring.grading import Grading
from clash_core.specs.spec import Spec
from clash_core.specs.task import Task, load_task


@dataclass
class RoundView:
    """Everything that is displayed for one round of one corpus."""

    task_id: str
    corpus: str
    summary: str
    instruction: str
    checks: list[CheckView]
    spec: Spec | None
    task: Task | None
    materials: list[Material]
    episodes: list[EpisodeView]
    warnings: list[Diagnostic]


def get_known_task_ids(context: AnalysisContext) -> dict[str, str]:
    """Return the full task ids of v8 and of the loaded runs and specs, by short id (no "conflict_vlm_")."""
    full_ids = [spec.task_id for spec in context.collection.specs]
    for grading in context.user_gradings:
        full_ids.extend(grading.rounds.task_id[grading.rounds.position < 0])
    full_ids.extend(get_v8_corpus().task_id)
    return {task_ids.strip_prefix(task_id): task_id for task_id in full_ids}


def resolve_task_id(context: AnalysisContext, user_input: str) -> str:
    """Return the full task id for `user_input`, a full or short id. Raise `InputError` if it is unknown."""
    short_id = task_ids.strip_prefix(get_v8_corpus().normalize_task_id(user_input))
    task_id = get_known_task_ids(context).get(short_id)
    if task_id is None:
        message = f"There is no round {quote_value(user_input)} in v8 or in the loaded runs and specs. Check its id."
        raise InputError(message, "unknown_round")
    return task_id


def format_corpus_title(context: AnalysisContext, corpus: str) -> str:
    """Return the display title of `corpus`. A corpus other than v8 is identified by its first run, if it has one."""
    if corpus == V8:
        return "v8, the benchmark"
    names = [grading.run.name for grading in context.user_gradings if context.corpus_by_grading[grading] == corpus]
    return f"{corpus}, of {names[0]}" if names else corpus


def get_corpus(context: AnalysisContext, grading: Grading) -> str:
    """Return the name of the corpus of `grading`, which may also be a downloaded published run."""
    return context.corpus_by_grading[grading] if grading in context.user_gradings else V8


def find_gradings_with_round(context: AnalysisContext, task_id: str) -> dict[str, Grading]:
    """Return the loaded and downloaded gradings that include round `task_id`, by display name."""
    return {name: grading for name, grading in context.get_gradings_by_name().items() if task_id in grading.task_ids}


def select_gradings(context: AnalysisContext, names: Sequence[str]) -> list[Grading]:
    """Return the gradings of the groups or runs `names`, or every loaded and downloaded one if `names` is empty.

    Raise `InputError` for an unknown name, which includes a published model that is not downloaded.
    """
    file_context = context.replace_settings(published="absent")  # the bundled gradings have no episodes
    gradings = dict.fromkeys(grading for name in names for grading in file_context.find_gradings(name))
    return list(gradings) or list(context.get_gradings_by_name().values())


def build_round_views(context: AnalysisContext, user_input: str, names: Sequence[str] = ()) -> list[RoundView]:
    """Return a view of the round `user_input` for each corpus of the runs called `names`, or of all runs.

    Raise `InputError` if the round is unknown or a named run lacks it. If no run has it, the one view has no episodes.
    """
    task_id = resolve_task_id(context, user_input)
    gradings_by_corpus = defaultdict(list)
    for grading in select_gradings(context, names):
        if task_id in grading.task_ids:
            gradings_by_corpus[get_corpus(context, grading)].append(grading)
        elif names:
            raise InputError(f"{grading.name} has no episode of {task_id}.", "round_not_in_run", grading.name)
    if gradings_by_corpus:
        return [build_round_view(context, task_id, gradings) for gradings in gradings_by_corpus.values()]
    view = build_round_view(context, task_id, [])
    if context.user_gradings:
        view.warnings.append(Diagnostic("round_not_loaded", "No loaded run has this round."))
    return [view]


def build_round_view(
    context: AnalysisContext, task_id: str, gradings: Sequence[Grading], corpus: str = ""
) -> RoundView:
    """Return the view of round `task_id` with the episodes of `gradings`, which must share a corpus.

    `corpus` selects among corpora that share `task_id`, and is used only if `gradings` is empty. Raise `InputError` if
    that corpus lacks the round. A spec that cannot be loaded gives a warning. Without a spec, the instruction and the
    checks come from the episodes.
    """
    corpus = get_corpus(context, gradings[0]) if gradings else _resolve_corpus(context, task_id, corpus)
    warnings = []
    spec = task = None
    try:
        spec = find_spec(context, task_id, corpus)
        task = load_task(spec) if spec else None
    except InputError as error:
        warnings.append(error.diagnostic)

    episodes = [build_episode_view(context, grading, task_id, spec, task) for grading in gradings]
    if spec:
        instruction = spec.instruction
        checks = [build_spec_check_view(context, spec, check_index, corpus) for check_index in range(len(spec.checks))]
    else:
        instruction = next((episode.instruction for episode in episodes if episode.instruction), "")
        checks = _infer_checks(context, task_id, corpus, episodes)
    return RoundView(
        task_id=task_id,
        corpus=corpus,
        summary=_describe_round(task_id, corpus),
        instruction=instruction,
        checks=checks,
        spec=spec,
        task=task,
        materials=list_materials(task) if task else [],
        episodes=episodes,
        warnings=warnings,
    )


def _infer_checks(
    context: AnalysisContext, task_id: str, corpus: str, episodes: Sequence[EpisodeView]
) -> list[CheckView]:
    """Return the checks of a round without a spec, in index order: those that `episodes` record.

    If they record none, return the checks that the audit flags in v8, and [] in any other corpus.
    """
    checks_by_index: dict[int, CheckView] = {}
    for episode in episodes:
        for verdict in episode.verdicts:
            checks_by_index.setdefault(verdict.check.check_index, verdict.check)
    if not checks_by_index and corpus == V8:
        checks_by_index = get_flagged_check_views(context, task_id)
    return sorted(checks_by_index.values())


def _resolve_corpus(context: AnalysisContext, task_id: str, requested_corpus: str) -> str:
    """Return `requested_corpus`, or if it is empty, the first corpus that has round `task_id`, preferring v8.

    Raise `InputError` if `requested_corpus` lacks the round, or if only conflicting versions of a spec have it.
    """
    short_id = task_ids.strip_prefix(task_id)
    candidates = [V8] if task_id in get_v8_corpus().position else []
    candidates += [
        context.corpus_by_grading[grading] for grading in context.user_gradings if task_id in grading.task_ids
    ]
    spec_corpora = name_spec_corpora(context.collection.spec_sets)
    candidates += [name for name, spec_set in spec_corpora.items() if short_id in spec_set.by_id]
    if any(short_id in spec_set.by_id for spec_set in find_spec_sets(context, requested_corpus)):
        candidates.append(requested_corpus)  # its runs may lack the round
    if requested_corpus and requested_corpus not in candidates:
        message = f"No loaded run or spec has {short_id} in the corpus {quote_value(requested_corpus, 20)}."
        raise InputError(message, "unknown_corpus")
    if not candidates:
        message = f"The loaded specs of {short_id} have different checks. Load only one version of it."
        raise InputError(message, "multiple_spec_versions")
    return requested_corpus or candidates[0]


def _describe_round(task_id: str, corpus: str) -> str:
    """Return a summary of the published results and audit findings for round `task_id` of `corpus`.

    For a round outside v8, it says only that the audit does not apply.
    """
    v8 = get_v8_corpus()
    if corpus != V8 or task_id not in v8.position:  # a v8 run may have a crashed round with any task id
        return "This round is not from the v8 corpus, so the audit does not apply."
    position = v8.position[task_id]
    pass_counts, model_count = published_models.count_passes_by_round()
    summary = (
        f"As published, {pass_counts[position]} of the {model_count} audited models pass this round, which is in the "
        f"{v8.band[position]} band. The audit flags {v8.flagged_count[position] or 'none'} of its "
        f"{v8.required_count[position]} required checks."
    )
    if v8.unwinnable[position]:
        summary += " It is unwinnable: it asks for a value that the agent was never shown."
    return summary
