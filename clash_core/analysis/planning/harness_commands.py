"""The shell commands that run upstream's harness with the paper's flags. This project never executes them.

The flags are those of upstream's `scripts/run_effort_panel.sh` and `examples/train_and_eval.py` at commit eacfa10.
A split is a file of task ids, which selects the rounds that the harness runs.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from clash_core.analysis.planning.costs import FULL_SIZE, get_next_size
from clash_core.errors import Diagnostic, InputError
from clash_core.formatting import quote_value
from clash_core.reference.gradings import JUDGE
from clash_core.specs.structural_faults import PAPER_STEP_BUDGET

TASK_DATA_DIRECTORY = "data/multiagent_conflict_data_v8_Gemini_3_6_flash"
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
PAPER_EFFORT = "high"

_ANTHROPIC_IMAGE_FLAGS = "--anthropic-max-image-edge 2576"
_GEMINI_IMAGE_FLAGS = "--gemini-max-image-edge 2576 --gemini-media-resolution ultra_high"
_OPENAI_IMAGE_FLAGS = "--openai-max-image-edge 2576"
_UPSTREAM_SPLITS = ("total", "train", "dev", "test")
_SPLIT_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
# Without a resume flag the harness overwrites earlier results. In a new directory the flag changes nothing.
_RESUME_FLAG = "--resume-trajectories"


class Provider(NamedTuple):
    """The paper's `image_flags` for one value of `--llm-provider`, and the `credentials` that it needs."""

    image_flags: str
    credentials: str


PROVIDERS = frozendict(
    {
        "gemini": Provider(_GEMINI_IMAGE_FLAGS, "GEMINI_API_KEY"),
        "openai": Provider(_OPENAI_IMAGE_FLAGS, "OPENAI_API_KEY"),
        "vertex-anthropic": Provider(
            _ANTHROPIC_IMAGE_FLAGS, "Google Cloud default credentials, VERTEX_PROJECT and VERTEX_LOCATION"
        ),
        "vertex-xai": Provider(
            _OPENAI_IMAGE_FLAGS, "Google Cloud default credentials, VERTEX_PROJECT and VERTEX_LOCATION=global"
        ),
        "bedrock-gpt": Provider(_OPENAI_IMAGE_FLAGS, "BEDROCK_OPENAI_API_KEY"),
        "anthropic": Provider(_ANTHROPIC_IMAGE_FLAGS, "ANTHROPIC_API_KEY"),
    }
)


class ShellCommand(NamedTuple):
    """The POSIX shell `text` of one command, with a stable `key`, a `title` and a `note` on its use."""

    key: str
    title: str
    text: str
    note: str


@dataclass(frozen=True)
class HarnessConfig:
    """The user's choices in a harness command. An empty `provider` or `model` becomes a placeholder."""

    provider: str = ""
    model: str = ""
    effort: str = PAPER_EFFORT
    output_directory: str = ""  # by default under runs/, named after the model

    def __post_init__(self) -> None:
        """Raise `InputError` for an unknown provider or effort, or a value that is unsafe as a command argument."""
        for name, value, choices in (("provider", self.provider, PROVIDERS), ("effort", self.effort, EFFORTS)):
            if value not in choices and (value or name == "effort"):
                raise InputError(f"{name} is {quote_value(value)}. Use one of {', '.join(choices)}.", "invalid_option")
        for name, value in (("model", self.model), ("output directory", self.output_directory)):
            if value.startswith("-") or not value.isprintable():
                message = f"The {name} must be printable and must not start with a hyphen, got {quote_value(value)}."
                raise InputError(message, "invalid_option")

    def get_output_directory(self, seed: int) -> str:
        """Return `output_directory`, or a default that all sizes of the sample `seed` share.

        The default is runs/NAME/r01, where NAME has the model, and any non-default effort or seed.
        """
        if self.output_directory:
            return self.output_directory.rstrip("/") or "/"
        name = re.sub(r"[^\w.-]+", "-", self.model).strip(".-") or "my-agent"
        if self.effort != PAPER_EFFORT:
            name += f"-{self.effort}"
        if seed:
            name += f"-sample{seed}"
        return f"runs/{name}/r01"

    def describe_credentials(self) -> str:
        """Return a sentence that says where to run the commands, and which credentials they need."""
        sentence = "Run these commands in the harness's directory. The judge needs GEMINI_API_KEY"
        if self.provider == "gemini":
            return f"{sentence}, and so does the model."
        if self.provider:
            return f"{sentence}, and the model needs {PROVIDERS[self.provider].credentials}."
        return f"{sentence}."

    def get_warnings(self) -> list[Diagnostic]:
        """Return a warning for each placeholder, and for a provider that is not comparable with the paper."""
        warnings = []
        if not self.provider:
            message = f"No provider was given: replace PROVIDER with one of {', '.join(PROVIDERS)}."
            warnings.append(Diagnostic("no_provider", message))
        if not self.model:
            warnings.append(Diagnostic("no_model", "No model was given: replace MODEL with the provider's model id."))
        if self.provider == "anthropic":
            message = (
                "With the provider anthropic, the harness puts no images in the prompt, so the score is not "
                "comparable with the paper's. For Claude, use vertex-anthropic, as the paper did."
            )
            warnings.append(Diagnostic("provider_sends_no_images", message))
        return warnings


def get_split_name(size: int, seed: int) -> str:
    """Return the default name of the split that lists the first `size` rounds in the order of `seed`.

    A full run uses upstream's split "total".
    """
    return "total" if size == FULL_SIZE else f"sample-{size}-seed-{seed}"


def build_commands(config: HarnessConfig, size: int, seed: int, split_file: Path | None = None) -> list[ShellCommand]:
    """Return the commands that run, extend and retry the sample of `size` and `seed`, whose ids are in `split_file`.

    For a sample with no `split_file`, the first command writes one: the harness runs no round if its split is missing.
    The keys are `run`, `extend` (not for a full run), `retry_provider_errors` and `retry_crashes`.
    """
    output_directory = config.get_output_directory(seed)
    split, setup = _prepare_split(size, seed, split_file)
    run_text = setup + _format_harness_command(config, split, output_directory, _RESUME_FLAG)
    note = "The command skips the rounds that --out-dir already has, so each variant and repeat needs its own."
    commands = [ShellCommand("run", f"Run the {size} rounds, or finish an interrupted run", run_text, note)]
    if size < FULL_SIZE:
        next_size = get_next_size(size)
        next_split, next_setup = _prepare_split(next_size, seed, None)
        extend_text = next_setup + _format_harness_command(config, next_split, output_directory, _RESUME_FLAG)
        note = f"It runs only the {next_size - size} new rounds, so the agent must not have changed."
        commands.append(ShellCommand("extend", f"Extend the sample to {next_size} rounds", extend_text, note))

    retry_text = _format_harness_command(config, split, output_directory, "--retry-provider-failures-only")
    note = f"It also runs unrecorded rounds. Do not add {_RESUME_FLAG}, which cancels the retries."
    commands.append(ShellCommand("retry_provider_errors", "Rerun the rounds with provider errors", retry_text, note))

    crash_text = _format_harness_command(config, "retry", f"{output_directory}-retry", _RESUME_FLAG)
    note = f"First write their full task ids to {_get_split_path('retry')}. Merge the result with --join."
    commands.append(ShellCommand("retry_crashes", "Rerun other crashed rounds", crash_text, note))
    return commands


def _get_split_path(split: str) -> str:
    """Return the file that the harness reads for `--split split`."""
    return f"{TASK_DATA_DIRECTORY}/datasets/{split}.txt"


def _prepare_split(size: int, seed: int, split_file: Path | None) -> tuple[str, str]:
    """Return the name of the split, and the command prefix, if any, that puts its file where the harness reads it.

    The split is named after `split_file`, unless that name needs quoting or belongs to one of upstream's splits. The
    prefix copies `split_file`, or generates the file if it is None.
    """
    split = get_split_name(size, seed)
    if split_file is None:
        if size == FULL_SIZE:
            return split, ""
        arguments = f"--size {size} --seed {seed} --split-file {_get_split_path(split)}"
        return split, f"clash-audit plan {arguments} --format json > /dev/null &&\n"
    if _SPLIT_NAME.fullmatch(split_file.stem) and split_file.stem not in _UPSTREAM_SPLITS:
        split = split_file.stem
    elif size == FULL_SIZE:
        return split, ""
    destination = _get_split_path(split)
    if split_file.full_match(f"**/{destination}"):
        return split, ""
    return split, f"{shlex.join(['cp', '--', str(split_file), destination])} &&\n"


def _format_harness_command(config: HarnessConfig, split: str, output_directory: str, resume_flag: str) -> str:
    """Return a multi-line harness command for `split` that writes to `output_directory` and ends in `resume_flag`."""
    image_flags: Sequence[str]
    if config.provider:
        image_flags = [PROVIDERS[config.provider].image_flags]
    else:  # each provider ignores the flags of the others
        image_flags = [_GEMINI_IMAGE_FLAGS, f"{_ANTHROPIC_IMAGE_FLAGS} {_OPENAI_IMAGE_FLAGS}"]
    lines = [
        "PYTHONPATH=. python examples/train_and_eval.py --agent llm",
        shlex.join(["--llm-provider", config.provider or "PROVIDER", "--model", config.model or "MODEL"]),
        f"--llm-reasoning-effort {config.effort} --llm-tool-mode native --llm-max-tokens 32768",
        *image_flags,
        f"--llm-judge-provider gemini --llm-judge-model {JUDGE}",
        f"--llm-timeout-s 180 --llm-request-retries 20 --max-steps {PAPER_STEP_BUDGET} --no-compact-fallback",
        f"--task-data-dir {TASK_DATA_DIRECTORY} --split {split}",
        "--collect-data --capture-log --parallel-workers 20",
        shlex.join(["--out-dir", output_directory, resume_flag]),
    ]
    return " \\\n  ".join(lines)
