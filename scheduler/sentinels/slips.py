"""Warnings for a path, a pattern or a command that was probably meant otherwise. No I/O."""

import re
from collections.abc import Sequence

from meshpost.text import quoted

_SHELL_WORDS = re.compile(r"\|\|?|&&|[12]?>>?(/dev/null)?|2>&1")
_CLASS_FOR_WORD = re.compile(
    r"(?i)(?<!\\)\[(error|warn|warning|info|debug|fatal|ok|done|fail|failed|pass|passed|success)\]"
)
# What an agent is told to say when it has finished, and so may be seen to be told.
_SIGN_OFFS = "done|landed|committed|merged"
_VERDICTS = rf"{_SIGN_OFFS}|ok|pass(ed)?|finished|completed?"
_ONLY_VERDICTS = re.compile(rf"(?:(?:{_VERDICTS}|all|task|fail(ed)?|blocked) )+")


def of_missing_path(typed: str, shown: str) -> list[str]:
    """For a path where nothing is yet."""
    if re.match(r"(?i)https?://", typed):
        meaning = "For a URL, use `watch http`."
    elif re.match(r"[A-Za-z]:\\|\\\\", typed):
        meaning = "That looks like a Windows path. Write it as this machine sees it."
    elif remote := re.match(r"(?:\w+://)(?:[\w.-]+@)?([\w.-]+)|(?:[\w.-]+@)?([\w.-]+):", typed):
        meaning = (
            f"If {remote[1] or remote[2]} is another machine, arm the sentinel on its node with "
            "--notify, or use `watch cmd -- ssh ...`."
        )
    elif re.search(r"[*?]|\{.*,.*\}", typed):
        meaning = "Wildcards are not expanded. Name one file."
    elif re.search(r"\$[{(\w]", typed) or "/~/" in shown:
        meaning = "Variables and ~ are not expanded here. Write the path out."
    elif typed != typed.strip(" \t\r\n\"'`"):
        meaning = "The spaces or quotes around it are taken as part of its name."
    else:
        return []
    return [f"This waits for {quoted(shown)} on this machine, where it does not exist. {meaning}"]


def of_command(words: Sequence[str]) -> list[str]:
    operator = next(filter(_SHELL_WORDS.fullmatch, words), None)
    if operator is None or words[0].rpartition("/")[2] in ("ssh", "test", "[", "expr"):
        return []
    return [
        f"No shell is used, so {quoted(operator)} is passed to {quoted(words[0])} as it is. "
        "For a shell, write `-- sh -c '...'`."
    ]


def of_pattern(typed: str, is_for_lines: bool = True) -> list[str]:
    bare, found = typed.replace("\\\\", ""), []
    if word := _CLASS_FOR_WORD.search(bare):
        found.append(f"{word[0]} matches any one of its letters. For the word: \\[{word[1]}\\].")
    if re.search(r"\w\\\|\w", bare) and "|" not in bare.replace("\\|", ""):
        found.append("\\| matches the character |, unlike in grep. For `or`, write | alone.")
    if is_for_lines and re.search(r"\\[nr](?![?*])|\n", re.sub(r"\[[^]]*\]", "", bare)):
        found.append("Each line is searched alone, without its end, so \\n never matches. Use $.")
    return found


def of_fixed_pattern(typed: str, is_asked_for: bool) -> list[str]:
    """A program's own words need no proof. `is_asked_for` if an agent is known to be told it."""
    words = "".join(
        f"{word} " for word in re.findall(r"[a-z]+", re.sub(r"\\.", " ", typed.lower()))
    )
    if not (is_asked_for or (_ONLY_VERDICTS.fullmatch(words) and re.search(_VERDICTS, words))):
        return []
    advice = "Match more of the line."
    if is_asked_for or re.search(_SIGN_OFFS, words):
        advice = "If an agent is to print it, ask for a commit hash too: 'DONE ([0-9a-f]{7,40})'."
    return [
        f"No part of {quoted(typed)} varies, so a mention of it may pass for the signal. {advice}"
    ]
