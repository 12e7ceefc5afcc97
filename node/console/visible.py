"""Others' text in a page. An agent reads what a browser would hide, so the operator sees it too."""

from markupsafe import Markup, escape

from meshpost.unseen import meaning, reveal

_LAYOUT = "\n\t"


def plain(text: str) -> str:
    """For anywhere, an attribute included. It is not yet escaped."""
    return reveal(text, _spelt, _LAYOUT)


def marked(text: str) -> Markup:
    """For a body. The marks are elements, so typing their spelling does not fake one."""
    safe = str(escape(text.replace("\r\n", "\n")))
    return Markup(
        reveal(safe, lambda run: f'<mark class="unseen">{escape(_spelt(run))}</mark>', _LAYOUT)
    )


def has_unseen(text: str) -> bool:
    lines = text.replace("\r\n", "\n")
    return plain(lines) != lines


def _spelt(run: str) -> str:
    return "".join(f"⟨U+{ord(char):04X}⟩" for char in run) + meaning(run)
