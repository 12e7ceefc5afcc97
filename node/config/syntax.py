"""YAML's complaints, put as advice to the person who wrote the file."""

import re

import yaml

from scheduler.config.section import KeyPath

LOST_ITEM = re.compile(r"[\[,]\s*(#[\w.-]+)")
_NEEDS_QUOTES = re.compile(
    r"(?:[:,\[-]\s|[\[,])\s*"
    r"(\*(?![\w-]*\w(?:[\s,\]}]|$))[^\s,\]}]*|@[^\s,\]}]+|\[[0-9a-fA-F:]+\]:\d+|\{\{.*)"
)
# After a key or as indentation, where text copied from a web page has them.
_ODD_SPACE = re.compile(r"^[ -]*(?:[\w.-]+:)?([\u00a0\u202f\u3000])", re.MULTILINE)


class Unreadable(Exception):
    def __init__(self, line: int, path: KeyPath, advice: str) -> None:
        super().__init__(advice)
        self.line, self.path = line, path


def text_fault(error: yaml.reader.ReaderError, content: bytes) -> Unreadable:
    if error.encoding != "unicode":  # Then the position counts bytes, and not characters.
        line = content.count(b"\n", 0, error.position) + 1
        return Unreadable(line, (), "It is not UTF-8 text. Save it as UTF-8.")
    line = content.decode(errors="replace").count("\n", 0, error.position) + 1
    advice = "Remove it, and save the file as UTF-8."
    return Unreadable(line, (), f"It has the control character U+{error.character:04X}. {advice}")


def quote_advice(word: str) -> str:
    word = word.strip()[:80]
    return f'YAML gives {word[0]} a meaning of its own. Put the value in quotes: "{word}".'


def syntax_fault(error: yaml.MarkedYAMLError) -> Unreadable:
    problem = error.problem or ""
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
    for mark in marks:
        lines = (mark.buffer or "").splitlines()[: mark.line + 1]
        # A # that hides the end of a list of channels is noticed only on some later line.
        lists = [number for number, line in enumerate(lines) if line.startswith("channels:")]
        for number in (*lists[:1], mark.line):
            line = "".join(lines[number : number + 1]).rstrip("\0")[:1000]
            if culprit := _NEEDS_QUOTES.search(line) or LOST_ITEM.search(line):
                key = re.findall(r"(\w+):\s", line[: culprit.start(1)])[-1:]
                return Unreadable(number + 1, tuple(key), quote_advice(culprit[1]))
    # A quote or bracket that never closes, or a key with no colon, is noticed only later.
    noticed_late = "stream" in problem or "expected ':'" in problem
    where = marks[-1 if noticed_late else 0].line + 1 if marks else 1
    if "'\\t'" in problem:
        return Unreadable(where, (), "YAML takes no tab here. Use spaces.")
    before = (marks[0].buffer or "")[: (marks[0].pointer or 0) + 1] if marks else ""
    if space := _ODD_SPACE.search(before):
        advice = f"It has a no-break or wide space, U+{ord(space[1]):04X}. Type a plain space."
        return Unreadable(before.count("\n", 0, space.start(1)) + 1, (), advice)
    if before.rpartition("\n")[2] == "`":
        advice = "Remove the ``` lines around it."
    elif "undefined alias" in problem:
        advice = "Define it above with &, or put a value that starts with * in quotes."
    elif "another document" in problem:
        advice = "Remove the --- line."
    else:
        advice = "Check the indentation, and put quotes around a value that has : or # in it."
    said = ", ".join(part[:120] for part in (error.context, problem) if part)
    return Unreadable(where, (), f"This is not valid YAML: {said}. {advice}")
