"""The methods of both clients. Each is written once, as steps that either client carries out."""

from collections.abc import Iterable

from meshpost.client import features, files, mail
from meshpost.client.files import AnyPath, Paths
from meshpost.client.jobs import Jobs
from meshpost.client.methods import operation
from meshpost.client.steps import Duration, OnWait, Steps, items, result, seconds
from meshpost.client.wakeups import Wakeups
from meshpost.errors import BadInput
from meshpost.hints import Any
from meshpost.records import Json, Message, Sent


class Operations(Wakeups, Jobs):
    @operation
    def call(self, op: str, /, **args: Any) -> Steps[Any]:
        """Any operation of the local API, with its arguments and result as they travel."""
        return result(op, **args)

    @operation
    def send(
        self,
        to: str,
        body: str,
        priority: str = "P3",
        *,
        reply_to: str | None = None,
        ttl: Duration | None = None,
        key: str | None = None,
        data: Any = None,
        attach: Paths | None = None,
        wait: Duration | None = None,
        on_wait: OnWait | None = None,
    ) -> Steps[Sent]:
        """Stores a message and says how far it got. A refusal is a state, not an error."""
        heading = mail.heading(priority, ttl, to=to, reply_to=reply_to, key=key, data=data)
        return mail.send(heading | {"body": body}, attach, wait, on_wait)

    @operation
    def reply(
        self,
        id: str,  # noqa: A002
        body: str,
        priority: str = "P3",
        *,
        ttl: Duration | None = None,
        key: str | None = None,
        data: Any = None,
        attach: Paths | None = None,
        wait: Duration | None = None,
        on_wait: OnWait | None = None,
    ) -> Steps[Sent]:
        """Like `send`, to the sender of message `id` and in its thread."""
        heading = mail.heading(priority, ttl, to=None, reply_to=id, key=key, data=data)
        return mail.send(heading | {"body": body}, attach, wait, on_wait)

    @operation
    def send_many(
        self, to: str, bodies: Iterable[str], priority: str = "P3", *, ttl: Duration | None = None
    ) -> Steps[list[str]]:
        """Stores messages in order, and awaits no verdict. An error's `ids` are already on disk."""
        return mail.send_many(mail.heading(priority, ttl, to=to), bodies)

    @operation
    def ask(
        self,
        to: str,
        body: str,
        priority: str = "P3",
        *,
        wait: Duration = 300,
        reply_to: str | None = None,
        ttl: Duration | None = None,
        key: str | None = None,
        data: Any = None,
        attach: Paths | None = None,
        on_wait: OnWait | None = None,
        ack: bool = True,
    ) -> Steps[Message]:
        """Sends, and returns the reply. Raises Refused if it ends badly, or TimedOut."""
        heading = mail.heading(priority, ttl, to=to, reply_to=reply_to, key=key, data=data)
        return mail.ask(heading | {"body": body}, attach, wait, on_wait, ack, self._warn)

    @operation
    def receive(
        self, limit: int = 20, wait: Duration = 0, *, on_wait: OnWait | None = None
    ) -> Steps[list[Message]]:
        """Leases unread mail, the most urgent first. What is not acked is offered again."""
        return mail.receive(limit, wait, on_wait)

    @operation
    def ack(self, ids: str | Iterable[str], *, wait: Duration = 0) -> Steps[int]:
        """Marks messages read, and counts them. `wait` is how long a stopped node is waited for."""
        return mail.ack(_listed(ids), wait)

    @operation
    def inbox(self) -> Steps[list[Message]]:
        """The caller's unread mail, which stays unread."""
        return [Message(fields) for fields in (yield from items("inbox"))]

    @operation
    def thread(self, id: str) -> Steps[list[Message]]:  # noqa: A002
        """All that the caller may see of this message's conversation, oldest first."""
        return [Message(fields) for fields in (yield from items("thread", id=id))]

    @operation
    def save(self, id: str, folder: AnyPath = ".", *, force: bool = False) -> Steps[list[str]]:  # noqa: A002
        """Copies a message's files into `folder`, all or none, and returns their paths."""
        if self._on:
            raise BadInput("The files are on that node. Have them sent here, with `attach`.")
        return files.save(id, folder, force)

    @operation
    def outbox(self) -> Steps[list[Json]]:
        """Mail that is not delivered yet, with its state, attempts and last error."""
        return items("outbox")

    @operation
    def held(self) -> Steps[list[Json]]:
        """Mail that waits for the operator, with the reason."""
        return items("held")

    @operation
    def approve(self, ids: str | Iterable[str] = (), *, all: bool = False) -> Steps[list[str]]:  # noqa: A002
        """Delivers held mail, and returns its ids."""
        return _decide("approve", ids, all)

    @operation
    def deny(
        self,
        ids: str | Iterable[str] = (),
        reason: str | None = None,
        *,
        all: bool = False,  # noqa: A002
    ) -> Steps[list[str]]:
        """Refuses held mail, and returns its ids. The senders are told the reason."""
        return _decide("deny", ids, all, reason=reason)

    @operation
    def cancel(self, id: str) -> Steps[Json]:  # noqa: A002
        """Withdraws a queued or held message."""
        return result("cancel", id=id)

    @operation
    def trace(self, id: str) -> Steps[Json]:  # noqa: A002
        """A message's state and history."""
        return result("trace", id=id)

    @operation
    def status(self) -> Steps[Json]:
        """The node's name, key, process and counts of mail."""
        return result("status")

    @operation
    def features(self, node: str | None = None) -> Steps[frozenset[str]]:
        """What this node supports; or the peer `node`, as far as this one has heard."""
        return features.supported(node)

    @operation
    def require(self, *needed: str, node: str | None = None) -> Steps[None]:
        """Raises Refused if this node, or the peer `node`, lacks one of these features."""
        return features.require(needed, node)

    @operation
    def peers(self) -> Steps[list[Json]]:
        """The paired nodes."""
        return result("peers")

    @operation
    def agents(self) -> Steps[list[Json]]:
        """The agents of the whole mesh."""
        return items("agents")

    @operation
    def usage(
        self, since: Duration = "1d", by: str = "agent", *, here: bool = False
    ) -> Steps[Json]:
        """Tokens and dollars, by agent, project or task. An unknown price is None."""
        return result("usage", since=seconds(since), by=by, here=here)

    @operation
    def digest(self, since: Duration = "1d", *, here: bool = False) -> Steps[Json]:
        """What failed, waits, goes on and finished, and what it cost. `text` fits one screen."""
        return result("digest", since=seconds(since), here=here)

    @operation
    def budgets(self, *, spent: bool = False) -> Steps[list[Json]]:
        """This node's budgets, with what each has used; or only those that are spent."""
        return result("budgets", spent=spent)


def _decide(op: str, ids: str | Iterable[str], everything: bool, **args: Any) -> Steps[list[str]]:
    decided = yield from result(op, ids=_listed(ids) or None, all=everything or None, **args)
    return list(decided["ids"])


def _listed(ids: str | Iterable[str]) -> list[str]:
    return [ids] if isinstance(ids, str) else list(ids)
