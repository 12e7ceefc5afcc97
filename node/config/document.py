"""YAML to plain lists, maps and text, with the line of every key.

Scalars stay text, and each key's own type reads them: YAML's guesses would turn `no` into false
and `010` into 8.
"""

import re
from typing import Any

import yaml

from meshpost.text import quoted
from meshpost.units import MIB, show_size
from node.config.syntax import LOST_ITEM, Unreadable, quote_advice, syntax_fault, text_fault
from scheduler.config.section import KeyPath, Nothing

MAX_DEPTH = 32
MAX_VALUES = 200_000  # These two count an alias each time that it is used.
MAX_TEXT = 16 * MIB

_NULLS = ("", "~", "null", "Null", "NULL")
_PATH_KEYS = ("cwd", "source")  # Here `~` is the home folder.
_ADDRESS_KEYS = ("from", "to", "channels", "recipient")
_PROSE_KEYS = ("prompt", "task", "message", "reason")
_LOST_WORD = re.compile(r"[ \t]*(#[\w*?.-]+)")


class _Composer(yaml.BaseLoader):
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise Unreadable(self.line + 1, (), f"It nests over {MAX_DEPTH} deep. Flatten it.")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class YamlDocument:
    def __init__(self, content: bytes) -> None:
        self._lines: dict[KeyPath, int] = {}
        self._values = self._text = 0
        try:
            root = yaml.compose(content, _Composer)
        except yaml.MarkedYAMLError as error:
            raise syntax_fault(error) from None
        except yaml.reader.ReaderError as error:
            raise text_fault(error, content) from None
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
            if key_node.style is None and not key.isprintable():
                advice = "The key has an invisible character, such as a no-break space. Retype it."
                raise Unreadable(line, (*path, key), advice)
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
            lost = LOST_ITEM.search(start.buffer or "", start.pointer or 0, end.pointer or 0)
            if lost:
                raise Unreadable(start.line + 1, path, quote_advice(lost[1]))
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
        lost = _LOST_WORD.match(node.end_mark.buffer or "", node.end_mark.pointer or 0)
        if lost and not text and (key in _ADDRESS_KEYS or isinstance(key, int)):
            raise Unreadable(line, path, quote_advice(lost[1]))
        if lost and key in _PROSE_KEYS:
            raise Unreadable(
                line,
                path,
                f"YAML drops the text from {quoted(lost[1])} on, as a comment. Put the whole "
                "value in quotes, or a space after the # if it is one.",
            )
        is_home = text == "~" and key in _PATH_KEYS
        return Nothing(text) if text in _NULLS and not is_home else text
