"""Operations on projects."""

from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

import trio

from envelope.address import parse_name
from envelope.ports import Transaction
from meshpost.errors import BadInput
from meshpost.units import show_time
from node.api.arguments import Arguments, ByName
from node.api.call import Call, operation
from node.api.toolpacks import load_afresh
from node.config import tool_names
from node.config.load import load_project
from node.mail import approval
from node.mail.a2a import callers
from node.mail.context import MailContext
from scheduler import control
from scheduler.config import tools
from scheduler.context import Context
from scheduler.state import agents, projects
from scheduler.state.projects import Project
from scheduler.toolpacks.pool import ToolpackPool

REPORT_IN_LIST = 2_000  # Characters.


class ProjectRecord(TypedDict):
    """`report` is its first 2,000 characters, for the operator alone."""

    name: str
    state: str
    since: str
    agents: int
    report: str | None


class Add(Arguments):
    file: str


class Added(ProjectRecord):
    toolpackErrors: list[str]


@operation("project.add", operator=True)
async def add(
    call: Call, args: Add, mail: MailContext, scheduler: Context, toolpacks: ToolpackPool
) -> Added:
    """Adds the project in `file`, an absolute path. Adding a file again updates its project."""
    path = Path(args.file)
    if not path.is_absolute() or "\0" in str(path):
        raise BadInput("The node needs the full path of the project file.")
    spec = await trio.to_thread.run_sync(load_project, path, abandon_on_cancel=True)

    def work(tx: Transaction) -> Project:
        callers.check_project_name(tx.db, spec.name)
        project = control.apply_project(tx, scheduler, spec)
        approval.bounce_strays(tx, mail)
        return project

    added = project_record(call, await call.run(work))
    call.warnings.extend(tool_names.warnings(spec))
    return {**added, "toolpackErrors": await load_afresh(toolpacks, spec.name)}


@operation("project.start", operator=True)
async def start(call: Call, args: ByName, scheduler: Context) -> ProjectRecord:
    """Sets a project running."""
    return await _change(call, args, lambda tx, each: control.start_project(tx, scheduler, each))


@operation("project.stop", operator=True)
async def stop(call: Call, args: ByName, scheduler: Context) -> ProjectRecord:
    """Stops a project and its activations."""
    return await _change(call, args, lambda tx, each: control.stop_project(tx, scheduler, each))


@operation("project.approve", operator=True)
async def approve(call: Call, args: ByName) -> ProjectRecord:
    """Marks a submitted project as completed."""
    return await _change(call, args, lambda tx, each: projects.move(tx, each, projects.COMPLETED))


class Removed(TypedDict):
    name: str
    bounced: int


@operation("project.remove", operator=True)
async def remove(call: Call, args: ByName, mail: MailContext, scheduler: Context) -> Removed:
    """Removes a project and its agents, and bounces their mail."""

    def work(tx: Transaction) -> Removed:
        project = _named(call, args)
        bounced = control.remove_project(tx, scheduler, project)
        bounced += approval.bounce_strays(tx, mail)
        return {"name": project.name, "bounced": bounced}

    return await call.run(work)


@operation("project.list", tool=tools.AGENTS)
async def list_projects(call: Call) -> list[ProjectRecord]:
    """This node's projects."""
    return [project_record(call, project) for project in projects.everyone(call.db)]


class Shown(ProjectRecord):
    task: str | None


@operation("project.show", operator=True)
async def show(call: Call, args: ByName) -> Shown:
    """A project, with its task and the whole of its `report`."""
    project = _named(call, args)
    task, report = call.plans.of(call.db, project).spec.task, projects.report(call.db, project.name)
    return {**project_record(call, project), "task": task, "report": report}


async def _change(
    call: Call, args: ByName, change: Callable[[Transaction, Project], Project]
) -> ProjectRecord:
    return project_record(call, await call.run(lambda tx: change(tx, _named(call, args))))


def _named(call: Call, args: ByName) -> Project:
    return projects.named(call.db, parse_name(args.name, "a project"))


def project_record(call: Call, project: Project) -> ProjectRecord:
    report = projects.report(call.db, project.name) if call.caller.is_operator else None
    return {
        "name": project.name,
        "state": project.state,
        "since": show_time(project.since),
        "agents": len(agents.in_project(call.db, project.name)),
        "report": report and report[:REPORT_IN_LIST],
    }
