"""Others' text, made to fit on one line of a log, an error, a notice or a table."""


def printable(text: str) -> str:
    """Line breaks, terminal escapes and all else that has no glyph are spelt out, as in Python."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def flattened(text: str | None) -> str:
    """Its words, with one space between them."""
    return " ".join((text or "").split())


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
