"""The options that configure a judge, and the confirmation prompt before any paid request."""

from contextlib import suppress
from functools import partial
from typing import Any

import click

from clash_core.analysis.annotations.regrading import ConfirmCallback
from clash_core.cli.options import shared_options
from clash_core.cli.terminal import print_messages
from clash_core.errors import InputError
from clash_core.review.judge.judge import (
    DEFAULT_CONCURRENCY,
    DEFAULT_TEMPERATURE,
    DEFAULT_TIMEOUT_SECONDS,
    MAX_TEMPERATURE,
    Judge,
    read_prompt,
)


def add_judge_options(*, required: bool) -> shared_options.Decorator[Any]:
    """Return a decorator that adds the judge's options to a command. `required` applies to `--judge`."""
    return shared_options.combine_decorators(
        click.option("--judge", required=required, metavar="MODEL", help="Grade the judged checks with this model."),
        click.option(
            "--base-url",
            metavar="URL",
            help="Use this OpenAI-compatible server. The default is OPENAI_BASE_URL if set, otherwise OpenAI.",
        ),
        click.option(
            "--prompt",
            type=shared_options.FILE,
            help="Read the judge's prompt from this file, which may contain the placeholders {criterion} and {text}.",
        ),
        click.option(
            "--concurrency",
            type=click.IntRange(1, 256),
            default=DEFAULT_CONCURRENCY,
            show_default=True,
            help="Send at most this many requests at a time.",
        ),
        click.option(
            "--timeout",
            type=click.FloatRange(0.1),
            default=DEFAULT_TIMEOUT_SECONDS,
            show_default=True,
            metavar="SECONDS",
            help="Set the timeout for each request.",
        ),
        click.option(
            "--temperature",
            type=click.FloatRange(0, MAX_TEMPERATURE),
            default=DEFAULT_TEMPERATURE,
            show_default=True,
            metavar="T",
            help="Set the sampling temperature. It is omitted for a model that rejects it.",
        ),
        click.option("--yes", "-y", is_flag=True, help="Call the judge without asking for confirmation."),
    )


def pop_judge_options(options: dict[str, Any]) -> tuple[Judge | None, ConfirmCallback]:
    """Remove the judge's options from `options`. Return the judge, if one is named, and the confirmation callback.

    The judge is None without `--judge`. The callback takes a cost estimate, and raises `InputError` if the user
    declines it. The `--prompt` file is read here.
    """
    model = options.pop("judge")
    base_url = options.pop("base_url")
    prompt_path = options.pop("prompt")
    concurrency = options.pop("concurrency")
    timeout = options.pop("timeout")
    temperature = options.pop("temperature")
    confirm = partial(_confirm_cost, assume_yes=options.pop("yes"))
    if model is None:
        return None, confirm
    return Judge(model, base_url or "", read_prompt(prompt_path), concurrency, timeout, temperature), confirm


def _confirm_cost(cost_estimate: str, *, assume_yes: bool) -> None:
    """Print `cost_estimate`, and raise `InputError` unless `assume_yes` is true or the user confirms."""
    print_messages(cost_estimate)
    with suppress(click.Abort):  # standard input is closed, or the user pressed Ctrl-C
        if assume_yes or click.confirm("Continue?", err=True):
            return
    raise InputError("No judge was called. Add --yes to continue without confirmation.", "not_confirmed")
