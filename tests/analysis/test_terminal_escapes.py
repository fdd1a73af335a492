"""Terminal escape sequences are removed from the output of a step."""

import pytest

from clash_core.analysis.episodes.terminal_escapes import strip_escapes


@pytest.mark.parametrize(
    "text",
    [
        "\x1b[38;5;196ma\x1b[0m [1m]",
        "\x1b[2K\x1b[?25la [1m]",
        "\x1b]0;title\x07a [1m]",
        "\x1b]8;;file:///a\x1b\\a\x1b]8;;\x1b\\ [1m]",
        "a\x1b(B [1m]\x1b7",
    ],
    ids=["color", "erase and cursor", "window title", "hyperlink", "character set and saved cursor"],
)
def test_strip_escapes_any_sequence_keeps_visible_text(text):
    assert strip_escapes(text) == "a [1m]"
