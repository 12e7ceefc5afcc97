"""The mail that an agent with `reply: stdout` owes an answer, and that answer."""

from collections.abc import Iterator, Sequence
from sqlite3 import Connection

from envelope.message import MESSAGE, Draft, Message
from envelope.ports import Transaction
from scheduler.ports import Mailer
from scheduler.state import history, signals
from scheduler.state.activations import Activation
from scheduler.state.signals import Signal


def answer(
    tx: Transaction, mailer: Mailer, activation: Activation, had: Sequence[Signal], stdout: str
) -> bool:
    """Send what it printed to each sender. False if nobody is sent anything."""
    if not stdout.strip():
        # Its own choice: a filter may match nothing, and a model may answer in a later turn.
        for each in owed(tx.db, mailer, activation, had):
            tx.log("message.unanswered", each.message, reason=f"{each.target} printed nothing.")
        return False
    sent, before = False, signals.last_number(tx.db)
    for _, message in _messages(tx.db, mailer, had):
        if _is_question(message):
            draft = Draft(activation.agent, None, stdout, answers=message, automatic=True)
            mailer.notify(tx, draft._replace(chain=activation.chain, activation=activation.id))
            sent = True
    copies = signals.messages_sent_by(tx.db, activation.id, before)[:1]
    mail = [(number, {"body": stdout, "data": None}) for number in copies]
    history.append_quoting(tx, activation.agent, activation.id, history.REPLY, stdout, mail)
    return sent


def owed(
    db: Connection, mailer: Mailer, activation: Activation, had: Sequence[Signal]
) -> list[Signal]:
    """The questions that wait for its output."""
    if not activation.replies:
        return []
    asked = [each for each, message in _messages(db, mailer, had) if _is_question(message)]
    return unanswered(db, mailer, activation, asked)


def unanswered(
    db: Connection, mailer: Mailer, activation: Activation, had: Sequence[Signal]
) -> list[Signal]:
    """The mail among these that it has sent no reply to."""
    sent = signals.messages_sent_by(db, activation.id, activation.last_signal) if had else []
    answered = {mailer.load(db, [number])[number].reply_to for number in sent}
    return [each for each, message in _messages(db, mailer, had) if message.id not in answered]


def new_among(db: Connection, mailer: Mailer, some: Sequence[Signal]) -> list[Signal]:
    """The questions that are no answer to something else."""
    found = _messages(db, mailer, some)
    return [each for each, message in found if _is_question(message) and not message.reply_to]


def _is_question(message: Message) -> bool:
    return message.kind == MESSAGE and not message.automatic


def _messages(
    db: Connection, mailer: Mailer, had: Sequence[Signal]
) -> Iterator[tuple[Signal, Message]]:
    """One body at a time, since a long turn may have taken any number at its boundaries."""
    for each in had:
        if each.message:
            yield each, mailer.load(db, [each.message])[each.message]
