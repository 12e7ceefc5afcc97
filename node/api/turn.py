"""An agent's operations during its turn."""

from typing import Any, TypedDict

from envelope.message import MESSAGE, utf8_size
from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.errors import BadInput, Refused
from meshpost.units import show_size
from node.api.arguments import Arguments
from node.api.call import Call, operation
from node.api.projects import ProjectRecord, project_record
from node.api.records import SignalRecord, signal_records
from node.mail import policy
from node.mail.context import MailContext
from node.mail.service import MailService
from scheduler import turn
from scheduler.config import tools
from scheduler.context import Context
from scheduler.effects import Actor
from scheduler.state import agents
from scheduler.state.activations import Activation


class Boundary(Arguments):
    again: bool = False


@operation("boundary", tool=tools.BOUNDARY)
async def boundary(call: Call, args: Boundary, mailer: MailService) -> list[SignalRecord]:
    """In an activation: takes the pending P1 signals. `again` is for a call that follows one whose
    answer was lost: what that took comes again.
    """

    def work(tx: Transaction) -> list[SignalRecord]:
        if args.again:
            turn.undo_boundary(tx, _activation(call))
        return signal_records(tx.db, mailer, turn.boundary(tx, _activation(call)))

    return await call.run(work)


class Waiting(TypedDict):
    agent: str


@operation("wait", tool=tools.WAIT)
async def wait(call: Call, scheduler: Context) -> Waiting:
    """Says that the caller is waiting for a signal."""
    await call.run(lambda tx: turn.wait(tx, scheduler, _agent(call)))
    return {"agent": call.caller.agent}


class Submit(Arguments):
    report: str


@operation("submit", tool=tools.SUBMIT)
async def submit(call: Call, args: Submit, mail: MailContext, scheduler: Context) -> ProjectRecord:
    """Hands the caller's project to the operator."""
    report, limit = args.report, mail.limits.body
    if not report.strip() or utf8_size(report) > limit:
        raise BadInput(f"A report says what was done, in up to {show_size(limit)}.")
    project = await call.run(lambda tx: turn.submit(tx, scheduler, _agent(call), report))
    return project_record(call, project)


class NewSignal(Arguments):
    kind: str
    to: str | None = None
    useful: bool = False
    priority: Priority = Priority.P3
    data: Any = None


@operation("signal", tool=tools.SIGNAL)
async def signal(
    call: Call, args: NewSignal, mail: MailContext, mailer: MailService, scheduler: Context
) -> SignalRecord:
    """Records a custom signal. With `to`, it wakes that agent."""
    kind, to, useful = args.kind, args.to, args.useful
    target = None if to is None else call.local_agent(to)

    def work(tx: Transaction) -> SignalRecord:
        priority = _as_policy_allows(call, mail, target, args.priority)
        made = turn.signal(tx, scheduler, call.actor(), kind, target, priority, useful, args.data)
        return signal_records(tx.db, mailer, [made])[0]

    return await call.run(work)


def _as_policy_allows(call: Call, mail: MailContext, target: str | None, priority: int) -> int:
    """The policy for mail covers signals too. One that it would hold is refused."""
    if target is None:
        return priority
    decision = mail.policy.decide(call.address, target, priority, MESSAGE, None)
    if decision.action != policy.ACCEPT:
        raise Refused(f"The policy stops this signal: {decision.reason}. Send a message instead.")
    return decision.priority


def _activation(call: Call) -> Activation:
    if activation := call.activation():
        return activation
    raise Refused("This works only inside an activation. An attached agent uses `meshpost recv`.")


def _agent(call: Call) -> Actor:
    """An activation; or an attached agent, whose turns the node does not see."""
    agent = agents.get(call.db, call.caller.agent)
    if call.caller.activation is None and (agent is None or agent.runner != agents.ATTACHED):
        raise Refused("This works only inside an activation, or --as an attached agent.")
    return call.actor()
