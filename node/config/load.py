"""Loading node.yaml and project files. Any fault is one line: file, line, key, what to do."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from meshpost.errors import BadInput
from meshpost.text import printable, quoted
from meshpost.units import MIB, show_size
from node.config import tool_names
from node.config.document import YamlDocument
from node.config.settings import NodeConfig
from node.config.syntax import Unreadable
from scheduler.config.section import Fault, KeyPath, Section, Source
from scheduler.config.spec import ProjectSpec, Team

MAX_FILE = MIB

_Model = TypeVar("_Model", bound=Section)
_NODE_KEYS = NodeConfig.model_fields.keys() - Team.model_fields.keys()
_PROJECT_KEYS = ProjectSpec.model_fields.keys() - Team.model_fields.keys()

_SHAPES: dict[type, str] = {list: "This list", dict: "A map"}
_MAP = "Write `key: value` lines, with a space after each colon."
_WHOLE = "Write a whole number, in digits alone."
# What to do, by the type of pydantic's error. Each is formatted with that error's context.
_ADVICE = {
    "bool_parsing": "Write true or false.",
    "bool_type": "Write true or false.",
    "dict_type": _MAP,
    "enum": "Write one of P0, P1, P2 or P3.",
    "finite_number": "Write a number, such as 1.5.",
    "float_parsing": "Write a number, such as 1.5.",
    "float_type": "Write one number.",
    "greater_than": "Use more than {gt}.",
    "greater_than_equal": "Use at least {ge}.",
    "int_parsing": _WHOLE,
    "int_type": _WHOLE,
    "less_than_equal": "Use at most {le}.",
    "list_type": "Write a list, with a dash before each item.",
    "literal_error": "Use {expected}.",
    "model_type": _MAP,
    "path_type": "Write one path.",
    "string_too_long": "Use at most {max_length} characters.",
    "string_too_short": "Give it a value, or remove the key.",
    "string_type": "Write one value, in quotes if it has brackets or a colon.",
    "too_long": "List at most {max_length}.",
    "too_short": "List at least {min_length}, or remove the key.",
}


def load_node(path: Path) -> NodeConfig:
    """A missing file is all defaults. A broken link is not: a policy would vanish unnoticed."""
    try:
        path.lstat()
    except FileNotFoundError:
        return NodeConfig()
    except OSError as error:
        raise _cannot_read(path, error) from None
    return _validate(NodeConfig, _read(path), path)


def load_project(path: Path) -> ProjectSpec:
    return _validate(ProjectSpec, _read(path), path)


def check(path: Path, warn: Callable[[str], None] = lambda _: None) -> dict[str, Any]:
    """A node or project file with its defaults filled in. The result loads to the same."""
    document = _read(path)
    keys = set(document.data) if isinstance(document.data, dict) else set()
    is_project = keys & _PROJECT_KEYS and not keys & _NODE_KEYS and path.name != "node.yaml"
    team: Team = _validate(ProjectSpec if is_project else NodeConfig, document, path)
    for sentence in tool_names.warnings(team):
        warn(sentence)
    filled = team.model_dump(mode="json", by_alias=True, exclude_none=True)
    # For these two, None is not the default, so leaving the key out would say something else.
    for agent in filled["agents"].values():
        agent.setdefault("timeoutMs", "none")
    if not is_project:
        filled["node"].setdefault("listen", "none")
    first = ("name", "task", "node", "policy")
    return {key: filled[key] for key in (*first, *filled) if key in filled}


def _read(path: Path) -> YamlDocument:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE + 1)
    except OSError as error:
        raise _cannot_read(path, error) from None
    if len(content) > MAX_FILE:
        raise _one_line(f"{path} is over {show_size(MAX_FILE)}. Check the path, or split the file.")
    try:
        return YamlDocument(content)
    except Unreadable as error:
        raise _located(path, error.line, error.path, str(error)) from None


def _validate(model: type[_Model], document: YamlDocument, path: Path) -> _Model:
    try:
        return model.model_validate(document.data, context=Source(path.absolute().parent))
    except ValidationError as error:
        keys, advice = _explain(error.errors(include_url=False)[0])
        raise _located(path, document.line_of(keys), keys, advice) from None


def _explain(error: ErrorDetails) -> tuple[KeyPath, str]:
    keys = tuple(key for key in error["loc"] if key != "[key]")
    context = error.get("ctx", {})
    if isinstance(fault := context.get("error"), Fault):
        return (*keys, *fault.path), str(fault)
    if error["type"] == "missing":
        return keys, "This key is missing. Add it."
    value = error["input"]
    shown = _SHAPES.get(type(value)) or quoted(str(value))
    advice = _ADVICE.get(error["type"])
    return keys, f"{shown} does not fit here. " + (
        advice.format_map(context) if advice else f"{error['msg']}."
    )


def _located(path: Path, line: int, keys: KeyPath, advice: str) -> BadInput:
    key = ".".join(key[:80] for key in keys if isinstance(key, str))
    return _one_line(f"{path}, line {line}{', ' if key else ''}{key}: {advice}")


def _cannot_read(path: Path, error: OSError) -> BadInput:
    return _one_line(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.")


def _one_line(text: str) -> BadInput:
    """Keys and file names are users' text, and may hold line breaks or terminal escapes."""
    return BadInput(printable(text))
