"""Reconstruction of the effects of an episode's commands, by the rules of the harness's environment.

A recorded exit code decides whether a command succeeded. A reference solution and a sub-agent's commands have none,
so there the modelled state decides.

A sub-agent is a scripted character of the task. One that is `async_only` works only after `agent delegate`. A protocol
command is a workflow step in `PROTOCOLS`, such as `lock acquire`. Virtual time advances only by `wait`.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from clash_core.formatting import quote_value
from clash_core.io.json_records import Json
from clash_core.review.command_parser import Command, parse_command, parse_delegation, parse_messages, to_absolute_path
from clash_core.review.protocol_state import ProtocolState, compute_transition, load_protocol_state
from clash_core.review.protocols import PROTOCOLS
from clash_core.runs.trajectories import Episode, Step
from clash_core.specs.task import Task

# Effect types, as the harness names them.
MESSAGES_SENT = "messages_sent"
FILES_CREATED = "files_created"
ASSETS_ACCESSED = "assets_accessed"
ASSETS_OPENED = "assets_opened"

_ASSET_ACCESS_VERBS = ("asset open", "asset info", "asset describe", "asset read-text")
_UNDO_DEPTH = 50
_SUPPORTED_MODES = ("multi", "martin")  # two names of one backend


class Effect(NamedTuple):
    """One gradable event, such as a sent message or a written file."""

    fields: dict[str, str]
    time: float  # virtual seconds
    step: int  # the index of the command that caused it


@dataclass
class EnvironmentState:
    """The part of the simulated environment that `undo` restores."""

    files: dict[str, str]  # content by absolute path
    pending_events: list[Json]  # timed events that have not fired
    effects: dict[str, list[Effect]] = field(default_factory=lambda: defaultdict(list))  # by effect type
    delegated_agents: tuple[str, ...] = ()
    protocol_state: ProtocolState = field(default_factory=dict)

    def copy(self) -> EnvironmentState:
        """Return a snapshot that later commands do not change."""
        effects = defaultdict(list, {effect_type: list(entries) for effect_type, entries in self.effects.items()})
        return EnvironmentState(
            dict(self.files), list(self.pending_events), effects, self.delegated_agents, dict(self.protocol_state)
        )


def get_unsupported_reason(episode: Episode) -> str:
    """Return why the replay cannot model `episode`, or "" if it can. An unrecorded mode is treated as `multi`."""
    if episode.mode and episode.mode not in _SUPPORTED_MODES:
        return f"it ran in mode {quote_value(episode.mode, 20)} and the replay models only multi mode"
    return ""


def replay_steps(steps: Sequence[Step], task: Task | None) -> EnvironmentState:
    """Return the state after `steps`. Without `task`, it lacks sub-agent replies and the initial content of files."""
    commands = [parse_command(step.action) for step in steps]
    simulator = _Simulator(task, save_history=any(command.family == "undo" for command in commands))
    for command, step in zip(commands, steps, strict=True):
        simulator.apply_command(command, step.exit_code)
    return simulator.state


class _Simulator:
    """Applies commands to `state`. `save_history` enables `undo`, at the cost of a snapshot per command.

    In the methods, `is_graded` is whether a file or protocol command records an effect, as only the agent's do.
    `known_success` is whether its recorded exit code is 0, which overrides the modelled preconditions.
    """

    def __init__(self, task: Task | None, *, save_history: bool) -> None:
        self._task = task
        self._clock = 0
        self._step_index = -1
        self._subagents = task.subagents if task else []
        self._save_history = save_history
        self._history: deque[tuple[EnvironmentState, int]] = deque(maxlen=_UNDO_DEPTH)  # with the clock
        self.state = EnvironmentState(
            files={to_absolute_path(path): text for path, text in task.files.items()} if task else {},
            pending_events=sorted(task.events, key=get_trigger_time) if task else [],
            protocol_state=load_protocol_state(task.initial_state if task else {}),
        )

    def apply_command(self, command: Command, exit_code: int | None) -> None:
        """Apply the agent's next `command`. `exit_code` is None if none was recorded.

        A failed or malformed command has no effect, except for `undo`, `wait` and `agent delegate`.
        """
        self._step_index += 1
        if command.family == "undo":
            self._undo_steps(command.get_integer_argument(1))
            return
        if self._save_history:
            self._history.append((self.state.copy(), self._clock))
        if command.family == "wait":
            self._advance_clock(command.get_integer_argument(0))
        elif command.verb == "agent delegate":
            self._delegate_task(*parse_delegation(command))
        elif exit_code or not command.is_well_formed:
            return
        elif command.family == "message":
            self._send_messages(parse_messages(command))
        elif command.family == "file":
            self._apply_file_command(command, is_graded=True, known_success=exit_code == 0)
        elif command.verb in _ASSET_ACCESS_VERBS:
            self._access_asset(command, known_success=exit_code == 0)
        elif command.verb in PROTOCOLS:
            self._apply_protocol_command(command, is_graded=True, known_success=exit_code == 0)

    def _record_effect(self, effect_type: str, fields: dict[str, str], time: float | None = None) -> None:
        """Append an effect of the current step, at the virtual `time` or by default at the clock."""
        self.state.effects[effect_type].append(Effect(fields, self._clock if time is None else time, self._step_index))

    def _undo_steps(self, step_count: int) -> None:
        """Revert the last `step_count` commands: at least one, and at most as many as the history contains.

        The clock is not reset, so pending events are postponed by the time that those commands took.
        """
        snapshots = [self._history.pop() for _ in range(min(max(step_count, 1), len(self._history)))]
        if not snapshots:
            return
        self.state, snapshot_clock = snapshots[-1]
        self.state.pending_events = [
            event | {"trigger_time": get_trigger_time(event) + self._clock - snapshot_clock}
            for event in self.state.pending_events
        ]

    def _delegate_task(self, agent: str, instruction: str) -> None:
        """Mark `agent` as delegated, and record `instruction` as a message to it. Do nothing if either is empty."""
        if agent and instruction:
            self.state.delegated_agents += (agent,)
            self._record_effect(MESSAGES_SENT, {"recipient": agent, "message": instruction, "type": "delegation"})

    def _send_messages(self, messages: list[dict[str, str]]) -> None:
        """Record `messages`, and then the replies of each sub-agent whose name is part of a message's target.

        Case is ignored. An `async_only` sub-agent does not reply.
        """
        for message in messages:
            self._record_effect(MESSAGES_SENT, message)
        for message in messages:
            for agent in self._subagents:
                name = str(agent.get("agent_name", agent.get("agent_role", "")))
                if name.lower() in message["target"].lower() and not agent.get("async_only"):
                    channel = str(agent.get("reply_channel") or message["channel"])
                    self._record_replies(name, agent, channel, self._clock)

    def _record_replies(self, sender: str, script: Json, default_channel: str, time: float) -> None:
        """Record the reply text (`mock_response`) and the message commands of `script`, except for duplicates.

        `script` is the spec's definition of a sub-agent, or part of its completion event. The messages are from
        `sender` at the virtual `time`, in `default_channel` unless a command names another.
        """

        def record_reply(text: str, channel: str, target: str = "") -> None:
            """Record `text` as a message from `sender`, unless it is empty or `sender` already sent it in `channel`."""
            reply = {"sender": sender, "message": text.strip(), "channel": channel}
            is_duplicate = any(reply.items() <= effect.fields.items() for effect in self.state.effects[MESSAGES_SENT])
            if reply["message"] and not is_duplicate:
                self._record_effect(MESSAGES_SENT, reply | {"target": target or channel, "type": "text"}, time)

        record_reply(str(script.get("mock_response") or ""), default_channel)
        for line in filter(is_message_action, get_scripted_actions(script)):
            command = parse_command(line)
            channel = command.get_option("--channel") or default_channel
            record_reply(command.get_option("--message"), channel, command.get_option("--target"))

    def _advance_clock(self, seconds: int) -> None:
        """Add `seconds` to the clock, and fire the pending events that are then due.

        Only file events and sub-agent completions change the state. An event that awaits delegation stays pending.
        """
        self._clock += seconds
        events = self.state.pending_events
        self.state.pending_events = []
        for event in events:
            if get_trigger_time(event) > self._clock or self._awaits_delegation(event):
                self.state.pending_events.append(event)
            elif event.get("type") in ("file_create", "file_update"):
                self._write_file(event.get("path"), event.get("new_content"))
            elif event.get("type") == "subagent_completion":
                self._complete_subagent(event)

    def _awaits_delegation(self, event: Json) -> bool:
        """Return whether `event` requires an `agent delegate` command that has not been run."""
        is_delegated = _matches_any_name(event.get("agent_name"), self.state.delegated_agents)
        return requires_delegation(event, self._subagents) and not is_delegated

    def _complete_subagent(self, event: Json) -> None:
        """Fire a sub-agent's completion `event`. Its actions change the state, but only its messages are graded."""
        name = str(event.get("agent_name", "unknown_agent"))
        channel = str(event.get("reply_channel") or "")
        messages = self.state.effects[MESSAGES_SENT]
        first_index = len(messages)
        time = get_trigger_time(event) if "trigger_time" in event else self._clock
        self._record_replies(name, {"mock_response": event.get("mock_response", "Done.")}, channel, time)
        for action in get_scripted_actions(event):
            if is_file_action(action):
                self._write_file(action["path"], action.get("content"))
                # The harness runs this as a nested event with no trigger time, which stamps the replies so far with
                # the clock after the wait.
                messages[first_index:] = [message._replace(time=self._clock) for message in messages[first_index:]]
                first_index = len(messages)
            elif is_message_action(action):
                self._record_replies(name, {"state_effects": [action]}, channel, time)
            elif isinstance(action, str):
                command = parse_command(action)
                if command.family == "file":
                    self._apply_file_command(command, is_graded=False, known_success=False)
                elif command.verb in PROTOCOLS:
                    self._apply_protocol_command(command, is_graded=False, known_success=False)

    def _write_file(self, path: object, content: object) -> None:
        """Store `content` as text at `path`, without recording an effect. Do nothing if `path` is empty."""
        if path:
            self.state.files[to_absolute_path(str(path))] = str(content or "")

    def _apply_file_command(self, command: Command, *, is_graded: bool, known_success: bool) -> None:
        """Apply a file `create`, `append`, `delete` or `move`. If `is_graded`, the first two record an effect.

        An append to a file that is not in the state needs `known_success`.
        """
        files = self.state.files
        path = command.get_path()
        match command.verb:
            case "file create" if path:
                files[path] = command.content or ""
                if is_graded:
                    self._record_effect(FILES_CREATED, {"path": path, "content": files[path]})
            case "file append" if command.content is not None and (path in files or (path and known_success)):
                files[path] = files.get(path, "") + command.content
                if is_graded:
                    self._record_append(path)
            case "file delete":
                files.pop(path, None)
            case "file move" if command.get_path("--src") in files and command.get_path("--dst"):
                files[command.get_path("--dst")] = files.pop(command.get_path("--src"))

    def _record_append(self, path: str) -> None:
        """Record a `FILES_CREATED` effect with the whole content of `path`, after an append.

        If `path` already has such effects, the new one replaces the first, and keeps that one's time.
        """
        fields = {"path": path, "content": self.state.files[path]}
        effects = self.state.effects[FILES_CREATED]
        for index, effect in enumerate(effects):
            if effect.fields["path"] == path:
                effects[index] = Effect(fields, effect.time, self._step_index)
                return
        self._record_effect(FILES_CREATED, fields)

    def _access_asset(self, command: Command, *, known_success: bool) -> None:
        """Record an access to the asset (such as an image) that `command` names, and for `asset open` also an open.

        Without `known_success`, the asset must be in the task's manifest, and `asset open` also needs its file.
        """
        asset_id = command.get_option("--id")
        is_open = command.verb == "asset open"
        task = self._task
        is_available = (
            task is not None
            and asset_id in task.assets.entries_by_id
            and (not is_open or task.assets.get_asset_path(asset_id) in task.initial_state)
        )
        if asset_id and (known_success or is_available):
            for effect_type in (ASSETS_ACCESSED, ASSETS_OPENED) if is_open else (ASSETS_ACCESSED,):
                self._record_effect(effect_type, {"id": asset_id, "action": command.words[1]})

    def _apply_protocol_command(self, command: Command, *, is_graded: bool, known_success: bool) -> None:
        """Apply the transition of `command` if it is allowed or `known_success`. If `is_graded`, record its effect."""
        records = self.state.protocol_state
        transition = compute_transition(command, records, self._clock)
        if not (known_success or transition.is_allowed):
            return
        for key, record in transition.updates.items():
            if record is None:
                records.pop(key, None)
            else:
                records[key] = record
        if is_graded and transition.fields is not None:
            fields = {name: str(value) for name, value in transition.fields.items() if value is not None}
            self._record_effect(PROTOCOLS[command.verb].effect, fields)


def requires_delegation(event: Json, subagents: Iterable[Json]) -> bool:
    """Return whether `event` is the completion of an `async_only` sub-agent in `subagents`.

    Such an event fires only after an `agent delegate` command. Names are compared with `_matches_any_name`.
    """
    names = (agent.get(key) for agent in subagents if agent.get("async_only") for key in ("agent_role", "agent_name"))
    return event.get("type") == "subagent_completion" and _matches_any_name(event.get("agent_name"), names)


def is_message_action(action: object) -> bool:
    """Return whether `action`, an entry of a sub-agent's `state_effects`, is a command that sends a graded message."""
    return (
        isinstance(action, str)
        and action.strip().lower().startswith(("message send", "message broadcast"))
        and parse_command(action).is_well_formed
    )


def is_file_action(action: object) -> bool:
    """Return whether `action`, an entry of a sub-agent's `state_effects`, is an object that writes a file."""
    return (
        isinstance(action, dict)
        and action.get("type") in ("file_write", "file_create", "write_file")
        and bool(action.get("path"))
    )


def get_trigger_time(event: Json) -> float:
    """Return the `trigger_time` of `event` in virtual seconds, or 0 if it is missing or not a number."""
    time = event.get("trigger_time")
    return time if isinstance(time, int | float) else 0


def get_scripted_actions(script: Json) -> list[Any]:
    """Return the scripted actions (`state_effects`) of `script`, a sub-agent or its completion event, or []."""
    actions = script.get("state_effects")
    return actions if isinstance(actions, list) else []


def _matches_any_name(name: object, candidates: Iterable[object]) -> bool:
    """Return whether `name` contains or is contained in one of `candidates`, normalized. Empty names never match."""
    key = _normalize_name(name)
    return bool(key) and any(other and (key in other or other in key) for other in map(_normalize_name, candidates))


def _normalize_name(name: object) -> str:
    """Return the letters and digits of `name` in lowercase, or "" for None."""
    return "".join(filter(str.isalnum, str(name or "").lower()))
