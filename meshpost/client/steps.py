"""The steps that an operation is made of, and how it goes on waiting while its node restarts."""

import time
from collections.abc import Callable, Generator, Iterable

from meshpost.errors import BadInput, MeshpostError, NodeDown, PeerDown
from meshpost.hints import TYPE_CHECKING, Any, TypeVar
from meshpost.records import Json, Sent
from meshpost.text import quoted
from meshpost.units import MAX_DURATION, parse_duration, show_duration

# How long past a request's own wait the node may take, before it counts as frozen.
ANSWER_MARGIN = 30.0
# A longer wait is made of several requests, so that a frozen node is noticed during it.
LONGEST_REQUEST = 300.0
RECONNECT_PAUSE = 0.1
NODE_IS_DOWN = "the node is down; waiting for it to come back"

T = TypeVar("T")
Duration = float | str
Ids = str | Sent | Iterable[str | Sent]
OnWait = Callable[[str], object]


class Request:
    """Used as a NamedTuple would be, which needs `typing`."""

    def __init__(
        self,
        op: str,
        args: Json,
        shielded: bool = False,
        is_stored: bool = False,
        asks_features: bool = False,
    ) -> None:
        self.op, self.args = op, args
        self.shielded = shielded  # Once it has begun, cancellation waits for its answer.
        self.is_stored = is_stored  # It repeats a message that the node has, so no file is copied.
        # Of the answer to `status`, only `node` and `features` are read.
        self.asks_features = asks_features

    def _replace(self, **changes: Any) -> "Request":
        return Request(**vars(self) | changes)

    @property
    def timeout(self) -> float:
        if (self.args.get("attach") or self.args.get("repo")) and not self.is_stored:
            return MAX_DURATION  # The copy takes as long as the disk does.
        if self.op in ("approve", "deny") and self.args.get("all"):
            return LONGEST_REQUEST  # It syncs at each step, and hanging up would stop it.
        wait = self.args.get("wait")
        valid = isinstance(wait, int | float) and 0 < wait <= MAX_DURATION
        return ANSWER_MARGIN + (self.args["wait"] if valid else 0.0)


class Pause:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Work:
    """It waits for the disk, so an AsyncClient runs it on a thread."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function


# A request is answered with its result, or has its error thrown in.
if TYPE_CHECKING:
    Steps = Generator[Request | Pause | Work, Any, T]
else:
    Steps = Generator


class ConnectionLost(NodeDown):
    """The node was reached and gave no answer, so it may or may not have done the work."""


class NeverBegan(ConnectionLost):
    """It had not answered the greeting, before which it takes no call."""


def seconds(duration: Duration) -> float:
    if isinstance(duration, str):
        return parse_duration(duration)
    if isinstance(duration, int | float) and 0 <= duration <= MAX_DURATION:
        return float(duration)
    raise BadInput(
        f"{quoted(str(duration))} is not a duration. "
        f"Give seconds, from 0 up to {show_duration(MAX_DURATION)}, or text such as '5m'."
    )


class Wait:
    """One call's deadline. Once it has reached the node, its requests outlast restarts."""

    def __init__(self, length: float, on_wait: OnWait | None = None, reached: bool = False) -> None:
        self.length = length
        self.told: str | None = None
        self._deadline = time.monotonic() + length
        self._on_wait = on_wait
        self._reached, self._was_answered = reached, False

    @property
    def left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.0)

    @property
    def turn(self) -> float:
        """How long the next request may wait at the node."""
        return min(self.left, LONGEST_REQUEST)

    def tell(self, sentence: str | None) -> None:
        changed, self.told = sentence != self.told, sentence
        if changed and sentence and self._on_wait:
            self._on_wait(sentence)

    def persist(self, request: Callable[[], Request]) -> Steps[Any]:
        """The result of a request that is safe to repeat. It is made afresh for each attempt."""
        cut = None
        while True:
            try:
                answer = yield (made := request())
            except NodeDown as error:
                self._reached |= isinstance(error, ConnectionLost)
                if PeerDown.CUT in str(error) and made.args.get("wait"):
                    cut, self._was_answered = error, True
                if not (self._was_answered if isinstance(error, PeerDown) else self._reached):
                    raise
                if not self.left:
                    raise ConnectionLost(str(cut or error)) from None
            else:
                self._reached = self._was_answered = True
                return answer
            self.tell(NODE_IS_DOWN)
            yield Pause(min(RECONNECT_PAUSE, self.left))


def through(steps: Steps[T], carry: Callable[[Request], Steps[Any]]) -> Steps[T]:
    """The same steps, with each request made by `carry`."""
    try:
        step = next(steps)
        while True:
            try:
                answer = (yield from carry(step)) if isinstance(step, Request) else (yield step)
            except MeshpostError as error:
                step = steps.throw(error)
            else:
                step = steps.send(answer)
    except StopIteration as end:
        value: T = end.value
        return value
    finally:
        steps.close()


def result(op: str, /, **args: Any) -> Steps[Any]:
    return (yield Request(op, args))


def items(op: str, /, **args: Any) -> Steps[list[Json]]:
    """Every page of a paged operation."""
    found: list[Json] = []
    after = None
    while True:
        page = yield from result(op, after=after, **args)
        found += page["items"]
        if (after := page.get("next")) is None:
            return found
