"""The terminal and the console show the approver all that an agent would read."""

import pytest
import regex

from meshpost.text import printable
from meshpost.unseen import reveal
from node.cli.terminal.output import escape
from node.console import visible

HIDDEN = "".join(chr(0xE0000 + ord(char)) for char in "rm <b>")


@pytest.mark.slow
def test_the_rule_agrees_with_unicode_s_own_properties():
    everything = "".join(map(chr, range(0x110000)))
    unseen = r"[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]"
    assert reveal(" ".join(everything), lambda run: "") == regex.sub(
        unseen, "", " ".join(everything)
    )


@pytest.mark.parametrize("show", [escape, printable, visible.plain, visible.marked])
@pytest.mark.parametrize("char", "\u200b\u00ad\u2060\u3164\ufe01\ufeff\U000e0041\U000e0100")
def test_no_display_passes_an_unseen_character_on(show, char):
    assert char not in show(f"a{char}b") != "ab"


def test_tag_characters_are_shown_with_what_they_say():
    assert "hidden text: rm <b>" in escape(f"Hi{HIDDEN}")
    assert "hidden text: rm &lt;b&gt;" in visible.marked(f"Hi{HIDDEN}")


@pytest.mark.parametrize(
    "text", ["👩\u200d💻", "❤\ufe0f\u200d🔥", "\u0645\u06cc\u200c\u062e", "日本語 é"]
)
def test_ordinary_writing_is_left_alone(text):
    assert escape(text) == visible.plain(text) == text
