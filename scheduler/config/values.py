"""The types of configuration values, each read the way people write it."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    StringConstraints,
    ValidationInfo,
)

from envelope.address import parse_name
from envelope.priority import Priority
from meshpost.errors import BadInput
from meshpost.text import quoted
from meshpost.units import MAX_DURATION, parse_duration, parse_size
from scheduler.config.section import Fault

MAX_NUMBER = 2**63 - 1  # The most that SQLite and Docker take.


def from_text(parse: Callable[[str], Any]) -> BeforeValidator:
    """Reads text with `parse`, and leaves any other value to the field's own type."""

    def read(value: Any) -> Any:
        try:
            return parse(value) if isinstance(value, str) else value
        except BadInput as error:
            raise Fault(str(error)) from None

    return BeforeValidator(read)


def name_of(what: str) -> BeforeValidator:
    return from_text(lambda typed: parse_name(typed, what))


def _milliseconds(typed: str) -> str | int:
    has_unit = typed.strip()[-1:].isalpha()
    return round(parse_duration(typed) * 1000) if has_unit else typed


def _absolute(path: Path, info: ValidationInfo) -> Path:
    try:
        path = path.expanduser()
    except RuntimeError:
        raise Fault(f"{quoted(str(path))} names no user's home. Write the full path.") from None
    return (info.context.folder / path if info.context else path).absolute()


def _path(typed: str) -> str:
    if not typed.strip():
        raise Fault("The path is empty. Write . for this file's folder.")
    return typed


def _variable(name: str) -> str:
    if not re.fullmatch(r"[^=\s]+", name):
        raise Fault(f"{quoted(name)} cannot name a variable. Write each as NAME: value.")
    return name


FOLDED = from_text(lambda typed: typed.strip().lower())
ONE_OR_LIST = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)
OR_NONE = from_text(lambda typed: None if typed.strip().lower() == "none" else typed)

AgentName = Annotated[str, name_of("an agent")]
Text = Annotated[str, StringConstraints(min_length=1)]
Count = Annotated[int, Field(ge=1, le=MAX_NUMBER)]
Size = Annotated[
    int,
    Field(ge=0, le=MAX_NUMBER),
    from_text(lambda typed: typed if typed.isdigit() else parse_size(typed)),
]
Duration = Annotated[float, Field(gt=0, le=MAX_DURATION), from_text(parse_duration)]
Milliseconds = Annotated[int, Field(ge=0, le=MAX_DURATION * 1000), from_text(_milliseconds)]
Period = Annotated[int, Field(ge=1, le=MAX_DURATION * 1000), from_text(_milliseconds)]
NamedPriority = Annotated[
    Priority,
    from_text(Priority.parse),
    PlainSerializer(lambda priority: f"P{priority:d}", return_type=str),
]
FilePath = Annotated[Path, from_text(_path), AfterValidator(_absolute)]
Environment = dict[Annotated[str, AfterValidator(_variable)], str]


def _secret_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise Fault("Write the name of an environment variable, without $, and not its value.")
    return name


Variable = Annotated[str, AfterValidator(_secret_variable)]
