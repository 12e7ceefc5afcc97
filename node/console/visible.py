"""Others' text in a page. An agent reads what a browser would hide, so the operator sees it too."""

import regex
from markupsafe import Markup, escape

# Controls, bidi marks, and all that has no glyph, such as the tags that can spell hidden words.
# One joiner or emoji selector after a visible character beyond ASCII is ordinary writing.
_UNSEEN = r"\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}"
_ORDINARY = (
    rf"[\n\t]|(?<=[^\x00-\x7f{_UNSEEN}])\ufe0f|(?<=[^\x00-\x7f{_UNSEEN}]\ufe0f?)[\u200c\u200d]"
)
_HIDDEN = regex.compile(rf"(?:(?=[{_UNSEEN}])(?!{_ORDINARY}).)+", regex.DOTALL)


def plain(text: str) -> str:
    """For anywhere, an attribute included. It is not yet escaped."""
    if text.isascii() and text.isprintable():
        return text
    return _HIDDEN.sub(lambda run: _spelt(run[0]), text)


def marked(text: str) -> Markup:
    """For a body. The marks are elements, so typing their spelling does not fake one."""
    safe = str(escape(text.replace("\r\n", "\n")))
    return Markup(_HIDDEN.sub(lambda run: f'<mark class="unseen">{_spelt(run[0])}</mark>', safe))


def _spelt(run: str) -> str:
    return "".join(f"⟨U+{ord(char):04X}⟩" for char in run)
