"""Wording for one line of an error, a log, a notice or a table, whoever wrote the text in it."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """Line breaks, terminal escapes and all else that has no glyph are spelt out, as in Python."""
    from meshpost.unseen import escaped

    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in escaped(text))


def flattened(text: str | None) -> str:
    """Its words, with one space between them."""
    return " ".join((text or "").split())


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def quoted(text: str) -> str:
    """`text` as it may appear inside a one-line error."""
    # A pattern's backslashes stay single, as they were typed.
    return repr(text if len(text) <= 80 else text[:77] + "...").replace("\\\\", "\\")


def quoted_path(path: str) -> str:
    """As `quoted`, but a long one keeps its end, which says the most."""
    return quoted(path if len(path) <= 80 else "..." + path[-77:])


def did_you_mean(
    typed: str, known: Iterable[str], otherwise: str = "", closeness: float = 0.6
) -> str:
    """A sentence that suggests the nearest of `known`, or `otherwise` when none is near."""
    import difflib  # Only a failing command pays for this import.

    nearest = difflib.get_close_matches(typed[:200].lower(), list(known), n=1, cutoff=closeness)
    return f"Did you mean {nearest[0]!r}?" if nearest else otherwise


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
