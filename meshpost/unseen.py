"""The characters that a model reads and a person does not see. One rule for every display."""

from collections.abc import Callable

# Unicode's controls, format characters, surrogates, line and paragraph separators, and all that is
# Default_Ignorable. Spelt out, since `regex` is slow to import and is not in agents' images.
_UNSEEN = (
    r"\x00-\x1f\x7f-\x9f\xad\u034f\u0600-\u0605\u061c\u06dd\u070f\u0890\u0891\u08e2\u115f\u1160"
    r"\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028-\u202e\u2060-\u206f\u3164\ud800-\udfff"
    r"\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U000110bd\U000110cd\U00013430-\U0001343f"
    r"\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
# One joiner or emoji selector after a visible character beyond ASCII is ordinary writing.
_LETTER = rf"[^\x00-\x7f{_UNSEEN}]"
_ORDINARY = rf"(?<={_LETTER})[\ufe0f\u200c\u200d]|(?<={_LETTER}\ufe0f)[\u200c\u200d]"
# These blocks hold all of them that Python calls printable.
_PRINTABLE_UNSEEN = (
    *(range(0x340, 0x350), range(0x1100, 0x1900), range(0x3160, 0x3170)),
    *(range(0xFE00, 0x10000), range(0xE0000, 0xE1000)),
)
_TAGS = range(0xE0020, 0xE007F)  # Each stands for an ASCII character.


def reveal(text: str, spell: Callable[[str], str], keep: str = "") -> str:
    """Replace each run of unseen characters, but for the controls in `keep`, by its spelling."""
    if text.isprintable() and (text.isascii() or not _may_hide(text)):
        return text
    import re  # With the pattern below, it would add half to the time of `meshpost recv`.

    kept = "".join(f"|{re.escape(char)}" for char in keep)
    return re.sub(
        rf"(?:(?=[{_UNSEEN}])(?!{_ORDINARY}{kept})(?s:.))+", lambda run: spell(run[0]), text
    )


def _may_hide(printable: str) -> bool:
    return any(ord(char) in block for char in set(printable) for block in _PRINTABLE_UNSEEN)


def meaning(run: str) -> str:
    """What the tag characters in a run say to a model, as a remark to put after their spelling."""
    words = "".join(chr(ord(char) - 0xE0000) for char in run if ord(char) in _TAGS)
    return f"⟨hidden text: {words}⟩" if len(words) > 1 else ""


def escaped(text: str) -> str:
    """On one line, with each unseen character spelt as in Python."""
    return reveal(text, lambda run: ascii(run)[1:-1] + meaning(run))
