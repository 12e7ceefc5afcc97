"""Which messages may leave for a peer next. Rules only: no I/O, and the time is passed in."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from envelope.backoff import Backoff
from envelope.letter import LATER, Receipt
from envelope.ports import NEVER
from envelope.priority import PRIORITIES
from meshpost.units import KIB, MIB

# What may be unacked at once. A P0 waits behind no more than this, and has a window of its own.
WINDOW_MESSAGES = 384
WINDOW_BYTES = 4 * MIB
# Through a carrier, this much can go before the two nodes must next hear from each other.
CARRIER_WINDOW = (8_192, 64 * MIB)
# One envelope is closed once it has this much.
ENVELOPE_MESSAGES = 128
ENVELOPE_BYTES = MIB
URGENT_BYTES = 16 * KIB  # Other mail joins a P0 only up to this, since an envelope arrives whole.
LATER_BACKOFF = Backoff(first=0.5, factor=2, cap=30)

Lane = tuple[str, str, int]  # Sender, recipient and priority: mail in one lane keeps its order.


class Waiting(NamedTuple):
    number: int
    sender: str
    recipient: str
    priority: int
    size: int
    again: bool = False
    files: int | None = None  # Their bytes.

    @property
    def lane(self) -> Lane:
        return self.sender, self.recipient, self.priority


class Choice(NamedTuple):
    messages: list[Waiting]
    cursors: list[int]
    blocked: Mapping[Lane, int] = {}


class Window:
    """The messages in flight on one route. A new route starts with a new window."""

    def __init__(self, messages: int = WINDOW_MESSAGES, size: int = WINDOW_BYTES) -> None:
        self._most, self._most_bytes = messages, size
        self._in_flight: dict[str, Waiting] = {}
        self._numbers: set[int] = set()
        self._bytes = 0
        self._last_in_lane: dict[Lane, str] = {}
        # For each priority, the last message looked at, so that no look starts from the top.
        self.cursors = [0] * len(PRIORITIES)
        self._paused_until: dict[str, float] = {}
        self._deferrals: dict[str, int] = {}
        self._across: set[int] = set()  # Messages whose files have gone ahead.
        # In each lane, the first message whose files have not. It and all after it wait.
        self._blocked: Mapping[Lane, int] = {}

    def choose(self, waiting: Callable[[int, int], Iterable[Waiting]]) -> Choice:
        """The next envelope's messages. `waiting(priority, after)` lists the queue in order."""
        chosen: list[Waiting] = []
        size = 0
        cursors = list(self.cursors)
        in_flight, blocked = self._numbers, dict(self._blocked)

        for priority in range(len(cursors)):
            scale = 1 if priority else 2
            most = min(ENVELOPE_MESSAGES, self._most * scale - len(in_flight))
            most_bytes = min(ENVELOPE_BYTES, self._most_bytes * scale - self._bytes)
            if len(chosen) >= most or size >= most_bytes:
                break
            for each in waiting(priority, cursors[priority]):
                if (
                    priority
                    and chosen
                    and not chosen[0].priority
                    and size + each.size > URGENT_BYTES
                ):
                    return Choice(chosen, cursors, blocked)
                cursors[priority] = each.number
                if blocked and blocked.get(each.lane, NEVER) <= each.number:
                    continue
                if each.files is not None and each.number not in self._across:
                    blocked[each.lane] = each.number
                    continue
                if each.recipient not in self._paused_until and each.number not in in_flight:
                    chosen.append(each)
                    size += each.size
                    if len(chosen) >= most or size >= most_bytes:
                        break
        return Choice(chosen, cursors, blocked)

    def sent(self, choice: Choice, ids: Iterable[str]) -> list[str | None]:
        """Put a choice in flight. Returns, for each message, the id that it must follow."""
        self.cursors, self._blocked = choice.cursors, choice.blocked
        follows, last_in_lane = [], self._last_in_lane
        for each, message_id in zip(choice.messages, ids, strict=True):
            lane = each.lane
            follows.append(last_in_lane.get(lane))
            last_in_lane[lane] = message_id
            self._in_flight[message_id] = each
            self._numbers.add(each.number)
            self._bytes += each.size
        return follows

    def answered(self, verdict: Receipt, now: float, jitter: float) -> None:
        message = self._take_out(verdict.id)
        if message is None:
            return
        recipient = message.recipient
        if verdict.says != LATER:
            self._deferrals.pop(recipient, None)
            return
        # What follows it to the same recipient is held back, and nothing else.
        self._deferrals[recipient] = deferrals = self._deferrals.get(recipient, 0) + 1
        self._paused_until[recipient] = now + LATER_BACKOFF.delay(deferrals, jitter)
        for other in [key for key, each in self._in_flight.items() if each.recipient == recipient]:
            self._take_out(other)

    @property
    def oldest(self) -> str | None:
        return next(iter(self._in_flight), None)

    def number_of(self, message_id: str) -> int:
        return self._in_flight[message_id].number

    @property
    def next_retry(self) -> float:
        return min(self._paused_until.values(), default=NEVER)

    def resume(self, now: float) -> None:
        """Lift the pauses that are over."""
        if self.next_retry <= now:
            self._paused_until = {to: at for to, at in self._paused_until.items() if at > now}
            self.cursors = [0] * len(PRIORITIES)

    def files_across(self, numbers: set[int], waiting: set[int]) -> None:
        """Of the messages with files that are still `waiting`, these may now go."""
        self._across = numbers
        still = {lane: n for lane, n in self._blocked.items() if n in waiting and n not in numbers}
        for lane in self._blocked.keys() - still.keys():
            priority = lane[2]
            self.cursors[priority] = min(self.cursors[priority], self._blocked[lane] - 1)
        self._blocked = still

    def start_over(self) -> None:
        """Older mail has been queued again, and must go ahead of all that is in flight."""
        for message_id in list(self._in_flight):
            self._take_out(message_id)
        self.cursors = [0] * len(PRIORITIES)

    def _take_out(self, message_id: str) -> Waiting | None:
        message = self._in_flight.pop(message_id, None)
        if message is not None:
            self._numbers.discard(message.number)
            self._bytes -= message.size
            if self._last_in_lane.get(message.lane) == message_id:
                del self._last_in_lane[message.lane]
        return message
