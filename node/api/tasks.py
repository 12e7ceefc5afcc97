"""Operations on tasks: giving one, finishing one, and listing those that are outstanding."""

import trio

from envelope.message import TASK
from envelope.ports import Transaction
from envelope.status import OFFLINE
from meshpost.done_file import MAX_FIELD, write_done
from meshpost.errors import BadInput, NotFound, Refused
from meshpost.protocol.data import data_to_text
from meshpost.protocol.ids import id_fragment
from meshpost.units import DAY, exact_duration, show_time
from node.api import paging, progress
from node.api.call import Call, Json, operation
from node.api.sending import draft_of, send_draft
from node.api.sentinels import own_only
from node.mail import messages, sending
from node.mail.tasks import contract, tasks
from node.mail.tasks.tasks import Task
from scheduler.config import tools
from scheduler.sentinels import registry
from scheduler.sentinels.reach import Spot
from scheduler.sentinels.registry import Sentinel
from scheduler.state import agents

DEFAULT_LIFETIME = DAY
PREVIEW = 2_000


@operation("task", tool=tools.TASK)
async def task(call: Call) -> Json:
    """Answers as `send` does."""
    lifetime, heartbeat = call.duration("for"), call.duration("heartbeat")
    if lifetime == 0:
        raise BadInput("A task needs some time. Give a longer --for, or leave it out.")
    if heartbeat is not None and heartbeat < contract.SHORTEST_HEARTBEAT:
        raise BadInput(f"A heartbeat is at least {exact_duration(contract.SHORTEST_HEARTBEAT)}.")
    data = data_to_text({"heartbeat": heartbeat} if heartbeat else None)
    ttl = lifetime or DEFAULT_LIFETIME
    return await send_draft(call, lambda: draft_of(call)._replace(kind=TASK, ttl=ttl, data=data))


@operation("done", tool=tools.DONE)
async def done(call: Call) -> Json:
    """Returns once the notice for the giver is stored."""
    args, node, sentinel = call.args, call.node, _run(call)
    fields = {name: args.get(name, str) for name in ("commit", "notes")}
    if any(len(value or "") > MAX_FIELD for value in fields.values()):
        raise BadInput(f"Notes have at most {MAX_FIELD:,} characters. Put the rest in the report.")
    if (report := args.get("report", str)) is not None:
        sending.check_body(node.mail, report)
    fields |= {"status": "blocked" if args.get("blocked", bool) else "done"}
    fields |= {"at": show_time(node.clock.now())}
    runs = node.mail.workplaces.for_tasks(call.db, sentinel.owner).path
    folder = Spot(sentinel.terms.params["dir"], runs / sentinel.id, runs)
    await trio.to_thread.run_sync(write_done, folder.shown, folder.open, fields, report)

    def ended(tx: Transaction) -> bool | None:
        return registry.get(tx.db, sentinel.id).state != registry.ARMED or None

    await call.wait(progress.VERDICT_WAIT, [registry.topic(sentinel.id)], ended)
    giver = sentinel.terms.notify.removeprefix("default/")
    return {"run": sentinel.id, "runDir": folder.shown, "status": fields["status"], "giver": giver}


@operation("tasks")
async def list_tasks(call: Call) -> Json:
    """Those given from here; or with `taken`, those that this node's agents are working on."""
    after, whose = paging.after(call), own_only(call)
    if call.args.get("taken", bool):
        runs = registry.open_tasks(call.db)
        mine = (each for each in runs if each.number > after and whose in (None, each.owner))
        return paging.page(mine, lambda each: _taken(call, each), lambda each: each.number)
    given = tasks.listed(call.db, after, whose, bool(call.args.get("all", bool)))
    return paging.page(given, lambda each: _given(call, each), lambda each: each.message)


def _given(call: Call, given: Task) -> Json:
    entry = progress.entry_of(call, given.message)
    return _shown(call, given.message) | {"state": given.state, "delivery": entry.state}


def _taken(call: Call, run: Sentinel) -> Json:
    where = {"run": run.id, "runDir": run.terms.params["dir"]}
    return _shown(call, run.task or 0) | {"state": tasks.OPEN, "delivery": "delivered"} | where


def _shown(call: Call, number: int) -> Json:
    message = messages.get(call.db, number)
    if message.recipient_node == call.node.name:
        agent = agents.get(call.db, message.recipient)
        status = agent.status.status if agent else None
    else:
        seen = call.node.mailer.sight(call.db, message.recipient_node, message.recipient)
        status = seen.status.status if seen else OFFLINE
    return {
        "id": message.id,
        "giver": message.source,
        "worker": message.destination,
        "workerStatus": status,
        "createdAt": show_time(message.created_at),
        "expiresAt": show_time(message.expires_at),
        "body": contract.instruction(message)[:PREVIEW],
    }


def _run(call: Call) -> Sentinel:
    """By the id of the run, or of its task."""
    typed, whose = call.args.need("run", str), own_only(call)
    try:
        found = [registry.find(call.db, typed, whose)]
    except NotFound:
        found = registry.for_tasks(call.db, messages.matching(call.db, id_fragment(typed), 50))
    runs = [each for each in found if each.task and whose in (None, each.owner)]
    if not runs:
        raise NotFound(f"No run here has the id {id_fragment(typed)}. See `meshpost tasks`.")
    if len(runs) > 1:
        raise BadInput(f"Several runs match {id_fragment(typed)}. Give more of the id.")
    if runs[0].state != registry.ARMED:
        raise Refused(
            f"That task has already ended ({runs[0].state}), and its giver was told. "
            "To say more, use `meshpost send`."
        )
    return runs[0]
