"""The operator's operations on what gets in."""

from envelope.address import Address
from envelope.message import MESSAGE
from envelope.ports import Transaction
from mesh.peers import peers
from meshpost.errors import BadInput
from meshpost.text import did_you_mean, quoted
from meshpost.units import show_time
from node.api import paging
from node.api.call import Call, Json, operation
from node.mail import approval, mailbox, messages
from node.mail.kinds import KINDS
from node.mail.mailbox import Item
from node.mail.policy import MAX_REASON

MAX_IDS = 10_000  # Named in one call, and listed in its answer.


@operation("held", operator=True)
async def held(call: Call) -> Json:
    def show(item: Item) -> Json:
        details = {"reason": item.reason, "expiresAt": show_time(item.expires_at)}
        return messages.get(call.db, item.message).to_json() | details

    return paging.page(mailbox.held(call.db, paging.after(call)), show, lambda item: item.message)


@operation("approve", operator=True)
async def approve(call: Call) -> Json:
    def work(tx: Transaction) -> list[Item]:
        approval.approve(tx, call.node.mail, items := _chosen(call))
        return items

    return _decided(await call.run(work))


@operation("deny", operator=True)
async def deny(call: Call) -> Json:
    reason = (call.args.get("reason", str) or "").strip()
    if len(reason) > MAX_REASON:
        raise BadInput(f"A reason has at most {MAX_REASON} characters. Shorten it.")

    def work(tx: Transaction) -> list[Item]:
        approval.deny(tx, call.node.mail, items := _chosen(call), reason or None)
        return items

    return _decided(await call.run(work))


@operation("policy.explain", operator=True)
async def explain(call: Call) -> Json:
    name = call.node.name
    sender, to = (Address.parse(call.args.need(key, str)) for key in ("from", "to"))
    if to.node not in (None, name):
        raise BadInput(f"This node judges only mail to its own agents. Ask on {to.node}.")
    standing = None if sender.node in (None, name) else peers.named(call.db, sender.node).standing
    source = f"{sender.local_part()}@{sender.node or name}"
    recipient = to.local_part(sender.project or "default")
    kind = (call.args.get("kind", str) or MESSAGE).strip().lower()
    if kind not in KINDS:
        advice = did_you_mean(kind, KINDS, f"The kinds are {', '.join(KINDS)}.")
        raise BadInput(f"{quoted(kind)} is not a kind of message. {advice}")
    decision = call.node.mail.policy.decide(source, recipient, call.priority(), kind, standing)
    return {
        "from": source,
        "to": f"{recipient}@{name}",
        "action": decision.action,
        "priority": f"P{decision.priority}",
        "rule": decision.rule,
        "reason": decision.reason,
    }


def _chosen(call: Call) -> list[Item]:
    ids, everything = call.args.each("ids", str, MAX_IDS), call.args.get("all", bool)
    if bool(ids) == bool(everything):
        raise BadInput("Give either ids from `meshpost held`, or all.")
    return list(mailbox.held(call.db)) if everything else approval.chosen(call.db, ids)


def _decided(items: list[Item]) -> Json:
    return {"ids": [item.id for item in items[:MAX_IDS]], "count": len(items)}
