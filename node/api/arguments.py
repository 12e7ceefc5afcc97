"""An operation's arguments: declared as the attributes of a class, and read by their types."""

from collections.abc import Callable
from itertools import islice
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, NamedTuple, Union, get_args, get_origin

from envelope.priority import Priority
from meshpost.errors import BadInput
from meshpost.protocol.codec import MAX_ARRAY, Fields
from meshpost.text import shortened
from meshpost.units import MAX_DURATION, parse_duration, show_duration

MAX_IGNORED = 10  # Names in one answer.
MAX_NAME = 80  # Characters of each.

Json = dict[str, Any]
Duration = Annotated[float, "duration"]  # Given as seconds, or as text such as "5m".
TYPE_NAMES: dict[object, str] = {
    str: "text",
    bytes: "bytes",
    int: "integer",
    float: "number",
    bool: "boolean",
    Json: "map",
    Any: "any",
    Duration: "duration",
    Priority: "priority",
}

_REQUIRED = object()
_Reader = Callable[[Fields, str], Any]


class AtMost(NamedTuple):
    """The limit of an array, as in `Annotated[list[str], AtMost(10)]`."""

    items: int


class Argument:
    """One declared argument. As an attribute of `Arguments`, it gives the checked value."""

    __slots__ = ("_attribute", "_read", "default", "name", "type_name")

    def __init__(self, attribute: str, hint: Any, default: Any) -> None:
        first, *rest = attribute.rstrip("_").split("_")
        self.name = first + "".join(map(str.title, rest))
        self.type_name, self._read = _reader_for(hint)
        self._attribute, self.default = attribute, default

    @property
    def is_required(self) -> bool:
        return self.default is _REQUIRED

    def __get__(self, args: "Arguments", owner: type) -> Any:
        if args.given.raw.get(self.name) is not None:
            value = vars(args)[self._attribute] = self._read(args.given, self.name)
            return value
        if self.default is _REQUIRED:
            args.given.need(self.name, str)  # Raises the error for a missing field.
        return self.default


class Arguments:
    """Each annotated attribute of a subclass is an argument, and one with no default is required.

    `reply_to` is `replyTo` in a request, and `for_` is `for`. Nil is the same as absent.

    A value is checked when the handler first uses it. So a permission that depends on one argument
    comes before the faults of the others, and one that a call has no use for is never refused.
    A handler therefore uses its arguments before it commits anything.
    """

    declared: ClassVar[dict[str, Argument]] = {}  # By the name in a request.

    def __init_subclass__(cls) -> None:
        inherited = (base.declared for base in cls.__bases__ if issubclass(base, Arguments))
        cls.declared = {name: each for declared in inherited for name, each in declared.items()}
        for attribute, hint in cls.__annotations__.items():
            argument = Argument(attribute, hint, vars(cls).get(attribute, _REQUIRED))
            cls.declared[argument.name] = argument
            setattr(cls, attribute, argument)

    def __init__(self, given: Fields) -> None:
        self.given = given

    @classmethod
    def ignored(cls, given: Fields) -> list[str]:
        """The first few names that have a value and are not declared."""
        if given.raw.keys() <= cls.declared.keys():
            return []
        names = (n for n, value in given.raw.items() if value is not None and n not in cls.declared)
        # `str`, since a key of msgpack may be bytes.
        return [shortened(str(name), MAX_NAME) for name in islice(names, MAX_IGNORED)]


def _reader_for(hint: Any, most: int = MAX_ARRAY) -> tuple[str, _Reader]:
    """A type's name, and the function that reads a field of that type which is not nil."""
    origin, inner = get_origin(hint), get_args(hint)
    if hint in TYPE_NAMES:
        kind = origin or hint
        return TYPE_NAMES[hint], _SPECIAL.get(hint) or (lambda given, name: given.get(name, kind))
    if origin in (Union, UnionType):
        [present] = (each for each in inner if each is not NoneType)
        return _reader_for(present)
    if origin is Annotated:
        return _reader_for(inner[0], inner[1].items)
    [item] = inner
    return f"[{TYPE_NAMES[item]}]", lambda given, name: given.each(name, item, most)


def _duration(given: Fields, name: str) -> float:
    if isinstance(typed := given.raw[name], str):
        return parse_duration(typed)
    seconds = given.need(name, float)
    if not 0 <= seconds <= MAX_DURATION:
        raise BadInput(f"Give {name} in seconds, from 0 up to {show_duration(MAX_DURATION)}.")
    return seconds


_SPECIAL: dict[object, _Reader] = {
    Any: lambda given, name: given.raw[name],
    Duration: _duration,
    Priority: lambda given, name: Priority.parse(given.need(name, str)),
}


class ById(Arguments):
    id: str


class ByName(Arguments):
    name: str
