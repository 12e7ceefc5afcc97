"""Operations on projects, and an agent's own on its turn."""

from collections.abc import Callable
from pathlib import Path

import trio

from envelope.address import parse_name
from envelope.message import MESSAGE, utf8_size
from envelope.ports import Transaction
from meshpost.errors import BadInput, Refused
from meshpost.units import show_size, show_time
from node.api.call import Call, Json, operation
from node.api.toolpacks import load_afresh
from node.config.load import load_project
from node.mail import approval, policy
from scheduler import control, records, turn
from scheduler.config import tools
from scheduler.context import Context
from scheduler.effects import Actor
from scheduler.state import agents, projects
from scheduler.state.activations import Activation
from scheduler.state.projects import Project

REPORT_IN_LIST = 2_000  # Characters.


@operation("project.add", operator=True)
async def add(call: Call) -> Json:
    """Adding a file again updates its project."""
    path = Path(call.args.need("file", str))
    if not path.is_absolute() or "\0" in str(path):
        raise BadInput("The node needs the full path of the project file.")
    spec = await trio.to_thread.run_sync(load_project, path, abandon_on_cancel=True)

    def work(tx: Transaction) -> Project:
        project = control.apply_project(tx, call.node.scheduler, spec)
        approval.bounce_strays(tx, call.node.mail)
        return project

    return _shown(call, await call.run(work)) | await load_afresh(call, spec.name)


@operation("project.start", operator=True)
async def start(call: Call) -> Json:
    return await _change(call, control.start_project)


@operation("project.stop", operator=True)
async def stop(call: Call) -> Json:
    return await _change(call, control.stop_project)


@operation("project.approve", operator=True)
async def approve(call: Call) -> Json:
    return await _change(call, lambda tx, _, each: projects.move(tx, each, projects.COMPLETED))


@operation("project.remove", operator=True)
async def remove(call: Call) -> Json:
    def work(tx: Transaction) -> Json:
        project = _named(call)
        bounced = control.remove_project(tx, call.node.scheduler, project)
        bounced += approval.bounce_strays(tx, call.node.mail)
        return {"name": project.name, "bounced": bounced}

    return await call.run(work)


@operation("project.list", tool=tools.AGENTS)
async def list_projects(call: Call) -> list[Json]:
    return [_shown(call, project) for project in projects.everyone(call.db)]


@operation("project.show", operator=True)
async def show(call: Call) -> Json:
    project = _named(call)
    task = call.node.mail.plans.of(call.db, project).spec.task
    return _shown(call, project) | {"task": task, "report": projects.report(call.db, project.name)}


@operation("boundary", tool=tools.BOUNDARY)
async def boundary(call: Call) -> list[Json]:
    def work(tx: Transaction) -> list[Json]:
        return records.as_records(tx.db, call.node.mailer, turn.boundary(tx, _activation(call)))

    return await call.run(work)


@operation("wait", tool=tools.WAIT)
async def wait(call: Call) -> Json:
    await call.run(lambda tx: turn.wait(tx, call.node.scheduler, _agent(call)))
    return {"agent": call.caller.agent}


@operation("submit", tool=tools.SUBMIT)
async def submit(call: Call) -> Json:
    report, limit = call.args.need("report", str), call.node.mail.limits.body
    if not report.strip() or utf8_size(report) > limit:
        raise BadInput(f"A report says what was done, in up to {show_size(limit)}.")
    project = await call.run(lambda tx: turn.submit(tx, call.node.scheduler, _agent(call), report))
    return _shown(call, project)


@operation("signal", tool=tools.SIGNAL)
async def signal(call: Call) -> Json:
    args = call.args
    kind, to, useful = args.need("kind", str), args.get("to", str), bool(args.get("useful", bool))
    target = None if to is None else call.local_agent(to)

    def work(tx: Transaction) -> Json:
        node, priority, data = call.node, _as_policy_allows(call, target), args.raw.get("data")
        made = turn.signal(tx, node.scheduler, call.actor(), kind, target, priority, useful, data)
        return records.as_records(tx.db, node.mailer, [made])[0]

    return await call.run(work)


def _as_policy_allows(call: Call, target: str | None) -> int:
    """A signal is no way round the rules for mail. It cannot be held, so that refuses it too."""
    if target is None:
        return call.priority()
    source = f"{call.caller.agent}@{call.node.name}"
    decision = call.node.mail.policy.decide(source, target, call.priority(), MESSAGE, None)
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


async def _change(call: Call, change: Callable[[Transaction, Context, Project], Project]) -> Json:
    return _shown(call, await call.run(lambda tx: change(tx, call.node.scheduler, _named(call))))


def _named(call: Call) -> Project:
    return projects.named(call.db, parse_name(call.args.need("name", str), "a project"))


def _shown(call: Call, project: Project) -> Json:
    report = projects.report(call.db, project.name) if call.caller.is_operator else None
    return {
        "name": project.name,
        "state": project.state,
        "since": show_time(project.since),
        "agents": len(agents.in_project(call.db, project.name)),
        "report": report and report[:REPORT_IN_LIST],
    }
