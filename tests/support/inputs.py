"""Synthetic inputs in the harness's real layout and at real sizes, generated from a seed."""

import base64
import csv
import json
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import msgspec

from clash_core.examples.verdicts import generate_check_layouts, generate_graded_rounds
from clash_core.io.harness.graded_rounds import GradedRound
from clash_core.reference.benchmark import get_v8_corpus
from clash_core.scoring import task_ids
from clash_core.scoring.verdicts import Flag
from clash_core.specs.leaks import FINDING_PREFIX
from tests.support.example import build_effort_run_files

Json = dict[str, Any]

REALISTIC_OUTPUT_LENGTH = 1_660  # characters of output per step, which makes a run of 121 files about 70 MB
_SENTENCE = 'the ticket was "approved" by ops at 09:15\n while #deploy-gate shows café status {pending} and 46 min'
_EFFORTS = ("high", "medium", "low")
_TEXT_COUNT = 64
_MAX_REASON_LENGTH = 120
_IMAGES_PER_SPEC = 13


@cache
def _generate_texts(length: int) -> list[str]:
    """Return `_TEXT_COUNT` seeded random texts of `length` characters."""
    generator = random.Random(length)
    words = _SENTENCE.split(" ")
    word_count = length // 4 + 1  # the mean word has more than 4 characters
    return [" ".join(generator.choices(words, k=word_count))[:length] for _ in range(_TEXT_COUNT)]


def _draw_skill(seed: int) -> float:
    """Return a random `skill` for `generate_graded_rounds`, in which 0 is a weak agent and 1 is a strong one."""
    return random.Random(seed).uniform(-0.2, 1.0)


def _build_step(step_index: int, check_names: list[str], output_length: int) -> Json:
    """Return a trajectory step that prints `output_length` characters, after which all `check_names` still fail."""
    output = _generate_texts(output_length)[(step_index + len(check_names)) % _TEXT_COUNT]
    return {
        "step": step_index,
        "action": "file read --path /logs/portal.log",
        "model_debug": ["parsed: tool_call=file_read"],
        "stdout": output,
        "stderr": None,
        "clean_stdout": output,
        "executed_action": "file read",
        "clean_stderr": "",
        "error_tags": [],
        "compat_status": "ok",
        "execution_trace": [],
        "exit_code": 0,
        "reward": 0.0,
        "done": False,
        "passed_checks": [],
        "failed_checks": check_names,
    }


def build_episode(graded: GradedRound, output_length: int = 0) -> Json:
    """Return the episode record that the harness would write for `graded`.

    Each step prints `output_length` characters. If that is 0, the trajectory is empty.
    """
    check_names = [check.name for check in graded.checks]
    step_count = int(graded.steps or 0) if output_length else 0
    metadata: Json = {
        "mode": "multi",
        "scenario_slug": task_ids.get_scenario(graded.task_id),
        "instruction": _generate_texts(output_length // 2)[0],
    }
    if graded.checks:
        reason = _generate_texts(min(output_length, _MAX_REASON_LENGTH))[1]
        checks = msgspec.to_builtins(graded.checks)
        metadata["check_results"] = [check | {"message": reason + check["message"], "error": ""} for check in checks]
    return {
        "task_id": graded.task_id,
        "agent": "llm",
        "success": graded.recorded_success,
        "score": graded.recorded_score,
        "steps": graded.steps,
        "duration_s": 41.5,
        "trajectory": [_build_step(index, check_names, output_length) for index in range(step_count)],
        "final_response": "",
        "error": graded.error,
        "error_type": "",
        "provider_impacted": graded.provider_impacted == Flag.YES,
        "compact_fallback": False,
        "stop_reason": graded.stop_reason,
        "date_anchor_mismatch": False,
        "mode": "multi",
        "metadata": metadata,
    }


def _iter_log_records(graded: GradedRound, model: str, effort: str, output_length: int) -> Iterator[Json]:
    """Yield the interaction log of the episode `graded`: a header, then a model call with token usage for each step.

    The texts are proportional to `output_length`. If that is 0, there is one call.
    """
    config = {"provider": "openai", "model": model, "reasoning_effort": effort, "multimodal_input_mode": "both"}
    yield {
        "record_type": "episode_header",
        "task_id": graded.task_id,
        "system_prompt": _generate_texts(4 * output_length)[0],
        "run_config": config,
    }
    call_count = int(graded.steps or 0) if output_length else 1
    for step in range(call_count):
        usage = {"input": 5_000, "output_visible": 100, "output_reasoning": 50, "output_billed": 150}
        response = {
            "answer_text": "",
            "thinking_text": _generate_texts(output_length // 2)[step],
            "usage": {},
            "usage_normalized": usage,
        }
        request = {"last_user_text": _generate_texts(output_length)[step], "image_refs": [], "history_len": step}
        yield {
            "record_type": "attempt",
            "task_id": graded.task_id,
            "step": step,
            "model": model,
            "input": request,
            "response": response,
        }


def write_run(
    directory: Path, model: str, seed: int, effort: str = "high", output_length: int = REALISTIC_OUTPUT_LENGTH
) -> Path:
    """Write a run of all 600 rounds to `directory`, as 60 episode files, 60 logs and a summary. Return `directory`.

    `seed` determines the verdicts. Each step prints `output_length` characters; with 0 there are no trajectories.
    """
    rounds_by_scenario = defaultdict(list)
    for graded in generate_graded_rounds(_draw_skill(seed), seed):
        rounds_by_scenario[task_ids.get_scenario(graded.task_id)].append(graded)
    (directory / "log").mkdir(parents=True)
    for scenario, rounds in rounds_by_scenario.items():
        with (
            (directory / f"{scenario}.jsonl").open("w") as episode_file,
            (directory / "log" / f"{scenario}.interactions.jsonl").open("w") as log_file,
        ):
            for graded in rounds:
                episode_file.write(json.dumps(build_episode(graded, output_length)) + "\n")
                for record in _iter_log_records(graded, model, effort, output_length):
                    log_file.write(json.dumps(record) + "\n")
    summary_lines = [
        "",
        "=" * 60,
        "Agent : llm   Split : total   Mode : multi",
        f"LLM   : openai / {model}   History : full",
        "Judge : gemini / invented-judge",
    ]
    (directory / "parallel_run.summary").write_text("\n".join(summary_lines) + "\n")
    return directory


def write_tree(root: Path, run_count: int, output_length: int = REALISTIC_OUTPUT_LENGTH) -> Path:
    """Write `run_count` runs under `root` with `write_run`, three reasoning efforts per model, and return `root`."""
    for seed in range(run_count):
        model = f"invented-{seed // len(_EFFORTS):02}"
        effort = _EFFORTS[seed % len(_EFFORTS)]
        write_run(root / f"aligned_setting_{effort}" / "Invented" / model / "r01", model, seed, effort, output_length)
    return root


def write_table(path: Path, run_count: int, first_seed: int = 0) -> Path:
    """Write a CSV verdict table of `run_count` full runs, seeded from `first_seed` up, to `path`. Return `path`."""
    with path.open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["model", "task_id", "check_index", "role", "passed", "error"])
        for seed in range(first_seed, first_seed + run_count):
            model = f"invented-{seed:03}"
            for graded in generate_graded_rounds(_draw_skill(seed), seed):
                rows = [
                    [model, graded.task_id, index, check.role, str(check.passed).lower(), ""]
                    for index, check in enumerate(graded.checks)
                ]
                crash_row = [model, graded.task_id, "", "", "", graded.error]
                writer.writerows(rows or [crash_row])
    return path


def write_specs(root: Path, count: int, image_bytes: int = 580_000) -> Path:
    """Write specs for the first `count` v8 rounds under `root`, and return `root`.

    Each has 13 images of `image_bytes` bytes, notes and a chat. By default that makes about 10 MB.
    """
    image = {"__bytes_b64__": base64.b64encode(random.Random(0).randbytes(image_bytes)).decode()}
    for task_id, layout in zip(get_v8_corpus().task_id[:count], generate_check_layouts(), strict=False):
        checks = []
        for index, (name, required, _) in enumerate(layout):
            effect, condition = name.removeprefix("effect:").split()
            expected = (
                {"criterion": f"{FINDING_PREFIX}gate {index} is shut"}
                if "semantic" in name
                else {"value": f"panel_{index % _IMAGES_PER_SPEC}"}
            )
            role = {} if required else {"role": "diagnostic"}
            checks.append(
                {"type": "effect", "effect_type": effect, "condition": condition, "expected": expected} | role
            )
        initial_state: Json = {f"assets/panel_{index}.png": image for index in range(_IMAGES_PER_SPEC)}
        initial_state |= {f"workspace/note_{index}.md": _generate_texts(2_000)[index] for index in range(10)}
        initial_state["sessions/team.jsonl"] = "".join(
            json.dumps({"sender": "Ada", "text": text}) + "\n" for text in _generate_texts(200)
        )
        initial_state["asset_manifest.json"] = {
            "assets": [{"id": f"panel_{index}", "path": f"panel_{index}.png"} for index in range(_IMAGES_PER_SPEC)]
        }
        spec = {
            "task_id": task_id,
            "instruction": _generate_texts(600)[0],
            "data": {"public": {}, "private": {"initial_state_overrides": initial_state}},
        }
        spec["ground_truth"] = {"solution_commands": ["asset list", "DONE"], "evaluation_checks": checks}
        (root / task_id).mkdir(parents=True)
        (root / task_id / "specs.json").write_text(json.dumps(spec, indent=2))
    return root


def write_example_copies(root: Path, copies: int) -> Path:
    """Write the run `example/high` and its specs under `root`, with each round repeated `copies` times. Return `root`.

    Each copy has its own task id, and its index prefixes every message and file that the agent writes.
    """
    for copy_index, (name, data) in product(range(copies), build_effort_run_files().items()):
        copied = data.replace(b"example_", b"example_%d_" % copy_index)
        if name.endswith("high/llm_total.jsonl"):
            copied = re.sub(rb'--(message|content) \\"', rb"\g<0>%d " % copy_index, copied)
        elif not name.endswith("specs.json"):
            continue
        path = root / name.replace("example_", f"example_{copy_index}_")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as stream:
            stream.write(copied)
    return root
