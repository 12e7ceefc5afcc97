"""What the author of a toolpack writes with. All of it is public, and none of it does I/O."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, overload

from pydantic_core import to_jsonable_python

from envelope.priority import Priority
from meshpost.protocol.data import data_to_text
from meshpost.units import HOUR, MAX_DURATION, parse_duration

# A tool's is less than a client waits by default, so that the caller learns why it failed.
TOOL_TIMEOUT, HOOK_TIMEOUT, LONGEST_TIMEOUT = 25, 5, HOUR
MAX_SIGNALS = 100  # From one call.
MARK = "__meshpost__"

F = TypeVar("F", bound=Callable[..., Any])


class ToolError(Exception):
    """Raise it to refuse a call. The caller gets its text as it is, and nothing is logged."""


class Mark(NamedTuple):
    is_hook: bool
    timeout: float


@dataclass(frozen=True)
class Signal:
    kind: str
    to: str | None
    priority: int
    useful: bool
    data: Any


@dataclass(frozen=True, kw_only=True)
class Agent:
    """One of the project's agents, as a hook sees it."""

    name: str
    status: Literal["quiet", "running", "failed", "stopped"]
    since: float  # When it took that status, in seconds since 1970.
    model_alive: bool = False  # Whether this node has a live runner for it.
    role: str | None = None
    activation: str | None = None  # The id of its latest.
    error: str | None = None


@dataclass(kw_only=True)
class _Occasion:
    project: str
    folder: Path  # This pack's own in this project. What is saved there outlasts a restart.
    signals: list[Signal] = field(default_factory=list)

    def signal(
        self,
        kind: str,
        *,
        to: str | None = None,
        priority: str = "P3",
        useful: bool = False,
        data: Any = None,
    ) -> None:
        """Have a signal recorded when the function returns. If it raises, none is."""
        if len(self.signals) >= MAX_SIGNALS:
            raise ValueError(f"One call records at most {MAX_SIGNALS} signals.")
        if not isinstance(kind, str) or not isinstance(to, str | None):
            raise TypeError("A signal's kind and `to` are text. For an Agent, give its name.")
        plain = to_jsonable_python(data)
        data_to_text(plain)
        self.signals.append(Signal(kind, to, Priority.parse(str(priority)), bool(useful), plain))


@dataclass(kw_only=True)
class Call(_Occasion):
    """Who is calling. A tool gets it in the parameter that is annotated with this class."""

    agent: str
    activation: str | None = None


@dataclass(kw_only=True)
class Tick(_Occasion):
    """A hook's one argument."""

    now: float
    agents: Mapping[str, Agent]
    again: float | None = None

    def again_in(self, delay: float | str) -> None:
        """Be called after these seconds, or "5m", even if nothing changes. Ask anew each call."""
        seconds = parse_duration(delay) if isinstance(delay, str) else delay
        seconds = min(max(0, seconds), MAX_DURATION)
        self.again = seconds if self.again is None else min(self.again, seconds)


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, timeout: float | str = ...) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, timeout: float | str = TOOL_TIMEOUT) -> Any:
    """Offer a function to agents, as `<file>.<function>`."""
    return _marked(function, False, timeout)


@overload
def hook(function: F, /) -> F: ...
@overload
def hook(*, timeout: float | str = ...) -> Callable[[F], F]: ...
def hook(function: Any = None, /, *, timeout: float | str = HOOK_TIMEOUT) -> Any:
    """Have the scheduler call a function with a `Tick`."""
    return _marked(function, True, timeout)


def _marked(function: Any, is_hook: bool, timeout: float | str) -> Any:
    seconds = parse_duration(timeout) if isinstance(timeout, str) else timeout
    if not 0 < seconds <= LONGEST_TIMEOUT:
        raise ValueError("A timeout is more than 0, and at most an hour.")

    def mark(function: F) -> F:
        if not callable(function):
            raise TypeError('Write @tool, @hook, or either with (timeout="2m").')
        setattr(function, MARK, Mark(is_hook, seconds))
        return function

    return mark if function is None else mark(function)
