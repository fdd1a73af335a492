"""Groups: the default rule, names, requested groups and lookup."""

import gzip
import io
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clash_core
from clash_core import InputError
from clash_core.analysis.options import build_context
from tests.support.runs import regrade_episodes
from tests.support.samples import (
    CASES,
    export_csv,
    get_names,
    load_upload,
    read_episodes,
    read_files,
    run_cli,
    run_cli_json,
    to_json_lines,
    to_zip,
)

# Three runs of the model "agent": baseline/r01, baseline/r02 and verify-first/r01.
SCAFFOLDS = CASES / "runs" / "scaffolds"
SCAFFOLD_GROUPS = {"baseline": ["baseline/r01", "baseline/r02"], "verify-first": ["verify-first"]}


def get_groups(collection):
    """Return the sorted names of the gradings in `collection`, by group name."""
    return {name: sorted(grading.name for grading in repeats) for name, repeats in collection.groups.items()}


def build_episodes(run_number, round_count=4, **labels):
    """Return `round_count` sample episodes of model "m" with `labels`. Each `run_number` gives a distinct run."""
    labels = {"model": "m", "duration_s": 10.0 + run_number} | labels
    return [episode | labels for episode in read_episodes()[:round_count]]


def build_run_files(*paths, **labels):
    """Return a distinct run as JSON Lines for each of `paths`, by path. `labels` go to `build_episodes`."""
    return {path: to_json_lines(build_episodes(number, **labels)) for number, path in enumerate(paths)}


def load_export(collection):
    """Return a new collection, loaded from the CSV export of `collection`."""
    return load_upload({"export.csv": export_csv(collection)})


@pytest.mark.parametrize(
    ("directory", "paths"),
    [
        (".", [SCAFFOLDS]),
        (".", ["."]),
        ("..", ["scaffolds/"]),
        (".", ["verify-first", "baseline"]),
        ("baseline", ["r02", "../verify-first/r01", SCAFFOLDS / "baseline/r01"]),
    ],
)
def test_groups_from_any_form_of_path_are_equal(directory, paths, monkeypatch):
    monkeypatch.chdir(SCAFFOLDS / directory)
    assert get_groups(clash_core.load(paths)) == SCAFFOLD_GROUPS


@pytest.mark.parametrize("prefix", ["", "scaffolds/"])
@pytest.mark.parametrize("zipped", [False, True])
def test_groups_from_upload_and_its_export_are_equal(prefix, zipped):
    files = read_files(SCAFFOLDS, prefix)
    collection = load_upload({"runs.zip": to_zip(files)} if zipped else files)
    assert get_groups(collection) == SCAFFOLD_GROUPS
    assert get_groups(load_export(collection)) == SCAFFOLD_GROUPS


def test_groups_from_one_archive_per_repeat_match_those_of_directories():
    paths = ("baseline/r01", "baseline/r02", "verify-first/r01")
    files = {f"{path}.zip": to_zip(read_files(SCAFFOLDS / path, f"{Path(path).name}/")) for path in paths}
    assert get_groups(load_upload(files)) == SCAFFOLD_GROUPS


def test_paper_table_with_variants_of_one_model_has_one_row_per_group():
    rows = clash_core.paper_table(SCAFFOLDS)[["group", "repeats", "as_published"]].round(3)
    assert rows.to_numpy().tolist() == [["verify-first", 1, 0.333], ["baseline", 2, 0.167]]


@pytest.mark.parametrize("template", ["x/{}/episodes.jsonl", "x/{}/log.jsonl", "x/{}.jsonl"])
@pytest.mark.parametrize("label", ["r0{}", "run{}", "seed_{}", "seed_1234{}", "trial-{}", "Run_{}", "{}"])
def test_groups_with_repeat_label_in_path_are_one_group(template, label):
    labels = [label.format(number) for number in (1, 2)]
    collection = load_upload(build_run_files(*map(template.format, labels)))
    assert get_groups(collection) == {"m": [f"m/{labels[0]}", f"m/{labels[1]}"]}


def test_groups_with_compressed_files_are_one_group():
    files = {
        f"{path}.gz": gzip.compress(text.encode()) for path, text in build_run_files("r1.jsonl", "r2.jsonl").items()
    }
    assert get_groups(load_upload(files)) == {"m": ["m/r1", "m/r2"]}


@pytest.mark.parametrize("name", ["2026-10-0{}", "2026100{}", "run-2026100{}", "2026/10/0{}", "v{}", "step/{}00"])
def test_groups_with_dates_or_versions_in_path_are_separate(name):
    collection = load_upload(build_run_files(*(f"{name.format(number)}/episodes.jsonl" for number in (1, 2))))
    assert len(collection.groups) == 2


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["a/r01/episodes.jsonl", "b/r02/episodes.jsonl"], ["a", "b"]),
        (["r01/a.jsonl", "r02/b.jsonl"], ["a", "b"]),
        (["a/results.jsonl", "b/llm_total.jsonl"], ["a", "b"]),
        (["a/x/1.jsonl", "b/x/1.jsonl", "b/y/1.jsonl"], ["a/x", "b/x", "y"]),
    ],
)
def test_groups_in_different_paths_are_named_by_distinguishing_components(paths, expected):
    assert sorted(load_upload(build_run_files(*paths)).groups) == expected


def test_groups_of_two_models_with_equal_directories_include_model():
    files = build_run_files("a/baseline/1.jsonl", "a/new/1.jsonl", model="a")
    files |= build_run_files("b/baseline/1.jsonl", "b/new/1.jsonl", model="b")
    assert sorted(load_upload(files).groups) == ["a/baseline", "a/new", "b/baseline", "b/new"]


def test_groups_without_recorded_model_are_named_by_directory():
    paths = [f"{name}/seed_{number}/llm_total.jsonl" for name in "ab" for number in (1, 2)]
    collection = load_upload(build_run_files(*paths, model=None))
    expected = {"a": ["a/seed_1", "a/seed_2"], "b": ["b/seed_1", "b/seed_2"]}
    assert get_groups(collection) == expected
    assert get_groups(load_export(collection)) == expected


@pytest.mark.parametrize("column", ["run", "run_id", "repeat", "epoch", "trial"])
def test_groups_with_repeat_column_are_one_group_per_file(column):
    def build_two_repeats(first_run_number):
        """Return two distinct runs as one JSON Lines text, with the values 1 and 2 in `column`."""
        first = build_episodes(first_run_number, **{column: 1})
        second = build_episodes(first_run_number + 1, **{column: 2})
        return to_json_lines(first + second)

    collection = load_upload({"a.jsonl": build_two_repeats(1), "b.jsonl": build_two_repeats(3)})
    assert get_groups(collection) == {"a": ["a/1", "a/2"], "b": ["b/1", "b/2"]}


@pytest.mark.parametrize(("key", "template"), [("judge", "m (judge {})"), ("effort", "m ({})")])
def test_groups_with_different_settings_are_separate(key, template):
    files = {f"r{n}.jsonl": to_json_lines(build_episodes(n, **{key: value})) for n, value in enumerate("xxy")}
    first = template.format("x")
    second = template.format("y")
    assert get_groups(load_upload(files)) == {first: [f"{first}/r0", f"{first}/r1"], second: [second]}


def test_groups_with_two_gradings_of_each_repeat_are_one_per_judge():
    files = {}
    for number in (1, 2):
        episodes = build_episodes(number, judge="x", run=number)
        files[f"first/r{number}.jsonl"] = to_json_lines(episodes)
        files[f"second-{number}.jsonl"] = to_json_lines(regrade_episodes(episodes, failure_interval=1, judge="y"))
    collection = load_upload(files)
    expected = {"m": ["m/1 (judge x)", "m/2 (judge x)"], "m (judge y)": ["m/1 (judge y)", "m/2 (judge y)"]}
    assert get_groups(collection) == expected
    assert get_groups(load_export(collection)) == expected
    assert list(collection.group_runs_by_glob({"g": ["*"]}).groups) == ["g", "g (judge y)"]


def test_groups_with_unequal_rounds_are_separate():
    files = build_run_files("r01.jsonl", "r02.jsonl") | {"r03.jsonl": to_json_lines(build_episodes(3, round_count=2))}
    assert get_groups(load_upload(files)) == {"m": ["m/r01", "m/r02"], "m/r03": ["m/r03"]}


def test_groups_with_partial_repeat_of_unknown_judge_keep_their_name():
    """A partial third repeat that names no judge yet does not add a judge suffix to the name of the group "m"."""
    files = build_run_files("r01.jsonl", "r02.jsonl", judge="x")
    files["r03.jsonl"] = to_json_lines(build_episodes(3, round_count=2))
    assert sorted(load_upload(files).groups) == ["m", "m/r03"]


def test_groups_of_two_uploads_with_equal_paths_are_never_mixed():
    first = load_upload(build_run_files("r01.jsonl", "r02.jsonl"))
    both = load_upload({"r01.jsonl": to_json_lines(build_episodes(5))}, first)
    assert len(both.groups) == 3


def test_groups_of_concatenated_exports_with_equal_names_are_separate():
    table = pd.concat([clash_core.verdict_table(SCAFFOLDS / name) for name in SCAFFOLD_GROUPS])
    assert sorted(map(len, clash_core.load(table).groups.values())) == [1, 2]


def test_groups_of_export_with_edited_model_exclude_that_run():
    table = clash_core.verdict_table(SCAFFOLDS)
    table.loc[table["run_name"] == "baseline/r02", "model"] = "other"
    assert sorted(clash_core.load(table).groups) == ["baseline", "other", "verify-first"]


@pytest.mark.parametrize(
    ("run_names", "expected_sizes"), [(["m (1)", "m (2)"], [2]), (["m (1, baseline)", "m (2)"], [1, 1])]
)
def test_groups_of_export_without_group_columns_follow_run_names(run_names, expected_sizes):
    text = to_json_lines(episode for number in (1, 2) for episode in build_episodes(number, run=number))
    table = pd.read_csv(io.BytesIO(export_csv(load_upload({"a.jsonl": text}))), dtype=str)
    table = table.drop(columns=["run_group", "group_key", "named_model"])
    table["run_name"] = table["run"].map(dict(zip("12", run_names, strict=True)))
    assert list(map(len, clash_core.load(table).groups.values())) == expected_sizes


@settings(max_examples=25)
@given(st.sets(st.tuples(st.sampled_from(["a", "b", "a/b"]), st.integers(1, 3), st.sampled_from("mn")), min_size=1))
def test_groups_of_any_layout_follow_directory_and_model_through_export(runs):
    files = {
        f"{model}/{directory}/r{repeat}.jsonl": to_json_lines(build_episodes(number, model=model))
        for number, (directory, repeat, model) in enumerate(sorted(runs))
    }
    collection = load_upload(files)
    directories = [{grading.parsed_run.origin[:-1] for grading in repeats} for repeats in collection.groups.values()]
    expected_group_count = len({(directory, model) for directory, _, model in runs})
    assert len(directories) == expected_group_count
    assert all(len(group_directories) == 1 for group_directories in directories)
    assert len(set(get_names(collection))) == len(runs)
    assert get_groups(load_export(collection)) == get_groups(collection)


@pytest.mark.parametrize(
    ("pattern", "expected_run_count"),
    [("baseline", 2), ("base*", 2), ("baseline/*", 2), ("*/r0[12]", 3), ("./baseline/", 2), ("**/baseline/r*", 2)],
)
def test_group_option_with_name_or_path_glob_selects_runs(pattern, expected_run_count, monkeypatch):
    monkeypatch.chdir(SCAFFOLDS)
    collection = clash_core.load(".").group_runs_by_glob({"old": [pattern]})
    assert len(collection.groups["old"]) == expected_run_count


def test_group_option_when_repeated_unites_globs():
    result = run_cli_json("score", SCAFFOLDS, "--group", "all=baseline/r02", "--group", "all=verify*")
    groups = {row["model"]: row["group"] for row in result["runs"]}
    assert groups == {"all/r01": "all", "all/r02": "all", "baseline/r01": "baseline"}


def test_group_option_with_equal_repeat_labels_survives_export():
    collection = clash_core.load(SCAFFOLDS).group_runs_by_glob({"all": ["*"]})
    expected = {"all": ["all/baseline/r01", "all/baseline/r02", "all/verify-first"]}
    assert get_groups(collection) == expected
    assert get_groups(load_export(collection)) == expected


def test_group_option_does_not_match_ancestor_directory():
    collection = load_upload(build_run_files("base-study/base/r1/a.jsonl", "base-study/new/r1/a.jsonl"))
    assert len(collection.group_runs_by_glob({"g": ["base*"]}).groups["g"]) == 1


@pytest.mark.parametrize(
    ("groups", "code"),
    [
        ({"g": ["a", "missing*"]}, "unmatched_glob"),
        ({"g": [""]}, "unmatched_glob"),
        ({"g": ["a"], "h": ["a*"]}, "overlapping_groups"),
        ({"g": ["a", "short"]}, "group_rounds_differ"),
        ({"g": []}, "empty_group"),
        ({" ": ["a"]}, "empty_group"),
    ],
)
def test_group_option_with_invalid_globs_is_refused(groups, code):
    collection = load_upload(
        build_run_files("a.jsonl") | {"short.jsonl": to_json_lines(build_episodes(1, round_count=2))}
    )
    with pytest.raises(InputError) as raised:
        clash_core.score(collection, groups=groups)
    assert raised.value.code == code


def test_group_option_with_different_corpora_is_refused():
    rows = [[model, "own_r1", index, True, size] for model, size in (("a", 2), ("b", 3)) for index in range(size)]
    frame = pd.DataFrame(rows, columns=["model", "task_id", "check_index", "passed", "round_checks"])
    with pytest.raises(InputError) as raised:
        clash_core.score(frame, groups={"g": ["*"]})
    assert raised.value.code == "group_corpora_differ"


def test_group_option_without_glob_is_usage_error():
    assert run_cli("score", SCAFFOLDS, "--group", "baseline").returncode == 2


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("baseline", SCAFFOLD_GROUPS["baseline"]),
        ("baseline/r02", ["baseline/r02"]),
        ("verify-first/r01", ["verify-first"]),
        ("scaffolds/baseline/", SCAFFOLD_GROUPS["baseline"]),
        ("./baseline/r01", ["baseline/r01"]),
        (str(SCAFFOLDS / "verify-first"), ["verify-first"]),
    ],
)
def test_find_gradings_with_group_run_or_path_returns_its_gradings(name, expected, monkeypatch):
    monkeypatch.chdir(SCAFFOLDS)
    context = build_context(clash_core.load("."), {})
    assert [grading.name for grading in context.find_gradings(name)] == expected


@pytest.mark.parametrize(("name", "code"), [("agent", "ambiguous_run"), ("r01", "ambiguous_run"), ("x", "unknown_run")])
def test_find_gradings_with_ambiguous_or_unknown_name_is_refused(name, code):
    with pytest.raises(InputError) as raised:
        build_context(clash_core.load(SCAFFOLDS), {}).find_gradings(name)
    assert raised.value.code == code


def test_select_named_with_group_and_its_repeat_averages_only_group():
    matrix = build_context(clash_core.load(SCAFFOLDS), {}).restrict_to_named_rows(["baseline/r02", "baseline"]).matrix
    assert list(matrix.names) == ["baseline/r02", "baseline"]
    assert list(matrix.pass_rate.low) == pytest.approx([0, 1 / 6])


def test_baseline_group_with_path_of_repeat_is_its_group():
    context = build_context(clash_core.load(SCAFFOLDS), {"baseline": str(SCAFFOLDS / "baseline/r02")})
    assert context.baseline_group == "baseline"


def test_show_with_group_has_one_episode_per_repeat():
    collection = clash_core.load(SCAFFOLDS)
    task_id = collection.gradings[0].rounds.task_id[0]
    assert len(clash_core.show(collection, task_id, run="baseline").episodes) == 2


def test_prices_after_rename_stay_with_model():
    collection = clash_core.load(SCAFFOLDS)
    context = build_context(collection, {"labels": {"verify-first": "new"}}, {"agent": (1, 2)})
    assert dict(context.settings.prices) == {run.id: (1, 2) for run in collection.runs}


@pytest.mark.parametrize("template", ["shots/{}/{}/episodes.jsonl", "shots/{}/{}.jsonl"])
def test_groups_with_repeat_label_equal_to_parent_directory_stay_within_parent(template):
    paths = [template.format(shot_count, repeat) for shot_count in (1, 2) for repeat in (1, 2)]
    assert get_groups(load_upload(build_run_files(*paths))) == {"1": ["1/1", "1/2"], "2": ["2/1", "2/2"]}


def test_find_run_ids_with_parent_directory_equal_to_repeat_label_returns_all_repeats():
    collection = load_upload(build_run_files("shots/1/1/episodes.jsonl", "shots/1/2/episodes.jsonl"))
    assert len(collection.find_run_ids("shots/1")) == 2


def test_groups_with_numeric_repeat_labels_under_different_parents_are_separate():
    """shots/1/1 and shots/2/2 are one repeat each of two configurations, and not two repeats of one."""
    collection = load_upload(build_run_files("shots/1/1/episodes.jsonl", "shots/2/2/episodes.jsonl"))
    assert [len(repeats) for repeats in collection.groups.values()] == [1, 1]


def test_active_options_with_group_beside_its_own_repeat_state_averaging():
    context = build_context(clash_core.load(SCAFFOLDS), {}).restrict_to_named_rows(["baseline", "baseline/r01"])
    assert [note.code for note in context.describe_active_options()] == ["repeats_averaged"]
