"""The materials in a task's environment, and whether the agent can access each of them.

A sub-agent has a scripted reply and a list of effects, which are file writes or commands. It replies when the agent
messages it, unless its spec sets `async_only`. A completion event is a timed event that delivers a sub-agent's reply
and applies effects. A state change is an effect that only such an event applies (see `_is_state_change`).
"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from clash_core.analysis.episodes.terminal_escapes import strip_escapes
from clash_core.io.json_records import Json
from clash_core.review.command_parser import parse_command, to_absolute_path
from clash_core.review.replay import (
    get_scripted_actions,
    get_trigger_time,
    is_file_action,
    is_message_action,
    requires_delegation,
)
from clash_core.specs.leaks import describe_file_event, get_session_name
from clash_core.specs.task import Task, format_content

type MaterialKind = Literal["Images", "Files", "Chat", "Sub-agents' replies", "Other state"]
_KIND_ORDER: tuple[MaterialKind, ...] = ("Images", "Files", "Chat", "Sub-agents' replies", "Other state")
_INITIAL_CHAT_ACCESS = "No command reads earlier chat: message search starts empty."
_NO_COMPLETION_ACCESS = "The spec has no completion event that delivers it."


class Material(NamedTuple):
    """One image, file, chat or reply in a task, and how the agent can access it."""

    kind: MaterialKind
    name: str
    text: str = ""
    image_path: str = ""  # its path in the task
    access: str = ""  # what the agent must do to see it, or why it cannot
    is_unreachable: bool = False


def list_materials(task: Task) -> list[Material]:
    """Return the materials of `task`, ordered by kind, without terminal escape sequences in their text.

    Of its timed events, only file writes, chat messages and completion events are included.
    """
    materials = [
        *_list_images(task),
        *_list_initial_materials(task),
        *_list_timed_materials(task),
        *_list_subagent_materials(task),
    ]
    materials = [material._replace(text=strip_escapes(material.text)) for material in materials]
    return sorted(materials, key=lambda material: _KIND_ORDER.index(material.kind))


def _list_images(task: Task) -> Iterator[Material]:
    """Yield the images of `task`. One without a file, or not in the list of assets, is marked unreachable."""
    asset_ids_by_path = {task.assets.get_asset_path(asset_id): asset_id for asset_id in task.assets.entries_by_id}
    for path, asset_id in asset_ids_by_path.items():
        if path in task.initial_state:
            yield Material("Images", asset_id, image_path=path)
        else:
            yield Material("Images", asset_id, access="The spec lacks its file.", is_unreachable=True)
    for path in (path for path in task.initial_state if path.startswith("assets/") and path not in asset_ids_by_path):
        yield Material(
            "Images", path, image_path=path, access="It is not in the round's list of assets.", is_unreachable=True
        )


def _list_initial_materials(task: Task) -> Iterator[Material]:
    """Yield the files, chats and other state that exist when `task` starts.

    Chats are marked unreachable, since no command reads them.
    """
    yield from (Material("Files", path, text) for path, text in task.files.items())
    for path, content in task.initial_state.items():
        if path.startswith("sessions/"):
            text = "\n".join(_format_chat_line(line) for line in format_content(content).split("\n") if line.strip())
            name = path.removeprefix("sessions/").removesuffix(".jsonl")
            yield Material("Chat", name, text, access=_INITIAL_CHAT_ACCESS, is_unreachable=True)
        elif not path.startswith(("workspace/", "assets/", "asset_manifest")) and _has_content(content):
            yield Material("Other state", path, format_content(content), access="Through the commands that read it.")


def _list_timed_materials(task: Task) -> Iterator[Material]:
    """Yield the files, chat messages, replies and state changes that the events of `task` add, in time order.

    A reply that a sub-agent of `task` also scripts is left to `_list_subagent_materials`.
    """
    for event in sorted(task.events, key=get_trigger_time):
        access = f"Only after {_describe_trigger(event, task)}"
        match event.get("type"):
            case "file_create" | "file_update":
                yield Material(
                    "Files", describe_file_event(event), format_content(event.get("new_content")), access=f"{access}."
                )
            case "session_append":
                name = f"{get_session_name(event)}, new message"
                text = _format_chat_message(event.get("message"))
                yield Material("Chat", name, text, access=f"{access}, by message search.")
            case "subagent_completion":
                name = str(event.get("agent_name"))
                if not any(_delivers_reply(event, agent) for agent in task.subagents):
                    yield Material(
                        "Sub-agents' replies", name, _format_reply(event), access=f"{access}, by message search."
                    )
                for effect in _get_state_changes(event):
                    yield _build_state_change_material(effect, name)._replace(access=f"{access}.")


def _list_subagent_materials(task: Task) -> Iterator[Material]:
    """Yield the reply of each sub-agent of `task`, and those of its state changes that no completion event applies.

    Such a change is marked unreachable. So is the reply of an `async_only` sub-agent that no event delivers.
    """
    completions = [
        event for event in sorted(task.events, key=get_trigger_time) if event.get("type") == "subagent_completion"
    ]
    applied_changes = {format_content(effect) for event in completions for effect in _get_state_changes(event)}
    for agent in task.subagents:
        name = str(agent.get("agent_name") or agent.get("agent_role"))
        triggers = [] if agent.get("async_only") else ["messaging it"]
        triggers += [_describe_trigger(event, task) for event in completions if _delivers_reply(event, agent)][:1]
        access = f"Only after {' or '.join(triggers)}, by message search." if triggers else _NO_COMPLETION_ACCESS
        yield Material("Sub-agents' replies", name, _format_reply(agent), access=access, is_unreachable=not triggers)
        for effect in _get_state_changes(agent):
            if format_content(effect) not in applied_changes:
                yield _build_state_change_material(effect, name)._replace(
                    access=_NO_COMPLETION_ACCESS, is_unreachable=True
                )


def _describe_trigger(event: Json, task: Task) -> str:
    """Return what the agent must do for `event` to fire, as in "waiting 30 s"."""
    wait_phrase = f"waiting {get_trigger_time(event):g} s"
    return f"delegating and {wait_phrase}" if requires_delegation(event, task.subagents) else wait_phrase


def _delivers_reply(event: Json, agent: Json) -> bool:
    """Return whether the completion `event` delivers the scripted reply of the sub-agent `agent`."""
    is_same_agent = event.get("agent_name") in (agent.get("agent_name"), agent.get("agent_role"))
    return is_same_agent and _format_reply(event) == _format_reply(agent)


def _is_state_change(action: object) -> bool:
    """Return whether the scripted `action` of a sub-agent writes a file, or is a command other than sending a message.

    The harness applies such an action only when the sub-agent completes, and not when it is messaged.
    """
    return is_file_action(action) or (isinstance(action, str) and not is_message_action(action))


def _get_state_changes(script: Json) -> list[Any]:
    """Return the actions of the sub-agent or event `script` that apply only on completion."""
    return list(filter(_is_state_change, get_scripted_actions(script)))


def _build_state_change_material(action: Any, agent_name: str) -> Material:
    """Return the file that `action` of the sub-agent `agent_name` writes, or else its command as other state."""
    if isinstance(action, dict):
        path = to_absolute_path(str(action["path"]))
        return Material("Files", f"{path}, written by {agent_name}", format_content(action.get("content")))
    command = parse_command(action)
    if command.verb in ("file create", "file append") and command.get_path():
        verb = "written" if command.verb == "file create" else "appended to"
        return Material("Files", f"{command.get_path()}, {verb} by {agent_name}", command.content or "")
    return Material("Other state", f"A command of {agent_name}", action)


def _format_reply(script: Json) -> str:
    """Return the reply of `script`, a sub-agent or an event, then a line for each action that is no state change."""
    follow_ups = [
        f"Then: {format_content(action)}" for action in get_scripted_actions(script) if not _is_state_change(action)
    ]
    return "\n".join([format_content(script.get("mock_response")), *follow_ups])


def _format_chat_line(line: str) -> str:
    """Return the JSON message `line` as "sender: text", or unchanged if it is not valid JSON."""
    try:
        return _format_chat_message(msgspec.json.decode(line))
    except ValueError, RecursionError:
        return line


def _format_chat_message(message: Any) -> str:
    """Return `message` as "sender: text", or formatted whole if it has no `text` key."""
    if not isinstance(message, dict) or "text" not in message:
        return format_content(message)
    return f"{message.get('sender', 'system')}: {format_content(message['text'])}"


def _has_content(state: Any) -> bool:
    """Return whether `state` is truthy or, for a dict, has a truthy value.

    The key `replace_seeded` is ignored: it is an option for how the harness loads the state, and not data.
    """
    if isinstance(state, dict):
        return any(value for key, value in state.items() if key != "replace_seeded")
    return bool(state)
