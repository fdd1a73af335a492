"""Finds the task spec of a round. Corpora share task ids, so a lookup also needs the corpus."""

from collections.abc import Iterable

from clash_core.analysis.context import AnalysisContext
from clash_core.io.progress import ProgressCallback, ignore_progress
from clash_core.runs.trajectories import Episode
from clash_core.scoring import task_ids
from clash_core.scoring.corpus import V8
from clash_core.scoring.grading import Grading
from clash_core.specs.inventory import is_spec_consistent
from clash_core.specs.spec import Spec
from clash_core.specs.spec_sets import SpecSet


def name_spec_corpora(spec_sets: Iterable[SpecSet]) -> dict[str, SpecSet]:
    """Return those of `spec_sets` that are not from v8, by a generated corpus name such as "specs 1"."""
    other_sets = [spec_set for spec_set in spec_sets if spec_set.v8_mismatch_reason]
    return {f"specs {number}": spec_set for number, spec_set in enumerate(other_sets, start=1)}


def find_spec(context: AnalysisContext, task_id: str, corpus: str) -> Spec | None:
    """Return the spec of round `task_id` of `corpus`: a loaded one, else one in the data directory, else None.

    The data directory is searched only for v8.
    """
    for spec_set in find_spec_sets(context, corpus):
        if spec := spec_set.by_id.get(task_ids.strip_prefix(task_id)):
            return spec
    if context.data_directory and corpus == V8:
        return context.data_directory.load_spec(task_id)
    return None


def find_specs(
    context: AnalysisContext, requested_ids: Iterable[str], corpus: str, progress: ProgressCallback = ignore_progress
) -> dict[str, Spec]:
    """Return the available specs of the rounds `requested_ids` of `corpus`, by task id, chosen as in `find_spec`."""
    requested_ids = list(requested_ids)
    specs: dict[str, Spec] = {}
    for spec_set in find_spec_sets(context, corpus):
        for task_id in requested_ids:
            if spec := spec_set.by_id.get(task_ids.strip_prefix(task_id)):
                specs.setdefault(task_id, spec)
    if context.data_directory and corpus == V8:
        specs |= context.data_directory.load_specs(set(requested_ids) - specs.keys(), progress)
    return specs


def explain_spec_mismatch(spec: Spec, grading: Grading, episode: Episode | None) -> str:
    """Return why `spec` is not the spec of `episode` of `grading`, or "" if nothing contradicts it.

    The checks and the instruction are compared. The instruction may differ if the recorded message of a code-graded
    check quotes the value that `spec` expects, which shows that the task was only reworded.
    """
    if not is_spec_consistent(grading, spec):
        return "the run's checks differ from the spec's"
    if episode is None or episode.instruction.split() in ([], spec.instruction.split()):
        return ""
    checks = grading.checks
    for row in grading.get_check_rows(spec.task_id):
        quoted_value = f"'{spec.checks[checks.index[row]].criterion}'"
        if not grading.is_judged[row] and quoted_value.lower() in checks.message[row].lower():
            return ""
    return "the run's instruction differs from the spec's"


def find_spec_sets(context: AnalysisContext, corpus: str) -> list[SpecSet]:
    """Return the loaded spec sets of `corpus`: v8, a name from `name_spec_corpora`, or the corpus of a user's run."""
    spec_sets = context.collection.spec_sets
    if corpus == V8:
        return [spec_set for spec_set in spec_sets if not spec_set.v8_mismatch_reason]
    spec_corpora = name_spec_corpora(spec_sets)
    if corpus in spec_corpora:
        return [spec_corpora[corpus]]
    gradings = [grading for grading in context.user_gradings if context.corpus_by_grading[grading] == corpus]
    used_set_ids = {id(spec_set) for grading in gradings for spec_set in context.collection.find_spec_sets(grading)}
    return [spec_set for spec_set in spec_sets if id(spec_set) in used_set_ids]
