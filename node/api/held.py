"""The operator's operations on what gets in."""

from collections.abc import Callable, Sequence
from typing import Annotated, NotRequired, TypedDict

import trio

from envelope.address import USER, Address
from envelope.message import MESSAGE
from envelope.ports import Transaction
from envelope.priority import Priority
from mesh.peers import peers
from meshpost.errors import BadInput, MeshpostError
from meshpost.protocol.outside import OUTSIDE
from meshpost.text import counted, did_you_mean, quoted
from meshpost.units import show_time
from node.api import paging
from node.api.arguments import Arguments, AtMost
from node.api.call import Call, operation
from node.api.paging import Page, Paged
from node.api.records import MessageRecord, readable_record
from node.files.sweeping import Sweeper
from node.mail import approval, mailbox, messages
from node.mail.a2a import callers
from node.mail.a2a.requests import decide as decide_for_caller
from node.mail.context import MailContext
from node.mail.kinds import KINDS
from node.mail.mailbox import Item
from node.mail.permissions import requests
from node.mail.policy import MAX_REASON, Contents
from node.mail.service import MailService
from scheduler.state import projects

MAX_IDS = 10_000  # Named in one call, and listed in its answer.
# Seconds. A call takes several turns of the event loop, and without this each would wait a step.
STEP_PAUSE = 0.001

Decide = Callable[[Transaction, Sequence[Item]], None]


class Held(MessageRecord):
    reason: str | None
    expiresAt: str


@operation("held", operator=True)
async def held(call: Call, args: Paged, mailer: MailService) -> Page[Held]:
    """The messages that wait for approval."""

    def show(item: Item) -> Held:
        message = readable_record(call.db, mailer, messages.get(call.db, item.message), USER)
        return {**message, "reason": item.reason, "expiresAt": show_time(item.expires_at)}

    return paging.page(mailbox.held(call.db, args.after), show, lambda item: item.message)


class Chosen(Arguments):
    ids: Annotated[Sequence[str], AtMost(MAX_IDS)] = ()
    all: bool = False


class Deny(Chosen):
    reason: str = ""


class Decided(TypedDict):
    ids: list[str]
    count: int
    requestsLeft: NotRequired[int]


@operation("approve", operator=True)
async def approve(call: Call, args: Chosen, mail: MailContext, sweeper: Sweeper) -> Decided:
    """Delivers held mail. Give either `ids` or `all`. The result lists the first 10,000. `all`
    leaves out requests for a permission, and counts them in `requestsLeft`. It works in steps,
    oldest first: if it is cut off, the rest stays held.
    """

    def decide(tx: Transaction, items: Sequence[Item]) -> None:
        approval.approve(tx, mail, items)

    try:
        return await _decide(call, args, decide, approving=True)
    except MeshpostError:
        if call.store.has_failed:
            await sweeper.sweep_views()
        raise


@operation("deny", operator=True)
async def deny(call: Call, args: Deny, mail: MailContext) -> Decided:
    """Refuses held mail, chosen as for `approve`. `reason` has up to 500 characters."""
    reason = args.reason.strip()
    if len(reason) > MAX_REASON:
        raise BadInput(f"A reason has at most {MAX_REASON} characters. Shorten it.")

    def decide(tx: Transaction, items: Sequence[Item]) -> None:
        approval.deny(tx, mail, items, reason or None)

    return await _decide(call, args, decide, approving=False)


class Explain(Arguments):
    from_: str
    to: str
    priority: Priority = Priority.P3
    kind: str = MESSAGE
    attachments: bool = False
    size: int = 0


Ruling = TypedDict(
    "Ruling",
    {"from": str, "to": str, "action": str, "priority": str, "rule": int | None, "reason": str},
)


@operation("policy.explain", operator=True)
async def explain(call: Call, args: Explain, mail: MailContext) -> Ruling:
    """What the policy would do with such a message. `rule` counts from 1, and is nil when none
    matched. `size` is in bytes, of the body and the files together.
    """
    name, sender, to = call.node_name, Address.parse(args.from_), Address.parse(args.to)
    if to.node not in (None, name):
        raise BadInput(f"This node judges only mail to its own agents. Ask on {to.node}.")
    standing = None if sender.node in (None, name) else peers.named(call.db, sender.node).standing
    source = f"{sender.local_part()}@{sender.node or name}"
    recipient = to.local_part(sender.project or "default")
    kind = (args.kind or MESSAGE).strip().lower()
    if kind not in KINDS:
        advice = did_you_mean(kind, KINDS, f"The kinds are {', '.join(KINDS)}.")
        raise BadInput(f"{quoted(kind)} is not a kind of message. {advice}")
    contents = Contents(args.attachments, args.size)
    decision = mail.policy.decide(source, recipient, args.priority, kind, standing, False, contents)
    if standing is None and sender.project == OUTSIDE and not projects.get(call.db, OUTSIDE):
        recipient = to.local_part()
        decision = decide_for_caller(mail, callers.named(call.db, sender.name), recipient, contents)
    return {
        "from": source,
        "to": f"{recipient}@{name}",
        "action": decision.action,
        "priority": f"P{decision.priority}",
        "rule": decision.rule,
        "reason": decision.reason,
    }


async def _decide(call: Call, args: Chosen, decide: Decide, approving: bool) -> Decided:
    ids = args.ids
    if bool(ids) == args.all:
        raise BadInput("Give either ids from `meshpost held`, or all.")
    if args.all:
        return await _decide_all(call, decide, approving)

    def work(tx: Transaction) -> Decided:
        decide(tx, items := approval.chosen(tx.db, ids))
        return {"ids": [item.id for item in items], "count": len(items)}

    return await call.run(work)


async def _decide_all(call: Call, decide: Decide, approving: bool) -> Decided:
    def step(tx: Transaction) -> tuple[list[Item], int]:
        taken, asked = backlog.take(tx.db), requests.numbers(tx.db) if approving else ()
        decide(tx, items := [each for each in taken if each.message not in asked])
        return items, len(taken) - len(items)

    backlog = approval.Backlog(call.db)
    done: Decided = {"ids": [], "count": 0}
    while True:
        try:
            items, left = await call.run(step)
        except MeshpostError as error:
            if not done["count"]:
                raise
            # Not of its own class, which may say that nothing was written.
            raise MeshpostError(
                f"{'Approved' if approving else 'Denied'} the oldest "
                f"{counted(done['count'], 'message')}, and stopped. {error} "
                "`meshpost held` lists the rest."
            ) from None
        done["ids"] += [item.id for item in items[: MAX_IDS - len(done["ids"])]]
        done["count"] += len(items)
        if left:
            done["requestsLeft"] = done.get("requestsLeft", 0) + left
        if backlog.is_over:
            return done
        await trio.sleep(STEP_PAUSE)
