"""The options that commands and notebook functions share, turned into loaded runs and an analysis context."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypedDict

from clash_core.analysis.context import AnalysisContext
from clash_core.analysis.settings import METHOD_CHOICE, MISSING_CHOICE, AnalysisSettings, Method
from clash_core.datasets.data_directory import get_data_directory
from clash_core.errors import InputError
from clash_core.io.decoding import read_file
from clash_core.io.round_lists import normalize_round_list, read_round_list
from clash_core.io.tabular.labels_file import Label
from clash_core.review.labels import (
    add_reviewer_gradings,
    attach_labels_to_runs,
    describe_unmatched_labels,
    read_label_files,
    resolve_policy,
)
from clash_core.runs.collection import RunCollection
from clash_core.scoring.policy import Policy
from clash_core.scoring.policy_names import AS_PUBLISHED


class Options(TypedDict, total=False):
    """The keyword arguments that every notebook function and scoring command accepts."""

    policy: str | Path | Policy
    method: Method
    published: bool  # whether to compare with the published models
    labels: Mapping[str, str]  # new model names, by run or model name
    groups: Mapping[str, Sequence[str]]  # globs of run names or paths, by group name
    baseline: str | None  # a group, a run or a path
    join: Sequence[Sequence[str]]  # lists of run names; each list is merged into one run
    rounds: str | os.PathLike[str] | Iterable[str] | None
    missing: Literal["skip", "fail"]  # how to count a round that a run lacks
    average_repeats: bool
    without_unwinnable: bool
    trust_indices: bool  # confirms that each `check_index` in the files is numbered as in the task spec
    reviews: str | Path | Sequence[str | Path]  # labels files
    data_dir: str | Path | None


def parse_settings(options: Options) -> AnalysisSettings:
    """Return the settings that `options` specify, reading any policy file or round list that they name.

    Raise `TypeError` for an unknown option name, and `InputError` for an invalid value or file.
    """
    _check_option_names(options)
    return AnalysisSettings(
        method=METHOD_CHOICE.parse(options.get("method")),
        missing_fail=MISSING_CHOICE.parse(options.get("missing")),
        rounds=_parse_rounds(options.get("rounds")),
        policy=resolve_policy(options.get("policy", AS_PUBLISHED)),
        published="compared" if options.get("published") else AnalysisSettings.published,
        average_repeats=options.get("average_repeats", AnalysisSettings.average_repeats),
        without_unwinnable=options.get("without_unwinnable", AnalysisSettings.without_unwinnable),
        baseline=options.get("baseline") or "",
    )


def apply_run_edits(collection: RunCollection, options: Options) -> RunCollection:
    """Return `collection` after the `trust_indices`, `join`, `labels` (renaming) and `groups` edits of `options`.

    Raise `TypeError` for an unknown option name, and `InputError` for an unknown run.
    """
    _check_option_names(options)
    if options.get("trust_indices"):
        collection = collection.confirm_numbering()
    if joins := options.get("join"):
        collection = collection.join_runs_by_name(joins)
    model_by_run_id = {
        run_id: new_name
        for old_name, new_name in options.get("labels", {}).items()
        for run_id in collection.find_run_ids(old_name)
    }
    if model_by_run_id:
        collection = collection.rename_runs(model_by_run_id)
    if groups := options.get("groups"):
        collection = collection.group_runs_by_glob(groups)
    return collection


def build_context(
    collection: RunCollection | None, options: Options, prices: Mapping[str, Sequence[float]] | None = None
) -> AnalysisContext:
    """Return the context of `collection` under `options`, or of the published models if `collection` is None.

    It applies `apply_run_edits`, and adds the reviewers' gradings from `reviews`. `prices` maps a group, run,
    path or model to US dollars per million tokens: input, output, and optionally cache read and cache write. Raise
    `TypeError` for an unknown option name, and `InputError` for an invalid value, file or run name.
    """
    data_directory = get_data_directory(options.get("data_dir"))
    includes_published = collection is None or options.get("published")
    downloaded = data_directory.load_runs() if includes_published else RunCollection()
    user_runs = apply_run_edits(collection or RunCollection(), options)
    labels = _load_labels(options.get("reviews") or (), user_runs)
    context = AnalysisContext(
        add_reviewer_gradings(user_runs, labels),
        parse_settings(options),
        downloaded=downloaded,
        data_directory=data_directory,
        labels=labels,
    )
    if collection is None:
        context = context.replace_settings(published="compared")
    prices_by_run_id = _resolve_prices(prices or {}, context.collection, collection or RunCollection())
    baseline = context.settings.baseline or user_runs.baseline_group
    return context.replace_settings(prices=tuple(prices_by_run_id.items()), baseline=baseline)


def _resolve_prices(
    prices: Mapping[str, Sequence[float]], edited: RunCollection, original: RunCollection
) -> dict[str, tuple[float, ...]]:
    """Return `prices` by run id. If several names match a run, the one that matches the fewest runs applies.

    `edited` and `original` are the collection after and before renaming.
    """
    run_ids_by_name = {name: _find_priced_run_ids(name, edited, original) for name in prices}
    broadest_first = sorted(prices, key=lambda name: -len(run_ids_by_name[name]))
    return {run_id: tuple(prices[name]) for name in broadest_first for run_id in run_ids_by_name[name]}


def _find_priced_run_ids(name: str, edited: RunCollection, original: RunCollection) -> list[str]:
    """Return the ids of the runs of the model `name`, or else of the group, run or path `name` in `edited`.

    `edited` and `original` are the collection after and before renaming. A model name matches in either.
    """
    model_run_ids = [run.id for run in (*edited.runs, *original.runs) if run.config.model == name]
    return list(dict.fromkeys(model_run_ids)) or edited.find_run_ids(name)


def _parse_rounds(rounds: str | os.PathLike[str] | Iterable[str] | None) -> frozenset[str] | None:
    """Return the task ids in `rounds`, which is a path or the ids themselves, or None if it is None."""
    if isinstance(rounds, str | os.PathLike):
        return read_round_list(*read_file(Path(rounds)))
    return None if rounds is None else normalize_round_list(rounds)


def _load_labels(paths: str | Path | Sequence[str | Path], collection: RunCollection) -> Sequence[Label]:
    """Return the labels in the files `paths`, attached to the runs of `collection`.

    Raise `InputError` if there are `paths` and no label matches a run.
    """
    labels = attach_labels_to_runs(read_label_files([paths] if isinstance(paths, str | Path) else paths), collection)
    if paths and not any(label.run_id for label in labels):
        message = " ".join(describe_unmatched_labels(labels))
        raise InputError(message or "No label is about a verdict: none names a run under model.", "no_matching_labels")
    return labels


def _check_option_names(options: Options) -> None:
    """Raise `TypeError` if `options` has a key that `Options` does not declare."""
    if unknown_names := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"There is no option {unknown_names[0]!r}. Use {', '.join(Options.__annotations__)}.")
