"""The click options and arguments that several commands share."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

from clash_core.analysis.settings import METHOD_CHOICE, MISSING_CHOICE
from clash_core.cli.terminal import validate_output_path
from clash_core.scoring.policy_names import AS_PUBLISHED, POLICIES

type Decorator[F: Callable[..., Any]] = Callable[[F], F]
type Paths = tuple[str, ...]

FILE = click.Path(dir_okay=False, path_type=Path)


def combine_decorators(*decorators: Decorator[Any]) -> Decorator[Any]:
    """Return one decorator that applies `decorators` as if they were stacked in that order."""
    return lambda command: reduce(lambda decorated, decorator: decorator(decorated), reversed(decorators), command)


def format_examples(*commands: str) -> str:
    """Return a help epilog that lists `commands`, marked so that click does not rewrap them."""
    return "\b\nExample:\n" + "\n".join(f"  clash-audit {command}" for command in commands)


def parse_assignments(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """Return `values` of the form NAME=VALUE as a dict, in which the last value of a name wins.

    This is a click callback, and raises `click.BadParameter` for any other form.
    """
    assignments = {}
    for assignment in values:
        if "=" not in assignment.strip("="):
            raise click.BadParameter(f"Expected NAME=VALUE, got {assignment!r}.")
        separator_index = assignment.index("=", 1)  # a name may start with =
        assignments[assignment[:separator_index]] = assignment[separator_index + 1 :]
    return assignments


def parse_groups(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, list[str]]:
    """Return the globs of each group in `values` of the form NAME=GLOB. This is a click callback."""
    groups: dict[str, list[str]] = {}
    for value in values:
        for name, pattern in parse_assignments(context, option, (value,)).items():
            groups.setdefault(name, []).append(pattern)
    return groups


def _parse_prices(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, list[float]]:
    """Return the prices by model name from `values` of the form MODEL=IN,OUT[,CACHE_READ,CACHE_WRITE].

    This is a click callback, and raises `click.BadParameter` if a price is not a number.
    """
    assignments = parse_assignments(context, option, values)
    try:
        return {name: list(map(float, text.split(","))) for name, text in assignments.items()}
    except ValueError:
        raise click.BadParameter("Prices must be numbers with a decimal point, as in my-agent=1.25,10.") from None


def add_format_option(*formats: str, description: str = "Select the output format.") -> Decorator[Any]:
    """Return a decorator that adds `--format` with the choices `formats`, of which the first is the default.

    `description` is its help text. The command receives the choice as `output_format`.
    """
    return click.option(
        "--format", "output_format", type=click.Choice(formats), default=formats[0], show_default=True, help=description
    )


def add_paths_argument(*, required: bool) -> Decorator[Any]:
    """Return a decorator that adds the PATH arguments, of which there must be at least one if `required`."""
    return click.argument("paths", nargs=-1, required=required, metavar="PATH..." if required else "[PATH...]")


def add_output_option(*, required: bool = False) -> Decorator[Any]:
    """Return a decorator that adds `--output`, whose path is validated before the command runs."""
    return click.option(
        "--output",
        "-o",
        type=FILE,
        required=required,
        callback=lambda _context, _option, path: validate_output_path(path),
        help="Write to this new file. An existing file is never overwritten.",
    )


def validate_verdict_file_name(output: Path | None) -> None:
    """Raise a usage error unless `output` is None or has the extension of a verdict table."""
    if output and not output.name.lower().endswith((".csv", ".csv.gz", ".parquet")):
        raise click.BadParameter("The name must end in .csv, .csv.gz or .parquet.", param_hint="--output")


def add_policy_option(default: str = AS_PUBLISHED) -> Decorator[Any]:
    """Return a decorator that adds `--policy`, with the policy name `default`."""
    names = ", ".join(POLICIES)
    return click.option(
        "--policy",
        default=default,
        metavar="NAME",
        show_default=True,
        help=f"Score under this policy: one of {names}; set names joined by +; a policy file; or a labels file.",
    )


release_dir_option = click.option(
    "--release-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Use this directory for the four files of the pinned release. "
    "The default is CLASH_RELEASE_DIR if it is set, and otherwise your cache directory.",
)
data_dir_option = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Use this directory for upstream task specs and runs. "
    "The default is CLASHARNESS_DATA_ROOT, then ./data, then your cache directory.",
)
published_option = click.option(
    "--published", is_flag=True, help="Include the 13 audited models in the tables and statistical tests."
)
price_option = click.option(
    "--price",
    "prices",
    multiple=True,
    metavar="MODEL=IN,OUT",
    callback=_parse_prices,
    help="Set a model's input and output prices in US dollars per million tokens, optionally followed by its "
    "cache read and cache write prices.",
)
rounds_option = click.option("--rounds", type=FILE, help="Use only the task ids in this file, one per line.")
trust_indices_option = click.option(
    "--trust-indices", is_flag=True, help="Confirm that check_index starts at 0 and counts diagnostic checks too."
)
run_edit_options = combine_decorators(
    click.option(
        "--label",
        "labels",
        multiple=True,
        metavar="OLD=NEW",
        callback=parse_assignments,
        help="Rename a run, or all runs of a model.",
    ),
    click.option(
        "--group",
        "groups",
        multiple=True,
        metavar="NAME=GLOB",
        callback=parse_groups,
        help="Put the runs whose name or path matches GLOB into one group, as its repeats. Repeatable.",
    ),
    click.option("--join", nargs=2, multiple=True, metavar="A B", help="Merge a run and its retry into one run."),
    trust_indices_option,
)
analysis_options = combine_decorators(
    add_policy_option(),
    click.option("--reviews", multiple=True, type=FILE, help="Add the reviewers' grading from this labels file."),
    published_option,
    data_dir_option,
    click.option(
        "--method",
        type=click.Choice(METHOD_CHOICE.options),
        default=METHOD_CHOICE.default,
        show_default=True,
        help="Cluster rounds by domain, or treat them as independent, as the paper does.",
    ),
    rounds_option,
    click.option(
        "--missing",
        type=click.Choice(MISSING_CHOICE.options),
        default=MISSING_CHOICE.default,
        show_default=True,
        help="Skip the rounds that a run lacks, or count them as failures.",
    ),
    click.option("--average-repeats", is_flag=True, help="Average the repeats of each group, round by round."),
    click.option("--without-unwinnable", is_flag=True, help="Exclude the 18 unwinnable rounds."),
    run_edit_options,
)
output_options = combine_decorators(
    add_format_option(
        "table",
        "json",
        "csv",
        "markdown",
        "latex",
        description="Select the output format. JSON and CSV give rates as fractions.",
    ),
    click.option("--table", "table_key", metavar="KEY", help="Print only the table with this JSON key."),
    add_output_option(),
)
