"""Reading a terminal's bytes, and fitting text to its window."""

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from node.cli.terminal.keys import Key, Keyboard
from node.cli.terminal.output import escape
from node.cli.terminal.spans import Span, fitted, wrapped

SENT = "\x1b[A\x1bOBé\x1b[200~a\r\nb\x1b[201~\x1b[1;5A\x1ba".encode()


@given(st.integers(0, len(SENT)))
def test_no_part_of_a_sequence_or_a_paste_is_a_key_wherever_it_is_split(at):
    keyboard = Keyboard()
    assert keyboard.feed(SENT[:at]) + keyboard.feed(SENT[at:]) == [
        Key("up"),
        Key("down"),
        Key("é", "é"),
        Key("paste", "a b"),
        Key("\x1b[1;5A"),
        Key("\x1ba"),
    ]


@given(st.text("ab 漢😀\u0301\x1b\u202e"), st.integers(2, 30))
def test_wrapping_drops_nothing_and_no_row_is_too_wide(text, width):
    rows = list(wrapped(escape(text), width))
    assert "".join(rows) == escape(text)
    assert max(map(cell_len, [*rows, fitted([Span(text), Span(text)], width)])) <= width
