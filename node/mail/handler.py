"""What a kind of message can add to the mail core, which itself knows only plain mail and bounces.

The core calls each step inside the transaction that caused it, in the order of `kinds.py`. If a
step raises, that whole transaction is undone.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from sqlite3 import Connection
from typing import TYPE_CHECKING, ClassVar, TypeVar

from envelope.letter import Receipt
from envelope.message import Message
from envelope.ports import NEVER, Store, Transaction
from envelope.retention import Horizon
from meshpost.protocol.features import FEATURES, FILES, FIRST_RELEASE
from meshpost.protocol.lifecycle import State
from node.mail.reports import Bounce
from node.mail.verdicts import Facts

if TYPE_CHECKING:
    from node.mail.context import MailContext

T = TypeVar("T")
CACHED_HEADINGS = 4096  # Peers choose the names, so the cache must not grow with them.


class Handler:
    """Override the steps that the kind needs. Without any, it travels as plain mail does."""

    feature: ClassVar[str]  # Its name on the node's card. A peer without it is sent no such mail.
    more_features: ClassVar[Sequence[str]] = ()  # Those that it checks for itself.
    kinds: ClassVar[Sequence[str]] = ()  # Those that a policy rule can name.
    tables: ClassVar[Mapping[int, str]] = {}  # The SQL that it adds to each format of node.db.

    def __init__(self, mail: "MailContext") -> None:
        self.mail = mail

    def concerns(self, kind: str, sender: str, recipient: str) -> bool:
        """The answer is cached, so it must depend on these alone."""
        return kind in self.kinds

    # For each message that concerns it.

    def sent(self, tx: Transaction, number: int, message: Message) -> None:
        """This node has taken it from its sender."""

    def examine(self, db: Connection, origin: int, message: Message, facts: Facts) -> Facts:
        """Add what its verdict depends on. This only reads."""
        return facts

    def reword(self, message: Message) -> Message:
        """A peer's message as it is to be stored and shown. Plain mail keeps its own words."""
        return message

    def stored(
        self, tx: Transaction, origin: int, number: int, message: Message, state: str
    ) -> None:
        """It is in this node's mailbox, whatever its verdict was."""

    def deliver(
        self, tx: Transaction, number: int, message: Message, activation: str | None
    ) -> Message | None:
        """It was accepted or approved. Returns what wakes its recipient; None if that is done."""
        return message

    def recalled(self, tx: Transaction, number: int, message: Message) -> None:
        """It was delivered, and is held again. Undo `deliver`, which an approval will repeat."""

    def undelivered(
        self, tx: Transaction, number: int, message: Message, end: Receipt, bounce: Bounce | None
    ) -> Bounce | None:
        """What this node sent has ended badly. Returns how its sender is told; None for not at all.

        `bounce` is None if the sender withdrew it itself, or an earlier handler has dealt with it.
        """
        return bounce

    # For the mail as a whole.

    async def run(self, store: Store) -> None:
        """Its own work, for as long as the node runs."""

    def ended(
        self, tx: Transaction, numbers: Sequence[int], state: State, reason: str | None
    ) -> None:
        """These, of any kind, were held or delivered here, and will now never be read."""

    def cut_short(self, tx: Transaction, numbers: Sequence[int]) -> None:
        """An activation that had these has failed or was ended. What is left unread comes again."""

    def printed(self, tx: Transaction, numbers: Sequence[int], stdout: str) -> None:
        """An activation that had these has ended well, with this output."""

    def expire(self, tx: Transaction) -> float:
        """End what is overdue, and return when to look again. Touch `outbox.EXPIRY` for sooner."""
        return NEVER

    def peer_removed(self, tx: Transaction, peer: int) -> None:
        """Just before its mail bounces."""

    def at_work(self, db: Connection, peer: int) -> Sequence[int]:
        """That peer's messages which were read, and which agents are still working on."""
        return ()

    def awaits(self, db: Connection, agent: str) -> bool:
        """Whether that agent has asked for mail that is sure to come."""
        return False

    def parts(self) -> Sequence[object]:
        """What operations may ask for, by its type."""
        return ()

    def open_work(self, db: Connection) -> Mapping[str, int]:
        """For agents that may be idle but are not free, how much they have yet to finish."""
        return {}

    def to_send_again(self, db: Connection, peer: int, numbers: set[int]) -> set[int]:
        """A peer has lost mail, and these were unread there. Returns those that it must have.

        Add what was read and is still in force. What is left out counts as read.
        """
        return numbers

    def recipients_removed(self, tx: Transaction) -> None:
        """Agents or channels of this node may have gone."""

    def in_use(self, db: Connection, numbers: Sequence[int], horizon: Horizon) -> set[int]:
        """Those of these finished messages that pruning must leave."""
        return set()

    def prune(self, tx: Transaction, numbers: Sequence[int]) -> None:
        """These messages are being removed, so remove the rows that refer to them."""


class Handlers:
    """One node's handlers."""

    def __init__(self, handlers: Sequence[Handler]) -> None:
        self._all = handlers
        self._concerned: Callable[[str, str, str], Sequence[Handler]]
        self._concerned = lru_cache(CACHED_HEADINGS)(self._look_up)
        self.features = FIRST_RELEASE | {FEATURES, FILES, *(each.feature for each in handlers)}
        self.features |= {name for each in handlers for name in each.more_features}

    def __iter__(self) -> Iterator[Handler]:
        return iter(self._all)

    def part(self, kind: type[T]) -> T:
        return next(part for each in self._all for part in each.parts() if isinstance(part, kind))

    def open_work(self, db: Connection) -> Mapping[str, int]:
        return sum((Counter(each.open_work(db)) for each in self._all), Counter())

    def of(self, message: Message) -> Sequence[Handler]:
        return self._concerned(message.kind, message.sender, message.recipient)

    def needs(self, message: Message) -> Sequence[str]:
        """The features that its destination must have, and that not every node has."""
        if not ((concerned := self.of(message)) or message.files):
            return ()
        needed = [each.feature for each in concerned if each.feature not in FIRST_RELEASE]
        return [*needed, FILES] if message.files else needed

    def _look_up(self, kind: str, sender: str, recipient: str) -> Sequence[Handler]:
        return tuple(each for each in self._all if each.concerns(kind, sender, recipient))
