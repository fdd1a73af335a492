"""The `clash-audit` command. Each subcommand's module is imported on first use, so `--help` does not load NumPy."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module
from typing import Any, NamedTuple, cast

import click

import clash_core
from clash_core.cli.terminal import EXIT_BAD_INPUT, print_messages
from clash_core.errors import InputError

_EXIT_INTERRUPTED = 130  # 128 + SIGINT, as in a shell
_EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE


class CommandInfo(NamedTuple):
    """What the top-level help needs to know about a command, without importing it."""

    module: str  # in this package; it defines the function `run_<command>`
    summary: str  # a copy of the first line of that function's docstring


COMMANDS = frozendict(
    {
        "serve": CommandInfo("serve", "Open the dashboard."),
        "workspaces": CommandInfo("serve", "List or remove the private workspaces of dashboard visitors."),
        "plan": CommandInfo("plan", "Plan a run: its rounds, precision, cost and harness commands."),
        "score": CommandInfo("results", "Compute the scores of each run."),
        "compare": CommandInfo("results", "Compare runs with confidence intervals, ranks and paired tests."),
        "table": CommandInfo("table", "Build the results or ablation table for a paper."),
        "analyze": CommandInfo("analyze", "Analyze why a run fails, what it costs, or another topic."),
        "gate": CommandInfo("gate", "Test a new run for a regression against its baseline, for use in CI."),
        "show": CommandInfo("episodes", "Show the checks of one round and what each agent did."),
        "download": CommandInfo("episodes", "Download task specs or published runs from the upstream dataset."),
        "report": CommandInfo("report", "Write a self-contained HTML report."),
        "export": CommandInfo("export", "Export runs as one verdict table, or as Inspect AI logs."),
        "labels": CommandInfo("review", "Measure the agreement between reviewers in labels files."),
        "regrade": CommandInfo("review", "Grade the same episodes with another judge."),
        "check-task": CommandInfo("review", "List the checks of task specs, and scan them for leaks and errors."),
        "fetch": CommandInfo("compat", "Download and verify the four files of the pinned release."),
        "import-reference": CommandInfo("compat", "Summarize the pinned release."),
        "score-checks": CommandInfo("compat", "Score the verdicts of one task."),
        "solver-view": CommandInfo("compat", "Reduce a task spec to its public fields."),
    }
)


class _LazyGroup(click.Group):
    """A group that imports each command on first use, and converts exceptions to messages and exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the command names in the order of `COMMANDS`."""
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import and return the command `cmd_name`, or return None if there is no such command.

        This also tunes BLAS threads and garbage collection for a short-lived process.
        """
        if cmd_name not in COMMANDS:
            return None
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, and idle threads busy-wait
        gc.set_threshold(200_000)  # collections during imports and at exit free nothing, and take 0.15 s
        atexit.register(gc.freeze)
        module = import_module(f"{__name__}.{COMMANDS[cmd_name].module}")
        return cast(click.Command, getattr(module, f"run_{cmd_name.replace('-', '_')}"))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the command summaries to `formatter`, with the compatibility commands in their own section."""
        for heading, is_compat in (("Commands", False), ("Commands compatible with daiwk/auto-research", True)):
            rows = [(name, info.summary) for name, info in COMMANDS.items() if (info.module == "compat") == is_compat]
            with formatter.section(heading):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and convert an exception to a message and an exit code.

        The code is 130 for Ctrl-C, 141 for a broken pipe and otherwise 2. It is never 1, which `gate` uses for a
        regression. Click's own usage errors and exits propagate unchanged.
        """
        try:
            return super().invoke(ctx)
        except click.ClickException, click.exceptions.Exit:
            raise
        except KeyboardInterrupt, click.Abort:
            print_messages("Interrupted.")
            raise click.exceptions.Exit(_EXIT_INTERRUPTED) from None
        except BrokenPipeError:
            # Python flushes standard output again at exit, which would raise a second time.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise click.exceptions.Exit(_EXIT_BROKEN_PIPE) from None
        except InputError as error:
            print_messages(f"Error: {error}")
        except OSError as error:
            print_messages(f"Error: {error.filename or 'The output is incomplete'}: {error.strerror or error}.")
        except MemoryError:
            print_messages("Error: This input needs more memory than is available. Load fewer files at a time.")
        except Exception:
            sys.excepthook(*sys.exc_info())
            print_messages("Error: The command crashed, so there is no result. Please report the traceback above.")
        raise click.exceptions.Exit(EXIT_BAD_INPUT)


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Example: clash-audit score runs/ --policy conservative",
)
@click.version_option(clash_core.__version__, prog_name="clash-audit")
def main() -> None:
    """Score CLASHarness runs as published and under the policies of its fairness audit."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
