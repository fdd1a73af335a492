import msgspec

from clash_core.analysis.comparison.rankings import build_corpus_agreement_table
from clash_core.analysis.options import build_context
from clash_core.examples.verdicts import generate_graded_rounds
from tests.support.inputs import build_episode
from tests.support.samples import load_upload, to_json_lines


def build_run_file(seed, *, is_v8=True, **labels):
    """Return a synthetic run as JSON Lines. Unless `is_v8`, each round has an extra check."""
    rounds = generate_graded_rounds(0.7, seed)
    if not is_v8:
        rounds = [msgspec.structs.replace(graded, checks=graded.checks + graded.checks[-1:]) for graded in rounds]
    return to_json_lines(build_episode(graded) | labels for graded in rounds)


def test_corpus_agreement_two_groups_of_one_model_are_named_in_a_note():
    files = {
        "first.jsonl": build_run_file(1, model="alpha"),
        "second.jsonl": build_run_file(2, model="alpha"),
        "other.jsonl": build_run_file(3, model="alpha", is_v8=False),
    }
    context = build_context(load_upload(files), {})
    v8_names = [name for name, repeats in context.groups.items() if repeats[0].is_v8]
    table = build_corpus_agreement_table(context)
    assert len(v8_names) == 2
    assert table.frame["models"].tolist() == [0]
    assert all(name in table.notes[-1] for name in v8_names)
