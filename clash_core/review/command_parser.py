"""Parsing of an agent's command line by the rules of the harness. Nothing is executed."""

import posixpath
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

# The grammar of `shlex.split`, which takes quadratic time on a long word.
_TOKEN = re.compile(
    r"""'(?P<single_quoted>[^']*)'"""
    r'''|"(?P<double_quoted>(?:[^"\\]++|\\.)*+)"'''
    r"|\\(?P<escaped>.)"
    r"""|(?P<bare>[^ \t\r\n'"\\]+)"""
    r"|(?P<whitespace>[ \t\r\n]+)"
    r"|(?P<unterminated>.)",
    re.DOTALL,
)
_UNQUOTED_WORD = re.compile(r"[^ \t\r\n]+")
_CONTENT_OPTION = re.compile(r"(?:^|\s)--content(?:\s+|=)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_CREATE_ALIASES = ("write", "edit", "update", "modify")
_LEGACY_FAMILIES = {"message": "message", "agents": "agent"}


@dataclass(slots=True)
class Command:
    """A parsed command line."""

    words: list[str]
    content: str | None  # the text that a `file` command writes, or None if it gives none
    is_well_formed: bool  # False if a quote or an escape is unterminated, except in a `file` command
    family: str = field(init=False)  # the first word, such as "file", or "" for an empty command
    verb: str = field(init=False)  # the first two words, such as "file create"

    def __post_init__(self) -> None:
        self.family = self.words[0] if self.words else ""
        self.verb = " ".join(self.words[:2])

    def get_option(self, name: str, *, with_equals: bool = False) -> str:
        """Return the first value of the option `name`, such as "--path", or "" if it is absent.

        `with_equals` also accepts `--name=value`, as the harness does for workflow commands such as `lock acquire`.
        """
        for index, word in enumerate(self.words[2:], start=2):
            if word == name and index + 1 < len(self.words):
                return self.words[index + 1]
            if with_equals and word.startswith(f"{name}="):
                return word[len(name) + 1 :]
        return ""

    def get_path(self, name: str = "--path") -> str:
        """Return the value of the option `name` as an absolute path, or "" if it is absent."""
        path = self.get_option(name)
        return to_absolute_path(path) if path else ""

    def get_integer_argument(self, default: int) -> int:
        """Return the second word as an integer, or `default` if it is missing or invalid."""
        with suppress(IndexError, ValueError):
            return int(self.words[1])
        return default


def to_absolute_path(path: str) -> str:
    """Return `path` normalized and with a leading "/", which is the root of the agent's workspace."""
    return posixpath.normpath(path if path.startswith("/") else f"/{path}")


def split_words(line: str) -> list[str] | None:
    """Return the words of `line` as `shlex.split` does, or None if a quote or an escape is unterminated."""
    if "'" not in line and '"' not in line and "\\" not in line:
        return _UNQUOTED_WORD.findall(line)
    word_parts: list[list[str]] = [[]]
    for token in _TOKEN.finditer(line):
        text = token[token.lastindex or 0]
        match token.lastgroup:
            case "unterminated":
                return None
            case "whitespace":
                word_parts.append([])
            case "double_quoted":
                word_parts[-1].append(re.sub(r'\\(["\\])', r"\1", text))
            case _:
                word_parts[-1].append(text)
    return ["".join(parts) for parts in word_parts if parts]


def parse_command(line: str) -> Command:
    """Return the command in `line`, with aliases translated: `file write` and the like, `rm`, `mv` and `echo >`.

    The legacy prefix `openclaw X` becomes the first word `_LEGACY_FAMILIES[X]`, or "system" for any other X.
    With an unterminated quote, the line is split on whitespace, and is malformed unless it is a `file` command.
    """
    line = line.strip()
    words = split_words(line)
    if words and words[0] == "openclaw":
        legacy_family = words[1] if len(words) > 1 else ""
        words = [_LEGACY_FAMILIES.get(legacy_family, "system"), *words[2:]]
    match words:
        case ["file", action, *arguments] if action in _CREATE_ALIASES:
            line = shlex.join(["file", "create", *arguments])  # the harness requotes the content of an alias
    if words and (file_command := _translate_unix_alias(words)):
        return file_command
    if line.split(None, 1)[:1] == ["file"]:
        return _parse_file_command(line)
    if words is None:
        return Command(line.split(), content=None, is_well_formed=False)
    return Command(words, content=None, is_well_formed=True)


def _parse_file_command(line: str) -> Command:
    """Return the `file` command in `line`, whose `--content` option takes the whole rest of the line.

    A verb in `_CREATE_ALIASES` becomes `create`.
    """
    head, *tail = _CONTENT_OPTION.split(line, 1)
    words = split_words(head) or head.split()
    if len(words) > 1 and words[1] in _CREATE_ALIASES:
        words[1] = "create"
    return Command(words, content=_parse_content(tail[0].strip()) if tail else None, is_well_formed=True)


def _translate_unix_alias(words: list[str]) -> Command | None:
    """Return the file command for `words` if they are `rm`, `mv` or a redirected `echo`, and otherwise None.

    `rm` deletes only its first path. A redirection operator counts only as a separate word.
    """
    match words:
        case ["echo", *arguments]:
            operator = ">>" if ">>" in arguments else ">"
            action = "append" if operator == ">>" else "create"
            if operator in arguments[:-1]:
                index = arguments.index(operator)
                content = _unescape_text(" ".join(arguments[:index]).strip("'\""))
                return Command(["file", action, "--path", arguments[index + 1]], content, is_well_formed=True)
        case ["rm", *arguments]:
            if paths := [argument for argument in arguments if not argument.startswith("-")]:
                return Command(["file", "delete", "--path", paths[0]], content=None, is_well_formed=True)
        case ["mv", source, destination, *_]:
            return Command(["file", "move", "--src", source, "--dst", destination], content=None, is_well_formed=True)
    return None


def parse_delegation(command: Command) -> tuple[str, str]:
    """Return the sub-agent and the instruction of an `agent delegate` `command`, each "" if it is missing.

    The instruction may be unquoted, and extends to the next `--agent`.
    """
    words_by_option: dict[str, list[str]] = {}
    open_option = ""  # the option that the next word belongs to
    for word in command.words[2:]:
        name, equals, value = word.partition("=")
        if open_option == "--agent":
            words_by_option[open_option] = [word]
            open_option = ""
        elif name == "--agent" or (name == "--instruction" and not open_option):
            words_by_option[name] = [value] if value else []
            open_option = "" if equals and name == "--agent" else name
        elif open_option:
            words_by_option[open_option].append(word)
    return " ".join(words_by_option.get("--agent", ())), " ".join(words_by_option.get("--instruction", ())).strip()


def parse_messages(command: Command) -> list[dict[str, str]]:
    """Return a dict with the keys `target`, `channel` and `message` for each recipient that `command` messages.

    The list is empty unless `command` is a complete `message send` or `broadcast`, or a `poll` or `react`. The last two
    have an empty `message`.
    """
    channel = command.get_option("--channel")
    target = command.get_option("--target")
    text = command.get_option("--message")
    targets = []
    match command.verb:
        case "message send" if channel and target and (text or command.get_option("--media")):
            targets = [target]
        case "message broadcast" if text:
            targets = _parse_broadcast_targets(command.words) or ([channel] if channel else [])
        case "message poll" | "message react":
            targets = [target or channel]
            text = ""
    return [{"target": name, "channel": channel, "message": text} for name in targets]


def _parse_broadcast_targets(words: list[str]) -> list[str]:
    """Return the values of `--targets` in `words`: either separate words or one comma-separated word."""
    if "--targets" not in words:
        return []
    names = list(takewhile(lambda word: not word.startswith("--"), words[words.index("--targets") + 1 :]))
    if len(names) == 1 and "," in names[0]:
        return [name.strip() for name in names[0].split(",") if name.strip()]
    return names


def _parse_content(text: str) -> str:
    """Return `text` unescaped and without one outer pair of quotes. Inner quotes are preserved."""
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return _unescape_text(text[1:-1] if is_quoted else text)


def _unescape_text(text: str) -> str:
    """Return `text` with backslash escapes decoded: newline, tab, carriage return, backslash and quotes."""
    return re.sub(r"""\\([ntr\\"'])""", lambda escape: _ESCAPES.get(escape[1], escape[1]), text)
