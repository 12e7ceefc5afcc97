"""Shortens long text for a model: its start and its end stay, and the gap is announced."""


def clip(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}{gap(len(text) - 2 * half, 'characters')}{text[len(text) - half :]}"


def gap(size: int, unit: str) -> str:
    return f"\n[... {size:,} {unit} left out ...]\n"
