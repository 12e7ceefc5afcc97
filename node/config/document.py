"""YAML to plain lists, maps and text, with the line of every key.

Scalars stay text, and each key's own type reads them: YAML's guesses would turn `no` into false
and `010` into 8.
"""

import re
from typing import Any

import yaml

from envelope.errors import quoted
from envelope.units import MIB, show_size
from scheduler.section import KeyPath, Nothing

MAX_DEPTH = 32
MAX_VALUES = 200_000  # These two count an alias each time that it is used.
MAX_TEXT = 16 * MIB

_NULLS = ("", "~", "null", "Null", "NULL")
_PATH_KEYS = ("cwd", "source")  # Here `~` is the home folder.
_ADDRESS_KEYS = ("from", "to", "channels", "recipient")
_PROSE_KEYS = ("prompt", "task", "message", "reason")
_LOST_WORD = re.compile(r"[ \t]*(#[\w*?.-]+)")
_LOST_ITEM = re.compile(r"[\[,]\s*(#[\w.-]+)")
_NEEDS_QUOTES = re.compile(
    r"(?:[:,\[-]\s|[\[,])\s*"
    r"(\*(?![\w-]*\w(?:[\s,\]}]|$))[^\s,\]}]*|@[^\s,\]}]+|\[[0-9a-fA-F:]+\]:\d+|\{\{.*)"
)


class Unreadable(Exception):
    def __init__(self, line: int, path: KeyPath, advice: str) -> None:
        super().__init__(advice)
        self.line, self.path = line, path


class _Composer(yaml.BaseLoader):
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise Unreadable(self.line + 1, (), f"It nests over {MAX_DEPTH} deep. Flatten it.")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class Document:
    def __init__(self, content: bytes) -> None:
        self._lines: dict[KeyPath, int] = {}
        self._values = self._text = 0
        try:
            root = yaml.compose(content, _Composer)
        except yaml.MarkedYAMLError as error:
            raise _syntax_fault(error) from None
        except yaml.reader.ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            raise Unreadable(line, (), "It is not plain UTF-8 text. Save it as UTF-8.") from None
        except (ValueError, OverflowError):  # PyYAML hands any number after \U to chr().
            raise Unreadable(1, (), "A \\U escape is not a character. Use single quotes.") from None
        self.data: Any = {} if root is None else self._build(root, (), 0)

    def line_of(self, path: KeyPath) -> int:
        """The line of the key, or of the nearest key above it that the file has."""
        while path and path not in self._lines:
            path = path[:-1]
        return self._lines.get(path, 1)

    def _build(self, node: yaml.Node, path: KeyPath, depth: int) -> Any:
        line = node.start_mark.line + 1
        self._values += 1
        if depth > MAX_DEPTH:
            advice = f"Aliases nest over {MAX_DEPTH} deep, or in a circle. Write the value out."
            raise Unreadable(line, path[:2], advice)
        if self._values > MAX_VALUES or self._text > MAX_TEXT:
            most = f"{MAX_VALUES:,} values or {show_size(MAX_TEXT)}"
            raise Unreadable(line, path, f"The file expands to over {most}. Use fewer aliases.")
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            advice = f"YAML reads {quoted(node.tag)} as a tag. Remove it, or quote the value."
            raise Unreadable(line, path, advice)
        if isinstance(node, yaml.MappingNode):
            return self._map(node, path, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return self._list(node, path, depth + 1)
        assert isinstance(node, yaml.ScalarNode)
        return self._scalar(node, path)

    def _map(self, node: yaml.MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        built: dict[str, Any] = {}
        own: dict[str, int] = {}
        for key_node, _ in node.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise Unreadable(line, path, "YAML reads { as a map. Put the value in quotes.")
            key = str(self._scalar(key_node, ()))
            if key in own:
                advice = f"The key is repeated; it is also on line {own[key]}. Keep one."
                raise Unreadable(line, (*path, key), advice)
            own[key] = line
        # A map's own keys win over merged ones, and earlier merges over later ones.
        values = dict(zip(own, (value for _, value in node.value), strict=True))
        if merge := values.pop("<<", None):
            for base in merge.value if isinstance(merge, yaml.SequenceNode) else [merge]:
                merged = self._build(base, path, depth)
                if not isinstance(merged, dict):
                    raise Unreadable(own["<<"], path, "<< merges maps only. Write <<: *anchor.")
                built.update({key: merged[key] for key in merged if key not in built})
        for key, value in values.items():
            self._lines[(*path, key)] = own[key]
            built[key] = self._build(value, (*path, key), depth)
        return built

    def _list(self, node: yaml.SequenceNode, path: KeyPath, depth: int) -> list[Any]:
        start, end = node.start_mark, node.end_mark
        if node.flow_style and path == ("channels",):
            lost = _LOST_ITEM.search(start.buffer or "", start.pointer, end.pointer)
            if lost:
                raise Unreadable(start.line + 1, path, _quote_advice(lost[1]))
        built = []
        for index, item in enumerate(node.value):
            line = self._lines[(*path, index)] = item.start_mark.line + 1
            value = self._build(item, (*path, index), depth)
            if isinstance(value, Nothing) and not value:
                raise Unreadable(line, path, "An item is empty. Fill it in, or remove its dash.")
            built.append(value)
        return built

    def _scalar(self, node: yaml.ScalarNode, path: KeyPath) -> str:
        line, key = node.end_mark.line + 1, path[-1] if path else None
        self._text += len(node.value)
        try:  # JSON escapes an emoji as two halves, which PyYAML leaves apart.
            text: str = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise Unreadable(line, path, "A \\u escape is half a character. Remove it.") from None
        if "\0" in text:
            raise Unreadable(line, path, "The text has a NUL character. Remove it.")
        if node.style is not None:
            return text
        lost = _LOST_WORD.match(node.end_mark.buffer or "", node.end_mark.pointer)
        if lost and not text and (key in _ADDRESS_KEYS or isinstance(key, int)):
            raise Unreadable(line, path, _quote_advice(lost[1]))
        if lost and key in _PROSE_KEYS:
            raise Unreadable(
                line,
                path,
                f"YAML drops the text from {quoted(lost[1])} on, as a comment. Put the whole "
                "value in quotes, or a space after the # if it is one.",
            )
        is_home = text == "~" and key in _PATH_KEYS
        return Nothing(text) if text in _NULLS and not is_home else text


def _quote_advice(word: str) -> str:
    word = word.strip()[:80]
    return f'YAML gives {word[0]} a meaning of its own. Put the value in quotes: "{word}".'


def _syntax_fault(error: yaml.MarkedYAMLError) -> Unreadable:
    problem = error.problem or ""
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
    for mark in marks:
        text = (mark.buffer or "").rstrip("\0").splitlines()[mark.line : mark.line + 1]
        line = "".join(text)[:1000]
        culprit = _NEEDS_QUOTES.search(line) or _LOST_ITEM.search(line)
        if culprit:
            key = re.findall(r"(\w+):\s", line[: culprit.start(1)])[-1:]
            return Unreadable(mark.line + 1, tuple(key), _quote_advice(culprit[1]))
    # A quote or bracket that never closes, or a key with no colon, is noticed only later.
    noticed_late = "stream" in problem or "expected ':'" in problem
    where = marks[-1 if noticed_late else 0].line + 1 if marks else 1
    if "'\\t'" in problem:
        return Unreadable(where, (), "YAML takes no tab here. Use spaces.")
    if "undefined alias" in problem:
        advice = "Define it above with &, or put a value that starts with * in quotes."
    elif "another document" in problem:
        advice = "Remove the --- line."
    else:
        advice = "Check the indentation, and put quotes around a value that has : or # in it."
    said = ", ".join(part[:120] for part in (error.context, problem) if part)
    return Unreadable(where, (), f"This is not valid YAML: {said}. {advice}")
